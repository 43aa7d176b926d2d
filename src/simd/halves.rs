//! float16 and bfloat16 to and from float32, eight at a time. Rounding is to nearest, ties to even.

use super::*;

const fn two_to(power: i64) -> f64 {
    f64::from_bits(((1023 + power) as u64) << 52)
}

#[inline(always)]
pub fn widen_bf16(bits: U16) -> (F32, F32) {
    let (low, high) = splat(0u16).interleave(bits);
    (low.bitcast(), high.bitcast())
}

#[inline(always)]
pub fn widen_f16(bits: U16) -> (F32, F32) {
    let sign = bits & constant!(u16, bits 0x8000);
    // Move the exponent and mantissa to float32's places, with the exponent's top three bits set. float16's largest
    // exponent then becomes float32's, so infinities and NaN survive the scaling below.
    let (low, high) = (bits << 13).interleave((bits ^ sign) >> 3 | constant!(u16, bits 0x7000));
    let (scale, double_scale) = (constant!(f32, two_to(-112)), constant!(f32, two_to(-111)));
    let leading_one = constant!(f32, -two_to(-14));
    #[inline(always)]
    fn finish(moved: F32, sign: F32, scale: F32, double_scale: F32, leading_one: F32) -> F32 {
        // A subnormal was read with a leading one that it lacks. The second value takes that off, and is the smaller
        // only for subnormals.
        F32::from_bits((moved * scale).quick_min(moved.mul_add(double_scale, leading_one)).to_bits() | sign.to_bits())
    }
    let signs = widen_bf16(sign);
    (
        finish(low.bitcast(), signs.0, scale, double_scale, leading_one),
        finish(high.bitcast(), signs.1, scale, double_scale, leading_one),
    )
}

#[inline(always)]
pub fn narrow_bf16(low: F32, high: F32) -> U16 {
    let (one, half_less_one) = (constant!(i32, bits 1), constant!(i32, bits 0x7fff));
    #[inline(always)]
    fn round(x: F32, one: I32, half_less_one: I32) -> I32 {
        let bits: I32 = x.bitcast();
        // A NaN is given all ones, so that rounding cannot turn it into an infinity.
        (bits + half_less_one + ((bits >> 16) & one)) >> 16 | x.simd_ne(x).to_vector()
    }
    round(low, one, half_less_one).saturating_narrow(round(high, one, half_less_one)).bitcast()
}

#[inline(always)]
pub fn narrow_f16(low: F32, high: F32) -> U16 {
    let (exponent_bits, least_normal) = (constant!(u32, bits 0x7f80_0000), constant!(f32, two_to(-14)));
    let (spacing, bias) = (constant!(f32, two_to(13)), constant!(i32, bits(127 - 14 + 13) << 10));
    #[inline(always)]
    fn round(x: F32, exponent_bits: U32, least_normal: F32, spacing: F32, bias: I32) -> I32 {
        // Adding a power of two 2^13 times as large makes the hardware round to float16's precision.
        let exponent = F32::from_bits(x.to_bits() & exponent_bits).quick_max(least_normal);
        let sum: I16 = exponent.mul_add(spacing, x.abs()).bitcast();
        // The sum's upper 16 bits are its exponent shifted left by 7, and its lower 16 the mantissa. The dot product
        // joins them.
        dot::dot_halves(sum, constant!(i32, bits 8 << 16 | 1).bitcast()) - bias
    }
    let magnitudes = round(low, exponent_bits, least_normal, spacing, bias)
        .saturating_narrow(round(high, exponent_bits, least_normal, spacing, bias))
        .min(constant!(i16, bits 0x7c00));
    // A NaN is given all ones. Narrowing with saturation keeps the sign, which is how the sign bits are moved.
    let nans = low.simd_ne(low).to_vector().saturating_narrow(high.simd_ne(high).to_vector());
    let signs = low.bitcast::<I32>().saturating_narrow(high.bitcast());
    (magnitudes | nans | signs & constant!(i16, bits 0x8000)).bitcast()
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
            assert!(same(widen_f16(splat(bits)).0[0], f16::from_bits(bits).to_f32()), "{bits:x}");
            assert!(same(widen_bf16(splat(bits)).1[3], bf16::from_bits(bits).to_f32()), "{bits:x}");
        }
    }

    #[test]
    fn floats_around_every_tie_round_as_the_half_crate_does() {
        for bits in (0..=u32::MAX).step_by(1 << 12).flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]) {
            let value = f32::from_bits(bits);
            let x = splat(value);
            assert!(same(f16::from_bits(narrow_f16(x, x)[0]).to_f32(), f16::from_f32(value).to_f32()), "{bits:x}");
            assert!(same(bf16::from_bits(narrow_bf16(x, x)[7]).to_f32(), bf16::from_f32(value).to_f32()), "{bits:x}");
        }
    }
}
