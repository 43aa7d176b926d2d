//! Takes planes through one pass for each dim, a cacheful at a time.

use super::kernel::{Kernel, Lines, pick};
use super::windows::Windows;
use crate::dispatch;
use crate::error::Result;
use crate::ops::matmul::operand::Room;
use crate::ops::matmul::product::{piece, tasks_for, try_tasks};
use crate::parallel::{self, Disjoint};
use crate::tensor::copy::{Grid, copy_grid, copy_grid_shared, copy_run};
use crate::tensor::{DType, Region, Shape, Tensor, checked_numel, convert};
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

/// Applies `dims` to the last dims of `x`, giving `dtype`. Its values pass through the kernel's dtype.
pub fn resample(x: &Tensor, dims: &[Windows], kernel: Kernel, dtype: DType) -> Result<Tensor> {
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
    let x = if x.layout().is_contiguous() { x.clone() } else { x.dense()? };
    let (input_plane, output_plane) = (x.numel() / planes, out.numel() / planes);
    let plane = input_plane.max(output_plane);
    let strips = dims.last().is_some_and(|dim| !matches!(dim.interior(), Some((..=2, _)))) && dims.len() == 1;
    let bundle = (BUNDLE / plane).max(if strips {
        STRIP_BYTES / kernel.dtype.width()
    } else {
        // A few planes share the set-up of each line.
        (8 * BUNDLE / plane).clamp(1, 4)
    });
    let bundles = planes.div_ceil(bundle);
    let tasks = if plane > LARGE_PLANE { 1 } else { tasks_for(4 * (planes * plane) as u64) };
    let share = bundles.div_ceil(tasks);
    let (target, width) = (Disjoint::new(out.bytes_mut()), kernel.dtype.width());
    try_tasks(bundles.div_ceil(share), &|task| {
        let mut rooms = [Room::default(), Room::default()];
        for number in piece(bundles, share, task) {
            let planes = piece(planes, bundle, number);
            let region = Region::line(x.layout().offset + planes.start * input_plane, planes.len() * input_plane, 1);
            let plane_bytes = output_plane * dtype.width();
            // SAFETY: bundles do not overlap.
            let target = unsafe { target.slice(planes.start * plane_bytes, planes.len() * plane_bytes) };
            let mut sizes = Shape::from_slice(&[planes.len()]);
            sizes.extend_from_slice(&x.shape()[leading..]);
            let mut bytes = region.len().saturating_mul(width);
            let mut borrowed = x.borrow_region(&region, kernel.dtype);
            if borrowed.is_none() {
                x.read_region(&region, kernel.dtype, rooms[0].take(bytes)?);
            }
            for (step, &dim) in order.iter().enumerate() {
                let [current, next] = &mut rooms;
                let from = match borrowed.take() {
                    Some(from) => from,
                    None => current.take(bytes)?,
                };
                sizes[dim + 1] = dims[dim].outputs;
                bytes = checked_numel(&sizes)?.saturating_mul(width);
                let direct = step + 1 == order.len() && dtype == kernel.dtype;
                let to = if direct { &mut *target } else { next.take(bytes)? };
                pass(&dims[dim], kernel, sizes[dim + 2..].iter().product(), from, to)?;
                rooms.swap(0, 1);
            }
            if let Some(unchanged) = borrowed {
                convert(kernel.dtype, unchanged, dtype, target);
            } else if order.is_empty() || dtype != kernel.dtype {
                let result = rooms[0].take(bytes)?;
                if dtype == DType::U8 && kernel.dtype == DType::F32 {
                    round(bytemuck::cast_slice_mut(result));
                }
                convert(kernel.dtype, result, dtype, target);
            }
        }
        Ok(())
    })?;
    Ok(out)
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
fn pass(windows: &Windows, kernel: Kernel, inner: usize, from: &[u8], to: &mut [u8]) -> Result<()> {
    let width = kernel.dtype.width();
    let line = inner * width;
    let (from_stride, to_stride) = (windows.inputs * line, windows.outputs * line);
    let repeats = to.len() / to_stride;
    assert!(from.len() == repeats * from_stride);
    let to = Disjoint::new(to);
    let lines = |outputs: Range<usize>, repeats: Range<usize>| Lines {
        windows,
        outputs,
        from: from[repeats.start * from_stride..].as_ptr(),
        to: to.as_ptr().wrapping_add(repeats.start * to_stride),
        line_stride: line,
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
                    copy_run(from.add(window[0] * line), to.add(at * line), line);
                }
            }
        });
    } else if let (1, Some(enlargement)) = (inner, &windows.enlargement) {
        // SAFETY: the ranges do not overlap.
        parallel::ranges(repeats, windows.outputs, &|rows| unsafe {
            let to = to.slice(rows.start * to_stride, rows.len() * to_stride);
            enlargement.apply(bytemuck::cast_slice(&from[rows.start * from_stride..]), bytemuck::cast_slice_mut(to));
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
    let share = strips.div_ceil(tasks_for(8 * (rows * inputs.max(outputs)) as u64));
    let line = height * width;
    try_tasks(strips.div_ceil(share), &|task| {
        let (mut before, mut after) = (Room::default(), Room::default());
        let target = std::ptr::slice_from_raw_parts_mut(to.as_ptr(), rows * outputs * width);
        for part in 0..outputs.div_ceil(cols) {
            let part = piece(outputs, cols, part);
            let span = windows.span(part.clone());
            let (before, after) = (before.take(span.len() * line)?, after.take(cols * line)?);
            for strip in piece(strips, share, task) {
                let strip = piece(rows, height, strip);
                let grid =
                    |len: usize, col: usize| Grid { offset: strip.start * len + col, ..Grid::dense(len) }.transposed();
                copy_grid(width, from, grid(inputs, span.start), before, Grid::dense(height), span.len(), strip.len());
                // SAFETY: the rooms hold the span and the part, and strips do not overlap.
                unsafe {
                    kernel.run(&Lines {
                        windows,
                        outputs: part.clone(),
                        from: before.as_ptr().wrapping_sub(span.start * line),
                        to: after.as_mut_ptr().wrapping_sub(part.start * line),
                        line_stride: line,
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
