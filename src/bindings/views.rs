//! Tracks which of JavaScript's tensors are views of which. A write to a view would not reach its base, as users of
//! NumPy expect, so it is refused while the base is live.
//!
//! A base counts as live until it is disposed. One that the garbage collector frees stays live here, so that whether a
//! write is refused never depends on when that ran.

use super::{Arg, Output, RawArg, handles, output};
use crate::error::Result;
use crate::tensor::Tensor;
use js_sys::Array;
use std::cell::{Cell, OnceCell};
use std::rc::Rc;

/// The state of one tensor that its views share.
#[derive(Default)]
pub struct Base {
    is_disposed: Cell<bool>,
    /// Once it is disposed, what it was itself a view of.
    next: Cell<Option<Rc<Base>>>,
}

/// In a loop, because recursion would overflow the stack on a long chain of views.
impl Drop for Base {
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(base) = next.and_then(Rc::into_inner) {
            next = base.next.take();
        }
    }
}

/// A tensor's links to its base and to its own views.
#[derive(Default)]
pub struct Lineage {
    /// The tensor that it is a view of.
    base: Option<Rc<Base>>,
    /// What its own views link to. It is made when the first view is taken.
    own: OnceCell<Rc<Base>>,
}

impl Lineage {
    pub fn view_of(base: Option<Rc<Base>>) -> Self {
        Self { base, own: OnceCell::new() }
    }

    /// Whether it is a view, directly or through others, of a tensor that has not been disposed.
    pub fn has_live_base(&mut self) -> bool {
        while let Some(disposed) = self.base.take_if(|base| base.is_disposed.get()) {
            self.base = disposed.next.take();
            disposed.next.set(self.base.clone());
        }
        self.base.is_some()
    }

    /// Hands its views on to its own base.
    pub fn dispose(mut self) {
        if let Some(own) = self.own.take() {
            own.is_disposed.set(true);
            if self.has_live_base() {
                own.next.set(self.base);
            }
        }
    }
}

/// The receiver of an operator that gives views.
pub struct Viewed {
    tensor: Tensor,
    base: Rc<Base>,
}

impl Arg for Viewed {
    fn read(value: &RawArg) -> Result<Self> {
        handles::with(value.handle()?, |tensor, lineage| Self {
            tensor: tensor.clone(),
            base: lineage.own.get_or_init(Rc::default).clone(),
        })
    }
}

impl Viewed {
    /// Marks the results of `operator` as views, even where it had to copy, so that whether a write is refused does not
    /// depend on strides.
    #[inline(always)]
    pub fn view<T>(self, operator: impl FnOnce(&Tensor) -> Result<T>) -> Result<View<T>> {
        Ok(View(operator(&self.tensor)?, self.base))
    }
}

/// One or several tensors, and what they are views of.
pub struct View<T>(T, Rc<Base>);

impl Output for View<Tensor> {
    #[inline(never)]
    fn send(self, _: &Array) -> Result<i32> {
        handles::reserve_handles(1)?;
        Ok(handles::insert_view(self.0, Some(self.1)))
    }
}

impl Output for View<Vec<Tensor>> {
    fn send(self, _: &Array) -> Result<i32> {
        output::offer(self.0, Some(self.1))
    }
}
