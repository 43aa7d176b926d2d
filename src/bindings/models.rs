//! What the bindings of the models share.

use super::files::thrown;
use super::host::host;
use super::{Arg, Indices, Value, handles};
use crate::error::{Result, error};
use crate::models::bert::{self, Bert, Pass};
use crate::models::config::Json;
use crate::models::pooling::{Mode, Pooling};
use crate::models::token_ids;
use crate::nn::Activation::{Gelu, GeluTanh, Relu, Silu};
use crate::tensor::{Buffer, DType, Tensor};
use js_sys::{Array, Function};
use wasm_bindgen::prelude::*;

/// The properties of an object, read in turn.
pub struct Fields {
    values: Array,
    keys: std::str::Split<'static, char>,
    index: u32,
}

impl Fields {
    #[inline(never)]
    pub fn of(object: &JsValue, keys: &'static str) -> Result<Self> {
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
    pub fn next<T: Arg>(&mut self) -> Result<T> {
        T::read(&self.value())
    }
}

/// `find(role, layer)` gives `[name, tensor]`, as [`crate::models::layers::Find`] describes.
fn role_finder(find: &Function) -> impl Fn(&str, usize) -> Result<(String, Option<Tensor>)> {
    |role, layer| {
        let found = find.call2(&JsValue::NULL, &role.into(), &(layer as f64).into());
        let found: Array = found.map_err(|_| error!(Internal, "looking for {role} failed"))?.unchecked_into();
        Ok((Arg::at(&found, 0, "a name")?, Arg::at(&found, 1, "a weight")?))
    }
}

/// The settings in `values`. `name` is what messages call them.
pub fn read_json(name: &str, values: &JsValue) -> Result<Json> {
    let json = serde_wasm_bindgen::from_value(values.clone());
    json.map_err(|cause| error!(Format, "{name} cannot be read: {}", host().describe(&cause.into())))
}

/// A [`crate::models::config::Describe`].
pub fn describe(value: &Json) -> String {
    host().describe(&match value {
        Json::Null => JsValue::NULL,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => (*number).into(),
        Json::Text(text) => text.into(),
        Json::List(_) => return "a list".into(),
        Json::Object(..) => return "an object".into(),
    })
}

/// A [`crate::models::builder::Find`] that asks JavaScript, which gives a tensor or `undefined`.
pub fn finder(find: &Function) -> impl Fn(&str) -> Result<Option<Tensor>> {
    |name| {
        let found = find.call1(&JsValue::NULL, &name.into());
        Arg::at(&Array::of1(&found.map_err(|_| error!(Internal, "looking for {name} failed"))?), 0, "a weight")
    }
}

/// The first element of `list`.
pub fn ids_in(list: &Array, vocabulary: usize) -> Result<Buffer<u32>> {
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
            bert: Bert::new(settings, &role_finder(find))?,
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
