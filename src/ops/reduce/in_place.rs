//! The element-wise steps before and after a reduction.

use crate::dispatch;
use crate::simd::*;
use crate::tensor::DType;
use crate::tensor::copy::copy_short;

/// Changes whole vectors of elements, given a second operand that is as long if it is used at all.
pub type InPlaceFn<'a> = &'a (dyn Fn(&mut [u8], &[u8]) + Sync);

/// Applies `change` to any number of elements. `others` is empty or as long as `values`.
pub fn update(values: &mut [u8], others: &[u8], change: InPlaceFn) {
    let (whole, rest) = values.split_at_mut(values.len() & !15);
    let (whole_others, other_rest) = others.split_at(others.len() & !15);
    change(whole, whole_others);
    let (mut padded, mut padded_others) = ([0; 16], [0; 16]);
    if !rest.is_empty() {
        copy_start(rest, &mut padded);
        copy_start(other_rest, &mut padded_others);
        change(&mut padded, &padded_others);
        copy_start(&padded, rest);
    }
}

/// Copies as many bytes as both slices have, which may be few.
#[inline(never)]
pub fn copy_start(source: &[u8], target: &mut [u8]) {
    let len = source.len().min(target.len());
    copy_short(&source[..len], &mut target[..len]);
}

/// Replaces whole vectors of `dtype`, which is float32 or float64, by their logarithms.
#[inline(never)]
#[expect(clippy::redundant_closure, reason = "a function that several loops are given is not inlined")]
pub fn take_logarithms(dtype: DType, values: &mut [u8]) {
    dispatch!(float, dtype, T => each_vector::<T>(values, #[inline(always)] |x| math::log::<T>(x)))
}

#[inline(always)]
pub fn each_vector<T: Lane>(values: &mut [u8], f: impl Fn(V<T>) -> V<T>) {
    for vector in values.as_chunks_mut::<16>().0 {
        *vector = f(load(vector).bitcast()).to_bytes().to_array();
    }
}

#[inline(always)]
pub fn each_pair<T: Lane>(values: &mut [u8], others: &[u8], f: impl Fn(V<T>, V<T>) -> V<T>) {
    for (vector, other) in values.as_chunks_mut::<16>().0.iter_mut().zip(others.as_chunks::<16>().0) {
        *vector = f(load(vector).bitcast(), load(other).bitcast()).to_bytes().to_array();
    }
}
