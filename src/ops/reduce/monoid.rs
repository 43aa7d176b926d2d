//! The associative operations that reductions and scans are made of.

use crate::simd::*;
use crate::tensor::{DType, Element};
use std::marker::PhantomData;

pub trait Monoid {
    type Value: Lane + Element;
    const IDENTITY: Self::Value;

    fn combine(a: V<Self::Value>, b: V<Self::Value>) -> V<Self::Value>;

    /// A `combine` that may lose a NaN. A bitwise or with [`Monoid::nans`] of each operand restores it.
    #[inline(always)]
    fn quick(a: V<Self::Value>, b: V<Self::Value>) -> V<Self::Value> {
        Self::combine(a, b)
    }

    #[inline(always)]
    fn nans(_: V<Self::Value>) -> U8 {
        splat(0u8)
    }

    /// A cheaper way to notice a NaN: fold every operand into `watched`, starting from zeros, and then ask
    /// [`Monoid::is_suspect`].
    #[inline(always)]
    fn watch(watched: V<Self::Value>, _: V<Self::Value>) -> V<Self::Value> {
        watched
    }

    #[inline(always)]
    fn is_suspect(_: V<Self::Value>) -> bool {
        false
    }
}

pub struct Sum<T>(PhantomData<T>);
pub struct Product<T>(PhantomData<T>);
/// The maximum. NaN is the largest value, and `combine` keeps the first of two zeros. Minima and unsigned integers use
/// it too, after [`order_flip`].
pub struct Max<T>(PhantomData<T>);

macro_rules! monoids {
    ($($name:ident { $($type:ty = $identity:expr),+ } |$a:ident, $b:ident| $combined:expr;)*) => {$($(
        impl Monoid for $name<$type> {
            type Value = $type;
            const IDENTITY: $type = $identity;

            #[inline(always)]
            fn combine($a: V<$type>, $b: V<$type>) -> V<$type> {
                $combined
            }
        }
    )+)*};
}

monoids! {
    Sum { i16 = 0, i32 = 0, i64 = 0, f32 = 0.0, f64 = 0.0 } |a, b| a + b;
    Product { f64 = 1.0 } |a, b| a * b;
    Max { i8 = i8::MIN, i16 = i16::MIN, i32 = i32::MIN } |a, b| a.max(b);
    Max { i64 = i64::MIN } |a, b| b.simd_gt(a).select(b, a);
}

macro_rules! float_maxima {
    ($($type:ident),+) => {$(
        impl Monoid for Max<$type> {
            type Value = $type;
            const IDENTITY: $type = $type::NEG_INFINITY;

            #[inline(always)]
            fn combine(a: V<$type>, b: V<$type>) -> V<$type> {
                (a.pmax(b).to_bytes() | Self::nans(b)).bitcast()
            }

            #[inline(always)]
            fn quick(a: V<$type>, b: V<$type>) -> V<$type> {
                a.quick_max(b)
            }

            /// A lane of all ones is a NaN.
            #[inline(always)]
            fn nans(x: V<$type>) -> U8 {
                x.simd_ne(x).to_vector().to_bytes()
            }

            #[inline(always)]
            fn watch(sum: V<$type>, x: V<$type>) -> V<$type> {
                sum + x
            }

            /// The sum is NaN if an operand was, but also if there were infinities of both signs.
            #[inline(always)]
            fn is_suspect(sum: V<$type>) -> bool {
                sum.simd_ne(sum).any_true()
            }
        }
    )+};
}

float_maxima!(f32, f64);

/// Evaluates `$body` with `$T` naming the type whose [`Max`] serves `$dtype`.
macro_rules! dispatch_max {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::dispatch!(@match $dtype, $T, $body, Bool | U8 | I8 => i8, U16 | I16 => i16, U32 | I32 => i32,
            U64 | I64 => i64, F16 | BF16 | F32 => f32, F64 => f64)
    };
}
pub(crate) use dispatch_max;

/// The bits to flip in eight bytes of `dtype` so that [`Max`] finds the largest, or else the smallest, element.
pub fn order_flip(dtype: DType, largest: bool) -> u64 {
    let bits = 8 * dtype.width();
    let signs = (u64::MAX / (u64::MAX >> (64 - bits))) << (bits - 1);
    let reversal = if dtype.is_float() { signs } else { u64::MAX };
    let unsigned = !dtype.is_float() && !dtype.is_signed_int();
    (if unsigned { signs } else { 0 }) ^ (if largest { 0 } else { reversal })
}

#[inline(always)]
pub fn flipped<T: Lane>(x: V<T>, flip: U8) -> V<T> {
    (x.to_bytes() ^ flip).bitcast()
}
