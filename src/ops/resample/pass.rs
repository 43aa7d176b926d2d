//! One pass along one dim: chooses which way the kernel's lines run.
#![expect(unsafe_code)]

use super::kernel::{Keep, LineJob, ResampleKernel, pick};
use super::windows::Windows;
use crate::dispatch;
use crate::error::Result;
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::{self, Disjoint};
use crate::tensor::copy::{Grid, copy_grid, copy_grid_shared, copy_run};
use crate::tensor::{DType, HeapScratch, Tensor};
use std::ops::Range;

/// About the elements of the rows whose edges and interiors are done together, while they are in the cache.
const ROWS_TOGETHER: usize = 1 << 13;
/// The bytes of a column in a strip of rows that is transposed.
pub const STRIP_BYTES: usize = 256;
/// About the most columns of a strip that are transposed at once.
const STRIP_COLS: usize = 64;

/// The input of a pass: `[repeats, inputs, inner]`, with dense lines. Strides count bytes.
#[derive(Clone, Copy)]
pub struct PassInput<'a> {
    pub bytes: &'a [u8],
    pub line: usize,
    pub repeat: usize,
}

impl<'a> PassInput<'a> {
    /// All of `x` where it lies, if a pass along `dim` can read that.
    pub fn of(x: &'a Tensor, dim: usize, dtype: DType) -> Option<Self> {
        let (bytes, width) = (x.storage_bytes().filter(|_| x.dtype() == dtype)?, dtype.width());
        let (inputs, inner) = (x.shape()[dim], x.shape()[dim + 1..].iter().product());
        let layout = x.layout().reshaped(&[x.numel() / inputs / inner, inputs, inner])?;
        let [repeat, line, element] = layout.strides[..] else { return None };
        // Along the last dim, a row may be read a little into the next.
        let suits = if inner == 1 { line == 1 && repeat > 0 } else { element == 1 && line >= 0 && repeat >= 0 };
        let (line, repeat) = ((line as usize).wrapping_mul(width), (repeat as usize).wrapping_mul(width));
        suits.then(|| Self { bytes: &bytes[layout.offset * width..], line, repeat })
    }

    pub fn skip(self, repeats: usize) -> Self {
        Self { bytes: &self.bytes[repeats * self.repeat..], ..self }
    }
}

