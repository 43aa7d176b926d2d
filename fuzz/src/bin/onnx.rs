#![no_main]

use tensorlet::error::{Code, Result};
use tensorlet::formats::CopyFrom;
use tensorlet::formats::onnx::{Attribute, Constant, GraphProto, ModelReader};
use tensorlet::quant::Format;
use tensorlet::tensor::bytes_in_use;

/// Each node's operator, and each constant's elements.
type Contents = Vec<Vec<u8>>;

fn pour(file: &[u8], chunk: usize, mut write: impl FnMut(usize, CopyFrom) -> Result<()>) -> Result<()> {
    file.chunks(chunk)
        .try_for_each(|bytes| write(bytes.len(), &|offset, out| out.copy_from_slice(&bytes[offset..][..out.len()])))
}

fn add_constant(constant: &Constant, contents: &mut Contents) -> Result<()> {
    if let Some(tensor) = &constant.tensor {
        // A sparse tensor may be far larger than its file.
        contents.push(tensor.dense()?.bytes().iter().take(4096).copied().collect());
    }
    Ok(())
}

fn add_graph(graph: &GraphProto, contents: &mut Contents) -> Result<()> {
    graph.initializers.iter().try_for_each(|(_, constant)| add_constant(constant, contents))?;
    for node in &graph.nodes {
        contents.push(node.op_type.clone().into_bytes());
        for (_, attribute) in &node.attributes {
            match attribute {
                Attribute::Tensor(constant) => add_constant(constant, contents)?,
                Attribute::Graph(body) => add_graph(body, contents)?,
                _ => {}
            }
        }
    }
    Ok(())
}

/// With a `chunk` size, reads the file as a stream of unknown length. It also serves as each of its external files.
fn read(file: &[u8], chunk: Option<usize>) -> Result<Contents> {
    let (size, chunk) = (chunk.is_none().then_some(file.len() as u64), chunk.unwrap_or(usize::MAX));
    let mut reader = ModelReader::new(size, Format::named("q8s"));
    pour(file, chunk, |len, copy| reader.write(len, copy))?;
    let mut external = reader.finish()?;
    for index in 0..external.locations().count() {
        external.begin(index, size)?;
        pour(file, chunk, |len, copy| external.write(len, copy))?;
        external.end()?;
    }
    let mut contents = Vec::new();
    add_graph(&external.finish()?.graph, &mut contents)?;
    Ok(contents)
}

// Read whole and in pieces, a file must give the same model or an error, and free everything.
libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let [whole, streamed] =
        [None, Some(1 + file.len() % 97)].map(|chunk| read(file, chunk).map_err(|error| error.code()));
    assert_eq!(whole.as_ref().ok(), streamed.as_ref().ok());
    for outcome in [whole, streamed] {
        // Quantizing refuses a weight that is not finite.
        assert!(matches!(outcome, Ok(_) | Err(Code::Format | Code::Value)));
    }
    assert_eq!(bytes_in_use(), 0);
});
