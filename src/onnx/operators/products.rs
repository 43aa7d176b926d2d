//! Products of float matrices.

use super::rules::of_rank;
use super::{Node, Table};
use crate::error::{Result, ensure};
use crate::graph::operators::{Binary, MatMul, Transpose};
use crate::graph::{Function, Id, Inputs, Rule};
use crate::onnx::node::required;
use crate::ops::einsum::Equation;
use crate::ops::{elementwise, view};
use crate::tensor::DType;

pub const OPERATORS: Table =
    &[("Einsum", einsum), ("Gemm", gemm), ("MatMul", matmul), ("com.microsoft.FusedMatMul", fused_matmul)];

fn matmul(node: &mut Node) -> Result<Vec<Id>> {
    let inputs = [node.input(0)?, node.input(1)?];
    node.emit(MatMul, &inputs)
}

fn einsum(node: &mut Node) -> Result<Vec<Id>> {
    let (equation, operands) = (Equation::parse(required("equation", node.string("equation")?)?)?, node.inputs());
    let ranks: Option<Vec<usize>> = operands.iter().map(|&operand| node.info(operand).rank()).collect();
    let rank = ranks.and_then(|ranks| equation.result_rank(&ranks).ok());
    node.function_of(&operands, of_rank(node, rank), move |inputs| {
        let operands = (0..inputs.values.len()).map(|place| inputs.like_first(place).cloned());
        Ok(equation.apply(&operands.collect::<Result<Vec<_>>>()?)?.into())
    })
}

/// `x` times a factor that is an attribute.
pub fn scaled(node: &mut Node, x: Id, factor: f32) -> Result<Id> {
    if factor == 1.0 {
        return Ok(x);
    }
    if let Some(dtype) = node.info(x).dtype.filter(|dtype| dtype.is_float()) {
        let factor = node.graph().scalar(factor.into(), dtype)?;
        return Ok(node.add(Binary::Mul, &[x, factor]));
    }
    let scale = move |inputs: &mut Inputs| {
        let x = inputs.tensor(0)?;
        Ok(elementwise::mul(&x.cast(DType::F64)?, &f64::from(factor).into())?.cast(x.dtype())?.into())
    };
    Ok(node.add(Function::new("Mul", Rule::Same, Box::new(scale)), &[x]))
}

fn gemm(node: &mut Node) -> Result<Vec<Id>> {
    let mut factors = [node.input(0)?, node.input(1)?];
    for (factor, name) in factors.iter_mut().zip(["transA", "transB"]) {
        // The order that changes nothing still refuses what is not a matrix.
        let order = if node.flag(name, false)? { [1, 0] } else { [0, 1] };
        *factor = node.add(Transpose::by(&order), &[*factor]);
    }
    let (alpha, beta, bias) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?, node.optional(2));
    let product = node.add(MatMul, &factors);
    let product = scaled(node, product, alpha)?;
    if bias == Id::ABSENT || beta == 0.0 {
        return Ok(vec![product]);
    }
    let bias = scaled(node, bias, beta)?;
    node.emit(Binary::Add, &[product, bias])
}

/// An operand of `FusedMatMul`. With `moves_batch`, its first dim is that of the rows, and the batch dims follow.
fn oriented(node: &mut Node, x: Id, transposes: bool, moves_batch: bool) -> Id {
    let order = move |rank: usize| {
        let mut order: Vec<isize> = (0..rank as isize).collect();
        if moves_batch && rank > 2 {
            order[..rank - 1].rotate_left(1);
        }
        if transposes && rank > 1 {
            order.swap(rank - 2, rank - 1);
        }
        order
    };
    if let Some(rank) = node.info(x).rank() {
        return node.add(Transpose(Some(order(rank))), &[x]);
    }
    let permute = move |inputs: &mut Inputs| {
        let x = inputs.tensor(0)?;
        ensure!(!moves_batch || x.rank() > 2, Shape, "a transposed batch needs at least 3 dims");
        Ok(view::permute(x, &order(x.rank()))?.into())
    };
    node.add(Function::new("Transpose", Rule::SameRank, Box::new(permute)), &[x])
}

fn fused_matmul(node: &mut Node) -> Result<Vec<Id>> {
    let mut factors = [node.input(0)?, node.input(1)?];
    for (factor, [matrix, batch]) in factors.iter_mut().zip([["transA", "transBatchA"], ["transB", "transBatchB"]]) {
        let (transposes, moves_batch) = (node.flag(matrix, false)?, node.flag(batch, false)?);
        *factor = oriented(node, *factor, transposes, moves_batch);
    }
    let (product, alpha) = (node.add(MatMul, &factors), node.float("alpha", 1.0)?);
    Ok(vec![scaled(node, product, alpha)?])
}
