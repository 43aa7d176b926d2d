//! Quantized weights times float activations, by integer dot products.

use crate::error::Result;
use crate::tensor::Tensor;

/// Writes `input . weight^T + bias` to `out`. Returns false if the weight has no integer kernel.
pub fn multiply(
    _input: &[f32],
    _weight: &Tensor,
    _bias: Option<&[f32]>,
    _out: &mut [f32],
) -> Result<bool> {
    Ok(false)
}
