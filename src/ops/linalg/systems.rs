//! Linear systems, inverses and determinants.

use super::lu::{LuFactors, factor};
use super::matrices::{Item, Matrices, NonFinite, joined, peak, results_for, transposed};
use super::rows::{divide, swap_rows};
use super::spectral::{Singular, singular_parts};
use super::triangular::Triangle;
use crate::error::{List, Result, ensure};
use crate::ops::{create, elementwise, matmul::matmul, view};
use crate::tensor::{DType, Layout, Tensor, broadcast_shapes};

/// The columns of the identity that go through the lower factor together.
const IDENTITY_BLOCK: usize = 64;

/// Each determinant as a signed fraction, which is 0 for a singular matrix, and a power of two. In that form the
/// product of the pivots cannot overflow.
fn determinant_parts(x: &Tensor, non_finite: NonFinite) -> Result<(Tensor, Tensor)> {
    let LuFactors { size, upper, swaps, .. } = factor(x, non_finite, true)?;
    let batch = &x.shape()[..x.rank() - 2];
    let (mut fractions, mut powers) = (Tensor::uninit(DType::F64, batch)?, Tensor::uninit(DType::F64, batch)?);
    let (upper, swaps) = (upper.values::<f64>(), swaps.values::<f64>());
    for (number, parts) in fractions.values_mut().iter_mut().zip(powers.values_mut()).enumerate() {
        let (mut fraction, mut power) = (1.0, 0);
        for row in 0..size {
            let place = number * size + row;
            let (pivot, pivot_power) = libm::frexp(upper[place * size + row]);
            fraction *= if swaps[place] == row as f64 { pivot } else { -pivot };
            power += pivot_power;
            if fraction.abs() < 0.5 {
                (fraction, power) = (2.0 * fraction, power - 1);
            }
        }
        (*parts.0, *parts.1) = (fraction + 0.0, f64::from(power));
    }
    Ok((fractions, powers))
}

pub fn det(x: &Tensor, non_finite: NonFinite) -> Result<Tensor> {
    let (mut values, powers) = determinant_parts(x, non_finite)?;
    for (value, &power) in values.values_mut::<f64>().iter_mut().zip(powers.values::<f64>()) {
        *value = libm::scalbn(*value, power as i32);
    }
    values.cast(x.dtype().or_float())
}

/// The sign of each determinant, and the logarithm of its absolute value.
pub fn slogdet(x: &Tensor) -> Result<Vec<Tensor>> {
    let (mut signs, mut logs) = determinant_parts(x, NonFinite::Refuse)?;
    for (sign, log) in signs.values_mut::<f64>().iter_mut().zip(logs.values_mut::<f64>()) {
        *log = libm::log(2.0 * sign.abs()) + (*log - 1.0) * std::f64::consts::LN_2;
        *sign = if *sign == 0.0 { 0.0 } else { 1f64.copysign(*sign) };
    }
    results_for(x, &[&signs, &logs])
}

/// Gives `solver` the right-hand sides `b` as matrices, under the batch dims that both operands broadcast to.
fn with_right_sides(a: &Tensor, b: &Tensor, solver: &dyn Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let Matrices { batch, rows, .. } = Matrices::new(a)?;
    // As in PyTorch, `b` holds vectors if it has one dim, or the shape of `a` without its last dim.
    let is_vector = b.rank() == 1 || b.shape() == &a.shape()[..a.rank() - 1];
    let sides = if is_vector { view::unsqueeze(b, -1)? } else { b.clone() };
    let fits = sides.rank() >= 2 && sides.shape()[sides.rank() - 2] == rows;
    ensure!(
        fits,
        Shape,
        "b {} must be [{rows}] or [..., {rows}, columns] for shape {}",
        List(b.shape()),
        List(a.shape())
    );
    let (own_batch, own_shape) = sides.shape().split_at(sides.rank() - 2);
    let shape = joined(&broadcast_shapes(batch, own_batch)?, own_shape);
    crate::tensor::checked_numel(&shape)?;
    let solution = solver(&sides.with_layout(sides.layout().broadcast_to(&shape)?))?;
    if is_vector { view::select(&solution, -1, 0)? } else { solution }.cast(a.dtype().promote(b.dtype()).or_float())
}

pub fn solve(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    Matrices::square(a)?;
    with_right_sides(a, b, &|sides| substitute(a, sides, false))
}

pub fn inv(a: &Tensor) -> Result<Tensor> {
    let size = Matrices::square(a)?.rows;
    // An empty batch of large matrices needs no identity.
    let identity = create::eye(if a.numel() == 0 { size.min(1) } else { size }, DType::F64)?;
    substitute(a, &identity.with_layout(identity.layout().broadcast_to(a.shape())?), true)?.cast(a.dtype().or_float())
}

