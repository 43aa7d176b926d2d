//! Elementary functions of whole vectors, each written once for float32 and float64. docs/numerics.md gives the errors.

mod activation;
mod exponential;
mod logarithm;
mod power;
mod remainder;
mod tables;
mod trigonometric;

pub use activation::{
    erf, gelu, gelu_tanh, hardsigmoid, hardswish, leaky_relu, log_sigmoid, rational_gelu, relu, sigmoid, silu, softplus,
};
pub use exponential::{
    cosh, exp, exp_nonpositive, exp_nonpositive_in_loop, exp_normal, exp_of_reduced, expm1, has_normal_exp, sinh, tanh,
};
pub use logarithm::{acosh, asinh, atanh, is_positive_normal, log, log_normal, log1p, log2, log10};
pub use power::{hypot, pow, unscaled_hypot};
pub use remainder::{ShortDivision, fmod};
pub use trigonometric::{acos, asin, atan, atan2, cos, sin, sin_cos, tan};

use super::*;
use seq_macro::seq;

/// The unsigned integer vector with the lanes of `V<T>`.
type Bits<T> = <V<T> as SimdFloat<Token>>::Bits;

const fn is_double<T>() -> bool {
    size_of::<T>() == 8
}

/// The first for float32 and the second for float64.
const fn either<T>(single: f64, double: f64) -> f64 {
    if is_double::<T>() { double } else { single }
}

const fn mantissa_bits<T>() -> u32 {
    if is_double::<T>() { 52 } else { 23 }
}

const fn exponent_bias<T>() -> f64 {
    either::<T>(127.0, 1023.0)
}

/// Adding this rounds a small float to an integer, which the sum's low bits hold in two's complement.
pub const fn shifter<T>() -> f64 {
    (3u64 << (mantissa_bits::<T>() - 1)) as f64
}

/// ln 2 is split into this and [`ln2_low`]. This part has so few bits that its product with an exponent is exact.
const fn ln2_high<T>() -> f64 {
    either::<T>(0.693_359_375, f64::from_bits(0x3fe6_2e42_fee0_0000))
}

const fn ln2_low<T>() -> f64 {
    either::<T>(std::f64::consts::LN_2 - 0.693_359_375, 1.908_214_929_270_587_7e-10)
}

#[inline(always)]
fn from_bits<T: FloatLane>(bits: Bits<T>) -> V<T> {
    SimdFloat::from_bits(bits)
}

#[inline(always)]
fn sign_bit<T: FloatLane>(x: V<T>) -> Bits<T> {
    x.to_bits() & constant!(T, -0.0).to_bits()
}

/// `magnitude`, which is not negative, with the sign of `x`.
#[inline(always)]
fn with_sign_of<T: FloatLane>(magnitude: V<T>, x: V<T>) -> V<T> {
    from_bits::<T>(magnitude.to_bits() | sign_bit::<T>(x))
}

/// `x` where `mask` is true, else 0.
#[inline(always)]
pub fn only_where<T: FloatLane>(mask: Mask<T>, x: V<T>) -> V<T> {
    (mask.to_vector().to_bytes() & x.to_bytes()).bitcast()
}

/// Clears the low `BITS` bits of the mantissa, so that products with the result can be exact.
#[inline(always)]
fn shortened<const BITS: u32>(x: F64) -> F64 {
    F64::from_bits(x.to_bits() & constant!(f64, bits !0 << BITS).to_bits())
}

/// A function of float64 vectors applied to either type.
#[inline(always)]
fn in_double<T: FloatLane>(a: V<T>, b: V<T>, f: impl Fn(F64, F64) -> F64) -> V<T> {
    if is_double::<T>() {
        return f(a.bitcast(), b.bitcast()).bitcast();
    }
    let (a, b) = (a.bitcast::<F32>().widen(), b.bitcast::<F32>().widen());
    f(a.0, b.0).narrow(f(a.1, b.1)).bitcast()
}

/// A polynomial for each precision.
trait Series {
    const SINGLE: &[f64];
    const DOUBLE: &[f64];
}

const fn terms<T, S: Series>() -> &'static [f64] {
    if is_double::<T>() { S::DOUBLE } else { S::SINGLE }
}

/// The coefficient of a power, which is 0 past the last.
const fn coefficient<T, S: Series>(power: usize) -> f64 {
    let all = terms::<T, S>();
    if power < all.len() { all[all.len() - 1 - power] } else { 0.0 }
}

/// The polynomial `S` at `x`. Groups of four terms are evaluated side by side, because in Horner's rule each step waits
/// for the last.
#[inline(always)]
fn series<T: FloatLane, S: Series>(x: V<T>) -> V<T> {
    // `$low + $factor * $high`, where `$high` holds the terms from the power `$from` on; or just `$low` if there are
    // none. These are macros because the powers must be constants.
    macro_rules! join {
        ($low:expr, $factor:expr, $high:expr, $from:expr) => {
            if const { terms::<T, S>().len() > $from } { $high.mul_add($factor, $low) } else { $low }
        };
    }
    macro_rules! two_terms {
        ($power:expr) => {
            join!(
                constant!(T, coefficient::<T, S>($power)),
                x,
                constant!(T, coefficient::<T, S>($power + 1)),
                $power + 1
            )
        };
    }
    let square = x * x;
    let mut sum = x;
    seq!(FROM_TOP in 0..6 {{
        const POWER: usize = 4 * usize::wrapping_sub(5, FROM_TOP);
        if const { terms::<T, S>().len() > POWER } {

            sum = if const { terms::<T, S>().len() == POWER + 5 } {
                // With only one term above this group, two more steps are cheaper than computing `x^4`.
                sum.mul_add(square, two_terms!(POWER + 2)).mul_add(square, two_terms!(POWER))
            } else {
                join!(join!(two_terms!(POWER), square, two_terms!(POWER + 2), POWER + 2), square * square, sum, POWER + 4)
            };
        }
    }});
    sum
}

/// `s + s^3 P(s^2)`.
#[inline(always)]
fn odd_series<T: FloatLane, S: Series>(s: V<T>) -> V<T> {
    let square = s * s;
    (s * square).mul_add(series::<T, S>(square), s)
}
