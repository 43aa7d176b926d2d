//! Removes the nodes that change nothing, and those that repeat an earlier one.

use super::pattern::{either_order, number_beside, operands};
use super::shape_arithmetic;
use crate::error::Result;
use crate::graph::operators::{Binary, Cast, Expand, Reshape, Slice, Transpose, Unary};
use crate::graph::{Graph, Id};

/// Does all simplifications in one walk, since each can make the next possible.
pub fn simplify(graph: &mut Graph) -> Result<()> {
    // The origins are restored afterwards. One that this walk adopts may lie after nodes that the next walk visits
    // first.
    let (mut seen, origins) = (SeenNodes::default(), graph.origins.clone());
    graph.rewrite(&mut |graph, value| {
        let simpler = match shape_arithmetic::resolve(graph, value)? {
            None => joined_transposes(graph, value),
            resolved => resolved,
        };
        let current = simpler.unwrap_or(value);
        Ok(unchanged_input(graph, current).or_else(|| seen.duplicate(graph, current)).or(simpler))
    })?;
    graph.origins[..origins.len()].copy_from_slice(&origins);
    Ok(())
}

/// The input that `value` is equal to.
fn unchanged_input(graph: &Graph, value: Id) -> Option<Id> {
    let neutral = |[x, other]: [Id; 2], number: f64| (number_beside(graph, other, x) == Some(number)).then_some(x);
    let (operator, inputs) = graph.operator(value)?;
    let (x, info) = (*inputs.first()?, graph.info(value));
    let has_same_shape = info.shape.is_some() && info.shape == graph.info(x).shape;
    let is_unchanged = if let Some(&Cast(dtype)) = operator.downcast() {
        graph.info(x).dtype == Some(dtype)
    } else if let Some(rounding @ Unary::RoundTo(_)) = operator.downcast() {
        graph.producer::<Unary>(x).is_some_and(|(earlier, _)| earlier == rounding)
    } else if let Some(transpose) = operator.downcast::<Transpose>() {
        graph.info(x).rank().and_then(|rank| transpose.order(rank)).is_some_and(|order| order.is_sorted())
    } else if let Some((Slice, [_, _, _, _, steps, ..])) = graph.producer(value) {
        has_same_shape && (steps == Id::ABSENT || graph.number(steps) == Some(1.0))
    } else {
        has_same_shape && (operator.downcast::<Reshape>().is_some() || operator.downcast::<Expand>().is_some())
    };
    (is_unchanged.then_some(x))
        .or_else(|| either_order(graph, value, Binary::Mul).find_map(|pair| neutral(pair, 1.0)))
        .or_else(|| neutral(operands(graph, value, Binary::Div)?, 1.0))
}

fn joined_transposes(graph: &mut Graph, value: Id) -> Option<Id> {
    let (outer, [transposed, ..]) = graph.producer::<Transpose>(value)?;
    let (inner, [x, ..]) = graph.fusable::<Transpose>(transposed)?;
    let rank = graph.info(transposed).rank()?;
    let (outer, inner) = (outer.order(rank)?, inner.order(rank)?);
    Some(graph.add(Transpose(Some(outer.iter().map(|&axis| inner[axis] as isize).collect())), &[x]))
}

/// The nodes seen so far, listed under their first input that is not a constant.
#[derive(Default)]
struct SeenNodes(Vec<Vec<usize>>);

/// How far back among the readers of one value a duplicate is sought, which keeps the time linear.
const REACH: usize = 64;

impl SeenNodes {
    /// If an earlier node does the same as `value`'s, returns its first output. Any further outputs are replaced here.
    fn duplicate(&mut self, graph: &mut Graph, value: Id) -> Option<Id> {
        let node = graph.values[value.0].producer?;
        let key = graph.nodes[node].inputs.iter().find(|input| graph.values[input.0].constant.is_none())?.0;
        self.0.resize(graph.values.len(), Vec::new());
        let is_twin =
            |&&other: &&usize| graph.are_duplicates(node, other) && graph.is_visible(graph.nodes[other].outputs[0]);
        let Some(&duplicate) = self.0[key].iter().rev().take(REACH).find(is_twin) else {
            self.0[key].push(node);
            return None;
        };
        let (own, earlier) = (graph.nodes[node].outputs.clone(), graph.nodes[duplicate].outputs.clone());
        for (&old, &new) in own.iter().zip(&earlier).skip(1) {
            graph.replace(old, new);
        }
        Some(earlier[0])
    }
}
