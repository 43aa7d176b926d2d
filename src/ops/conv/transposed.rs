//! A transposed convolution as a matrix product and a scatter (col2im). The weight times a block of the input gives
//! patches, which are added to the output where a plain convolution would read them.
#![expect(unsafe_code)]

use super::geometry::{ConvDim, ConvGeometry};
use super::patches::each_rectangle;
use super::{ConvCall, all_finite, depthwise, shifted, suits_winograd};
use crate::error::Result;
use crate::ops::matmul::kernels::{Number, dispatch_number};
use crate::ops::matmul::operand::{MatrixOperand, OperandSource};
use crate::ops::matmul::product::{MatrixProduct, Start};
use crate::ops::tasks::{piece, pieces};
use crate::parallel;
use crate::simd::*;
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Axis, Buffer, Layout, Tensor};
use bytemuck::{cast_slice, cast_slice_mut};

/// Roughly how many elements a block of patches has, to stay in the L2 cache. `BLOCK_PIXELS` is the most pixels in one.
const BLOCK: usize = 1 << 16;
const BLOCK_PIXELS: usize = 512;

/// A transposed convolution with stride 1 is a plain one with a flipped weight. Returns that geometry and weight, if
/// they have a faster method, there are enough pixels to pay for the copy, and [`all_finite`] holds.
pub(super) fn as_plain(geometry: &ConvGeometry, weight: &Tensor) -> Result<Option<(ConvGeometry, Tensor)>> {
    let (mut plain, taps) = (*geometry, geometry.taps());
    for dim in &mut plain.dims {
        dim.padding = dim.reach(1) as isize - 1 - dim.padding;
    }
    let dense = plain.dims.iter().all(|dim| dim.stride == 1) && plain.output_plane() >= 256;
    let faster = dense && (suits_winograd(&plain) || depthwise::suits(&plain, false) || shifted::suits(&plain));
    if !faster || !all_finite(weight)? {
        return Ok(None);
    }
    let stored = Layout::contiguous(&[plain.groups, plain.inputs, plain.outputs, taps]);
    let flipped = Layout { offset: weight.layout().offset, ..stored }.transposed(1, 2).sliced(3, taps - 1, taps, -1);
    let flipped = weight.with_layout(flipped).dense()?;
    let layout = Layout::contiguous(&[plain.groups * plain.outputs, plain.inputs, taps]);
    Ok(Some((plain, flipped.with_layout(Layout { offset: flipped.layout().offset, ..layout }))))
}

