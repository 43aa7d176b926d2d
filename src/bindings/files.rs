//! Weight files, for js/files. That code feeds the reader, and checks what is particular to JavaScript.

use super::data::copy_out;
use super::host::{host, js_out_of_memory};
use super::operators::quant::{QuantizeOptions, QuantizedDType};
use super::{Arg, DTypeName, Sizes, exception, handles, object};
use crate::error::{Error, Result, error, fail};
use crate::formats::{DataReader, Entry, Footprint, Header, HeaderReader, MetadataValue, Stored, npy, safetensors};
use crate::quant::{self, Format};
use crate::tensor::{DType, Tensor, reserve};
use js_sys::{Array, Function, JSON, JsString, Object, Uint8Array};
use wasm_bindgen::prelude::*;
use xxhash_rust::xxh3::Xxh3Default;

fn parse_json(text: &str) -> Result<safetensors::HeaderJson, String> {
    let value = JSON::parse(text).map_err(|thrown| host().describe(&thrown))?;
    if Array::is_array(&value) {
        return Err("it is not an object".into());
    }
    serde_wasm_bindgen::from_value(value).map_err(|error| host().describe(&error.into()))
}

pub(super) fn numbers(values: &mut dyn Iterator<Item = u64>) -> JsValue {
    values.map(|value| JsValue::from(value as f64)).collect::<Array>().into()
}

fn metadata_value(value: MetadataValue) -> Result<JsValue> {
    const MAX_SAFE: u64 = (1 << 53) - 1;
    Ok(match value {
        MetadataValue::Bool(flag) => flag.into(),
        MetadataValue::Unsigned(number) if number > MAX_SAFE => number.into(),
        MetadataValue::Signed(number) if number.unsigned_abs() > MAX_SAFE => number.into(),
        MetadataValue::Unsigned(number) => (number as f64).into(),
        MetadataValue::Signed(number) => (number as f64).into(),
        MetadataValue::Float(number) => number.into(),
        MetadataValue::Text(text) => JsValue::from_str(&text),
        MetadataValue::List(list) => metadata_list(list)?.into(),
    })
}

fn metadata_list(list: crate::formats::MetadataList) -> Result<Array> {
    // A vocabulary crosses into JavaScript as one string and is cut apart there, which is several times as fast.
    let mut joined = String::new();
    let joinable = list.clone().all(|item| match item {
        MetadataValue::Text(text) if !text.as_bytes().contains(&0) && joined.try_reserve(text.len() + 1).is_ok() => {
            joined.push_str(&text);
            joined.push('\0');
            true
        }
        _ => false,
    });
    if joinable && joined.pop().is_some() {
        return Ok(JsString::from(joined.as_str()).split("\0"));
    }
    list.map(metadata_value).collect()
}

fn describe_entry(Entry { name, stored, shape, .. }: &Entry) -> JsValue {
    let shape = numbers(&mut shape.iter().map(|&size| size as u64));
    object("name dtype shape", &[name.into(), stored.name().into(), shape])
}

/// `{ format, metadata: [key, value][], tensors: { name, dtype, shape }[] }`
fn describe(header: &mut Header) -> Result<JsValue> {
    let metadata = Array::new();
    for (key, value) in header.metadata.drain(..) {
        metadata.push(&Array::of2(&JsValue::from_str(&key), &metadata_value(value)?));
    }
    let tensors = header.entries.iter().map(describe_entry);
    let format = ["safetensors", "gguf", "npy", "npz"][header.kind as usize];
    Ok(object("format metadata tensors", &[format.into(), metadata.into(), tensors.collect::<Array>().into()]))
}

pub(super) fn copier(chunk: &Uint8Array) -> impl Fn(usize, &mut [u8]) {
    |offset, out| chunk.subarray(offset as u32, (offset + out.len()) as u32).copy_to(out)
}

/// The reader's errors are thrown without an operator's name, as several loaders use it.
pub(super) fn thrown(error: Error) -> JsValue {
    exception("", &error)
}

/// The memory that the tensors chosen from one file, or from several, will take.
#[wasm_bindgen]
#[derive(Default)]
pub struct WeightsFootprint(Footprint);

#[wasm_bindgen]
impl WeightsFootprint {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn check(&self) -> Result<(), JsValue> {
        self.0.check().map_err(thrown)
    }
}

/// Reads one file: `readHeader` until it gives the header, `choose` for each tensor, `readData` to the end, `finish`.
#[wasm_bindgen]
pub struct WeightsReader {
    size_known: bool,
    header: Option<HeaderReader>,
    /// The tensors that have not been chosen yet.
    entries: std::vec::IntoIter<Entry>,
    data: Option<DataReader>,
}

