//! Activation functions.

use crate::bindings::macros::{choices, operators};
use crate::ops::elementwise as ops;
use crate::tensor::Tensor;

#[derive(Clone, Copy, PartialEq)]
enum GeluApproximation {
    None,
    Tanh,
}

choices!(GeluApproximation { "none" => None, "tanh" => Tanh });

operators! {
    /// max(x, 0), in the same dtype.
    method relu(x: Tensor) -> Tensor { ops::relu(&x) }

    /// 1 / (1 + exp(-x)).
    method sigmoid(x: Tensor) -> Tensor { ops::sigmoid(&x) }

    /// x times sigmoid(x).
    method silu(x: Tensor) -> Tensor { ops::silu(&x) }

    /// log(sigmoid(x)), without underflow on the way.
    method log_sigmoid(x: Tensor) -> Tensor { ops::log_sigmoid(&x) }

    /// x / 6 + 1 / 2, limited to 0 and 1.
    method hardsigmoid(x: Tensor) -> Tensor { ops::hardsigmoid(&x) }

    /// x times hardsigmoid(x).
    method hardswish(x: Tensor) -> Tensor { ops::hardswish(&x) }

    /// log(1 + exp(x)).
    method softplus(x: Tensor) -> Tensor { ops::softplus(&x) }

    /// x where it is positive, else x times `negativeSlope`.
    method leaky_relu(x: Tensor; negative_slope: f64 = 0.01) -> Tensor { ops::leaky_relu(&x, negative_slope) }

    /// x where it is positive, else `alpha` times expm1(x).
    method elu(x: Tensor; alpha: f64 = 1.0) -> Tensor { ops::elu(&x, alpha) }

    /// `leakyRelu` with one learned slope, or one for each channel (dim 1).
    method prelu(x: Tensor, weight: Tensor) -> Tensor { ops::prelu(&x, &weight) }

    /// x times the normal distribution function of x.
    method gelu(x: Tensor; approximate: GeluApproximation = GeluApproximation::None) -> Tensor {
        if approximate == GeluApproximation::Tanh { ops::gelu_tanh(&x) } else { ops::gelu(&x) }
    }

    /// The first half of `dim` times the sigmoid of the second half.
    method glu(x: Tensor, dim: isize = -1) -> Tensor { ops::glu(&x, dim) }
}
