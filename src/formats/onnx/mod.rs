//! ONNX files, read as a stream into a [`Model`].

mod element;
mod model;

pub use element::{ElementType, Narrow};
pub use model::{Attribute, Constant, Dimension, Function, Graph, Model, Node, ValueInfo, ValueType};
