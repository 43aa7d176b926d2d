//! The operators, one module for each family.

pub mod attention;
#[allow(unsafe_code)]
pub mod conv;
pub mod convert;
pub mod create;
pub mod cross;
pub mod deform_conv;
pub mod determinant;
pub mod distances;
pub mod einsum;
pub mod elementwise;
pub mod epilogue;
pub mod fft;
pub mod grid_sample;
pub mod index;
pub mod integer_conv;
pub mod mask;
pub mod matmul;
pub mod nms;
pub mod norm;
mod parts;
pub mod print;
pub mod random;
pub mod reduce;
pub mod resample;
pub mod rope;
pub mod shape;
pub mod sort;
pub(crate) mod staging;
pub(crate) mod tasks;
pub mod unique;
pub mod view;
