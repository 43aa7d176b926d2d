//! Cuts attention into blocks of query rows and of keys.
//!
//! The rows of a key/value head are those of all its query heads, by position and then by head, so that they share
//! each block of keys and values.
#![expect(unsafe_code)]

use super::heads::Heads;
use super::kernels::{self, Rows, Running};
use crate::error::Result;
use crate::ops::matmul::kernels::{Block, Kernels, PANEL_BYTES};
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::{self, Disjoint};
use crate::simd::FloatLane;
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Axis, Buffer, DType, Element, Layout, Region, Tensor, advance};
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

/// The keys taken at once. Results depend on it.
const KEY_BLOCK: usize = 128;
/// The same for few rows, whose keys and values come from memory and should stay in the nearest cache.
const FEW_ROWS_KEY_BLOCK: usize = 32;
/// Between rows of scores and of transposed keys. A power of two would crowd a few cache sets.
const PITCH: usize = KEY_BLOCK + 16;
/// The rows whose scores exist at once: whole tiles of 5 or 6 rows.
const STRIP: usize = 30;
/// The most rows that share one transposition of the keys.
const ROW_BLOCK: usize = 5 * STRIP;
/// Up to so many rows, reading the keys as they lie beats transposing them.
const FEW_ROWS: usize = 12;

/// A mask and its layout over `[..., heads, queries, keys]`.
#[derive(Clone, Copy)]
pub(super) struct Mask<'a>(pub &'a Tensor, pub &'a Layout);

#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub query: Heads<'a>,
    pub key: Heads<'a>,
    pub value: Heads<'a>,
    pub query_heads: usize,
    /// Divides `query_heads`.
    pub key_heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
    pub value_size: usize,
    /// Lines the last query up with the last key.
    pub causal: bool,
    /// `1 / sqrt(size)` by default.
    pub scale: Option<f64>,
    pub softcap: Option<f64>,
}

impl Attention<'_> {
    /// Writes `[query_heads, queries, value_size]` to `out`, on all threads.
    pub fn run(&self, out: &mut [f32], head_stride: usize, row_stride: usize) -> Result<()> {
        self.run_batch(&[], None, out, [head_stride, row_stride])
    }

    /// `batch` has the strides of the query, key, value and mask. Its results follow each other in `out`.
    #[inline(never)]
    pub(super) fn run_batch<T: FloatLane + Element>(
        &self,
        batch: &[Axis],
        mask: Option<Mask>,
        out: &mut [T],
        out_strides: [usize; 2],
    ) -> Result<()> {
        let rows = self.query_heads / self.key_heads.max(1) * self.queries;
        if rows == 0 {
            return Ok(());
        }
        let few_rows = rows <= FEW_ROWS && T::DTYPE == DType::F32 && self.size.is_multiple_of(4);
        // Few rows are shared out one by one, as a model may have fewer key heads than there are threads.
        let unit = if few_rows {
            1
        } else {
            let even = pieces(rows, rows.div_ceil(ROW_BLOCK));
            even.next_multiple_of(STRIP).min(rows)
        };
        let units = pieces(rows, unit);
        let groups = batch.iter().map(|axis| axis.size).product::<usize>() * self.key_heads;
        let row_work = (self.keys as u64).saturating_mul((self.size + self.value_size + 16) as u64);
        let tasks = tasks_for(row_work.saturating_mul((groups * (rows + 2)) as u64));
        let most = parallel::threads() * if few_rows { 1 } else { 4 };
        let out = Disjoint::new(out);
        try_ranges(groups * units, tasks.min(most), &|mut share| {
            let mut worker = Worker::new(self, mask, few_rows, if few_rows { rows } else { unit })?;
            while !share.is_empty() {
                let (group, first) = (share.start / units, share.start % units);
                let (item, head) = (group / self.key_heads, group % self.key_heads);
                let taken = if few_rows { share.len().min(units - first) } else { 1 };
                let mask_offset = mask.map_or(0, |mask| mask.1.offset);
                let mut offsets = [self.query.offset, self.key.offset, self.value.offset, mask_offset];
                advance(batch, item, &mut offsets);
                let job = &mut worker.job;
                [job.query.offset, job.key.offset, job.value.offset, worker.mask_offset] = offsets;
                let rows = first * unit..rows.min((first + taken) * unit);
                let start = item * self.query_heads * out_strides[0];
                worker.attend(head, rows, &out, start, out_strides);
                share.start += taken;
            }
            Ok(())
        })
    }
}

