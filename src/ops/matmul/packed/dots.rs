//! The three ways to multiply codes, one of which suits each engine and code width.

use crate::quant::panels::form::code_mask;
use crate::simd::dot::{add_halves, dot_byte_pairs, dot_bytes, dot_halves};
use crate::simd::*;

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

    /// The mask for [`Lanes::isolate`]. It is hidden from the compiler, as V8 would rebuild a constant at each use.
    #[inline(always)]
    pub fn mask(self, bits: usize) -> U32 {
        let ones = if matches!(self, Self::Wide) {
            0x0001_0001
        } else {
            0x0101_0101
        };
        std::hint::black_box(splat(ones * u32::from(code_mask(bits))))
    }

    /// One word of a step's codes, without the stray bits.
    #[inline(always)]
    pub fn isolate(self, step: U32, word: usize, bits: usize, mask: U32) -> U32 {
        match (self, word, bits) {
            (Self::Wide, 1, 8) => (step.bitcast::<U16>() >> 8).bitcast(),
            (Self::Wide, ..) => (step >> (8 * word as u32)) & mask,
            (_, _, 8) => step,
            _ => step & mask,
        }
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

/// The four bytes at `address` in every lane.
///
/// # Safety
/// They must be readable.
#[inline(always)]
pub unsafe fn broadcast(address: *const u8) -> U32 {
    splat(unsafe { address.cast::<u32>().read_unaligned() })
}
