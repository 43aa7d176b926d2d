//! Normalizations.

use super::activations::plus;
use super::elementwise::select;
use super::padding::padded_along;
use super::rules::require_shape;
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure};
use crate::formats::onnx::ElementType;
use crate::graph::operators::{Binary, Cast, Norm};
use crate::graph::{Function, Id, Info, Inputs, Outputs, Rule};
use crate::ops::elementwise::{self as ops, Comparison};
use crate::ops::reduce::{self, ReduceDims};
use crate::ops::{norm, shape, view};
use crate::tensor::{DType, Scalar, Shape, Tensor};
use std::rc::Rc;

pub const OPERATORS: OperatorTable = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", group_norm),
    ("InstanceNormalization", instance_norm),
    ("LRN", local_response_norm),
    ("LayerNormalization", |node| layer_norm(node, true)),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("RMSNormalization", |node| layer_norm(node, false)),
    ("SimplifiedLayerNormalization", |node| layer_norm(node, false)),
    ("com.microsoft.SkipLayerNormalization", |node| skip_layer_norm(node, true)),
    ("com.microsoft.SkipSimplifiedLayerNormalization", |node| skip_layer_norm(node, false)),
];

fn epsilon(node: &mut Node, default: f32) -> Result<f64> {
    Ok(node.float("epsilon", default)?.into())
}

/// The means and the biased variances.
fn moments(x: &Tensor, axes: &[isize], keeps_dims: bool) -> Result<[Tensor; 2]> {
    let over = ReduceDims::new(x, axes, keeps_dims)?;
    Ok([reduce::mean(x, over, None)?, reduce::variance(x, over, 0.0, false)?])
}

/// The mean that a norm subtracts from each row of `x`, and the factor that it then applies, as `dtype`.
fn row_statistics(node: &mut Node, norm: Norm, x: Id, dtype: DType) -> Vec<Id> {
    let measure = move |inputs: &mut Inputs| {
        let x = inputs.floats(0)?;
        let axes: Vec<isize> = (view::existing_dim(norm.axis, x.rank())? as isize..x.rank() as isize).collect();
        let [mut mean, mut square] = moments(x, &axes, true)?;
        if !norm.centered {
            square = ops::add(&square, &ops::square(&mean)?.into())?;
            mean = Tensor::zeros(dtype, mean.shape())?;
        }
        Ok(vec![mean.cast(dtype)?, ops::rsqrt(&ops::add(&square, &norm.eps.into())?)?.cast(dtype)?].into())
    };
    let rule = Rule::Known(vec![Info::ranked(Some(dtype), node.info(x).rank()); 2]);
    let function = Function::new(node.op_type(), rule, Box::new(measure));
    node.graph().add_node(Rc::new(function), &[x], 2)
}

fn layer_norm(node: &mut Node, centered: bool) -> Result<Vec<Id>> {
    let norm = Norm { axis: node.axis(-1)?, centered, eps: epsilon(node, 1e-5)? };
    // The statistics are never less precise than this asks.
    let stash = node.element_attribute("stash_type")?.unwrap_or(ElementType::Plain(DType::F32));
    let inputs = [node.input(0)?, node.input(1)?, if centered { node.optional(2) } else { Id::ABSENT }];
    let mut outputs = vec![node.add(norm, &inputs)];
    if !centered {
        // The result has the type of the scale.
        node.set_element(0, node.element(1));
        if let Some(dtype) =
            node.input_info(1).dtype.filter(|&dtype| node.input_info(0).dtype.is_some_and(|own| own != dtype))
        {
            outputs[0] = node.add(Cast(dtype), &outputs);
        }
    }
    if node.output_count() > 1 {
        let statistics = row_statistics(node, norm, inputs[0], stash.dtype().map_or(DType::F32, DType::compute));
        outputs.extend(&statistics[usize::from(!centered)..]);
        (1..3).for_each(|output| node.set_element(output, Some(stash)));
    }
    Ok(outputs)
}

