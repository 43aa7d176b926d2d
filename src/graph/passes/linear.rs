//! A product with a constant matrix becomes a layer, which packs the matrix once and adds the bias on the way.

use super::pattern::either_order;
use crate::error::Result;
use crate::graph::operators::{Binary, LinearOperator, MatMul, Transpose};
use crate::graph::{Graph, Id};
use crate::ops::view;
use crate::tensor::{DType, Tensor};

pub fn fuse(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        if let Some((MatMul, [x, matrix, ..])) = graph.producer(value)
            && graph.tensor(matrix).is_some_and(|own| own.rank() == 2 && own.dtype() == DType::F32 && own.numel() > 0)
        {
            let weight = graph.add(Transpose(None), &[matrix]);
            return Ok(Some(graph.add(LinearOperator::default(), &[x, weight])));
        }
        let Some((x, weight, bias)) = with_bias(graph, value) else {
            return Ok(None);
        };
        let bias = graph.constant(view::reshape(&bias, &[-1])?);
        Ok(Some(graph.add(LinearOperator::default(), &[x, weight, bias])))
    })
}

/// `linear(x, weight) + bias`, where the bias has a value for each output.
fn with_bias(graph: &Graph, value: Id) -> Option<(Id, Id, Tensor)> {
    either_order(graph, value, Binary::Add).find_map(|[product, bias]| {
        let (_, [x, weight, Id::ABSENT, ..]) = graph.fusable::<LinearOperator>(product)? else {
            return None;
        };
        let (bias, outputs) = (graph.tensor(bias)?, graph.tensor(weight)?.shape()[0]);
        let is_row = bias.shape().last() == Some(&outputs) && bias.numel() == outputs && bias.dtype() == DType::F32;
        (is_row && bias.rank() <= graph.info(x).rank().unwrap_or(1)).then(|| (x, weight, bias.clone()))
    })
}
