//! What several families of operators share: facts about outputs, and checks of operands.

use super::Node;
use crate::error::{List, Result, ensure};
use crate::graph::{Dim, Info, Rule};
use crate::tensor::{DType, Shape, Tensor, resolve_dims};

/// The shape of the first input, in another dtype.
pub fn retyped(node: &Node, dtype: DType) -> Info {
    Info::new(Some(dtype), node.input_info(0).shape)
}

/// The first input's dtype, with `rank` dims.
pub fn of_rank(node: &Node, rank: Option<usize>) -> Rule {
    Rule::Known(vec![Info::ranked(node.input_info(0).dtype, rank)])
}

/// The shape of the first input, with these sizes in the place of an axis.
pub fn with_axis(node: &Node, axis: isize, sizes: &[Dim]) -> Option<Vec<Dim>> {
    let info = node.input_info(0);
    let (axis, shape) = (info.axis(axis)?, info.shape?);
    Some([&shape[..axis], sizes, &shape[axis + 1..]].concat())
}

/// Refuses an operand that does not have exactly this shape.
pub fn require_shape(name: &str, x: &Tensor, shape: &[usize]) -> Result<()> {
    ensure!(x.shape() == shape, Shape, "{name} must have shape {}, not {}", List(shape), List(x.shape()));
    Ok(())
}

/// The sizes of an operand that must have `N` dims.
pub fn sizes_of<const N: usize>(name: &str, x: &Tensor) -> Result<[usize; N]> {
    require_rank(name, x, N)?;
    Ok(std::array::from_fn(|dim| x.shape()[dim]))
}

pub fn require_rank(name: &str, x: &Tensor, rank: usize) -> Result<()> {
    ensure!(x.rank() == rank, Shape, "{name} must have {rank} dims, not shape {}", List(x.shape()));
    Ok(())
}

/// The dims that a list of axes names, or all if it is empty.
pub fn listed_or_all(axes: &[isize], rank: usize) -> Result<Shape> {
    ensure!(rank > 0 || axes.is_empty(), Index, "a scalar has no axes");
    if axes.is_empty() { Ok((0..rank).collect()) } else { resolve_dims(axes, rank) }
}
