//! Values on their way in and out: TypedArrays, nested arrays and other libraries' tensors.

use super::host::{host, js_out_of_memory};
use super::{Arg, ArgKind, RawArg, Sizes};
use crate::error::{List, Result, ensure, error, fail};
use crate::ops::{convert, view};
use crate::tensor::{Buffer, DType, Scalar, Tensor, out_of_memory};
use js_sys::{Array, Uint8Array};
use wasm_bindgen::JsValue;

pub fn copy_in(bytes: &Uint8Array) -> Result<Buffer> {
    let mut buffer = Buffer::uninit(bytes.length() as usize)?;
    bytes.copy_to(&mut buffer);
    Ok(buffer)
}

/// A new TypedArray of `dtype` that holds a copy of `bytes`.
pub fn copy_out(dtype: DType, bytes: &[u8]) -> Result<JsValue> {
    host().copy_out(dtype as u32, bytes).map_err(|_| js_out_of_memory(bytes.len()))
}

/// A TypedArray that has not been copied yet.
pub struct TypedArray {
    pub dtype: DType,
    pub bytes: Uint8Array,
}

impl TypedArray {
    fn of(value: &RawArg) -> Result<Option<Self>> {
        let Some(dtype) = host().dtype_of(&value.js()).as_deref().and_then(DType::parse) else {
            return Ok(None);
        };
        Ok(value.bytes()?.map(|bytes| Self { dtype, bytes }))
    }

    pub fn count(&self) -> usize {
        self.bytes.length() as usize / self.dtype.width()
    }

    pub fn to_data(&self) -> Result<Data> {
        let values = Tensor::from_buffer(self.dtype, &[self.count()], copy_in(&self.bytes)?)?;
        Ok(Data {
            default_dtype: self.dtype,
            is_plain: false,
            is_bare: true,
            may_be_json: false,
            source: DataSource::Values(values),
        })
    }
}

impl Arg for TypedArray {
    fn read(value: &RawArg) -> Result<Self> {
        Self::of(value)?.ok_or_else(|| value.refuse("a TypedArray"))
    }
}

enum DataSource {
    Values(Tensor),
    /// Scalars that no one dtype is sure to hold, in row-major order.
    Mixed(Array, Sizes),
}

/// Whatever `tensor()` takes, read but not yet converted.
pub struct Data {
    source: DataSource,
    pub default_dtype: DType,
    /// Whether it is made of JavaScript scalars, which have no dtype of their own.
    pub is_plain: bool,
    /// Whether it is a bare TypedArray, and not part of an object that names its dtype.
    is_bare: bool,
    /// It has the form that `toJSON` gives, in which strings stand for the numbers that JSON lacks.
    may_be_json: bool,
}

impl Arg for Data {
    fn read(value: &RawArg) -> Result<Self> {
        if let Some(data) = Self::read_values(value)? {
            return Ok(data);
        }
        let refusal =
            || value.refuse("a TypedArray, nested arrays, a scalar, { data, shape, dtype } or { data, dims, type }");
        let fields = value.fields("data shape dtype dims type")?.ok_or_else(refusal)?;
        let mut data = Self::read_values(&RawArg::at(&fields, 0, "data"))?.ok_or_else(refusal)?;
        let foreign = RawArg::at(&fields, 3, "dims").kind != ArgKind::Missing;
        let (first, [shape_name, dtype_name]) = if foreign { (3, ["dims", "type"]) } else { (1, ["shape", "dtype"]) };
        let shape = Option::<Sizes>::at(&fields, first, shape_name)?;
        let dtype = Option::<DType>::at(&fields, first + 1, dtype_name)?;
        data.may_be_json = !foreign && dtype.is_some();
        if let (true, Some(half), DataSource::Values(bits)) =
            (foreign, dtype.filter(|&dtype| data.is_ambiguous(dtype)), &data.source)
        {
            let halves = Tensor::from_buffer(half, bits.shape(), Buffer::from_slice(bits.bytes())?)?;
            data = Self::of_tensor(halves);
        }
        data.into_shaped(dtype, shape.as_deref()).map(Self::of_tensor)
    }
}

impl Data {
    fn of_tensor(values: Tensor) -> Self {
        Self {
            default_dtype: values.dtype(),
            is_plain: false,
            is_bare: false,
            may_be_json: false,
            source: DataSource::Values(values),
        }
    }

