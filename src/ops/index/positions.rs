//! Turns users' positions into checked storage offsets, held in int32 tensors.

use crate::error::{List, Result, ensure, error};
use crate::ops::convert::check_range;
use crate::simd::*;
use crate::tensor::{
    Axis, BLOCK, Batch, DType, Layout, Map, Scalar, Scratch, Shape, Tensor, advance, convert, merged_axes,
};

#[derive(Clone, Copy, PartialEq)]
pub enum NegativeIndices {
    Refused,
    CountFromEnd,
}

/// Floats as int64, if all are whole. Other dtypes stay.
pub fn whole_numbers(x: &Tensor) -> Result<Tensor> {
    if !x.dtype().is_float() {
        return Ok(x.clone());
    }
    let x = x.dense()?;
    check_range(&x, i64::MIN as f64, i64::MAX as f64, &|value| {
        ensure!(
            value.to_int().is_some_and(|whole| whole <= i64::MAX.into()),
            Value,
            "positions and counts are whole numbers below 2^63, not {value}"
        );
        Ok(())
    })?;
    x.cast(DType::I64)
}

/// `index` as dense int32 positions in `dim` of `shape`.
pub fn positions(index: &Tensor, shape: &[usize], dim: usize, negatives: NegativeIndices) -> Result<Tensor> {
    scaled(index, shape, dim, 1, negatives)
}

/// How far each of `index` lies from position 0 of `dim`.
pub(super) fn offsets(index: &Tensor, layout: &Layout, dim: usize, negatives: NegativeIndices) -> Result<Tensor> {
    scaled(index, &layout.shape, dim, layout.strides[dim] as i32, negatives)
}

fn scaled(index: &Tensor, shape: &[usize], dim: usize, scale: i32, negatives: NegativeIndices) -> Result<Tensor> {
    let dtype = index.dtype();
    ensure!(dtype.is_int(), Dtype, "the index is {}, not an integer dtype; use to(\"int64\")", index.dtype_name());
    let size = shape[dim] as i32;
    let least = if negatives == NegativeIndices::CountFromEnd && dtype.is_signed_int() { -size } else { 0 };
    let index = index.dense()?;
    let mut result = Tensor::uninit(DType::I32, index.shape())?;
    let mut scratch = Scratch::uninit();
    for (block, out) in index.bytes().chunks(BLOCK * dtype.width()).zip(result.values_mut::<i32>().chunks_mut(BLOCK)) {
        let wide = match dtype.width() {
            8 => block,
            _ => {
                let wide = scratch.take(8 * out.len());
                convert(dtype, block, DType::I64, wide);
                wide
            }
        };
        if !narrow(bytemuck::cast_slice(wide), out, least, size, scale) {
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
    }
    Ok(result)
}

/// Writes int64 positions, given as pairs of words, as scaled int32 ones, and says whether all were in `least..size`.
#[inline(never)]
fn narrow(words: &[i32], out: &mut [i32], least: i32, size: i32, scale: i32) -> bool {
    let (least, size, scale) = (splat(least), splat(size), splat(scale));
    let mut valid = size.simd_eq(size);
    #[inline(always)]
    fn narrowed(octet: &[i32; 8], least: I32, size: I32, scale: I32, valid: &mut Mask<i32>) -> I32 {
        let (low, high) = load(octet).deinterleave(load(&octet[4..]));
        let sign = low >> 31;
        *valid &= high.simd_eq(sign) & low.simd_ge(least) & low.simd_lt(size);
        (low + (sign & size)) * scale
    }
    let ((octets, rest), (quads, out_rest)) = (words.as_chunks(), out.as_chunks_mut::<4>());
    for (octet, quad) in octets.iter().zip(quads) {
        store(quad, narrowed(octet, least, size, scale, &mut valid));
    }
    if !rest.is_empty() {
        // Pad with a copy of a real position, so that the padding cannot fail the check.
        let padded = std::array::from_fn(|word| rest[if word < rest.len() { word } else { word % 2 }]);
        store_part(out_rest, narrowed(&padded, least, size, scale, &mut valid));
    }
    valid.all_true()
}

/// The broadcast sum of two tensors of offsets.
pub(super) fn add(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let map = Map { inputs: &[(a, DType::I32), (b, DType::I32)], computed: DType::I32, result: DType::I32, cost: 1 };
    map.run(&|batch: &mut Batch| batch.binary::<i32>(|a, b| a + b))?.dense()
}

/// Adds to each of `picks`, which are as many as the elements of `layout`, how far that element lies from the first.
pub(super) fn add_offsets(picks: &mut [i32], layout: &Layout) {
    let mut axes = merged_axes(&[layout], &(0..layout.rank()).collect::<Shape>());
    let [cols, rows] = [axes.pop(), axes.pop()].map(|axis| axis.unwrap_or(Axis::UNIT));
    let step = cols.strides[0] as i32;
    let (first_four, four_steps) = (load(&[0, 1, 2, 3]) * step, splat(step.wrapping_mul(4)));
    for (number, plane) in picks.chunks_exact_mut(rows.size * cols.size).enumerate() {
        let mut start = [0];
        advance(&axes, number, &mut start);
        for line in plane.chunks_exact_mut(cols.size) {
            let (quads, rest) = line.as_chunks_mut::<4>();
            let mut offset = (start[0] as i32).wrapping_add(step.wrapping_mul(4 * quads.len() as i32));
            let mut offsets = first_four + start[0] as i32;
            for quad in quads {
                let moved = load(quad) + offsets;
                store(quad, moved);
                offsets += four_steps;
            }
            for pick in rest {
                (*pick, offset) = (*pick + offset, offset.wrapping_add(step));
            }
            start[0] = start[0].wrapping_add_signed(rows.strides[0]);
        }
    }
}

/// How far each element of `layout`, which is not empty, lies from its first.
pub(super) fn offset_grid(layout: &Layout) -> Result<Tensor> {
    let mut grid = Tensor::zeros(DType::I32, &layout.shape)?;
    add_offsets(grid.values_mut(), layout);
    Ok(grid)
}
