//! Quantizes floats: finds each block's magnitude, derives its scale from that, and divides the block by the scale.
#![expect(unsafe_code)]

use super::gguf_encode::encode_gguf;
use super::reach::{MagnitudeRange, half_range};
use super::vectors::*;
use super::{Calibration, Geometry, Packed, ScaleDtype, Scheme};
use crate::error::{List, Result, ensure};
use crate::parallel::{self, Disjoint};
use crate::simd::*;
use crate::tensor::{BLOCK, Buffer, DType, Scratch, Tensor};

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Elements in a task: they stay in the cache between being measured and being divided.
const TASK: usize = 1 << 15;

pub fn quantize(tensor: &Tensor, scheme: Scheme) -> Result<Tensor> {
    let (mut packed, magnitudes) = (zeroed_storage(scheme, tensor.shape())?, MagnitudeRange::default());
    let stored = tensor.with_layout(packed.geometry.swapped(tensor.layout()));
    let geometry = &packed.geometry;
    let is_ready = stored.dtype() == DType::F32 && stored.dense_bytes().is_some();
    if is_ready || stored.rank() < 2 || !geometry.has_independent_rows() {
        packed.encode(0, stored.dense_as(DType::F32)?.values(), &magnitudes)?;
        return packed.finish(magnitudes);
    }
    // Other input is converted a slab at a time, so no float32 copy of all of it exists.
    let (count, inner) = (stored.shape()[0], stored.numel() / stored.shape()[0].max(1));
    let step = (8 * TASK).div_ceil(inner.max(1));
    for first in (0..count).step_by(step) {
        let slab = stored.with_layout(stored.layout().narrowed(0, first, step.min(count - first)));
        packed.encode(first * inner, slab.dense_as(DType::F32)?.values(), &magnitudes)?;
    }
    packed.finish(magnitudes)
}

fn zeroed_storage(scheme: Scheme, shape: &[usize]) -> Result<Packed> {
    let format = scheme.format;
    let is_writable = format.gguf().is_none_or(|gguf| gguf.values == gguf.group);
    ensure!(
        is_writable,
        Dtype,
        "{} can be read but not written; use q8_0, q5_0, q5_1, q4_0, q4_1 or iq4_nl",
        format.name
    );
    Packed::zeroed(Geometry::new(scheme, shape)?)
}

/// Quantizes a tensor that arrives some rows at a time.
pub struct RowQuantizer {
    packed: Packed,
    magnitudes: MagnitudeRange,
    rows_done: usize,
}

impl RowQuantizer {
    /// `None` for a scheme in which one row's bytes depend on other rows.
    pub fn new(scheme: Scheme, shape: &[usize]) -> Result<Option<Self>> {
        let geometry = Geometry::new(scheme.clone(), shape)?;
        if !geometry.has_independent_rows() || !geometry.layout().is_contiguous() || *geometry.shape != *shape {
            return Ok(None);
        }
        Ok(Some(Self { packed: zeroed_storage(scheme, shape)?, magnitudes: MagnitudeRange::default(), rows_done: 0 }))
    }

    /// Takes the next whole rows, in any dtype and under any shape.
    pub fn push(&mut self, rows: &Tensor) -> Result<()> {
        let Geometry { rows: total, row_len, .. } = self.packed.geometry;
        let count = rows.numel() / row_len.max(1);
        let fits = count * row_len == rows.numel() && count <= total - self.rows_done;
        ensure!(
            fits,
            Shape,
            "shape {} is not the next rows of {}",
            List(rows.shape()),
            List(&self.packed.geometry.shape)
        );
        self.packed.encode(self.rows_done * row_len, rows.dense_as(DType::F32)?.values(), &self.magnitudes)?;
        self.rows_done += count;
        Ok(())
    }

    pub fn finish(self) -> Result<Tensor> {
        let total = self.packed.geometry.rows;
        ensure!(self.rows_done == total, Shape, "only {} of {total} rows arrived", self.rows_done);
        self.packed.finish(self.magnitudes)
    }
}

