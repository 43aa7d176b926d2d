//! Language models, for js/models. Errors are thrown without an operator's name, which the caller adds.

use super::files::{out_of_order, thrown};
use super::handles;
use super::models::{describe, finder, ids_in, read_json};
use super::pause::pause_after;
use crate::error::Result;
use crate::models::config::Config;
use crate::models::decoder::{self, Context, Settings};
use crate::tensor::Buffer;
use js_sys::{Array, Function};
use std::rc::Rc;
use wasm_bindgen::prelude::*;

/// Checked before the weights download.
#[wasm_bindgen]
pub struct DecoderSettings(Option<Settings>);

#[wasm_bindgen]
impl DecoderSettings {
    /// `values` are those of config.json or of a GGUF file, and `name` is what messages call them.
    #[wasm_bindgen(constructor)]
    pub fn new(name: &str, values: &JsValue, is_gguf: bool, context: Option<usize>) -> Result<Self, JsValue> {
        let read = || Settings::read(&mut Config::new(name, &read_json(name, values)?, describe)?, is_gguf, context);
        Ok(Self(Some(read().map_err(thrown)?)))
    }

    /// Whether the token table may serve as the output layer.
    #[wasm_bindgen(getter)]
    pub fn tied(&self) -> bool {
        self.0.as_ref().is_some_and(|settings| settings.tied)
    }

    /// Can be called once. `find(name)` gives a weight or `undefined`.
    pub fn build(&mut self, find: &Function) -> Result<Decoder, JsValue> {
        let built = self
            .0
            .take()
            .ok_or_else(out_of_order)
            .and_then(|settings| decoder::DecoderModel::new(settings, &finder(find)));
        Ok(Decoder(Rc::new(built.map_err(thrown)?)))
    }
}

#[wasm_bindgen]
pub struct Decoder(Rc<decoder::DecoderModel>);

#[wasm_bindgen]
impl Decoder {
    #[wasm_bindgen(getter)]
    pub fn vocabulary(&self) -> usize {
        self.0.settings.vocabulary
    }

    /// The most tokens that a context holds.
    #[wasm_bindgen(getter, js_name = maxTokens)]
    pub fn max_tokens(&self) -> usize {
        self.0.settings.context
    }

    /// An empty context. It keeps the weights alive.
    pub fn context(&self) -> Result<DecoderContext, JsValue> {
        Context::new(self.0.clone()).map(DecoderContext).map_err(thrown)
    }
}

/// The methods are those of [`Context`]. Each `list` is `[ids]`.
#[wasm_bindgen]
pub struct DecoderContext(pub(super) Context);

impl DecoderContext {
    #[inline(never)]
    fn ids(&self, list: &Array) -> Result<Buffer<u32>, JsValue> {
        ids_in(list, self.0.settings().vocabulary).map_err(thrown)
    }
}

#[wasm_bindgen]
impl DecoderContext {
    #[wasm_bindgen(getter)]
    pub fn length(&self) -> usize {
        self.0.tokens().len()
    }

    #[wasm_bindgen(getter)]
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub fn shared(&self, list: &Array) -> Result<usize, JsValue> {
        Ok(self.0.shared(&self.ids(list)?))
    }

    pub fn fork(&self, len: usize) -> Result<Self, JsValue> {
        self.0.fork(len).map(Self).map_err(thrown)
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    pub fn push(&mut self, list: &Array) -> Result<(), JsValue> {
        self.0.push(&self.ids(list)?).map_err(thrown)
    }

    pub fn replace(&mut self, list: &Array) -> Result<(), JsValue> {
        self.0.replace(&self.ids(list)?).map_err(thrown)
    }

    /// Works for about so long, and gives the logits once they are ready.
    pub fn advance(&mut self, milliseconds: f64) -> Result<JsValue, JsValue> {
        let logits = self.0.advance(&mut pause_after(milliseconds)).map_err(thrown)?;
        logits.map_or(Ok(JsValue::UNDEFINED), handles::wrap).map_err(thrown)
    }

    pub fn forward(&mut self, list: &Array) -> Result<JsValue, JsValue> {
        self.0.forward(&self.ids(list)?).and_then(handles::wrap).map_err(thrown)
    }
}
