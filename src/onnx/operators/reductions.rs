//! Reductions and softmax.

use super::movement::reshaped;
use super::{Node, OperatorTable};
use crate::error::Result;
use crate::graph::Id;
use crate::graph::operators::{Binary, Concat, ReduceKind, ReduceOperator, Reshape, ShapeOf, Softmax, Unary};

pub const OPERATORS: OperatorTable = &[
    ("LogSoftmax", |node| softmax(node, true)),
    ("ReduceL1", |node| reduce(node, ReduceKind::Sum, |node, x| node.add(Unary::Abs, &[x]))),
    ("ReduceL2", |node| reduce(node, ReduceKind::Length, |_, x| x)),
    ("ReduceLogSum", log_sum),
    ("ReduceLogSumExp", |node| reduce(node, ReduceKind::LogSumExp, |_, x| x)),
    ("ReduceMax", |node| reduce(node, ReduceKind::Max, |_, x| x)),
    ("ReduceMean", |node| reduce(node, ReduceKind::Mean, |_, x| x)),
    ("ReduceMin", |node| reduce(node, ReduceKind::Min, |_, x| x)),
    ("ReduceProd", |node| reduce(node, ReduceKind::Product, |_, x| x)),
    ("ReduceSum", |node| reduce(node, ReduceKind::Sum, |_, x| x)),
    ("ReduceSumSquare", |node| reduce(node, ReduceKind::Sum, |node, x| node.add(Binary::Mul, &[x, x]))),
    ("Softmax", |node| softmax(node, false)),
];

/// Reduces what `terms` makes of the input.
fn reduce(node: &mut Node, reduction: ReduceKind, terms: fn(&mut Node, Id) -> Id) -> Result<Vec<Id>> {
    let (keeps_dims, defaults_to_all) = (node.flag("keepdims", true)?, !node.flag("noop_with_empty_axes", false)?);
    let (x, since) = (node.input(0)?, if node.op_type() == "ReduceSum" { 13 } else { 18 });
    let inputs = [terms(node, x), node.moved_ints("axes", since, 1)?];
    node.emit(ReduceOperator { reduction, keeps_dims, defaults_to_all }, &inputs)
}

fn log_sum(node: &mut Node) -> Result<Vec<Id>> {
    let sum = reduce(node, ReduceKind::Sum, |_, x| x)?;
    node.emit(Unary::Log, &sum[..1])
}

fn softmax(node: &mut Node, logarithm: bool) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    along_axis(node, x, &|node, x, axis| node.add(Softmax { axis, logarithm }, &[x]))
}

/// Applies an operator of the softmax family. Before opset 13 it takes all dims from the axis on as one.
pub fn along_axis(node: &mut Node, x: Id, apply: &dyn Fn(&mut Node, Id, isize) -> Id) -> Result<Vec<Id>> {
    let (axis, info) = (node.axis(if node.opset < 13 { 1 } else { -1 })?, node.info(x));
    if node.opset >= 13 || axis == -1 || info.axis(axis).is_some_and(|axis| Some(axis + 1) == info.rank()) {
        return Ok(vec![apply(node, x, axis)]);
    }
    let (leading, trailing) =
        (node.add(ShapeOf { start: 0, end: axis as i64 }, &[x]), ShapeOf { start: axis as i64, ..ShapeOf::ALL });
    let trailing = node.add(trailing, &[x]);
    let merged = node
        .add(ReduceOperator { reduction: ReduceKind::Product, keeps_dims: true, defaults_to_all: true }, &[trailing]);
    let merged = reshaped(node, merged, &[1])?;
    let flat_shape = node.add(Concat { axis: 0 }, &[leading, merged]);
    let flat = node.add(Reshape { copies_zeros: false }, &[x, flat_shape]);
    let inputs = [apply(node, flat, -1), node.add(ShapeOf::ALL, &[x])];
    node.emit(Reshape { copies_zeros: false }, &inputs)
}
