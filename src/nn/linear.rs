//! A matrix product whose weight is known beforehand.

use super::Epilogue;
use crate::error::{List, Result, ensure};
use crate::ops::matmul::{self, LinearTarget};
use crate::tensor::{DType, Tensor};
use smallvec::SmallVec;

/// `out = epilogue(x . weight^T + bias)`, in float32.
#[derive(Clone)]
pub struct Linear {
    weight: Tensor,
    /// Dense float32.
    bias: Option<Tensor>,
}

impl Linear {
    /// Packs `weight`, any view of `[outputs, inputs]`, so that the caller can drop it. Halves stay halves, and
    /// quantized weights stay quantized.
    pub fn new(weight: &Tensor, bias: Option<&Tensor>) -> Result<Self> {
        ensure!(weight.rank() == 2, Shape, "the weight has shape {}, not [outputs, inputs]", List(weight.shape()));
        ensure!(weight.dtype().is_float(), Dtype, "the weight is {}, not floats", weight.dtype_name());
        Self { weight: matmul::pack_weight(weight)?, bias: None }.with_bias(bias)
    }

    /// The same packed weight with another bias.
    pub fn with_bias(&self, bias: Option<&Tensor>) -> Result<Self> {
        let outputs = self.outputs();
        if let Some(bias) = bias {
            ensure!(bias.numel() == outputs, Shape, "the bias has shape {}, not [{outputs}]", List(bias.shape()));
        }
        Ok(Self { weight: self.weight.clone(), bias: bias.map(|bias| bias.dense_as(DType::F32)).transpose()? })
    }

    /// `[outputs, inputs]` over the packed storage, which every operator can read.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    pub fn outputs(&self) -> usize {
        self.weight.shape()[0]
    }

    pub fn inputs(&self) -> usize {
        self.weight.shape()[1]
    }

    /// `x` is `[rows, inputs]` and `out` is `[rows, outputs]`. The work is shared among the threads.
    pub fn run(&self, x: &[f32], epilogue: Epilogue, out: &mut [f32]) -> Result<()> {
        matmul::linear_into(x, &mut [self.target(x, epilogue, out)])
    }

    /// [`Linear::run`] for several layers on one input. For quantized weights the input is then rounded to integers
    /// only once.
    pub fn run_together(x: &[f32], layers: &mut [(&Self, Epilogue, &mut [f32])]) -> Result<()> {
        let mut targets = SmallVec::<[LinearTarget; 3]>::new();
        for (layer, epilogue, out) in layers {
            targets.push(layer.target(x, *epilogue, out));
        }
        matmul::linear_into(x, &mut targets)
    }

    fn target<'a>(&'a self, x: &[f32], epilogue: Epilogue<'a>, out: &'a mut [f32]) -> LinearTarget<'a> {
        assert!(x.len() as u64 * self.outputs() as u64 == out.len() as u64 * self.inputs() as u64);
        LinearTarget { weight: &self.weight, bias: self.bias.as_ref().map(Tensor::values), epilogue, out }
    }
}