#[wasm_bindgen]
impl WeightsReader {
    #[wasm_bindgen(constructor)]
    pub fn new(file_size: Option<f64>) -> Self {
        let header = HeaderReader::new(file_size.map(|size| size as u64), parse_json);
        Self { size_known: file_size.is_some(), header: Some(header), entries: Default::default(), data: None }
    }

    /// Without a `chunk`, the file has ended.
    #[wasm_bindgen(js_name = readHeader)]
    pub fn read_header(&mut self, chunk: Option<Uint8Array>) -> Result<JsValue, JsValue> {
        let header = match (&mut self.header, chunk) {
            (Some(reader), Some(chunk)) => reader.write(chunk.length() as usize, &copier(&chunk)),
            (Some(reader), None) => reader.finish().map(Some),
            (None, _) => Err(out_of_order()),
        };
        let Some(mut header) = header.map_err(thrown)? else {
            return Ok(JsValue::UNDEFINED);
        };
        let description = describe(&mut header).map_err(thrown)?;
        self.data = Some(DataReader::new(&header, self.size_known));
        self.entries = header.entries.into_iter();
        Ok(description)
    }

    /// The bytes that `readHeader` has taken, for a file that this reader cannot go on with.
    #[wasm_bindgen(js_name = takeBytes)]
    pub fn take_bytes(&mut self) -> Result<JsValue, JsValue> {
        let header = self.header.take().ok_or_else(out_of_order);
        header.and_then(|header| copy_out(DType::U8, &header.into_bytes())).map_err(thrown)
    }

    /// Before `choose`, says that tensor number `index` holds packed bytes. `packing` is `[dtype, shape, scheme]`, and
    /// comes from the file. Gives the tensor's new description.
    #[wasm_bindgen(js_name = setPacking)]
    pub fn set_packing(&mut self, index: usize, packing: &Array) -> Result<JsValue, JsValue> {
        let entry = self.entries.as_mut_slice().get_mut(index).ok_or_else(|| thrown(out_of_order()))?;
        let mut set = || {
            let (format, shape) = (QuantizedDType::at(packing, 0, "dtype")?, Sizes::at(packing, 1, "shape")?);
            entry.set_packing(QuantizeOptions::at(packing, 2, "scheme")?.resolve(format), shape.0)
        };
        set().map_err(|cause| thrown(error!(Format, "quantized tensor \"{}\": {cause}", entry.name)))?;
        Ok(describe_entry(entry))
    }

    /// Decides on the next tensor. `choice` is `[dtype, options]`: no dtype keeps it as it is, and "skip" drops it.
    pub fn choose(&mut self, choice: &Array, is_summed: bool, footprint: &mut WeightsFootprint) -> Result<(), JsValue> {
        let (Some(entry), Some(data)) = (self.entries.next(), &mut self.data) else {
            return Err(thrown(out_of_order()));
        };
        if is_summed {
            data.sum(&entry, Box::new(Xxh3Default::new()));
        }
        let dtype = Option::<DTypeName>::at(choice, 0, "the dtype that convert gives").map_err(thrown)?;
        if dtype.as_ref().is_some_and(|dtype| dtype.0 == "skip") {
            return Ok(());
        }
        let target = dtype.map(|dtype| target(&dtype, choice)).transpose().map_err(thrown)?;
        footprint.0.add(&entry, target.as_ref());
        data.want(entry, target).map_err(thrown)
    }

    #[wasm_bindgen(js_name = readData)]
    pub fn read_data(&mut self, chunk: &Uint8Array) -> Result<(), JsValue> {
        self.data().and_then(|data| data.write(chunk.length() as usize, &copier(chunk))).map_err(thrown)
    }

    /// Another handle to tensor number `index` of those that were not skipped, or `undefined` while it is not whole.
    pub fn peek(&mut self, index: usize) -> Result<JsValue, JsValue> {
        let tensor = self.data().map_err(thrown)?.finished().get(index).cloned();
        tensor.map_or(Ok(JsValue::UNDEFINED), handles::wrap).map_err(thrown)
    }

    /// The checksum of a tensor's stored bytes, once the file has ended. `index` counts the tensors that were chosen
    /// with `is_summed`.
    pub fn checksum(&mut self, index: usize) -> Result<u64, JsValue> {
        self.data().and_then(|data| data.checksum(index).ok_or_else(out_of_order)).map_err(thrown)
    }

    /// The tensors that were not skipped, in order.
    pub fn finish(&mut self) -> Result<JsValue, JsValue> {
        self.data().map_err(thrown)?;
        self.data
            .take()
            .ok_or_else(out_of_order)
            .and_then(DataReader::finish)
            .and_then(handles::wrap_all)
            .map_err(thrown)
    }
}

