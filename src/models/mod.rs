//! Models as graphs: their settings and the names of their weights in, a program out.

pub mod builder;
pub mod config;
pub mod decoder;
pub mod encoder;
pub mod sampling;

use crate::error::{List, Result, ensure};
use crate::nn::Activation::{self, Gelu, GeluTanh, Relu, Silu};
use crate::tensor::{Buffer, DType, Tensor};
use config::Config;

/// The activation that a setting names, in transformers' words.
pub fn activation(config: &Config, key: &str, fallback: &str) -> Result<Activation> {
    let names = ["gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish"];
    Ok([Gelu, GeluTanh, GeluTanh, Relu, Silu, Silu][config.choice(key, &names, Some(fallback))?])
}

/// Checks a list of at least one token.
pub fn token_ids(ids: &Tensor, vocabulary: usize) -> Result<Buffer<u32>> {
    ensure!(
        ids.rank() == 1 && ids.numel() > 0,
        Shape,
        "ids must be a flat list of at least one token, not of shape {}",
        List(ids.shape())
    );
    ensure!(ids.dtype().is_int(), Dtype, "ids must be integers, not {}", ids.dtype_name());
    let mut checked = Buffer::uninit(ids.numel())?;
    for (slot, &id) in checked.iter_mut().zip(ids.dense_as(DType::I64)?.values::<i64>()) {
        ensure!(
            (0..vocabulary as i64).contains(&id),
            Index,
            "token {id} is outside the model's vocabulary of {vocabulary}"
        );
        *slot = id as u32;
    }
    Ok(checked)
}
