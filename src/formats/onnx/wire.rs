//! Protobuf's wire format, decoded from chunks of any size. It knows no schema: a [`Visitor`] says which fields are
//! messages.

use crate::error::{Error, Result, ensure, error, fail};
use crate::formats::CopyFrom;
use crate::formats::slab::{Slab, trusted_bytes};
use crate::tensor::{Buffer, reserve};
use smallvec::SmallVec;

/// Protobuf's own limits.
const MAX_FILE_BYTES: u64 = 1 << 31;
const MAX_DEPTH: usize = 100;
const MAX_VARINT_BYTES: usize = 10;

/// How much of a chunk is copied at a time to be parsed. Longer values are copied straight to their buffers.
const WINDOW_BYTES: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
pub enum WireType {
    Varint,
    Fixed32,
    Fixed64,
    Delimited,
}

/// What to do with a length-delimited field.
pub enum FieldAction {
    Message,
    Value,
    Skip,
}

pub trait Visitor {
    /// A length-delimited field of `len` bytes begins.
    fn open(&mut self, number: u32, len: u64) -> Result<FieldAction>;
    /// The innermost message has ended.
    fn close(&mut self) -> Result<()>;
    fn field(&mut self, field: Field) -> Result<()>;
}

enum FieldBytes<'a> {
    Borrowed(&'a [u8]),
    Owned(Buffer),
}

/// A field that is not a message. One number has the same bytes as a packed list of one, so both are read alike.
pub struct Field<'a> {
    pub number: u32,
    wire_type: WireType,
    bytes: FieldBytes<'a>,
}

impl Field<'_> {
    /// The bytes of a string, or of one or more values of the wire type `scalar`.
    pub fn bytes(&self, scalar: WireType) -> Result<&[u8]> {
        let fits = self.wire_type == scalar || self.wire_type == WireType::Delimited;
        ensure!(fits, Format, "the file is damaged: field {} has the wrong wire type", self.number);
        Ok(match &self.bytes {
            FieldBytes::Borrowed(bytes) => bytes,
            FieldBytes::Owned(buffer) => buffer,
        })
    }

    pub fn into_buffer(self, scalar: WireType) -> Result<Buffer> {
        self.bytes(scalar)?;
        match self.bytes {
            FieldBytes::Borrowed(bytes) => Buffer::from_slice(bytes),
            FieldBytes::Owned(buffer) => Ok(buffer),
        }
    }

    pub fn text(&self) -> Result<String> {
        let text = str::from_utf8(self.bytes(WireType::Delimited)?);
        let text = text.map_err(|_| damaged("a name or a string is not UTF-8"))?;
        let mut owned = String::new();
        owned.try_reserve_exact(text.len()).map_err(|_| crate::tensor::out_of_memory(text.len() as u64))?;
        owned.push_str(text);
        Ok(owned)
    }

    pub fn integer(&self) -> Result<i64> {
        Ok(take_varint(&mut self.bytes(WireType::Varint)?)? as i64)
    }

    pub fn append_integers(&self, list: &mut Vec<i64>) -> Result<()> {
        let mut bytes = self.bytes(WireType::Varint)?;
        reserve(list, count_varints(bytes))?;
        while !bytes.is_empty() {
            list.push(take_varint(&mut bytes)? as i64);
        }
        Ok(())
    }

    pub fn append_floats(&self, list: &mut Vec<f32>) -> Result<()> {
        let (floats, []) = self.bytes(WireType::Fixed32)?.as_chunks() else {
            return Err(damaged("a list of floats ends within a value"));
        };
        reserve(list, floats.len())?;
        list.extend(floats.iter().map(|&bytes| f32::from_le_bytes(bytes)));
        Ok(())
    }
}

pub fn count_varints(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte < 0x80).count()
}

pub fn take_varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(MAX_VARINT_BYTES).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(damaged("a number does not end"))
}

pub fn damaged(what: &str) -> Error {
    error!(Format, "the file is damaged: {what}")
}

pub fn cut_short(size: u64, needed: u64) -> Error {
    error!(Format, "the file is cut short: it has {size} bytes, but needs {needed} or more; get it again")
}

/// The unread part of a chunk that may lie outside wasm memory.
struct Chunk<'a> {
    copy: CopyFrom<'a>,
    len: usize,
    offset: usize,
    window: [u8; WINDOW_BYTES],
    window_start: usize,
    window_end: usize,
}

impl Chunk<'_> {
    /// How many of the `wanted` bytes are in this chunk.
    fn available(&self, wanted: u64) -> usize {
        wanted.min((self.len - self.offset) as u64) as usize
    }

    fn byte(&mut self) -> u8 {
        if self.offset >= self.window_end {
            let len = self.available(WINDOW_BYTES as u64);
            (self.copy)(self.offset, &mut self.window[..len]);
            (self.window_start, self.window_end) = (self.offset, self.offset + len);
        }
        self.offset += 1;
        self.window[self.offset - 1 - self.window_start]
    }

    /// The next bytes, if they have been copied already.
    fn borrow(&mut self, len: u64) -> Option<&[u8]> {
        if self.offset as u64 + len > self.window_end as u64 {
            return None;
        }
        let start = self.offset - self.window_start;
        self.offset += len as usize;
        Some(&self.window[start..][..len as usize])
    }
}

#[derive(Default)]
enum State {
    #[default]
    Tag,
    /// The value of a field with this number, or the length of a delimited one.
    Scalar(u32, WireType),
    Value(u32, Slab),
    /// This many bytes are left to pass over.
    Skip(u64),
}

