//! A short cut through the two slow normalizers, BERT's and SentencePiece's. They look each character up in several
//! Unicode tables, though what they make of an ASCII character depends on nothing else.
use crate::unicode::AsTrained;
use std::borrow::Cow;
use tokenizers::Result;
use tokenizers::pipeline::{Normalize, Normalizer, normalize_all};

fn normalize_as_trained<'a>(normalizers: &[Normalizer], text: &'a str) -> Result<Cow<'a, str>> {
    normalize_all(&normalizers.iter().map(AsTrained).collect::<Vec<_>>(), text)
}

/// What the first normalizer makes of each ASCII character, if it is one of the two and gives one ASCII character.
pub struct AsciiTable(Option<[Option<u8>; 128]>);

impl AsciiTable {
    pub fn new(normalizers: &[Normalizer]) -> Result<Self> {
        let Some(first @ (Normalizer::Bert(_) | Normalizer::Precompiled(_))) = normalizers.first() else {
            return Ok(Self(None));
        };
        let mut table = [None; 128];
        // SentencePiece takes "\r\n" as one character.
        for byte in (0..128).filter(|&byte| byte != b'\r') {
            if let [result] = *first.normalize(&char::from(byte).to_string())?.as_bytes() {
                table[usize::from(byte)] = Some(result);
            }
        }
        Ok(Self(Some(table)))
    }

    pub fn normalize<'a>(&self, normalizers: &[Normalizer], text: &'a str) -> Result<Cow<'a, str>> {
        let (Some(table), [first, others @ ..]) = (&self.0, normalizers) else {
            return normalize_as_trained(normalizers, text);
        };
        let bytes = text.as_bytes();
        let entry = |offset: usize| *table.get(usize::from(*bytes.get(offset)?))?;
        let mut normalized = String::with_capacity(text.len());
        let mut done = 0;
        for offset in 1..bytes.len() {
            // A character beside one that is not in the table may combine with it, so both go the long way.
            if let (Some(_), Some(result), Some(_)) = (entry(offset - 1), entry(offset), entry(offset + 1)) {
                if done < offset {
                    normalized.push_str(&first.normalize(&text[done..offset])?);
                }
                normalized.push(result.into());
                done = offset + 1;
            }
        }
        normalized.push_str(&first.normalize(&text[done..])?);
        Ok(if others.is_empty() { normalized } else { normalize_as_trained(others, &normalized)?.into_owned() }.into())
    }
}
