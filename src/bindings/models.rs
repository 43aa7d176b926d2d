//! What the bindings of the models share.

use super::host::host;
use super::{Arg, Indices};
use crate::error::{Result, error};
use crate::models::config::Json;
use crate::models::token_ids;
use crate::tensor::{Buffer, Tensor};
use js_sys::{Array, Function};
use wasm_bindgen::prelude::*;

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
