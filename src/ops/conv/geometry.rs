//! The sizes of a convolution, checked against each other.

use crate::error::{List, Result, ensure};
use crate::tensor::{MAX_ELEMENTS, Shape, Tensor};
use std::ops::Range;

/// The settings of a convolution that do not depend on its input. The lists have an entry for each of one to three
/// spatial dims.
#[derive(Clone)]
pub struct ConvSettings {
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub groups: usize,
    pub transposed: bool,
}

impl ConvSettings {
    /// A copy in which an empty list is replaced by ones for `rank` spatial dims.
    pub fn filled(&self, rank: usize) -> Self {
        let or_ones = |list: &Vec<usize>| if list.is_empty() { vec![1; rank] } else { list.clone() };
        Self { stride: or_ones(&self.stride), dilation: or_ones(&self.dilation), ..*self }
    }

    /// Checks the weight's shape against these settings and the bias. Returns the input and output channels of one
    /// group.
    pub fn channels(&self, weight: &[usize], bias: Option<&Tensor>) -> Result<(usize, usize)> {
        let (rank, groups) = (self.stride.len(), self.groups);
        ensure!(
            (1..=3).contains(&rank) && self.dilation.len() == rank && weight.len() == rank + 2,
            Shape,
            "weight {} does not fit stride {} and dilation {}; it has two channel dims and then one to three spatial dims, each with a stride and a dilation",
            List(weight),
            List(&self.stride),
            List(&self.dilation)
        );
        for number in 0..rank {
            setting("stride", &self.stride, 1, number, rank)?;
            setting("dilation", &self.dilation, 1, number, rank)?;
        }
        ensure!(groups > 0, Value, "groups must be at least 1");
        ensure!(
            weight[0].is_multiple_of(groups) && !weight[2..].contains(&0),
            Shape,
            "weight {} does not fit with groups {groups}; it is [{}, ...], groups divides both channel counts, and no spatial size is 0",
            List(weight),
            weight_dims(self.transposed)
        );
        let (inputs, outputs) =
            if self.transposed { (weight[0] / groups, weight[1]) } else { (weight[1], weight[0] / groups) };
        if let Some(bias) = bias {
            let channels = outputs.saturating_mul(groups);
            ensure!(
                bias.shape() == [channels],
                Shape,
                "bias {} does not fit; expected [{channels}]",
                List(bias.shape())
            );
        }
        Ok((inputs, outputs))
    }
}

fn weight_dims(transposed: bool) -> &'static str {
    if transposed { "inChannels, outChannels / groups" } else { "outChannels, inChannels / groups" }
}

pub fn check_ranks(rank: usize, input: &[usize], weight: &[usize], transposed: bool) -> Result<()> {
    ensure!(
        (input.len() == rank + 1 || input.len() == rank + 2) && weight.len() == rank + 2,
        Shape,
        "input {} and weight {} do not fit; expected [batch, inChannels] (the batch is optional) and [{}], each followed by {rank} sizes",
        List(input),
        List(weight),
        weight_dims(transposed)
    );
    Ok(())
}

/// One spatial dim. For output `o`, tap `t` reads input `o * stride + t * dilation - padding`.
#[derive(Clone, Copy, PartialEq)]
pub struct ConvDim {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: isize,
}

