//! Binary search in sorted rows.

use crate::error::{List, Result, ensure};
use crate::parallel;
use crate::tensor::{DType, Operand, Tensor};
use bytemuck::{Pod, cast_slice};

/// The values that are looked for side by side, so that one's load does not wait for another's.
const TOGETHER: usize = 256;

type Search = fn(&[u8], &[u8], bool, &mut [u64]);

/// For each value, how many elements of its row of `sorted` are less than it, or with `right` not greater.
/// One row serves values of any shape. NaN is the largest, as in `sort`.
pub fn search_sorted(sorted: &Tensor, values: &Operand, right: bool) -> Result<Tensor> {
    let values = &match values {
        Operand::Scalar(_) if sorted.dtype() == DType::Bool => values.to_tensor(DType::F64)?,
        _ => values.to_tensor(sorted.dtype()).or_else(|_| values.to_tensor(DType::F64))?,
    };
    let last = sorted.rank().wrapping_sub(1);
    ensure!(
        last == 0
            || sorted.rank() > 1 && values.rank() == sorted.rank() && values.shape()[..last] == sorted.shape()[..last],
        Shape,
        "shape {} must be one row, or match the values' {} but for the last dim",
        List(sorted.shape()),
        List(values.shape())
    );
    // Float32 would round large integers.
    let is_mixed = sorted.dtype().is_float() != values.dtype().is_float();
    let (dtype, search): (_, Search) = match sorted.dtype().promote(values.dtype()) {
        dtype if is_mixed || dtype == DType::F64 => (DType::F64, search::<f64>),
        dtype if dtype.is_float() => (DType::F32, search::<f32>),
        DType::U64 => (DType::U64, search::<u64>),
        DType::I64 | DType::U32 => (DType::I64, search::<i64>),
        _ => (DType::I32, search::<i32>),
    };
    let mut result = Tensor::zeros(DType::I64, values.shape())?;
    let (len, per_row) = (sorted.shape()[last], if last == 0 { values.numel() } else { values.shape()[last] });
    let (sorted, values, width) = (sorted.dense_as(dtype)?, values.dense_as(dtype)?, dtype.width());
    let (sorted, values) = (sorted.bytes(), values.bytes());
    parallel::rows(result.values_mut::<u64>(), 1, 32, &|mut first, mut places| {
        while !places.is_empty() {
            let (own, rest) = places.split_at_mut(places.len().min(per_row - first % per_row).min(TOGETHER));
            search(&sorted[first / per_row * len * width..][..len * width], &values[first * width..], right, own);
            (first, places) = (first + own.len(), rest);
        }
    });
    Ok(result)
}

/// `places` starts as zeros. Every search takes the same steps, so that nothing branches on the data.
#[inline(never)]
#[expect(clippy::eq_op, clippy::neg_cmp_op_on_partial_ord, reason = "NaN is the largest")]
fn search<T: Pod + PartialOrd>(row: &[u8], values: &[u8], right: bool, places: &mut [u64]) {
    let (row, values): (&[T], &[T]) = (cast_slice(row), cast_slice(values));
    let mut len = row.len();
    while len > 0 {
        let step = len.div_ceil(2);
        let probes = &row[step - 1..];
        if right {
            for (place, &value) in places.iter_mut().zip(values) {
                let precedes = (probes[*place as usize] <= value) | (value != value);
                *place += step as u64 * u64::from(precedes);
            }
        } else {
            for (place, &value) in places.iter_mut().zip(values) {
                let probe = probes[*place as usize];
                *place += step as u64 * u64::from(!(probe >= value) & (probe == probe));
            }
        }
        len -= step;
    }
}
