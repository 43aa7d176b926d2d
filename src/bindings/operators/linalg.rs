//! Linear systems and matrix decompositions.

use crate::bindings::macros::{operators, typescript};
use crate::ops::linalg::{self, NonFinite};
use crate::tensor::Tensor;

// The operators give these fields as a list, in this order.
typescript!("export interface SignedLog { sign: Tensor; logabsdet: Tensor; }");
typescript!("export interface QrFactors { q: Tensor; r: Tensor; }");
typescript!("export interface Eigen { values: Tensor; vectors: Tensor; }");
typescript!("export interface SvdFactors { u: Tensor; s: Tensor; vh: Tensor; }");

operators! {
    /// The `x` for which `this.matmul(x)` is `b`, for each square matrix. `b` holds vectors, or matrices with a column
    /// for each system. A singular matrix is a `value` error.
    method solve(x: Tensor, b: Tensor) -> Tensor { linalg::solve(&x, &b) }

    /// The inverse of each square matrix. A singular one is a `value` error.
    method inv(x: Tensor) -> Tensor { linalg::inv(&x) }

    /// The determinant of each square matrix, which is 0 for a singular one.
    method det(x: Tensor) -> Tensor { linalg::det(&x, NonFinite::Refuse) }

    /// The sign of each determinant and the logarithm of its absolute value, which does not overflow where `det` does.
    method slogdet(x: Tensor) -> SignedLog { linalg::slogdet(&x) }

    /// The lower triangular `l` for which `l.matmul(l.mT)` is each symmetric matrix, of which only the lower triangle is
    /// used. One that is not positive definite is a `value` error.
    method cholesky(x: Tensor) -> Tensor { linalg::cholesky(&x) }

    /// The pseudo-inverse of each matrix, of any shape and rank. Singular values up to `rtol` times the largest count as
    /// 0; by default, those that rounding could have made.
    method pinv(x: Tensor; rtol: Option<f64>) -> Tensor { linalg::pinv(&x, rtol) }

    /// The `x` that brings `this.matmul(x)` nearest to `b`, and the shortest if there are several. `b` is as in `solve`,
    /// and `rcond` is `pinv`'s `rtol`, but about 1e-15 by default for every dtype.
    method lstsq(x: Tensor, b: Tensor; rcond: Option<f64>) -> Tensor { linalg::lstsq(&x, &b, rcond) }

    /// Each matrix as `q.matmul(r)`: `q` has orthonormal columns, and `r` is upper triangular with no negative value on
    /// its diagonal.
    method qr(x: Tensor) -> QrFactors { linalg::qr(&x) }

    /// The eigenvalues of each symmetric matrix, least first, and its eigenvectors as columns. Only the lower triangle
    /// is used.
    method eigh(x: Tensor) -> Eigen { linalg::eigh(&x) }

    /// The thin singular value decomposition: each matrix is `u`, with its columns scaled by `s`, times `vh`. The
    /// largest of `s` comes first.
    method svd(x: Tensor) -> SvdFactors { linalg::svd(&x) }
}
