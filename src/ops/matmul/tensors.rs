//! `matmul` and `linear`: shapes, dtypes and broadcasting.

use super::grid::grid;
use super::kernels::{TINY_COLS, sum_dtype};
use super::operand::{MatrixOperand, OperandSource};
use super::panels::FloatPanels;
use super::product::{MatrixProduct, Start};
use super::{LinearTarget, Matrix, packed};
use crate::error::{List, Result, ensure, error};
use crate::ops::epilogue::Epilogue;
use crate::tensor::copy::Grid;
use crate::tensor::{Axis, DType, Layout, Shape, Tensor, advance, broadcast_shapes, concat_shapes, merged_axes};
use bytemuck::{cast_slice, cast_slice_mut};

/// The dtype that the operands of a product promote to.
pub fn product_dtype(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<DType> {
    let dtype = a.dtype().promote(b.dtype()).promote(bias.unwrap_or(a).dtype());
    ensure!(
        dtype != DType::Bool,
        Dtype,
        "takes integer, float and quantized dtypes, not bool; convert with to(\"int32\")"
    );
    Ok(dtype)
}

pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    check_depths(a, b)?;
    multiply(a, b, b.layout(), None)
}

pub(super) fn check_depths(a: &Tensor, b: &Tensor) -> Result<()> {
    let (left, right) = (List(a.shape()), List(b.shape()));
    ensure!(
        a.rank() > 0 && b.rank() > 0,
        Shape,
        "needs at least 1 dim on each side, not shapes {left} and {right}; use mul() for a scalar"
    );
    let (depth, other_depth) = (a.shape()[a.rank() - 1], b.shape()[b.rank().saturating_sub(2)]);
    ensure!(
        depth == other_depth,
        Shape,
        "shapes {left} and {right} cannot be multiplied: {depth} columns do not match {other_depth} rows; transpose or reshape one"
    );
    Ok(())
}

/// `input . weight^T + bias`. It is fastest with a weight that has been [reordered](super::reordered_for_linear).
pub fn linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    ensure!(
        matches!(weight.rank(), 1 | 2) && input.shape().last() == weight.shape().last(),
        Shape,
        "input {} does not fit weight {}; expected [..., inFeatures] and [outFeatures, inFeatures]",
        List(input.shape()),
        List(weight.shape())
    );
    multiply(input, weight, &weight.layout().transposed(0, weight.rank() - 1), bias)
}

/// [`linear`] on slices, for several weights and one `input` of `[rows, depth]`.
pub fn linear_into(input: &[f32], targets: &mut [LinearTarget]) -> Result<()> {
    if targets.len() > 1 && packed::multiply(input, targets)? {
        return Ok(());
    }
    for target in targets {
        if target.out.is_empty() || packed::multiply(input, std::slice::from_mut(target))? {
            continue;
        }
        let LinearTarget { weight, bias, epilogue, out } = target;
        let (dtype, cols, depth) = (DType::F32, weight.shape()[0], weight.shape()[1]);
        let rows = out.len() / cols;
        assert!(input.len() as u64 >= rows as u64 * depth as u64);
        let a = Matrix::new(input, rows, depth).operand();
        let b = right_operand(weight, grid(weight.layout()).transposed(), depth, dtype, &[]);
        let start = bias.map_or(Start::Zero, |bias| Start::Bias(cast_slice(bias), Grid::dense(0)));
        let product = MatrixProduct { dtype, rows, cols, depth, a, b, start, batch: &[], out_stride: cols };
        product.run_then(cast_slice_mut(out), true, *epilogue)?;
    }
    Ok(())
}

fn right_operand<'a>(tensor: &'a Tensor, grid: Grid, depth: usize, dtype: DType, batch: &[Axis]) -> MatrixOperand<'a> {
    let serve = |panels: &&FloatPanels| {
        panels.serve(grid, depth, dtype) && batch.iter().all(|axis| panels.is_panel_step(axis.strides[1]))
    };
    MatrixOperand {
        source: tensor
            .encoding::<FloatPanels>()
            .filter(serve)
            .map_or(OperandSource::of(tensor, dtype), OperandSource::Panels),
        grid,
    }
}

