//! Stable sorting and selection of keys. An *entry* is a `u64` with a key in its upper half and the key's position in
//! its lower half.

use crate::simd::*;

#[inline(always)]
pub fn entry(key: u32, position: usize) -> u64 {
    u64::from(key) << 32 | position as u64
}

#[inline(always)]
pub fn key_of(entry: u64) -> u32 {
    (entry >> 32) as u32
}

#[inline(always)]
pub fn position_of(entry: u64) -> usize {
    entry as u32 as usize
}

/// Up to here, comparing all pairs in vectors beats the fixed costs of a radix sort.
const FEW: usize = 96;

/// Sorts by key, stably, and gives the start of whichever slice holds the result. `spare` is at least as long.
pub fn sorted<'a>(entries: &'a mut [u64], spare: &'a mut [u64]) -> &'a mut [u64] {
    let spare = &mut spare[..entries.len()];
    if entries.len() > FEW {
        return by_digits(entries, spare);
    }
    by_rank(entries, spare);
    spare
}

pub fn sort(entries: &mut [u64], spare: &mut [u64]) {
    let len = entries.len();
    if sorted(entries, spare).as_ptr() != entries.as_ptr() {
        entries.copy_from_slice(&spare[..len]);
    }
}

/// The entries of all `keys`.
pub fn number(keys: &[u32], entries: &mut [u64]) {
    let (whole, rest) = keys.as_chunks::<4>();
    let (mut positions, step) = std::hint::black_box((load(&[0u32, 1, 2, 3]), splat(4u32)));
    for (keys, slots) in whole.iter().zip(entries.as_chunks_mut::<4>().0) {
        let (low, high) = positions.interleave(load(keys));
        store(slots, low.bitcast());
        store(&mut slots[2..], high.bitcast());
        positions += step;
    }
    for position in keys.len() - rest.len()..keys.len() {
        entries[position] = entry(keys[position], position);
    }
}

/// An entry's place is the number of smaller keys plus the number of equal ones before it.
fn by_rank(entries: &[u64], out: &mut [u64]) {
    let count = entries.len();
    // Lanes past `count` hold stale numbers, whose ranks nothing reads.
    let mut scratch = crate::tensor::Scratch::uninit();
    let (keys, scratch) = scratch.take::<i32>(3 * FEW).split_at_mut(FEW);
    let (ranks, taken) = scratch.split_at_mut(FEW);
    for (key, &entry) in keys.iter_mut().zip(entries) {
        *key = key_of(entry) as i32 ^ i32::MIN;
    }
    for start in (0..count).step_by(8) {
        let (low, high) = (load(&keys[start..]), load(&keys[start + 4..]));
        let (mut low_rank, mut high_rank) = (splat(0i32), splat(0i32));
        store(&mut taken[start..], low_rank);
        store(&mut taken[start + 4..], low_rank);
        for &other in &keys[..count] {
            low_rank -= low.simd_gt(other).to_vector();
            high_rank -= high.simd_gt(other).to_vector();
        }
        store(&mut ranks[start..], low_rank);
        store(&mut ranks[start + 4..], high_rank);
    }
    for (&entry, &rank) in entries.iter().zip(ranks.iter()) {
        let equals = &mut taken[rank as usize];
        out[(rank + *equals) as usize] = entry;
        *equals += 1;
    }
}

/// A radix sort of the keys less the least, from the lowest bit in which they differ to the highest.
fn by_digits<'a>(mut from: &'a mut [u64], mut to: &'a mut [u64]) -> &'a mut [u64] {
    let last: U32 = load(&from[from.len() - 2..]).bitcast();
    let first: U32 = splat(from[0]).bitcast();
    let (mut least, mut most, mut varying) = (last, last, last ^ first);
    for pair in from.as_chunks::<2>().0 {
        let pair: U32 = load(pair).bitcast();
        (least, most, varying) = (least.min(pair), most.max(pair), varying | (pair ^ first));
    }
    // Hidden, or the compiler would split these vectors into scalars inside the loop above.
    let [least, most, varying] = std::hint::black_box([least, most, varying]);
    let least = least[1].min(least[3]);
    let end = 32 - (most[1].max(most[3]) - least).leading_zeros();
    let mut shift = (varying[1] | varying[3]).trailing_zeros();
    let mut counts = [[0; 256]; 2];
    let [mut places, mut next] = counts.each_mut();
    for &entry in from.iter() {
        places[digit(key_of(entry) - least, shift)] += 1;
    }
    while shift < end {
        counts_to_places(places);
        if shift + 8 < end {
            next.fill(0);
            distribute::<true>(from, to, places, next, least, shift);
        } else {
            distribute::<false>(from, to, places, next, least, shift);
        }
        (from, to, places, next, shift) = (to, from, next, places, shift + 8);
    }
    from
}

