//! The depthwise kernel for a transposed convolution. The outputs at one position within the stride, a phase, are a
//! plain convolution with some of the taps. A row's phases are interleaved while each pixel is still one vector.
#![expect(unsafe_code)]

use super::sweep::{DepthwiseTap, Sweep, four_sums};
use crate::error::Result;
use crate::ops::conv::geometry::ConvDim;
use crate::ops::conv::lanes::{Pixel, store_pixels};
use crate::simd::*;
use crate::tensor::Buffer;
use seq_macro::seq;
use std::ops::Range;

/// The dim of a plain convolution that reads the same inputs. Each of its outputs stands for `stride` outputs of the
/// transposed one.
pub fn by_strides(dim: &ConvDim) -> ConvDim {
    let behind = (dim.reach(1) - 1) / dim.stride;
    ConvDim {
        input: dim.input,
        output: (dim.output + skipped(dim)).div_ceil(dim.stride),
        kernel: behind + 1,
        padding: behind as isize - dim.padding / dim.stride as isize,
        ..ConvDim::UNIT
    }
}

/// How many phases of the first stride the padding cuts off.
fn skipped(dim: &ConvDim) -> usize {
    dim.padding as usize % dim.stride
}

/// The positions within `strides` that are real outputs. They are counted from before the [`skipped`] ones.
fn kept(dim: &ConvDim, strides: &Range<usize>) -> Range<usize> {
    (strides.start * dim.stride).max(skipped(dim))..(strides.end * dim.stride).min(dim.output + skipped(dim))
}

pub struct Phases<'a> {
    high: &'a ConvDim,
    wide: &'a ConvDim,
    /// The taps of phase `i` are `starts[i]..starts[i + 1]`.
    starts: Buffer<usize>,
    row: Buffer<Pixel>,
}

impl<'a> Phases<'a> {
    /// Orders `taps` by phase, for windows of up to `cols` strides whose rows are `pitch` apart.
    pub fn new([high, wide]: [&'a ConvDim; 2], cols: usize, pitch: usize, taps: &mut [DepthwiseTap]) -> Result<Self> {
        let mut starts = Buffer::uninit(high.stride * wide.stride + 1)?;
        starts.fill(0);
        let phase_and_offset = |number: usize| {
            let (y, x) = (number / wide.kernel * high.dilation, number % wide.kernel * wide.dilation);
            let ahead = |dim: &ConvDim, at: usize| (dim.reach(1) - 1) / dim.stride - at / dim.stride;
            (y % high.stride * wide.stride + x % wide.stride, ahead(high, y) * pitch + ahead(wide, x))
        };
        for number in 0..taps.len() {
            starts[phase_and_offset(number).0] += 1;
        }
        for phase in 1..starts.len() {
            starts[phase] += starts[phase - 1];
        }
        for number in 0..taps.len() {
            let (phase, offset) = phase_and_offset(number);
            starts[phase] -= 1;
            taps[starts[phase]] = DepthwiseTap { weight: [0.0; 4], offset, number };
        }
        Ok(Self { high, wide, starts, row: Buffer::uninit(cols * wide.stride + 4)? })
    }

    /// Computes the outputs of a window and writes them to the planes.
    ///
    /// # Safety
    /// The window covers the sweep's rows and at least four columns, and no other task has these outputs.
    #[inline(never)]
    pub unsafe fn sweep(&mut self, sweep: &Sweep, window: *const Pixel) {
        let Self { high, wide, .. } = *self;
        let cols = kept(wide, &sweep.cols);
        let row = self.row[cols.start - sweep.cols.start * wide.stride..].as_ptr();
        for y in kept(high, &sweep.rows) {
            let line = window.wrapping_add((y / high.stride - sweep.rows.start) * sweep.line_step);
            let starts = &self.starts[y % high.stride * wide.stride..][..wide.stride + 1];
            let at = (y - skipped(high)) * wide.output + cols.start - skipped(wide);
            unsafe {
                interleave(sweep, starts, line, self.row.as_mut_ptr());
                store_row(row, sweep.planes, at, cols.len());
            }
        }
    }
}

/// Fills `row` from a line of the window. `starts` bounds the taps of each of its phases.
#[inline(never)]
unsafe fn interleave(sweep: &Sweep, starts: &[usize], line: *const Pixel, row: *mut Pixel) {
    let (stride, last) = (starts.len() - 1, sweep.cols.len().saturating_sub(4));
    for phase in 0..stride {
        let taps = &sweep.taps[starts[phase]..starts[phase + 1]];
        in_fours(
            last,
            #[inline(always)]
            |col| unsafe {
                let sums = four_sums::<1>(taps, &sweep.start, line.add(col), 1);
                seq!(I in 0..4 { store_at(row.add((col + I) * stride + phase).cast::<f32>(), sums[I]); });
            },
        );
    }
}

#[inline(never)]
unsafe fn store_row(row: *const Pixel, planes: [*mut f32; 4], at: usize, count: usize) {
    in_fours(
        count.saturating_sub(4),
        #[inline(always)]
        |col| unsafe {
            let pixels = seq!(I in 0..4 { [#(load_at(row.add(col + I).cast::<f32>()),)*] });
            store_pixels(planes, at + col, pixels, count);
        },
    );
}

/// Visits 0, 4, 8, … and ends with `last`, whose four overlap the ones before.
#[inline(always)]
fn in_fours(last: usize, mut visit: impl FnMut(usize)) {
    let mut next = 0;
    while next < last + 4 {
        visit(next.min(last));
        next += 4;
    }
}
