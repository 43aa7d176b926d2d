//! Fourier transforms, windows and mel filters. A last dim of 2 holds the parts of a complex number, and one of 1 a real.

use super::rules::of_rank;
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure, fail};
use crate::graph::{Id, Info, Inputs, Rule, saturate};
use crate::ops::fft::{self, Complex};
use crate::ops::{shape, view};
use crate::tensor::{DType, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("BlackmanWindow", |node| cosine_window(node, [0.42, 0.5, 0.08])),
    ("DFT", dft),
    ("HammingWindow", hamming_window),
    ("HannWindow", |node| cosine_window(node, fft::HANN)),
    ("MelWeightMatrix", mel_weight_matrix),
    ("STFT", stft),
];

fn parts(x: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
    match x.shape() {
        [_, .., 1] => Ok((view::select(x, -1, 0)?, None)),
        [_, .., 2] => Ok((view::select(x, -1, 0)?, Some(view::select(x, -1, 1)?))),
        shape => fail!(Shape, "the signal must have a last dim of 1 or 2 after its own, not shape {}", List(shape)),
    }
}

fn joined((real, imag): Complex) -> Result<Tensor> {
    shape::stack(vec![real, imag], -1)
}

fn forward(real: &Tensor, imag: Option<&Tensor>, dim: isize, len: Option<usize>, is_onesided: bool) -> Result<Tensor> {
    ensure!(imag.is_none() || !is_onesided, Value, "a complex signal has no onesided transform");
    joined(if is_onesided { fft::rfft(real, dim, len)? } else { fft::fft(real, imag, dim, len, false)? })
}

fn optional_size(inputs: &Inputs, index: usize) -> Result<Option<usize>> {
    inputs.optional(index)?.map(|_| inputs.size(index)).transpose()
}

