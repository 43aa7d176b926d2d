//! Cross products, distances and Fourier transforms.

use crate::bindings::macros::{argument, operators, tensor_record, typescript};
use crate::bindings::{Arg, ArgKind, Arguments, RawArg};
use crate::error::Result;
use crate::ops::fft::{self, Complex, Framing};
use crate::ops::shape::PadMode;
use crate::ops::{cross, distances};
use crate::tensor::{DType, Tensor};

tensor_record!(Spectrum { real, imag });

fn spectrum((real, imag): Complex) -> Spectrum {
    Spectrum { real, imag }
}

/// The real part, and the imaginary one unless it is zero.
struct Signal(Tensor, Option<Tensor>);

typescript!(
    "/** Complex numbers as their two parts. A tensor alone, or a missing `imag`, means real ones. */
export type Signal = Tensor | { real: Tensor; imag?: Tensor | null | undefined };"
);

impl Arg for Signal {
    fn read(value: &RawArg) -> Result<Self> {
        if matches!(value.kind, ArgKind::Tensor(_) | ArgKind::Disposed) {
            return Ok(Self(Tensor::read(value)?, None));
        }
        let fields = value.fields("real imag")?.ok_or_else(|| value.refuse("a tensor or { real, imag }"))?;
        let (list, mut places) = (&Arguments::of(&fields), 0..);
        Ok(Self(argument!(list, places, real), argument!(list, places, imag)))
    }
}

operators! {
    /// The cross product of the vectors along `dim`, by default the first of size 3. The other dims broadcast.
    method cross(x: Tensor, other: Tensor, dim: Option<isize>) -> Tensor { cross::cross(&x, &other, dim) }

    /// The `p`-norm distance from each point of `[..., points, size]` to each of `other`'s `[..., others, size]`.
    method cdist(x: Tensor, other: Tensor; p: f64 = 2.0) -> Tensor { distances::cdist(&x, &other, p) }

    /// The first `n / 2 + 1` bins (rounded down) of the Fourier transform along `dim`. The signal is first cut or
    /// padded with zeros to `n` values, which may be any number.
    method rfft(x: Tensor, dim: isize = -1; n: Option<usize>) -> Spectrum {
        fft::rfft(&x, dim, n).map(spectrum)
    }

    /// The inverse of `rfft`. `n` is the signal's length, by default `2 * (bins - 1)`.
    function irfft(spectrum: Spectrum, dim: isize = -1; n: Option<usize>) -> Tensor {
        fft::irfft(&spectrum.real, &spectrum.imag, dim, n)
    }

    /// The Fourier transform of complex numbers along `dim`. The signal is first cut or padded with zeros to `n` values.
    function fft(signal: Signal, dim: isize = -1; n: Option<usize>) -> Spectrum {
        fft::fft(&signal.0, signal.1.as_ref(), dim, n, false).map(spectrum)
    }

    /// The inverse of `fft`.
    function ifft(signal: Signal, dim: isize = -1; n: Option<usize>) -> Spectrum {
        fft::fft(&signal.0, signal.1.as_ref(), dim, n, true).map(spectrum)
    }

    /// The short-time Fourier transform: from `[..., samples]` to `[..., size / 2 + 1, frames]`. Frames of `size` samples
    /// start `hop` apart, by default a quarter of that, and are multiplied by `window`, by default ones. `center` first
    /// pads the signal by half a frame at each end.
    method stft(
        x: Tensor, size: usize;
        hop: Option<usize>, window: Option<Tensor>, center: bool = true, pad_mode: PadMode = PadMode::Reflect,
        normalized: bool = false
    ) -> Spectrum {
        fft::stft(&x, Framing { size, hop, window: window.as_ref(), center, normalized }, pad_mode).map(spectrum)
    }

    /// The inverse of `stft`, given the same options. The signal is cut or padded with zeros to `length`.
    function istft(
        spectrum: Spectrum, size: usize;
        hop: Option<usize>, window: Option<Tensor>, center: bool = true, normalized: bool = false, length: Option<usize>
    ) -> Tensor {
        let framing = Framing { size, hop, window: window.as_ref(), center, normalized };
        fft::istft(&spectrum.real, &spectrum.imag, framing, length)
    }

    /// A Hann window of `n` values. A `periodic` one suits `stft`, and the other is symmetric.
    function hann_window(n: usize; periodic: bool = true, dtype: DType = DType::F32) -> Tensor {
        fft::hann_window(n, periodic, dtype)
    }
}
