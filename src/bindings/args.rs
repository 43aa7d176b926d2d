//! Checked conversions of arguments. A type's name is also its name in TypeScript (js/types.ts).

use super::{ArgKind, Arguments, RawArg, data, handles};
use crate::error::{List, Result, ensure, error, fail};
use crate::ops::index::whole_numbers;
use crate::tensor::{Buffer, DType, Operand, Scalar, Shape, Strides, Tensor, reserve};
use js_sys::Array;
use std::ops::Deref;

pub trait Arg: Sized {
    fn read(value: &RawArg) -> Result<Self>;

    /// Reads element `index` of a list that the library made.
    fn at(list: &Array, index: u32, name: &'static str) -> Result<Self> {
        Self::among(&Arguments::of(list), index, name)
    }

    #[inline(never)]
    fn among(arguments: &Arguments, index: u32, name: &'static str) -> Result<Self> {
        Self::read(&arguments.value(index, name))
    }
}

impl<T: Arg> Arg for Option<T> {
    fn read(value: &RawArg) -> Result<Self> {
        if value.kind == ArgKind::Missing { Ok(None) } else { T::read(value).map(Some) }
    }
}

impl<T: Arg> Arg for Vec<T> {
    fn read(value: &RawArg) -> Result<Self> {
        let list = value.items()?.ok_or_else(|| value.refuse("an array"))?;
        let mut items = Vec::new();
        reserve(&mut items, list.len())?;
        for item in list {
            items.push(T::read(&item)?);
        }
        Ok(items)
    }
}

/// All of a method's arguments, as `...name` in JavaScript.
pub type Rest<T> = Vec<T>;

impl Arg for bool {
    fn read(value: &RawArg) -> Result<Self> {
        let ArgKind::Bool(flag) = value.kind else {
            return Err(value.refuse("true or false"));
        };
        Ok(flag)
    }
}

impl Arg for f64 {
    fn read(value: &RawArg) -> Result<Self> {
        value.number().ok_or_else(|| value.refuse("a number"))
    }
}

/// Saturates, infinities included.
impl Arg for i64 {
    fn read(value: &RawArg) -> Result<Self> {
        let whole = value.number().filter(|number| number.trunc() == *number);
        whole.map(|number| number as i64).ok_or_else(|| value.refuse("a whole number"))
    }
}

/// Saturates at ±`i32::MAX`, which is past every size.
impl Arg for isize {
    fn read(value: &RawArg) -> Result<Self> {
        if let ArgKind::Number(Some(whole)) = value.kind {
            return Ok(whole as isize);
        }
        Ok(i64::read(value)?.clamp((-i32::MAX).into(), i32::MAX.into()) as isize)
    }
}

impl Arg for usize {
    fn read(value: &RawArg) -> Result<Self> {
        isize::read(value)?.try_into().map_err(|_| value.refuse("zero or more"))
    }
}

/// Longer strings than any name or option needs are refused before they are copied.
const MAX_STRING: u32 = 1 << 16;

impl Arg for String {
    fn read(value: &RawArg) -> Result<Self> {
        use wasm_bindgen::JsCast;
        let js = value.js();
        let fits = value.kind == ArgKind::String && js.unchecked_ref::<js_sys::JsString>().length() <= MAX_STRING;
        fits.then(|| js.as_string()).flatten().ok_or_else(|| value.refuse("a string"))
    }
}

/// The name of any dtype, not yet looked up.
pub struct DTypeName(pub String);

impl Arg for DTypeName {
    fn read(value: &RawArg) -> Result<Self> {
        let name = value.usual_dtype().map_or_else(|| String::read(value), |dtype| Ok(dtype.name().into()));
        name.map(Self).map_err(|refusal| error!(Dtype, "{refusal}"))
    }
}

impl DTypeName {
    pub fn plain(&self) -> Result<DType> {
        DType::parse(&self.0).ok_or_else(|| {
            error!(
                Dtype,
                "\"{}\" is none of the dtypes {}; a quantized dtype is made by quantize()",
                self.0,
                List(&DType::ALL)
            )
        })
    }
}

