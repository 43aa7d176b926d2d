//! The loops of scaled dot-product attention, which `nn::Attention` and the models run.
//!
//! An [`AttentionJob`] is cut into blocks of query rows. A `worker` goes through the keys a block at a time with a
//! running softmax, as FlashAttention does, so the full matrix of scores never exists. Query heads that share a
//! key/value head are handled together, as rows ordered by position and then by head, so that they share each block of
//! keys and values.

mod heads;
mod kernels;
mod masks;
mod planes;
mod worker;

pub use heads::Heads;
pub use masks::{KeyWindow, MaskEffect, ScoreMask, SequenceSpan};
pub use planes::Planes;

use crate::error::Result;
use crate::ops::tasks::{pieces, tasks_for, try_ranges};
use crate::parallel::{self, Disjoint};
use crate::simd::FloatLane;
use crate::tensor::{Axis, DType, Element};
use worker::{FEW_ROWS, ROW_BLOCK, STRIP, Worker};

#[derive(Clone, Copy, Default)]
pub struct AttentionSettings {
    /// `1 / sqrt(size)` by default.
    pub scale: Option<f64>,
    /// Limits each score to `softcap * tanh(score / softcap)`, before any mask.
    pub softcap: Option<f64>,
    pub window: KeyWindow,
    pub undefined: UndefinedSoftmax,
}

/// What a query gives when its softmax is undefined: every key is hidden, or a score is NaN.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum UndefinedSoftmax {
    /// Zeros if every key is hidden, and NaN if a score is NaN.
    #[default]
    ZeroIfHidden,
    Zero,
    Nan,
}

/// The steps that scores go through, in order.
#[derive(Clone, Copy, PartialEq)]
pub enum ScoreStage {
    Scaled,
    Capped,
    Masked,
    Weights,
}

#[derive(Clone, Copy)]
pub struct AttentionSizes {
    pub query_heads: usize,
    /// Divides `query_heads`.
    pub key_heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
    pub value_size: usize,
}

#[derive(Clone, Copy)]
pub struct AttentionJob<'a> {
    pub settings: AttentionSettings,
    pub sizes: AttentionSizes,
    pub query: Heads<'a>,
    pub key: Heads<'a>,
    pub value: Heads<'a>,
    /// The batch dims, with the strides of the query, key and value.
    pub batch: &'a [Axis],
    /// Applied in order.
    pub masks: &'a [ScoreMask<'a>],
    /// One for each item of the batch, or one for all. With none, the last query lines up with the last key.
    pub spans: &'a [SequenceSpan],
    /// Attention sinks: for each query head, the score of one extra key whose value is zero.
    pub sinks: &'a [f32],
}

/// Where results go. The items of a batch follow each other.
pub struct AttentionOutput<'a, T> {
    pub values: &'a mut [T],
    /// Whether an item is `[queries, heads, value_size]`, and not `[heads, queries, value_size]`.
    pub by_position: bool,
    /// `[heads, queries, keys]` for each item.
    pub scores: Option<(ScoreStage, &'a mut [T])>,
}

/// An [`AttentionOutput`] of which tasks write different rows.
struct SharedOutput<'a, T> {
    values: Disjoint<'a, T>,
    by_position: bool,
    scores: Option<(ScoreStage, Disjoint<'a, T>)>,
}

impl<'a> AttentionJob<'a> {
    /// A job for a batch of one, with no masks.
    pub fn new(settings: AttentionSettings, sizes: AttentionSizes, [query, key, value]: [Heads<'a>; 3]) -> Self {
        Self { settings, sizes, query, key, value, batch: &[], masks: &[], spans: &[], sinks: &[] }
    }

    /// Writes `[queries, heads, value_size]` to `values`.
    pub fn run_by_position(&self, values: &mut [f32]) -> Result<()> {
        self.run(AttentionOutput { values, by_position: true, scores: None })
    }

    /// Runs on all threads.
    #[inline(never)]
    pub fn run<T: FloatLane + Element>(&self, out: AttentionOutput<T>) -> Result<()> {
        let AttentionSizes { query_heads, key_heads, queries, keys, size, value_size } = self.sizes;
        let rows = query_heads / key_heads.max(1) * queries;
        let groups = self.batch.iter().map(|axis| axis.size).product::<usize>() * key_heads;
        if rows == 0 || groups == 0 {
            return Ok(());
        }
        let few_rows = rows <= FEW_ROWS && T::DTYPE == DType::F32 && size.is_multiple_of(4) && size > 0;
        // Few rows are shared out one by one, as a model may have fewer key heads than there are threads.
        let unit = if few_rows {
            1
        } else {
            let even = pieces(rows, rows.div_ceil(ROW_BLOCK));
            even.next_multiple_of(STRIP).min(rows)
        };
        let units = pieces(rows, unit);
        let row_work = (keys as u64).saturating_mul((size + value_size + 16) as u64);
        let tasks = tasks_for(row_work.saturating_mul(groups as u64 * (rows as u64 + 2)));
        let most = parallel::threads() * if few_rows { 1 } else { 4 };
        let out = SharedOutput {
            values: Disjoint::new(out.values),
            by_position: out.by_position,
            scores: out.scores.map(|(stage, scores)| (stage, Disjoint::new(scores))),
        };
        try_ranges(groups * units, tasks.min(most), &|mut share| {
            let mut memory = None;
            let mut worker = Worker::new(self, &out, few_rows, if few_rows { rows } else { unit }, &mut memory)?;
            while !share.is_empty() {
                let (group, first) = (share.start / units, share.start % units);
                let taken = if few_rows { share.len().min(units - first) } else { 1 };
                worker.attend(group / key_heads, group % key_heads, first * unit..rows.min((first + taken) * unit));
                share.start += taken;
            }
            Ok(())
        })
    }
}
