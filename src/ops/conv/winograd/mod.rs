//! 3 x 3 convolutions with a quarter of the multiplications.
//!
//! A tile of 6 x 6 inputs and a filter each become 36 points. Each point is then a matrix product over the channels,
//! and the 36 results give 4 x 4 outputs. Filters are transformed a cache-sized block at a time, so nothing is kept.

mod transforms;

use super::Convolution;
use super::geometry::{Dim, Geometry};
use super::lanes::{Pixel, four_channels, load_window};
use crate::error::Result;
use crate::ops::matmul::kernels::{Block, FLOAT32};
use crate::ops::matmul::operand::fetch;
use crate::ops::tasks::{piece, pieces, tasks_for, try_tasks};
use crate::parallel::{self, Disjoint};
use crate::tensor::Buffer;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use transforms::{Lines, Target};

const POINTS: usize = 36;
/// Output and input channels in a block of transformed filters.
const OUTPUT_STEP: usize = 16;
const INPUT_STEP: usize = 128;
/// Pixels that hold a block's output channels.
const QUADS: usize = OUTPUT_STEP / 4;
/// Tiles that are transformed together: enough to pay for transforming the filters again.
const TILE_STEP: usize = 60;

pub(super) fn suits(geometry: &Geometry) -> bool {
    let [deep, high, wide] = &geometry.dims;
    let fits = |dim: &Dim| (dim.kernel, dim.stride, dim.dilation) == (3, 1, 1) && dim.output >= 5;
    let channels = geometry.inputs.min(geometry.outputs) >= 8 && geometry.inputs <= 1 << 14;
    channels && deep.input == 1 && deep.is_pointwise() && fits(high) && fits(wide)
}