/// Solves `a . x = sides` by LU decomposition. Each matrix of `a` is factored once, even if it is broadcast over
/// several of `sides`.
fn substitute(a: &Tensor, sides: &Tensor, is_identity: bool) -> Result<Tensor> {
    let LuFactors { size, upper, lower, swaps } = factor(a, NonFinite::Refuse, false)?;
    let matrices = Matrices::new(sides)?;
    let (cols, owners) = (matrices.cols, Layout::contiguous(&a.shape()[..a.rank() - 2]).broadcast_to(matrices.batch)?);
    let (upper, lower, swaps) = (upper.values::<f64>(), lower.values::<f64>(), swaps.values::<f64>());
    let is_identity = is_identity && size > IDENTITY_BLOCK;
    let mut solutions = matrices.map(&[], &|Item { number, values, .. }| {
        let first_row = owners.offset_of(number) * size;
        let swaps = swaps[first_row..][..size].iter().map(|&other| other as usize).enumerate();
        let lower = Triangle { values: &lower[first_row * size..], size, is_lower: true };
        divide(values, -1.0);
        if is_identity {
            // With the swaps left for last, the zeros above the diagonal need no work.
            for start in (0..size).step_by(IDENTITY_BLOCK) {
                lower.solve_negated(values, cols, start..size, &(start..size.min(start + IDENTITY_BLOCK)))?;
            }
        } else {
            swaps.clone().for_each(|(row, other)| swap_rows(values, cols, row, other, 0..cols));
            lower.solve_negated(values, cols, 0..size, &(0..cols))?;
        }
        let upper = Triangle { values: &upper[first_row * size..], size, is_lower: false };
        upper.solve_negated(values, cols, 0..size, &(0..cols))?;
        if is_identity {
            for row in values.chunks_exact_mut(cols) {
                swaps.clone().rev().for_each(|(col, other)| row.swap(col, other));
            }
        }
        ensure!(peak(values).is_finite(), Value, "the solution is too large for float64");
        Ok(())
    })?;
    Ok(solutions.swap_remove(0))
}

/// Two float64 factors of the pseudo-inverse. Singular values up to `cutoff` times the largest count as 0.
/// `input_rounding` is the relative error that the entries are taken to have.
fn inverse_factors(a: &Tensor, cutoff: Option<f64>, input_rounding: f64) -> Result<(Tensor, Tensor)> {
    ensure!(cutoff.is_none_or(|cutoff| cutoff >= 0.0), Value, "the tolerance must be zero or more");
    let Singular { u_t, mut values, v_t } = singular_parts(a)?;
    let Matrices { rows, cols, .. } = Matrices::new(a)?;
    for values in values.values_mut::<f64>().chunks_exact_mut(rows.min(cols).max(1)) {
        // The default cutoff is what rounding, in the decomposition or in the input, could have turned a zero into.
        let relative_norm = values.iter().map(|value| (value / values[0]).powi(2)).sum::<f64>().sqrt();
        let noise = (rows.max(cols) as f64 * f64::EPSILON).max(input_rounding * relative_norm);
        let least = cutoff.unwrap_or(noise) * values[0];
        let largest = values[0];
        values.iter_mut().for_each(|value| *value = if *value > least { value.recip() } else { 0.0 });
        let fits = largest.is_finite() && peak(values).is_finite();
        ensure!(fits, Value, "the values are too large or too small for float64; scale the matrix");
    }
    Ok((transposed(&elementwise::mul(&v_t, &view::unsqueeze(&values, -1)?.into())?), u_t))
}

pub fn pinv(a: &Tensor, cutoff: Option<f64>) -> Result<Tensor> {
    let is_exact = a.dtype() == DType::F64 || !a.dtype().is_float();
    let (first, second) = inverse_factors(a, cutoff, if is_exact { 0.0 } else { f32::EPSILON.into() })?;
    matmul(&first, &second)?.cast(a.dtype().or_float())
}

/// Of the solutions with the least squared error, the shortest.
pub fn lstsq(a: &Tensor, b: &Tensor, cutoff: Option<f64>) -> Result<Tensor> {
    with_right_sides(a, b, &|sides| {
        let checked = Matrices::new(sides)?.map(&[], &|_| Ok(()))?;
        // As in NumPy. A cutoff for float32 would drop the intercept of a line through points far from 0.
        let (first, second) = inverse_factors(a, cutoff, 0.0)?;
        matmul(&first, &matmul(&second, &checked[0])?)
    })
}
