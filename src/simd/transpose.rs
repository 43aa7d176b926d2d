//! Transposes a square of vectors in registers.

use super::*;
use seq_macro::seq;

/// Transposes `T::LANES` rows of `T::LANES` elements. Strides count elements.
///
/// # Safety
/// Both squares must lie in memory that may be read and written respectively.
#[inline(always)]
pub unsafe fn transpose<T: Lane>(from: *const T, from_stride: isize, to: *mut T, to_stride: isize) {
    let mut rows = [splat(T::default()); 16];
    seq!(I in 0..16 {
        if const { T::LANES > I } {
            rows[I] = unsafe { load_at(from.offset(I * from_stride)) };
        }
    });
    // Each round interleaves the first half of the rows with the second, which moves one bit of the row index into the
    // column index.
    seq!(ROUND in 0..4 {
        if const { T::LANES.ilog2() > ROUND } {
            let before = rows;
            seq!(I in 0..8 {
                if const { T::LANES / 2 > I } {
                    let (first, pair): (usize, usize) = (I, T::LANES / 2);
                    (rows[2 * first], rows[2 * first + 1]) = before[first].interleave(before[first + pair]);
                }
            });
        }
    });
    seq!(I in 0..16 {
        if const { T::LANES > I } {
            unsafe { store_at(to.offset(I * to_stride), rows[I]) };
        }
    });
}
