//! The stage that turns a word into tokens.
use crate::sentence_piece::SentencePiece;
use serde_json::Value;
use std::collections::HashMap;
use tokenizers::Result;
use tokenizers::models::bpe::{BPE, BpeConfig};
use tokenizers::models::unigram::Unigram;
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
            (config.vocab, config.merges) = (tables.ids, tables.merges);
            boxed(BPE::from_config(config)?)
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
            let mut pieces: Vec<_> = tables.scores.iter().map(|&score| (String::new(), score)).collect();
            for (token, id) in tables.ids {
                pieces.get_mut(id as usize).ok_or("a token has no score")?.0 = token;
            }
            if !flag("exact_scores") {
                // Python's tokenizers reads a file's numbers with serde_json, whose last bit can decide a tie.
                for (_, score) in &mut pieces {
                    *score = serde_json::from_str(&Value::from(*score).to_string())?;
                }
            }
            let unknown = settings["unk_id"].as_u64().map(|id| id.try_into().unwrap_or(u32::MAX));
            boxed(Unigram::from(pieces, unknown, flag("byte_fallback"))?)
        }
        "SentencePiece" => {
            let mut model = SentencePiece::new(tables.ids, &tables.scores);
            Box::new(move |text, tokens| model.tokenize(text, tokens))
        }
        other => return Err(format!("the model type {other:?} is not implemented").into()),
    })
}
