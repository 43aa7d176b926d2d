//! One unchecked JavaScript argument.

use super::host::host;
use crate::error::{Error, Result, error};
use crate::tensor::DType;
use js_sys::{Array, Uint8Array};
use std::fmt;
use wasm_bindgen::JsValue;

/// The longest array that can be an argument. It must equal the limit in js/host.ts.
const MAX_ITEMS: i64 = 1 << 22;

#[derive(Clone, Copy, PartialEq)]
pub enum ArgKind {
    Tensor(i32),
    Disposed,
    /// `undefined` or `null`.
    Missing,
    /// With its value if that is whole and small, like most dims and sizes.
    Number(Option<i32>),
    Bool(bool),
    BigInt,
    String,
    Other,
}

/// A list of arguments, with the facts about them that JavaScript passed along. Asking for those would cost a call
/// each.
pub struct Arguments<'a> {
    pub list: &'a Array,
    /// A bit for each place that may hold more than `undefined`.
    pub given: u32,
    /// The handles of the live tensors that the list starts with, and then zeros. Reading those runs no user code that
    /// could dispose of the next.
    pub leading: [i32; 2],
}

impl<'a> Arguments<'a> {
    pub fn of(list: &'a Array) -> Self {
        Self { list, given: u32::MAX, leading: [0; 2] }
    }

    #[inline(never)]
    pub fn value(&self, index: u32, name: &'static str) -> RawArg<'a> {
        let known = |kind| RawArg { list: self.list, index, name, is_entry: false, kind };
        match self.leading.get(index as usize) {
            Some(&handle @ 1..) => known(ArgKind::Tensor(handle)),
            _ if self.given.wrapping_shr(index) & 1 == 0 => known(ArgKind::Missing),
            _ => RawArg::at(self.list, index, name),
        }
    }
}

/// An element of an array that the library made, so reading it runs no user code and creates no wasm-side reference.
#[derive(Clone, Copy)]
pub struct RawArg<'a> {
    list: &'a Array,
    index: u32,
    /// What messages call it.
    pub name: &'static str,
    /// It is one entry of the list that has this name.
    is_entry: bool,
    pub kind: ArgKind,
}

/// The entries of an array, which were copied to the end of its list.
pub struct Items<'a> {
    of: RawArg<'a>,
    places: std::ops::Range<u32>,
}

impl<'a> Iterator for Items<'a> {
    type Item = RawArg<'a>;

    fn next(&mut self) -> Option<RawArg<'a>> {
        self.places.next().map(|place| RawArg { is_entry: true, ..RawArg::at(self.of.list, place, self.of.name) })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.places.size_hint()
    }
}

impl ExactSizeIterator for Items<'_> {}

impl<'a> RawArg<'a> {
    #[inline(never)]
    pub fn at(list: &'a Array, index: u32, name: &'static str) -> Self {
        // The numbers are those of `kindAt` in js/host.ts.
        let kind = match host().kind_at(list, index) {
            handle @ 1.. => ArgKind::Tensor(handle),
            0 => ArgKind::Disposed,
            -1 => ArgKind::Missing,
            -2 => ArgKind::Number(None),
            -3 => ArgKind::Bool(false),
            -4 => ArgKind::Bool(true),
            -5 => ArgKind::BigInt,
            -6 => ArgKind::String,
            -7 => ArgKind::Other,
            lowered => ArgKind::Number(Some(lowered + (1 << 29))),
        };
        Self { list, index, name, is_entry: false, kind }
    }

    pub fn js(&self) -> JsValue {
        self.list.get(self.index)
    }

    pub fn handle(&self) -> Result<i32> {
        let ArgKind::Tensor(handle) = self.kind else {
            return Err(self.refuse("a tensor (tensor() makes one)"));
        };
        Ok(handle)
    }

    /// A number, or the nearest number to a bigint.
    pub fn number(&self) -> Option<f64> {
        match self.kind {
            ArgKind::Number(Some(whole)) => Some(whole.into()),
            ArgKind::Number(None) | ArgKind::BigInt => Some(host().number_at(self.list, self.index)),
            _ => None,
        }
    }

    /// A snapshot of an array or TypedArray.
    #[inline(never)]
    pub fn items(&self) -> Result<Option<Items<'a>>> {
        // The start and the count come packed in one number. A second call would be a twentieth of the time of making a
        // view.
        match host().append_items(self.list, self.index) as i64 {
            both @ 0.. => {
                let (start, count) = ((both % MAX_ITEMS) as u32, (both / MAX_ITEMS) as u32);
                Ok(Some(Items { of: *self, places: start..start + count }))
            }
            -1 => Ok(None),
            _ => Err(self.unreadable(&self.js())),
        }
    }

    /// The properties of an object, in the order of `keys`, which are separated by spaces.
    pub fn fields(&self, keys: &str) -> Result<Option<Array>> {
        host().fields(&self.js(), keys).map_err(|thrown| self.unreadable(&thrown))
    }

    /// A view of the bytes of a TypedArray, DataView or ArrayBuffer. Copy from it before reading another argument.
    pub fn bytes(&self) -> Result<Option<Uint8Array>> {
        host().bytes_of(&self.js()).map_err(|thrown| self.unreadable(&thrown))
    }

    /// The dtype, if the value is its usual name. That spares copying the text.
    pub fn usual_dtype(&self) -> Option<DType> {
        DType::ALL.get(host().dtype_at(self.list, self.index) as usize).copied()
    }

    /// Which of `names` the value is.
    pub fn choice(&self, names: &[&str]) -> Result<usize> {
        let text = <String as super::Arg>::read(self).unwrap_or_default();
        let position = names.iter().position(|name| *name == text);
        position.ok_or_else(|| self.refuse(&format!("one of {}", crate::error::List(names))))
    }

    /// The error for a value that is not `expected`.
    #[cold]
    pub fn refuse(&self, expected: &str) -> Error {
        if self.kind == ArgKind::Disposed {
            return error!(
                Disposed,
                "{self} was disposed, by dispose() or by the end of its scope; keep() a tensor that must outlive one"
            );
        }
        error!(Value, "{self} must be {expected}, not {}", host().describe(&self.js()))
    }

    #[cold]
    pub fn unreadable(&self, thrown: &JsValue) -> Error {
        error!(Value, "{self} cannot be read: {}", host().describe(thrown))
    }
}

/// The subject of a message. The operator tables call a receiver `x`, a name that users never see.
impl fmt::Display for RawArg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_entry {
            f.write_str("an entry of ")?;
        }
        f.write_str(if self.name == "x" { "this tensor" } else { self.name })
    }
}
