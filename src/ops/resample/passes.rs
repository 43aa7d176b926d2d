//! Takes planes through one pass for each dim, a cacheful at a time.

use super::kernel::{Kernel, Lines, pick};
use super::windows::Windows;
use crate::dispatch;
use crate::error::Result;
use crate::ops::matmul::product::{piece, tasks_for, try_ranges};
use crate::ops::staging::{Flat, Room};
use crate::parallel::{self, Disjoint};
use crate::tensor::copy::{Grid, copy_grid, copy_grid_shared, copy_run};
use crate::tensor::{DType, Shape, Tensor, checked_numel, convert};
use smallvec::SmallVec;
use std::ops::Range;

/// The elements of the planes that go through the passes together.
const BUNDLE: usize = 1 << 13;
/// Threads share each pass of a larger plane, as an image has few channels.
const LARGE_PLANE: usize = 1 << 17;
/// The bytes of a column in a strip of rows that is transposed.
const STRIP_BYTES: usize = 256;
/// About the most columns of a strip that are transposed at once.
const STRIP_COLS: usize = 64;

/// The windows of each spatial dim.
pub type Dims<'a> = SmallVec<[&'a Windows; 4]>;

/// Applies `dims` to the last dims of `x`, giving `dtype`. Its values pass through the kernel's dtype.
pub fn resample(x: &Tensor, dims: &[&Windows], kernel: Kernel, dtype: DType) -> Result<Tensor> {
    let leading = x.rank() - dims.len();
    let mut shape = Shape::from_slice(&x.shape()[..leading]);
    let planes: usize = shape.iter().product();
    shape.extend(dims.iter().map(|dim| dim.outputs));
    let mut out = Tensor::uninit(dtype, &shape)?;
    if out.numel() == 0 {
        return Ok(out);
    }
    // The last dim is the slowest to work along, so it comes when the others are at their smallest.
    let mut order = SmallVec::<[usize; 4]>::new();
    for growing in [false, true] {
        for step in 0..dims.len() {
            let dim = if growing { dims.len() - 1 - step } else { step };
            if (dims[dim].outputs > dims[dim].inputs) == growing && !dims[dim].change_nothing() {
                order.push(dim);
            }
        }
    }
    let in_place = order.first().and_then(|&dim| Source::of(x, leading + dim, kernel.dtype));
    let flat = in_place.is_none().then(|| Flat::new(x, kernel.dtype));
    let (input_plane, output_plane) = (x.numel() / planes, out.numel() / planes);
    let plane = input_plane.max(output_plane);
    let strips = dims.last().is_some_and(|dim| !matches!(dim.interior(), Some((..=2, _)))) && dims.len() == 1;
    let bundle = (BUNDLE / plane).max(if strips {
        STRIP_BYTES / kernel.dtype.width()
    } else if x.layout().strides[leading - 1] == 1 && input_plane > 1 {
        // Channels come last in memory, so a few are gathered in one transpose.
        8
    } else {
        // A few planes share the set-up of each line.
        (8 * BUNDLE / plane).clamp(1, 4)
    });
    let bundles = planes.div_ceil(bundle);
    let tasks = if plane > LARGE_PLANE { 1 } else { tasks_for(4 * (planes * plane) as u64) };
    let (target, width) = (Disjoint::new(out.bytes_mut()), kernel.dtype.width());
    try_ranges(bundles, tasks, &|share| {
        let ([gathered, current, next], mut sizes) =
            (&mut <[Room; 3]>::default(), Shape::from_slice(&x.shape()[leading - 1..]));
        for number in share {
            let planes = piece(planes, bundle, number);
            let plane_bytes = output_plane * dtype.width();
            // SAFETY: bundles do not overlap.
            let target = unsafe { target.slice(planes.start * plane_bytes, planes.len() * plane_bytes) };
            let mut values = match &flat {
                Some(flat) => flat.read(planes.start * input_plane..planes.end * input_plane, gathered)?,
                None => &[],
            };
            if order.is_empty() {
                convert(kernel.dtype, values, dtype, target);
            }
            sizes[0] = planes.len();
            sizes[1..].copy_from_slice(&x.shape()[leading..]);
            for (step, &dim) in order.iter().enumerate() {
                let inner: usize = sizes[dim + 2..].iter().product();
                let from = match in_place.filter(|_| step == 0) {
                    Some(whole) => whole.skip(planes.start * sizes[1..=dim].iter().product::<usize>()),
                    None => Source { bytes: values, line: inner * width, repeat: dims[dim].inputs * inner * width },
                };
                sizes[dim + 1] = dims[dim].outputs;
                let (bytes, last) = (checked_numel(&sizes)?.saturating_mul(width), step + 1 == order.len());
                let to = if last && dtype == kernel.dtype { &mut *target } else { next.take(bytes)? };
                pass(dims[dim], kernel, inner, from, to)?;
                if !last || dtype != kernel.dtype {
                    std::mem::swap(current, next);
                    let result = current.take(bytes)?;
                    if last && dtype == DType::U8 {
                        round(bytemuck::cast_slice_mut(result));
                    }
                    if last {
                        convert(kernel.dtype, result, dtype, target);
                    }
                    values = result;
                }
            }
        }
        Ok(())
    })?;
    Ok(out)
}

/// The input of a pass: `[repeats, inputs, inner]`, with dense lines. Strides count bytes.
#[derive(Clone, Copy)]
struct Source<'a> {
    bytes: &'a [u8],
    line: usize,
    repeat: usize,
}