impl Geometry {
    /// Whether each row can be quantized without seeing the others.
    pub(super) fn has_independent_rows(&self) -> bool {
        !self.scheme.tensor_scale && self.has_own_row_scales()
    }

    /// The length of a *band*: the input can be cut at any multiple of it without parting a byte of codes or a block.
    fn band(&self) -> usize {
        let (outer, inner) = (self.axes[self.axes.len() - 1], &self.axes[..self.axes.len() - 1]);
        let band = inner.iter().fold(outer.block, |band, axis| band * axis.size);
        if self.rows == 1 { band.saturating_mul(16) } else { band.max(self.row_len) }
    }
}

impl Packed {
    fn finish(self, magnitudes: MagnitudeRange) -> Result<Tensor> {
        magnitudes.check(&self.geometry.scheme)?;
        self.into_tensor()
    }

    /// Encodes whole bands from element `start` on. Unless rows are independent, `values` must be the whole tensor.
    fn encode(&mut self, start: usize, values: &[f32], magnitudes: &MagnitudeRange) -> Result<()> {
        let (geometry, scheme) = (&self.geometry, &self.geometry.scheme);
        let gguf = scheme.format.gguf();
        let (end, numel) = (start + values.len(), geometry.numel());
        let scale_index = |element| {
            if element == numel { geometry.scale_count } else { geometry.scale_index(element) }
        };
        let code_at = |element| {
            if element == numel { geometry.scale_at(0) } else { geometry.locate(element).0 }
        };
        let first_scale = if start == 0 { 0 } else { scale_index(start) };
        let mut scales = Buffer::<f32>::zeroed(if gguf.is_some() { 0 } else { scale_index(end) - first_scale })?;
        let mut tensor_scale = 1.0;
        if scheme.calibration == Calibration::AbsMean {
            measure_means(geometry, start, values, &mut scales)?;
        }

        let task = TASK.next_multiple_of(geometry.band().max(1));
        let is_bad = AtomicBool::new(false);
        let bytes = Disjoint::new(&mut self.bytes);
        let run = |scales: &mut [f32], measures: bool, tensor_scale: Option<f32>| {
            let scales = Disjoint::new(scales);
            parallel::run(values.len().div_ceil(task), &|index| {
                let Range { start: from, end: to } =
                    start + index * task..end.min((start + index * task).saturating_add(task));
                let values = &values[from - start..to - start];
                // SAFETY: tasks start at bands, so they share no bytes of codes and no scales.
                let codes = unsafe { bytes.slice(code_at(from), code_at(to) - code_at(from)) };
                if let Some(gguf) = gguf {
                    is_bad.fetch_or(!encode_gguf(geometry, gguf, values, codes, magnitudes), Relaxed);
                    return;
                }
                let (first, count) = (scale_index(from), scale_index(to) - scale_index(from));
                // SAFETY: as above.
                let (scales, stored) = unsafe {
                    (
                        scales.slice(first - first_scale, count),
                        bytes.slice(geometry.scale_at(first), count * scheme.scale_dtype.width()),
                    )
                };
                if measures && scheme.calibration == Calibration::MinMax {
                    measure_peaks(geometry, from, values, scales);
                }
                if !all_finite(scales) {
                    is_bad.store(true, Relaxed);
                } else if let Some(tensor_scale) = tensor_scale {
                    magnitudes.note(scheme, scales);
                    choose_scales(scheme, tensor_scale, scales, stored);
                    divide(geometry, from, values, scales, codes);
                }
            });
        };
        if scheme.tensor_scale {
            run(&mut scales, true, None);
            tensor_scale = choose_tensor_scale(scheme, &scales);
        }
        run(&mut scales, !scheme.tensor_scale, Some(tensor_scale));
        if values.is_empty() && gguf.is_none() {
            choose_scales(scheme, tensor_scale, &mut scales, &mut self.bytes[geometry.scale_at(first_scale)..]);
        }
        ensure!(
            !is_bad.into_inner(),
            Value,
            "the input holds NaN or an infinity as float32, which would ruin its whole block; replace it with maskedFill() or clamp()"
        );
        self.set_tensor_scale(tensor_scale);
        Ok(())
    }
}