fn dft(node: &mut Node) -> Result<Vec<Id>> {
    let (is_inverse, is_onesided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let default_axis = if node.opset < 20 { node.axis(1)? } else { -2 };
    node.function(3, Rule::SameRank, move |inputs| {
        let (x, len) = (inputs.floats(0)?, optional_size(inputs, 1)?);
        let axis = if inputs.optional(2)?.is_some() { saturate(inputs.int(2)?) } else { default_axis };
        let (dim, (real, imag)) = (view::existing_dim(axis, x.rank())? as isize, parts(x)?);
        let spectrum = match (is_inverse, is_onesided) {
            (false, _) => forward(&real, imag.as_ref(), dim, len, is_onesided),
            (true, false) => joined(fft::fft(&real, imag.as_ref(), dim, len, true)?),
            (true, true) => {
                let imag = imag.map_or_else(|| Tensor::zeros(x.dtype(), real.shape()), Ok)?;
                view::unsqueeze(&fft::irfft(&real, &imag, dim, len)?, -1)
            }
        };
        Ok(spectrum?.into())
    })
}

fn stft(node: &mut Node) -> Result<Vec<Id>> {
    let is_onesided = node.flag("onesided", true)?;
    node.function(4, of_rank(node, Some(4)), move |inputs| {
        let (x, hop) = (inputs.floats(0)?, inputs.size(1)?);
        let window = inputs.optional(2)?.map(|_| inputs.like_first(2)).transpose()?;
        // PyTorch exports a real signal without its last dim.
        let (real, imag) = if x.rank() == 2 { (x.clone(), None) } else { parts(x)? };
        ensure!(real.rank() == 2, Shape, "the signal must be [batch, samples, 1 or 2], not {}", List(x.shape()));
        let size = optional_size(inputs, 3)?.unwrap_or(window.map_or(real.shape()[1], Tensor::numel));
        let imag = imag.map(|imag| fft::frames(&imag, size, hop, window)).transpose()?;
        let spectra = forward(&fft::frames(&real, size, hop, window)?, imag.as_ref(), -1, None, is_onesided)?;
        Ok(with_phases(spectra)?.into())
    })
}

/// Replaces imaginary parts that are exactly 0 by tiny numbers, for models that compute phases.
///
/// PyTorch exports a phase as `atan(imag / real)`, minus π where `real < 0` and `imag <= 0`. An `imag` of exactly 0
/// then gives -π in place of π, or NaN, which ruins Kokoro's speech. onnxruntime escapes that through its rounding
/// noise. Each replacement is far below its frame's rounding error, and has the sign that onnxruntime's noise mostly
/// has where it matters: positive, but negative in the last bin.
fn with_phases(mut spectra: Tensor) -> Result<Tensor> {
    if spectra.dtype() != DType::F32 || spectra.numel() == 0 {
        return Ok(spectra);
    }
    let bins = spectra.shape()[2];
    spectra.make_unique()?;
    for frame in spectra.values_mut::<f32>().chunks_exact_mut(2 * bins) {
        let trace = frame.iter().fold(0.0, |peak, part| part.abs().max(peak)) * f32::EPSILON * f32::EPSILON;
        for (bin, imag) in frame.iter_mut().skip(1).step_by(2).enumerate().filter(|(_, imag)| **imag == 0.0) {
            *imag = if bin > 0 && bin + 1 == bins { -trace } else { trace };
        }
    }
    Ok(spectra)
}

/// The dtype that `output_datatype` names, and a rule for a result of it.
fn output_dtype(node: &mut Node, rank: usize) -> Result<(DType, Rule)> {
    let element = node.element_attribute("output_datatype")?;
    let dtype = element.and_then(|element| element.dtype()).map_or(DType::F32, DType::compute);
    node.set_element(0, element);
    Ok((dtype, Rule::Known(vec![Info::ranked(Some(dtype), Some(rank))])))
}

fn cosine_window(node: &mut Node, terms: [f64; 3]) -> Result<Vec<Id>> {
    let (is_periodic, (dtype, rule)) = (node.flag("periodic", true)?, output_dtype(node, 1)?);
    node.function(1, rule, move |inputs| {
        Ok(fft::cosine_window(inputs.size(0)?, is_periodic, terms)?.cast(dtype)?.into())
    })
}

fn hamming_window(node: &mut Node) -> Result<Vec<Id>> {
    let [a, b] = match node.opset {
        ..29 => [25.0 / 46.0, 21.0 / 46.0],
        _ => [node.float("alpha", 0.54)?.into(), node.float("beta", 0.46)?.into()],
    };
    cosine_window(node, [a, b, 0.0])
}

fn mel_weight_matrix(node: &mut Node) -> Result<Vec<Id>> {
    let (dtype, rule) = output_dtype(node, 2)?;
    node.function(5, rule, move |inputs| {
        let (bands, len, rate) = (inputs.size(0)?, inputs.size(1)?, inputs.size(2)? as f64);
        // The mel scale, but for a factor that cancels.
        let mel = |index: usize| inputs.scalar(index).map(|hertz| libm::log1p(hertz.to_f64() / 700.0));
        let (low, high, bins) = (mel(3)?, mel(4)?, len / 2 + 1);
        let mut matrix = Tensor::zeros(DType::F32, &[bins, bands])?;
        let edge = |number: usize| {
            let hertz = 700.0 * (libm::exp(low + (high - low) * number as f64 / (bands as f64 + 2.0)) - 1.0);
            ((len as f64 + 1.0) * hertz / rate) as usize
        };
        for band in 0..bands {
            let [start, peak, end] = [edge(band), edge(band + 1), edge(band + 2)];
            let fits = low >= 0.0 && start <= peak && peak <= end && peak < bins && end <= bins;
            ensure!(fits, Value, "the edges must rise from 0 to at most half the sample rate");
            for bin in start..end.max(peak + 1) {
                let (rise, run) = if bin < peak { (bin - start, peak - start) } else { (end - bin, end - peak) };
                matrix.values_mut::<f32>()[bin * bands + band] =
                    if bin == peak { 1.0 } else { rise as f32 / run as f32 };
            }
        }
        Ok(matrix.cast(dtype)?.into())
    })
}
