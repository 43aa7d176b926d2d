//! The inner loop of attention: takes a block of query rows through all the keys that they see, a block of keys at a
//! time.

#![expect(unsafe_code)]

use super::kernels::{self, OnlineSoftmax, RawRows, number};
use super::masks::QueryRow;
use super::{AttentionJob, AttentionSizes, ScoreStage, SequenceSpan, SharedOutput};
use crate::error::Result;
use crate::ops::matmul::kernels::{GemmBlock, GemmKernels, PANEL_BYTES};
use crate::ops::tasks::piece;
use crate::simd::FloatLane;
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Buffer, Element, advance};
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

/// How many keys are taken at once. Changing it changes the results' last bits.
const KEY_BLOCK: usize = 128;
/// [`KEY_BLOCK`] for few rows. Their keys and values come from main memory, and a block should fit the L1 cache.
const FEW_ROWS_KEY_BLOCK: usize = 32;
/// The pitch of the scores and of the transposed keys. With a power of two, rows would evict each other from the cache.
const PITCH: usize = KEY_BLOCK + 16;
/// The rows whose scores exist at once: whole tiles of 5 or 6 rows.
pub const STRIP: usize = 30;
const STRIPS: usize = 5;
/// The most rows that share one transposition of the keys.
pub const ROW_BLOCK: usize = STRIPS * STRIP;
/// Up to so many rows, reading the keys as they lie beats transposing them.
pub const FEW_ROWS: usize = 12;
/// Masked keys are skipped so many at a time.
const SKIPPED_KEYS: usize = 32;
/// A key whose mask is below this is skipped. Its weight is 0 as long as some other key scores above a tenth of this.
const NEGLIGIBLE: f64 = -1e30;

impl<T: FloatLane> SharedOutput<'_, T> {
    /// Keeps some scores of a row, from element `first` on, if they are wanted at this stage.
    #[inline(always)]
    fn record(&self, stage: ScoreStage, first: impl Fn() -> usize, scores: &[T]) {
        if let Some((wanted, all)) = &self.scores
            && *wanted == stage
        {
            // SAFETY: each row belongs to one task.
            unsafe { all.slice(first(), scores.len()) }.copy_from_slice(scores);
        }
    }
}

/// One task's scratch memory, and the item of the batch that it is at.
pub struct Worker<'a, T: FloatLane> {
    whole: &'a AttentionJob<'a>,
    /// The job with its operands offset to the current item of the batch.
    job: AttentionJob<'a>,
    places: Vec<QueryRow>,
    out: &'a SharedOutput<'a, T>,
    few_rows: bool,
    key_block: usize,
    /// `value_size`, rounded up to whole panels.
    value_pitch: usize,
    /// The queries, already multiplied by the scale.
    queries: &'a mut [T],
    /// Each row's weighted sum of values so far.
    sums: &'a mut [T],
    running: &'a mut [OnlineSoftmax<T>],
    /// Where the weights are an output: each row's maximum after each block.
    maxima: &'a mut [T],
    /// The scores of one strip of rows.
    scores: &'a mut [T],
    mask_row: &'a mut [T],
    transposed_keys: &'a mut [T],
    /// For keys and values that cannot be used where they lie.
    converted: &'a mut [u8],
}

