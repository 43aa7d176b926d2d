//! From text to ids: added tokens are cut out, the rest is normalized and split into words, and the model takes those.
use crate::maps::Ids;
use crate::model::{self, Model};
use crate::normalizer::Replacements;
use crate::tables::Tables;
use crate::vocabulary::Vocabulary;
use crate::words::Splitter;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::collections::HashMap;
use tokenizers::piece_normalizers::{Metaspace, PrependScheme, WhitespaceMatch};
use tokenizers::pipeline::{
    Normalize, NormalizerChain, PatternMatcher, PieceNormalizer, Segment, SpecialSegmentIterator, Token,
};
use tokenizers::vocab::{AddedToken, AddedVocabulary};
use tokenizers::{Result, Tokenizer};

/// In an escaped text, no added token starts right after this noncharacter, and it is dropped before the words are
/// split. Followed by `LITERAL`, it stands for itself.
const MARK: char = '\u{fdd0}';
const LITERAL: char = '\u{fdd1}';

pub struct Pipeline {
    /// Every stage but the added tokens and the model.
    pub stages: Tokenizer,
    pub vocabulary: Vocabulary,
    /// In the order of the settings.
    pub added_ids: Vec<Option<u32>>,
    added: AddedVocabulary,
    replacements: Replacements,
    /// How the special tokens are spelled, but for the one that stands for unknown text.
    special: HashMap<u32, String>,
    splits_special_tokens: bool,
    words: Words,
}

/// What the last stages change while they work.
struct Words {
    model: Model,
    splitter: Splitter,
}

fn added_token(entry: &Value) -> Result<AddedToken> {
    let content = entry["content"].as_str().ok_or("an added token has no content")?;
    let flag = |key: &str| entry[key] == true;
    let token = AddedToken::from(content, flag("special")).normalized(flag("normalized"));
    Ok(token.single_word(flag("single_word")).lstrip(flag("lstrip")).rstrip(flag("rstrip")))
}

/// Whether digits can be split after the bytes are mapped depends on the tokens with mapped bytes that count as digits.
/// These are all that the crate needs to see of the vocabulary.
fn numeric_tokens(pre_tokenizer: Option<&Value>, ids: &Ids) -> Value {
    let steps = pre_tokenizer.map(Value::to_string).unwrap_or_default();
    if !steps.split_once("ByteLevel").is_some_and(|(_, later)| later.contains("Digits")) {
        return json!({});
    }
    let is_numeric = |token: &str| token.contains(['²', '³', '¹', '¼', '½', '¾']);
    ids.iter().filter(|(token, _)| is_numeric(token)).map(|(token, _)| (token, 0)).collect()
}

impl Pipeline {
    pub fn new(settings: &str, tables: Tables) -> Result<Self> {
        let mut settings: Value = serde_json::from_str(settings)?;
        let fields = settings.as_object_mut().ok_or("it is not an object")?;
        let splits_special_tokens = fields.remove("split_special_tokens").is_some_and(|value| value == true);
        let entries = fields.remove("added_tokens").unwrap_or_default();
        let entries = entries.as_array().map_or(&[][..], Vec::as_slice);
        let tokens = entries.iter().map(added_token).collect::<Result<Vec<_>>>()?;
        let numeric = numeric_tokens(fields.get("pre_tokenizer"), &tables.ids);
        let model = fields.get_mut("model").and_then(Value::as_object_mut).ok_or("it has no model")?;
        model.insert("vocab".into(), numeric);
        tokenizers::canonicalize_value(&mut settings)?;
        let no_model = json!({ "type": "WordLevel", "vocab": {}, "unk_token": "" });
        let model_settings = std::mem::replace(&mut settings["model"], no_model);
        let splitter = Splitter::new(&mut settings["pre_tokenizer"]);
        let stages = tokenizers::from_json(&settings.to_string())?;

        let mut vocabulary = Vocabulary::new(&tables.ids);
        let mut added = AddedVocabulary::new();
        let normalizers = NormalizerChain(stages.get_normalizers());
        added.add_tokens(tokens.clone(), tables.len(), |token| tables.ids.get(token), Some(&normalizers))?;
        let ids: HashMap<_, _> = added.get_added_tokens_decoder().map(|(id, token)| (token.content, id)).collect();
        for (id, token) in added.get_added_tokens_decoder() {
            let content = &token.content;
            let spelling = if token.normalized { normalizers.normalize(content)? } else { content.into() };
            vocabulary.define(id, spelling.into_owned().leak());
        }
        let added_ids = tokens.iter().map(|token| ids.get(&token.content).copied()).collect();
        let is_unknown = |id: u32, token: &str| model_settings["unk_id"] == id || model_settings["unk_token"] == token;
        let special = (added.get_added_tokens_decoder())
            .filter(|(id, token)| token.special && !is_unknown(*id, &token.content))
            .map(|(id, token)| (id, token.content))
            .collect();
        let model = model::build(&model_settings, tables)?;
        let replacements = Replacements::default();
        let words = Words { model, splitter };
        Ok(Self { stages, vocabulary, added_ids, added, replacements, special, splits_special_tokens, words })
    }

