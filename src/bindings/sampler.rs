//! Choosing a reply's tokens, for js/models. Nothing is kept between tokens, so an abandoned reply leaves nothing here.

use super::data::Data;
use super::decoder::DecoderContext;
use super::files::thrown;
use super::pause::pause_after;
use super::{Arg, RawArg};
use crate::error::Result;
use crate::models::decoder::Context;
use crate::models::sampling::{Sampler, log_probabilities};
use crate::ops::sort::top_k;
use crate::tensor::Tensor;
use js_sys::Array;
use wasm_bindgen::prelude::*;

/// The properties of `Sampling` in js/models/generation.ts.
const KEYS: &str =
    "temperature topK topP minP repetitionPenalty penaltyWindow seed drawn biasedIds biases mask alternatives";

/// The properties of an object, read in turn.
struct Fields {
    values: Array,
    keys: std::str::Split<'static, char>,
    index: u32,
}

impl Fields {
    #[inline(never)]
    fn of(object: &JsValue, keys: &'static str) -> Result<Self> {
        let list = Array::of1(object);
        let values = RawArg::at(&list, 0, "the settings").fields(keys)?;
        Ok(Self { values: values.unwrap_or_default(), keys: keys.split(' '), index: 0 })
    }

    #[inline(never)]
    fn value(&mut self) -> RawArg<'_> {
        self.index += 1;
        RawArg::at(&self.values, self.index - 1, self.keys.next().unwrap_or_default())
    }

    #[inline(never)]
    fn next<T: Arg>(&mut self) -> Result<T> {
        T::read(&self.value())
    }

    /// A TypedArray, with its own dtype.
    #[inline(never)]
    fn array(&mut self) -> Result<Tensor> {
        self.next::<Data>()?.into_tensor(None)
    }
}

fn choose(logits: Tensor, context: &mut Context, sampling: &JsValue) -> Result<Array> {
    let mut fields = Fields::of(sampling, KEYS)?;
    let mut sampler = Sampler {
        temperature: fields.next::<f64>()? as f32,
        top_k: fields.next()?,
        top_p: fields.next::<f64>()? as f32,
        min_p: fields.next::<f64>()? as f32,
        repetition_penalty: fields.next::<f64>()? as f32,
        penalty_window: fields.next()?,
        random: fastrand::Rng::with_seed(fields.next::<i64>()? as u64),
    };
    sampler.skip(fields.next()?);
    let (biased_ids, biases, mask) = (fields.array()?, fields.array()?, fields.array()?);
    let alternatives: Option<usize> = fields.next()?;
    let scores = alternatives.map(|_| log_probabilities(&logits)).transpose()?;
    let token = sampler.sample(logits, context.tokens(), (biased_ids.values(), biases.values()), mask.values())?;
    context.push(&[token])?;

    let choice = Array::of1(&token.into());
    if let (Some(scores), Some(count)) = (scores, alternatives) {
        choice.push(&scores.values::<f32>()[token as usize].into());
        let [likeliest, ids] = top_k(&scores, count.min(scores.numel()), 0, true)?;
        for (&id, &score) in ids.values::<i64>().iter().zip(likeliest.values::<f32>()) {
            choice.push(&(id as u32).into());
            choice.push(&score.into());
        }
    }
    Ok(choice)
}

/// Works for about so long. If that reaches the next token, it is added to the context and given as `[id]`. With
/// `alternatives`, its log-probability follows, and then the id and log-probability of each of the likeliest tokens.
#[wasm_bindgen(js_name = nextToken)]
pub fn next_token(
    context: &mut DecoderContext,
    milliseconds: f64,
    sampling: &JsValue,
) -> Result<Option<Array>, JsValue> {
    let logits = context.0.advance(&mut pause_after(milliseconds)).map_err(thrown)?;
    logits.map(|logits| choose(logits, &mut context.0, sampling)).transpose().map_err(thrown)
}
