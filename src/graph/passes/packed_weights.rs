//! A weight that is dequantized stays packed, in rows that each belong to one output, as the kernels want them.

use crate::error::Result;
use crate::graph::operators::{Dequantize, Granularity, MatMul, Transpose};
use crate::graph::{Graph, Id};

pub fn pack(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        if let Some((transpose, [matrix, ..])) = graph.producer::<Transpose>(value) {
            return Ok(transpose.order(2).filter(|order| order[0] == 1).and_then(|_| transposed(graph, matrix)));
        }
        // A product's outputs are the columns of its matrix.
        let Some((MatMul, [x, matrix, ..])) = graph.producer(value) else {
            return Ok(None);
        };
        Ok(transposed(graph, matrix).map(|weight| {
            let weight = packed(graph, weight).unwrap_or(weight);
            let matrix = graph.add(Transpose(None), &[weight]);
            graph.add(MatMul, &[x, matrix])
        }))
    })?;
    // Filters and tables are stored in rows already.
    graph.rewrite(&mut |graph, value| Ok(packed(graph, value)))
}

/// The operator and the inputs of a weight that is yet to be packed.
fn stored(graph: &Graph, value: Id) -> Option<(Dequantize, [Id; 3])> {
    let (&dequantize, [codes, scale, zero_point, ..]) = graph.producer::<Dequantize>(value)?;
    let is_constant = graph.tensor(scale).is_some() && (zero_point == Id::ABSENT || graph.tensor(zero_point).is_some());
    (!dequantize.packs && graph.is_weight(codes) && is_constant).then_some((dequantize, [codes, scale, zero_point]))
}

fn packed(graph: &mut Graph, value: Id) -> Option<Id> {
    let (mut dequantize, inputs) = stored(graph, value)?;
    // Where the axis has no meaning, it must not keep two packings of one table from being found equal.
    if inputs[1..].iter().all(|&parameter| parameter == Id::ABSENT || graph.number(parameter).is_some()) {
        dequantize.granularity = Granularity { axis: 0, block: 0 };
    }
    Some(graph.add(Dequantize { packs: true, ..dequantize }, &inputs))
}

/// The transpose of a stored matrix, by transposing its codes.
fn transposed(graph: &mut Graph, value: Id) -> Option<Id> {
    let (mut dequantize, inputs) = stored(graph, value).filter(|_| graph.info(value).rank() == Some(2))?;
    dequantize.granularity.axis = 1 - graph.info(value).axis(dequantize.granularity.axis)? as isize;
    let inputs = inputs.map(|input| if input == Id::ABSENT { input } else { graph.add(Transpose(None), &[input]) });
    Some(graph.add(dequantize, &inputs))
}