impl<'a, T: FloatLane + Element> Worker<'a, T> {
    /// A worker for up to `rows` rows at a time.
    pub fn new(
        job: &'a AttentionJob<'a>,
        out: &'a SharedOutput<'a, T>,
        few_rows: bool,
        rows: usize,
        memory: &'a mut Option<Buffer<T>>,
    ) -> Result<Self> {
        let AttentionSizes { keys, size, value_size, .. } = job.sizes;
        let value_pitch = value_size.next_multiple_of(PANEL_BYTES / size_of::<T>());
        let key_block = if few_rows { FEW_ROWS_KEY_BLOCK } else { KEY_BLOCK };
        let gives_weights = matches!(out.scores, Some((ScoreStage::Weights, _)));
        let parts = [
            (rows, size),
            (rows, value_pitch),
            (rows, OnlineSoftmax::<T>::LEN),
            (if gives_weights { rows } else { 0 }, keys.div_ceil(key_block)),
            (rows.min(STRIP), PITCH),
            (1, PITCH),
            (if few_rows { 0 } else { size }, PITCH),
            (keys.min(KEY_BLOCK), size.max(value_pitch)),
        ]
        .map(|(rows, cols)| rows.saturating_mul(cols).saturating_add(15) & !15);
        let len = parts.iter().fold(0usize, |sum, &len| sum.saturating_add(len));
        let mut rest = &mut memory.insert(Buffer::uninit(len)?)[..];
        let [queries, sums, running, maxima, scores, mask_row, transposed_keys, converted] =
            parts.map(|len| rest.split_off_mut(..len).unwrap_or_default());
        Ok(Self {
            whole: job,
            job: *job,
            places: Vec::with_capacity(rows),
            out,
            few_rows,
            key_block,
            maxima,
            value_pitch,
            queries,
            sums,
            running: OnlineSoftmax::cast(running),
            scores,
            mask_row,
            transposed_keys,
            converted: cast_slice_mut(converted),
        })
    }

    /// Writes some rows of one key/value head.
    #[inline(never)]
    pub fn attend(&mut self, item: usize, head: usize, rows: Range<usize>) {
        let AttentionJob { settings, sizes, query, key, value, batch, spans, masks, .. } = *self.whole;
        let mut offsets = [query.offset, key.offset, value.offset];
        advance(batch, item, &mut offsets);
        [self.job.query.offset, self.job.key.offset, self.job.value.offset] = offsets;
        let span = spans
            .get(item)
            .or(spans.first())
            .copied()
            .unwrap_or(SequenceSpan::ending_together(sizes.queries, sizes.keys));
        let span = SequenceSpan { keys: span.keys.min(sizes.keys), ..span };

        // With few rows, which rows a task gets depends on the number of threads. So that results do not, every task
        // goes through the keys that any row of the head sees.
        let shared = sizes.query_heads / sizes.key_heads;
        let together = if self.few_rows { 0..shared * sizes.queries } else { rows.clone() };
        let mut peers = std::mem::take(&mut self.places);
        peers.clear();
        let (mut member, mut position) = (together.start % shared, together.start / shared);
        for _ in together.clone() {
            let Range { start, end } = settings.window.visible(span, position);
            peers.push(QueryRow { item, head: head * shared + member, position, first_key: start, end_key: end });
            member += 1;
            if member == shared {
                (member, position) = (0, position + 1);
            }
        }
        let places = &peers[rows.start - together.start..][..rows.len()];

        let scale = number(settings.scale.unwrap_or((sizes.size as f64).sqrt().recip()));
        for (place, scaled) in places.iter().zip(self.queries.chunks_exact_mut(sizes.size.max(1))) {
            kernels::scale_into(cast_slice(self.job.query.row(place.head, place.position, sizes.size)), scale, scaled);
        }
        let may_skip = !masks.is_empty() && self.out.scores.is_none();
        let skipped = self.sweep(head, places, &peers, may_skip);
        // If all of a row's keys are masked, they share its weight after all. Do it again without skipping.
        if skipped && self.running[..places.len()].iter().any(|row| row.max() < number(NEGLIGIBLE / 10.0)) {
            self.sweep(head, places, &peers, false);
        }
        for (row, place) in places.iter().enumerate() {
            self.finish(row, place);
        }
        self.places = peers;
    }

    /// From the first key that one of these rows sees to the last.
    #[inline(always)]
    fn reach(&self, places: &[QueryRow]) -> Range<usize> {
        match self.out.scores {
            Some(_) => 0..self.job.sizes.keys,
            None => places[0].first_key..places[places.len() - 1].end_key,
        }
    }

