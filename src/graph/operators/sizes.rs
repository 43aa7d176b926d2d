//! Sizes as int64 tensors.

use crate::error::{Result, error};
use crate::graph::{Dim, Info, Infos, Inputs, IntList, Operator, Outputs, same};
use crate::tensor::{DType, Tensor};
use std::ops::Range;

/// The sizes of some dims. Bounds count from the end if negative, and are clamped.
#[derive(PartialEq)]
pub struct ShapeOf {
    pub start: i64,
    pub end: i64,
}

impl ShapeOf {
    pub const ALL: Self = Self { start: 0, end: i64::MAX };

    pub fn axes(&self, rank: usize) -> Range<usize> {
        let index = |bound: i64| if bound < 0 { bound + rank as i64 } else { bound }.clamp(0, rank as i64) as usize;
        index(self.start)..index(self.end).max(index(self.start))
    }
}

impl Operator for ShapeOf {
    fn name(&self) -> &str {
        "Shape"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let shape = inputs.tensor(0)?.shape();
        let sizes: IntList = shape[self.axes(shape.len())].iter().map(|&size| size as i64).collect();
        Ok(Tensor::from_slice(&sizes, &[sizes.len()])?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        let ints = inputs[0].shape.as_ref().map(|shape| shape[self.axes(shape.len())].to_vec());
        let len = ints.as_ref().map_or(Dim::UNKNOWN, |ints| Dim::Fixed(ints.len() as i64));
        outputs[0] = Info { dtype: Some(DType::I64), shape: Some(vec![len]), ints };
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn is_light(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum SizeSource {
    Fixed(i64),
    /// A dim or an element of an input, or `if_zero` if that is 0.
    Read {
        input: usize,
        position: usize,
        is_element: bool,
        if_zero: i64,
    },
}

/// Builds a short list of integers by reading each from a dim or an element of some input. It replaces a tree of shape
/// arithmetic.
pub struct SizeList {
    pub sources: Vec<SizeSource>,
    /// What is known of the list.
    pub info: Info,
}

impl Operator for SizeList {
    fn name(&self) -> &str {
        "Sizes"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let mut sizes = IntList::new();
        for &source in &self.sources {
            sizes.push(match source {
                SizeSource::Fixed(size) => size,
                SizeSource::Read { input, position, is_element, if_zero } => {
                    let found = match is_element {
                        true => inputs.ints(input)?.get(position).copied(),
                        false => inputs.tensor(input)?.shape().get(position).map(|&size| size as i64),
                    };
                    let found = found.ok_or_else(|| error!(Shape, "an input has fewer dims than the graph implies"))?;
                    if found == 0 { if_zero } else { found }
                }
            });
        }
        let shape = [sizes.len()];
        Ok(Tensor::from_slice(&sizes, if self.info.rank() == Some(0) { &[] } else { &shape })?.into())
    }

    fn infer(&self, _: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = self.info.clone();
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        other
            .downcast::<Self>()
            .is_some_and(|other| other.sources == self.sources && other.info.shape == self.info.shape)
    }

    fn is_light(&self) -> bool {
        true
    }
}
