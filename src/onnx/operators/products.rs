//! Products of float matrices.

use super::rules::{of_rank, require_shape, sizes_of};
use super::{Node, OperatorTable};
use crate::error::{Result, ensure};
use crate::graph::operators::{Binary, MatMul, Transpose};
use crate::graph::{Function, Id, Inputs, Rule};
use crate::onnx::node::required;
use crate::ops::einsum::Equation;
use crate::ops::index::{self, NegativeIndices};
use crate::ops::linalg::{self, NonFinite};
use crate::ops::{elementwise, shape, sort, view};
use crate::tensor::{DType, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("Det", det),
    ("Einsum", einsum),
    ("Gemm", gemm),
    ("GroupedMatMul", grouped_matmul),
    ("MatMul", matmul),
    ("com.microsoft.FusedMatMul", fused_matmul),
];

fn matmul(node: &mut Node) -> Result<Vec<Id>> {
    let inputs = [node.input(0)?, node.input(1)?];
    node.emit(MatMul, &inputs)
}

fn einsum(node: &mut Node) -> Result<Vec<Id>> {
    let (equation, operands) = (Equation::parse(required("equation", node.string("equation")?)?)?, node.inputs());
    let ranks: Option<Vec<usize>> = operands.iter().map(|&operand| node.info(operand).rank()).collect();
    let rank = ranks.and_then(|ranks| equation.result_rank(&ranks).ok());
    node.function_of(&operands, of_rank(node, rank), move |inputs| {
        let operands = (0..inputs.values.len()).map(|index| inputs.like_first(index).cloned());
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
        // The identity permutation is not skipped, as it refuses an operand that is not a matrix.
        let order = if node.flag(name, false)? { [1, 0] } else { [0, 1] };
        *factor = match (name, node.opset) {
            ("transA", 29..) => oriented(node, *factor, order == [1, 0], false),
            _ => node.add(Transpose::by(&order), &[*factor]),
        };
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

/// An operand of any rank. With `moves_batch`, its first dim is that of the rows, and the batch dims follow.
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

fn det(node: &mut Node) -> Result<Vec<Id>> {
    let rank = node.input_info(0).rank().and_then(|rank| rank.checked_sub(2));
    node.function(1, of_rank(node, rank), |inputs| Ok(linalg::det(inputs.floats(0)?, NonFinite::Allow)?.into()))
}

/// Each row times the matrices of the groups that it selects. All rows of one group are multiplied together.
fn grouped_matmul(node: &mut Node) -> Result<Vec<Id>> {
    let is_transposed = node.flag("transB", false)?;
    node.function(4, of_rank(node, Some(3)), move |inputs| {
        let (x, weights, groups) = (inputs.floats(0)?, inputs.like_first(1)?, inputs.integers(2)?);
        let weights = if is_transposed { view::transpose(weights, -1, -2)? } else { weights.clone() };
        let ([count, depth, cols], [rows, choices]) =
            (sizes_of("the weights", &weights)?, sizes_of("the indices", groups)?);
        require_shape("the input", x, &[rows, depth])?;
        let groups = view::flatten(&index::positions(groups, weights.shape(), 0, NegativeIndices::Refused)?, 0, -1)?;
        let [sorted, order] = sort::sort(&groups, 0, false)?;
        let sources = elementwise::divide(&order, &(choices.max(1) as f64).into(), elementwise::Division::Floor)?;
        let (mut products, mut start) = (vec![Tensor::zeros(x.dtype(), &[0, cols])?], 0);
        for run in sorted.dense()?.values::<i32>().chunk_by(|a, b| a == b) {
            let rows = index::index_select(x, 0, &sources.with_layout(sources.layout().narrowed(0, start, run.len())))?;
            products.push(crate::ops::matmul::matmul(&rows, &view::select(&weights, 0, run[0] as isize)?)?);
            start += run.len();
        }
        let mut result = index::index_select(&shape::cat(&products, 0)?, 0, &sort::argsort(&order, 0, false)?)?;
        if let Some(bias) = inputs.optional(3)? {
            require_shape("the bias", bias, &[count, cols])?;
            result = Binary::Add.apply(&result, &index::index_select(bias, 0, &groups)?)?;
        }
        Ok(view::reshape_to(&result, &[rows, choices, cols])?.into())
    })
}