/// A query's head and position.
#[derive(Clone, Copy, Default)]
struct Place {
    head: usize,
    position: usize,
}

/// One task's memory, and the item of the batch that it is at.
struct Worker<'a, T: FloatLane> {
    job: Attention<'a>,
    mask: Option<Mask<'a>>,
    mask_offset: usize,
    few_rows: bool,
    /// `value_size` in whole panels.
    value_pitch: usize,
    memory: Buffer<T>,
    /// The lengths of the parts of `memory`.
    parts: [usize; 7],
}

impl<'a, T: FloatLane + Element> Worker<'a, T> {
    fn new(job: &Attention<'a>, mask: Option<Mask<'a>>, few_rows: bool, rows: usize) -> Result<Self> {
        let value_pitch = job.value_size.next_multiple_of(PANEL_BYTES / size_of::<T>());
        let parts = [
            (rows, job.size),
            (rows, value_pitch),
            (rows, Running::<T>::LEN),
            (rows.min(STRIP), PITCH),
            (1, PITCH),
            (if few_rows { 0 } else { job.size }, PITCH),
            (job.keys.min(KEY_BLOCK), job.size.max(value_pitch)),
        ]
        .map(|(rows, cols)| rows.saturating_mul(cols).saturating_add(15) & !15);
        let len = parts.iter().fold(0usize, |sum, &len| sum.saturating_add(len));
        Ok(Self { job: *job, mask, mask_offset: 0, few_rows, value_pitch, memory: Buffer::uninit(len)?, parts })
    }

