//! ONNX models as graphs. All of ONNX's own rules are here: its names, opsets, attributes and types.
//!
//! `lower` walks the model, and calls each node's function in `operators`, which reads it through `node`. `session`
//! checks the inputs and runs the result.

mod lower;
mod node;
mod operators;
mod order;
mod session;

pub use session::{Loading, Options, Session};
