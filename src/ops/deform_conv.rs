//! Deformable convolution: each tap reads the input at an offset of its own. `grid_sample` gathers the taps, and one
//! product for each group weighs them.

use super::conv::{ConvOptions, ConvSettings, Geometry};
use super::create::counting;
use super::elementwise::{add, mul};
use super::grid_sample::{GridPaddingMode, GridSampleMode, GridSampleOptions, grid_sample};
use super::matmul::matmul;
use super::shape::stack;
use super::view::{reshape_to, select};
use crate::error::{List, Result, ensure, fail};
use crate::tensor::{Shape, Tensor, checked_numel};

pub struct Deformation<'a> {
    /// `[batch, groups * taps * spatial dims, ...outputs]`, in pixels. The channels of a group share their offsets.
    pub offsets: &'a Tensor,
    /// A factor for each tap: `[batch, groups * taps, ...outputs]`.
    pub mask: Option<&'a Tensor>,
    pub groups: usize,
}

/// torchvision's form, in which the groups of both kinds follow from the shapes.
pub fn deform_conv2d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    offsets: &Tensor,
    mask: Option<&Tensor>,
    mut options: ConvOptions,
) -> Result<Tensor> {
    let (&[_, channels, _, _], &[_, inputs, height, width], &[_, shifts, _, _]) =
        (x.shape(), weight.shape(), offsets.shape())
    else {
        let shapes = (List(x.shape()), List(weight.shape()), List(offsets.shape()));
        fail!(Shape, "input {}, weight {} and offset {} must each have 4 dims", shapes.0, shapes.1, shapes.2);
    };
    options.groups = (channels / inputs.max(1)).max(1);
    let (settings, padding) = options.resolve(2, x.shape(), weight.shape())?;
    let groups = (shifts / 2 / height.max(1) / width.max(1)).max(1);
    deform_conv(x, weight, bias, Deformation { offsets, mask, groups }, &settings, &padding)
}

/// Over two or three spatial dims, for each of which `settings` and `padding` have an entry.
pub fn deform_conv(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    deformation: Deformation,
    settings: &ConvSettings,
    padding: &[[isize; 2]],
) -> Result<Tensor> {
    ensure!((4..=5).contains(&x.rank()), Shape, "the input must have 4 or 5 dims, not shape {}", List(x.shape()));
    settings.channels(weight.shape(), bias)?;
    let (_, shape) = Geometry::new(x.shape(), weight.shape(), settings, padding)?;
    let (Deformation { offsets, mask, groups }, dtype) = (deformation, x.dtype().promote(weight.dtype()).or_float());
    let (batch, channels, sizes, kernel, outputs) =
        (shape[0], x.shape()[1], &x.shape()[2..], &weight.shape()[2..], &shape[2..]);
    let (rank, taps, points) = (sizes.len(), checked_numel(kernel)?, checked_numel(outputs)?);
    ensure!(
        groups > 0 && channels.is_multiple_of(groups),
        Shape,
        "{channels} channels do not divide into {groups} groups"
    );
    for (name, given, per_tap) in [("offsets", Some(offsets), rank), ("mask", mask, 1)] {
        let wanted = [&[batch, groups.saturating_mul(taps).saturating_mul(per_tap)], outputs].concat();
        let given = given.map_or(&wanted[..], Tensor::shape);
        ensure!(given == wanted, Shape, "the {name} must have shape {}, not {}", List(&wanted), List(given));
    }
    let offsets = reshape_to(&offsets.cast(dtype.compute())?, &[&[batch * groups], kernel, &[rank], outputs].concat())?;
    // The grid has the last dim's coordinate first, and spans the input with -1 to 1.
    let mut coordinates = Vec::new();
    for dim in (0..rank).rev() {
        let steps = |count: usize, trailing: usize, step: usize| {
            mul(&counting(count, trailing)?.cast(dtype.compute())?, &(step as f64).into())
        };
        let in_kernel = steps(kernel[dim], 2 * rank - 1 - dim, settings.dilation[dim])?;
        let regular = add(&in_kernel, &steps(outputs[dim], rank - 1 - dim, settings.stride[dim])?.into())?;
        let centered = add(&regular, &(0.5 - padding[dim][0] as f64 - sizes[dim] as f64 / 2.0).into())?;
        let moved = add(&select(&offsets, rank as isize + 1, dim as isize)?, &centered.into())?;
        coordinates.push(mul(&moved, &(2.0 / sizes[dim] as f64).into())?);
    }
    let mut grid_shape = Shape::from_slice(&[batch * groups, taps, points, 1][..=rank]);
    grid_shape.push(rank);
    let planes = reshape_to(&x.cast(dtype.compute())?, &[&[batch * groups, channels / groups], sizes].concat())?;
    let options =
        GridSampleOptions { mode: GridSampleMode::Bilinear, padding: GridPaddingMode::Zeros, align_corners: false };
    let mut sampled = grid_sample(&planes, &reshape_to(&stack(coordinates, -1)?, &grid_shape)?, options)?;
    if let Some(mask) = mask {
        sampled = mul(&sampled, &reshape_to(mask, &[&[batch * groups, 1], &grid_shape[1..=rank]].concat())?.into())?;
    }
    let (filters, depth) = (shape[1] / settings.groups, weight.shape()[1] * taps);
    let patches = reshape_to(&sampled, &[batch, settings.groups, depth, points])?;
    let mut result =
        matmul(&reshape_to(&weight.cast(dtype.compute())?, &[settings.groups, filters, depth])?, &patches)?;
    if let Some(bias) = bias {
        result = add(&result, &reshape_to(bias, &[settings.groups, filters, 1])?.into())?;
    }
    reshape_to(&result, &shape)?.cast(dtype)
}
