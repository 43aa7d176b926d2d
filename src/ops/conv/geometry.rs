//! The sizes of a convolution, checked against each other.

use crate::error::{List, Result, ensure, fail};
use crate::tensor::{MAX_ELEMENTS, Shape, Tensor};
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Padding<'a> {
    /// Zeros on both sides.
    Sizes(&'a [usize]),
    /// As many as keep the size; an odd one goes at the end.
    Same,
}

/// Each list has one value for all spatial dims or one for each.
#[derive(Clone, Copy)]
pub struct ConvOptions<'a> {
    pub bias: Option<&'a Tensor>,
    pub stride: &'a [usize],
    pub padding: Padding<'a>,
    pub dilation: &'a [usize],
    pub groups: usize,
    /// Given for a transposed convolution, and only then.
    pub output_padding: Option<&'a [usize]>,
}

/// One spatial dim. Output `o` and tap `t` meet input `o * stride + t * dilation - padding`.
#[derive(Clone, Copy, PartialEq)]
pub struct Dim {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: isize,
}

impl Dim {
    pub const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, padding: 0 };

    #[inline(always)]
    pub fn source(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.padding
    }

    /// The inputs, padding included, that so many outputs in a row reach over.
    pub fn reach(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
    }

    /// The outputs for which `tap` meets the input and not the padding.
    pub fn covered(&self, tap: usize) -> Range<usize> {
        let outputs_before =
            |input: usize| ((input as i64 - self.source(0, tap) as i64).max(0) as usize).div_ceil(self.stride);
        outputs_before(0)..outputs_before(self.input)
    }

    pub fn is_pointwise(&self) -> bool {
        (self.kernel, self.padding, self.output) == (1, 0, self.input) && (self.stride == 1 || self.input == 1)
    }
}

#[derive(Clone, Copy)]
pub struct Geometry {
    pub images: usize,
    pub groups: usize,
    /// Channels in one group.
    pub inputs: usize,
    pub outputs: usize,
    /// Depth, height and width. Those that the operator lacks are [`Dim::UNIT`].
    pub dims: [Dim; 3],
}

impl Geometry {
    /// Also gives the result's shape.
    pub fn new(rank: usize, input: &[usize], weight: &[usize], options: &ConvOptions) -> Result<(Self, Shape)> {
        let (groups, transposed) = (options.groups, options.output_padding.is_some());
        let shapes = format_args!("input {} and weight {}", List(input), List(weight));
        let layout = if transposed { "inChannels, outChannels / groups" } else { "outChannels, inChannels / groups" };
        ensure!(
            (input.len() == rank + 1 || input.len() == rank + 2) && weight.len() == rank + 2,
            Shape,
            "{shapes} do not fit; expected [batch, inChannels] (the batch is optional) and [{layout}], each followed by {rank} sizes"
        );
        ensure!(groups > 0, Value, "groups must be at least 1");
        let channel_dim = input.len() - rank - 1;
        let (inputs, outputs) =
            if transposed { (weight[0] / groups, weight[1]) } else { (weight[1], weight[0] / groups) };
        ensure!(
            weight[0].is_multiple_of(groups) && inputs.checked_mul(groups) == Some(input[channel_dim]),
            Shape,
            "{shapes} do not fit with groups {groups}; the weight is [{layout}, ...] and groups divides both channel counts"
        );
        let mut shape = Shape::from_slice(input);
        shape[channel_dim] = outputs.saturating_mul(groups);
        if let Some(bias) = options.bias {
            let channels = shape[channel_dim];
            ensure!(
                bias.shape() == [channels],
                Shape,
                "bias {} does not fit; expected [{channels}]",
                List(bias.shape())
            );
        }
        let mut dims = [Dim::UNIT; 3];
        for (number, dim) in dims[3 - rank..].iter_mut().enumerate() {
            let size = &mut shape[channel_dim + 1 + number];
            *dim = spatial_dim(*size, weight[2 + number], number, rank, options, shapes)?;
            *size = dim.output;
        }
        let images = if channel_dim == 1 { input[0] } else { 1 };
        Ok((Self { images, groups, inputs, outputs, dims }, shape))
    }

    /// The product of one size over the spatial dims.
    fn volume(&self, size: fn(&Dim) -> usize) -> usize {
        size(&self.dims[0]) * size(&self.dims[1]) * size(&self.dims[2])
    }

    #[inline(never)]
    pub fn input_plane(&self) -> usize {
        self.volume(|dim| dim.input)
    }

    #[inline(never)]
    pub fn output_plane(&self) -> usize {
        self.volume(|dim| dim.output)
    }

    #[inline(never)]
    pub fn taps(&self) -> usize {
        self.volume(|dim| dim.kernel)
    }

    /// Multiply-adds, done directly.
    #[inline(never)]
    pub fn work(&self) -> u64 {
        (self.images * self.groups * self.outputs * self.output_plane()) as u64 * (self.inputs * self.taps()) as u64
    }
}

/// The value for spatial dim `number` in a list of one or `rank`.
pub fn setting(name: &str, values: &[usize], least: usize, number: usize, rank: usize) -> Result<i64> {
    ensure!(
        values.len() == 1 || values.len() == rank,
        Value,
        "{name} takes one number or {rank}, not {}",
        List(values)
    );
    let value = *values.get(number).unwrap_or(&values[0]);
    ensure!(
        (least..=MAX_ELEMENTS).contains(&value),
        Value,
        "{name} must be from {least} to {MAX_ELEMENTS}, not {value}"
    );
    Ok(value as i64)
}

fn spatial_dim(
    input: usize,
    kernel: usize,
    number: usize,
    rank: usize,
    options: &ConvOptions,
    shapes: std::fmt::Arguments,
) -> Result<Dim> {
    let setting = |name, values, least| setting(name, values, least, number, rank);
    let (stride, dilation) = (setting("stride", options.stride, 1)?, setting("dilation", options.dilation, 1)?);
    ensure!(input > 0 && kernel > 0, Shape, "{shapes} must have no spatial size of 0");
    let span = (kernel as i64 - 1) * dilation + 1;
    let both_paddings = match options.padding {
        Padding::Sizes(sizes) => 2 * setting("padding", sizes, 0)?,
        Padding::Same if stride == 1 => span - 1,
        Padding::Same => {
            fail!(Value, "padding \"same\" needs a stride of 1, not {stride}; give the padding as numbers")
        }
    };
    let (padded, output) = if let Some(output_padding) = options.output_padding {
        let extra = setting("outputPadding", output_padding, 0)?;
        ensure!(
            extra < stride.max(dilation),
            Value,
            "outputPadding {extra} must be less than stride {stride} or dilation {dilation}"
        );
        let padded = ((input as i64 - 1) * stride).saturating_add(span + extra);
        (padded, padded - both_paddings)
    } else {
        let padded = input as i64 + both_paddings;
        (padded, (padded - span).div_euclid(stride) + 1)
    };
    ensure!(
        output > 0,
        Shape,
        "{shapes} leave no output: the kernel spans {span} of {input} values with padding {}; change the padding or the sizes",
        both_paddings / 2
    );
    // With room to spare, so that no position overflows 32 bits.
    ensure!(padded <= 1 << 30, Value, "{shapes} span {padded} values with this padding and stride; the limit is 2^30");
    let (stride, dilation, padding) = (stride as usize, dilation as usize, (both_paddings / 2) as isize);
    Ok(Dim { input, output: output as usize, kernel, stride, dilation, padding })
}