    /// Writes some rows of one key/value head.
    #[inline(never)]
    fn attend(
        &mut self,
        head: usize,
        rows: Range<usize>,
        out: &Disjoint<T>,
        out_start: usize,
        [head_stride, row_stride]: [usize; 2],
    ) {
        let (job, value_pitch, width) = (&self.job, self.value_pitch, size_of::<T>());
        let (size, count) = (job.size, rows.len());
        let mut rest = &mut self.memory[..];
        let [queries, sums, running, scores, mask_row, transposed, room] =
            self.parts.map(|len| rest.split_off_mut(..len).unwrap_or_default());
        let (running, room) = (Running::start(running, count), cast_slice_mut(room));
        let number = |value: f64| num_traits::cast::<_, T>(value).unwrap_or(T::nan());

        let shared = job.query_heads / job.key_heads;
        let mut places = [Place::default(); ROW_BLOCK];
        let places = &mut places[..count];
        let (mut member, mut position) = (rows.start % shared, rows.start / shared);
        let scale = job.scale.unwrap_or((size as f64).sqrt().recip());
        let scale = number(scale / job.softcap.unwrap_or(1.0));
        let query: &[T] = cast_slice(job.query.bytes);
        for (row, place) in places.iter_mut().enumerate() {
            let head = head * shared + member;
            *place = Place { head, position };
            let source = &query[job.query.at(head, position)..][..size];
            kernels::scale_into(source, scale, &mut queries[row * size..][..size]);
            member += 1;
            if member == shared {
                (member, position) = (0, position + 1);
            }
        }
        let visible = |position: usize| {
            let hidden = if job.causal { job.queries - 1 - position } else { 0 };
            job.keys.saturating_sub(hidden)
        };
        // Which few rows come together depends on the threads, so the keys that they meet must not.
        let reach = |place: Place| {
            if self.few_rows { job.keys } else { visible(place.position) }
        };

        let tiles = &Kernels::of(T::DTYPE).tiles;
        let all_keys = reach(places[count - 1]);
        let key_block = if self.few_rows { FEW_ROWS_KEY_BLOCK } else { KEY_BLOCK };
        for block in 0..all_keys.div_ceil(key_block) {
            let keys = piece(all_keys, key_block, block);
            let (key_bytes, key_grid) = job.key.rows((head, &keys), size, T::DTYPE, None, room);
            if self.few_rows {
                let (queries, scores) = (cast_slice(queries), cast_slice_mut(scores));
                let values = job.value.stored(head, &keys, job.value_size);
                let keys = Rows {
                    first: key_bytes[key_grid.offset * width..].as_ptr(),
                    stride: key_grid.row_stride.wrapping_mul(width as isize),
                    len: size * width,
                    count: keys.len(),
                };
                // SAFETY: `rows` checked the keys, and `stored` the values.
                unsafe { kernels::few_scores(queries, count, keys, values, scores, PITCH) };
            } else if size > 0 {
                let (from, to) = (key_grid.transposed(), Grid::dense(PITCH));
                copy_grid(width, key_bytes, from, cast_slice_mut(transposed), to, size, keys.len());
            }
            let crowded = !self.few_rows && (job.value.row_stride.unsigned_abs() * width).is_multiple_of(1024);
            let copied = (crowded || value_pitch != job.value_size).then_some(value_pitch);
            let (value_bytes, value_grid) = job.value.rows((head, &keys), job.value_size, T::DTYPE, copied, room);

            for strip in 0..count.div_ceil(STRIP) {
                let strip = piece(count, STRIP, strip);
                let len = reach(places[strip.end - 1]).min(keys.end).saturating_sub(keys.start);
                if len == 0 {
                    continue;
                }
                let mut product = Block {
                    a: queries[strip.start * size..].as_ptr().cast(),
                    a_stride: (size * width) as isize,
                    b: transposed.as_ptr().cast(),
                    b_stride: (PITCH * width) as isize,
                    c: scores.as_mut_ptr().cast(),
                    c_stride: PITCH * width,
                    rows: strip.len(),
                    cols: len.next_multiple_of(PANEL_BYTES / width),
                    depth: size,
                    accumulate: false,
                    ..Block::EMPTY
                };
                if size == 0 {
                    bytemuck::fill_zeroes(scores);
                } else if !self.few_rows {
                    // SAFETY: all three are parts of `memory`, with room for whole panels.
                    unsafe { tiles.multiply(&product) };
                }
                let padded = len.next_multiple_of(2 * T::LANES);
                for (row, scores) in strip.clone().zip(scores.chunks_exact_mut(PITCH)) {
                    let (Place { head, position }, scores) = (places[row], &mut scores[..padded]);
                    if let Some(cap) = job.softcap {
                        kernels::cap(scores, number(cap));
                    }
                    if let Some(Mask(mask, layout)) = self.mask
                        && let [.., by_head, by_query, by_key] = layout.strides[..]
                    {
                        let distance =
                            head as isize * by_head + position as isize * by_query + keys.start as isize * by_key;
                        let region = Region::line(self.mask_offset.wrapping_add_signed(distance), len, by_key);
                        mask.read_region(&region, T::DTYPE, cast_slice_mut(&mut mask_row[..len]));
                        kernels::mask(scores, mask_row, mask.dtype() == DType::Bool);
                    }
                    let seen = visible(position).saturating_sub(keys.start).min(len);
                    let earlier = &mut sums[row * value_pitch..][..if block > 0 { value_pitch } else { 0 }];
                    running[row].absorb(scores, seen, earlier);
                }
                product.a = scores.as_ptr().cast();
                product.a_stride = (PITCH * width) as isize;
                product.b = value_bytes[value_grid.offset * width..].as_ptr();
                product.b_stride = value_grid.row_stride.wrapping_mul(width as isize);
                product.c = sums[strip.start * value_pitch..].as_mut_ptr().cast();
                product.c_stride = value_pitch * width;
                (product.cols, product.depth, product.accumulate) = (value_pitch, len, block > 0);
                // SAFETY: `rows` checked the values, which fill whole panels, and the rest is in `memory`.
                unsafe { tiles.multiply(&product) };
            }
        }
        for (row, place) in places.iter().enumerate() {
            let start = out_start + place.head * head_stride + place.position * row_stride;
            // SAFETY: each row belongs to one task.
            running[row].finish(&sums[row * value_pitch..], unsafe { out.slice(start, job.value_size) });
        }
    }
}
