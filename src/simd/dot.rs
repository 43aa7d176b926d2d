//! Integer dot products, and a probe for how the engine implements the relaxed ones.
//!
//! Relaxed SIMD's products of bytes agree between engines only while the second operand is in 0..=127. Each engine is
//! consistent beyond that, so the kernels test what this one does and use all eight bits where they can.

use super::*;
#[cfg(target_arch = "wasm32")]
use core::arch::wasm32 as wasm;

/// How [`dot_bytes`] reads a byte of its second operand that is above 127.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ByteDot {
    /// This build has no relaxed instructions.
    Missing,
    /// As a negative number, like Arm's `sdot`.
    Signed,
    /// As a positive number, like x64's AVX-VNNI.
    Unsigned,
    /// Anything else. On x64 without VNNI the product takes several instructions, and pair sums saturate.
    Saturating,
}

/// Finds out by running one product, which takes a few instructions.
#[inline(always)]
pub fn probe_byte_dot() -> ByteDot {
    #[cfg(all(target_arch = "wasm32", not(target_feature = "relaxed-simd")))]
    return ByteDot::Missing;
    #[cfg(any(not(target_arch = "wasm32"), target_feature = "relaxed-simd"))]
    {
        #[cfg(not(target_arch = "wasm32"))]
        if emulated::ENGINE.get() == ByteDot::Missing {
            return ByteDot::Missing;
        }
        // Multiplies ±127 by 0xff and 0x80, four bytes to a lane. Signed, unsigned and saturating products all differ
        // on these.
        let operands = [[0x7f7f_7f7fu32, 0x8181_8181, 0x7f7f_7f7f, 0x8181_8181], [!0, !0, 0x8080_8080, 0x8080_8080]];
        let [first, second] = std::hint::black_box(&operands);
        let sums = dot_bytes(load(first).bitcast(), load(second).bitcast(), splat(0i32));
        let reads =
            |ones: i32, top: i32| sums.simd_eq(load(&[508 * ones, -508 * ones, 508 * top, -508 * top])).all_true();
        if reads(255, 128) {
            ByteDot::Unsigned
        } else if reads(-1, -128) {
            ByteDot::Signed
        } else {
            ByteDot::Saturating
        }
    }
}

/// Whether [`dot_byte_pairs`] is the fastest product of bytes, and reads its second operand as unsigned.
#[inline(never)]
pub fn has_unsigned_byte_pairs() -> bool {
    let reads_unsigned = || {
        let [first, second] = std::hint::black_box([splat(0x4040u16), splat(0xffffu16)]);
        dot_byte_pairs(first.bitcast(), second.bitcast()).simd_eq(splat(128 * 255i16)).all_true()
    };
    probe_byte_dot() == ByteDot::Saturating && reads_unsigned()
}

/// Adds to each lane of `sums` the products of its four bytes.
#[inline(always)]
pub fn dot_bytes(signed: I8, small: U8, sums: I32) -> I32 {
    #[cfg(target_feature = "relaxed-simd")]
    return wasm::i32x4_relaxed_dot_i8x16_i7x16_add(signed.into(), small.into(), sums.into()).simd_into(TOKEN);
    #[cfg(not(target_feature = "relaxed-simd"))]
    return I32::from_fn(TOKEN, |lane| {
        let pair = |index| emulated::pair(signed, small, 2 * lane + index);
        sums[lane].wrapping_add(pair(0) + pair(1))
    });
}

/// Multiplies bytes, and adds each adjacent pair of products into a 16-bit lane.
#[inline(always)]
pub fn dot_byte_pairs(signed: I8, small: U8) -> I16 {
    #[cfg(target_feature = "relaxed-simd")]
    return wasm::i16x8_relaxed_dot_i8x16_i7x16(signed.into(), small.into()).simd_into(TOKEN);
    #[cfg(not(target_feature = "relaxed-simd"))]
    return I16::from_fn(TOKEN, |lane| emulated::pair(signed, small, lane) as i16);
}

/// Multiplies 16-bit lanes, and adds each adjacent pair of products into a 32-bit lane.
#[inline(always)]
pub fn dot_halves(a: I16, b: I16) -> I32 {
    #[cfg(target_arch = "wasm32")]
    return wasm::i32x4_dot_i16x8(a.into(), b.into()).simd_into(TOKEN);
    #[cfg(not(target_arch = "wasm32"))]
    return I32::from_fn(TOKEN, |lane| {
        let product = |index: usize| i32::from(a[2 * lane + index]) * i32::from(b[2 * lane + index]);
        product(0).wrapping_add(product(1))
    });
}

/// Adds each adjacent pair of 16-bit lanes into a 32-bit lane.
#[inline(always)]
pub fn add_halves(halves: I16) -> I32 {
    #[cfg(target_arch = "wasm32")]
    return wasm::i32x4_extadd_pairwise_i16x8(halves.into()).simd_into(TOKEN);
    #[cfg(not(target_arch = "wasm32"))]
    return dot_halves(halves, splat(1i16));
}

/// The relaxed products in plain Rust. On the host, tests choose which engine they imitate.
#[cfg(not(target_feature = "relaxed-simd"))]
pub mod emulated {
    use super::*;

    thread_local! {
        pub static ENGINE: std::cell::Cell<ByteDot> = const { std::cell::Cell::new(ByteDot::Unsigned) };
    }

    pub(super) fn pair(signed: I8, small: U8, pair: usize) -> i32 {
        let engine = ENGINE.get();
        let read = |byte: u8| {
            if engine == ByteDot::Signed { i32::from(byte as i8) } else { i32::from(byte) }
        };
        let sum = (2 * pair..2 * pair + 2).map(|byte| i32::from(signed[byte]) * read(small[byte])).sum::<i32>();
        if engine == ByteDot::Saturating { sum.clamp(i16::MIN.into(), i16::MAX.into()) } else { sum }
    }
}
