//! Zip archives, for js/files/archive.ts, which holds the bytes and inflates them.

use super::checksum::each_block;
use super::data::copy_in;
use super::files::{numbers, thrown};
use super::object;
use crate::error::Result;
use crate::formats::zip::{self, Crc, Member};
use js_sys::{Array, Uint8Array};
use wasm_bindgen::prelude::*;

#[inline(never)]
fn parse(bytes: &Uint8Array, parser: &dyn Fn(&[u8]) -> Result<JsValue>) -> Result<JsValue, JsValue> {
    copy_in(bytes).and_then(|bytes| parser(&bytes)).map_err(thrown)
}

/// `[start, end]`
#[wasm_bindgen(js_name = zipDirectory)]
pub fn zip_directory(tail: &Uint8Array, size: f64) -> Result<JsValue, JsValue> {
    parse(tail, &|tail| zip::find_directory(tail, size as u64).map(|at| numbers(&mut [at.start, at.end].into_iter())))
}

/// A list of objects with the fields of a [`Member`].
#[wasm_bindgen(js_name = zipMembers)]
pub fn zip_members(directory: &Uint8Array, start: f64) -> Result<JsValue, JsValue> {
    parse(directory, &|directory| {
        let list = Array::new();
        for &Member { name, offset, stored_bytes, bytes, is_deflated, crc } in &zip::members(directory, start as u64)? {
            let values = [offset, stored_bytes, bytes, crc.into()].map(|value| JsValue::from(value as f64));
            let [offset, stored_bytes, bytes, crc] = values;
            let values = [name.into(), is_deflated.into(), offset, stored_bytes, bytes, crc];
            list.push(&object("name isDeflated offset storedBytes bytes crc", &values));
        }
        Ok(list.into())
    })
}

#[wasm_bindgen(js_name = zipHeaderLength)]
pub fn zip_header_length(start: &Uint8Array) -> Result<JsValue, JsValue> {
    parse(start, &|start| zip::local_header_len(start).map(|len| (len as f64).into()))
}

#[wasm_bindgen]
pub fn crc32(mut crc: u32, bytes: &Uint8Array) -> u32 {
    static TABLES: std::sync::LazyLock<Box<Crc>> = std::sync::LazyLock::new(Box::default);
    each_block(bytes, &mut |block| crc = TABLES.extend(crc, block));
    crc
}
