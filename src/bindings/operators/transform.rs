//! Cross products, distances and Fourier transforms.

use crate::bindings::macros::{operators, tensor_record};
use crate::ops::{cross, distances, fft};
use crate::tensor::Tensor;

tensor_record!(Spectrum { real, imag });

operators! {
    /// The cross product of the vectors along `dim`, by default the first of size 3. The other dims broadcast.
    method cross(x: Tensor, other: Tensor, dim: Option<isize>) -> Tensor { cross::cross(&x, &other, dim) }

    /// The `p`-norm distance from each point of `[..., points, size]` to each of `other`'s `[..., others, size]`.
    method cdist(x: Tensor, other: Tensor; p: f64 = 2.0) -> Tensor { distances::cdist(&x, &other, p) }

    /// The first `n / 2 + 1` bins (rounded down) of the Fourier transform along `dim`. The signal is first cut or
    /// padded with zeros to `n` values, which may be any number.
    method rfft(x: Tensor, dim: isize = -1; n: Option<usize>) -> Spectrum {
        fft::rfft(&x, dim, n).map(|(real, imag)| Spectrum { real, imag })
    }

    /// The inverse of `rfft`. `n` is the signal's length, by default `2 * (bins - 1)`.
    function irfft(spectrum: Spectrum, dim: isize = -1; n: Option<usize>) -> Tensor {
        fft::irfft(&spectrum.real, &spectrum.imag, dim, n)
    }
}
