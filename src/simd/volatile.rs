//! Loads and stores that the compiler neither drops nor reorders.
//!
//! They name wasm's own vector type, because a volatile write of a wrapped one takes a detour through the stack.

use super::*;

/// # Safety
/// `address` must be aligned to 16 bytes, which must be readable.
#[inline(always)]
pub unsafe fn load_volatile<T: Lane>(address: *const T) -> V<T> {
    #[cfg(target_arch = "wasm32")]
    let bytes: U8 = unsafe { address.cast::<core::arch::wasm32::v128>().read_volatile() }.simd_into(TOKEN);
    #[cfg(not(target_arch = "wasm32"))]
    let bytes = unsafe { load_at(address.cast::<u8>()) };
    bytes.bitcast()
}

/// # Safety
/// `address` must be aligned to 16 bytes, which must be writable.
#[inline(always)]
pub unsafe fn store_volatile<T: Lane>(address: *mut T, vector: V<T>) {
    #[cfg(target_arch = "wasm32")]
    unsafe {
        address.cast::<core::arch::wasm32::v128>().write_volatile(vector.to_bytes().into())
    };
    #[cfg(not(target_arch = "wasm32"))]
    unsafe {
        store_at(address, vector)
    };
}
