//! The layers that all architectures share, and how they get their weights.

use crate::error::{List, Result, ensure, error};
use crate::nn::Linear;
use crate::ops::norm::scaling::standardize;
use crate::ops::tasks::try_chunks;
use crate::ops::{index, matmul};
use crate::parallel;
use crate::tensor::{Buffer, DType, Tensor};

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
        Linear::new(&self.weight(role, &[outputs, inputs])?, self.vector(role, "bias", outputs)?.as_ref())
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

/// The fewest rows that are worth a thread's reading of the whole weight. `None` for one that is gathered anew each time.
fn least_rows(layer: &Linear) -> Option<usize> {
    matmul::is_packed(layer.weight()).then(|| if layer.weight().is_quantized() { 4 } else { 24 })
}

/// Up to this many weights stay in the cache while every thread reads them all.
const MOST_SHARED_WEIGHTS: usize = 1 << 23;
/// Tasks of this many rows lose little to reading the weights anew, and let fast cores take over from slow ones.
const AMPLE_ROWS: usize = 32;

/// Into how many tasks to cut `rows` that go through these layers.
///
/// A thread that takes its own rows through all of them hands nothing to the others on the way. With one task, the
/// threads share each layer's outputs instead, and meet after every layer.
#[inline(never)]
pub fn row_tasks(rows: usize, layers: &[&Linear]) -> usize {
    let threads = parallel::threads();
    let suits = |layer: &&Linear| least_rows(layer).is_some_and(|least| rows >= least * threads);
    let weights = || layers.iter().fold(0usize, |sum, layer| sum.saturating_add(layer.weight().numel()));
    if threads > 1 && layers.iter().all(suits) && weights() <= MOST_SHARED_WEIGHTS {
        (rows / AMPLE_ROWS / threads).max(1) * threads
    } else {
        1
    }
}

/// Calls `job` with the first row of each task, and with its rows of every matrix. Each has `rows` rows.
#[inline(always)]
pub fn by_rows<const N: usize>(
    rows: usize,
    tasks: usize,
    matrices: [&mut [f32]; N],
    job: impl Fn(usize, [&mut [f32]; N]) -> Result<()> + Sync,
) -> Result<()> {
    let step = rows.div_ceil(tasks);
    let matrices = matrices.map(|matrix| {
        let chunk = matrix.len() / rows * step;
        (matrix, chunk)
    });
    try_chunks(rows.div_ceil(step), matrices, |task, own| job(task * step, own))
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
    pub fn apply(&self, x: &[f32], out: &mut [f32]) {
        let len = self.weight.numel();
        let affine = [Some(&self.weight), self.bias.as_ref()].map(|part| part.map(Tensor::values));
        parallel::rows(out, len, 3 * len, &|first, out| {
            let rows = &x[first * len..][..out.len()];
            standardize(rows, len, self.centred, affine, self.eps, out);
        });
    }
}

/// Room for a matrix.
#[inline(never)]
pub fn room(rows: usize, len: usize) -> Result<Buffer<f32>> {
    Buffer::uninit(rows.saturating_mul(len))
}

/// Some rows of a table, as float32 that may be written to.
#[inline(never)]
pub fn embed(table: &Tensor, ids: &[u32]) -> Result<Tensor> {
    let mut rows = index::embedding(table, &Tensor::from_slice(ids, &[ids.len()])?)?.dense_as(DType::F32)?;
    rows.make_unique()?;
    Ok(rows)
}

/// How many tokens go through a layer of so many weights in one step: few enough to be quick and stay in the cache.
pub fn rows_per_step(weights: usize) -> usize {
    ((1 << 29) / weights).clamp(32, 128)
}
