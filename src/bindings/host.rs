//! What Rust asks of JavaScript (js/host.ts). Whatever touches a user's object can throw, and is caught.

use crate::error::{Error, error};
use js_sys::{Array, Uint8Array};
use std::cell::OnceCell;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "object")]
    pub type Host;

    #[wasm_bindgen(method, js_name = kindAt)]
    pub fn kind_at(this: &Host, list: &Array, index: u32) -> i32;

    #[wasm_bindgen(method, js_name = numberAt)]
    pub fn number_at(this: &Host, list: &Array, index: u32) -> f64;

    #[wasm_bindgen(method, js_name = dtypeAt)]
    pub fn dtype_at(this: &Host, list: &Array, index: u32) -> i32;

    #[wasm_bindgen(method)]
    pub fn describe(this: &Host, value: &JsValue) -> String;

    /// `known` is separated by spaces.
    #[wasm_bindgen(method, js_name = unknownOption)]
    pub fn unknown_option(this: &Host, key: &str, known: &str) -> String;

    #[wasm_bindgen(method, js_name = appendItems)]
    pub fn append_items(this: &Host, list: &Array, index: u32) -> f64;

    #[wasm_bindgen(method, catch)]
    pub fn fields(this: &Host, value: &JsValue, keys: &str) -> Result<Option<Array>, JsValue>;

    #[wasm_bindgen(method, js_name = dtypeOf)]
    pub fn dtype_of(this: &Host, value: &JsValue) -> Option<String>;

    #[wasm_bindgen(method, catch, js_name = bytesOf)]
    pub fn bytes_of(this: &Host, value: &JsValue) -> Result<Option<Uint8Array>, JsValue>;

    #[wasm_bindgen(method, catch)]
    pub fn flatten(this: &Host, value: &JsValue) -> Result<Option<Array>, JsValue>;

    #[wasm_bindgen(method, catch, js_name = copyOut)]
    pub fn copy_out(this: &Host, dtype: u32, bytes: &[u8]) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch)]
    pub fn nest(this: &Host, values: &JsValue, shape: &[usize], booleans: bool) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method)]
    pub fn wrap(this: &Host, handle: i32) -> JsValue;

    #[wasm_bindgen(method)]
    pub fn error(this: &Host, code: &str, op: &str, message: &str) -> JsValue;
}

thread_local! {
    static HOST: OnceCell<&'static Host> = const { OnceCell::new() };
}

pub(super) fn install(host: Host) {
    HOST.with(|slot| slot.set(Box::leak(Box::new(host))).ok());
}

pub fn host() -> &'static Host {
    HOST.with(|slot| *slot.get().expect("init() connects the host"))
}

/// JavaScript could not allocate the copy that it was to be given.
pub fn js_out_of_memory(bytes: usize) -> Error {
    error!(Memory, "JavaScript cannot allocate {bytes} bytes for the result; read a slice at a time")
}
