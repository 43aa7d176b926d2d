//! Making quantized tensors, and their packed form.

use crate::bindings::data::copy_out;
use crate::bindings::host::host;
use crate::bindings::macros::{argument, choices, operators, typescript};
use crate::bindings::{Arg, ArgKind, Arguments, DTypeName, RawArg, Sizes, object};
use crate::error::{List, Result, ensure, error};
use crate::ops::convert;
use crate::quant::{self, Calibration, FORMATS, Format, ScaleDtype, Scheme, Store};
use crate::tensor::{Buffer, DType, Shape, Tensor};
use js_sys::{Array, Reflect};
use wasm_bindgen::JsValue;

choices!(Store { "u32" => U32, "native" => Native, "packedNative" => PackedNative });
choices!(Calibration { "minMax" => MinMax, "absMean" => AbsMean });

typescript!(
    r#"/** The values that share a scale: a run along the last dim, a rectangle on the trailing dims, or all. */
export type Block = number | readonly number[] | "tensor";
export type ScaleDtype = "float32" | "float16" | "bfloat16" | "ue8m0" | "ue4m3";
/** The options of `quantize`, all resolved. */
export interface QuantizationScheme { block: Block; scaleDtype: ScaleDtype; tensorScale: boolean; store: Store; packedDim: number; calibration: Calibration }
/** What `toPacked` gives. It loads in every later version. */
export interface PackedTensor { dtype: QuantizedDType; shape: number[]; scheme: QuantizationScheme; bytes: Uint8Array<ArrayBuffer> }
export interface PackedSource { dtype: TensorDType; shape: readonly number[]; scheme?: Partial<QuantizationScheme> | null; bytes: ArrayBufferView | ArrayBufferLike }"#
);

const OPTIONS: &str = "block scaleDtype tensorScale store packedDim calibration";
const PACKED_KEYS: &str = "dtype shape scheme bytes";
/// In the order of [`ScaleDtype`].
const SCALE_NAMES: [&str; 5] = ["float32", "float16", "bfloat16", "ue8m0", "ue4m3"];

pub type QuantizedDType = &'static Format;

impl Arg for QuantizedDType {
    fn read(value: &RawArg) -> Result<Self> {
        let DTypeName(name) = Arg::read(value)?;
        let names = || FORMATS.each_ref().map(|format| format.name);
        Format::named(&name)
            .ok_or_else(|| error!(Dtype, "\"{name}\" is none of the quantized dtypes {}", List(&names())))
    }
}

impl Arg for ScaleDtype {
    fn read(value: &RawArg) -> Result<Self> {
        let DTypeName(name) = Arg::read(value)?;
        let long = DType::parse(&name).map_or(name.as_str(), |dtype| dtype.name());
        let position = SCALE_NAMES.iter().position(|known| known.eq_ignore_ascii_case(long));
        let position =
            position.ok_or_else(|| error!(Dtype, "\"{name}\" is none of the scale dtypes {}", List(&SCALE_NAMES)))?;
        Ok([Self::F32, Self::F16, Self::BF16, Self::UE8M0, Self::UE4M3][position])
    }
}

struct Block(Option<Shape>);

impl Arg for Block {
    fn read(value: &RawArg) -> Result<Self> {
        if value.kind != ArgKind::String {
            return Ok(Self(Some(Sizes::read(value)?.0)));
        }
        value
            .choice(&["tensor"])
            .map(|_| Self(None))
            .map_err(|_| value.refuse("a number, an array of them or \"tensor\""))
    }
}

/// The options of `quantize`, of which any may be missing.
#[derive(Default)]
pub struct QuantizeOptions(
    Option<Block>,
    Option<ScaleDtype>,
    Option<bool>,
    Option<Store>,
    Option<isize>,
    Option<Calibration>,
);

impl Arg for QuantizeOptions {
    fn read(value: &RawArg) -> Result<Self> {
        let list = &value.fields(OPTIONS)?.ok_or_else(|| value.refuse("an object"))?;
        // A misspelt key would make the bytes mean other numbers.
        let keys = Reflect::own_keys(&value.js()).map_err(|thrown| value.unreadable(&thrown))?;
        for key in keys.iter().filter_map(|key| key.as_string()) {
            ensure!(
                OPTIONS.split(' ').any(|known| known == key),
                Value,
                "{} has the {}",
                value.name,
                host().unknown_option(&key, OPTIONS)
            );
        }
        let (list, mut places) = (&Arguments::of(list), 0..);
        Ok(Self(
            argument!(list, places, block),
            argument!(list, places, scaleDtype),
            argument!(list, places, tensorScale),
            argument!(list, places, store),
            argument!(list, places, packedDim),
            argument!(list, places, calibration),
        ))
    }
}

