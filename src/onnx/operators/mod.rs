//! How each of ONNX's operators becomes nodes of a graph. Each file has a table of its operators by name, those of
//! another domain being named with it, as `com.microsoft.FastGelu`.

mod arithmetic;
mod blocks;
mod cast;
mod control;
mod convolution;
mod movement;
mod products;
mod quantization;
mod reductions;

use super::node::Node;
use crate::error::Result;
use crate::graph::Id;

/// Reads a node's attributes and inputs, adds operators to the graph, and gives the node's outputs.
pub type Lower = fn(&mut Node) -> Result<Vec<Id>>;
pub type Table = &'static [(&'static str, Lower)];

const TABLES: &[Table] = &[
    arithmetic::OPERATORS,
    blocks::OPERATORS,
    cast::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    movement::OPERATORS,
    products::OPERATORS,
    quantization::OPERATORS,
    reductions::OPERATORS,
];

pub fn find(name: &str) -> Option<Lower> {
    TABLES.iter().copied().flatten().find(|(own, _)| *own == name).map(|&(_, lower)| lower)
}
