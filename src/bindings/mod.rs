//! The boundary with JavaScript, and the only place that names wasm-bindgen, js-sys or serde-wasm-bindgen.
//!
//! wasm-bindgen's own conversions coerce and trap, so every operator goes through [`call`], which checks its arguments.

mod args;
pub mod checksum;
pub mod data;
mod decoder;
mod encoder;
mod faults;
mod files;
pub mod handles;
pub mod host;
mod macros;
mod models;
mod onnx;
pub mod operators;
mod output;
mod pause;
mod sampler;
mod target;
mod threads;
mod value;
mod views;
mod zip;

pub use args::{Arg, DTypeName, Indices, Ints, Rest, Sizes};
pub use output::{Either, Output, object};
pub use target::{Delivered, Target};
pub use value::{ArgKind, Arguments, RawArg};
pub use views::Viewed;

use crate::error::{Error, Result, error};
use js_sys::Array;
use wasm_bindgen::prelude::*;

/// Hands over the JavaScript half of the boundary. Runs once, before any other export.
#[wasm_bindgen]
pub fn connect(host: host::Host) {
    // In the builds that ship, a panic traps at once and runs no hook.
    if cfg!(panic = "abort") {
        console_error_panic_hook::set_once();
    }
    host::install(host);
}

/// Runs operator number `operator` of the family numbered `family`. `list` holds the receiver, arguments and options.
/// The other parameters are those of [`Arguments`].
///
/// The result is one integer, since calling back into JavaScript is slow. A positive one is a new tensor's handle. 0
/// means that the result is in `list[0]`, and -1 that `list` holds an error's code and message. -2 stands for a
/// [number](output::number), -3 for false and -4 for true. `-5 - n` means that there are `n` tensors to
/// [claim](output::claim).
#[wasm_bindgen]
pub fn call(family: usize, operator: usize, list: Array, given: u32, first: i32, second: i32) -> i32 {
    // Owned, because wasm-bindgen forgets a borrowed object with `table.fill`, which V8 runs in C++.
    let arguments = Arguments { list: &list, given, leading: [first, second] };
    let entry = operators::FAMILIES.get(family).and_then(|(_, entries)| entries.get(operator));
    let outcome: Result<i32> =
        entry.map_or_else(|| Err(error!(Internal, "no such operator")), |entry| entry(&arguments));
    outcome.unwrap_or_else(|error| {
        list.set(0, error.code().name().into());
        list.set(1, error.message().into());
        -1
    })
}

/// The names of the operator families, in the order that [`call`] numbers them.
#[wasm_bindgen]
pub fn families() -> Array {
    operators::FAMILIES.iter().map(|&(name, _)| JsValue::from(name)).collect()
}

/// The usual names of the plain dtypes, in the order of the numbers that stand for them in js/host.ts.
#[wasm_bindgen]
pub fn dtypes() -> Array {
    crate::tensor::DType::ALL.iter().map(|dtype| JsValue::from(dtype.name())).collect()
}

/// The `TensorError` for an export other than [`call`] to throw.
pub fn exception(op: &str, error: &Error) -> JsValue {
    host::host().error(error.code().name(), op, error.message())
}
