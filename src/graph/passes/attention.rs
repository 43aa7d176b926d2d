//! `softmax(query . key * scale + mask) . value`, however it is spelt out.
//!
//! Exporters vary a lot: they scale the query, the key or the scores, add masks or select by them, merge the batch with
//! the heads and split them again, and guard against NaN. So this matches two matrix products, and whatever chain of
//! such steps leads to each.

use super::pattern::{activation_of, either_order, number_beside, operands};
use crate::error::Result;
use crate::graph::ir::Action;
use crate::graph::operators::{
    AttentionLink, AttentionOperator, Binary, MatMul, Reshape, Softmax, Transpose, Unary, Where,
};
use crate::graph::{Dim, Graph, Id};
use crate::nn::Activation;
use std::rc::Rc;

/// The most nodes in one chain.
const MAX_LINKS: usize = 16;

pub fn fuse(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        let Some((attention, inputs, weights)) = find(graph, value) else {
            return Ok(None);
        };
        let count = attention.infos.len();
        let outputs = graph.add_node(Rc::new(attention), &inputs, count);
        if let Some(weights) = weights {
            graph.replace(weights, outputs[1]);
        }
        Ok(Some(outputs[0]))
    })
}

/// The links that make a value from `source`, each with its input.
struct MatchedChain {
    source: Id,
    links: Vec<(AttentionLink, Id)>,
}

/// One node of a chain: the value that it reads, and its link with that link's other input. A rounding to halves has no
/// link, and is dropped.
type ChainStep = (Id, Option<(AttentionLink, Id)>);

/// Matches attention that ends in `value`. Returns the operator, its inputs, and the attention weights if other nodes
/// read those too.
fn find(graph: &Graph, value: Id) -> Option<(AttentionOperator, Vec<Id>, Option<Id>)> {
    let (MatMul, [weights, values, ..]) = graph.producer(value)?;
    let (weights, shared) = weights_chain(graph, weights)?;
    let mut scores = scores_chain(graph, weights.source, 0)?;
    scores.links.extend(weights.links);
    let (MatMul, [queries, keys, ..]) = graph.producer(scores.source)?;
    // A constant matrix is a layer's weight, and is better packed.
    if [keys, values].iter().any(|&matrix| graph.tensor(matrix).is_some_and(|own| own.rank() == 2)) {
        return None;
    }
    let mut inputs = Vec::new();
    let operands = [(queries, true), (keys, true), (values, false)].map(|(operand, may_scale)| {
        let chain = operand_chain(graph, operand, may_scale);
        inputs.push(chain.source);
        chain.split(&mut inputs)
    });
    let infos = [value].iter().chain(&shared).map(|&output| graph.info(output).outline()).collect();
    let attention = AttentionOperator { operands, scores: scores.split(&mut inputs), infos };
    shared.is_none_or(|weights| !inputs.contains(&weights)).then_some((attention, inputs, shared))
}

impl MatchedChain {
    fn new(value: Id) -> Self {
        Self { source: value, links: Vec::new() }
    }

    /// Extends the chain backwards, by the node that gives `source`.
    fn prepend(&mut self, (source, link): ChainStep) {
        self.source = source;
        self.links.splice(..0, link);
    }

    /// Gives the links, and adds their inputs to a list.
    fn split(self, inputs: &mut Vec<Id>) -> Vec<AttentionLink> {
        inputs.extend(self.links.iter().map(|&(_, input)| input));
        self.links.into_iter().map(|(link, _)| link).collect()
    }
}

fn operand_chain(graph: &Graph, value: Id, may_scale: bool) -> MatchedChain {
    let mut chain = MatchedChain::new(value);
    for _ in 0..MAX_LINKS {
        let value = chain.source;
        let step = neutral(graph, value).or_else(|| transposed(graph, value));
        match step.or_else(|| scaled(graph, value).filter(|_| may_scale)) {
            Some(step) if graph.is_fusable(value) => chain.prepend(step),
            _ => break,
        }
    }
    chain
}

/// The chain from the softmax to `value`. Also returns the value in it that later nodes read too, of which there may be
/// one.
fn weights_chain(graph: &Graph, value: Id) -> Option<(MatchedChain, Option<Id>)> {
    let (mut chain, mut shared, mut readers) = (MatchedChain::new(value), None, 1);
    for _ in 0..MAX_LINKS {
        let value = chain.source;
        if graph.values[value.0].block != graph.current_block() {
            return None;
        }
        if graph.readers(value) != readers {
            if shared.replace(value).is_some()
                || readers > 1
                || readers_so_far(graph, value)? > chain.links.len().min(1)
            {
                return None;
            }
            chain.links.insert(0, (AttentionLink::Output, Id::ABSENT));
        }
        if let Some((&Softmax { axis, logarithm: false }, [scores, ..])) = graph.producer(value) {
            chain.prepend((scores, Some((AttentionLink::Softmax, Id::ABSENT))));
            let is_last = axis == -1 || graph.info(scores).rank() == Some(axis as usize + 1);
            return is_last.then_some((chain, shared));
        }
        let guard = guarded(graph, value);
        readers = if guard.is_some() { 2 } else { 1 };
        chain.prepend(guard.or_else(|| neutral(graph, value))?);
    }
    None
}