/// The operands as matrices under the same batch dims, and the shape of their product.
pub(super) struct Shapes {
    pub left: Layout,
    pub right: Layout,
    /// The product's shape with both matrix dims. `result` lacks the dim of a 1-d operand.
    pub full: Shape,
    pub result: Shape,
}

impl Shapes {
    pub fn of(a: &Tensor, b: &Tensor, b_layout: &Layout) -> Result<Self> {
        let mut left = if a.rank() == 1 { a.layout().inserted(0, 1, 0) } else { a.layout().clone() };
        let mut right = if b.rank() == 1 { b_layout.inserted(1, 1, 0) } else { b_layout.clone() };
        let (rows, cols) = (left.shape[left.rank() - 2], right.shape[right.rank() - 1]);
        let mut shape =
            broadcast_shapes(&left.shape[..left.rank() - 2], &right.shape[..right.rank() - 2]).map_err(|_| {
                let (left, right) = (List(a.shape()), List(b.shape()));
                error!(
                    Shape,
                    "the batch dims of {left} and {right} do not broadcast; all but the last two must match or be 1"
                )
            })?;
        let batch_rank = shape.len();
        for layout in [&mut left, &mut right] {
            if batch_rank > 0 {
                let whole = concat_shapes(&shape, &layout.shape[layout.rank() - 2..]);
                *layout = layout.broadcast_to(&whole)?;
            }
        }
        let mut result_shape = shape.clone();
        for (operand, size) in [(a, rows), (b, cols)] {
            shape.push(size);
            if operand.rank() > 1 {
                result_shape.push(size);
            }
        }
        Ok(Self { left, right, full: shape, result: result_shape })
    }
}

/// `a . b + bias`, with `b`'s storage under `b_layout`. The depths agree.
fn multiply(a: &Tensor, b: &Tensor, b_layout: &Layout, bias: Option<&Tensor>) -> Result<Tensor> {
    let result_dtype = product_dtype(a, b, bias)?;
    let dtype = sum_dtype(result_dtype);
    let Shapes { left, right, full: mut shape, result: result_shape } = Shapes::of(a, b, b_layout)?;
    let batch_rank = shape.len() - 2;
    let (rows, cols) = (shape[batch_rank], shape[batch_rank + 1]);

    let mut out = Tensor::uninit(result_dtype, &result_shape)?;
    let bias = match bias {
        Some(bias) => Some(spread_bias(bias, dtype, &result_shape, &shape)?),
        None => None,
    };
    // Packed codes, panels and column-major matrices are all fastest as the right operand. If `a` is one, compute
    // `(b^T . a^T)^T`.
    let thin = cols <= TINY_COLS
        && rows > 16
        && (a.encoding::<FloatPanels>().is_some() || grid(&left).col_stride != 1 && grid(&left).row_stride == 1);
    if out.numel() == 0 {
        return Ok(out);
    }
    if bias.is_none() && !b.is_quantized() && (a.is_quantized() || thin) {
        let flip = |layout: &Layout| layout.transposed(batch_rank, batch_rank + 1);
        shape.swap(batch_rank, batch_rank + 1);
        let flipped = Layout::contiguous(&shape);
        multiply_into(b, &flip(&right), a, &flip(&left), None, &flipped, &mut out)?;
        out = out.with_layout(flip(&flipped)).dense()?.with_layout(Layout::contiguous(&result_shape));
    } else {
        multiply_into(a, &left, b, &right, bias.as_ref(), &Layout::contiguous(&shape), &mut out)?;
    }
    Ok(out)
}

