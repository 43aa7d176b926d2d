//! Translates the chains, for the shapes of one run, into the settings and masks of an attention layer.

use super::operand::ScaledOperand;
use super::{AttentionChain, AttentionLink};
use crate::error::Result;
use crate::graph::Outputs;
use crate::graph::operators::Binary;
use crate::nn::{Attention, AttentionInputs};
use crate::ops::attention::{AttentionSettings, MaskEffect, ScoreStage, UndefinedSoftmax};
use crate::ops::view;
use crate::tensor::{DType, Shape, Tensor, broadcast_shapes, concat_shapes};

pub struct AttentionPlan {
    layer: Attention,
    operands: [Tensor; 3],
    masks: Vec<(Tensor, MaskEffect)>,
    result_shape: Shape,
    weights_shape: Option<Shape>,
}

/// What the links that have been read so far do to the scores.
struct Scores {
    shape: Shape,
    scale: f64,
    /// Set after a `Tanh` link: the factor that its result is multiplied by.
    softcap: Option<f64>,
    masks: Vec<(Tensor, MaskEffect)>,
    /// The shape that the scores had when the last mask was applied.
    masked_shape: Option<Shape>,
    /// Set after the `Softmax` link: what a row that is wholly masked gives.
    undefined: Option<UndefinedSoftmax>,
    weights_shape: Option<Shape>,
}

impl Scores {
    /// Adds a link. `None` if the attention layer cannot do that step at this point.
    fn follow(&mut self, chain: AttentionChain, link: &AttentionLink, index: usize, query: &Tensor) -> Option<()> {
        let is_plain = self.masks.is_empty();
        match (link, self.undefined) {
            (&AttentionLink::Reshape { copies_zeros }, _) => {
                let shape = chain.reshaped(index, copies_zeros, &self.shape, query)?;
                self.shape = Some(shape).filter(|shape| shape.ends_with(&self.shape[self.shape.len() - 2..]))?;
            }
            (&AttentionLink::Binary(operator @ (Binary::Mul | Binary::Div)), None) if is_plain => {
                *self.softcap.as_mut().unwrap_or(&mut self.scale) *=
                    chain.factor(index, operator, query, self.shape.len())?;
            }
            (AttentionLink::Tanh, None) if is_plain && self.softcap.is_none() => self.softcap = Some(1.0),
            (AttentionLink::Binary(Binary::Add), None) => self.mask(chain, index, query.dtype(), MaskEffect::Add)?,
            (AttentionLink::Binary(Binary::Max), None) => {
                self.mask(chain, index, query.dtype(), MaskEffect::AtLeast)?
            }
            (&AttentionLink::Fill { when, value }, None) => {
                self.mask(chain, index, DType::Bool, MaskEffect::Fill { when, value })?
            }
            (AttentionLink::Softmax, None) => self.undefined = Some(UndefinedSoftmax::Nan),
            (AttentionLink::ZeroIfNan, Some(_)) if self.weights_shape.is_none() => {
                self.undefined = Some(UndefinedSoftmax::Zero)
            }
            (AttentionLink::Output, Some(_)) => self.weights_shape = Some(self.shape.clone()),
            _ => return None,
        }
        Some(())
    }

    fn mask(&mut self, chain: AttentionChain, index: usize, dtype: DType, effect: MaskEffect) -> Option<()> {
        let mask = chain.inputs.tensor(index).ok().filter(|mask| mask.dtype() == dtype)?;
        if self.masked_shape.replace(self.shape.clone()).is_some_and(|earlier| earlier != self.shape) {
            for (earlier, _) in &mut self.masks {
                *earlier = view::reshape_to(earlier, &self.shape).ok()?;
            }
        }
        self.masks.push((mask.with_layout(mask.layout().broadcast_to(&self.shape).ok()?), effect));
        Some(())
    }
}

impl AttentionPlan {
    /// `None` if the chains are not attention, or are invalid. Running them link by link then reports the error.
    pub fn new(sources: [&Tensor; 3], chains: [AttentionChain; 3], chain: AttentionChain) -> Option<Self> {
        let dtype = sources[0].dtype();
        if !dtype.is_float() || sources.iter().any(|x| x.dtype() != dtype) {
            return None;
        }
        let operand = |number: usize| ScaledOperand::new(sources[number], chains[number]);
        let (mut query, mut key, mut value) = (operand(0)?, operand(1)?, operand(2)?);
        let shapes = [&query, &key, &value].map(ScaledOperand::shape);
        let [(query_batch, &[queries, size]), (key_batch, &[key_size, keys]), (value_batch, &[values, value_size])] =
            [shapes[0].split_last_chunk()?, shapes[1].split_last_chunk()?, shapes[2].split_last_chunk()?];
        let batch = broadcast_shapes(query_batch, key_batch).ok()?;
        let with_batch = |cols: usize| concat_shapes(&batch, &[queries, cols]);

        let mut scores = Scores {
            shape: with_batch(keys),
            scale: query.scale * key.scale,
            softcap: None,
            masks: Vec::new(),
            masked_shape: None,
            undefined: None,
            weights_shape: None,
        };
        for (link, index) in chain.links.iter().zip(chain.first..) {
            scores.follow(chain, link, index, sources[0])?;
        }
        let last_batch = &scores.shape[..scores.shape.len() - 2];
        let fits =
            (size, keys) == (key_size, values) && broadcast_shapes(last_batch, value_batch).ok()?[..] == *last_batch;
        if !fits || value.scale != 1.0 {
            return None;
        }

        // The layer works in the shape that the masks need.
        let shape = scores.masked_shape.unwrap_or_else(|| with_batch(keys));
        let grouped = &shape[..shape.len() - 2];
        query.regroup(&batch, grouped)?;
        key.regroup(&batch, grouped)?;
        value.regroup(last_batch, grouped)?;
        query.repeat()?;
        if key.repeats != value.repeats {
            key.repeat()?;
            value.repeat()?;
        }
        let (scale, softcap) = (Some(scores.scale * scores.softcap.unwrap_or(1.0)), scores.softcap);
        Some(Self {
            layer: Attention::new(AttentionSettings {
                scale,
                softcap,
                undefined: scores.undefined?,
                ..Default::default()
            })
            .ok()?,
            operands: [query.tensor, view::transpose(&key.tensor, -1, -2).ok()?, value.tensor],
            masks: scores.masks,
            result_shape: concat_shapes(last_batch, &[queries, value_size]),
            weights_shape: scores.weights_shape,
        })
    }

    pub fn run(&self) -> Result<Outputs> {
        let [query, key, value] = &self.operands;
        let inputs = AttentionInputs { masks: &self.masks, ..AttentionInputs::new(query, key, value) };
        let (result, weights) =
            self.layer.forward_with_scores(inputs, self.weights_shape.as_ref().map(|_| ScoreStage::Weights))?;
        let mut outputs = Outputs::from(view::reshape_to(&result, &self.result_shape)?);
        if let Some((weights, shape)) = weights.zip(self.weights_shape.as_ref()) {
            outputs.0.push(view::reshape_to(&weights, shape)?.into());
        }
        Ok(outputs)
    }
}