impl QuantizeOptions {
    pub fn resolve(self, format: &'static Format) -> Scheme {
        let default = Scheme::new(format);
        Scheme {
            format,
            block: self.0.map_or(default.block, |block| block.0),
            scale_dtype: self.1.unwrap_or(default.scale_dtype),
            tensor_scale: self.2.unwrap_or(default.tensor_scale),
            store: self.3.unwrap_or(default.store),
            packed_dim: self.4.unwrap_or(default.packed_dim),
            calibration: self.5.unwrap_or(default.calibration),
        }
    }
}

struct PackedSource(Scheme, Sizes, Buffer);

impl Arg for PackedSource {
    fn read(value: &RawArg) -> Result<Self> {
        let list = &value.fields(PACKED_KEYS)?.ok_or_else(|| value.refuse("{ dtype, shape, scheme, bytes }"))?;
        let (list, mut places) = (&Arguments::of(list), 0..);
        let (format, shape) = (argument!(list, places, dtype), argument!(list, places, shape));
        let options: QuantizeOptions = argument!(list, places, scheme, QuantizeOptions::default());
        Ok(Self(options.resolve(format), shape, argument!(list, places, bytes)))
    }
}

fn numbers(sizes: &[usize]) -> JsValue {
    sizes.iter().map(|&size| JsValue::from(size as f64)).collect::<Array>().into()
}

fn describe(scheme: Scheme) -> JsValue {
    let block = match scheme.block.as_deref() {
        None => "tensor".into(),
        Some(&[len]) => (len as f64).into(),
        Some(extents) => numbers(extents),
    };
    let scale_dtype = SCALE_NAMES[scheme.scale_dtype as usize];
    let store = ["u32", "native", "packedNative"][scheme.store as usize];
    let calibration = ["minMax", "absMean"][scheme.calibration as usize];
    let packed_dim = scheme.packed_dim as f64;
    object(
        OPTIONS,
        &[block, scale_dtype.into(), scheme.tensor_scale.into(), store.into(), packed_dim.into(), calibration.into()],
    )
}

operators! {
    /// Packs the values as codes of 8, 4 or 2 bits, by default with a float32 scale for every 32 along the last dim.
    /// A GGUF dtype's name fixes its options. NaN or an infinity is a `value` error.
    method quantize(
        x: Tensor, dtype: QuantizedDType;
        block: Option<Block>, scale_dtype: Option<ScaleDtype>, tensor_scale: Option<bool>, store: Option<Store>,
        packed_dim: Option<isize>, calibration: Option<Calibration>
    ) -> Tensor {
        quant::quantize(&x, QuantizeOptions(block, scale_dtype, tensor_scale, store, packed_dim, calibration).resolve(dtype))
    }

    /// The values that the codes stand for. A tensor that is not quantized is converted as by `to`.
    method dequantize(x: Tensor, dtype: DType = DType::F32) -> Tensor { convert::to(&x, dtype) }

    /// The options that the tensor is packed under, as plain JSON; undefined unless it is quantized.
    getter scheme(x: Tensor) -> Option<QuantizationScheme> { Ok(quant::scheme(&x).map_or(JsValue::UNDEFINED, describe)) }

    /// A copy of the packed bytes, with all that `fromPacked` needs. A view that cuts across blocks is a `packing` error.
    method to_packed(x: Tensor) -> PackedTensor {
        let scheme = quant::scheme(&x).ok_or_else(|| error!(Dtype, "a {} tensor is not packed; quantize() it, or use bytes()", x.dtype()))?;
        let bytes = copy_out(DType::U8, quant::to_bytes(&x)?.bytes())?;
        Ok(object(PACKED_KEYS, &[x.dtype_name().into(), numbers(x.shape()), describe(scheme), bytes]))
    }

    /// A quantized tensor from what `toPacked` gave, from Burn's bytes, or from GGUF blocks.
    function from_packed(packed: PackedSource) -> Tensor { quant::from_packed(packed.0, &packed.1, packed.2) }
}
