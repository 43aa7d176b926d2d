//! Operators that give another layout of the same elements.

use crate::error::{List, Result, ensure};
use crate::graph::shapes::resolve_axis;
use crate::graph::{Dim, Info, Infos, Inputs, Operator, Outputs, same};
use crate::ops::view;
use crate::tensor::{Shape, broadcast_shapes, checked_numel, resolve_dims};

/// The first input's dtype and elements, in a shape yet to be found.
fn unshaped(inputs: &Infos) -> Info {
    Info { shape: None, ..inputs[0].clone() }
}

/// `[x, shape]`. One size may be -1.
#[derive(PartialEq)]
pub struct Reshape {
    /// Whether a size of 0 stands for the input's size in that dim.
    pub copies_zeros: bool,
}

impl Reshape {
    /// The sizes that `target` asks of a tensor of `shape`, -1 being left as it is.
    pub fn resolve(&self, shape: &[usize], target: &mut [isize]) -> Result<()> {
        for (dim, size) in target.iter_mut().enumerate().filter(|(_, size)| self.copies_zeros && **size == 0) {
            ensure!(dim < shape.len(), Shape, "size {dim} is to be copied from shape {}, which lacks it", List(shape));
            *size = shape[dim] as isize;
        }
        Ok(())
    }
}

/// The size that a -1 stands for, when `shape` is reshaped and `rest` are the other sizes.
fn remaining_size(shape: &[Dim], rest: &[Dim]) -> Option<Dim> {
    let product = |dims: &[Dim]| dims.iter().filter_map(|dim| dim.fixed()).try_fold(1i64, i64::checked_mul);
    let mut symbols: Vec<Dim> = shape.iter().copied().filter(|dim| dim.fixed().is_none()).collect();
    for symbol in rest.iter().filter(|dim| dim.fixed().is_none()) {
        symbols.swap_remove(symbols.iter().position(|own| own == symbol)?);
    }
    let (all, taken) = (product(shape)?, product(rest)?);
    match symbols[..] {
        [] => all.checked_div(taken).map(Dim::Fixed),
        [symbol] if all == taken => Some(symbol),
        _ => None,
    }
}

impl Operator for Reshape {
    fn name(&self) -> &str {
        "Reshape"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, mut target) = (inputs.tensor(0)?, inputs.dims(1)?);
        self.resolve(x.shape(), &mut target)?;
        Ok(view::reshape(x, &target)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = unshaped(inputs);
        let mut shape = inputs[1].listed()?;
        for (axis, size) in shape.iter_mut().enumerate().filter(|_| self.copies_zeros) {
            let own = inputs[0].dim(axis as isize);
            if *size == Dim::Fixed(0) {
                *size = own.unwrap_or(Dim::UNKNOWN);
            } else if size.symbol().is_some() && own != Some(*size) {
                // If the symbol is 0 in some run, the input's size is copied instead. So the result is not known to
                // equal it.
                *size = Dim::PASSING;
            }
        }
        if let Some(open) = shape.iter().position(|&size| size == Dim::Fixed(-1)) {
            shape.remove(open);
            let size = inputs[0].shape.as_ref().and_then(|own| remaining_size(own, &shape));
            shape.insert(open, size.unwrap_or(Dim::UNKNOWN));
        }
        outputs[0].shape = Some(shape);
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn is_light(&self) -> bool {
        true
    }
}

/// The order of the input's dims in the output. Without one they are reversed.
#[derive(PartialEq)]
pub struct Transpose(pub Option<Vec<isize>>);

impl Transpose {
    pub fn by(order: &[isize]) -> Self {
        Self(Some(order.into()))
    }

