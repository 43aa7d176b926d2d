//! Stable sorting and selection of keys. An entry holds a key above the position that it came from.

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

/// Sorts by key, stably. `spare` is at least as long.
pub fn sort(entries: &mut [u64], spare: &mut [u64]) {
    let spare = &mut spare[..entries.len()];
    if entries.len() <= FEW {
        by_rank(entries, spare)
    } else {
        by_digits(entries, spare)
    }
}

/// An entry's place is the number of smaller keys plus the number of equal ones before it.
fn by_rank(entries: &mut [u64], spare: &mut [u64]) {
    let count = entries.len();
    // Lanes past `count` hold stale numbers, whose ranks nothing reads.
    let mut room = crate::tensor::Scratch::uninit();
    let (keys, room) = room.take::<i32>(3 * FEW).split_at_mut(FEW);
    let (ranks, taken) = room.split_at_mut(FEW);
    for ((key, copy), &entry) in keys.iter_mut().zip(spare.iter_mut()).zip(entries.iter()) {
        (*key, *copy) = (key_of(entry) as i32 ^ i32::MIN, entry);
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
    for (&entry, &rank) in spare.iter().zip(ranks.iter()) {
        let equals = &mut taken[rank as usize];
        entries[(rank + *equals) as usize] = entry;
        *equals += 1;
    }
}

/// A radix sort from the lowest byte up, which skips the bytes that all keys share.
fn by_digits(entries: &mut [u64], spare: &mut [u64]) {
    let (first, last) = (splat(entries[0]), load(&entries[entries.len() - 2..]));
    let differences = entries
        .as_chunks::<2>()
        .0
        .iter()
        .fold(last ^ first, |bits, pair| bits | (load(pair) ^ first));
    let varying = differences[0] | differences[1];
    let (mut from, mut to, mut in_spare) = (entries, spare, false);
    for byte in (4..8).filter(|byte| (varying >> (8 * byte)) as u8 != 0) {
        distribute(from, to, byte);
        (from, to, in_spare) = (to, from, !in_spare);
    }
    if in_spare {
        to.copy_from_slice(from);
    }
}

#[inline(never)]
fn distribute(from: &[u64], to: &mut [u64], byte: usize) {
    assert!(from.len() == to.len() && byte < 8);
    let digit = |entry: &u64| usize::from(bytemuck::bytes_of(entry)[byte]);
    let mut places = [0u32; 256];
    for entry in from {
        places[digit(entry)] += 1;
    }
    let mut before = splat(0u32);
    for vector in places.as_chunks_mut::<4>().0 {
        let counts = load(vector);
        let pairs = counts + splat(0u32).slide::<3>(counts);
        let running = pairs + splat(0u32).slide::<2>(pairs);
        store(vector, before + running - counts);
        before += splat(running[3]);
    }
    for entry in from {
        let place = &mut places[digit(entry)];
        // SAFETY: the places count the entries, of which `to` has as many.
        unsafe { *to.get_unchecked_mut(*place as usize) = *entry };
        *place += 1;
    }
}

/// The number of groups that [`candidates`] deals the keys into, if selecting `k` of `len` beats sorting them.
pub fn groups_for(k: usize, len: usize) -> Option<usize> {
    (k <= len / 4)
        .then(|| (2 * k).next_multiple_of(16))
        .filter(|&groups| groups <= len / 2)
}

/// Writes entries, in order of position, among which are the `k` smallest keys, and counts them.
///
/// The `k`th smallest of the groups' minima bounds the answer, and few other keys lie below it.
/// `exact`: equal keys are equal elements, so only the first `k` at the bound matter.
pub fn candidates(
    keys: &[u32],
    k: usize,
    groups: usize,
    exact: bool,
    entries: &mut [u64],
    spare: &mut [u64],
) -> usize {
    let minima = &mut bytemuck::cast_slice_mut::<u64, u32>(spare)[..groups];
    minima.copy_from_slice(&keys[..groups]);
    for round in keys[groups..].chunks(groups) {
        for (least, keys) in minima
            .as_chunks_mut::<16>()
            .0
            .iter_mut()
            .zip(round.as_chunks::<16>().0)
        {
            seq_macro::seq!(AT in 0..4 {
                let smaller = load(&least[4 * AT..]).min(load(&keys[4 * AT..]));
                store(&mut least[4 * AT..], smaller);
            });
        }
    }
    for (slot, &least) in entries.iter_mut().zip(minima.iter()) {
        *slot = entry(least, 0);
    }
    sort(&mut entries[..groups], spare);
    let mut bound = key_of(entries[k - 1]);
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
