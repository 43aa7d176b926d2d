//! `Resize` and `Upsample`: where their outputs lie among the inputs.

use super::rules::listed_or_all;
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure, fail};
use crate::graph::{Dim, Id, Info, Inputs, Rule};
use crate::ops::resample::{self, Filter, Sampling};
use crate::ops::{mask, view};
use crate::tensor::{DType, MAX_RANK, Tensor};

pub const OPERATORS: OperatorTable = &[("Resize", resize), ("Upsample", resize)];

#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    CropAndResize,
}

#[derive(Clone, Copy, PartialEq)]
enum NearestMode {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
    /// Before opset 11: down when enlarging, and up when shrinking.
    ByScale,
}

/// Picks the one scale of all dims out of two.
type AspectPolicy = Option<fn(f64, f64) -> f64>;

struct Resize {
    /// Without one it takes the nearest input.
    filter: Option<Filter>,
    antialias: bool,
    coordinates: Coordinates,
    rounding: NearestMode,
    axes: Vec<isize>,
    aspect: AspectPolicy,
    extrapolation: f32,
}

/// One dim that is resized.
#[derive(Clone, Copy)]
struct ResizedAxis {
    dim: usize,
    inputs: usize,
    outputs: usize,
    scale: f64,
    /// The part that is cropped, from 0 to 1.
    region: [f64; 2],
}

/// The floats of a short list, which is empty if it is left out.
fn listed(x: Option<&Tensor>) -> Result<Vec<f64>> {
    let Some(x) = x else {
        return Ok(Vec::new());
    };
    ensure!(x.numel() <= 2 * MAX_RANK, Shape, "shape {} is too long a list", List(x.shape()));
    Ok(x.dense_as(DType::F64)?.values().to_vec())
}

/// Computed in float32, where 0.7 times 10 is exactly 7.
fn scaled_size(inputs: usize, scale: f64) -> usize {
    (inputs as f32 * scale as f32) as usize
}

impl Resize {
    fn read(node: &mut Node) -> Result<Self> {
        use {Coordinates::*, NearestMode::*};
        let cubic = f64::from(node.float("cubic_coeff_a", -0.75)?);
        let linear = Filter { cubic: None, stretch: 1.0, cuts_edges: node.flag("exclude_outside", false)? };
        let filters = [
            ("nearest", None),
            ("linear", Some(linear)),
            ("bilinear", Some(linear)),
            ("cubic", Some(Filter { cubic: Some(cubic), ..linear })),
        ];
        let coordinates = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_half_pixel_for_nn", HalfPixelForNearest),
            ("tf_crop_and_resize", CropAndResize),
        ];
        let roundings =
            [("round_prefer_floor", HalfDown), ("round_prefer_ceil", HalfUp), ("floor", Floor), ("ceil", Ceil)];
        let policies: [(_, AspectPolicy); 3] =
            [("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];
        let is_old = node.opset < 11;
        Ok(Self {
            filter: node.choice("mode", &filters)?,
            antialias: node.flag("antialias", false)?,
            coordinates: if is_old { Asymmetric } else { node.choice("coordinate_transformation_mode", &coordinates)? },
            rounding: if is_old { ByScale } else { node.choice("nearest_mode", &roundings)? },
            axes: node.axes(&[])?,
            aspect: node.choice("keep_aspect_ratio_policy", &policies)?,
            extrapolation: node.float("extrapolation_value", 0.0)?,
        })
    }

    fn axes(&self, inputs: &Inputs) -> Result<Vec<ResizedAxis>> {
        let (x, scales, sizes) = (inputs.tensor(0)?, listed(inputs.optional(2)?)?, inputs.dims(3)?);
        let dims = listed_or_all(&self.axes, x.rank())?;
        let region =
            if self.coordinates == Coordinates::CropAndResize { listed(inputs.optional(1)?)? } else { Vec::new() };
        let (count, lengths) = (dims.len(), [scales.len(), sizes.len()]);
        ensure!(
            lengths == [count, 0] || lengths == [0, count],
            Value,
            "either scales or sizes must have {count} entries"
        );
        ensure!([0, 2 * count].contains(&region.len()), Value, "roi must have {} entries", 2 * count);
        let mut axes = Vec::new();
        for (index, &dim) in dims.iter().enumerate() {
            let inputs = x.shape()[dim];
            let (outputs, scale) = match (scales.get(index), sizes.get(index)) {
                (Some(1.0), _) => (inputs, 1.0),
                (Some(&scale), _) if scale > 0.0 => (scaled_size(inputs, scale), scale),
                (_, Some(&size @ 0..)) => (size as usize, size as f64 / inputs.max(1) as f64),
                _ => fail!(Value, "scales must be positive, and sizes cannot be negative"),
            };
            let region = if region.is_empty() { [0.0, 1.0] } else { [region[index], region[count + index]] };
            axes.push(ResizedAxis { dim, inputs, outputs, scale, region });
        }
        let aspect = self.aspect.filter(|_| scales.is_empty());
        if let Some(scale) = aspect.and_then(|pick| axes.iter().map(|axis| axis.scale).reduce(pick)) {
            for axis in &mut axes {
                (axis.outputs, axis.scale) = ((scale * axis.inputs as f64 + 0.5) as usize, scale);
            }
        }
        axes.retain(|axis| axis.inputs != axis.outputs || axis.scale != 1.0 || axis.region != [0.0, 1.0]);
        Ok(axes)
    }

    fn position(&self, axis: ResizedAxis, output: usize) -> f64 {
        // onnxruntime's float32 decides which input is nearest to an output that lies just at a boundary.
        let rounded = |value: f64| if self.filter.is_none() { f64::from(value as f32) } else { value };
        let (output, inputs, outputs) = (output as f64, axis.inputs as f64, axis.outputs as f64);
        let (scale, [start, end], last) = (rounded(axis.scale), axis.region, inputs - 1.0);
        let center = rounded((output + 0.5) / scale);
        rounded(match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if outputs == 1.0 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => center - 0.5,
            Coordinates::HalfPixelSymmetric => (inputs - outputs / scale) / 2.0 + center - 0.5,
            Coordinates::AlignCorners => output * last / (outputs - 1.0),
            Coordinates::Asymmetric => output / scale,
            Coordinates::HalfPixelForNearest => center,
            Coordinates::CropAndResize if outputs == 1.0 => (start + end) * last / 2.0,
            Coordinates::CropAndResize => start * last + output * (end - start) * last / (outputs - 1.0),
        })
    }

