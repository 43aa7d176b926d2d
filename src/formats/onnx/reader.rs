//! Reads the model file itself, within limits, and says what a file is if it is no model.

use super::external::{External, ExternalReader};
use super::messages::Message;
use super::quantize::Quantizer;
use super::tensors::TensorProto;
use super::wire::{Field, FieldAction, Visitor, WireDecoder, damaged};
use super::{Constant, Model, push};
use crate::error::{Code, Error, Result, ensure, error, fail};
use crate::formats::{CopyFrom, gguf, safetensors};
use crate::quant::Format;

const MAX_NODES: usize = 1_000_000;
/// The most fields in a file, counting messages, names and lists.
const MAX_FIELDS: usize = 16_000_000;
/// The most bytes in any one field, except a tensor's elements.
const MAX_FIELD_BYTES: u64 = 1 << 24;
/// Enough to tell what kind of file this is.
const SNIFFED_BYTES: usize = 64;

/// Builds a model from the fields of its file.
struct ModelBuilder {
    model: Message,
    /// The messages that have begun, the innermost last, each with its field's number.
    open: Vec<(u32, Message)>,
    has_graph: bool,
    nodes: usize,
    fields: usize,
    densified_bytes: u64,
    external: Vec<External>,
    quantize: Option<&'static Format>,
    quantizer: Option<Quantizer>,
}

impl ModelBuilder {
    fn innermost(&mut self) -> &mut Message {
        self.open.last_mut().map_or(&mut self.model, |(_, message)| message)
    }

    /// Writers put a graph's nodes before its initializers, so a weight can be packed before the next one arrives.
    fn quantize_early(&mut self, name: &str, constant: &mut Constant) -> Result<()> {
        if let (Some(format), [(_, Message::Graph(graph))]) = (self.quantize, &self.open[..])
            && let Some(tensor) = &mut constant.tensor
        {
            let quantizer = self.quantizer.take().map_or_else(|| Quantizer::new(format, graph), Ok)?;
            self.quantizer.insert(quantizer).apply(name, constant.element, tensor)?;
        }
        Ok(())
    }
}

impl Visitor for ModelBuilder {
    fn open(&mut self, number: u32, len: u64) -> Result<FieldAction> {
        self.fields += 1;
        ensure!(self.fields <= MAX_FIELDS, Format, "the model is over the limit of {MAX_FIELDS} names and parts");
        let parent = self.innermost();
        let Some(child) = parent.child(number) else {
            if !parent.reads(number) {
                return Ok(FieldAction::Skip);
            }
            let is_data = matches!(parent, Message::Tensor(_)) && TensorProto::is_data(number);
            ensure!(is_data || len <= MAX_FIELD_BYTES, Format, "a name or an attribute is over the limit of 16 MiB");
            return Ok(FieldAction::Value);
        };
        match child {
            Message::Node(_) => {
                self.nodes += 1;
                ensure!(self.nodes <= MAX_NODES, Format, "the model is over the limit of {MAX_NODES} nodes");
            }
            Message::Graph(_) if self.open.is_empty() && self.has_graph => return Err(damaged("it has two graphs")),
            Message::Graph(_) if self.open.is_empty() => self.has_graph = true,
            _ => {}
        }
        push(&mut self.open, (number, child))?;
        Ok(FieldAction::Message)
    }

    fn close(&mut self) -> Result<()> {
        let (number, child) = self.open.pop().ok_or_else(|| error!(Internal, "no message is open"))?;
        let (name, mut constant) = match child {
            Message::Tensor(tensor) => tensor.finish(&mut self.external)?,
            Message::Sparse(sparse) => sparse.finish(&mut self.densified_bytes)?,
            other => return self.innermost().add(number, other),
        };
        self.quantize_early(&name, &mut constant)?;
        self.innermost().add(number, Message::Constant(name, constant))
    }

    fn field(&mut self, field: Field) -> Result<()> {
        let message = self.innermost();
        if message.reads(field.number) { message.set(field) } else { Ok(()) }
    }
}

/// Takes a model file in chunks of any size.
pub struct ModelReader {
    decoder: WireDecoder,
    builder: ModelBuilder,
    /// The first bytes. Decoding waits for them, so that an error can say what the file is.
    start: Vec<u8>,
}

