//! Collects the start of a file, recognizes its format, and has that format parse the header.

use super::header::{MAX_HEADER_BYTES, cut_short};
use super::stop::Stop;
use super::{CopyFrom, FileKind, Header, gguf, npy, safetensors, zip};
use crate::error::{Error, Result, ensure, error};
use crate::tensor::reserve;

/// Enough to tell what kind of file this is.
const SNIFFED_BYTES: usize = 64;

/// Names a file of another kind.
fn unknown_format(start: &[u8]) -> Error {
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
        return Ok(Header { kind: FileKind::Npz, metadata: Vec::new(), entries: Vec::new(), data_start: 0, end: 0 });
    } else {
        return Err(unknown_format(bytes).into());
    };
    Ok(header.arrange(file_size)?)
}
