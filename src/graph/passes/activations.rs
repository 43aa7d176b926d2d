//! Activation functions that exporters spell out.

use super::pattern::{Pattern, X, activation_of, is_close, is_unary, tolerance};
use crate::error::Result;
use crate::graph::operators::{Activate, Unary};
use crate::graph::{Graph, Id};
use crate::nn::Activation;
use std::f64::consts::{FRAC_2_PI, SQRT_2};

fn erf(x: Pattern) -> Pattern {
    Pattern::Node(|graph, value| is_unary(graph, value, Unary::Erf), vec![x])
}

fn tanh(x: Pattern) -> Pattern {
    Pattern::Node(|graph, value| activation_of(graph, value) == Some(Activation::Tanh), vec![x])
}

fn sigmoid(x: Pattern) -> Pattern {
    Pattern::Node(|graph, value| activation_of(graph, value) == Some(Activation::Sigmoid), vec![x])
}

fn relu6(x: Pattern) -> Pattern {
    Pattern::Node(|graph, value| activation_of(graph, value) == Some(Activation::Clamp { min: 0.0, max: 6.0 }), vec![x])
}

/// PyTorch's, with a slope of a sixth.
fn hard_sigmoid(x: Pattern) -> Pattern {
    let test = |graph: &Graph, value: Id| match activation_of(graph, value) {
        Some(Activation::HardSigmoid { alpha, beta: 0.5 }) => {
            is_close(alpha.into(), 1.0 / 6.0, tolerance(alpha.into()))
        }
        _ => false,
    };
    Pattern::Node(test, vec![x])
}

pub fn fuse(graph: &mut Graph) -> Result<()> {
    let (slope, cubic) = (FRAC_2_PI.sqrt(), 0.044715);
    let formulas = [
        (X * (erf(X / SQRT_2) + 1.0) * 0.5, Activation::Gelu),
        (X * (tanh((X + X * X * X * cubic) * slope) + 1.0) * 0.5, Activation::GeluTanh),
        (X * (tanh(X * (X * X * cubic + 1.0) * slope) + 1.0) * 0.5, Activation::GeluTanh),
        (X * sigmoid(X), Activation::Silu),
        (X * hard_sigmoid(X), Activation::HardSwish),
        (X * relu6(X + 3.0) / 6.0, Activation::HardSwish),
    ];
    graph.rewrite(&mut |graph, value| {
        let mut found =
            formulas.iter().filter_map(|(formula, activation)| Some((*activation, formula.find(graph, value)?[0])));
        let found = found.next().or_else(|| nested_clamps(graph, value));
        Ok(found.map(|(activation, x)| graph.add(Activate(activation), &[x])))
    })
}

/// A clamp of a clamp, as a quantized model has after each ReLU.
fn nested_clamps(graph: &Graph, value: Id) -> Option<(Activation, Id)> {
    let bounds = |activate: &Activate| match activate.0 {
        Activation::Relu => Some((0.0, f32::INFINITY)),
        Activation::Clamp { min, max } if min <= max => Some((min, max)),
        _ => None,
    };
    let (outer, [clamped, ..]) = graph.producer(value)?;
    let (inner, [x, ..]) = graph.fusable(clamped)?;
    let ((least, most), (min, max)) = (bounds(outer)?, bounds(inner)?);
    let is_float = graph.info(x).dtype.is_some_and(|dtype| dtype.is_float());
    is_float.then_some((Activation::Clamp { min: min.max(least).min(most), max: max.max(least).min(most) }, x))
}
