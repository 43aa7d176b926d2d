//! Layers that are prepared once, own their packed weights and write into a buffer that they are given.

mod conv;
mod linear;

pub use crate::ops::conv::ConvSettings;
pub use crate::ops::epilogue::{Activation, Epilogue};
pub use conv::Conv;
pub use linear::Linear;
