//! Constants, and changes of element type.

use super::{Node, OperatorTable};
use crate::error::{Result, error};
use crate::formats::onnx::{Attribute, Constant, ElementType};
use crate::graph::operators::{Cast, Expand, Unary};
use crate::graph::{Function, Id, Rule};
use crate::onnx::node::required;
use crate::tensor::{DType, Tensor};

pub const OPERATORS: OperatorTable =
    &[("Cast", cast), ("CastLike", cast_like), ("Constant", constant), ("ConstantOfShape", constant_of_shape)];

/// `x` with the values that `element` can hold, in the dtype in which the graph holds that type.
pub fn convert(node: &mut Node, x: Id, element: ElementType) -> Result<Id> {
    let ElementType::Plain(dtype) = element else {
        return super::narrow::rounded(node, x, element);
    };
    Ok(match node.info(x).dtype {
        _ if dtype.is_half() => node.add(Unary::RoundTo(dtype), &[x]),
        Some(own) if own == dtype => x,
        _ => node.add(Cast(dtype), &[x]),
    })
}

fn cast_to(node: &mut Node, element: ElementType) -> Result<Vec<Id>> {
    // These only concern the narrow floats.
    node.allow(&["saturate", "round_mode"]);
    let x = node.input(0)?;
    node.set_element(0, Some(element));
    Ok(vec![if node.element(0) == Some(element) { x } else { convert(node, x, element)? }])
}

fn cast(node: &mut Node) -> Result<Vec<Id>> {
    let element = required("to", node.element_attribute("to")?)?;
    cast_to(node, element)
}

fn cast_like(node: &mut Node) -> Result<Vec<Id>> {
    let inputs = [node.input(0)?, node.input(1)?];
    if let Some(element) = node.element(1) {
        return cast_to(node, element);
    }
    node.allow(&["saturate", "round_mode"]);
    node.set_element(0, None);
    let body =
        Box::new(|inputs: &mut crate::graph::Inputs| Ok(inputs.tensor(0)?.cast(inputs.tensor(1)?.dtype())?.into()));
    node.emit(Function::new("CastLike", Rule::Unknown, body), &inputs)
}

fn tensor_attribute<'m>(node: &mut Node<'_, 'm>, name: &str) -> Result<Option<&'m Constant>> {
    node.typed(name, "a tensor", |value| if let Attribute::Tensor(constant) = value { Some(constant) } else { None })
}

fn stored(node: &mut Node, constant: &Constant) -> Result<Id> {
    node.set_element(0, Some(constant.element));
    Ok(node.lowering.constant(constant)?.id)
}

fn constant(node: &mut Node) -> Result<Vec<Id>> {
    if let Some(constant) = tensor_attribute(node, "value")?.or(tensor_attribute(node, "sparse_value")?) {
        return Ok(vec![stored(node, constant)?]);
    }
    let tensor = if let Some(int) = node.optional_int("value_int")? {
        Tensor::from_slice(&[int], &[])
    } else if let Some(float) = node.optional_float("value_float")? {
        Tensor::from_slice(&[float], &[])
    } else if let Some(ints) = node.ints("value_ints")? {
        Tensor::from_slice(ints, &[ints.len()])
    } else if let Some(floats) = node.floats("value_floats")? {
        Tensor::from_slice(floats, &[floats.len()])
    } else {
        Err(error!(Format, "only numbers are supported, not strings"))
    };
    Ok(vec![node.graph().constant(tensor?)])
}

fn constant_of_shape(node: &mut Node) -> Result<Vec<Id>> {
    let value = match tensor_attribute(node, "value")? {
        Some(constant) => stored(node, constant)?,
        None => node.graph().scalar(0.0, DType::F32)?,
    };
    let inputs = [super::movement::reshaped(node, value, &[])?, node.input(0)?];
    node.emit(Expand, &inputs)
}
