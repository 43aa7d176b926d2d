//! What the headers of all formats say, and the checks that they share.

use super::{MetadataValue, Stored};
use crate::error::{Error, Result, ensure, error};
use crate::heap;
use crate::quant::{Geometry, Scheme};
use crate::tensor::{DType, MAX_ELEMENTS, MAX_RANK, Shape, checked_numel, out_of_memory, reserve};
use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// The limit of the safetensors library, which also holds the largest GGUF vocabularies several times over.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The most tensors, and the most metadata keys.
const MAX_ITEMS: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 65_535;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Safetensors,
    Gguf,
    Npy,
    /// A zip archive. Its header has no entries: each member is an `.npy` file to read by itself.
    Npz,
}

/// How a tensor's elements follow each other.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// Row after row, so that it can be converted in parts.
    Rows,
    /// Fortran's, in which the first index changes fastest.
    Columns,
    /// As `toPacked` gives them, which may have all scales last.
    Packed,
}

/// One tensor of a file.
pub struct Entry {
    pub name: String,
    pub stored: Stored,
    /// Row-major.
    pub shape: Shape,
    /// Counted from [`Header::data_start`].
    pub offset: u64,
    pub bytes: u64,
    pub(super) order: Order,
    pub(super) is_big_endian: bool,
}

impl Entry {
    pub(super) fn new(name: String, stored: Stored, sizes: &[u64], offset: u64) -> Result<Self> {
        ensure!(name.len() <= MAX_NAME_BYTES, Format, "a tensor's name is over the limit of {MAX_NAME_BYTES} bytes");
        let rank = sizes.len();
        ensure!(rank <= MAX_RANK, Format, "tensor \"{name}\" has {rank} dims, over the limit of {MAX_RANK}");
        let shape: Shape = sizes.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect();
        let numel = checked_numel(&shape)
            .map_err(|_| error!(Format, "tensor \"{name}\" is over the limit of {MAX_ELEMENTS} elements"))?;
        let (row, (values, bytes)) = (shape.last().copied().unwrap_or(1), stored.block());
        ensure!(row.is_multiple_of(values), Format, "tensor \"{name}\" has rows of {row}, but blocks of {values}");
        let bytes = (numel / values) as u64 * bytes as u64;
        Ok(Self { name, stored, shape, offset, bytes, order: Order::Rows, is_big_endian: false })
    }

    /// Reinterprets an entry of bytes as the packed form of a quantized tensor.
    pub fn set_packing(&mut self, scheme: Scheme, shape: Shape) -> Result<()> {
        let Geometry { scheme, byte_len, .. } = Geometry::new(scheme, &shape)?;
        let fits = self.stored == Stored::Plain(DType::U8) && self.bytes == byte_len as u64;
        ensure!(fits, Format, "its packed form must be {byte_len} values of U8");
        (self.stored, self.shape, self.order) = (Stored::Packed(scheme), shape, Order::Packed);
        Ok(())
    }
}

/// Entries compare by their place in the file.
impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.offset, self.bytes).cmp(&(other.offset, other.bytes))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entry {}

pub struct Header<'a> {
    pub kind: FileKind,
    pub metadata: Vec<(Cow<'a, str>, MetadataValue<'a>)>,
    /// In the file's order.
    pub entries: Vec<Entry>,
    pub data_start: u64,
    /// Where the last tensor ends.
    pub end: u64,
}

impl Header<'_> {
    /// Puts the tensors in order and checks that they lie in the file and apart; in safetensors, that they fill it.
    pub(super) fn arrange(mut self, file_size: Option<u64>) -> Result<Self> {
        // A heap is used because it takes a fraction of the wasm code that `sort` does.
        self.entries = BinaryHeap::from(self.entries).into_sorted_vec();
        let mut used = 0;
        for Entry { name, offset, bytes, .. } in &self.entries {
            ensure!(*offset >= used, Format, "tensor \"{name}\" overlaps the one before it");
            ensure!(*offset == used || self.kind == FileKind::Gguf, Format, "there is a gap before tensor \"{name}\"");
            used = offset.saturating_add(*bytes);
            self.end = self.data_start.saturating_add(used);
        }
        if let Some(size) = file_size {
            check_size(self.kind, size, self.end)?;
        }
        Ok(self)
    }
}

/// Checks the size of a whole file against the end of its last tensor.
pub(super) fn check_size(kind: FileKind, size: u64, end: u64) -> Result<()> {
    if size < end {
        return Err(cut_short(size, end));
    }
    ensure!(
        size == end || kind == FileKind::Gguf,
        Format,
        "the file goes on after its last tensor, which ends at byte {end}"
    );
    Ok(())
}

pub(super) fn cut_short(size: u64, needed: u64) -> Error {
    error!(
        Format,
        "the file is cut short: it has {size} bytes, but its header calls for {needed} or more; get it again"
    )
}

/// Adds to a list whose length a file decides.
pub(super) fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    ensure!(items.len() < MAX_ITEMS, Format, "the header is over the limit of {MAX_ITEMS} tensors or metadata keys");
    if !heap::has_headroom() {
        return Err(out_of_memory(size_of::<T>() as u64));
    }
    reserve(items, 1)?;
    items.push(item);
    Ok(())
}
