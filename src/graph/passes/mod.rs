//! Rewrites that make a graph faster and leave its results as they are, within rounding.

mod activations;
mod attention;
mod batch_norm;
mod caches;
mod chains;
mod dynamic_quantization;
mod epilogue;
mod kept_rows;
mod linear;
mod norms;
mod packed_weights;
mod pattern;
mod rotary;
mod rows;
mod shape_arithmetic;
mod shared_inputs;
mod simplify;
mod static_quantization;

use super::Graph;
use crate::error::Result;

pub type Pass = fn(&mut Graph) -> Result<()>;

/// These clear away what exporters and quantizers put between the operators that matter.
pub const SIMPLIFICATIONS: &[Pass] =
    &[simplify::simplify, dynamic_quantization::fuse, static_quantization::fuse, packed_weights::pack];

/// Larger patterns come first, since later passes cannot see into what an earlier one has fused.
pub const FUSIONS: &[Pass] = &[
    attention::fuse,
    caches::keep,
    rotary::fuse,
    norms::fuse,
    activations::fuse,
    linear::fuse,
    batch_norm::fuse,
    epilogue::fuse,
    kept_rows::move_up,
    shared_inputs::fuse,
    chains::fuse,
];

/// These run after the layers have packed their weights.
pub const FINAL: &[Pass] = &[rows::fuse];
