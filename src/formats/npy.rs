//! The header of NumPy's `.npy` file: a signature, a version, a length, and a Python dict that describes one array.

use super::header::Order;
use super::stop::Stop;
use super::{Entry, FileKind, Header, Stored};
use crate::error::{Error, List, Result, ensure, error, fail};
use crate::tensor::{DType, MAX_RANK};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// In the order of [`DType::ALL`]. NumPy has no bfloat16.
const CODES: [&str; 13] = ["b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "", "f4", "f8"];

pub(super) fn parse(bytes: &[u8]) -> Result<Header<'_>, Stop> {
    let (start, length) = match bytes[MAGIC.len()..] {
        [1, 0, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        [major, minor, _, _, _, _, ..] => {
            return Err(error!(Format, "the .npy file has version {major}.{minor}, not 1.0, 2.0 or 3.0").into());
        }
        _ => return Err(Stop::Needs(12)),
    };
    let data_start = start as u64 + u64::from(length);
    let text = bytes[start..].get(..length as usize).ok_or(Stop::Needs(data_start))?;
    let entries = vec![Literal(text).entry()?];
    Ok(Header { kind: FileKind::Npy, metadata: Vec::new(), entries, data_start, end: data_start })
}

#[cold]
fn damaged() -> Error {
    error!(Format, "the .npy header is damaged")
}

/// What is left to read of the dict. Nothing in it is evaluated.
struct Literal<'a>(&'a [u8]);

impl<'a> Literal<'a> {
    /// Skips spaces, and `token` if that comes next.
    #[inline(never)]
    fn skip(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(token.as_bytes()).map(|rest| self.0 = rest).is_some()
    }

    #[inline(never)]
    fn expect(&mut self, token: &str) -> Result<()> {
        if self.skip(token) { Ok(()) } else { Err(damaged()) }
    }

    /// Whether the dict or tuple that `close` ends has another item. Its last may have a comma too.
    fn has_more(&mut self, is_first: bool, close: &str) -> Result<bool> {
        if is_first || self.skip(",") { Ok(!self.skip(close)) } else { self.expect(close).map(|()| false) }
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let quote = if self.skip("\"") { b'"' } else { self.expect("'").map(|()| b'\'')? };
        let (text, rest) = self.0.split_at(self.0.iter().position(|&byte| byte == quote).ok_or_else(damaged)?);
        self.0 = &rest[1..];
        Ok(text)
    }

    fn sizes(&mut self) -> Result<Vec<u64>> {
        self.expect("(")?;
        let mut sizes = Vec::new();
        while self.has_more(sizes.is_empty(), ")")? {
            ensure!(sizes.len() < MAX_RANK, Format, "the array is over the limit of {MAX_RANK} dims");
            let mut size = None;
            while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
                size = Some(size.unwrap_or(0u64).saturating_mul(10).saturating_add((digit - b'0').into()));
                self.0 = rest;
            }
            sizes.push(size.ok_or_else(damaged)?);
            // Python 2 wrote an `L` after long integers.
            self.skip("L");
        }
        Ok(sizes)
    }

    fn entry(mut self) -> Result<Entry> {
        let (mut descr, mut is_fortran, mut sizes, mut is_first) = (None, None, None, true);
        self.expect("{")?;
        while self.has_more(std::mem::take(&mut is_first), "}")? {
            let key = self.string()?;
            self.expect(":")?;
            match key {
                b"descr" if self.skip("[") => fail!(Format, "the array is structured; save each field as an array"),
                b"descr" => descr = Some(self.string()?),
                b"fortran_order" if self.skip("True") => is_fortran = Some(true),
                b"fortran_order" if self.skip("False") => is_fortran = Some(false),
                b"shape" => sizes = Some(self.sizes()?),
                _ => return Err(damaged()),
            }
        }
        let (Some([byte_order @ (b'<' | b'>' | b'|' | b'='), code @ ..]), Some(is_fortran), Some(sizes), []) =
            (descr, is_fortran, sizes, self.0.trim_ascii_start())
        else {
            return Err(damaged());
        };
        let entry = Entry::new("array".into(), Stored::Plain(dtype(code)?), &sizes, 0)?;
        let order = if is_fortran { Order::Columns } else { Order::Rows };
        Ok(Entry { order, is_big_endian: *byte_order == b'>', ..entry })
    }
}

fn dtype(code: &[u8]) -> Result<DType> {
    let problem = match code.first().ok_or_else(damaged)? {
        _ if let Some(place) = CODES.iter().position(|known| known.as_bytes() == code) => return Ok(DType::ALL[place]),
        b'O' => "pickled Python objects, which are never run; save numbers",
        b'c' => "complex numbers; save its real and imag as two arrays",
        b'U' | b'S' => "strings",
        b'M' | b'm' => "dates or durations; save them as int64",
        b'f' => "long doubles; save them as float64",
        _ => "a type that is not supported; save it as float32",
    };
    fail!(Format, "the array holds {problem}")
}

/// The dtype in which a tensor of `dtype` is saved, and all that precedes its data.
pub fn frame(dtype: DType, shape: &[usize]) -> (DType, Vec<u8>) {
    let dtype = if dtype == DType::BF16 { DType::F32 } else { dtype };
    let (byte_order, code) = (if dtype.width() == 1 { "|" } else { "<" }, CODES[dtype as usize]);
    let (list, comma) = (format!("{}", List(shape)), if shape.len() == 1 { "," } else { "" });
    let sizes = list.get(1..list.len() - 1).unwrap_or_default();
    let dict = format!("{{'descr': '{byte_order}{code}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}");
    // Spaces and a newline bring the data to a multiple of 64 bytes.
    let end = (10 + dict.len() + 1).next_multiple_of(64);
    let mut bytes = [MAGIC, &[1, 0], &(end as u16 - 10).to_le_bytes(), dict.as_bytes()].concat();
    bytes.resize(end, b' ');
    bytes[end - 1] = b'\n';
    (dtype, bytes)
}
