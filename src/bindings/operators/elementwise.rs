//! Element-wise operators.

use crate::bindings::macros::operators;
use crate::ops::elementwise::{self as ops, Class, Comparison, Division, Gate, Tolerance};
use crate::tensor::{Operand, Tensor};

operators! {
    /// The absolute value.
    method abs(x: Tensor) -> Tensor { ops::abs(&x) }

    /// The negation. Integers wrap.
    method neg(x: Tensor) -> Tensor { ops::neg(&x) }

    /// -1, 0 or 1; 0 for NaN.
    method sign(x: Tensor) -> Tensor { ops::sign(&x) }

    /// 1 / x.
    method reciprocal(x: Tensor) -> Tensor { ops::reciprocal(&x) }

    /// x times x.
    method square(x: Tensor) -> Tensor { ops::square(&x) }

    /// The square root.
    method sqrt(x: Tensor) -> Tensor { ops::sqrt(&x) }

    /// 1 / sqrt(x).
    method rsqrt(x: Tensor) -> Tensor { ops::rsqrt(&x) }

    /// e to the power of x.
    method exp(x: Tensor) -> Tensor { ops::exp(&x) }

    /// exp(x) - 1, accurate near 0.
    method expm1(x: Tensor) -> Tensor { ops::expm1(&x) }

    /// The natural logarithm.
    method log(x: Tensor) -> Tensor { ops::log(&x) }

    /// log(1 + x), accurate near 0.
    method log1p(x: Tensor) -> Tensor { ops::log1p(&x) }

    /// The logarithm to base 2.
    method log2(x: Tensor) -> Tensor { ops::log2(&x) }

    /// The logarithm to base 10.
    method log10(x: Tensor) -> Tensor { ops::log10(&x) }

    /// The sine, of radians.
    method sin(x: Tensor) -> Tensor { ops::sin(&x) }

    /// The cosine, of radians.
    method cos(x: Tensor) -> Tensor { ops::cos(&x) }

    /// The tangent, of radians.
    method tan(x: Tensor) -> Tensor { ops::tan(&x) }

    /// The inverse sine.
    method asin(x: Tensor) -> Tensor { ops::asin(&x) }

    /// The inverse cosine.
    method acos(x: Tensor) -> Tensor { ops::acos(&x) }

    /// The inverse tangent.
    method atan(x: Tensor) -> Tensor { ops::atan(&x) }

    /// The hyperbolic sine.
    method sinh(x: Tensor) -> Tensor { ops::sinh(&x) }

    /// The hyperbolic cosine.
    method cosh(x: Tensor) -> Tensor { ops::cosh(&x) }

    /// The hyperbolic tangent.
    method tanh(x: Tensor) -> Tensor { ops::tanh(&x) }

    /// The inverse hyperbolic sine.
    method asinh(x: Tensor) -> Tensor { ops::asinh(&x) }

    /// The inverse hyperbolic cosine.
    method acosh(x: Tensor) -> Tensor { ops::acosh(&x) }

    /// The inverse hyperbolic tangent.
    method atanh(x: Tensor) -> Tensor { ops::atanh(&x) }

    /// The error function.
    method erf(x: Tensor) -> Tensor { ops::erf(&x) }

    /// Rounds down.
    method floor(x: Tensor) -> Tensor { ops::floor(&x) }

    /// Rounds up.
    method ceil(x: Tensor) -> Tensor { ops::ceil(&x) }

    /// Rounds to the nearest whole number, ties to even.
    method round(x: Tensor) -> Tensor { ops::round(&x) }

    /// Rounds towards zero.
    method trunc(x: Tensor) -> Tensor { ops::trunc(&x) }

    /// log(x / (1 - x)).
    method logit(x: Tensor) -> Tensor { ops::logit(&x) }

    /// True where the element is zero.
    method logical_not(x: Tensor) -> Tensor { ops::logical_not(&x) }

    /// Flips every bit of a bool or integer tensor.
    method bitwise_not(x: Tensor) -> Tensor { ops::bitwise_not(&x) }

    /// True where the element is within `atol + rtol * |other|` of `other`. An infinity is close only to itself.
    method isclose(x: Tensor, other: Operand; rtol: f64 = 1e-5, atol: f64 = 1e-8, equal_nan: bool = false) -> Tensor {
        ops::is_close(&x, &other, Tolerance { relative: rtol, absolute: atol, equal_nan })
    }

    /// Whether `isclose` holds everywhere.
    method allclose(x: Tensor, other: Operand; rtol: f64 = 1e-5, atol: f64 = 1e-8, equal_nan: bool = false) -> bool {
        Ok(ops::all(&ops::is_close(&x, &other, Tolerance { relative: rtol, absolute: atol, equal_nan })?))
    }

    /// Whether both tensors have one shape and equal values, in whatever dtypes. NaN equals nothing.
    method equal(x: Tensor, other: Tensor) -> bool { ops::equal(&x, &other) }

    /// Replaces NaN by `nan`, by default 0, and the infinities by `posinf` and `neginf`, by default the dtype's largest
    /// and least values.
    method nan_to_num(x: Tensor; nan: Option<f64>, posinf: Option<f64>, neginf: Option<f64>) -> Tensor {
        ops::nan_to_num(&x, [nan, posinf, neginf])
    }

    /// True where the element is NaN.
    method isnan(x: Tensor) -> Tensor { ops::classify(&x, Class::Nan) }

    /// True where the element is infinite.
    method isinf(x: Tensor) -> Tensor { ops::classify(&x, Class::Infinite) }

    /// True where the element is neither NaN nor infinite.
    method isfinite(x: Tensor) -> Tensor { ops::classify(&x, Class::Finite) }

    /// Adds. With a number, a bool, 8-bit or 16-bit integer tensor gives float32.
    method add(x: Tensor, other: Operand) -> Tensor { ops::add(&x, &other) }

    /// Subtracts. With a number, a bool, 8-bit or 16-bit integer tensor gives float32.
    method sub(x: Tensor, other: Operand) -> Tensor { ops::sub(&x, &other) }

    /// Multiplies. With a number, a bool, 8-bit or 16-bit integer tensor gives float32.
    method mul(x: Tensor, other: Operand) -> Tensor { ops::mul(&x, &other) }

    /// Divides; bool and integers give float32.
    method div(x: Tensor, other: Operand) -> Tensor { ops::div(&x, &other) }

    /// Raises to a power. With a number, a bool, 8-bit or 16-bit integer tensor gives float32.
    method pow(x: Tensor, other: Operand) -> Tensor { ops::pow(&x, &other) }

    /// The angle of the point (`other`, x).
    method atan2(x: Tensor, other: Operand) -> Tensor { ops::atan2(&x, &other) }

    /// sqrt(x^2 + other^2), without overflow on the way.
    method hypot(x: Tensor, other: Operand) -> Tensor { ops::hypot(&x, &other) }

    /// The larger; NaN if either is.
    method maximum(x: Tensor, other: Operand) -> Tensor { ops::maximum(&x, &other) }

    /// The smaller; NaN if either is.
    method minimum(x: Tensor, other: Operand) -> Tensor { ops::minimum(&x, &other) }

    /// Divides and rounds down. An integer zero divisor is a `value` error.
    method floor_divide(x: Tensor, other: Operand) -> Tensor { ops::divide(&x, &other, Division::Floor) }

    /// The remainder with the divisor's sign. An integer zero divisor is a `value` error.
    method remainder(x: Tensor, other: Operand) -> Tensor { ops::divide(&x, &other, Division::Remainder) }

    /// The remainder with the dividend's sign. An integer zero divisor is a `value` error.
    method fmod(x: Tensor, other: Operand) -> Tensor { ops::divide(&x, &other, Division::Fmod) }

    /// True where x equals `other`. Integers compare exactly.
    method eq(x: Tensor, other: Operand) -> Tensor { ops::compare(&x, &other, Comparison::Eq) }

    /// True where x differs from `other`. Integers compare exactly.
    method ne(x: Tensor, other: Operand) -> Tensor { ops::compare(&x, &other, Comparison::Ne) }

    /// True where x is less than `other`. Integers compare exactly.
    method lt(x: Tensor, other: Operand) -> Tensor { ops::compare(&x, &other, Comparison::Lt) }

    /// True where x is at most `other`. Integers compare exactly.
    method le(x: Tensor, other: Operand) -> Tensor { ops::compare(&x, &other, Comparison::Le) }

    /// True where x is greater than `other`. Integers compare exactly.
    method gt(x: Tensor, other: Operand) -> Tensor { ops::compare(&x, &other, Comparison::Gt) }

    /// True where x is at least `other`. Integers compare exactly.
    method ge(x: Tensor, other: Operand) -> Tensor { ops::compare(&x, &other, Comparison::Ge) }

    /// True where both are not zero.
    method logical_and(x: Tensor, other: Operand) -> Tensor { ops::logical(&x, &other, Gate::And) }

    /// True where either is not zero.
    method logical_or(x: Tensor, other: Operand) -> Tensor { ops::logical(&x, &other, Gate::Or) }

    /// True where exactly one is not zero.
    method logical_xor(x: Tensor, other: Operand) -> Tensor { ops::logical(&x, &other, Gate::Xor) }

    /// Bitwise AND of bool or integer operands.
    method bitwise_and(x: Tensor, other: Operand) -> Tensor { ops::bitwise(&x, &other, Gate::And) }

    /// Bitwise OR of bool or integer operands.
    method bitwise_or(x: Tensor, other: Operand) -> Tensor { ops::bitwise(&x, &other, Gate::Or) }

    /// Bitwise XOR of bool or integer operands.
    method bitwise_xor(x: Tensor, other: Operand) -> Tensor { ops::bitwise(&x, &other, Gate::Xor) }

    /// Shifts integers left. A count that is negative or past the width gives 0.
    method bitwise_left_shift(x: Tensor, other: Operand) -> Tensor { ops::shift(&x, &other, true) }

    /// Shifts integers right, keeping the sign.
    method bitwise_right_shift(x: Tensor, other: Operand) -> Tensor { ops::shift(&x, &other, false) }

    /// Limits each element to `min` and `max`, either of which may be left out.
    method clamp(x: Tensor, min: Option<Operand>, max: Option<Operand>) -> Tensor { ops::clamp(&x, min.as_ref(), max.as_ref()) }
}