    /// Whether the masks make all of `keys` negligible for all these rows.
    #[inline(never)]
    fn is_masked(&mut self, places: &[QueryRow], keys: Range<usize>) -> bool {
        let scores = &mut self.scores[..keys.len().next_multiple_of(T::LANES)];
        // Under a causal mask the last row sees the most.
        places.iter().rev().all(|place| {
            bytemuck::fill_zeroes(scores);
            self.job.masks.iter().for_each(|mask| mask.apply(place, &keys, scores, self.mask_row));
            kernels::all_below(scores, keys.len(), number(NEGLIGIBLE))
        })
    }

    /// Adds up the weighted values of all blocks of keys. Tells whether masked keys were skipped.
    #[inline(never)]
    fn sweep(&mut self, head: usize, places: &[QueryRow], peers: &[QueryRow], may_skip: bool) -> bool {
        let (AttentionSizes { size, value_size, .. }, width) = (self.job.sizes, size_of::<T>());
        let (key, value, value_pitch, count) = (self.job.key, self.job.value, self.value_pitch, places.len());
        self.running[..count].iter_mut().for_each(OnlineSoftmax::start);
        let tiles = &GemmKernels::of(T::DTYPE).tiles;
        let (reach, key_block) = (self.reach(peers), self.key_block);
        let (strips, mut started, mut skipped) = (count.div_ceil(STRIP), [false; STRIPS], false);
        for block in reach.start / key_block..reach.end.div_ceil(key_block) {
            let mut keys = piece(reach.end, key_block, block);
            // How many of the block's keys each strip needs.
            let (mut lens, mut longest) = ([0; STRIPS], 0);
            for (number, len) in lens[..strips].iter_mut().enumerate() {
                let strip = &peers[number * STRIP..peers.len().min((number + 1) * STRIP)];
                let reach = self.reach(strip);
                *len = if reach.start < keys.end { reach.end.min(keys.end).saturating_sub(keys.start) } else { 0 };
                while may_skip && *len > 0 {
                    let kept = (*len - 1) / SKIPPED_KEYS * SKIPPED_KEYS;
                    if !self.is_masked(strip, keys.start + kept..keys.start + *len) {
                        break;
                    }
                    (*len, skipped) = (kept, true);
                }
                longest = longest.max(*len);
            }
            keys.end = keys.start + longest;
            if longest == 0 {
                continue;
            }

            let (key_bytes, key_grid) = key.rows((head, &keys), size, T::DTYPE, None, self.converted);
            if self.few_rows {
                let (queries, scores) = (cast_slice(self.queries), cast_slice_mut(self.scores));
                let values = value.stored(head, &keys, value_size);
                let keys = RawRows::new(key_bytes, key_grid, width, keys.len(), size);
                // SAFETY: `rows` checked the keys, and `stored` the values.
                unsafe { kernels::few_scores(queries, count, keys, values, scores, PITCH) };
            } else if size > 0 {
                let (from, to) = (key_grid.transposed(), Grid::dense(PITCH));
                copy_grid(width, key_bytes, from, cast_slice_mut(self.transposed_keys), to, size, keys.len());
            }
            let crowded = !self.few_rows && (value.row_stride.unsigned_abs() * width).is_multiple_of(1024);
            let copied = (crowded || value_pitch != value_size).then_some(value_pitch);
            let (value_bytes, value_grid) = value.rows((head, &keys), value_size, T::DTYPE, copied, self.converted);
            let values = RawRows::new(value_bytes, value_grid, width, keys.len(), value_size);

            for (number, &len) in lens[..strips].iter().enumerate() {
                if len == 0 {
                    continue;
                }
                let strip = piece(count, STRIP, number);
                let mut product = GemmBlock {
                    a: self.queries[strip.start * size..].as_ptr().cast(),
                    a_stride: (size * width) as isize,
                    b: self.transposed_keys.as_ptr().cast(),
                    b_stride: (PITCH * width) as isize,
                    c: self.scores.as_mut_ptr().cast(),
                    c_stride: PITCH * width,
                    rows: strip.len(),
                    cols: len.next_multiple_of(PANEL_BYTES / width),
                    depth: size,
                    accumulate: false,
                    ..GemmBlock::EMPTY
                };
                if size == 0 {
                    bytemuck::fill_zeroes(self.scores);
                } else if !self.few_rows {
                    // SAFETY: all three are scratch memory, with space for whole panels.
                    unsafe { tiles.multiply(&product) };
                }
                self.weigh(places, strip.clone(), keys.start..keys.start + len, started[number]);
                product.a = self.scores.as_ptr().cast();
                product.a_stride = (PITCH * width) as isize;
                (product.b, product.b_stride) = (values.first, values.stride);
                product.c = self.sums[strip.start * value_pitch..].as_mut_ptr().cast();
                product.c_stride = value_pitch * width;
                (product.cols, product.depth, product.accumulate) = (value_pitch, len, started[number]);
                // SAFETY: `rows` checked the values, which fill whole panels, and the rest is scratch memory.
                unsafe { tiles.multiply(&product) };
                started[number] = true;
            }
        }
        skipped
    }