impl Arg for DType {
    fn read(value: &RawArg) -> Result<Self> {
        value.usual_dtype().map_or_else(|| DTypeName::read(value)?.plain(), Ok)
    }
}

impl Arg for Scalar {
    fn read(value: &RawArg) -> Result<Self> {
        if let ArgKind::Bool(flag) = value.kind {
            return Ok(Self::Bool(flag));
        }
        let number = value.number().ok_or_else(|| value.refuse("a number, a bigint or a boolean"))?;
        if value.kind == ArgKind::BigInt {
            let exact = if number < 0.0 {
                i64::try_from(value.js()).map(i128::from)
            } else {
                u64::try_from(value.js()).map(i128::from)
            };
            // A bigint just below int64's range would round to a number inside it. Step past that, so that it stays out
            // of range.
            let beyond = if number == i64::MIN as f64 { number.next_down() } else { number };
            return Ok(exact.map_or(Self::Number(beyond), Self::BigInt));
        }
        Ok(Self::Number(number))
    }
}

impl Arg for Tensor {
    fn read(value: &RawArg) -> Result<Self> {
        handles::get(value.handle()?)
    }
}

impl Arg for Operand {
    fn read(value: &RawArg) -> Result<Self> {
        match value.kind {
            ArgKind::Tensor(handle) => handles::get(handle).map(Self::Tensor),
            ArgKind::Number(_) | ArgKind::BigInt | ArgKind::Bool(_) => Scalar::read(value).map(Self::Scalar),
            _ => Err(value.refuse("a scalar or a tensor (tensor() makes one)")),
        }
    }
}

/// A copy of the bytes of a TypedArray, a DataView or an ArrayBuffer.
impl Arg for Buffer {
    fn read(value: &RawArg) -> Result<Self> {
        data::copy_in(&value.bytes()?.ok_or_else(|| value.refuse("a TypedArray or an ArrayBuffer"))?)
    }
}

/// One whole number or a list of them.
#[derive(Default)]
pub struct Ints(pub Strides);

/// Like [`Ints`], with none negative: a shape.
#[derive(Default)]
pub struct Sizes(pub Shape);

impl Deref for Ints {
    type Target = [isize];

    fn deref(&self) -> &[isize] {
        &self.0
    }
}

impl Deref for Sizes {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

/// The longest such list, so that allocating it needs no check for memory. `pad` needs two for each dim.
const MAX_INTS: usize = 256;

impl Arg for Ints {
    fn read(value: &RawArg) -> Result<Self> {
        let mut ints = Strides::new();
        if matches!(value.kind, ArgKind::Number(_) | ArgKind::BigInt) {
            ints.push(isize::read(value)?);
            return Ok(Self(ints));
        }
        let list = value.items()?.ok_or_else(|| value.refuse("a whole number or an array of them"))?;
        let len = list.len();
        ensure!(len <= MAX_INTS, Shape, "{} has {len} entries, more than any tensor has dims", value.name);
        for item in list {
            ints.push(isize::read(&item)?);
        }
        Ok(Self(ints))
    }
}

impl Arg for Sizes {
    fn read(value: &RawArg) -> Result<Self> {
        let ints = Ints::read(value)?;
        if ints.iter().any(|&size| size < 0) {
            fail!(Shape, "{} {} has a negative size", value.name, List(&ints));
        }
        Ok(Self(ints.iter().map(|&size| size as usize).collect()))
    }
}

/// Positions, given as a tensor, a TypedArray or an array. Floats become integers, and must be whole. The operator
/// checks for bools, as some take masks too.
pub struct Indices(pub Tensor);

impl Deref for Indices {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl Arg for Indices {
    fn read(value: &RawArg) -> Result<Self> {
        let data = data::Data::read(value)?;
        let plain_numbers = data.is_plain && data.default_dtype == DType::F32;
        whole_numbers(&data.into_tensor(plain_numbers.then_some(DType::F64))?).map(Self)
    }
}
