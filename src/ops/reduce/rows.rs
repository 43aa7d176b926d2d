//! Reductions of a few dense rows of floats, for kernels that work on slices. They use one thread and no heap.
#![expect(unsafe_code)]

use super::kernels::{LONGEST_ROW, ReduceBlock, ReduceKernel};
use super::map_row::Real;
use super::monoid::{Max, Sum};
use super::steps::{Flipped, Plain, Squared};
use crate::dispatch;
use crate::simd::*;
use crate::tensor::{DType, Element, Scratch};

/// The most rows in one call.
pub const BATCH: usize = 64;

/// Scratch memory for the results of a batch, and for the kernels to work in.
pub struct RowResults(Scratch);

impl RowResults {
    #[inline(always)]
    pub fn uninit() -> Self {
        Self(Scratch::uninit())
    }

    /// Space for results that the caller computes itself.
    #[inline(always)]
    pub fn slots<T: Lane>(&mut self, rows: usize) -> &mut [T] {
        self.0.take(rows)
    }

    /// One sum for each row of `len` values.
    pub fn sums<T: FloatLane + Element>(&mut self, values: &[T], len: usize) -> &mut [T] {
        let kernel = dispatch!(float, T::DTYPE, F => ReduceKernel::along::<Plain<Sum<F>>>());
        self.reduce(kernel, values, len, &[], |a, b| a + b)
    }

    /// The largest value of each row, or NaN.
    pub fn maxima<T: FloatLane + Element>(&mut self, values: &[T], len: usize) -> &mut [T] {
        // A step that flips nothing is unrolled further, which pays only for long rows.
        let kernel = match T::DTYPE {
            DType::F32 if len >= 256 => ReduceKernel::along::<Plain<Max<f32>>>(),
            dtype => dispatch!(float, dtype, F => ReduceKernel::along::<Flipped<F>>()),
        };
        self.reduce(kernel, values, len, &[], |a, b| if a.is_nan() || a > b { a } else { b })
    }

    /// Each row's sum of squared distances from its center.
    pub fn squared_distances<T: FloatLane + Element>(&mut self, values: &[T], len: usize, centers: &[T]) -> &mut [T] {
        assert!(centers.len() * len >= values.len());
        let kernel = dispatch!(float, T::DTYPE, F => ReduceKernel::along::<Squared<F>>());
        self.reduce(kernel, values, len, centers, |a, b| a + b)
    }

    #[inline(never)]
    fn reduce<T: Lane>(
        &mut self,
        kernel: ReduceKernel,
        values: &[T],
        len: usize,
        centers: &[T],
        merge: fn(T, T) -> T,
    ) -> &mut [T] {
        let rows = values.len() / len;
        assert!(rows <= BATCH);
        let (out, spare) = self.0.take::<T>(2 * (BATCH + 1) * T::LANES).split_at_mut((BATCH + 1) * T::LANES);
        let mut data = values.as_ptr();
        if len < T::LANES {
            spare[..values.len()].copy_from_slice(values);
            data = spare.as_ptr();
        }
        // Pieces of even length, so that the last is not shorter than a vector.
        let pieces = len.div_ceil(LONGEST_ROW);
        for piece in 0..pieces {
            let start = piece * (len / pieces);
            let block = ReduceBlock {
                data: data.wrapping_add(start).cast(),
                rows,
                cols: if piece + 1 == pieces { len - start } else { len / pieces },
                stride: len * size_of::<T>(),
                centers: centers.as_ptr().cast(),
                flip: 0,
                rows_before: 0,
                out: if start == 0 { out.as_mut_ptr() } else { spare.as_mut_ptr() }.cast(),
            };
            // SAFETY: rows shorter than a vector were moved to where there is space after them.
            unsafe { (kernel.run)(&block) };
            if start > 0 {
                out.iter_mut().zip(&spare[..rows]).for_each(|(total, &part)| *total = merge(*total, part));
            }
        }
        &mut out[..rows]
    }
}

/// The largest value, or NaN. The row is not empty.
pub fn max<T: Real>(row: &[T]) -> T {
    RowResults::uninit().maxima(row, row.len())[0]
}

/// The sum of a row that is not empty.
pub fn sum<T: Real>(row: &[T]) -> T {
    RowResults::uninit().sums(row, row.len())[0]
}
