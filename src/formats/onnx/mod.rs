//! ONNX files, read as a stream into a [`Model`]: [`ModelReader`] takes the model file, and [`ExternalReader`] the
//! files of weights that it names. Each weight is copied once, into the storage of its tensor.

mod element;
mod external;
mod messages;
mod model;
mod quantize;
mod reader;
mod tensors;
mod wire;

pub use element::{ElementType, Narrow};
pub use external::ExternalReader;
pub use model::{Attribute, Constant, Dimension, FunctionProto, GraphProto, Model, NodeProto, ValueInfo, ValueType};
pub use reader::ModelReader;

use crate::error::Result;
use crate::heap;
use crate::tensor::{out_of_memory, reserve};

/// Adds to a list whose length a file decides.
fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    if !heap::has_headroom() {
        return Err(out_of_memory(size_of::<T>() as u64));
    }
    reserve(items, 1)?;
    items.push(item);
    Ok(())
}
