//! Quantizes to GGUF's blocks of 32, as ggml's reference code does.

use super::lookup::Lookup;
use super::reach::MagnitudeRange;
use super::vectors::*;
use super::{Format, Geometry, Gguf};
use crate::simd::*;
use crate::tensor::{DType, Scratch, convert};

/// How many blocks are encoded together, one step at a time.
const BATCH: usize = 64;

type BlockValues = [[f32; 16]; 2];

/// Encodes whole rows, or whole blocks of the only row. False if a value is not finite.
pub(super) fn encode_gguf(
    geometry: &Geometry,
    gguf: &Gguf,
    mut values: &[f32],
    bytes: &mut [u8],
    magnitudes: &MagnitudeRange,
) -> bool {
    let mut scratch = Scratch::uninit();
    let (mut column, mut is_finite) = (0, true);
    for bytes in bytes.chunks_mut(BATCH * gguf.bytes) {
        let count = bytes.len() / gguf.bytes;
        let blocks = if geometry.row_len.is_multiple_of(32) {
            values.split_off(..32 * count).unwrap_or_default()
        } else {
            let padded = scratch.take(32 * count);
            for block in padded.as_chunks_mut::<32>().0 {
                let len = (geometry.row_len - column).min(32).min(values.len());
                // Repeating a value leaves the block's range as it is.
                block.fill(values[0]);
                block[..len].copy_from_slice(&values[..len]);
                (values, column) = (&values[len..], (column + len) % geometry.row_len);
            }
            padded
        };
        is_finite &= all_finite(blocks);
        if is_finite {
            magnitudes.note_peak(encode_batch(geometry.scheme.format, gguf, bytemuck::cast_slice(blocks), bytes));
        }
    }
    is_finite
}

/// The least and the greatest value.
#[inline(always)]
fn range(block: &BlockValues) -> (f32, f32) {
    let (first, second) = (load_sixteen(&block[0]), load_sixteen(&block[1]));
    macro_rules! extreme {
        ($choose:ident) => {{
            let [a, b, c, d] = four!(|i| first[i].$choose(second[i]));
            let all = a.$choose(b).$choose(c.$choose(d));
            let pairs = all.$choose(all.rotate_elements_left::<2>());
            pairs.$choose(pairs.rotate_elements_left::<1>())[0]
        }};
    }
    (extreme!(pmin), extreme!(pmax))
}

/// Encodes up to [`BATCH`] blocks into `bytes`. Returns the largest magnitude among their scales and minima.
#[inline(never)]
fn encode_batch(format: &Format, gguf: &Gguf, blocks: &[BlockValues], bytes: &mut [u8]) -> f32 {
    let (count, zero) = (blocks.len(), f32::from(gguf.zero));
    let (least_code, most_code) = (format.range().0 + zero, format.range().1 + zero);
    let mut factors = [[0.0f32; BATCH]; 2];
    let [scales, mins] = &mut factors;
    for ((block, scale), min) in blocks.iter().zip(scales.iter_mut()).zip(mins.iter_mut()) {
        let (least, most) = range(block);
        // The value of the largest magnitude, whose sign is that of `most + least`. A branch would be mispredicted half
        // the time.
        let mut largest = splat(most).pmax(splat(-least))[0].copysign(most + least);
        if most == -least {
            largest = block.as_flattened().iter().find(|value| value.abs() == most).map_or(most, |&first| first);
        }
        (*scale, *min) = match (gguf.has_min, format.bits) {
            (true, _) => ((most - least) / most_code, least),
            _ if format.lookup.is_some() => (largest / least_code, 0.0),
            (_, 8) => (largest.abs() / most_code, 0.0),
            _ => (largest / -zero, 0.0),
        };
    }

    let mut scratch = Scratch::uninit();
    let codes: &mut [[i8; 16]] = scratch.take(2 * count);
    match format.lookup {
        Some(lookup) => fit_nearest(lookup, blocks, scales, codes),
        None => round(format, gguf, blocks, scales, mins, codes),
    }
    gguf.pack(bytemuck::cast_slice(codes), bytes);

    let mut halves = [[0u16; BATCH]; 2];
    convert(DType::F32, bytemuck::bytes_of(&factors), DType::F16, bytemuck::bytes_of_mut(&mut halves));
    gguf.set_halves(&halves[0][..count], &halves[1][..count], bytes);
    peak(factors.as_flattened())
}

/// `1 / scale`, or 0 for a scale so small that this could overflow. Such a scale is stored as 0, so its codes do not
/// matter.
#[inline(always)]
fn inverse(scale: f32) -> F32 {
    splat(if scale.abs() < f32::MIN_POSITIVE { 0.0 } else { 1.0 / scale })
}

#[inline(always)]
fn round(format: &Format, gguf: &Gguf, blocks: &[BlockValues], scales: &[f32], mins: &[f32], codes: &mut [[i8; 16]]) {
    let zero = f32::from(gguf.zero);
    // 8-bit codes round half away from zero, and the others half up.
    let (bias, bias_sign) = if format.bits == 8 { (0.5f32.next_down(), -0.0f32) } else { (zero + 0.5, 0.0) };
    let (bias, bias_sign) = (splat(bias).to_bits(), splat(bias_sign).to_bits());
    let (least_code, most_code) = (splat(format.range().0 as i8), splat(format.range().1 as i8));
    let (rounder, code_of_zero) = (held(ROUNDER), splat(ROUNDER + zero).bitcast::<I32>());
    for (index, (codes, values)) in codes.iter_mut().zip(blocks.as_flattened()).enumerate() {
        let (scale, min, values) = (scales[index / 2], splat(mins[index / 2]), load_sixteen(values));
        let inverse = inverse(scale);
        let whole = four!(|i| {
            let scaled = (values[i] - min) * inverse;
            let whole = (scaled + F32::from_bits(bias | (scaled.to_bits() & bias_sign))).trunc();
            (whole + rounder).bitcast::<I32>() - code_of_zero
        });
        store(codes, narrow_to_bytes(whole).max(least_code).min(most_code));
    }
}

/// Picks the nearest table entry for each value, and then refits each block's scale by least squares. Each value's
/// error is weighted by its square, so large values count most.
#[inline(never)]
fn fit_nearest(lookup: &Lookup, blocks: &[BlockValues], scales: &mut [f32], codes: &mut [[i8; 16]]) {
    let (encode, decode) = (lookup.encoder(), lookup.decoder());
    for ((block, scale), codes) in blocks.iter().zip(scales).zip(codes.chunks_exact_mut(2)) {
        let (inverse, mut products, mut squares) = (inverse(*scale), splat(0.0f32), splat(0.0f32));
        for (values, codes) in block.iter().zip(codes) {
            let values = four!(|i| load_sixteen(values)[i] * inverse);
            let nearest = encode(values);
            store(codes, nearest);
            for (value, chosen) in values.into_iter().zip(decode(nearest.to_bytes())) {
                products += value * value * chosen * value;
                squares += value * value * chosen * chosen;
            }
        }
        if squares.reduce_sum() > 0.0 {
            *scale *= products.reduce_sum() / squares.reduce_sum();
        }
    }
}
