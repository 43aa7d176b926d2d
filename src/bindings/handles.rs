//! The tensors that JavaScript holds. A JS `Tensor` is a positive number that indexes this table.

use super::{Arg, Either, Output, Value};
use crate::error::{Result, ensure, error};
use crate::heap;
use crate::tensor::{DType, Tensor, bytes_in_use, out_of_memory, reserve};
use js_sys::Array;
use std::cell::RefCell;
use wasm_bindgen::prelude::*;

enum Slot {
    Live(Tensor),
    /// Holds the next free handle, or 0.
    Free(i32),
}

struct Table {
    slots: Vec<Slot>,
    first_free: i32,
    live: usize,
}

thread_local! {
    // JavaScript can call back in, so no borrow lasts across a call to it.
    static TABLE: RefCell<Table> = const { RefCell::new(Table { slots: Vec::new(), first_free: 0, live: 0 }) };
}

impl Table {
    fn slot(&mut self, handle: i32) -> Option<&mut Slot> {
        self.slots.get_mut((handle as usize).wrapping_sub(1))
    }

    fn tensor(&mut self, handle: i32) -> Result<&mut Tensor> {
        match self.slot(handle) {
            Some(Slot::Live(tensor)) => Ok(tensor),
            _ => Err(error!(Internal, "handle {handle} holds no tensor")),
        }
    }
}

/// Makes sure that the next `count` insertions succeed.
pub fn make_room(count: usize) -> Result<()> {
    if !heap::has_headroom() {
        return Err(out_of_memory(size_of::<Slot>() as u64 * count as u64));
    }
    TABLE.with_borrow_mut(|table| {
        let free = table.slots.len() - table.live;
        reserve(&mut table.slots, count.saturating_sub(free))
    })
}

/// A new handle. [`make_room`] comes first.
pub fn insert(tensor: Tensor) -> i32 {
    TABLE.with_borrow_mut(|table| {
        table.live += 1;
        let handle = table.first_free;
        if let Some(slot @ &mut Slot::Free(next)) = table.slot(handle) {
            *slot = Slot::Live(tensor);
            table.first_free = next;
            return handle;
        }
        table.slots.push(Slot::Live(tensor));
        table.slots.len() as i32
    })
}

/// A new JS `Tensor` in the current scope.
pub fn wrap(tensor: Tensor) -> Result<JsValue> {
    make_room(1)?;
    Ok(super::host::host().wrap(insert(tensor)))
}

/// An array of new JS tensors: all or none.
pub fn wrap_all(tensors: Vec<Tensor>) -> Result<JsValue> {
    make_room(tensors.len())?;
    Ok(tensors.into_iter().map(|tensor| super::host::host().wrap(insert(tensor))).collect::<Array>().into())
}

pub fn get(handle: i32) -> Result<Tensor> {
    TABLE.with_borrow_mut(|table| table.tensor(handle).cloned())
}

#[wasm_bindgen]
pub fn release(handle: i32) {
    TABLE.with_borrow_mut(|table| {
        let next = table.first_free;
        if let Some(slot @ Slot::Live(_)) = table.slot(handle) {
            *slot = Slot::Free(next);
            table.first_free = handle;
            table.live -= 1;
        }
    });
}

/// Live tensors, the bytes of all buffers, and the size of wasm memory.
pub fn usage() -> [f64; 3] {
    let heap_bytes = core::arch::wasm32::memory_size(0) as f64 * 65536.0;
    [TABLE.with_borrow(|table| table.live) as f64, bytes_in_use() as f64, heap_bytes]
}

/// A tensor that is to be written: `out`, or the receiver of `set` and `assign`.
///
/// It is looked up at each use, since reading a later argument can run code that disposes it.
pub struct Target {
    list: Array,
    name: &'static str,
}

impl Arg for Target {
    fn read(value: &Value) -> Result<Self> {
        let target = Self { list: Array::of1(&value.js()), name: value.name };
        target.handle().map(|_| target)
    }
}

impl Target {
    fn handle(&self) -> Result<i32> {
        let value = Value::at(&self.list, 0, self.name);
        let handle = value.handle()?;
        let tensor = get(handle)?;
        ensure!(
            !tensor.is_quantized(),
            Dtype,
            "a {} tensor cannot be written to; dequantize() it first",
            tensor.dtype_name()
        );
        let is_base = |slot: &Slot| matches!(slot, Slot::Live(base) if tensor.is_part_of(base));
        ensure!(
            !tensor.is_part() || !TABLE.with_borrow(|table| table.slots.iter().any(is_base)),
            Value,
            "{value} is a slice of a live tensor, which a write would never reach; use assign() on that tensor, or clone() the slice"
        );
        Ok(handle)
    }

    pub fn dtype(&self) -> Result<DType> {
        Ok(get(self.handle()?)?.dtype())
    }

    /// `change` must not call into user code, and must leave the tensor as it was if it fails.
    pub fn modify(&self, change: &mut dyn FnMut(&mut Tensor) -> Result<()>) -> Result<()> {
        let handle = self.handle()?;
        TABLE.with_borrow_mut(|table| change(table.tensor(handle)?))
    }

    /// What an operator with an `out` option returns: `out` holding `result`, or without one, `result`.
    pub fn deliver(out: Option<Self>, result: Tensor) -> Result<Delivered> {
        let Some(out) = out else {
            return Ok(Either::First(result));
        };
        out.modify(&mut |tensor| {
            let (wanted, found) = (result.dtype(), tensor.dtype());
            ensure!(wanted == found, Dtype, "the result is {wanted} but out is {found}; pass an out of {wanted}");
            *tensor = result.succeeding(tensor);
            Ok(())
        })?;
        Ok(Either::Second(out))
    }
}

impl Output for Target {
    fn send(self, list: &Array) -> Result<i32> {
        self.list.get(0).send(list)
    }
}

/// A `Tensor` in TypeScript: a new one, or `out`.
pub type Delivered = Either<Tensor, Target>;
