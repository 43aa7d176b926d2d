//! Convolutions.

use crate::bindings::macros::{operators, typescript};
use crate::bindings::{Arg, Kind, Sizes, Value};
use crate::error::Result;
use crate::nn::Conv;
use crate::ops::conv::{ConvOptions, Padding};
use crate::tensor::Tensor;

/// `None` is "same".
struct ConvPadding(Option<Sizes>);

typescript!(
    "/** Zeros on both sides of each spatial dim; \"valid\" is none, and \"same\" keeps the size. */
export type ConvPadding = number | readonly number[] | \"same\" | \"valid\";"
);

impl From<Sizes> for ConvPadding {
    fn from(sizes: Sizes) -> Self {
        Self(Some(sizes))
    }
}

impl Arg for ConvPadding {
    fn read(value: &Value) -> Result<Self> {
        if value.kind != Kind::String {
            return Sizes::read(value).map(Self::from);
        }
        Ok(Self((value.choice(&["same", "valid"])? == 1).then(|| Sizes([0][..].into()))))
    }
}

/// The input, the weight and the bias.
type Operands = (Tensor, Tensor, Option<Tensor>);

#[inline(never)]
fn convolve(
    rank: usize,
    (x, weight, bias): Operands,
    [stride, dilation]: [Option<Sizes>; 2],
    padding: Option<ConvPadding>,
    groups: usize,
    output_padding: Option<Option<Sizes>>,
) -> Result<Tensor> {
    let options = ConvOptions {
        stride: stride.as_deref().unwrap_or(&[1]),
        padding: match &padding {
            None => Padding::Sizes(&[0]),
            Some(ConvPadding(sizes)) => sizes.as_deref().map_or(Padding::Same, Padding::Sizes),
        },
        dilation: dilation.as_deref().unwrap_or(&[1]),
        groups,
        output_padding: output_padding.as_ref().map(|sizes| sizes.as_deref().unwrap_or(&[0])),
    };
    let (settings, padding) = options.resolve(rank, x.shape(), weight.shape())?;
    Conv::unpacked(&weight, bias.as_ref(), settings)?.forward(&x, &padding, None, None)
}

operators! {
    /// Convolves `[batch, inChannels, length]` (the batch is optional) with a `weight` of
    /// `[outChannels, inChannels / groups, kernel]`.
    method conv1d(
        x: Tensor, weight: Tensor;
        bias: Option<Tensor>, stride: Option<Sizes>, padding: Option<ConvPadding>, dilation: Option<Sizes>, groups: usize = 1
    ) -> Tensor {
        convolve(1, (x, weight, bias), [stride, dilation], padding, groups, None)
    }

    /// Convolves `[batch, inChannels, height, width]` (the batch is optional) with a `weight` of
    /// `[outChannels, inChannels / groups, kernelHeight, kernelWidth]`.
    method conv2d(
        x: Tensor, weight: Tensor;
        bias: Option<Tensor>, stride: Option<Sizes>, padding: Option<ConvPadding>, dilation: Option<Sizes>, groups: usize = 1
    ) -> Tensor {
        convolve(2, (x, weight, bias), [stride, dilation], padding, groups, None)
    }

    /// Convolves `[batch, inChannels, depth, height, width]` (the batch is optional) with a `weight` of
    /// `[outChannels, inChannels / groups, kernelDepth, kernelHeight, kernelWidth]`.
    method conv3d(
        x: Tensor, weight: Tensor;
        bias: Option<Tensor>, stride: Option<Sizes>, padding: Option<ConvPadding>, dilation: Option<Sizes>, groups: usize = 1
    ) -> Tensor {
        convolve(3, (x, weight, bias), [stride, dilation], padding, groups, None)
    }

    /// The transpose of `conv1d`, with a `weight` of `[inChannels, outChannels / groups, kernel]`.
    method conv_transpose1d(
        x: Tensor, weight: Tensor;
        bias: Option<Tensor>, stride: Option<Sizes>, padding: Option<Sizes>, output_padding: Option<Sizes>,
        dilation: Option<Sizes>, groups: usize = 1
    ) -> Tensor {
        convolve(1, (x, weight, bias), [stride, dilation], padding.map(ConvPadding::from), groups, Some(output_padding))
    }

    /// The transpose of `conv2d`, with a `weight` of `[inChannels, outChannels / groups, kernelHeight, kernelWidth]`.
    method conv_transpose2d(
        x: Tensor, weight: Tensor;
        bias: Option<Tensor>, stride: Option<Sizes>, padding: Option<Sizes>, output_padding: Option<Sizes>,
        dilation: Option<Sizes>, groups: usize = 1
    ) -> Tensor {
        convolve(2, (x, weight, bias), [stride, dilation], padding.map(ConvPadding::from), groups, Some(output_padding))
    }

    /// The transpose of `conv3d`, with a `weight` of `[inChannels, outChannels / groups, kernelDepth, kernelHeight, kernelWidth]`.
    method conv_transpose3d(
        x: Tensor, weight: Tensor;
        bias: Option<Tensor>, stride: Option<Sizes>, padding: Option<Sizes>, output_padding: Option<Sizes>,
        dilation: Option<Sizes>, groups: usize = 1
    ) -> Tensor {
        convolve(3, (x, weight, bias), [stride, dilation], padding.map(ConvPadding::from), groups, Some(output_padding))
    }
}
