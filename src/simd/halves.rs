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
    // The largest exponent lands on float32's largest, so infinities and NaN survive the scaling.
    let (low, high) = (bits << 13).interleave((bits ^ sign) >> 3 | constant!(u16, bits 0x7000));
    let (scale, least_normal) = (constant!(f32, two_to(-112)), constant!(f32, two_to(-14)));
    macro_rules! finish {
        ($moved:expr, $sign:expr) => {{
            let normal = $moved.bitcast::<F32>() * scale;
            // A subnormal was given a leading one that it lacks; only then is the second the smaller.
            F32::from_bits(normal.quick_min(normal + normal - least_normal).to_bits() | $sign.to_bits())
        }};
    }
    let signs = widen_bf16(sign);
    (finish!(low, signs.0), finish!(high, signs.1))
}

#[inline(always)]
pub fn narrow_bf16(low: F32, high: F32) -> U16 {
    let (one, half_less_one) = (constant!(i32, bits 1), constant!(i32, bits 0x7fff));
    macro_rules! round {
        ($x:expr) => {{
            let bits: I32 = $x.bitcast();
            // All ones is a NaN.
            (bits + half_less_one + ((bits >> 16) & one)) >> 16 | $x.simd_ne($x).to_vector()
        }};
    }
    round!(low).saturating_narrow(round!(high)).bitcast()
}

#[inline(always)]
pub fn narrow_f16(low: F32, high: F32) -> U16 {
    let (overflow, least_normal) = (constant!(f32, two_to(16)), constant!(f32, two_to(-14)));
    let (exponent_bits, spacing) = (constant!(u32, bits 0x7f80_0000), constant!(f32, two_to(13)));
    let (mantissa_bits, bias) = (constant!(i32, bits 0xfff), constant!(i32, bits(127 - 14 + 13) << 10));
    macro_rules! round {
        ($x:expr) => {{
            let magnitude = $x.abs().quick_min(overflow);
            // Adding a power of two 2^13 times as large makes the hardware round to float16's precision.
            let exponent = F32::from_bits(magnitude.to_bits() & exponent_bits).quick_max(least_normal);
            let sum: I32 = exponent.mul_add(spacing, magnitude).bitcast();
            // All ones is a NaN.
            ((sum >> 13) - bias + (sum & mantissa_bits)) | $x.simd_ne($x).to_vector()
        }};
    }
    // Saturation keeps the sign of any bit pattern.
    let signs: U16 = low.bitcast::<I32>().saturating_narrow(high.bitcast()).bitcast();
    round!(low).saturating_narrow(round!(high)).bitcast::<U16>() | signs & constant!(u16, bits 0x8000)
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
