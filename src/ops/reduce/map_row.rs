//! Applies a vector function to one dense row of floats, of any length.
#![expect(unsafe_code)]

use crate::simd::*;
use crate::tensor::Element;
use seq_macro::seq;

pub trait Real: FloatLane + Element {}
impl<T: FloatLane + Element> Real for T {}

/// Writes `f` of each vector of a row. `f` also gets the vector's offset in bytes. `from` and `to` may be the same.
/// `UNROLLED` takes four vectors in each iteration.
///
/// # Safety
/// Both rows have `len` elements.
#[inline(always)]
pub unsafe fn map_row<T: Real, const UNROLLED: bool>(
    from: *const T,
    to: *mut T,
    len: usize,
    mut f: impl FnMut(V<T>, usize) -> V<T>,
) {
    unsafe {
        // The last vector overlaps the one before it, so it is read before that one is written.
        let last = len.saturating_sub(T::LANES) * size_of::<T>();
        let tail = f(if len < T::LANES { read_short(from, len) } else { load_at(from.byte_add(last)) }, last);
        let mut at = 0;
        while const { UNROLLED && T::LANES == 4 } && at + 48 < last {
            let (from, to) = (from.byte_add(at), to.byte_add(at));
            seq!(I in 0..4 {
                let step = size_of::<[U8; I]>();
                store_at(to.byte_add(step), f(load_at(from.byte_add(step)), at + step));
            });
            at += 64;
        }
        while at < last {
            store_at(to.byte_add(at), f(load_at(from.byte_add(at)), at));
            at += 16;
        }
        if len < T::LANES {
            write_short(to, len, tail);
        } else {
            store_at(to.byte_add(last), tail);
        }
    }
}

/// A row of one to three elements, as a vector.
///
/// # Safety
/// The row has `len` elements.
#[inline(never)]
pub unsafe fn read_short<T: Real>(row: *const T, len: usize) -> V<T> {
    let mut vector = splat(unsafe { *row });
    seq!(LANE in 1..3 { if const { T::LANES > LANE + 1 } { vector[LANE] = unsafe { *row.add((len - 1).min(LANE)) }; } });
    vector
}

#[inline(never)]
unsafe fn write_short<T: Real>(row: *mut T, len: usize, vector: V<T>) {
    seq!(LANE in 0..3 { if const { T::LANES > LANE + 1 } && len > LANE { unsafe { *row.add(LANE) = vector[LANE] }; } });
}
