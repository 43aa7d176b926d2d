//! SentencePiece's BPE as a GGUF file holds it: with a score for each token, and no list of merges. The two neighbours
//! that make the token with the highest score are joined, the leftmost first, until no two make a token.
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use tokenizers::Result;
use tokenizers::pipeline::Token;

/// In `ends`, for a symbol that has joined the one before it.
const JOINED: u32 = 0;

pub struct SentencePiece {
    ids: HashMap<String, u32, ahash::RandomState>,
    /// By id: integers that are ordered as the scores are.
    priorities: Vec<i32>,
    /// The token of each byte, for characters that have none.
    bytes: Vec<Option<u32>>,
    /// By the offset of a symbol's first byte: where it ends, and where the symbol before it starts.
    ends: Vec<u32>,
    previous: Vec<u32>,
    /// The priority, start and end of each join that was possible at some time.
    queue: BinaryHeap<(i32, Reverse<u32>, u32)>,
}

fn priority(score: f64) -> i32 {
    // Adding zero turns -0 into 0.
    let bits = (score as f32 + 0.0).to_bits() as i32;
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

impl SentencePiece {
    pub fn new(ids: HashMap<String, u32>, scores: &[f64]) -> Self {
        let byte_token = |byte: u8| {
            let as_character = || ids.get(&char::from(byte).to_string()).filter(|_| byte.is_ascii());
            ids.get(&format!("<0x{byte:02X}>")).or_else(as_character).copied()
        };
        Self {
            bytes: (0..=u8::MAX).map(byte_token).collect(),
            priorities: scores.iter().copied().map(priority).collect(),
            ids: ids.into_iter().collect(),
            ends: Vec::new(),
            previous: Vec::new(),
            queue: BinaryHeap::new(),
        }
    }

    pub fn tokenize(&mut self, word: &str, tokens: &mut Vec<Token>) -> Result<()> {
        self.merge(word);
        let mut start = 0;
        while start < word.len() {
            let symbol = &word[start..self.ends[start] as usize];
            start += symbol.len();
            if let Some(&id) = self.ids.get(symbol) {
                tokens.push(id.into());
                continue;
            }
            for byte in symbol.bytes() {
                let id = self.bytes[usize::from(byte)].ok_or_else(|| format!("it has no token for {symbol:?}"))?;
                tokens.push(id.into());
            }
        }
        Ok(())
    }

    /// Leaves the word's symbols in `ends`.
    fn merge(&mut self, word: &str) {
        self.ends.resize(word.len(), JOINED);
        self.previous.resize(word.len() + 1, 0);
        for (start, character) in word.char_indices() {
            let end = start + character.len_utf8();
            (self.ends[start], self.previous[end]) = (end as u32, start as u32);
            if start > 0 {
                self.offer(word, self.previous[start], end as u32);
            }
        }
        while let Some((_, Reverse(start), end)) = self.queue.pop() {
            let middle = self.ends[start as usize];
            if middle == JOINED || self.ends.get(middle as usize) != Some(&end) {
                continue;
            }
            (self.ends[start as usize], self.ends[middle as usize]) = (end, JOINED);
            self.previous[end as usize] = start;
            if start > 0 {
                self.offer(word, self.previous[start as usize], end);
            }
            if let Some(&next_end) = self.ends.get(end as usize) {
                self.offer(word, start, next_end);
            }
        }
    }

    fn offer(&mut self, word: &str, start: u32, end: u32) {
        if let Some(&id) = self.ids.get(&word[start as usize..end as usize]) {
            let priority = self.priorities.get(id as usize).copied().unwrap_or_default();
            self.queue.push((priority, Reverse(start), end));
        }
    }
}
