//! ONNX models as graphs. All of ONNX's own rules are here: its names, opsets, attributes and types.

mod lower;
mod node;
mod operators;
mod order;
mod session;

pub use session::{Loading, Options, Session};
