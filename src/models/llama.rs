//! The Llama architecture and its near kin, with the tokens of its context.

use super::in_place::{ADD, GATE};
use super::layers::{Find, Norm, Weights, by_rows, embed, room, row_tasks, rows_per_step};
use crate::error::{Result, ensure};
use crate::nn::{Epilogue, Linear};
use crate::ops::attention::{self, Heads, Job, Planes, Sizes, Window};
use crate::ops::rope::{self, Rotations};
use crate::tensor::{Buffer, DType, Tensor, reserve};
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

    /// Finishes the linear layer's `heads`, whose rows of `width` take the rotations from number `first` on.
    #[inline(never)]
    fn turn(&self, heads: &mut [f32], width: usize, rotations: &Rotations, first: usize, room: &mut [f32]) {
        if let Some(norm) = &self.norm {
            let raw = &mut room[..heads.len()];
            raw.copy_from_slice(heads);
            norm.apply(raw, heads);
        }
        for (index, row) in (first..).zip(heads.chunks_exact_mut(width)) {
            rotations.apply(index, row);
        }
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
    keys: Planes,
    values: Planes,
}

impl Layer {
    fn new(weights: Weights, settings: &Settings) -> Result<Self> {
        let Settings { size, inner_size, heads, key_heads, head_size, eps, .. } = *settings;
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
            keys: Planes::new(DType::F32, [key_heads, 0, head_size])?,
            values: Planes::new(DType::F32, [key_heads, 0, head_size])?,
        })
    }

    /// Caches the chunk's keys and values from position `start` on, and takes its last `queries` tokens through the layer.
    fn apply(&mut self, chunk: &mut Chunk, start: usize, queries: usize, settings: &Settings) -> Result<()> {
        let Settings { size, inner_size, heads, key_heads, head_size, .. } = *settings;
        let Chunk { len, ref rotations, ref mut hidden, room: ref mut all, .. } = *chunk;
        let [normed, query, key, value, attended, gate, up] = all.each_mut().map(|room| &mut **room);
        let (hidden, width, skipped) = (hidden.values_mut::<f32>(), heads * head_size, len - queries);
        let linears =
            [&self.query.linear, &self.key.linear, &self.value, &self.output, &self.gate, &self.up, &self.down];

        let none = Epilogue::default();
        let matrices = [&mut *normed, query, key, value, attended];
        by_rows(len, row_tasks(len, &linears), matrices, |first, [normed, query, key, value, room]| {
            self.attention_norm.apply(&hidden[first * size..], normed);
            let mut projections =
                [(&self.query.linear, none, &mut *query), (&self.key.linear, none, key), (&self.value, none, value)];
            Linear::run_together(normed, &mut projections)?;
            self.query.turn(query, width, rotations, first, room);
            self.key.turn(key, key_heads * head_size, rotations, first, room);
            Ok(())
        })?;
        self.keys.extend(key);
        self.values.extend(value);

        let attended = &mut attended[..queries * width];
        let settings = attention::Settings { window: Window::causal(true), ..Default::default() };
        let sizes =
            Sizes { query_heads: heads, key_heads, queries, keys: start + len, size: head_size, value_size: head_size };
        let query = Heads::new::<f32>(&query[skipped * width..], head_size, width);
        Job::new(settings, sizes, [query, self.keys.heads(), self.values.heads()]).run_by_position(attended)?;

        let (gate, up) = (&mut gate[..queries * inner_size], &mut up[..queries * inner_size]);
        let matrices = [&mut hidden[skipped * size..], &mut normed[..queries * size], attended, gate, up];
        by_rows(queries, row_tasks(queries, &linears), matrices, |_, [hidden, room, attended, gate, up]| {
            self.output.run(attended, none, room)?;
            ADD.apply(hidden, Some(room));
            self.inner_norm.apply(hidden, room);
            Linear::run_together(room, &mut [(&self.gate, none, gate), (&self.up, none, up)])?;
            GATE.apply(gate, Some(up));
            self.down.run(gate, none, room)?;
            ADD.apply(hidden, Some(room));
            Ok(())
        })
    }
}

/// The tokens that are on their way through the layers.
struct Chunk {
    len: usize,
    hidden: Tensor,
    rotations: Rotations,
    /// For what a layer makes on the way: normalized rows, queries, keys, values, attended values, gates and their inputs.
    room: [Buffer<f32>; 7],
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
        let Settings { size, inner_size, heads, key_heads, head_size, rope, .. } = self.settings;
        let most = rows_per_step(size.saturating_mul(3 * (size + inner_size)));
        let len = waiting.len().div_ceil(waiting.len().div_ceil(most));
        let positions: Vec<f64> = (self.cached..self.cached + len).map(|position| position as f64).collect();
        let (room, width, key_width) = (|width| room(len, width), heads * head_size, key_heads * head_size);
        Ok(Chunk {
            len,
            hidden: embed(&self.table, &waiting[..len])?,
            rotations: Rotations::new(&positions, &self.frequencies, rope.interleaved)?,
            room: [
                room(size)?,
                room(width)?,
                room(key_width)?,
                room(key_width)?,
                room(width)?,
                room(inner_size)?,
                room(inner_size)?,
            ],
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
            cache.reserve(self.tokens.len(), self.cached, self.settings.context)?;
        }
        let queries = if is_last { 1 } else { chunk.len };
        layer.apply(&mut chunk, self.cached, queries, &self.settings)?;
        if !is_last {
            chunk.next_layer += 1;
            self.chunk = Some(chunk);
            return Ok(None);
        }
        self.cached += chunk.len;
        if self.cached < self.tokens.len() {
            return Ok(None);
        }
        let Settings { vocabulary, size, .. } = self.settings;
        let (normed, mut logits) = (&mut chunk.room[0][..size], Tensor::uninit(DType::F32, &[vocabulary])?);
        self.norm.apply(&chunk.hidden.values()[(chunk.len - 1) * size..], normed);
        self.head.run(normed, Epilogue::default(), logits.values_mut())?;
        Ok(Some(logits))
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
