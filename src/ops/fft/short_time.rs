//! Short-time transforms: the spectra of a signal's overlapping frames, and the signal from those.

use super::{Complex, dim_and_size, irfft, rfft};
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::elementwise::{cos, div, mul};
use crate::ops::reduce::in_place::{each_pair, update};
use crate::ops::shape::{PadMode, pad};
use crate::ops::{create, view};
use crate::tensor::{DType, Scalar, Shape, Tensor};
use std::f64::consts::TAU;

/// How a signal is cut into frames, with PyTorch's defaults for what is missing.
pub struct Framing<'a> {
    pub size: usize,
    pub hop: Option<usize>,
    pub window: Option<&'a Tensor>,
    /// The signal is padded so that frame `t` has sample `t * hop` in its middle.
    pub center: bool,
    /// The spectra are divided by the root of `size`.
    pub normalized: bool,
}

impl Framing<'_> {
    /// The hop, and `size` weights of `dtype`, with a shorter window in their middle.
    fn resolve(&self, dtype: DType) -> Result<(usize, Tensor)> {
        let (size, hop) = (self.size, self.hop.unwrap_or(self.size / 4));
        ensure!(size > 0 && hop > 0, Value, "size {size} and hop {hop} must be at least 1");
        let Some(window) = self.window else {
            return Ok((hop, create::full(&[size], Scalar::Number(1.0), dtype)?));
        };
        let fits = window.rank() == 1 && (1..=size).contains(&window.numel());
        ensure!(fits, Shape, "the window must have 1 dim of 1 to {size} values, not shape {}", List(window.shape()));
        let spare = (size - window.numel()) as isize;
        Ok((hop, pad(&window.cast(dtype)?, &[spare / 2, spare - spare / 2], PadMode::Constant, None)?))
    }

    fn scale(&self) -> f64 {
        if self.normalized { (self.size as f64).sqrt() } else { 1.0 }
    }

    fn margin(&self) -> usize {
        if self.center { self.size / 2 } else { 0 }
    }
}

/// `[..., frames, size]`: the stretches of the last dim that start `hop` apart, times the window. Their transform along
/// the last dim is the short-time one.
pub fn frames(x: &Tensor, size: usize, hop: usize, window: Option<&Tensor>) -> Result<Tensor> {
    let frames = view::unfold(x, -1, size, hop)?;
    let Some(window) = window else {
        return Ok(frames);
    };
    ensure!(window.shape() == [size], Shape, "the window has shape {}, not [{size}]", List(window.shape()));
    mul(&frames, &window.clone().into())
}

/// From `[..., samples]` to `[..., size / 2 + 1, frames]`.
pub fn stft(x: &Tensor, framing: Framing, pad_mode: PadMode) -> Result<Complex> {
    let (dtype, margin) = (x.dtype().or_float(), framing.margin());
    let (samples, size) = (dim_and_size(x, -1)?.1, framing.size);
    let least = if framing.center && pad_mode == PadMode::Reflect { margin + 1 } else { size - 2 * margin };
    ensure!(samples >= least, Shape, "frames of {size} need {least} samples or more, not {samples}; pad() the signal");
    let (hop, window) = framing.resolve(dtype.compute())?;
    let padded = pad(&x.cast(dtype.compute())?, &[margin as isize; 2], pad_mode, None)?;
    let (real, imag) = rfft(&frames(&padded, size, hop, Some(&div(&window, &framing.scale().into())?))?, -1, None)?;
    let finish = |part: &Tensor| view::transpose(part, -1, -2)?.cast(dtype);
    Ok((finish(&real)?, finish(&imag)?))
}

