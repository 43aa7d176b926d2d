//! Running sums, products and extremes along one dim, a cache-sized block at a time.
#![expect(unsafe_code)]

use super::monoid::{Max, Monoid, Product, Sum, dispatch_max, order_flip};
use super::scan_kernels::{ScanBlock, scan_block, scan_f32_columns, scan_f32_rows, scan_products};
use super::totals::{integer_terms, total_dtype};
use super::{Extreme, ReduceDims};
use crate::error::Result;
use crate::ops::parts::in_parts;
use crate::parallel::{self, Disjoint};
use crate::tensor::{BLOCK, DType, Layout, Region, Scratch, Tensor, convert};

/// The most elements in a block. It is whole vectors, so that a row's running total ends in the last lane, and leaves
/// spare space in a [`Scratch`].
const CAPACITY: usize = BLOCK - 16;
/// The most columns in a block.
const STRIP: usize = CAPACITY / 4;

type ScanKernel = unsafe fn(&ScanBlock);
type RowScan = fn(&[f32], usize, &mut [f32]);

struct Scan {
    kernel: ScanKernel,
    /// The same scan for dense rows of float32, and for its columns.
    f32_kernels: Option<(RowScan, ScanKernel)>,
    flip: u64,
    /// Elements are cast to `cast`, scanned in `computed`, and written as `stored`.
    cast: DType,
    computed: DType,
    stored: DType,
}

impl Scan {
    fn run(&self, x: &Tensor, dim: isize) -> Result<Tensor> {
        let (dim, &Self { cast, stored, .. }) = (x.dim(dim)?, self);
        if x.numel() == 0 {
            return Tensor::uninit(stored, x.shape());
        }
        let (len, inner) = (x.shape().get(dim).copied().unwrap_or(1), x.shape().iter().skip(dim + 1).product());
        // Down the columns of a matrix, blocks are read through its strides. All else is made dense in parts.
        let is_readable = x.dense_bytes().is_some() || inner > 1 && len * inner == x.numel();
        match x.layout().reshaped(&[x.numel() / inner, inner]) {
            Some(matrix) if is_readable && x.dtype() == cast => self.run_rows(x, &matrix, len),
            _ => {
                let scan = |part: &Tensor| Ok([self.run(&part.dense_as(cast)?, dim as isize)?]);
                // A single column is scanned like a row, which rounds differently. So where columns are cut must not
                // depend on the threads.
                let least = if inner == 1 { parallel::threads() } else { 16 };
                in_parts(x, ReduceDims::dim(dim), least, [stored], &scan).map(|[result]| result)
            }
        }
    }

