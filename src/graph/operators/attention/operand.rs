//! Applies a chain to a query, key or value without computing anything: reshapes and transposes change its layout, and
//! multiplications are collected in a scale.

use super::{AttentionChain, AttentionLink};
use crate::graph::operators::{Binary, Reshape};
use crate::ops::view;
use crate::tensor::{Layout, Shape, Tensor, concat_shapes};

/// Stands for `scale * tensor`, with each head repeated `repeats` times in a row. The heads are the third dim from the
/// end.
pub struct ScaledOperand {
    pub tensor: Tensor,
    pub repeats: usize,
    pub scale: f64,
}

impl AttentionChain<'_> {
    /// The result of reshaping `shape` to the target in input `index`. `any` can be any tensor that is not empty: it
    /// only lends its storage to a stand-in.
    pub fn reshaped(self, index: usize, copies_zeros: bool, shape: &[usize], any: &Tensor) -> Option<Shape> {
        let mut target = self.inputs.dims(index).ok()?;
        Reshape { copies_zeros }.resolve(shape, &mut target).ok()?;
        let stand_in = any.with_layout(Layout::contiguous(&[]).broadcast_to(shape).ok()?);
        Some(view::reshape(&stand_in, &target).ok()?.shape().into())
    }

    /// What multiplying or dividing by input `index` scales by. `None` unless that is one number of `x`'s dtype with at
    /// most `rank` dims.
    pub fn factor(self, index: usize, operator: Binary, x: &Tensor, rank: usize) -> Option<f64> {
        self.inputs.tensor(index).ok().filter(|number| number.dtype() == x.dtype() && number.rank() <= rank)?;
        let number = self.inputs.scalar(index).ok()?.to_f64();
        match operator {
            Binary::Mul => Some(number),
            Binary::Div => Some(number.recip()),
            _ => None,
        }
    }
}

impl ScaledOperand {
    pub fn new(source: &Tensor, chain: AttentionChain) -> Option<Self> {
        let mut operand = Self { tensor: Some(source).filter(|x| x.numel() > 0)?.clone(), repeats: 1, scale: 1.0 };
        for (link, index) in chain.links.iter().zip(chain.first..) {
            match *link {
                AttentionLink::Reshape { copies_zeros } => {
                    operand.reshape(&chain.reshaped(index, copies_zeros, &operand.shape(), source)?)?;
                }
                AttentionLink::Transpose(ref order) => operand.permute(order)?,
                AttentionLink::Binary(operator) => {
                    operand.scale *= chain.factor(index, operator, source, operand.tensor.rank())?
                }
                _ => return None,
            }
        }
        (operand.tensor.rank() >= 2).then_some(operand)
    }

    pub fn shape(&self) -> Shape {
        let mut shape = Shape::from_slice(self.tensor.shape());
        if let [.., heads, _, _] = &mut shape[..] {
            *heads *= self.repeats;
        }
        shape
    }

    /// Expands `tensor` by `repeats`, which copies it unless there is only one head.
    pub fn repeat(&mut self) -> Option<()> {
        if self.repeats > 1 {
            let repeated = self.tensor.layout().inserted(self.tensor.rank() - 2, self.repeats, 0);
            self.tensor = view::reshape_to(&self.tensor.with_layout(repeated), &self.shape()).ok()?;
            self.repeats = 1;
        }
        Some(())
    }

    fn permute(&mut self, order: &[usize]) -> Option<()> {
        let batch = order.len().saturating_sub(2);
        if !order[..batch].iter().copied().eq(0..batch) {
            self.repeat()?;
        }
        let layout = Some(self.tensor.layout()).filter(|layout| layout.rank() == order.len())?.permuted(order);
        self.tensor = self.tensor.with_layout(layout);
        Some(())
    }

    /// Reshapes to `shape`, which must have as many elements, keeping repeated heads unexpanded where it can.
    pub fn reshape(&mut self, shape: &[usize]) -> Option<()> {
        let (layout, rank) = (self.tensor.layout(), self.tensor.rank());
        // Exporters repeat heads by expanding a new dim after them, and then merging the two.
        if self.repeats == 1 && rank > shape.len().max(3) && layout.strides[rank - 3] == 0 {
            self.repeats = layout.shape[rank - 3];
            self.tensor = self.tensor.with_layout(layout.selected(rank - 3, 0));
        }
        let mut distinct = Shape::from_slice(shape);
        match &mut distinct[..] {
            [.., heads, rows, cols] if self.tensor.shape().ends_with(&[*rows, *cols]) && *heads % self.repeats == 0 => {
                *heads /= self.repeats;
            }
            _ => self.repeat()?,
        }
        self.tensor = view::reshape_to(&self.tensor, &distinct).ok()?;
        Some(())
    }

    /// Broadcasts the dims before the last two to `from`, and then reshapes them to `to`.
    pub fn regroup(&mut self, from: &[usize], to: &[usize]) -> Option<()> {
        let own = self.shape();
        let (batch, matrix) = own.split_at(own.len() - 2);
        let with_matrix = |batch: &[usize]| concat_shapes(batch, matrix);
        if batch != from {
            let mut distinct = with_matrix(from);
            let heads = &mut distinct[from.len().checked_sub(1)?];
            if batch.last().is_none_or(|&own| own == 1) {
                self.repeats = *heads;
            }
            *heads /= self.repeats;
            self.tensor = self.tensor.with_layout(self.tensor.layout().broadcast_to(&distinct).ok()?);
        }
        if from == to { Some(()) } else { self.reshape(&with_matrix(to)) }
    }
}
