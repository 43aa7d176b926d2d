//! Chooses the next token. The steps and their order are those of transformers.

use crate::error::{Result, ensure};
use crate::ops::norm::rows;
use crate::ops::reduce;
use crate::ops::sort::top_k;
use crate::tensor::{Buffer, DType, Tensor};
use fastrand::Rng;

/// How many of the likeliest tokens are first ranked when the cut is by probability alone.
const FIRST_RANKED: usize = 256;

pub struct Sampler {
    /// 0 always takes the likeliest token.
    pub temperature: f32,
    /// 0 keeps all.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    /// How many of the context's last tokens are penalized.
    pub penalty_window: usize,
    pub random: Rng,
}

/// The logarithms of the model's own probabilities, before any option changes them.
pub fn log_probabilities(logits: &Tensor) -> Result<Tensor> {
    let mut scores = Tensor::uninit(DType::F32, &[logits.numel()])?;
    rows::softmax_into(logits.values::<f32>(), logits.numel(), true, scores.values_mut());
    Ok(scores)
}

/// Rules out each token whose bit in `mask` is 0.
fn apply_mask(logits: &mut [f32], mask: &[u32]) {
    for (group, &bits) in logits.chunks_mut(32).zip(mask) {
        let mut banned = !bits;
        while let Some(logit) = group.get_mut(banned.trailing_zeros() as usize) {
            *logit = f32::NEG_INFINITY;
            banned &= banned - 1;
        }
    }
}

impl Sampler {
    /// Skips the random numbers that a reply's first `tokens` used, so that the same seed continues the same series.
    pub fn skip(&mut self, tokens: usize) {
        for _ in 0..tokens {
            self.random.f64();
        }
    }

    /// `logits` is `[vocabulary]`, and the ids of `context` and `bias` lie within it. An empty `mask` allows all tokens.
    pub fn sample(&mut self, mut logits: Tensor, context: &[u32], bias: (&[u32], &[f32]), mask: &[u32]) -> Result<u32> {
        logits.make_unique()?;
        let values = logits.values_mut::<f32>();
        for (&id, &amount) in bias.0.iter().zip(bias.1) {
            values[id as usize] += amount;
        }
        if self.repetition_penalty != 1.0 {
            self.penalize(values, &context[context.len().saturating_sub(self.penalty_window)..])?;
        }
        apply_mask(values, mask);
        let vocabulary = logits.numel();
        let kept = if self.temperature == 0.0 { 1 } else { self.top_k };
        if (1..vocabulary).contains(&kept) {
            let [mut likeliest, ids] = top_k(&logits, kept, 0, true)?;
            self.to_probabilities(&mut likeliest)?;
            let len = self.cut(likeliest.values()).unwrap_or(kept);
            return Ok(ids.values::<i64>()[self.draw(&likeliest.values()[..len])] as u32);
        }
        self.to_probabilities(&mut logits)?;
        if self.top_p == 1.0 && self.min_p == 0.0 {
            return Ok(self.draw(logits.values()) as u32);
        }
        let mut ranked = FIRST_RANKED.min(vocabulary);
        loop {
            let [likeliest, ids] = top_k(&logits, ranked, 0, true)?;
            if let Some(len) = self.cut(likeliest.values()).or((ranked == vocabulary).then_some(ranked)) {
                return Ok(ids.values::<i64>()[self.draw(&likeliest.values()[..len])] as u32);
            }
            ranked = vocabulary.min(ranked * 16);
        }
    }

    /// A token is penalized once, however often it occurs.
    fn penalize(&self, logits: &mut [f32], context: &[u32]) -> Result<()> {
        let mut seen = Buffer::<u8>::zeroed(logits.len())?;
        for &id in context {
            let logit = &mut logits[id as usize];
            if std::mem::replace(&mut seen[id as usize], 1) == 0 && logit.is_finite() {
                let penalty = self.repetition_penalty;
                *logit = if *logit <= 0.0 { *logit * penalty } else { *logit / penalty };
                *logit = logit.clamp(f32::MIN, f32::MAX);
            }
        }
        Ok(())
    }

    /// Turns logits into probabilities.
    #[inline(never)]
    fn to_probabilities(&self, logits: &mut Tensor) -> Result<()> {
        logits.make_unique()?;
        let logits = logits.values_mut::<f32>();
        let most = reduce::rows::max(logits);
        ensure!(
            most != f32::NEG_INFINITY,
            Value,
            "no token may come next; logitBias may have banned the only valid ones"
        );
        ensure!(most.is_finite(), Value, "the model's logits are not finite; its weights may be damaged");
        let sharpness = 1.0 / self.temperature.max(1e-30);
        for logit in logits.iter_mut() {
            *logit = (*logit - most) * sharpness;
        }
        rows::softmax(logits, logits.len());
        Ok(())
    }

    /// How many of these falling probabilities pass `top_p` and `min_p`, or `None` if later ones might too.
    fn cut(&self, probabilities: &[f32]) -> Option<usize> {
        let mut mass = 0.0;
        for (before, &probability) in probabilities.iter().enumerate() {
            if before > 0 && (mass >= self.top_p || probability < self.min_p * probabilities[0]) {
                return Some(before);
            }
            mass += probability;
        }
        None
    }

    /// Draws an index with a probability in proportion to its weight.
    #[inline(never)]
    fn draw(&mut self, weights: &[f32]) -> usize {
        let mut left = self.random.f64() * f64::from(reduce::rows::sum(weights));
        let drawn = weights.iter().position(|&weight| {
            left -= f64::from(weight);
            left < 0.0
        });
        // Rounding may leave a sliver past the end.
        drawn.or_else(|| weights.iter().rposition(|&weight| weight > 0.0)).unwrap_or(0)
    }
}
