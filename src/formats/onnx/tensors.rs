//! The forms in which a file holds a tensor's elements: raw bytes, lists of numbers, another file, or sparse.

use super::element::{check_length, put_code};
use super::external::{External, ExternalLocation};
use super::wire::{Field, WireType, count_varints, damaged, take_varint};
use super::{Constant, ElementType};
use crate::error::{List, Result, ensure, error, fail};
use crate::formats::data::in_tensor;
use crate::tensor::{Buffer, DType, MAX_ELEMENTS, MAX_RANK, Shape, Tensor, checked_numel, out_of_memory, reserve};

const FLOAT_DATA: u32 = 4;
const INT32_DATA: u32 = 5;
const INT64_DATA: u32 = 7;
const RAW_DATA: u32 = 9;
const DOUBLE_DATA: u32 = 10;
const UINT64_DATA: u32 = 11;

/// What the sparse tensors of one model may take together once they are dense, as a few bytes can ask for any amount.
const MAX_DENSIFIED_BYTES: u64 = 1 << 28;

#[derive(Default)]
pub struct TensorProto {
    name: String,
    dims: Vec<i64>,
    code: i64,
    /// The number of the field that holds the elements, and its bytes.
    data: Option<(u32, Buffer)>,
    /// The rest of a list that came in several pieces.
    more: Vec<u8>,
    is_external: bool,
    place: ExternalLocation,
}

impl TensorProto {
    /// Whether a field holds elements, and so may be of any length.
    pub fn is_data(number: u32) -> bool {
        matches!(number, FLOAT_DATA | INT32_DATA | INT64_DATA | RAW_DATA | DOUBLE_DATA | UINT64_DATA)
    }

    pub fn set(&mut self, field: Field) -> Result<()> {
        match field.number {
            1 => field.append_integers(&mut self.dims)?,
            2 => self.code = field.integer()?,
            3 => fail!(Format, "tensors that are split into segments are not supported"),
            8 => self.name = field.text()?,
            14 => self.is_external = field.integer()? == 1,
            FLOAT_DATA => self.add_data(field, WireType::Fixed32)?,
            DOUBLE_DATA => self.add_data(field, WireType::Fixed64)?,
            RAW_DATA => self.add_data(field, WireType::Delimited)?,
            INT32_DATA | INT64_DATA | UINT64_DATA => self.add_data(field, WireType::Varint)?,
            _ => {}
        }
        Ok(())
    }

    fn add_data(&mut self, field: Field, scalar: WireType) -> Result<()> {
        let bytes = field.bytes(scalar)?;
        match self.data {
            _ if bytes.is_empty() => {}
            None => self.data = Some((field.number, field.into_buffer(scalar)?)),
            Some((number, _)) if number == field.number && number != RAW_DATA => {
                reserve(&mut self.more, bytes.len())?;
                self.more.extend_from_slice(bytes);
            }
            Some(_) => return Err(damaged("a tensor has two sets of elements")),
        }
        Ok(())
    }

    /// Takes an entry of `external_data`.
    pub fn set_external(&mut self, key: &str, value: String) -> Result<()> {
        let number = || value.parse().map_err(|_| damaged("the offset or length of external data is not a number"));
        match key {
            "offset" => self.place.offset = number()?,
            "length" => self.place.length = Some(number()?),
            "location" => self.place.location = value,
            _ => {}
        }
        Ok(())
    }

    /// The name and the constant. One whose elements are in another file joins `external`, and is a placeholder.
    pub fn finish(mut self, external: &mut Vec<External>) -> Result<(String, Constant)> {
        let constant = self.constant(external).map_err(|cause| in_tensor(&self.name, &cause))?;
        Ok((self.name, constant))
    }

    fn constant(&mut self, external: &mut Vec<External>) -> Result<Constant> {
        let (element, shape) = (ElementType::from_code(self.code)?, shape_of(&self.dims)?);
        let tensor = match element {
            ElementType::Unsupported(_) => None,
            _ if self.is_external => {
                Some(External::defer(external, &self.name, element, shape, std::mem::take(&mut self.place))?)
            }
            _ => Some(element.decode(&shape, self.raw_bytes(element, &shape)?)?),
        };
        Ok(Constant { element, tensor })
    }

