//! Float activations times packed weights, by integer dot products.
//!
//! The activations are rounded to 8 bits, and the weight is reordered once into [`Panels`]. Every kernel does the
//! same arithmetic in the same order, so a row's result depends on neither the other rows nor the threads.

mod activations;
mod dots;
mod many_rows;
mod one_row;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;

use crate::error::Result;
use crate::parallel::{self, Disjoint};
use crate::quant::panels::form::{CHUNK, FORMS, LINE, ROWS, Scaling, with_form};
use crate::quant::panels::{Arrangement, Panels};
use crate::simd::dot::{ByteDot, probe_byte_dot};
use crate::simd::*;
use crate::tensor::{Scratch, Tensor};
use activations::{Activations, MAX_SPAN, Rounding};
use dots::{BYTES, Lanes, MINIFLOAT_BIAS, PAIRS, Placement, WIDE};
use many_rows::{FACTORS, Slab, TwoRows, UnpackCodes, UnpackFactors, two_rows, unpack_codes, unpack_factors};
use one_row::{Grouping, OneRow, one_row};
use seq_macro::seq;
use smallvec::SmallVec;
use std::ops::Range;

/// The rows of activations that share one unpacking of the weight. They fit the L2 cache.
const BATCH: usize = 128;
/// The room for a slab's codes, which shares the L1 cache with its scales and the totals.
const SLAB_BYTES: usize = 16 * 1024;

/// `out[m, n] = x[m, k] . weight[n, k] + bias[n]`, or `false` when the float kernels must do it: for a weight that
/// is not whole rows of storage that fits [`Panels`], and for activations that hold NaN or an infinity.
///
/// Nothing may be borrowed from the weight's storage during the call.
pub fn multiply(x: &[f32], weight: &Tensor, bias: Option<&[f32]>, out: &mut [f32]) -> Result<bool> {
    multiply_together(x, &mut [Target { weight, bias, out }])
}

/// The arguments of [`multiply`] but `x`.
pub struct Target<'a> {
    pub weight: &'a Tensor,
    pub bias: Option<&'a [f32]>,
    pub out: &'a mut [f32],
}

/// [`multiply`] for several weights, with one rounding of `x` and one job for the threads. It is also `false`, with
/// nothing written, if the weights need different roundings.
#[inline(never)]
pub fn multiply_together(x: &[f32], targets: &mut [Target]) -> Result<bool> {
    let mut products = SmallVec::<[Product; 3]>::new();
    for target in targets {
        match Product::new(x, target) {
            Some(product) if products.iter().all(|other| other.rounding == product.rounding) => products.push(product),
            _ => return Ok(false),
        }
    }
    let (rounding, mut heap) = (&products[0].rounding, None);
    let mut stack = Scratch::uninit();
    let Some(activations) = Activations::round(x, rounding, &mut stack, &mut heap)? else {
        return Ok(false);
    };

    let rows = x.len() / rounding.depth;
    let (batches, panels) = (rows.div_ceil(BATCH), products.iter().map(|product| product.wanted.len()).sum::<usize>());
    let (batch_rows, products) = (rows.div_ceil(batches).next_multiple_of(2), products.as_slice());
    // Sixteen products take about as long as one cheap operation on four floats.
    let cost = (ROWS / 4 * rounding.depth).saturating_mul(rows.min(BATCH) + 1);
    parallel::ranges(batches * panels, cost, &move |tiles| {
        for tile in tiles {
            let (first_row, mut index, mut product) = (tile / panels * batch_rows, tile % panels, products);
            while index >= product[0].wanted.len() {
                (index, product) = (index - product[0].wanted.len(), &product[1..]);
            }
            let (product, batch) = (&product[0], first_row..rows.min(first_row + batch_rows));
            let (panel, mut paired) = (product.wanted.start + index, batch.start);
            if batch.len() > product.few_rows {
                paired += batch.len() & !1;
                product.slab_by_slab(&activations, batch.start..paired, panel);
            }
            product.row_by_row(&activations, paired..batch.end, panel);
        }
    });
    Ok(true)
}

/// The rows of quantized storage that a matrix is, if it is consecutive whole ones.
fn stored_rows(weight: &Tensor) -> Option<Range<usize>> {
    let (row_len, layout) = (crate::quant::geometry(weight)?.row_len, weight.layout());
    let (&[rows, depth], &[row_stride, 1]) = (layout.shape.as_slice(), layout.strides.as_slice()) else {
        return None;
    };
    let first = layout.offset.checked_div(row_len)?;
    (depth == row_len && first * row_len == layout.offset && (rows == 1 || row_stride == row_len as isize))
        .then_some(first..first + rows)
}

