//! Sequences of tensors, and optional values. An optional value is held as what is in it, or as [`Value::Absent`].

use super::control::{Iteration, LoopInputs, add_loop, declared, ids, inline, subgraph};
use super::{Node, OperatorTable};
use crate::error::{Result, ensure, fail};
use crate::graph::{Id, Info, Inputs, Outputs, Rule, Value, saturate};
use crate::ops::{shape, view};
use crate::tensor::{DType, Scalar, Tensor, reserve};
use std::rc::Rc;

pub const OPERATORS: OperatorTable = &[
    ("ConcatFromSequence", concat),
    ("Optional", optional),
    ("OptionalGetElement", |node| node.function(1, Rule::Same, get_element)),
    ("OptionalHasElement", |node| node.function(1, scalar_of(DType::Bool), has_element)),
    ("SequenceAt", |node| node.function(2, Rule::Unknown, at)),
    ("SequenceConstruct", construct),
    ("SequenceEmpty", empty),
    ("SequenceErase", |node| node.function(2, Rule::Unknown, erase)),
    ("SequenceInsert", |node| node.function(3, Rule::Unknown, insert)),
    ("SequenceLength", |node| node.function(1, scalar_of(DType::I64), length)),
    ("SequenceMap", map),
    ("SplitToSequence", split),
];

fn scalar_of(dtype: DType) -> Rule {
    Rule::Known(vec![Info::ranked(Some(dtype), Some(0))])
}

fn sequence(tensors: Vec<Tensor>) -> Outputs {
    Value::Sequence(Rc::new(tensors)).into()
}

/// The first input, which is moved out so that it can change in place.
fn take_sequence(inputs: &mut Inputs) -> Result<Rc<Vec<Tensor>>> {
    match inputs.take(0) {
        Value::Sequence(tensors) => Ok(tensors),
        other => fail!(Value, "input 0 must be a sequence, not {other}"),
    }
}

/// The position at input `index` in a sequence of `len`. It may be at most `len - margin`, which is also its default.
fn position(inputs: &Inputs, index: usize, len: usize, margin: i64) -> Result<usize> {
    let (len, last) = (len as i64, len as i64 - margin);
    let given = if inputs.optional(index)?.is_some() { inputs.int(index)? } else { last };
    ensure!((-len..=last).contains(&given), Index, "position {given} is out of range for a sequence of {len}");
    Ok(if given < 0 { given + len } else { given } as usize)
}

fn at(inputs: &mut Inputs) -> Result<Outputs> {
    let tensors = take_sequence(inputs)?;
    inputs.tensor(1)?;
    Ok(tensors[position(inputs, 1, tensors.len(), 1)?].clone().into())
}

fn erase(inputs: &mut Inputs) -> Result<Outputs> {
    let mut tensors = Rc::unwrap_or_clone(take_sequence(inputs)?);
    tensors.remove(position(inputs, 1, tensors.len(), 1)?);
    Ok(sequence(tensors))
}

pub fn insert(inputs: &mut Inputs) -> Result<Outputs> {
    let (mut tensors, tensor) = (Rc::unwrap_or_clone(take_sequence(inputs)?), inputs.tensor(1)?);
    let dtype = tensors.first().unwrap_or(tensor).dtype();
    ensure!(tensor.dtype() == dtype, Dtype, "a sequence of {dtype} cannot hold {}", tensor.dtype_name());
    reserve(&mut tensors, 1)?;
    tensors.insert(position(inputs, 2, tensors.len(), 0)?, tensor.clone());
    Ok(sequence(tensors))
}

fn length(inputs: &mut Inputs) -> Result<Outputs> {
    Ok(Tensor::from_slice(&[take_sequence(inputs)?.len() as i64], &[])?.into())
}

