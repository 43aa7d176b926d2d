//! Comparisons for every lane type. Wasm has no unsigned comparison, minimum or maximum of 64-bit lanes.

use super::*;
use std::any::TypeId;

#[inline(always)]
fn is<T: Lane, Other: 'static>() -> bool {
    TypeId::of::<T>() == TypeId::of::<Other>()
}

#[inline(always)]
pub fn less<T: Lane>(a: V<T>, b: V<T>) -> Mask<T> {
    if !is::<T, u64>() {
        return a.simd_lt(b);
    }
    let (a, b): (I64, I64) = (a.bitcast(), b.bitcast());
    // Where the top bits differ, the signed order is the reverse of the unsigned one.
    Mask::<T>::from_vector((a.simd_lt(b).to_vector() ^ (a ^ b).simd_lt(0).to_vector()).bitcast())
}

macro_rules! extreme {
    ($name:ident, $instruction:ident, |$a:ident, $b:ident| $prefers_b:expr) => {
        /// The result is NaN where either operand is.
        #[inline(always)]
        pub fn $name<T: Lane>($a: V<T>, $b: V<T>) -> V<T> {
            match size_of::<T>() {
                _ if is::<T, f32>() || is::<T, f64>() => ($prefers_b | $b.simd_ne($b)).select($b, $a),
                8 => $prefers_b.select($b, $a),
                _ => $a.$instruction($b),
            }
        }
    };
}

extreme!(larger, max, |a, b| less::<T>(a, b));
extreme!(smaller, min, |a, b| less::<T>(b, a));
