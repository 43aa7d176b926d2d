//! Reading by position or by mask.

use super::elementwise::select;
use super::rules::{of_rank, require_rank, require_shape, with_axis};
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure};
use crate::graph::{Dim, Id, Info, Infos, Inputs, Rule, saturate};
use crate::ops::create::counting;
use crate::ops::elementwise::{self as ops, Comparison};
use crate::ops::index::{self, NegativeIndices};
use crate::ops::{mask, sort, unique, view};
use crate::tensor::{DType, Shape, Tensor, resolve_dim};

pub const OPERATORS: OperatorTable = &[
    ("Compress", compress),
    ("GatherElements", gather_elements),
    ("GatherND", gather_nd),
    ("NonZero", non_zero),
    ("OneHot", one_hot),
    ("ReverseSequence", reverse_sequence),
    ("Unique", unique),
];

/// The second input as positions from 0 along an axis of the first.
pub fn positions(inputs: &Inputs, axis: isize) -> Result<Tensor> {
    let (x, indices) = (inputs.tensor(0)?, inputs.integers(1)?);
    require_rank("the indices", indices, x.rank())?;
    index::positions(indices, x.shape(), view::existing_dim(axis, x.rank())?, NegativeIndices::CountFromEnd)
}

fn gather_elements(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, info) = (node.axis(0)?, Info::new(node.input_info(0).dtype, node.input_info(1).shape));
    node.function(2, Rule::Known(vec![info]), move |inputs| {
        Ok(index::gather(inputs.tensor(0)?, axis, &positions(inputs, axis)?)?.into())
    })
}

/// `data` and an index for each of its leading dims, from indices whose last dim holds coordinates. The first
/// `batch` dims of both go together.
pub fn coordinates(inputs: &Inputs, batch: usize) -> Result<(Tensor, Vec<Option<Tensor>>)> {
    let (x, indices) = (inputs.tensor(0)?, inputs.integers(1)?);
    let (&count, places) = indices.shape().split_last().unwrap_or((&usize::MAX, &[]));
    let fits =
        batch <= places.len() && batch.saturating_add(count) <= x.rank() && x.shape()[..batch] == places[..batch];
    ensure!(fits, Shape, "indices of shape {} do not suit shape {}", List(indices.shape()), List(x.shape()));
    let mut by_dim = Vec::new();
    for (dim, &size) in places[..batch].iter().enumerate() {
        by_dim.push(Some(counting(size, places.len() - dim - 1)?));
    }
    if count == 0 {
        // With no coordinates, each place takes all of the data.
        by_dim.push(Some(Tensor::zeros(DType::I32, places)?));
        return Ok((view::unsqueeze(x, batch as isize)?, by_dim));
    }
    by_dim.extend((0..count).map(|dim| Some(indices.with_layout(indices.layout().selected(places.len(), dim)))));
    Ok((x.clone(), by_dim))
}

fn gather_nd(node: &mut Node) -> Result<Vec<Id>> {
    let (batch, x, indices) = (node.size("batch_dims", Some(0))?, node.input_info(0), node.input_info(1));
    let shape = x.shape.zip(indices.shape).and_then(|(shape, indices)| {
        let (count, places) = indices.split_last()?;
        Some([places, shape.get(batch..)?.get(usize::try_from(count.fixed()?).ok()?..)?].concat())
    });
    node.function(2, Rule::Known(vec![Info::new(x.dtype, shape)]), move |inputs| {
        let (x, by_dim) = coordinates(inputs, batch)?;
        Ok(index::index(&x, &by_dim)?.into())
    })
}

fn non_zero(node: &mut Node) -> Result<Vec<Id>> {
    let infer = |inputs: &Infos, outputs: &mut [Info]| {
        let rank = inputs[0].rank().map_or(Dim::UNKNOWN, |rank| Dim::Fixed(rank as i64));
        outputs[0] = Info::new(Some(DType::I64), Some(vec![rank, Dim::UNKNOWN]));
        Some(())
    };
    node.function(1, Rule::Custom(infer), |inputs| {
        Ok(view::transpose(&index::nonzero(inputs.tensor(0)?)?, 0, 1)?.into())
    })
}

