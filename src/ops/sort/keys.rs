//! Order-preserving 32-bit keys, so that one sort serves every dtype and both directions.
//! NaN is the largest value, and the two zeros are equal.

use crate::simd::*;
use crate::tensor::{DType, convert};

#[derive(Clone, Copy)]
pub struct Order {
    pub dtype: DType,
    pub descending: bool,
}

/// How 64-bit keys were cut to 32 bits.
#[derive(Clone, Copy, Default)]
pub struct Cut {
    least: u64,
    /// The low bits that were lost. Without any, equal keys are equal elements.
    pub lost_bits: u32,
}

impl Order {
    /// Fills the first `elements` keys; `keys` has whole vectors.
    pub fn keys(self, elements: &[u8], keys: &mut [u32]) -> Cut {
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
        Cut::default()
    }

    /// The bits to flip in a single byte, or in the key of a two-byte element, to order it as an unsigned one.
    pub fn narrow_flip(self) -> u32 {
        match self.dtype.width() {
            1 => self.dtype.int_range().0 as u32 ^ u32::from(self.descending).wrapping_neg(),
            _ => u32::from(self.dtype.is_float()) << 15,
        }
    }

    #[inline(always)]
    fn wide_key(self, bits: u64) -> u64 {
        const SIGN: u64 = 1 << 63;
        let key = match self.dtype {
            DType::F64 if f64::from_bits(bits).is_nan() => f64::NAN.to_bits() ^ SIGN,
            DType::F64 => {
                let negative = (bits as i64 >> 63) as u64;
                ((bits & !SIGN) ^ negative).wrapping_sub(negative) ^ SIGN
            }
            DType::I64 => bits ^ SIGN,
            _ => bits,
        };
        key ^ u64::from(self.descending).wrapping_neg()
    }

    /// Keeps the top 32 bits of the range that the elements span.
    fn cut_keys(self, elements: &[u64], keys: &mut [u32]) -> Cut {
        let (mut least, mut most) = (u64::MAX, 0);
        for &bits in elements {
            let key = self.wide_key(bits);
            (least, most) = (least.min(key), most.max(key));
        }
        let lost_bits = 32u32.saturating_sub(most.wrapping_sub(least).leading_zeros());
        for (key, &bits) in keys.iter_mut().zip(elements) {
            *key = ((self.wide_key(bits) - least) >> lost_bits) as u32;
        }
        Cut { least, lost_bits }
    }

    /// The key that orders 64-bit elements whose cut keys are equal.
    pub fn tie_key(self, bits: u64, cut: Cut) -> u32 {
        ((self.wide_key(bits) - cut.least) & ((1 << cut.lost_bits) - 1)) as u32
    }
}