/// Makes spans as long as they may be while all are alike and none crosses a block.
fn plan(arrangement: &Arrangement, depth: usize, lanes: Lanes) -> (Grouping, Rounding) {
    let Arrangement { chunks, chunks_per_block, bias, .. } = *arrangement;
    let form = arrangement.form();
    let most = match form.scaling {
        // 16 bits hold 16 products of up to 12 x 127, or 32 of up to 8 x 127, and each half of a lane gets half a span's.
        Scaling::Single if form.halved || (lanes == Lanes::Pairs && form.minifloat) => 1,
        Scaling::Single if lanes == Lanes::Pairs && form.bits == 4 => 2,
        Scaling::Single => MAX_SPAN / CHUNK,
        _ => 1,
    };
    let fits = |&count: &usize| chunks.is_multiple_of(count) && chunks_per_block.is_multiple_of(count);
    let chunks_per_span = (2..=most).rev().find(fits).unwrap_or(1);
    let span = chunks_per_span * form.group();
    let (bias, gain) = if form.minifloat { (MINIFLOAT_BIAS, 0.5) } else { (bias, form.gain()) };
    let rounding = Rounding {
        lanes,
        placement: Placement::of(form, lanes),
        depth,
        span,
        spans: chunks * CHUNK / span,
        bias: bias.into(),
        gain,
    };
    (Grouping { chunks_per_span, spans_per_block: chunks_per_block / chunks_per_span }, rounding)
}

struct Kernels {
    lanes: Lanes,
    one_row: OneRow,
    unpack_codes: UnpackCodes,
    unpack_factors: UnpackFactors,
    two_rows: TwoRows,
}

impl Kernels {
    /// The fastest kernels that are exact on this engine.
    #[inline(always)]
    fn choose<const FORM: usize>() -> Self {
        match probe_byte_dot() {
            ByteDot::Missing => Self::new::<FORM, WIDE>(),
            ByteDot::Saturating if const { FORMS[FORM].bits == 8 } => Self::new::<FORM, WIDE>(),
            // Five bits that are not centred on zero would overflow 16-bit sums.
            ByteDot::Saturating if const { FORMS[FORM].bits != 8 && !(FORMS[FORM].bits == 5 && FORMS[FORM].offsets) } => {
                Self::new::<FORM, PAIRS>()
            }
            _ => Self::new::<FORM, BYTES>(),
        }
    }

    #[inline(always)]
    fn new<const FORM: usize, const LANES: u8>() -> Self {
        Self {
            lanes: const { Lanes::of(LANES) },
            one_row: one_row::<FORM, LANES>,
            unpack_codes: unpack_codes::<FORM, LANES>,
            unpack_factors: unpack_factors::<FORM>,
            two_rows: if const { FORMS[FORM].offsets } { two_rows::<LANES, true> } else { two_rows::<LANES, false> },
        }
    }
}

struct Product<'a> {
    panels: &'a Panels,
    kernels: Kernels,
    grouping: Grouping,
    rounding: Rounding,
    /// The bytes between spans, if the kernel for many rows can read the codes where they lie.
    gap: Option<usize>,
    /// Up to this many rows, unpacking the weight once costs more than it saves.
    few_rows: usize,
    /// The rows of the weight's storage that are wanted, and the panels that hold them.
    outputs: Range<usize>,
    wanted: Range<usize>,
    bias: Option<&'a [f32]>,
    out: Disjoint<'a, f32>,
}

impl<'a> Product<'a> {
    #[inline(never)]
    fn new(x: &[f32], Target { weight, bias, out }: &'a mut Target) -> Option<Self> {
        let outputs = stored_rows(weight).filter(|_| !out.is_empty())?;
        // SAFETY: operators run one at a time, and the caller holds nothing from this storage unless it is panels.
        let panels = unsafe { Panels::of(weight) }?;
        let depth = panels.geometry.row_len;
        assert!(out.len() == x.len() / depth * outputs.len() && bias.is_none_or(|bias| bias.len() == outputs.len()));
        let kernels = with_form!(panels.arrangement.form, FORM => Kernels::choose::<FORM>());
        let (grouping, rounding) = plan(&panels.arrangement, depth, kernels.lanes);
        let wanted = outputs.start / ROWS..outputs.end.div_ceil(ROWS);
        let (Arrangement { chunks, chunks_per_block, .. }, form) = (panels.arrangement, panels.arrangement.form());
        let gap = match grouping.spans_per_block {
            _ if form.bits != 8 || form.halved || kernels.lanes != Lanes::Bytes => None,
            1 => Some(form.header_bytes()),
            _ => (chunks_per_block >= chunks).then_some(0),
        };
        let few_rows = match form.bits {
            _ if gap.is_some() => 1,
            8 => 7,
            2 | 4 => 5,
            _ => 3,
        };
        Some(Self {
            panels,
            kernels,
            grouping,
            rounding,
            gap,
            few_rows,
            outputs,
            wanted,
            bias: *bias,
            out: Disjoint::new(out),
        })
    }

