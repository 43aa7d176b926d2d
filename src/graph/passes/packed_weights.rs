//! Keeps a weight that the graph dequantizes in packed form, with one row for each output, as the kernels need.

use crate::error::Result;
use crate::graph::operators::{Dequantize, Gather, Granularity, MatMul, Transpose};
use crate::graph::{Graph, Id};

pub fn pack(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        if let Some((transpose, [matrix, ..])) = graph.producer::<Transpose>(value) {
            return Ok(transpose.order(2).filter(|order| order[0] == 1).and_then(|_| transposed(graph, matrix)));
        }
        if let Some(rows) = from_tied_table(graph, value) {
            return Ok(Some(rows));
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

/// For an embedding table that the output layer shares, turns `dequantize(gather(codes))` into
/// `gather(dequantize(codes))`. Both then read one packed copy.
fn from_tied_table(graph: &mut Graph, value: Id) -> Option<Id> {
    let (&dequantize, [rows, scale, zero_point, ..]) = graph.producer::<Dequantize>(value)?;
    let (Gather { axis: 0 }, [codes, indices, ..]) = graph.fusable(rows)? else {
        return None;
    };
    let table = graph.tensor(codes).filter(|table| table.rank() == 2 && has_one_scale(graph, scale, zero_point))?;
    let transposed = table.with_layout(table.layout().transposed(0, 1));
    (0..graph.values.len())
        .filter_map(|other| graph.tensor(Id(other)))
        .find(|other| other.is_same_view(&transposed))?;
    let table = graph.add(dequantize, &[codes, scale, zero_point]);
    Some(graph.add(Gather { axis: 0 }, &[table, indices]))
}

fn has_one_scale(graph: &Graph, scale: Id, zero_point: Id) -> bool {
    graph.number(scale).is_some() && (zero_point == Id::ABSENT || graph.number(zero_point).is_some())
}

/// The operator and the inputs of a weight that is yet to be packed.
fn stored(graph: &Graph, value: Id) -> Option<(Dequantize, [Id; 3])> {
    let (&dequantize, [codes, scale, zero_point, ..]) = graph.producer::<Dequantize>(value)?;
    let is_constant = graph.tensor(scale).is_some() && (zero_point == Id::ABSENT || graph.tensor(zero_point).is_some());
    (!dequantize.packs && graph.is_weight(codes) && is_constant).then_some((dequantize, [codes, scale, zero_point]))
}

fn packed(graph: &mut Graph, value: Id) -> Option<Id> {
    let (mut dequantize, inputs) = stored(graph, value)?;
    // With one scale the axis means nothing. Reset it, so that two nodes that pack the same table compare equal.
    if has_one_scale(graph, inputs[1], inputs[2]) {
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
