//! Conversions of results.

use super::handles;
use super::views::Base;
use crate::error::Result;
use crate::tensor::Tensor;
use js_sys::{Array, Object, Reflect};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use wasm_bindgen::prelude::*;

pub trait Output {
    /// Returns it as [`call`](super::call) describes.
    fn send(self, list: &Array) -> Result<i32>;
}

impl Output for Tensor {
    #[inline(never)]
    fn send(self, _: &Array) -> Result<i32> {
        handles::reserve_handles(1)?;
        Ok(handles::insert(self))
    }
}

/// The tensors that a call has returned and JavaScript has yet to claim, and what they are views of.
type Unclaimed = (std::vec::IntoIter<Tensor>, Option<Rc<Base>>);

thread_local! {
    // Never dropped: registering a destructor would link a second allocator into threaded builds.
    static UNCLAIMED: RefCell<ManuallyDrop<Option<Unclaimed>>> = const { RefCell::new(ManuallyDrop::new(None)) };
    static NUMBER: Cell<f64> = const { Cell::new(0.0) };
}

impl Output for Vec<Tensor> {
    fn send(self, _: &Array) -> Result<i32> {
        offer(self, None)
    }
}

/// Returns tensors for JavaScript to [`claim`]. All or none: a failure leaves no handle behind.
#[inline(never)]
pub(super) fn offer(tensors: Vec<Tensor>, base: Option<Rc<Base>>) -> Result<i32> {
    let count = tensors.len();
    handles::reserve_handles(count)?;
    UNCLAIMED.with_borrow_mut(|unclaimed| **unclaimed = (count > 0).then(|| (tensors.into_iter(), base)));
    Ok(-5 - count as i32)
}

/// The handle of the next of the tensors that a call has just returned.
#[wasm_bindgen]
pub fn claim() -> i32 {
    UNCLAIMED.with_borrow_mut(|unclaimed| {
        let next = unclaimed.as_mut().and_then(|(rest, base)| Some((rest.next()?, base.clone())));
        unclaimed.take_if(|(rest, _)| rest.len() == 0);
        next.map_or(0, |(tensor, base)| handles::insert_view(tensor, base))
    })
}

impl Output for f64 {
    fn send(self, _: &Array) -> Result<i32> {
        NUMBER.set(self);
        Ok(-2)
    }
}

/// The number that a call has just returned. Fetching it is quicker than storing it in the list.
#[wasm_bindgen]
pub fn number() -> f64 {
    NUMBER.get()
}

impl Output for bool {
    fn send(self, _: &Array) -> Result<i32> {
        Ok(-3 - i32::from(self))
    }
}

/// One of two kinds of result.
pub enum Either<A, B> {
    First(A),
    Second(B),
}

impl<A: Output, B: Output> Output for Either<A, B> {
    fn send(self, list: &Array) -> Result<i32> {
        match self {
            Self::First(first) => first.send(list),
            Self::Second(second) => second.send(list),
        }
    }
}

impl Output for JsValue {
    #[inline(never)]
    fn send(self, list: &Array) -> Result<i32> {
        list.set(0, self);
        Ok(0)
    }
}

impl Output for () {
    fn send(self, list: &Array) -> Result<i32> {
        JsValue::UNDEFINED.send(list)
    }
}

impl Output for String {
    fn send(self, list: &Array) -> Result<i32> {
        JsValue::from(self).send(list)
    }
}

impl Output for &str {
    fn send(self, list: &Array) -> Result<i32> {
        JsValue::from(self).send(list)
    }
}

/// A plain object. `keys` are separated by spaces.
pub fn object(keys: &str, values: &[JsValue]) -> JsValue {
    let object = Object::new();
    for (key, value) in keys.split(' ').zip(values) {
        // Setting a property of a new object cannot fail.
        Reflect::set(&object, &key.into(), value).ok();
    }
    object.into()
}
