//! A decoder's attention. Updating the cache and attending are separate operators, because the last layer caches every
//! token but attends only for the last one.

use crate::error::Result;
use crate::graph::{Inputs, Operator, Outputs};
use crate::nn::{self, AttentionInputs, KvCache};
use crate::ops::{norm, rope};
use crate::tensor::{DType, Layout, Tensor};

/// What is applied to each head of the queries or the keys: an optional norm, then the rotary embedding.
pub struct Rotation {
    pub head_size: usize,
    /// The weight of an RMS norm that comes first.
    pub norm: Option<Tensor>,
    pub eps: f64,
    pub interleaved: bool,
}

impl Rotation {
    /// `[tokens, heads * size]` as `[heads, tokens, size]`.
    #[inline(never)]
    fn by_head(&self, x: &Tensor) -> Tensor {
        let shape = [x.shape()[0], x.shape()[1] / self.head_size, self.head_size];
        x.with_layout(Layout { offset: x.layout().offset, ..Layout::contiguous(&shape) }.transposed(0, 1))
    }

    /// Takes input 0 and rotates it, in place if it can, by the last rows of the table at input 1.
    #[inline(never)]
    fn apply(&self, inputs: &mut Inputs) -> Result<Tensor> {
        let mut x = inputs.tensor(0)?.clone();
        inputs.take(0);
        let (tokens, width, size) = (x.shape()[0], x.shape()[1], self.head_size);
        if let Some(weight) = &self.norm {
            let heads =
                x.with_layout(Layout { offset: x.layout().offset, ..Layout::contiguous(&[x.numel() / size, size]) });
            x = norm::rms_norm(&heads, &[size], Some(weight), Some(self.eps))?
                .with_layout(Layout::contiguous(x.shape()));
        }
        x.make_unique()?;
        let table = inputs.tensor(1)?.values::<f32>();
        let rotations = table[table.len() - tokens * size..].chunks_exact(size);
        for (heads, rotation) in x.values_mut().chunks_exact_mut(width).zip(rotations) {
            rope::rotate_heads(heads, rotation, self.interleaved);
        }
        Ok(self.by_head(&x))
    }
}

/// `[keys, rotations, values, cached keys, cached values]`: both caches with the new rows.
pub struct Cache(pub Rotation);

impl Operator for Cache {
    fn name(&self) -> &str {
        "Cache"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (keys, values) = (self.0.apply(inputs)?, self.0.by_head(inputs.tensor(2)?));
        Ok(vec![KvCache::append(inputs.tensor(3)?, &keys, 1)?, KvCache::append(inputs.tensor(4)?, &values, 1)?].into())
    }
}

/// `[queries, rotations, keys, values]`. The queries are those of the last tokens.
pub fn attend(layer: &nn::Attention, rotation: &Rotation, inputs: &mut Inputs) -> Result<Outputs> {
    let mut attended = Tensor::uninit(DType::F32, inputs.tensor(0)?.shape())?;
    let queries = rotation.apply(inputs)?;
    layer.run(AttentionInputs::new(&queries, inputs.tensor(2)?, inputs.tensor(3)?), attended.values_mut())?;
    Ok(attended.into())
}
