//! The Unigram model: of all ways to spell a word with tokens, the one whose scores add up to the most. The crate's own
//! gives each node of its trie a hash table, which for XLM-RoBERTa takes 270 MB and a second to build.
use crate::tables::Ids;
use foldhash::fast::RandomState;
use std::collections::HashMap;
use tokenizers::Result;
use tokenizers::pipeline::Token;

/// How much less likely than the least likely token an unknown character is.
const UNKNOWN_PENALTY: f64 = 10.0;
const ROOT: u32 = 0;
const NO_TOKEN: u32 = u32::MAX;

/// The best way to spell a word up to some offset, by its last token.
#[derive(Clone, Copy)]
struct Path {
    score: f64,
    start: u32,
    id: u32,
}

pub struct Unigram {
    /// A trie: from a node and a character to the next node, and the token that ends there.
    edges: HashMap<(u32, char), (u32, u32), RandomState>,
    scores: Vec<f64>,
    unknown: Option<u32>,
    unknown_score: f64,
    byte_fallback: bool,
    paths: Vec<Option<Path>>,
}

impl Unigram {
    pub fn new(ids: Ids, scores: Vec<f64>, unknown: Option<u32>, byte_fallback: bool) -> Result<Self> {
        if ids.values().chain(&unknown).any(|&id| id as usize >= scores.len()) {
            return Err("its unk_id or one of its tokens has no score".into());
        }
        let mut edges = HashMap::with_capacity_and_hasher(ids.len(), RandomState::default());
        for (token, id) in ids {
            let mut node = ROOT;
            for (offset, character) in token.char_indices() {
                let new_node = edges.len() as u32 + 1;
                let edge = edges.entry((node, character)).or_insert((new_node, NO_TOKEN));
                if offset + character.len_utf8() == token.len() {
                    edge.1 = id;
                }
                node = edge.0;
            }
        }
        let unknown_score = scores.iter().copied().fold(f64::INFINITY, f64::min) - UNKNOWN_PENALTY;
        Ok(Self { edges, scores, unknown, unknown_score, byte_fallback, paths: Vec::new() })
    }

    fn id_of(&self, token: &str) -> Option<u32> {
        let step = |(node, _), character| self.edges.get(&(node, character)).copied();
        token.chars().try_fold((ROOT, NO_TOKEN), step).map(|(_, id)| id).filter(|&id| id != NO_TOKEN)
    }

    fn find_paths(&mut self, word: &str) {
        self.paths.clear();
        self.paths.resize(word.len() + 1, None);
        for (start, first) in word.char_indices() {
            let score_so_far = self.paths[start].map_or(0.0, |path| path.score);
            let mut offer = |end: usize, id: u32, score: f64| {
                let score = score + score_so_far;
                if self.paths[end].is_none_or(|best| score > best.score) {
                    self.paths[end] = Some(Path { score, start: start as u32, id });
                }
            };
            let (mut node, mut is_known) = (ROOT, false);
            for (offset, character) in word[start..].char_indices() {
                let Some(&(next, id)) = self.edges.get(&(node, character)) else { break };
                node = next;
                if id != NO_TOKEN {
                    offer(start + offset + character.len_utf8(), id, self.scores[id as usize]);
                    is_known |= offset == 0;
                }
            }
            if !is_known {
                offer(start + first.len_utf8(), self.unknown.unwrap_or(NO_TOKEN), self.unknown_score);
            }
        }
    }

    /// The tokens of a run of unknown characters, last first.
    fn push_unknown(&self, text: &str, tokens: &mut Vec<Token>) -> Result<()> {
        let byte_token = |byte: u8| self.id_of(&format!("<0x{byte:02X}>"));
        let as_bytes = || text.bytes().rev().map(byte_token).collect::<Option<Vec<_>>>();
        match (self.id_of(text), self.byte_fallback.then(as_bytes).flatten()) {
            (Some(id), _) => tokens.push(id.into()),
            (None, Some(ids)) => tokens.extend(ids.into_iter().map(Token::from)),
            (None, None) => tokens.push(self.unknown.ok_or("it has no unk_id for a character that it lacks")?.into()),
        }
        Ok(())
    }

    pub fn tokenize(&mut self, word: &str, tokens: &mut Vec<Token>) -> Result<()> {
        self.find_paths(word);
        let unknown = self.unknown.unwrap_or(NO_TOKEN);
        let (first, mut end) = (tokens.len(), word.len());
        while let Some(path) = self.paths[end] {
            let mut start = path.start as usize;
            if path.id == unknown {
                while let Some(before) = self.paths[start].filter(|before| before.id == unknown) {
                    start = before.start as usize;
                }
                self.push_unknown(&word[start..end], tokens)?;
            } else {
                tokens.push(path.id.into());
            }
            end = start;
        }
        tokens[first..].reverse();
        Ok(())
    }
}