    #[inline(always)]
    fn row_by_row(&self, activations: &Activations, rows: Range<usize>, panel: usize) {
        let weights = self.panels.bytes()[panel * self.panels.arrangement.panel_bytes..].as_ptr();
        let mut room = std::mem::MaybeUninit::<[f32; ROWS]>::uninit();
        for row in rows {
            let spans = activations.row(row);
            // SAFETY: the activations were rounded for these panels and kernels, and the kernel fills the room.
            let totals = unsafe {
                let end = spans.add(self.rounding.spans * self.rounding.span_bytes());
                (self.kernels.one_row)(weights, spans, end, &self.grouping, room.as_mut_ptr().cast());
                room.assume_init_mut()
            };
            self.write(activations, row, panel, totals);
        }
    }

    /// Takes an even number of rows.
    #[inline(never)]
    fn slab_by_slab(&self, activations: &Activations, rows: Range<usize>, panel: usize) {
        let (arrangement, Rounding { lanes, span, .. }) = (&self.panels.arrangement, self.rounding);
        let chunks_per_span = self.grouping.chunks_per_span;
        let (mut line_room, mut factor_room, mut total_room) =
            (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
        let unpacked_chunk = CHUNK / 4 * lanes.words() * LINE;
        let slab_chunks = SLAB_BYTES / unpacked_chunk / chunks_per_span * chunks_per_span;
        let lines = line_room.take::<u8>(SLAB_BYTES).as_mut_ptr();
        let factors = factor_room.take::<f32>(slab_chunks * 2 * FACTORS).as_mut_ptr();
        let totals = total_room.take::<[f32; ROWS]>(rows.len());
        bytemuck::fill_zeroes(totals);

        let (weights, span_bytes) = (self.panels.bytes().as_ptr(), span / 4 * lanes.words() * LINE);
        let mut done = 0;
        for first in (0..arrangement.chunks).step_by(slab_chunks) {
            let chunks = slab_chunks.min(arrangement.chunks - first);
            let runs = arrangement.runs(panel, first..first + chunks);
            let mut slab = Slab { lines, factors, spans: chunks * CHUNK / span, span_bytes, gap: 0 };
            // SAFETY: the runs lie in the panels, a slab fits its room, and the activations were rounded for both.
            unsafe {
                match self.gap.zip(runs.clone().chunks().next()) {
                    Some((gap, chunk)) => (slab.lines, slab.gap) = (weights.add(chunk), gap),
                    None => (self.kernels.unpack_codes)(weights, runs.clone(), lines),
                }
                (self.kernels.unpack_factors)(weights, runs, chunks_per_span, factors);
                for (pair, totals) in totals.as_chunks_mut::<2>().0.iter_mut().enumerate() {
                    let (upper, lower) =
                        (activations.row(rows.start + 2 * pair), activations.row(rows.start + 2 * pair + 1));
                    (self.kernels.two_rows)(&slab, upper.add(done), lower.add(done), totals.as_mut_ptr().cast());
                }
            }
            done += slab.spans * self.rounding.span_bytes();
        }
        for (row, totals) in rows.zip(totals) {
            self.write(activations, row, panel, totals);
        }
    }

    /// Scales one row's totals for a panel, adds the bias and stores those that are wanted.
    #[inline(always)]
    fn write(&self, activations: &Activations, row: usize, panel: usize, totals: &mut [f32; ROWS]) {
        let factor = activations.factor(row) * self.panels.tensor_scale;
        let (first, end) = (self.outputs.start.max(panel * ROWS), self.outputs.end.min((panel + 1) * ROWS));
        let (column, len) = (first - self.outputs.start, end - first);
        // SAFETY: only this task has this row and panel, and the bias is as long as a row.
        unsafe {
            let out = self.out.as_ptr().add(row * self.outputs.len() + column);
            if len == ROWS {
                seq!(QUAD in 0..4 { let mut values~QUAD = load_at(totals.as_ptr().add(4 * QUAD)) * factor; });
                if let Some(bias) = self.bias {
                    seq!(QUAD in 0..4 { values~QUAD += load_at(bias.as_ptr().add(column).add(4 * QUAD)); });
                }
                seq!(QUAD in 0..4 { store_at(out.add(4 * QUAD), values~QUAD); });
            } else {
                for index in 0..len {
                    let value = totals[first % ROWS + index] * factor;
                    out.add(index).write(self.bias.map_or(value, |bias| value + bias[column + index]));
                }
            }
        }
    }
}
