//! The stage that turns a word into tokens.
use crate::bpe::Bpe;
use crate::maps::{Ids, PairMap, SPREAD};
use crate::sentence_piece::SentencePiece;
use crate::tables::Tables;
use crate::unigram::Unigram;
use serde_json::Value;
use std::ops::Range;
use tokenizers::Result;
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::models::wordpiece::{WordPiece, WordPieceConfig};
use tokenizers::pipeline::{Token, Tokenize};

/// Appends the tokens of a word.
pub type Model = Box<dyn FnMut(&str, &mut Vec<Token>) -> Result<()>>;

fn boxed(model: impl Tokenize + 'static) -> Model {
    let mut scratch = model.init_scratch();
    Box::new(move |word, tokens| model.tokenize(word, &mut scratch, tokens))
}

/// Remembers the tokens of short words. Each word has one slot, which it takes from any other.
fn cached(mut model: Model) -> Model {
    const LONGEST: usize = 15;
    const SLOT_BITS: u32 = 15;
    /// The cache is emptied when it holds this many tokens.
    const MOST: usize = 1 << 18;
    // A word's bytes and their count, and where its tokens are in `known`.
    let mut slots: Vec<([u64; 2], Range<usize>)> = vec![([0; 2], 0..0); 1 << SLOT_BITS];
    let mut known = Vec::new();
    Box::new(move |word, tokens| {
        if word.is_empty() || word.len() > LONGEST {
            return model(word, tokens);
        }
        if known.len() >= MOST {
            slots.fill(([0; 2], 0..0));
            known.clear();
        }
        let (low, high) = word.as_bytes().split_at(word.len().min(8));
        let pack = |bytes: &[u8], first: u64| bytes.iter().fold(first, |key, &byte| key << 8 | u64::from(byte));
        let key = [pack(low, 0), pack(high, word.len() as u64)];
        let hash = (key[1].wrapping_mul(SPREAD).rotate_left(32) ^ key[0]).wrapping_mul(SPREAD);
        let (held, range) = &mut slots[(hash >> (64 - SLOT_BITS)) as usize];
        if held[0] == key[0] && held[1] == key[1] {
            known[range.clone()].iter().for_each(|&token| tokens.push(token));
            return Ok(());
        }
        let (first, start) = (tokens.len(), known.len());
        model(word, tokens)?;
        tokens[first..].iter().for_each(|&token| known.push(token));
        (*held, *range) = (key, start..known.len());
        Ok(())
    })
}

/// The characters that are next to each other in some token, as its keys.
#[inline(never)]
fn neighbours_in(ids: &Ids) -> PairMap {
    let mut neighbours = PairMap::default();
    for (left, right) in ids.iter().flat_map(|(token, _)| token.chars().zip(token.chars().skip(1))) {
        neighbours.entry(left.into(), right.into(), [0; 2]);
    }
    neighbours
}

/// SentencePiece's BPE takes a whole text as one word. No merge joins characters that are not neighbours in any token,
/// so the text can be taken apart there, into parts that are quick to merge and often come again.
fn in_parts(neighbours: PairMap, mut model: Model) -> Model {
    Box::new(move |text, tokens| {
        let mut start = 0;
        for (left, (offset, right)) in text.chars().zip(text.char_indices().skip(1)) {
            if neighbours.get(left.into(), right.into()).is_none() {
                model(&text[start..offset], tokens)?;
                start = offset;
            }
        }
        model(&text[start..], tokens)
    })
}

/// `settings` is the `model` of a tokenizer.json, after the crate has brought it up to date.
pub fn build(settings: &Value, tables: Tables) -> Result<Model> {
    let text = |key: &str| settings[key].as_str().map(String::from);
    let flag = |key: &str| settings[key] == true;
    let unknown = || text("unk_token").filter(|token| tables.ids.get(token).is_some());
    let required_unknown = || unknown().ok_or("its unk_token is not in the vocabulary");
    let owned_ids = || tables.ids.iter().map(|(token, id)| (token.to_string(), id));
    Ok(match settings["type"].as_str().unwrap_or_default() {
        "BPE" => {
            let neighbours = flag("byte_fallback").then(|| neighbours_in(&tables.ids));
            let mut model = Bpe::new(settings, tables)?;
            let neighbours = neighbours.filter(|_| model.falls_apart());
            let model = cached(Box::new(move |word, tokens| model.tokenize(word, tokens)));
            match neighbours {
                Some(neighbours) => in_parts(neighbours, model),
                None => model,
            }
        }
        "WordPiece" => {
            let mut config = WordPieceConfig::default();
            config.unk_token = required_unknown()?;
            config.continuing_subword_prefix = text("continuing_subword_prefix").unwrap_or_else(|| "##".into());
            if let Some(most) = settings["max_input_chars_per_word"].as_u64() {
                config.max_input_chars_per_word = usize::try_from(most).ok();
            }
            config.vocab = owned_ids().collect();
            boxed(WordPiece::from_config(config)?)
        }
        "WordLevel" => boxed(WordLevel::builder().unk_token(required_unknown()?).vocab(owned_ids()).build()?),
        "Unigram" => {
            let mut scores = tables.scores;
            if !flag("exact_scores") {
                // Python's tokenizers reads a file's numbers with serde_json, whose last bit can decide a tie.
                for score in &mut scores {
                    *score = serde_json::from_str(&Value::from(*score).to_string())?;
                }
            }
            let unknown = settings["unk_id"].as_u64().map(|id| id.try_into().unwrap_or(u32::MAX));
            let mut model = Unigram::new(tables.ids, scores, unknown, flag("byte_fallback"))?;
            cached(Box::new(move |word, tokens| model.tokenize(word, tokens)))
        }
        "SentencePiece" => {
            let neighbours = neighbours_in(&tables.ids);
            let mut model = SentencePiece::new(tables.ids, &tables.scores);
            in_parts(neighbours, cached(Box::new(move |word, tokens| model.tokenize(word, tokens))))
        }
        other => return Err(format!("the model type {other:?} is not implemented").into()),
    })
}
