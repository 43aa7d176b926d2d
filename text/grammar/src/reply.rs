//! Follows one reply, which is an answer, calls of tools, or free text and then calls.

use crate::calls::Calls;
use crate::schema;
use crate::vocabulary::Vocabulary;
use anyhow::{Context, Result, ensure};
use llguidance::Matcher;
use llguidance::toktrie::SimpleVob;
use serde::Deserialize;
use serde_json::Value;
use std::mem::take;
use std::rc::Rc;

#[derive(Deserialize)]
pub struct Rules {
    /// The JSON Schema of the answer. Without one, the answer is free text.
    schema: Option<Value>,
    calls: Option<Calls>,
}

pub struct Reply {
    vocabulary: Rc<Vocabulary>,
    calls: Option<Calls>,
    /// The special tokens that are not part of the syntax of calls. They add no text, and no grammar accepts them.
    silent: SimpleVob,
    /// Each matcher is dropped once the reply has gone another way.
    answer_matcher: Option<Matcher>,
    calls_matcher: Option<Matcher>,
    /// Whether the reply is in free text, during which `calls_matcher` is not advanced.
    is_free: bool,
    /// The bytes that are calls, or may turn out to be.
    held: Vec<u8>,
    /// The mask for free text while nothing is held, which is nearly always.
    usual_mask: Option<SimpleVob>,
}

fn position(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

impl Reply {
    pub fn new(vocabulary: Rc<Vocabulary>, Rules { schema, calls }: Rules) -> Result<Self> {
        let must_call = calls.as_ref().is_some_and(|calls| calls.required);
        // SentencePiece models begin a reply with a space.
        let answer =
            |schema| vocabulary.matcher(format!("start: \" \"? value\nvalue: {}", schema::expression(schema)?));
        let answer_matcher = schema.as_ref().map(answer).transpose().context("schema")?;
        let calls_matcher = calls.as_ref().map(|calls| calls.matcher(&vocabulary)).transpose()?;
        let mut silent = vocabulary.special.clone();
        for token in vocabulary.special.iter() {
            if calls.as_ref().is_some_and(|calls| calls.spells(vocabulary.trie().token(token))) {
                silent.disallow_token(token);
            }
        }
        Ok(Self {
            is_free: schema.is_none() && !must_call,
            answer_matcher: answer_matcher.filter(|_| !must_call),
            calls_matcher,
            held: Vec::new(),
            usual_mask: None,
            silent,
            calls,
            vocabulary,
        })
    }

    pub fn mask(&mut self) -> Result<Option<SimpleVob>> {
        if self.is_free {
            return self.free_mask();
        }
        let mut mask = self.vocabulary.trie().alloc_token_set();
        let mut may_end = false;
        for matcher in self.answer_matcher.iter_mut().chain(&mut self.calls_matcher) {
            may_end |= matcher.is_accepting()?;
            if !matcher.is_stopped() {
                mask.or(&matcher.compute_mask_or_eos()?);
            }
        }
        mask.sub(&self.silent);
        for &token in &self.vocabulary.endings {
            mask.set(token as usize, may_end);
        }
        Ok(Some(mask))
    }

    /// Free text may go on with any token but one that begins calls wrongly.
    fn free_mask(&mut self) -> Result<Option<SimpleVob>> {
        let (Some(calls), Some(matcher)) = (&self.calls, &mut self.calls_matcher) else {
            return Ok(None);
        };
        if self.held.is_empty() && self.usual_mask.is_some() {
            return Ok(self.usual_mask.clone());
        }
        let (trie, trigger) = (self.vocabulary.trie(), calls.trigger());
        let mut mask = SimpleVob::alloc_ones(trie.vocab_size());
        for token in 0..trie.vocab_size() as u32 {
            let bytes = trie.token(token);
            if !bytes.contains(&trigger[trigger.len() - 1]) || self.silent.is_allowed(token) {
                continue;
            }
            let text = [&self.held, bytes].concat();
            if let Some(start) = start_of_calls(&text, trigger) {
                mask.set(token as usize, self.vocabulary.allows(matcher, &text[start..])?);
            }
        }
        if self.held.is_empty() {
            self.usual_mask = Some(mask.clone());
        }
        Ok(Some(mask))
    }

    pub fn push(&mut self, token: u32) -> Result<Vec<u8>> {
        let vocabulary = self.vocabulary.clone();
        let bytes = vocabulary.trie().token(token);
        // In free text, a special token counts only if it begins calls.
        let begins_calls = || self.calls.as_ref().is_some_and(|calls| bytes.starts_with(calls.trigger()));
        if self.is_free && vocabulary.special.is_allowed(token) && (self.silent.is_allowed(token) || !begins_calls()) {
            return Ok(Vec::new());
        }
        self.push_bytes(bytes)
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.held.extend_from_slice(bytes);
        if !self.is_free {
            self.advance(bytes)?;
            return Ok(self.release(if self.calls_matcher.is_some() { 0 } else { self.held.len() }));
        }
        let (Some(calls), Some(_)) = (&self.calls, &self.calls_matcher) else {
            return Ok(self.release(self.held.len()));
        };
        let trigger = calls.trigger();
        if let Some(start) = start_of_calls(&self.held, trigger) {
            let text = self.release(start);
            self.is_free = false;
            self.advance(&self.held.clone())?;
            return Ok(text);
        }
        if is_bare(trigger) && !self.held.trim_ascii().is_empty() {
            self.calls_matcher = None;
        }
        let certain = (0..self.held.len()).find(|&start| trigger.starts_with(&self.held[start..]));
        Ok(self.release(certain.unwrap_or(self.held.len())))
    }

    fn advance(&mut self, bytes: &[u8]) -> Result<()> {
        for slot in [&mut self.answer_matcher, &mut self.calls_matcher] {
            if let Some(matcher) = slot
                && !self.vocabulary.advance(matcher, bytes)?
            {
                *slot = None;
            }
        }
        ensure!(self.answer_matcher.is_some() || self.calls_matcher.is_some(), "no valid reply begins that way");
        Ok(())
    }

    /// Gives out the first held bytes as the answer's.
    fn release(&mut self, count: usize) -> Vec<u8> {
        self.held.drain(..count).collect()
    }

    pub fn is_complete(&self) -> bool {
        !self.is_free && self.answer_matcher.iter().chain(&self.calls_matcher).all(Matcher::is_stopped)
    }

    fn has_whole_calls(&mut self) -> Result<bool> {
        self.calls_matcher.as_mut().map_or(Ok(false), Matcher::is_accepting)
    }

    /// The held bytes that belong to the answer. Those of a call that was cut short are dropped.
    pub fn rest(&mut self) -> Result<Vec<u8>> {
        let is_answer = self.is_free || (self.answer_matcher.is_some() && !self.has_whole_calls()?);
        Ok(self.release(if is_answer { self.held.len() } else { 0 }))
    }

    pub fn calls(&mut self) -> Result<Vec<String>> {
        let is_whole = self.has_whole_calls()?;
        let Some(calls) = self.calls.as_ref().filter(|_| is_whole) else {
            return Ok(Vec::new());
        };
        calls.read(&String::from_utf8(take(&mut self.held))?).context("the calls cannot be read")
    }
}

/// Bare JSON is a call only at the very start of a reply, as brackets are common in text.
fn is_bare(trigger: &[u8]) -> bool {
    trigger.len() == 1
}

fn start_of_calls(text: &[u8], trigger: &[u8]) -> Option<usize> {
    position(text, trigger).filter(|&start| !is_bare(trigger) || text[..start].trim_ascii().is_empty())
}
