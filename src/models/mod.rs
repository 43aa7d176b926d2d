//! Forward passes, made of the operators that users call, and sampling.
//!
//! A pass advances in short steps, so that JavaScript can give its event loop a turn between them.

pub mod bert;
mod cache;
mod layers;
pub mod llama;
pub mod pooling;
pub mod sampling;

pub use layers::{Find, token_ids};
