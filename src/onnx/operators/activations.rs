//! Activations beyond those that a layer can apply itself, and other names for those.

use super::arithmetic::activate;
use super::elementwise::{of_floats, of_two, select};
use super::products::scaled;
use super::rules::require_shape;
use super::{Node, OperatorTable};
use crate::error::{Result, ensure};
use crate::graph::operators::{Activate, Binary};
use crate::graph::{Id, Rule};
use crate::nn::Activation;
use crate::ops::elementwise::{self as ops, Comparison};
use crate::tensor::{DType, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("Celu", celu),
    ("Elu", |node| with_attributes(node, [("alpha", 1.0); 2], |x, alpha, _| ops::elu(x, alpha))),
    ("GeGLU", ge_glu),
    ("Mish", |node| of_floats(node, |x| ops::mul(x, &ops::tanh(&ops::softplus(x)?)?.into()))),
    ("PRelu", prelu),
    ("Selu", |node| with_attributes(node, [("alpha", 1.673_263_2), ("gamma", 1.050_701)], selu)),
    ("Shrink", |node| with_attributes(node, [("lambd", 0.5), ("bias", 0.0)], shrink)),
    ("Softplus", |node| of_floats(node, ops::softplus)),
    ("Softsign", |node| of_floats(node, |x| ops::div(x, &ops::add(&ops::abs(x)?, &1.0.into())?.into()))),
    ("SwiGLU", swi_glu),
    ("Swish", |node| Ok(vec![swish(node, 1.0)?])),
    ("ThresholdedRelu", |node| with_attributes(node, [("alpha", 1.0); 2], thresholded_relu)),
    ("com.microsoft.BiasGelu", |node| biased(node, Activation::Gelu)),
    ("com.microsoft.FastGelu", |node| biased(node, Activation::GeluTanh)),
    ("com.microsoft.Gelu", |node| activate(node, Activation::Gelu)),
    ("com.microsoft.QuickGelu", |node| Ok(vec![swish(node, 1.702)?])),
];

/// Lowers a function of the input and of two attributes, each given with its default. A function of one attribute names
/// it twice.
#[inline(never)]
fn with_attributes(
    node: &mut Node,
    [first, second]: [(&str, f32); 2],
    function: fn(&Tensor, f64, f64) -> Result<Tensor>,
) -> Result<Vec<Id>> {
    let (first, second) = (node.float(first.0, first.1)?, node.float(second.0, second.1)?);
    node.function(1, Rule::Same, move |inputs| {
        let x = inputs.tensor(0)?;
        let floats = x.cast(if x.dtype().is_float() { x.dtype() } else { DType::F64 })?;
        Ok(function(&floats, first.into(), second.into())?.cast(x.dtype())?.into())
    })
}

fn celu(node: &mut Node) -> Result<Vec<Id>> {
    ensure!(node.float("alpha", 1.0)? != 0.0, Format, "alpha cannot be 0");
    with_attributes(node, [("alpha", 1.0); 2], |x, alpha, _| {
        let curve = ops::mul(&ops::expm1(&ops::div(x, &alpha.into())?)?, &alpha.into())?;
        select(x, Comparison::Gt, 0.0, x.clone().into(), curve.into())
    })
}

fn selu(x: &Tensor, alpha: f64, gamma: f64) -> Result<Tensor> {
    ops::mul(&ops::elu(x, alpha)?, &gamma.into())
}

fn shrink(x: &Tensor, limit: f64, bias: f64) -> Result<Tensor> {
    let above = select(x, Comparison::Gt, limit, ops::sub(x, &bias.into())?.into(), 0.0.into())?;
    select(x, Comparison::Lt, -limit, ops::add(x, &bias.into())?.into(), above.into())
}

fn thresholded_relu(x: &Tensor, threshold: f64, _: f64) -> Result<Tensor> {
    select(x, Comparison::Gt, threshold, x.clone().into(), 0.0.into())
}

fn prelu(node: &mut Node) -> Result<Vec<Id>> {
    let (x, slope) = (node.input_info(0), node.input(1)?);
    let is_plain = x.dtype == Some(DType::F32) && node.info(slope).rank() <= x.rank().or(Some(0));
    if let Some(slope) = node.graph().number(slope).filter(|_| is_plain) {
        return activate(node, Activation::LeakyRelu(slope as f32));
    }
    of_two(node, |x, slope| match x.dtype() {
        dtype if dtype.is_float() => ops::leaky_relu_by(x, &slope.to_tensor(dtype)?),
        _ => select(x, Comparison::Lt, 0.0, ops::mul(x, slope)?.into(), x.clone().into()),
    })
}

/// `x * sigmoid(alpha * x)` of the first input.
fn swish(node: &mut Node, default_alpha: f32) -> Result<Id> {
    let (x, alpha) = (node.input(0)?, node.float("alpha", default_alpha)?);
    if alpha == 1.0 {
        return Ok(node.add(Activate(Activation::Silu), &[x]));
    }
    let steeper = scaled(node, x, alpha)?;
    let gate = node.add(Activate(Activation::Sigmoid), &[steeper]);
    Ok(node.add(Binary::Mul, &[x, gate]))
}

/// The product of a gate and the second input, which do not broadcast.
fn gated(node: &mut Node, gate: Id) -> Result<Vec<Id>> {
    let (values, shape) = (node.input(1)?, node.input_info(0).shape);
    if shape.is_some() && shape == node.input_info(1).shape {
        return node.emit(Binary::Mul, &[gate, values]);
    }
    node.function_of(&[gate, values], Rule::Same, |inputs| {
        require_shape("B", inputs.tensor(1)?, inputs.tensor(0)?.shape())?;
        Ok(Binary::Mul.apply(inputs.tensor(0)?, inputs.tensor(1)?)?.into())
    })
}

fn swi_glu(node: &mut Node) -> Result<Vec<Id>> {
    let gate = swish(node, 1.0)?;
    gated(node, gate)
}

fn ge_glu(node: &mut Node) -> Result<Vec<Id>> {
    let gate = super::arithmetic::gelu(node)?;
    gated(node, gate[0])
}

/// `x` plus a value that may be left out.
pub fn plus(node: &mut Node, x: Id, addend: Id) -> Id {
    if addend == Id::ABSENT { x } else { node.add(Binary::Add, &[x, addend]) }
}

fn biased(node: &mut Node, activation: Activation) -> Result<Vec<Id>> {
    let (x, bias) = (node.input(0)?, node.optional(1));
    let sum = plus(node, x, bias);
    node.emit(Activate(activation), &[sum])
}
