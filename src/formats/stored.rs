//! How a tensor's elements lie in a file, or are to lie in memory.

use crate::error::Result;
use crate::quant::{self, Format, Scheme, Store};
use crate::tensor::{Buffer, DType, Tensor};

#[derive(Clone, PartialEq)]
pub enum Stored {
    Plain(DType),
    Packed(Scheme),
}

impl Stored {
    /// A plain dtype or a GGUF format.
    pub(super) fn named(name: &str) -> Option<Self> {
        DType::parse(name).map(Self::Plain).or_else(|| Format::named(name).map(Scheme::new).map(Self::Packed))
    }

    /// Bare 8-bit floats, which are a quantized tensor whose one scale is 1.
    pub(super) fn unscaled(format: &str) -> Option<Self> {
        Some(Self::Packed(Scheme { block: None, store: Store::Native, ..Scheme::new(Format::named(format)?) }))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Plain(dtype) => dtype.name(),
            Self::Packed(scheme) => scheme.format.name,
        }
    }

    /// The values and the bytes of the least unit in a file.
    pub(super) fn block(&self) -> (usize, usize) {
        match self {
            Self::Plain(dtype) => (1, dtype.width()),
            Self::Packed(scheme) => scheme.format.gguf().map_or((1, 1), |gguf| (gguf.values, gguf.bytes)),
        }
    }

    /// What follows a file's bytes in a tensor's storage: the scale of an [`unscaled`](Self::unscaled) one.
    pub(super) fn suffix(&self) -> &'static [u8] {
        match self {
            Self::Packed(scheme) if scheme.block.is_none() => const { &1f32.to_le_bytes() },
            _ => &[],
        }
    }

    /// Takes over the bytes.
    pub(super) fn tensor(&self, shape: &[usize], mut bytes: Buffer) -> Result<Tensor> {
        match self {
            Self::Plain(dtype) => {
                if *dtype == DType::Bool {
                    bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
                }
                Tensor::from_buffer(*dtype, shape, bytes)
            }
            Self::Packed(scheme) => quant::from_packed(scheme.clone(), shape, bytes),
        }
    }

    pub(super) fn convert(&self, tensor: &Tensor) -> Result<Tensor> {
        match self {
            Self::Plain(dtype) => tensor.dense_as(*dtype),
            Self::Packed(scheme) => quant::quantize(tensor, scheme.clone()),
        }
    }
}
