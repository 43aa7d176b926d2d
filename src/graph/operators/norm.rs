//! Softmax, and the norms over the last dims.

use super::Binary;
use crate::error::Result;
use crate::graph::{Info, Infos, Inputs, Operator, Outputs};
use crate::ops::elementwise::{self, Comparison};
use crate::ops::reduce::{self, Extreme, ReduceDims};
use crate::ops::{mask, norm, view};
use crate::tensor::Tensor;

#[derive(Clone, Copy)]
pub struct Softmax {
    pub axis: isize,
    pub logarithm: bool,
}

/// Corrects a log-softmax. For a probability near 1 the logarithm is lost to rounding, so it is computed again as
/// `log1p(-sum of the others)`.
fn refined(logarithms: Tensor, axis: isize) -> Result<Tensor> {
    let is_near_one = elementwise::compare(&logarithms, &(-1e-3).into(), Comparison::Gt)?;
    if reduce::truth(&is_near_one, ReduceDims::dims_from(0), Extreme::Largest)?.dense()?.bytes() == [0] {
        return Ok(logarithms);
    }
    let others = mask::masked_fill(&elementwise::exp(&logarithms)?, &is_near_one, &0.0.into())?;
    let rest = reduce::sum(&others, ReduceDims::new(&others, &[axis], true)?, None)?;
    mask::choose(&is_near_one, &elementwise::log1p(&elementwise::neg(&rest)?)?.into(), &logarithms.into())
}

impl Operator for Softmax {
    fn name(&self) -> &str {
        if self.logarithm { "LogSoftmax" } else { "Softmax" }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let result = norm::softmax(inputs.floats(0)?, self.axis, self.logarithm)?;
        Ok(if self.logarithm { refined(result, self.axis)? } else { result }.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = inputs[0].outline();
        Some(())
    }
}

/// `[x, weight?, bias?]`: a layer norm if it is centered, and else an RMS norm. Weight and bias may broadcast.
#[derive(Clone, Copy)]
pub struct Norm {
    /// The first of the dims that are normalized together.
    pub axis: isize,
    pub centered: bool,
    pub eps: f64,
}

/// A weight or bias broadcast to `shape`, the dims that are normalized. `None` if it differs from row to row of `x`.
fn per_row(parameter: &Tensor, x: &Tensor, shape: &[usize]) -> Option<Tensor> {
    let mut layout = parameter.layout().clone();
    while layout.rank() > shape.len() && layout.shape[0] == 1 {
        layout = layout.selected(0, 0);
    }
    let layout = layout.broadcast_to(shape).ok().filter(|_| parameter.rank() <= x.rank())?;
    Some(parameter.with_layout(layout))
}

impl Operator for Norm {
    fn name(&self) -> &str {
        if self.centered { "LayerNorm" } else { "RmsNorm" }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, mut weight, mut bias) = (inputs.floats(0)?, inputs.optional(1)?, inputs.optional(2)?);
        let shape = &x.shape()[view::existing_dim(self.axis, x.rank())?..];
        // What the kernel cannot take is applied afterwards. The bias must come after the weight.
        let row_weight = weight.and_then(|weight| per_row(weight, x, shape));
        weight.take_if(|_| row_weight.is_some());
        let row_bias = bias.filter(|_| weight.is_none() && self.centered).and_then(|bias| per_row(bias, x, shape));
        bias.take_if(|_| row_bias.is_some());
        let is_across_pixels = x.layout().has_channels_last() && shape.len() + 2 == x.rank();
        let mut result = match self.centered {
            // This is an instance norm of a convolution's output. `group_norm` reads it with the channels last, where
            // `layer_norm` would transpose it.
            true if is_across_pixels && row_weight.is_none() && row_bias.is_none() => {
                norm::group_norm(x, x.shape()[1], [None, None], self.eps)?
            }
            true => norm::layer_norm(x, shape, [row_weight.as_ref(), row_bias.as_ref()], self.eps)?,
            false => norm::rms_norm(x, shape, row_weight.as_ref(), Some(self.eps))?,
        };
        for (operator, parameter) in [(Binary::Mul, weight), (Binary::Add, bias)] {
            if let Some(parameter) = parameter {
                result = operator.apply(&result, &parameter.cast(x.dtype())?)?;
            }
        }
        Ok(result.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: inputs[0].dtype, shape: inputs.broadcast(), ints: None };
        Some(())
    }
}
