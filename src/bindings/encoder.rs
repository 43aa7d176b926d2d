//! Embedders, rerankers and classifiers, for js/models. Errors are thrown without an operator's name, which the caller adds.

use super::files::{out_of_order, thrown};
use super::models::{describe, finder, ids_in, read_json};
use super::pause::pause_after;
use super::{Arg, Indices, handles};
use crate::error::Result;
use crate::graph::{Program, Run, Step};
use crate::models::config::{Config, Json};
use crate::models::encoder::{self, Bert, EncoderOutput, Head, Module, Texts};
use crate::tensor::{DType, Tensor};
use js_sys::{Array, Function};
use std::rc::Rc;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct Encoder {
    bert: Bert,
    head: Head,
    program: Option<Rc<Program>>,
    batch: Option<Run>,
}

fn read_modules(list: &JsValue, gives_scores: bool) -> Result<Vec<Module>> {
    let Json::List(list) = read_json("a module's config.json", list)? else { return Err(out_of_order()) };
    let mut modules = Vec::new();
    for entry in &list {
        let Json::List(entry) = entry else { continue };
        let [Json::Text(class), Json::Text(folder), settings] = &entry[..] else { continue };
        let config = Config::new(&format!("{folder}/config.json"), settings, describe)?;
        modules.push(Module::new(class, folder, &config, gives_scores && modules.len() + 1 == list.len())?);
    }
    Ok(modules)
}

impl Encoder {
    fn read(config: &JsValue, modules: &JsValue, labels: usize) -> Result<Self> {
        let bert = Bert::new(&Config::new("config.json", &read_json("config.json", config)?, describe)?)?;
        let modules = read_modules(modules, labels > 0)?;
        let head = if modules.is_empty() { Head::Classifier { labels } } else { Head::Modules(modules) };
        Ok(Self { bert, head, program: None, batch: None })
    }

    /// `list` is `[ids, tokenTypes, lengths]`, or `[ids]` for one text.
    fn begin(&self, list: &Array, prompt_length: u32, output: EncoderOutput) -> Result<Run> {
        let ids = &ids_in(list, self.bert.vocabulary)?;
        let given =
            |place| Option::<Indices>::at(list, place, "a batch")?.map(|list| list.dense_as(DType::U32)).transpose();
        let token_types = given(1)?.map_or_else(|| Tensor::zeros(DType::U32, &[ids.len()]), Ok)?;
        let (lengths, whole) = (given(2)?, [ids.len() as u32]);
        let texts = Texts { ids, token_types, lengths: lengths.as_ref().map_or(&whole, Tensor::values), prompt_length };
        encoder::start(&self.bert, self.program.clone().ok_or_else(out_of_order)?, texts, output)
    }
}

/// The run's one output, or `undefined` if it has paused.
fn advance(run: &mut Run, pause: &mut dyn FnMut(&Step) -> bool) -> Result<JsValue> {
    let outputs = run.advance(pause)?;
    outputs.and_then(|outputs| outputs[0].as_tensor().cloned()).map_or(Ok(JsValue::UNDEFINED), handles::wrap)
}

#[wasm_bindgen]
impl Encoder {
    /// Checks the settings, before the weights download. `modules` lists the class, folder and settings of each. With
    /// none, the network ends in a classifier. An embedder has no `labels`.
    #[wasm_bindgen(constructor)]
    pub fn new(config: &JsValue, modules: &JsValue, labels: usize) -> Result<Self, JsValue> {
        Self::read(config, modules, labels).map_err(thrown)
    }

    /// How many tokens of a text have a position.
    #[wasm_bindgen(getter, js_name = maxTokens)]
    pub fn max_tokens(&self) -> u32 {
        self.bert.max_tokens()
    }

    /// `find(name)` gives a weight or `undefined`. Gives the length of a text's result.
    pub fn build(&mut self, find: &Function) -> Result<usize, JsValue> {
        let (program, size) = encoder::build(&self.bert, &self.head, &finder(find)).map_err(thrown)?;
        self.program = Some(program);
        Ok(size)
    }

    /// Takes `[ids]`, and gives the last hidden state.
    pub fn forward(&self, list: &Array) -> Result<JsValue, JsValue> {
        self.begin(list, 0, EncoderOutput::HiddenStates)
            .and_then(|mut run| advance(&mut run, &mut |_| false))
            .map_err(thrown)
    }

    /// Begins a batch, given `[ids, tokenTypes, lengths]`.
    pub fn start(&mut self, list: &Array, prompt_length: u32) -> Result<(), JsValue> {
        self.batch = Some(self.begin(list, prompt_length, EncoderOutput::Head).map_err(thrown)?);
        Ok(())
    }

    /// Works for about so long, and gives a row for each text of the batch once they are ready.
    pub fn advance(&mut self, milliseconds: f64) -> Result<JsValue, JsValue> {
        let mut run = self.batch.take().ok_or_else(out_of_order).map_err(thrown)?;
        let rows = advance(&mut run, &mut pause_after(milliseconds)).map_err(thrown)?;
        self.batch = rows.is_undefined().then_some(run);
        Ok(rows)
    }
}