/// How many times `value` is read by the nodes before the one being rewritten. It must be in the same block.
fn readers_so_far(graph: &Graph, value: Id) -> Option<usize> {
    let (mut count, producer) = (0, graph.values[value.0].producer?);
    for &node in graph.blocks[graph.current_block().0].nodes.iter().rev().take_while(|&&node| node != producer) {
        let node = &graph.nodes[node];
        if !matches!(node.action, Action::Apply(_) | Action::Removed) {
            return None;
        }
        count += node.inputs.iter().filter(|&&input| graph.current(input) == value).count();
    }
    Some(count)
}

/// The chain from the first product to `value`. In a sum, either term may be the scores.
fn scores_chain(graph: &Graph, value: Id, depth: usize) -> Option<MatchedChain> {
    if depth > MAX_LINKS || !graph.is_fusable(value) {
        return None;
    }
    if graph.producer::<MatMul>(value).is_some() {
        return Some(MatchedChain::new(value));
    }
    let masked = [Binary::Add, Binary::Max].into_iter().flat_map(|operator| {
        either_order(graph, value, operator)
            .map(move |[scores, mask]| (scores, Some((AttentionLink::Binary(operator), mask))))
    });
    let only = [neutral, scaled, filled, capped].iter().find_map(|step| step(graph, value));
    only.into_iter().chain(masked).find_map(|(source, link)| {
        let mut chain = scores_chain(graph, source, depth + 1)?;
        chain.links.extend(link);
        Some(chain)
    })
}

/// `reshape(x)`, or `x` rounded to halves.
fn neutral(graph: &Graph, value: Id) -> Option<ChainStep> {
    if let Some((Unary::RoundTo(_), [x, ..])) = graph.producer(value) {
        return (graph.info(x).dtype == graph.info(value).dtype).then_some((x, None));
    }
    let (&Reshape { copies_zeros }, [x, shape, ..]) = graph.producer(value)?;
    Some((x, Some((AttentionLink::Reshape { copies_zeros }, shape))))
}

fn transposed(graph: &Graph, value: Id) -> Option<ChainStep> {
    let (transpose, [x, ..]) = graph.producer::<Transpose>(value)?;
    Some((x, Some((AttentionLink::Transpose(transpose.order(graph.info(value).rank()?)?), Id::ABSENT))))
}

/// `x * number` or `x / number`, where a run may compute the number from a size.
fn scaled(graph: &Graph, value: Id) -> Option<ChainStep> {
    let is_number =
        |id: Id| graph.info(id).shape.as_ref().is_some_and(|all| all.iter().all(|&dim| dim == Dim::Fixed(1)));
    let products = either_order(graph, value, Binary::Mul).map(|pair| (Binary::Mul, pair));
    let mut all = products.chain(operands(graph, value, Binary::Div).map(|pair| (Binary::Div, pair)));
    let (operator, [x, number]) = all.find(|&(_, [_, number])| is_number(number))?;
    Some((x, Some((AttentionLink::Binary(operator), number))))
}

/// `where(mask, x, number)` or `where(mask, number, x)`.
fn filled(graph: &Graph, value: Id) -> Option<ChainStep> {
    let (Where, [mask, if_true, if_false, ..]) = graph.producer(value)?;
    [(true, if_true, if_false), (false, if_false, if_true)].into_iter().find_map(|(when, number, x)| {
        Some((x, Some((AttentionLink::Fill { when, value: number_beside(graph, number, x)? }, mask))))
    })
}

/// `tanh(x)`, which between two scales is a soft cap.
fn capped(graph: &Graph, value: Id) -> Option<ChainStep> {
    let (_, &[x]) = graph.operator(value).filter(|_| activation_of(graph, value) == Some(Activation::Tanh))? else {
        return None;
    };
    Some((x, Some((AttentionLink::Tanh, Id::ABSENT))))
}

/// `where(isNaN(x), 0, x)`
fn guarded(graph: &Graph, value: Id) -> Option<ChainStep> {
    let (x, Some((AttentionLink::Fill { when: true, value: 0.0 }, test))) = filled(graph, value)? else {
        return None;
    };
    let (operator, inputs) = graph.operator(test).filter(|_| graph.is_fusable(test))?;
    (operator.name() == "IsNaN" && inputs == [x]).then_some((x, Some((AttentionLink::ZeroIfNan, Id::ABSENT))))
}
