//! Convolutions in which each output channel reads one input channel. Four channels go through at once, one in
//! each lane, so any stride, dilation and width fills the vectors.

use super::Convolution;
use super::geometry::{Dim, Geometry};
use super::lanes::{Pixel, four_channels, load_window, store_pixels};
use super::phases::{Phases, by_strides};
use crate::error::Result;
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::Disjoint;
use crate::simd::*;
use crate::tensor::Buffer;
use seq_macro::seq;
use std::ops::Range;

/// Pixels of input that a window should hold, to stay in the L1 cache.
const WINDOW: usize = 1536;

pub(super) fn suits(geometry: &Geometry, transposed: bool) -> bool {
    let [deep, high, wide] = &geometry.dims;
    let compact = |dim: &Dim| dim.stride <= if transposed { 32 } else { 8 } && dim.reach(1) <= 2048;
    let small_kernel = compact(high) && compact(wide) && high.reach(1) * wide.reach(1) <= 4096;
    // A single channel would leave three lanes idle.
    let channels = geometry.inputs == 1 && geometry.outputs <= 4 && geometry.groups * geometry.outputs > 1;
    channels && deep.input == 1 && deep.is_pointwise() && small_kernel
}

/// A weight of four channels, how many pixels into the window it applies, and its place in a filter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tap {
    pub weight: Pixel,
    pub offset: usize,
    pub number: usize,
}

// SAFETY: plain numbers with no padding between them.
unsafe impl bytemuck::Zeroable for Tap {}
unsafe impl bytemuck::Pod for Tap {}

pub(super) fn run(convolution: &Convolution, out: &mut [f32]) -> Result<()> {
    let geometry = &convolution.geometry;
    let (input, weight) = (convolution.input.values::<f32>(), convolution.weight.values::<f32>());
    let bias = convolution.bias.map(|bias| bias.values::<f32>());
    let dims = [&geometry.dims[1], &geometry.dims[2]];
    let [high, wide] = &dims.map(|dim| if convolution.transposed { by_strides(dim) } else { *dim });
    let (input_plane, output_plane, tap_count) = (geometry.input_plane(), geometry.output_plane(), geometry.taps());
    let channels = geometry.groups * geometry.outputs;
    let planes = geometry.images * channels;

    let most_cols = (WINDOW / high.reach(high.output.min(8)) / dims[1].stride).max(32);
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
        let mut phases = None;
        if convolution.transposed {
            phases = Some(Phases::new(dims, col_step, pitch, &mut taps)?);
        } else {
            for (number, tap) in taps.iter_mut().enumerate() {
                let offset = number / wide.kernel * high.dilation * pitch + number % wide.kernel * wide.dilation;
                *tap = Tap { weight: [0.0; 4], offset, number };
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

pub struct Sweep<'a> {
    pub taps: &'a [Tap],
    pub start: Pixel,
    /// Pixels of the window from one row of outputs to the next.
    pub line_step: usize,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub planes: [*mut f32; 4],
}

/// Computes a window's outputs and writes them to the planes.
///
/// `TAPS` neighbouring taps share their loads, which needs a known `STRIDE`; 0 stands for any.
#[inline(never)]
unsafe fn sweep_window<const TAPS: usize, const STRIDE: usize>(sweep: &Sweep, wide: &Dim, mut line: *const Pixel) {
    let Sweep { taps, planes, .. } = *sweep;
    let (cols, target_step) = (sweep.cols.len(), wide.output);
    let (stride, last) = (if STRIDE == 0 { wide.stride } else { STRIDE }, cols.saturating_sub(4));
    let (mut next, mut at, end) = (0, sweep.rows.start * target_step + sweep.cols.start, sweep.rows.end * target_step);
    while at < end {
        // The last four overlap the ones before.
        let col = next.min(last);
        unsafe {
            let sums = four_sums::<TAPS>(taps, &sweep.start, line.add(col * stride), stride);
            store_pixels(planes, at + col, sums, cols);
        }
        next += 4;
        if next >= cols {
            (next, at, line) = (0, at + target_step, line.wrapping_add(sweep.line_step));
        }
    }
}

/// Four outputs, whose first taps meet the pixels that are `stride` apart from `first` on.
#[inline(always)]
pub unsafe fn four_sums<const TAPS: usize>(
    taps: &[Tap],
    start: &Pixel,
    first: *const Pixel,
    stride: usize,
) -> [F32; 4] {
    let mut sums = seq!(_ in 0..4 { [#(load(start),)*] });
    for taps in taps.as_chunks::<TAPS>().0 {
        let pixels = first.wrapping_add(taps[0].offset);
        seq!(TAP in 0..3 {
            if let Some(tap) = taps.get(usize::min(TAP, TAPS)) {
                let weight = load(&tap.weight);
                seq!(I in 0..4 {
                    let pixel = unsafe { load_at(pixels.add(usize::wrapping_mul(I, stride)).add(TAP).cast::<f32>()) };
                    sums[I] = pixel.mul_add(weight, sums[I]);
                });
            }
        });
    }
    sums
}
