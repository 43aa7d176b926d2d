//! The data of a file, streamed into tensors.

use super::header::{Order, check_size, push};
use super::slab::{Slab, TRUST, trusted_bytes};
use super::{CopyFrom, Entry, FileKind, Header, Stored};
use crate::error::{Error, Result};
use crate::quant::RowQuantizer;
use crate::simd::*;
use crate::tensor::{Buffer, DType, Layout, Shape, Tensor};
use std::hash::Hasher;
use std::ops::Range;

/// A tensor that is being converted is read in *slabs* of about this size, so that its stored form is never held whole.
const SLAB_BYTES: u64 = 1 << 20;
/// Bytes for a checksum pass through the stack in blocks of this size.
const SUMMED_BYTES: usize = 1 << 15;

/// Where the slabs of a tensor that is being converted go.
enum Sink {
    Quantizer(Box<RowQuantizer>),
    Plain { tensor: Tensor, filled: usize },
}

impl Sink {
    fn new(target: &Stored, shape: &[usize], source: DType) -> Result<Self> {
        let dtype = match target {
            Stored::Plain(dtype) => *dtype,
            Stored::Packed(scheme) => match RowQuantizer::new(scheme.clone(), shape)? {
                Some(quantizer) => return Ok(Self::Quantizer(Box::new(quantizer))),
                // Its blocks span rows, so the whole tensor must be there first.
                None => source,
            },
        };
        Ok(Self::Plain { tensor: Tensor::uninit(dtype, shape)?, filled: 0 })
    }

    fn push(&mut self, rows: &Tensor) -> Result<()> {
        match self {
            Self::Quantizer(quantizer) => quantizer.push(rows),
            Self::Plain { tensor, filled } => {
                tensor.paste(&Layout { offset: *filled, ..Layout::contiguous(rows.shape()) }, rows, rows.layout());
                *filled += rows.numel();
                Ok(())
            }
        }
    }

    fn finish(self, target: &Stored) -> Result<Tensor> {
        match self {
            Self::Quantizer(quantizer) => quantizer.finish(),
            Self::Plain { tensor, .. } => target.convert(&tensor),
        }
    }
}

/// A tensor that is wanted, and how far it has come.
struct PendingTensor {
    entry: Entry,
    /// What to convert it to.
    target: Option<Stored>,
    sink: Option<Sink>,
    /// The bytes of earlier slabs.
    done: u64,
}

impl PendingTensor {
    fn row_len(&self) -> usize {
        self.entry.shape.last().copied().unwrap_or(1)
    }

    fn row_bytes(&self) -> u64 {
        let (values, bytes) = self.entry.stored.block();
        ((self.row_len() / values) as u64 * bytes as u64).max(1)
    }

    /// The size of the slab to read next: whole rows, or everything unless it is converted in parts.
    fn slab_bytes(&self, trusted: u64) -> u64 {
        let Entry { bytes, .. } = self.entry;
        if self.target.is_none() || self.entry.order != Order::Rows {
            return bytes;
        }
        // The whole result is allocated after the first slab. So that slab must be large enough to show that the file's
        // sizes can be trusted.
        let least = if self.done == 0 && bytes > trusted { SLAB_BYTES.max(bytes / TRUST) } else { SLAB_BYTES };
        least.next_multiple_of(self.row_bytes()).min(bytes - self.done)
    }

    /// What follows the file's bytes in the tensor's storage.
    fn suffix(&self) -> &'static [u8] {
        if self.entry.order == Order::Packed { &[] } else { self.entry.stored.suffix() }
    }

    /// Takes a slab of `len` bytes, and gives the tensor after the last one.
    fn take(&mut self, mut slab: Buffer, len: u64) -> Result<Option<Tensor>> {
        let Entry { stored, shape, bytes, .. } = &self.entry;
        self.done += len;
        if self.entry.is_big_endian {
            swap_bytes(&mut slab, stored.block().1);
        }
        let target = match &self.target {
            Some(target) if len < *bytes => target,
            Some(target) => return target.convert(&self.whole(slab)?).map(Some),
            None => return self.whole(slab).map(Some),
        };
        let rows = stored.tensor(&[(len / self.row_bytes()) as usize, self.row_len()], slab)?;
        let mut sink = self.sink.take().map_or_else(|| Sink::new(target, shape, rows.dtype()), Ok)?;
        sink.push(&rows)?;
        if self.done == *bytes {
            return sink.finish(target).map(Some);
        }
        self.sink = Some(sink);
        Ok(None)
    }

    /// The tensor that takes over all its bytes. Fortran's order stays, as strides.
    fn whole(&self, bytes: Buffer) -> Result<Tensor> {
        let Entry { stored, shape, order, .. } = &self.entry;
        let tensor = stored.tensor(shape, bytes)?;
        if *order != Order::Columns {
            return Ok(tensor);
        }
        let mut layout = Layout::contiguous(&Shape::from_iter(shape.iter().rev().copied()));
        layout.shape.reverse();
        layout.strides.reverse();
        Ok(tensor.with_layout(layout))
    }
}

