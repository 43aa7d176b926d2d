//! The BERT encoder. The texts of a batch lie end to end, so there is no padding.

use super::in_place::ADD;
use super::layers::{Find, Norm, Weights, by_rows, embed, room, row_tasks, rows_per_step};
use crate::error::{Result, ensure};
use crate::nn::{Activation, Epilogue, Linear};
use crate::ops::attention::{Heads, Job, Sizes};
use crate::ops::tasks::piece;
use crate::tensor::{Buffer, Tensor, reserve};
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
    pub activation: Activation,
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

impl Layer {
    fn linears(&self) -> [&Linear; 6] {
        let [query, key, value] = &self.projections;
        [query, key, value, &self.output, &self.up, &self.down]
    }

    /// Everything after attention. `sum` and `inner` are room to work in.
    fn finish(&self, activation: Activation, attended: &[f32], [hidden, sum, inner]: [&mut [f32]; 3]) -> Result<()> {
        self.output.run(attended, Epilogue::adding(hidden), sum)?;
        self.attention_norm.apply(sum, hidden);
        self.up.run(hidden, Epilogue { residual: None, activation: Some(activation) }, inner)?;
        self.down.run(inner, Epilogue::adding(hidden), sum)?;
        self.inner_norm.apply(sum, hidden);
        Ok(())
    }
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
    projected: [Buffer<f32>; 3],
    attended: Buffer<f32>,
    /// Room for one chunk.
    inner: Buffer<f32>,
    chunk_rows: usize,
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
        let (Settings { size, inner_size, .. }, tokens) = (self.settings, ids.len());
        let mut embedded = embed(&self.table, ids)?;
        let embedded = embedded.values_mut();
        if let Some(token_type) = &self.token_type {
            embedded.chunks_exact_mut(size).for_each(|row| ADD.apply(row, Some(token_type.values())));
        }
        let mut hidden = embed(&self.positions, &positions)?;
        ADD.apply(embedded, Some(hidden.values()));
        self.norm.apply(embedded, hidden.values_mut());
        let chunk_rows = tokens.div_ceil(tokens.div_ceil(rows_per_step(size.saturating_mul(size + 2 * inner_size))));
        Ok(Pass {
            lengths,
            hidden,
            projected: [room(tokens, size)?, room(tokens, size)?, room(tokens, size)?],
            attended: room(tokens, size)?,
            inner: room(chunk_rows, inner_size)?,
            chunk_rows,
            steps: 0,
        })
    }

    /// Does a part of a layer, and says whether the pass is finished. A step takes one chunk of rows from one layer's
    /// attention to the next's, or is an attention.
    pub fn step(&self, pass: &mut Pass) -> Result<bool> {
        let tokens = pass.hidden.shape()[0];
        let chunks = tokens.div_ceil(pass.chunk_rows);
        let (layer, step) = (pass.steps / (chunks + 1), pass.steps % (chunks + 1));
        if step < chunks {
            self.advance(pass, layer, piece(tokens, pass.chunk_rows, step))?;
        } else {
            self.attend(pass)?;
        }
        pass.steps += 1;
        Ok(layer == self.layers.len() && step + 1 == chunks)
    }

    fn attend(&self, pass: &mut Pass) -> Result<()> {
        let Settings { size, heads, .. } = self.settings;
        let (head_size, mut start) = (size / heads, 0);
        for &len in pass.lengths.iter() {
            let text = |index: usize| Heads::new::<f32>(&pass.projected[index][start..], head_size, size);
            let (queries, keys) = (len as usize, len as usize);
            let sizes =
                Sizes { query_heads: heads, key_heads: heads, queries, keys, size: head_size, value_size: head_size };
            Job::new(Default::default(), sizes, [text(0), text(1), text(2)])
                .run_by_position(&mut pass.attended[start..])?;
            start += len as usize * size;
        }
        Ok(())
    }

    /// Finishes the layer before number `next`, if there is one, and makes the queries, keys and values of that.
    fn advance(&self, pass: &mut Pass, next: usize, rows: Range<usize>) -> Result<()> {
        let Settings { size, inner_size, activation, .. } = self.settings;
        let layers = [self.layers.get(next.wrapping_sub(1)), self.layers.get(next)];
        let tasks = layers.iter().flatten().map(|layer| row_tasks(rows.len(), &layer.linears())).min().unwrap_or(1);
        let elements = rows.start * size..rows.end * size;
        let [query, key, value] = pass.projected.each_mut().map(|all| &mut all[elements.clone()]);
        let (attended, hidden) = (&pass.attended[elements.clone()], &mut pass.hidden.values_mut()[elements]);
        let matrices = [hidden, query, key, value, &mut pass.inner[..rows.len() * inner_size]];
        by_rows(rows.len(), tasks, matrices, |first, [hidden, query, key, value, inner]| {
            if let Some(layer) = layers[0] {
                // The old queries have served.
                layer.finish(activation, &attended[first * size..][..hidden.len()], [hidden, query, inner])?;
            }
            layers[1].map_or(Ok(()), |Layer { projections: [queries, keys, values], .. }| {
                let none = Epilogue::default();
                Linear::run_together(hidden, &mut [(queries, none, query), (keys, none, key), (values, none, value)])
            })
        })
    }
}
