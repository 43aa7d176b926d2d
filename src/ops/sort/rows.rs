//! Chooses how dense rows are sorted, and shares them among threads.

use super::entries::{self, entry, key_of, position_of};
use super::keys::{KeyTruncation, SortOrder};
use super::{counting, network, selection};
use crate::dispatch;
use crate::error::Result;
use crate::parallel;
use crate::tensor::{BLOCK, Buffer, Scratch};
use bytemuck::cast_slice_mut;

/// The least elements that are worth a thread.
const TASK_ELEMENTS: usize = 1 << 13;

#[derive(Clone, Copy, PartialEq)]
enum SortMethod {
    Counting,
    Network,
    Entries,
}

/// A sort of rows of `len` elements that passes over the first `skip`, and keeps the next `k`.
pub struct RowSort {
    pub len: usize,
    pub skip: usize,
    pub k: usize,
    pub order: SortOrder,
}

/// Some rows, with their keys and the space for their results. `values` is empty if they are not wanted.
struct RowBatch<'a> {
    elements: &'a [u8],
    keys: &'a [u32],
    cut: KeyTruncation,
    values: &'a mut [u8],
    indices: &'a mut [u64],
}

impl RowSort {
    fn method(&self, count: usize) -> SortMethod {
        let (&Self { len, k, .. }, width) = (self, self.order.dtype.width());
        let counts = width <= 2 && k == len && len >= counting::SHORTEST_ROW;
        let longest = network::LONGEST_ROW / if entries::groups_for(k, len).is_some() { 2 } else { 1 };
        if count > 2 && len <= longest && !(counts && width == 1) {
            SortMethod::Network
        } else if counts {
            SortMethod::Counting
        } else {
            SortMethod::Entries
        }
    }

    /// `values` is empty if they are not wanted.
    pub fn sort(&self, elements: &[u8], values: &mut [u8], indices: &mut [u64]) -> Result<()> {
        let &Self { len, k, order, .. } = self;
        let (count, width) = (indices.len() / k, order.dtype.width());
        let tasks = parallel::threads().min(count).min((count * len).div_ceil(TASK_ELEMENTS));
        let (method, value_bytes) = (self.method(count), if values.is_empty() { 0 } else { k * width });
        // Short rows get their keys many at a time.
        let batch = (BLOCK / len / network::ROWS * network::ROWS).clamp(1, count);
        let scratch_len = (2 * len).saturating_add(batch * len / 2 + 2);
        let mut all_scratch = Buffer::<u64>::uninit(scratch_len.saturating_mul(tasks))?;
        let share = count.div_ceil(tasks);
        let outputs = [
            (cast_slice_mut(&mut all_scratch), 8 * scratch_len),
            (values, share * value_bytes),
            (cast_slice_mut(indices), 8 * share * k),
        ];
        parallel::chunks(count.div_ceil(share), outputs, &|task, [scratch, values, indices]| {
            let (entries, keys) = cast_slice_mut::<_, u64>(scratch).split_at_mut(2 * len);
            let (keys, indices) = (cast_slice_mut(keys), cast_slice_mut::<_, u64>(indices));
            let end = count.min((task + 1) * share);
            for first in (task * share..end).step_by(batch) {
                let rows = batch.min(end - first);
                let elements = &elements[first * len * width..][..rows * len * width];
                let cut = if method == SortMethod::Counting && width == 1 {
                    KeyTruncation::default()
                } else {
                    order.keys(elements, keys)
                };
                let done = first - task * share;
                let values = &mut values[done * value_bytes..][..rows * value_bytes];
                let indices = &mut indices[done * k..][..rows * k];
                let batch = &mut RowBatch { elements, keys: &keys[..rows * len], cut, values, indices };
                if method == SortMethod::Network {
                    (0..rows)
                        .step_by(network::ROWS)
                        .for_each(|row| self.sort_together(batch, row..rows.min(row + network::ROWS), entries));
                } else {
                    (0..rows).for_each(|row| self.sort_alone(batch, row, method, entries));
                }
            }
        });
        Ok(())
    }

