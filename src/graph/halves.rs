//! Graphs compute in float32, as wasm has no arithmetic on halves. Their weights still take two bytes each.

use crate::error::Result;
use crate::tensor::{DType, Encoding, Region, Tensor, convert_exactly};

/// A smaller weight stays in the cache, where halves would only cost the time to widen them.
const LEAST_HALVED: usize = 1 << 16;

/// The storage of a tensor of halves, read as float32.
struct Halves(Tensor);

impl Encoding for Halves {
    fn read(&self, start: usize, out: &mut [u8]) {
        self.0.read_region(&Region::line(start, out.len() / 4, 1), DType::F32, out);
    }
}

/// A constant of halves as float32, and any other as it is. A large matrix is not copied, but converted as it is read.
pub fn widened(constant: &Tensor) -> Result<Tensor> {
    if !constant.dtype().is_half() {
        return Ok(constant.clone());
    }
    if constant.rank() < 2 || constant.numel() <= 4096 {
        return constant.cast(DType::F32);
    }
    let floats = Tensor::from_encoding(DType::F32, constant.shape(), Box::new(Halves(constant.clone())))?;
    Ok(floats.with_layout(constant.layout().clone()))
}

/// Undoes [`widened`], so that a layer can pack the halves themselves. Any other tensor is returned as it is.
pub fn narrowed(x: &Tensor) -> Tensor {
    x.encoding().map_or_else(|| x.clone(), |Halves(stored)| stored.with_layout(x.layout().clone()))
}

/// A large float32 weight as halves, if they hold every bit of it. That is so when a model was published in halves and
/// exported in float32. Products of few rows wait for memory, and then read half as much.
pub fn halved(weight: &Tensor) -> Option<Tensor> {
    let is_whole = |floats: &&[u8]| weight.dtype() == DType::F32 && floats.len() / 4 == weight.numel();
    let floats = weight.storage_bytes().filter(is_whole).filter(|_| weight.numel() >= LEAST_HALVED)?;
    for dtype in [DType::BF16, DType::F16] {
        let mut halves = Tensor::uninit(dtype, weight.shape()).ok()?;
        if convert_exactly(floats, dtype, halves.bytes_mut()) {
            return Some(halves.with_layout(weight.layout().clone()));
        }
    }
    None
}
