//! The header of a safetensors file: its length, then JSON.
//!
//! The `safetensors` crate counts bits and offsets in `usize`, so in wasm it refuses any tensor of 512 MiB or more.

use super::header::{MAX_HEADER_BYTES, push};
use super::stop::Stop;
use super::{Entry, FileKind, Header, MetadataValue, Stored};
use crate::error::{List, Result, ensure, error};
use crate::quant;
use crate::tensor::{DType, Tensor, checked_numel, reserve};
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use std::fmt;

pub const METADATA_KEY: &str = "__metadata__";
const LENGTH_BYTES: usize = 8;

/// Turns a header's text into [`HeaderJson`], or says what is wrong with it. In wasm the engine's own parser does it.
pub type ParseJson = fn(&str) -> Result<HeaderJson, String>;

/// A tensor as the header describes it.
pub struct TensorInfo {
    pub dtype: String,
    pub shape: Vec<u64>,
    pub data_offsets: Vec<u64>,
}

/// Written out, since the derived reader brings a hash table of field names into the wasm.
struct InfoMembers;

impl<'de> Visitor<'de> for InfoMembers {
    type Value = TensorInfo;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<TensorInfo, A::Error> {
        let (mut dtype, mut shape, mut data_offsets) = (None, None, None);
        while let Some(key) = members.next_key::<String>()? {
            match key.as_str() {
                "dtype" => dtype = Some(members.next_value()?),
                "shape" => shape = Some(members.next_value()?),
                "data_offsets" => data_offsets = Some(members.next_value()?),
                _ => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        let (Some(dtype), Some(shape), Some(data_offsets)) = (dtype, shape, data_offsets) else {
            return Err(de::Error::custom("a tensor lacks its dtype, shape or data_offsets"));
        };
        Ok(TensorInfo { dtype, shape, data_offsets })
    }
}

impl<'de> Deserialize<'de> for TensorInfo {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Not `deserialize_map`, for which the JavaScript reader would also accept a list of pairs.
        deserializer.deserialize_any(InfoMembers)
    }
}

/// The members of a header, or of its metadata, in order.
#[derive(Default)]
pub struct HeaderJson {
    tensors: Vec<(String, TensorInfo)>,
    texts: Vec<(String, String)>,
}

struct Members {
    are_texts: bool,
}

impl<'de> Visitor<'de> for Members {
    type Value = HeaderJson;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<HeaderJson, A::Error> {
        let mut json = HeaderJson::default();
        while let Some(key) = members.next_key::<String>()? {
            if self.are_texts {
                push(&mut json.texts, (key, members.next_value()?)).map_err(de::Error::custom)?;
            } else if key == METADATA_KEY {
                json.texts = members.next_value::<Option<MetadataTexts>>()?.map_or_else(Vec::new, |texts| texts.0);
            } else {
                push(&mut json.tensors, (key, members.next_value()?)).map_err(de::Error::custom)?;
            }
        }
        Ok(json)
    }
}

impl<'de> Deserialize<'de> for HeaderJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members { are_texts: false })
    }
}

struct MetadataTexts(Vec<(String, String)>);

impl<'de> Deserialize<'de> for MetadataTexts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members { are_texts: true }).map(|json| Self(json.texts))
    }
}

/// Whether a file starts with a length and a brace. Like the reference library, this lets spaces precede the brace.
pub(super) fn starts(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, _, _, 0, 0, b'{' | b' ' | b'\t' | b'\n' | b'\r', ..])
}

/// The format's name for a dtype.
fn dtype_name(dtype: DType) -> &'static str {
    ["BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"][dtype as usize]
}

fn entry(name: String, TensorInfo { dtype, shape, data_offsets }: TensorInfo) -> Result<Entry> {
    let stored = match dtype.as_str() {
        "F8_E4M3" => Stored::unscaled("e4m3"),
        "F8_E5M2" => Stored::unscaled("e5m2"),
        other => DType::parse(other).filter(|&plain| dtype_name(plain) == other).map(Stored::Plain),
    };
    let stored =
        stored.ok_or_else(|| error!(Format, "tensor \"{name}\" has the dtype {dtype}, which is not supported"))?;
    let entry = Entry::new(name, stored, &shape, data_offsets.first().copied().unwrap_or(0))?;
    ensure!(
        matches!(data_offsets[..], [start, end] if end.checked_sub(start) == Some(entry.bytes)),
        Format,
        "tensor \"{}\" is {dtype} {}, which takes {} bytes, but its data_offsets are {}",
        entry.name,
        List(&shape),
        entry.bytes,
        List(&data_offsets[..data_offsets.len().min(3)])
    );
    Ok(entry)
}

pub(super) fn parse(bytes: &[u8], parse_json: ParseJson) -> Result<Header<'_>, Stop> {
    let length = bytes.first_chunk().map_or(0, |length| u64::from_le_bytes(*length));
    let data_start = length.saturating_add(LENGTH_BYTES as u64);
    let text = usize::try_from(data_start).ok().and_then(|end| bytes.get(LENGTH_BYTES..end));
    let text = str::from_utf8(text.ok_or(Stop::Needs(data_start))?).map_err(|_| "it is not UTF-8".to_owned());
    let json = text.and_then(parse_json).map_err(|why| error!(Format, "the safetensors header is damaged: {why}"))?;
    let (mut metadata, mut entries) = (Vec::new(), Vec::new());
    for (key, text) in json.texts {
        push(&mut metadata, (key.into(), MetadataValue::Text(text.into())))?;
    }
    for (name, info) in json.tensors {
        push(&mut entries, entry(name, info)?)?;
    }
    Ok(Header { kind: FileKind::Safetensors, metadata, entries, data_start, end: data_start })
}

/// Where each of `tensors` goes in a new file, with its index. The widest come first, so that all are aligned.
/// A quantized one goes as its packed bytes.
pub fn arrange(tensors: &[Tensor]) -> Result<Vec<(usize, TensorInfo)>> {
    let (mut placed, mut end) = (Vec::new(), 0);
    for width in [8, 4, 2, 1] {
        for (index, tensor) in tensors.iter().enumerate() {
            let packed = tensor.is_quantized().then(|| [quant::nbytes(tensor)]);
            let (dtype, shape) = packed.as_ref().map_or((tensor.dtype(), tensor.shape()), |len| (DType::U8, len));
            if dtype.width() != width {
                continue;
            }
            let start = end;
            end += checked_numel(shape)? as u64 * width as u64;
            let shape = shape.iter().map(|&size| size as u64).collect();
            push(
                &mut placed,
                (index, TensorInfo { dtype: dtype_name(dtype).into(), shape, data_offsets: vec![start, end] }),
            )?;
        }
    }
    Ok(placed)
}

/// All that precedes the data: the length of `json`, `json`, and spaces up to a multiple of eight bytes.
pub fn frame(json: &str) -> Result<Vec<u8>> {
    let length = json.len().next_multiple_of(8);
    ensure!(length as u64 + 8 <= MAX_HEADER_BYTES, Value, "the names and the metadata are over the limit of 100 MB");
    let mut bytes = Vec::new();
    reserve(&mut bytes, LENGTH_BYTES + length)?;
    bytes.extend_from_slice(&(length as u64).to_le_bytes());
    bytes.extend_from_slice(json.as_bytes());
    bytes.resize(LENGTH_BYTES + length, b' ');
    Ok(bytes)
}
