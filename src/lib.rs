//! Tensors and in-browser inference for JavaScript.
//!
//! Imports point one way: `bindings` → `onnx`, `models` → `formats`, `graph` → `nn` → `ops` → `quant` → `tensor` →
//! `parallel`, `simd`.
//! Everything below `bindings` is plain Rust that also builds for the host.

#[cfg(target_arch = "wasm32")]
pub mod bindings;
mod checked;
pub mod error;
pub mod formats;
#[cfg(not(fuzzing))]
pub mod graph;
#[allow(unsafe_code)]
pub mod heap;
// The fuzzed parsers need neither of these, and instrumenting their kernels takes many minutes.
#[cfg(not(fuzzing))]
pub mod models;
#[cfg(not(fuzzing))]
pub mod nn;
#[cfg(not(fuzzing))]
pub mod onnx;
#[cfg(not(fuzzing))]
pub mod ops;
#[allow(unsafe_code)]
pub mod parallel;
pub mod quant;
#[allow(unsafe_code)]
pub mod simd;
pub mod tensor;
