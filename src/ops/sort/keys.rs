//! Order-preserving 32-bit keys, so that one sort serves every dtype and both directions.
//! NaN is the largest value, and the two zeros are equal.

use crate::simd::*;
use crate::tensor::{DType, convert};

#[derive(Clone, Copy)]
pub struct SortOrder {
    pub dtype: DType,
    pub descending: bool,
}

/// How 64-bit keys were cut to 32 bits. Elements whose cut keys are equal are ordered afterwards by
/// [`SortOrder::tie_key`].
#[derive(Clone, Copy, Default)]
pub struct KeyTruncation {
    least: u64,
    /// The low bits that were lost. Without any, equal keys are equal elements.
    pub lost_bits: u32,
}

impl SortOrder {
    /// Fills the first `elements` keys; `keys` has whole vectors.
    pub fn keys(self, elements: &[u8], keys: &mut [u32]) -> KeyTruncation {
        let count = elements.len() / self.dtype.width();
        if self.dtype.width() == 8 {
            return self.cut_keys(bytemuck::cast_slice(elements), keys);
        }
        let is_float = self.dtype.is_float();
        let bits = if is_float { DType::int(self.dtype.width(), false) } else { self.dtype };
        convert(bits, elements, DType::U32, bytemuck::cast_slice_mut(&mut keys[..count]));
        let vectors = keys[..count.next_multiple_of(4)].as_chunks_mut::<4>().0;
        let flip = splat(if self.descending { u32::MAX } else { 0 });
        if is_float {
            let infinity = match self.dtype {
                DType::F16 => 0x7c00,
                DType::BF16 => 0x7f80,
                _ => 0x7f80_0000,
            };
            let (infinity, unsigned) = (splat::<i32>(infinity), splat(i32::MAX >> (32 - 8 * self.dtype.width())));
            let (nan, flip) = (infinity + 1, flip ^ (1 << 31));
            for vector in vectors {
                let x: I32 = load(vector).bitcast();
                let magnitude = x & unsigned;
                let negative = !(magnitude.simd_eq(x) | magnitude.simd_gt(infinity)).to_vector();
                store(vector, ((magnitude.min(nan) ^ negative) - negative).bitcast::<U32>() ^ flip);
            }
        } else {
            let least = splat(self.dtype.int_range().0 as u32);
            for vector in vectors {
                let key = (load(vector) - least) ^ flip;
                store(vector, key);
            }
        }
        KeyTruncation::default()
    }

    /// The bits to flip in a single byte, or in the key of a two-byte element, to order it as an unsigned one.
    pub fn narrow_flip(self) -> u32 {
        match self.dtype.width() {
            1 => self.dtype.int_range().0 as u32 ^ u32::from(self.descending).wrapping_neg(),
            _ => u32::from(self.dtype.is_float()) << 15,
        }
    }

    /// The keys of 64-bit elements.
    #[inline(always)]
    fn wide_keys(self) -> impl Fn(U64) -> U64 {
        let sign = u64::from(self.dtype != DType::U64) << 63;
        let (flip, nan) =
            (splat(sign ^ u64::from(self.descending).wrapping_neg()), std::hint::black_box(splat(f64::NAN)));
        #[inline(always)]
        move |bits| {
            if self.dtype != DType::F64 {
                return bits ^ flip;
            }
            let x: F64 = bits.bitcast();
            let negative: U64 = x.simd_lt(0.0).to_vector().bitcast();
            ((x.simd_eq(x).select(x.abs(), nan).bitcast::<U64>() ^ negative) - negative) ^ flip
        }
    }

    #[inline(never)]
    fn wide_key(self, bits: u64) -> u64 {
        self.wide_keys()(splat(bits))[0]
    }

    /// Keeps the top 32 bits of a range that holds the elements.
    #[inline(never)]
    fn cut_keys(self, elements: &[u64], keys: &mut [u32]) -> KeyTruncation {
        let (keys_of, first) = (self.wide_keys(), self.wide_key(elements[0]) & !1);
        let (whole, rest) = elements.as_chunks::<4>();
        let mut last = [elements[0]; 4];
        last.iter_mut().zip(rest).for_each(|(slot, &bits)| *slot = bits);
        // Keys are halved, so that their differences cannot overflow. The highest bit of a difference that is unlike
        // the next one bounds its magnitude.
        let (half, mut reach) = (splat(first >> 1), splat(0u64));
        for fours in [whole, &[last]] {
            for pair in fours.as_flattened().as_chunks::<2>().0 {
                let distance = (keys_of(load(pair)) >> 1) - half;
                reach |= distance ^ (distance + distance);
            }
        }
        let reach = std::hint::black_box(reach);
        let bits = 64 - (reach[0] | reach[1] | 1).leading_zeros();
        let least = first.saturating_sub(1u64.checked_shl(bits).unwrap_or(u64::MAX));
        let (lost_bits, mut slots) = ((bits + 1).clamp(32, 64) - 32, keys.as_chunks_mut::<4>().0.iter_mut());
        for fours in [whole, &[last][..rest.len().min(1)]] {
            for (four, slot) in fours.iter().zip(&mut slots) {
                let cut = |pair: &[u64]| ((keys_of(load(pair)) - least) >> lost_bits).bitcast::<U32>();
                store(slot, cut(four).unzip_low(cut(&four[2..])));
            }
        }
        KeyTruncation { least, lost_bits }
    }

    /// The key of a row's element, with no bits lost.
    pub fn whole_key(self, elements: &[u8], keys: &[u32], position: usize) -> u64 {
        match self.dtype.width() {
            8 => self.wide_key(bytemuck::cast_slice(elements)[position]),
            _ => keys[position].into(),
        }
    }

    /// The key that orders 64-bit elements whose cut keys are equal.
    pub fn tie_key(self, bits: u64, cut: KeyTruncation) -> u32 {
        ((self.wide_key(bits) - cut.least) & ((1 << cut.lost_bits) - 1)) as u32
    }
}
