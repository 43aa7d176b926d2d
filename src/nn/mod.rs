//! Layers that are prepared once, own their packed weights and write into a buffer that they are given.

mod linear;

pub use crate::ops::epilogue::{Activation, Epilogue};
pub use linear::Linear;
