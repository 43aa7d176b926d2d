//! The inner loops of scans.
#![expect(unsafe_code)]

use super::monoid::{Monoid, flipped};
use crate::simd::*;

/// `[batches, rows, cols]` elements to scan down the rows. Rows that are shorter than a vector are dense, and have a
/// vector to spare after them.
pub struct ScanBlock {
    pub source: *const u8,
    pub target: *mut u8,
    /// The elements from one row to the next, in the source and in the target.
    pub source_pitch: isize,
    pub target_pitch: isize,
    /// The running totals, in whole vectors: on entry the last row of the block above, and on return this block's.
    pub carry: *mut u8,
    pub is_first: bool,
    pub batches: usize,
    pub rows: usize,
    pub cols: usize,
    pub flip: u64,
}

impl ScanBlock {
    /// Calls `scan` with the number of every `lanes` columns, and their tops in the source and in the target.
    /// The last columns overlap the ones before them.
    #[inline(always)]
    fn each_column<T>(&self, lanes: usize, mut scan: impl FnMut(usize, *const T, *mut T)) {
        let (mut source, mut target) = (self.source.cast::<T>(), self.target.cast::<T>());
        let (&Self { rows, cols, source_pitch, target_pitch, .. }, last) = (self, self.cols.saturating_sub(lanes));
        for _ in 0..self.batches {
            for column in 0..cols.div_ceil(lanes) {
                let col = last.min(column * lanes);
                scan(column, source.wrapping_add(col), target.wrapping_add(col));
            }
            source = source.wrapping_offset(source_pitch.wrapping_mul(rows as isize));
            target = target.wrapping_offset(target_pitch.wrapping_mul(rows as isize));
        }
    }
}

/// Scans a block down its columns. A store may run past the end of its row, but only into places that a later store
/// writes.
#[inline(never)]
pub unsafe fn scan_block<M: Monoid>(block: &ScanBlock) {
    let (flip, identity) = (splat(block.flip).to_bytes(), std::hint::black_box(splat(M::IDENTITY)));
    let (&ScanBlock { rows, cols, source_pitch, target_pitch, is_first, .. }, lanes) = (block, M::Value::LANES);
    let last_lane = std::hint::black_box(U8::from_fn(TOKEN, |byte| (byte | (16 - size_of::<M::Value>())) as u8));
    // SAFETY: `ScanBlock` promises the elements and the spare bytes after them.
    block.each_column::<M::Value>(
        lanes,
        #[inline(always)]
        |column, mut source, mut target| unsafe {
            let slot = block.carry.cast::<M::Value>().add(column * lanes);
            let mut carry = if is_first { identity } else { load_at(slot) };
            if cols == 1 {
                for _ in 0..rows.div_ceil(lanes) {
                    let run = prefix::<M>(flipped::<M::Value>(load_at(source), flip), identity);
                    store_at(target, flipped::<M::Value>(M::combine(run, carry), flip));
                    carry = M::combine(run.swizzle_dyn(last_lane), carry);
                    (source, target) = (source.add(lanes), target.add(lanes));
                }
            } else {
                for _ in 0..rows {
                    carry = M::combine(flipped::<M::Value>(load_at(source), flip), carry);
                    store_at(target, flipped::<M::Value>(carry, flip));
                    (source, target) = (source.wrapping_offset(source_pitch), target.wrapping_offset(target_pitch));
                }
            }
            store_at(slot, carry);
        },
    );
}

/// [`scan_block`] of float32 in float64, converting in registers.
#[inline(never)]
pub unsafe fn scan_f32_columns<M: Monoid<Value = f64>>(block: &ScanBlock) {
    let (&ScanBlock { rows, source_pitch, target_pitch, is_first, .. }, identity) =
        (block, std::hint::black_box(splat(M::IDENTITY)));
    // SAFETY: `ScanBlock` promises the elements and the spare bytes after them.
    block.each_column::<f32>(
        4,
        #[inline(always)]
        |column, mut source, mut target| unsafe {
            let slot = block.carry.cast::<f64>().add(4 * column);
            let (mut first, mut second) =
                if is_first { (identity, identity) } else { (load_at(slot), load_at(slot.add(2))) };
            for _ in 0..rows {
                let (low, high) = load_at(source).widen();
                (first, second) = (M::combine(low, first), M::combine(high, second));
                store_at(target, first.narrow(second));
                (source, target) = (source.wrapping_offset(source_pitch), target.wrapping_offset(target_pitch));
            }
            store_at(slot, first);
            store_at(slot.add(2), second);
        },
    );
}

/// The scan of one vector's lanes.
#[inline(always)]
fn prefix<M: Monoid>(mut x: V<M::Value>, identity: V<M::Value>) -> V<M::Value> {
    macro_rules! steps {
        ($($bytes:literal)+) => {$(
            if const { size_of::<M::Value>() <= $bytes } {
                x = M::combine(x, identity.to_bytes().slide::<{ 16 - $bytes }>(x.to_bytes()).bitcast());
            }
        )+};
    }
    steps!(1 2 4 8);
    x
}

/// Scans rows of `len` float32 in float64, converting in registers.
#[inline(never)]
pub fn scan_f32_rows<M: Monoid<Value = f64>>(rows: &[f32], len: usize, out: &mut [f32]) {
    let identity = std::hint::black_box(splat(M::IDENTITY));
    let (mut source, mut target) = (rows[..out.len()].as_ptr(), out.as_mut_ptr());
    // SAFETY: both slices hold these rows.
    unsafe {
        for _ in 0..out.len() / len {
            let (mut carry, fours_end, end) = (identity, source.add(len & !3), source.add(len));
            while source != fours_end {
                let (low, high) = load_at(source).widen();
                let low = M::combine(identity.zip_low(low), low);
                let high = M::combine(M::combine(identity.zip_low(high), high), low.zip_high(low));
                store_at(target, M::combine(low, carry).narrow(M::combine(high, carry)));
                carry = M::combine(high.zip_high(high), carry);
                (source, target) = (source.add(4), target.add(4));
            }
            while source != end {
                carry = M::combine(splat(f64::from(*source)), carry);
                *target = carry.narrow(carry)[0];
                (source, target) = (source.add(1), target.add(1));
            }
        }
    }
}

/// [`scan_block`] for integer products, one element at a time, as [`products`](super::products) explains.
#[inline(never)]
pub unsafe fn scan_products(block: &ScanBlock) {
    let &ScanBlock { rows, source_pitch, target_pitch, is_first, .. } = block;
    // SAFETY: `ScanBlock` promises the elements.
    block.each_column::<i64>(
        1,
        #[inline(always)]
        |column, mut source, mut target| unsafe {
            let slot = block.carry.cast::<i64>().add(column);
            let mut carry = if is_first { 1 } else { *slot };
            // With two rows in each iteration, only one multiplication depends on the iteration before.
            for _ in 0..rows / 2 {
                let first = *source;
                *target = carry.wrapping_mul(first);
                carry = carry.wrapping_mul(std::hint::black_box(first.wrapping_mul(*source.offset(source_pitch))));
                *target.offset(target_pitch) = carry;
                (source, target) = (source.wrapping_offset(2 * source_pitch), target.wrapping_offset(2 * target_pitch));
            }
            if rows % 2 == 1 {
                carry = carry.wrapping_mul(*source);
                *target = carry;
            }
            *slot = carry;
        },
    );
}
