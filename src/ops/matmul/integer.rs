//! Exact int32 products of 8-bit integers that have zero points.
//!
//! With its zero point subtracted, each value fits 16 bits. Two neighbours along the depth then make one 32-bit word,
//! and the usual tiles multiply such words with a dot product instruction.

use super::kernels::{GemmBlock, INT16_PAIR_TILES, PANEL_BYTES};
use super::tensors::Shapes;
use crate::error::{List, Result, ensure, fail};
use crate::ops::elementwise::sub;
use crate::parallel::{self, Disjoint};
use crate::simd::*;
use crate::tensor::{Buffer, DType, Layout, Tensor};

/// The columns of a panel.
const LANES: usize = PANEL_BYTES / 4;
/// The rows of `a` in a block. `BLOCK_BYTES` is roughly the size of a block of `b`, which stays in the L2 cache.
const ROW_STEP: usize = 60;
const BLOCK_BYTES: usize = 128 << 10;

/// `(a - a_zero) . (b - b_zero)`, with the broadcasting of [`matmul`](super::matmul). A zero point is one value, one for
/// each row of `a` or column of `b`, or has its operand's rank and 1 for the dim that is summed.
pub fn integer_matmul(a: &Tensor, a_zero: Option<&Tensor>, b: &Tensor, b_zero: Option<&Tensor>) -> Result<Tensor> {
    super::tensors::check_depths(a, b)?;
    let (a, b) = (centered(a, a_zero, true)?.dense()?, centered(b, b_zero, false)?.dense()?);
    let Shapes { left, right, full, result } = Shapes::of(&a, &b, b.layout())?;
    let (rank, depth) = (full.len(), a.shape()[a.rank() - 1]);
    if depth == 0 || result.contains(&0) {
        return Tensor::zeros(DType::I32, &result);
    }
    let (rows, cols, words) = (full[rank - 2], full[rank - 1], depth.div_ceil(2));
    let mut out = Tensor::uninit(DType::I32, &result)?;
    let mut panels = Buffer::<[i16; 2 * LANES]>::uninit(cols.div_ceil(LANES) * words)?;
    // With an odd depth, a row's last word includes the first value of the next row. That is multiplied by zero, but
    // the last row needs one more element to read.
    let mut padded = Buffer::<i16>::uninit(a.numel() + 1)?;
    padded[..a.numel()].copy_from_slice(a.values());
    let starts = |layout: &Layout| layout.selected(rank - 1, 0).selected(rank - 2, 0);
    let (left, right, mut packed) = (starts(&left), starts(&right), None);
    for (index, out) in out.values_mut().chunks_exact_mut(rows * cols).enumerate() {
        let start = right.offset_of(index) - right.offset;
        if packed.replace(start) != Some(start) {
            pack(&b.values()[start..][..depth * cols], cols, &mut panels);
        }
        multiply(&padded[left.offset_of(index) - left.offset..][..rows * depth + 1], depth, &panels, cols, out);
    }
    Ok(out)
}

/// Puts each two rows of `b` side by side, a panel of columns at a time.
fn pack(b: &[i16], cols: usize, panels: &mut [[i16; 2 * LANES]]) {
    let words = panels.len() / cols.div_ceil(LANES);
    // Columns past the last are arbitrary, and their sums are dropped.
    #[inline(always)]
    fn vector(b: &[i16], at: usize) -> I16 {
        match b.get(at..).unwrap_or_default() {
            rest if rest.len() >= LANES => load(rest),
            rest => I16::from_fn(TOKEN, |lane| rest.get(lane).copied().unwrap_or(0)),
        }
    }
    parallel::rows(panels, words, 2 * LANES * words, &|first, panels| {
        for (number, panel) in (first..).zip(panels.chunks_exact_mut(words)) {
            for (word, step) in panel.iter_mut().enumerate() {
                let at = 2 * word * cols + number * LANES;
                let (low, high) = vector(b, at).interleave(vector(b, at + cols));
                store(step, low);
                store(&mut step[LANES..], high);
            }
        }
    });
}

#[expect(unsafe_code)]
fn multiply(a: &[i16], depth: usize, panels: &[[i16; 2 * LANES]], cols: usize, out: &mut [i32]) {
    let (rows, words) = (out.len() / cols, depth.div_ceil(2));
    let col_step = (BLOCK_BYTES / 4 / words).max(1).next_multiple_of(LANES);
    let (row_blocks, out) = (rows.div_ceil(ROW_STEP), Disjoint::new(out));
    let cost = (rows.min(ROW_STEP) * cols.min(col_step)).saturating_mul(words) / 2;
    parallel::ranges(row_blocks * cols.div_ceil(col_step), cost, &|blocks| {
        for number in blocks {
            let (row, col) = (number % row_blocks * ROW_STEP, number / row_blocks * col_step);
            let block = GemmBlock {
                a: a[row * depth..].as_ptr().cast(),
                a_stride: 2 * depth as isize,
                b: panels[col / LANES * words..].as_ptr().cast(),
                b_stride: PANEL_BYTES as isize,
                panel_stride: words * PANEL_BYTES,
                c: out.as_ptr().wrapping_add(row * cols + col).cast(),
                c_stride: 4 * cols,
                rows: ROW_STEP.min(rows - row),
                cols: col_step.min(cols - col),
                depth: words,
                ..GemmBlock::EMPTY
            };
            // SAFETY: the block lies within the three matrices, and no other has its part of `out`.
            unsafe { INT16_PAIR_TILES.multiply(&block) };
        }
    });
}

/// An operand less its zero point, as int16.
fn centered(codes: &Tensor, zero: Option<&Tensor>, is_left: bool) -> Result<Tensor> {
    for tensor in [codes, zero.unwrap_or(codes)] {
        let dtype = tensor.dtype_name();
        ensure!(matches!(tensor.dtype(), DType::I8 | DType::U8), Dtype, "takes int8 and uint8, not {dtype}");
    }
    let Some(zero) = zero else {
        return codes.cast(DType::I16);
    };
    let layout = match zero.rank() {
        _ if zero.numel() == 1 => zero.layout().reshaped(&[]),
        1 if is_left => Some(zero.layout().inserted(1, 1, 0)),
        _ => Some(zero.layout().clone()),
    };
    let summed = codes.rank().saturating_sub(if is_left { 1 } else { 2 });
    let layout = layout.and_then(|layout| layout.broadcast_to(codes.shape()).ok());
    let Some(layout) =
        layout.filter(|layout| layout.dims().nth(summed).is_none_or(|(size, step)| size < 2 || step == 0))
    else {
        fail!(
            Shape,
            "zero points of shape {} do not fit {}; give one, or one for each {}",
            List(zero.shape()),
            List(codes.shape()),
            if is_left { "row" } else { "column" }
        );
    };
    sub(&codes.cast(DType::I16)?, &zero.with_layout(layout).into())
}
