//! Weights that lie in other files than the model. A placeholder stands for each until its file has been read.

use super::element::check_length;
use super::quantize::Quantizer;
use super::wire::cut_short;
use super::{Constant, ElementType, Model, push};
use crate::error::{Result, ensure, error};
use crate::formats::CopyFrom;
use crate::formats::slab::{Slab, trusted_bytes};
use crate::tensor::{DType, Encoding, Layout, Shape, Tensor, reserve};
use std::collections::BinaryHeap;
use std::ops::Range;

#[derive(Default)]
pub struct ExternalLocation {
    /// A path from the model's folder, which whoever opens the file must check.
    pub location: String,
    pub offset: u64,
    pub length: Option<u64>,
}

pub struct External {
    name: String,
    element: ElementType,
    shape: Shape,
    location: String,
    bytes: Range<u64>,
    tensor: Option<Tensor>,
}

/// Holds the number of an [`External`].
struct Placeholder(usize);

impl Encoding for Placeholder {
    fn read(&self, _start: usize, out: &mut [u8]) {
        out.fill(0);
    }
}

impl External {
    /// Adds a tensor to `list`, and gives its placeholder.
    pub fn defer(
        list: &mut Vec<Self>,
        name: &str,
        element: ElementType,
        shape: Shape,
        place: ExternalLocation,
    ) -> Result<Tensor> {
        let ExternalLocation { location, offset, length } = place;
        let len = element.byte_len(&shape)?;
        if len == 0 {
            return element.decode(&shape, Slab::new(0)?.buffer);
        }
        ensure!(!location.is_empty(), Format, "its external data has no location");
        // A length of 0 is how some writers leave it out.
        check_length(element, &shape, length.filter(|&length| length > 0).unwrap_or(len))?;
        let end = offset.checked_add(len).ok_or_else(|| error!(Format, "its offset is past the end of any file"))?;
        push(list, Self { name: name.into(), element, shape, location, bytes: offset..end, tensor: None })?;
        Tensor::from_encoding(DType::U8, &[], Box::new(Placeholder(list.len() - 1)))
    }

    pub fn is_placeholder(tensor: &Tensor) -> bool {
        tensor.encoding::<Placeholder>().is_some()
    }
}

/// The file that is being read.
#[derive(Default)]
struct FileCursor {
    size_known: bool,
    position: u64,
    /// Its tensors that are still to come, as a range of `order`.
    waiting: Range<usize>,
    slab: Option<Slab>,
}

/// Completes a model: [`begin`](Self::begin), [`write`](Self::write) and [`end`](Self::end) for each of its
/// [`locations`](Self::locations), then [`finish`](Self::finish).
pub struct ExternalReader {
    model: Model,
    quantizer: Option<Quantizer>,
    tensors: Vec<External>,
    /// The numbers of the tensors, by file and offset.
    order: Vec<usize>,
    /// Each file's range of `order`.
    files: Vec<Range<usize>>,
    cursor: FileCursor,
}

impl ExternalReader {
    pub(super) fn new(model: Model, tensors: Vec<External>, quantizer: Option<Quantizer>) -> Result<Self> {
        let mut keys = Vec::new();
        reserve(&mut keys, tensors.len())?;
        keys.extend(tensors.iter().zip(0..).map(|(tensor, number)| (&*tensor.location, tensor.bytes.start, number)));
        let (mut order, mut files) = (Vec::<usize>::new(), Vec::<Range<usize>>::new());
        // A heap is used because it takes a fraction of the wasm code that `sort` does.
        for (.., number) in BinaryHeap::from(keys).into_sorted_vec() {
            let tensor: &External = &tensors[number];
            match (order.last().map(|&last| &tensors[last]), files.last_mut()) {
                (Some(before), Some(file)) if before.location == tensor.location => {
                    // Tied weights may share their bytes.
                    let is_tied = before.bytes == tensor.bytes && before.element == tensor.element;
                    let is_apart = before.bytes.end <= tensor.bytes.start;
                    ensure!(is_tied || is_apart, Format, "tensor \"{}\" overlaps \"{}\"", tensor.name, before.name);
                    file.end += 1;
                }
                _ => push(&mut files, order.len()..order.len() + 1)?,
            }
            push(&mut order, number)?;
        }
        Ok(Self { model, quantizer, tensors, order, files, cursor: FileCursor::default() })
    }