impl ModelReader {
    /// With a `file_size`, a file that claims more is refused at once. `quantize` packs the weights of products.
    pub fn new(file_size: Option<u64>, quantize: Option<&'static Format>) -> Self {
        let builder = ModelBuilder {
            model: Message::Model(Model::default()),
            open: Vec::new(),
            has_graph: false,
            nodes: 0,
            fields: 0,
            densified_bytes: 0,
            external: Vec::new(),
            quantize,
            quantizer: None,
        };
        Self { decoder: WireDecoder::new(file_size), builder, start: Vec::new() }
    }

    /// Takes the next `len` bytes of the file. After an error, the reader is of no more use.
    pub fn write(&mut self, len: usize, copy: CopyFrom) -> Result<()> {
        self.decode(len, copy).map_err(|error| explain(&self.start, error))
    }

    fn decode(&mut self, len: usize, copy: CopyFrom) -> Result<()> {
        let before = self.start.len();
        let sniffed = len.min(SNIFFED_BYTES - before);
        if sniffed > 0 {
            self.start.resize(before + sniffed, 0);
            copy(0, &mut self.start[before..]);
            if self.start.len() == SNIFFED_BYTES {
                self.decode_start()?;
            }
        }
        self.decoder.write(len - sniffed, &|offset, out| copy(sniffed + offset, out), &mut self.builder)
    }

    fn decode_start(&mut self) -> Result<()> {
        let copy = |offset: usize, out: &mut [u8]| out.copy_from_slice(&self.start[offset..][..out.len()]);
        self.decoder.write(self.start.len(), &copy, &mut self.builder)
    }

    /// Once the file has ended, returns the reader for the model's external files, of which there may be none.
    pub fn finish(mut self) -> Result<ExternalReader> {
        self.check_whole().map_err(|error| explain(&self.start, error))?;
        let ModelBuilder { model: Message::Model(model), external, quantize, .. } = self.builder else {
            fail!(Internal, "the outermost message is not the model");
        };
        let quantizer = quantize.map(|format| Quantizer::new(format, &model.graph)).transpose()?;
        ExternalReader::new(model, external, quantizer)
    }

    fn check_whole(&mut self) -> Result<()> {
        if self.start.len() < SNIFFED_BYTES {
            self.decode_start()?;
        }
        self.decoder.finish()?;
        let has_opsets = matches!(&self.builder.model, Message::Model(model) if !model.opsets.is_empty());
        ensure!(self.builder.has_graph, Format, "the file is cut short: it ends before the graph; get it again");
        ensure!(has_opsets, Format, "the file is cut short: it ends before the list of opsets; get it again");
        Ok(())
    }
}

/// Replaces the error for a file that does not start like a model.
fn explain(start: &[u8], error: Error) -> Error {
    const KNOWN: [(&[u8], &str); 6] = [
        (b"<", "it is an HTML page, so check the URL"),
        (b"version https://git-lfs", "it is a Git LFS pointer, so run `git lfs pull`"),
        (b"{", "it is JSON"),
        (b"PK\x03\x04", "it is a zip archive, such as a PyTorch checkpoint; export it to ONNX"),
        (b"\x1f\x8b", "it is compressed with gzip, so unpack it first"),
        (gguf::MAGIC, "it is a GGUF file, which tensorlet/models loads"),
    ];
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let known = KNOWN.iter().find(|(signature, _)| text.starts_with(signature));
    // A FlatBuffers file names its schema in its second four bytes. Every model starts with its IR version.
    let what = match (start, known) {
        _ if error.code() != Code::Format => return error,
        ([], _) => "it is empty",
        ([_, _, _, _, b'O', b'R', b'T', b'M', ..], _) => {
            "it is in onnxruntime's .ort format; use the .onnx file that it was made from"
        }
        ([_, _, _, _, b'T', b'F', b'L', b'3', ..], _) => "it is a TensorFlow Lite model",
        ([_, _, _, _, 0, 0, 0, 0, ..], _) if safetensors::starts(start) => "it is a safetensors file, for loadWeights",
        (_, Some((_, what))) => what,
        ([0x08, ..], None) => return error,
        _ => "it does not start like one",
    };
    error!(Format, "this is not an ONNX model: {what}")
}
