//! Where the crate's Unicode tables are newer than those that models were trained with. Its releases before 1.0, which
//! transformers still uses, know the decompositions and the punctuation of Unicode 9.
use crate::maps::CharacterMap;
use std::borrow::Cow;
use tokenizers::Result;
use tokenizers::pipeline::{Normalize, Normalizer, Span};
use unicode_categories::UnicodeCategories;

/// The characters that were added after Unicode 9 and have a decomposition, up to Unicode 17.
fn has_new_decomposition(character: char) -> bool {
    matches!(
        u32::from(character),
        0x32ff | 0xa7f1..=0xa7f4 | 0xab69 | 0x105c9 | 0x105e4 | 0x10781..=0x107ba | 0x11383 | 0x11385 | 0x1138e | 0x11391
            | 0x113c5..=0x113c8 | 0x11938 | 0x16121..=0x16128 | 0x16d68..=0x16d6a | 0x1ccd6..=0x1ccf9
            | 0x1e030..=0x1e06d | 0x1f16c | 0x1fbf0..=0x1fbf9
    )
}

/// A normalizer that leaves those characters as they are.
pub struct AsTrained<'a>(pub &'a Normalizer);

impl Normalize for AsTrained<'_> {
    fn normalize<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        let decomposes = matches!(self.0, Normalizer::NFD(_) | Normalizer::NFKC(_) | Normalizer::NFKD(_));
        if !decomposes || !text.contains(has_new_decomposition) {
            return self.0.normalize(text);
        }
        let (mut normalized, mut done) = (String::new(), 0);
        for (offset, kept) in text.match_indices(has_new_decomposition) {
            normalized.push_str(&self.0.normalize(&text[done..offset])?);
            normalized.push_str(kept);
            done = offset + kept.len();
        }
        Ok((normalized + &self.0.normalize(&text[done..])?).into())
    }
}

/// BERT's words: spaces part them, and each punctuation mark is one. `punctuation` spares a search through seven tables.
pub fn split_as_bert(text: &str, punctuation: &mut CharacterMap<bool>, words: &mut Vec<Span>) {
    let mut push = |start: usize, end: usize| {
        if start < end {
            words.push(Span { start: start as u32, end: end as u32 });
        }
    };
    let mut start = 0;
    for (offset, character) in text.char_indices() {
        let is_space = character.is_whitespace();
        let is_punctuation = || character.is_ascii_punctuation() || character.is_punctuation();
        if is_space || *punctuation.get_or(character, is_punctuation) {
            push(start, offset);
            start = offset + character.len_utf8();
            if !is_space {
                push(offset, start);
            }
        }
    }
    push(start, text.len());
}