/// Raises each of `found` to the largest magnitude in its block, or to NaN.
#[inline(never)]
fn measure_peaks(geometry: &Geometry, start: usize, values: &[f32], found: &mut [f32]) {
    let (first, magnitude) = (geometry.scale_index(start), held(i32::MAX));
    let larger = |peak: I32, values: F32| peak.max(values.bitcast::<I32>() & magnitude);
    for piece in geometry.pieces(start, values.len()) {
        let found = &mut found[piece.first_scale - first..][..piece.scales];
        let mut line = &values[piece.at..][..piece.len];
        if piece.block == 1 {
            combine(found, line, |peak, value| larger(peak.bitcast(), value).bitcast());
            continue;
        }
        let finish = |most: I32, peak: &mut f32| {
            let pairs = larger(most.max(most.rotate_elements_left::<2>()), splat(*peak));
            *peak = pairs.max(pairs.rotate_elements_left::<1>()).bitcast::<F32>()[0];
        };
        if piece.block == 32 && piece.len.is_multiple_of(32) {
            let blocks: &[[[f32; 16]; 2]] = bytemuck::cast_slice(line);
            for (peak, [first, second]) in found.iter_mut().zip(blocks) {
                finish(peaks(first, magnitude).max(peaks(second, magnitude)), peak);
            }
            continue;
        }
        for peak in found {
            let block;
            (block, line) = line.split_at(piece.block.min(line.len()));
            let (sixteens, mut rest) = block.as_chunks();
            let mut most = sixteens.iter().fold(splat(0i32), |most, values| most.max(peaks(values, magnitude)));
            while let Some((four, others)) = rest.split_first_chunk::<4>() {
                (most, rest) = (larger(most, load(four)), others);
            }
            finish(rest.iter().fold(most, |most, &value| larger(most, splat(value))), peak);
        }
    }
}

/// The mean magnitude of each block, summed in float64.
fn measure_means(geometry: &Geometry, start: usize, values: &[f32], means: &mut [f32]) -> Result<()> {
    let mut totals = Buffer::<[f64; 2]>::zeroed(means.len())?;
    let first = if values.is_empty() { 0 } else { geometry.scale_index(start) };
    for piece in geometry.pieces(start, values.len()) {
        for ([total, count], block) in
            totals[piece.first_scale - first..].iter_mut().zip(values[piece.at..][..piece.len].chunks(piece.block))
        {
            let (fours, rest) = block.as_chunks::<4>();
            let sums = fours.iter().fold(splat(0.0f64), |sums, four| {
                let (low, high) = load(four).abs().widen();
                sums + (low + high)
            });
            *total += rest.iter().fold(sums.reduce_sum(), |sum, value| sum + f64::from(value.abs()));
            *count += block.len() as f64;
        }
    }
    for (mean, [total, count]) in means.iter_mut().zip(totals.iter()) {
        *mean = ((total / count.max(1.0)) as f32).abs();
    }
    Ok(())
}

fn choose_tensor_scale(scheme: &Scheme, alphas: &[f32]) -> f32 {
    let scale = (peak(alphas) / half_range(scheme.format) / scheme.scale_dtype.max()).min(f32::MAX);
    // If the block scales have float32's range, dividing by their maximum would make this subnormal for all ordinary
    // input, and so too coarse.
    let is_narrow = matches!(scheme.scale_dtype, ScaleDtype::F16 | ScaleDtype::UE4M3);
    if is_narrow && scale > 0.0 { scale } else { scale.max(f32::MIN_POSITIVE) }
}

