//! Float minima and maxima whose NaN behaviour is the same in every engine and build.

use super::*;

pub trait FloatLane: Lane<Vector: FloatVector> + num_traits::Float {}
impl FloatLane for f32 {}
impl FloatLane for f64 {}

pub trait FloatVector: SimdFloat<Token> {
    /// `if other < self { other } else { self }`, so a NaN in `self` stays. One instruction on x64.
    fn pmin(self, other: Self) -> Self;
    /// `if self < other { other } else { self }`, so a NaN in `self` stays. One instruction on x64.
    fn pmax(self, other: Self) -> Self;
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
    choose!(pmin, f32x4_pmin, simd_lt);
    choose!(pmax, f32x4_pmax, simd_gt);
}

impl FloatVector for F64 {
    choose!(pmin, f64x2_pmin, simd_lt);
    choose!(pmax, f64x2_pmax, simd_gt);
}
