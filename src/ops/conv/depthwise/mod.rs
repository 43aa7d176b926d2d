//! Depthwise convolutions, in which each output channel reads one input channel. Four channels are computed at once,
//! one in each lane, so the vectors are full for any stride, dilation and width. A *window* of the input is first
//! copied into that order.
#![expect(unsafe_code)]

mod phases;
mod sweep;

use super::ConvCall;
use super::geometry::{ConvDim, ConvGeometry};
use super::lanes::{Pixel, four_channels, load_window};
use crate::error::Result;
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::Disjoint;
use crate::tensor::Buffer;
use phases::{Phases, by_strides};
use sweep::{DepthwiseTap, Sweep, sweep_window};

/// Pixels of input that a window should hold, to stay in the L1 cache.
const WINDOW: usize = 1536;

pub(super) fn suits(geometry: &ConvGeometry, transposed: bool) -> bool {
    let [deep, high, wide] = &geometry.dims;
    let compact = |dim: &ConvDim| dim.stride <= if transposed { 32 } else { 8 } && dim.reach(1) <= 2048;
    let cropped = !transposed || high.padding >= 0 && wide.padding >= 0;
    let small_kernel = compact(high) && compact(wide) && high.reach(1) * wide.reach(1) <= 4096;
    // A single channel would leave three lanes idle.
    let channels = geometry.inputs == 1 && geometry.outputs <= 4 && geometry.groups * geometry.outputs > 1;
    channels && deep.input == 1 && deep.is_pointwise() && small_kernel && cropped
}

pub(super) fn run(convolution: &ConvCall, out: &mut [f32]) -> Result<()> {
    let geometry = &convolution.geometry;
    let (input, weight) = (convolution.input.values::<f32>(), convolution.weight.values::<f32>());
    let bias = convolution.bias.map(|bias| bias.values::<f32>());
    // A transposed convolution's windows are cut as for the plain one that `by_strides` gives.
    let given = [&geometry.dims[1], &geometry.dims[2]];
    let [high, wide] = &given.map(|dim| if convolution.transposed { by_strides(dim) } else { *dim });
    let (input_plane, output_plane, tap_count) = (geometry.input_plane(), geometry.output_plane(), geometry.taps());
    let channels = geometry.groups * geometry.outputs;
    let planes = geometry.images * channels;

    let most_cols = (WINDOW / high.reach(high.output.min(8)) / given[1].stride).max(32);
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
        let mut taps = Buffer::<DepthwiseTap>::uninit(tap_count)?;
        let mut phases = None;
        if convolution.transposed {
            phases = Some(Phases::new(given, col_step, pitch, &mut taps)?);
        } else {
            for (number, tap) in taps.iter_mut().enumerate() {
                let offset = number / wide.kernel * high.dilation * pitch + number % wide.kernel * wide.dilation;
                *tap = DepthwiseTap { weight: [0.0; 4], offset, number };
            }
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
                targets[lane] = out.as_ptr().wrapping_add(plane * output_plane);
                start[lane] = bias.map_or(0.0, |bias| bias[channel]);
                let filter = &weight[channel * tap_count..];
                for tap in taps.iter_mut() {
                    tap.weight[lane] = filter[tap.number];
                }
            }
            let (window, corner) = (&mut window[..high.reach(rows.len()) * pitch], (rows.start, cols.start));
            let sweep = Sweep { taps: &taps, start, line_step: high.stride * pitch, rows, cols, planes: targets };
            // SAFETY: the window covers these rows and at least four columns, and no other task has these outputs.
            unsafe {
                load_window(sources, [high, wide], corner, pitch, window);
                match &mut phases {
                    Some(phases) => phases.sweep(&sweep, window.as_ptr()),
                    None => sweep_window(&sweep, wide, window.as_ptr()),
                }
            }
        }
        Ok(())
    })
}
