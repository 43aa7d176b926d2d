//! Choosing a reply's tokens, for js/models.

use super::decoder::DecoderContext;
use super::files::thrown;
use super::models::Fields;
use super::pause::pause_after;
use crate::error::Result;
use crate::models::sampling;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct Sampler(sampling::Sampler);

fn read(options: &JsValue) -> Result<sampling::Sampler> {
    let mut fields = Fields::of(options, "temperature topK topP minP repetitionPenalty seed")?;
    Ok(sampling::Sampler {
        temperature: fields.next::<f64>()? as f32,
        top_k: fields.next()?,
        top_p: fields.next::<f64>()? as f32,
        min_p: fields.next::<f64>()? as f32,
        repetition_penalty: fields.next::<f64>()? as f32,
        random: fastrand::Rng::with_seed(fields.next::<i64>()? as u64),
    })
}

#[wasm_bindgen]
impl Sampler {
    #[wasm_bindgen(constructor)]
    pub fn new(options: &JsValue) -> Result<Self, JsValue> {
        read(options).map(Self).map_err(thrown)
    }

    /// Works for about so long. If that reaches the next token, it is added to the context and given.
    pub fn next(&mut self, context: &mut DecoderContext, milliseconds: f64) -> Result<Option<u32>, JsValue> {
        let Some(logits) = context.0.advance(&mut pause_after(milliseconds)).map_err(thrown)? else {
            return Ok(None);
        };
        let token = self.0.sample(logits, context.0.tokens()).map_err(thrown)?;
        context.0.push(&[token]).map_err(thrown)?;
        Ok(Some(token))
    }
}
