//! Convolutions and their transposes.

use super::linear::finish;
use super::{Binary, Granularity};
use crate::error::{List, Result, ensure};
use crate::graph::{Constants, Dim, Info, Infos, Inputs, Operator, Outputs, Prepared, narrowed};
use crate::nn::{self, Activation, ConvSettings};
use crate::ops::integer_conv::integer_conv;
use crate::tensor::{DType, Shape, Tensor};
use smallvec::SmallVec;
use std::rc::Rc;

/// Gives the padding before and after each spatial dim, as [`nn::Conv`] takes it, from the spatial sizes of the input
/// and of the kernel.
pub type PaddingRule = Rc<dyn Fn(&[usize], &[usize]) -> Result<SmallVec<[[isize; 2]; 3]>>>;

/// `[x, weight, bias?, residual?]`: `activation(convolution + bias + residual)`. The residual may broadcast.
#[derive(Clone)]
pub struct Convolution {
    /// An empty stride or dilation means 1 for every dim.
    pub settings: ConvSettings,
    pub padding: PaddingRule,
    pub activation: Option<Activation>,
    layer: Option<Rc<PreparedConv>>,
}

struct PreparedConv {
    conv: nn::Conv,
    kernel: Shape,
    dtype: DType,
}

impl Convolution {
    pub fn new(settings: ConvSettings, padding: PaddingRule) -> Self {
        Self { settings, padding, activation: None, layer: None }
    }

    pub fn with(&self, activation: Option<Activation>) -> Self {
        Self { activation, ..self.clone() }
    }

    fn layer(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<PreparedConv> {
        let kernel = weight.shape().get(2..).unwrap_or_default();
        let settings = self.settings.filled(kernel.len());
        let conv = nn::Conv::new(&narrowed(weight), bias, settings)?;
        Ok(PreparedConv { conv, kernel: kernel.into(), dtype: weight.dtype() })
    }

    fn apply(&self, layer: &PreparedConv, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        ensure!(
            x.dtype() == layer.dtype,
            Dtype,
            "the input must be {}, as the weight is, not {}",
            layer.dtype,
            x.dtype()
        );
        let rank = layer.kernel.len() + 2;
        ensure!(
            x.rank() == rank,
            Shape,
            "the input must have {rank} dims, as the weight has, not shape {}",
            List(x.shape())
        );
        let padding = (self.padding)(&x.shape()[2..], &layer.kernel)?;
        if let Some(residual) = residual
            && (residual.dtype() != x.dtype() || residual.shape() != &layer.conv.output_shape(x.shape(), &padding)?[..])
        {
            return finish(&layer.conv.forward(x, &padding, None, None)?, residual, self.activation);
        }
        layer.conv.forward(x, &padding, residual, self.activation)
    }

    fn output_shape(&self, inputs: &Infos) -> Option<Vec<Dim>> {
        let (weight, settings) = (inputs[1].shape.as_ref().filter(|weight| weight.len() > 2)?, &self.settings);
        let channels = match weight[1].fixed() {
            _ if !settings.transposed => Some(weight[0]),
            each => each.and_then(|each| each.checked_mul(settings.groups as i64)).map(Dim::Fixed),
        };
        let mut shape = vec![Dim::UNKNOWN; weight.len()];
        (shape[0], shape[1]) = (inputs[0].dim(0).unwrap_or(Dim::UNKNOWN), channels.unwrap_or(Dim::UNKNOWN));
        if let Some(sizes) = self.spatial_sizes(&inputs[0], weight) {
            shape.splice(2.., sizes);
        }
        Some(shape)
    }

    fn spatial_sizes(&self, x: &Info, weight: &[Dim]) -> Option<Vec<Dim>> {
        let fixed = |dims: &[Dim]| dims.iter().map(|dim| usize::try_from(dim.fixed()?).ok()).collect::<Option<Shape>>();
        let (sizes, kernel) = (fixed(x.shape.as_ref()?.get(2..)?)?, fixed(&weight[2..])?);
        let fits = sizes.len() == kernel.len() && !self.settings.transposed;
        let padding = fits.then(|| (self.padding)(&sizes, &kernel))?.ok()?;
        let setting = |list: &[usize], dim: usize| list.get(dim).map_or(1, |&value| value as i64);
        let size = |(dim, &[before, after]): (usize, &[isize; 2])| {
            let reach = (kernel[dim] as i64 - 1).checked_mul(setting(&self.settings.dilation, dim))? + 1;
            let slack = sizes[dim] as i64 + before as i64 + after as i64 - reach;
            Some(Dim::Fixed(slack.checked_div(setting(&self.settings.stride, dim))? + 1)).filter(|_| slack >= 0)
        };
        padding.iter().enumerate().map(size).collect()
    }
}

impl Operator for Convolution {
    fn name(&self) -> &str {
        if self.settings.transposed { "ConvTranspose" } else { "Conv" }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, bias, residual) = (inputs.tensor(0)?, inputs.optional(2)?, inputs.optional(3)?);
        Ok(match &self.layer {
            Some(layer) => self.apply(layer, x, residual)?,
            None => self.apply(&self.layer(inputs.tensor(1)?, bias)?, x, residual)?,
        }
        .into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0].dtype = inputs[1].dtype.or(inputs[0].dtype);
        let shape = self.output_shape(inputs)?;
        let residual = if inputs.is_given(3) { inputs[3].shape.as_deref()? } else { &[] };
        outputs[0].shape = Some(Dim::broadcast(&shape, residual));
        Some(())
    }

