//! Random tensors. A node with a seed gives the same series of results in every session, though not onnxruntime's.

use super::rules::{require_rank, retyped};
use super::{Node, OperatorTable};
use crate::error::{Result, ensure};
use crate::formats::onnx::ElementType;
use crate::graph::{Dim, Function, Id, Info, Inputs, Outputs, Rule};
use crate::onnx::node::required;
use crate::ops::elementwise::{self as ops, Comparison};
use crate::ops::{create, mask, norm, random, shape, view};
use crate::tensor::{DType, Scalar, Tensor, checked_numel};
use fastrand::Rng;
use std::cell::RefCell;
use std::f64::consts::TAU;

pub const OPERATORS: OperatorTable = &[
    ("Bernoulli", bernoulli),
    ("Dropout", dropout),
    ("Multinomial", multinomial),
    ("RandomNormal", |node| noise(node, true, false)),
    ("RandomNormalLike", |node| noise(node, true, true)),
    ("RandomUniform", |node| noise(node, false, false)),
    ("RandomUniformLike", |node| noise(node, false, true)),
];

type Draw = Box<dyn Fn(&Inputs, u64) -> Result<Outputs>>;

/// The whole lowering of a function of `inputs` and of a seed that is new in each run.
fn drawing(node: &mut Node, inputs: &[Id], seed: Option<u64>, outputs: Vec<Info>, draw: Draw) -> Result<Vec<Id>> {
    let seeds = RefCell::new(Rng::with_seed(seed.unwrap_or_else(random::fresh_seed)));
    let body = move |inputs: &mut Inputs| draw(inputs, seeds.borrow_mut().u64(..));
    node.emit(Function::new(node.op_type(), Rule::Known(outputs), Box::new(body)).random(), inputs)
}

fn float_seed(node: &mut Node) -> Result<Option<u64>> {
    Ok(node.optional_float("seed")?.map(|seed| seed.to_bits().into()))
}

/// The dtype that the attribute `dtype` names, which the output then has.
fn output_dtype(node: &mut Node, default: Option<ElementType>) -> Result<Option<DType>> {
    let element = node.element_attribute("dtype")?.or(default);
    node.set_element(0, element);
    Ok(element.and_then(ElementType::dtype))
}

/// Box and Muller's method, which runs on vectors. [`random::normal`] is slower, to give the same values everywhere.
fn normal(shape: &[usize], dtype: DType, seed: u64) -> Result<Tensor> {
    let count = checked_numel(shape)?;
    let drawn = view::unbind(&random::uniform(&[2, count.div_ceil(2)], dtype.compute(), seed)?, 0)?;
    let radii = ops::sqrt(&ops::mul(&ops::log1p(&ops::neg(&drawn[0])?)?, &(-2.0).into())?)?.into();
    let angles = ops::mul(&drawn[1], &TAU.into())?;
    let both = shape::cat(&[ops::mul(&ops::cos(&angles)?, &radii)?, ops::mul(&ops::sin(&angles)?, &radii)?], 0)?;
    view::reshape_to(&both.with_layout(both.layout().narrowed(0, 0, count)), shape)
}

fn noise(node: &mut Node, is_normal: bool, is_like: bool) -> Result<Vec<Id>> {
    let (shift, scale) = match is_normal {
        true => (node.float("mean", 0.0)?, node.float("scale", 1.0)?),
        false => (node.float("low", 0.0)?, node.float("high", 1.0)? - node.float("low", 0.0)?),
    };
    let like = if is_like {
        node.input(0)?
    } else {
        required("shape", node.ints("shape")?)?;
        let (shape, zero) = (node.sizes("shape")?, Tensor::zeros(DType::F32, &[])?);
        checked_numel(&shape)?;
        node.graph().constant(zero.with_layout(zero.layout().broadcast_to(&shape)?))
    };
    let dtype = output_dtype(node, if is_like { node.element(0) } else { Some(ElementType::Plain(DType::F32)) })?;
    let draw = move |inputs: &Inputs, seed: u64| {
        let like = inputs.tensor(0)?;
        let (draw, dtype) = (if is_normal { normal } else { random::uniform }, dtype.unwrap_or(like.dtype()));
        ensure!(dtype.is_float(), Dtype, "the result must hold floats, not {dtype}");
        let mut values = draw(like.shape(), dtype, seed)?.cast(dtype.compute())?;
        if (shift, scale) != (0.0, 1.0) {
            values = ops::add(&ops::mul(&values, &f64::from(scale).into())?, &f64::from(shift).into())?;
        }
        Ok(values.into())
    };
    let (seed, info) = (float_seed(node)?, Info::new(dtype.map(DType::compute), node.info(like).shape.clone()));
    drawing(node, &[like], seed, vec![info], Box::new(draw))
}

