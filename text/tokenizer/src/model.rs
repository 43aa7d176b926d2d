//! The stage that turns a word into tokens.
use crate::sentence_piece::SentencePiece;
use crate::unigram::Unigram;
use crate::vocabulary::byte_level_byte;
use ahash::RandomState;
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use tokenizers::Result;
use tokenizers::models::bpe::{BPE, BpeConfig};
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::models::wordpiece::{WordPiece, WordPieceConfig};
use tokenizers::pipeline::{Token, Tokenize};

/// Appends the tokens of a word.
pub type Model = Box<dyn FnMut(&str, &mut Vec<Token>) -> Result<()>>;

/// The long lists of a model.
pub struct Tables {
    pub ids: HashMap<String, u32>,
    /// By id.
    scores: Vec<f64>,
    merges: Vec<(String, String)>,
}

impl Tables {
    pub fn parse(tokens: String, ids: &[u32], scores: &[f64], merges: String) -> Result<Self> {
        let list = |json: String| serde_json::from_str::<Vec<String>>(&json);
        let ids = list(tokens)?.into_iter().zip(ids.iter().copied()).collect();
        let mut parts = list(merges)?.into_iter();
        let merges = std::iter::from_fn(|| parts.next().zip(parts.next())).collect();
        Ok(Self { ids, scores: scores.to_vec(), merges })
    }

    /// Where the ids of added tokens that the model lacks begin.
    pub fn len(&self) -> usize {
        self.ids.len().max(self.scores.len())
    }
}

fn boxed(model: impl Tokenize + 'static) -> Model {
    let mut scratch = model.init_scratch();
    Box::new(move |word, tokens| model.tokenize(word, &mut scratch, tokens))
}

/// Remembers the tokens of short words, as the crate's own models do.
fn cached(mut model: Model) -> Model {
    const LONGEST: usize = 32;
    const MOST: usize = 1 << 16;
    let mut cache = HashMap::<String, Box<[Token]>, RandomState>::default();
    Box::new(move |word, tokens| {
        if let Some(known) = cache.get(word) {
            tokens.extend_from_slice(known);
            return Ok(());
        }
        let first = tokens.len();
        model(word, tokens)?;
        if word.len() <= LONGEST && cache.len() < MOST {
            cache.insert(word.into(), tokens[first..].into());
        }
        Ok(())
    })
}

/// The characters that are next to each other in some token.
type Neighbours = HashSet<(char, char), RandomState>;

fn neighbours_in(ids: &HashMap<String, u32>) -> Neighbours {
    ids.keys().flat_map(|token| token.chars().zip(token.chars().skip(1))).collect()
}

/// SentencePiece's BPE takes a whole text as one word. No merge joins characters that are not neighbours in any token,
/// so the text can be taken apart there, into parts that are quick to merge and often come again.
fn in_parts(neighbours: Neighbours, mut model: Model) -> Model {
    Box::new(move |text, tokens| {
        let mut start = 0;
        for (left, (offset, right)) in text.chars().zip(text.char_indices().skip(1)) {
            if !neighbours.contains(&(left, right)) {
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
    let unknown = || text("unk_token").filter(|token| tables.ids.contains_key(token));
    let required_unknown = || unknown().ok_or("its unk_token is not in the vocabulary");
    Ok(match settings["type"].as_str().unwrap_or_default() {
        "BPE" => {
            let mut config = BpeConfig::default();
            config.byte_level = flag("byte_level");
            config.unk_token = text("unk_token");
            config.continuing_subword_prefix = text("continuing_subword_prefix");
            config.end_of_word_suffix = text("end_of_word_suffix");
            config.fuse_unk = flag("fuse_unk");
            config.byte_fallback = flag("byte_fallback");
            config.ignore_merges = flag("ignore_merges");
            config.dropout = settings["dropout"].as_f64().map(|share| share as f32);
            let has_affixes = config.continuing_subword_prefix.is_some() || config.end_of_word_suffix.is_some();
            // Otherwise the ends of a word count, or unknown characters are joined, or bytes are.
            let falls_apart = config.byte_fallback
                && !(has_affixes || config.byte_level || config.ignore_merges)
                && tables.ids.contains_key("<0xFF>")
                && !tables.merges.iter().any(|(left, right)| left.starts_with("<0x") || right.starts_with("<0x"));
            let neighbours = falls_apart.then(|| neighbours_in(&tables.ids));
            (config.vocab, config.merges) = (tables.ids, tables.merges);
            if config.byte_level {
                // Added tokens may be listed as plain text. The crate would take "  " for another spelling of "ĠĠ".
                config.vocab.retain(|token, _| token.chars().all(|character| byte_level_byte(character).is_some()));
            }
            let model = boxed(BPE::from_config(config)?);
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
            config.vocab = tables.ids;
            boxed(WordPiece::from_config(config)?)
        }
        "WordLevel" => boxed(WordLevel::builder().unk_token(required_unknown()?).vocab(tables.ids).build()?),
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