/// The bias in `dtype`, broadcast to the result and viewed in the `shape` that keeps both matrix dims.
fn spread_bias(bias: &Tensor, dtype: DType, result_shape: &[usize], shape: &[usize]) -> Result<Tensor> {
    let dense = bias.dense_as(dtype)?;
    let layout = dense.layout().broadcast_to(result_shape).ok().and_then(|layout| layout.reshaped(shape));
    let (bias, result) = (List(bias.shape()), List(result_shape));
    Ok(dense.with_layout(layout.ok_or_else(|| {
        error!(Shape, "bias {bias} does not broadcast to the result {result}; expected [outFeatures]")
    })?))
}

/// All layouts have the same batch dims.
fn multiply_into(
    a: &Tensor,
    left: &Layout,
    b: &Tensor,
    right: &Layout,
    bias: Option<&Tensor>,
    target: &Layout,
    out: &mut Tensor,
) -> Result<()> {
    let (dtype, batch_rank) = (sum_dtype(out.dtype()), target.rank() - 2);
    let (mut rows, cols, depth) = (target.shape[batch_rank], target.shape[batch_rank + 1], left.shape[batch_rank + 1]);
    let bias_layout = bias.map_or(target, Tensor::layout);
    let (mut a_grid, mut bias_grid) = (grid(left), grid(bias_layout));
    let batch_dims: Shape = (0..batch_rank).collect();
    let mut batch = merged_axes(&[left, right, target, bias_layout], &batch_dims);
    // Matrices that share their right operand and follow each other evenly are one taller matrix.
    if let Some(&Axis { size, strides: [a_step, 0, _, bias_step] }) = batch.last() {
        if rows == 1 {
            (a_grid.row_stride, bias_grid.row_stride) = (a_step, bias_step);
        }
        if (a_step, bias_step)
            == (a_grid.row_stride.wrapping_mul(rows as isize), bias_grid.row_stride.wrapping_mul(rows as isize))
        {
            rows *= size;
            batch.pop();
        }
    }
    let start = bias.and_then(Tensor::storage_bytes).map_or(Start::Zero, |bytes| Start::Bias(bytes, bias_grid));
    let product = MatrixProduct {
        dtype,
        rows,
        cols,
        depth,
        a: MatrixOperand { source: OperandSource::of(a, dtype), grid: a_grid },
        b: right_operand(b, grid(right), depth, dtype, &batch),
        start,
        batch: &batch,
        out_stride: cols,
    };
    // Two quantized operands are both decoded a block at a time, as neither may be copied whole.
    if b.is_quantized()
        && !a.is_quantized()
        && out.dtype() == DType::F32
        && multiply_packed(&product, a, b, out.values_mut())?
    {
        return Ok(());
    }
    product.run_into(out)
}

/// Runs the product on the integer kernels, if they take the weight and the bias.
fn multiply_packed(product: &MatrixProduct, input: &Tensor, weight: &Tensor, out: &mut [f32]) -> Result<bool> {
    let MatrixProduct { rows, cols, depth, a, b, batch, .. } = *product;
    let bias = match product.start {
        Start::Bias(_, grid)
            if grid.col_stride != 1
                || (rows > 1 && grid.row_stride != 0)
                || batch.iter().any(|axis| axis.strides[3] != 0) =>
        {
            return Ok(false);
        }
        Start::Bias(bytes, grid) => Some(&cast_slice(bytes)[grid.offset..][..cols]),
        _ => None,
    };
    let view = |tensor: &Tensor, grid: Grid, offset: usize, rows: usize| {
        let (shape, strides) = ([rows, depth][..].into(), [grid.row_stride, grid.col_stride][..].into());
        tensor.with_layout(Layout { shape, strides, offset })
    };
    for (step, out) in out.chunks_exact_mut(rows * cols).enumerate() {
        let mut offsets = [a.grid.offset, b.grid.offset];
        advance(batch, step, &mut offsets);
        let input = view(input, a.grid, offsets[0], rows).dense_as(DType::F32)?;
        let weight = &view(weight, b.grid.transposed(), offsets[1], cols);
        if !packed::multiply(input.values(), &mut [LinearTarget { weight, bias, epilogue: Epilogue::default(), out }])?
        {
            return Ok(false);
        }
    }
    Ok(true)
}