fn compress(node: &mut Node) -> Result<Vec<Id>> {
    let axis = node.optional_int("axis")?.map(saturate);
    let rule = match axis {
        Some(axis) => Rule::Known(vec![Info::new(node.input_info(0).dtype, with_axis(node, axis, &[Dim::UNKNOWN]))]),
        None => of_rank(node, Some(1)),
    };
    node.function(2, rule, move |inputs| {
        let (x, condition) = (inputs.tensor(0)?, inputs.tensor(1)?);
        require_rank("the condition", condition, 1)?;
        let x = if axis.is_some() { x.clone() } else { view::reshape_to(x, &[x.numel()])? };
        let (kept, dim) =
            (view::flatten(&index::nonzero(condition)?, 0, -1)?, view::existing_dim(axis.unwrap_or(0), x.rank())?);
        Ok(index::index_select(&x, dim as isize, &kept)?.into())
    })
}

fn one_hot(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, rank) = (node.axis(-1)?, node.input_info(0).rank().map(|rank| rank + 1));
    node.set_element(0, node.element(2));
    node.function(3, Rule::Known(vec![Info::ranked(node.input_info(2).dtype, rank)]), move |inputs| {
        let (indices, depth, values) =
            (inputs.tensor(0)?.cast(DType::I64)?, inputs.scalar(1)?.to_f64().trunc(), inputs.tensor(2)?);
        ensure!((0.0..=i32::MAX.into()).contains(&depth), Value, "the depth cannot be {}", inputs.scalar(1)?);
        require_shape("the values", values, &[2])?;
        let from_end = ops::add(&indices, &depth.into())?;
        let indices = select(&indices, Comparison::Lt, 0.0, from_end.into(), indices.clone().into())?;
        let is_on = index::mark(&indices, resolve_dim(axis, indices.rank() + 1)?, depth as usize, DType::Bool)?;
        Ok(mask::choose(&is_on, &view::select(values, 0, 1)?.into(), &view::select(values, 0, 0)?.into())?.into())
    })
}

fn reverse_sequence(node: &mut Node) -> Result<Vec<Id>> {
    let (time, batch) = (node.size("time_axis", Some(0))?, node.size("batch_axis", Some(1))?);
    ensure!(
        matches!((time, batch), (0, 1) | (1, 0)),
        Format,
        "time_axis and batch_axis must be 0 and 1, in either order"
    );
    node.function(2, Rule::Same, move |inputs| {
        let (x, lengths) = (view::transpose(inputs.tensor(0)?, time as isize, 0)?, inputs.ints(1)?);
        let sizes = x.shape().get(..2).map(Shape::from_slice).unwrap_or_default();
        let fits =
            sizes.get(1) == Some(&lengths.len()) && lengths.iter().all(|length| (0..=sizes[0] as i64).contains(length));
        ensure!(fits, Value, "sequence_lens must have a length for each item, within the steps that there are");
        let mut steps = Tensor::uninit(DType::I32, &sizes)?;
        for (index, source) in steps.values_mut::<i32>().iter_mut().enumerate() {
            let (step, length) = ((index / sizes[1]) as i32, lengths[index % sizes[1]] as i32);
            *source = if step < length { length - 1 - step } else { step };
        }
        let reversed = index::index(&x, &[Some(steps), Some(counting(sizes[1], 0)?)])?;
        Ok(view::transpose(&reversed, time as isize, 0)?.into())
    })
}

fn unique(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, is_sorted, x) =
        (node.optional_int("axis")?.map(saturate), node.flag("sorted", true)?, node.input_info(0));
    let mut outputs = vec![Info::ranked(Some(DType::I64), Some(1)); 4];
    outputs[0] = Info::ranked(x.dtype, if axis.is_some() { x.rank() } else { Some(1) });
    node.function(1, Rule::Known(outputs), move |inputs| {
        let unique::Unique { values, firsts, inverse, counts } = unique::unique(inputs.tensor(0)?, axis)?;
        if is_sorted {
            return Ok(vec![values, firsts, inverse, counts].into());
        }
        let [firsts, order] = sort::sort(&firsts, 0, false)?;
        let values = index::index_select(&values, axis.unwrap_or(0), &order)?;
        let inverse = index::index_select(&sort::argsort(&order, 0, false)?, 0, &inverse)?;
        Ok(vec![values, firsts, inverse, index::index_select(&counts, 0, &order)?].into())
    })
}
