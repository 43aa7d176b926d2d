//! SentencePiece's BPE as a GGUF file holds it: with a score for each token, and no list of merges. The two neighbours
//! that make the token with the highest score are joined, the leftmost first, until no two make a token.
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use tokenizers::Result;
use tokenizers::pipeline::Token;

/// Words up to this many bytes are remembered, until there are `CACHED_WORDS`.
const CACHED_BYTES: usize = 32;
const CACHED_WORDS: usize = 1 << 16;
/// In `ends`, for a symbol that has joined the one before it.
const JOINED: u32 = 0;

pub struct SentencePiece {
    ids: HashMap<String, u32, ahash::RandomState>,
    /// By id: integers that are ordered as the scores are.
    priorities: Vec<i32>,
    /// The characters that are next to each other in some token. A text falls apart between any others.
    neighbours: HashSet<(char, char), ahash::RandomState>,
    /// The token of each byte, for characters that have none.
    bytes: Vec<Option<u32>>,
    cache: HashMap<String, Box<[Token]>, ahash::RandomState>,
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
            neighbours: ids.keys().flat_map(|token| token.chars().zip(token.chars().skip(1))).collect(),
            priorities: scores.iter().copied().map(priority).collect(),
            ids: ids.into_iter().collect(),
            cache: HashMap::default(),
            ends: Vec::new(),
            previous: Vec::new(),
            queue: BinaryHeap::new(),
        }
    }

    pub fn tokenize(&mut self, text: &str, tokens: &mut Vec<Token>) -> Result<()> {
        let mut start = 0;
        for (left, (offset, right)) in text.chars().zip(text.char_indices().skip(1)) {
            if !self.neighbours.contains(&(left, right)) {
                self.tokenize_word(&text[start..offset], tokens)?;
                start = offset;
            }
        }
        self.tokenize_word(&text[start..], tokens)
    }

    fn tokenize_word(&mut self, word: &str, tokens: &mut Vec<Token>) -> Result<()> {
        if let Some(known) = self.cache.get(word) {
            tokens.extend_from_slice(known);
            return Ok(());
        }
        self.merge(word);
        let (first, mut start) = (tokens.len(), 0);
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
        if word.len() <= CACHED_BYTES && self.cache.len() < CACHED_WORDS {
            self.cache.insert(word.into(), tokens[first..].into());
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
