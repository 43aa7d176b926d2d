//! Consecutive layers that treat each row by itself, run as one step. In a transformer that is all that lies between
//! two attentions.
//!
//! A batch of rows goes through all the layers, so the results in between stay in the cache and never become tensors.
//! With enough rows each thread takes its own, and threads need not wait for each other after every layer.

use crate::error::Result;
use crate::graph::Inputs;
use crate::nn::{self, Activation, Epilogue};
use crate::ops::norm::scaling::standardize;
use crate::ops::tasks::try_chunks;
use crate::parallel;
use crate::simd::*;
use crate::tensor::{Buffer, DType, Shape, Tensor};
use smallvec::SmallVec;

/// The most results that the layers of one step may have in all.
pub const MAX_RESULTS: usize = 16;
/// The most rows that each thread computes before the run gets a chance to pause.
const PART_ROWS: usize = 128;
/// Threads take separate rows only up to this many weights, since each then reads all of them and they must stay in the
/// cache.
const MOST_SHARED_WEIGHTS: usize = 1 << 23;
/// The rows in a task: enough to pay for reading the weights again, and few enough that fast cores can take over work
/// from slow ones.
const AMPLE_ROWS: usize = 32;

pub enum RowLayer {
    /// Linear layers that all read the first operand, with a result each. The second operand, if any, is their
    /// residual.
    Linears(Vec<(nn::Linear, Option<Activation>)>),
    /// The weight and the bias are dense float32.
    Norm {
        affine: [Option<Tensor>; 2],
        centered: bool,
        eps: f32,
    },
    Add,
    Mul,
}

#[derive(Clone, Copy)]
pub enum RowOperand {
    Absent,
    Input(usize),
    /// The results of all layers are numbered in order.
    Result(usize),
}

#[derive(Clone, Copy)]
pub struct RowResult {
    pub width: usize,
    pub is_output: bool,
}

/// The inputs are float32, have the widths that the layers need, and differ in no other dim.
#[derive(Default)]
pub struct RowWise {
    /// The names of the operators, joined by `+`.
    pub name: String,
    pub layers: Vec<(RowLayer, [RowOperand; 2])>,
    pub results: Vec<RowResult>,
}

/// How far a step has come.
pub struct Progress {
    inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    rows: usize,
    done: usize,
}

impl RowWise {
    pub fn start(&self, operands: &Inputs) -> Result<Progress> {
        let mut inputs = operands.tensors()?;
        for input in &mut inputs {
            *input = input.dense()?;
        }
        let (mut shape, mut outputs) = (Shape::from_slice(inputs[0].shape()), Vec::new());
        let last = shape.len() - 1;
        for result in self.results.iter().filter(|result| result.is_output) {
            shape[last] = result.width;
            outputs.push(Tensor::uninit(DType::F32, &shape)?);
        }
        Ok(Progress { inputs, outputs, rows: shape[..last].iter().product(), done: 0 })
    }

    /// Computes some more rows, and says whether those were the last.
    pub fn advance(&self, progress: &mut Progress) -> Result<bool> {
        let Progress { ref inputs, ref mut outputs, rows, done } = *progress;
        let left = rows - done;
        if left == 0 {
            return Ok(true);
        }
        let count = left.div_ceil(left.div_ceil(PART_ROWS * parallel::threads()));
        let share = count.div_ceil(self.tasks(count));
        let scratch_width: usize =
            self.results.iter().filter(|result| !result.is_output).map(|result| result.width).sum();
        let mut scratch = Buffer::<f32>::uninit(scratch_width.saturating_mul(count))?;
        let (mut scratch, mut outputs) = (&mut scratch[..], outputs.iter_mut());
        let mut matrices: [(&mut [f32], usize); MAX_RESULTS] = Default::default();
        for (matrix, &RowResult { width, is_output }) in matrices.iter_mut().zip(&self.results) {
            let values = match is_output {
                true => outputs.next().map(|output| &mut output.values_mut()[done * width..][..count * width]),
                false => scratch.split_off_mut(..count * width),
            };
            *matrix = (values.unwrap_or_default(), share * width);
        }
        try_chunks(count.div_ceil(share), matrices, |task, mut results| {
            self.run_rows(inputs, done + task * share, &mut results)
        })?;
        progress.done += count;
        Ok(count == left)
    }

