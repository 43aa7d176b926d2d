//! Reads any tensor in dense runs.

use super::{DType, Region, Scratch, Tensor};

/// Hands out regions of one tensor as dense runs of one dtype: in place if it can, else through scratch memory.
pub struct Reader {
    scratch: Scratch,
    /// What the scratch holds, so that a scalar or a broadcast row is expanded once.
    held: Region,
}

impl Reader {
    #[inline(always)]
    #[expect(clippy::new_without_default, reason = "16 KB of uninitialized stack is no default value")]
    pub fn new() -> Self {
        // With all zeros here, the compiler would clear the scratch too.
        Self { scratch: Scratch::uninit(), held: Region::line(0, 0, 1) }
    }

    /// At most the bytes of a [`Scratch`]. Every call must pass the same tensor and dtype.
    pub fn read<'a>(&'a mut self, tensor: &'a Tensor, region: &Region, dtype: DType) -> &'a [u8] {
        if let Some(bytes) = tensor.borrow_region(region, dtype) {
            return bytes;
        }
        let bytes = self.scratch.take(region.len() * dtype.width());

        if *region != self.held {
            tensor.read_region(region, dtype, bytes);
            self.held = *region;
        }
        bytes
    }
}
