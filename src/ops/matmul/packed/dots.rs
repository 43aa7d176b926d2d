//! The three ways to multiply codes, one of which suits each engine and code width.

use crate::quant::panels::form::{FORMS, code_mask};
use crate::simd::dot::{add_halves, dot_byte_pairs, dot_bytes, dot_halves};
use crate::simd::*;
use std::hint::black_box;

/// How the kernels hold codes and their running sums.
#[derive(Clone, Copy, PartialEq)]
pub enum Lanes {
    /// Bytes, summed in 32 bits by one relaxed instruction.
    Bytes,
    /// Bytes, summed in 16 bits, which is twice as fast where that instruction is really several.
    Pairs,
    /// 16-bit codes, summed in 32 bits. It needs nothing relaxed.
    Wide,
}

pub const BYTES: u8 = Lanes::Bytes as u8;
pub const PAIRS: u8 = Lanes::Pairs as u8;
pub const WIDE: u8 = Lanes::Wide as u8;

impl Lanes {
    /// The lanes that a kernel's constant parameter stands for.
    pub const fn of(parameter: u8) -> Self {
        [Self::Bytes, Self::Pairs, Self::Wide][parameter as usize]
    }

    /// The words that a step's four codes fill. Wide ones go even codes first, then odd ones.
    #[inline(always)]
    pub const fn words(self) -> usize {
        if matches!(self, Self::Wide) { 2 } else { 1 }
    }

    /// Adds the products of one word of activations, the same in every lane, with one word of each of four rows.
    #[inline(always)]
    pub fn add(self, sums: I32, activations: U32, codes: U32) -> I32 {
        match self {
            Self::Bytes => dot_bytes(activations.bitcast(), codes.bitcast(), sums),
            Self::Pairs => (sums.bitcast::<I16>()
                + dot_byte_pairs(activations.bitcast(), codes.bitcast()))
            .bitcast(),
            Self::Wide => sums + dot_halves(activations.bitcast(), codes.bitcast()),
        }
    }

    #[inline(always)]
    pub fn total(self, sums: I32) -> F32 {
        if matches!(self, Self::Pairs) {
            add_halves(sums.bitcast())
        } else {
            sums
        }
        .to_float()
    }
}

/// What is added to twice an e2m1 value to make it a code that is not negative.
pub const MINIFLOAT_BIAS: u8 = 12;

/// Turns a step's raw bits into operands. Its vectors are hidden from the compiler, as V8 would rebuild a constant
/// at each use.
pub struct Isolator<const FORM: usize, const LANES: u8> {
    mask: U32,
    /// For a minifloat: the mask of its bits, and the code of each value.
    lookup: Option<(U8, U8)>,
}

impl<const FORM: usize, const LANES: u8> Isolator<FORM, LANES> {
    /// A byte that has been looked up has no stray bits.
    const BITS: usize = if FORMS[FORM].minifloat {
        8
    } else {
        FORMS[FORM].bits
    };

    #[inline(always)]
    pub fn load() -> Self {
        let ones = if LANES == WIDE {
            0x0001_0001
        } else {
            0x0101_0101
        };
        let lookup = if const { FORMS[FORM].minifloat } {
            const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
            Some((
                black_box(splat(15u8)),
                black_box(load(&DOUBLED).to_bytes() + MINIFLOAT_BIAS),
            ))
        } else {
            None
        };
        Self {
            mask: black_box(splat(ones * u32::from(code_mask(Self::BITS)))),
            lookup,
        }
    }

    /// One word of a step's codes, without the stray bits.
    #[inline(always)]
    pub fn word(&self, mut step: U32, word: u32) -> U32 {
        if let Some((nibble, codes)) = self.lookup {
            step = codes.swizzle_dyn(step.to_bytes() & nibble).bitcast();
        }
        match (LANES, word, Self::BITS) {
            (WIDE, 1, 8) => (step.bitcast::<U16>() >> 8).bitcast(),
            (WIDE, ..) => (step >> (8 * word)) & self.mask,
            (_, _, 8) => step,
            _ => step & self.mask,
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
