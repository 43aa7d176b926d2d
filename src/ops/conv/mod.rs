//! Convolutions over one to three spatial dims, and their transposes.

mod depthwise;
mod geometry;
mod lanes;
mod patches;
mod transposed;
mod winograd;

pub(super) use geometry::setting;
pub use geometry::{ConvOptions, Padding};

use super::matmul::kernels::sum_dtype;
use super::matmul::product_dtype;
use crate::error::Result;
use crate::tensor::{DType, Tensor};
use geometry::Geometry;

/// A convolution whose operands are dense and in the dtype of the output.
struct Convolution<'a> {
    geometry: Geometry,
    input: &'a Tensor,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
}

/// A convolution over `rank` spatial dims, transposed if the options have an output padding.
pub fn conv(rank: usize, input: &Tensor, weight: &Tensor, options: &ConvOptions) -> Result<Tensor> {
    let (geometry, shape) = Geometry::new(rank, input.shape(), weight.shape(), options)?;
    let result_dtype = product_dtype(input, weight, options.bias)?;
    let dtype = sum_dtype(result_dtype);
    let mut out = Tensor::uninit(dtype, &shape)?;
    if out.numel() > 0 {
        let (input, weight) = (&input.dense_as(dtype)?, &weight.dense_as(dtype)?);
        let bias = options.bias.map(|bias| bias.dense_as(dtype)).transpose()?;
        let convolution = Convolution { geometry, input, weight, bias: bias.as_ref() };
        if options.output_padding.is_some() {
            transposed::run(&convolution, &mut out)?;
        } else {
            convolution.run(&mut out)?;
        }
    }
    out.cast(result_dtype)
}

impl Convolution<'_> {
    fn run(&self, out: &mut Tensor) -> Result<()> {
        if out.dtype() == DType::F32 {
            if depthwise::suits(&self.geometry) {
                return depthwise::run(self, out.values_mut());
            }
            if winograd::suits(&self.geometry) && winograd::run(self, out.values_mut())? {
                return Ok(());
            }
        }
        patches::run(self, out)
    }
}
