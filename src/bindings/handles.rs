//! The tensors that JavaScript holds. A JS `Tensor` is a positive number that indexes this table.

use super::views::{Base, Lineage};
use crate::error::{Result, error};
use crate::heap;
use crate::tensor::{Tensor, bytes_in_use, out_of_memory, reserve};
use js_sys::Array;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use wasm_bindgen::prelude::*;

enum Slot {
    Live(Tensor, Lineage),
    /// Holds the next free handle, or 0.
    Free(i32),
}

struct HandleTable {
    slots: Vec<Slot>,
    first_free: i32,
    live: usize,
}

thread_local! {
    // JavaScript can call back in, so no borrow may last across a call to it. The table is never dropped: registering a
    // destructor would link a second allocator into threaded builds.
    static TABLE: RefCell<ManuallyDrop<HandleTable>> = const { RefCell::new(ManuallyDrop::new(HandleTable { slots: Vec::new(), first_free: 0, live: 0 })) };
}

impl HandleTable {
    fn slot(&mut self, handle: i32) -> Option<&mut Slot> {
        self.slots.get_mut((handle as usize).wrapping_sub(1))
    }

    fn live(&mut self, handle: i32) -> Result<(&mut Tensor, &mut Lineage)> {
        match self.slot(handle) {
            Some(Slot::Live(tensor, lineage)) => Ok((tensor, lineage)),
            _ => Err(error!(Internal, "handle {handle} holds no tensor")),
        }
    }
}

/// Makes sure that the next `count` insertions succeed.
pub fn reserve_handles(count: usize) -> Result<()> {
    if !heap::has_headroom() {
        return Err(out_of_memory(size_of::<Slot>() as u64 * count as u64));
    }
    TABLE.with_borrow_mut(|table| {
        let free = table.slots.len() - table.live;
        reserve(&mut table.slots, count.saturating_sub(free))
    })
}

/// A new handle. [`reserve_handles`] comes first.
pub fn insert(tensor: Tensor) -> i32 {
    insert_view(tensor, None)
}

/// [`insert`] for what may be a view of `base`.
pub fn insert_view(tensor: Tensor, base: Option<Rc<Base>>) -> i32 {
    let live = Slot::Live(tensor, Lineage::view_of(base));
    TABLE.with_borrow_mut(|table| {
        table.live += 1;
        let handle = table.first_free;
        if let Some(slot @ &mut Slot::Free(next)) = table.slot(handle) {
            *slot = live;
            table.first_free = next;
            return handle;
        }
        table.slots.push(live);
        table.slots.len() as i32
    })
}

/// A new JS `Tensor` in the current scope.
pub fn wrap(tensor: Tensor) -> Result<JsValue> {
    reserve_handles(1)?;
    Ok(super::host::host().wrap(insert(tensor)))
}

/// An array of new JS tensors: all or none.
pub fn wrap_all(tensors: Vec<Tensor>) -> Result<JsValue> {
    reserve_handles(tensors.len())?;
    Ok(tensors.into_iter().map(|tensor| super::host::host().wrap(insert(tensor))).collect::<Array>().into())
}

pub fn get(handle: i32) -> Result<Tensor> {
    with(handle, |tensor, _| tensor.clone())
}

/// `change` must not call into JavaScript.
pub fn modify(handle: i32, change: &mut dyn FnMut(&mut Tensor) -> Result<()>) -> Result<()> {
    with(handle, |tensor, _| change(tensor))?
}

/// `action` must not call into JavaScript.
#[inline(always)]
pub fn with<R>(handle: i32, action: impl FnOnce(&mut Tensor, &mut Lineage) -> R) -> Result<R> {
    TABLE.with_borrow_mut(|table| table.live(handle).map(|(tensor, lineage)| action(tensor, lineage)))
}

/// Points every tensor that uses the storage of `old` at the storage of `new`, which has the same elements. `handle` is
/// the one that held `old`.
pub fn move_storage(handle: i32, mut old: Tensor, new: &Tensor) {
    let move_over = |slot: &mut Slot, old: &Tensor| match slot {
        Slot::Live(tensor, _) if tensor.shares_storage_with(old) => {
            let layout = tensor.layout().clone();
            *tensor = if tensor.is_part() { new.part(layout) } else { new.with_layout(layout) };
        }
        _ => {}
    };
    TABLE.with_borrow_mut(|table| {
        table.slot(handle).into_iter().for_each(|slot| move_over(slot, &old));
        if !old.is_last_reader() {
            table.slots.iter_mut().for_each(|slot| move_over(slot, &old));
        }
    });
}

/// Frees a tensor that was disposed, or, given its handle negated, one that the garbage collector found.
#[wasm_bindgen]
pub fn release(handle: i32) {
    let (is_disposed, handle) = (handle > 0, handle.wrapping_abs());
    TABLE.with_borrow_mut(|table| {
        let next = table.first_free;
        if let Some(slot @ Slot::Live(..)) = table.slot(handle) {
            if let Slot::Live(_, lineage) = std::mem::replace(slot, Slot::Free(next))
                && is_disposed
            {
                lineage.dispose();
            }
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
