//! The layers that all architectures share, and how they get their weights.

use crate::error::{List, Result, ensure, error};
use crate::ops::norm::rows::standardize;
use crate::ops::{elementwise, index, matmul};
use crate::parallel;
use crate::tensor::{Buffer, DType, Operand, Tensor};

/// Given a role such as "query.bias" and a layer, gives the name that the file would use, and the tensor if it is there.
pub type Find<'a> = &'a dyn Fn(&str, usize) -> Result<(String, Option<Tensor>)>;

/// The weights of one layer, or those outside the layers.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub find: Find<'a>,
    pub layer: usize,
}

impl Weights<'_> {
    #[inline(never)]
    fn look_up(&self, role: &str, part: &str, shape: &[usize]) -> Result<(String, Option<Tensor>)> {
        let (name, tensor) = (self.find)(&format!("{role}.{part}"), self.layer)?;
        if let Some(tensor) = &tensor {
            ensure!(
                tensor.shape() == shape && tensor.dtype().is_float(),
                Format,
                "{name} is {} {}, but the model's settings call for floats of shape {}",
                tensor.dtype_name(),
                List(tensor.shape()),
                List(shape)
            );
        }
        Ok((name, tensor))
    }

    #[inline(never)]
    pub fn weight(&self, role: &str, shape: &[usize]) -> Result<Tensor> {
        let (name, tensor) = self.look_up(role, "weight", shape)?;
        tensor.ok_or_else(|| error!(Format, "the weights lack {name}"))
    }

    /// As float32, if the model has it.
    #[inline(never)]
    pub fn vector(&self, role: &str, part: &str, len: usize) -> Result<Option<Tensor>> {
        let (_, tensor) = self.look_up(role, part, &[len])?;
        tensor.map(|found| found.dense_as(DType::F32)).transpose()
    }

    #[inline(never)]
    pub fn linear(&self, role: &str, outputs: usize, inputs: usize) -> Result<Linear> {
        Ok(Linear { weight: self.weight(role, &[outputs, inputs])?, bias: self.vector(role, "bias", outputs)? })
    }

    /// A layer norm if `centred`, or else an RMS norm.
    #[inline(never)]
    pub fn norm(&self, role: &str, len: usize, centred: bool, eps: f64) -> Result<Norm> {
        Ok(Norm {
            weight: self.weight(role, &[len])?.dense_as(DType::F32)?,
            bias: self.vector(role, "bias", len)?,
            centred,
            eps: eps as f32,
        })
    }
}

pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    pub fn apply_into(&self, x: &[f32], out: &mut [f32]) -> Result<()> {
        matmul::linear_into(x, &self.weight, self.bias.as_ref().map(Tensor::values), out)
    }

    #[inline(never)]
    pub fn apply(&self, x: &[f32]) -> Result<Tensor> {
        let shape = self.weight.shape();
        let mut out = Tensor::uninit(DType::F32, &[x.len() / shape[1], shape[0]])?;
        self.apply_into(x, out.values_mut())?;
        Ok(out)
    }

    /// `residual + apply(x)`
    #[inline(never)]
    pub fn apply_onto(&self, x: &[f32], residual: &Tensor) -> Result<Tensor> {
        add(residual, self.apply(x)?)
    }
}

pub struct Norm {
    weight: Tensor,
    bias: Option<Tensor>,
    centred: bool,
    eps: f32,
}

impl Norm {
    /// Normalizes each run of the weight's length, which may be a head and not a whole row.
    #[inline(never)]
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let mut out = Tensor::uninit(DType::F32, x.shape())?;
        let (x, len) = (x.values::<f32>(), self.weight.numel());
        let affine = [Some(&self.weight), self.bias.as_ref()].map(|part| part.map(Tensor::values));
        parallel::rows(out.values_mut(), len, 3 * len, &|first, out| {
            let rows = &x[first * len..][..out.len()];
            standardize(rows, len, self.centred, affine, self.eps, out);
        });
        Ok(out)
    }
}

pub fn add(a: &Tensor, b: Tensor) -> Result<Tensor> {
    elementwise::add(a, &Operand::Tensor(b))
}

/// Some rows of a table, as float32.
#[inline(never)]
pub fn embed(table: &Tensor, ids: &[u32]) -> Result<Tensor> {
    index::embedding(table, &Tensor::from_slice(ids, &[ids.len()])?)?.dense_as(DType::F32)
}

/// How many tokens go through a layer of so many weights in one step: few enough to be quick and stay in the cache.
pub fn rows_per_step(weights: usize) -> usize {
    ((1 << 29) / weights).clamp(32, 128)
}

/// Checks a list of at least one token.
pub fn token_ids(ids: &Tensor, vocabulary: usize) -> Result<Buffer<u32>> {
    ensure!(
        ids.rank() == 1 && ids.numel() > 0,
        Shape,
        "ids must be a flat list of at least one token, not of shape {}",
        List(ids.shape())
    );
    ensure!(ids.dtype().is_int(), Dtype, "ids must be integers, not {}", ids.dtype_name());
    let mut checked = Buffer::uninit(ids.numel())?;
    for (slot, &id) in checked.iter_mut().zip(ids.dense_as(DType::I64)?.values::<i64>()) {
        ensure!(
            (0..vocabulary as i64).contains(&id),
            Index,
            "token {id} is outside the model's vocabulary of {vocabulary}"
        );
        *slot = id as u32;
    }
    Ok(checked)
}