    #[inline(never)]
    fn sort_together(&self, batch: &mut RowBatch, rows: std::ops::Range<usize>, entries: &mut [u64]) {
        let (&Self { len, skip, k, order }, mut scratch) = (self, Scratch::uninit());
        let (keys, width) = (&batch.keys[rows.start * len..rows.end * len], order.dtype.width());
        let elements = &batch.elements[rows.start * len * width..];
        let mut sorted = network::Sorted::new(keys, len, batch.cut.lost_bits == 0, &mut scratch);
        let mut unsettled = sorted.break_ties(&|position| order.whole_key(elements, keys, position));
        let values = batch.values.get_mut(rows.start * k * width..).unwrap_or_default();
        let indices = &mut batch.indices[rows.start * k..rows.end * k];
        dispatch!(bits, order.dtype, T => sorted.write::<{ size_of::<T>() }>(skip, k, elements, values, indices));
        while unsettled != 0 {
            self.sort_alone(batch, rows.start + unsettled.trailing_zeros() as usize, SortMethod::Entries, entries);
            unsettled &= unsettled - 1;
        }
    }

    /// `entries` has space for two rows.
    #[inline(never)]
    fn sort_alone(&self, batch: &mut RowBatch, row: usize, method: SortMethod, entries: &mut [u64]) {
        let (&Self { len, k, order, .. }, width) = (self, self.order.dtype.width());
        let (elements, keys) = (&batch.elements[row * len * width..][..len * width], &batch.keys[row * len..][..len]);
        let (values, indices) =
            (batch.values.get_mut(row * k * width..(row + 1) * k * width), &mut batch.indices[row * k..][..k]);
        let (entries, spare) = entries.split_at_mut(len);
        if method == SortMethod::Counting {
            let sort = if width == 1 { counting::sort::<1> } else { counting::sort::<2> };
            let values = values.unwrap_or(bytemuck::cast_slice_mut(entries));
            return sort(elements, keys, order.narrow_flip(), spare, values, indices);
        }
        let first = self.sort_row(elements, keys, batch.cut, entries, spare);
        match values {
            Some(values) => {
                dispatch!(bits, order.dtype, T => gather::<{ size_of::<T>() }>(elements, first, values, indices))
            }
            None => indices.iter_mut().zip(first).for_each(|(index, &entry)| *index = position_of(entry) as u64),
        }
    }

    /// Entries that start with the `k` that are kept.
    fn sort_row<'a>(
        &self,
        elements: &[u8],
        keys: &[u32],
        cut: KeyTruncation,
        entries: &'a mut [u64],
        spare: &'a mut [u64],
    ) -> &'a [u64] {
        let exact = cut.lost_bits == 0;
        let held = match entries::groups_for(self.k, self.len).filter(|_| self.skip == 0) {
            Some(groups) => 0..entries::candidates(keys, self.k, groups, exact, entries, spare),
            None if selection::pays(self.len, self.k) => {
                selection::around(keys, self.skip..self.skip + self.k, entries, spare)
            }
            None => {
                entries::number(keys, entries);
                0..self.len
            }
        };
        let (count, first) = (held.len(), self.skip - held.start);
        if exact {
            return &entries::sorted(&mut entries[..count], spare)[first..];
        }
        entries::sort(&mut entries[..count], spare);
        let elements: &[u64] = bytemuck::cast_slice(elements);
        for ties in entries[..count].chunk_by_mut(|&a, &b| key_of(a) == key_of(b)).filter(|ties| ties.len() > 1) {
            for tie in ties.iter_mut() {
                *tie = entry(self.order.tie_key(elements[position_of(*tie)], cut), position_of(*tie));
            }
            entries::sort(ties, spare);
        }
        &entries[first..]
    }
}

#[inline(never)]
fn gather<const WIDTH: usize>(elements: &[u8], entries: &[u64], values: &mut [u8], indices: &mut [u64]) {
    let elements = elements.as_chunks::<WIDTH>().0;
    for ((value, index), &entry) in values.as_chunks_mut().0.iter_mut().zip(indices).zip(entries) {
        (*value, *index) = (elements[position_of(entry)], position_of(entry) as u64);
    }
}
