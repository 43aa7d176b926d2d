//! Measures how far apart the magnitudes in an input are, which decides whether a large tile is accurate enough.
//! Magnitudes are compared by their bits, which makes NaN the largest.
#![expect(unsafe_code)]

use super::super::ConvJob;
use crate::ops::conv::geometry::ConvDim;
use crate::parallel;
use crate::simd::*;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// The limit on the ratio between a channel's largest magnitude and the largest in any one of its windows.
const CHANNEL_SPREAD: f32 = 32.0;
/// The channels in a cache line, which are measured together.
const LINE: usize = 16;

#[inline(always)]
unsafe fn magnitudes(values: *const f32) -> U32 {
    unsafe { load_at(values) }.abs().bitcast()
}

/// The least and the greatest magnitude among the pixels. A pixel's magnitude is that of its largest channel.
pub fn pixel_range(input: &[f32], channels: usize) -> (f32, f32) {
    assert!(channels >= 8);
    let (weakest, strongest) = (AtomicU32::new(u32::MAX), AtomicU32::new(0));
    parallel::ranges(input.len() / channels, channels, &|pixels| {
        // In pieces, so that V8 can swap the kernel for its optimized version.
        for part in input[pixels.start * channels..pixels.end * channels].chunks(256 * channels) {
            let (least, most) = measure_pixels(part, channels);
            weakest.fetch_min(least, Relaxed);
            strongest.fetch_max(most, Relaxed);
        }
    });
    (f32::from_bits(weakest.into_inner()), f32::from_bits(strongest.into_inner()))
}

#[inline(never)]
fn measure_pixels(pixels: &[f32], channels: usize) -> (u32, u32) {
    let (mut least, mut most) = (splat(u32::MAX), splat(0u32));
    for pixel in pixels.chunks_exact(channels) {
        let (mut at, last) = (pixel.as_ptr(), pixel[channels - 8..].as_ptr());
        // SAFETY: eight values follow every position up to `last`.
        let largest = unsafe {
            let (mut low, mut high) = (magnitudes(last), magnitudes(last.add(4)));
            while at < last {
                (low, high, at) = (low.max(magnitudes(at)), high.max(magnitudes(at.add(4))), at.add(8));
            }
            low.max(high)
        };
        let largest = largest.unzip_low(largest).max(largest.unzip_high(largest));
        let largest = largest.unzip_low(largest).max(largest.unzip_high(largest));
        (least, most) = (least.min(largest), most.max(largest));
    }
    (least[0], most[0])
}

/// Whether every 3 x 3 window of every channel has a value that is near the channel's largest.
pub fn channels_are_even(job: &ConvJob) -> bool {
    let ([_, high, wide], channels) = (&job.geometry.dims, job.input_channels());
    // With so little padding, every window covers at least two rows and two columns of the input.
    let barely_padded =
        |dim: &ConvDim| dim.input >= 2 && dim.padding <= 1 && dim.source(dim.output - 1, 1) < dim.input as isize;
    if !(barely_padded(high) && barely_padded(wide)) {
        return false;
    }
    let (row, lines, even) = (wide.input * channels, channels.div_ceil(LINE), AtomicBool::new(true));
    let images = job.input.len() / (high.input * row);
    parallel::ranges(images * lines, LINE * high.input * wide.input, &|share| {
        for number in share {
            let image = &job.input[number / lines * high.input * row..][..high.input * row];
            let mut extremes = [[[u32::MAX; 4], [0; 4]]; LINE / 4];
            // Any three rows contain one of these pairs.
            for y in (0..high.input).step_by(2).take_while(|_| even.load(Relaxed)) {
                let rows = &image[y.min(high.input - 2) * row..][..2 * row];
                for (quad, extremes) in extremes.iter_mut().enumerate() {
                    let first = (number % lines * LINE + 4 * quad).min(channels - 4);
                    if !measure_windows(rows, first, channels, extremes) {
                        even.store(false, Relaxed);
                    }
                }
            }
        }
    });
    even.into_inner()
}

#[inline(always)]
unsafe fn column(top: *const f32, row: usize) -> U32 {
    unsafe { magnitudes(top).max(magnitudes(top.add(row))) }
}

/// For four channels of two rows, finds the largest magnitude in each window, and updates the least and the greatest of
/// those in `extremes`. Returns whether they are still within [`CHANNEL_SPREAD`].
#[inline(never)]
fn measure_windows(rows: &[f32], first: usize, channels: usize, extremes: &mut [[u32; 4]; 2]) -> bool {
    let row = rows.len() / 2;
    assert!(first + 4 <= channels && row.is_multiple_of(channels) && row >= 2 * channels);
    let (mut at, end) = (rows[first..].as_ptr(), rows[row..].as_ptr());
    let (mut least, mut most) = (load(&extremes[0]), load(&extremes[1]));
    // SAFETY: here and below, `at` is these channels of a pixel in the first row.
    let mut last = unsafe { column(at, row) };
    let mut last_two = last;
    at = at.wrapping_add(channels);
    while at < end {
        let next = unsafe { column(at, row) };
        let window = last_two.max(next);
        (least, most) = (least.min(window), most.max(window));
        (last_two, last, at) = (last.max(next), next, at.wrapping_add(channels));
    }
    least = least.min(last_two);
    store(&mut extremes[0], least);
    store(&mut extremes[1], most);
    most.bitcast::<F32>().simd_le(least.bitcast::<F32>() * CHANNEL_SPREAD).all_true()
}
