//! A radix selection: finds the few keys around some ranks, so that only those need sorting.

use super::entries::{counts_to_places, entry, key_of};
use crate::simd::*;
use std::ops::Range;

/// Sorting this many keys is quicker than narrowing them down.
const FEW: usize = 32;

/// Whether `count` keys are so many more than the `wanted` ones that [`around`] pays.
pub fn pays(count: usize, wanted: usize) -> bool {
    count > 2 * wanted + FEW
}

/// Writes entries, in order of position, that include those which a sort would put at `ranks`. Returns the range of
/// ranks that the written entries have.
pub fn around(keys: &[u32], ranks: Range<usize>, entries: &mut [u64], spare: &mut [u64]) -> Range<usize> {
    let (mut held, mut held_keys) = (0..keys.len(), keys);
    let spare: &mut [u32] = bytemuck::cast_slice_mut(spare);
    loop {
        let [least, most] = bounds(held_keys);
        let (shift, mut places) = (24u32.saturating_sub((most - least).leading_zeros()), [0; 256]);
        count_digits(held_keys, least, shift, &mut places);
        counts_to_places(&mut places);
        let digit_at = |rank: usize| places.partition_point(|&place| place as usize <= rank - held.start) as u32 - 1;
        let (low, high) = (digit_at(ranks.start), digit_at(ranks.end - 1));
        let last = (least + (high << shift)).saturating_add((1 << shift) - 1).min(most);
        let (count, before) = (collect(keys, least + (low << shift), last, entries), held.len());
        held.start += places[low as usize] as usize;
        held.end = held.start + count;
        // Stop if another round would gain little. It sees eight more bits only if the wanted ranks all have the same
        // digit.
        if shift == 0 || !pays(count, ranks.len()) || low < high && count > before / 2 {
            return held;
        }
        spare.iter_mut().zip(&entries[..count]).for_each(|(key, &entry)| *key = key_of(entry));
        held_keys = &spare[..count];
    }
}

/// The least and the largest of four or more keys.
#[inline(never)]
fn bounds(keys: &[u32]) -> [u32; 2] {
    let last = load(&keys[keys.len() - 4..]);
    let (mut least, mut most) = (last, last);
    for four in keys.as_chunks::<4>().0 {
        (least, most) = (least.min(load(four)), most.max(load(four)));
    }
    [least.reduce_min(), most.reduce_max()]
}

#[inline(never)]
fn count_digits(keys: &[u32], least: u32, shift: u32, counts: &mut [u32; 256]) {
    let (fours, rest) = keys.as_chunks::<4>();
    let mut count = |key: u32| counts[usize::from(((key - least) >> shift) as u8)] += 1;
    for four in fours {
        seq_macro::seq!(AT in 0..4 { count(four[AT]); });
    }
    rest.iter().for_each(|&key| count(key));
}

/// Writes the entries of the keys from `first` to `last`, and counts them.
#[inline(never)]
fn collect(keys: &[u32], first: u32, last: u32, entries: &mut [u64]) -> usize {
    let (firsts, widest, mut count) = (splat(first), splat(last - first), 0);
    for start in (0..keys.len()).step_by(16) {
        // The last sixteen overlap those before, whose bits are shifted out.
        let from = start.min(keys.len() - 16);
        let sixteen = &keys[from..][..16];
        let bytes = pack_masks::<u32>(
            #[inline(always)]
            |part| (load(&sixteen[4 * part..]) - firsts).simd_le(widest),
        );
        let mut within = Mask::<u8>::from_vector(bytes.bitcast()).to_bitmask() as u32 >> (start - from);
        while within != 0 {
            let position = start + within.trailing_zeros() as usize;
            entries[count] = entry(keys[position], position);
            (count, within) = (count + 1, within & (within - 1));
        }
    }
    count
}
