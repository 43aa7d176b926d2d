//! The element-wise operators that passes recognize.

use super::{Node, OperatorTable};
use crate::error::Result;
use crate::graph::Id;
use crate::graph::operators::{Activate, Binary, Unary, Where};
use crate::nn::Activation;
use crate::ops::elementwise::Comparison;
use crate::tensor::DType;

pub const OPERATORS: OperatorTable = &[
    ("Abs", |node| unary(node, Unary::Abs)),
    ("Add", |node| binary(node, Binary::Add)),
    ("And", |node| binary(node, Binary::And)),
    ("Clip", clip),
    ("Cos", |node| unary(node, Unary::Cos)),
    ("Div", |node| binary(node, Binary::Div)),
    ("Equal", |node| binary(node, Binary::Compare(Comparison::Eq))),
    ("Erf", |node| unary(node, Unary::Erf)),
    ("Exp", |node| unary(node, Unary::Exp)),
    ("Gelu", gelu),
    ("Greater", |node| binary(node, Binary::Compare(Comparison::Gt))),
    ("GreaterOrEqual", |node| binary(node, Binary::Compare(Comparison::Ge))),
    ("HardSigmoid", hard_sigmoid),
    ("HardSwish", |node| activate(node, Activation::HardSwish)),
    ("LeakyRelu", leaky_relu),
    ("Less", |node| binary(node, Binary::Compare(Comparison::Lt))),
    ("LessOrEqual", |node| binary(node, Binary::Compare(Comparison::Le))),
    ("Log", |node| unary(node, Unary::Log)),
    ("Max", |node| variadic(node, Binary::Max)),
    ("Min", |node| variadic(node, Binary::Min)),
    ("Mul", |node| binary(node, Binary::Mul)),
    ("Neg", |node| unary(node, Unary::Neg)),
    ("Not", |node| unary(node, Unary::Not)),
    ("Or", |node| binary(node, Binary::Or)),
    ("Pow", |node| binary(node, Binary::Pow)),
    ("Reciprocal", |node| unary(node, Unary::Reciprocal)),
    ("Relu", |node| activate(node, Activation::Relu)),
    ("Sigmoid", |node| activate(node, Activation::Sigmoid)),
    ("Sin", |node| unary(node, Unary::Sin)),
    ("Sqrt", |node| unary(node, Unary::Sqrt)),
    ("Sub", |node| binary(node, Binary::Sub)),
    ("Sum", |node| variadic(node, Binary::Add)),
    ("Tanh", |node| activate(node, Activation::Tanh)),
    ("Where", choose),
    ("Xor", |node| binary(node, Binary::Xor)),
];

fn unary(node: &mut Node, operator: Unary) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    node.emit(operator, &[x])
}

pub fn activate(node: &mut Node, activation: Activation) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    node.emit(Activate(activation), &[x])
}

fn binary(node: &mut Node, operator: Binary) -> Result<Vec<Id>> {
    let inputs = [node.input(0)?, node.input(1)?];
    node.emit(operator, &inputs)
}

pub fn variadic(node: &mut Node, operator: Binary) -> Result<Vec<Id>> {
    let first = node.input(0)?;
    Ok(vec![node.inputs()[1..].iter().fold(first, |result, &next| node.add(operator, &[result, next]))])
}

fn choose(node: &mut Node) -> Result<Vec<Id>> {
    let inputs = [node.input(0)?, node.input(1)?, node.input(2)?];
    node.set_element(0, node.element(1));
    node.emit(Where, &inputs)
}

pub fn gelu(node: &mut Node) -> Result<Vec<Id>> {
    let activation = node.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)])?;
    activate(node, activation)
}

fn hard_sigmoid(node: &mut Node) -> Result<Vec<Id>> {
    let (alpha, beta) = (node.float("alpha", 0.2)?, node.float("beta", 0.5)?);
    activate(node, Activation::HardSigmoid { alpha, beta })
}

fn leaky_relu(node: &mut Node) -> Result<Vec<Id>> {
    let slope = node.float("alpha", 0.01)?;
    activate(node, Activation::LeakyRelu(slope))
}

fn clip(node: &mut Node) -> Result<Vec<Id>> {
    if node.opset < 11 {
        let (min, max) = (node.float("min", f32::MIN)?, node.float("max", f32::MAX)?);
        return activate(node, Activation::Clamp { min, max });
    }
    let (mut x, bounds) = (node.input(0)?, [node.optional(1), node.optional(2)]);
    let is_float32 = node.info(x).dtype == Some(DType::F32);
    let mut number = |bound: Id, default: f64| match bound {
        Id::ABSENT => Some(default as f32),
        _ => node.graph().number(bound).map(|number| number as f32).filter(|number| !number.is_nan()),
    };
    if let (true, Some(min), Some(max)) =
        (is_float32, number(bounds[0], f64::NEG_INFINITY), number(bounds[1], f64::INFINITY))
    {
        return activate(node, Activation::Clamp { min, max });
    }
    for (operator, bound) in
        [Binary::Max, Binary::Min].into_iter().zip(bounds).filter(|(_, bound)| *bound != Id::ABSENT)
    {
        let bound = super::movement::reshaped(node, bound, &[])?;
        x = node.add(operator, &[x, bound]);
    }
    Ok(vec![x])
}
