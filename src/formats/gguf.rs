//! The header of a GGUF file, versions 2 and 3, which share one layout.

use super::header::{Stop, push};
use super::{Entry, Header, Kind, Stored, Value};
use crate::error::{Result, error};
use crate::tensor::MAX_RANK;
use std::borrow::Cow;

pub(super) const MAGIC: &[u8] = b"GGUF";

const MAX_NESTING: u8 = 16;
const MAX_LIST_LEN: u64 = 1 << 24;
const DEFAULT_ALIGNMENT: u64 = 32;

/// ggml's tensor types, by their number. A dash is one that no longer exists.
const TENSOR_TYPES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS IQ3_XXS \
    IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4 Q1_0";

/// The least bytes that a value of each metadata type takes, by the type's number. Most take exactly that.
const VALUE_BYTES: [u8; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8];
const BOOL: u8 = 7;
const STRING: u8 = 8;
const ARRAY: u8 = 9;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(error!(Format, $($message)+).into());
        }
    };
}

#[derive(Clone)]
struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    /// Stops unless `count` items of `size` bytes follow.
    fn expect(&self, count: u64, size: u8) -> Result<(), Stop> {
        let end = count.saturating_mul(size.into()).saturating_add(self.position as u64);
        if end <= self.bytes.len() as u64 { Ok(()) } else { Err(Stop::Needs(end)) }
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8], Stop> {
        self.expect(len, 1)?;
        let taken = &self.bytes[self.position..][..len as usize];
        self.position += taken.len();
        Ok(taken)
    }

    fn unsigned(&mut self, width: u8) -> Result<u64, Stop> {
        Ok(self.take(width.into())?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    fn string_bytes(&mut self) -> Result<&'a [u8], Stop> {
        let len = self.unsigned(8)?;
        self.take(len)
    }

    /// Some vocabularies hold tokens that are not UTF-8, against the specification; they should not sink the file.
    fn string(&mut self) -> Result<Cow<'a, str>, Stop> {
        self.string_bytes().map(String::from_utf8_lossy)
    }

    fn value_type(&mut self) -> Result<u8, Stop> {
        let number = self.unsigned(4)?;
        require!(number < VALUE_BYTES.len() as u64, "a GGUF metadata value has the unknown type {number}");
        Ok(number as u8)
    }

    fn value(&mut self, value_type: u8, depth: u8) -> Result<Value<'a>, Stop> {
        match value_type {
            STRING => return self.string().map(Value::Text),
            ARRAY => return self.list(depth + 1).map(Value::List),
            _ => {}
        }
        let width = VALUE_BYTES[usize::from(value_type)];
        let bits = self.unsigned(width)?;
        require!(value_type != BOOL || bits <= 1, "a GGUF metadata bool is {bits}, not 0 or 1");
        let unused = 64 - 8 * width;
        Ok(match value_type {
            BOOL => Value::Bool(bits == 1),
            1 | 3 | 5 | 11 => Value::Signed((bits << unused) as i64 >> unused),
            6 => Value::Float(f32::from_bits(bits as u32).into()),
            12 => Value::Float(f64::from_bits(bits)),
            _ => Value::Unsigned(bits),
        })
    }

    /// Checks a list and steps over it.
    fn list(&mut self, depth: u8) -> Result<List<'a>, Stop> {
        require!(depth <= MAX_NESTING, "GGUF metadata arrays are nested over the limit of {MAX_NESTING} deep");
        let (value_type, len) = (self.value_type()?, self.unsigned(8)?);
        require!(len <= MAX_LIST_LEN, "a GGUF metadata array has {len} items, over the limit of {MAX_LIST_LEN}");
        self.expect(len, VALUE_BYTES[usize::from(value_type)])?;
        let list = List { items: self.clone(), value_type, len: len as usize, depth };
        for _ in 0..len {
            if value_type == STRING {
                self.string_bytes()?;
            } else {
                self.value(value_type, depth)?;
            }
        }
        Ok(list)
    }

    fn entry(&mut self, alignment: u64) -> Result<Entry, Stop> {
        let name = self.string()?;
        let rank = self.unsigned(4)?;
        require!(rank <= MAX_RANK as u64, "tensor \"{name}\" has {rank} dims, over the limit of {MAX_RANK}");
        let sizes = &mut [0; MAX_RANK][..rank as usize];
        // GGUF lists the innermost dim first.
        for size in sizes.iter_mut().rev() {
            *size = self.unsigned(8)?;
        }
        let (number, offset) = (self.unsigned(4)?, self.unsigned(8)?);
        let type_name = TENSOR_TYPES.split(' ').nth(number as usize).filter(|&name| name != "-").unwrap_or("unknown");
        let stored = Stored::named(type_name).ok_or_else(|| {
            error!(
                Format,
                "tensor \"{name}\" has the GGUF type {type_name} ({number}), which is not supported; use a file in F32, \
                 F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K to Q6_K, IQ4_NL or IQ4_XS"
            )
        })?;
        require!(offset.is_multiple_of(alignment), "tensor \"{name}\" is at {offset}, not aligned to {alignment}");
        Ok(Entry::new(name.into_owned(), stored, sizes, offset)?)
    }
}

/// A metadata array, read from the header's bytes as it is iterated.
#[derive(Clone)]
pub struct List<'a> {
    items: Cursor<'a>,
    value_type: u8,
    len: usize,
    depth: u8,
}

impl<'a> Iterator for List<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        self.len = self.len.checked_sub(1)?;
        self.items.value(self.value_type, self.depth).ok()
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Header<'_>, Stop> {
    let mut cursor = Cursor { bytes, position: MAGIC.len() };
    let version = cursor.unsigned(4)? as u32;
    require!(!matches!(version.swap_bytes(), 2 | 3), "this GGUF file is big-endian; use its little-endian form");
    require!(matches!(version, 2 | 3), "GGUF version {version} is not supported, only 2 and 3");
    let (tensors, keys) = (cursor.unsigned(8)?, cursor.unsigned(8)?);

    // A key takes at least its length, a type and one byte.
    cursor.expect(keys, 13)?;
    let mut metadata = Vec::new();
    let mut alignment = DEFAULT_ALIGNMENT;
    for _ in 0..keys {
        let (key, value_type) = (cursor.string()?, cursor.value_type()?);
        let value = cursor.value(value_type, 0)?;
        if key == "general.alignment" {
            alignment = if let Value::Unsigned(number @ ..=0xFFFF_FFFF) = value { number } else { 0 };
            require!(alignment > 0 && alignment.is_multiple_of(8), "general.alignment must be a multiple of 8");
        }
        push(&mut metadata, (key, value))?;
    }

    // A tensor takes at least its name's length, a rank, a type and an offset.
    cursor.expect(tensors, 24)?;
    let mut entries = Vec::new();
    for _ in 0..tensors {
        push(&mut entries, cursor.entry(alignment)?)?;
    }
    let end = cursor.position as u64;
    Ok(Header { kind: Kind::Gguf, metadata, entries, data_start: end.next_multiple_of(alignment), end })
}
