//! What the headers of all formats say, and the checks that they share.

use super::{CopyFrom, Stored, gguf, npy, safetensors, zip};
use crate::error::{Error, Result, ensure, error};
use crate::heap;
use crate::quant::{Geometry, Scheme};
use crate::tensor::{DType, MAX_ELEMENTS, MAX_RANK, Shape, checked_numel, out_of_memory, reserve};
use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// The limit of the safetensors library, which also holds the largest GGUF vocabularies several times over.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
/// Of tensors, and of metadata keys.
const MAX_ITEMS: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 65_535;
/// Enough to tell what kind of file this is.
const SNIFFED_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Safetensors,
    Gguf,
    Npy,
    /// It has no entries: each member of the archive is a file to read by itself.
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

/// A metadata value.
pub enum Value<'a> {
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(Cow<'a, str>),
    List(gguf::List<'a>),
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

    /// Takes an entry of bytes for the packed form of a quantized tensor.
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
    pub kind: Kind,
    pub metadata: Vec<(Cow<'a, str>, Value<'a>)>,
    /// In the file's order.
    pub entries: Vec<Entry>,
    pub data_start: u64,
    /// Where the last tensor ends.
    pub end: u64,
}

impl Header<'_> {
    /// Puts the tensors in order and checks that they lie in the file and apart; in safetensors, that they fill it.
    fn arrange(mut self, file_size: Option<u64>) -> Result<Self> {
        // A heap sorts in a fraction of the code that `sort` takes.
        self.entries = BinaryHeap::from(self.entries).into_sorted_vec();
        let mut used = 0;
        for Entry { name, offset, bytes, .. } in &self.entries {
            ensure!(*offset >= used, Format, "tensor \"{name}\" overlaps the one before it");
            ensure!(*offset == used || self.kind == Kind::Gguf, Format, "there is a gap before tensor \"{name}\"");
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
pub(super) fn check_size(kind: Kind, size: u64, end: u64) -> Result<()> {
    if size < end {
        return Err(cut_short(size, end));
    }
    ensure!(
        size == end || kind == Kind::Gguf,
        Format,
        "the file goes on after its last tensor, which ends at byte {end}"
    );
    Ok(())
}

fn cut_short(size: u64, needed: u64) -> Error {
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

/// Why parsing stopped.
pub(super) enum Stop {
    /// The header reaches at least this far into the file.
    Needs(u64),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Names a file of another kind.
fn foreign(start: &[u8]) -> Error {
    const KNOWN: [(&[u8], &str); 7] = [
        (b"<", "it is an HTML page, so check the URL"),
        (b"version https://git-lfs", "it is a Git LFS pointer, so run `git lfs pull`"),
        (b"{", "it is JSON; an index of shards is read from a URL or path that ends in .json"),
        (b"PK\x03\x04", "it is a zip archive, such as a PyTorch checkpoint, and no .npz; save it as safetensors"),
        (b"\x80\x02", "it is a Python pickle; save it as safetensors"),
        (b"\x1f\x8b", "it is compressed with gzip, so unpack it first"),
        (b"\x89HDF", "it is an HDF5 file; save it as safetensors"),
    ];
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let known = KNOWN.iter().find(|(signature, _)| text.starts_with(signature));
    let otherwise = if start.is_empty() { "it is empty" } else { "it does not start like any" };
    error!(Format, "this is not a safetensors, GGUF or NumPy file: {}", known.map_or(otherwise, |(_, what)| what))
}

/// Gathers the start of a file until it holds the whole header.
pub struct HeaderReader {
    bytes: Vec<u8>,
    /// Parsing waits for this many bytes.
    wanted: usize,
    file_size: Option<u64>,
    parse_json: safetensors::ParseJson,
}

impl HeaderReader {
    /// With a `file_size`, a header that claims more is refused at once.
    pub fn new(file_size: Option<u64>, parse_json: safetensors::ParseJson) -> Self {
        Self { bytes: Vec::new(), wanted: SNIFFED_BYTES, file_size, parse_json }
    }

    /// Takes the next `len` bytes of the file, and gives the header once it is whole.
    pub fn write(&mut self, len: usize, copy: CopyFrom) -> Result<Option<Header<'_>>> {
        let before = self.bytes.len();
        reserve(&mut self.bytes, len)?;
        self.bytes.resize(before + len, 0);
        copy(0, &mut self.bytes[before..]);
        if self.bytes.len() < self.wanted {
            return Ok(None);
        }
        match parse(&self.bytes, self.file_size, self.parse_json) {
            Ok(header) => Ok(Some(header)),
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Needs(needed)) => {
                check_needed(needed, self.file_size)?;
                // A GGUF header does not give its length. Trying again at twice the bytes keeps the work linear.
                let retry = if self.bytes.starts_with(gguf::MAGIC) { 2 * self.bytes.len() } else { 0 };
                self.wanted = retry.max(needed as usize);
                Ok(None)
            }
        }
    }

    /// Gives the header of a file that has ended before `write` gave it.
    pub fn finish(&self) -> Result<Header<'_>> {
        let size = self.bytes.len() as u64;
        parse(&self.bytes, Some(size), self.parse_json).map_err(|stop| match stop {
            Stop::Failed(error) => error,
            Stop::Needs(needed) => cut_short(size, needed),
        })
    }

    /// Every byte taken so far, which is where a [`DataReader`](super::DataReader) starts.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

fn check_needed(needed: u64, file_size: Option<u64>) -> Result<()> {
    if let Some(size) = file_size.filter(|&size| size < needed) {
        return Err(cut_short(size, needed));
    }
    ensure!(needed <= MAX_HEADER_BYTES, Format, "the header takes {needed} bytes or more, over the limit of 100 MB");
    Ok(())
}

fn parse(bytes: &[u8], file_size: Option<u64>, parse_json: safetensors::ParseJson) -> Result<Header<'_>, Stop> {
    let allowed = &bytes[..bytes.len().min(MAX_HEADER_BYTES as usize)];
    let header = if bytes.starts_with(gguf::MAGIC) {
        gguf::parse(allowed)?
    } else if bytes.starts_with(npy::MAGIC) {
        npy::parse(allowed)?
    } else if safetensors::starts(bytes) {
        safetensors::parse(allowed, parse_json)?
    } else if let Some(end) = zip::first_name_end(bytes).filter(|&end| end > bytes.len()) {
        return Err(Stop::Needs(end as u64));
    } else if zip::starts_npz(bytes) {
        return Ok(Header { kind: Kind::Npz, metadata: Vec::new(), entries: Vec::new(), data_start: 0, end: 0 });
    } else {
        return Err(foreign(bytes).into());
    };
    Ok(header.arrange(file_size)?)
}
