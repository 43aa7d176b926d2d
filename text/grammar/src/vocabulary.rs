//! A model's tokens as llguidance sees them.
//!
//! Special tokens are treated as their spellings, so that a grammar can be plain text whichever parts of it a model has
//! tokens for. Each reply then bans the special tokens that its grammar does not contain.

use anyhow::{Error, Result, anyhow};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use std::sync::Arc;

pub struct Vocabulary {
    factory: ParserFactory,
    pub special: SimpleVob,
    pub endings: Vec<u32>,
}

impl Vocabulary {
    pub fn new(bytes: &[u8], ends: &[u32], special: &[u8], endings: &[u32], size: usize) -> Result<Self> {
        // llguidance needs an ending token, and a model may have none or several. It gets one past the model's own.
        let mut words = vec![Vec::new(); size + 1];
        let mut specials = SimpleVob::alloc(size + 1);
        let mut start = 0;
        for (id, &end) in ends.iter().enumerate().take(size) {
            let word = &bytes[start..end as usize];
            start = end as usize;
            specials.set(id, special[id] != 0);
            // The marker is no byte of any UTF-8 text.
            if !endings.contains(&(id as u32)) && !word.contains(&TokTrie::SPECIAL_TOKEN_MARKER) {
                words[id] = word.to_vec();
            }
        }
        words[size] = vec![TokTrie::SPECIAL_TOKEN_MARKER, b'<', b'>'];
        let trie = TokTrie::from(&TokRxInfo::new(size as u32 + 1, size as u32), &words);
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&tokens)?;
        factory.quiet().limits_mut().verbose_errors = false;
        let endings = endings.iter().copied().filter(|&id| (id as usize) < size).collect();
        Ok(Self { factory, special: specials, endings })
    }

    pub fn trie(&self) -> &TokTrie {
        self.factory.tok_env().tok_trie()
    }

    pub fn matcher(&self, lark: String) -> Result<Matcher> {
        let parser = self.factory.create_parser(TopLevelGrammar::from_lark(lark));
        Ok(Matcher::new(Ok(parser.map_err(without_lark)?)))
    }

    /// Whether the matcher would take these bytes next.
    pub fn allows(&self, matcher: &mut Matcher, bytes: &[u8]) -> Result<bool> {
        let tokens = self.trie().greedy_tokenize(bytes);
        Ok(tokens.is_empty() || (!matcher.is_stopped() && matcher.validate_tokens(&tokens)? == tokens.len()))
    }

    /// Moves the matcher past these bytes, if it takes them.
    pub fn advance(&self, matcher: &mut Matcher, bytes: &[u8]) -> Result<bool> {
        let is_allowed = self.allows(matcher, bytes)?;
        if is_allowed && !bytes.is_empty() {
            matcher.consume_tokens(&self.trie().greedy_tokenize(bytes))?;
        }
        Ok(is_allowed)
    }
}

/// llguidance's messages point into the Lark grammar, which the caller has never seen.
fn without_lark(error: Error) -> Error {
    let message = error.to_string().replace("regex parse error:", "a pattern cannot be enforced:");
    let message = message.split_once("failed to compile JSON schema: ").map_or(&*message, |(_, reason)| reason);
    let is_quote = |line: &str| line.split_once(" | ").is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok());
    let lines = message.lines().filter(|line| !is_quote(line) && line.contains(|c| c != ' ' && c != '^'));
    anyhow!("{}", lines.map(str::trim).collect::<Vec<_>>().join(" "))
}
