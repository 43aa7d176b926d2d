//! The networks behind js/models. That code checks a model's settings, so the lists here are in a fixed order.

use super::{Arg, Indices, Value, exception, handles};
use crate::error::{Error, Result, error};
use crate::models::bert::{self, Bert, Pass};
use crate::models::llama::{self, Llama, Rope};
use crate::models::pooling::{Mode, Pooling};
use crate::models::sampling::Sampler;
use crate::models::token_ids;
use crate::nn::Activation::{Gelu, GeluTanh, Relu, Silu};
use crate::tensor::{Buffer, DType, Tensor};
use js_sys::{Array, Function};
use wasm_bindgen::prelude::*;

/// Thrown without an operator's name, which the caller adds.
fn thrown(error: Error) -> JsValue {
    exception("", &error)
}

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
        let values = Value::at(&list, 0, "the settings").fields(keys)?;
        Ok(Self { values: values.unwrap_or_default(), keys: keys.split(' '), index: 0 })
    }

    #[inline(never)]
    fn value(&mut self) -> Value<'_> {
        self.index += 1;
        Value::at(&self.values, self.index - 1, self.keys.next().unwrap_or_default())
    }

    #[inline(never)]
    fn next<T: Arg>(&mut self) -> Result<T> {
        T::read(&self.value())
    }
}

/// `find(role, layer)` gives `[name, tensor]`, as [`crate::models::Find`] describes.
fn finder(find: &Function) -> impl Fn(&str, usize) -> Result<(String, Option<Tensor>)> {
    |role, layer| {
        let found = find.call2(&JsValue::NULL, &role.into(), &(layer as f64).into());
        let found: Array = found.map_err(|_| error!(Internal, "looking for {role} failed"))?.unchecked_into();
        Ok((Arg::at(&found, 0, "a name")?, Arg::at(&found, 1, "a weight")?))
    }
}

/// The first element of `list`.
fn ids_in(list: &Array, vocabulary: usize) -> Result<Buffer<u32>> {
    token_ids(&Indices::at(list, 0, "ids")?.0, vocabulary)
}

impl Arg for Mode {
    fn read(value: &Value) -> Result<Self> {
        Ok(Self::ALL[value.choice(&Self::NAMES)?])
    }
}

#[wasm_bindgen]
pub struct Encoder {
    bert: Bert,
    pooling: Pooling,
    batch: Option<Pass>,
}

impl Encoder {
    fn build(settings: &JsValue, find: &Function) -> Result<Self> {
        let keys =
            "vocabulary size innerSize layers heads positions tokenTypes eps padding activation pooling normalized";
        let mut fields = Fields::of(settings, keys)?;
        let settings = bert::Settings {
            vocabulary: fields.next()?,
            size: fields.next()?,
            inner_size: fields.next()?,
            layers: fields.next()?,
            heads: fields.next()?,
            positions: fields.next()?,
            token_types: fields.next()?,
            eps: fields.next()?,
            padding: fields.next()?,
            activation: [Gelu, GeluTanh, Relu, Silu][fields.value().choice(&["gelu", "geluTanh", "relu", "silu"])?],
        };
        Ok(Self {
            pooling: Pooling { modes: fields.next()?, normalized: fields.next()? },
            bert: Bert::new(settings, &finder(find))?,
            batch: None,
        })
    }

    fn pass(&self, list: &Array) -> Result<Pass> {
        let ids = ids_in(list, self.bert.settings.vocabulary)?;
        let lengths = match Option::<Indices>::at(list, 1, "lengths")? {
            Some(lengths) => Buffer::from_slice(lengths.dense_as(DType::U32)?.values()),
            None => Buffer::from_slice(&[ids.len() as u32]),
        };
        self.bert.start(&ids, lengths?)
    }
}

#[wasm_bindgen]
impl Encoder {
    #[wasm_bindgen(constructor)]
    pub fn new(settings: &JsValue, find: &Function) -> Result<Self, JsValue> {
        Self::build(settings, find).map_err(thrown)
    }

