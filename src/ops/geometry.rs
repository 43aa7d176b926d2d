//! Cross products and distances between points.

use crate::dispatch;
use crate::error::{List, Result, ensure, fail};
use crate::ops::matmul::kernels::sum_dtype;
use crate::ops::matmul::product::{piece, tasks_for, try_tasks};
use crate::ops::matmul::product_dtype;
use crate::ops::reduce::monoid::{Max, Monoid};
use crate::parallel::{self, Disjoint};
use crate::simd::{math, *};
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Buffer, DType, Layout, Tensor, broadcast_shapes};
use bytemuck::{cast_slice, cast_slice_mut};
use seq_macro::seq;

/// Along `dim`, or else along the first dim of size 3.
pub fn cross(a: &Tensor, b: &Tensor, dim: Option<isize>) -> Result<Tensor> {
    let dtype = product_dtype(a, b, None)?;
    let dim = match dim {
        Some(dim) => Some(a.dim(dim)?),
        None => a.shape().iter().position(|&size| size == 3),
    };
    let fits = |&dim: &usize| a.rank() == b.rank() && a.shape().get(dim) == Some(&3) && b.shape()[dim] == 3;
    let Some(dim) = dim.filter(fits) else {
        fail!(
            Shape,
            "shapes {} and {} do not fit; both need the same number of dims and size 3 along dim",
            List(a.shape()),
            List(b.shape())
        );
    };
    let (shape, computed) = (broadcast_shapes(a.shape(), b.shape())?, sum_dtype(dtype));
    let mut out = Tensor::uninit(computed, &shape)?;
    let spread = |x: &Tensor| x.with_layout(x.layout().broadcast_to(&shape)?).dense_as(computed);
    let (a, b) = (spread(a)?, spread(b)?);
    let kernel = match computed {
        DType::F32 => cross_lines::<f32>,
        DType::F64 => cross_lines::<f64>,
        DType::I64 | DType::U64 => cross_lines::<i64>,
        _ => cross_lines::<i32>,
    };
    let line = shape[dim + 1..].iter().product::<usize>().wrapping_mul(computed.width());
    let (a, b, group) = (a.bytes(), b.bytes(), line.wrapping_mul(3));
    parallel::rows(out.bytes_mut(), group, line, &|first, out| {
        kernel(&a[first * group..][..out.len()], &b[first * group..][..out.len()], line, out)
    });
    out.cast(dtype)
}

/// All three slices are groups of three lines of `line` bytes.
fn cross_lines<T: Lane>(a: &[u8], b: &[u8], line: usize, out: &mut [u8])
where
    V<T>: std::ops::Mul<Output = V<T>> + std::ops::Sub<Output = V<T>>,
{
    macro_rules! cross_at {
        ($at:expr, |$from:ident| $load:expr, |$to:ident, $value:ident| $store:expr) => {{
            let [a, b] = seq!(SIDE in 0..2 { [#([
                { let $from = [a, b][SIDE].as_ptr().add($at).cast::<T>(); $load },
                { let $from = [a, b][SIDE].as_ptr().add($at + line).cast::<T>(); $load },
                { let $from = [a, b][SIDE].as_ptr().add($at + 2 * line).cast::<T>(); $load },
            ],)*] });
            seq!(I in 0..3 {
                let $value = a[(I + 1) % 3] * b[(I + 2) % 3] - a[(I + 2) % 3] * b[(I + 1) % 3];
                let $to = out.as_mut_ptr().add($at + I * line).cast::<T>();
                $store;
            });
        }};
    }
    let mut at = 0;
    // A group of neighbours fills most of a vector, and the next one overwrites the last lane.
    let turn = std::hint::black_box(load(&[4u8, 5, 6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 0, 1, 2, 3]));
    while T::LANES == 4 && line == 4 && at + 16 <= out.len() {
        // SAFETY: the slices have one length, and a vector of it is left.
        unsafe {
            let (a, b) = (load_at(a.as_ptr().add(at).cast::<T>()), load_at(b.as_ptr().add(at).cast::<T>()));
            let turned = a * b.swizzle_dyn(turn) - a.swizzle_dyn(turn) * b;
            store_at(out.as_mut_ptr().add(at).cast::<T>(), turned.swizzle_dyn(turn));
        }
        at += 12;
    }
    while at < out.len() {
        let end = at + line;
        // SAFETY: `at` stays in the first line of a group.
        unsafe {
            while at + 16 <= end {
                cross_at!(at, |from| load_at(from), |to, value| store_at(to, value));
                at += 16;
            }
            while at < end {
                cross_at!(at, |from| splat(*from), |to, value| *to = value[0]);
                at += size_of::<T>();
            }
        }
        at += 2 * line;
    }
}

