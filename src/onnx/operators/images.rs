//! Moving pixels: between space and channels, along a grid, and out of columns.

use super::convolution::WindowAttributes;
use super::padding::padded_along;
use super::rules::{of_rank, require_rank, require_shape, sizes_of};
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure};
use crate::graph::{Dim, Id, Rule};
use crate::ops::create::counting;
use crate::ops::deform_conv::{Deformation, deform_conv};
use crate::ops::grid_sample::{self, GridPaddingMode, GridSampleMode, GridSampleOptions};
use crate::ops::{elementwise, index, view};
use crate::tensor::{DType, Layout, Scalar, Shape, Tensor, checked_numel};

pub const OPERATORS: OperatorTable = &[
    ("AffineGrid", affine_grid),
    ("Col2Im", col2im),
    ("DeformConv", deformable),
    ("DepthToSpace", |node| shuffle_blocks(node, true)),
    ("GridSample", grid_sample),
    ("SpaceToDepth", |node| shuffle_blocks(node, false)),
];

fn shuffle_blocks(node: &mut Node, to_space: bool) -> Result<Vec<Id>> {
    let (side, blocks_first) = (node.size("blocksize", None)?, node.choice("mode", &[("DCR", true), ("CRD", false)])?);
    ensure!((1..1 << 15).contains(&side), Format, "blocksize cannot be {side}");
    let resized = move |dim: usize, size: i64| match (dim, to_space, side as i64) {
        (0, ..) => size,
        (1, true, side) => size / (side * side),
        (1, false, side) => size.saturating_mul(side * side),
        (_, true, side) => size.saturating_mul(side),
        (_, false, side) => size / side,
    };
    let mut info = node.input_info(0);
    for (dim, size) in info.shape.iter_mut().flatten().enumerate().skip(1) {
        *size = size.fixed().map_or(Dim::UNKNOWN, |size| Dim::Fixed(resized(dim, size)));
    }
    node.function(1, Rule::Known(vec![info]), move |inputs| {
        let x = inputs.tensor(0)?;
        let given: [usize; 4] = sizes_of("the input", x)?;
        let shape: [usize; 4] =
            std::array::from_fn(|dim| resized(dim, given[dim] as i64).min(i32::MAX.into()) as usize);
        let ([batch, deep_channels, height, width], [_, channels, wide_height, wide_width]) =
            if to_space { (given, shape) } else { (shape, given) };
        checked_numel(&shape)?;
        let divides = (channels * side * side, height * side, width * side) == (deep_channels, wide_height, wide_width);
        ensure!(divides, Shape, "shape {} does not divide into blocks of {side} by {side}", List(&given));
        let (cut, order) = match (to_space, blocks_first) {
            (true, true) => ([batch, side, side, channels, height, width], [0, 3, 4, 1, 5, 2]),
            (true, false) => ([batch, channels, side, side, height, width], [0, 1, 4, 2, 5, 3]),
            (false, true) => ([batch, channels, height, side, width, side], [0, 3, 5, 1, 2, 4]),
            (false, false) => ([batch, channels, height, side, width, side], [0, 1, 3, 5, 2, 4]),
        };
        Ok(view::reshape_to(&view::permute(&view::reshape_to(x, &cut)?, &order)?, &shape)?.into())
    })
}

fn grid_sample(node: &mut Node) -> Result<Vec<Id>> {
    use {GridPaddingMode::*, GridSampleMode::*};
    let modes =
        [("linear", Bilinear), ("bilinear", Bilinear), ("nearest", Nearest), ("cubic", Bicubic), ("bicubic", Bicubic)];
    let options = GridSampleOptions {
        mode: node.choice("mode", &modes)?,
        padding: node.choice("padding_mode", &[("zeros", Zeros), ("border", Border), ("reflection", Reflection)])?,
        align_corners: node.flag("align_corners", false)?,
    };
    let (rank, most) =
        (node.input_info(0).rank().unwrap_or(0).saturating_sub(2), if options.mode == Bicubic { 2 } else { 3 });
    ensure!(rank <= most, Format, "this mode is not supported over {rank} spatial dims");
    node.function(2, Rule::SameRank, move |inputs| {
        let (x, grid) = (inputs.tensor(0)?, inputs.floats(1)?);
        if (x.rank(), grid.rank()) != (3, 3) {
            return Ok(grid_sample::grid_sample(x, grid, options)?.cast(x.dtype())?.into());
        }
        // One spatial dim is sampled as an image of one row, whose center is at y = 0.
        let grid = view::unsqueeze(&padded_along(grid, 2, [0, 1], Scalar::Bool(false))?, 1)?;
        let row = grid_sample::grid_sample(&view::unsqueeze(x, 2)?, &grid, options)?;
        Ok(view::select(&row, 2, 0)?.cast(x.dtype())?.into())
    })
}

