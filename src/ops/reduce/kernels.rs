//! The two loops of every reduction: along the rows of a block, and across them.
#![expect(unsafe_code)]

use super::monoid::Monoid;
use crate::simd::*;
use crate::tensor::{DType, Element};
use seq_macro::seq;

/// The most elements in a row of [`along`]. 16-bit values cannot overflow 32 bits within it.
pub const LONGEST_ROW: usize = 1 << 15;
/// The most rows that [`across`] accumulates. Bytes cannot overflow 16 bits within them.
pub const MOST_ROWS: usize = 64;

/// Rows of elements, and where their results go.
///
/// Kernels load and store whole vectors. So 16 bytes must be readable after a row that is shorter than a vector (for
/// [`along`]) or not a whole number of them (for [`across`]), and `centers` and `out` must have a vector to spare.
pub struct ReduceBlock {
    pub data: *const u8,
    pub rows: usize,
    pub cols: usize,
    /// Bytes from one row to the next.
    pub stride: usize,
    /// One value for each result, for the steps that take one.
    pub centers: *const u8,
    pub flip: u64,
    /// The rows that [`across`] has already accumulated in `out`.
    pub rows_before: usize,
    /// [`along`] needs space for one vector a row.
    pub out: *mut u8,
}

#[derive(Clone, Copy)]
pub struct ReduceKernel {
    pub run: unsafe fn(&ReduceBlock),
    /// The dtype of its results.
    pub writes: DType,
}

impl ReduceKernel {
    pub const fn along<S: ReduceStep>() -> Self {
        Self { run: along::<S>, writes: Accumulator::<S>::DTYPE }
    }

    pub const fn across<S: ReduceStep>() -> Self {
        Self { run: across::<S>, writes: Accumulator::<S>::DTYPE }
    }
}

pub type Accumulator<S> = <<S as ReduceStep>::Monoid as Monoid>::Value;

/// How a reduction loads elements as a vector of terms. It holds its constants, which engines would rebuild in the
/// loop.
pub trait ReduceStep: Copy {
    type Monoid: Monoid;
    type Input;
    /// The elements that one step loads. Only [`along`] can use a step that loads more elements than it gives terms.
    const ELEMENTS: usize = Accumulator::<Self>::LANES;
    const CENTERED: bool = false;
    /// Whether it is so cheap that the loop's overhead would show, and is worth unrolling further.
    const LIGHT: bool = false;
    /// The elements in one iteration of the loop along a row.
    const GROUP: usize = Self::ELEMENTS * if Self::LIGHT { 8 } else { 4 };

    /// The groups that are added one after the other before a subtotal is taken. Rounding errors grow with it.
    const CHAIN: usize = if size_of::<Accumulator<Self>>() == 8 && size_of::<Self::Input>() == 8 { 16 } else { 32 };

    fn new(block: &ReduceBlock) -> Self;

    /// # Safety
    /// [`ReduceStep::ELEMENTS`] elements at `at` must be readable.
    unsafe fn terms(self, at: *const Self::Input, center: V<Accumulator<Self>>, row: usize) -> V<Accumulator<Self>>;

    /// The combined terms of `at..end`, which is whole groups of steps.
    ///
    /// # Safety
    /// Those elements must be readable.
    #[inline(always)]
    unsafe fn chain(
        self,
        mut at: *const Self::Input,
        end: *const Self::Input,
        center: V<Accumulator<Self>>,
        identity: V<Accumulator<Self>>,
    ) -> V<Accumulator<Self>> {
        let (combine, watch, start) = (Self::Monoid::quick, Self::Monoid::watch, at);
        // Four subtotals, because the compiler turns a tree of integer additions into one slow chain.
        seq!(I in 0..4 { let (mut subtotal~I, mut watched~I) = (identity, splat(0u8).bitcast()); });
        while at != end {
            unsafe {
                seq!(I in 0..4 {
                    let mut terms = self.terms(at.add(I * Self::ELEMENTS), center, 0);
                    let mut seen = terms;
                    if Self::LIGHT {
                        let more = self.terms(at.add((I + 4) * Self::ELEMENTS), center, 0);
                        (terms, seen) = (combine(terms, more), watch(terms, more));
                    }
                    (subtotal~I, watched~I) = (combine(subtotal~I, terms), watch(watched~I, seen));
                });
                at = at.add(Self::GROUP);
            }
        }
        let mut total = combine(combine(subtotal0, subtotal1), combine(subtotal2, subtotal3));
        if Self::Monoid::is_suspect(watch(watch(watched0, watched1), watch(watched2, watched3))) {
            (total, at) = (identity, start);
            while at != end {
                total = Self::Monoid::combine(total, unsafe { self.terms(at, center, 0) });
                at = at.wrapping_add(Self::ELEMENTS);
            }
        }
        total
    }

