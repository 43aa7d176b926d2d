//! Changing the dtype: freely, or refusing a value that would change.

use crate::error::{Result, ensure};
use crate::simd::*;
use crate::tensor::{self, BLOCK, Buffer, DType, Scalar, Scratch, Tensor};

pub fn to(x: &Tensor, dtype: DType) -> Result<Tensor> {
    x.cast(dtype)
}

/// Reinterprets little-endian bytes. Any nonzero byte is a true bool.
pub fn from_bytes(bytes: Buffer, dtype: DType, shape: Option<&[usize]>) -> Result<Tensor> {
    let (len, width) = (bytes.len(), dtype.width());
    ensure!(
        shape.is_some() || len.is_multiple_of(width),
        Shape,
        "{len} bytes are no whole number of {dtype} values, which take {width} each"
    );
    let flat = [len / width];
    let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
    Tensor::from_buffer(stored, shape.unwrap_or(&flat), bytes)?.cast(dtype)
}

/// Like `cast`, but a value that an integer dtype cannot hold is an error.
pub fn exactly(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if dtype.is_int() && x.dtype().promote(dtype) != dtype {
        let (least, most) = dtype.int_range();
        check_range(&x.dense()?, least as f64, most as f64 + 1.0, &|value| {
            value.write(dtype, &mut [0; 8][..dtype.width()])
        })?;
    }
    x.cast(dtype)
}

/// 64-bit integers as dense float64, refusing one that a JS number cannot hold.
pub fn to_safe_numbers(x: &Tensor) -> Result<Tensor> {
    const LIMIT: i64 = 1 << 53;
    let x = x.dense()?;
    check_range(&x, (1 - LIMIT) as f64, LIMIT as f64, &|value| {
        let safe = value.to_int().is_some_and(|int| int.abs() <= LIMIT.into());
        ensure!(safe, Value, "{value} is past 2^53, where numbers lose digits; pass {{ bigint: true }} or use data()");
        Ok(())
    })?;
    x.dense_as(DType::F64)
}

/// Calls `check` with the exact value of each element of a dense `x` that, as a float64, is not a whole number in
/// `least..end`.
pub(super) fn check_range(x: &Tensor, least: f64, end: f64, check: &dyn Fn(Scalar) -> Result<()>) -> Result<()> {
    let width = x.dtype().width();
    let mut scratch = Scratch::uninit();
    for block in x.bytes().chunks(BLOCK * width) {
        let count = block.len() / width;
        let values = scratch.take::<f64>(count.next_multiple_of(2));
        tensor::convert(x.dtype(), block, DType::F64, bytemuck::cast_slice_mut(&mut values[..count]));
        values[count..].fill(0.0);
        for (pair, elements) in values.chunks_exact(2).zip(block.chunks(2 * width)) {
            let pair = load(pair);
            if (pair.simd_ge(least) & pair.simd_lt(end) & pair.simd_eq(pair.trunc())).any_false() {
                elements.chunks(width).try_for_each(|element| check(Scalar::of_element(x.dtype(), element)))?;
            }
        }
    }
    Ok(())
}