#[inline(always)]
fn digit(key: u32, shift: u32) -> usize {
    (key.wrapping_shr(shift) as u8).into()
}

pub fn counts_to_places(places: &mut [u32; 256]) {
    let mut before = splat(0u32);
    for vector in places.as_chunks_mut::<4>().0 {
        let counts = load(vector);
        let pairs = counts + splat(0u32).slide::<3>(counts);
        let running = pairs + splat(0u32).slide::<2>(pairs);
        store(vector, before + running - counts);
        before += splat(running[3]);
    }
}

/// Moves entries to the places of their digits and, with `COUNT`, counts the next digits on the way.
#[inline(never)]
fn distribute<const COUNT: bool>(
    from: &[u64],
    to: &mut [u64],
    places: &mut [u32; 256],
    next: &mut [u32; 256],
    least: u32,
    shift: u32,
) {
    for &entry in from {
        let digits = (key_of(entry) - least) >> shift;
        let place = &mut places[digit(digits, 0)];
        to[*place as usize] = entry;
        *place += 1;
        if COUNT {
            next[digit(digits, 8)] += 1;
        }
    }
}

/// The number of groups that [`candidates`] deals the keys into, if selecting `k` of `len` beats sorting them.
pub fn groups_for(k: usize, len: usize) -> Option<usize> {
    (k <= len / 4).then(|| (2 * k).next_multiple_of(16)).filter(|&groups| groups <= len / 2)
}

/// Writes entries, in order of position, among which are the `k` smallest keys, and counts them.
///
/// The `k`th smallest of the groups' minima bounds the answer, and few other keys lie below it.
/// `exact`: equal keys are equal elements, so only the first `k` at the bound matter.
pub fn candidates(keys: &[u32], k: usize, groups: usize, exact: bool, entries: &mut [u64], spare: &mut [u64]) -> usize {
    let minima = &mut bytemuck::cast_slice_mut::<u64, u32>(spare)[..groups];
    minima.copy_from_slice(&keys[..groups]);
    for round in keys[groups..].chunks(groups) {
        for (least, keys) in minima.as_chunks_mut::<16>().0.iter_mut().zip(round.as_chunks::<16>().0) {
            seq_macro::seq!(AT in 0..4 {
                let smaller = load(&least[4 * AT..]).min(load(&keys[4 * AT..]));
                store(&mut least[4 * AT..], smaller);
            });
        }
    }
    for (slot, &least) in entries.iter_mut().zip(minima.iter()) {
        *slot = entry(least, 0);
    }
    let mut bound = key_of(sorted(&mut entries[..groups], spare)[k - 1]);
    let (mut count, mut ties_left) = (0, if exact { k } else { usize::MAX });
    let (whole, rest) = keys.as_chunks::<16>();
    for start in (0..keys.len()).step_by(16) {
        let mut within = whole.get(start / 16).map_or((1 << rest.len()) - 1, |keys| {
            let bound = splat(bound);
            let bytes = pack_masks::<u32>(
                #[inline(always)]
                |part| load(&keys[4 * part..]).simd_le(bound),
            );
            Mask::<u8>::from_vector(bytes.bitcast()).to_bitmask()
        });
        while within != 0 {
            let position = start + within.trailing_zeros() as usize;
            within &= within - 1;
            let key = keys[position];
            entries[count] = entry(key, position);
            count += usize::from(key <= bound);
            ties_left = ties_left.wrapping_sub(usize::from(key == bound));
            if ties_left == 0 {
                let Some(below) = bound.checked_sub(1) else {
                    return count;
                };
                (bound, ties_left) = (below, k);
            }
        }
    }
    count
}
