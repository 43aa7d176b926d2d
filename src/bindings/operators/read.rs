//! Getting at what a tensor holds: its properties, and its values as JavaScript data or in another form.

use crate::bindings::data::{TypedArray, copy_out, to_nested};
use crate::bindings::{DTypeName, Either, Target, handles, macros::operators, object};
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::{convert, print, view};
use crate::tensor::{DType, Region, Tensor};
use num_traits::AsPrimitive;
use wasm_bindgen::JsValue;

fn shape_of(x: &Tensor) -> JsValue {
    x.shape().iter().map(|&size| JsValue::from(size as f64)).collect::<js_sys::Array>().into()
}

fn data_of(x: &Tensor) -> Result<JsValue> {
    let values = x.dense_as(x.dtype().compute())?;
    copy_out(values.dtype(), values.bytes())
}

/// A number or a boolean needs no array on its way out.
fn item_of(x: &Tensor, bigint: bool) -> Result<Either<f64, Either<bool, JsValue>>> {
    let (dtype, mut number) = (x.dtype(), 0f64);
    match x.dense_bytes() {
        Some(bytes) if dtype == dtype.compute() => {
            number = dispatch!(lane, dtype, T => bytemuck::pod_read_unaligned::<T>(bytes).as_());
        }
        _ => x.read_region(&Region::line(x.layout().offset, 1, 1), DType::F64, bytemuck::bytes_of_mut(&mut number)),
    }
    Ok(match dtype {
        DType::Bool => Either::Second(Either::First(number != 0.0)),
        _ if dtype.is_float() || !bigint && number.abs() < (1u64 << 53) as f64 => Either::First(number),
        _ => Either::Second(Either::Second(to_nested(x, &[], bigint)?)),
    })
}

fn refill(tensor: &mut Tensor, data: &TypedArray) -> Result<()> {
    let (needed, given) = (tensor.numel(), data.count());
    ensure!(needed == given, Shape, "shape {} holds {needed} values, not {given}", List(tensor.shape()));
    if data.dtype == tensor.dtype() && tensor.is_unique() {
        data.bytes.copy_to(tensor.bytes_mut());
    } else {
        *tensor = data.to_data()?.into_shaped(Some(tensor.dtype()), Some(tensor.shape()))?;
    }
    Ok(())
}

operators! {
    /// The size of each dim, as a new array.
    getter shape(x: Tensor) -> Vec<usize> { Ok(shape_of(&x)) }

    /// The dtype's long name.
    getter dtype(x: Tensor) -> TensorDType { Ok(x.dtype_name()) }

    /// The number of dims.
    getter ndim(x: Tensor) -> usize { Ok(x.rank() as f64) }

    /// The number of elements.
    getter numel(x: Tensor) -> usize { Ok(x.numel() as f64) }

    /// The bytes that the elements take; for a quantized tensor, its packed codes and scales.
    getter nbytes(x: Tensor) -> usize {
        let packed = x.encoded().filter(|_| x.is_quantized()).map(|encoding| encoding.nbytes(&x) as f64);
        Ok(packed.unwrap_or(x.numel() as f64 * x.dtype().width() as f64))
    }

    /// A row-major copy as the dtype's TypedArray: bool as `Uint8Array`, half and quantized dtypes as `Float32Array`.
    method data(x: Tensor) -> TypedArray { data_of(&x) }

    /// A row-major copy of the raw little-endian bytes; for a quantized tensor, its packed bytes.
    method bytes(x: Tensor) -> Uint8Array {
        let raw = x.encoded().map_or_else(|| x.dense(), |encoding| encoding.to_bytes(&x))?;
        copy_out(DType::U8, raw.bytes())
    }

    /// The only element. An integer past 2^53 is a `value` error unless `bigint` is true, which gives integers as bigints.
    method item(x: Tensor; bigint: bool = false) -> Item {
        ensure!(x.numel() == 1, Shape, "shape {} holds {} values, not one; use toArray() or data()", List(x.shape()), x.numel());
        item_of(&x, bigint)
    }

    /// The elements as nested arrays, under the rules of `item`.
    method to_array(x: Tensor; bigint: bool = false) -> Nested<Item> { to_nested(&x, x.shape(), bigint) }

    /// A plain object that survives `postMessage` and that `tensor()` takes back. A quantized tensor gives its float32 values.
    method to_object(x: Tensor) -> TensorObject {
        Ok(object("dtype shape data", &[x.dtype().name().into(), shape_of(&x), data_of(&x)?]))
    }

    /// The values, shortened if there are many, with the shape and dtype.
    method to_string(x: Tensor) -> String { Ok(print::to_string(&x)) }

    /// Refills the tensor in row-major order from as many values, converted as by `tensor()`. Returns the tensor.
    method set(x: Target, data: TypedArray) -> Tensor {
        x.modify(&mut |tensor| refill(tensor, &data))?;
        Ok(x)
    }

    /// Converts to `dtype`. Integers wrap; floats truncate and saturate, NaN giving 0; nonzero is `true`.
    method to(x: Tensor, dtype: DTypeName) -> Tensor {
        if dtype.0.eq_ignore_ascii_case(x.dtype_name()) { Ok(x.clone()) } else { convert::to(&x, dtype.plain()?) }
    }

    /// A row-major tensor, which shares the storage if that already is.
    method contiguous(x: Tensor) -> Tensor { view::contiguous(&x) }

    /// A row-major copy with storage of its own.
    method clone(x: Tensor) -> Tensor { view::copy(&x) }

    /// The number of live tensors, the bytes that they and loaded models hold, and the size of wasm memory.
    function memory() -> MemoryUsage { Ok(object("tensors bytes heapBytes", &handles::usage().map(JsValue::from))) }
}
