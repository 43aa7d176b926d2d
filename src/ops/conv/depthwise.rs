//! Convolutions in which each output channel reads one input channel. Four channels go through at once, one in
//! each lane, so any stride, dilation and width fills the vectors.

use super::Convolution;
use super::geometry::{Dim, Geometry};
use super::lanes::{Pixel, four_channels, load_window, store_pixels};
use crate::error::Result;
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::Disjoint;
use crate::simd::*;
use crate::tensor::Buffer;
use seq_macro::seq;

/// Pixels of input that a window should hold, to stay in the L1 cache.
const WINDOW: usize = 1536;

pub(super) fn suits(geometry: &Geometry) -> bool {
    let [deep, high, wide] = &geometry.dims;
    let compact = |dim: &Dim| dim.stride <= 8 && dim.reach(1) <= 2048;
    let small_kernel = compact(high) && compact(wide) && high.reach(1) * wide.reach(1) <= 4096;
    // A single channel would leave three lanes idle.
    let channels = geometry.inputs == 1 && geometry.outputs <= 4 && geometry.groups * geometry.outputs > 1;
    channels && deep.input == 1 && deep.is_pointwise() && small_kernel
}

/// A weight of four channels, and how many pixels into the window it applies.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tap {
    weight: Pixel,
    offset: usize,
}

// SAFETY: plain numbers with no padding between them.
unsafe impl bytemuck::Zeroable for Tap {}
unsafe impl bytemuck::Pod for Tap {}

pub(super) fn run(convolution: &Convolution, out: &mut [f32]) -> Result<()> {
    let geometry = &convolution.geometry;
    let (input, weight) = (convolution.input.values::<f32>(), convolution.weight.values::<f32>());
    let bias = convolution.bias.map(|bias| bias.values::<f32>());
    let [_, high, wide] = &geometry.dims;
    let (input_plane, output_plane, tap_count) = (geometry.input_plane(), geometry.output_plane(), geometry.taps());
    let channels = geometry.groups * geometry.outputs;
    let planes = geometry.images * channels;

    let most_cols = (WINDOW / high.reach(high.output.min(8)) / wide.stride).max(32);
    let col_step = pieces(wide.output, pieces(wide.output, most_cols)).max(4);
    let pitch = wide.reach(col_step);
    let row_step = ((WINDOW / pitch).saturating_sub(high.reach(1)) / high.stride + 1).max(8).min(high.output);
    let (col_pieces, row_pieces) = (pieces(wide.output, col_step), pieces(high.output, row_step));
    let windows = planes.div_ceil(4) * row_pieces * col_pieces;

    let sweep_window = match (wide.kernel, wide.dilation, wide.stride) {
        (3, 1, 1) => sweep_window::<3, 1>,
        (3, 1, 2) => sweep_window::<3, 2>,
        _ => sweep_window::<1, 0>,
    };
    let out = Disjoint::new(out);
    try_ranges(windows, tasks_for(2 * geometry.work()), &|share| {
        let mut window = Buffer::<Pixel>::uninit(high.reach(row_step) * pitch)?;
        let mut taps = Buffer::<Tap>::uninit(tap_count)?;
        for (number, tap) in taps.iter_mut().enumerate() {
            tap.offset = number / wide.kernel * high.dilation * pitch + number % wide.kernel * wide.dilation;
        }
        for number in share {
            let (rows, cols) = (
                piece(high.output, row_step, number / col_pieces % row_pieces),
                piece(wide.output, col_step, number % col_pieces),
            );
            let four = four_channels(number / col_pieces / row_pieces * 4, planes);
            let (mut sources, mut targets, mut start) = ([input.as_ptr(); 4], [out.as_ptr(); 4], [0.0; 4]);
            for (lane, plane) in four.into_iter().enumerate() {
                let channel = plane % channels;
                sources[lane] = input[plane / geometry.outputs * input_plane..].as_ptr();
                targets[lane] = out.as_ptr().wrapping_add(plane * output_plane + rows.start * wide.output + cols.start);
                start[lane] = bias.map_or(0.0, |bias| bias[channel]);
                for (tap, &weight) in taps.iter_mut().zip(&weight[channel * tap_count..]) {
                    tap.weight[lane] = weight;
                }
            }
            let window = &mut window[..high.reach(rows.len()) * pitch];
            let sweep = Sweep {
                taps: &taps,
                start,
                stride: wide.stride,
                line_step: high.stride * pitch,
                rows: rows.len(),
                cols: cols.len(),
                targets,
                target_step: wide.output,
            };
            // SAFETY: the window covers these rows and at least four columns, and no other task has these outputs.
            unsafe {
                load_window(sources, [high, wide], (rows.start, cols.start), pitch, window);
                sweep_window(&sweep, window.as_ptr());
            }
        }
        Ok(())
    })
}

struct Sweep<'a> {
    taps: &'a [Tap],
    start: Pixel,
    /// Pixels of the window from one output to the next, and from one row of outputs to the next.
    stride: usize,
    line_step: usize,
    rows: usize,
    cols: usize,
    targets: [*mut f32; 4],
    target_step: usize,
}

/// Computes a window's outputs and writes them to the targets.
///
/// `TAPS` neighbouring taps share their loads, which needs a known `STRIDE`; 0 stands for any.
#[inline(never)]
unsafe fn sweep_window<const TAPS: usize, const STRIDE: usize>(sweep: &Sweep, mut line: *const Pixel) {
    let Sweep { taps, cols, targets, .. } = *sweep;
    let (stride, last) = (if STRIDE == 0 { sweep.stride } else { STRIDE }, cols.saturating_sub(4));
    let (mut next, mut at, end) = (0, 0, sweep.rows * sweep.target_step);
    while at < end {
        // The last four overlap the ones before.
        let col = next.min(last);
        let mut sums = seq!(_ in 0..4 { [#(load(&sweep.start),)*] });
        unsafe {
            let first = line.add(col * stride);
            for taps in taps.as_chunks::<TAPS>().0 {
                let pixels = first.add(taps[0].offset);
                seq!(TAP in 0..3 {
                    if let Some(tap) = taps.get(usize::min(TAP, TAPS)) {
                        let weight = load(&tap.weight);
                        seq!(I in 0..4 {
                            let pixel = pixels.add(usize::wrapping_mul(I, stride)).add(TAP);
                            sums[I] = load_at(pixel.cast::<f32>()).mul_add(weight, sums[I]);
                        });
                    }
                });
            }
            store_pixels(targets, at + col, sums, cols);
        }
        next += 4;
        if next >= cols {
            (next, at, line) = (0, at + sweep.target_step, line.wrapping_add(sweep.line_step));
        }
    }
}
