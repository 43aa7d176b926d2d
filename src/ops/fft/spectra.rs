//! Complex and short-time transforms, made of the real ones.

use super::rfft;
use crate::error::{List, Result, ensure};
use crate::ops::{elementwise, shape, view};
use crate::tensor::Tensor;

/// The real and the imaginary part.
pub type Complex = (Tensor, Tensor);

/// All `len` bins of a real signal, from those that [`rfft`] gives. The others are their conjugates, backwards.
fn full_spectrum((real, imag): Complex, dim: isize, len: usize) -> Result<Complex> {
    let (axis, count) = (real.dim(dim)?, (len - 1) / 2);
    let mirrored = |part: &Tensor| part.with_layout(part.layout().sliced(axis, count, count, -1));
    let rest = (mirrored(&real), elementwise::neg(&mirrored(&imag))?);
    Ok((shape::cat(&[real, rest.0], dim)?, shape::cat(&[imag, rest.1], dim)?))
}

/// The transform of a signal that is cut or padded with zeros to `len`. The `inverse` one divides by `len`.
pub fn fft(real: &Tensor, imag: Option<&Tensor>, dim: isize, len: Option<usize>, inverse: bool) -> Result<Complex> {
    let len = len.unwrap_or(real.shape()[view::existing_dim(dim, real.rank())?]);
    // The inverse transform of a real signal is the conjugate of the forward one, over the length.
    let spectrum = |part: &Tensor| {
        let (mut real, mut imag) = rfft(part, dim, Some(len))?;
        if inverse {
            real = elementwise::div(&real, &(len as f64).into())?;
            imag = elementwise::div(&imag, &(-(len as f64)).into())?;
        }
        full_spectrum((real, imag), dim, len)
    };
    let Some(imag) = imag else {
        return spectrum(real);
    };
    let shapes = (List(real.shape()), List(imag.shape()));
    ensure!(real.shape() == imag.shape(), Shape, "real {} and imag {} must have one shape", shapes.0, shapes.1);
    let (a, b) = (spectrum(real)?, spectrum(imag)?);
    Ok((elementwise::sub(&a.0, &b.1.into())?, elementwise::add(&a.1, &b.0.into())?))
}

/// `[..., frames, size]`: the stretches of the last dim that start `hop` apart, times the window. Their transform along
/// the last dim is the short-time one.
pub fn frames(x: &Tensor, size: usize, hop: usize, window: Option<&Tensor>) -> Result<Tensor> {
    let frames = view::unfold(x, -1, size, hop)?;
    let Some(window) = window else {
        return Ok(frames);
    };
    ensure!(window.shape() == [size], Shape, "the window has shape {}, not [{size}]", List(window.shape()));
    elementwise::mul(&frames, &window.clone().into())
}
