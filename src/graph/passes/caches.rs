//! The keys and values of attention stay in caches from one run to the next.
//!
//! `concat(past, new)` becomes an append to a cache, where `past` is an input of the graph. Keys and values that the
//! graph returns without a concat, as in a decoder's first step, become caches too, so that the next run can take them
//! without a copy.

use crate::error::Result;
use crate::graph::ir::{Action, BlockId};
use crate::graph::operators::{Append, AttentionOperator, Cast, Concat, Hold, Unary};
use crate::graph::{Graph, Id};

pub fn keep(graph: &mut Graph) -> Result<()> {
    let attended = attended(graph);
    let is_attended = |value: Id| attended.get(value.0) == Some(&true);
    graph.rewrite(&mut |graph, value| {
        let Some((&Concat { axis }, [past, new, Id::ABSENT, ..])) = graph.producer(value) else {
            return Ok(None);
        };
        // Skip a rounding of `past` to halves, which would copy the cache. The new rows are not rounded either.
        let past = if let Some((Unary::RoundTo(_), [fed, ..])) = graph.producer(past) { fed } else { past };
        let dtypes = [past, new].map(|part| graph.info(part).dtype);
        let is_input = graph.blocks[BlockId::ROOT.0].parameters.contains(&uncast(graph, past));
        Ok((is_attended(value) && is_input && dtypes[0] == dtypes[1]).then(|| graph.add(Append { axis }, &[past, new])))
    })?;
    hold_results(graph, BlockId::ROOT, &is_attended);
    Ok(())
}

fn uncast(graph: &Graph, value: Id) -> Id {
    graph.producer::<Cast>(value).map_or(value, |(_, [x, ..])| x)
}

/// For each value, whether attention reads it or a view of it as keys or values.
fn attended(graph: &Graph) -> Vec<bool> {
    let mut attended = vec![false; graph.values.len()];
    for node in &graph.nodes {
        if let Action::Apply(operator) = &node.action
            && let Some(attention) = operator.downcast::<AttentionOperator>()
        {
            for &index in &attention.places()[1..] {
                let mut next = Some(node.inputs[index]);
                while let Some(value) = next.filter(|value| !attended[value.0]) {
                    attended[value.0] = true;
                    let view = graph.operator(value).filter(|(operator, _)| operator.is_light());
                    next = view.and_then(|(_, inputs)| inputs.first().copied());
                }
            }
        }
    }
    attended
}

/// Turns the results of `block` and of its branches into caches, where attention reads them. The result of an
/// [`Append`] is one already.
fn hold_results(graph: &mut Graph, block: BlockId, is_attended: &dyn Fn(Id) -> bool) {
    graph.open.push(block);
    for node in graph.blocks[block.0].nodes.clone() {
        if let Action::If(branches) = graph.nodes[node].action {
            branches.into_iter().for_each(|branch| hold_results(graph, branch, is_attended));
        }
    }
    for (index, result) in graph.blocks[block.0].results.clone().into_iter().enumerate() {
        // Only 4-d values count. One without heads is more likely an ordinary output that attention happens to read.
        if is_attended(uncast(graph, result)) && graph.info(result).rank() == Some(4) && graph.tensor(result).is_none()
        {
            let held = graph.add(Hold, &[result]);
            graph.blocks[block.0].results[index] = held;
            graph.values[result.0].readers -= 1;
            graph.values[held.0].readers += 1;
        }
    }
    graph.open.pop();
}