    /// Applies the cap and the masks to a strip's scores for `keys`, and turns them into weights. `started` says that
    /// there are earlier sums to rescale.
    #[inline(never)]
    fn weigh(&mut self, places: &[QueryRow], strip: Range<usize>, keys: Range<usize>, started: bool) {
        let (AttentionJob { settings, sizes, masks, .. }, len) = (self.whole, keys.end - keys.start);
        let (padded, earlier_len) = (len.next_multiple_of(2 * T::LANES), if started { self.value_pitch } else { 0 });
        let within = |key: usize| key.saturating_sub(keys.start).min(len);
        let out = self.out;
        for (row, scores) in strip.zip(self.scores.chunks_exact_mut(PITCH)) {
            let (place, scores) = (&places[row], &mut scores[..padded]);
            let first = || place.row(sizes) * sizes.keys + keys.start;
            out.record(ScoreStage::Scaled, first, &scores[..len]);
            if let Some(cap) = settings.softcap {
                kernels::cap(scores, number(cap));
            }
            out.record(ScoreStage::Capped, first, &scores[..len]);
            for mask in *masks {
                mask.apply(place, &keys, scores, self.mask_row);
            }
            if place.first_key > keys.start || place.end_key.min(keys.end) < keys.start + padded {
                kernels::hide_outside(scores, within(place.first_key)..within(place.end_key));
            }
            out.record(ScoreStage::Masked, first, &scores[..len]);
            self.running[row].absorb(scores, &mut self.sums[row * self.value_pitch..][..earlier_len]);
            if !self.maxima.is_empty() {
                out.record(ScoreStage::Weights, first, &scores[..len]);
                let block = row * sizes.keys.div_ceil(self.key_block) + keys.start / self.key_block;
                self.maxima[block] = self.running[row].max();
            }
        }
    }

    /// Writes a row's weighted mean.
    #[inline(always)]
    fn finish(&self, row: usize, place: &QueryRow) {
        let (AttentionJob { settings, sizes, sinks, .. }, running) = (&self.job, &self.running[row]);
        let sink = sinks.get(place.head).map(|&sink| number(sink.into()));
        let factor = running.factor(sink, settings.undefined);
        let index = match self.out.by_position {
            true => (place.item * sizes.queries + place.position) * sizes.query_heads + place.head,
            false => place.row(sizes),
        };
        // SAFETY: each row belongs to one task.
        let out = unsafe { self.out.values.slice(index * sizes.value_size, sizes.value_size) };
        if factor == T::zero() {
            bytemuck::fill_zeroes(out);
        } else {
            kernels::scale_into(&self.sums[row * self.value_pitch..], factor, out);
        }
        if let Some((ScoreStage::Weights, all)) = &self.out.scores {
            // SAFETY: as above.
            let blocks = unsafe { all.slice(place.row(sizes) * sizes.keys, sizes.keys) }.chunks_mut(self.key_block);
            let maxima = &self.maxima[row * blocks.len()..];
            blocks.zip(maxima).for_each(|(weights, &max)| running.normalize(weights, max, factor));
        }
    }
}
