//! The trigonometric functions and their inverses.

use super::tables::{HALF_PI, TWO_OVER_PI};
use super::*;
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

/// Arguments below this are reduced the quick way: their count of quarter turns times the first 33 bits of π/2 is
/// exact.
const MODERATE: f64 = (1 << 20) as f64;

/// `n` (in the low bits) and `r` in `x = n π/2 + r`, for a moderate `x`, to the precision of `T`.
#[inline(always)]
fn reduce_moderate<T>(x: F64) -> (F64, F64) {
    let shifter = constant!(f64, shifter::<f64>());
    let shifted = x.mul_add(constant!(f64, FRAC_2_PI), shifter);
    let n = shifted - shifter;
    let rough = n.mul_add(constant!(f64, -HALF_PI[0]), x);
    if is_double::<T>() {
        (shifted, n.mul_add(constant!(f64, -HALF_PI[2]), n.mul_add(constant!(f64, -HALF_PI[1]), rough)))
    } else {
        (shifted, n.mul_add(constant!(f64, -HALF_PI[1] - HALF_PI[2]), rough))
    }
}

/// The same for any `x`, by Payne and Hanek's method: `x` times 2/π in exact pieces, dropping whole turns from each.
#[inline(never)]
fn reduce_any(x: F64) -> (F64, F64) {
    let (zero, moderate) = (splat(0f64), x.abs().simd_lt(MODERATE));
    let mut halves = [shortened::<26>(x), x - shortened::<26>(x)];
    let (mut quarters, mut fraction, mut lost) = (zero, zero, zero);
    for &digits in &TWO_OVER_PI {
        for half in &mut halves {
            *half *= 1.0 / f64::from(1 << 26);
            let product = *half * f64::from(digits);
            let term = product - (product * 0.25).round_ties_even() * 4.0;
            let (whole, part) = (term.round_ties_even(), term - term.round_ties_even());
            let sum = fraction + part;
            let taken = sum - fraction;
            lost += (fraction - (sum - taken)) + (part - taken);
            quarters += whole + sum.round_ties_even();
            fraction = sum - sum.round_ties_even();
        }
        if halves[0].abs().simd_gt(1e-38).all_false() {
            break;
        }
    }
    let head = shortened::<33>(fraction);
    let r = head * HALF_PI[0] + (head * HALF_PI[1] + (fraction - head + lost) * FRAC_PI_2);
    let (near_quarters, near_r) = reduce_moderate::<f64>(x);
    (moderate.select(near_quarters, quarters + shifter::<f64>()), moderate.select(near_r, r))
}

/// The quarter turns in `|x|` (in the low bits), and the sine and cosine of what is left.
#[inline(always)]
fn quadrant<T: FloatLane>(x: V<T>) -> (Bits<T>, V<T>, V<T>) {
    let a = x.abs();
    let large = a.simd_ge(constant!(T, MODERATE));
    let (quarters, r): (V<T>, V<T>) = if is_double::<T>() {
        let (quarters, r) = if large.any_true() { reduce_any(a.bitcast()) } else { reduce_moderate::<T>(a.bitcast()) };
        (quarters.bitcast(), r.bitcast())
    } else {
        let narrowed = |low: (F64, F64), high: (F64, F64)| -> (V<T>, V<T>) {
            (low.0.bitcast::<U32>().unzip_low(high.0.bitcast::<U32>()).bitcast(), low.1.narrow(high.1).bitcast())
        };
        let (low, high) = a.bitcast::<F32>().widen();
        let (mut quarters, mut r) = narrowed(reduce_moderate::<T>(low), reduce_moderate::<T>(high));
        if large.any_true() {
            // Small lanes keep the quick reduction, so that a result does not depend on the other lanes.
            let exact = narrowed(reduce_any(low), reduce_any(high));
            (quarters, r) = (large.select(exact.0, quarters), large.select(exact.1, r));
        }
        (quarters, r)
    };
    let square = r * r;
    let cosine =
        square.mul_add(square.mul_add(series::<T, tables::Cos>(square), constant!(T, -0.5)), constant!(T, 1.0));
    (quarters.to_bits(), odd_series::<T, tables::Sin>(r), cosine)
}