    /// Takes `[ids]`, and gives the last hidden state.
    pub fn forward(&self, list: &Array) -> Result<JsValue, JsValue> {
        let hidden = self.pass(list).and_then(|mut pass| {
            while !self.bert.step(&mut pass)? {}
            handles::wrap(pass.hidden)
        });
        hidden.map_err(thrown)
    }

    /// Begins a batch, given `[ids, lengths]`.
    pub fn start(&mut self, list: &Array) -> Result<(), JsValue> {
        self.batch = Some(self.pass(list).map_err(thrown)?);
        Ok(())
    }

    /// Gives the batch's embeddings once they are ready, and until then `undefined`.
    pub fn step(&mut self) -> Result<JsValue, JsValue> {
        if let Some(mut pass) = self.batch.take() {
            if self.bert.step(&mut pass).map_err(thrown)? {
                return self.pooling.apply(&pass).and_then(handles::wrap).map_err(thrown);
            }
            self.batch = Some(pass);
        }
        Ok(JsValue::UNDEFINED)
    }
}

#[wasm_bindgen]
pub struct Decoder {
    llama: Llama,
    sampler: Option<Sampler>,
}

impl Decoder {
    fn build(settings: &JsValue, find: &Function) -> Result<Self> {
        let keys = "vocabulary size innerSize layers heads keyHeads headSize context eps headNorms \
                    theta interleaved factor trained low high";
        let mut fields = Fields::of(settings, keys)?;
        let settings = llama::Settings {
            vocabulary: fields.next()?,
            size: fields.next()?,
            inner_size: fields.next()?,
            layers: fields.next()?,
            heads: fields.next()?,
            key_heads: fields.next()?,
            head_size: fields.next()?,
            context: fields.next()?,
            eps: fields.next()?,
            head_norms: fields.next()?,
            rope: Rope {
                theta: fields.next()?,
                interleaved: fields.next()?,
                factor: fields.next()?,
                trained: fields.next()?,
                low: fields.next()?,
                high: fields.next()?,
            },
        };
        Ok(Self { llama: Llama::new(settings, &finder(find))?, sampler: None })
    }

    fn begin(&mut self, list: &Array, sampling: &JsValue) -> Result<()> {
        let mut fields = Fields::of(sampling, "temperature topK topP minP repetitionPenalty seed")?;
        self.sampler = Some(Sampler {
            temperature: fields.next::<f64>()? as f32,
            top_k: fields.next()?,
            top_p: fields.next::<f64>()? as f32,
            min_p: fields.next::<f64>()? as f32,
            repetition_penalty: fields.next::<f64>()? as f32,
            random: fastrand::Rng::with_seed(fields.next::<i64>()? as u64),
        });
        self.llama.replace(&ids_in(list, self.llama.settings.vocabulary)?)
    }

    fn next_token(&mut self) -> Result<Option<u32>> {
        let (Some(logits), Some(sampler)) = (self.llama.step()?, &mut self.sampler) else {
            return Ok(None);
        };
        let token = sampler.sample(logits, self.llama.tokens())?;
        self.llama.push(&[token])?;
        Ok(Some(token))
    }
}

#[wasm_bindgen]
impl Decoder {
    #[wasm_bindgen(constructor)]
    pub fn new(settings: &JsValue, find: &Function) -> Result<Self, JsValue> {
        Self::build(settings, find).map_err(thrown)
    }

    /// Appends `[ids]` to the context, and gives the logits after them.
    pub fn forward(&mut self, list: &Array) -> Result<JsValue, JsValue> {
        let ids = ids_in(list, self.llama.settings.vocabulary);
        ids.and_then(|ids| handles::wrap(self.llama.forward(&ids)?)).map_err(thrown)
    }

    pub fn reset(&mut self) {
        self.llama.truncate(0);
    }

    /// Begins a reply to the prompt `[ids]`.
    pub fn start(&mut self, list: &Array, sampling: &JsValue) -> Result<(), JsValue> {
        self.begin(list, sampling).map_err(thrown)
    }

    /// Gives the reply's next token if this step reached it.
    pub fn step(&mut self) -> Result<Option<u32>, JsValue> {
        self.next_token().map_err(thrown)
    }
}
