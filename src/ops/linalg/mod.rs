//! Linear systems and decompositions of each matrix in `[..., rows, cols]`, computed in float64.
//!
//! nalgebra does the Householder reflections of `qr` and `spectral`, and the diagonal blocks of `cholesky`. Its loops
//! are scalar, so the rest of `cholesky` and most of `lu` are written as matrix products.

mod band;
mod cholesky;
mod lu;
mod matrices;
mod qr;
mod rows;
mod spectral;
mod systems;
mod triangular;

pub use cholesky::cholesky;
pub use matrices::NonFinite;
pub use qr::qr;
pub use spectral::{eigh, svd};
pub use systems::{det, inv, lstsq, pinv, slogdet, solve};
