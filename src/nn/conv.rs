//! A convolution that is prepared once.

use super::{Activation, Epilogue};
use crate::error::{List, Result, ensure};
use crate::ops::conv::channels_last::winograd::{self, RangeCheck};
use crate::ops::conv::channels_last::{self, Bias, ConvJob, Filters, depthwise, direct, rounded};
use crate::ops::conv::{ConvGeometry, ConvSettings, all_finite, convolve};
use crate::ops::elementwise::add;
use crate::tensor::{DType, Layout, Shape, Tensor};

/// Half or quantized filters with fewer weights than this are converted to float32 once. That takes little memory, and
/// saves doing it in every call.
const FEW_WEIGHTS: usize = 1 << 14;

/// A plain or transposed convolution over one to three spatial dims.
///
/// Its methods take the zeros before and after each spatial dim as `padding`. For a transposed convolution these are
/// the outputs that are cut off, and a negative number adds outputs.
pub struct Conv {
    weight: ConvWeight,
    weight_shape: Shape,
    bias: Option<Tensor>,
    /// What the weight and the bias promote to.
    dtype: DType,
    settings: ConvSettings,
}

enum ConvWeight {
    /// As PyTorch lays it out, for the methods that work on planes.
    Plain(Tensor),
    ChannelsLast(ConvMethod, Bias),
}

enum ConvMethod {
    /// float32 that lies in memory as `[taps, channels]`.
    Depthwise(Tensor),
    Filters(Filters),
    /// A quantized `[outputs, taps * inputs]`, whose products are taken in integers.
    Rounded(Tensor),
}

impl Conv {
    /// `weight` is any view of `[outputs, inputs / groups, ...kernel]`, or `[inputs, outputs / groups, ...kernel]` for a
    /// transposed convolution. Halves stay halves, and quantized weights stay quantized.
    pub fn new(weight: &Tensor, bias: Option<&Tensor>, settings: ConvSettings) -> Result<Self> {
        let mut conv = Self::unpacked(weight, bias, settings)?;
        if let Some(method) = conv.method(weight)? {
            let (_, outputs) = conv.settings.channels(weight.shape(), None)?;
            conv.weight = ConvWeight::ChannelsLast(method, Bias::new(bias, outputs * conv.settings.groups)?);
        }
        Ok(conv)
    }

    /// A layer that does not pack its weight, which is faster for a single use. Results are row-major.
    pub fn unpacked(weight: &Tensor, bias: Option<&Tensor>, settings: ConvSettings) -> Result<Self> {
        settings.channels(weight.shape(), bias)?;
        Ok(Self {
            weight: ConvWeight::Plain(weight.clone()),
            weight_shape: weight.shape().into(),
            bias: bias.cloned(),
            dtype: weight.dtype().promote(bias.unwrap_or(weight).dtype()),
            settings,
        })
    }

    /// Chooses a channels-last method and packs the weight for it. `None` if the methods that work on planes suit it
    /// better.
    fn method(&self, weight: &Tensor) -> Result<Option<ConvMethod>> {
        let ConvSettings { groups, transposed, ref stride, .. } = self.settings;
        let (inputs, outputs) = self.settings.channels(weight.shape(), None)?;
        if self.dtype.compute() != DType::F32 || weight.numel() == 0 {
            return Ok(None);
        }
        if (inputs, outputs, transposed) == (1, 1, false) && groups >= depthwise::CHANNELS {
            let moved = weight.with_layout(weight.layout().moved(0, weight.rank() - 1));
            return Ok(Some(ConvMethod::Depthwise(moved.copy_as(DType::F32, Layout::contiguous(moved.shape()))?)));
        }
        // So few outputs would leave most of a vector idle.
        let narrow = outputs <= 2 || inputs == 1 && groups > 1 && outputs <= 4;
        let far_apart = transposed && stride.iter().any(|&stride| stride > direct::MAX_TRANSPOSED_STRIDE);
        if narrow || far_apart || transposed && !all_finite(weight)? {
            return Ok(None);
        }
        let stays_narrow = (weight.is_quantized() || weight.dtype().is_half()) && weight.numel() >= FEW_WEIGHTS;
        if stays_narrow
            && weight.is_quantized()
            && !transposed
            && groups == 1
            && let Some(matrix) = rounded::pack(weight)?
        {
            return Ok(Some(ConvMethod::Rounded(matrix)));
        }
        let filters = Filters::new(weight, groups, transposed)?;
        Ok(Some(ConvMethod::Filters(if stays_narrow {
            filters.packed_as_bytes()?.unwrap_or(filters)
        } else {
            filters.packed()?
        })))
    }

