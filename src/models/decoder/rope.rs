//! The frequencies of rotary position embedding, and the ways of stretching it to a longer context.

use crate::error::Result;
use crate::ops::rope;
use crate::tensor::Buffer;
use std::f64::consts::TAU;

/// Which pairs have their frequency lowered.
#[derive(Clone, Copy)]
pub enum RopeScaling {
    /// All alike.
    Linear,
    /// Fully for pairs that make up to `low` full rotations over the trained positions, and not at all from `high` on.
    Llama3 { low: f64, high: f64 },
    /// Like `Llama3`, but the ramp between the two is linear in the pair's index. With `truncate`, its ends are rounded
    /// outwards.
    Yarn { low: f64, high: f64, truncate: bool },
}

#[derive(Clone, Copy)]
pub struct Rope {
    pub theta: f64,
    pub scaling: RopeScaling,
    /// The factor that frequencies are divided by.
    pub factor: f64,
    /// The positions that the model was trained on before that.
    pub trained: f64,
    /// Multiplies the queries and the keys.
    pub gain: f64,
}

/// The gain that makes up for YaRN's stretching by `factor`.
pub fn yarn_gain(factor: f64, strength: f64) -> f64 {
    0.1 * strength * libm::log(factor.max(1.0)) + 1.0
}

impl Rope {
    pub fn unscaled(theta: f64) -> Self {
        Self { theta, scaling: RopeScaling::Linear, factor: 1.0, trained: 0.0, gain: 1.0 }
    }

    /// The frequency of each pair of a head, in radians per position.
    pub fn frequencies(&self, head_size: usize) -> Result<Buffer<f64>> {
        let mut frequencies = rope::frequencies(head_size, self.theta)?;
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            let slowed = match self.scaling {
                RopeScaling::Linear => 1.0,
                RopeScaling::Llama3 { low, high } => (high - self.trained * *frequency / TAU) / (high - low).max(1e-30),
                RopeScaling::Yarn { low, high, truncate } => {
                    let (mut first, mut last) =
                        (self.pair_with_rotations(high, head_size), self.pair_with_rotations(low, head_size));
                    if truncate {
                        (first, last) = (first.floor(), last.ceil());
                    }
                    (first, last) = (first.max(0.0), last.min((head_size - 1) as f64));
                    (pair as f64 - first) / if first == last { 0.001 } else { last - first }
                }
            };
            let slowed = slowed.clamp(0.0, 1.0);
            *frequency *= 1.0 - slowed + slowed / self.factor;
        }
        Ok(frequencies)
    }

    /// The fractional index of the pair that makes so many full rotations over the trained positions.
    #[inline(never)]
    fn pair_with_rotations(&self, rotations: f64, head_size: usize) -> f64 {
        head_size as f64 * libm::log(self.trained / (rotations * TAU)) / (2.0 * libm::log(self.theta))
    }
}
