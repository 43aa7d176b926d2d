//! Distances between points.
#![expect(unsafe_code)]

use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::reduce::monoid::{Max, Monoid};
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::Disjoint;
use crate::simd::{math, *};
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Buffer, Layout, Tensor, broadcast_shapes};
use bytemuck::{cast_slice, cast_slice_mut};
use seq_macro::seq;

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
    let kernel = dispatch!(float, computed, T => distances::<T>);
    let (panel, row_step) = (32 / width, rows.min(256));
    let (panels, row_blocks) = (pieces(cols, panel), pieces(rows, row_step));
    let units = a_items.numel() * row_blocks * panels;
    let tasks = tasks_for(out.numel() as u64 * size as u64);
    let target = Disjoint::new(out.bytes_mut());
    try_ranges(units, tasks, &|share| {
        let mut packed = Buffer::<[u8; 32]>::zeroed(size)?;
        for unit in share {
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

/// The distances from `rows` points of `a` to the points in `panel`, which fill two vectors. `out` is
/// `(first element, pitch, columns)`.
#[inline(never)]
unsafe fn distances<T: FloatLane>(
    a: &[u8],
    rows: usize,
    panel: &[[u8; 32]],
    p: f64,
    (out, pitch, cols): (*mut u8, usize, usize),
) where
    Max<T>: Monoid<Value = T>,
{
    let (a, size) = (&cast_slice::<u8, T>(a)[..rows * panel.len()], panel.len());
    let exponent = splat(num_traits::cast::<_, T>(p).unwrap_or(T::one()));
    let sums_of = match p {
        1.0 => sums::<T, ABSOLUTE>,
        2.0 => sums::<T, SQUARE>,
        f64::INFINITY => sums::<T, LARGEST>,
        _ => sums::<T, POWER>,
    };
    let mut sums = [[exponent; 2]; 4];
    for first in 0..rows.div_ceil(4) {
        // Past the end, the last point is taken again.
        let points = seq!(I in 0..4 { [#(a.as_ptr().wrapping_add(usize::min(4 * first + I, rows - 1) * size),)*] });
        // SAFETY: each point has `size` coordinates.
        unsafe { sums_of(&points, panel, &exponent, &mut sums) };
        for (row, sums) in (4 * first..rows).zip(&sums) {
            let out = unsafe { std::slice::from_raw_parts_mut(out.cast::<T>().add(row * pitch), cols) };
            if p == 2.0 && cols == 2 * T::LANES {
                store(out, sums[0].sqrt());
                store(&mut out[T::LANES..], sums[1].sqrt());
                continue;
            }
            for (half, &sum) in sums.iter().enumerate() {
                let root = match p {
                    2.0 => sum.sqrt(),
                    0.0 | 1.0 | f64::INFINITY => sum,
                    _ => power::<T>(sum, splat(T::one()) / exponent),
                };
                store_part(&mut out[cols.min(half * T::LANES)..], root);
            }
        }
    }
}

/// The distances from four points to those of `panel`, before their roots are taken.
#[inline(never)]
unsafe fn sums<T: FloatLane, const NORM: u8>(
    points: &[*const T; 4],
    panel: &[[u8; 32]],
    exponent: &V<T>,
    out: &mut [[V<T>; 2]; 4],
) where
    Max<T>: Monoid<Value = T>,
{
    let (points, zero) = (*points, splat(T::zero()));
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
                    _ => sum + power::<T>(gap, *exponent),
                };
            });
        });
    }
    seq!(I in 0..4 { (out[I][0], out[I][1]) = (sums[I][0], sums[I][1]); });
}