/// Returns false if it met an infinity or a NaN, which the transforms spread to outputs that should not have it.
pub(super) fn run(convolution: &Convolution, out: &mut [f32]) -> Result<bool> {
    let geometry = &convolution.geometry;
    let Geometry { images, groups, outputs, dims: [_, high, wide], .. } = *geometry;
    let tiles = images * high.output.div_ceil(4) * wide.output.div_ceil(4);
    let tasks = tasks_for(geometry.work() / 16);
    let threads = parallel::threads().min(tasks);
    // With several pieces of tiles, every thread gets as many. With one, the threads share the output channels.
    let tile_pieces = if tiles > TILE_STEP { tiles.div_ceil(TILE_STEP).next_multiple_of(threads) } else { 1 };
    let tile_step = pieces(tiles, tile_pieces);
    let tile_pieces = pieces(tiles, tile_step);
    let output_step = pieces(outputs, pieces(threads, groups * tile_pieces)).next_multiple_of(OUTPUT_STEP);
    let output_pieces = pieces(outputs, output_step);

    let (out, finite) = (Disjoint::new(out), AtomicBool::new(true));
    try_tasks(groups * tile_pieces * output_pieces, &|task| {
        let tiles = piece(tiles, tile_step, task / output_pieces % tile_pieces);
        let batch = Batch { convolution, group: task / output_pieces / tile_pieces, tiles };
        // SAFETY: no other task has these tiles and channels.
        if !unsafe { batch.convolve(piece(outputs, output_step, task % output_pieces), out.as_ptr())? } {
            finite.store(false, Relaxed);
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}

/// Some tiles of one group. Tiles are numbered through all images, row by row.
struct Batch<'a> {
    convolution: &'a Convolution<'a>,
    group: usize,
    tiles: Range<usize>,
}

/// Tiles that lie side by side.
struct Strip {
    /// Counted from the batch's first.
    first_tile: usize,
    tiles: usize,
    /// The image and group, counted together.
    image: usize,
    y: usize,
    x: usize,
}

/// Pixels between the matrices of two points: an odd number of cache lines, to spread them over the cache's sets.
fn point_stride(pixels: usize) -> usize {
    pixels.next_multiple_of(4) | 4
}

/// Writes `[point, input, output]` for `depth` of the `inputs` filters of `count` output channels, in whole panels.
///
/// # Safety
/// `weight` must hold those filters, and each point's part of `points` must have room for them.
unsafe fn transform_filters(weight: &[f32], inputs: usize, count: usize, depth: usize, points: &mut [Pixel]) {
    unsafe {
        fetch(
            weight.as_ptr().cast(),
            size_of::<[f32; 9]>() as isize * inputs as isize,
            count,
            size_of::<[f32; 9]>() * depth,
        )
    };
    // A few inputs at a time, so that each cache line is filled before it leaves the L1 cache.
    for input in (0..depth).step_by(8) {
        for quad in 0..count.next_multiple_of(8) / 4 {
            let filters =
                four_channels(4 * quad, count).map(|channel| weight[(channel * inputs + input) * 9..].as_ptr());
            let to = Lines {
                along: points.len() / POINTS,
                across: QUADS,
                start: points[input * QUADS + quad..].as_mut_ptr(),
            };
            unsafe { transforms::weights(filters, &to, 8.min(depth - input)) };
        }
    }
}

impl Batch<'_> {
    fn each_strip(&self, visit: &mut dyn FnMut(&Strip)) {
        let Geometry { groups, dims: [_, high, wide], .. } = self.convolution.geometry;
        let (down, across) = (high.output.div_ceil(4), wide.output.div_ceil(4));
        let mut tile = self.tiles.start;
        while tile < self.tiles.end {
            let (row, col) = (tile / across, tile % across);
            let tiles = (across - col).min(self.tiles.end - tile);
            let image = row / down * groups + self.group;
            visit(&Strip { first_tile: tile - self.tiles.start, tiles, image, y: row % down * 4, x: col * 4 });
            tile += tiles;
        }
    }

    /// Writes `[point, tile, channel]`, with `quads` pixels to a tile.
    fn transform_input(&self, points: &mut [Pixel], quads: usize) -> Result<()> {
        let geometry = &self.convolution.geometry;
        let (input, plane) = (self.convolution.input.values::<f32>(), geometry.input_plane());
        let [_, high, wide] = &geometry.dims;
        let stride = points.len() / POINTS;
        let mut window = Buffer::<Pixel>::uninit(6 * (4 * self.tiles.len() + 2))?;
        self.each_strip(&mut |strip| {
            let cols = 4 * strip.tiles + 2;
            let window = &mut window[..6 * cols];
            for quad in 0..geometry.inputs.div_ceil(4) {
                let channels = four_channels(4 * quad, geometry.inputs);
                let planes =
                    channels.map(|channel| input[(strip.image * geometry.inputs + channel) * plane..].as_ptr());
                // SAFETY: the window has six rows of the strip, and `points` has every point of its tiles.
                unsafe {
                    load_window(planes, [high, wide], (strip.y, strip.x), cols, window);
                    let columns = Lines { start: window.as_mut_ptr(), along: cols, across: 1 };
                    transforms::input(&columns, &columns, cols);
                    for tile in 0..strip.tiles {
                        let start = points.as_mut_ptr().add((strip.first_tile + tile) * quads + quad);
                        let rows = Lines { start: columns.start.add(4 * tile), along: 1, across: cols };
                        transforms::input(&rows, &Lines { start, along: stride, across: 6 * stride }, 6);
                    }
                }
            }
        });
        Ok(())
    }

    /// # Safety
    /// `out` is the whole output, and nothing else uses these tiles of these channels.
    unsafe fn convolve(&self, channels: Range<usize>, out: *mut f32) -> Result<bool> {
        const PIXEL: usize = size_of::<Pixel>();
        let Geometry { inputs, outputs, .. } = self.convolution.geometry;
        let weight = &self.convolution.weight.values::<f32>()[self.group * outputs * inputs * 9..];
        let (tiles, input_quads) = (self.tiles.len(), inputs.div_ceil(4));
        let input_stride = point_stride(tiles * input_quads);
        let (filter_stride, sum_stride) = (point_stride(inputs.min(INPUT_STEP) * QUADS), point_stride(tiles * QUADS));
        let mut room = Buffer::<Pixel>::uninit(POINTS * (input_stride + filter_stride + sum_stride))?;
        let (points, rest) = room.split_at_mut(POINTS * input_stride);
        let (filters, sums) = rest.split_at_mut(POINTS * filter_stride);
        self.transform_input(points, input_quads)?;

        let mut finite = true;
        for first in channels.clone().step_by(OUTPUT_STEP) {
            let count = OUTPUT_STEP.min(channels.end - first);
            let cols = count.next_multiple_of(8);
            for first_input in (0..inputs).step_by(INPUT_STEP) {
                let depth = INPUT_STEP.min(inputs - first_input);
                // SAFETY: the three buffers were sized for these loops.
                unsafe {
                    transform_filters(&weight[(first * inputs + first_input) * 9..], inputs, count, depth, filters);
                    for point in 0..POINTS {
                        FLOAT32.tiles.multiply(&Block {
                            a: points.as_ptr().add(point * input_stride + first_input / 4).cast(),
                            a_stride: (input_quads * PIXEL) as isize,
                            b: filters.as_ptr().add(point * filter_stride).cast(),
                            b_stride: (QUADS * PIXEL) as isize,
                            c: sums.as_mut_ptr().add(point * sum_stride).cast(),
                            c_stride: QUADS * PIXEL,
                            rows: tiles,
                            cols,
                            depth,
                            accumulate: first_input > 0,
                            ..Block::EMPTY
                        });
                    }
                }
            }
            for quad in 0..count.div_ceil(4) {
                finite &= unsafe { self.transform_output(&sums[quad..], sum_stride, first + 4 * quad, out) };
            }
        }
        Ok(finite)
    }

    /// Writes four channels from `first_channel`, and says whether they are finite.
    unsafe fn transform_output(&self, sums: &[Pixel], stride: usize, first_channel: usize, out: *mut f32) -> bool {
        let geometry = &self.convolution.geometry;
        let (outputs, plane, [_, high, wide]) = (geometry.outputs, geometry.output_plane(), &geometry.dims);
        let bias = self.convolution.bias.map(|bias| &bias.values::<f32>()[self.group * outputs..]);
        let mut target =
            Target { planes: [out; 4], offset: 0, row_stride: wide.output, rows: 0, cols: 0, bias: [0.0; 4] };
        for (lane, channel) in four_channels(first_channel, outputs).into_iter().enumerate() {
            (target.planes[lane], target.bias[lane]) =
                (out.wrapping_add(channel * plane), bias.map_or(0.0, |bias| bias[channel]));
        }
        let mut finite = true;
        self.each_strip(&mut |strip| {
            target.rows = 4.min(high.output - strip.y);
            for tile in 0..strip.tiles {
                let x = strip.x + 4 * tile;
                (target.offset, target.cols) =
                    (strip.image * outputs * plane + strip.y * wide.output + x, wide.output - x);
                finite &= unsafe {
                    transforms::output(sums.as_ptr().add((strip.first_tile + tile) * QUADS), stride, &target)
                };
            }
        });
        finite
    }
}