#[derive(Default)]
pub struct WireDecoder {
    file_size: Option<u64>,
    /// The bytes of earlier chunks.
    received: u64,
    /// Where each open message ends, the innermost last.
    ends: Vec<u64>,
    state: State,
    /// The bytes so far of a tag or a scalar.
    scalar: SmallVec<[u8; MAX_VARINT_BYTES]>,
}

impl WireDecoder {
    /// With a `file_size`, a field that claims more is refused at once.
    pub fn new(file_size: Option<u64>) -> Self {
        Self { file_size, ..Self::default() }
    }

    pub fn write(&mut self, len: usize, copy: CopyFrom, visitor: &mut dyn Visitor) -> Result<()> {
        check_file_size(self.received + len as u64)?;
        let trusted = trusted_bytes(self.file_size.is_some(), self.received + len as u64);
        let mut chunk = Chunk { copy, len, offset: 0, window: [0; WINDOW_BYTES], window_start: 0, window_end: 0 };
        while chunk.offset < len {
            self.state = match std::mem::take(&mut self.state) {
                State::Skip(left) => {
                    let count = chunk.available(left);
                    chunk.offset += count;
                    if left == count as u64 { State::Tag } else { State::Skip(left - count as u64) }
                }
                State::Value(number, mut slab) => {
                    let count = chunk.available(slab.missing());
                    copy(chunk.offset, slab.append(count, trusted)?);
                    chunk.offset += count;
                    if slab.missing() > 0 {
                        State::Value(number, slab)
                    } else {
                        let bytes = FieldBytes::Owned(slab.buffer);
                        visitor.field(Field { number, wire_type: WireType::Delimited, bytes })?;
                        State::Tag
                    }
                }
                state => self.read_scalar(state, &mut chunk, visitor)?,
            };
            while self.ends.last() == Some(&(self.received + chunk.offset as u64)) {
                if !self.is_between_fields() {
                    return Err(overrun());
                }
                self.ends.pop();
                visitor.close()?;
            }
        }
        self.received += len as u64;
        Ok(())
    }

    /// Checks that the file did not end within a field.
    pub fn finish(&self) -> Result<()> {
        let needed = match &self.state {
            _ if !self.ends.is_empty() => self.ends[0],
            _ if self.is_between_fields() => return Ok(()),
            State::Value(_, slab) => self.received + slab.missing(),
            State::Skip(left) => self.received + left,
            _ => self.received + 1,
        };
        Err(cut_short(self.received, needed))
    }

    fn is_between_fields(&self) -> bool {
        matches!(self.state, State::Tag) && self.scalar.is_empty()
    }

    /// Takes one byte of a tag or a scalar, and acts on it if it was the last.
    fn read_scalar(&mut self, state: State, chunk: &mut Chunk, visitor: &mut dyn Visitor) -> Result<State> {
        let byte = chunk.byte();
        self.scalar.push(byte);
        let is_whole = match state {
            State::Scalar(_, WireType::Fixed32) => self.scalar.len() == 4,
            State::Scalar(_, WireType::Fixed64) => self.scalar.len() == 8,
            _ => byte < 0x80 || self.scalar.len() == MAX_VARINT_BYTES,
        };
        if !is_whole {
            return Ok(state);
        }
        let scalar = std::mem::take(&mut self.scalar);
        match state {
            State::Scalar(number, WireType::Delimited) => {
                self.open(number, take_varint(&mut &scalar[..])?, chunk, visitor)
            }
            State::Scalar(number, wire_type) => {
                visitor.field(Field { number, wire_type, bytes: FieldBytes::Borrowed(&scalar) })?;
                Ok(State::Tag)
            }
            _ => read_tag(take_varint(&mut &scalar[..])?),
        }
    }

    fn open(&mut self, number: u32, len: u64, chunk: &mut Chunk, visitor: &mut dyn Visitor) -> Result<State> {
        let end = (self.received + chunk.offset as u64).saturating_add(len);
        if self.ends.last().is_some_and(|&outer| end > outer) {
            return Err(overrun());
        }
        check_file_size(end)?;
        if let Some(size) = self.file_size.filter(|&size| end > size) {
            return Err(cut_short(size, end));
        }
        match visitor.open(number, len)? {
            FieldAction::Message => {
                let fits = self.ends.len() < MAX_DEPTH;
                ensure!(fits, Format, "the model's parts are nested over the limit of {MAX_DEPTH} deep");
                self.ends.push(end);
            }
            FieldAction::Skip if len == 0 => {}
            FieldAction::Skip => return Ok(State::Skip(len)),
            FieldAction::Value => match chunk.borrow(len).map(FieldBytes::Borrowed) {
                Some(bytes) => visitor.field(Field { number, wire_type: WireType::Delimited, bytes })?,
                None => return Ok(State::Value(number, Slab::new(len)?)),
            },
        }
        Ok(State::Tag)
    }
}

fn read_tag(tag: u64) -> Result<State> {
    let wire_type = match tag & 7 {
        0 => Some(WireType::Varint),
        1 => Some(WireType::Fixed64),
        2 => Some(WireType::Delimited),
        5 => Some(WireType::Fixed32),
        _ => None,
    };
    match (u32::try_from(tag >> 3), wire_type) {
        (Ok(number @ 1..), Some(wire_type)) => Ok(State::Scalar(number, wire_type)),
        _ => Err(damaged("a field has no valid tag")),
    }
}

fn check_file_size(size: u64) -> Result<()> {
    if size > MAX_FILE_BYTES {
        fail!(Format, "the file is over the limit of 2 GiB; a larger model keeps its weights as external data");
    }
    Ok(())
}

fn overrun() -> Error {
    damaged("a field runs past the end of its message")
}
