//! Copies a rectangle whose source runs down the target's columns.
#![expect(unsafe_code)]

use super::copy::copy_rows;
use super::{DType, Scratch};
use crate::dispatch;
use crate::simd::*;

/// Rows whose distance is a multiple of this share a few sets of the cache, and evict each other.
const CONFLICTING_PITCH: isize = 512;
/// The rows, and the bytes in each, of a piece that is transposed into scratch memory.
const PIECE: (usize, usize) = (64, 256);

/// `cols` lines of the source become `rows` lines of the target. Both are at least a vector's elements.
#[derive(Clone, Copy)]
pub(super) struct TransposeShape {
    /// The elements from one line to the next.
    pub from: isize,
    pub to: isize,
    pub rows: usize,
    pub cols: usize,
}

#[inline(never)]
pub(super) unsafe fn transpose_grid(width: usize, source: *const u8, target: *mut u8, lines: TransposeShape) {
    let TransposeShape { from, to, rows, cols } = lines;
    let transpose = dispatch!(bits, DType::int(width, false), T => transpose_lanes::<T> as unsafe fn(_, _, _));
    let (size, piece_cols) = (width as isize, cols.min(PIECE.1 / width));
    if to * size % CONFLICTING_PITCH != 0 || rows * to.unsigned_abs() * width <= Scratch::BYTES {
        return unsafe { transpose(source, target, lines) };
    }
    let mut scratch = Scratch::uninit();
    let (piece, piece_rows) = (scratch.take::<u8>(PIECE.0 * PIECE.1).as_mut_ptr(), rows.min(PIECE.0));
    for col in overlapping_steps(cols, piece_cols) {
        for row in overlapping_steps(rows, piece_rows) {
            unsafe {
                let (source, target) =
                    (source.offset((row + col * from) * size), target.offset((row * to + col) * size));
                transpose(
                    source,
                    piece,
                    TransposeShape { from, to: piece_cols as isize, rows: piece_rows, cols: piece_cols },
                );
                copy_rows(piece, piece_cols as isize * size, target, to * size, piece_rows, piece_cols * width);
            }
        }
    }
}

/// The starts of pieces of `step` that cover `len`. The last overlaps the one before it, so no tail is left.
#[inline(always)]
fn overlapping_steps(len: usize, step: usize) -> impl Iterator<Item = isize> {
    let mut next = 0;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let start = next;
            next += step;
            if start < len { Some(start.min(len - step) as isize) } else { None }
        },
    )
}

/// Walks along the source's lines, so that each is fetched once however they lie in the cache.
unsafe fn transpose_lanes<T: Lane>(
    source: *const u8,
    target: *mut u8,
    TransposeShape { from, to, rows, cols }: TransposeShape,
) {
    for col in overlapping_steps(cols, T::LANES) {
        unsafe {
            let (source, target) = (source.cast::<T>().offset(col * from), target.cast::<T>().offset(col));
            for row in overlapping_steps(rows, T::LANES) {
                transpose(source.offset(row), from, target.offset(row * to), to);
            }
        }
    }
}