    fn read_values(value: &RawArg) -> Result<Option<Self>> {
        let plain = |source, default_dtype| {
            Some(Self { source, default_dtype, is_plain: true, is_bare: false, may_be_json: false })
        };
        match value.kind {
            ArgKind::Tensor(_) | ArgKind::Disposed => {
                return Ok(Some(Self::of_tensor(Tensor::read(value)?)));
            }
            ArgKind::Number(_) | ArgKind::BigInt | ArgKind::Bool(_) => {
                let source = DataSource::Mixed(Array::of1(&value.js()), Sizes::default());
                return Ok(plain(source, Scalar::read(value)?.default_dtype()));
            }
            ArgKind::Missing | ArgKind::String => return Ok(None),
            ArgKind::Other => {}
        }
        if let Some(array) = TypedArray::of(value)? {
            return array.to_data().map(Some);
        }
        let Some(flat) = host().flatten(&value.js()).map_err(|thrown| value.unreadable(&thrown))? else {
            return Ok(None);
        };
        // The layout of `flat` is that of `flatten` in js/nested.ts.
        let shape = Sizes::at(&flat, 0, "shape")?;
        let numel = crate::tensor::checked_numel(&shape)?;
        let values = RawArg::at(&flat, 1, value.name);
        if values.kind == ArgKind::String {
            fail!(
                Shape,
                "{} is ragged: its first entries have shape {}, but {}",
                value.name,
                List(&shape),
                String::read(&values)?
            );
        } else if values.kind == ArgKind::Missing {
            return Err(out_of_memory(8 * numel as u64));
        }
        let source = match values.bytes()? {
            Some(bytes) => DataSource::Values(Tensor::from_buffer(DType::F64, &shape, copy_in(&bytes)?)?),
            None => DataSource::Mixed(values.js().into(), shape),
        };
        Ok(plain(source, DType::at(&flat, 2, "dtype")?))
    }

    fn is_ambiguous(&self, dtype: DType) -> bool {
        self.is_bare && self.default_dtype == DType::U16 && dtype.is_half()
    }

    /// Converts the values, refusing one that does not fit.
    pub fn into_tensor(self, dtype: Option<DType>) -> Result<Tensor> {
        let target = dtype.unwrap_or(self.default_dtype);
        ensure!(
            !self.is_ambiguous(target),
            Dtype,
            "a Uint16Array for {target} could hold values or bits; use fromBytes() for bits, or tensor(data).to(\"{target}\") for values"
        );
        match self.source {
            DataSource::Values(values) if dtype.is_none() && !self.is_plain => Ok(values),
            DataSource::Values(values) => convert::exactly(&values, target),
            DataSource::Mixed(list, shape) => {
                let mut tensor = Tensor::uninit(target, &shape)?;
                for (index, element) in (0..).zip(tensor.bytes_mut().chunks_exact_mut(target.width())) {
                    let value = RawArg::at(&list, index, "each value");
                    let is_text = self.may_be_json && value.kind == ArgKind::String;
                    if is_text { parse_scalar(&value) } else { Scalar::read(&value) }?
                        .write_rounded(target, element)?;
                }
                Ok(tensor)
            }
        }
    }

    pub fn into_shaped(self, dtype: Option<DType>, shape: Option<&[usize]>) -> Result<Tensor> {
        let tensor = self.into_tensor(dtype)?;
        shape.map_or(Ok(tensor.clone()), |shape| view::reshape_to(&tensor, shape))
    }
}

/// A value that `toJSON` had to write as a string.
fn parse_scalar(value: &RawArg) -> Result<Scalar> {
    Ok(match String::read(value)?.as_str() {
        "NaN" => Scalar::Number(f64::NAN),
        "Infinity" => Scalar::Number(f64::INFINITY),
        "-Infinity" => Scalar::Number(f64::NEG_INFINITY),
        "-0" => Scalar::Number(-0.0),
        digits => {
            let whole = digits.parse::<i64>().map(i128::from).or_else(|_| digits.parse::<u64>().map(i128::from));
            Scalar::BigInt(whole.map_err(|_| value.refuse("a number, or a string as toJSON() writes it"))?)
        }
    })
}

/// `toArray` builds at most this many values and rows; engines crash, uncatchably, at a few times as many.
const MAX_NESTED: usize = 1 << 25;

/// Nested arrays, or one value for an empty `shape`.
pub fn to_nested(x: &Tensor, shape: &[usize], bigint: bool) -> Result<JsValue> {
    let entries: usize = shape.iter().take_while(|&&size| size > 0).product();
    ensure!(
        entries <= MAX_NESTED,
        Memory,
        "shape {} has more than {MAX_NESTED} entries, too many for arrays; use data()",
        List(shape)
    );
    let values = match x.dtype() {
        DType::U64 if bigint => x.dense()?,
        dtype if dtype.is_int() && bigint => x.dense_as(DType::I64)?,
        DType::I64 | DType::U64 => convert::to_safe_numbers(x)?,
        dtype => x.dense_as(dtype.compute())?,
    };
    let flat = copy_out(values.dtype(), values.bytes())?;
    host()
        .nest(&flat, shape, x.dtype() == DType::Bool)
        .map_err(|_| error!(Memory, "JavaScript cannot allocate arrays of shape {}; use data()", List(shape)))
}
