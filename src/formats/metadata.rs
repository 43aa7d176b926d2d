//! The values of a header's metadata, and a cursor that reads them in GGUF's binary form.

use super::stop::Stop;
use crate::error::{Result, error};
use std::borrow::Cow;

const MAX_NESTING: u8 = 16;
const MAX_LIST_LEN: u64 = 1 << 24;
/// The least bytes that a value of each metadata type takes, by the type's number. Most take exactly that.
const VALUE_BYTES: [u8; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8];
const BOOL: u8 = 7;
const STRING: u8 = 8;
const ARRAY: u8 = 9;

/// `ensure!` for a function that fails with a [`Stop`].
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(error!(Format, $($message)+).into());
        }
    };
}
pub(super) use require;

/// A metadata value.
pub enum MetadataValue<'a> {
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(Cow<'a, str>),
    List(MetadataList<'a>),
}

#[derive(Clone)]
pub(super) struct GgufCursor<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) position: usize,
}

impl<'a> GgufCursor<'a> {
    /// Stops unless `count` items of `size` bytes follow.
    pub(super) fn expect(&self, count: u64, size: u8) -> Result<(), Stop> {
        let end = count.saturating_mul(size.into()).saturating_add(self.position as u64);
        if end <= self.bytes.len() as u64 { Ok(()) } else { Err(Stop::Needs(end)) }
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8], Stop> {
        self.expect(len, 1)?;
        let taken = &self.bytes[self.position..][..len as usize];
        self.position += taken.len();
        Ok(taken)
    }

    pub(super) fn unsigned(&mut self, width: u8) -> Result<u64, Stop> {
        Ok(self.take(width.into())?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    fn string_bytes(&mut self) -> Result<&'a [u8], Stop> {
        let len = self.unsigned(8)?;
        self.take(len)
    }

    /// Some vocabularies hold tokens that are not UTF-8, against the specification. Those bytes are replaced, so the
    /// file still loads.
    pub(super) fn string(&mut self) -> Result<Cow<'a, str>, Stop> {
        self.string_bytes().map(String::from_utf8_lossy)
    }

    pub(super) fn value_type(&mut self) -> Result<u8, Stop> {
        let number = self.unsigned(4)?;
        require!(number < VALUE_BYTES.len() as u64, "a GGUF metadata value has the unknown type {number}");
        Ok(number as u8)
    }

    pub(super) fn value(&mut self, value_type: u8, depth: u8) -> Result<MetadataValue<'a>, Stop> {
        match value_type {
            STRING => return self.string().map(MetadataValue::Text),
            ARRAY => return self.list(depth + 1).map(MetadataValue::List),
            _ => {}
        }
        let width = VALUE_BYTES[usize::from(value_type)];
        let bits = self.unsigned(width)?;
        require!(value_type != BOOL || bits <= 1, "a GGUF metadata bool is {bits}, not 0 or 1");
        let unused = 64 - 8 * width;
        Ok(match value_type {
            BOOL => MetadataValue::Bool(bits == 1),
            1 | 3 | 5 | 11 => MetadataValue::Signed((bits << unused) as i64 >> unused),
            6 => MetadataValue::Float(f32::from_bits(bits as u32).into()),
            12 => MetadataValue::Float(f64::from_bits(bits)),
            _ => MetadataValue::Unsigned(bits),
        })
    }

    /// Checks a list and steps over it.
    fn list(&mut self, depth: u8) -> Result<MetadataList<'a>, Stop> {
        require!(depth <= MAX_NESTING, "GGUF metadata arrays are nested over the limit of {MAX_NESTING} deep");
        let (value_type, len) = (self.value_type()?, self.unsigned(8)?);
        require!(len <= MAX_LIST_LEN, "a GGUF metadata array has {len} items, over the limit of {MAX_LIST_LEN}");
        self.expect(len, VALUE_BYTES[usize::from(value_type)])?;
        let list = MetadataList { items: self.clone(), value_type, len: len as usize, depth };
        for _ in 0..len {
            if value_type == STRING {
                self.string_bytes()?;
            } else {
                self.value(value_type, depth)?;
            }
        }
        Ok(list)
    }
}

/// A metadata array, read from the header's bytes as it is iterated.
#[derive(Clone)]
pub struct MetadataList<'a> {
    items: GgufCursor<'a>,
    value_type: u8,
    len: usize,
    depth: u8,
}

impl<'a> Iterator for MetadataList<'a> {
    type Item = MetadataValue<'a>;

    fn next(&mut self) -> Option<MetadataValue<'a>> {
        self.len = self.len.checked_sub(1)?;
        self.items.value(self.value_type, self.depth).ok()
    }
}
