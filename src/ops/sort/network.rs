//! Sorts short rows side by side, one in each lane, with Batcher's merge exchange.
//! A word holds the leading bits of a key above its position, so the sort is stable.

use crate::simd::*;
use crate::tensor::Scratch;
use crate::tensor::copy::{Grid, copy_grid};

/// The rows that are sorted at once.
pub const ROWS: usize = 8;
/// A longer row takes fewer steps in a radix sort.
pub const LONGEST_ROW: usize = 256;

/// One place of every row.
type Words = [u32; ROWS];

pub struct Sorted<'a> {
    words: &'a mut [Words],
    position_bits: u32,
    /// One bit for each row in which two words have the same leading bits of keys that may differ.
    doubtful: u32,
}

#[inline(always)]
fn both(words: &Words) -> [U32; 2] {
    [load(words), load(&words[4..])]
}

#[inline(always)]
fn set(words: &mut Words, [low, high]: [U32; 2]) {
    store(words, low);
    store(&mut words[4..], high);
}

impl<'a> Sorted<'a> {
    /// Of up to [`ROWS`] rows of `len` keys. `exact`: equal keys are equal elements.
    #[inline(never)]
    pub fn new(keys: &[u32], len: usize, exact: bool, room: &'a mut Scratch) -> Self {
        let (words, rows) = (room.take::<Words>(len), keys.len() / len);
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
        // Multiplying moves each key to the top, where one mask makes room for the position.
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
        Self { words, position_bits, doubtful: ties(nearest[0]) | ties(nearest[1]) << 4 }
    }

    /// Writes the first positions of a row, after settling its doubts by the whole `key` of each position.
    /// False if that would take too long.
    #[inline(always)]
    pub fn positions(&mut self, row: usize, key: &dyn Fn(usize) -> u64, out: &mut [u64]) -> bool {
        if self.doubtful >> row & 1 == 1 && !self.settle(row, key) {
            return false;
        }
        let mask = !(u32::MAX << self.position_bits);
        out.iter_mut().zip(self.words.iter()).for_each(|(out, words)| *out = (words[row % ROWS] & mask).into());
        true
    }

    /// An insertion sort of the words that tie.
    #[inline(never)]
    fn settle(&mut self, row: usize, key: &dyn Fn(usize) -> u64) -> bool {
        let (mask, mut swaps) = (!(u32::MAX << self.position_bits), 0);
        for last in 1..self.words.len() {
            for place in (0..last).rev() {
                let (first, second) = (self.words[place][row], self.words[place + 1][row]);
                if first ^ second > mask || key((first & mask) as usize) <= key((second & mask) as usize) {
                    break;
                }
                (self.words[place][row], self.words[place + 1][row], swaps) = (second, first, swaps + 1);
            }
            if swaps > self.words.len() {
                return false;
            }
        }
        true
    }
}

/// Knuth's Algorithm 5.2.2M, with places counted in bytes.
#[inline(never)]
fn merge_exchange(words: &mut [Words]) {
    let (start, len) = (words.as_mut_ptr(), size_of_val(words));
    let top = len.next_power_of_two() / 2;
    let mut bit = top;
    while bit >= size_of::<Words>() {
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
                place = ((place | bit) + size_of::<Words>()) & !bit;
            }
            if reach == bit {
                break;
            }
            (first, distance, reach) = (bit, reach - bit, reach / 2);
        }
        bit /= 2;
    }
}
