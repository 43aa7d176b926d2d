//! Reads regions of a tensor of any layout, dtype and encoding as contiguous slices.

use super::{DType, HeapScratch, Region, Scratch, Tensor};
use crate::error::Result;

/// Hands out regions of one tensor as dense runs of one dtype: in place if it can, else through scratch memory.
pub struct RegionReader {
    scratch: Scratch,
    /// For regions that are too large for the stack.
    heap_scratch: HeapScratch,
    /// What was read last, so that a scalar or a broadcast row is expanded once.
    held: Region,
}

impl RegionReader {
    #[inline(always)]
    #[expect(clippy::new_without_default, reason = "16 KB of uninitialized stack is no default value")]
    pub fn new() -> Self {
        // If every field were zero, the compiler would clear the whole struct, scratch memory included.
        Self { scratch: Scratch::uninit(), heap_scratch: HeapScratch::default(), held: Region::line(0, 0, 1) }
    }

    /// Every call must pass the same tensor and dtype.
    pub fn read<'a>(&'a mut self, tensor: &'a Tensor, region: &Region, dtype: DType) -> Result<&'a [u8]> {
        if let Some(bytes) = tensor.borrow_region(region, dtype) {
            return Ok(bytes);
        }
        let len = region.len() * dtype.width();
        let bytes = if len <= Scratch::BYTES { self.scratch.take(len) } else { self.heap_scratch.take(len)? };
        if *region != self.held {
            tensor.read_region(region, dtype, bytes);
            self.held = *region;
        }
        Ok(bytes)
    }
}
