//! Layers that are prepared once, own their packed weights and write into a buffer that they are given.
//!
//! The graph's operators and the eager ones both call these layers. They know neither ONNX's rules nor the graph.

mod attention;
mod conv;
mod gates;
mod kv_cache;
mod linear;
mod linear_attention;
mod recurrent;

pub use crate::ops::conv::ConvSettings;
pub use crate::ops::epilogue::{Activation, Epilogue};
pub use attention::{Attention, AttentionInputs};
pub use conv::Conv;
pub use gates::GateFunction;
pub use kv_cache::KvCache;
pub use linear::Linear;
pub use linear_attention::LinearAttention;
pub use recurrent::{Cell, CellFunctions, Recurrent, RecurrentWeights};