    /// [`ReduceStep::terms`] of only the elements that the mask `keep` selects.
    ///
    /// # Safety
    /// As for [`ReduceStep::terms`].
    #[inline(always)]
    unsafe fn some_terms(
        self,
        at: *const Self::Input,
        center: V<Accumulator<Self>>,
        keep: U8,
        identity: U8,
    ) -> V<Accumulator<Self>> {
        ((unsafe { self.terms(at, center, 0) }.to_bytes() & keep) | (identity & !keep)).bitcast()
    }
}

/// A vector whose bytes in `start..end` are all ones.
#[inline(never)]
fn byte_mask(start: usize, end: usize) -> U8 {
    let places = load(&[0u8, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
    (places.simd_ge(start as u8) & places.simd_lt(end as u8)).to_vector().to_bytes()
}

/// One result for each row.
#[inline(never)]
unsafe fn along<S: ReduceStep>(block: &ReduceBlock) {
    let (step, combine) = (S::new(block), S::Monoid::combine);
    let identity = std::hint::black_box(splat(S::Monoid::IDENTITY));
    let &ReduceBlock { rows, cols, stride, .. } = block;
    let (per, share) = (S::ELEMENTS, 16 / S::ELEMENTS);
    let group = S::GROUP;
    let (out, centers) = (block.out.cast::<Accumulator<S>>(), block.centers.cast::<Accumulator<S>>());
    let rest = cols % per;
    // SAFETY: `ReduceBlock` promises the rows and the spare bytes after them.
    unsafe {
        let center = |row: usize| {
            if S::CENTERED { splat(*centers.add(row)) } else { identity }
        };
        let (mut start, mut slot) = (block.data.cast::<S::Input>(), out);
        if cols <= per {
            let keep = byte_mask(0, cols * share);
            for row in 0..rows {
                store_at(slot, step.some_terms(start, center(row), keep, identity.to_bytes()));
                (start, slot) = (start.wrapping_byte_add(stride), slot.byte_add(16));
            }
            return fold_lanes::<S::Monoid>(out, rows);
        }
        // The last step overlaps the one before it.
        let keep = byte_mask(16 - rest * share, 16);
        for row in 0..rows {
            let center = center(row);
            let mut total = identity;
            let (mut at, groups_end, end) = (start, start.add(cols - cols % group), start.add(cols - rest));
            while at != groups_end {
                let chain_end = at.add(groups_end.offset_from_unsigned(at).min(S::CHAIN * group));
                total = combine(total, step.chain(at, chain_end, center, identity));
                at = chain_end;
            }
            while at != end {
                total = combine(total, step.terms(at, center, 0));
                at = at.add(per);
            }
            // The tail is read last, since reading the row's end first would disturb the prefetcher.
            let tail = step.some_terms(start.add(cols - per), center, keep, identity.to_bytes());
            store_at(slot, combine(total, tail));
            (start, slot) = (start.wrapping_byte_add(stride), slot.byte_add(16));
        }
        fold_lanes::<S::Monoid>(out, rows);
    }
}

/// Replaces `count` vectors by the combination of each one's lanes.
#[inline(never)]
unsafe fn fold_lanes<M: Monoid>(vectors: *mut M::Value, mut count: usize) {
    for _ in 0..M::Value::LANES.ilog2() {
        count = count.div_ceil(2);
        let (mut from, mut to) = (vectors, vectors);
        // SAFETY: an odd count reads the spare vector.
        unsafe {
            let end = vectors.byte_add(16 * count);
            while to != end {
                let (even, odd) = load_at(from).deinterleave(load_at(from.byte_add(16)));
                store_at(to, M::combine(even, odd));
                (from, to) = (from.byte_add(32), to.byte_add(16));
            }
        }
    }
}

/// One result for each column. Each quarter of the rows is one long stream, which prefetchers follow.
#[inline(never)]
unsafe fn across<S: ReduceStep>(block: &ReduceBlock) {
    let (step, combine) = (S::new(block), S::Monoid::combine);
    let &ReduceBlock { rows, cols, stride, rows_before, .. } = block;
    let out = block.out.cast::<Accumulator<S>>();
    let to_centers = block.centers.addr().wrapping_sub(out.addr());
    // SAFETY: `ReduceBlock` promises the rows and the spare bytes after them.
    unsafe {
        let end = out.byte_add(16 * cols.div_ceil(S::ELEMENTS));
        if rows_before == 0 {
            let (identity, mut slot) = (std::hint::black_box(splat(S::Monoid::IDENTITY)), out);
            while slot != end {
                store_at(slot, identity);
                slot = slot.byte_add(16);
            }
        }
        let gap = rows / 4;
        macro_rules! accumulate {
            ($rows:expr, $count:literal, |$total:ident, $terms:pat_param| $combined:expr) => {
                for row in $rows {
                    let (mut at, mut slot) = (block.data.add(row * stride).cast::<S::Input>(), out);
                    while slot != end {
                        let $total = load_at(slot);
                        let center = block.centers.with_addr(slot.addr().wrapping_add(to_centers));
                        let center = if S::CENTERED { load_at::<Accumulator<S>>(center.cast()) } else { $total };
                        let $terms = seq!(I in 0..$count { [#({
                            let below = gap.wrapping_mul(I);
                            step.terms(at.byte_add(below * stride), center, rows_before + row + below)
                        },)*] });
                        store_at(slot, $combined);
                        (at, slot) = (at.add(S::ELEMENTS), slot.byte_add(16));
                    }
                }
            };
        }
        let (quick, watch, mut watched) = (S::Monoid::quick, S::Monoid::watch, splat(0u8).bitcast());
        accumulate!(0..gap, 4, |total, [a, b, c, d]| {
            watched = watch(watched, watch(watch(a, b), watch(c, d)));
            (quick(total, quick(quick(a, b), quick(c, d))).to_bytes() | S::Monoid::nans(total)).bitcast()
        });
        // If a NaN may have been lost, do all rows again with the exact `combine`. Repeating elements does not change
        // an extreme.
        let first = if S::Monoid::is_suspect(watched) { 0 } else { 4 * gap };
        accumulate!(first..rows, 1, |total, [terms]| combine(total, terms));
    }
}

