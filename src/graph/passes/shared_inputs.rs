//! Layers that read one input, as the queries, keys and values do, become one step. The input is then rounded for
//! packed weights once, and the threads meet once.

use crate::error::Result;
use crate::graph::operators::{Linear, Linears};
use crate::graph::{Graph, Id};
use std::rc::Rc;

/// A longer step would keep more results alive before they are needed.
const MAX_LAYERS: usize = 3;
/// How far among the readers of one input others are sought, which keeps the time linear.
const REACH: usize = 64;

pub fn fuse(graph: &mut Graph) -> Result<()> {
    let input_of = |value: Id| match graph.producer::<Linear>(value)? {
        (_, [x, _, _, Id::ABSENT, ..]) => Some((x.0, value.0)),
        _ => None,
    };
    let mut readers: Vec<(usize, usize)> = (0..graph.values.len()).map(Id).filter_map(input_of).collect();
    readers.sort_unstable();
    let mut is_behind = vec![false; graph.values.len()];
    graph.rewrite(&mut |graph, value| {
        let Some((_, [x, _, _, Id::ABSENT, ..])) = graph.producer::<Linear>(value) else {
            return Ok(None);
        };
        // Their weights are constants, so the later ones can run this early.
        is_behind[value.0] = true;
        let own = readers.partition_point(|&reader| reader < (x.0, value.0)).saturating_sub(REACH);
        let nearby = readers[own..].iter().take(2 * REACH).filter(|reader| reader.0 == x.0 && !is_behind[reader.1]);
        let mut group = vec![value];
        group.extend(nearby.map(|reader| Id(reader.1)).filter(|&other| is_ready(graph, other)).take(MAX_LAYERS - 1));
        Ok((group.len() > 1 && is_ready(graph, value)).then(|| fused(graph, x, &group)))
    })
}

fn is_ready(graph: &Graph, value: Id) -> bool {
    let is_constant = |input: Id| graph.values[input.0].constant.is_some();
    let has_constants = |(_, [_, weight, bias, ..]): (&Linear, [Id; 8])| is_constant(weight) && is_constant(bias);
    graph.is_local(value) && graph.producer(value).is_some_and(has_constants)
}

/// Gives the value for the first of the group, and replaces the others.
fn fused(graph: &mut Graph, x: Id, group: &[Id]) -> Id {
    let (mut layers, mut inputs) = (Vec::new(), vec![x]);
    for (layer, [_, weight, bias, ..]) in group.iter().filter_map(|&value| graph.producer::<Linear>(value)) {
        layers.push(layer.clone());
        inputs.extend([weight, bias]);
    }
    let outputs = graph.add_node(Rc::new(Linears(layers)), &inputs, group.len());
    for (&old, &new) in group.iter().zip(&outputs).skip(1) {
        graph.replace(old, new);
    }
    outputs[0]
}
