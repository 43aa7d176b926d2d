//! Constants that are loaded from memory. V8 rebuilds a `v128.const` from integer registers at every use, which costs
//! more than the arithmetic that uses it.

use super::*;

/// One value in every lane.
#[repr(align(16))]
pub struct Splat(u128);

impl Splat {
    pub const fn of_bits<T>(bits: u64) -> Self {
        let lane_mask = u128::MAX >> (128 - 8 * size_of::<T>());
        Self((bits as u128 & lane_mask) * (u128::MAX / lane_mask))
    }

    pub const fn of_float<T>(value: f64) -> Self {
        Self::of_bits::<T>(if size_of::<T>() == 4 { (value as f32).to_bits() as u64 } else { value.to_bits() })
    }

    #[inline(always)]
    pub fn load<T: Lane>(&self) -> V<T> {
        // SAFETY: the value is 16 aligned bytes. The read is volatile only to keep LLVM from folding it.
        unsafe { load_volatile((&raw const self.0).cast::<T>()) }
    }
}

/// A vector constant with lanes of type `$T`: `constant!(T, 0.5)` for floats, or from a bit pattern
/// `constant!(T, bits 0x7f80_0000)`.
macro_rules! constant {
    ($T:ty, bits $bits:expr) => {
        const { &$crate::simd::Splat::of_bits::<$T>($bits) }.load::<$T>()
    };
    ($T:ty, $value:expr) => {
        const { &$crate::simd::Splat::of_float::<$T>($value) }.load::<$T>()
    };
}

pub(crate) use constant;
