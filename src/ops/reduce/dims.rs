//! Which dims a reduction runs over.

use crate::error::Result;
use crate::tensor::{Shape, Tensor, resolve_dims};

/// Which dims of a shape are reduced, and whether the result keeps them with size 1.
#[derive(Clone, Copy)]
pub struct ReduceDims {
    /// One bit for each dim.
    dims: u64,
    keepdim: bool,
}

impl ReduceDims {
    /// An empty list means every dim.
    pub fn new(x: &Tensor, dims: &[isize], keepdim: bool) -> Result<Self> {
        let dims = match *dims {
            [] => u64::MAX,
            [dim] => 1 << x.dim(dim)?,
            _ => resolve_dims(dims, x.rank())?.iter().fold(0, |bits, dim| bits | 1 << dim),
        };
        Ok(Self { dims, keepdim })
    }

    /// One dim, which the result keeps.
    pub fn dim(dim: usize) -> Self {
        Self { dims: 1 << dim, keepdim: true }
    }

    /// `first` and every later dim.
    pub fn dims_from(first: usize) -> Self {
        Self { dims: u64::MAX << first, keepdim: false }
    }

    pub fn reduces(self, dim: usize) -> bool {
        self.dims >> dim & 1 == 1
    }

    /// How many elements go into each result.
    pub fn count(self, x: &Tensor) -> usize {
        let sizes = x.shape().iter().enumerate();
        sizes.map(|(dim, &size)| if self.reduces(dim) { size } else { 1 }).product()
    }

    pub fn result_shape(self, x: &Tensor) -> Shape {
        let mut shape = Shape::new();
        for (dim, &size) in x.shape().iter().enumerate() {
            if self.keepdim || !self.reduces(dim) {
                shape.push(if self.reduces(dim) { 1 } else { size });
            }
        }
        shape
    }
}
