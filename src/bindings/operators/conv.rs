//! Convolutions, and choosing among the boxes that a detector finds.

use crate::bindings::macros::{operators, typescript};
use crate::bindings::{Arg, ArgKind, RawArg, Sizes};
use crate::error::Result;
use crate::nn::Conv;
use crate::ops::conv::{ConvOptions, Padding};
use crate::ops::{deform_conv, nms};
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
    fn read(value: &RawArg) -> Result<Self> {
        if value.kind != ArgKind::String {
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

    /// `conv2d` in which each tap reads the input at an offset of its own, as in torchvision. `offset` is
    /// `[batch, offsetGroups * taps * 2, outHeight, outWidth]`, with each tap's shift down and then right, in pixels. `mask`
    /// has a factor for each tap. The groups follow from the shapes.
    method deform_conv2d(
        x: Tensor, weight: Tensor, offset: Tensor;
        mask: Option<Tensor>, bias: Option<Tensor>, stride: Option<Sizes>, padding: Option<Sizes>, dilation: Option<Sizes>
    ) -> Tensor {
        let options = ConvOptions {
            stride: stride.as_deref().unwrap_or(&[1]),
            padding: Padding::Sizes(padding.as_deref().unwrap_or(&[0])),
            dilation: dilation.as_deref().unwrap_or(&[1]),
            groups: 1,
            output_padding: None,
        };
        deform_conv::deform_conv2d(&x, &weight, bias.as_ref(), &offset, mask.as_ref(), options)
    }

    /// Non-maximum suppression, as in torchvision: the `int64` positions of the boxes to keep, best score first. `boxes` is
    /// `[count, 4]`, each as `[x1, y1, x2, y2]`. A box is dropped if its intersection with a better one that is kept is over
    /// `threshold` of their union.
    function nms(boxes: Tensor, scores: Tensor, threshold: f64) -> Tensor {
        nms::nms(&boxes, &scores, threshold, usize::MAX)
    }
}