impl ConvDim {
    pub const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, padding: 0 };

    /// The input position that `tap` reads for `output`. It is outside the input where the tap falls on padding.
    #[inline(always)]
    pub fn source(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.padding
    }

    /// The length of input, padding included, that `outputs` consecutive outputs span.
    pub fn reach(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
    }

    /// The outputs for which `tap` reads the input and not the padding.
    pub fn covered(&self, tap: usize) -> Range<usize> {
        let outputs_before =
            |input: usize| ((input as i64 - self.source(0, tap) as i64).max(0) as usize).div_ceil(self.stride);
        outputs_before(0)..outputs_before(self.input)
    }

    /// This dim with `padding`, and the output size that follows from it.
    fn padded(self, padding: [isize; 2], transposed: bool, shapes: std::fmt::Arguments) -> Result<Self> {
        let [input, stride, before, after] =
            [self.input as i64, self.stride as i64, padding[0] as i64, padding[1] as i64];
        ensure!(input > 0, Shape, "{shapes} must have no spatial size of 0");
        let span = (self.kernel as i64 - 1) * self.dilation as i64 + 1;
        let (extent, output) = if transposed {
            let whole = ((input - 1) * stride).saturating_add(span);
            (whole.saturating_sub(before.min(0) + after.min(0)), whole.saturating_sub(before + after))
        } else {
            (input + before.max(0) + after.max(0), (input + before + after - span).div_euclid(stride) + 1)
        };
        ensure!(
            output > 0,
            Shape,
            "{shapes} leave no output: the kernel spans {span} of {input} values with padding {}; change the padding or the sizes",
            List(&padding)
        );
        // The limit leaves a margin, so that no position overflows 32 bits.
        ensure!(
            extent <= 1 << 30,
            Value,
            "{shapes} span {extent} values with this padding and stride; the limit is 2^30"
        );
        Ok(Self { output: output as usize, padding: padding[0], ..self })
    }

    /// Whether any tap of any output falls on padding.
    pub fn meets_padding(&self) -> bool {
        self.padding > 0 || self.source(self.output - 1, self.kernel - 1) >= self.input as isize
    }

    /// Whether no output is made of padding alone.
    pub fn always_meets_input(&self) -> bool {
        let (first_end, last_start) = (self.source(0, self.kernel - 1), self.source(self.output - 1, 0));
        first_end >= 0 && last_start < self.input as isize && self.dilation <= self.input
    }

    pub fn is_pointwise(&self) -> bool {
        (self.kernel, self.padding, self.output) == (1, 0, self.input) && (self.stride == 1 || self.input == 1)
    }
}

#[derive(Clone, Copy)]
pub struct ConvGeometry {
    pub images: usize,
    pub groups: usize,
    /// Channels in one group.
    pub inputs: usize,
    pub outputs: usize,
    /// Depth, height and width. Those that the operator lacks are [`ConvDim::UNIT`].
    pub dims: [ConvDim; 3],
}

impl ConvGeometry {
    /// Checks the shapes, and returns the geometry and the result's shape. `padding` has the zeros before and after
    /// each spatial dim, or for a transposed convolution the outputs that are cut off.
    pub fn new(
        input: &[usize],
        weight: &[usize],
        settings: &ConvSettings,
        padding: &[[isize; 2]],
    ) -> Result<(Self, Shape)> {
        let (rank, groups) = (settings.stride.len(), settings.groups);
        check_ranks(rank, input, weight, settings.transposed)?;
        let (inputs, outputs) = settings.channels(weight, None)?;
        let shapes = format_args!("input {} and weight {}", List(input), List(weight));
        let channel_dim = input.len() - rank - 1;
        ensure!(
            inputs.checked_mul(groups) == Some(input[channel_dim]),
            Shape,
            "{shapes} do not fit with groups {groups}; the weight is [{}, ...] and groups divides both channel counts",
            weight_dims(settings.transposed)
        );
        ensure!(padding.len() == rank, Value, "{shapes} take {rank} pairs of paddings, not {}", padding.len());
        let mut shape = Shape::from_slice(input);
        shape[channel_dim] = outputs.saturating_mul(groups);
        let mut dims = [ConvDim::UNIT; 3];
        for (number, dim) in dims[3 - rank..].iter_mut().enumerate() {
            let size = &mut shape[channel_dim + 1 + number];
            let (stride, dilation) = (settings.stride[number], settings.dilation[number]);
            *dim = ConvDim { input: *size, kernel: weight[2 + number], stride, dilation, ..ConvDim::UNIT }.padded(
                padding[number],
                settings.transposed,
                shapes,
            )?;
            *size = dim.output;
        }
        let images = if channel_dim == 1 { input[0] } else { 1 };
        Ok((Self { images, groups, inputs, outputs, dims }, shape))
    }

    /// The product of one size over the spatial dims.
    fn volume(&self, size: fn(&ConvDim) -> usize) -> usize {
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

    /// The multiply-adds of the direct method.
    #[inline(never)]
    pub fn work(&self) -> u64 {
        (self.images * self.groups * self.outputs * self.output_plane()) as u64 * (self.inputs * self.taps()) as u64
    }
}

/// The checked value of the option `name` for spatial dim `number`. `values` has one entry for all dims, or one for
/// each.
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
