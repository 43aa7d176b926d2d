//! Products of at most four columns and little depth: small transforms, and points times a transform.

use super::{GemmBlock, Number};
use crate::simd::*;
use crate::tensor::{DType, Element};
use seq_macro::seq;

/// The most columns that [`tiny`] takes.
pub const TINY_COLS: usize = 4;

#[inline(never)]
pub unsafe fn tiny<T: Number + Element>(block: &GemmBlock) {
    let GemmBlock { mut a, a_stride, b, b_stride, mut c, c_stride, rows, cols, depth, accumulate, .. } = *block;
    let two_vectors = T::LANES < TINY_COLS;
    // A whole vector may be stored past the end of a row, if the rows that it overwrites are written afterwards.
    let spills = !accumulate && c_stride == cols * size_of::<T>();
    let mut remaining = rows * cols;
    if const { matches!(T::DTYPE, DType::F32) } && spills && depth <= 4 {
        // SAFETY: the caller guarantees the bounds of the block. Steps past the last repeat it, and are not used.
        unsafe {
            let right = seq!(STEP in 0..4 {
                [#(load_at(b.wrapping_offset(usize::min(STEP, depth - 1) as isize * b_stride).cast::<T>()),)*]
            });
            while remaining >= TINY_COLS {
                let mut sum = splat(T::default());
                seq!(STEP in 0..4 {
                    if depth > STEP {
                        sum = T::mul_add(splat(*a.cast::<T>().add(STEP)), right[STEP], sum);
                    }
                });
                store_at(c.cast::<T>(), sum);
                (a, c, remaining) = (a.wrapping_offset(a_stride), c.wrapping_add(c_stride), remaining - cols);
            }
        }
    }
    while remaining > 0 {
        let (mut low, mut high) = (splat(T::default()), splat(T::default()));
        let (mut left, mut right, out) = (a.cast::<T>(), b.cast::<T>(), c.cast::<T>());
        let end = left.wrapping_add(depth);
        // SAFETY: the caller guarantees the bounds of the block.
        unsafe {
            loop {
                low = T::mul_add(splat(*left), load_at(right), low);
                if two_vectors {
                    high = T::mul_add(splat(*left), load_at(right.add(T::LANES)), high);
                }
                (left, right) = (left.add(1), right.wrapping_byte_offset(b_stride));
                if left == end {
                    break;
                }
            }
            if spills && remaining >= TINY_COLS.max(T::LANES) {
                store_at(out, low);
                if two_vectors {
                    store_at(out.add(T::LANES), high);
                }
            } else {
                let sums = [low, high];
                for col in 0..cols {
                    let sum = *sums.as_ptr().cast::<T>().add(col);
                    *out.add(col) = if accumulate { sum.plus(*out.add(col)) } else { sum };
                }
            }
        }
        (a, c, remaining) = (a.wrapping_offset(a_stride), c.wrapping_add(c_stride), remaining - cols);
    }
}
