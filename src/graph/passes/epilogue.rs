//! Fuses `activation(layer + residual)` into a linear layer or a convolution, which applies both while its results are
//! in the cache.

use super::pattern::either_order;
use crate::error::Result;
use crate::graph::operators::{Activate, Binary, Convolution, LinearOperator};
use crate::graph::{Graph, Id, Operator};
use crate::nn::Activation;
use crate::tensor::DType;
use std::rc::Rc;

/// The place of the residual among the inputs of both kinds of layer.
const RESIDUAL: usize = 3;

type FusedLayer = (Rc<dyn Operator>, [Id; 4]);

pub fn fuse(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        let fused = with_activation(graph, value).or_else(|| with_residual(graph, value));
        Ok(fused.map(|(layer, inputs)| graph.add_node(layer, &inputs, 1)[0]))
    })
}

/// A copy, with `activation`, of the layer that gives `value`. `None` if it has an activation already.
fn layer(graph: &Graph, value: Id, activation: Option<Activation>) -> Option<FusedLayer> {
    if let Some((LinearOperator { activation: None, .. }, [x, weight, bias, residual, ..])) = graph.fusable(value) {
        return Some((Rc::new(LinearOperator::with(activation)), [x, weight, bias, residual]));
    }
    let (convolution, [x, weight, bias, residual, ..]) = graph.fusable::<Convolution>(value)?;
    let suits = convolution.activation.is_none() && graph.info(value).dtype == Some(DType::F32);
    suits.then(|| (Rc::new(convolution.with(activation)) as _, [x, weight, bias, residual]))
}

fn with_activation(graph: &Graph, value: Id) -> Option<FusedLayer> {
    let (&Activate(activation), [x, ..]) = graph.producer(value)?;
    layer(graph, x, Some(activation))
}

fn with_residual(graph: &Graph, value: Id) -> Option<FusedLayer> {
    either_order(graph, value, Binary::Add).find_map(|[result, residual]| {
        let (layer, mut inputs) = layer(graph, result, None)?;
        let (own, other) = (graph.info(result), graph.info(residual));
        let is_free = std::mem::replace(&mut inputs[RESIDUAL], residual) == Id::ABSENT;
        (is_free && !own.is_broadcast_to(other) && !other.is_broadcast_to(own)).then_some((layer, inputs))
    })
}