/// The signal whose [`stft`] is nearest to this one, cut or padded with zeros to `length`.
pub fn istft(real: &Tensor, imag: &Tensor, framing: Framing, length: Option<usize>) -> Result<Tensor> {
    let (size, bins) = (framing.size, framing.size / 2 + 1);
    let fits = matches!(*real.shape(), [.., rows, count] if rows == bins && count > 0) && real.shape() == imag.shape();
    let shapes = (List(real.shape()), List(imag.shape()));
    ensure!(fits, Shape, "real {} and imag {} must both be [..., {bins}, frames]", shapes.0, shapes.1);
    let dtype = real.dtype().promote(imag.dtype()).or_float();
    let (hop, window) = framing.resolve(dtype.compute())?;
    ensure!(hop <= size, Value, "hop {hop} leaves gaps between frames of {size}");
    let by_frame = |part: &Tensor| view::transpose(part, -1, -2)?.cast(dtype.compute());
    let frames = irfft(&by_frame(real)?, &by_frame(imag)?, -1, Some(size))?;
    let sums = overlap_add(&mul(&frames, &mul(&window, &framing.scale().into())?.into())?, hop)?;
    let squares = mul(&window, &window.clone().into())?;
    let frame_shape = &frames.shape()[frames.rank() - 2..];
    let weights = overlap_add(&squares.with_layout(squares.layout().broadcast_to(frame_shape)?), hop)?;

    let (margin, covered) = (framing.margin(), weights.numel());
    let length = length.unwrap_or(covered - 2 * margin);
    let present = length.min(covered - margin);
    let kept = |x: &Tensor| x.with_layout(x.layout().narrowed(x.rank() - 1, margin, present));
    let weights = kept(&weights);
    // The same threshold as PyTorch's.
    let has_gap = weights.dense_as(DType::F64)?.values::<f64>().iter().any(|&weight| weight < 1e-11);
    ensure!(!has_gap, Value, "some samples have no weight in any frame; use center, a smaller hop or another window");
    let signal = div(&kept(&sums), &weights.into())?.cast(dtype)?;
    if present == length {
        Ok(signal)
    } else {
        pad(&signal, &[0, (length - present) as isize], PadMode::Constant, None)
    }
}

/// Adds up float32 or float64 `[..., frames, size]`, each frame `hop` later than the last.
fn overlap_add(frames: &Tensor, hop: usize) -> Result<Tensor> {
    let (frames, dtype) = (frames.dense()?, frames.dtype());
    let (mut shape, size) =
        (Shape::from_slice(&frames.shape()[..frames.rank() - 1]), frames.shape()[frames.rank() - 1]);
    let count = shape[frames.rank() - 2];
    let len = (count - 1).saturating_mul(hop).saturating_add(size);
    shape[frames.rank() - 2] = len;
    let mut sums = Tensor::zeros(dtype, &shape)?;
    let add = |sums: &mut [u8], terms: &[u8]| dispatch!(float, dtype, T => each_pair::<T>(sums, terms, |x, y| x + y));
    let (bytes, frame_bytes) = (sums.bytes_mut(), size * dtype.width());
    for (number, frame) in frames.bytes().chunks_exact(frame_bytes).enumerate() {
        let start = (number / count * len + number % count * hop) * dtype.width();
        update(&mut bytes[start..][..frame_bytes], frame, &add);
    }
    Ok(sums)
}

/// `a - b cos(t) + c cos(2 t)` in float64. A periodic window stops one step before the end of the turn.
pub fn cosine_window(len: usize, is_periodic: bool, [a, b, c]: [f64; 3]) -> Result<Tensor> {
    let mut window = Tensor::uninit(DType::F64, &[len])?;
    let step = TAU / (len as f64 - if is_periodic { 0.0 } else { 1.0 });
    for (place, value) in window.values_mut::<f64>().iter_mut().enumerate() {
        *value = step * place as f64;
    }
    let mut window = cos(&window)?;
    for cosine in window.values_mut::<f64>() {
        *cosine = a - b * *cosine + c * (2.0 * *cosine * *cosine - 1.0);
    }
    Ok(window)
}

pub const HANN: [f64; 3] = [0.5, 0.5, 0.0];

pub fn hann_window(len: usize, is_periodic: bool, dtype: DType) -> Result<Tensor> {
    ensure!(dtype.is_float(), Dtype, "a window holds fractions, which {dtype} cannot; use a float dtype");
    // As in PyTorch and NumPy, a window of length 1 is `[1]`.
    if len == 1 {
        create::full(&[1], Scalar::Number(1.0), dtype)
    } else {
        cosine_window(len, is_periodic, HANN)?.cast(dtype)
    }
}