/// Normalizes `input + skip + bias`, which is also the fourth output.
fn skip_layer_norm(node: &mut Node, centered: bool) -> Result<Vec<Id>> {
    let norm = Norm { axis: -1, centered, eps: epsilon(node, 1e-12)? };
    let (x, skip, weight) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let (shift, bias) = if centered { (node.optional(3), node.optional(4)) } else { (Id::ABSENT, node.optional(3)) };
    let biased = plus(node, x, bias);
    let sum = node.add(Binary::Add, &[biased, skip]);
    let statistics = match node.wants(1) || node.wants(2) {
        true => row_statistics(node, norm, sum, DType::F32),
        false => vec![Id::ABSENT; 2],
    };
    (1..3).for_each(|output| node.set_element(output, None));
    Ok(vec![node.add(norm, &[sum, weight, shift]), statistics[0], statistics[1], sum])
}

fn channels_of(x: &Tensor) -> Result<usize> {
    ensure!(x.rank() >= 2, Shape, "the input must be [batch, channels, ...], not {}", List(x.shape()));
    Ok(x.shape()[1])
}

fn instance_norm(node: &mut Node) -> Result<Vec<Id>> {
    let eps = epsilon(node, 1e-5)?;
    node.function(3, Rule::Same, move |inputs| {
        let (x, affine) = (inputs.floats(0)?, [Some(inputs.like_first(1)?), Some(inputs.like_first(2)?)]);
        Ok(norm::group_norm(x, channels_of(x)?.max(1), affine, eps)?.into())
    })
}

fn group_norm(node: &mut Node) -> Result<Vec<Id>> {
    let (eps, groups, is_per_group) = (epsilon(node, 1e-5)?, node.size("num_groups", None)?, node.opset < 21);
    node.allow(&["stash_type"]);
    node.function(3, Rule::Same, move |inputs| {
        let x = inputs.floats(0)?;
        let per_channel = |index: usize| match inputs.like_first(index)? {
            parameter if is_per_group && parameter.shape() == [groups] => {
                let repeats = Scalar::Number((channels_of(x)? / groups.max(1)) as f64).to_tensor(DType::I64)?;
                shape::repeat_interleave(parameter, &repeats, None)
            }
            parameter => Ok(parameter.clone()),
        };
        Ok(norm::group_norm(x, groups, [Some(&per_channel(1)?), Some(&per_channel(2)?)], eps)?.into())
    })
}

/// What a batch norm multiplies an input of this `rank` and `dtype` by, and then adds to it.
fn batch_factors(parameters: &[Tensor], eps: f64, rank: usize, dtype: DType) -> Result<Vec<Tensor>> {
    let mut wide = Vec::new();
    for parameter in parameters {
        require_shape("the scale, bias, mean and variance", parameter, parameters[0].shape())?;
        wide.push(parameter.cast(DType::F64)?);
    }
    let scale = ops::mul(&wide[0], &ops::rsqrt(&ops::add(&wide[3], &eps.into())?)?.into())?.cast(dtype)?;
    let shift = ops::sub(&wide[1], &ops::mul(&wide[2], &scale.clone().into())?.into())?.cast(dtype)?;
    // With `spatial = 0` they have a value for each place of an item, and else one for each channel.
    let mut shape = Shape::from_slice(scale.shape());
    shape.resize(shape.len().max(rank.saturating_sub(1)), 1);
    Ok(vec![view::reshape_to(&scale, &shape)?, view::reshape_to(&shift, &shape)?])
}

/// With a `momentum` it uses the statistics of the batch, and also gives the running ones.
fn run_batch_norm(inputs: &mut Inputs, eps: f64, momentum: Option<f64>) -> Result<Outputs> {
    let (x, mut parameters) = (inputs.floats(0)?, inputs.tensors()?.split_off(1));
    let mut running = Vec::new();
    if let Some(momentum) = momentum {
        let axes: Vec<isize> = (0..x.rank() as isize).filter(|&axis| axis != 1).collect();
        for (given, measured) in parameters[2..].iter_mut().zip(moments(x, &axes, false)?) {
            let change = ops::mul(&ops::sub(&measured, &given.clone().into())?, &(1.0 - momentum).into())?;
            running.push(ops::add(given, &change.into())?.cast(given.dtype())?);
            *given = measured;
        }
    }
    let factors = batch_factors(&parameters, eps, x.rank(), x.dtype())?;
    let result = Binary::Add.apply(&Binary::Mul.apply(x, &factors[0])?, &factors[1])?;
    require_shape("the input", x, result.shape())?;
    running.insert(0, result);
    Ok(running.into())
}

