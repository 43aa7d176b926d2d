//! From the hidden states of each text's tokens to one vector, as sentence-transformers does it.

use crate::error::Result;
use crate::graph::{Id, Inputs, Outputs};
use crate::models::builder::Builder;
use crate::models::config::{Config, Json};
use crate::ops::matmul::{Matrix, gemm};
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
    /// Each with its name, and with the flag that older files set for it.
    const ALL: [(Self, &str, &str); 6] = [
        (Self::First, "cls", "pooling_mode_cls_token"),
        (Self::Max, "max", "pooling_mode_max_tokens"),
        (Self::Mean, "mean", "pooling_mode_mean_tokens"),
        (Self::RootMean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
        (Self::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
        (Self::Last, "lasttoken", "pooling_mode_lasttoken"),
    ];

    /// Those of a Pooling module, in the order in which their results are joined.
    pub fn read(config: &Config) -> Result<Vec<Self>> {
        let mut modes = Vec::new();
        let names = match config.get("pooling_mode") {
            Some(Json::List(names)) => names,
            name => name.map_or(&[][..], std::slice::from_ref),
        };
        for name in names {
            let found = Self::ALL.iter().find(|mode| Some(mode.1) == name.text());
            modes.push(found.ok_or_else(|| config.unsupported("pooling_mode"))?.0);
        }
        for (mode, _, flag) in Self::ALL {
            if names.is_empty() && config.flag(flag, false)? {
                modes.push(mode);
            }
        }
        if modes.is_empty() {
            modes.push(Self::Mean);
        }
        Ok(modes)
    }

    /// `states` are those of a text after its first `skipped` tokens.
    fn apply(self, states: &[f32], skipped: usize, out: &mut [f32]) -> Result<()> {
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
                for (position, share) in (skipped + 1..).zip(shares.iter_mut()) {
                    *share = match self {
                        Self::Mean => 1.0 / count,
                        Self::RootMean => 1.0 / count.sqrt(),
                        _ => 2.0 * position as f32 / (count * (2 * skipped + len + 1) as f32),
                    };
                }
                gemm(Matrix::new(&shares, 1, len), Matrix::new(states, len, size), out, size, false)?;
            }
        }
        Ok(())
    }
}

/// One row for each text, in which the results of the `modes` are joined. `skipped` tokens of each do not count.
pub fn add(builder: &mut Builder, modes: Vec<Mode>, states: Id, lengths: Id, skipped: Id) -> Id {
    let width = builder.width(states).saturating_mul(modes.len());
    builder.function("Pooling", &[lengths, states, skipped], width, Box::new(move |inputs| pool(&modes, inputs)))
}

fn pool(modes: &[Mode], inputs: &Inputs) -> Result<Outputs> {
    let (lengths, hidden) = (inputs.tensor(0)?.values::<u32>(), inputs.tensor(1)?);
    let (size, skipped) = (hidden.shape()[1], inputs.number_or(2, 0.0)? as usize);
    let mut pooled = Tensor::uninit(DType::F32, &[lengths.len(), size.saturating_mul(modes.len())])?;
    let (mut rest, mut parts) = (hidden.values::<f32>(), pooled.values_mut().chunks_exact_mut(size));
    for &len in lengths {
        let states;
        (states, rest) = rest.split_at(len as usize * size);
        // The tokenizer may merge a short text into its prompt's last token, so always keep one.
        let skipped = skipped.min(len as usize - 1);
        for (mode, out) in modes.iter().zip(&mut parts) {
            mode.apply(&states[skipped * size..], skipped, out)?;
        }
    }
    Ok(pooled.into())
}
