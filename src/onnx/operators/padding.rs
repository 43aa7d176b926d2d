//! Padding, cropping, tiling and triangles.

use super::rules::{listed_or_all, require_rank};
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure};
use crate::graph::{Dim, Id, Info, Infos, Inputs, Rule, saturate};
use crate::onnx::node::required;
use crate::ops::shape::{self, PadMode};
use crate::ops::{create, index};
use crate::tensor::{DType, Scalar, Shape, Tensor};

pub const OPERATORS: OperatorTable =
    &[("CenterCropPad", center_crop_pad), ("EyeLike", eye_like), ("Pad", pad), ("Tile", tile), ("Trilu", trilu)];

const ZERO: Scalar = Scalar::Bool(false);

/// `widths` has a pair of before and after for each dim. Negative ones crop, which comes first.
fn padded(x: &Tensor, widths: &[[isize; 2]], mode: PadMode, value: Scalar) -> Result<Tensor> {
    let (mut x, mut widths) = (x.clone(), widths.to_vec());
    for (dim, pair) in widths.iter_mut().enumerate() {
        let (size, [before, after]) = (x.shape()[dim] as i64, pair.map(|width| width as i64));
        let (total, kept) = (size + before + after, size + before.min(0) + after.min(0));
        ensure!(total >= 0, Shape, "pads {} crop more than dim {dim} of shape {} has", List(pair), List(x.shape()));
        x = x.with_layout(x.layout().narrowed(dim, (-before).clamp(0, size) as usize, kept.max(0) as usize));
        *pair = if kept < 0 { [saturate(total), 0] } else { pair.map(|width| width.max(0)) };
        if mode == PadMode::Circular && kept > 0 && before.max(after) > kept {
            // It wraps around more than once.
            let mut positions = Tensor::uninit(DType::I32, &[saturate(total) as usize])?;
            for (index, position) in (-before.max(0)..).zip(positions.values_mut::<i32>()) {
                *position = index.rem_euclid(kept) as i32;
            }
            (x, *pair) = (index::index_select(&x, dim as isize, &positions)?, [0, 0]);
        }
    }
    if widths.iter().all(|&pair| pair == [0, 0]) {
        return Ok(x);
    }
    x.in_memory_order(&|stored, order| {
        let mut last_first = Vec::new();
        order.iter().rev().for_each(|&dim| last_first.extend_from_slice(&widths[dim]));
        shape::pad(stored, &last_first, mode, (mode == PadMode::Constant).then_some(value))
    })
}

/// Pads or crops one dim that exists.
pub fn padded_along(x: &Tensor, dim: usize, pair: [isize; 2], value: Scalar) -> Result<Tensor> {
    let mut widths = vec![[0, 0]; x.rank()];
    widths[dim] = pair;
    padded(x, &widths, PadMode::Constant, value)
}

fn infer_pad(inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
    outputs[0] = Info::ranked(inputs[0].dtype, inputs[0].rank());
    let (shape, pads) = (inputs[0].shape.as_ref()?, inputs[1].fixed_ints()?);
    let (before, after) = pads.split_at_checked(shape.len()).filter(|_| !inputs.is_given(3))?;
    let size = |(dim, &size): (usize, &Dim)| match (size, before[dim].checked_add(*after.get(dim)?)?) {
        (size, 0) => Some(size),
        (Dim::Fixed(size), added) => size.checked_add(added).map(Dim::Fixed),
        _ => Some(Dim::UNKNOWN),
    };
    outputs[0].shape = shape.iter().enumerate().map(size).collect();
    Some(())
}

