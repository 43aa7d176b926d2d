//! The long lists of a model, as JavaScript passes them.
use crate::maps::Ids;

/// Strings with a space between them, and the length of each in UTF-16 units.
pub fn unpack<'a>(mut text: &'a str, lengths: &[u32]) -> impl Iterator<Item = &'a str> {
    lengths.iter().map(move |&length| take(&mut text, length))
}

/// Takes a string of so many UTF-16 units, and the space after it, off the start of `text`.
#[inline(never)]
fn take<'a>(text: &mut &'a str, units: u32) -> &'a str {
    let (bytes, mut end, mut seen) = (text.as_bytes(), 0, 0);
    while seen < units && end < bytes.len() {
        let first = bytes[end];
        end += first.leading_ones().max(1) as usize;
        seen += 1 + u32::from(first >= 0xf0);
    }
    let (string, rest) = text.split_at(end);
    *text = rest.get(1..).unwrap_or_default();
    string
}

pub struct Tables<'a> {
    pub ids: Ids,
    /// By id.
    pub scores: Vec<f64>,
    /// Left and right tokens in turn, as `unpack` takes them.
    pub merges: (&'a str, &'a [u32]),
}

impl Tables<'_> {
    /// Where the ids of added tokens that the model lacks begin.
    pub fn len(&self) -> usize {
        self.ids.len().max(self.scores.len())
    }
}

/// SentencePiece writes a byte as `<0x0A>`.
pub fn byte_token(ids: &Ids, byte: u8) -> Option<u32> {
    ids.get(&format!("<0x{byte:02X}>"))
}
