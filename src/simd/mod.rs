//! 128-bit vectors: the `fearless_simd` crate fixed to wasm's SIMD (plain Rust on the host), and the few instructions
//! that it lacks.
//!
//! `use crate::simd::*` brings the types and their methods. On relaxed builds the crate's `max`, `min` and `to_int`
//! are relaxed: what they give for NaN (and `to_int` out of range) depends on the engine, and `mul_add` may fuse.

mod constant;
pub mod dot;
mod floats;
pub mod halves;
mod masks;
pub mod math;
mod order;
mod partial;
mod transpose;
mod volatile;
mod widened;

pub use constant::Splat;
pub(crate) use constant::constant;
pub use fearless_simd::prelude::*;
pub use floats::{FloatLane, FloatVector, words_as_floats};
pub use masks::{pack_masks, pick_bytes, spread_mask};
pub use order::{larger, less, smaller};
pub use partial::store_part;
pub use transpose::transpose;
pub use volatile::{load_volatile, store_volatile};
pub use widened::Widen;

use bytemuck::Pod;

/// `fearless_simd`'s proof that an instruction set is available, which its constructors ask for.
#[cfg(target_arch = "wasm32")]
pub type Token = fearless_simd::WasmSimd128;
#[cfg(target_arch = "wasm32")]
pub const TOKEN: Token = Token::assume_supported();
#[cfg(not(target_arch = "wasm32"))]
pub type Token = fearless_simd::Fallback;
#[cfg(not(target_arch = "wasm32"))]
pub const TOKEN: Token = Token::new();

/// A number type that fills a vector.
pub trait Lane: SimdElement + Pod + Send + Sync {
    type Vector: SimdBase<Token, Element = Self, ByteVector = U8, Mask: SimdMask<Token, Ints: SimdBase<Token, ByteVector = U8>>>;
    const LANES: usize = 16 / size_of::<Self>();
}

/// The vector of `T`.
pub type V<T> = <T as Lane>::Vector;
/// The result of comparing two vectors of `T`.
pub type Mask<T> = <V<T> as SimdBase<Token>>::Mask;

pub trait IntLane: Lane<Vector: SimdInt<Token>> + fearless_simd::SimdIntElement + num_traits::PrimInt {}
impl<T: Lane<Vector: SimdInt<Token>> + fearless_simd::SimdIntElement + num_traits::PrimInt> IntLane for T {}

macro_rules! vectors {
    ($($alias:ident = $vector:ident of $lane:ty;)*) => {$(
        pub type $alias = fearless_simd::$vector<Token>;
        impl Lane for $lane {
            type Vector = $alias;
        }
    )*};
}

vectors! {
    I8 = i8x16 of i8;
    I16 = i16x8 of i16;
    I32 = i32x4 of i32;
    I64 = i64x2 of i64;
    U8 = u8x16 of u8;
    U16 = u16x8 of u16;
    U32 = u32x4 of u32;
    U64 = u64x2 of u64;
    F32 = f32x4 of f32;
    F64 = f64x2 of f64;
}

#[inline(always)]
pub fn splat<T: Lane>(value: T) -> V<T> {
    V::<T>::splat(TOKEN, value)
}

/// The vector at the start of `values`.
#[inline(always)]
pub fn load<T: Lane>(values: &[T]) -> V<T> {
    V::<T>::from_slice(TOKEN, &values[..T::LANES])
}

/// Writes a vector to the start of `values`.
#[inline(always)]
pub fn store<T: Lane>(values: &mut [T], vector: V<T>) {
    vector.store_slice(&mut values[..T::LANES]);
}

/// # Safety
/// 16 bytes at `address` must be readable. They need no alignment.
#[inline(always)]
pub unsafe fn load_at<T: Lane>(address: *const T) -> V<T> {
    crate::checked::access(address, 16);
    U8::load_array_ref(TOKEN, unsafe { &*address.cast() }).bitcast()
}

/// # Safety
/// 16 bytes at `address` must be writable. They need no alignment.
#[inline(always)]
pub unsafe fn store_at<T: Lane>(address: *mut T, vector: V<T>) {
    crate::checked::access(address, 16);
    vector.to_bytes().store_slice(unsafe { std::slice::from_raw_parts_mut(address.cast(), 16) });
}
