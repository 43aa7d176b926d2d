//! The structure of a zip archive, which an `.npz` file is, after PKWARE's APPNOTE. Only the directory at its end is
//! sure to have the sizes of its members, since NumPy cannot go back to write them when it saves to a pipe.

use super::header::{MAX_HEADER_BYTES, push};
use crate::error::{Error, Result, ensure, error};
use std::ops::Range;

const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
const END: &[u8] = b"PK\x05\x06";
const END_64: &[u8] = b"PK\x06\x06";
const END_64_LOCATOR: &[u8] = b"PK\x06\x07";
/// A size or an offset that zip64's extra field holds instead.
const IN_EXTRA: u64 = u32::MAX as u64;
const EXTENSION: &[u8] = b".npy";

pub struct Member<'a> {
    /// Without its extension.
    pub name: &'a str,
    /// Of its local header.
    pub offset: u64,
    pub stored_bytes: u64,
    pub bytes: u64,
    pub is_deflated: bool,
    pub crc: u32,
}

#[cold]
fn damaged() -> Error {
    error!(Format, "the archive is cut short or damaged; get it again")
}

/// A little-endian number. Bytes past the end count as zeros, so a caller first checks a record's length.
#[inline(never)]
fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes.iter().skip(at).take(width).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The `len` bytes at `at`, if they start with the signature.
#[inline(never)]
fn record<'a>(bytes: &'a [u8], at: usize, len: usize, signature: &[u8]) -> Result<&'a [u8]> {
    bytes.get(at..).and_then(|rest| rest.get(..len)).filter(|record| record.starts_with(signature)).ok_or_else(damaged)
}

/// How far into a file its first member's name reaches, if it starts like an archive with members.
pub(super) fn first_name_end(start: &[u8]) -> Option<usize> {
    record(start, 0, 30, LOCAL_HEADER).ok().map(|header| 30 + number(header, 26, 2) as usize)
}

/// Whether the archive is empty or starts with an array.
pub(super) fn starts_npz(start: &[u8]) -> bool {
    start.starts_with(END) || first_name_end(start).is_some_and(|end| start[..end].ends_with(EXTENSION))
}

/// The bytes between a member's offset and its data, from the first 30 of them.
pub fn local_header_len(bytes: &[u8]) -> Result<u64> {
    record(bytes, 0, 30, LOCAL_HEADER).map(|header| 30 + number(header, 26, 2) + number(header, 28, 2))
}

/// Where the directory lies in an archive of `size` bytes that ends with `tail`. The records that say so, with the longest
/// comment, take 65,633 bytes.
pub fn find_directory(tail: &[u8], size: u64) -> Result<Range<u64>> {
    let is_end =
        |&at: &usize| record(tail, at, 22, END).is_ok_and(|end| at + 22 + number(end, 20, 2) as usize == tail.len());
    let at = (0..tail.len()).rev().find(is_end).ok_or_else(damaged)?;
    let (at, len, start) = if record(tail, at.wrapping_sub(20), 20, END_64_LOCATOR).is_ok() {
        let end = record(tail, at.wrapping_sub(76), 56, END_64)?;
        (at - 76, number(end, 40, 8), number(end, 48, 8))
    } else {
        (at, number(tail, at + 12, 4), number(tail, at + 16, 4))
    };
    let end = size - (tail.len() - at) as u64;
    ensure!(len <= MAX_HEADER_BYTES, Format, "the archive's directory is over the limit of 100 MB");
    if start.checked_add(len) == Some(end) { Ok(start..end) } else { Err(damaged()) }
}

/// The members that a directory at offset `start` lists. They do not overlap, so no bytes are unpacked twice.
pub fn members(mut directory: &[u8], start: u64) -> Result<Vec<Member<'_>>> {
    let (mut members, mut used) = (Vec::new(), 0);
    while !directory.is_empty() {
        let field = |at, width| number(directory, at, width);
        let (name_len, extra_len) = (field(28, 2) as usize, field(30, 2) as usize);
        let entry = record(directory, 0, 46 + name_len + extra_len + field(32, 2) as usize, DIRECTORY_ENTRY)?;
        let name = str::from_utf8(&entry[46..][..name_len]).map_err(|_| damaged())?;
        let (method, is_encrypted) = (field(10, 2), field(8, 2) & 1 == 1);
        let name = name.strip_suffix(".npy").filter(|_| matches!(method, 0 | 8) && !is_encrypted).ok_or_else(|| {
            error!(Format, "\"{name}\" in the archive is not an array that NumPy's savez or savez_compressed wrote")
        })?;

        let mut extra = &entry[46 + name_len..][..extra_len];
        while !extra.is_empty() && number(extra, 0, 2) != 1 {
            extra = extra.get(4 + number(extra, 2, 2) as usize..).unwrap_or_default();
        }
        let (mut sizes, mut place) = ([field(24, 4), field(20, 4), field(42, 4)], 4);
        for size in sizes.iter_mut().filter(|size| **size == IN_EXTRA) {
            (*size, place) = (number(record(extra, place, 8, &[])?, 0, 8), place + 8);
        }
        let [bytes, stored_bytes, offset] = sizes;
        let end = offset.saturating_add(30).saturating_add(stored_bytes);
        if offset < used || end > start || (method == 0 && bytes != stored_bytes) {
            return Err(damaged());
        }
        let crc = field(16, 4) as u32;
        push(&mut members, Member { name, offset, stored_bytes, bytes, is_deflated: method == 8, crc })?;
        (used, directory) = (end, &directory[entry.len()..]);
    }
    Ok(members)
}

/// Computes zip's CRC-32, eight bytes at a step.
pub struct Crc([[u32; 256]; 8]);

impl Default for Crc {
    /// Table `n` has the remainder of each byte with `7 - n` zero bytes after it. As constants they would be 8 KB to download.
    fn default() -> Self {
        let mut tables = [[0; 256]; 8];
        for byte in 0..=u8::MAX {
            let mut remainder = u32::from(byte);
            for bit in 0..64 {
                remainder = (remainder >> 1) ^ ((remainder & 1) * 0xedb8_8320);
                tables[7 - bit / 8][usize::from(byte)] = remainder;
            }
        }
        Self(tables)
    }
}

impl Crc {
    /// The checksum of the bytes that gave `crc` and then these. That of none is 0.
    pub fn extend(&self, crc: u32, bytes: &[u8]) -> u32 {
        let (mut state, (words, rest)) = (!crc, bytes.as_chunks::<8>());
        for word in words {
            let word = (u64::from_le_bytes(*word) ^ u64::from(state)).to_le_bytes();
            state = seq_macro::seq!(BYTE in 0..8 { 0 #(^ self.0[BYTE][usize::from(word[BYTE])])* });
        }
        !rest.iter().fold(state, |state, byte| (state >> 8) ^ self.0[7][usize::from(state as u8 ^ byte)])
    }
}
