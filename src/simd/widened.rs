//! Loads of half a vector that widen each lane on the way, in one instruction.

use super::*;

pub trait Widen: Lane {
    /// The signed integer of twice the width.
    type Wide: Lane;

    /// # Safety
    /// 8 bytes at `address` must be readable. They need no alignment.
    unsafe fn load_widened(address: *const Self) -> V<Self::Wide>;
}

macro_rules! narrow {
    ($($narrow:ty => $wide:ty, $intrinsic:ident;)*) => {$(
        impl Widen for $narrow {
            type Wide = $wide;

            #[inline(always)]
            unsafe fn load_widened(address: *const Self) -> V<$wide> {
                crate::checked::access(address, 8);
                #[cfg(target_arch = "wasm32")]
                return unsafe { core::arch::wasm32::$intrinsic(address) }.simd_into(TOKEN);
                #[cfg(not(target_arch = "wasm32"))]
                return V::<$wide>::from_fn(TOKEN, |lane| unsafe { address.add(lane).read_unaligned() }.into());
            }
        }
    )*};
}

narrow! {
    i8 => i16, i16x8_load_extend_i8x8;
    u8 => i16, i16x8_load_extend_u8x8;
    i16 => i32, i32x4_load_extend_i16x4;
    u16 => i32, i32x4_load_extend_u16x4;
    i32 => i64, i64x2_load_extend_i32x2;
    u32 => i64, i64x2_load_extend_u32x2;
}
