//! The element-wise steps before and after a reduction.

use crate::simd::*;
use crate::tensor::copy::copy_run;

/// Changes whole vectors of elements, given a second operand that is as long if it is used at all.
pub type Change<'a> = &'a (dyn Fn(&mut [u8], &[u8]) + Sync);

/// Applies `change` to any number of elements. `others` is empty or as long as `values`.
pub fn update(values: &mut [u8], others: &[u8], change: Change) {
    let (whole, rest) = values.split_at_mut(values.len() & !15);
    let (whole_others, other_rest) = others.split_at(others.len() & !15);
    change(whole, whole_others);
    let (mut padded, mut padded_others) = ([0; 16], [0; 16]);
    // SAFETY: each rest is under 16 bytes.
    unsafe {
        copy_run(rest.as_ptr(), padded.as_mut_ptr(), rest.len());
        copy_run(other_rest.as_ptr(), padded_others.as_mut_ptr(), other_rest.len());
        change(&mut padded, &padded_others);
        copy_run(padded.as_ptr(), rest.as_mut_ptr(), rest.len());
    }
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
