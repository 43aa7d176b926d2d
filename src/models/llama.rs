//! The Llama architecture and its near kin, with the tokens of its context.

use super::cache::Cache;
use super::layers::{Find, Joint, Linear, Norm, Weights, embed, narrowed, rows_per_step};
use crate::error::{Result, ensure};
use crate::ops::attention::{Attention, Heads};
use crate::ops::elementwise::{mul, silu};
use crate::ops::rope::{self, Rotations};
use crate::ops::view;
use crate::tensor::{Buffer, Operand, Tensor, reserve};
use std::f64::consts::TAU;

/// No size is zero, `key_heads` divides `heads`, and `head_size` is even.
#[derive(Clone, Copy)]
pub struct Settings {
    pub vocabulary: usize,
    pub size: usize,
    pub inner_size: usize,
    pub layers: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub context: usize,
    pub eps: f64,
    /// Whether each head of the queries and keys is normalized, as in Qwen3.
    pub head_norms: bool,
    pub rope: Rope,
}

#[derive(Clone, Copy)]
pub struct Rope {
    pub theta: f64,
    pub interleaved: bool,
    /// Slows the rotations down.
    pub factor: f64,
    /// Llama 3 slows only the slow ones: fully up to `low` turns in `trained` positions, and not at all from `high` on.
    /// With `trained` 0, all are slowed alike.
    pub trained: f64,
    pub low: f64,
    pub high: f64,
}

impl Rope {
    /// GGUF files give their scaling as `divisors`.
    fn frequencies(&self, head_size: usize, divisors: Option<Tensor>) -> Result<Buffer<f64>> {
        let mut frequencies = rope::frequencies(head_size, self.theta)?;
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            let turns = self.trained * *frequency / TAU;
            let unscaled = ((turns - self.low) / (self.high - self.low)).clamp(0.0, 1.0);
            *frequency *= unscaled + (1.0 - unscaled) / self.factor;
            if let Some(divisors) = &divisors {
                *frequency /= f64::from(divisors.values::<f32>()[pair]);
            }
        }
        Ok(frequencies)
    }
}

struct Layer {
    attention_norm: Norm,
    /// Queries, keys and values.
    projections: Joint,
    /// For the queries and the keys.
    head_norms: Option<[Norm; 2]>,
    output: Linear,
    inner_norm: Norm,
    gate_and_up: Joint,
    down: Linear,
    keys: Cache,
    values: Cache,
}

impl Layer {
    fn new(weights: Weights, settings: &Settings) -> Result<Self> {
        let Settings {
            size,
            inner_size,
            heads,
            key_heads,
            head_size,
            context,
            eps,
            ..
        } = *settings;
        let (width, key_width) = (
            heads.saturating_mul(head_size),
            key_heads.saturating_mul(head_size),
        );
        let joint = |parts: &[(&str, usize)]| {
            let layers = parts
                .iter()
                .map(|&(role, outputs)| weights.linear(role, outputs, size));
            Joint::new(layers.collect::<Result<_>>()?)
        };
        let norm = |role, len| weights.norm(role, len, false, eps);
        Ok(Self {
            attention_norm: norm("attentionNorm", size)?,
            projections: joint(&[("query", width), ("key", key_width), ("value", key_width)])?,
            head_norms: match settings.head_norms {
                true => Some([norm("queryNorm", head_size)?, norm("keyNorm", head_size)?]),
                false => None,
            },
            output: weights.linear("output", size, width)?,
            inner_norm: norm("innerNorm", size)?,
            gate_and_up: joint(&[("gate", inner_size), ("up", inner_size)])?,
            down: weights.linear("down", size, inner_size)?,
            keys: Cache::new(key_heads, head_size, context)?,
            values: Cache::new(key_heads, head_size, context)?,
        })
    }

    /// Caches the chunk's keys and values from position `start` on. Each row of the result begins with a token's queries.
    fn project(&mut self, chunk: &Chunk, start: usize, settings: &Settings) -> Result<Tensor> {
        let [width, key_width] =
            [settings.heads, settings.key_heads].map(|heads| heads * settings.head_size);
        let mut projected = self
            .projections
            .apply(self.attention_norm.apply(&chunk.hidden)?.values())?;
        for (norm, (first, len)) in self
            .head_norms
            .iter()
            .flatten()
            .zip([(0, width), (width, key_width)])
        {
            let normed = norm.apply(&narrowed(&projected, 1, first, len).dense()?)?;
            projected.paste(
                &projected.layout().narrowed(1, first, len),
                &normed,
                normed.layout(),
            );
        }
        for (index, row) in projected
            .values_mut()
            .chunks_exact_mut(width + 2 * key_width)
            .enumerate()
        {
            chunk.rotations.apply(index, &mut row[..width + key_width]);
            self.keys.write(start + index, &row[width..]);
            self.values.write(start + index, &row[width + key_width..]);
        }
        Ok(projected)
    }

    /// The output for the last `queries` tokens of a chunk that begins at position `start`.
    fn apply(
        &mut self,
        chunk: &Chunk,
        start: usize,
        queries: usize,
        settings: &Settings,
    ) -> Result<Tensor> {
        let Settings {
            inner_size,
            heads,
            key_heads,
            head_size,
            ..
        } = *settings;
        let projected = self.project(chunk, start, settings)?;
        let (skipped, pitch) = (chunk.len - queries, projected.shape()[1]);
        let mut attended = Buffer::uninit(queries * heads * head_size)?;
        Attention {
            query: Heads::new::<f32>(&projected.values()[skipped * pitch..], head_size, pitch),
            key: self.keys.heads(),
            value: self.values.heads(),
            query_heads: heads,
            key_heads,
            queries,
            keys: start + chunk.len,
            size: head_size,
            value_size: head_size,
            causal: true,
            scale: None,
            softcap: None,
        }
        .run(&mut attended, head_size, heads * head_size)?;
        let hidden = self
            .output
            .apply_onto(&attended, &narrowed(&chunk.hidden, 0, skipped, queries))?;

        let both = self
            .gate_and_up
            .apply(self.inner_norm.apply(&hidden)?.values())?;
        let [gate, up] = [0, inner_size].map(|first| narrowed(&both, 1, first, inner_size));
        let inner = mul(&silu(&gate)?, &Operand::Tensor(up))?.dense()?;
        self.down.apply_onto(inner.values(), &hidden)
    }
}

