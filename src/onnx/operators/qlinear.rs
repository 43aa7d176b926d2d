//! Operators on 8-bit codes, each with a scale and a zero point. Products are summed exactly, as integers. The others
//! are the float operator between a dequantization and a quantization.

use super::activations::plus;
use super::convolution::convolution;
use super::products::scaled;
use super::quantization::quantizer;
use super::{Node, OperatorTable};
use crate::error::{Result, ensure, error};
use crate::graph::operators::*;
use crate::graph::{Id, Info, Rule};
use crate::ops::view;
use crate::tensor::{DType, Tensor};
use std::rc::Rc;

pub const OPERATORS: OperatorTable = &[
    ("QLinearConv", conv),
    ("QLinearMatMul", matmul),
    ("com.microsoft.DynamicQuantizeMatMul", dynamic_matmul),
    ("com.microsoft.MatMulIntegerToFloat", matmul_to_float),
    ("com.microsoft.QAttention", attention),
    ("com.microsoft.QEmbedLayerNormalization", embed_layer_norm),
    ("com.microsoft.QGemm", gemm),
    ("com.microsoft.QLinearAdd", |node| in_floats(node, 0, 2)),
    ("com.microsoft.QLinearAveragePool", |node| in_floats(node, 0, 1)),
    ("com.microsoft.QLinearConcat", concat),
    ("com.microsoft.QLinearConv", conv),
    ("com.microsoft.QLinearGlobalAveragePool", |node| in_floats(node, 0, 1)),
    ("com.microsoft.QLinearLeakyRelu", |node| in_floats(node, 0, 1)),
    ("com.microsoft.QLinearMul", |node| in_floats(node, 0, 2)),
    ("com.microsoft.QLinearReduceMean", |node| in_floats(node, 0, 1)),
    ("com.microsoft.QLinearSigmoid", |node| in_floats(node, 0, 1)),
    ("com.microsoft.QLinearSoftmax", softmax),
    ("com.microsoft.QLinearWhere", |node| in_floats(node, 1, 2)),
];

const PER_CHANNEL: Granularity = Granularity { axis: 1, block: 0 };

/// The floats that the inputs at these places stand for: codes, scale and zero point.
fn dequantized(node: &mut Node, places: [usize; 3]) -> Id {
    let inputs = places.map(|index| node.optional(index));
    if inputs[0] == Id::ABSENT {
        inputs[0]
    } else {
        node.add(Dequantize { granularity: PER_CHANNEL, bits: 8, packs: false }, &inputs)
    }
}

/// The output's codes. They have the type of its zero point, or else that of the input at `like`.
fn quantized(node: &mut Node, x: Id, scale: Id, zero_point: usize, like: usize) -> Result<Id> {
    let element = node.element(if node.has_input(zero_point) { zero_point } else { like });
    let element = element.ok_or_else(|| error!(Format, "the type of the zero point must be known before a run"))?;
    let inputs = [x, scale, node.optional(zero_point)];
    Ok(node.add(quantizer(element, PER_CHANNEL)?, &inputs))
}

/// Moves the channels from the end to dim 1, or `back`, if the node has `channels_last`.
fn channels_moved(node: &mut Node, x: Id, back: bool) -> Result<Id> {
    if !node.flag("channels_last", false)? {
        return Ok(x);
    }
    Ok(node.apply(&[x], Rule::SameRank, move |inputs| {
        let x = inputs.tensor(0)?;
        let mut order: Vec<isize> = (0..x.rank() as isize).collect();
        view::existing_dim(1, x.rank())?;
        order[1..].rotate_left(if back { 1 } else { x.rank() - 2 });
        Ok(view::permute(x, &order)?.into())
    }))
}

/// Lowers `QLinearX` as the float operator `X`. The node has `plain` ordinary inputs, and then `count` quantized ones.
fn in_floats(node: &mut Node, plain: usize, count: usize) -> Result<Vec<Id>> {
    let (name, end) = (node.op_type().trim_start_matches("QLinear"), plain + 3 * count);
    let mut inputs: Vec<Id> = (0..plain).map(|index| node.optional(index)).collect();
    inputs.extend((plain..end).step_by(3).map(|first| dequantized(node, [first, first + 1, first + 2])));
    inputs[0] = channels_moved(node, inputs[0], false)?;
    let (result, scale) = (node.lower_as(name, &inputs)?[0], node.input(end)?);
    let result = channels_moved(node, result, true)?;
    Ok(vec![quantized(node, result, scale, end + 1, plain)?])
}

fn softmax(node: &mut Node) -> Result<Vec<Id>> {
    node.opset = node.required_int("opset")?;
    ensure!(node.opset >= 13 || node.optional_int("axis")?.is_some(), Format, "the attribute axis is missing");
    in_floats(node, 0, 1)
}

fn concat(node: &mut Node) -> Result<Vec<Id>> {
    let (scale, count) = (node.input(0)?, node.inputs().len());
    let parts: Vec<Id> = (2..count).step_by(3).map(|first| dequantized(node, [first, first + 1, first + 2])).collect();
    let joined = node.lower_as("Concat", &parts)?[0];
    Ok(vec![quantized(node, joined, scale, 1, 2)?])
}

/// A scale for each position of `dim`, or any that broadcasts as it is.
fn along(scale: &Tensor, dim: isize, sums: &Tensor) -> Result<Tensor> {
    let scale = scale.cast(DType::F32)?;
    if scale.rank() > 1 { Ok(scale) } else { Granularity { axis: dim, block: 0 }.spread(&scale, sums.shape()) }
}

