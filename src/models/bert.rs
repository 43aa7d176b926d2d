//! The BERT encoder. The texts of a batch lie end to end, so there is no padding.

use super::layers::{Find, Linear, Norm, Weights, add, embed, rows_per_step};
use crate::error::{Result, ensure};
use crate::ops::attention::{Attention, Heads};
use crate::tensor::{Buffer, DType, Tensor, reserve};
use std::ops::Range;

/// No size is zero, and `heads` divides `size`.
#[derive(Clone, Copy)]
pub struct Settings {
    pub vocabulary: usize,
    pub size: usize,
    pub inner_size: usize,
    pub layers: usize,
    pub heads: usize,
    pub positions: usize,
    /// May be zero.
    pub token_types: usize,
    pub eps: f64,
    /// RoBERTa gives this token its id as its position, and counts the others from the next one.
    pub padding: Option<usize>,
    pub activation: fn(&Tensor) -> Result<Tensor>,
}

struct Layer {
    /// Query, key and value.
    projections: [Linear; 3],
    output: Linear,
    attention_norm: Norm,
    up: Linear,
    down: Linear,
    inner_norm: Norm,
}

pub struct Bert {
    pub settings: Settings,
    table: Tensor,
    positions: Tensor,
    /// The embedding of token type 0.
    token_type: Option<Tensor>,
    norm: Norm,
    layers: Vec<Layer>,
}

/// Some texts on their way through the layers.
pub struct Pass {
    /// How many tokens each text has.
    pub lengths: Buffer<u32>,
    /// `[tokens, size]`
    pub hidden: Tensor,
    projected: [Tensor; 3],
    attended: Tensor,
    steps: usize,
}

impl Bert {
    pub fn new(settings: Settings, find: Find) -> Result<Self> {
        let Settings { size, inner_size, token_types, eps, .. } = settings;
        let mut layers = Vec::new();
        for layer in 0..settings.layers {
            let weights = Weights { find, layer };
            let square = |role| weights.linear(role, size, size);
            reserve(&mut layers, 1)?;
            layers.push(Layer {
                projections: [square("query")?, square("key")?, square("value")?],
                output: square("output")?,
                attention_norm: weights.norm("attentionNorm", size, true, eps)?,
                up: weights.linear("up", inner_size, size)?,
                down: weights.linear("down", size, inner_size)?,
                inner_norm: weights.norm("innerNorm", size, true, eps)?,
            });
        }
        let weights = Weights { find, layer: 0 };
        let token_type = (token_types > 0).then(|| embed(&weights.weight("tokenTypes", &[token_types, size])?, &[0]));
        Ok(Self {
            settings,
            table: weights.weight("tokens", &[settings.vocabulary, size])?,
            positions: weights.weight("positions", &[settings.positions, size])?,
            token_type: token_type.transpose()?,
            norm: weights.norm("norm", size, true, eps)?,
            layers,
        })
    }

    fn position_ids(&self, ids: &[u32], lengths: &[u32]) -> Result<Buffer<u32>> {
        let padding = self.settings.padding.map(|id| id as u32);
        let first = padding.map_or(0, |id| id + 1);
        let most = (self.settings.positions as u32).saturating_sub(first);
        let mut positions = Buffer::from_slice(ids)?;
        let mut slots = positions.iter_mut();
        for &len in lengths {
            ensure!(len <= most, Context, "{len} tokens do not fit the model's {most} positions; pass fewer");
            let text = slots.by_ref().take(len as usize);
            for (slot, position) in text.filter(|id| Some(**id) != padding).zip(first..) {
                *slot = position;
            }
        }
        Ok(positions)
    }

    /// `lengths`, none of them zero, add up to the number of `ids`.
    pub fn start(&self, ids: &[u32], lengths: Buffer<u32>) -> Result<Pass> {
        let positions = self.position_ids(ids, &lengths)?;
        let mut embedded = embed(&self.table, ids)?;
        if let Some(token_type) = &self.token_type {
            embedded = add(&embedded, token_type.clone())?;
        }
        let hidden = self.norm.apply(&add(&embedded, embed(&self.positions, &positions)?)?)?;
        let room = || Tensor::uninit(DType::F32, embedded.shape());
        Ok(Pass { lengths, hidden, projected: [room()?, room()?, room()?], attended: room()?, steps: 0 })
    }

    /// Does a part of a layer, and says whether the pass is finished. A layer's steps are the projections of each
    /// chunk of rows, attention, and the rest for each chunk.
    pub fn step(&self, pass: &mut Pass) -> Result<bool> {
        let Settings { size, inner_size, .. } = self.settings;
        let tokens = pass.hidden.shape()[0];
        let chunks = tokens.div_ceil(rows_per_step(size.saturating_mul(size + 2 * inner_size)));
        let chunk = |index: usize| {
            let len = tokens.div_ceil(chunks);
            tokens.min(index * len) * size..tokens.min((index + 1) * len) * size
        };
        let steps = 2 * chunks + 1;
        let (layer, step) = (&self.layers[pass.steps / steps], pass.steps % steps);
        if step < chunks {
            for (linear, out) in layer.projections.iter().zip(&mut pass.projected) {
                linear.apply_into(&pass.hidden.values()[chunk(step)], &mut out.values_mut()[chunk(step)])?;
            }
        } else if step == chunks {
            self.attend(pass)?;
        } else {
            self.feed_forward(layer, pass, chunk(step - chunks - 1))?;
        }
        pass.steps += 1;
        Ok(pass.steps == steps * self.layers.len())
    }

    fn attend(&self, pass: &mut Pass) -> Result<()> {
        let Settings { size, heads, .. } = self.settings;
        let (head_size, mut start) = (size / heads, 0);
        for &len in pass.lengths.iter() {
            let text = |index: usize| Heads::new::<f32>(&pass.projected[index].values()[start..], head_size, size);
            Attention {
                query: text(0),
                key: text(1),
                value: text(2),
                query_heads: heads,
                key_heads: heads,
                queries: len as usize,
                keys: len as usize,
                size: head_size,
                value_size: head_size,
                causal: false,
                scale: None,
                softcap: None,
            }
            .run(&mut pass.attended.values_mut()[start..], head_size, size)?;
            start += len as usize * size;
        }
        Ok(())
    }

    /// Everything after attention, for the whole rows that `elements` covers.
    fn feed_forward(&self, layer: &Layer, pass: &mut Pass, elements: Range<usize>) -> Result<()> {
        let size = self.settings.size;
        let rows = pass.hidden.layout().narrowed(0, elements.start / size, elements.len() / size);
        let attended = &pass.attended.values()[elements.clone()];
        let hidden = layer.output.apply_onto(attended, &pass.hidden.with_layout(rows))?;
        let hidden = layer.attention_norm.apply(&hidden)?;
        let inner = (self.settings.activation)(&layer.up.apply(hidden.values())?)?;
        let hidden = layer.inner_norm.apply(&layer.down.apply_onto(inner.values(), &hidden)?)?;
        pass.hidden.values_mut::<f32>()[elements].copy_from_slice(hidden.values());
        Ok(())
    }
}
