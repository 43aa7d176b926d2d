//! Exact remainders.

use super::*;

/// Division with an exact remainder, for quotients small enough that multiplying back does not round. It holds
/// its constants, for a loop to keep in registers.
#[derive(Clone, Copy)]
pub struct ShortDivision<T: FloatLane> {
    is_fused: bool,
    limit: V<T>,
    sign: Bits<T>,
}

impl<T: FloatLane> ShortDivision<T> {
    #[inline(always)]
    #[expect(clippy::new_without_default, reason = "it asks the engine")]
    pub fn new() -> Self {
        // A fused multiply-add gives the exact remainder. Without one the divisor is split in two, and the quotient
        // must be small enough for both products to be exact.
        let is_fused = is_fused::<T>();
        let limit =
            if is_fused { constant!(T, either::<T>(1e6, 1e14)) } else { constant!(T, either::<T>(2048.0, 1e7)) };
        Self { is_fused, limit, sign: constant!(T, -0.0).to_bits() }
    }

    /// `x`, negated where `by` has its sign bit set.
    #[inline(always)]
    pub fn flipped(&self, x: V<T>, by: V<T>) -> V<T> {
        from_bits::<T>(x.to_bits() ^ by.to_bits() & self.sign)
    }

    #[inline(always)]
    pub fn negated(&self, x: V<T>) -> V<T> {
        from_bits::<T>(x.to_bits() ^ self.sign)
    }

    /// The quotient rounded down, and the lanes in which it is right.
    #[inline(always)]
    pub fn floor_quotient(&self, a: V<T>, b: V<T>) -> (V<T>, Mask<T>) {
        let quotient = (a / b).floor();
        (quotient, self.is_right(quotient, self.remainder(a, b, quotient), b))
    }

    /// `fmod`, and the lanes in which it is right.
    #[inline(always)]
    pub fn fmod(&self, a: V<T>, b: V<T>) -> (V<T>, Mask<T>) {
        let quotient = (a / b).trunc();
        let remainder = self.remainder(a, b, quotient);
        // A remainder of zero takes the dividend's sign too.
        (from_bits::<T>(remainder.to_bits() | a.to_bits() & self.sign), self.is_right(quotient, remainder, a))
    }

    /// `a - quotient * b`, without rounding the product.
    #[inline(always)]
    fn remainder(&self, a: V<T>, b: V<T>, quotient: V<T>) -> V<T> {
        if self.is_fused {
            return quotient.mul_add(self.negated(b), a);
        }
        let b_high = from_bits::<T>(b.to_bits() & constant!(T, bits !0 << (mantissa_bits::<T>() / 2 + 1)).to_bits());
        a - quotient * b_high - quotient * (b - b_high)
    }

    /// A remainder should have the sign of `like`. It has the other if the division rounded to a whole number that the
    /// true quotient does not reach, and is NaN if anything was infinite.
    #[inline(always)]
    fn is_right(&self, quotient: V<T>, remainder: V<T>, like: V<T>) -> Mask<T> {
        self.flipped(quotient, quotient).simd_lt(self.limit) & self.flipped(remainder, like).simd_ge(splat(T::zero()))
    }
}

/// Whether `mul_add` rounds once. An engine may choose, but must keep to its choice.
#[inline(always)]
fn is_fused<T: FloatLane>() -> bool {
    const fn nudge<T>() -> f64 {
        1.0 / (4u64 << (mantissa_bits::<T>() / 2)) as f64
    }
    cfg!(target_feature = "relaxed-simd") && {
        let (above, below) = (constant!(T, 1.0 + nudge::<T>()), constant!(T, 1.0 - nudge::<T>()));
        above.mul_add(below, constant!(T, -1.0)).simd_lt(splat(T::zero())).all_true()
    }
}

/// `fmod` for any quotient. It is `extern "C"` because that passes vectors in registers: otherwise callers would keep
/// them in memory on their fast paths too.
#[inline(never)]
#[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
extern "C" fn long_remainder(a: F64, b: F64) -> F64 {
    let (remainder, is_right) = ShortDivision::<f64>::new().fmod(a, b);
    if is_right.all_true() { remainder } else { load(&[a[0] % b[0], a[1] % b[1]]) }
}

#[inline(always)]
pub fn fmod<T: FloatLane>(a: V<T>, b: V<T>) -> V<T> {
    in_double::<T>(a, b, |a, b| long_remainder(a, b))
}