impl WeightsReader {
    /// The data reader, which first gets the bytes that the header reader took.
    fn data(&mut self) -> Result<&mut DataReader> {
        let data = self.data.as_mut().ok_or_else(out_of_order)?;
        if let Some(header) = self.header.take() {
            data.write_slice(&header.into_bytes())?;
        }
        Ok(data)
    }
}

pub(super) fn out_of_order() -> Error {
    error!(Internal, "the reader was called out of order")
}

fn target(dtype: &DTypeName, choice: &Array) -> Result<Stored> {
    let options = Option::<QuantizeOptions>::at(choice, 1, "what convert gives")?;
    match (Format::named(&dtype.0), options) {
        (Some(format), options) => Ok(Stored::Packed(options.unwrap_or_default().resolve(format))),
        (None, None) => dtype.plain().map(Stored::Plain),
        (None, Some(_)) => fail!(Value, "{} is not quantized, so convert can give no options with it", dtype.plain()?),
    }
}

/// `names` are strings, `metadata` is an object of strings or undefined, and `allocate` makes a Uint8Array of a length.
#[wasm_bindgen(js_name = saveSafetensors)]
pub fn save_safetensors(
    names: &Array,
    tensors: &Array,
    metadata: JsValue,
    allocate: &Function,
) -> Result<Uint8Array, JsValue> {
    save(names, tensors, metadata, allocate).map_err(|error| exception("saveSafetensors", &error))
}

fn save(names: &Array, list: &Array, metadata: JsValue, allocate: &Function) -> Result<Uint8Array> {
    let mut tensors = Vec::new();
    reserve(&mut tensors, names.length() as usize)?;
    for index in 0..names.length() {
        tensors.push(Tensor::at(list, index, "each entry")?);
    }
    let placed = safetensors::arrange(&tensors)?;
    let members = Array::of1(&Array::of2(&safetensors::METADATA_KEY.into(), &metadata));
    for (index, info) in &placed {
        let [shape, offsets] = [&info.shape, &info.data_offsets].map(|values| numbers(&mut values.iter().copied()));
        let info = object("dtype shape data_offsets", &[info.dtype.as_str().into(), shape, offsets]);
        members.push(&Array::of2(&names.get(*index as u32), &info));
    }
    let json = Object::from_entries(&members).and_then(|header| JSON::stringify(&header));
    let header = safetensors::frame(&String::from(json.map_err(|_| error!(Value, "the metadata is too long"))?))?;

    let data_bytes = placed.last().map_or(0, |(_, info)| info.data_offsets[1]);
    let mut parts = placed.iter().map(|&(index, _)| match &tensors[index] {
        tensor if tensor.is_quantized() => quant::to_bytes(tensor).map_err(|cause| {
            Error::new(cause.code(), format_args!("{}: {cause}", host().describe(&names.get(index as u32))))
        }),
        tensor => tensor.dense(),
    });
    write_file(&header, data_bytes, &mut parts, allocate)
}

/// `list` holds the tensor.
#[wasm_bindgen(js_name = saveNpy)]
pub fn save_npy(list: &Array, allocate: &Function) -> Result<Uint8Array, JsValue> {
    let saved = Tensor::at(list, 0, "tensor").and_then(|tensor| {
        let (dtype, header) = npy::frame(tensor.dtype(), tensor.shape());
        let data_bytes = tensor.numel() as u64 * dtype.width() as u64;
        write_file(&header, data_bytes, &mut std::iter::once(tensor.dense_as(dtype)), allocate)
    });
    saved.map_err(|error| exception("saveNpy", &error))
}

/// The header and then the bytes of dense tensors, of which only one need exist at a time.
#[inline(never)]
fn write_file(
    header: &[u8],
    data_bytes: u64,
    parts: &mut dyn Iterator<Item = Result<Tensor>>,
    allocate: &Function,
) -> Result<Uint8Array> {
    let size = header.len() as u64 + data_bytes;
    let size = u32::try_from(size)
        .map_err(|_| error!(Memory, "the file would take {size} bytes, over the limit of 4 GiB; save shards"))?;
    let file: Uint8Array =
        allocate.call1(&JsValue::NULL, &size.into()).map_err(|_| js_out_of_memory(size as usize))?.unchecked_into();
    let mut end = 0;
    let mut append = |bytes: &[u8]| {
        let start = end;
        end += bytes.len() as u32;
        file.subarray(start, end).copy_from(bytes);
    };
    append(header);
    for part in parts {
        append(part?.bytes());
    }
    Ok(file)
}
