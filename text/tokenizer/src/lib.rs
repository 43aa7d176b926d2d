//! Text to token ids and back, for js/models/tokenizer.ts.
//!
//! The stages come from the `tokenizers` crate. They are put together here, and not by its own loader, so that a
//! vocabulary is never held as a JSON tree, a chat can mark text that must stay text, and the models can be ones that
//! load quickly.
//!
//! A loop over a whole vocabulary is `#[inline(never)]`. Engines optimize the function that has a hot loop, and would
//! spend that effort on all of the loader.
mod bpe;
mod maps;
mod merger;
mod model;
mod normalizer;
mod pipeline;
mod queue;
mod sentence_piece;
mod tables;
mod unicode;
mod unigram;
mod vocabulary;
mod words;

use maps::Ids;
use pipeline::Pipeline;
use tables::{Tables, unpack};
use tensorlet_heap as _;
use wasm_bindgen::prelude::*;

/// Stands for the first text in a frame, and the number below it for the second.
const FIRST_TEXT: i32 = -1;

fn refusal(error: tokenizers::Error) -> JsError {
    JsError::new(&error.to_string())
}

#[wasm_bindgen]
pub struct Tokenizer(Pipeline);

#[wasm_bindgen]
impl Tokenizer {
    /// `settings` is a tokenizer.json without its model's `vocab` and `merges`. `tokens` and `merges` come as `unpack`
    /// takes them. `ids` has one for each token, and any `scores` are by id.
    #[wasm_bindgen(constructor)]
    pub fn new(
        settings: &str,
        tokens: String,
        token_lengths: &[u32],
        ids: &[u32],
        scores: Vec<f64>,
        merges: &str,
        merge_lengths: &[u32],
    ) -> Result<Self, JsError> {
        // Leaking is safe: a wasm instance holds one tokenizer, and is dropped with it.
        let ids = Ids::new(unpack(tokens.leak(), token_lengths), ids);
        let tables = Tables { ids, scores, merges: (merges, merge_lengths) };
        Pipeline::new(settings, tables).map(Self).map_err(refusal)
    }

    /// The tokens of a text, without its frame. In an `escaped` text, marks keep added tokens from being matched.
    pub fn encode(&mut self, text: &str, escaped: bool) -> Result<Vec<u32>, JsError> {
        self.0.encode(text, escaped).map_err(refusal)
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String, JsError> {
        self.0.vocabulary.decode(ids, self.0.stages.get_decoder()).map_err(refusal)
    }

    /// What the post-processor makes of one text or a pair: an id and a type id for each part in turn.
    pub fn frame(&self, pair: bool) -> Vec<i32> {
        let processor = self.0.stages.get_post_processor();
        let template = if pair { processor.pair() } else { processor.single() };
        let mut parts = Vec::new();
        let texts = [Some(template.a_type_id), template.b_type_id, None];
        for (index, tokens) in [&template.prefix, &template.infix, &template.suffix].into_iter().enumerate() {
            parts.extend(tokens.iter().flat_map(|&(token, type_id)| [token.id() as i32, type_id.into()]));
            if let Some(type_id) = texts[index] {
                parts.extend([FIRST_TEXT - index as i32, type_id.into()]);
            }
        }
        parts
    }

    /// The highest id, plus one.
    pub fn size(&self) -> usize {
        self.0.vocabulary.len()
    }

    #[wasm_bindgen(js_name = idOf)]
    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.0.vocabulary.id_of(token)
    }

    /// The id of each of the settings' `added_tokens`, or -1 for an empty one.
    #[wasm_bindgen(js_name = addedIds)]
    pub fn added_ids(&self) -> Vec<i32> {
        self.0.added_ids.iter().map(|id| id.map_or(-1, |id| id as i32)).collect()
    }

    /// For each id in turn, the number of its bytes as four bytes, low first, and then those bytes.
    #[wasm_bindgen(js_name = tokenBytes)]
    pub fn token_bytes(&self) -> Result<Vec<u8>, JsError> {
        let mut all = Vec::new();
        for id in 0..self.size() as u32 {
            let bytes = self.0.vocabulary.bytes(id, self.0.stages.get_decoder()).map_err(refusal)?;
            all.extend((bytes.len() as u32).to_le_bytes());
            all.extend(bytes);
        }
        Ok(all)
    }
}
