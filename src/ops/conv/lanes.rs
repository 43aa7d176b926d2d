//! Moves pixels between planes, as tensors hold them, and vectors whose four lanes are four channels.
#![expect(unsafe_code)]

use super::geometry::ConvDim;
use crate::simd::*;
use seq_macro::seq;

/// One pixel of four channels.
pub type Pixel = [f32; 4];

#[inline(always)]
pub fn transpose4([a, b, c, d]: [F32; 4]) -> [F32; 4] {
    let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
    let ((first, second), (third, fourth)) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
    [first, second, third, fourth]
}

/// Four channels from `first`. Lanes past the `count` that exist repeat the last, and so compute and write the same.
#[inline(always)]
pub fn four_channels(first: usize, count: usize) -> [usize; 4] {
    seq!(I in 0..4 { [#(usize::min(I + first, count - 1),)*] })
}

/// Elements `at..at + 4` of four planes, as four pixels.
#[inline(always)]
pub unsafe fn load_pixels(planes: [*const f32; 4], at: usize) -> [F32; 4] {
    transpose4(seq!(I in 0..4 { [#(unsafe { load_at(planes[I].add(at)) },)*] }))
}

#[inline(always)]
unsafe fn copy_pixels(planes: [*const f32; 4], at: usize, pixels: *mut Pixel) {
    unsafe {
        let four = load_pixels(planes, at);
        seq!(I in 0..4 { store_at(pixels.add(I).cast::<f32>(), four[I]); });
    }
}

/// Writes the first `count` pixels to elements `at..` of four planes.
#[inline(always)]
pub unsafe fn store_pixels(planes: [*mut f32; 4], at: usize, pixels: [F32; 4], count: usize) {
    let lines = transpose4(pixels);
    unsafe {
        if count >= 4 {
            seq!(I in 0..4 { store_at(planes[I].add(at), lines[I]); });
        } else {
            // Forced through memory, or the compiler splits the vectors into scalars in the other branch too.
            let lines = std::hint::black_box(lines);
            seq!(I in 0..4 {
                // Writes one to three values without a branch. Where there are fewer than three, the later stores
                // correct the earlier.
                let (line, target) = (lines[I], planes[I].add(at));
                *target.add(count - 1) = line[2];
                *target.add(count / 2) = line[1];
                *target = line[0];
            });
        }
    }
}

/// Copies the input that the outputs from `(y, x)` on read into `window`, with zeros for the padding. The window's rows
/// have `cols` pixels.
///
/// # Safety
/// Each plane must hold `high.input * wide.input` values.
#[inline(never)]
pub unsafe fn load_window(
    planes: [*const f32; 4],
    [high, wide]: [&ConvDim; 2],
    (y, x): (usize, usize),
    cols: usize,
    window: &mut [Pixel],
) {
    let (top, left) = (high.source(y, 0), wide.source(x, 0));
    let before = (-left).clamp(0, cols as isize) as usize;
    let len = ((wide.input as isize - left).clamp(0, cols as isize) as usize).saturating_sub(before);
    // Hidden from the optimizer, which would turn the short loops that store it into slow calls of `memory.fill`.
    let zero = std::hint::black_box(splat(0f32));
    let (mut source_y, mut line, end) = (top as usize, window.as_mut_ptr(), window.as_mut_ptr_range().end);
    assert!(window.len().is_multiple_of(cols));
    // SAFETY: `line` is a whole row of the window, and `len` values from `start` lie in one row of each plane.
    unsafe {
        while line < end {
            let mut filled = 0;
            // A negative row wraps to a huge one, so one comparison checks both ends.
            if source_y < high.input && len > 0 {
                let start = source_y * wide.input + (left + before as isize) as usize;
                let pixels = line.add(before);
                for col in 0..before {
                    store_at(line.add(col).cast::<f32>(), zero);
                }
                if let Some(last) = len.checked_sub(4) {
                    let mut next = 0;
                    while next < last {
                        copy_pixels(planes, start + next, pixels.add(next));
                        next += 4;
                    }
                    // The last four pixels may overlap the four before, so that there is no remainder.
                    copy_pixels(planes, start + last, pixels.add(last));
                } else {
                    for at in 0..len {
                        *pixels.add(at) = seq!(I in 0..4 { [#(*planes[I].add(start + at),)*] });
                    }
                }
                filled = before + len;
            }
            for col in filled..cols {
                store_at(line.add(col).cast::<f32>(), zero);
            }
            (source_y, line) = (source_y.wrapping_add(1), line.add(cols));
        }
    }
}
