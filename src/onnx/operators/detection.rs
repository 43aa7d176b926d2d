//! Object detection: choosing among boxes, and pooling the features inside each.

use super::rules::{of_rank, require_shape, sizes_of};
use super::{Node, OperatorTable};
use crate::error::{Result, ensure};
use crate::graph::{Dim, Id, Info, Inputs, Rule};
use crate::ops::elementwise::{self as ops, Comparison};
use crate::ops::reduce::{self, Extreme, ReduceDims};
use crate::ops::{create, index, nms, shape, view};
use crate::tensor::{DType, Layout, Tensor, reserve};

pub const OPERATORS: OperatorTable =
    &[("MaxRoiPool", max_roi_pool), ("NonMaxSuppression", non_max_suppression), ("RoiAlign", roi_align)];

/// The lower corners and then the upper ones, from any two opposite corners or from a center and a size.
fn corners(boxes: &Tensor, are_centered: bool) -> Result<Tensor> {
    let [first, second] = [0, 2].map(|start| boxes.with_layout(boxes.layout().narrowed(2, start, 2)));
    if are_centered {
        let half = ops::mul(&second, &0.5.into())?.into();
        return shape::cat(&[ops::sub(&first, &half)?, ops::add(&first, &half)?], 2);
    }
    let second = second.into();
    shape::cat(&[ops::minimum(&first, &second)?, ops::maximum(&first, &second)?], 2)
}

fn non_max_suppression(node: &mut Node) -> Result<Vec<Id>> {
    let are_centered = node.flag("center_point_box", false)?;
    let info = Info::new(Some(DType::I64), Some(vec![Dim::UNKNOWN, Dim::Fixed(3)]));
    node.function(5, Rule::Known(vec![info]), move |inputs| {
        let (boxes, scores) = (inputs.floats(0)?, inputs.floats(1)?);
        let [batch, classes, count] = sizes_of("the scores", scores)?;
        require_shape("the boxes", boxes, &[batch, count, 4])?;
        let setting = |index: usize| match inputs.optional(index)? {
            Some(setting) if setting.numel() > 0 => inputs.scalar(index).map(|setting| Some(setting.to_f64())),
            _ => Ok(None),
        };
        let (limit, threshold, least) = (setting(2)?.unwrap_or(0.0) as usize, setting(3)?.unwrap_or(0.0), setting(4)?);
        ensure!((0.0..=1.0).contains(&threshold), Value, "iou_threshold must be from 0 to 1");
        let (boxes, mut selected) = (corners(boxes, are_centered)?, Vec::new());
        for number in 0..if count == 0 || limit == 0 { 0 } else { batch * classes } {
            let (image, class) = (number / classes, number % classes);
            let scores = scores.with_layout(scores.layout().selected(0, image).selected(0, class));
            let candidates = match least {
                Some(least) => {
                    view::flatten(&index::nonzero(&ops::compare(&scores, &least.into(), Comparison::Gt)?)?, 0, -1)?
                }
                None => create::counting(count, 0)?,
            };
            let pick = |x: &Tensor| index::index_select(x, 0, &candidates);
            let kept = nms::nms(&pick(&view::select(&boxes, 0, image as isize)?)?, &pick(&scores)?, threshold, limit)?;
            reserve(&mut selected, kept.numel())?;
            for &position in index::index_select(&candidates, 0, &kept)?.dense()?.values::<i64>() {
                selected.push([image as i64, class as i64, position]);
            }
        }
        Ok(Tensor::from_slice(selected.as_flattened(), &[selected.len(), 3])?.into())
    })
}

/// The pixels along one axis that each output is made of, and their weights: both `[outputs, taps]`.
struct RoiTaps {
    pixels: Tensor,
    weights: Tensor,
}

impl RoiTaps {
    /// `tap` is given the output and the number of the tap.
    fn new(outputs: usize, count: usize, tap: &dyn Fn(usize, usize) -> (usize, f64)) -> Result<Self> {
        let (mut pixels, mut weights) =
            (Tensor::uninit(DType::I32, &[outputs, count])?, Tensor::uninit(DType::F64, &[outputs, count, 1, 1])?);
        for (index, (pixel, weight)) in pixels.values_mut::<i32>().iter_mut().zip(weights.values_mut()).enumerate() {
            let own = tap(index / count, index % count);
            (*pixel, *weight) = (own.0 as i32, own.1);
        }
        Ok(Self { pixels, weights })
    }

    /// From `[pixels, others, channels]` to `[others, outputs, channels]`.
    fn apply(&self, x: &Tensor, takes_max: bool) -> Result<Tensor> {
        let terms = ops::mul(&index::index(x, &[Some(self.pixels.clone())])?, &self.weights.cast(x.dtype())?.into())?;
        let over = ReduceDims::new(&terms, &[1], false)?;
        view::transpose(
            &if takes_max {
                reduce::extreme(&terms, over, Extreme::Largest)?
            } else {
                reduce::sum(&terms, over, None)?
            },
            0,
            1,
        )
    }
}

/// Makes the taps for one axis, from a region's two ends, the axis's number of pixels and the number of outputs.
type TapsOf<'a> = &'a dyn Fn([f64; 2], usize, usize) -> Result<RoiTaps>;

