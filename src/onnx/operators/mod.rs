//! How each of ONNX's operators becomes nodes of a graph. Each file has a table of its operators by name, those of
//! another domain being named with it, as `com.microsoft.FastGelu`.

mod activations;
mod arithmetic;
mod attention;
mod blocks;
mod cast;
mod control;
mod convolution;
mod detection;
mod elementwise;
mod fused;
mod group_query;
mod images;
mod indexing;
mod linear_attention;
mod losses;
mod movement;
mod multi_head;
mod narrow;
mod norms;
mod packing;
mod padding;
mod pool;
mod products;
mod qlinear;
mod quantization;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod rotary;
mod rules;
mod scans;
mod scatter;
mod sequences;
mod signal;

use super::node::Node;
use crate::error::Result;
use crate::graph::Id;

/// Reads a node's attributes and inputs, adds operators to the graph, and gives the node's outputs.
pub type Lower = fn(&mut Node) -> Result<Vec<Id>>;
pub type OperatorTable = &'static [(&'static str, Lower)];

const TABLES: &[OperatorTable] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    blocks::OPERATORS,
    cast::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    detection::OPERATORS,
    elementwise::OPERATORS,
    fused::OPERATORS,
    group_query::OPERATORS,
    images::OPERATORS,
    indexing::OPERATORS,
    linear_attention::OPERATORS,
    losses::OPERATORS,
    movement::OPERATORS,
    multi_head::OPERATORS,
    narrow::OPERATORS,
    norms::OPERATORS,
    packing::OPERATORS,
    padding::OPERATORS,
    pool::OPERATORS,
    products::OPERATORS,
    qlinear::OPERATORS,
    quantization::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reductions::OPERATORS,
    resize::OPERATORS,
    rotary::OPERATORS,
    scans::OPERATORS,
    scatter::OPERATORS,
    sequences::OPERATORS,
    signal::OPERATORS,
];

pub fn find(name: &str) -> Option<Lower> {
    TABLES.iter().copied().flatten().find(|(own, _)| *own == name).map(|&(_, lower)| lower)
}