/// From `[repeats, inputs, inner]` to `[repeats, outputs, inner]`, and `along` the last dim if it is pairs or an enlargement.
#[inline(never)]
pub fn pass(
    windows: &Windows,
    kernel: ResampleKernel,
    inner: usize,
    along: Option<&Windows>,
    source: PassInput,
    to: &mut [u8],
) -> Result<()> {
    let width = kernel.dtype.width();
    let (line, to_line) = (inner * width, along.map_or(inner, |along| along.outputs) * width);
    let keep = if along.is_some() { Keep::Pairs } else { Keep::All };
    let (from, from_stride, to_stride) = (source.bytes, source.repeat, windows.outputs * to_line);
    let repeats = to.len() / to_stride;
    assert!((repeats - 1) * from_stride + (windows.inputs - 1) * source.line + line <= from.len());
    let to = Disjoint::new(to);
    let lines = |outputs: Range<usize>, repeats: Range<usize>| LineJob {
        windows,
        outputs,
        from: from[repeats.start * from_stride..].as_ptr(),
        to: to.as_ptr().wrapping_add(repeats.start * to_stride),
        from_line: source.line,
        to_line,
        len: if keep == Keep::Pairs { 2 * to_line } else { line },
        keep,
        repeats: repeats.len(),
        from_stride,
        to_stride,
    };
    let cost = windows.taps.saturating_mul(inner);
    if let Some(enlargement) = along.and_then(|along| along.enlargement.as_ref()) {
        // SAFETY: the ranges do not overlap.
        parallel::ranges(windows.outputs, repeats * to_line / width, &|outputs| unsafe {
            enlargement.both_ways(windows, outputs, repeats, source, to.as_ptr().cast())
        });
    } else if let Some(picks) = windows.picks() {
        let pick = dispatch!(bits, kernel.dtype, T => pick::<T>);
        // SAFETY: the sizes were checked, and the ranges do not overlap.
        parallel::ranges(picks.len(), inner * repeats, &|outputs| unsafe {
            for repeat in 0..repeats {
                let from = from.as_ptr().add(repeat * from_stride);
                let to = to.as_ptr().add(repeat * to_stride + outputs.start * line);
                if inner == 1 {
                    pick(from, &picks[outputs.clone()], to);
                    continue;
                }
                for (at, window) in picks[outputs.clone()].iter().enumerate() {
                    copy_run(from.add(window[0] * source.line), to.add(at * line), line);
                }
            }
        });
    } else if let (1, Some(enlargement)) = (inner, &windows.enlargement) {
        // SAFETY: the ranges do not overlap.
        parallel::ranges(repeats, windows.outputs, &|rows| unsafe {
            let to = to.slice(rows.start * to_stride, rows.len() * to_stride);
            enlargement.apply(
                bytemuck::cast_slice(source.skip(rows.start).bytes),
                from_stride / width,
                bytemuck::cast_slice_mut(to),
            );
        });
    } else if let Some((stride, interior)) = windows.interior()
        && if inner == 1 { stride > 2 && repeats * width < 16 } else { interior.len() > repeats }
    {
        // Too few rows for lanes, or for the set-up of a window: the evenly spaced windows are the repeats.
        // SAFETY: the sizes were checked, and the ranges do not overlap.
        parallel::ranges(windows.outputs, cost.saturating_mul(repeats), &|outputs| unsafe {
            let start = interior.start.clamp(outputs.start, outputs.end);
            let end = interior.end.clamp(start, outputs.end);
            kernel.run(&lines(outputs.start..start, 0..repeats));
            kernel.run(&lines(end..outputs.end, 0..repeats));
            for repeat in 0..repeats {
                kernel.run(&LineJob {
                    repeats: end - start,
                    from_stride: stride.wrapping_mul(source.line),
                    to_stride: to_line,
                    ..lines(start..end.min(start + 1), repeat..repeat + 1)
                });
            }
        });
    } else if let (1, Some((stride @ ..=2, interior))) = (inner, windows.interior())
        && interior.len() * stride * width >= 16
    {
        // The outputs of a row are the lanes. Halving reads one element past the last window.
        let along_rows = |rows: Range<usize>, interior: Range<usize>| unsafe {
            kernel.run(&lines(0..interior.start, rows.clone()));
            kernel.run(&lines(interior.end..windows.outputs, rows.clone()));
            kernel.run(&LineJob {
                len: interior.len() * stride * width,
                keep: if stride == 2 { Keep::Even } else { Keep::All },
                ..lines(interior.start..interior.start + 1, rows)
            });
        };
        parallel::ranges(repeats, cost.saturating_mul(windows.outputs), &|rows| {
            let mut first = rows.start;
            while first < rows.end {
                let (end, spared) = match first + 1 == repeats {
                    true => (repeats, stride - 1),
                    false => (rows.end.min(repeats - 1).min(first + 1 + ROWS_TOGETHER / windows.inputs), 0),
                };
                along_rows(first..end, interior.start..interior.end - spared);
                first = end;
            }
        });
    } else if inner == 1 && repeats * width >= 16 {
        return transposed_pass(&lines(0..0, 0..repeats), kernel, from, &to);
    } else {
        // SAFETY: the sizes were checked, and the ranges do not overlap.
        parallel::ranges(windows.outputs, cost.saturating_mul(repeats), &|outputs| unsafe {
            kernel.run(&lines(outputs, 0..repeats))
        });
    }
    Ok(())
}

/// Along the last dim, with the rows of a strip as the lanes.
fn transposed_pass(whole: &LineJob, kernel: ResampleKernel, from: &[u8], to: &Disjoint<u8>) -> Result<()> {
    let (windows, rows, width) = (whole.windows, whole.repeats, kernel.dtype.width());
    let Windows { inputs, outputs, .. } = *windows;
    let height = rows.min(STRIP_BYTES / width);
    let strips = pieces(rows, height);
    let cols = (STRIP_COLS / pieces(inputs, outputs)).next_multiple_of(16).clamp(1, outputs);
    let (line, pitch) = (height * width, whole.from_stride / width);
    try_ranges(strips, tasks_for(8 * (rows * inputs.max(outputs)) as u64), &|share| {
        let (mut before, mut after) = (HeapScratch::default(), HeapScratch::default());
        let target = to.whole();
        for part in 0..outputs.div_ceil(cols) {
            let part = piece(outputs, cols, part);
            let span = windows.span(part.clone());
            let (before, after) = (before.take(span.len() * line)?, after.take(cols * line)?);
            for strip in share.clone() {
                let strip = piece(rows, height, strip);
                let grid =
                    |len: usize, col: usize| Grid { offset: strip.start * len + col, ..Grid::dense(len) }.transposed();
                copy_grid(width, from, grid(pitch, span.start), before, Grid::dense(height), span.len(), strip.len());
                // SAFETY: the scratch buffers hold the span and the part, and strips do not overlap.
                unsafe {
                    kernel.run(&LineJob {
                        windows,
                        outputs: part.clone(),
                        from: before.as_ptr().wrapping_sub(span.start * line),
                        to: after.as_mut_ptr().wrapping_sub(part.start * line),
                        from_line: line,
                        to_line: line,
                        len: strip.len() * width,
                        keep: Keep::All,
                        repeats: 1,
                        from_stride: 0,
                        to_stride: 0,
                    });
                    copy_grid_shared(
                        width,
                        after,
                        Grid::dense(height),
                        target,
                        grid(outputs, part.start),
                        part.len(),
                        strip.len(),
                    );
                }
            }
        }
        Ok(())
    })
}
