//! The four ways to multiply codes, one of which suits each engine and kind of code.
#![expect(unsafe_code)]

use crate::quant::panels::form::{CodeKind, CodeWords, FORMS, Form, LINE, code_mask, step};
use crate::quant::panels::table::CodeTable;
use crate::simd::dot::{add_halves, dot_byte_pairs, dot_bytes, dot_halves};
use crate::simd::*;
use std::hint::black_box;

/// How the kernels hold codes and their running sums.
#[derive(Clone, Copy, PartialEq)]
pub enum DotLanes {
    /// Bytes, summed in 32 bits by one relaxed instruction.
    Bytes,
    /// Bytes, summed in 16 bits. It is twice as fast as `Bytes` on processors that have no single instruction for that.
    Pairs,
    /// 16-bit codes, summed in 32 bits. It needs nothing relaxed.
    Wide,
    /// Floats, for codes that are floats. The activations are not rounded.
    Floats,
}

pub const BYTES: u8 = DotLanes::Bytes as u8;
pub const PAIRS: u8 = DotLanes::Pairs as u8;
pub const WIDE: u8 = DotLanes::Wide as u8;
pub const FLOATS: u8 = DotLanes::Floats as u8;

impl DotLanes {
    /// The lanes that a kernel's constant parameter stands for.
    pub const fn of(parameter: u8) -> Self {
        [Self::Bytes, Self::Pairs, Self::Wide, Self::Floats][parameter as usize]
    }

    /// How many 32-bit words a step's four codes fill. With `Wide`, the first has the even codes and the second the odd
    /// ones.
    #[inline(always)]
    pub const fn words(self) -> usize {
        match self {
            Self::Bytes | Self::Pairs => 1,
            Self::Wide => 2,
            Self::Floats => 4,
        }
    }

    /// Adds the products of one word of activations, the same in every lane, with one word of each of four rows.
    #[inline(always)]
    pub fn add(self, sums: I32, activations: U32, codes: U32) -> I32 {
        match self {
            Self::Bytes => dot_bytes(activations.bitcast(), codes.bitcast(), sums),
            Self::Pairs => (sums.bitcast::<I16>() + dot_byte_pairs(activations.bitcast(), codes.bitcast())).bitcast(),
            Self::Wide => sums + dot_halves(activations.bitcast(), codes.bitcast()),
            Self::Floats => {
                activations.bitcast::<F32>().mul_add(codes.bitcast::<F32>(), sums.bitcast::<F32>()).bitcast()
            }
        }
    }

    #[inline(always)]
    pub fn total(self, sums: I32) -> F32 {
        match self {
            Self::Floats => sums.bitcast(),
            Self::Pairs => add_halves(sums.bitcast()).to_float(),
            _ => sums.to_float(),
        }
    }
}

/// What is added to twice an e2m1 value to make it a code that is not negative.
pub const MINIFLOAT_BIAS: u8 = 12;

/// Where a code lies in its 16-bit lane under [`DotLanes::Wide`]. Codes of under 8 bits are masked in place and not
/// shifted down, which saves instructions. The activations are multiplied to compensate, so that every product is
/// exactly 256 times too large.
#[derive(Clone, Copy, PartialEq)]
pub enum CodePlacement {
    /// At the bottom of their lanes, as are all codes that are not wide.
    Bottom,
    /// A step's odd codes stay in the upper byte.
    Bytes,
    /// Of the four codes in 16 bits, only the highest is moved down.
    Nibbles,
}

impl CodePlacement {
    pub const fn of(form: Form, lanes: DotLanes) -> Self {
        match form.bits {
            _ if !matches!(form.codes, CodeKind::Integer) || !matches!(lanes, DotLanes::Wide) => Self::Bottom,
            8 => Self::Bottom,
            4 => Self::Nibbles,
            _ => Self::Bytes,
        }
    }

    /// What every product is multiplied by.
    pub const fn gain(self) -> i16 {
        if matches!(self, Self::Bottom) { 1 } else { 256 }
    }

    /// What the even and the odd activations of four steps are multiplied by.
    pub fn multipliers(self) -> &'static [[i16; 8]; 2] {
        match self {
            Self::Bottom => &[[1; 8], [1; 8]],
            Self::Bytes => &[[256; 8], [1; 8]],
            Self::Nibbles => &[[256, 256, 16, 16, 256, 256, 16, 16], [1, 1, 256, 256, 1, 1, 256, 256]],
        }
    }
}

