//! Converts between a mask of sixteen bytes, as bool tensors need, and the masks of sixteen wider lanes, which fill
//! `size_of::<T>()` vectors.

use super::*;

/// The lane masks for vector `part` of sixteen `T`s, from bytes that are all ones or all zeros.
#[inline(always)]
pub fn spread_mask<T: Lane>(bytes: U8, part: usize) -> Mask<T> {
    #[inline(always)]
    fn double<L: SimdBase<Token, ByteVector = U8>>(mask: U8, high: usize) -> U8 {
        let lanes: L = mask.bitcast();
        if high & 1 == 0 { lanes.zip_low(lanes) } else { lanes.zip_high(lanes) }.to_bytes()
    }
    let spread = match size_of::<T>() {
        1 => bytes,
        2 => double::<U8>(bytes, part),
        4 => double::<U16>(double::<U8>(bytes, part >> 1), part),
        _ => double::<U32>(double::<U16>(double::<U8>(bytes, part >> 2), part >> 1), part),
    };
    Mask::<T>::from_vector(spread.bitcast())
}

/// One byte of all ones or all zeros for each of sixteen `T`s, given the lane masks of each of their vectors.
#[inline(always)]
pub fn pack_masks<T: Lane>(mask_of: impl Fn(usize) -> Mask<T>) -> U8 {
    #[inline(always)]
    fn pack(low: U8, high: U8) -> U8 {
        // All ones stays all ones at any lane width, so one narrowing serves every step.
        low.bitcast::<I16>().saturating_narrow(high.bitcast()).bitcast()
    }
    macro_rules! packed {
        ($part:literal) => { mask_of($part).to_vector().to_bytes() };
        (($($low:tt)+) ($($high:tt)+)) => { pack(packed!($($low)+), packed!($($high)+)) };
    }
    match size_of::<T>() {
        1 => packed!(0),
        2 => packed!((0)(1)),
        4 => packed!(((0)(1))((2)(3))),
        _ => packed!((((0)(1))((2)(3)))(((4)(5))((6)(7)))),
    }
}

/// The byte at each index in `places`, or 0 for the index 255. The relaxed swizzle guarantees that too, in one
/// instruction fewer.
#[inline(always)]
pub fn pick_bytes(bytes: U8, places: U8) -> U8 {
    if cfg!(target_arch = "wasm32") { bytes.swizzle_dyn(places) } else { bytes.swizzle_dyn_precise(places) }
}
