//! Which keys a query sees: by their positions, and by masks.

use super::{AttentionSizes, kernels};
use crate::error::Result;
use crate::simd::FloatLane;
use crate::tensor::{Axes, DType, Element, Region, Shape, Tensor, advance, merged_axes};
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

/// How many keys a query sees on either side of its own position. `None` is all.
#[derive(Clone, Copy, Default)]
pub struct KeyWindow {
    pub before: Option<usize>,
    pub after: Option<usize>,
}

impl KeyWindow {
    /// Everything, or with `causal` no later key.
    pub fn causal(causal: bool) -> Self {
        Self { before: None, after: causal.then_some(0) }
    }

    /// The keys that query number `query` sees.
    #[inline(always)]
    pub(super) fn visible(self, span: SequenceSpan, query: usize) -> Range<usize> {
        let position = span.first_query + query as i64;
        let limited = |key: i64| key.min(span.keys as i64).max(0) as usize;
        let start = self.before.map_or(0, |before| limited(position - before as i64));
        start..self.after.map_or(span.keys, |after| limited(position + after as i64 + 1))
    }
}

/// How the queries of one sequence lie among its keys.
#[derive(Clone, Copy)]
pub struct SequenceSpan {
    /// The number of real keys. Any after them are padding.
    pub keys: usize,
    /// The position of the first query among the keys, of a magnitude below 2^32. The other queries follow it.
    pub first_query: i64,
}

impl SequenceSpan {
    /// The last query lines up with the last key.
    pub fn ending_together(queries: usize, keys: usize) -> Self {
        Self { keys, first_query: keys as i64 - queries as i64 }
    }
}

/// What a mask does to the scores.
#[derive(Clone, Copy)]
pub enum MaskEffect {
    Add,
    /// Raises a score to the mask's value.
    AtLeast,
    /// Replaces a score by `value` where the mask is `when`.
    Fill {
        when: bool,
        value: f64,
    },
}

impl MaskEffect {
    /// A bool mask hides the keys where it is false, and any other is added.
    pub fn usual(mask: Tensor) -> (Tensor, Self) {
        let effect = match mask.dtype() {
            DType::Bool => Self::Fill { when: false, value: f64::NEG_INFINITY },
            _ => Self::Add,
        };
        (mask, effect)
    }
}

/// One query: its item of the batch, its head and its position, and the range of keys in its window.
pub(super) struct QueryRow {
    pub item: usize,
    pub head: usize,
    pub position: usize,
    pub first_key: usize,
    pub end_key: usize,
}

impl QueryRow {
    /// Its number among the rows of `[batch, heads, queries]`.
    #[inline(always)]
    pub fn row(&self, sizes: &AttentionSizes) -> usize {
        (self.item * sizes.query_heads + self.head) * sizes.queries + self.position
    }
}

/// A tensor broadcast over the scores.
pub struct ScoreMask<'a> {
    tensor: &'a Tensor,
    effect: MaskEffect,
    batch: Axes,
    /// The strides from head to head, query to query, and key to key.
    strides: [isize; 3],
}

impl<'a> ScoreMask<'a> {
    /// `scores` is the shape `[..., heads, queries, keys]`.
    pub fn new(tensor: &'a Tensor, effect: MaskEffect, scores: &[usize]) -> Result<Self> {
        let (layout, rank) = (tensor.layout().broadcast_to(scores)?, scores.len());
        let batch = merged_axes(&[&layout], &(0..rank - 3).collect::<Shape>());
        let strides = [layout.strides[rank - 3], layout.strides[rank - 2], layout.strides[rank - 1]];
        Ok(Self { tensor, effect, batch, strides })
    }

    #[inline(always)]
    fn region(&self, place: &QueryRow, keys: &Range<usize>) -> Region {
        let ([by_head, by_query, by_key], mut offset) = (self.strides, [self.tensor.layout().offset]);
        if place.item > 0 {
            advance(&self.batch, place.item, &mut offset);
        }
        let distance =
            place.head as isize * by_head + place.position as isize * by_query + keys.start as isize * by_key;
        Region::line(offset[0].wrapping_add_signed(distance), keys.len(), by_key)
    }

    /// Masks one query's `scores` for `keys`. They are padded to whole vectors, and `scratch` is as long.
    #[inline(never)]
    pub(super) fn apply<T: FloatLane + Element>(
        &self,
        place: &QueryRow,
        keys: &Range<usize>,
        scores: &mut [T],
        scratch: &mut [T],
    ) {
        let region = self.region(place, keys);
        let mask = match self.tensor.borrow_region(&region, T::DTYPE) {
            Some(bytes) if keys.len() == scores.len() => cast_slice(bytes),
            _ => {
                self.tensor.read_region(&region, T::DTYPE, cast_slice_mut(&mut scratch[..keys.len()]));
                &*scratch
            }
        };
        match self.effect {
            MaskEffect::Add => kernels::add(scores, mask),
            MaskEffect::AtLeast => kernels::raise(scores, mask),
            MaskEffect::Fill { when, value } => kernels::fill(scores, mask, when, kernels::number(value)),
        }
    }
}
