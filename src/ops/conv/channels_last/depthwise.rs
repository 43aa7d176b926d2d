//! Depthwise convolutions, in which each channel has one filter of its own. The kernel computes a *strip* of four
//! adjacent output pixels, eight channels at a time.
#![expect(unsafe_code)]

use super::ConvJob;
use crate::error::Result;
use crate::ops::conv::geometry::ConvDim;
use crate::ops::tasks::{pieces, tasks_for, try_ranges};
use crate::simd::*;
use crate::tensor::Buffer;
use seq_macro::seq;

/// The channels that the kernel computes at once, and so the fewest that this method takes.
pub const CHANNELS: usize = 8;
/// The output pixels in a strip.
const STRIP: usize = 4;
/// Roughly how many outputs are computed before the epilogue is applied to them, so that they are still in the L1
/// cache.
const FINISHED: usize = 1 << 11;

/// Consecutive strips of one output row. A *run* is some adjacent taps of a filter row, which mostly read the same
/// pixels.
struct Strips<'a> {
    /// For each run, the addresses of the pixels that it reads in the first strip.
    sources: &'a [usize],
    /// For each run, where the weights of its first tap start.
    runs: &'a [usize],
    weights: *const f32,
    bias: *const f32,
    channels: usize,
    count: usize,
    /// The distance in the input from one strip to the next.
    step: usize,
    /// How many pixels of each strip exist: fewer than [`STRIP`] at the end of a row.
    pixels: usize,
    out: *mut f32,
}

/// The kernel for the taps along a line.
struct DepthwiseKernel {
    sweep: unsafe fn(&Strips),
    /// The taps in a run.
    taps: usize,
    /// The pixels that a run reads, and the distance between them.
    span: usize,
    gap: usize,
}

impl DepthwiseKernel {
    fn new(wide: &ConvDim) -> Self {
        let sweep = match (wide.kernel, wide.stride, wide.dilation) {
            (3, 1, 1) => sweep::<3, 1>,
            (3, 2, 1) => sweep::<3, 2>,
            (5, 1, 1) => sweep::<5, 1>,
            (5, 2, 1) => sweep::<5, 2>,
            (7, 1, 1) => sweep::<7, 1>,
            _ => return Self { sweep: sweep::<1, 1>, taps: 1, span: STRIP, gap: wide.stride },
        };
        Self { sweep, taps: wide.kernel, span: wide.reach(STRIP), gap: 1 }
    }
}

/// `weights` is `[taps, channels]`.
pub fn run(job: &ConvJob, weights: &[f32], out: &mut [f32]) -> Result<()> {
    let (geometry, out) = (&job.geometry, job.share(out));
    let ([deep, high, wide], channels) = (&geometry.dims, geometry.groups);
    assert!((geometry.inputs, geometry.outputs, job.transposed) == (1, 1, false));
    assert!(channels >= CHANNELS && weights.len() == geometry.taps() * channels);
    let (kernel, zeros) = (DepthwiseKernel::new(wide), Buffer::<f32>::zeroed(channels)?);
    let (across, most_runs) = (pieces(wide.output, STRIP), geometry.taps() / kernel.taps);
    // Whole strips that read no padding differ only by an offset, so they can share one table of addresses.
    let inside = pieces(wide.covered(0).start, STRIP)..wide.covered(wide.kernel - 1).end.min(wide.output) / STRIP;
    let together = pieces(FINISHED, STRIP * channels);

    let strip_count = geometry.images * deep.output * high.output * across;
    try_ranges(strip_count, tasks_for(2 * geometry.work()), &|mut share| {
        let mut sources = Buffer::<usize>::uninit(most_runs.saturating_mul(kernel.span))?;
        let mut runs = Buffer::<usize>::uninit(most_runs)?;
        while !share.is_empty() {
            let (line, strip) = (share.start / across, share.start % across);
            let (image, z, y) =
                (line / high.output / deep.output, line / high.output % deep.output, line % high.output);
            let count = if inside.contains(&strip) { (inside.end - strip).min(together).min(share.len()) } else { 1 };
            let (x, mut run_count) = (strip * STRIP, 0);
            for tap_z in 0..deep.kernel {
                for tap_y in 0..high.kernel {
                    // A negative position wraps to a huge one, so one comparison checks both ends.
                    let (z, y) = (deep.source(z, tap_z) as usize, high.source(y, tap_y) as usize);
                    if z >= deep.input || y >= high.input {
                        continue;
                    }
                    let pixels = &job.input[((image * deep.input + z) * high.input + y) * wide.input * channels..];
                    let mut tap_x = 0;
                    while tap_x < wide.kernel {
                        let mut x = wide.source(x, tap_x) as usize;
                        for slot in &mut sources[run_count * kernel.span..][..kernel.span] {
                            let source = pixels.as_ptr().wrapping_add(x.wrapping_mul(channels));
                            *slot = if x < wide.input { source } else { zeros.as_ptr() }.expose_provenance();
                            x = x.wrapping_add(kernel.gap);
                        }
                        runs[run_count] = ((tap_z * high.kernel + tap_y) * wide.kernel + tap_x) * channels;
                        (run_count, tap_x) = (run_count + 1, tap_x + kernel.taps);
                    }
                }
            }
            let (start, pixels) = ((line * wide.output + x) * channels, STRIP.min(wide.output - x));
            let strips = Strips {
                sources: &sources,
                runs: &runs[..run_count],
                weights: weights.as_ptr(),
                bias: job.bias.0.as_ptr(),
                channels,
                count,
                step: (STRIP * channels).wrapping_mul(wide.stride),
                pixels,
                out: out.as_ptr().wrapping_add(start),
            };
            // SAFETY: every source is a whole pixel in each of the strips, and no other task has their outputs.
            unsafe {
                (kernel.sweep)(&strips);
                job.finish(&out, start, count * pixels, &(0..channels));
            }
            share.start += count;
        }
        Ok(())
    })
}

