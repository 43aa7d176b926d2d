//! The operators on shapes and layouts that shapes are inferred through.

use super::{Node, OperatorTable};
use crate::error::{Result, ensure};
use crate::graph::operators::*;
use crate::graph::{Dim, Id, Info, Infos, Inputs, Operator, Outputs, Rule, saturate};
use crate::onnx::node::required;
use crate::ops::{create, view};
use crate::tensor::{DType, Scalar, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("Concat", concat),
    ("Expand", expand),
    ("Flatten", flatten),
    ("Gather", gather),
    ("Identity", |node| Ok(vec![node.input(0)?])),
    ("Range", range),
    ("Reshape", reshape),
    ("Shape", shape),
    ("Size", size),
    ("Slice", slice),
    ("Split", split),
    ("Squeeze", |node| with_axes(node, Squeeze)),
    ("Transpose", transpose),
    ("Unsqueeze", |node| with_axes(node, Unsqueeze)),
];

/// `x` in a shape in which 0 copies a size and -1 takes what is left.
pub fn reshaped(node: &mut Node, x: Id, shape: &[i64]) -> Result<Id> {
    let shape = node.graph().ints(shape)?;
    Ok(node.add(Reshape { copies_zeros: true }, &[x, shape]))
}

fn concat(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, inputs) = (saturate(node.required_int("axis")?), node.inputs());
    node.emit(Concat { axis }, &inputs)
}

fn expand(node: &mut Node) -> Result<Vec<Id>> {
    let inputs = [node.input(0)?, node.input(1)?];
    node.emit(Expand, &inputs)
}

fn flatten(node: &mut Node) -> Result<Vec<Id>> {
    let axis = node.axis(1)?;
    let infer = |inputs: &Infos, outputs: &mut [Info]| {
        outputs[0] = Info { dtype: inputs[0].dtype, shape: Some(vec![Dim::UNKNOWN; 2]), ints: None };
        Some(())
    };
    node.function(1, Rule::Custom(infer), move |inputs| {
        let x = inputs.tensor(0)?;
        let cut = if axis == x.rank() as isize { x.rank() } else { view::existing_dim(axis, x.rank())? };
        let (rows, cols) = x.shape().split_at(cut);
        Ok(view::reshape_to(x, &[rows.iter().product(), cols.iter().product()])?.into())
    })
}

fn gather(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, inputs) = (node.axis(0)?, [node.input(0)?, node.input(1)?]);
    node.emit(Gather { axis }, &inputs)
}

fn range(node: &mut Node) -> Result<Vec<Id>> {
    // Halves are computed in float32 in any case.
    node.allow(&["stash_type"]);
    let infer = |inputs: &Infos, outputs: &mut [Info]| {
        let bounds = [0, 1, 2].map(|index| inputs[index].ints.as_deref());
        let len = match bounds {
            [Some([Dim::Fixed(0)]), Some(&[end]), Some([Dim::Fixed(1)])] if end.is_size() => end,
            _ => Dim::UNKNOWN,
        };
        outputs[0] = Info { dtype: inputs[0].dtype, shape: Some(vec![len]), ints: None };
        Some(())
    };
    node.function(3, Rule::Custom(infer), run_range)
}

fn run_range(inputs: &mut Inputs) -> Result<Outputs> {
    let (start, end, step, dtype) =
        (inputs.scalar(0)?, inputs.scalar(1)?, inputs.scalar(2)?, inputs.tensor(0)?.dtype());
    ensure!(step.to_f64() != 0.0, Value, "the step cannot be 0");
    let distance = match (start, end) {
        (Scalar::BigInt(start), Scalar::BigInt(end)) => (end - start) as f64,
        _ => end.to_f64() - start.to_f64(),
    };
    let steps = distance / step.to_f64();
    if steps <= 0.0 {
        return Ok(Tensor::zeros(dtype, &[0])?.into());
    }
    if !dtype.is_float() {
        return Ok(create::arange(start, end, step, dtype)?.into());
    }
    // The count is computed in the inputs' precision, where 0.3 / 0.1 is exactly 3.
    let count = if dtype == DType::F32 { f64::from(steps as f32) } else { steps }.ceil();
    let positions = create::arange(Scalar::Number(0.0), Scalar::Number(count), Scalar::Number(1.0), DType::F64)?;
    let offsets = Binary::Mul.apply(&positions, &step.to_tensor(DType::F64)?)?;
    Ok(Binary::Add.apply(&offsets, &start.to_tensor(DType::F64)?)?.cast(dtype)?.into())
}

fn reshape(node: &mut Node) -> Result<Vec<Id>> {
    let (copies_zeros, inputs) = (!node.flag("allowzero", false)?, [node.input(0)?, node.input(1)?]);
    node.emit(Reshape { copies_zeros }, &inputs)
}

fn shape(node: &mut Node) -> Result<Vec<Id>> {
    let (operator, x) = (ShapeOf { start: node.int("start", 0)?, end: node.int("end", i64::MAX)? }, node.input(0)?);
    node.emit(operator, &[x])
}

fn size(node: &mut Node) -> Result<Vec<Id>> {
    let infer = |inputs: &Infos, outputs: &mut [Info]| {
        outputs[0] = Info { dtype: Some(DType::I64), shape: Some(Vec::new()), ints: None };
        let count = inputs[0].shape.as_ref()?.iter().try_fold(1i64, |count, size| count.checked_mul(size.fixed()?));
        outputs[0].ints = Some(vec![count.map_or(Dim::UNKNOWN, Dim::Fixed)]);
        Some(())
    };
    node.function(1, Rule::Custom(infer), |inputs| {
        Ok(Tensor::from_slice(&[inputs.tensor(0)?.numel() as i64], &[])?.into())
    })
}

fn slice(node: &mut Node) -> Result<Vec<Id>> {
    let (x, starts, ends) = (node.input(0)?, node.moved_ints("starts", 10, 1)?, node.moved_ints("ends", 10, 2)?);
    let inputs = [x, starts, ends, node.moved_ints("axes", 10, 3)?, node.optional(4)];
    node.emit(Slice, &inputs)
}

fn split(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, count) = (node.axis(0)?, node.listed_outputs());
    ensure!(node.size("num_outputs", Some(count))? == count, Format, "num_outputs is not the number of outputs");
    let inputs = [node.input(0)?, node.moved_ints("split", 13, 1)?];
    Ok(node.graph().add_node(std::rc::Rc::new(Split { axis }), &inputs, count))
}

fn with_axes(node: &mut Node, operator: impl Operator) -> Result<Vec<Id>> {
    let inputs = [node.input(0)?, node.moved_ints("axes", 13, 1)?];
    if node.op_type() == "Unsqueeze" {
        required("axes", Some(inputs[1]).filter(|&axes| axes != Id::ABSENT))?;
    }
    node.emit(operator, &inputs)
}

fn transpose(node: &mut Node) -> Result<Vec<Id>> {
    let (order, x) = (node.ints("perm")?, node.input(0)?);
    node.emit(Transpose(order.map(|order| order.iter().map(|&axis| saturate(axis)).collect())), &[x])
}