    /// The elements as `raw_data` would have them.
    fn raw_bytes(&mut self, element: ElementType, shape: &[usize]) -> Result<Buffer> {
        let (number, mut bytes) = match self.data.take() {
            Some(data) => data,
            None => (RAW_DATA, Buffer::zeroed(0)?),
        };
        if !self.more.is_empty() {
            let mut joined = Buffer::zeroed(bytes.len() + self.more.len())?;
            joined[..bytes.len()].copy_from_slice(&bytes);
            joined[bytes.len()..].copy_from_slice(&self.more);
            bytes = joined;
        }
        let list = match element {
            ElementType::Plain(DType::F32) => FLOAT_DATA,
            ElementType::Plain(DType::F64) => DOUBLE_DATA,
            ElementType::Plain(DType::I64) => INT64_DATA,
            ElementType::Plain(DType::U32 | DType::U64) => UINT64_DATA,
            _ => INT32_DATA,
        };
        ensure!(number == RAW_DATA || number == list, Format, "its elements are not stored as {}", element.name());
        if matches!(number, INT32_DATA | INT64_DATA | UINT64_DATA) {
            bytes = unpack_varints(&bytes, element.bits())?;
        }
        check_length(element, shape, bytes.len() as u64)?;
        Ok(bytes)
    }
}

fn shape_of(dims: &[i64]) -> Result<Shape> {
    ensure!(dims.len() <= MAX_RANK, Format, "it has {} dims, over the limit of {MAX_RANK}", dims.len());
    ensure!(dims.iter().all(|&size| size >= 0), Format, "its shape {} has a negative size", List(dims));
    let shape: Shape = dims.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect();
    checked_numel(&shape).map_err(|_| error!(Format, "it is over the limit of {MAX_ELEMENTS} elements"))?;
    Ok(shape)
}

/// A varint holds one element, or a whole byte of 2-bit or 4-bit ones.
fn unpack_varints(mut varints: &[u8], bits: usize) -> Result<Buffer> {
    let bits = if bits < 6 { 8 } else { bits };
    let len = (count_varints(varints) as u64 * bits as u64).div_ceil(8);
    let mut bytes = Buffer::zeroed(usize::try_from(len).map_err(|_| out_of_memory(len))?)?;
    let (width, mut index) = (bits / 8, 0);
    while !varints.is_empty() {
        let value = take_varint(&mut varints)?.to_le_bytes();
        if bits == 6 {
            put_code(&mut bytes, bits, index, value[0] & 0x3f);
        } else {
            bytes[index * width..][..width].copy_from_slice(&value[..width]);
        }
        index += 1;
    }
    Ok(bytes)
}

#[derive(Default)]
pub struct SparseProto {
    pub values: Option<(String, Constant)>,
    pub indices: Option<Tensor>,
    pub dims: Vec<i64>,
}

impl SparseProto {
    /// The name and the dense constant. `densified` counts the bytes of all such constants.
    pub fn finish(mut self, densified: &mut u64) -> Result<(String, Constant)> {
        let (name, mut constant) = self.values.take().ok_or_else(|| damaged("a sparse tensor has no values"))?;
        if let Some(values) = &constant.tensor {
            constant.tensor = Some(self.densify(values, densified).map_err(|cause| in_tensor(&name, &cause))?);
        }
        Ok((name, constant))
    }

    fn densify(&self, values: &Tensor, densified: &mut u64) -> Result<Tensor> {
        let (shape, width) = (shape_of(&self.dims)?, values.dtype().width());
        *densified += checked_numel(&shape)? as u64 * width as u64;
        ensure!(*densified <= MAX_DENSIFIED_BYTES, Format, "the sparse tensors are over the limit of 256 MiB in all");
        let mut dense = Tensor::zeros(values.dtype(), &shape)?;
        let Some(indices) = self.indices.as_ref().filter(|indices| indices.dtype().is_int()) else {
            ensure!(values.numel() == 0, Format, "it has no indices");
            return Ok(dense);
        };
        let is_inline = !External::is_placeholder(values) && !External::is_placeholder(indices);
        ensure!(is_inline, Format, "sparse tensors in external data are not supported");

        // An index is a position in the flattened tensor, or a row of coordinates.
        let flat = [dense.numel()];
        let sizes: &[usize] = match *indices.shape() {
            [count] if count == values.numel() => &flat,
            [count, rank] if count == values.numel() && rank == shape.len() => &shape,
            _ => fail!(Format, "its indices have shape {} for {} values", List(indices.shape()), values.numel()),
        };
        let (indices, values) = (indices.dense_as(DType::I64)?, values.dense()?);
        for (row, value) in values.bytes().chunks_exact(width).enumerate() {
            let mut position = 0;
            for (&index, &size) in indices.values::<i64>()[row * sizes.len()..].iter().zip(sizes) {
                ensure!((0..size as i64).contains(&index), Format, "index {index} is outside shape {}", List(&shape));
                position = position * size + index as usize;
            }
            dense.bytes_mut()[position * width..][..width].copy_from_slice(value);
        }
        Ok(dense)
    }
}
