//! Language models of the Llama kind: Llama, Mistral, Qwen2, Qwen3 and Gemma 3.
//!
//! Either kind of file gives [`Settings`], from which a [`DecoderModel`] is built once. Any number of [`Context`]s run it.

mod attention;
mod context;
mod folder;
mod gguf;
mod network;
mod rope;
mod settings;

pub use context::Context;
pub use network::DecoderModel;
pub use settings::Settings;
