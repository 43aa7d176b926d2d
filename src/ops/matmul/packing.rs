//! Puts a weight into the order that the kernels read. Storage never changes, so the result is another tensor.

use super::grid::grid;
use super::kernels::{TINY_COLS, sum_dtype};
use super::panels::FloatPanels;
use super::product_dtype;
use crate::error::Result;
use crate::quant;
use crate::tensor::{DType, Layout, Tensor};

/// A quantized weight of up to this many values is kept as floats if the integer kernels do not take it.
const MOST_DECODED: usize = 1 << 16;

/// The same view of a reordered copy of the weight's whole storage, if [`linear`](super::linear) would gain by that and
/// there is memory for it.
pub fn reordered_for_linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Option<Tensor> {
    if weight.is_quantized() {
        return reordered_codes(weight, weight.layout(), input);
    }
    let (Some(plain), &[rows, depth]) = (weight.storage_bytes(), weight.shape()) else {
        return None;
    };
    let (dtype, layout) = (weight.dtype(), weight.layout());
    let stored = plain.len() / dtype.width();
    // A slice qualifies if it is a good part of its storage, as in a fused projection.
    let is_worthwhile = suits_panels(rows, depth) && stored / 4 <= rows * depth && layout.is_contiguous();
    let is_aligned = || stored.is_multiple_of(depth) && layout.offset.is_multiple_of(depth * FloatPanels::lanes(dtype));
    let sums_alike = sum_dtype(product_dtype(input, weight, bias).ok()?).width() == sum_dtype(dtype).width();
    if !(is_worthwhile && is_aligned() && sums_alike && input.shape().last() == Some(&depth)) {
        return None;
    }
    let whole = FloatPanels::pack(&weight.with_layout(Layout::contiguous(&[stored / depth, depth]))).ok()??;
    Some(whole.with_layout(layout.clone()))
}

/// Like [`reordered_for_linear`], for an operand of [`matmul`](super::matmul). Only packed codes are reordered.
pub fn reordered_for_matmul(operand: &Tensor, other: &Tensor, is_right: bool) -> Option<Tensor> {
    let last = operand.rank().checked_sub(1).filter(|_| operand.is_quantized())?;
    let rows_first = operand.layout().transposed(last - usize::from(is_right && last > 0), last);
    reordered_codes(operand, &rows_first, other)
}

/// Reorders a quantized weight into panels, if the product can use them. `rows` is its layout with the summed dim last.
fn reordered_codes(weight: &Tensor, rows: &Layout, input: &Tensor) -> Option<Tensor> {
    let row_len = weight.encoding::<quant::Packed>()?.geometry.row_len;
    let mut dims = rows.dims().rev();
    let is_whole_rows = dims.next() == Some((row_len, 1))
        && dims.next().is_none_or(|(count, stride)| count == 1 || stride == row_len as isize)
        && rows.offset.is_multiple_of(row_len);
    let suits = is_whole_rows && !input.is_quantized() && input.dtype().promote(DType::F32) == DType::F32;
    suits.then(|| quant::panels::reordered(weight))?
}

fn suits_panels(rows: usize, depth: usize) -> bool {
    rows > TINY_COLS && depth > 1
}

/// Packs any view of `[outputs, inputs]` floats into the best order for products in float32. A weight that has that
/// order already is not copied.
pub fn pack_weight(weight: &Tensor) -> Result<Tensor> {
    let &[rows, depth] = weight.shape() else { unreachable!("a weight is a matrix") };
    if is_packed(weight) {
        return Ok(weight.clone());
    }
    if weight.is_quantized() {
        let is_whole = |geometry: &quant::Geometry| geometry.numel() == weight.numel() && geometry.row_len == depth;
        let own = match quant::geometry(weight) {
            Some(geometry) if !is_whole(geometry) || !weight.layout().is_contiguous() => {
                quant::repack(weight, weight.shape())?
            }
            _ => weight.clone(),
        };
        let own =
            Some(&own).filter(|own| own.layout().is_contiguous()).and_then(quant::panels::reordered).unwrap_or(own);
        if is_packed(&own) || own.numel() > MOST_DECODED {
            return Ok(own);
        }
    }
    let dtype = if weight.dtype().is_half() { weight.dtype() } else { DType::F32 };
    let is_plain = weight.dtype() == dtype && weight.storage_bytes().is_some();
    let plain = if is_plain { weight.clone() } else { weight.dense_as(dtype)? };
    let panels = if suits_panels(rows, depth) { FloatPanels::pack(&plain)? } else { None };
    panels.map_or_else(|| plain.copy_as(dtype, Layout::contiguous(&[rows, depth])), Ok)
}

/// Whether the kernels read a matrix `[outputs, inputs]` as panels.
pub fn is_packed(weight: &Tensor) -> bool {
    let serves = |panels: &FloatPanels| panels.serve(grid(weight.layout()).transposed(), weight.shape()[1], DType::F32);
    super::packed::stored_rows(weight).is_some() || weight.encoding::<FloatPanels>().is_some_and(serves)
}