/// Scales integer sums to floats. The inputs are `[sums, first scale, second scale, output's scale?, bias?]`, and the
/// result is divided by the output's scale if there is one. The bias has a value for each position of `dim`, as the
/// second scale may.
fn rescaled(node: &mut Node, inputs: [Id; 5], dim: isize) -> Id {
    let info = Info { dtype: Some(DType::F32), ..node.info(inputs[0]).outline() };
    node.apply(&inputs, Rule::Known(vec![info]), move |inputs| {
        let mut sums = inputs.tensor(0)?.clone();
        if let Some(bias) = inputs.optional(4)? {
            sums = Binary::Add.apply(&sums, &Granularity { axis: dim, block: 0 }.spread(bias, sums.shape())?)?;
        }
        let mut factors =
            Binary::Mul.apply(&along(inputs.tensor(1)?, -2, &sums)?, &along(inputs.tensor(2)?, dim, &sums)?)?;
        if let Some(scale) = inputs.optional(3)? {
            factors = Binary::Div.apply(&factors, &along(scale, -2, &sums)?)?;
        }
        let factors = factors.with_layout(factors.layout().broadcast_to(sums.shape())?);
        Ok(Binary::Mul.apply(&sums.cast(DType::F32)?, &factors)?.into())
    })
}

/// The output's codes, from floats that are already divided by its scale.
fn codes_of_steps(node: &mut Node, steps: Id, zero_point: usize) -> Result<Id> {
    let one = node.graph().scalar(1.0, DType::F32)?;
    quantized(node, steps, one, zero_point, 0)
}

fn matmul(node: &mut Node) -> Result<Vec<Id>> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, scale] = node.first_inputs(7)?;
    let sums = node.add(IntegerMatMul, &[a, b, a_zero, b_zero]);
    let steps = rescaled(node, [sums, a_scale, b_scale, scale, Id::ABSENT], -1);
    Ok(vec![codes_of_steps(node, steps, 7)?])
}

fn conv(node: &mut Node) -> Result<Vec<Id>> {
    let [x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, _, bias] = node.first_inputs(7)?;
    let (operator, x) = (IntegerConvolution(convolution(node)?), channels_moved(node, x, false)?);
    let sums = node.add(operator, &[x, weight, x_zero, weight_zero]);
    let steps = rescaled(node, [sums, x_scale, weight_scale, scale, bias], 1);
    let codes = codes_of_steps(node, steps, 7)?;
    Ok(vec![channels_moved(node, codes, true)?])
}

fn gemm(node: &mut Node) -> Result<Vec<Id>> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, bias, scale] = node.first_inputs(5)?;
    let mut factors = [a, b];
    for (factor, name) in factors.iter_mut().zip(["transA", "transB"]) {
        let order = if node.flag(name, false)? { [1, 0] } else { [0, 1] };
        *factor = node.add(Transpose::by(&order), &[*factor]);
    }
    let (sums, alpha) = (node.add(IntegerMatMul, &[factors[0], factors[1], a_zero, b_zero]), node.float("alpha", 1.0)?);
    let (sums, a_scale) = (plus(node, sums, bias), scaled(node, a_scale, alpha)?);
    let result = rescaled(node, [sums, a_scale, b_scale, scale, Id::ABSENT], -1);
    Ok(vec![if scale == Id::ABSENT { result } else { codes_of_steps(node, result, 8)? }])
}

/// In the form that the pass for dynamic quantization looks for.
fn float_product(node: &mut Node, [a, b, a_scale, b_scale, a_zero, b_zero, bias]: [Id; 7]) -> Vec<Id> {
    let sums = node.add(IntegerMatMul, &[a, b, a_zero, b_zero]);
    let factors = [node.add(Cast(DType::F32), &[sums]), node.add(Binary::Mul, &[a_scale, b_scale])];
    let product = node.add(Binary::Mul, &factors);
    vec![plus(node, product, bias)]
}

fn matmul_to_float(node: &mut Node) -> Result<Vec<Id>> {
    let inputs = node.first_inputs(4)?;
    node.set_element(0, node.element(2));
    Ok(float_product(node, inputs))
}

fn dynamic_matmul(node: &mut Node) -> Result<Vec<Id>> {
    let [x, b, b_scale, b_zero, bias] = node.first_inputs(3)?;
    let a = node.graph().add_node(Rc::new(DynamicQuantize), &[x], 3);
    Ok(float_product(node, [a[0], b, a[1], b_scale, a[2], b_zero, bias]))
}

fn attention(node: &mut Node) -> Result<Vec<Id>> {
    let (x, weight) = (dequantized(node, [0, 3, 6]), dequantized(node, [1, 4, 7]));
    let inputs = [x, weight, node.optional(2), node.optional(5), node.optional(8)];
    node.lower_as("com.microsoft.Attention", &inputs)
}

fn embed_layer_norm(node: &mut Node) -> Result<Vec<Id>> {
    let mut inputs = node.first_inputs::<8>(7)?;
    for (index, input) in inputs.iter_mut().enumerate().take(7).skip(2) {
        *input = dequantized(node, [index, index + 6, index + 11]);
    }
    node.lower_as("com.microsoft.EmbedLayerNormalization", &inputs)
}