/// Computes the strips. For output `i` of a strip, tap `t` of a run reads the run's pixel `i * STRIDE + t`.
#[inline(never)]
unsafe fn sweep<const TAPS: usize, const STRIDE: usize>(strips: &Strips) {
    let (channels, span) = (strips.channels, (STRIP - 1) * STRIDE + TAPS);
    let (mut shift, mut out) = (0usize, strips.out);
    for _ in 0..strips.count {
        let mut next = 0;
        while next < channels {
            // The last eight channels may overlap the eight before, so that there is no remainder.
            let channel = next.min(channels - CHANNELS);
            // SAFETY: the caller guarantees the bounds of the strips.
            unsafe {
                let bias = [load_at(strips.bias.add(channel)), load_at(strips.bias.add(channel + 4))];
                let mut sums = [bias, bias, bias, bias];
                // More than three taps at a time would not fit the registers.
                match TAPS {
                    1 => add_taps::<1, STRIDE>(strips, span, 0, channel, shift, &mut sums),
                    _ => add_taps::<3, STRIDE>(strips, span, 0, channel, shift, &mut sums),
                }
                for pair in 0..TAPS.saturating_sub(3) / 2 {
                    add_taps::<2, STRIDE>(strips, span, 3 + 2 * pair, channel, shift, &mut sums);
                }
                seq!(I in 0..4 {
                    if strips.pixels > I {
                        let target = out.add(I * channels + channel);
                        store_at(target, sums[I][0]);
                        store_at(target.add(4), sums[I][1]);
                    }
                });
            }
            next += CHANNELS;
        }
        (shift, out) = (shift.wrapping_add(strips.step), out.wrapping_add(STRIP * channels));
    }
}

/// Adds taps `first..first + COUNT` of every run to the sums of eight channels. `shift` is the strip's offset in the
/// input from the first strip.
#[inline(always)]
unsafe fn add_taps<const COUNT: usize, const STRIDE: usize>(
    strips: &Strips,
    span: usize,
    first: usize,
    channel: usize,
    shift: usize,
    sums: &mut [[F32; 2]; STRIP],
) {
    let mut sources = strips.sources[first..].as_ptr().cast::<*const f32>();
    for &run in strips.runs {
        seq!(HALF in 0..2 {
            seq!(TAP in 0..3 { if const { COUNT > TAP } { unsafe {
                let weight = load_at(strips.weights.add(run + (first + TAP) * strips.channels + channel).add(HALF * 4));
                seq!(I in 0..4 {
                    let pixel = load_at((*sources.add(I * STRIDE + TAP)).add(shift + channel).add(HALF * 4));
                    sums[I][HALF] = pixel.mul_add(weight, sums[I][HALF]);
                });
            }}});
        });
        sources = sources.wrapping_add(span);
    }
}