/// All ones in the lanes whose count of quarter turns is odd.
#[inline(always)]
fn is_odd<T: FloatLane>(quarters: Bits<T>) -> Mask<T> {
    let lowest = quarters & constant!(T, bits 1).to_bits();
    Mask::<T>::from_vector(from_bits::<T>(splat(T::zero()).to_bits() - lowest).bitcast())
}

/// `value`, negated where the top bit of `flip` is set.
#[inline(always)]
fn flipped<T: FloatLane>(value: V<T>, flip: Bits<T>) -> V<T> {
    from_bits::<T>(value.to_bits() ^ sign_bit::<T>(from_bits::<T>(flip)))
}

#[inline(always)]
pub fn sin_cos<T: FloatLane>(x: V<T>) -> (V<T>, V<T>) {
    let (quarters, sine, cosine) = quadrant::<T>(x);
    let (odd, top) = (is_odd::<T>(quarters), 8 * size_of::<T>() as u32 - 1);
    let half_turn = quarters << (top - 1);
    (
        flipped::<T>(odd.select(cosine, sine), half_turn ^ x.to_bits()),
        flipped::<T>(odd.select(sine, cosine), half_turn ^ quarters << top),
    )
}

#[inline(always)]
pub fn sin<T: FloatLane>(x: V<T>) -> V<T> {
    sin_cos::<T>(x).0
}

#[inline(always)]
pub fn cos<T: FloatLane>(x: V<T>) -> V<T> {
    sin_cos::<T>(x).1
}

#[inline(always)]
pub fn tan<T: FloatLane>(x: V<T>) -> V<T> {
    let (sine, cosine) = sin_cos::<T>(x);
    sine / cosine
}

/// The lanes in which `|x| > 1/2`, and an angle: `acos(|x|) / 2` in those lanes, and `asin(|x|)` in the others.
#[inline(always)]
fn arc<T: FloatLane>(x: V<T>) -> (Mask<T>, V<T>) {
    let (a, half) = (x.abs(), constant!(T, 0.5));
    let outer = a.simd_gt(half);
    let square = outer.select(half - a * half, a * a);
    let s = outer.select(square.sqrt(), a);
    (outer, (s * square).mul_add(series::<T, tables::Asin>(square), s))
}

#[inline(always)]
pub fn asin<T: FloatLane>(x: V<T>) -> V<T> {
    let (outer, angle) = arc::<T>(x);
    with_sign_of::<T>(outer.select(constant!(T, FRAC_PI_2) - (angle + angle), angle), x)
}

#[inline(always)]
pub fn acos<T: FloatLane>(x: V<T>) -> V<T> {
    let (outer, angle) = arc::<T>(x);
    let angle = with_sign_of::<T>(angle, x);
    outer.select(
        angle + angle + only_where::<T>(x.simd_lt(splat(T::zero())), constant!(T, PI)),
        constant!(T, FRAC_PI_2) - angle,
    )
}

/// The angle of a point whose coordinates are not negative, given the smaller over the larger.
#[inline(always)]
fn first_quadrant<T: FloatLane>(ratio: V<T>, steep: Mask<T>) -> V<T> {
    let angle = odd_series::<T, tables::Atan>(ratio);
    steep.select(constant!(T, FRAC_PI_2) - angle, angle)
}

#[inline(always)]
pub fn atan<T: FloatLane>(x: V<T>) -> V<T> {
    let (a, one) = (x.abs(), constant!(T, 1.0));
    with_sign_of::<T>(first_quadrant::<T>(a.quick_min(one / a), a.simd_gt(one)), x)
}

#[inline(always)]
pub fn atan2<T: FloatLane>(y: V<T>, x: V<T>) -> V<T> {
    let (rise, run, zero, one) = (y.abs(), x.abs(), splat(T::zero()), constant!(T, 1.0));
    // Two zeros or two infinities have no quotient.
    let ratio = rise.simd_eq(run).select(only_where::<T>(run.simd_gt(zero), one), rise.pmin(run) / run.pmax(rise));
    let angle = first_quadrant::<T>(ratio, rise.simd_gt(run));
    with_sign_of::<T>(with_sign_of::<T>(one, x).simd_lt(zero).select(constant!(T, PI) - angle, angle), y)
}
