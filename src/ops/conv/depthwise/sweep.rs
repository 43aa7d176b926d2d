//! The depthwise kernel: sums of taps over a window of pixels.
#![expect(unsafe_code)]

use crate::ops::conv::geometry::ConvDim;
use crate::ops::conv::lanes::{Pixel, store_pixels};
use crate::simd::*;
use seq_macro::seq;
use std::ops::Range;

/// One tap: its weights for four channels, its offset in the window in pixels, and its index in a filter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DepthwiseTap {
    pub weight: Pixel,
    pub offset: usize,
    pub number: usize,
}

// SAFETY: plain numbers with no padding between them.
unsafe impl bytemuck::Zeroable for DepthwiseTap {}
unsafe impl bytemuck::Pod for DepthwiseTap {}

/// The outputs of one window. `start` is the bias of the four channels, and `planes` is where their outputs go.
pub struct Sweep<'a> {
    pub taps: &'a [DepthwiseTap],
    pub start: Pixel,
    /// Pixels of the window from one row of outputs to the next.
    pub line_step: usize,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub planes: [*mut f32; 4],
}

/// Computes a window's outputs and writes them to the planes.
///
/// `TAPS` adjacent taps share their loads, which needs `STRIDE` to be a constant. With `STRIDE` 0 it is read from
/// `wide`.
#[inline(never)]
pub unsafe fn sweep_window<const TAPS: usize, const STRIDE: usize>(
    sweep: &Sweep,
    wide: &ConvDim,
    mut line: *const Pixel,
) {
    let Sweep { taps, planes, .. } = *sweep;
    let (cols, target_step) = (sweep.cols.len(), wide.output);
    let (stride, last) = (if STRIDE == 0 { wide.stride } else { STRIDE }, cols.saturating_sub(4));
    let (mut next, mut at, end) = (0, sweep.rows.start * target_step + sweep.cols.start, sweep.rows.end * target_step);
    while at < end {
        // The last four outputs may overlap the four before, so that there is no remainder.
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

/// Four adjacent outputs. The first reads the window from `first` on, and each next one `stride` pixels further.
#[inline(always)]
pub unsafe fn four_sums<const TAPS: usize>(
    taps: &[DepthwiseTap],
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
