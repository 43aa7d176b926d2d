//! Floats of eight bits and fewer, sixteen at a time.

use super::vectors::*;
use crate::simd::*;

pub struct Minifloat {
    pub bits: u32,
    pub max: f32,
    mantissa: u32,
    bias: u32,
    /// The magnitudes above this one are infinite or NaN.
    last_finite: u8,
    /// What the low and high bfloat16 bytes of each subnormal lack when it is read as a normal number.
    subnormal_fix: [[u8; 16]; 2],
}

pub static E4M3: Minifloat = Minifloat::new(8, 3, 7, 0x7e);
pub static E5M2: Minifloat = Minifloat::new(8, 2, 15, 0x7b);
pub static E2M1: Minifloat = Minifloat::new(4, 1, 1, 0x7);

pub const fn two_to(power: i32) -> f32 {
    f32::from_bits(((127 + power) as u32) << 23)
}

impl Minifloat {
    const fn new(bits: u32, mantissa: u32, bias: u32, last_finite: u8) -> Self {
        let rebias = (127 - bias) << 23;
        let mut subnormal_fix = [[0; 16]; 2];
        let mut code = 0;
        while code < 1 << mantissa {
            let right = (code as f32 * two_to(1 - (bias + mantissa) as i32)).to_le_bytes();
            let as_normal = ((code << (23 - mantissa)) + rebias).to_le_bytes();
            subnormal_fix[0][code as usize] = right[2] ^ as_normal[2];
            subnormal_fix[1][code as usize] = right[3] ^ as_normal[3];
            code += 1;
        }
        let max = f32::from_bits(((last_finite as u32) << (23 - mantissa)) + rebias);
        Self { bits, max, mantissa, bias, last_finite, subnormal_fix }
    }

    /// Builds the two bytes of each code's bfloat16. That works byte by byte because every bias is odd.
    #[inline(always)]
    pub(super) fn decoder(&self) -> impl Fn(U8) -> [F32; 4] {
        let (bits, mantissa) = (self.bits, self.mantissa);
        let magnitude_mask = splat(0x7fu8 >> (8 - bits));
        let (low_mask, high_mask) = (splat(0xffu8 << (7 - mantissa)), splat(0x7fu8 >> (mantissa + 1)));
        let (rebias, last_finite) = (splat((127 - self.bias as u8) / 2), splat(self.last_finite as i8));
        let (low_fix, high_fix) = (load(&self.subnormal_fix[0]), load(&self.subnormal_fix[1]));
        let top = held(0x80u8);
        #[inline(always)]
        move |codes| {
            let magnitude = codes & magnitude_mask;
            let special: U8 = magnitude.bitcast::<I8>().simd_gt(last_finite).to_vector().bitcast();
            let low = (shift_up(magnitude, 7 - mantissa) & low_mask) ^ low_fix.swizzle_dyn_precise(magnitude);
            let high =
                ((shift_down(magnitude, mantissa + 1) & high_mask) + rebias) ^ high_fix.swizzle_dyn_precise(magnitude);
            bytes_to_floats(low | (special & top), high | (special & !top) | (shift_up(codes, 8 - bits) & top))
        }
    }

    /// Rounds values within the format's range to nearest, ties to even.
    #[inline(always)]
    pub(super) fn encoder(&self) -> impl Fn([F32; 4]) -> I8 {
        let (mantissa, bias) = (self.mantissa, self.bias as i32);
        let (exponent_mask, least_normal) = (held(0x7f80_0000i32), splat(two_to(1 - bias)).bitcast::<I32>());
        let (magnitude_mask, lift) = (held(i32::MAX), splat(((23 - mantissa) << 23) as i32));
        let sign = splat(1u8 << (self.bits - 1)).bitcast::<I8>();
        #[inline(always)]
        move |values| {
            let magnitudes = narrow_to_bytes(four!(|i| {
                let magnitude = values[i].bitcast::<I32>() & magnitude_mask;
                let exponent = (magnitude & exponent_mask).max(least_normal);
                // Adding a large enough power of two makes the hardware round to the format's precision.
                let rounder = exponent + lift;
                let steps = (magnitude.bitcast::<F32>() + rounder.bitcast::<F32>()).bitcast::<I32>() - rounder;
                steps + ((exponent - least_normal) >> (23 - mantissa))
            }));
            magnitudes | ((narrow_to_bytes(four!(|i| values[i].bitcast::<I32>() >> 31))) & sign)
        }
    }
}
