//! Turns users' positions into checked storage offsets, held in int32 tensors.

use crate::error::{List, Result, ensure, error};
use crate::simd::*;
use crate::tensor::{BLOCK, Batch, DType, Layout, Map, Scalar, Scratch, Tensor, convert};

#[derive(Clone, Copy, PartialEq)]
pub enum Negatives {
    Refused,
    CountFromEnd,
}

/// `index` as dense int32 positions in `dim` of `shape`.
pub fn positions(index: &Tensor, shape: &[usize], dim: usize, negatives: Negatives) -> Result<Tensor> {
    scaled(index, shape, dim, 1, negatives)
}

/// How far each of `index` lies from position 0 of `dim`.
pub(super) fn offsets(index: &Tensor, layout: &Layout, dim: usize, negatives: Negatives) -> Result<Tensor> {
    scaled(index, &layout.shape, dim, layout.strides[dim] as i32, negatives)
}

fn scaled(index: &Tensor, shape: &[usize], dim: usize, scale: i32, negatives: Negatives) -> Result<Tensor> {
    let dtype = index.dtype();
    ensure!(dtype.is_int(), Dtype, "the index is {}, not an integer dtype; use to(\"int64\")", index.dtype_name());
    let size = shape[dim] as i32;
    let least = if negatives == Negatives::CountFromEnd && dtype.is_signed_int() { -size } else { 0 };
    let index = index.dense()?;
    let mut result = Tensor::uninit(DType::I32, index.shape())?;
    let mut scratch = Scratch::uninit();
    for (block, out) in index.bytes().chunks(BLOCK * dtype.width()).zip(result.values_mut::<i32>().chunks_mut(BLOCK)) {
        // The padding repeats a position, so it is as valid as that one.
        let wide = scratch.take::<i64>(out.len().next_multiple_of(4));
        convert(dtype, block, DType::I64, bytemuck::cast_slice_mut(&mut wide[..out.len()]));
        let first = wide[0];
        wide[out.len()..].fill(first);
        if !narrow_in_place(bytemuck::cast_slice_mut(wide), least, size, scale) {
            let outside =
                |value: &Scalar| value.to_int().is_none_or(|value| !(least.into()..size.into()).contains(&value));
            let value = block.chunks(dtype.width()).map(|element| Scalar::of_element(dtype, element)).find(outside);
            let value = value.unwrap_or(Scalar::Number(f64::NAN));
            return Err(error!(
                Index,
                "index {value} is out of range for dim {dim} of shape {}; expected {least} to {}",
                List(shape),
                size - 1
            ));
        }
        out.copy_from_slice(&bytemuck::cast_slice(wide)[..out.len()]);
    }
    Ok(result)
}

/// Rewrites int64 positions as scaled int32 ones at the front, and says whether all were in `least..size`.
#[inline(never)]
fn narrow_in_place(words: &mut [i32], least: i32, size: i32, scale: i32) -> bool {
    let (least, size, scale) = (splat(least), splat(size), splat(scale));
    let mut valid = size.simd_eq(size);
    for quad in 0..words.len() / 8 {
        let (low, high) = load(&words[8 * quad..]).deinterleave(load(&words[8 * quad + 4..]));
        let sign = low >> 31;
        valid &= high.simd_eq(sign) & low.simd_ge(least) & low.simd_lt(size);
        store(&mut words[4 * quad..], (low + (sign & size)) * scale);
    }
    valid.all_true()
}

/// The broadcast sum of two tensors of offsets.
pub(super) fn add(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let map = Map { inputs: &[(a, DType::I32), (b, DType::I32)], computed: DType::I32, result: DType::I32, cost: 1 };
    map.run(&|batch: &mut Batch| batch.binary::<i32>(|a, b| a + b))?.dense()
}

/// How far each element of `layout` lies from its first. A dim of stride 0 is left to be broadcast.
pub(super) fn offset_grid(layout: &Layout) -> Result<Tensor> {
    let mut grid = Tensor::zeros(DType::I32, &[])?;
    for (size, stride) in layout.dims() {
        let mut line = Tensor::uninit(DType::I32, &[if stride == 0 { size.min(1) } else { size }])?;
        line.values_mut().iter_mut().zip(0i32..).for_each(|(offset, step)| *offset = step.wrapping_mul(stride as i32));
        grid = add(&grid.with_layout(grid.layout().inserted(grid.rank(), 1, 1)), &line)?;
    }
    Ok(grid)
}