/// Reverses each element of `width` bytes, which is a power of two.
fn swap_bytes(bytes: &mut [u8], width: usize) {
    let order = load(&std::array::from_fn::<u8, 16, _>(|place| (place ^ (width - 1)) as u8));
    let (vectors, rest) = bytes.as_chunks_mut::<16>();
    for vector in vectors {
        *vector = load(vector).swizzle_dyn(order).to_array();
    }
    rest.chunks_exact_mut(width).for_each(<[u8]>::reverse);
}

/// Takes a file's bytes from its start, and builds the tensors that were asked for with [`want`](Self::want).
pub struct DataReader {
    kind: FileKind,
    data_start: u64,
    end: u64,
    size_known: bool,
    position: u64,
    /// In the file's order. The first `tensors.len()` have been read.
    wanted: Vec<PendingTensor>,
    tensors: Vec<Tensor>,
    slab: Option<Slab>,
    /// The ranges of the file that need a checksum, each with its hasher.
    summed: Vec<(Range<u64>, Box<dyn Hasher>)>,
}

impl DataReader {
    /// `size_known` says that the header has been checked against the file's size.
    pub fn new(header: &Header, size_known: bool) -> Self {
        let &Header { kind, data_start, end, .. } = header;
        Self {
            kind,
            data_start,
            end,
            size_known,
            position: 0,
            wanted: Vec::new(),
            tensors: Vec::new(),
            slab: None,
            summed: Vec::new(),
        }
    }

    /// Asks for one of the header's entries, as it is or converted to `target`. Call it in their order, before `write`.
    pub fn want(&mut self, entry: Entry, target: Option<Stored>) -> Result<()> {
        let target = target.filter(|target| *target != entry.stored);
        push(&mut self.wanted, PendingTensor { entry, target, sink: None, done: 0 })
    }

    /// Feeds an entry's stored bytes to `hasher`, whether it is wanted or not. Call it before `write`.
    pub fn sum(&mut self, entry: &Entry, hasher: Box<dyn Hasher>) {
        let start = self.data_start.saturating_add(entry.offset);
        self.summed.push((start..start.saturating_add(entry.bytes), hasher));
    }

    /// The checksum for call number `index` of [`sum`](Self::sum), once the file has ended.
    pub fn checksum(&self, index: usize) -> Option<u64> {
        self.summed.get(index).map(|(_, hasher)| hasher.finish())
    }

    /// Takes the next `len` bytes of the file.
    pub fn write(&mut self, len: usize, copy: CopyFrom) -> Result<()> {
        let chunk_start = self.position;
        self.position += len as u64;
        if self.position > self.end {
            check_size(self.kind, self.position, self.end)?;
        }
        let trusted = trusted_bytes(self.size_known, self.position);
        for (left, hasher) in &mut self.summed {
            let (mut block, end) = ([0; SUMMED_BYTES], left.end.min(self.position));
            while left.start < end {
                let block = &mut block[..(end - left.start).min(SUMMED_BYTES as u64) as usize];
                copy((left.start - chunk_start) as usize, block);
                hasher.write(block);
                left.start += block.len() as u64;
            }
        }

        while let Some(incoming) = self.wanted.get_mut(self.tensors.len()) {
            let slab_start = self.data_start.saturating_add(incoming.entry.offset).saturating_add(incoming.done);
            let Some(arrived) = self.position.checked_sub(slab_start) else {
                break;
            };
            let mut slab = match self.slab.take() {
                Some(slab) => slab,
                None => Slab::new(incoming.slab_bytes(trusted))?,
            };
            let arrived = arrived.min(slab.len);
            slab.grow(arrived, slab.len + incoming.suffix().len() as u64, trusted)?;
            let offset = (slab_start + slab.filled as u64).saturating_sub(chunk_start) as usize;
            copy(offset, &mut slab.buffer[slab.filled..arrived as usize]);
            slab.filled = arrived as usize;
            if arrived < slab.len {
                self.slab = Some(slab);
                break;
            }
            slab.buffer[slab.filled..].copy_from_slice(incoming.suffix());
            let taken = incoming.take(slab.buffer, slab.len);
            if let Some(tensor) = taken.map_err(|cause| in_tensor(&incoming.entry.name, &cause))? {
                push(&mut self.tensors, tensor)?;
            }
        }
        Ok(())
    }

    pub fn write_slice(&mut self, bytes: &[u8]) -> Result<()> {
        self.write(bytes.len(), &|offset, out| out.copy_from_slice(&bytes[offset..][..out.len()]))
    }

    /// The wanted tensors that are whole by now.
    pub fn finished(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The wanted tensors, once the file has ended.
    pub fn finish(self) -> Result<Vec<Tensor>> {
        check_size(self.kind, self.position, self.end)?;
        Ok(self.tensors)
    }
}

pub(super) fn in_tensor(name: &str, cause: &Error) -> Error {
    Error::new(cause.code(), format_args!("tensor \"{name}\": {cause}"))
}