/// Reads a step's codes as operands. Its vectors are hidden from the compiler, as V8 would rebuild a constant at each
/// use.
pub struct CodeReader<const FORM: usize, const LANES: u8> {
    /// Masks for a code at the bottom of a lane, one byte higher, and four bits higher.
    masks: [U32; 3],
    /// For a minifloat: the mask of its bits, and the code of each value.
    lookup: Option<(U8, U8)>,
    /// For a table: the mask of a code's bits, the order that puts even bytes first, and the values' two bytes.
    table: Option<[U8; 4]>,
}

impl<const FORM: usize, const LANES: u8> CodeReader<FORM, LANES> {
    /// A byte that has been looked up has no stray bits.
    const BITS: usize = if matches!(FORMS[FORM].codes, CodeKind::E2m1) { 8 } else { FORMS[FORM].bits };
    const PLACEMENT: CodePlacement = CodePlacement::of(FORMS[FORM], DotLanes::of(LANES));

    #[inline(always)]
    pub fn load(table: &CodeTable) -> Self {
        let ones = if LANES == WIDE { 0x0001_0001 } else { 0x0101_0101 };
        let mask = black_box(splat(match const { FORMS[FORM].codes } {
            CodeKind::Float { mantissa } => 1 << 31 | 0x7f << (23 - mantissa),
            _ => ones * u32::from(code_mask(Self::BITS)),
        }));
        let lookup = if const { matches!(FORMS[FORM].codes, CodeKind::E2m1) } {
            const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
            Some((black_box(splat(15u8)), black_box(load(&DOUBLED).to_bytes() + MINIFLOAT_BIAS)))
        } else {
            None
        };
        let table = if const { matches!(FORMS[FORM].codes, CodeKind::Table) } {
            let even_first = black_box(load(&[0u8, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15]));
            Some([black_box(splat(15u8)), even_first, load(&table.bytes[0]), load(&table.bytes[1])])
        } else {
            None
        };
        Self { masks: [mask, mask << 8, mask << 4], lookup, table }
    }

    /// The codes of four rows in one step. Only the first [`DotLanes::words`] vectors count.
    ///
    /// # Safety
    /// As for [`step`].
    #[inline(always)]
    pub unsafe fn read<const STEP: usize>(&self, words: *const u8) -> [U32; 4] {
        if let CodeKind::Float { mantissa } = const { FORMS[FORM].codes } {
            // Make each byte a float32 with the same sign, whose exponent's low bits are the code's exponent.
            let (bytes, mask) = (unsafe { step::<U32, FORM, STEP>(words) }.bitcast::<I16>(), self.masks[0]);
            let (even, odd): (U32, U32) =
                (((bytes << 8) >> (mantissa + 1)).bitcast(), (bytes >> (mantissa + 1)).bitcast());
            return [(even << 16) & mask, (odd << 16) & mask, even & mask, odd & mask];
        }
        let [first, second] = unsafe { self.integers::<STEP>(words) };
        [first, second, first, second]
    }

    #[inline(always)]
    unsafe fn integers<const STEP: usize>(&self, words: *const u8) -> [U32; 2] {
        let [bottom, byte_up, nibble_up] = self.masks;
        if const { matches!(Self::PLACEMENT, CodePlacement::Nibbles) && STEP % 2 == 1 } {
            let both_steps = unsafe { U32::read(words.add(STEP / 2 * LINE)) };
            return [both_steps & nibble_up, (both_steps.bitcast::<U16>() >> 12).bitcast()];
        }
        let mut bits = unsafe { step::<U32, FORM, STEP>(words) };
        if let Some([nibble, even_first, low, high]) = self.table {
            let codes = (bits.to_bytes() & nibble).swizzle_dyn(even_first);
            let (even, odd) = low.swizzle_dyn(codes).interleave(high.swizzle_dyn(codes));
            return [even.bitcast(), odd.bitcast()];
        }
        if let Some((nibble, codes)) = self.lookup {
            bits = codes.swizzle_dyn(bits.to_bytes() & nibble).bitcast();
        }
        match (LANES, Self::BITS) {
            (WIDE, 8) => [bits & bottom, (bits.bitcast::<U16>() >> 8).bitcast()],
            (_, 8) => [bits, bits],
            _ => [bits & bottom, bits & byte_up],
        }
    }
}

/// The four bytes at `address` in every lane.
///
/// # Safety
/// They must be readable.
#[inline(always)]
pub unsafe fn broadcast(address: *const u8) -> U32 {
    splat(unsafe { address.cast::<u32>().read_unaligned() })
}
