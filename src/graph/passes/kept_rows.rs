//! A classifier reads only the first or the last position of its final layer. Operators that treat each position by
//! itself then need to compute only that one, so the `Gather` that picks it moves up past them.

use super::simplify::simplify;
use crate::error::Result;
use crate::graph::ir::Action;
use crate::graph::operators::{Activate, Binary, Gather, LinearOperator, Norm, Unary};
use crate::graph::{Graph, Id};

/// More than the operators between a transformer's last attention and its end.
const MAX_MOVES: usize = 24;

pub fn move_up(graph: &mut Graph) -> Result<()> {
    for _ in 0..MAX_MOVES {
        let mut has_moved = false;
        graph.rewrite(&mut |graph, value| Ok(moved(graph, value).inspect(|_| has_moved = true)))?;
        if !has_moved {
            break;
        }
        // Both sides of a residual connection now gather from the same value. Merge those two nodes, so that the one
        // that is left can move on.
        simplify(graph)?;
    }
    Ok(())
}

fn moved(graph: &mut Graph, value: Id) -> Option<Id> {
    let (gather, [whole, picked_row, ..]) = graph.producer::<Gather>(value)?;
    let (axis, rank) = (graph.info(whole).axis(gather.axis)?, graph.info(whole).rank()?);
    // Only positions 0 and -1 are also valid in an operand that is broadcast along the axis.
    let picks_an_end = graph.info(picked_row).rank() == Some(0) && matches!(graph.number(picked_row), Some(0.0 | -1.0));
    let node = &graph.nodes[graph.values[whole.0].producer?];
    let Action::Apply(operator) = node.action.clone() else {
        return None;
    };
    let is_linear = operator.downcast::<LinearOperator>().is_some();
    let is_by_row = is_linear
        || operator.downcast::<Norm>().is_some_and(|norm| norm.axis == -1)
        || operator.downcast::<Binary>().is_some()
        || operator.downcast::<Unary>().is_some()
        || operator.downcast::<Activate>().is_some();
    if !(picks_an_end && is_by_row && axis + 1 < rank && graph.is_fusable(whole)) {
        return None;
    }
    let (mut inputs, mut picked) = (node.inputs.clone(), Vec::new());
    for (index, &input) in inputs.iter().enumerate().filter(|(_, input)| **input != Id::ABSENT) {
        match graph.info(input).rank()? {
            // The weight and the bias.
            _ if is_linear && matches!(index, 1 | 2) => {}
            own if own == rank => picked.push(index),
            own if own < rank - axis => {}
            _ => return None,
        }
    }
    for index in picked {
        inputs[index] = graph.add(Gather { axis: axis as isize }, &[inputs[index], picked_row]);
    }
    Some(graph.add_node(operator, &inputs, 1)[0])
}
