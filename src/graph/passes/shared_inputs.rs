//! Linear layers that read the same input, such as those for queries, keys and values, become one step. The input is
//! then rounded for packed weights only once, and threads synchronize only once.

use crate::error::Result;
use crate::graph::operators::{LinearOperator, Linears};
use crate::graph::{Graph, Id};
use std::rc::Rc;

/// A longer step would keep more results alive before they are needed.
const MAX_LAYERS: usize = 3;

pub fn fuse(graph: &mut Graph) -> Result<()> {
    // `next` links each layer to the next one with the same input. `last` is each value's latest reader among the
    // layers.
    let (mut next, mut last) = (vec![None; graph.values.len()], vec![None; graph.values.len()]);
    graph.rewrite(&mut |graph, value| {
        if let Some(Id(earlier)) = shareable_input(graph, value).and_then(|x| last[x.0].replace(value)) {
            next[earlier] = Some(value);
        }
        Ok(None)
    })?;
    graph.rewrite(&mut |graph, value| {
        // Their weights are constants, so the later ones can run this early.
        let later = std::iter::successors(Some(value), |layer| next[layer.0].filter(|&next| graph.is_local(next)));
        let group: Vec<Id> = later.take(MAX_LAYERS).collect();
        Ok(shareable_input(graph, value).filter(|_| group.len() > 1).map(|x| fused(graph, x, &group)))
    })
}

/// The input of a layer that needs nothing else from the run.
fn shareable_input(graph: &Graph, value: Id) -> Option<Id> {
    let (_, [x, weight, bias, residual, ..]) = graph.producer::<LinearOperator>(value)?;
    let is_constant = |input: Id| graph.values[input.0].constant.is_some();
    (residual == Id::ABSENT && is_constant(weight) && is_constant(bias)).then_some(x)
}

/// Adds the fused node. Returns the replacement for the group's first layer, and replaces the others itself.
fn fused(graph: &mut Graph, x: Id, group: &[Id]) -> Id {
    let (mut layers, mut inputs) = (Vec::new(), vec![x]);
    for (layer, [_, weight, bias, ..]) in group.iter().filter_map(|&value| graph.producer::<LinearOperator>(value)) {
        layers.push(layer.clone());
        inputs.extend([weight, bias]);
    }
    let outputs = graph.add_node(Rc::new(Linears(layers)), &inputs, group.len());
    for (&old, &new) in group.iter().zip(&outputs).skip(1) {
        graph.replace(old, new);
    }
    outputs[0]
}
