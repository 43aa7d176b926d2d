//! Running sums, products and extremes along one dim, a cache-sized block at a time.

use super::monoid::{Max, Monoid, Product, Sum, dispatch_max, flipped, order_flip};
use super::totals::{integer_terms, total_dtype};
use super::{Extreme, Over, in_parts};
use crate::error::Result;
use crate::parallel::{self, Disjoint};
use crate::simd::*;
use crate::tensor::{BLOCK, DType, Layout, Region, Scratch, Tensor, convert};

/// The elements in a block: whole vectors, so that a line's carry is right, and some to spare in a [`Scratch`].
const CAPACITY: usize = BLOCK - 16;
/// The most columns in a block.
const STRIP: usize = CAPACITY / 4;

/// Dense `[batches, rows, cols]` elements to scan down the rows, with a vector to spare after each of the three runs.
struct Block {
    source: *const u8,
    target: *mut u8,
    /// The last row of the block above. It receives this block's.
    carry: *mut u8,
    is_first: bool,
    batches: usize,
    rows: usize,
    cols: usize,
    flip: u64,
}

/// A vector that runs past its row writes where a later one will.
#[inline(never)]
unsafe fn scan_block<M: Monoid>(block: &Block) {
    let (flip, identity) = (splat(block.flip).to_bytes(), std::hint::black_box(splat(M::IDENTITY)));
    let (&Block { rows, cols, .. }, lanes) = (block, M::Value::LANES);
    let (mut source, mut target, carries) =
        (block.source.cast::<M::Value>(), block.target.cast::<M::Value>(), block.carry.cast::<M::Value>());
    let last_lane = std::hint::black_box(U8::from_fn(TOKEN, |byte| (byte | (16 - size_of::<M::Value>())) as u8));
    // SAFETY: `Block` promises the elements and the room after them.
    unsafe {
        for _ in 0..block.batches {
            let mut col = cols.next_multiple_of(lanes);
            while col > 0 {
                col -= lanes;
                let mut carry = if block.is_first { identity } else { load_at(carries.add(col)) };
                let (mut at, end) = (col, rows * cols);
                if cols == 1 {
                    while at < end {
                        let run = prefix::<M>(flipped::<M::Value>(load_at(source.add(at)), flip), identity);
                        store_at(target.add(at), flipped::<M::Value>(M::combine(run, carry), flip));
                        carry = M::combine(run.swizzle_dyn(last_lane), carry);
                        at += lanes;
                    }
                }
                while at < end {
                    carry = M::combine(flipped::<M::Value>(load_at(source.add(at)), flip), carry);
                    store_at(target.add(at), flipped::<M::Value>(carry, flip));
                    at += cols;
                }
                store_at(carries.add(col), carry);
            }
            (source, target) = (source.add(rows * cols), target.add(rows * cols));
        }
    }
}

/// The scan of one vector's lanes.
#[inline(always)]
fn prefix<M: Monoid>(mut x: V<M::Value>, identity: V<M::Value>) -> V<M::Value> {
    macro_rules! steps {
        ($($bytes:literal)+) => {$(
            if const { size_of::<M::Value>() <= $bytes } {
                x = M::combine(x, identity.to_bytes().slide::<{ 16 - $bytes }>(x.to_bytes()).bitcast());
            }
        )+};
    }
    steps!(1 2 4 8);
    x
}

/// Scans a row of float32 in float64, converting in registers.
#[inline(never)]
fn scan_singles<M: Monoid<Value = f64>>(row: &[f32], out: &mut [f32]) {
    let identity = std::hint::black_box(splat(M::IDENTITY));
    let mut carry = identity;
    let ((fours, rest), (out_fours, out_rest)) = (row.as_chunks::<4>(), out.as_chunks_mut::<4>());
    for (four, out) in fours.iter().zip(out_fours) {
        let (low, high) = load(four).widen();
        let low = M::combine(identity.zip_low(low), low);
        let high = M::combine(M::combine(identity.zip_low(high), high), low.zip_high(low));
        store(out, M::combine(low, carry).narrow(M::combine(high, carry)));
        carry = M::combine(high.zip_high(high), carry);
    }
    for (&value, out) in rest.iter().zip(out_rest) {
        carry = M::combine(splat(f64::from(value)), carry);
        *out = carry.narrow(carry)[0];
    }
}

/// [`scan_block`] for integer products, one element at a time, as [`products`](super::products) explains.
#[inline(never)]
unsafe fn scan_products(block: &Block) {
    let &Block { rows, cols, .. } = block;
    let (source, target, carries) = (block.source.cast::<i64>(), block.target.cast::<i64>(), block.carry.cast::<i64>());
    // SAFETY: `Block` promises the elements.
    unsafe {
        for batch in 0..block.batches {
            for col in 0..cols {
                let mut carry = if block.is_first { 1 } else { *carries.add(col) };
                let (mut at, end) = (batch * rows * cols + col, (batch + 1) * rows * cols);
                while at < end {
                    carry = carry.wrapping_mul(*source.add(at));
                    *target.add(at) = carry;
                    at += cols;
                }
                *carries.add(col) = carry;
            }
        }
    }
}

