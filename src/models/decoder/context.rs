//! A sequence of tokens, with the keys and values that a decoder has made of them.

use super::{DecoderModel, Settings};
use crate::error::{Result, ensure};
use crate::graph::{Run, Step, Value};
use crate::nn::KvCache;
use crate::ops::view;
use crate::tensor::{DType, Scalar, Tensor, reserve};
use std::rc::Rc;

/// Growing the caches pauses after copying this much, which takes some milliseconds, so that the event loop gets a
/// turn.
const MOST_COPIED_BYTES: usize = 32 << 20;

pub struct Context {
    decoder: Rc<DecoderModel>,
    tokens: Vec<u32>,
    /// Each layer's keys and values, `[heads, tokens, size]`, of at least the first `cached` tokens.
    caches: Vec<Tensor>,
    cached: usize,
    /// The tokens that are on their way through the layers, and how many will then be cached.
    chunk: Option<(Run, usize)>,
}

impl Context {
    pub fn new(decoder: Rc<DecoderModel>) -> Result<Self> {
        let Settings { key_heads, head_size, ref slides, .. } = decoder.settings;
        let caches = vec![Tensor::uninit(DType::F32, &[key_heads, 0, head_size])?; 2 * slides.len()];
        Ok(Self { decoder, tokens: Vec::new(), caches, cached: 0, chunk: None })
    }

    pub fn settings(&self) -> &Settings {
        &self.decoder.settings
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The memory of the caches, some of which another context may share.
    pub fn bytes(&self) -> usize {
        self.caches.iter().map(KvCache::bytes).sum()
    }

    /// The length of the prefix that the context's tokens and `ids` have in common.
    pub fn shared(&self, ids: &[u32]) -> usize {
        self.tokens.iter().zip(ids).take_while(|(own, other)| own == other).count()
    }

    /// A context of the first `len` tokens. The caches are copied only once one of the two cannot append in place.
    pub fn fork(&self, len: usize) -> Result<Self> {
        let (decoder, caches, cached) = (self.decoder.clone(), self.caches.clone(), self.cached.min(len));
        let mut fork = Self { decoder, tokens: Vec::new(), caches, cached, chunk: None };
        fork.push(&self.tokens[..len.min(self.tokens.len())])?;
        Ok(fork)
    }

    #[inline(never)]
    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.cached = self.cached.min(len);
        self.chunk = None;
    }

    /// Adds tokens of the vocabulary, for [`Context::advance`] to work through.
    #[inline(never)]
    pub fn push(&mut self, ids: &[u32]) -> Result<()> {
        reserve(&mut self.tokens, ids.len())?;
        self.tokens.extend_from_slice(ids);
        Ok(())
    }

    /// Makes `ids` the tokens, and keeps the work done on the start that they share with the old ones.
    pub fn replace(&mut self, ids: &[u32]) -> Result<()> {
        self.check_capacity(ids.len())?;
        let shared = self.shared(ids);
        self.truncate(shared);
        self.push(&ids[shared..])
    }

    /// Works until it has the logits after the last token, or until `pause` says so. A failure drops the tokens that
    /// were not yet computed, and frees the space that was taken for them.
    #[inline(never)]
    pub fn advance(&mut self, pause: &mut dyn FnMut(&Step) -> bool) -> Result<Option<Tensor>> {
        self.work(pause).inspect_err(|_| self.roll_back(self.cached))
    }

    /// Appends `ids` and gives the logits after them. A failure leaves the tokens as they were.
    pub fn forward(&mut self, ids: &[u32]) -> Result<Tensor> {
        let before = self.tokens.len();
        self.push(ids)?;
        loop {
            if let Some(logits) = self.work(&mut |_| false).inspect_err(|_| self.roll_back(before))? {
                return Ok(logits);
            }
        }
    }

    fn check_capacity(&self, len: usize) -> Result<()> {
        let context = self.settings().context;
        ensure!(
            len <= context,
            Context,
            "{len} tokens do not fit the context of {context}; shorten the input, reset(), or load with a larger context"
        );
        Ok(())
    }

    #[inline(never)]
    fn roll_back(&mut self, len: usize) {
        self.truncate(len);
        for cache in &mut self.caches {
            // A cache that cannot be copied stays as large as it is.
            KvCache::shrink(cache, self.cached).ok();
        }
    }

    #[inline(never)]
    fn work(&mut self, pause: &mut dyn FnMut(&Step) -> bool) -> Result<Option<Tensor>> {
        loop {
            let (mut run, end) = match self.chunk.take() {
                Some(chunk) => chunk,
                None if self.reserve_caches()? => self.start_chunk()?,
                None => return Ok(None),
            };
            let Some(outputs) = run.advance(pause)? else {
                self.chunk = Some((run, end));
                return Ok(None);
            };
            let mut tensors = outputs.iter().filter_map(Value::as_tensor);
            for (cache, longer) in self.caches.iter_mut().zip(&mut tensors) {
                *cache = longer.clone();
            }
            self.cached = end;
            if let Some(logits) = tensors.next().filter(|_| end == self.tokens.len()) {
                return view::reshape(logits, &[-1]).map(Some);
            }
        }
    }

    /// Grows the caches to hold all waiting tokens, so that runs can append in place. Returns false if it paused before
    /// it was done. Growing them one by one here frees each old cache before the next is allocated.
    fn reserve_caches(&mut self) -> Result<bool> {
        let (len, limit, mut copied) = (self.tokens.len(), self.settings().context, 0);
        ensure!(len > 0, Value, "the context has no tokens");
        self.check_capacity(len)?;
        // Logits are not kept, so the last token is always run.
        self.cached = self.cached.min(len - 1);
        for cache in &mut self.caches {
            copied += KvCache::reserve(cache, self.cached, len, limit)?;
            if copied > MOST_COPIED_BYTES {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn start_chunk(&self) -> Result<(Run, usize)> {
        let Settings { size, inner_size, .. } = self.decoder.settings;
        let (start, waiting) = (self.cached, self.tokens.len() - self.cached);
        // Few enough tokens that a step is quick, and that their values stay in the processor's cache.
        let most = ((1 << 29) / size.saturating_mul(3 * (size + inner_size))).clamp(32, 128);
        let count = waiting.div_ceil(waiting.div_ceil(most));
        let mut positions = Tensor::uninit(DType::F64, &[count])?;
        for (slot, position) in positions.values_mut().iter_mut().zip(start..) {
            *slot = position as f64;
        }
        let ids = Tensor::from_slice(&self.tokens[start..][..count], &[count])?;
        let wants_logits = Scalar::Number(f64::from(u8::from(count == waiting))).to_tensor(DType::Bool)?;
        let mut inputs: Vec<Value> = vec![ids.into(), positions.into(), wants_logits.into()];
        for cache in &self.caches {
            inputs.push(cache.clone().into());
        }
        let fetches: Vec<usize> = (0..=self.caches.len()).collect();
        Ok((Run::new(self.decoder.program.clone(), inputs, &fetches), start + count))
    }
}
