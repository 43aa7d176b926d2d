//! float32 convolutions as a matrix product like that of `patches`, but without building the patches.
//!
//! A window of the input is copied once, with its padding, into one *layer* for each channel and position within the
//! stride. Read as one long line, a layer contains each tap's row of the patches, shifted by an offset that the kernel
//! looks up in a table. The sums that straddle two rows of the window belong to no output and are dropped.
#![expect(unsafe_code)]

use super::ConvCall;
use super::geometry::{ConvDim, ConvGeometry};
use super::patches::write_patches;
use crate::error::Result;
use crate::ops::matmul::kernels::{GemmBlock, LISTED_TILES};
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::Disjoint;
use crate::tensor::Buffer;
use crate::tensor::copy::{Grid, copy_grid, copy_grid_shared};
use bytemuck::{cast_slice, cast_slice_mut};

/// Roughly how many values a window has, to stay in the L2 cache. `PIXELS` bounds the pixels in it.
const WINDOW: usize = 1 << 16;
const PIXELS: [usize; 2] = [128, 1024];
/// With more output channels than this, the dropped sums cost more than building the patches would.
const MOST_OUTPUTS: usize = 32;

/// How many different positions within the stride the taps can have.
fn phases(dim: &ConvDim) -> usize {
    dim.stride.min(dim.kernel)
}

/// How much longer than its outputs a side of the window is.
fn margin(dim: &ConvDim) -> usize {
    (dim.reach(1) - 1) / dim.stride
}

pub(super) fn suits(geometry: &ConvGeometry) -> bool {
    let [_, high, wide] = &geometry.dims;
    let dense = |dim: &ConvDim| dim.stride <= dim.kernel && margin(dim) <= 4 * dim.kernel.max(16) || dim.kernel == 1;
    let dropped = if high.output > 1 { margin(wide).saturating_mul(geometry.outputs.max(8)) } else { 0 };
    let shared = margin(high) + margin(wide) > 0 && (1..=1 << 13).contains(&(geometry.inputs * geometry.taps()));
    dense(high)
        && dense(wide)
        && shared
        && geometry.outputs <= MOST_OUTPUTS
        && dropped <= wide.output.saturating_mul(16)
}

pub(super) fn run(convolution: &ConvCall, out: &mut [u8]) -> Result<()> {
    let geometry = &convolution.geometry;
    let ConvGeometry { images, groups, inputs, outputs, dims: [deep, high, wide] } = *geometry;
    let (depth, layers) = (inputs * geometry.taps(), inputs * deep.kernel * phases(&high) * phases(&wide));
    let pixels = (WINDOW / layers).clamp(PIXELS[0], PIXELS[1]);
    let evenly = |len: usize, most: usize| pieces(len, pieces(len, most));
    let fewest_rows = high.output.min(2 * margin(&high)).max(1);
    let col_step = evenly(wide.output, (pixels / fewest_rows).max(PIXELS[0]).max(8 * margin(&wide)));
    let row_step = evenly(high.output, (pixels / col_step).max(fewest_rows));
    let (pitch, height) = (col_step + margin(&wide), row_step + margin(&high));
    // A layer is an odd number of cache lines, so that layers do not evict each other. It has spare space for reading
    // whole panels.
    let layer = height.saturating_mul(pitch).saturating_add(24) & !15 | 16;

    let mut offsets = Buffer::<u32>::uninit(depth)?;
    let mut slots = offsets.iter_mut();
    for plane in 0..inputs * deep.kernel {
        for y in (0..high.kernel).map(|tap| tap * high.dilation) {
            for (x, slot) in (0..wide.kernel).map(|tap| tap * wide.dilation).zip(&mut slots) {
                let number = (plane * phases(&high) + y % high.stride) * phases(&wide) + x % wide.stride;
                // It wraps only if the window is too large to be allocated.
                *slot =
                    (number.wrapping_mul(layer).wrapping_add(y / high.stride * pitch + x / wide.stride) << 2) as u32;
            }
        }
    }

    let (row_pieces, col_pieces) = (pieces(high.output, row_step), pieces(wide.output, col_step));
    let windows = images * groups * deep.output * row_pieces * col_pieces;
    let (input, weight, plane) =
        (convolution.input.bytes(), convolution.weight.values::<f32>(), geometry.output_plane());
    let out = Disjoint::new(out);
    try_ranges(windows, tasks_for(geometry.work()), &|share| {
        let mut scratch = Buffer::<f32>::uninit((layers + outputs).saturating_mul(layer))?;
        let (window, sums) = scratch.split_at_mut(layers * layer);
        for number in share {
            let (cols, number) = (piece(wide.output, col_step, number % col_pieces), number / col_pieces);
            let (rows, number) = (piece(high.output, row_step, number % row_pieces), number / row_pieces);
            // `group` counts the groups of all images, one image after another.
            let (z, group) = (number % deep.output, number / deep.output);
            let moved =
                |dim: ConvDim, first: usize, output: usize| ConvDim { padding: -dim.source(first, 0), output, ..dim };
            let split = |dim: ConvDim| ConvDim { kernel: phases(&dim), dilation: 1, ..dim };
            let dims =
                [moved(deep, z, 1), split(moved(high, rows.start, height)), split(moved(wide, cols.start, pitch))];
            let input = &input[group * inputs * geometry.input_plane() * 4..];
            window.fill(0.0);
            write_patches(
                &ConvGeometry { dims, ..*geometry },
                4,
                input,
                0..layers,
                0..height * pitch,
                cast_slice_mut(window),
                layer,
            );

            let len = ((rows.len() - 1) * pitch + cols.len()).next_multiple_of(8);
            let filter = group % groups * outputs;
            if let Some(bias) = convolution.bias {
                let spread = Grid { offset: filter, row_stride: 1, col_stride: 0 };
                copy_grid(4, bias.bytes(), spread, cast_slice_mut(sums), Grid::dense(layer), outputs, len);
            }
            let block = GemmBlock {
                a: weight[filter * depth..].as_ptr().cast(),
                a_stride: 4 * depth as isize,
                b: window.as_ptr().cast(),
                offsets: offsets.as_ptr(),
                c: sums.as_mut_ptr().cast(),
                c_stride: 4 * layer,
                rows: outputs,
                cols: len,
                depth,
                accumulate: convolution.bias.is_some(),
                ..GemmBlock::EMPTY
            };
            // SAFETY: `len` values from each offset lie in one layer, and `sums` has a layer for each channel.
            unsafe { LISTED_TILES.multiply(&block) };
            let corner = (z * high.output + rows.start) * wide.output + cols.start;
            for channel in 0..outputs {
                let from = Grid { offset: channel * layer, ..Grid::dense(pitch) };
                let to = Grid { offset: (group * outputs + channel) * plane + corner, ..Grid::dense(wide.output) };
                // SAFETY: no other task has this window.
                unsafe { copy_grid_shared(4, cast_slice(sums), from, out.whole(), to, rows.len(), cols.len()) };
            }
        }
        Ok(())
    })
}