    /// Scans every `len` rows of `matrix`, which is a layout of `x`'s elements.
    fn run_rows(&self, x: &Tensor, matrix: &Layout, len: usize) -> Result<Tensor> {
        let &Self { computed, stored, .. } = self;
        let mut result = Tensor::uninit(stored, x.shape())?;
        let (inner, row_stride, col_stride) = (matrix.shape[1], matrix.strides[0], matrix.strides[1]);
        if let Some((scan, _)) = self.f32_kernels.filter(|_| inner == 1) {
            parallel::rows(result.values_mut(), len, 2 * len, &|first, out| {
                scan(&x.values()[first * len..], len, out);
            });
            return Ok(result);
        }
        let outer = x.numel() / (len * inner);
        // Strips are of even width, so that none is narrower than a vector.
        let strips = inner.div_ceil(STRIP);
        let strip = inner.div_ceil(strips);
        let most_rows = CAPACITY / strip;
        let most_batches = if strips == 1 { (most_rows / len).max(1) } else { 1 };
        let (kernel, computed) = self.f32_kernels.map_or((self.kernel, computed), |(_, kernel)| (kernel, DType::F32));
        // Kernels work on the tensors themselves where those have their dtype and rows that fill a vector.
        let is_wide = inner * computed.width() >= 16;
        let input = x.storage_bytes().filter(|_| is_wide && x.dtype() == computed && col_stride == 1);
        let (writes_output, output) = (is_wide && stored == computed, Disjoint::new(result.bytes_mut()));
        parallel::ranges(outer.div_ceil(most_batches) * strips, 2 * most_batches * len * strip, &|tasks| {
            let (mut source, mut target, mut carry) = (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
            let (source, target, carry) =
                (source.take::<u8>(8 * BLOCK), target.take::<u8>(8 * BLOCK), carry.take::<u8>(8 * BLOCK));
            for task in tasks {
                let (batch, place) = (task / strips * most_batches, task % strips);
                let (col, cols) = (
                    place * (inner / strips) + place.min(inner % strips),
                    inner / strips + usize::from(place < inner % strips),
                );
                let batches = most_batches.min(outer - batch);
                for row in (0..len).step_by(most_rows) {
                    let rows = most_rows.min(len - row);
                    let first = (batch * len + row) * inner + col;
                    let (runs, run_len) = if strips == 1 { (1, batches * rows * cols) } else { (rows, cols) };
                    let run_bytes = run_len * computed.width();
                    let skipped = (batch * len + row) as isize * row_stride + col as isize * col_stride;
                    let offset = matrix.offset.wrapping_add_signed(skipped);
                    let region = Region { offset, rows: batches * rows, cols, row_stride, col_stride };
                    if input.is_none() {
                        x.read_region(&region, computed, &mut source[..runs * run_bytes]);
                    }
                    let block = ScanBlock {
                        source: input
                            .map_or(source.as_ptr(), |input| input.as_ptr().wrapping_add(offset * computed.width())),
                        target: if writes_output {
                            output.as_ptr().wrapping_add(first * stored.width())
                        } else {
                            target.as_mut_ptr()
                        },
                        source_pitch: input.map_or(cols as isize, |_| row_stride),
                        target_pitch: if writes_output { inner } else { cols } as isize,
                        carry: carry.as_mut_ptr(),
                        is_first: row == 0,
                        batches,
                        rows,
                        cols,
                        flip: self.flip,
                    };
                    // SAFETY: a block fits its scratch, and tasks write different elements.
                    unsafe {
                        kernel(&block);
                        for run in 0..if writes_output { 0 } else { runs } {
                            let out = output.slice((first + run * inner) * stored.width(), run_len * stored.width());
                            convert(computed, &target[run * run_bytes..], stored, out);
                        }
                    }
                }
            }
        });
        Ok(result)
    }
}

fn extremes(stored: DType, which: Extreme) -> Scan {
    let computed = stored.compute();
    Scan {
        kernel: dispatch_max!(computed, T => scan_block::<Max<T>>),
        f32_kernels: None,
        flip: order_flip(computed, which == Extreme::Largest),
        cast: stored,
        computed,
        stored,
    }
}

/// Floats accumulate in float64 and integers in int64. In bool, a total is the extreme `of_bools`.
fn totals<Float: Monoid<Value = f64>>(
    x: &Tensor,
    dtype: Option<DType>,
    of_integers: ScanKernel,
    of_bools: Extreme,
) -> Scan {
    match dtype.unwrap_or(total_dtype(x.dtype())) {
        DType::Bool => extremes(DType::Bool, of_bools),
        dtype if dtype.is_float() => Scan {
            kernel: scan_block::<Float>,
            f32_kernels: (dtype == DType::F32).then_some((scan_f32_rows::<Float>, scan_f32_columns::<Float>)),
            flip: 0,
            cast: dtype,
            computed: DType::F64,
            stored: dtype,
        },
        dtype => Scan {
            kernel: of_integers,
            f32_kernels: None,
            flip: 0,
            cast: integer_terms(x, dtype),
            computed: DType::I64,
            stored: dtype,
        },
    }
}

pub fn running_sum(x: &Tensor, dim: isize, dtype: Option<DType>) -> Result<Tensor> {
    totals::<Sum<f64>>(x, dtype, scan_block::<Sum<i64>>, Extreme::Largest).run(x, dim)
}

pub fn running_product(x: &Tensor, dim: isize, dtype: Option<DType>) -> Result<Tensor> {
    totals::<Product<f64>>(x, dtype, scan_products, Extreme::Smallest).run(x, dim)
}

pub fn running_extreme(x: &Tensor, dim: isize, which: Extreme) -> Result<Tensor> {
    extremes(x.dtype(), which).run(x, dim)
}
