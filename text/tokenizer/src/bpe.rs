//! Byte-pair encoding by a list of merges. The crate's own encodes its whole vocabulary and builds perfect hash tables
//! while it loads, which takes longer than all the rest of a small language model's start.
use crate::merger::{Join, Merger, Symbol};
use crate::tables::{Ids, Tables, byte_token};
use crate::vocabulary::byte_level_character;
use foldhash::fast::RandomState;
use serde_json::Value;
use std::collections::HashMap;
use tokenizers::Result;
use tokenizers::pipeline::Token;

/// The characters below this, which include all that stand for bytes, are looked up in a table.
const TABLED: char = '\u{144}';

pub struct Bpe {
    ids: Ids,
    tabled: Vec<Option<u32>>,
    merges: HashMap<(u32, u32), Join, RandomState>,
    /// Words are spelled with a character for each byte.
    byte_level: bool,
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

impl Bpe {
    pub fn new(settings: &Value, Tables { ids, merges: parts, .. }: Tables) -> Result<Self> {
        if settings["dropout"].as_f64().is_some_and(|share| share != 0.0) {
            return Err("dropout is not implemented".into());
        }
        let text = |key: &str| settings[key].as_str().map(String::from);
        let prefix = text("continuing_subword_prefix").unwrap_or_default();
        let id_of =
            |token: &str| ids.get(token).copied().ok_or_else(|| format!("a merge has the unknown token {token:?}"));
        let mut merges = HashMap::with_capacity_and_hasher(parts.len() / 2, RandomState::default());
        let mut joined = String::new();
        for (rank, [left, right]) in (0..).zip(parts.as_chunks().0) {
            joined.clear();
            joined.extend([*left, right.strip_prefix(&prefix).unwrap_or(right)]);
            merges.insert((id_of(left)?, id_of(right)?), Join { rank, id: id_of(&joined)? });
        }
        let falls_back = settings["byte_fallback"] == true;
        Ok(Self {
            tabled: ('\0'..TABLED).map(|character| ids.get(&*character.encode_utf8(&mut [0; 4])).copied()).collect(),
            bytes: falls_back.then(|| (0..=u8::MAX).map(|byte| byte_token(&ids, byte)).collect()),
            ids,
            merges,
            byte_level: settings["byte_level"] == true,
            unknown: text("unk_token"),
            fuses_unknown: settings["fuse_unk"] == true,
            ignores_merges: settings["ignore_merges"] == true,
            prefix,
            suffix: text("end_of_word_suffix").unwrap_or_default(),
            merger: Merger::default(),
            spelled: String::new(),
        })
    }

    /// Whether a word's tokens are those of its parts, wherever no token spans the cut.
    pub fn falls_apart(&self) -> bool {
        let has_every_byte = self.bytes.as_ref().is_some_and(|bytes| bytes[0x80..].iter().all(Option::is_some));
        let byte_ids = || self.bytes.iter().flatten().flatten();
        let (lowest, highest) = (byte_ids().min(), byte_ids().max());
        let may_be_byte = |id: &u32| (lowest..=highest).contains(&Some(id));
        has_every_byte
            && !(self.byte_level || self.ignores_merges)
            && self.prefix.is_empty()
            && self.suffix.is_empty()
            && !self.merges.keys().any(|(left, right)| may_be_byte(left) || may_be_byte(right))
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
            let id = match self.tabled.get(character as usize) {
                Some(&id) if is_bare => id,
                _ => self.ids.get(spelling).copied(),
            };
            let bytes = |table: &[Option<u32>]| spelling.bytes().map(|byte| table[usize::from(byte)]).collect();
            if let Some(id) = id {
                push(id);
            } else if let Some::<Vec<u32>>(ids) = self.bytes.as_deref().and_then(bytes) {
                ids.into_iter().for_each(&mut push);
            } else {
                if let Some(unknown) = self.unknown.as_deref().filter(|_| !(follows_unknown && self.fuses_unknown)) {
                    push(*self.ids.get(unknown).ok_or("its unk_token is not in the vocabulary")?);
                }
                follows_unknown = true;
                continue;
            }
            follows_unknown = false;
        }
        Ok(())
    }

    pub fn tokenize(&mut self, word: &str, tokens: &mut Vec<Token>) -> Result<()> {
        let mut spelled = std::mem::take(&mut self.spelled);
        spelled.clear();
        if self.byte_level {
            spelled.extend(word.bytes().map(byte_level_character));
        }
        let word = if self.byte_level { &spelled } else { word };
        if let Some(&id) = self.ignores_merges.then(|| self.ids.get(word)).flatten() {
            tokens.push(id.into());
        } else {
            self.push_symbols(word)?;
            let symbols = self.merger.merge(|left, right| self.merges.get(&(left.id, right.id)).copied());
            tokens.extend(symbols.map(|symbol| Token::from(symbol.id)));
        }
        self.spelled = spelled;
        Ok(())
    }
}