/// The tokens that are on their way through the layers.
struct Chunk {
    len: usize,
    hidden: Tensor,
    rotations: Rotations,
    next_layer: usize,
}

pub struct Llama {
    pub settings: Settings,
    table: Tensor,
    layers: Vec<Layer>,
    norm: Norm,
    head: Linear,
    frequencies: Buffer<f64>,
    /// The context. Every layer has the keys and values of the first `cached`; `step` works through the rest.
    tokens: Vec<u32>,
    cached: usize,
    chunk: Option<Chunk>,
}

impl Llama {
    pub fn new(settings: Settings, find: Find) -> Result<Self> {
        let Settings {
            vocabulary,
            size,
            head_size,
            eps,
            ..
        } = settings;
        let mut layers = Vec::new();
        for layer in 0..settings.layers {
            reserve(&mut layers, 1)?;
            layers.push(Layer::new(Weights { find, layer }, &settings)?);
        }
        let weights = Weights { find, layer: 0 };
        let divisors = weights.vector("ropeDivisors", "weight", head_size / 2)?;
        Ok(Self {
            settings,
            table: weights.weight("tokens", &[vocabulary, size])?,
            layers,
            norm: weights.norm("norm", size, false, eps)?,
            head: weights.linear("head", vocabulary, size)?,
            frequencies: settings.rope.frequencies(head_size, divisors)?,
            tokens: Vec::new(),
            cached: 0,
            chunk: None,
        })
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.cached = self.cached.min(len);
        self.chunk = None;
    }

    /// Fails unless the context has room for `len` tokens in all.
    pub fn check_room(&self, len: usize) -> Result<()> {
        let context = self.settings.context;
        ensure!(
            len <= context,
            Context,
            "{len} tokens do not fit the context of {context}; shorten the input, reset(), or load with a larger context"
        );
        Ok(())
    }

    /// Adds to the context, for [`Llama::step`] to work through.
    pub fn push(&mut self, ids: &[u32]) -> Result<()> {
        reserve(&mut self.tokens, ids.len())?;
        self.tokens.extend_from_slice(ids);
        Ok(())
    }

    /// Makes `ids` the context, keeping the work done on the start that it shares with the old one.
    pub fn replace(&mut self, ids: &[u32]) -> Result<()> {
        self.check_room(ids.len())?;
        // The last token is always run, for its logits.
        let reusable = &ids[..ids.len().saturating_sub(1)];
        let shared = self
            .tokens
            .iter()
            .zip(reusable)
            .take_while(|(old, new)| old == new)
            .count();
        self.truncate(shared);
        self.push(&ids[shared..])
    }

    fn next_chunk(&self) -> Result<Chunk> {
        let waiting = &self.tokens[self.cached..];
        ensure!(!waiting.is_empty(), Internal, "no token is waiting");
        let Settings {
            size,
            inner_size,
            rope,
            ..
        } = self.settings;
        let most = rows_per_step(size.saturating_mul(3 * (size + inner_size)));
        let len = waiting.len().div_ceil(waiting.len().div_ceil(most));
        let positions: Vec<f64> = (self.cached..self.cached + len)
            .map(|position| position as f64)
            .collect();
        Ok(Chunk {
            len,
            hidden: embed(&self.table, &waiting[..len])?,
            rotations: Rotations::new(&positions, &self.frequencies, rope.interleaved)?,
            next_layer: 0,
        })
    }

    /// Takes some waiting tokens through one layer. Gives the logits after the last token, once that has passed them all.
    pub fn step(&mut self) -> Result<Option<Tensor>> {
        self.check_room(self.tokens.len())?;
        let mut chunk = match self.chunk.take() {
            Some(chunk) => chunk,
            None => self.next_chunk()?,
        };
        let is_last = chunk.next_layer + 1 == self.layers.len();
        let layer = &mut self.layers[chunk.next_layer];
        for cache in [&mut layer.keys, &mut layer.values] {
            cache.reserve(self.tokens.len(), self.cached)?;
        }
        let queries = if is_last { 1 } else { chunk.len };
        chunk.hidden = layer.apply(&chunk, self.cached, queries, &self.settings)?;
        if !is_last {
            chunk.next_layer += 1;
            self.chunk = Some(chunk);
            return Ok(None);
        }
        self.cached += chunk.len;
        if self.cached < self.tokens.len() {
            return Ok(None);
        }
        let logits = self.head.apply(self.norm.apply(&chunk.hidden)?.values())?;
        view::reshape_to(&logits, &[self.settings.vocabulary]).map(Some)
    }

    /// Appends `ids` and gives the logits after them. A failure leaves the context as it was.
    pub fn forward(&mut self, ids: &[u32]) -> Result<Tensor> {
        let before = self.tokens.len();
        self.push(ids)?;
        loop {
            if let Some(logits) = self.step().inspect_err(|_| self.truncate(before))? {
                return Ok(logits);
            }
        }
    }
}
