//! A convolution that is prepared once.

use super::{Activation, Epilogue};
use crate::error::{List, Result, ensure};
use crate::ops::conv::{ConvSettings, Geometry, convolve};
use crate::ops::elementwise::add;
use crate::tensor::{DType, Layout, Shape, Tensor};

/// A plain or transposed convolution over one to three spatial dims.
///
/// Its methods take the zeros before and after each spatial dim as `padding`. For a transposed convolution these are
/// the outputs that are cut off, and a negative number adds outputs.
pub struct Conv {
    weight: Tensor,
    bias: Option<Tensor>,
    settings: ConvSettings,
}

impl Conv {
    /// `weight` is any view of `[outputs, inputs / groups, ...kernel]`, or `[inputs, outputs / groups, ...kernel]` for a
    /// transposed convolution. Halves stay halves, and quantized weights stay quantized.
    pub fn new(weight: &Tensor, bias: Option<&Tensor>, settings: ConvSettings) -> Result<Self> {
        settings.channels(weight.shape(), bias)?;
        Ok(Self { weight: weight.clone(), bias: bias.cloned(), settings })
    }

    pub fn output_shape(&self, input: &[usize], padding: &[[isize; 2]]) -> Result<Shape> {
        Ok(Geometry::new(input, self.weight.shape(), &self.settings, padding)?.1)
    }

    /// `activation(convolution + bias + residual)`. The result may lie in memory with its channels last.
    pub fn forward(
        &self,
        x: &Tensor,
        padding: &[[isize; 2]],
        residual: Option<&Tensor>,
        activation: Option<Activation>,
    ) -> Result<Tensor> {
        let mut out = convolve(x, &self.weight, self.bias.as_ref(), &self.settings, padding)?;
        if let Some(residual) = residual {
            let (given, wanted) = (List(residual.shape()), List(out.shape()));
            ensure!(residual.shape() == out.shape(), Shape, "the residual has shape {given}, not {wanted}");
            out = add(&out, &residual.clone().into())?;
        }
        let Some(activation) = activation else { return Ok(out) };
        let dtype = out.dtype();
        ensure!(dtype.compute() == DType::F32, Dtype, "a fused activation takes float32 or halves, not {dtype}");
        let mut floats = out.copy_as(DType::F32, Layout::contiguous(out.shape()))?;
        activation.apply(floats.values_mut());
        floats.cast(dtype)
    }

    /// [`Conv::forward`] into float32 values with the channels last, which is also the order of the residual.
    pub fn run(&self, x: &Tensor, padding: &[[isize; 2]], epilogue: Epilogue, out: &mut [f32]) -> Result<()> {
        let result = self.forward(x, padding, None, None)?;
        let channels = result.rank() - padding.len() - 1;
        let order: Shape = (0..result.rank()).filter(|&dim| dim != channels).chain([channels]).collect();
        out.copy_from_slice(result.with_layout(result.layout().permuted(&order)).dense_as(DType::F32)?.values());
        epilogue.finish(0, out);
        Ok(())
    }
}
