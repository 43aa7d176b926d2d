//! The header of a GGUF file, versions 2 and 3, which share one layout.

use super::header::push;
use super::metadata::{GgufCursor, require};
use super::stop::Stop;
use super::{Entry, FileKind, Header, MetadataValue, Stored};
use crate::error::{Result, error};
use crate::tensor::MAX_RANK;

pub(super) const MAGIC: &[u8] = b"GGUF";

const DEFAULT_ALIGNMENT: u64 = 32;

/// ggml's tensor types, by their number. A dash is one that no longer exists.
const TENSOR_TYPES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS IQ3_XXS \
    IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4 Q1_0";

fn read_entry(cursor: &mut GgufCursor, alignment: u64) -> Result<Entry, Stop> {
    let name = cursor.string()?;
    let rank = cursor.unsigned(4)?;
    require!(rank <= MAX_RANK as u64, "tensor \"{name}\" has {rank} dims, over the limit of {MAX_RANK}");
    let sizes = &mut [0; MAX_RANK][..rank as usize];
    // GGUF lists the innermost dim first.
    for size in sizes.iter_mut().rev() {
        *size = cursor.unsigned(8)?;
    }
    let (number, offset) = (cursor.unsigned(4)?, cursor.unsigned(8)?);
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

pub(super) fn parse(bytes: &[u8]) -> Result<Header<'_>, Stop> {
    let mut cursor = GgufCursor { bytes, position: MAGIC.len() };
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
            alignment = if let MetadataValue::Unsigned(number @ ..=0xFFFF_FFFF) = value { number } else { 0 };
            require!(alignment > 0 && alignment.is_multiple_of(8), "general.alignment must be a multiple of 8");
        }
        push(&mut metadata, (key, value))?;
    }

    // A tensor takes at least its name's length, a rank, a type and an offset.
    cursor.expect(tensors, 24)?;
    let mut entries = Vec::new();
    for _ in 0..tensors {
        push(&mut entries, read_entry(&mut cursor, alignment)?)?;
    }
    let end = cursor.position as u64;
    Ok(Header { kind: FileKind::Gguf, metadata, entries, data_start: end.next_multiple_of(alignment), end })
}
