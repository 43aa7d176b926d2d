//! The element-wise operators that no pass looks for.

use super::arithmetic::variadic;
use super::rules::retyped;
use super::{Node, OperatorTable};
use crate::error::Result;
use crate::graph::operators::Binary;
use crate::graph::{Id, Rule};
use crate::onnx::node::required;
use crate::ops::elementwise::{self as ops, Class, Comparison, Division, Gate};
use crate::ops::{create, mask};
use crate::tensor::{DType, Operand, Scalar, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("Acos", |node| of_floats(node, ops::acos)),
    ("Acosh", |node| of_floats(node, ops::acosh)),
    ("Asin", |node| of_floats(node, ops::asin)),
    ("Asinh", |node| of_floats(node, ops::asinh)),
    ("Atan", |node| of_floats(node, ops::atan)),
    ("Atanh", |node| of_floats(node, ops::atanh)),
    ("BitShift", bit_shift),
    ("BitwiseAnd", |node| of_two(node, |a, b| ops::bitwise(a, b, Gate::And))),
    ("BitwiseNot", |node| of_any(node, ops::bitwise_not)),
    ("BitwiseOr", |node| of_two(node, |a, b| ops::bitwise(a, b, Gate::Or))),
    ("BitwiseXor", |node| of_two(node, |a, b| ops::bitwise(a, b, Gate::Xor))),
    ("Ceil", |node| of_any(node, ops::ceil)),
    ("Cosh", |node| of_floats(node, ops::cosh)),
    ("Expm1", |node| of_floats(node, ops::expm1)),
    ("Floor", |node| of_any(node, ops::floor)),
    ("IsInf", is_inf),
    ("IsNaN", is_nan),
    ("Log1p", |node| of_floats(node, ops::log1p)),
    ("Mean", mean),
    ("Mod", modulo),
    ("Round", |node| of_any(node, ops::round)),
    ("Sign", |node| of_any(node, ops::sign)),
    ("Sinh", |node| of_floats(node, ops::sinh)),
    ("Tan", |node| of_floats(node, ops::tan)),
];

type UnaryFn = fn(&Tensor) -> Result<Tensor>;

#[inline(never)]
pub fn of_floats(node: &mut Node, function: UnaryFn) -> Result<Vec<Id>> {
    node.function(1, Rule::Same, move |inputs| Ok(function(inputs.floats(0)?)?.into()))
}

#[inline(never)]
fn of_any(node: &mut Node, function: UnaryFn) -> Result<Vec<Id>> {
    node.function(1, Rule::Same, move |inputs| Ok(function(inputs.tensor(0)?)?.into()))
}

#[inline(never)]
pub fn of_two(node: &mut Node, function: fn(&Tensor, &Operand) -> Result<Tensor>) -> Result<Vec<Id>> {
    node.function(2, Rule::Broadcast, move |inputs| {
        let a = inputs.tensor(0)?;
        Ok(function(a, &inputs.like_first(1)?.clone().into())?.cast(a.dtype())?.into())
    })
}

/// `then` where `x` compares so with `bound`, and else `otherwise`.
pub fn select(x: &Tensor, comparison: Comparison, bound: f64, then: Operand, otherwise: Operand) -> Result<Tensor> {
    mask::choose(&ops::compare(x, &bound.into(), comparison)?, &then, &otherwise)
}

fn bit_shift(node: &mut Node) -> Result<Vec<Id>> {
    required("direction", node.string("direction")?)?;
    match node.choice("direction", &[("LEFT", true), ("RIGHT", false)])? {
        true => of_two(node, |a, b| ops::shift(a, b, true)),
        false => of_two(node, |a, b| ops::shift(a, b, false)),
    }
}

fn modulo(node: &mut Node) -> Result<Vec<Id>> {
    match node.flag("fmod", false)? {
        true => of_two(node, |a, b| ops::divide(a, b, Division::Fmod)),
        false => of_two(node, |a, b| ops::divide(a, b, Division::Remainder)),
    }
}

fn is_nan(node: &mut Node) -> Result<Vec<Id>> {
    let rule = Rule::Known(vec![retyped(node, DType::Bool)]);
    node.function(1, rule, |inputs| Ok(ops::classify(inputs.tensor(0)?, Class::Nan)?.into()))
}

fn is_inf(node: &mut Node) -> Result<Vec<Id>> {
    let signs = (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?);
    node.function(1, Rule::Known(vec![retyped(node, DType::Bool)]), move |inputs| {
        let x = inputs.floats(0)?;
        let found = match signs {
            (true, true) => ops::classify(x, Class::Infinite),
            (true, false) => ops::compare(x, &f64::NEG_INFINITY.into(), Comparison::Eq),
            (false, true) => ops::compare(x, &f64::INFINITY.into(), Comparison::Eq),
            (false, false) => create::full(x.shape(), Scalar::Bool(false), DType::Bool),
        };
        Ok(found?.into())
    })
}

fn mean(node: &mut Node) -> Result<Vec<Id>> {
    let (sum, count) = (variadic(node, Binary::Add)?, node.inputs().len() as f64);
    node.function_of(&sum, Rule::Same, move |inputs| Ok(ops::div(inputs.floats(0)?, &count.into())?.into()))
}