fn construct(node: &mut Node) -> Result<Vec<Id>> {
    node.function(usize::MAX, Rule::Unknown, |inputs| {
        (0..inputs.values.len()).try_for_each(|index| inputs.like_first(index).map(drop))?;
        Ok(sequence(inputs.tensors()?))
    })
}

fn empty(node: &mut Node) -> Result<Vec<Id>> {
    // An empty sequence takes the dtype of its first tensor.
    node.element_attribute("dtype")?;
    Ok(vec![node.graph().constant(Value::Sequence(Rc::default()))])
}

fn concat(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, stacks) = (saturate(node.required_int("axis")?), node.flag("new_axis", false)?);
    node.function(1, Rule::Unknown, move |inputs| {
        let tensors = take_sequence(inputs)?;
        Ok(if stacks { shape::stack(Rc::unwrap_or_clone(tensors), axis)? } else { shape::cat(&tensors, axis)? }.into())
    })
}

fn split(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, keeps_dims) = (node.axis(0)?, node.flag("keepdims", true)?);
    node.function(2, Rule::Unknown, move |inputs| {
        let x = inputs.tensor(0)?;
        let is_empty = x.shape()[view::existing_dim(axis, x.rank())?] == 0;
        Ok(sequence(match inputs.optional(1)? {
            Some(sizes) if sizes.rank() > 0 => {
                let sizes = inputs.ints(1)?;
                ensure!(sizes.iter().all(|&size| size >= 0), Value, "the sizes cannot be negative");
                view::split_into(x, &sizes.iter().map(|&size| saturate(size) as usize).collect::<Vec<_>>(), axis)?
            }
            _ if is_empty => Vec::new(),
            Some(_) => view::split(x, inputs.size(1)?, axis)?,
            None if keeps_dims => view::split(x, 1, axis)?,
            None => view::unbind(x, axis)?,
        }))
    })
}

/// The length that all sequences among the inputs have, of which the first is one.
fn common_length(inputs: &mut Inputs) -> Result<Outputs> {
    let len = take_sequence(inputs)?.len();
    let agrees = |value: &Value| !matches!(value, Value::Sequence(tensors) if tensors.len() != len);
    ensure!(inputs.values.iter().all(agrees), Shape, "the sequences differ in length");
    Ok(Tensor::from_slice(&[len as i64], &[])?.into())
}

/// The body takes an item of each sequence, and each tensor whole.
fn map(node: &mut Node) -> Result<Vec<Id>> {
    let (graph, values) = (subgraph(node, "body")?, node.inputs());
    let (limit, condition) =
        (node.apply(&values, scalar_of(DType::I64), common_length), node.graph().scalar(1.0, DType::Bool)?);
    add_loop(
        node,
        LoopInputs { limit, condition, state: &[], sequences: graph.outputs.len() },
        &|node, iteration, _| {
            let item = |inputs: &mut Inputs| {
                if inputs.value(0).as_tensor().is_some() { Ok(inputs.take(0).into()) } else { at(inputs) }
            };
            let items: Vec<Id> =
                values.iter().map(|&value| node.apply(&[value, iteration], Rule::Same, item)).collect();
            Ok(Iteration {
                condition: None,
                state: Vec::new(),
                gathered: ids(&inline(node, graph, &declared(graph, &items))?),
            })
        },
    )
}

fn optional(node: &mut Node) -> Result<Vec<Id>> {
    // An empty optional value has no type in the graph.
    node.allow(&["type"]);
    Ok(vec![if node.has_input(0) { node.input(0)? } else { node.graph().constant(Value::Absent) }])
}

fn get_element(inputs: &mut Inputs) -> Result<Outputs> {
    ensure!(!matches!(inputs.value(0), Value::Absent), Value, "the optional value is empty");
    Ok(inputs.take(0).into())
}

fn has_element(inputs: &mut Inputs) -> Result<Outputs> {
    Ok(Scalar::Bool(!matches!(inputs.value(0), Value::Absent)).to_tensor(DType::Bool)?.into())
}
