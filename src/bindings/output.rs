//! Conversions of results.

use super::{handles, host::host};
use crate::error::Result;
use crate::tensor::{Buffer, Tensor};
use js_sys::{Array, Object, Reflect};
use wasm_bindgen::JsValue;

pub trait Output: Sized {
    /// A tensor becomes a JS `Tensor` in the current scope.
    fn into_js(self) -> Result<JsValue>;

    /// Returns it as [`call`](super::call) describes.
    #[inline(never)]
    fn send(self, list: &Array) -> Result<i32> {
        list.set(0, self.into_js()?);
        Ok(0)
    }
}

impl Output for Tensor {
    fn into_js(self) -> Result<JsValue> {
        handles::make_room(1)?;
        Ok(handles::wrap(self))
    }

    #[inline(never)]
    fn send(self, _: &Array) -> Result<i32> {
        handles::make_room(1)?;
        Ok(handles::insert(self))
    }
}

/// All or none: a failure leaves no handle behind.
impl Output for Vec<Tensor> {
    fn into_js(self) -> Result<JsValue> {
        let mut made = Buffer::uninit(self.len())?;
        handles::make_room(self.len())?;
        for (handle, tensor) in made.iter_mut().zip(self) {
            *handle = handles::insert(tensor);
        }
        Ok(host().wrap_all(&made))
    }
}

impl Output for () {
    fn into_js(self) -> Result<JsValue> {
        Ok(JsValue::UNDEFINED)
    }
}

macro_rules! plain_outputs {
    ($($type:ty),*) => {$(
        impl Output for $type {
            fn into_js(self) -> Result<JsValue> {
                Ok(self.into())
            }
        }
    )*};
}

plain_outputs!(JsValue, bool, f64, String, &str);

/// A plain object. `keys` are separated by spaces.
pub fn object(keys: &str, values: &[JsValue]) -> JsValue {
    let object = Object::new();
    for (key, value) in keys.split(' ').zip(values) {
        // Setting a property of a new object cannot fail.
        Reflect::set(&object, &key.into(), value).ok();
    }
    object.into()
}