    /// The order for an input of `rank` dims, if it is a permutation of them.
    pub fn order(&self, rank: usize) -> Option<Shape> {
        let Some(order) = &self.0 else {
            return Some((0..rank).rev().collect());
        };
        resolve_dims(order, rank).ok().filter(|order| order.len() == rank)
    }
}

impl Operator for Transpose {
    fn name(&self) -> &str {
        "Transpose"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let x = inputs.tensor(0)?;
        Ok(match self.order(x.rank()) {
            Some(order) => x.with_layout(x.layout().permuted(&order)),
            None => view::permute(x, self.0.as_deref().unwrap_or_default())?,
        }
        .into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = unshaped(inputs);
        let unknown = self.0.as_ref().map(|order| vec![Dim::UNKNOWN; order.len()]);
        let shape = inputs[0].shape.as_ref().or(unknown.as_ref())?;
        outputs[0].shape = Some(self.order(shape.len())?.iter().map(|&axis| shape[axis]).collect());
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn is_light(&self) -> bool {
        true
    }
}

/// `[x, axes?]`. Without axes, every dim of size 1 goes.
#[derive(PartialEq)]
pub struct Squeeze;

impl Operator for Squeeze {
    fn name(&self) -> &str {
        "Squeeze"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, axes) = (inputs.tensor(0)?, inputs.dims(1)?);
        for &axis in &axes {
            let size = x.shape()[view::existing_dim(axis, x.rank())?];
            ensure!(size == 1, Shape, "dim {axis} has size {size}, and only one of size 1 can be squeezed");
        }
        Ok(view::squeeze(x, Some(&axes[..]).filter(|axes| !axes.is_empty()))?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = unshaped(inputs);
        let (shape, axes) = (inputs[0].shape.as_ref()?, inputs.fixed_ints(1)?);
        let mut kept = Vec::new();
        for (position, &size) in shape.iter().enumerate() {
            let is_named = axes.iter().any(|&axis| resolve_axis(axis, shape.len()) == Some(position));
            if !is_named && (!axes.is_empty() || size.fixed()? != 1) {
                kept.push(size);
            }
        }
        outputs[0].shape = Some(kept);
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn is_light(&self) -> bool {
        true
    }
}

/// `[x, axes]`, the axes being those of the output.
#[derive(PartialEq)]
pub struct Unsqueeze;

impl Operator for Unsqueeze {
    fn name(&self) -> &str {
        "Unsqueeze"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, axes) = (inputs.tensor(0)?, inputs.dims(1)?);
        let rank = x.rank() + axes.len();
        let axes = resolve_dims(&axes, rank)?;
        let mut layout = x.layout().clone();
        for axis in (0..rank).filter(|axis| axes.contains(axis)) {
            layout = layout.inserted(axis, 1, 1);
        }
        checked_numel(&layout.shape)?;
        Ok(x.with_layout(layout).into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = unshaped(inputs);
        let (mut own, axes) = (inputs[0].shape.as_ref()?.iter(), inputs.fixed_ints(1)?);
        let rank = own.len() + axes.len();
        let is_new = |position: usize| axes.iter().any(|&axis| resolve_axis(axis, rank) == Some(position));
        outputs[0].shape =
            (0..rank).map(|at| if is_new(at) { Some(Dim::Fixed(1)) } else { own.next().copied() }).collect();
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn is_light(&self) -> bool {
        true
    }
}

/// `[x, shape]`, which broadcast to each other.
#[derive(PartialEq)]
pub struct Expand;

impl Operator for Expand {
    fn name(&self) -> &str {
        "Expand"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let x = inputs.tensor(0)?;
        let shape = broadcast_shapes(x.shape(), &inputs.shape(1)?)?;
        checked_numel(&shape)?;
        Ok(x.with_layout(x.layout().broadcast_to(&shape)?).into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0].dtype = inputs[0].dtype;
        outputs[0].shape = Some(Dim::broadcast(inputs[0].shape.as_ref()?, &inputs[1].listed()?));
        if let &[int] = inputs[0].ints.as_deref()? {
            outputs[0].ints = Some(vec![int; outputs[0].list_len()?]);
        }
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn is_light(&self) -> bool {
        true
    }
}
