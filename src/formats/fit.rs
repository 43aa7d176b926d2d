//! Whether the tensors that a header lists can fit in memory, and what would if they cannot.

use super::{Entry, Stored};
use crate::error::{Result, fail};
use crate::heap;
use crate::quant::Geometry;
use crate::tensor::bytes_in_use;
use std::fmt;

/// The stack, the allocator's reserve and the slab that is being read.
const OVERHEAD_BYTES: u64 = 8 << 20;
const TENSOR_BYTES: u64 = 1 << 31;
/// Dtypes to suggest for float matrices, best first, with their bytes for 32 values.
const SMALLER: [(&str, u64); 2] = [("q8_0", 34), ("q4_0", 18)];

#[derive(Clone, Copy, Default)]
struct Size {
    total: u64,
    largest: u64,
}

impl Size {
    fn add(&mut self, bytes: u64) {
        *self = Self { total: self.total + bytes, largest: self.largest.max(bytes) };
    }

    fn fits(self, available: u64) -> bool {
        self.total <= available && self.largest < TENSOR_BYTES
    }
}

struct ByteSize(u64);

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 < 1_000_000_000 {
            return write!(f, "{} MB", self.0.div_ceil(1_000_000));
        }
        let hundredths = (self.0 + 5_000_000) / 10_000_000;
        write!(f, "{}.{:02} GB", hundredths / 100, hundredths % 100)
    }
}

/// The memory that tensors will take: as they were asked for, and with each of [`SMALLER`].
#[derive(Default)]
pub struct Footprint {
    asked: Size,
    smaller: [Size; SMALLER.len()],
}

impl Footprint {
    /// Counts an entry, as it is or converted to `target`.
    pub fn add(&mut self, entry: &Entry, target: Option<&Stored>) {
        let values = entry.shape.iter().fold(1, |product: u64, &size| product.saturating_mul(size as u64));
        let bytes = match target {
            None => entry.bytes,
            Some(Stored::Plain(dtype)) => values * dtype.width() as u64,
            // A scheme that does not suit the shape is refused when the tensor is converted.
            Some(Stored::Packed(scheme)) => {
                Geometry::new(scheme.clone(), &entry.shape).map_or(0, |it| it.byte_len as u64)
            }
        };
        self.asked.add(bytes);
        let is_float_matrix =
            entry.shape.len() >= 2 && matches!(entry.stored, Stored::Plain(dtype) if dtype.is_float());
        for (size, (_, block_bytes)) in self.smaller.iter_mut().zip(SMALLER) {
            size.add(if is_float_matrix { bytes.min(values * block_bytes / 32) } else { bytes });
        }
    }

    /// A `memory` error if the tensors cannot fit beside those that exist.
    pub fn check(&self) -> Result<()> {
        let in_use = bytes_in_use() as u64;
        let memory = heap::limit() - OVERHEAD_BYTES;
        let available = memory.saturating_sub(in_use);
        let Size { total, largest } = self.asked;
        if self.asked.fits(available) {
            return Ok(());
        }
        let problem = if largest >= TENSOR_BYTES {
            format!("one tensor needs {}, and a tensor holds under {}", ByteSize(largest), ByteSize(TENSOR_BYTES))
        } else {
            format!("the tensors need {}, and WebAssembly has room for {}", ByteSize(total), ByteSize(available))
        };
        let advice = match self.smaller.iter().zip(SMALLER).find(|(size, _)| size.fits(available)) {
            _ if self.asked.fits(memory) => format!("they would fit without the {} in use", ByteSize(in_use)),
            Some((size, (dtype, _))) => {
                format!("with the float matrices as {dtype}, all would fit in {}", ByteSize(size.total))
            }
            None => {
                format!(
                    "what would fit is a model of up to {} million weights at 4 bits",
                    available / 18 * 32 / 1_000_000
                )
            }
        };
        fail!(Memory, "{problem}; {advice}")
    }
}
