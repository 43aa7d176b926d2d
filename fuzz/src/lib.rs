//! What the targets for weight files share.

use tensorlet::error::{Code, Error, Result};
use tensorlet::formats::{DataReader, FileKind, Header, HeaderReader, MetadataValue, Stored};
use tensorlet::tensor::{DType, bytes_in_use};

/// Each tensor's name, shape and elements.
pub type Contents = Vec<(String, Vec<usize>, Vec<u8>)>;

fn walk(value: MetadataValue) {
    if let MetadataValue::List(list) = value {
        list.for_each(walk);
    }
}

fn start(header: Header, size_known: bool, convert: bool) -> Result<(DataReader, Vec<String>)> {
    if header.kind == FileKind::Npz {
        return Err(Error::new(Code::Format, format_args!("an archive is read member by member")));
    }
    let mut data = DataReader::new(&header, size_known);
    header.metadata.into_iter().for_each(|(_, value)| walk(value));
    let names = header.entries.iter().map(|entry| entry.name.clone()).collect();
    for entry in header.entries {
        let decode = convert && matches!(entry.stored, Stored::Packed(_));
        data.want(entry, decode.then_some(Stored::Plain(DType::F32)))?;
    }
    Ok((data, names))
}

/// With a `chunk` size, reads the file as a stream of unknown length, and decodes it on the way.
fn read(file: &[u8], chunk: Option<usize>) -> Result<Contents> {
    let size = chunk.is_none().then_some(file.len() as u64);
    let mut reader = HeaderReader::new(size, |text| serde_json::from_str(text).map_err(|error| error.to_string()));
    let mut chunks = file.chunks(chunk.unwrap_or(usize::MAX));
    let (mut data, names) = loop {
        let header = match chunks.next() {
            Some(bytes) => reader.write(bytes.len(), &|_, out| out.copy_from_slice(bytes))?,
            None => Some(reader.finish()?),
        };
        if let Some(header) = header {
            break start(header, size.is_some(), size.is_none())?;
        }
    };
    data.write_slice(&reader.into_bytes())?;
    chunks.try_for_each(|bytes| data.write_slice(bytes))?;
    let tensors = data.finish()?;
    assert_eq!(tensors.len(), names.len());
    names
        .into_iter()
        .zip(tensors)
        .map(|(name, x)| Ok((name, x.shape().to_vec(), x.dense()?.bytes().to_vec())))
        .collect()
}

/// Reads a file whole and in pieces. Both must give the same tensors or a `format` error, and free everything.
pub fn check_file(file: &[u8]) -> Option<Contents> {
    let [whole, streamed] =
        [None, Some(1 + file.len() % 97)].map(|chunk| read(file, chunk).map_err(|error| error.code()));
    assert_eq!(whole, streamed);
    assert!(matches!(whole, Ok(_) | Err(Code::Format)));
    assert_eq!(bytes_in_use(), 0);
    whole.ok()
}
