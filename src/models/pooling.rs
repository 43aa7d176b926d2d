//! From the hidden states of each text's tokens to one vector, as sentence-transformers does it.

use super::bert::Pass;
use crate::error::Result;
use crate::ops::matmul::{Matrix, gemm};
use crate::ops::norm::normalize;
use crate::tensor::{Buffer, DType, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    First,
    Max,
    Mean,
    /// The sum over the square root of the length.
    RootMean,
    /// Each token counts as much as its position, from 1.
    WeightedMean,
    Last,
}

impl Mode {
    pub const ALL: [Self; 6] = [Self::First, Self::Max, Self::Mean, Self::RootMean, Self::WeightedMean, Self::Last];
    /// The names that sentence-transformers gives [`Mode::ALL`].
    pub const NAMES: [&str; 6] = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"];

    fn apply(self, states: &[f32], out: &mut [f32]) -> Result<()> {
        let (size, len) = (out.len(), states.len() / out.len());
        match self {
            Self::First => out.copy_from_slice(&states[..size]),
            Self::Last => out.copy_from_slice(&states[states.len() - size..]),
            Self::Max => {
                out.copy_from_slice(&states[..size]);
                for state in states.chunks_exact(size) {
                    for (most, &value) in out.iter_mut().zip(state) {
                        if value > *most {
                            *most = value;
                        }
                    }
                }
            }
            Self::Mean | Self::RootMean | Self::WeightedMean => {
                let (mut shares, count) = (Buffer::<f32>::uninit(len)?, len as f32);
                for (position, share) in shares.iter_mut().enumerate() {
                    *share = match self {
                        Self::Mean => 1.0 / count,
                        Self::RootMean => 1.0 / count.sqrt(),
                        _ => 2.0 * (position + 1) as f32 / (count * (count + 1.0)),
                    };
                }
                gemm(Matrix::new(&shares, 1, len), Matrix::new(states, len, size), out, size, false)?;
            }
        }
        Ok(())
    }
}

pub struct Pooling {
    /// Their results are joined.
    pub modes: Vec<Mode>,
    pub normalized: bool,
}

impl Pooling {
    /// One row for each text of a finished pass.
    pub fn apply(&self, pass: &Pass) -> Result<Tensor> {
        let size = pass.hidden.shape()[1];
        let mut pooled = Tensor::uninit(DType::F32, &[pass.lengths.len(), size.saturating_mul(self.modes.len())])?;
        let (mut rest, mut parts) = (pass.hidden.values::<f32>(), pooled.values_mut().chunks_exact_mut(size));
        for &len in pass.lengths.iter() {
            let states;
            (states, rest) = rest.split_at(len as usize * size);
            for (mode, out) in self.modes.iter().zip(&mut parts) {
                mode.apply(states, out)?;
            }
        }
        if self.normalized { normalize(&pooled, -1, 2.0, 1e-12) } else { Ok(pooled) }
    }
}
