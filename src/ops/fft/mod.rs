//! Fourier transforms of real signals of any length.
//!
//! Neighbouring signals are transformed together as `columns`, one in each lane. A `lone` or long one is spread over
//! the lanes. The `planner` chooses, and both ways end in the `complex` transforms of rustfft.
#![expect(unsafe_code)]

mod columns;
mod complex;
mod in_place;
mod lanes;
mod lone;
mod plan;
mod planner;
mod short_time;
mod spectra;

pub use short_time::{Framing, HANN, cosine_window, frames, hann_window, istft, stft};
pub use spectra::{Complex, fft};

use crate::error::{List, Result, ensure};
use crate::ops::staging::OutputTensor;
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::tensor::{Axis, Buffer, HeapScratch, Layout, Region, Shape, Tensor, advance, merged_axes};
use planner::{FftMethod, PlanKey};

/// About the samples of short signals that are gathered at once.
const BLOCK: usize = 1 << 10;
/// Longer signals come a cache line of neighbours at a time, up to so many samples.
const LARGEST_BLOCK: usize = 1 << 19;

/// The real and imaginary parts of the first `len / 2 + 1` bins. The signal is cut or padded with zeros to `len`.
pub fn rfft(x: &Tensor, dim: isize, len: Option<usize>) -> Result<(Tensor, Tensor)> {
    let (dim, size) = dim_and_size(x, dim)?;
    let mut parts = transform(&[x], dim, len.unwrap_or(size))?;
    Ok((parts.swap_remove(0), parts.swap_remove(0)))
}

/// The signal of `len` values, by default an even number, that has these bins.
pub fn irfft(real: &Tensor, imag: &Tensor, dim: isize, len: Option<usize>) -> Result<Tensor> {
    same_shape(real, imag)?;
    let (dim, bins) = dim_and_size(real, dim)?;
    let len = len.unwrap_or(2 * bins.saturating_sub(1));
    Ok(transform(&[real, imag], dim, len)?.swap_remove(0))
}

fn same_shape(real: &Tensor, imag: &Tensor) -> Result<()> {
    let shapes = (List(real.shape()), List(imag.shape()));
    ensure!(real.shape() == imag.shape(), Shape, "real {} and imag {} must have one shape", shapes.0, shapes.1);
    Ok(())
}

fn dim_and_size(x: &Tensor, dim: isize) -> Result<(usize, usize)> {
    ensure!(x.rank() > 0, Shape, "shape [] has no dim to transform; use unsqueeze(0)");
    let dim = x.dim(dim)?;
    Ok((dim, x.shape()[dim]))
}

/// From a signal to the two parts of its spectrum, or back.
fn transform(inputs: &[&Tensor], dim: usize, len: usize) -> Result<Vec<Tensor>> {
    let (first, last, inverse) = (inputs[0], inputs[inputs.len() - 1], inputs.len() == 2);
    ensure!(len > 0, Value, "the signal's length is 0 for shape {}; give an n of 1 or more", List(first.shape()));
    let dtype = first.dtype().promote(last.dtype()).or_float();
    let (computed, width) = (dtype.compute(), dtype.compute().width());
    let (wanted, given) = if inverse { (len / 2 + 1, len) } else { (len, len / 2 + 1) };
    let mut shape = Shape::from_slice(first.shape());
    let present = std::mem::replace(&mut shape[dim], given).min(wanted);
    let mut results = Vec::new();
    for _ in inputs.len()..3 {
        results.push(Tensor::uninit(dtype, &shape)?);
    }
    let signals = results[0].numel() / given;
    if signals == 0 {
        return Ok(results);
    }
    let layout = Layout::contiguous(&shape);
    let others: Shape = (0..shape.len()).filter(|&other| other != dim).collect();
    let mut axes = merged_axes(&[first.layout(), last.layout(), &layout], &others);
    let across = match axes[..] {
        [.., outer, inner] if inner.size < outer.size.min(16 / width) => axes.remove(axes.len() - 2),
        _ => axes.pop().unwrap_or(Axis::UNIT),
    };
    let key = PlanKey::new(len, across.size, computed, inverse);
    let (plan, lone) = (key.plan()?, key.method != FftMethod::Columns);
    let strides = [first.layout().strides[dim], last.layout().strides[dim], layout.strides[dim]];
    let tasks = tasks_for(signals as u64 * len as u64 * 16);
    let neighbours = if strides == [1; 3] { 1 } else { (LARGEST_BLOCK / len).clamp(1, 64 / width) };
    let step = (BLOCK / len).max(neighbours).min(pieces(signals, tasks));
    let step = if lone { step } else { step.next_multiple_of(16 / width) };
    let blocks = pieces(across.size, step);
    let units = signals / across.size * blocks;
    let outputs: Vec<_> = results.iter_mut().map(OutputTensor::new).collect();
    try_ranges(units, tasks, &|share| {
        let (mut scratch, mut input_scratch) =
            (Buffer::uninit(plan.scratch_bytes())?, [HeapScratch::default(), HeapScratch::default()]);
        let mut writers = [outputs[0].writer(computed), outputs[outputs.len() - 1].writer(computed)];
        for unit in share {
            let block = piece(across.size, step, unit % blocks);
            let mut offsets = [first.layout().offset, last.layout().offset, 0];
            advance(&axes, unit / blocks, &mut offsets);
            advance(&[across], block.start, &mut offsets);
            // In a block, signals that are transformed one at a time are rows, and the others are columns.
            let region = |operand: usize, rows: usize| {
                let (row_stride, col_stride) = (strides[operand], across.strides[operand]);
                let region = Region { offset: offsets[operand], rows, cols: block.len(), row_stride, col_stride };
                if lone { region.transposed() } else { region }
            };
            let (mut from, mut to) = ([std::ptr::null_mut(); 2], [std::ptr::null_mut(); 2]);
            for (part, (input, gathered)) in inputs.iter().zip(&mut input_scratch).enumerate() {
                let bytes = (block.len() * wanted).saturating_mul(width);
                let gathered = gathered.take(bytes.saturating_add(16))?;
                gathered[if present < wanted { 0 } else { bytes }..].fill(0);
                let pitch = if lone { wanted } else { block.len() };
                input.read_region_pitched(&region(part, present), computed, gathered, pitch);
                from[part] = gathered.as_mut_ptr();
            }
            let writers = &mut writers[..outputs.len()];
            let (runs, cols) = if lone { (block.len(), 1) } else { (1, block.len()) };
            // SAFETY: each signal belongs to one unit, and the scratch buffers were sized for the block.
            unsafe {
                for (start, writer) in to.iter_mut().zip(&mut *writers) {
                    *start = writer.begin(region(2, given))?.as_mut_ptr();
                }
                for _ in 0..runs {
                    if inverse {
                        clear_real_bins(from[1], len, cols * width);
                    }
                    plan.run(from, to, cols, &mut scratch);
                    if !inverse {
                        clear_real_bins(to[1], len, cols * width);
                    }
                    from = from.map(|start| start.wrapping_add(wanted * width));
                    to = to.map(|start| start.wrapping_add(given * width));
                }
            }
            for writer in writers {
                writer.finish()?;
            }
        }
        Ok(())
    })?;
    Ok(results)
}

/// Zeroes the imaginary parts of the first bin and, for an even `len`, of the last.
unsafe fn clear_real_bins(imag: *mut u8, len: usize, row_bytes: usize) {
    unsafe {
        imag.write_bytes(0, row_bytes);
        if len.is_multiple_of(2) {
            imag.add(len / 2 * row_bytes).write_bytes(0, row_bytes);
        }
    }
}