    /// How many tasks to split `rows` into. With 1, the threads split each layer's outputs instead.
    fn tasks(&self, rows: usize) -> usize {
        let (threads, mut weights) = (parallel::threads(), 0usize);
        if threads == 1 {
            return 1;
        }
        for (layer, _) in &self.layers {
            let RowLayer::Linears(linears) = layer else { continue };
            for (linear, _) in linears {
                // Each thread would read the whole weight, which pays only if it has this many rows.
                let least = if linear.weight().is_quantized() { 4 } else { 24 };
                weights = weights.saturating_add(linear.weight().numel());
                if rows < least * threads || weights > MOST_SHARED_WEIGHTS {
                    return 1;
                }
            }
        }
        (rows / AMPLE_ROWS / threads).max(1) * threads
    }

    /// Fills `results`, whose rows are those of the inputs from number `first` on.
    #[inline(never)]
    fn run_rows(&self, inputs: &[Tensor], first: usize, results: &mut [&mut [f32]]) -> Result<()> {
        let (rows, mut next) = (results[0].len() / self.results[0].width, 0);
        for (layer, operands) in &self.layers {
            let (earlier, later) = results.split_at_mut(next);
            let [x, other] = operands.map(|operand| match operand {
                RowOperand::Absent => None,
                RowOperand::Result(number) => Some(&*earlier[number]),
                RowOperand::Input(index) => {
                    let width = inputs[index].shape().last()?;
                    Some(&inputs[index].values()[first * width..][..rows * width])
                }
            });
            next += layer.apply(x.unwrap_or_default(), other, self.results[next].width, later)?;
        }
        Ok(())
    }
}

impl RowLayer {
    /// Writes this layer's results to the start of `results`, and returns how many there are.
    fn apply(&self, x: &[f32], other: Option<&[f32]>, width: usize, results: &mut [&mut [f32]]) -> Result<usize> {
        if let Self::Linears(linears) = self {
            let mut targets = SmallVec::<[_; 3]>::new();
            for ((linear, activation), out) in linears.iter().zip(results) {
                targets.push((linear, Epilogue { residual: other, activation: *activation }, &mut **out));
            }
            nn::Linear::run_together(x, &mut targets)?;
            return Ok(linears.len());
        }
        parallel::rows(results[0], width, 3 * width, &|first, out| {
            let part = first * width..first * width + out.len();
            if let Self::Norm { affine, centered, eps } = self {
                let affine = affine.each_ref().map(|row| row.as_ref().map(Tensor::values));
                standardize(&x[part], width, *centered, affine, *eps, out);
            } else {
                combine(&x[part.clone()], &other.unwrap_or_default()[part], matches!(self, Self::Add), out);
            }
        });
        Ok(1)
    }
}

/// `out = a + b` if `adds`, and otherwise `out = a * b`.
#[inline(never)]
fn combine(a: &[f32], b: &[f32], adds: bool, out: &mut [f32]) {
    let (groups, rest) = out.as_chunks_mut::<8>();
    for ((out, a), b) in groups.iter_mut().zip(a.as_chunks::<8>().0).zip(b.as_chunks::<8>().0) {
        let (a, b): ([F32; 2], [F32; 2]) = ([load(a), load(&a[4..])], [load(b), load(&b[4..])]);
        let (low, high) = if adds { (a[0] + b[0], a[1] + b[1]) } else { (a[0] * b[0], a[1] * b[1]) };
        store(out, low);
        store(&mut out[4..], high);
    }
    for (out, index) in rest.iter_mut().zip(8 * groups.len()..) {
        *out = if adds { a[index] + b[index] } else { a[index] * b[index] };
    }
}
