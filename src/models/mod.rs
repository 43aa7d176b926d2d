//! Forward passes, made of the kernels behind the operators, and sampling.
//!
//! A pass advances in short steps, so that JavaScript can give its event loop a turn between them.

pub mod bert;
pub mod in_place;
mod layers;
pub mod llama;
pub mod pooling;
pub mod sampling;

pub use layers::{Find, token_ids};
