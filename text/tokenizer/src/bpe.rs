//! Byte-pair encoding by a list of merges. The crate's own encodes its whole vocabulary and builds perfect hash tables
//! while it loads, which takes longer than all the rest of a small language model's start.
use crate::maps::{Ids, PairMap};
use crate::merger::{Join, Merger, Symbol};
use crate::tables::{Tables, byte_token, unpack};
use crate::vocabulary::byte_level_character;
use serde_json::Value;
use tokenizers::Result;
use tokenizers::pipeline::Token;

pub struct Bpe {
    ids: Ids,
    /// From the ids of two neighbours to their rank, and the id that they make.
    merges: PairMap,
    /// Words are spelled with a character for each byte.
    byte_level: bool,
    /// The tokens of those characters, by byte. It is empty if the words are not spelled so, or have affixes.
    byte_level_ids: Vec<Option<u32>>,
    /// The token of each byte, if characters without a token fall back to those.
    bytes: Option<Vec<Option<u32>>>,
    unknown: Option<String>,
    fuses_unknown: bool,
    /// A word that is a token stays whole.
    ignores_merges: bool,
    /// What goes before each character of a word but the first, and after the last.
    prefix: String,
    suffix: String,
    merger: Merger,
    spelled: String,
}

/// The id of the token that the two parts spell.
#[inline(always)]
fn merge_token(ids: &Ids, start: &str, end: &str) -> Result<u32> {
    ids.get_joined(start, end)
        .ok_or_else(|| format!("a merge has the unknown token {:?}", [start, end].concat()).into())
}

#[inline(never)]
fn merges_by_id<'a>(
    mut parts: impl Iterator<Item = &'a str>,
    count: usize,
    ids: &Ids,
    prefix: &str,
) -> Result<PairMap> {
    let (mut merges, mut rank) = (PairMap::with_capacity(count), 0);
    while let (Some(left), Some(right)) = (parts.next(), parts.next()) {
        let ending = if prefix.is_empty() { right } else { right.strip_prefix(prefix).unwrap_or(right) };
        let (left_id, right_id) = (merge_token(ids, left, "")?, merge_token(ids, right, "")?);
        *merges.entry(left_id, right_id, [0; 2]) = [rank, merge_token(ids, left, ending)?];
        rank += 1;
    }
    Ok(merges)
}

impl Bpe {
    pub fn new(settings: &Value, Tables { ids, merges: (parts, lengths), .. }: Tables) -> Result<Self> {
        if settings["dropout"].as_f64().is_some_and(|share| share != 0.0) {
            return Err("dropout is not implemented".into());
        }
        let text = |key: &str| settings[key].as_str().map(String::from);
        let prefix = text("continuing_subword_prefix").unwrap_or_default();
        let suffix = text("end_of_word_suffix").unwrap_or_default();
        let merges = merges_by_id(unpack(parts, lengths), lengths.len() / 2, &ids, &prefix)?;
        let (falls_back, byte_level) = (settings["byte_fallback"] == true, settings["byte_level"] == true);
        let of_byte = |byte| ids.get(byte_level_character(byte).encode_utf8(&mut [0; 4]));
        let is_tabled = byte_level && prefix.is_empty() && suffix.is_empty();
        Ok(Self {
            byte_level_ids: if is_tabled { (0..=u8::MAX).map(of_byte).collect() } else { Vec::new() },
            bytes: falls_back.then(|| (0..=u8::MAX).map(|byte| byte_token(&ids, byte)).collect()),
            ids,
            merges,
            byte_level,
            unknown: text("unk_token"),
            fuses_unknown: settings["fuse_unk"] == true,
            ignores_merges: settings["ignore_merges"] == true,
            prefix,
            suffix,
            merger: Merger::default(),
            spelled: String::new(),
        })
    }

    /// Whether a word can be cut at any place that no token spans, and its parts encoded separately with the same
    /// result.
    pub fn falls_apart(&self) -> bool {
        let has_every_byte = self.bytes.as_ref().is_some_and(|bytes| bytes[0x80..].iter().all(Option::is_some));
        let byte_ids = || self.bytes.iter().flatten().flatten();
        let (lowest, highest) = (byte_ids().min(), byte_ids().max());
        let may_be_byte = |id: &u32| (lowest..=highest).contains(&Some(id));
        has_every_byte
            && !(self.byte_level || self.ignores_merges)
            && self.prefix.is_empty()
            && self.suffix.is_empty()
            && !self.merges.iter().any(|((left, right), _)| may_be_byte(&left) || may_be_byte(&right))
    }

    /// Gives the merger a symbol for each character.
    fn push_symbols(&mut self, word: &str) -> Result<()> {
        self.merger.clear();
        let mut push = |id| self.merger.push(Symbol { id, start: 0, end: 0 });
        let mut follows_unknown = false;
        for (start, character) in word.char_indices() {
            let end = start + character.len_utf8();
            let prefix = if start > 0 { self.prefix.as_str() } else { "" };
            let suffix = if end == word.len() { self.suffix.as_str() } else { "" };
            let is_bare = prefix.is_empty() && suffix.is_empty();
            let affixed = if is_bare { None } else { Some([prefix, &word[start..end], suffix].concat()) };
            let spelling = affixed.as_deref().unwrap_or(&word[start..end]);
            let bytes = |table: &[Option<u32>]| spelling.bytes().map(|byte| table[usize::from(byte)]).collect();
            if let Some(id) = self.ids.get(spelling) {
                push(id);
            } else if let Some::<Vec<u32>>(ids) = self.bytes.as_deref().and_then(bytes) {
                ids.into_iter().for_each(&mut push);
            } else {
                if let Some(unknown) = self.unknown.as_deref().filter(|_| !(follows_unknown && self.fuses_unknown)) {
                    push(self.ids.get(unknown).ok_or("its unk_token is not in the vocabulary")?);
                }
                follows_unknown = true;
                continue;
            }
            follows_unknown = false;
        }
        Ok(())
    }

    /// The same without spelling the word, if each of its bytes has a token.
    fn push_bytes(&mut self, word: &str) -> Option<()> {
        self.merger.clear();
        for byte in word.bytes() {
            let id = (*self.byte_level_ids.get(usize::from(byte))?)?;
            self.merger.push(Symbol { id, start: 0, end: 0 });
        }
        Some(())
    }

    pub fn tokenize(&mut self, word: &str, tokens: &mut Vec<Token>) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.spelled);
        let byte_level = self.byte_level;
        if let Some(id) = self.ignores_merges.then(|| self.ids.get(spell(word, byte_level, &mut buffer))).flatten() {
            tokens.push(id.into());
        } else {
            if self.push_bytes(word).is_none() {
                self.push_symbols(spell(word, byte_level, &mut buffer))?;
            }
            let join =
                |left: Symbol, right: Symbol| self.merges.get(left.id, right.id).map(|[rank, id]| Join { rank, id });
            for symbol in self.merger.merge(join) {
                tokens.push(symbol.id.into());
            }
        }
        self.spelled = buffer;
        Ok(())
    }
}

/// The word as the vocabulary writes it.
fn spell<'a>(word: &'a str, byte_level: bool, buffer: &'a mut String) -> &'a str {
    if !byte_level {
        return word;
    }
    buffer.clear();
    buffer.extend(word.bytes().map(byte_level_character));
    buffer
}
