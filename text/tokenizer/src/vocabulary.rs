//! From ids back to text.
use crate::maps::Ids;
use tokenizers::Result;
use tokenizers::decoders::{Decode, Decoder};

/// How each id is spelled, the added tokens included. An id that no token has is empty.
pub struct Vocabulary(Vec<&'static str>);

impl Vocabulary {
    #[inline(never)]
    pub fn new(ids: &Ids) -> Self {
        let mut vocabulary = Self(Vec::with_capacity(ids.len()));
        ids.iter().for_each(|(token, id)| vocabulary.define(id, token));
        vocabulary
    }

    pub fn define(&mut self, id: u32, token: &'static str) {
        if self.len() <= id as usize {
            self.0.resize(id as usize + 1, "");
        }
        self.0[id as usize] = token;
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn token(&self, id: u32) -> Option<&str> {
        self.0.get(id as usize).copied().filter(|token| !token.is_empty())
    }

    /// A scan, as only a few special tokens are ever looked up.
    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.0.iter().rposition(|known| !known.is_empty() && **known == *token).map(|id| id as u32)
    }

    /// A model may have more rows than its tokenizer has tokens. Those give no text.
    pub fn decode(&self, ids: &[u32], decoder: Option<&Decoder>) -> Result<String> {
        decode(ids.iter().filter_map(|&id| self.token(id)).map(String::from).collect(), decoder)
    }

    /// What a token adds in the middle of a text, which may be a part of a character.
    pub fn bytes(&self, id: u32, decoder: Option<&Decoder>) -> Result<Vec<u8>> {
        let Some(token) = self.token(id) else { return Ok(Vec::new()) };
        let steps = match decoder {
            Some(Decoder::Sequence(steps)) => steps.as_slice(),
            other => other.map_or(&[][..], std::slice::from_ref),
        };
        for step in steps {
            let bytes = match step {
                Decoder::ByteLevel(_) => token.chars().map(byte_level_byte).collect(),
                Decoder::ByteFallback(_) => fallback_byte(token).map(|byte| vec![byte]),
                _ => None,
            };
            if let Some(bytes) = bytes {
                return Ok(bytes);
            }
        }
        // Decoders drop the space that starts a text, so another token goes first.
        let text = decode(vec!["a".into(), token.into()], decoder)?;
        Ok(text.strip_prefix('a').unwrap_or(&text).into())
    }
}

fn decode(tokens: Vec<String>, decoder: Option<&Decoder>) -> Result<String> {
    match decoder {
        Some(decoder) if !tokens.is_empty() => decoder.decode(tokens),
        _ => Ok(tokens.join(" ")),
    }
}

/// Byte-level vocabularies write a visible byte as itself, and the 68 others as U+0100 and up.
pub fn byte_level_character(byte: u8) -> char {
    let hidden = match byte {
        0..=0x20 => byte,
        0x7f..=0xa0 => byte - 0x7f + 0x21,
        0xad => 0x43,
        _ => return byte.into(),
    };
    char::from_u32(0x100 + u32::from(hidden)).unwrap_or_default()
}

fn byte_level_byte(character: char) -> Option<u8> {
    // The likely ones are tried first.
    let visible = u8::try_from(character).ok().into_iter();
    visible.chain([b' ']).chain(0..=0xad).find(|&byte| byte_level_character(byte) == character)
}

/// SentencePiece writes a byte as `<0x0A>`.
fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
