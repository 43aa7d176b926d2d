//! Tensors and in-browser inference for JavaScript.
//!
//! Imports point one way: `bindings` → `models`, `formats` → `ops` → `quant` → `tensor` → `parallel`, `simd`.
//! Everything below `bindings` is plain Rust that also builds for the host.

#[cfg(target_arch = "wasm32")]
pub mod bindings;
pub mod error;
pub mod formats;
pub mod heap;
// The fuzzed parsers need neither of these, and instrumenting their kernels takes many minutes.
#[cfg(not(fuzzing))]
pub mod models;
#[cfg(not(fuzzing))]
pub mod nn;
#[cfg(not(fuzzing))]
pub mod ops;
pub mod parallel;
pub mod quant;
pub mod simd;
pub mod tensor;