    fn sampling(&self, axis: ResizedAxis) -> Sampling<'_> {
        let position = move |output: usize| {
            // Only a crop reaches further, and those outputs are replaced. NaN becomes the first bound.
            let (position, end) = (self.position(axis, output), axis.inputs as f64 - 1e-3);
            let position = if position > -0.5 { position.clamp(-0.5, end) } else { -0.5 };
            match self.rounding {
                _ if self.filter.is_some() => position,
                NearestMode::HalfDown => (position - 0.5).ceil(),
                NearestMode::HalfUp => (position + 0.5).floor(),
                NearestMode::Ceil => position.ceil(),
                NearestMode::ByScale if axis.scale < 1.0 => position.ceil(),
                NearestMode::Floor | NearestMode::ByScale => position.floor(),
            }
        };
        let stretch = if self.antialias { axis.scale.recip().max(1.0) } else { 1.0 };
        let filter = self.filter.map(|filter| Filter { stretch, ..filter });
        Sampling { outputs: axis.outputs, position: Box::new(position), filter }
    }

    fn run(&self, inputs: &Inputs) -> Result<Tensor> {
        let (x, axes) = (inputs.tensor(0)?, self.axes(inputs)?);
        if axes.is_empty() {
            return Ok(x.clone());
        }
        let of_dim = |dim: usize| axes.iter().find(|axis| axis.dim == dim).map(|&axis| self.sampling(axis));
        let mut result = resample::resize(x, &(0..x.rank()).map(of_dim).collect::<Vec<_>>())?;
        let crops = self.coordinates == Coordinates::CropAndResize && result.numel() > 0;
        for &axis in axes.iter().filter(|_| crops) {
            let mut outside = Tensor::uninit(DType::Bool, &[axis.outputs])?;
            for (output, is_outside) in outside.bytes_mut().iter_mut().enumerate() {
                *is_outside = u8::from(!(0.0..=axis.inputs as f64 - 1.0).contains(&self.position(axis, output)));
            }
            let outside = (axis.dim + 1..x.rank()).try_fold(outside, |outside, _| view::unsqueeze(&outside, -1))?;
            result = mask::masked_fill(&result, &outside, &f64::from(self.extrapolation).into())?;
        }
        Ok(result)
    }

    /// The result's shape, where the scales are constants or something is known of the sizes.
    fn shape(&self, node: &mut Node, scales: Id, sizes: Id) -> Option<Vec<Dim>> {
        let mut shape = node.input_info(0).shape?;
        let (dims, scales) = (listed_or_all(&self.axes, shape.len()).ok()?, listed(node.graph().tensor(scales)).ok()?);
        let sizes = node.info(sizes).ints.as_deref().filter(|_| self.aspect.is_none()).unwrap_or_default();
        for (index, &dim) in dims.iter().enumerate() {
            shape[dim] = match (scales.get(index), shape[dim]) {
                (Some(1.0), size) => size,
                (Some(&scale), Dim::Fixed(size)) => Dim::Fixed(scaled_size(size as usize, scale) as i64),
                _ => sizes.get(index).copied().unwrap_or(Dim::UNKNOWN),
            };
        }
        Some(shape)
    }
}

fn resize(node: &mut Node) -> Result<Vec<Id>> {
    let (resize, x) = (Resize::read(node)?, node.input(0)?);
    ensure!(resize.filter.is_some() || !resize.antialias, Format, "antialias needs the mode linear or cubic");
    let [region, scales, sizes] = match node.floats("scales")? {
        Some(scales) => [Id::ABSENT, node.graph().constant(Tensor::from_slice(scales, &[scales.len()])?), Id::ABSENT],
        None if node.opset < 11 => [Id::ABSENT, node.input(1)?, Id::ABSENT],
        None => [1, 2, 3].map(|index| node.optional(index)),
    };
    let rule = Rule::Known(vec![Info::new(node.input_info(0).dtype, resize.shape(node, scales, sizes))]);
    node.function_of(&[x, region, scales, sizes], rule, move |inputs| Ok(resize.run(inputs)?.into()))
}
