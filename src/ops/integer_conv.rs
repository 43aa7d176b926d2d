//! The exact convolution of 8-bit codes, as the product of the input's patches and the filters.

use super::conv::{ConvGeometry, ConvSettings};
use super::matmul::integer_matmul;
use super::shape::{self, PadMode};
use super::view;
use crate::error::Result;
use crate::tensor::{DType, Scalar, Tensor, checked_numel};

/// About the codes of the patches that are gathered at once.
const BAND: usize = 1 << 21;

/// `[batch, channels, ...]` with its channels last.
fn channels_last(x: &Tensor) -> Tensor {
    let layout = x.layout();
    x.with_layout(layout.selected(1, 0).inserted(x.rank() - 1, layout.shape[1], layout.strides[1]))
}

/// For one group, and an input with a batch dim and the weight's rank. The weight's zero point is one value or one
/// for each filter. The padding is not negative, and holds the input's zero point. The int32 result has channels last.
pub fn integer_conv(
    (x, zero_point): (&Tensor, Option<&Tensor>),
    (weight, weight_zero): (&Tensor, Option<&Tensor>),
    settings: &ConvSettings,
    padding: &[[isize; 2]],
) -> Result<Tensor> {
    let (_, shape) = ConvGeometry::new(x.shape(), weight.shape(), settings, padding)?;
    if checked_numel(&shape)? == 0 || weight.numel() == 0 {
        return Tensor::zeros(DType::I32, &shape);
    }
    let (rank, filters, depth) = (padding.len(), shape[1], weight.numel() / shape[1]);
    let mut widths = vec![0, 0];
    padding.iter().rev().for_each(|sides| widths.extend_from_slice(sides));
    let zero = zero_point.map(|zero| zero.dense().map(|zero| Scalar::of_element(zero.dtype(), zero.bytes())));
    let mut patches = shape::pad(&channels_last(x), &widths, PadMode::Constant, zero.transpose()?)?;
    for dim in 0..rank {
        patches = view::unfold_dilated(
            &patches,
            dim + 1,
            weight.shape()[dim + 2],
            settings.stride[dim],
            settings.dilation[dim],
        )?;
    }
    // `[batch, ...outputs, ...taps, channels]`, as the filters are.
    let mut order: Vec<isize> = (0..patches.rank() as isize).collect();
    order[rank + 1..].rotate_left(1);
    let patches = view::permute(&patches, &order)?;
    let matrix = view::transpose(&view::reshape_to(&channels_last(weight), &[filters, depth])?, 0, 1)?.dense()?;
    let mut bands = Vec::new();
    for band in view::split(&patches, (BAND / (patches.numel() / shape[2])).max(1), 1)? {
        let rows = view::reshape_to(&band, &[shape[0], band.numel() / shape[0] / depth, depth])?;
        bands.push(integer_matmul(&rows, zero_point, &matrix, weight_zero)?);
    }
    view::reshape_to(&view::transpose(&shape::cat(&bands, 1)?, 1, 2)?, &shape)
}
