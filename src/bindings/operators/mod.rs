//! The public operators, one file for each family.

mod activation;
mod attention;
mod conv;
mod create;
mod elementwise;
mod index;
mod linalg;
mod mask;
mod matmul;
mod norm;
pub mod quant;
mod read;
mod reduce;
mod resample;
mod shape;
mod statistics;
mod transform;
mod view;

use crate::error::Result;

/// Reads its arguments from the list, runs, and answers as [`call`](super::call) describes.
pub type OperatorEntry = fn(&super::Arguments) -> Result<i32>;

pub static FAMILIES: &[(&str, &[OperatorEntry])] = &[
    // One line for each, so that additions merge.
    ("attention", attention::ENTRIES),
    ("conv", conv::ENTRIES),
    ("activation", activation::ENTRIES),
    ("elementwise", elementwise::ENTRIES),
    ("create", create::ENTRIES),
    ("index", index::ENTRIES),
    ("shape", shape::ENTRIES),
    ("linalg", linalg::ENTRIES),
    ("mask", mask::ENTRIES),
    ("quant", quant::ENTRIES),
    ("matmul", matmul::ENTRIES),
    ("norm", norm::ENTRIES),
    ("read", read::ENTRIES),
    ("reduce", reduce::ENTRIES),
    ("resample", resample::ENTRIES),
    ("statistics", statistics::ENTRIES),
    ("transform", transform::ENTRIES),
    ("view", view::ENTRIES),
];
