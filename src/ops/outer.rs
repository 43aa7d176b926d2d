//! The outer product.

use super::{elementwise, view};
use crate::error::{List, Result, ensure};
use crate::simd::*;
use crate::tensor::{DType, Tensor};
use crate::{dispatch, parallel};

/// The bytes of a row that the kernel takes at once.
const STEP: usize = 32;

pub fn outer(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(
        a.rank() == 1 && b.rank() == 1,
        Shape,
        "shapes {} and {} must have one dim each",
        List(a.shape()),
        List(b.shape())
    );
    let dtype = a.dtype().promote(b.dtype());
    // A broadcast `mul` starts anew for each row, which takes as long as a few hundred products.
    if dtype.is_half() || b.numel() < STEP / dtype.width() {
        return elementwise::mul(&view::unsqueeze(a, 1)?, &b.clone().into());
    }
    let mut result = Tensor::uninit(dtype, &[a.numel(), b.numel()])?;
    let (factors, row) = (a.dense_as(dtype)?, b.dense_as(dtype)?);
    let (factors, row) = (factors.bytes(), row.bytes());
    let scale = match dtype {
        DType::F32 => scale::<f32>,
        DType::F64 => scale::<f64>,
        _ => dispatch!(bits, dtype, T => scale::<T>),
    };
    parallel::rows(result.bytes_mut(), row.len(), b.numel(), &|first, rows| {
        for (factor, out) in factors.chunks(dtype.width()).skip(first).zip(rows.chunks_mut(row.len())) {
            scale(factor, row, out);
        }
    });
    Ok(result)
}

/// Multiplies a row of at least one step by one element. The last step overlaps the one before it.
#[inline(never)]
fn scale<T: Lane>(factor: &[u8], row: &[u8], out: &mut [u8]) {
    #[inline(always)]
    fn step<T: Lane>(factor: V<T>, from: &[u8; STEP], to: &mut [u8; STEP]) {
        store(to, (load(from).bitcast::<V<T>>() * factor).to_bytes());
        store(&mut to[16..], (load(&from[16..]).bitcast::<V<T>>() * factor).to_bytes());
    }
    let factor = splat(bytemuck::pod_read_unaligned::<T>(factor));
    for (from, to) in row.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        step::<T>(factor, from, to);
    }
    if let (Some(from), Some(to)) = (row.last_chunk(), out.last_chunk_mut()) {
        step::<T>(factor, from, to);
    }
}
