//! Runs in a browser: the kernels on real wasm vectors against plain loops, and the argument layer on real JS values.
#![cfg(target_arch = "wasm32")]

use half::f16;
use js_sys::{Array, Float32Array, Uint8Array};
use tensorlet::bindings::{self, Arg, data::Data, host::Host};
use tensorlet::error::{Code, Result};
use tensorlet::ops::elementwise::{self, Comparison};
use tensorlet::ops::reduce::{self, ReduceDims};
use tensorlet::ops::{mask, view};
use tensorlet::quant::{self, Format, Scheme};
use tensorlet::tensor::{DType, Tensor, bytes_in_use};
use wasm_bindgen::prelude::*;
use wasm_bindgen_test::*;

wasm_bindgen_test_configure!(run_in_browser);

// The test server serves the checkout, so this is the built package's own half of the boundary.
#[wasm_bindgen(raw_module = "/pkg/host.js")]
extern "C" {
    #[wasm_bindgen(thread_local_v2, js_name = host)]
    static HOST: JsValue;
}

fn read<T: Arg>(value: impl Into<JsValue>) -> Result<T> {
    bindings::connect(HOST.with(|host| host.clone().unchecked_into::<Host>()));
    T::at(&Array::of1(&value.into()), 0, "argument")
}

fn code<T>(result: Result<T>) -> Option<Code> {
    result.err().map(|error| error.code())
}

#[wasm_bindgen_test]
#[cfg(debug_assertions)]
// The library installs its own panic hook, which hides the message from the test runner.
#[should_panic]
#[expect(unsafe_code)]
fn the_checked_build_finds_a_load_past_the_end() {
    let buffer = std::mem::ManuallyDrop::new(tensorlet::tensor::Buffer::<u8>::zeroed(20).unwrap());
    // SAFETY: the last byte of the vector lies in the guard zone, which belongs to the allocation.
    unsafe { tensorlet::simd::load_at(buffer.as_ptr().wrapping_add(5)) };
}

/// Neither is a multiple of a vector's length, and together they span several blocks.
const ROWS: usize = 67;
const COLS: usize = 131;

fn sample() -> Result<(Vec<i32>, Tensor)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<i32> = (0..ROWS * COLS).map(|_| rng.i32(0..100)).collect();
    let tensor = Tensor::from_slice(&values, &[ROWS, COLS])?;
    Ok((values, tensor))
}

fn numbers(x: &Tensor) -> Result<Vec<f64>> {
    Ok(x.dense_as(DType::F64)?.values().to_vec())
}

fn numeric_dtypes() -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(|&dtype| dtype != DType::Bool)
}

#[wasm_bindgen_test]
fn every_dtype_sums_along_each_dim() -> Result<()> {
    let (values, x) = sample()?;
    let columns: Vec<f64> = (0..COLS).map(|col| values.iter().skip(col).step_by(COLS).sum::<i32>().into()).collect();
    let rows: Vec<f64> = values.chunks(COLS).map(|row| row.iter().sum::<i32>().into()).collect();
    for dtype in numeric_dtypes() {
        let x = x.cast(dtype)?;
        for (dim, expected) in [(0, &columns), (1, &rows)] {
            let sums = reduce::sum(&x, ReduceDims::new(&x, &[dim], false)?, Some(DType::F32))?;
            assert_eq!(&numbers(&sums)?, expected, "{dtype} over dim {dim}");
        }
    }
    Ok(())
}

#[wasm_bindgen_test]
fn every_dtype_is_masked_through_a_transpose() -> Result<()> {
    let (values, x) = sample()?;
    let transposed = (0..COLS).flat_map(|col| values.iter().skip(col).step_by(COLS));
    let expected: Vec<f64> = transposed.map(|&value| if value > 50 { 7 } else { value }.into()).collect();
    for dtype in numeric_dtypes() {
        let x = view::transpose(&x.cast(dtype)?, 0, 1)?;
        let large = elementwise::compare(&x, &50.0.into(), Comparison::Gt)?;
        assert_eq!(numbers(&mask::masked_fill(&x, &large, &7.0.into())?)?, expected, "{dtype}");
    }
    Ok(())
}

#[wasm_bindgen_test]
fn every_float16_survives_float32() -> Result<()> {
    let halves: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).filter(|half| !half.is_nan()).collect();
    let singles = Tensor::from_slice(&halves, &[halves.len()])?.cast(DType::F32)?;
    assert!(
        singles.values::<f32>().iter().zip(&halves).all(|(single, half)| single.to_bits() == half.to_f32().to_bits())
    );
    assert!(singles.cast(DType::F16)?.bytes() == bytemuck::cast_slice::<_, u8>(&halves));
    Ok(())
}

#[wasm_bindgen_test]
fn a_packed_tensor_reshapes_exactly_and_refuses_a_misaligned_view() -> Result<()> {
    // Every block holds ±7, so its scale is 1 and the codes are the values.
    let values: Vec<f32> = (0..21 * 64).map(|index| (index % 15 - 7) as f32).collect();
    let format = Format::named("q4s").expect("a listed format");
    let packed = quant::quantize(&Tensor::from_slice(&values, &[21, 64])?, Scheme::new(format))?;
    let reshaped = view::reshape(&packed, &[-1, 7])?;
    assert_eq!(reshaped.dtype_name(), "q4s");
    assert_eq!(reshaped.dense()?.values::<f32>(), values);
    let total = reduce::sum(&reshaped, ReduceDims::new(&reshaped, &[], false)?, None)?;
    assert_eq!(numbers(&total)?, [f64::from(values.iter().sum::<f32>())]);
    assert_eq!(code(view::view(&packed, &[-1, 7])), Some(Code::Packing));
    Ok(())
}

#[wasm_bindgen_test]
fn arguments_are_not_coerced() {
    assert_eq!(read::<isize>(-3).ok(), Some(-3));
    assert_eq!(read::<DType>("BF16").ok(), Some(DType::BF16));
    for wrong in [JsValue::from(1.9), "1".into(), true.into(), JsValue::NULL, Array::of1(&1.into()).into()] {
        assert_eq!(code(read::<isize>(wrong)), Some(Code::Value));
    }
    assert_eq!(code(read::<Tensor>(js_sys::Object::new())), Some(Code::Value));
    assert_eq!(code(read::<DType>("complex64")), Some(Code::Dtype));
}

#[wasm_bindgen_test]
fn typed_arrays_are_copied_and_checked_without_leaking() -> Result<()> {
    let before = bytes_in_use();
    let bytes = Uint8Array::from(&[9, 200, 100, 9][..]).subarray(1, 3);
    assert_eq!(read::<Data>(bytes)?.into_tensor(None)?.values::<u8>(), [200, 100]);
    let floats = Float32Array::from(&[1.0, 300.0][..]);
    assert_eq!(code(read::<Data>(floats)?.into_tensor(Some(DType::U8))), Some(Code::Value));
    assert_eq!(bytes_in_use(), before);
    Ok(())
}