/// Whether each element is its center, or NaN: a NaN anywhere is the extreme that is looked for.
#[inline(always)]
pub fn matches<T: Lane>(x: V<T>, center: V<T>) -> Mask<T> {
    x.simd_eq(center) | x.simd_ne(x)
}

/// [`matches`] for the vector at column `col` of a row, which must be readable.
#[inline(always)]
unsafe fn hits<T: Lane>(row: *const T, col: usize, center: V<T>) -> Mask<T> {
    matches::<T>(unsafe { load_at(row.add(col)) }, center)
}

/// For each row, finds the first column that [`matches`] and writes `LONGEST_ROW - column` as an `i32`, or 0 if none
/// does. The earliest match is then the largest result.
#[inline(never)]
pub unsafe fn find_along<T: Lane>(block: &ReduceBlock) {
    let (cols, lanes) = (block.cols, T::LANES);
    let last = cols.saturating_sub(lanes);
    for row in 0..block.rows {
        // SAFETY: `ReduceBlock` promises the rows and the spare bytes after them.
        unsafe {
            let start = block.data.add(row * block.stride).cast::<T>();
            let center = splat(*block.centers.cast::<T>().add(row));
            let rank = block.out.cast::<i32>().add(row);
            let ranked = |first: usize| (LONGEST_ROW as i32 - first as i32) & -i32::from(first < cols);
            if cols <= lanes {
                *rank = ranked((hits(start, 0, center).to_bitmask() as u32).trailing_zeros() as usize);
                continue;
            }
            let mut col = 0;
            while col + 4 * lanes <= cols
                && !(hits(start, col, center)
                    | hits(start, col + lanes, center)
                    | hits(start, col + 2 * lanes, center)
                    | hits(start, col + 3 * lanes, center))
                .any_true()
            {
                col += 4 * lanes;
            }
            // The next four vectors hold the first match or end the row. They are all read, to spare a branch.
            let (mut found, first) = (0u64, col.min(last));
            seq!(I in 0..4 {
                let at = last.min(col + I * lanes);
                found |= hits(start, at, center).to_bitmask() << (at - first);
            });
            *rank = ranked(first + found.trailing_zeros() as usize);
        }
    }
}
