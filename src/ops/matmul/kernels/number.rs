//! The number types that the kernels sum in, and their scalar and vector arithmetic.

use crate::simd::*;

/// A type that products are summed in. Integers wrap, so the signed kernels serve the unsigned types too.
pub trait Number: Lane {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn add_lanes(a: V<Self>, b: V<Self>) -> V<Self>;
    fn mul_lanes(a: V<Self>, b: V<Self>) -> V<Self>;
    fn mul_add(a: V<Self>, b: V<Self>, sum: V<Self>) -> V<Self>;
}

macro_rules! numbers {
    ($($type:ty),* => $plus:path, $times:path, $mul_add:expr) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
            #[inline(always)]
            fn add_lanes(a: V<Self>, b: V<Self>) -> V<Self> {
                a + b
            }
            #[inline(always)]
            fn mul_lanes(a: V<Self>, b: V<Self>) -> V<Self> {
                a * b
            }
            #[inline(always)]
            fn mul_add(a: V<Self>, b: V<Self>, sum: V<Self>) -> V<Self> {
                $mul_add(a, b, sum)
            }
        }
    )*};
}

numbers!(f32, f64 => std::ops::Add::add, std::ops::Mul::mul, SimdFloat::mul_add);

numbers!(i16, i32, i64 => Self::wrapping_add, Self::wrapping_mul, |a: V<Self>, b: V<Self>, sum: V<Self>| a * b + sum);