pub(super) fn run(convolution: &ConvCall, out: &mut Tensor) -> Result<()> {
    let ConvCall { geometry, input, weight, bias, .. } = *convolution;
    let ConvGeometry { images, groups, inputs, outputs, dims } = geometry;
    let backwards =
        ConvGeometry { dims: dims.map(|dim| ConvDim { input: dim.output, output: dim.input, ..dim }), ..geometry };
    let (dtype, width) = (out.dtype(), out.dtype().width());
    let (pixels, plane, taps) = (geometry.input_plane(), geometry.output_plane(), geometry.taps());
    let pixel_step = pieces(pixels, pieces(pixels, (BLOCK / taps).clamp(16, BLOCK_PIXELS))).next_multiple_of(8);
    let pitch = pixel_step.min(pixels);
    // A block is whole groups, or some channels of one.
    let channels = (BLOCK / pitch / taps).max(1);
    let (group_step, output_step) = ((channels / outputs).clamp(1, groups), channels.min(outputs));
    let (group_pieces, output_pieces) = (pieces(groups, group_step), pieces(outputs, output_step));
    let mut patches = Buffer::uninit_elements(group_step * output_step * taps, pitch * width)?;
    let add = dispatch_number!(dtype, T => add_rectangle::<T>);
    let mut rest = out.bytes_mut();
    for number in 0..images * group_pieces * output_pieces {
        let these = piece(groups, group_step, number / output_pieces % group_pieces);
        let part = piece(outputs, output_step, number % output_pieces);
        let (channels, rows) = (these.len() * part.len(), part.len() * taps);
        let out = rest.split_off_mut(..channels * plane * width).unwrap_or_default();
        let first_channel = these.start * outputs + part.start;
        match bias {
            Some(bias) => {
                let spread = Grid { offset: first_channel, row_stride: 1, col_stride: 0 };
                copy_grid(width, bias.bytes(), spread, out, Grid::dense(plane), channels, plane);
            }
            None => out.fill(0),
        }
        let first_input = (number / output_pieces / group_pieces * groups + these.start) * inputs;
        let filters =
            Grid { offset: (these.start * inputs * outputs + part.start) * taps, ..Grid::dense(outputs * taps) };
        let group = [inputs * outputs * taps, inputs * pixels, rows * pitch, 0].map(|step| step as isize);
        for block in 0..pixels.div_ceil(pixel_step) {
            let block = piece(pixels, pixel_step, block);
            let planes = Grid { offset: first_input * pixels + block.start, ..Grid::dense(pixels) };
            MatrixProduct {
                dtype,
                rows,
                cols: block.len(),
                depth: inputs,
                a: MatrixOperand { source: OperandSource::Plain(weight.bytes()), grid: filters.transposed() },
                b: MatrixOperand { source: OperandSource::Plain(input.bytes()), grid: planes },
                start: Start::Zero,
                batch: &[Axis { size: these.len(), strides: group }],
                out_stride: pitch,
            }
            .run(&mut patches, true)?;
            parallel::rows(out, plane * width, 4 * taps * pitch, &|first, out| {
                let (patches, rows) = (&patches[first * taps * pitch * width..], out.len() / width / plane * taps);
                each_rectangle(&backwards, 0..rows, block.clone(), pitch, &mut |image, patch, rows, cols| {
                    add(patches, patch, out, image, rows, cols)
                });
            });
        }
    }
    Ok(())
}

/// Adds a rectangle whose rows are dense in `source`. No stride is negative.
#[inline(never)]
fn add_rectangle<T: Number>(source: &[u8], from: Grid, target: &mut [u8], to: Grid, rows: usize, cols: usize) {
    let (source, target): (&[T], &mut [T]) = (cast_slice(source), cast_slice_mut(target));
    let (from_row, to_row, stride) = (from.row_stride as usize, to.row_stride as usize, to.col_stride as usize);
    let mut values = source[from.offset..][..(rows - 1) * from_row + cols].as_ptr();
    let mut sums = target[to.offset..][..(rows - 1) * to_row + (cols - 1) * stride + 1].as_mut_ptr();
    let whole = if stride <= 2 { cols & !(T::LANES - 1) } else { 0 };
    let zero = std::hint::black_box(splat(T::default()));
    for _ in 0..rows {
        let (mut value, mut sum) = (values, sums);
        // SAFETY: both rectangles were checked. The zeros that go between the values stay inside a row.
        unsafe {
            while value < values.add(whole) {
                let next = load_at(value);
                if stride == 1 {
                    store_at(sum, T::add_lanes(load_at(sum), next));
                } else {
                    // For stride 2, interleave the values with zeros. The second vector starts one early, so that no
                    // zero lands past the row. The two then overlap, so both are loaded first.
                    let (low, high) = (sum, sum.add(T::LANES - 1));
                    let (front, back) = (load_at(low), load_at(high));
                    store_at(low, T::add_lanes(front, next.zip_low(zero)));
                    store_at(high, T::add_lanes(back, zero.zip_high(next)));
                }
                (value, sum) = (value.add(T::LANES), sum.wrapping_add(stride * T::LANES));
            }
            while value < values.add(cols) {
                *sum = (*sum).plus(*value);
                (value, sum) = (value.add(1), sum.wrapping_add(stride));
            }
        }
        (values, sums) = (values.wrapping_add(from_row), sums.wrapping_add(to_row));
    }
}