fn affine_grid(node: &mut Node) -> Result<Vec<Id>> {
    let align_corners = node.flag("align_corners", false)?;
    node.function(2, of_rank(node, node.input_info(1).list_len()), move |inputs| {
        let (theta, shape) = (inputs.floats(0)?, inputs.shape(1)?);
        ensure!((4..=5).contains(&shape.len()), Shape, "the size must have 4 or 5 entries, not {}", List(&shape));
        let (batch, rank) = (shape[0], shape.len() - 2);
        require_shape("theta", theta, &[batch, rank, rank + 1])?;
        let matrices = view::reshape_to(theta, &[&[batch], &[1; 3][..rank], &[rank, rank + 1]].concat())?;
        let mut grid = view::select(&matrices, -1, -1)?;
        // The columns of theta are in the order x, y, z.
        for (col, &size) in shape[2..].iter().rev().enumerate() {
            let last = size as f64 - 1.0;
            let (step, first) =
                if align_corners { (2.0 / last.max(1.0), -1.0) } else { (2.0 / size as f64, -last / size as f64) };
            let steps = elementwise::mul(&counting(size, col + 1)?.cast(DType::F64)?, &step.into())?;
            let places = elementwise::add(&steps, &first.into())?.cast(theta.dtype())?;
            grid = elementwise::add(
                &elementwise::mul(&view::select(&matrices, -1, col as isize)?, &places.into())?,
                &grid.into(),
            )?;
        }
        Ok(grid.into())
    })
}

fn col2im(node: &mut Node) -> Result<Vec<Id>> {
    let (window, rank) = (WindowAttributes::read(node)?, node.input_info(1).list_len().map(|len| len + 2));
    node.function(3, of_rank(node, rank), move |inputs| {
        let (columns, image, block) = (inputs.tensor(0)?, inputs.shape(1)?, inputs.shape(2)?);
        let ([batch, rows, _], taps) = (sizes_of("the input", columns)?, checked_numel(&block)?);
        ensure!(
            image.len() == block.len() && taps > 0,
            Shape,
            "blocks of {} do not suit an image of {}",
            List(&block),
            List(&image)
        );
        let padding = window.padding(&image, &block)?;
        let padded: Shape = image
            .iter()
            .zip(&padding)
            .map(|(&size, pair)| pair.iter().fold(size, |size, &pad| size.saturating_add(pad as usize)))
            .collect();
        // The position in the padded image of each tap of each block.
        let mut positions = view::reshape_to(&counting(checked_numel(&padded)?, 0)?, &padded)?;
        for (dim, &size) in block.iter().enumerate() {
            let [stride, dilation] =
                [&window.strides, &window.dilations].map(|steps| steps.get(dim).copied().unwrap_or(1));
            positions = view::unfold_dilated(&positions, dim, size, stride, dilation)?;
        }
        let (blocks, channels) = (positions.numel() / taps, rows / taps);
        require_shape("the input", columns, &[batch, channels * taps, blocks])?;
        let positions = view::transpose(&view::reshape_to(&positions, &[blocks, taps])?, 0, 1)?;
        let zeros = Tensor::zeros(columns.dtype(), &[batch, channels, checked_numel(&padded)?])?;
        let values = view::reshape_to(columns, &[batch, channels, taps, blocks])?;
        let sums = index::index_put(&zeros, &[None, None, Some(positions)], &values.into(), true)?;
        let sums = view::reshape_to(&sums, &[&[batch, channels], &padded[..]].concat())?;
        let crop = |layout: Layout, dim: usize| layout.narrowed(dim + 2, padding[dim][0] as usize, image[dim]);
        Ok(sums.with_layout((0..image.len()).fold(sums.layout().clone(), crop)).into())
    })
}

fn deformable(node: &mut Node) -> Result<Vec<Id>> {
    let (window, groups) = (WindowAttributes::read(node)?, node.size("offset_group", Some(1))?);
    let settings = window.settings(node, false)?;
    let rank = node.input_info(0).rank().unwrap_or(4);
    ensure!((4..=5).contains(&rank), Format, "only 2 or 3 spatial dims are supported");
    node.function(5, Rule::SameRank, move |inputs| {
        let (x, weight) = (inputs.floats(0)?, inputs.like_first(1)?);
        require_rank("the weight", weight, x.rank().max(2))?;
        let padding = window.padding(x.shape().get(2..).unwrap_or_default(), &weight.shape()[2..])?;
        let settings = settings.filled(padding.len());
        let deformation = Deformation { offsets: inputs.like_first(2)?, mask: inputs.optional(4)?, groups };
        Ok(deform_conv(x, weight, inputs.optional(3)?, deformation, &settings, &padding)?.into())
    })
}
