//! Turns a chat into the text of a prompt, with the model's Jinja template, as transformers does.

mod chat;
mod jinja;
mod json;
mod methods;
mod tools;

use chat::{Chat, Renderer};
use serde_json::json;
use tensorlet_heap as _;
use wasm_bindgen::prelude::*;

fn refusal(error: minijinja::Error) -> JsError {
    let what = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    JsError::new(&error.line().map_or_else(|| what.clone(), |line| format!("{what} (line {line})")))
}

/// Fails if a template cannot be parsed.
#[wasm_bindgen]
pub fn check(source: &str) -> Result<(), JsError> {
    jinja::compile(source, 0.0).map(drop).map_err(refusal)
}

/// Takes a [`Chat`] as JSON. Gives, as JSON, the prompt's `text`, and with tools the `syntax` of their calls.
#[wasm_bindgen]
pub fn render(source: &str, chat: &str) -> Result<String, JsError> {
    let chat: Chat = serde_json::from_str(chat)?;
    let renderer = Renderer::new(source, &chat).map_err(refusal)?;
    let (text, syntax) = tools::render(&renderer, &chat).map_err(refusal)?;
    Ok(json!({ "text": text, "syntax": syntax }).to_string())
}
