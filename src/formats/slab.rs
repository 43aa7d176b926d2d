//! A buffer for bytes that a file has announced. It grows as they arrive, so that a false size cannot make a reader
//! allocate much.

use crate::error::Result;
use crate::tensor::{Buffer, out_of_memory};

/// A file of unknown size gets at most this many times as much memory as it has delivered bytes.
pub const TRUST: u64 = 16;
const LEAST_TRUSTED_BYTES: u64 = 1 << 20;

/// The largest buffer for a file of which `received` bytes have arrived.
pub fn trusted_bytes(size_known: bool, received: u64) -> u64 {
    if size_known { u64::MAX } else { LEAST_TRUSTED_BYTES.max(TRUST * received) }
}

/// A run of `len` bytes that is being read.
pub struct Slab {
    pub buffer: Buffer,
    pub filled: usize,
    pub len: u64,
}

impl Slab {
    pub fn new(len: u64) -> Result<Self> {
        Ok(Self { buffer: Buffer::zeroed(0)?, filled: 0, len })
    }

    pub fn missing(&self) -> u64 {
        self.len - self.filled as u64
    }

    /// The place for the next `count` bytes.
    pub fn append(&mut self, count: usize, trusted: u64) -> Result<&mut [u8]> {
        self.grow(self.filled as u64 + count as u64, self.len, trusted)?;
        self.filled += count;
        Ok(&mut self.buffer[self.filled - count..self.filled])
    }

    /// Grows the buffer to hold the bytes that have `arrived`. It takes the size `whole` if that much is trusted, and
    /// otherwise `whole` divided by a power of 16, so that growing again later copies little.
    pub fn grow(&mut self, arrived: u64, whole: u64, trusted: u64) -> Result<()> {
        let needed = if arrived == self.len { whole } else { arrived };
        if self.buffer.len() as u64 >= needed {
            return Ok(());
        }
        let mut capacity = whole;
        while capacity > trusted && capacity / TRUST >= needed {
            capacity /= TRUST;
        }
        let mut grown = Buffer::uninit(usize::try_from(capacity).map_err(|_| out_of_memory(capacity))?)?;
        grown[..self.filled].copy_from_slice(&self.buffer[..self.filled]);
        self.buffer = grown;
        Ok(())
    }
}
