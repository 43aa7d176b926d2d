//! A convolution with a quantized weight as a packed matrix product, which rounds the input to 8 bits.
//!
//! A *patch* is the input pixels that one output pixel reads, one after the other. It is a row of that product.

use super::ConvJob;
use crate::error::Result;
use crate::ops::conv::ConvDim;
use crate::ops::epilogue::Epilogue;
use crate::ops::matmul::{LinearTarget, linear_into, pack_weight};
use crate::ops::tasks::{pieces, tasks_for, try_chunks};
use crate::quant::Affine;
use crate::quant::panels::QuantPanels;
use crate::simd::dot::{ByteDot, probe_byte_dot};
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Buffer, HeapScratch, Tensor};

/// With fewer input channels, rounding costs more than the integer products save. It takes twice as many where a dot
/// product is several instructions.
const FEWEST_INPUTS: usize = 64;
/// Patches repeat a pixel for each tap, and it takes so many output channels to pay for that.
const FEWEST_OUTPUTS: usize = 128;
/// The patches that are made at a time.
const BLOCK: usize = 128;

/// Packs a quantized `[outputs, inputs, ...kernel]` as `[outputs, taps * inputs]`, if this method is its fastest.
pub fn pack(weight: &Tensor) -> Result<Option<Tensor>> {
    let (outputs, inputs) = (weight.shape()[0], weight.shape()[1]);
    let cols = weight.numel() / outputs;
    let has_fast_dot = matches!(probe_byte_dot(), ByteDot::Signed | ByteDot::Unsigned);
    let is_deep = inputs >= if has_fast_dot { FEWEST_INPUTS } else { 2 * FEWEST_INPUTS };
    let Some(matrix) = weight.layout().reshaped(&[outputs, cols]).filter(|_| is_deep) else {
        return Ok(None);
    };
    if cols == inputs {
        return pack_weight(&weight.with_layout(matrix)).map(Some);
    }
    // Only a fast dot product beats Winograd's method on floats.
    let Some(panels) = QuantPanels::with_rows(weight, cols).filter(|_| has_fast_dot && outputs >= FEWEST_OUTPUTS)
    else {
        return Ok(None);
    };
    let (mut codes, mut factors) = (Buffer::uninit(weight.numel())?, Buffer::<f32>::uninit(2 * outputs)?);
    let (scales, zero_points) = factors.split_at_mut(outputs);
    let (taps, mut scratch) = (cols / inputs, HeapScratch::default());
    for row in 0..outputs {
        let Some((filter, zero, scale)) = panels.read_byte_row(row, &mut scratch)? else {
            return Ok(None);
        };
        (scales[row], zero_points[row]) = (scale, zero);
        copy_grid(
            1,
            filter,
            Grid::dense(taps).transposed(),
            &mut codes[row * cols..],
            Grid::dense(inputs),
            taps,
            inputs,
        );
    }
    let affine = Affine {
        rows: outputs,
        cols,
        bits: 8,
        signed: false,
        codes: &codes,
        row_bytes: cols,
        block: cols,
        scales,
        zero_points: Some(zero_points),
        table: None,
    };
    affine.to_tensor().map(Some)
}

/// `weight` comes from [`pack`].
pub fn run(job: &ConvJob, weight: &Tensor, out: &mut [f32]) -> Result<()> {
    let (outputs, cols) = (weight.shape()[0], weight.shape()[1]);
    let multiply = |patches: &[f32], start: usize, out: &mut [f32]| {
        let residual = job.epilogue.residual.map(|all| &all[start..]);
        let (bias, epilogue) = (Some(&job.bias.0[..outputs]), Epilogue { residual, ..job.epilogue });
        linear_into(patches, &mut [LinearTarget { weight, bias, epilogue, out }])
    };
    if job.geometry.dims.iter().all(ConvDim::is_pointwise) {
        return multiply(job.input, 0, out);
    }
    // With few pixels there is one task, and the threads share each product's outputs instead.
    let pixels = out.len() / outputs;
    let tasks = if pixels < 4 * BLOCK { 1 } else { tasks_for(job.geometry.work()) };
    let share = pieces(pixels, tasks);
    let block = pieces(share, pieces(share, BLOCK)).next_multiple_of(2);
    try_chunks(tasks, [(out, share * outputs)], |task, [out]| {
        let (mut patches, mut first) = (Buffer::uninit(block.saturating_mul(cols))?, task * share);
        for out in out.chunks_mut(block * outputs) {
            let patches = &mut patches[..out.len() / outputs * cols];
            gather(job, first, patches);
            multiply(patches, first * outputs, out)?;
            first += block;
        }
        Ok(())
    })
}

/// Fills `patches` for the output pixels from number `first` on, which are counted over all images.
#[inline(never)]
fn gather(job: &ConvJob, first: usize, patches: &mut [f32]) {
    let (geometry, taps) = (&job.geometry, job.geometry.taps());
    for (number, pixel) in patches.chunks_mut(geometry.inputs).enumerate() {
        let (mut output, mut tap) = (first + number / taps, number % taps);
        let (mut start, mut stride, mut is_inside) = (0, geometry.inputs, true);
        for dim in geometry.dims.iter().rev().filter(|dim| **dim != ConvDim::UNIT) {
            // A negative position wraps to a huge one, so one comparison checks both ends.
            let position = dim.source(output % dim.output, tap % dim.kernel) as usize;
            is_inside &= position < dim.input;
            (start, stride) = (position.wrapping_mul(stride).wrapping_add(start), stride * dim.input);
            (output, tap) = (output / dim.output, tap / dim.kernel);
        }
        match is_inside {
            true => pixel.copy_from_slice(&job.input[output * stride + start..][..pixel.len()]),
            false => pixel.fill(0.0),
        }
    }
}
