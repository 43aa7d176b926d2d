//! Runs a job on each matrix of a batch.

use super::rows::STRIP;
use crate::error::{Error, List, Result, ensure, error, fail};
use crate::ops::tasks::{pieces, tasks_for, try_chunks};
use crate::parallel;
use crate::simd::*;
use crate::tensor::{Buffer, DType, Layout, Shape, Tensor};
use seq_macro::seq;

/// What to do about a matrix that holds NaN or an infinity.
#[derive(Clone, Copy, PartialEq)]
pub enum NonFinite {
    Refuse,
    Allow,
}

/// One matrix of the batch.
pub struct Item<'a> {
    pub number: usize,
    /// A row-major copy, which the job may change.
    pub values: &'a mut [f64],
    /// About the largest absolute value.
    pub peak: f64,
    /// Row-major. The job fills them.
    pub outputs: [&'a mut [f64]; 3],
}

#[derive(Clone, Copy)]
pub struct Matrices<'a> {
    tensor: &'a Tensor,
    pub batch: &'a [usize],
    pub rows: usize,
    pub cols: usize,
    pub non_finite: NonFinite,
    /// How many copies of the matrix nalgebra allocates for one job, at most. It can be 0 if they take only a few KB.
    pub copies: usize,
}

impl<'a> Matrices<'a> {
    pub fn new(tensor: &'a Tensor) -> Result<Self> {
        let [ref batch @ .., rows, cols] = *tensor.shape() else {
            fail!(Shape, "a matrix has 2 dims or more, not shape {}", List(tensor.shape()));
        };
        Ok(Self { tensor, batch, rows, cols, non_finite: NonFinite::Refuse, copies: 0 })
    }

    pub fn square(tensor: &'a Tensor) -> Result<Self> {
        let matrices = Self::new(tensor)?;
        ensure!(
            matrices.rows == matrices.cols,
            Shape,
            "shape {} does not end in square matrices",
            List(tensor.shape())
        );
        Ok(matrices)
    }

    /// Runs `job` on each matrix. Returns the matrices as the jobs left them, and then an output for each of up to
    /// three `shapes`, all in float64. No job runs for empty matrices, so their outputs must be empty too.
    pub fn map(&self, shapes: &[&[usize]], job: &(dyn Fn(Item) -> Result<()> + Sync)) -> Result<Vec<Tensor>> {
        let mut tensors = vec![self.tensor.copy_as(DType::F64, Layout::contiguous(self.tensor.shape()))?];
        for shape in shapes {
            tensors.push(Tensor::uninit(DType::F64, &joined(self.batch, shape))?);
        }
        let (numel, Self { rows, cols, .. }) = (self.tensor.numel(), *self);
        if numel == 0 {
            return Ok(tensors);
        }
        let count = numel / (rows * cols);
        let share = pieces(count, tasks_for(numel as u64 * (rows.min(cols) as u64 + 16)));
        let tasks = pieces(count, share);
        // nalgebra aborts when memory runs out, so first see that there is space for the most that it takes.
        if self.copies > 0 {
            let scratch = (rows * cols).saturating_mul(self.copies).saturating_add((rows + cols).saturating_mul(2));
            Buffer::uninit_elements(scratch, size_of::<f64>() * tasks.min(parallel::threads()))?;
        }

        let mut lens = [0; 4];
        let mut slices: [(&mut [f64], usize); 4] = Default::default();
        for (place, tensor) in tensors.iter_mut().enumerate() {
            lens[place] = tensor.numel() / count;
            slices[place] = (tensor.values_mut(), lens[place] * share);
        }
        try_chunks(tasks, slices, |task, [inputs, first, second, third]| {
            for (at, values) in inputs.chunks_exact_mut(lens[0]).enumerate() {
                let (number, peak) = (task * share + at, peak(values));
                let outputs = [nth(first, at, lens[1]), nth(second, at, lens[2]), nth(third, at, lens[3])];
                let outcome = match peak.is_finite() || self.non_finite == NonFinite::Allow {
                    true => job(Item { number, values, peak, outputs }),
                    false => Err(error!(Value, "the matrix holds NaN or an infinity")),
                };
                outcome.map_err(|cause| self.locate(cause, number))?;
            }
            Ok(())
        })?;
        Ok(tensors)
    }

    #[cold]
    fn locate(&self, cause: Error, mut number: usize) -> Error {
        if self.batch.is_empty() {
            return cause;
        }
        let mut index = Shape::from_slice(self.batch);
        for size in index.iter_mut().rev() {
            (*size, number) = (number % *size, number / *size);
        }
        Error::new(cause.code(), format_args!("at {} of the batch, {cause}", List(&index)))
    }
}

#[inline(always)]
fn nth(values: &mut [f64], number: usize, len: usize) -> &mut [f64] {
    &mut values[number * len..][..len]
}

/// The largest absolute value, or NaN if there is one, cut to its first six digits: only the upper word of each is read.
#[inline(never)]
pub fn peak(values: &[f64]) -> f64 {
    let ((strips, rest), upper_words) =
        (values.as_chunks::<STRIP>(), constant!(u64, bits 0x7fff_ffff << 32).bitcast::<I32>());
    let mut peaks = splat(0i32);
    for strip in strips {
        seq!(I in 0..4 { peaks = peaks.max(load(&strip[2 * I..]).bitcast::<I32>() & upper_words); });
    }
    for &value in rest {
        peaks = peaks.max(splat(value).bitcast::<I32>() & upper_words);
    }
    f64::from_bits((peaks.reduce_max() as u64) << 32)
}

/// A power of two that brings `peak` near 1 without rounding anything, so that squares neither overflow nor vanish.
pub fn scale_for(peak: f64) -> f64 {
    let exponent = (peak.to_bits() >> 52).clamp(1, 2045);
    f64::from_bits((2046 - exponent) << 52)
}

#[inline(never)]
pub fn joined(batch: &[usize], rest: &[usize]) -> Shape {
    let mut shape = Shape::from_slice(batch);
    shape.extend_from_slice(rest);
    shape
}

/// A view with the last two dims swapped.
#[inline(never)]
pub fn transposed(x: &Tensor) -> Tensor {
    x.with_layout(x.layout().transposed(x.rank() - 2, x.rank() - 1))
}

/// Float64 results in the dtype that goes with the input `x`.
#[inline(never)]
pub fn results_for(x: &Tensor, results: &[&Tensor]) -> Result<Vec<Tensor>> {
    let mut cast = Vec::new();
    for result in results {
        cast.push(result.cast(x.dtype().or_float())?);
    }
    Ok(cast)
}