/// Pools each of `regions`, which are `[x1, y1, x2, y2]` in the image that `images` gives, down and then across.
fn pool_regions(
    x: &Tensor,
    regions: &Tensor,
    images: &[i64],
    [rows, cols]: [usize; 2],
    takes_max: bool,
    taps_of: TapsOf,
) -> Result<Tensor> {
    let [_, channels, height, width] = sizes_of("the input", x)?;
    require_shape("the regions", regions, &[images.len(), 4])?;
    ensure!(height > 0 && width > 0 && rows > 0 && cols > 0, Shape, "neither the images nor the results can be empty");
    let (pixels, regions) = (view::permute(x, &[0, 2, 3, 1])?.dense()?, regions.dense_as(DType::F64)?);
    let mut result = Tensor::uninit(x.dtype(), &[images.len(), rows, cols, channels])?;
    for (number, (&[left, top, right, bottom], &image)) in
        regions.values::<f64>().as_chunks().0.iter().zip(images).enumerate()
    {
        ensure!((0..x.shape()[0] as i64).contains(&image), Index, "there is no image {image} in the batch");
        let (down, mut across) = (taps_of([top, bottom], height, rows)?, taps_of([left, right], width, cols)?);
        // Only the columns that are used take part.
        let used = across.pixels.values_mut::<i32>();
        let (first, last) =
            used.iter().fold((i32::MAX, 0), |(first, last), &pixel| (first.min(pixel), last.max(pixel)));
        used.iter_mut().for_each(|pixel| *pixel -= first);
        let strip =
            pixels.layout().selected(0, image as usize).narrowed(1, first as usize, (last - first) as usize + 1);
        let pooled = across.apply(&down.apply(&pixels.with_layout(strip), takes_max)?, takes_max)?;
        let to = Layout::contiguous(result.shape()).selected(0, number);
        result.paste(&to, &pooled, pooled.layout());
    }
    view::permute(&result, &[0, 3, 1, 2])
}

fn roi_align(node: &mut Node) -> Result<Vec<Id>> {
    let mut shifts = [("half_pixel", 0.5), ("output_half_pixel", 0.0)];
    shifts.rotate_left(usize::from(node.opset < 16));
    let (shift, scale) = (node.choice("coordinate_transformation_mode", &shifts)?, node.float("spatial_scale", 1.0)?);
    let (takes_max, ratio) =
        (node.choice("mode", &[("avg", false), ("max", true)])?, node.size("sampling_ratio", Some(0))?);
    let outputs = [node.size("output_height", Some(1))?, node.size("output_width", Some(1))?];
    let taps_of = move |ends: [f64; 2], pixels: usize, outputs: usize| {
        // Computed in float32, whose rounding decides the number of samples where a bin's length is nearly whole.
        let [start, end] = ends.map(|end| end as f32 * scale - shift as f32);
        let bin = f64::from(if shift == 0.0 { (end - start).max(1.0) } else { end - start } / outputs as f32);
        let samples = if ratio > 0 { ratio } else { bin.ceil() as usize };
        RoiTaps::new(outputs, samples.max(1).saturating_mul(2), &|output, tap| {
            let index = f64::from(start) + bin * (output as f64 + ((tap / 2) as f64 + 0.5) / samples as f64);
            let inside = f64::max(index, 0.0).min(pixels as f64 - 1.0);
            let weight = if tap % 2 == 0 { 1.0 - inside.fract() } else { inside.fract() };
            let share = if takes_max { weight } else { weight / samples as f64 };
            (
                (inside as usize + tap % 2).min(pixels - 1),
                if (-1.0..=pixels as f64).contains(&index) { share } else { 0.0 },
            )
        })
    };
    node.function(3, of_rank(node, Some(4)), move |inputs: &mut Inputs| {
        Ok(pool_regions(inputs.floats(0)?, inputs.floats(1)?, &inputs.ints(2)?, outputs, takes_max, &taps_of)?.into())
    })
}

fn max_roi_pool(node: &mut Node) -> Result<Vec<Id>> {
    let (outputs, scale) = (node.sizes("pooled_shape")?, node.float("spatial_scale", 1.0)?);
    ensure!(outputs.len() == 2, Format, "pooled_shape must have 2 entries");
    let taps_of = move |ends: [f64; 2], pixels: usize, outputs: usize| {
        let [start, end] = ends.map(|end| (end as f32 * scale).round());
        let bin = (end - start + 1.0).max(1.0) / outputs as f32;
        RoiTaps::new(outputs, (bin as usize).saturating_add(2).min(pixels), &|output, tap| {
            let bounds = [(output as f32 * bin).floor(), ((output + 1) as f32 * bin).ceil()];
            let [first, end] = bounds.map(|bound| ((bound + start) as usize).min(pixels));
            if first < end { ((first + tap).min(end - 1), 1.0) } else { (first.min(pixels - 1), 0.0) }
        })
    };
    node.function(2, of_rank(node, Some(4)), move |inputs| {
        let rois = inputs.floats(1)?;
        require_shape("the regions", rois, &[rois.numel() / 5, 5])?;
        let (images, regions) =
            (view::select(rois, 1, 0)?.dense_as(DType::I64)?, rois.with_layout(rois.layout().narrowed(1, 1, 4)));
        Ok(pool_regions(inputs.floats(0)?, &regions, images.values(), [outputs[0], outputs[1]], true, &taps_of)?.into())
    })
}