    pub fn output_shape(&self, input: &[usize], padding: &[[isize; 2]]) -> Result<Shape> {
        Ok(ConvGeometry::new(input, &self.weight_shape, &self.settings, padding)?.1)
    }

    /// `activation(convolution + bias + residual)`. The result may lie in memory with its channels last.
    pub fn forward(
        &self,
        x: &Tensor,
        padding: &[[isize; 2]],
        residual: Option<&Tensor>,
        activation: Option<Activation>,
    ) -> Result<Tensor> {
        let dtype = x.dtype().promote(self.dtype).promote(residual.unwrap_or(x).dtype());
        if residual.is_some() || activation.is_some() {
            let shape = self.output_shape(x.shape(), padding)?;
            let given = residual.map_or(&shape[..], Tensor::shape);
            ensure!(given == &shape[..], Shape, "the residual has shape {}, not {}", List(given), List(&shape));
            let fits = activation.is_none() || dtype.compute() == DType::F32;
            ensure!(fits, Dtype, "a fused activation takes float32 or halves, not {dtype}");
        }
        if matches!(self.weight, ConvWeight::Plain(_)) || dtype.compute() != DType::F32 {
            return self.on_planes(x, padding, residual, activation);
        }
        let (shape, rank) = (self.output_shape(x.shape(), padding)?, padding.len());
        let mut out = Tensor::uninit_with(DType::F32, channels_last::layout(&shape, rank))?;
        let residual = residual.map(|residual| channels_last::pixels(residual, rank)).transpose()?;
        self.run(
            x,
            padding,
            Epilogue { residual: residual.as_ref().map(Tensor::values), activation },
            out.values_mut(),
        )?;
        out.cast(dtype)
    }

    /// [`Conv::forward`] into float32 values with the channels last, which is also the order of the residual.
    pub fn run(&self, x: &Tensor, padding: &[[isize; 2]], epilogue: Epilogue, out: &mut [f32]) -> Result<()> {
        let (mut geometry, _) = ConvGeometry::new(x.shape(), &self.weight_shape, &self.settings, padding)?;
        let (rank, transposed) = (padding.len(), self.settings.transposed);
        let ConvWeight::ChannelsLast(method, bias) = &self.weight else {
            out.copy_from_slice(channels_last::pixels(&self.on_planes(x, padding, None, None)?, rank)?.values());
            epilogue.finish(0, out);
            return Ok(());
        };
        if out.is_empty() {
            return Ok(());
        }
        let input = match method {
            ConvMethod::Filters(_) => direct::input(x, rank, &mut geometry, transposed)?,
            _ => channels_last::pixels(x, rank)?,
        };
        let job = &ConvJob { geometry, transposed, input: input.values(), bias, epilogue };
        match method {
            ConvMethod::Depthwise(weights) => depthwise::run(job, weights.values(), out),
            ConvMethod::Rounded(matrix) => rounded::run(job, matrix, out),
            ConvMethod::Filters(filters) => {
                let done = !transposed && winograd::run(job, filters, RangeCheck::ByPixel, out)?;
                if done { Ok(()) } else { direct::run(job, filters, out) }
            }
        }
    }

    /// The weight as PyTorch lays it out.
    fn plain_weight(&self) -> Result<Tensor> {
        match &self.weight {
            ConvWeight::Plain(weight) => Ok(weight.clone()),
            ConvWeight::ChannelsLast(ConvMethod::Depthwise(weights), _) => {
                Ok(weights.with_layout(weights.layout().moved(weights.rank() - 1, 0)))
            }
            ConvWeight::ChannelsLast(ConvMethod::Rounded(matrix), _) => {
                let dense = matrix.copy_as(DType::F32, Layout::contiguous(matrix.shape()))?;
                Ok(dense.with_layout(channels_last::layout(&self.weight_shape, self.settings.stride.len())))
            }
            ConvWeight::ChannelsLast(ConvMethod::Filters(filters), _) => {
                filters.to_weight(&self.weight_shape, self.settings.transposed)
            }
        }
    }

    fn on_planes(
        &self,
        x: &Tensor,
        padding: &[[isize; 2]],
        residual: Option<&Tensor>,
        activation: Option<Activation>,
    ) -> Result<Tensor> {
        let mut out = convolve(x, &self.plain_weight()?, self.bias.as_ref(), &self.settings, padding)?;
        if let Some(residual) = residual {
            out = add(&out, &residual.clone().into())?;
        }
        let Some(activation) = activation else { return Ok(out) };
        let (dtype, mut floats) = (out.dtype(), out.cast(DType::F32)?);
        // The activation can be applied in place only if no other reference is left.
        drop(out);
        floats.make_unique()?;
        activation.apply(floats.values_mut());
        floats.cast(dtype)
    }
}
