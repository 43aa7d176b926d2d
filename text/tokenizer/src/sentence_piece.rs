//! SentencePiece's BPE as a GGUF file holds it: with a score for each token, and no list of merges. Two neighbours
//! join if they spell a token, and the highest score goes first.
use crate::maps::Ids;
use crate::merger::{Join, Merger, Symbol};
use crate::tables::byte_token;
use tokenizers::Result;
use tokenizers::pipeline::Token;

/// The id of a character that is no token.
const UNKNOWN: u32 = u32::MAX;

pub struct SentencePiece {
    ids: Ids,
    /// By id.
    ranks: Vec<u32>,
    /// The token of each byte, for characters that have none.
    bytes: Vec<Option<u32>>,
    merger: Merger,
}

/// An integer that falls as the score rises.
fn rank(score: f64) -> u32 {
    // Adding zero turns -0 into 0.
    let score = score as f32 + 0.0;
    if score < 0.0 { score.to_bits() } else { i32::MAX as u32 - score.to_bits() }
}

impl SentencePiece {
    pub fn new(ids: Ids, scores: &[f64]) -> Self {
        let as_character = |byte: u8| ids.get(str::from_utf8(&[byte]).ok()?);
        let bytes = (0..=u8::MAX).map(|byte| byte_token(&ids, byte).or_else(|| as_character(byte))).collect();
        Self { bytes, ranks: scores.iter().copied().map(rank).collect(), ids, merger: Merger::default() }
    }

    pub fn tokenize(&mut self, word: &str, tokens: &mut Vec<Token>) -> Result<()> {
        let spelling = |start: u32, end: u32| &word[start as usize..end as usize];
        self.merger.clear();
        for (offset, character) in word.char_indices() {
            let (start, end) = (offset as u32, (offset + character.len_utf8()) as u32);
            self.merger.push(Symbol { id: self.ids.get(spelling(start, end)).unwrap_or(UNKNOWN), start, end });
        }
        let join = |left: Symbol, right: Symbol| {
            let id = self.ids.get(spelling(left.start, right.end))?;
            Some(Join { rank: *self.ranks.get(id as usize)?, id })
        };
        for &Symbol { id, start, end } in self.merger.merge(join) {
            if id != UNKNOWN {
                tokens.push(id.into());
                continue;
            }
            let character = spelling(start, end);
            for byte in character.bytes() {
                let id = self.bytes[usize::from(byte)].ok_or_else(|| format!("it has no token for {character:?}"))?;
                tokens.push(id.into());
            }
        }
        Ok(())
    }
}
