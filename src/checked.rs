//! The checks of a build with debug assertions. Other builds compile them away.
//!
//! New memory is filled with [`POISON`], so that reading it before writing it spoils the result. Every buffer has a
//! guard zone on each side. A shadow map says which bytes are off limits, and the unchecked vector loads and stores
//! consult it. Scalar accesses do not: a stray read gets poison, and a stray write is found when the buffer is freed.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub const ENABLED: bool = cfg!(debug_assertions);

/// NaN in every float dtype, -1 or the largest value in an integer one, and no valid bool.
pub const POISON: u8 = 0xff;

/// The bytes of a guard zone.
pub const GUARD: usize = if ENABLED { 256 } else { 0 };

/// The shadow map spans a 32-bit address space, so the host has poison and guard zones only.
const HAS_SHADOW: bool = ENABLED && usize::BITS == 32;

/// The bytes that one entry of the shadow map stands for. The entry counts how many of the last are off limits.
const GRANULE: usize = 16;
const PAGE: usize = 1 << 16;

/// A page of the map is made when a part of it is first put off limits.
static SHADOW: [OnceLock<Box<[AtomicU8]>>; 1 << 16] = [const { OnceLock::new() }; _];

fn entry(address: usize) -> Option<&'static AtomicU8> {
    SHADOW[address / PAGE].get().map(|page| &page[address % PAGE / GRANULE])
}

/// Puts `zone` off limits, except for the `allowed` part. Both start at a multiple of 16.
#[inline(always)]
pub fn restrict(zone: Range<usize>, allowed: Range<usize>) {
    if HAS_SHADOW {
        for granule in zone.step_by(GRANULE) {
            let usable = if granule < allowed.start { 0 } else { allowed.end.saturating_sub(granule) };
            if usable < GRANULE {
                SHADOW[granule / PAGE].get_or_init(|| (0..PAGE / GRANULE).map(|_| AtomicU8::new(0)).collect());
            }
            if let Some(entry) = entry(granule) {
                entry.store(GRANULE.saturating_sub(usable) as u8, Relaxed);
            }
        }
    }
}

/// Lifts every limit in `zone`, before its memory is freed.
#[inline(always)]
pub fn release(zone: Range<usize>) {
    restrict(zone, 0..usize::MAX);
}

/// Panics if an access of `bytes`, which are no more than a guard zone's, would leave its buffer.
#[inline(always)]
pub fn access<T>(address: *const T, bytes: usize) {
    #[inline(never)]
    fn check(first: usize, bytes: usize) {
        for address in [first, first + bytes - 1] {
            let usable = GRANULE - entry(address).map_or(0, |entry| usize::from(entry.load(Relaxed)));
            assert!(address % GRANULE < usable, "an access of {bytes} bytes at {first:#x} is outside its buffer");
        }
    }
    if HAS_SHADOW {
        check(address.addr(), bytes);
    }
}
