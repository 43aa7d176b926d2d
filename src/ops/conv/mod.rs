//! Convolutions over one to three spatial dims, and their transposes.
//!
//! A *plane* is one channel of one image, and a *tap* is one position in a filter. The methods in `channels_last` serve
//! prepared float32 layers, whose filters are packed. The others read the weight and the planes as PyTorch lays them
//! out, in any dtype, which is faster for a weight that is used once. [`ConvCall::run`] chooses among those.

mod bands;
pub mod channels_last;
mod depthwise;
mod geometry;
mod lanes;
mod options;
mod patches;
mod shifted;
mod transposed;

pub(super) use geometry::setting;
pub use geometry::{ConvDim, ConvGeometry, ConvSettings};
pub use options::{ConvOptions, Padding};

use super::epilogue::Epilogue;
use super::matmul::kernels::sum_dtype;
use super::matmul::product_dtype;
use crate::error::Result;
use crate::tensor::{DType, Tensor, checked_numel};
use channels_last::winograd::{self, RangeCheck};
use channels_last::{Bias, ConvJob, Filters};

/// The operands of one convolution. The weight and the bias are dense, and in the dtype that sums are taken in. The
/// methods need the same of the input, which [`ConvCall::run`] sees to.
#[derive(Clone, Copy)]
struct ConvCall<'a> {
    geometry: ConvGeometry,
    rank: usize,
    transposed: bool,
    input: &'a Tensor,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
}

/// Convolves without packing the weight, giving a row-major result. The bias has been checked against the weight.
pub fn convolve(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    settings: &ConvSettings,
    padding: &[[isize; 2]],
) -> Result<Tensor> {
    let (mut geometry, shape) = ConvGeometry::new(input.shape(), weight.shape(), settings, padding)?;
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
    let convolution =
        ConvCall { geometry, rank: padding.len(), transposed, input, weight: &weight, bias: bias.as_ref() };
    let in_place = (input.dtype(), result_dtype) == (dtype, dtype) && input.dense_bytes().is_some();
    if input.numel() + outputs <= 2 * bands::BAND || in_place && !convolution.suits_winograd() {
        return convolution.run(&shape)?.dense_as(result_dtype);
    }
    let mut out = Tensor::uninit(result_dtype, &shape)?;
    bands::run(&convolution, &mut out)?;
    Ok(out)
}

fn suits_winograd(geometry: &ConvGeometry) -> bool {
    winograd::suits(geometry, RangeCheck::ByChannel)
}

/// Some methods for a transposed convolution multiply weights by zeros that stand for no input at all. An infinite or
/// NaN weight would turn those into NaN, so they check this first.
pub fn all_finite(weight: &Tensor) -> Result<bool> {
    let weight = weight.dense_as(DType::F32)?;
    Ok(weight.values::<f32>().iter().all(|weight| weight.is_finite()))
}

impl ConvCall<'_> {
    fn suits_winograd(&self) -> bool {
        self.weight.dtype() == DType::F32 && !self.transposed && suits_winograd(&self.geometry)
    }

    /// Chooses a method and runs it. The input may have any layout and dtype, and the result any layout.
    fn run(&self, shape: &[usize]) -> Result<Tensor> {
        if self.suits_winograd()
            && let Some(out) = self.by_winograd(shape)?
        {
            return Ok(out);
        }
        let (dtype, geometry) = (self.weight.dtype(), &self.geometry);
        let dense = &ConvCall { input: &self.input.dense_as(dtype)?, ..*self };
        let (mut out, float32) = (Tensor::uninit(dtype, shape)?, dtype == DType::F32);
        if float32 && depthwise::suits(geometry, self.transposed) && (!self.transposed || all_finite(self.weight)?) {
            depthwise::run(dense, out.values_mut())?;
        } else if self.transposed {
            transposed::run(dense, &mut out)?;
        } else if float32 && shifted::suits(geometry) {
            shifted::run(dense, out.bytes_mut())?;
        } else {
            patches::run(dense, &mut out)?;
        }
        Ok(out)
    }

    fn by_winograd(&self, shape: &[usize]) -> Result<Option<Tensor>> {
        let geometry = self.geometry;
        let input = channels_last::pixels(self.input, self.rank)?;
        let filters = Filters::new(self.weight, geometry.groups, false)?;
        let bias = &Bias::new(self.bias, geometry.groups * geometry.outputs)?;
        let job = ConvJob { geometry, transposed: false, input: input.values(), bias, epilogue: Epilogue::default() };
        let mut out = Tensor::uninit_with(DType::F32, channels_last::layout(shape, self.rank))?;
        Ok(winograd::run(&job, &filters, RangeCheck::ByChannel, out.values_mut())?.then_some(out))
    }
}
