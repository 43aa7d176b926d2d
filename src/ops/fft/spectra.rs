//! Complex transforms, made of the real ones.

use super::{dim_and_size, rfft, same_shape};
use crate::error::Result;
use crate::ops::elementwise::{add, div, neg, sub};
use crate::ops::shape;
use crate::tensor::Tensor;

/// The real and the imaginary part.
pub type Complex = (Tensor, Tensor);

/// The transform of a signal that is cut or padded with zeros to `len`. The `inverse` one divides by `len`.
pub fn fft(real: &Tensor, imag: Option<&Tensor>, dim: isize, len: Option<usize>, inverse: bool) -> Result<Complex> {
    let other = imag.unwrap_or(real);
    same_shape(real, other)?;
    let (axis, size) = dim_and_size(real, dim)?;
    let (len, dtype) = (len.unwrap_or(size), real.dtype().promote(other.dtype()).or_float());
    let half_spectrum = |part: &Tensor| rfft(&part.cast(dtype.compute())?, dim, Some(len));
    // A real signal's bin `len - k` is the conjugate of its bin `k`. So half of each part's spectrum gives the bins from
    // the start forwards and those from the end backwards.
    let (a, b) = half_spectrum(real)?;
    let [mut first, mut last] = match imag {
        None => [(a.clone(), b.clone()), (a, neg(&b)?)],
        Some(imag) => {
            let (c, d) = half_spectrum(imag)?;
            let (b, d) = (b.into(), d.into());
            [(sub(&a, &d)?, add(&c, &b)?), (add(&a, &d)?, sub(&c, &b)?)]
        }
    };
    // The inverse transform is the forward one with its bins in the opposite order.
    if inverse {
        std::mem::swap(&mut first, &mut last);
    }
    let joined = |first: Tensor, last: Tensor| {
        let count = (len - 1) / 2;
        let bins = shape::cat(&[first, last.with_layout(last.layout().sliced(axis, count, count, -1))], dim)?;
        if inverse { div(&bins, &(len as f64).into())? } else { bins }.cast(dtype)
    };
    Ok((joined(first.0, last.0)?, joined(first.1, last.1)?))
}