/// `alphas` are the blocks' magnitudes. Writes each block's scale to `stored`, and replaces its magnitude by the number
/// to divide it by.
fn choose_scales(scheme: &Scheme, tensor_scale: f32, alphas: &mut [f32], stored: &mut [u8]) {
    let half_range = half_range(scheme.format);
    update(alphas, |alpha| alpha / half_range / tensor_scale);
    scheme.scale_dtype.round_up(alphas);
    scheme.scale_dtype.store(alphas, stored);
    // A block of zeros is divided by 1: its scale times the tensor's can underflow to 0.
    update(alphas, |scale| (scale * tensor_scale).simd_eq(splat(0.0f32)).select(splat(1.0f32), scale * tensor_scale));
}

/// Divides each value by its block's divisor, rounds it to a code and packs the codes into `bytes`.
#[inline(never)]
fn divide(geometry: &Geometry, start: usize, values: &[f32], divisors: &[f32], bytes: &mut [u8]) {
    let (format, first) = (geometry.scheme.format, geometry.scale_index(start));
    let (least, most) = (splat(format.range().0), splat(format.range().1));
    // Where every sixteen values share a divisor, four copies of it are enough: that vector is loaded four times.
    let is_shared = (geometry.axes[0].block | geometry.axes[0].size).is_multiple_of(16);
    let (divisor_shift, vector_step) = if is_shared { (2, 0) } else { (0, 4) };
    let (mut divisor_scratch, mut code_scratch, mut padding_scratch) =
        (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
    for (index, mut values) in values.chunks(BLOCK).enumerate() {
        let (len, padded) = (values.len(), values.len().next_multiple_of(16));
        let each: &mut [f32] = divisor_scratch.take(padded + 16);
        for piece in geometry.pieces(start + index * BLOCK, len) {
            let (divisors, each) = (&divisors[piece.first_scale - first..], &mut each[piece.at >> divisor_shift..]);
            if piece.block == 1 {
                each[..piece.len].copy_from_slice(&divisors[..piece.len]);
            } else {
                spread(
                    divisors,
                    piece.block >> divisor_shift,
                    piece.phase >> divisor_shift,
                    piece.len >> divisor_shift,
                    each,
                );
            }
        }
        if padded > len {
            let longer = padding_scratch.take(padded);
            longer[..len].copy_from_slice(values);
            values = longer;
        }
        let codes: &mut [i8] = code_scratch.take(padded);
        let division = BlockDivision { values, divisors: each, divisor_shift, vector_step, least, most };
        let rounder = held(ROUNDER);
        match (format.float(), format.lookup) {
            (Some(float), _) => division.round_with(codes, float.encoder()),
            (_, Some(lookup)) => division.round_with(codes, lookup.encoder()),
            _ => division.round_with(
                codes,
                #[inline(always)]
                |values: [F32; 4]| {
                    narrow_to_bytes(four!(|i| (values[i] + rounder).bitcast::<I32>() - rounder.bitcast::<I32>()))
                },
            ),
        }
        geometry.write_codes(bytes, index * BLOCK, &codes[..len]);
    }
}

/// Values, sixteen at a time, and what to divide them by.
struct BlockDivision<'a> {
    values: &'a [f32],
    /// Each sixteen values have `16 >> divisor_shift` of these, in vectors that are `vector_step` (0 or 4) apart.
    divisors: &'a [f32],
    divisor_shift: usize,
    vector_step: usize,
    /// The range of the codes.
    least: F32,
    most: F32,
}

impl BlockDivision<'_> {
    /// Writes the clamped quotients to `codes`, as `round` encodes them.
    #[inline(always)]
    fn round_with(self, codes: &mut [i8], round: impl Fn([F32; 4]) -> I8) {
        let Self { values, divisors, divisor_shift, vector_step, least, most } = self;
        let sixteens = codes.as_chunks_mut::<16>().0.iter_mut().zip(values.as_chunks().0);
        for (index, (codes, values)) in sixteens.enumerate() {
            let (values, each) = (load_sixteen(values), divisors[index * (16 >> divisor_shift)..][..16].as_ptr());
            // SAFETY: the four vectors lie within the sixteen divisors.
            let divisors = four!(|i| unsafe { load_at(each.add(i * vector_step)) });
            store(codes, round(four!(|i| (values[i] / divisors[i]).quick_max(least).quick_min(most))));
        }
    }
}
