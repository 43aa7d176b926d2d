//! Consecutive layers that treat each row by itself become one [`RowWise`] step. This comes last, as it takes the
//! layers with their weights packed.

use crate::error::Result;
use crate::graph::ir::{Action, GraphNode};
use crate::graph::operators::{
    Chained, LinearOperator, Linears, MAX_RESULTS, Norm, RowLayer, RowOperand, RowResult, RowWise,
};
use crate::graph::{Dim, Graph, Id};
use crate::ops::elementwise::chain::Link;
use crate::ops::matmul;
use crate::tensor::{DType, Wire};
use std::rc::Rc;

pub fn fuse(graph: &mut Graph) -> Result<()> {
    for block in 0..graph.blocks.len() {
        let mut group = Group::default();
        for node in graph.blocks[block].nodes.clone() {
            let GraphNode { action, outputs, .. } = &graph.nodes[node];
            if matches!(action, Action::Removed) {
                continue;
            }
            let found = as_layer(graph, &graph.nodes[node]);
            let follows = |(_, [x, _]): &(RowLayer, [Id; 2])| {
                let has_capacity = group.results.len() + outputs.len() <= MAX_RESULTS;
                has_capacity && group.inputs.first().is_some_and(|&first| rows(graph, first) == rows(graph, *x))
            };
            if !found.as_ref().is_some_and(follows) {
                std::mem::take(&mut group).finish(graph);
            }
            if let Some((layer, operands)) = found {
                group.push(graph, node, layer, operands);
            }
        }
        group.finish(graph);
    }
    Ok(())
}

/// The size of the last dim of float32 rows, if it is known and not zero.
#[inline(never)]
fn width(graph: &Graph, value: Id) -> Option<usize> {
    let info = Some(graph.info(value)).filter(|info| info.dtype == Some(DType::F32))?;
    usize::try_from(info.dim(-1)?.fixed()?).ok().filter(|&width| width > 0)
}

/// All dims but the last.
#[inline(never)]
fn rows(graph: &Graph, value: Id) -> Option<&[Dim]> {
    Some(graph.info(value).shape.as_ref()?.split_last()?.1)
}

/// What a node does to each row, and its operands, if their shapes are known to fit without broadcasting.
fn as_layer(graph: &Graph, node: &GraphNode) -> Option<(RowLayer, [Id; 2])> {
    let Action::Apply(operator) = &node.action else {
        return None;
    };
    let input = |index: usize| node.inputs.get(index).copied().unwrap_or(Id::ABSENT);
    let (x, len) = (input(0), width(graph, input(0))?);
    let (layer, other) = if let Some(linear) = operator.downcast::<LinearOperator>() {
        (linears(std::slice::from_ref(linear), len)?, input(3))
    } else if let Some(Linears(several)) = operator.downcast() {
        (linears(several, len)?, Id::ABSENT)
    } else if let Some(&Norm { axis, centered, eps }) = operator.downcast() {
        graph.info(x).axis(axis).filter(|&axis| Some(axis + 1) == graph.info(x).rank())?;
        let mut affine = [None, None];
        for (row, index) in affine.iter_mut().zip(1..).filter(|(_, index)| input(*index) != Id::ABSENT) {
            *row = Some(graph.tensor(input(index)).filter(|row| row.shape() == [len])?.dense_as(DType::F32).ok()?);
        }
        (RowLayer::Norm { affine, centered, eps: eps as f32 }, Id::ABSENT)
    } else {
        let Chained { chain, .. } = operator.downcast()?;
        let layer = match (&chain.links[..], &chain.wires[..]) {
            ([Link::Add], [[Wire::Input(0), Wire::Input(1)]]) => RowLayer::Add,
            ([Link::Mul], [[Wire::Input(0), Wire::Input(1)]]) => RowLayer::Mul,
            _ => return None,
        };
        width(graph, input(1)).filter(|&other| other == len)?;
        (layer, input(1))
    };
    let outputs = if let RowLayer::Linears(linears) = &layer { linears[0].0.outputs() } else { len };
    let fits = other == Id::ABSENT || (rows(graph, other) == rows(graph, x) && width(graph, other) == Some(outputs));
    fits.then_some((layer, [x, other]))
}

/// `None` unless every weight is packed: any other would be copied again for each batch of rows.
fn linears(operators: &[LinearOperator], inputs: usize) -> Option<RowLayer> {
    let mut linears = Vec::new();
    for linear in operators {
        let layer = linear.prepared().filter(|layer| layer.inputs() == inputs && matmul::is_packed(layer.weight()))?;
        linears.push((layer.clone(), linear.activation));
    }
    Some(RowLayer::Linears(linears))
}

#[derive(Default)]
struct Group {
    operator: RowWise,
    nodes: Vec<usize>,
    inputs: Vec<Id>,
    /// Each result, with the number of its readers outside the group.
    results: Vec<(Id, usize)>,
}

impl Group {
    fn push(&mut self, graph: &Graph, node: usize, layer: RowLayer, operands: [Id; 2]) {
        let operands = [self.operand(operands[0]), self.operand(operands[1])];
        self.operator.layers.push((layer, operands));
        self.nodes.push(node);
        for &output in &graph.nodes[node].outputs {
            self.results.push((output, graph.readers(output)));
        }
    }

    #[inline(never)]
    fn operand(&mut self, value: Id) -> RowOperand {
        if value == Id::ABSENT {
            return RowOperand::Absent;
        }
        if let Some(number) = self.results.iter().position(|&(result, _)| result == value) {
            self.results[number].1 -= 1;
            return RowOperand::Result(number);
        }
        self.inputs.push(value);
        RowOperand::Input(self.inputs.len() - 1)
    }

    /// Replaces the group's nodes by one step, in the place of the last. It leaves the counts of readers stale, which
    /// is safe only because no pass follows.
    #[inline(never)]
    fn finish(self, graph: &mut Graph) {
        let Self { mut operator, nodes, inputs, results } = self;
        let has_product = operator.layers.iter().any(|(layer, _)| matches!(layer, RowLayer::Linears(_)));
        let (&[_, .., last], true) = (&nodes[..], has_product) else {
            return;
        };
        let mut outputs = Vec::new();
        for (value, readers) in results {
            let Some(width) = width(graph, value) else { return };
            operator.results.push(RowResult { width, is_output: readers > 0 });
            if readers > 0 {
                outputs.push(value);
            }
        }
        for node in nodes {
            if let Action::Apply(part) = std::mem::replace(&mut graph.nodes[node].action, Action::Removed) {
                operator.name += if operator.name.is_empty() { "" } else { "+" };
                operator.name += part.name();
            }
            graph.nodes[node].outputs.clear();
        }
        for output in &outputs {
            graph.values[output.0].producer = Some(last);
        }
        let node = &mut graph.nodes[last];
        (node.action, node.inputs, node.outputs) = (Action::Rows(Rc::new(operator)), inputs, outputs);
    }
}
