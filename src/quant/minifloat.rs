//! Floats of eight bits and fewer, converted sixteen at a time. `E4M3` has four exponent bits and three mantissa bits.
//! All their values fit bfloat16, so decoding builds the two bytes of a bfloat16 by table lookups.

use super::vectors::*;
use crate::simd::*;

pub struct Minifloat {
    pub bits: u32,
    pub max: f32,
    pub(super) mantissa: u32,
    bias: u32,
    /// The largest finite code without its sign bit. Those above it are *special*: infinite or NaN.
    pub(super) last_finite: u8,
    /// Tables for the low and the high byte of the bfloat16. With 4 bits they hold those bytes for each code. With 8
    /// bits every code is first read as a normal number, and they hold the XOR that corrects the special codes and then
    /// the subnormal ones.
    tables: [[u8; 16]; 2],
    /// The bfloat16's high byte, indexed by the four bits of a code that lie above its lowest exponent bit.
    exponents: [u8; 16],
}

pub static E4M3: Minifloat = Minifloat::new(8, 3, 7, 0x7e);
pub static E5M2: Minifloat = Minifloat::new(8, 2, 15, 0x7b);
pub static E2M1: Minifloat = Minifloat::new(4, 1, 1, 0x7);

pub const fn two_to(power: i32) -> f32 {
    f32::from_bits(((127 + power) as u32) << 23)
}

impl Minifloat {
    const fn new(bits: u32, mantissa: u32, bias: u32, last_finite: u8) -> Self {
        const fn as_normal(magnitude: u32, mantissa: u32, bias: u32) -> u32 {
            (magnitude << (23 - mantissa)) + ((127 - bias) << 23)
        }
        let magnitudes = 1 << (bits - 1);
        let specials = magnitudes - 1 - last_finite as u32;
        let (mut tables, mut exponents, mut index) = ([[0; 16]; 2], [0; 16], 0);
        while index < 16 {
            let magnitude = (index + magnitudes - specials) % magnitudes;
            let normal = as_normal(magnitude, mantissa, bias);
            let right = if magnitude > last_finite as u32 {
                if magnitude.trailing_zeros() >= mantissa { f32::INFINITY } else { f32::NAN }.to_bits()
            } else if magnitude < 1 << mantissa {
                (magnitude as f32 * two_to(1 - (bias + mantissa) as i32)).to_bits()
            } else {
                normal
            };
            let entry = right ^ if bits == 4 { index >> 3 << 31 } else { normal };
            (tables[0][index as usize], tables[1][index as usize]) = ((entry >> 16) as u8, (entry >> 24) as u8);
            let code = index << (mantissa + 1);
            exponents[index as usize] = (as_normal(code & 0x7f, mantissa, bias) >> 24 | code & 0x80) as u8;
            index += 1;
        }
        let max = f32::from_bits(as_normal(last_finite as u32, mantissa, bias));
        Self { bits, max, mantissa, bias, last_finite, tables, exponents }
    }

    pub(super) fn least_normal(&self) -> f32 {
        two_to(1 - self.bias as i32)
    }

    /// A function from sixteen codes to their values. The two bytes of each bfloat16 can be built separately because
    /// every exponent bias is odd, so rebiasing leaves the lowest exponent bit alone. `MANTISSA` must equal
    /// `self.mantissa`: it is a constant because a shift by a variable takes three instructions on x64.
    #[inline(always)]
    pub(super) fn decoder<const MANTISSA: u32>(&self) -> impl Fn(U8) -> [F32; 4] {
        let this = std::hint::black_box(self);
        let (low_table, high_table, exponents) = (load(&this.tables[0]), load(&this.tables[1]), load(&this.exponents));
        let (specials, nibble, magnitude) = (splat(0x7f - this.last_finite), held(0xfu8), held(0x7fu8));
        let low_mask = held(0xffu8 << (7 - MANTISSA));
        #[inline(always)]
        move |codes| {
            if MANTISSA == 1 {
                return bytes_to_floats(low_table.swizzle_dyn(codes & nibble), high_table.swizzle_dyn(codes & nibble));
            }
            let index = ((codes + specials) & magnitude).min(nibble);
            let low = shift_up(codes, 7 - MANTISSA) & low_mask;
            let mut high = exponents.swizzle_dyn(shift_down(codes, MANTISSA + 1) & nibble);
            if MANTISSA == 2 {
                high |= codes & !magnitude;
            }
            bytes_to_floats(low ^ low_table.swizzle_dyn(index), high ^ high_table.swizzle_dyn(index))
        }
    }

    /// A function from sixteen values within the format's range to their codes. It rounds to nearest, ties to even.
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
