//! float16 and bfloat16 to and from float32, eight at a time. Rounding is to nearest, ties to even.

use super::*;

const SIGN: u32 = 0x8000_0000;
const EXPONENT: u32 = 0x7f80_0000;

const fn two_to(power: i32) -> f32 {
    f32::from_bits(((127 + power) as u32) << 23)
}

#[inline(always)]
pub fn widen_bf16(bits: U16) -> (F32, F32) {
    let (low, high) = splat(0u16).interleave(bits);
    (low.bitcast(), high.bitcast())
}

#[inline(always)]
pub fn widen_f16(bits: U16) -> (F32, F32) {
    #[inline(always)]
    fn widen(top: F32) -> F32 {
        let top = top.to_bits();
        // The largest exponent lands on float32's largest, so infinities and NaN survive the scaling.
        let normal = F32::from_bits(((top & !SIGN) >> 3) | 0x7000_0000) * two_to(-112);
        // A subnormal was given a leading one that it lacks; only then is this the smaller of the two.
        let subnormal = normal + normal - two_to(-14);
        F32::from_bits(normal.quick_min(subnormal).to_bits() | (top & SIGN))
    }
    let (low, high) = widen_bf16(bits);
    (widen(low), widen(high))
}

#[inline(always)]
pub fn narrow_bf16(low: F32, high: F32) -> U16 {
    #[inline(always)]
    fn round(x: F32) -> I32 {
        let bits: I32 = x.bitcast();
        x.simd_eq(x)
            .select((bits + 0x7fff + ((bits >> 16) & 1)) >> 16, splat(0x7fc0i32))
    }
    round(low).saturating_narrow(round(high)).bitcast()
}

#[inline(always)]
pub fn narrow_f16(low: F32, high: F32) -> U16 {
    #[inline(always)]
    fn round(x: F32) -> I32 {
        let magnitude = x.abs().quick_min(splat(two_to(16)));
        // Adding a power of two 2^13 times as large makes the hardware round to float16's precision.
        let exponent = F32::from_bits(magnitude.to_bits() & EXPONENT).quick_max(splat(two_to(-14)));
        let sum: I32 = (magnitude + exponent * two_to(13)).bitcast();
        let bits = (sum >> 13) - ((127 - 14 + 13) << 10) + (sum & 0xfff);
        let sign = (x.bitcast::<I32>() >> 16) & -0x8000;
        x.simd_eq(x).select(bits | sign, splat(0x7e00i32))
    }
    round(low).saturating_narrow(round(high)).bitcast()
}

#[cfg(test)]
mod tests {
    use super::*;
    use half::{bf16, f16};

    fn same(a: f32, b: f32) -> bool {
        a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
    }

    #[test]
    fn every_half_widens_as_the_half_crate_does() {
        for bits in 0..=u16::MAX {
            assert!(
                same(widen_f16(splat(bits)).0[0], f16::from_bits(bits).to_f32()),
                "{bits:x}"
            );
            assert!(
                same(widen_bf16(splat(bits)).1[3], bf16::from_bits(bits).to_f32()),
                "{bits:x}"
            );
        }
    }

    #[test]
    fn floats_around_every_tie_round_as_the_half_crate_does() {
        for bits in (0..=u32::MAX)
            .step_by(1 << 12)
            .flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1])
        {
            let value = f32::from_bits(bits);
            let x = splat(value);
            assert!(
                same(
                    f16::from_bits(narrow_f16(x, x)[0]).to_f32(),
                    f16::from_f32(value).to_f32()
                ),
                "{bits:x}"
            );
            assert!(
                same(
                    bf16::from_bits(narrow_bf16(x, x)[7]).to_f32(),
                    bf16::from_f32(value).to_f32()
                ),
                "{bits:x}"
            );
        }
    }
}
