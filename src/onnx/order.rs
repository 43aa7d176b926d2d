//! ONNX asks for nodes in an order in which they can run, but converters often leave them in another.

use crate::error::{Result, ensure};
use crate::formats::onnx::{Attribute, GraphProto, NodeProto};
use std::collections::HashMap;

/// Each name, and a position in a list.
pub type Names<'m> = HashMap<&'m str, usize>;

/// The names that a node reads, its subgraphs' nodes included.
fn names_read<'m>(node: &'m NodeProto, names: &mut Vec<&'m str>) {
    names.extend(node.inputs.iter().map(String::as_str));
    for (_, attribute) in &node.attributes {
        if let Attribute::Graph(graph) = attribute {
            names.extend(captures(graph));
        }
    }
}

/// The names that a subgraph takes from the graphs around it.
fn captures(graph: &GraphProto) -> Vec<&str> {
    let mut names: Vec<&str> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
    graph.nodes.iter().for_each(|node| names_read(node, &mut names));
    let mut own = producers(&graph.nodes);
    for name in graph.inputs.iter().map(|input| &input.name).chain(graph.initializers.iter().map(|(name, _)| name)) {
        own.insert(name, 0);
    }
    names.retain(|name| !own.contains_key(name));
    names
}

fn producers(nodes: &[NodeProto]) -> Names<'_> {
    let mut producers = Names::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            producers.insert(name, position);
        }
    }
    producers
}

#[derive(Clone, Copy, PartialEq)]
enum VisitState {
    Unseen,
    Waiting,
    Placed,
}

/// The nodes in the file's order, except that each comes after those whose outputs it reads.
pub fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    let (producers, mut visits) = (producers(nodes), vec![VisitState::Unseen; nodes.len()]);
    let (mut order, mut names) = (Vec::new(), Vec::new());
    let mut stack: Vec<usize> = (0..nodes.len()).rev().collect();
    while let Some(&position) = stack.last() {
        let node = &nodes[position];
        if visits[position] != VisitState::Unseen {
            stack.pop();
            if std::mem::replace(&mut visits[position], VisitState::Placed) == VisitState::Waiting {
                order.push(node);
            }
            continue;
        }
        visits[position] = VisitState::Waiting;
        names_read(node, &mut names);
        for &producer in names.drain(..).filter_map(|name| producers.get(name)) {
            ensure!(
                visits[producer] != VisitState::Waiting,
                Format,
                "node \"{}\" depends on its own output",
                node.name
            );
            if visits[producer] == VisitState::Unseen {
                stack.push(producer);
            }
        }
    }
    Ok(order)
}