fn pad(node: &mut Node) -> Result<Vec<Id>> {
    use PadMode::*;
    let mode =
        node.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Replicate), ("wrap", Circular)])?;
    let (x, pads) = (node.input(0)?, node.moved_ints("pads", 11, 1)?);
    required("pads", Some(pads).filter(|&pads| pads != Id::ABSENT))?;
    let value = match node.optional_float("value")? {
        Some(value) => node.graph().scalar(value.into(), DType::F32)?,
        None => node.optional(2),
    };
    let inputs = [x, pads, value, node.optional(3)];
    node.function_of(&inputs, Rule::Custom(infer_pad), move |inputs| {
        let (x, pads) = (inputs.tensor(0)?, inputs.dims(1)?);
        // An empty list of axes is not one that is left out.
        let is_empty = inputs.optional(3)?.is_some_and(|axes| axes.numel() == 0);
        let axes = if is_empty { Shape::new() } else { listed_or_all(&inputs.dims(3)?, x.rank())? };
        ensure!(pads.len() == 2 * axes.len(), Shape, "pads {} must have {} entries", List(&pads), 2 * axes.len());
        let mut widths = vec![[0, 0]; x.rank()];
        for (index, &axis) in axes.iter().enumerate() {
            widths[axis] = [pads[index], pads[axes.len() + index]];
        }
        let has_value = inputs.optional(2)?.is_some_and(|value| value.numel() > 0);
        Ok(padded(x, &widths, mode, if has_value { inputs.scalar(2)? } else { ZERO })?.into())
    })
}

fn center_crop_pad(node: &mut Node) -> Result<Vec<Id>> {
    let axes = node.axes(&[])?;
    node.function(2, Rule::SameRank, move |inputs| {
        let (x, sizes) = (inputs.tensor(0)?, inputs.shape(1)?);
        let (axes, mut widths) = (listed_or_all(&axes, x.rank())?, vec![[0, 0]; x.rank()]);
        ensure!(sizes.len() == axes.len(), Shape, "shape {} must have {} entries", List(&sizes), axes.len());
        for (&axis, &size) in axes.iter().zip(&sizes) {
            let change = size as isize - x.shape()[axis] as isize;
            widths[axis] = [change / 2, change - change / 2];
        }
        Ok(padded(x, &widths, PadMode::Constant, ZERO)?.into())
    })
}

fn tile(node: &mut Node) -> Result<Vec<Id>> {
    let infer = |inputs: &Infos, outputs: &mut [Info]| {
        outputs[0] = Info::ranked(inputs[0].dtype, inputs[0].rank());
        let (shape, counts) = (inputs[0].shape.as_ref()?, inputs[1].ints.as_ref()?);
        let size = |(&size, &count): (&Dim, &Dim)| match (size, count) {
            (Dim::Fixed(1), kept) | (kept, Dim::Fixed(1)) => kept,
            (Dim::Fixed(size), Dim::Fixed(count)) => Dim::Fixed(size.saturating_mul(count)),
            _ => Dim::UNKNOWN,
        };
        outputs[0].shape = Some(shape.iter().zip(counts).map(size).collect());
        Some(())
    };
    node.function(2, Rule::Custom(infer), |inputs| {
        let (x, counts) = (inputs.tensor(0)?, inputs.shape(1)?);
        ensure!(counts.len() == x.rank(), Shape, "repeats {} must have {} entries", List(&counts), x.rank());
        Ok(if counts.iter().all(|&count| count == 1) { x.clone() } else { shape::repeat(x, &counts)? }.into())
    })
}

fn trilu(node: &mut Node) -> Result<Vec<Id>> {
    let upper = node.flag("upper", true)?;
    node.function(2, Rule::Same, move |inputs| {
        Ok(shape::triangle(inputs.tensor(0)?, inputs.number_or(1, 0.0)? as isize, upper)?.into())
    })
}

fn eye_like(node: &mut Node) -> Result<Vec<Id>> {
    let (diagonal, element) = (saturate(node.int("k", 0)?), node.element_attribute("dtype")?.or(node.element(0)));
    let dtype = element.and_then(|element| element.dtype()).map(DType::compute);
    node.set_element(0, element);
    node.function(1, Rule::Known(vec![Info::new(dtype, node.input_info(0).shape)]), move |inputs: &mut Inputs| {
        let x = inputs.tensor(0)?;
        require_rank("the input", x, 2)?;
        let ones = create::full(x.shape(), Scalar::Bool(true), dtype.unwrap_or(x.dtype()))?;
        Ok(shape::triangle(&shape::triangle(&ones, diagonal, true)?, diagonal, false)?.into())
    })
}
