//! A vector as rustfft's number type, so that its portable algorithms transform one signal in each lane.

use crate::simd::*;
use num_traits::{FromPrimitive, Num, One, Signed, Zero};
use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct LaneNumber<T: FloatLane>(pub V<T>);

macro_rules! arithmetic {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $result:expr;)*) => {$(
        impl<T: FloatLane> $trait for LaneNumber<T> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.0, other.0);
                Self($result)
            }
        }
    )*};
}

arithmetic! {
    Add add |a, b| a + b;
    Sub sub |a, b| a - b;
    Mul mul |a, b| a * b;
    Div div |a, b| a / b;
    Rem rem |a, b| a - (a / b).trunc() * b;
}

impl<T: FloatLane> Neg for LaneNumber<T> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl<T: FloatLane> FromPrimitive for LaneNumber<T> {
    fn from_i64(value: i64) -> Option<Self> {
        Self::from_f64(value as f64)
    }
    fn from_u64(value: u64) -> Option<Self> {
        Self::from_f64(value as f64)
    }
    #[inline(always)]
    fn from_f64(value: f64) -> Option<Self> {
        num_traits::cast::<_, T>(value).map(|value| Self(splat(value)))
    }
}

impl<T: FloatLane> Zero for LaneNumber<T> {
    #[inline(always)]
    fn zero() -> Self {
        Self(splat(T::zero()))
    }
    fn is_zero(&self) -> bool {
        *self == Self::zero()
    }
}

impl<T: FloatLane> One for LaneNumber<T> {
    #[inline(always)]
    fn one() -> Self {
        Self(splat(T::one()))
    }
}

// The rest is asked for by rustfft's bounds; a transform calls none of it.

impl<T: FloatLane> PartialEq for LaneNumber<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_slice() == other.0.as_slice()
    }
}

impl<T: FloatLane> fmt::Debug for LaneNumber<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Lanes")
    }
}

impl<T: FloatLane> Num for LaneNumber<T> {
    type FromStrRadixErr = T::FromStrRadixErr;
    fn from_str_radix(text: &str, radix: u32) -> Result<Self, Self::FromStrRadixErr> {
        T::from_str_radix(text, radix).map(|value| Self(splat(value)))
    }
}

impl<T: FloatLane> Signed for LaneNumber<T> {
    fn abs(&self) -> Self {
        Self(self.0.abs())
    }
    fn abs_sub(&self, other: &Self) -> Self {
        Self((self.0 - other.0).pmax(Self::zero().0))
    }
    fn signum(&self) -> Self {
        Self(Self::one().0.copysign(self.0))
    }
    fn is_positive(&self) -> bool {
        self.signum() == Self::one()
    }
    fn is_negative(&self) -> bool {
        self.signum() == -Self::one()
    }
}
