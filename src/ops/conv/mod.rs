//! Convolutions over one to three spatial dims, and their transposes.

mod bands;
mod depthwise;
mod geometry;
mod lanes;
mod options;
mod patches;
mod shifted;
mod transposed;
mod winograd;

pub(super) use geometry::setting;
pub use geometry::{ConvSettings, Geometry};
pub use options::{ConvOptions, Padding};

use super::matmul::kernels::sum_dtype;
use super::matmul::product_dtype;
use crate::error::Result;
use crate::tensor::{DType, Tensor, checked_numel};

/// The weight and the bias are dense and in the dtype that is summed. So is the input, but for `bands`.
#[derive(Clone, Copy)]
struct Convolution<'a> {
    geometry: Geometry,
    transposed: bool,
    input: &'a Tensor,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
}

/// A convolution over `rank` spatial dims, transposed if the options have an output padding.
pub fn conv(rank: usize, input: &Tensor, weight: &Tensor, options: &ConvOptions) -> Result<Tensor> {
    let (settings, padding) = options.resolve(rank, input.shape(), weight.shape())?;
    settings.channels(weight.shape(), options.bias)?;
    convolve(input, weight, options.bias, &settings, &padding)
}

/// Convolves with a weight as it lies. The bias has been checked against it.
pub fn convolve(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    settings: &ConvSettings,
    padding: &[[isize; 2]],
) -> Result<Tensor> {
    let (mut geometry, shape) = Geometry::new(input.shape(), weight.shape(), settings, padding)?;
    let result_dtype = product_dtype(input, weight, bias)?;
    let (dtype, outputs) = (sum_dtype(result_dtype), checked_numel(&shape)?);
    if outputs == 0 {
        return Tensor::uninit(result_dtype, &shape);
    }
    let (mut weight, mut transposed) = (weight.dense_as(dtype)?, settings.transposed);
    if transposed
        && dtype == DType::F32
        && let Some(plain) = transposed::as_plain(&geometry, &weight)?
    {
        ((geometry, weight), transposed) = (plain, false);
    }
    let bias = bias.map(|bias| bias.dense_as(dtype)).transpose()?;
    let convolution = Convolution { geometry, transposed, input, weight: &weight, bias: bias.as_ref() };
    let in_place = (input.dtype(), result_dtype) == (dtype, dtype) && input.dense_bytes().is_some();
    if in_place || input.numel() + outputs <= 2 * bands::BAND {
        return Convolution { input: &input.dense_as(dtype)?, ..convolution }.run(&shape)?.cast(result_dtype);
    }
    let mut out = Tensor::uninit(result_dtype, &shape)?;
    bands::run(&convolution, padding.len(), &mut out)?;
    Ok(out)
}

impl Convolution<'_> {
    fn run(&self, shape: &[usize]) -> Result<Tensor> {
        let mut out = Tensor::uninit(self.weight.dtype(), shape)?;
        let float32 = out.dtype() == DType::F32;
        // The depthwise kernel pads with zeros, which a transposed convolution's weights never meet.
        let may_pad = || !self.transposed || self.weight.values::<f32>().iter().all(|weight| weight.is_finite());
        if float32 && depthwise::suits(&self.geometry, self.transposed) && may_pad() {
            depthwise::run(self, out.values_mut())?;
        } else if self.transposed {
            transposed::run(self, &mut out)?;
        } else if float32 && winograd::suits(&self.geometry) && winograd::run(self, out.values_mut())? {
        } else if float32 && shifted::suits(&self.geometry) {
            shifted::run(self, out.bytes_mut())?;
        } else {
            patches::run(self, &mut out)?;
        }
        Ok(out)
    }
}