fn batch_norm(node: &mut Node) -> Result<Vec<Id>> {
    let (eps, momentum) = (epsilon(node, 1e-5)?, f64::from(node.float("momentum", 0.9)?));
    // `spatial` can be ignored, as the shapes of the parameters imply it.
    node.allow(&["spatial"]);
    let (momentum, x) = (node.flag("training_mode", false)?.then_some(momentum), node.input_info(0));
    ensure!(
        node.output_count() <= if momentum.is_some() { 3 } else { 1 },
        Format,
        "only training_mode gives statistics"
    );
    let inputs = [node.input(0)?, node.input(1)?, node.input(2)?, node.input(3)?, node.input(4)?];
    let (None, Some(rank), Some(dtype @ DType::F32)) = (momentum, x.rank(), x.dtype) else {
        return node.function_of(&inputs, Rule::Same, move |inputs| run_batch_norm(inputs, eps, momentum));
    };
    // Constant factors are folded, and then become part of a convolution before them.
    let factors = move |inputs: &mut Inputs| Ok(batch_factors(&inputs.tensors()?, eps, rank, dtype)?.into());
    let rule = Rule::Known(vec![Info::new(x.dtype, None); 2]);
    let factors = Function::new(node.op_type(), rule, Box::new(factors));
    let factors = node.graph().add_node(Rc::new(factors), &inputs[1..], 2);
    let product = node.add(Binary::Mul, &[inputs[0], factors[0]]);
    node.emit(Binary::Add, &[product, factors[1]])
}

fn lp_norm(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, p) = (node.axis(-1)?, node.int("p", 2)?);
    ensure!(p > 0, Format, "p must be positive");
    node.function(1, Rule::Same, move |inputs| {
        let x = inputs.floats(0)?;
        let lengths = reduce::norm(x, ReduceDims::dim(view::existing_dim(axis, x.rank())?), p as f64)?;
        Ok(ops::div(x, &select(&lengths, Comparison::Eq, 0.0, 1.0.into(), lengths.clone().into())?.into())?.into())
    })
}

fn mean_variance_norm(node: &mut Node) -> Result<Vec<Id>> {
    let (axes, eps) = (node.axes(&[0, 2, 3])?, epsilon(node, 1e-9)?);
    node.function(1, Rule::Same, move |inputs| {
        let x = inputs.floats(0)?;
        let [mean, variance] = moments(x, &axes, true)?;
        Ok(ops::div(&ops::sub(x, &mean.into())?, &ops::add(&ops::sqrt(&variance)?, &eps.into())?.into())?.into())
    })
}

fn local_response_norm(node: &mut Node) -> Result<Vec<Id>> {
    let (alpha, beta, bias) = (node.float("alpha", 1e-4)?, node.float("beta", 0.75)?, node.float("bias", 1.0)?);
    let size = node.size("size", None)?;
    ensure!(size > 0, Format, "size must be positive");
    node.function(1, Rule::Same, move |inputs| {
        let x = inputs.floats(0)?;
        let channels = channels_of(x)?;
        let [before, after] = [(size - 1) / 2, size / 2].map(|reach| reach.min(channels));
        let squares = padded_along(&ops::square(x)?, 1, [before as isize, after as isize], Scalar::Bool(false))?;
        let neighbours = |first: usize| squares.with_layout(squares.layout().narrowed(1, first, channels));
        let steps = if x.numel() == 0 { 0 } else { before + after };
        let sums = (1..=steps).try_fold(neighbours(0), |sums, first| ops::add(&sums, &neighbours(first).into()))?;
        let base = ops::add(&ops::mul(&sums, &(f64::from(alpha) / size as f64).into())?, &f64::from(bias).into())?;
        Ok(ops::div(x, &ops::pow(&base, &f64::from(beta).into())?.into())?.into())
    })
}
