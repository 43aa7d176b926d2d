//! Several element-wise operators on float32 in one pass over memory.

use super::HEAVY;
use crate::error::{Result, ensure};
use crate::ops::epilogue::Activation;
use crate::simd::*;
use crate::tensor::{BLOCK, Batch, DType, Map, Tensor, Wire};
use smallvec::SmallVec;

pub const MAX_INPUTS: usize = 3;
pub const MAX_LINKS: usize = 12;

/// One operator of a chain. Those of one operand ignore the second.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    Neg,
    Abs,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Erf,
    Activation(Activation),
}

impl Link {
    #[expect(clippy::redundant_closure, reason = "a function that several loops are given is not inlined")]
    fn apply(self, batch: &mut Batch) {
        match self {
            Self::Add => batch.quick_binary::<f32>(|a, b| a + b),
            Self::Sub => batch.quick_binary::<f32>(|a, b| a - b),
            Self::Mul => batch.quick_binary::<f32>(|a, b| a * b),
            Self::Div => batch.binary::<f32>(|a, b| a / b),
            Self::Max => batch.quick_binary::<f32>(larger::<f32>),
            Self::Min => batch.quick_binary::<f32>(smaller::<f32>),
            Self::Neg => batch.unary::<f32>(|x| -x),
            Self::Abs => batch.unary::<f32>(|x| x.abs()),
            Self::Sqrt => batch.unary::<f32>(|x| x.sqrt()),
            Self::Exp => batch.unary::<f32>(|x| math::exp::<f32>(x)),
            Self::Log => batch.unary::<f32>(|x| math::log::<f32>(x)),
            Self::Sin => batch.unary::<f32>(|x| math::sin::<f32>(x)),
            Self::Cos => batch.unary::<f32>(|x| math::cos::<f32>(x)),
            Self::Erf => batch.unary::<f32>(|x| math::erf::<f32>(x)),
            Self::Activation(activation) => {
                batch.quick_unary::<f32>(|x| x);
                activation.apply_here(bytemuck::cast_slice_mut(batch.output()));
            }
        }
    }

    /// The work for one element, an addition being 1.
    pub fn cost(self) -> usize {
        match self {
            Self::Exp | Self::Log | Self::Sin | Self::Cos | Self::Erf => HEAVY,
            Self::Div | Self::Sqrt => 2,
            Self::Activation(activation) => activation.cost(),
            _ => 1,
        }
    }
}

/// One to [`MAX_LINKS`] operators, and the operands of each. The last gives the result.
#[derive(Clone, Default, PartialEq)]
pub struct Chain {
    pub links: Vec<Link>,
    pub wires: Vec<[Wire; 2]>,
}

impl Chain {
    /// Takes one to [`MAX_INPUTS`] tensors that broadcast. One that nothing else refers to may become the result.
    pub fn run(&self, inputs: &mut [&mut Tensor]) -> Result<Tensor> {
        ensure!((1..=MAX_INPUTS).contains(&inputs.len()), Internal, "a chain has 1 to {MAX_INPUTS} inputs");
        let cost = self.links.iter().map(|link| link.cost()).sum();
        let kernel = |batch: &mut Batch| batch.compose(&self.wires, &|link, batch| self.links[link].apply(batch));
        for place in 0..inputs.len() {
            let (before, rest) = inputs.split_at_mut(place);
            // Overwrite an input only if it is large. For a small one, allocating is quicker than planning that.
            if let [target, after @ ..] = rest
                && target.numel() >= BLOCK
            {
                let others: SmallVec<[_; MAX_INPUTS]> =
                    before.iter().chain(&*after).map(|x| (&**x, DType::F32)).collect();
                let map = Map { inputs: &others, computed: DType::F32, result: DType::F32, cost };
                if map.run_in_place(target, place, &kernel)? {
                    return Ok(target.clone());
                }
            }
        }
        let all: SmallVec<[_; MAX_INPUTS]> = inputs.iter().map(|x| (&**x, DType::F32)).collect();
        Map { inputs: &all, computed: DType::F32, result: DType::F32, cost }.run(&kernel)
    }
}
