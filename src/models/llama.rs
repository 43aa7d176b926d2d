//! The Llama architecture and its near kin, with the tokens of its context.

use super::cache::Cache;
use super::layers::{Find, Linear, Norm, Weights, embed, rows_per_step};
use crate::error::{Result, ensure};
use crate::ops::attention::{Attention, Heads};
use crate::ops::elementwise::{mul, silu};
use crate::ops::rope::{self, Rotations};
use crate::ops::view;
use crate::tensor::{Buffer, DType, Operand, Tensor, reserve};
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

/// Makes the queries or the keys.
struct Rotated {
    linear: Linear,
    norm: Option<Norm>,
}

impl Rotated {
    #[inline(never)]
    fn new(weights: Weights, [role, norm]: [&str; 2], heads: usize, settings: &Settings) -> Result<Self> {
        let Settings { size, head_size, eps, .. } = *settings;
        let norm = settings.head_norms.then(|| weights.norm(norm, head_size, false, eps));
        Ok(Self { linear: weights.linear(role, heads.saturating_mul(head_size), size)?, norm: norm.transpose()? })
    }

    /// The rows of `x` take the rotations from number `first` on.
    #[inline(never)]
    fn apply(&self, x: &[f32], rotations: &Rotations, first: usize) -> Result<Tensor> {
        let mut heads = self.linear.apply(x)?;
        if let Some(norm) = &self.norm {
            heads = norm.apply(&heads)?;
        }
        let width = heads.shape()[1];
        for (index, row) in (first..).zip(heads.values_mut().chunks_exact_mut(width)) {
            rotations.apply(index, row);
        }
        Ok(heads)
    }
}

struct Layer {
    attention_norm: Norm,
    query: Rotated,
    key: Rotated,
    value: Linear,
    output: Linear,
    inner_norm: Norm,
    gate: Linear,
    up: Linear,
    down: Linear,
    keys: Cache,
    values: Cache,
}

impl Layer {
    fn new(weights: Weights, settings: &Settings) -> Result<Self> {
        let Settings { size, inner_size, heads, key_heads, head_size, context, eps, .. } = *settings;
        Ok(Self {
            attention_norm: weights.norm("attentionNorm", size, false, eps)?,
            query: Rotated::new(weights, ["query", "queryNorm"], heads, settings)?,
            key: Rotated::new(weights, ["key", "keyNorm"], key_heads, settings)?,
            value: weights.linear("value", key_heads * head_size, size)?,
            output: weights.linear("output", size, heads * head_size)?,
            inner_norm: weights.norm("innerNorm", size, false, eps)?,
            gate: weights.linear("gate", inner_size, size)?,
            up: weights.linear("up", inner_size, size)?,
            down: weights.linear("down", size, inner_size)?,
            keys: Cache::new(key_heads, head_size, context)?,
            values: Cache::new(key_heads, head_size, context)?,
        })
    }

    /// Caches the chunk's keys and values from position `start` on, and gives the output for its last `queries` tokens.
    fn apply(&mut self, chunk: &Chunk, start: usize, queries: usize, settings: &Settings) -> Result<Tensor> {
        let Settings { size, heads, key_heads, head_size, .. } = *settings;
        let normed = self.attention_norm.apply(&chunk.hidden)?;
        let normed = normed.values();
        self.keys.write(start, self.key.apply(normed, &chunk.rotations, 0)?.values());
        self.values.write(start, self.value.apply(normed)?.values());

        let (skipped, width) = (chunk.len - queries, heads * head_size);
        let query = self.query.apply(&normed[skipped * size..], &chunk.rotations, skipped)?;
        let mut attended = Tensor::uninit(DType::F32, query.shape())?;
        Attention {
            query: Heads::new::<f32>(query.values(), head_size, width),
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
        .run(attended.values_mut(), head_size, width)?;
        let residual = chunk.hidden.with_layout(chunk.hidden.layout().narrowed(0, skipped, queries));
        let hidden = self.output.apply_onto(attended.values(), &residual)?;

        let normed = self.inner_norm.apply(&hidden)?;
        let gate = silu(&self.gate.apply(normed.values())?)?;
        let inner = mul(&gate, &Operand::Tensor(self.up.apply(normed.values())?))?;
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
        let Settings { vocabulary, size, head_size, eps, .. } = settings;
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
        let shared = self.tokens.iter().zip(reusable).take_while(|(old, new)| old == new).count();
        self.truncate(shared);
        self.push(&ids[shared..])
    }

    fn next_chunk(&self) -> Result<Chunk> {
        let waiting = &self.tokens[self.cached..];
        ensure!(!waiting.is_empty(), Internal, "no token is waiting");
        let Settings { size, inner_size, rope, .. } = self.settings;
        let most = rows_per_step(size.saturating_mul(3 * (size + inner_size)));
        let len = waiting.len().div_ceil(waiting.len().div_ceil(most));
        let positions: Vec<f64> = (self.cached..self.cached + len).map(|position| position as f64).collect();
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
