//! Codes of four bits that stand for sixteen unevenly spaced values.

use super::vectors::*;
use crate::simd::*;

pub struct Lookup {
    /// In rising order.
    pub values: [f32; 16],
    /// `planes[i]` holds byte `i` of every value, so that four byte shuffles look up sixteen floats.
    planes: [[u8; 16]; 4],
}

/// QLoRA's quantiles of the normal distribution.
#[rustfmt::skip]
pub static NF4: Lookup = Lookup::new([
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]);

/// The values of GGUF's `IQ4_NL` and `IQ4_XS`.
#[rustfmt::skip]
pub static IQ4: Lookup = Lookup::new([
    -127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0, 1.0, 13.0, 25.0, 38.0, 53.0, 69.0, 89.0, 113.0,
]);

impl Lookup {
    const fn new(values: [f32; 16]) -> Self {
        let (mut planes, mut index) = ([[0; 16]; 4], 0);
        while index < 64 {
            planes[index % 4][index / 4] = values[index / 4].to_le_bytes()[index % 4];
            index += 1;
        }
        Self { values, planes }
    }

    /// A function from sixteen codes to their values. It ignores the upper four bits of each code.
    #[inline(always)]
    pub(super) fn decoder(&self) -> impl Fn(U8) -> [F32; 4] {
        let (planes, nibble) = (four!(|i| load(&self.planes[i])), held(0xfu8));
        #[inline(always)]
        move |codes| {
            let bytes = four!(|i| planes[i].swizzle_dyn(codes & nibble));
            let (low, high) = (bytes[0].interleave(bytes[1]), bytes[2].interleave(bytes[3]));
            let (a, b) = low.0.bitcast::<U16>().interleave(high.0.bitcast::<U16>());
            let (c, d) = low.1.bitcast::<U16>().interleave(high.1.bitcast::<U16>());
            four!(|i| [a, b, c, d][i].bitcast())
        }
    }

    /// A function from sixteen floats to the codes of their nearest table entries. A tie goes to the lower entry.
    #[inline(always)]
    pub(super) fn encoder(&self) -> impl Fn([F32; 4]) -> I8 {
        let midpoints: [f32; 15] = std::array::from_fn(|index| (self.values[index] + self.values[index + 1]) / 2.0);
        #[inline(always)]
        move |values| {
            let mut codes = four!(|_i| splat(0i32));
            for &midpoint in &midpoints {
                codes = four!(|i| codes[i] - values[i].simd_gt(splat(midpoint)).to_vector());
            }
            narrow_to_bytes(codes)
        }
    }
}
