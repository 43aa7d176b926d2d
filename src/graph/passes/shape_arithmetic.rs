//! Exporters compute each shape with a tree of `Shape`, `Gather` and `Concat` nodes. Inference has followed those, so
//! the tree becomes a constant, or one node that reads each size where it first appeared. The tensors that the tree
//! looked at then have fewer readers, and can be fused away.

use crate::error::Result;
use crate::graph::operators::{Reshape, ShapeOf, SizeList, SizeSource};
use crate::graph::shapes::Origin;
use crate::graph::{Dim, Graph, Id};
use crate::ops::view;
use crate::tensor::{DType, Tensor};

pub fn resolve(graph: &mut Graph, value: Id) -> Result<Option<Id>> {
    follow_reshape(graph, value);
    let info = graph.info(value).clone();
    let (Some(ints), Some(dtype), Some(rank)) = (&info.ints, info.dtype, info.rank()) else {
        return Ok(None);
    };
    if let Some(fixed) = info.fixed_ints() {
        let list = Tensor::from_slice(&fixed, &[fixed.len()])?.cast(dtype)?;
        return Ok(Some(graph.constant(view::reshape_to(&list, &[fixed.len()][..rank])?)));
    }
    adopt_symbols(graph, value, ints);
    let mut inputs = Vec::new();
    let sources = ints.iter().map(|&int| source(graph, int, &mut inputs)).collect::<Option<Vec<_>>>();
    let sources = sources.filter(|_| dtype == DType::I64 && !inputs.contains(&value));
    Ok(sources.map(|sources| graph.add(SizeList { sources, info }, &inputs)))
}

/// Where the value of a symbol can be read, if the node being rewritten can see that place.
fn origin(graph: &Graph, symbol: usize) -> Option<Origin> {
    let origin = graph.origins[symbol]?;
    let value = graph.current(origin.value);
    graph.is_visible(value).then_some(Origin { value, ..origin })
}

/// Records where a `Reshape`'s output sizes can be read without running it: each is the size that was asked for or, if
/// that is 0, the input's.
fn follow_reshape(graph: &mut Graph, value: Id) -> Option<()> {
    let (_, [x, target, ..]) = graph.producer::<Reshape>(value)?;
    for axis in 0..graph.info(value).rank()? {
        let (size, asked) = (graph.info(value).dim(axis as isize)?, *graph.info(target).ints.as_ref()?.get(axis)?);
        if let (Dim::Size(symbol), Dim::Size(asked), Some(Dim::Fixed(own))) =
            (size, asked, graph.info(x).dim(axis as isize))
            && graph.origins[symbol as usize].is_none()
        {
            let copying =
                |origin: Origin| Origin { if_zero: if origin.if_zero == 0 { own } else { origin.if_zero }, ..origin };
            graph.origins[symbol as usize] = origin(graph, asked as usize).filter(|_| symbol != asked).map(copying);
        }
    }
    Some(())
}

/// If `value` is a `Shape`, its input becomes the origin of those of its sizes that have no visible one.
fn adopt_symbols(graph: &mut Graph, value: Id, ints: &[Dim]) {
    let Some((shape_of, [x, ..])) = graph.producer::<ShapeOf>(value) else {
        return;
    };
    for (position, int) in shape_of.axes(graph.info(x).rank().unwrap_or(0)).zip(ints) {
        if let Some(symbol) = int.symbol().filter(|&symbol| origin(graph, symbol).is_none()) {
            graph.origins[symbol] = Some(Origin::dim(x, position));
        }
    }
}

fn source(graph: &Graph, int: Dim, inputs: &mut Vec<Id>) -> Option<SizeSource> {
    let Some(symbol) = int.symbol() else {
        return int.fixed().map(SizeSource::Fixed);
    };
    let Origin { value, position, is_element, if_zero } = origin(graph, symbol)?;
    if !inputs.contains(&value) {
        inputs.push(value);
    }
    let input = inputs.iter().position(|&input| input == value)?;
    Some(SizeSource::Read { input, position, is_element, if_zero })
}
