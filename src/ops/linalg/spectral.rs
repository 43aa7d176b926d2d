//! Eigenvalues of symmetric matrices, and singular values.

use super::band::Band;
use super::matrices::{Item, Matrices, peak, results_for, scale_for, transposed};
use super::rows::{copy_transposed, divide, swap_rows, to_nalgebra};
use crate::error::Result;
use crate::tensor::Tensor;
use nalgebra::{Bidiagonal, DMatrix, SymmetricTridiagonal};

/// The eigenvalues, rising, and the eigenvectors as columns. Only the lower triangle of `x` counts.
pub fn eigh(x: &Tensor) -> Result<Vec<Tensor>> {
    let mut matrices = Matrices::square(x)?;
    let size = matrices.rows;
    matrices.copies = 3;
    let parts =
        matrices.map(&[&[size], &[size, size]], &|Item { values, outputs: [eigenvalues, vectors, _], .. }| {
            for row in 0..size {
                values[row * size..][row + 1..size].fill(0.0);
            }
            let scale = scale_for(peak(values));
            let (basis, diagonal, mut above) =
                SymmetricTridiagonal::new(to_nalgebra(values, size, [size, size], scale)).unpack();
            eigenvalues.copy_from_slice(diagonal.as_slice());
            vectors.copy_from_slice(basis.as_slice());
            Band { diagonal: eigenvalues, above: above.as_mut_slice(), left: vectors, right: &mut [] }.diagonalize()?;
            divide(eigenvalues, scale);
            arrange(eigenvalues, 1.0, vectors, &mut []);
            Ok(())
        })?;
    results_for(x, &[&parts[1], &transposed(&parts[2])])
}

/// The thin `u`, the singular values, falling, and `vh`.
pub fn svd(x: &Tensor) -> Result<Vec<Tensor>> {
    let parts = singular_parts(x)?;
    results_for(x, &[&transposed(&parts.u_t), &parts.values, &parts.v_t])
}

/// In float64, with the singular vectors as rows.
pub struct Singular {
    pub u_t: Tensor,
    pub values: Tensor,
    pub v_t: Tensor,
}

pub fn singular_parts(x: &Tensor) -> Result<Singular> {
    let mut matrices = Matrices::new(x)?;
    let (rows, cols) = (matrices.rows, matrices.cols);
    let short = rows.min(cols);
    matrices.copies = 3;
    let mut parts = matrices.map(&[&[short, rows], &[short], &[short, cols]], &|item| {
        let Item { values, peak, outputs: [u_t, diagonal, v_t], .. } = item;
        let scale = scale_for(peak);
        // A wide matrix is decomposed as its transpose.
        let (tall, left, right) = match rows >= cols {
            true => (to_nalgebra(values, cols, [rows, cols], scale), &mut *u_t, &mut *v_t),
            false => {
                divide(values, scale.recip());
                (DMatrix::from_vec(cols, rows, values.to_vec()), &mut *v_t, &mut *u_t)
            }
        };
        let reduced = Bidiagonal::new(tall);
        left.copy_from_slice(reduced.u().as_slice());
        copy_transposed((right, short), (reduced.v_t().as_slice(), short), [short, short], 1.0);
        diagonal.copy_from_slice(reduced.diagonal().as_slice());
        Band { diagonal, above: reduced.off_diagonal().as_mut_slice(), left, right }.diagonalize()?;
        for (value, vector) in diagonal.iter_mut().zip(right.chunks_exact_mut(short)) {
            divide(vector, 1f64.copysign(*value));
            *value = value.abs() / scale;
        }
        arrange(diagonal, -1.0, v_t, u_t);
        Ok(())
    })?;
    Ok(Singular { v_t: parts.swap_remove(3), values: parts.swap_remove(2), u_t: parts.swap_remove(1) })
}

/// Sorts `values` in a `direction`, 1 or -1, along with a row of `vectors` and of `partners` for each. The sign of such
/// a pair is arbitrary, so it is chosen to make the vector's largest entry positive.
fn arrange(values: &mut [f64], direction: f64, vectors: &mut [f64], partners: &mut [f64]) {
    let (len, partner_len) = (vectors.len() / values.len(), partners.len() / values.len());
    for place in 0..values.len() {
        let mut best = place;
        for other in place + 1..values.len() {
            if direction * values[other] < direction * values[best] {
                best = other;
            }
        }
        values.swap(place, best);
        swap_rows(vectors, len, place, best, 0..len);
        swap_rows(partners, partner_len, place, best, 0..partner_len);
        let vector = &mut vectors[place * len..][..len];
        // Of entries that differ only by rounding, the first decides.
        let least = vector.iter().fold(0.0, |most, entry| entry.abs().max(most)) * (1.0 - 1e-9);
        let sign = vector.iter().find(|entry| entry.abs() >= least).map_or(1.0, |entry| 1f64.copysign(*entry));
        divide(vector, sign);
        divide(&mut partners[place * partner_len..][..partner_len], sign);
    }
}
