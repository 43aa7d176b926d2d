//! Float lanes: minima and maxima with a known behaviour for NaN, and integers as floats.

use super::*;

pub trait FloatLane: Lane<Vector: FloatVector> + num_traits::Float {}
impl FloatLane for f32 {}
impl FloatLane for f64 {}

/// With relaxed SIMD on, LLVM 22 wrongly compiles wasm's `pmin` and `pmax` to the relaxed instructions, which leave NaN
/// and the sign of zero to the engine. Such builds compare and select instead, which LLVM leaves alone.
const RELAXED: bool = cfg!(target_feature = "relaxed-simd");

pub trait FloatVector: SimdFloat<Token> {
    /// The smaller, in one instruction. Of a NaN and a number, or of two zeros, it may give either.
    fn quick_min(self, other: Self) -> Self;
    /// The larger, like [`FloatVector::quick_min`].
    fn quick_max(self, other: Self) -> Self;

    /// `if other < self { other } else { self }` in every engine, so a NaN in `self` stays.
    #[inline(always)]
    fn pmin(self, other: Self) -> Self {
        if RELAXED { other.simd_lt(self).select(other, self) } else { self.quick_min(other) }
    }

    /// `if self < other { other } else { self }` in every engine, so a NaN in `self` stays.
    #[inline(always)]
    fn pmax(self, other: Self) -> Self {
        if RELAXED { self.simd_lt(other).select(other, self) } else { self.quick_max(other) }
    }
}

macro_rules! choose {
    ($name:ident, $intrinsic:ident, $prefers_other:ident) => {
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            #[cfg(target_arch = "wasm32")]
            return core::arch::wasm32::$intrinsic(self.into(), other.into()).simd_into(TOKEN);
            #[cfg(not(target_arch = "wasm32"))]
            return other.$prefers_other(self).select(other, self);
        }
    };
}

impl FloatVector for F32 {
    choose!(quick_min, f32x4_pmin, simd_lt);
    choose!(quick_max, f32x4_pmax, simd_gt);
}

impl FloatVector for F64 {
    choose!(quick_min, f64x2_pmin, simd_lt);
    choose!(quick_max, f64x2_pmax, simd_gt);
}

/// A function that converts four 32-bit integers to float64. Its constants are loaded once, for a loop to keep in
/// registers.
#[inline(always)]
pub fn words_as_floats(signed: bool) -> impl Fn(U32) -> (F64, F64) {
    // Each integer becomes the low half of a large float, which is then subtracted. `bias` first makes a signed integer
    // unsigned.
    let (shifter, bias) = (math::shifter::<f64>(), u32::from(signed) << 31);
    let high_bits = std::hint::black_box(splat((shifter.to_bits() >> 32) as u32));
    let (shifted_zero, bias) = (splat(shifter + f64::from(bias)), splat(bias));
    #[inline(always)]
    move |x| {
        let (low, high) = (x ^ bias).interleave(high_bits);
        (low.bitcast::<F64>() - shifted_zero, high.bitcast::<F64>() - shifted_zero)
    }
}
