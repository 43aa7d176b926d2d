//! Sorts short rows side by side, one in each lane, with a sorting network (Batcher's merge exchange). Each 32-bit word
//! has the leading bits of a key and then the key's position, so the sort is stable.
#![expect(unsafe_code)]

use crate::simd::*;
use crate::tensor::Scratch;
use crate::tensor::copy::{Grid, copy_grid};

/// The rows that are sorted at once.
pub const ROWS: usize = 8;
/// A longer row takes fewer steps in a radix sort.
pub const LONGEST_ROW: usize = 256;

/// One place of every row.
type SortWords = [u32; ROWS];

pub struct Sorted<'a> {
    words: &'a mut [SortWords],
    rows: usize,
    position_mask: u32,
    /// One bit for each row in which two words have the same leading bits of keys that may differ.
    tied_rows: u32,
}

#[inline(always)]
fn both(words: &SortWords) -> [U32; 2] {
    [load(words), load(&words[4..])]
}

#[inline(always)]
fn set(words: &mut SortWords, [low, high]: [U32; 2]) {
    store(words, low);
    store(&mut words[4..], high);
}

impl<'a> Sorted<'a> {
    /// Of up to [`ROWS`] rows of `len` keys. `exact`: equal keys are equal elements.
    #[inline(never)]
    pub fn new(keys: &[u32], len: usize, exact: bool, scratch: &'a mut Scratch) -> Self {
        let (words, rows) = (scratch.take::<SortWords>(len), keys.len() / len);
        if rows < ROWS {
            bytemuck::fill_zeroes(words);
        }
        let (from, to) = (Grid::dense(len).transposed(), Grid::dense(ROWS));
        copy_grid(4, bytemuck::cast_slice(keys), from, bytemuck::cast_slice_mut(words), to, len, rows);

        let (mut least, mut most) = (both(&words[0]), both(&words[0]));
        for [low, high] in words.iter().map(both) {
            (least, most) = ([least[0].min(low), least[1].min(high)], [most[0].max(low), most[1].max(high)]);
        }
        let spread = (most[0] - least[0]).max(most[1] - least[1]).reduce_max();
        let position_bits = len.next_power_of_two().ilog2();
        let lost_bits = position_bits.saturating_sub(spread.leading_zeros());
        // Multiplying moves each key to the top, where one mask makes space for the position.
        let (lift, kept) = (splat(1u32 << (position_bits - lost_bits)), splat(u32::MAX << position_bits));
        for (position, words) in (0u32..).zip(words.iter_mut()) {
            let [low, high] = both(words);
            set(words, [(((low - least[0]) * lift) & kept) | position, (((high - least[1]) * lift) & kept) | position]);
        }

        merge_exchange(words);

        let mut nearest = [splat(u32::MAX), splat(u32::MAX)];
        if lost_bits > 0 || !exact {
            for [first, second] in words.array_windows() {
                let (first, second) = (both(first), both(second));
                nearest = [nearest[0].min(first[0] ^ second[0]), nearest[1].min(first[1] ^ second[1])];
            }
        }
        let ties = |nearest: U32| (nearest & kept).simd_eq(0).to_bitmask() as u32;
        let tied_rows = (ties(nearest[0]) | ties(nearest[1]) << 4) & !(u32::MAX << rows);
        Self { words, rows, position_mask: !(u32::MAX << position_bits), tied_rows }
    }

    /// Orders words with equal leading bits by their elements' whole `key`, which is indexed over all rows. Returns a
    /// bit for each row in which that would take too long.
    #[inline(always)]
    pub fn break_ties(&mut self, key: &dyn Fn(usize) -> u64) -> u32 {
        let (mut tied_rows, mut unsettled) = (self.tied_rows, 0);
        while tied_rows != 0 {
            let row = tied_rows.trailing_zeros();
            unsettled |= u32::from(!self.insertion_sort(row as usize, key)) << row;
            tied_rows &= tied_rows - 1;
        }
        unsettled
    }

    #[inline(never)]
    fn insertion_sort(&mut self, row: usize, key: &dyn Fn(usize) -> u64) -> bool {
        let (mask, len, row, mut swaps) = (self.position_mask, self.words.len(), row % ROWS, 0);
        let key = |word: u32| key(row * len + (word & mask) as usize);
        for last in 1..len {
            for place in (0..last).rev() {
                let (first, second) = (self.words[place][row], self.words[place + 1][row]);
                if first ^ second > mask || key(first) <= key(second) {
                    break;
                }
                (self.words[place][row], self.words[place + 1][row], swaps) = (second, first, swaps + 1);
            }
            if swaps > len {
                return false;
            }
        }
        true
    }

    /// Writes `k` positions of each row, after the first `skip`, and, unless `values` is empty, their elements.
    #[inline(never)]
    pub fn write<const WIDTH: usize>(
        &self,
        skip: usize,
        k: usize,
        elements: &[u8],
        values: &mut [u8],
        indices: &mut [u64],
    ) {
        let (elements, values, len) =
            (elements.as_chunks::<WIDTH>().0, values.as_chunks_mut::<WIDTH>().0, self.words.len());
        let (mask, has_values) = (self.position_mask, !values.is_empty());
        assert!(skip + k <= len && self.rows * len <= elements.len() && self.rows * k <= indices.len());
        assert!(!has_values || self.rows * k <= values.len());
        let (mut elements, mut value, mut index) = (elements.as_ptr(), values.as_mut_ptr(), indices.as_mut_ptr());
        for row in 0..self.rows {
            let (mut word, end) = (self.words.as_flattened()[skip * ROWS + row..].as_ptr(), index.wrapping_add(k));
            while index != end {
                // SAFETY: the lengths were just checked, and every word holds a position in its row.
                unsafe {
                    let position = *word & mask;
                    *index = position.into();
                    if has_values {
                        *value = *elements.add(position as usize);
                    }
                }
                (word, value, index) = (word.wrapping_add(ROWS), value.wrapping_add(1), index.wrapping_add(1));
            }
            elements = elements.wrapping_add(len);
        }
    }
}

/// Knuth's Algorithm 5.2.2M, with places counted in bytes.
#[inline(never)]
fn merge_exchange(words: &mut [SortWords]) {
    let (start, len) = (words.as_mut_ptr(), size_of_val(words));
    let top = len.next_power_of_two() / 2;
    let mut bit = top;
    while bit >= size_of::<SortWords>() {
        // Each pass orders the pairs `distance` apart whose first place has `bit` as it is in `first`.
        let (mut first, mut distance, mut reach) = (0, bit, top);
        loop {
            let (mut place, end) = (0, len.saturating_sub(first + distance));
            let (lows, highs) = (start.wrapping_byte_add(first), start.wrapping_byte_add(first + distance));
            while place < end {
                // SAFETY: two different places before the end.
                let (low, high) = unsafe { (&mut *lows.byte_add(place), &mut *highs.byte_add(place)) };
                let ([a, b], [c, d]) = (both(low), both(high));
                set(low, [a.min(c), b.min(d)]);
                set(high, [a.max(c), b.max(d)]);
                place = ((place | bit) + size_of::<SortWords>()) & !bit;
            }
            if reach == bit {
                break;
            }
            (first, distance, reach) = (bit, reach - bit, reach / 2);
        }
        bit /= 2;
    }
}
