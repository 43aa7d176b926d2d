//! Reductions that keep the dtype.

use crate::error::Result;
use crate::graph::shapes::resolve_axis;
use crate::graph::{Dim, Info, Infos, Inputs, Operator, Outputs, same};
use crate::ops::reduce::{self, Extreme, ReduceDims};
use crate::ops::{create, view};
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum ReduceKind {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    /// The square root of the sum of squares.
    Length,
    LogSumExp,
}

/// `[x, axes?]`.
#[derive(Clone, Copy, PartialEq)]
pub struct ReduceOperator {
    pub reduction: ReduceKind,
    pub keeps_dims: bool,
    /// Whether an empty list of axes means all of them. Otherwise it means none.
    pub defaults_to_all: bool,
}

/// `max` or `min`. Over no elements, `max` gives the dtype's least value and `min` its greatest.
fn extreme(x: &Tensor, over: ReduceDims, which: Extreme) -> Result<Tensor> {
    if over.count(x) > 0 {
        return reduce::extreme(x, over, which);
    }
    let (dtype, is_largest) = (x.dtype(), matches!(which, Extreme::Largest));
    let identity = if dtype.is_float() {
        Scalar::Number(if is_largest { f64::NEG_INFINITY } else { f64::INFINITY })
    } else {
        let (least, most) = dtype.int_range();
        Scalar::BigInt(if is_largest { least.into() } else { most.into() })
    };
    create::full(reduce::sum(x, over, None)?.shape(), identity, dtype)
}

impl ReduceKind {
    fn apply(self, x: &Tensor, over: ReduceDims) -> Result<Tensor> {
        let floats = || if x.dtype().is_float() { Ok(x.clone()) } else { x.cast(DType::F64) };
        match self {
            Self::Sum => reduce::sum(x, over, None),
            Self::Mean => reduce::mean(&floats()?, over, None),
            Self::Product => reduce::product(x, over, None),
            Self::Max => extreme(x, over, Extreme::Largest),
            Self::Min => extreme(x, over, Extreme::Smallest),
            Self::Length => reduce::norm(&floats()?, over, 2.0),
            Self::LogSumExp => reduce::log_sum_exp(&floats()?, over),
        }?
        .cast(x.dtype())
    }
}

impl Operator for ReduceOperator {
    fn name(&self) -> &str {
        match self.reduction {
            ReduceKind::Sum => "ReduceSum",
            ReduceKind::Mean => "ReduceMean",
            ReduceKind::Product => "ReduceProd",
            ReduceKind::Max => "ReduceMax",
            ReduceKind::Min => "ReduceMin",
            ReduceKind::Length => "ReduceL2",
            ReduceKind::LogSumExp => "ReduceLogSumExp",
        }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, axes) = (inputs.tensor(0)?, inputs.dims(1)?);
        if axes.is_empty() && !self.defaults_to_all {
            // Each element is reduced by itself. That can change it: the length of a negative number is positive.
            let x = view::unsqueeze(x, 0)?;
            return Ok(self.reduction.apply(&x, ReduceDims::new(&x, &[0], false)?)?.into());
        }
        Ok(self.reduction.apply(x, ReduceDims::new(x, &axes, self.keeps_dims)?)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0].dtype = inputs[0].dtype;
        let (shape, axes) = (inputs[0].shape.as_ref()?, inputs.fixed_ints(1)?);
        let is_reduced = |position: usize| {
            (axes.is_empty() && self.defaults_to_all)
                || axes.iter().any(|&axis| resolve_axis(axis, shape.len()) == Some(position))
        };
        let size = |at: usize| if is_reduced(at) { self.keeps_dims.then_some(Dim::Fixed(1)) } else { Some(shape[at]) };
        outputs[0].shape = Some((0..shape.len()).filter_map(size).collect());
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}
