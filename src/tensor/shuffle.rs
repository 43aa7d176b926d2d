//! Copies that reorder the bytes of a few vectors: reversing, taking every second to fourth element, and interleaving.
//! They work on bytes, so one loop serves every element width.
#![expect(unsafe_code)]

use crate::simd::*;
use seq_macro::seq;

/// The most vectors that one result is picked from.
pub const MAX_SOURCES: usize = 4;

/// How to make one vector from `sources` others.
pub struct Shuffle {
    sources: usize,
    /// Where each source lies, in bytes.
    offsets: [isize; MAX_SOURCES],
    /// The byte that each position takes from each source, or all ones.
    picks: [U8; MAX_SOURCES],
}

const fn positions(element_of: [usize; 16], width: usize) -> [u8; 16] {
    let (mut bytes, mut byte) = ([0; 16], 0);
    while byte < 16 {
        bytes[byte] = (element_of[byte / width] * width + byte % width) as u8;
        byte += 1;
    }
    bytes
}

/// Indexed by `[log2(width)][streams - 2][output vector]`: for each byte of that output, its place among the streams'
/// vectors.
static INTERLEAVED: [[[[u8; 16]; MAX_SOURCES]; MAX_SOURCES - 1]; 3] = {
    let mut table = [[[[0; 16]; MAX_SOURCES]; MAX_SOURCES - 1]; 3];
    let mut entry = 0;
    while entry < 3 * (MAX_SOURCES - 1) * MAX_SOURCES {
        let (shift, streams, vector) = (entry / 12, entry / 4 % 3 + 2, entry % 4);
        let (lanes, mut elements, mut lane) = (16 >> shift, [0; 16], 0);
        while lane < lanes && vector < streams {
            let place = vector * lanes + lane;
            elements[lane] = place % streams * lanes + place / streams;
            lane += 1;
        }
        table[shift][streams - 2][vector] = positions(elements, 1 << shift);
        entry += 1;
    }
    table
};

impl Shuffle {
    /// Picks the byte at `places[i]` for position `i`, where source `n` holds the places from `start(n)` on.
    #[inline(always)]
    fn new(sources: usize, places: U8, start: impl Fn(usize) -> usize, offset: impl Fn(usize) -> isize) -> Self {
        let mut shuffle = Self { sources, offsets: [0; MAX_SOURCES], picks: [places; MAX_SOURCES] };
        for source in 0..sources {
            let within = places - splat(start(source) as u8);
            shuffle.picks[source] = within | within.simd_gt(15).to_vector().to_bytes();
            shuffle.offsets[source] = offset(source);
        }
        shuffle
    }

    /// A vector of elements `step` apart, unless moving them one by one is as quick. It reads nothing beyond them.
    pub fn strided(width: usize, step: isize) -> Option<Self> {
        let reach = step.unsigned_abs().min(64) * (16 - width);
        let sources = (reach + width).div_ceil(16);
        if step == 0 || sources > MAX_SOURCES || sources * width >= 16 {
            return None;
        }
        let lowest = if step < 0 { reach } else { 0 };
        let (bytes, within_element) = (load(&const { positions([0; 16], 16) }), splat(width as u8 - 1));
        let places = (bytes & !within_element) * splat(step as u8) + (bytes & within_element) + splat(lowest as u8);
        let start = |source: usize| (16 * source).min(reach + width - 16);
        Some(Self::new(sources, places, start, |source| start(source) as isize - lowest as isize))
    }

    /// Output number `vector` of interleaving a vector each of `streams` that lie `spacing` bytes apart.
    pub fn interleaved(width: usize, streams: usize, spacing: isize, vector: usize) -> Self {
        let places = load(&INTERLEAVED[width.trailing_zeros() as usize][streams - 2][vector]);
        Self::new(streams, places, |stream| 16 * stream, |stream| stream as isize * spacing)
    }

    /// Makes a vector for each 16 of `bytes`, which are at least 16. The two pointers move by their steps for each
    /// byte, and the last vector overlaps the one before it.
    ///
    /// # Safety
    /// All the sources must be readable and all the targets writable.
    pub unsafe fn run(&self, source: *const u8, source_step: isize, target: *mut u8, target_step: isize, bytes: usize) {
        let each = [Self::each::<1>, Self::each::<2>, Self::each::<3>, Self::each::<4>][self.sources - 1];
        unsafe { each(self, source, source_step, target, target_step, bytes as isize) };
    }

    unsafe fn each<const SOURCES: usize>(
        &self,
        mut source: *const u8,
        source_step: isize,
        mut target: *mut u8,
        target_step: isize,
        bytes: isize,
    ) {
        let Self { offsets, picks, .. } = *self;
        let last_source = source.wrapping_offset((bytes - 16) * source_step);
        let last_target = target.wrapping_offset((bytes - 16) * target_step);
        while target < last_target {
            unsafe { store_at(target, shuffled::<SOURCES>(source, &offsets, &picks)) };
            (source, target) = (source.wrapping_offset(16 * source_step), target.wrapping_offset(16 * target_step));
        }
        unsafe { store_at(last_target, shuffled::<SOURCES>(last_source, &offsets, &picks)) };
    }
}

/// One vector of the target, picked from the first `SOURCES` of the vectors at `offsets` from `source`.
///
/// # Safety
/// Those vectors must be readable.
#[inline(always)]
unsafe fn shuffled<const SOURCES: usize>(
    source: *const u8,
    offsets: &[isize; MAX_SOURCES],
    picks: &[U8; MAX_SOURCES],
) -> U8 {
    let mut vector = splat(0u8);
    seq!(N in 0..4 {
        if const { SOURCES > N } {
            vector |= pick_bytes(unsafe { load_at(source.offset(offsets[N])) }, picks[N]);
        }
    });
    vector
}