/// The `p`-norm of the difference between each row of `a` and each row of `b`.
///
/// Differences are taken one by one: the shortcut through a matrix product loses the distance between near points.
pub fn cdist(a: &Tensor, b: &Tensor, p: f64) -> Result<Tensor> {
    let ([a_batch @ .., rows, size], [b_batch @ .., cols, b_size]) = (a.shape(), b.shape()) else {
        return Err(mismatch(a, b));
    };
    if size != b_size {
        return Err(mismatch(a, b));
    }
    ensure!(p >= 0.0, Value, "p must be 0 or more");
    let (batch, (rows, cols, size)) = (broadcast_shapes(a_batch, b_batch)?, (*rows, *cols, *size));
    let mut shape = batch.clone();
    shape.extend_from_slice(&[rows, cols]);
    let dtype = a.dtype().promote(b.dtype()).or_float();
    if size == 0 || shape.contains(&0) {
        return Tensor::zeros(dtype, &shape);
    }
    let (computed, width) = (dtype.compute(), dtype.compute().width());
    let mut out = Tensor::uninit(computed, &shape)?;
    let (a_items, b_items) = (Layout::contiguous(a_batch), Layout::contiguous(b_batch));
    let (a_items, b_items) = (a_items.broadcast_to(&batch)?, b_items.broadcast_to(&batch)?);
    let (a, b) = (a.dense_as(computed)?, b.dense_as(computed)?);
    let kernel = dispatch!(float, computed, T => match p {
        1.0 => distances::<T, ABSOLUTE>,
        2.0 => distances::<T, SQUARE>,
        f64::INFINITY => distances::<T, LARGEST>,
        _ => distances::<T, POWER>,
    });
    let (panel, row_step) = (32 / width, rows.min(256));
    let (panels, row_blocks) = (cols.div_ceil(panel), rows.div_ceil(row_step));
    let units = a_items.numel() * row_blocks * panels;
    let share = units.div_ceil(tasks_for(out.numel() as u64 * size as u64));
    let target = Disjoint::new(out.bytes_mut());
    try_tasks(units.div_ceil(share), &|task| {
        let mut packed = Buffer::<[u8; 32]>::zeroed(size)?;
        for unit in piece(units, share, task) {
            let item = unit / panels / row_blocks;
            let (these, those) = (piece(rows, row_step, unit / panels % row_blocks), piece(cols, panel, unit % panels));
            let from = Grid { offset: (b_items.offset_of(item) * cols + those.start) * size, ..Grid::dense(size) };
            copy_grid(
                width,
                b.bytes(),
                from.transposed(),
                cast_slice_mut(&mut packed),
                Grid::dense(panel),
                size,
                those.len(),
            );
            let a = &a.bytes()[(a_items.offset_of(item) * rows + these.start) * size * width..];
            let out = target.as_ptr().wrapping_add(((item * rows + these.start) * cols + those.start) * width);
            // SAFETY: each unit has its own rectangle of the output.
            unsafe { kernel(a, these.len(), &packed, p, (out, cols, those.len())) };
        }
        Ok(())
    })?;
    out.cast(dtype)
}

fn mismatch(a: &Tensor, b: &Tensor) -> crate::error::Error {
    crate::error::error!(
        Shape,
        "shapes {} and {} do not fit; expected [..., points, size] with one size",
        List(a.shape()),
        List(b.shape())
    )
}

const ABSOLUTE: u8 = 0;
const SQUARE: u8 = 1;
const LARGEST: u8 = 2;
const POWER: u8 = 3;

/// `|x|^p`, but 0 for an `x` of 0 also when `p` is 0.
#[inline(never)]
fn power<T: FloatLane>(x: V<T>, p: V<T>) -> V<T> {
    math::only_where::<T>(x.simd_ne(splat(T::zero())), math::pow::<T>(x.abs(), p))
}

/// From `rows` points of `a` to the two vectors of points in `panel`. `out` is a corner, a pitch and its columns.
#[inline(never)]
unsafe fn distances<T: FloatLane, const NORM: u8>(
    a: &[u8],
    rows: usize,
    panel: &[[u8; 32]],
    p: f64,
    (out, pitch, cols): (*mut u8, usize, usize),
) where
    Max<T>: Monoid<Value = T>,
{
    let (a, size) = (&cast_slice::<u8, T>(a)[..rows * panel.len()], panel.len());
    let (zero, exponent) = (splat(T::zero()), splat(num_traits::cast::<_, T>(p).unwrap_or(T::one())));
    for first in (0..rows).step_by(4) {
        // Past the end, the last point is taken again.
        let points = seq!(I in 0..4 { [#(a.as_ptr().wrapping_add(usize::min(first + I, rows - 1) * size),)*] });
        let mut sums = seq!(_ in 0..4 { [#([zero, zero],)*] });
        for (at, step) in panel.iter().enumerate() {
            let step = step.as_ptr().cast::<T>();
            let others = unsafe { [load_at(step), load_at(step.add(T::LANES))] };
            seq!(I in 0..4 {
                let value = splat(unsafe { *points[I].add(at) });
                seq!(J in 0..2 {
                    let (gap, sum) = (value - others[J], sums[I][J]);
                    sums[I][J] = match NORM {
                        ABSOLUTE => sum + gap.abs(),
                        SQUARE => gap.mul_add(gap, sum),
                        LARGEST => Max::<T>::combine(sum, gap.abs()),
                        _ => sum + power::<T>(gap, exponent),
                    };
                });
            });
        }
        for (row, sums) in (first..rows).zip(&sums) {
            let out = unsafe { std::slice::from_raw_parts_mut(out.cast::<T>().add(row * pitch), cols) };
            for (out, &sum) in out.chunks_mut(T::LANES).zip(sums) {
                store_part(
                    out,
                    match NORM {
                        SQUARE => sum.sqrt(),
                        POWER if p != 0.0 => power::<T>(sum, splat(T::one()) / exponent),
                        _ => sum,
                    },
                );
            }
        }
    }
}
