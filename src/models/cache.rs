//! The keys or the values of one layer, for the tokens so far.

use crate::error::Result;
use crate::ops::attention::Heads;
use crate::tensor::Buffer;

/// Capacities are multiples of this many tokens.
const GRAIN: usize = 64;

/// `[heads, capacity, size]`, so that attention reads each head as one stream.
pub struct Cache {
    values: Buffer<f32>,
    heads: usize,
    size: usize,
    /// The most tokens that it will be asked to hold.
    limit: usize,
}

impl Cache {
    pub fn new(heads: usize, size: usize, limit: usize) -> Result<Self> {
        Ok(Self { values: Buffer::uninit(0)?, heads, size, limit })
    }

    fn head_stride(&self) -> usize {
        self.values.len() / self.heads
    }

    /// Makes room for `tokens`, keeping the first `kept`. Growing by a quarter bounds both the copying and the waste.
    #[inline(never)]
    pub fn reserve(&mut self, tokens: usize, kept: usize) -> Result<()> {
        let capacity = self.head_stride() / self.size;
        if tokens <= capacity {
            return Ok(());
        }
        let capacity = tokens.max(capacity + capacity / 4).next_multiple_of(GRAIN);
        let stride = capacity.min(self.limit).saturating_mul(self.size);
        let mut grown = Buffer::uninit(stride.saturating_mul(self.heads))?;
        let len = kept * self.size;
        for head in 0..self.heads {
            grown[head * stride..][..len].copy_from_slice(&self.values[head * self.head_stride()..][..len]);
        }
        self.values = grown;
        Ok(())
    }

    /// Stores `rows`, which are `[tokens, heads, size]`, from position `start` on.
    #[inline(never)]
    pub fn write(&mut self, start: usize, rows: &[f32]) {
        let (stride, size) = (self.head_stride(), self.size);
        for (position, row) in (start..).zip(rows.chunks_exact(self.heads * size)) {
            for (head, values) in row.chunks_exact(size).enumerate() {
                self.values[head * stride + position * size..][..size].copy_from_slice(values);
            }
        }
    }

    pub fn heads(&self) -> Heads<'_> {
        Heads::new(&self.values, self.head_stride(), self.size)
    }
}
