//! A short cut through the two slow normalizers, BERT's and SentencePiece's. They look each character up in several
//! Unicode tables, though what they make of most characters depends on nothing else, and can be remembered.
use crate::maps::CharacterMap;
use crate::unicode::AsTrained;
use icu_normalizer::properties::CanonicalCombiningClassMapBorrowed;
use std::borrow::Cow;
use tokenizers::Result;
use tokenizers::pipeline::{Normalize, Normalizer, normalize_all};
use unicode_segmentation::UnicodeSegmentation;

/// In bytes. A Korean syllable decomposes into nine.
const LONGEST: usize = 12;

/// What a character becomes.
#[derive(Clone, Copy)]
struct Replacement {
    bytes: [u8; LONGEST],
    length: u8,
}

/// `None` if it depends on the neighbours, or is too long.
#[cold]
fn replacement_of(normalizer: &Normalizer, character: char) -> Option<Replacement> {
    let text = character.to_string();
    let result = normalizer.normalize(&text).ok()?;
    let stands_alone = match normalizer {
        // Decomposing puts neighbouring marks in order.
        Normalizer::Bert(bert) => {
            let is_starter = |part| CanonicalCombiningClassMapBorrowed::new().get_u8(part) == 0;
            !bert.strip_accents.unwrap_or(bert.lowercase) || result.chars().all(is_starter)
        }
        // SentencePiece replaces grapheme clusters. A character that can join one does so in this text.
        _ => ["a", &text, &text, "a", &text, "\n"].concat().graphemes(true).count() == 6,
    };
    let mut bytes = [0; LONGEST];
    bytes.get_mut(..result.len())?.copy_from_slice(result.as_bytes());
    stands_alone.then_some(Replacement { bytes, length: result.len() as u8 })
}

fn normalize_as_trained<'a>(normalizers: &[Normalizer], text: &'a str) -> Result<Cow<'a, str>> {
    normalize_all(&normalizers.iter().map(AsTrained).collect::<Vec<_>>(), text)
}

/// What the first normalizer makes of single characters.
#[derive(Default)]
pub struct Replacements(CharacterMap<Option<Replacement>>);

impl Replacements {
    pub fn normalize<'a>(&mut self, normalizers: &[Normalizer], text: &'a str) -> Result<Cow<'a, str>> {
        let [first @ (Normalizer::Bert(_) | Normalizer::Precompiled(_)), others @ ..] = normalizers else {
            return normalize_as_trained(normalizers, text);
        };
        let normalized = self.replace(first, text)?;
        Ok(if others.is_empty() { normalized } else { normalize_as_trained(others, &normalized)?.into_owned() }.into())
    }

    /// A character without a replacement goes through the normalizer itself, with all that it might combine with: from
    /// the last character before it that is replaced by something, to the first such one after it.
    fn replace(&mut self, normalizer: &Normalizer, text: &str) -> Result<String> {
        let mut normalized = Vec::with_capacity(text.len());
        // Where such a run starts or would start, in `text` and in `normalized`.
        let (mut start, mut kept) = (0, 0);
        let (mut is_in_run, mut may_end_run) = (false, false);
        for (offset, character) in text.char_indices() {
            let &Some(Replacement { ref bytes, length }) =
                self.0.get_or(character, || replacement_of(normalizer, character))
            else {
                (is_in_run, may_end_run) = (true, false);
                continue;
            };
            if is_in_run {
                if !may_end_run {
                    may_end_run = length > 0;
                    continue;
                }
                normalized.truncate(kept);
                normalized.extend_from_slice(normalizer.normalize(&text[start..offset])?.as_bytes());
                (start, kept, is_in_run) = (offset, normalized.len(), false);
            }
            if length > 0 {
                (start, kept) = (offset, normalized.len());
                // For so few bytes, pushing each is faster than calling a copy routine.
                for &byte in &bytes[..usize::from(length)] {
                    normalized.push(byte);
                }
            }
        }
        if is_in_run {
            normalized.truncate(kept);
            normalized.extend_from_slice(normalizer.normalize(&text[start..])?.as_bytes());
        }
        Ok(String::from_utf8(normalized)?)
    }
}
