//! Classification losses, with which models score a text as well as train.

use super::rules::require_shape;
use super::{Node, OperatorTable};
use crate::error::Result;
use crate::graph::operators::Softmax;
use crate::graph::{Id, Info, Inputs, Rule};
use crate::ops::elementwise::{self as ops, Comparison};
use crate::ops::reduce::{self, ReduceDims};
use crate::ops::{create, index, mask, view};
use crate::tensor::{DType, Scalar, Tensor};

pub const OPERATORS: OperatorTable =
    &[("NegativeLogLikelihoodLoss", likelihood_loss), ("SoftmaxCrossEntropyLoss", cross_entropy)];

#[derive(Clone, Copy, PartialEq)]
enum LossReduction {
    Mean,
    Sum,
    None,
}

/// The weighted loss of each target, and its weight.
fn losses(inputs: &Inputs, ignored: Option<i64>) -> Result<[Tensor; 2]> {
    let (x, targets) = (inputs.floats(0)?, inputs.integers(1)?);
    let classes = x.shape()[view::existing_dim(1, x.rank())?];
    require_shape("the targets", targets, &x.layout().selected(1, 0).shape)?;
    let is_ignored = match ignored {
        Some(class) => ops::compare(targets, &Tensor::from_slice(&[class], &[])?.into(), Comparison::Eq)?,
        None => Tensor::zeros(DType::Bool, &[])?,
    };
    let unless_ignored = |x: &Tensor| mask::masked_fill(x, &is_ignored, &0.0.into());
    let targets = unless_ignored(targets)?;
    let weights = match inputs.optional(2)? {
        Some(weights) => {
            require_shape("the weights", weights, &[classes])?;
            index::index(inputs.like_first(2)?, &[Some(targets.clone())])?
        }
        None => create::full(targets.shape(), Scalar::Bool(true), x.dtype())?,
    };
    let picked = view::select(&index::gather(x, 1, &view::unsqueeze(&targets, 1)?)?, 1, 0)?;
    Ok([unless_ignored(&ops::neg(&ops::mul(&picked, &weights.clone().into())?)?)?, unless_ignored(&weights)?])
}

fn likelihood_loss(node: &mut Node) -> Result<Vec<Id>> {
    let reduction = node.choice(
        "reduction",
        &[("mean", LossReduction::Mean), ("sum", LossReduction::Sum), ("none", LossReduction::None)],
    )?;
    let (ignored, inputs) = (node.optional_int("ignore_index")?, node.first_inputs::<3>(2)?);
    let shape = if reduction == LossReduction::None { node.input_info(1).shape } else { Some(Vec::new()) };
    Ok(vec![node.apply(&inputs, Rule::Known(vec![Info::new(node.input_info(0).dtype, shape)]), move |inputs| {
        let ([losses, weights], total) =
            (losses(inputs, ignored)?, |x: &Tensor| reduce::sum(x, ReduceDims::new(x, &[], false)?, None));
        Ok(match reduction {
            LossReduction::Mean => ops::div(&total(&losses)?, &total(&weights)?.into())?,
            LossReduction::Sum => total(&losses)?,
            LossReduction::None => losses,
        }
        .into())
    })])
}

fn cross_entropy(node: &mut Node) -> Result<Vec<Id>> {
    let [scores, labels, weights] = node.first_inputs(2)?;
    let logarithms = node.add(Softmax { axis: 1, logarithm: true }, &[scores]);
    Ok(vec![node.lower_as("NegativeLogLikelihoodLoss", &[logarithms, labels, weights])?[0], logarithms])
}
