//! Checks that the input's magnitudes are within the range of the scales' dtype. Otherwise values would silently be
//! clamped or become zeros.

use super::vectors::peak;
use super::{Format, ScaleDtype, Scheme};
use crate::error::{Result, ensure};
use crate::simd::*;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A block may round to zeros if its magnitude is at most this fraction of the tensor's largest.
const NEGLIGIBLE: f32 = 1.0 / 65536.0;

/// A scale may exceed the largest storable one by this factor: clamping it costs at most half a step of an 8-bit code.
const SLACK: f32 = 1.0 + 1.0 / 256.0;

/// Below this, rounding a GGUF factor to float16 changes it by over an eighth.
const LEAST_GGUF_FACTOR: f32 = 4.0 / (1 << 24) as f32;

/// The extremes among the blocks seen so far: of their magnitudes, or for GGUF of their scales and minima. They are
/// kept as bits, which sort as positive floats do, so that threads can update them atomically.
#[derive(Default)]
pub(super) struct MagnitudeRange {
    largest: AtomicU32,
    /// The largest magnitude among the blocks that become zeros under the least scale.
    largest_lost: AtomicU32,
}

/// Half the range of a format's codes. A block's scale is its magnitude divided by this.
pub(super) fn half_range(format: &Format) -> f32 {
    let (least, most) = format.range();
    (most - least) / 2.0
}

/// The least storable scale, if it is large enough for ordinary input to need a smaller one. Otherwise 0.
fn least_scale(scheme: &Scheme) -> f32 {
    let is_narrow = matches!(scheme.scale_dtype, ScaleDtype::F16 | ScaleDtype::UE4M3);
    if is_narrow && !scheme.tensor_scale { scheme.scale_dtype.least() } else { 0.0 }
}

/// The least positive code, and the least code that the tensor's largest value may get before too much precision is
/// lost.
fn least_codes(format: &Format) -> (f32, f32) {
    match format.float() {
        Some(float) => (float.least_normal() / (1 << float.mantissa) as f32, float.least_normal()),
        // Integer codes must reach half of their range, or 16 if that is less.
        None => {
            let least = format.lookup.and_then(|lookup| lookup.values.into_iter().find(|&value| value > 0.0));
            (least.unwrap_or(1.0), (half_range(format) / 2.0).min(16.0))
        }
    }
}

impl MagnitudeRange {
    /// Records the magnitudes of some blocks, which must be finite.
    pub fn note(&self, scheme: &Scheme, magnitudes: &[f32]) {
        self.note_peak(peak(magnitudes));
        let floor = least_codes(scheme.format).0 / 2.0 * least_scale(scheme);
        if floor > 0.0 {
            let lost = |most: F32, values: F32| most.pmax(values.simd_le(floor).select(values, most));
            let (fours, rest) = magnitudes.as_chunks::<4>();
            let most = fours.iter().fold(splat(0.0f32), |most, four| lost(most, load(four)));
            let most = rest.iter().fold(most, |most, &value| lost(most, splat(value)));
            self.largest_lost.fetch_max(most.to_bits().reduce_max(), Relaxed);
        }
    }

    pub fn note_peak(&self, magnitude: f32) {
        self.largest.fetch_max(magnitude.to_bits(), Relaxed);
    }

    /// Fails if the scales cannot represent the input. It is called once the whole tensor has been seen, so that the
    /// answer does not depend on how the work was split.
    pub fn check(self, scheme: &Scheme) -> Result<()> {
        let [largest, lost] = [self.largest, self.largest_lost].map(|bits| f32::from_bits(bits.into_inner()));
        let name = scheme.format.name;
        if scheme.format.gguf().is_some() {
            // Single blocks may vanish, as they do in ggml and so in published files.
            let fits = half::f16::from_f32_const(largest).is_finite();
            let (size, way) = if fits { ("small", "up") } else { ("large", "down") };
            ensure!(
                fits && (largest == 0.0 || largest >= LEAST_GGUF_FACTOR),
                Value,
                "the input is too {size} for the float16 scales of {name}; scale it {way}, or use q8s or q4s"
            );
            return Ok(());
        }
        let fits = scheme.tensor_scale || largest / half_range(scheme.format) / SLACK <= scheme.scale_dtype.max();
        let lost = if largest < least_codes(scheme.format).1 * least_scale(scheme) { largest } else { lost };
        let (size, magnitude) = if fits { ("small", lost) } else { ("large", largest) };
        ensure!(
            fits && lost <= largest * NEGLIGIBLE,
            Value,
            "a block of magnitude {} is too {size} for {name} with this scaleDtype; pass tensorScale: true, or use \
             float32 scales",
            f64::from(magnitude)
        );
        Ok(())
    }
}
