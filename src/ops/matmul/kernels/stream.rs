//! A few rows times a wide row-major matrix, which streams past once with nothing repacked.

use super::{GemmBlock, Number};
use crate::simd::*;
use seq_macro::seq;

/// Rows of `b` in one pass. More streams than this confuse the prefetcher.
pub const STREAMS: usize = 4;

/// Adds `a . b` to `c` for a block whose depth is 1 or [`STREAMS`], with `a_gap` elements between the steps of `a`.
pub unsafe fn stream<T: Number>(block: &GemmBlock, a_gap: usize) {
    let (mut a, mut c, mut rows) = (block.a, block.c, block.rows);
    while rows > 0 {
        let (pass, done): (unsafe fn(&GemmBlock, *const T, usize, *mut T), _) = match (rows, block.depth) {
            (_, 1) => (pass::<T, 1, 1>, 1),
            (1, _) => (pass::<T, 1, STREAMS>, 1),
            _ => (pass::<T, 2, STREAMS>, 2),
        };
        unsafe { pass(block, a.cast(), a_gap, c.cast()) };
        (a, c) = (a.wrapping_offset(done as isize * block.a_stride), c.wrapping_add(done * block.c_stride));
        rows -= done;
    }
}

/// Adds `DEPTH` rows of `b`, times factors from `a` that stay in registers, to `ROWS` rows of `c`.
#[inline(never)]
unsafe fn pass<T: Number, const ROWS: usize, const DEPTH: usize>(
    block: &GemmBlock,
    a: *const T,
    a_gap: usize,
    c: *mut T,
) {
    let GemmBlock { a_stride, b_stride, c_stride, cols, .. } = *block;
    let factor = |row: usize, step: usize| a.wrapping_byte_offset(row as isize * a_stride).wrapping_add(step * a_gap);
    let line = |step: usize| block.b.wrapping_offset(step as isize * b_stride).cast::<T>();
    let sums = |row: usize| c.wrapping_byte_add(row * c_stride);
    let whole = cols & !(T::LANES - 1);
    // SAFETY: the caller guarantees the bounds of the block. Rows and steps past the last repeat it, and are not used.
    unsafe {
        let lines = seq!(STEP in 0..4 { [#(line(usize::min(STEP, DEPTH - 1)),)*] });
        let upper = seq!(STEP in 0..4 { [#(splat(*factor(0, usize::min(STEP, DEPTH - 1))),)*] });
        let lower = seq!(STEP in 0..4 { [#(splat(*factor(ROWS - 1, usize::min(STEP, DEPTH - 1))),)*] });
        let targets = [c, sums(ROWS - 1)];
        let mut col = 0;
        while col < whole {
            let first = load_at(lines[0].add(col));
            let mut totals = [T::mul_lanes(upper[0], first), T::mul_lanes(lower[0], first)];
            seq!(STEP in 1..4 {
                if const { DEPTH > STEP } {
                    let values = load_at(lines[STEP].add(col));
                    totals = [T::mul_add(upper[STEP], values, totals[0]), T::mul_add(lower[STEP], values, totals[1])];
                }
            });
            seq!(ROW in 0..2 {
                if const { ROWS > ROW } {
                    let target = targets[ROW].add(col);
                    store_at(target, T::add_lanes(load_at(target), totals[ROW]));
                }
            });
            col += T::LANES;
        }
        for col in whole..cols {
            for at in 0..ROWS * DEPTH {
                let (row, step) = (at / DEPTH, at % DEPTH);
                *sums(row).add(col) = (*sums(row).add(col)).plus((*factor(row, step)).times(*line(step).add(col)));
            }
        }
    }
}