impl<'a> Source<'a> {
    /// All of `x` where it lies, if a pass along `dim` can read that.
    fn of(x: &'a Tensor, dim: usize, dtype: DType) -> Option<Self> {
        let (bytes, width) = (x.storage_bytes().filter(|_| x.dtype() == dtype)?, dtype.width());
        let (inputs, inner) = (x.shape()[dim], x.shape()[dim + 1..].iter().product());
        let layout = x.layout().reshaped(&[x.numel() / inputs / inner, inputs, inner])?;
        let [repeat, line, element] = layout.strides[..] else { return None };
        // Along the last dim, a row may be read a little into the next.
        let suits = if inner == 1 { line == 1 && repeat > 0 } else { element == 1 && line >= 0 && repeat >= 0 };
        let (line, repeat) = ((line as usize).wrapping_mul(width), (repeat as usize).wrapping_mul(width));
        suits.then(|| Self { bytes: &bytes[layout.offset * width..], line, repeat })
    }

    fn skip(self, repeats: usize) -> Self {
        Self { bytes: &self.bytes[repeats * self.repeat..], ..self }
    }
}

/// To nearest, as converting would truncate.
fn round(values: &mut [f32]) {
    use crate::simd::*;
    let (vectors, rest) = values.as_chunks_mut::<4>();
    for vector in vectors {
        let rounded = load(vector).round_ties_even();
        store(vector, rounded);
    }
    rest.iter_mut().for_each(|value| *value = value.round_ties_even());
}

/// From `[repeats, inputs, inner]` to `[repeats, outputs, inner]`.
#[inline(never)]
fn pass(windows: &Windows, kernel: Kernel, inner: usize, source: Source, to: &mut [u8]) -> Result<()> {
    let width = kernel.dtype.width();
    let line = inner * width;
    let (from, from_stride, to_stride) = (source.bytes, source.repeat, windows.outputs * line);
    let repeats = to.len() / to_stride;
    assert!((repeats - 1) * from_stride + (windows.inputs - 1) * source.line + line <= from.len());
    let to = Disjoint::new(to);
    let lines = |outputs: Range<usize>, repeats: Range<usize>| Lines {
        windows,
        outputs,
        from: from[repeats.start * from_stride..].as_ptr(),
        to: to.as_ptr().wrapping_add(repeats.start * to_stride),
        from_line: source.line,
        to_line: line,
        len: line,
        halved: false,
        repeats: repeats.len(),
        from_stride,
        to_stride,
    };
    let cost = windows.taps.saturating_mul(inner);
    if let Some(picks) = windows.picks() {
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
    } else if let (1, Some((stride, interior))) = (inner, windows.interior())
        && stride > 2
        && repeats * width < 16
    {
        // Too few rows for lanes: the windows of a row are the repeats.
        for row in 0..repeats {
            let along = |outputs| lines(outputs, row..row + 1);
            // SAFETY: the sizes were checked.
            unsafe {
                kernel.run(&along(0..interior.start));
                kernel.run(&along(interior.end..windows.outputs));
                kernel.run(&Lines {
                    repeats: interior.len(),
                    from_stride: stride.wrapping_mul(width),
                    to_stride: width,
                    ..along(interior.start..interior.end.min(interior.start + 1))
                });
            }
        }
    } else if let (1, Some((stride @ ..=2, interior))) = (inner, windows.interior())
        && interior.len() * stride * width >= 16
    {
        // The outputs of a row are the lanes. Halving reads one element past the last window.
        let along_rows = |rows: Range<usize>, interior: Range<usize>| unsafe {
            kernel.run(&lines(0..interior.start, rows.clone()));
            kernel.run(&lines(interior.end..windows.outputs, rows.clone()));
            kernel.run(&Lines {
                len: interior.len() * stride * width,
                halved: stride == 2,
                ..lines(interior.start..interior.start + 1, rows)
            });
        };
        parallel::ranges(repeats, cost.saturating_mul(windows.outputs), &|rows| {
            let mut first = rows.start;
            while first < rows.end {
                let (end, spared) = match first + 1 == repeats {
                    true => (repeats, stride - 1),
                    false => (rows.end.min(repeats - 1).min(first + 1 + BUNDLE / windows.inputs), 0),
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
fn transposed_pass(whole: &Lines, kernel: Kernel, from: &[u8], to: &Disjoint<u8>) -> Result<()> {
    let (windows, rows, width) = (whole.windows, whole.repeats, kernel.dtype.width());
    let Windows { inputs, outputs, .. } = *windows;
    let height = rows.min(STRIP_BYTES / width);
    let strips = rows.div_ceil(height);
    let cols = (STRIP_COLS / inputs.div_ceil(outputs)).next_multiple_of(16).clamp(1, outputs);
    let (line, pitch) = (height * width, whole.from_stride / width);
    try_ranges(strips, tasks_for(8 * (rows * inputs.max(outputs)) as u64), &|share| {
        let (mut before, mut after) = (Room::default(), Room::default());
        let target = std::ptr::slice_from_raw_parts_mut(to.as_ptr(), rows * outputs * width);
        for part in 0..outputs.div_ceil(cols) {
            let part = piece(outputs, cols, part);
            let span = windows.span(part.clone());
            let (before, after) = (before.take(span.len() * line)?, after.take(cols * line)?);
            for strip in share.clone() {
                let strip = piece(rows, height, strip);
                let grid =
                    |len: usize, col: usize| Grid { offset: strip.start * len + col, ..Grid::dense(len) }.transposed();
                copy_grid(width, from, grid(pitch, span.start), before, Grid::dense(height), span.len(), strip.len());
                // SAFETY: the rooms hold the span and the part, and strips do not overlap.
                unsafe {
                    kernel.run(&Lines {
                        windows,
                        outputs: part.clone(),
                        from: before.as_ptr().wrapping_sub(span.start * line),
                        to: after.as_mut_ptr().wrapping_sub(part.start * line),
                        from_line: line,
                        to_line: line,
                        len: strip.len() * width,
                        halved: false,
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
