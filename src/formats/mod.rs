//! Weight files, read as a stream: [`HeaderReader`] takes bytes until it has a [`Header`], and [`DataReader`] takes
//! the rest straight into the tensors' own storage.

mod data;
mod fit;
pub mod gguf;
mod header;
mod header_reader;
mod metadata;
pub mod npy;
pub mod onnx;
pub mod safetensors;
mod slab;
mod stop;
mod stored;
pub mod zip;

pub use data::DataReader;
pub use fit::Footprint;
pub use header::{Entry, FileKind, Header};
pub use header_reader::HeaderReader;
pub use metadata::{MetadataList, MetadataValue};
pub use stored::Stored;

/// `copy(offset, out)` fills `out` from the current chunk. This lets a chunk stay in JavaScript's memory until the
/// final place of its bytes is known.
pub type CopyFrom<'a> = &'a dyn Fn(usize, &mut [u8]);
