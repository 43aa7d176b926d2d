//! Says which tokens may come next in a reply that follows a JSON Schema or calls tools. llguidance does the matching.

mod calls;
mod reply;
mod schema;
mod vocabulary;

use anyhow::Context;
use std::rc::Rc;
use tensorlet_heap as _;
use wasm_bindgen::prelude::*;

fn refusal(error: anyhow::Error) -> JsError {
    JsError::new(format!("{error:#}").trim_end_matches("\n<non-verbose/>"))
}

/// A model's tokens, indexed once for all its replies.
#[wasm_bindgen]
pub struct Vocabulary(Rc<vocabulary::Vocabulary>);

#[wasm_bindgen]
impl Vocabulary {
    /// Token `i` is `bytes[ends[i - 1]..ends[i]]`. `size` is the number of the model's logits.
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: &[u8], ends: &[u32], special: &[u8], endings: &[u32], size: usize) -> Result<Self, JsError> {
        Ok(Self(Rc::new(vocabulary::Vocabulary::new(bytes, ends, special, endings, size).map_err(refusal)?)))
    }

    /// Takes a [`reply::Rules`] as JSON.
    pub fn reply(&self, rules: &str) -> Result<Reply, JsError> {
        let rules = serde_json::from_str(rules).context("a schema is nested too deeply").map_err(refusal)?;
        reply::Reply::new(self.0.clone(), rules).map(Reply).map_err(refusal)
    }
}

#[wasm_bindgen]
pub struct Reply(reply::Reply);

#[wasm_bindgen]
impl Reply {
    /// A bit for each token that may come next, or nothing if all may.
    pub fn mask(&mut self) -> Result<Option<Vec<u32>>, JsError> {
        let mask = self.0.mask().context("the schema allows no next token, or is too complex").map_err(refusal)?;
        Ok(mask.map(|mask| mask.as_slice().to_vec()))
    }

    /// Takes the next token, and gives the bytes that are now known to be the answer's and no call's.
    pub fn push(&mut self, token: u32) -> Result<Vec<u8>, JsError> {
        self.0.push(token).map_err(refusal)
    }

    /// Like `push`, for the start of the reply that the prompt holds already.
    pub fn resume(&mut self, start: &str) -> Result<Vec<u8>, JsError> {
        self.0.push_bytes(start.as_bytes()).context("the last message cannot be continued").map_err(refusal)
    }

    /// Whether nothing but an ending token can follow.
    #[wasm_bindgen(js_name = isComplete)]
    pub fn is_complete(&self) -> bool {
        self.0.is_complete()
    }

    /// The answer's bytes that were held back.
    pub fn rest(&mut self) -> Result<Vec<u8>, JsError> {
        self.0.rest().map_err(refusal)
    }

    /// The name and the arguments' JSON of each call, in one list. It is empty unless the calls are whole.
    pub fn calls(&mut self) -> Result<Vec<String>, JsError> {
        self.0.calls().map_err(refusal)
    }
}