    /// The path of each file, and the least size that it must have.
    pub fn locations(&self) -> impl Iterator<Item = (&str, u64)> {
        self.files.iter().map(|file| self.last_of(file)).map(|last| (last.location.as_str(), last.bytes.end))
    }

    fn last_of(&self, file: &Range<usize>) -> &External {
        &self.tensors[self.order[file.end - 1]]
    }

    /// Starts on the file with this number, from its first byte. A file may be started again.
    pub fn begin(&mut self, file: usize, size: Option<u64>) -> Result<()> {
        let waiting = self.files.get(file).ok_or_else(|| error!(Internal, "there is no external file {file}"))?.clone();
        let needed = self.last_of(&waiting).bytes.end;
        self.cursor = FileCursor { size_known: size.is_some(), position: 0, waiting, slab: None };
        size.filter(|&size| size < needed).map_or(Ok(()), |size| Err(cut_short(size, needed)))
    }

    /// Takes the next `len` bytes of the file.
    pub fn write(&mut self, len: usize, copy: CopyFrom) -> Result<()> {
        let chunk_start = self.cursor.position;
        self.cursor.position += len as u64;
        let FileCursor { size_known, position, .. } = self.cursor;
        while !self.cursor.waiting.is_empty() {
            let bytes = self.tensors[self.order[self.cursor.waiting.start]].bytes.clone();
            let mut slab = self.cursor.slab.take().map_or_else(|| Slab::new(bytes.end - bytes.start), Ok)?;
            let next = bytes.start + slab.filled as u64;
            if next < position {
                let count = slab.missing().min(position - next) as usize;
                copy((next - chunk_start) as usize, slab.append(count, trusted_bytes(size_known, position))?);
            }
            if slab.missing() > 0 {
                self.cursor.slab = Some(slab);
                break;
            }
            self.deliver(slab, &bytes)?;
        }
        Ok(())
    }

    /// Gives a slab to the next tensor and to those that are tied to it.
    fn deliver(&mut self, slab: Slab, bytes: &Range<u64>) -> Result<()> {
        let first = &self.tensors[self.order[self.cursor.waiting.start]];
        let stored = first.element.decode(&first.shape, slab.buffer)?;
        for &number in &self.order[self.cursor.waiting.clone()] {
            let external = &mut self.tensors[number];
            if external.bytes != *bytes {
                break;
            }
            let mut tensor = stored.with_layout(Layout::contiguous(&external.shape));
            if let Some(quantizer) = &self.quantizer {
                quantizer.apply(&external.name, external.element, &mut tensor)?;
            }
            external.tensor = Some(tensor);
            self.cursor.waiting.start += 1;
        }
        Ok(())
    }

    /// Checks that the file, which has ended, held all of its tensors.
    pub fn end(&self) -> Result<()> {
        let FileCursor { waiting, position, .. } = &self.cursor;
        if waiting.is_empty() { Ok(()) } else { Err(cut_short(*position, self.last_of(waiting).bytes.end)) }
    }

    pub fn finish(mut self) -> Result<Model> {
        self.model.visit_constants(&mut |name, Constant { element, tensor }| {
            let Some(tensor) = tensor else {
                return Ok(());
            };
            if let Some(&Placeholder(number)) = tensor.encoding() {
                let read = self.tensors[number].tensor.take();
                *tensor = read.ok_or_else(|| error!(Internal, "an external file has not been read"))?;
            }
            self.quantizer.as_ref().map_or(Ok(()), |quantizer| quantizer.apply(name, *element, tensor))
        })?;
        Ok(self.model)
    }
}
