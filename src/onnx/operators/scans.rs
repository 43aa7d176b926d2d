//! What runs along one axis: running totals, and the positions of the extremes.

use super::padding::padded_along;
use super::reductions::along_axis;
use super::rules::with_axis;
use super::{Node, OperatorTable};
use crate::error::Result;
use crate::graph::{Dim, Id, Info, Rule, saturate};
use crate::ops::reduce::{self, Extreme, ReduceDims};
use crate::ops::{elementwise, index, sort, view};
use crate::tensor::{DType, Layout, Scalar, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("ArgMax", |node| arg_extreme(node, Extreme::Largest)),
    ("ArgMin", |node| arg_extreme(node, Extreme::Smallest)),
    ("CumProd", |node| running(node, true)),
    ("CumSum", |node| running(node, false)),
    ("Hardmax", hardmax),
    ("LogCumSumExp", running_log_sum_exp),
    ("TopK", top_k),
];

fn arg_extreme(node: &mut Node, which: Extreme) -> Result<Vec<Id>> {
    let (axis, keeps_dims, takes_last) =
        (node.axis(0)?, node.flag("keepdims", true)?, node.flag("select_last_index", false)?);
    let info = Info::new(Some(DType::I64), with_axis(node, axis, if keeps_dims { &[Dim::Fixed(1)] } else { &[] }));
    node.function(1, Rule::Known(vec![info]), move |inputs| {
        let x = inputs.tensor(0)?;
        let (size, over) = (x.shape()[view::existing_dim(axis, x.rank())?], ReduceDims::new(x, &[axis], keeps_dims)?);
        if !takes_last {
            return Ok(reduce::position(x, over, which)?.into());
        }
        let from_end = reduce::position(&view::flip(x, &[axis])?, over, which)?;
        Ok(elementwise::sub(&Scalar::Number(size as f64 - 1.0).to_tensor(DType::I64)?, &from_end.into())?.into())
    })
}

fn hardmax(node: &mut Node) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    along_axis(node, x, &|node, x, axis| {
        node.apply(&[x], Rule::Same, move |inputs| {
            let x = inputs.floats(0)?;
            let dim = view::existing_dim(axis, x.rank())?;
            if x.numel() == 0 {
                return Ok(x.clone().into());
            }
            let first = reduce::position(x, ReduceDims::new(x, &[axis], false)?, Extreme::Largest)?;
            Ok(index::mark(&first, dim, x.shape()[dim], x.dtype())?.into())
        })
    })
}

fn running(node: &mut Node, multiplies: bool) -> Result<Vec<Id>> {
    let (is_exclusive, is_reversed) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    node.function(2, Rule::Same, move |inputs| {
        let (x, axis) = (inputs.tensor(0)?, saturate(inputs.int(1)?));
        let oriented = |x: &Tensor| if is_reversed { view::flip(x, &[axis]) } else { Ok(x.clone()) };
        let (dim, mut terms) = (view::existing_dim(axis, x.rank())?, oriented(x)?);
        if is_exclusive {
            terms = padded_along(&terms, dim, [1, -1], Scalar::Bool(multiplies))?;
        }
        let scan = if multiplies { reduce::running_product } else { reduce::running_sum };
        Ok(oriented(&scan(&terms, axis, Some(x.dtype()))?)?.into())
    })
}

fn running_log_sum_exp(node: &mut Node) -> Result<Vec<Id>> {
    let axis = node.axis(0)?;
    node.function(1, Rule::Same, move |inputs| {
        let x = inputs.floats(0)?;
        let step: usize = x.shape()[view::existing_dim(axis, x.rank())? + 1..].iter().product();
        let (mut result, size) = (x.copy_as(DType::F64, Layout::contiguous(x.shape()))?, x.shape()[x.dim(axis)?]);
        for block in result.values_mut::<f64>().chunks_mut((size * step).max(1)) {
            for index in step..block.len() {
                let (a, b) = (block[index - step], block[index]);
                // Equal infinities have no difference.
                let gap = if a == b { 0.0 } else { (a - b).abs() };
                block[index] = a.max(b) + libm::log1p(libm::exp(-gap));
            }
        }
        Ok(result.cast(x.dtype())?.into())
    })
}

fn top_k(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, largest, x) = (node.axis(-1)?, node.flag("largest", true)?, node.input(0)?);
    // The results are always sorted, which `sorted = 0` allows too.
    node.allow(&["sorted"]);
    let count = match node.opset {
        ..10 => node.required_int("k").and_then(|count| node.graph().ints(&[count]))?,
        _ => node.input(1)?,
    };
    let size = node.info(count).ints.as_ref().and_then(|ints| ints.first().copied());
    let shape = with_axis(node, axis, &[size.unwrap_or(Dim::UNKNOWN)]);
    let rule =
        Rule::Known(vec![Info::new(node.input_info(0).dtype, shape.clone()), Info::new(Some(DType::I64), shape)]);
    node.function_of(&[x, count], rule, move |inputs| {
        let x = inputs.tensor(0)?;
        view::existing_dim(axis, x.rank())?;
        Ok(Vec::from(sort::top_k(x, inputs.size(1)?, axis, largest)?).into())
    })
}
