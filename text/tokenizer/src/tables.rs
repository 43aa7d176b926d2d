//! The long lists of a model, as JavaScript passes them.
use foldhash::fast::RandomState;
use std::collections::HashMap;

pub type Ids = HashMap<&'static str, u32, RandomState>;

/// Strings with one character between them, and the length of each in UTF-16 units.
pub fn unpack<'a>(mut text: &'a str, lengths: &[u32]) -> impl Iterator<Item = &'a str> {
    lengths.iter().map(move |&length| {
        let (mut characters, mut units) = (text.chars(), 0);
        while units < length as usize {
            units += characters.next().map_or(length as usize, char::len_utf16);
        }
        let string = &text[..text.len() - characters.as_str().len()];
        characters.next();
        text = characters.as_str();
        string
    })
}

pub struct Tables<'a> {
    pub ids: Ids,
    /// By id.
    pub scores: Vec<f64>,
    /// Left and right tokens in turn.
    pub merges: Vec<&'a str>,
}

impl Tables<'_> {
    /// Where the ids of added tokens that the model lacks begin.
    pub fn len(&self) -> usize {
        self.ids.len().max(self.scores.len())
    }
}

/// SentencePiece writes a byte as `<0x0A>`.
pub fn byte_token(ids: &Ids, byte: u8) -> Option<u32> {
    ids.get(format!("<0x{byte:02X}>").as_str()).copied()
}
