//! Softmax and the normalization layers.

use crate::bindings::{Sizes, macros::operators};
use crate::ops::norm;
use crate::tensor::Tensor;

operators! {
    /// The exponentials over their sum along `dim`, without overflow.
    method softmax(x: Tensor, dim: isize) -> Tensor { norm::softmax(&x, dim, false) }

    /// The logarithm of `softmax`, which stays finite where that rounds to 0.
    method log_softmax(x: Tensor, dim: isize) -> Tensor { norm::softmax(&x, dim, true) }

    /// Divides by the `p`-norm along `dim`, or by `eps` if that is larger.
    method normalize(x: Tensor, dim: isize = -1; p: f64 = 2.0, eps: f64 = 1e-12) -> Tensor { norm::normalize(&x, dim, p, eps) }

    /// Gives the last dims, whose sizes are `shape`, mean 0 and variance 1, then applies `weight` and `bias` of that shape.
    method layer_norm(x: Tensor, shape: Sizes; weight: Option<Tensor>, bias: Option<Tensor>, eps: f64 = 1e-5) -> Tensor {
        norm::layer_norm(&x, &shape, [weight.as_ref(), bias.as_ref()], eps)
    }

    /// Divides the last dims, whose sizes are `shape`, by their root mean square, then applies `weight`.
    /// `eps` defaults to the machine epsilon of float32, or of float64 for that dtype.
    method rms_norm(x: Tensor, shape: Sizes; weight: Option<Tensor>, eps: Option<f64>) -> Tensor {
        norm::rms_norm(&x, &shape, weight.as_ref(), eps)
    }

    /// Gives each of `groups` groups of channels in `[batch, channels, ...]` mean 0 and variance 1, then applies each
    /// channel's `weight` and `bias`.
    method group_norm(x: Tensor, groups: usize; weight: Option<Tensor>, bias: Option<Tensor>, eps: f64 = 1e-5) -> Tensor {
        norm::group_norm(&x, groups, [weight.as_ref(), bias.as_ref()], eps)
    }

    /// Normalizes `[batch, channels, ...]` by each channel's given `mean` and `variance`, then applies its `weight` and `bias`.
    method batch_norm(x: Tensor, mean: Tensor, variance: Tensor; weight: Option<Tensor>, bias: Option<Tensor>, eps: f64 = 1e-5) -> Tensor {
        norm::batch_norm(&x, &mean, &variance, [weight.as_ref(), bias.as_ref()], eps)
    }
}