    fn prepare(&self, constants: &Constants) -> Result<Option<Prepared>> {
        let Some(weight) = constants.tensor(1).filter(|_| !constants.varies(2)) else {
            return Ok(None);
        };
        let operator = Rc::new(Self { layer: Some(Rc::new(self.layer(weight, constants.tensor(2))?)), ..self.clone() });
        Ok(Some(Prepared { operator, consumed: vec![1, 2], repacked: Vec::new() }))
    }
}

/// `[x, weight, x's zero point?, weight's zero point?]`: the exact int32 convolution of 8-bit tensors.
pub struct IntegerConvolution(pub Convolution);

/// The codes less their zero point, which is one number or one for each position of dim 0.
fn centered(codes: &Tensor, zero_point: Option<&Tensor>) -> Result<Tensor> {
    let is_byte = matches!(codes.dtype(), DType::I8 | DType::U8);
    ensure!(is_byte, Dtype, "the inputs must be int8 or uint8, not {}", codes.dtype());
    let wide = codes.cast(DType::I32)?;
    let Some(zero_point) = zero_point else {
        return Ok(wide);
    };
    Binary::Sub.apply(&wide, &Granularity { axis: 0, block: 0 }.spread(&zero_point.cast(DType::I32)?, codes.shape())?)
}

impl Operator for IntegerConvolution {
    fn name(&self) -> &str {
        "ConvInteger"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, weight) = ((inputs.tensor(0)?, inputs.optional(2)?), (inputs.tensor(1)?, inputs.optional(3)?));
        let is_plain = self.0.settings.groups == 1 && x.1.is_none_or(|zero| zero.numel() == 1 && zero.rank() <= 1);
        if is_plain && x.0.rank() == weight.0.rank() && x.0.rank() > 2 && weight.1.is_none_or(|zero| zero.rank() <= 1) {
            let padding = (self.0.padding)(&x.0.shape()[2..], &weight.0.shape()[2..])?;
            return Ok(integer_conv(x, weight, &self.0.settings.filled(padding.len()), &padding)?.into());
        }
        let x = centered(x.0, x.1)?;
        let layer = self.0.layer(&centered(weight.0, weight.1)?, None)?;
        Ok(self.0.apply(&layer, &x, None)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: Some(DType::I32), shape: self.0.output_shape(inputs), ints: None };
        Some(())
    }
}