fn bernoulli(node: &mut Node) -> Result<Vec<Id>> {
    let (x, seed, dtype) =
        (node.input(0)?, float_seed(node)?, output_dtype(node, node.element(0))?.map(DType::compute));
    let draw = move |inputs: &Inputs, seed: u64| {
        let probabilities = inputs.floats(0)?;
        let drawn = random::uniform(probabilities.shape(), probabilities.dtype(), seed)?;
        Ok(ops::compare(&drawn, &probabilities.clone().into(), Comparison::Lt)?
            .cast(dtype.unwrap_or(probabilities.dtype()))?
            .into())
    };
    drawing(node, &[x], seed, vec![Info::new(dtype, node.input_info(0).shape)], Box::new(draw))
}

fn multinomial(node: &mut Node) -> Result<Vec<Id>> {
    let (x, seed, samples) = (node.input(0)?, float_seed(node)?, node.size("sample_size", Some(1))?);
    let dtype = output_dtype(node, None)?.map_or(DType::I32, DType::compute);
    let draw = move |inputs: &Inputs, seed: u64| {
        let logits = inputs.floats(0)?.cast(DType::F64)?;
        require_rank("the input", &logits, 2)?;
        Ok(random::multinomial(&norm::softmax(&logits, 1, false)?, samples, true, seed)?.cast(dtype)?.into())
    };
    let info = Info::new(Some(dtype), Some(vec![Dim::UNKNOWN, Dim::Fixed(samples as i64)]));
    drawing(node, &[x], seed, vec![info], Box::new(draw))
}

fn dropout(node: &mut Node) -> Result<Vec<Id>> {
    // Before opset 12 nothing is ever dropped.
    node.allow(&["ratio"]);
    let (seed, inputs) = (node.optional_int("seed")?, [node.input(0)?, node.optional(1), node.optional(2)]);
    if !node.wants(1) && (inputs[2] == Id::ABSENT || node.graph().number(inputs[2]) == Some(0.0)) {
        return Ok(vec![inputs[0]]);
    }
    let has_bool_mask = node.opset >= 10;
    let draw = move |inputs: &Inputs, seed: u64| {
        let x = inputs.floats(0)?;
        let ratio = if inputs.number_or(2, 0.0)? == 0.0 { 0.0 } else { inputs.number_or(1, 0.5)? };
        ensure!((0.0..1.0).contains(&ratio), Value, "the ratio must be at least 0 and less than 1");
        if ratio == 0.0 {
            let ones =
                create::full(x.shape(), Scalar::Bool(true), if has_bool_mask { DType::Bool } else { x.dtype() })?;
            return Ok(vec![x.clone(), ones].into());
        }
        let kept = ops::compare(&random::uniform(x.shape(), DType::F32, seed)?, &ratio.into(), Comparison::Ge)?;
        Ok(vec![mask::choose(&kept, &ops::div(x, &(1.0 - ratio).into())?.into(), &0.0.into())?, kept].into())
    };
    let mask = if has_bool_mask { retyped(node, DType::Bool) } else { node.input_info(0) };
    drawing(node, &inputs, seed.map(|seed| seed as u64), vec![node.input_info(0), mask], Box::new(draw))
}
