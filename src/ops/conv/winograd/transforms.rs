//! The three transforms of Winograd's F(4 x 4, 3 x 3), on four channels at once.
//!
//! The interpolation points are 0, ±5/8, ±3/2 and infinity, which round less than the usual 0, ±1, ±2. The weight's
//! transform is the one most often repeated, so the Lagrange denominators are left to the output's.

use crate::ops::conv::lanes::{Pixel, load_pixels, store_pixels};
use crate::simd::*;
use seq_macro::seq;
use std::hint::black_box;

const A: f32 = 0.625;
const B: f32 = 1.5;
const AT_ZERO: f32 = A * A * B * B;
const AT_A: f32 = 2.0 * A * A * (A * A - B * B);
const AT_B: f32 = 2.0 * B * B * (B * B - A * A);

/// Vectors that V8 cannot see to be constants, which it would rebuild at each use.
macro_rules! constants {
    ($($value:expr),*) => {{
        let table = black_box(&[$($value),*]);
        let mut next = 0;
        [$({ let _ = $value; next += 1; splat::<f32>(table[next - 1]) }),*]
    }};
}

#[inline(always)]
unsafe fn read(pixel: *const Pixel) -> F32 {
    unsafe { load_at(pixel.cast::<f32>()) }
}

#[inline(always)]
unsafe fn write(pixel: *mut Pixel, value: F32) {
    unsafe { store_at(pixel.cast::<f32>(), value) }
}

/// Lines of six pixels: the distance between a line's pixels, and between lines.
#[derive(Clone, Copy)]
pub struct Lines {
    pub start: *mut Pixel,
    pub along: usize,
    pub across: usize,
}

/// The input's transform along one direction. `from` and `to` may be the same.
#[inline(never)]
pub unsafe fn input(from: &Lines, to: &Lines, count: usize) {
    let [a, b, minus_aa, minus_bb, minus_sum, product] = constants!(A, B, -A * A, -B * B, -A * A - B * B, AT_ZERO);
    let (mut from, mut to) = (*from, *to);
    for _ in 0..count {
        unsafe {
            let d = seq!(I in 0..6 { [#(read(from.start.add(usize::wrapping_mul(I, from.along))),)*] });
            let at = |point: usize| to.start.add(point * to.along);
            write(at(0), d[0].mul_add(product, d[2].mul_add(minus_sum, d[4])));
            write(at(5), d[1].mul_add(product, d[3].mul_add(minus_sum, d[5])));
            let (even, odd) = (d[2].mul_add(minus_bb, d[4]), d[1].mul_add(minus_bb, d[3]) * a);
            write(at(1), even + odd);
            write(at(2), even - odd);
            let (even, odd) = (d[2].mul_add(minus_aa, d[4]), d[1].mul_add(minus_aa, d[3]) * b);
            write(at(3), even + odd);
            write(at(4), even - odd);
        }
        (from.start, to.start) = (from.start.wrapping_add(from.across), to.start.wrapping_add(to.across));
    }
}

/// Transforms `count` filters of each of four output channels. A filter's 36 points lie `to.along` apart.
#[inline(never)]
pub unsafe fn weights(filters: [*const f32; 4], to: &Lines, count: usize) {
    let [a, b, aa, bb] = constants!(A, B, A * A, B * B);
    let Lines { mut start, along, across } = *to;
    macro_rules! evaluate {
        ($constant:expr, $linear:expr, $square:expr) => {{
            let (even_a, odd_a) = ($square.mul_add(aa, $constant), $linear * a);
            let (even_b, odd_b) = ($square.mul_add(bb, $constant), $linear * b);
            [$constant, even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, $square]
        }};
    }
    for filter in 0..count {
        unsafe {
            let [g0, g1, g2, g3] = load_pixels(filters, 9 * filter);
            let [g4, g5, g6, g7] = load_pixels(filters, 9 * filter + 4);
            let [.., g8] = load_pixels(filters, 9 * filter + 5);
            let (left, middle, right) = (evaluate!(g0, g3, g6), evaluate!(g1, g4, g7), evaluate!(g2, g5, g8));
            let mut point = start;
            seq!(Y in 0..6 {
                let row = evaluate!(left[Y], middle[Y], right[Y]);
                seq!(X in 0..6 {
                    write(point, row[X]);
                    point = point.wrapping_add(along);
                });
            });
            let _ = point;
        }
        start = start.wrapping_add(across);
    }
}

/// Where a tile of four channels goes.
pub struct Target {
    pub planes: [*mut f32; 4],
    pub offset: usize,
    pub row_stride: usize,
    pub rows: usize,
    pub cols: usize,
    pub bias: Pixel,
}

/// Turns the 36 points from `points`, `along` apart, into a tile of outputs. Returns whether all are finite.
#[inline(never)]
pub unsafe fn output(points: *const Pixel, along: usize, target: &Target) -> bool {
    let [over_zero, over_a, over_b, a, b, aa, bb] =
        constants!(1.0 / AT_ZERO, 1.0 / AT_A, 1.0 / AT_B, A, B, A * A, B * B);
    macro_rules! interpolate {
        ($first:expr, $step:expr) => {{
            let (first, step): (*const Pixel, usize) = ($first, $step);
            let m = seq!(I in 0..6 { [#(read(first.add(usize::wrapping_mul(I, step))),)*] });
            let (even_a, odd_a) = ((m[1] + m[2]) * over_a, (m[1] - m[2]) * over_a * a);
            let (even_b, odd_b) = ((m[3] + m[4]) * over_b, (m[3] - m[4]) * over_b * b);
            [
                m[0].mul_add(over_zero, even_a + even_b),
                odd_a + odd_b,
                even_a.mul_add(aa, even_b * bb),
                odd_a.mul_add(aa, odd_b.mul_add(bb, m[5])),
            ]
        }};
    }
    let mut halfway = std::mem::MaybeUninit::<[Pixel; 24]>::uninit();
    let halfway = halfway.as_mut_ptr().cast::<Pixel>();
    let mut total = splat(0f32);
    unsafe {
        for x in 0..6 {
            let column = interpolate!(points.add(x * along), 6 * along);
            seq!(Y in 0..4 { write(halfway.add(x).add(usize::wrapping_mul(Y, 6)), column[Y]); });
        }
        for y in 0..target.rows {
            let row = interpolate!(halfway.add(6 * y), 1);
            // Between them, these two take in every point of the row.
            total += row[0] + row[3];
            let bias = load(&target.bias);
            let row = seq!(X in 0..4 { [#(row[X] + bias,)*] });
            store_pixels(target.planes, target.offset + y * target.row_stride, row, target.cols);
        }
    }
    total.abs().simd_lt(splat(f32::MAX / 4.0)).all_true()
}
