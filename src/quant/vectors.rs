//! Vector steps that the codecs share.

use crate::simd::*;

/// Shifts sixteen bytes right. It shifts 16-bit lanes, as a byte shift takes several instructions on x64, so the caller
/// must mask off the bits that enter from the next byte.
#[inline(always)]
pub fn shift_down(bytes: U8, by: u32) -> U8 {
    (bytes.bitcast::<U16>() >> by).bitcast()
}

/// Sixteen bytes shifted left. Bits that leave one byte enter the next.
#[inline(always)]
pub fn shift_up(bytes: U8, by: u32) -> U8 {
    (bytes.bitcast::<U16>() << by).bitcast()
}

/// [`splat`] of a value that is hidden from the optimizer, so that V8 keeps it in a register. It would rebuild a known
/// constant in every iteration of a loop.
#[inline(always)]
pub fn held<T: Lane>(value: T) -> V<T> {
    std::hint::black_box(splat(value))
}

#[inline(always)]
pub fn integers_to_floats(codes: U8) -> [F32; 4] {
    let (low, high) = codes.bitcast::<I8>().widen();
    let ((a, b), (c, d)) = (low.widen(), high.widen());
    [a.to_float(), b.to_float(), c.to_float(), d.to_float()]
}

/// Sixteen bfloat16 values, from their low and their high bytes.
#[inline(always)]
pub fn bytes_to_floats(low: U8, high: U8) -> [F32; 4] {
    let (first, second) = low.interleave(high);
    let ((a, b), (c, d)) = (halves::widen_bf16(first.bitcast()), halves::widen_bf16(second.bitcast()));
    [a, b, c, d]
}

/// Sixteen integers in -128..=127 as bytes.
#[inline(always)]
pub fn narrow_to_bytes([a, b, c, d]: [I32; 4]) -> I8 {
    a.saturating_narrow(b).saturating_narrow(c.saturating_narrow(d))
}

/// Adding this rounds a small float to a whole number, ties to even, and leaves it in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// `[f(0), f(1), f(2), f(3)]`, spelled out so that the vectors stay in registers.
macro_rules! four {
    (|$index:ident| $value:expr) => {
        seq_macro::seq!(I in 0..4 { [#({ let $index: usize = I; $value },)*] })
    };
}
pub(super) use four;

#[inline(always)]
pub fn load_sixteen(values: &[f32; 16]) -> [F32; 4] {
    four!(|i| load(&values[4 * i..]))
}

#[inline(always)]
pub fn store_sixteen(out: &mut [f32; 16], values: [F32; 4]) {
    four!(|i| store(&mut out[4 * i..], values[i]));
}

/// Replaces each of `values` by `f` of it and its counterpart in `others`.
#[inline(always)]
pub fn combine(values: &mut [f32], others: &[f32], f: impl Fn(F32, F32) -> F32) {
    let others = &others[..values.len()];
    let (whole, rest) = values.as_chunks_mut::<4>();
    let (other_whole, other_rest) = others.as_chunks::<4>();
    for (values, others) in whole.iter_mut().zip(other_whole) {
        let result = f(load(values), load(others));
        store(values, result);
    }
    for (value, &other) in rest.iter_mut().zip(other_rest) {
        *value = f(splat(*value), splat(other))[0];
    }
}

#[inline(never)]
pub fn multiply(values: &mut [f32], factors: &[f32]) {
    combine(values, factors, |value, factor| value * factor);
}

#[inline(never)]
pub fn add(values: &mut [f32], terms: &[f32]) {
    combine(values, terms, |value, term| value + term);
}

/// Repeats each of `values` `times` times, leaves out the first `skipped` results and writes the next `len`. It may
/// overwrite three more elements, for which `out` needs space.
#[inline(never)]
pub fn spread(values: &[f32], times: usize, skipped: usize, len: usize, out: &mut [f32]) {
    let (mut at, mut end) = (0, times - skipped);
    for &value in values {
        let stop = end.min(len);
        while at < stop {
            store(&mut out[at..], splat(value));
            at += 4;
        }
        if stop == len {
            return;
        }
        (at, end) = (stop, stop + times);
    }
}

/// Replaces each of `values` by `f` of it.
#[inline(always)]
pub fn update(values: &mut [f32], f: impl Fn(F32) -> F32) {
    let (whole, rest) = values.as_chunks_mut::<4>();
    for values in whole {
        let result = f(load(values));
        store(values, result);
    }
    rest.iter_mut().for_each(|value| *value = f(splat(*value))[0]);
}

/// The largest magnitude, or NaN if there is one.
#[inline(never)]
pub fn peak(values: &[f32]) -> f32 {
    let magnitude = held(i32::MAX);
    let (whole, rest) = values.as_chunks::<16>();
    let most = whole.iter().fold(splat(0i32), |most, values| most.max(peaks(values, magnitude)));
    let bits = rest.iter().map(|value| value.abs().to_bits());
    f32::from_bits(bits.fold(most.reduce_max() as u32, u32::max))
}

/// The bits of the largest magnitude in each lane. Comparing bits lets NaN win.
#[inline(always)]
pub fn peaks(values: &[f32; 16], magnitude_mask: I32) -> I32 {
    let [a, b, c, d] = four!(|i| load(&values[4 * i..]).bitcast::<I32>() & magnitude_mask);
    a.max(b).max(c.max(d))
}

pub fn all_finite(values: &[f32]) -> bool {
    peak(values).is_finite()
}

/// Unpacks fields of 2, 4 or 8 bits to a byte each, the lowest field first. Each stored byte is first XORed with
/// `flipped`, and `excess` is subtracted from each field of under 8 bits.
#[inline(never)]
pub fn unpack_fields(vectors: &[[u8; 16]], bits: u32, flipped: u8, excess: u8, out: &mut [u8]) {
    #[inline(always)]
    fn split(fields: U8, bits: u32, mask: U8) -> (U8, U8) {
        (fields & mask).interleave(shift_down(fields, bits) & mask)
    }

    let (flipped, excess, nibble, pair) = (splat(flipped), splat(excess), held(0xfu8), held(3u8));
    match bits {
        8 => {
            for (out, bytes) in out.as_chunks_mut::<16>().0.iter_mut().zip(vectors) {
                store(out, load(bytes) ^ flipped);
            }
        }
        4 => {
            for (out, bytes) in out.as_chunks_mut::<32>().0.iter_mut().zip(vectors) {
                let (first, second) = split(load(bytes) ^ flipped, 4, nibble);
                store(out, first - excess);
                store(&mut out[16..], second - excess);
            }
        }
        _ => {
            for (out, bytes) in out.as_chunks_mut::<64>().0.iter_mut().zip(vectors) {
                let (first, second) = split(load(bytes) ^ flipped, 4, nibble);
                let ((a, b), (c, d)) = (split(first, 2, pair), split(second, 2, pair));
                four!(|i| store(&mut out[16 * i..], [a, b, c, d][i] - excess));
            }
        }
    }
}