    pub fn encode(&mut self, text: &str, escaped: bool) -> Result<Vec<u32>> {
        let Self { stages, words, .. } = self;
        let matcher = Matcher { added: &self.added, escaped };
        let splits = self.splits_special_tokens;
        let mut tokens: Vec<Token> = Vec::with_capacity(text.len() / 4);
        // Some added tokens are found in the text as it is, and the others once it is normalized.
        for segment in SpecialSegmentIterator::new(text, &matcher, false, splits) {
            let (normalized, offset) = match segment {
                Segment::Text { text, input_offset } => {
                    (self.replacements.normalize(stages.get_normalizers(), text)?, input_offset)
                }
                Segment::SpecialToken(id) => {
                    tokens.push(id.into());
                    continue;
                }
            };
            for segment in SpecialSegmentIterator::new(&normalized, &matcher, true, splits) {
                match segment {
                    Segment::SpecialToken(id) => tokens.push(id.into()),
                    Segment::Text { text, input_offset } => {
                        let is_first = offset + input_offset == 0;
                        if escaped && text.contains(MARK) {
                            let start = tokens.len();
                            words.tokenize(stages, &without_marks(text), is_first, &mut tokens)?;
                            words.spell_out(&self.special, &mut tokens, start)?;
                        } else {
                            words.tokenize(stages, text, is_first, &mut tokens)?;
                        }
                    }
                }
            }
        }
        Ok(tokens.into_iter().map(Token::id).collect())
    }
}

impl Words {
    /// `piece` is normalized text between added tokens.
    fn tokenize(&mut self, stages: &Tokenizer, piece: &str, is_first: bool, tokens: &mut Vec<Token>) -> Result<()> {
        let piece = match stages.get_piece_normalizer() {
            Some(PieceNormalizer::Metaspace(metaspace)) => with_delimiters(metaspace, piece, is_first).into(),
            Some(PieceNormalizer::PrefixSpace(_)) if !piece.starts_with(' ') => format!(" {piece}").into(),
            _ => Cow::Borrowed(piece),
        };
        self.splitter.split(stages.get_pre_tokenizer(), &piece, |word| (self.model)(word, tokens))
    }

    /// Some models have the special tokens in their own vocabulary too, and so make them of plain text. This replaces
    /// each of those among the tokens from `start` on by the tokens of its characters.
    fn spell_out(&mut self, special: &HashMap<u32, String>, tokens: &mut Vec<Token>, start: usize) -> Result<()> {
        for token in tokens.split_off(start) {
            match special.get(&token.id()) {
                Some(spelling) => spelling.split_inclusive(|_| true).try_for_each(|part| (self.model)(part, tokens))?,
                None => tokens.push(token),
            }
        }
        Ok(())
    }
}

/// Finds the added tokens that no mark stands before.
struct Matcher<'a> {
    added: &'a AddedVocabulary,
    escaped: bool,
}

impl PatternMatcher for Matcher<'_> {
    fn extract_next(&self, text: &str, from: usize, normalized: bool, splits: bool) -> Option<((usize, usize), u32)> {
        let mut from = from;
        loop {
            let found @ ((start, _), _) = self.added.extract_next(text, from, normalized, splits)?;
            if !(self.escaped && text[..start].ends_with(MARK)) {
                return Some(found);
            }
            from = text.ceil_char_boundary(start + 1);
        }
    }
}

fn without_marks(text: &str) -> String {
    let mut parts = text.split(MARK);
    let mut plain = String::from(parts.next().unwrap_or_default());
    for part in parts {
        if part.starts_with(LITERAL) {
            plain.push(MARK);
        }
        plain.push_str(part.strip_prefix(LITERAL).unwrap_or(part));
    }
    plain
}

/// Writes SentencePiece's `▁` for the spaces, and before the first word where the settings ask for it.
fn with_delimiters(metaspace: &Metaspace, piece: &str, is_first: bool) -> String {
    let delimiter = metaspace.delimiter();
    let mut marked = String::with_capacity(piece.len() * 2);
    if metaspace.whitespace_match() == WhitespaceMatch::AnyUnicode {
        for word in piece.split_whitespace() {
            marked.push(delimiter);
            marked.push_str(word.strip_prefix(delimiter).unwrap_or(word));
        }
        return marked;
    }
    let prepends =
        metaspace.prepend() == PrependScheme::Always || metaspace.prepend() == PrependScheme::First && is_first;
    if prepends && !piece.starts_with([' ', delimiter]) {
        marked.push(delimiter);
    }
    marked.extend(piece.chars().map(|character| if character == ' ' { delimiter } else { character }));
    marked
}