type RowScan = fn(&[f32], &mut [f32]);

struct Scan {
    kernel: unsafe fn(&Block),
    /// The same scan for dense rows of float32.
    of_singles: Option<RowScan>,
    flip: u64,
    /// Elements are cast to the first dtype, scanned in the second, and stored as the third.
    dtypes: [DType; 3],
}

impl Scan {
    fn run(&self, x: &Tensor, dim: isize) -> Result<Tensor> {
        let (dim, [cast, _, stored]) = (x.dim(dim)?, self.dtypes);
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
                in_parts(x, Over::dim(dim), parallel::threads(), [stored], &scan).map(|[result]| result)
            }
        }
    }

    /// Scans every `len` rows of `matrix`, which is a layout of `x`'s elements.
    fn run_rows(&self, x: &Tensor, matrix: &Layout, len: usize) -> Result<Tensor> {
        let [_, computed, stored] = self.dtypes;
        let mut result = Tensor::uninit(stored, x.shape())?;
        let (inner, row_stride, col_stride) = (matrix.shape[1], matrix.strides[0], matrix.strides[1]);
        if let Some(scan) = self.of_singles.filter(|_| inner == 1) {
            parallel::rows(result.values_mut(), len, 2 * len, &|first, out| {
                let rows = x.values()[first * len..].chunks(len);
                rows.zip(out.chunks_mut(len)).for_each(|(row, out)| scan(row, out));
            });
            return Ok(result);
        }
        let outer = x.numel() / (len * inner);
        let strips = inner.div_ceil(STRIP);
        let strip = inner.div_ceil(strips);
        let most_rows = CAPACITY / strip;
        let most_batches = if strips == 1 { (most_rows / len).max(1) } else { 1 };
        let output = Disjoint::new(result.bytes_mut());
        parallel::ranges(outer.div_ceil(most_batches) * strips, 2 * most_batches * len * strip, &|tasks| {
            let (mut source, mut target, mut carry) = (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
            let (source, target, carry) =
                (source.take::<u8>(8 * BLOCK), target.take::<u8>(8 * BLOCK), carry.take::<u8>(8 * BLOCK));
            for task in tasks {
                let (batch, col) = (task / strips * most_batches, task % strips * strip);
                let (batches, cols) = (most_batches.min(outer - batch), strip.min(inner.saturating_sub(col)));
                for row in (0..len).step_by(most_rows) {
                    let rows = most_rows.min(len - row);
                    let first = (batch * len + row) * inner + col;
                    let (runs, run_len) = if strips == 1 { (1, batches * rows * cols) } else { (rows, cols) };
                    let run_bytes = run_len * computed.width();
                    let skipped = (batch * len + row) as isize * row_stride + col as isize * col_stride;
                    let offset = matrix.offset.wrapping_add_signed(skipped);
                    let region = Region { offset, rows: batches * rows, cols, row_stride, col_stride };
                    x.read_region(&region, computed, &mut source[..runs * run_bytes]);
                    let block = Block {
                        source: source.as_ptr(),
                        target: target.as_mut_ptr(),
                        carry: carry.as_mut_ptr(),
                        is_first: row == 0,
                        batches,
                        rows,
                        cols,
                        flip: self.flip,
                    };
                    // SAFETY: a block fits its scratch, and tasks write different elements.
                    unsafe {
                        (self.kernel)(&block);
                        for run in 0..runs {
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
        of_singles: None,
        flip: order_flip(computed, which == Extreme::Largest),
        dtypes: [stored, computed, stored],
    }
}

/// Floats accumulate in float64 and integers in int64. In bool, a total is the extreme `of_bools`.
fn totals<Float: Monoid<Value = f64>>(
    x: &Tensor,
    dtype: Option<DType>,
    of_integers: unsafe fn(&Block),
    of_bools: Extreme,
) -> Scan {
    match dtype.unwrap_or(total_dtype(x.dtype())) {
        DType::Bool => extremes(DType::Bool, of_bools),
        dtype if dtype.is_float() => Scan {
            kernel: scan_block::<Float>,
            of_singles: (dtype == DType::F32).then_some(scan_singles::<Float>),
            flip: 0,
            dtypes: [dtype, DType::F64, dtype],
        },
        dtype => Scan {
            kernel: of_integers,
            of_singles: None,
            flip: 0,
            dtypes: [integer_terms(x, dtype), DType::I64, dtype],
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
