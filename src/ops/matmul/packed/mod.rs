//! Float activations times packed weights, mostly by integer dot products.
//!
//! The activations are rounded to 8 bits unless the codes are 8-bit floats, and the weight is reordered once into [`Panels`]. Every kernel does the
//! same arithmetic in the same order, so a row's result depends on neither the other rows nor the threads.

mod activations;
mod dots;
mod many_rows;
mod one_row;
mod plan;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;

use crate::error::Result;
use crate::parallel::{self, Disjoint};
use crate::quant::panels::Panels;
use crate::quant::panels::form::{CHUNK, ROWS, Scaling};
use crate::simd::*;
use crate::tensor::{Scratch, Tensor};
use activations::{Activations, Rounding};
use many_rows::{FACTORS, Slab};
use plan::Plan;
use seq_macro::seq;
use smallvec::SmallVec;
use std::hint::black_box;
use std::ops::Range;

/// The rows of activations that share one unpacking of the weight. They fit the L2 cache.
const BATCH: usize = 128;
/// The room for a slab's codes, which shares the L1 cache with its scales and the totals.
const SLAB_BYTES: usize = 16 * 1024;

/// `out[m, n] = x[m, k] . weight[n, k] + bias[n]`, or `false` when the float kernels must do it: for a weight that
/// is not whole rows of storage that fits [`Panels`], and for activations that hold NaN or an infinity.
///
/// Unless the weight is panels already, nothing may be borrowed from its storage during the call, on any thread.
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
            Some(product) if products.iter().all(|other| other.plan.rounding == product.plan.rounding) => {
                products.push(product)
            }
            _ => return Ok(false),
        }
    }
    let (rounding, mut heap) = (&products[0].plan.rounding, None);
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
            if batch.len() > product.plan.few_rows {
                paired += batch.len() & !1;
                product.slab_by_slab(&activations, batch.start..paired, panel);
            }
            if paired < batch.end {
                product.row_by_row(&activations, paired..batch.end, panel);
            }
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

struct Product<'a> {
    panels: &'a Panels,
    plan: Plan,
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
        let rows = x.len() / panels.geometry.row_len;
        assert!(
            out.len() as u64 == rows as u64 * outputs.len() as u64
                && bias.is_none_or(|bias| bias.len() == outputs.len())
        );
        let wanted = outputs.start / ROWS..outputs.end.div_ceil(ROWS);
        Some(Self { panels, plan: Plan::new(panels, rows), outputs, wanted, bias: *bias, out: Disjoint::new(out) })
    }

    #[inline(always)]
    fn row_by_row(&self, activations: &Activations, rows: Range<usize>, panel: usize) {
        let weights = self.panels.bytes()[panel * self.panels.arrangement.panel_bytes..].as_ptr();
        let mut room = Scratch::uninit();
        let totals = room.take::<[f32; ROWS]>(rows.len());
        for (row, totals) in rows.clone().zip(&mut *totals) {
            let spans = activations.row(row);
            // SAFETY: the activations were rounded for these panels and kernels.
            unsafe {
                let end = spans.add(self.plan.rounding.spans * self.plan.rounding.span_bytes());
                (self.plan.kernels.one_row)(weights, spans, end, &self.plan.grouping, totals.as_mut_ptr());
            }
        }
        self.write(activations, rows.start, panel, totals);
    }

    /// Takes an even number of rows.
    #[inline(never)]
    fn slab_by_slab(&self, activations: &Activations, rows: Range<usize>, panel: usize) {
        let (arrangement, weights) = (&self.panels.arrangement, self.panels.bytes().as_ptr());
        let Plan { ref kernels, rounding: Rounding { span, spans: all_spans, .. }, span_bytes, .. } = self.plan;
        // That makes whole chunks, as a span is half a chunk or a multiple of one.
        let slab_spans = SLAB_BYTES / self.plan.rounding.line_bytes();
        let (mut line_room, mut factor_room, mut total_room) =
            (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
        let lines = line_room.take::<u8>(SLAB_BYTES).as_mut_ptr();
        let (totals, zero) = (total_room.take::<[f32; ROWS]>(rows.len()), black_box(splat(0.0f32)));
        for totals in &mut *totals {
            // A fill would be a call out of wasm.
            seq!(QUAD in 0..4 { store(&mut totals[4 * QUAD..], zero); });
        }

        let mut done = 0;
        while done < all_spans {
            let spans = slab_spans.min(all_spans - done);
            let stretch = arrangement.stretch(panel, done * span / CHUNK..(done + spans) * span / CHUNK);
            let factors = factor_room.take::<[f32; FACTORS]>(spans);
            // SAFETY: the stretch lies in the panels, a slab fits its room, and the activations were rounded for both.
            unsafe {
                let factor_step = size_of::<[f32; FACTORS]>();
                let mut slab = Slab { lines, factors: std::ptr::null(), spans, span_bytes, gap: 0, factor_step };
                if let Some(gap) = self.plan.gap.filter(|_| arrangement.form().scaling == Scaling::Single) {
                    // These headers are the factors, and are best read in their turn, as one stream with the codes.
                    slab.factors = weights.add(stretch.header).cast();
                    slab.factor_step = if gap == 0 { 0 } else { span_bytes + gap };
                } else {
                    (kernels.unpack_factors)(weights, stretch, self.plan.grouping.chunks_per_span, factors);
                    slab.factors = factors.as_ptr().cast();
                }
                match self.plan.gap {
                    Some(gap) => (slab.lines, slab.gap) = (weights.add(stretch.start()), gap),
                    None => (kernels.unpack_codes)(weights, stretch, lines),
                }
                let mut upper = activations.row(rows.start).add(done * self.plan.rounding.span_bytes());
                for totals in totals.as_chunks_mut::<2>().0 {
                    let lower = upper.add(activations.row_bytes());
                    (kernels.two_rows)(&slab, upper, lower, totals.as_mut_ptr().cast());
                    upper = lower.wrapping_add(activations.row_bytes());
                }
            }
            done += spans;
        }
        self.write(activations, rows.start, panel, totals);
    }

    /// Scales the totals of some rows for a panel, adds the bias and stores those that are wanted.
    #[inline(never)]
    fn write(&self, activations: &Activations, first_row: usize, panel: usize, totals: &[[f32; ROWS]]) {
        let (first, end) = (self.outputs.start.max(panel * ROWS), self.outputs.end.min((panel + 1) * ROWS));
        let (column, len, width) = (first - self.outputs.start, end - first, self.outputs.len());
        // Adding -0 changes nothing.
        let bias = self.bias.map_or(&[-0.0; ROWS][..], |bias| &bias[column..]);
        let tensor_scale = self.panels.tensor_scale;
        for (row, totals) in (first_row..).zip(totals) {
            let factor = activations.factor(row) * tensor_scale;
            // SAFETY: only this task has this row and panel, and the bias is as long as a row.
            unsafe {
                let out = self.out.as_ptr().add(row * width + column);
                if len == ROWS {
                    seq!(QUAD in 0..4 {
                        store_at(out.add(4 * QUAD), load(&totals[4 * QUAD..]) * factor + load_at(bias.as_ptr().add(4 * QUAD)));
                    });
                } else {
                    (0..len)
                        .for_each(|index| out.add(index).write(totals[first % ROWS + index] * factor + bias[index]));
                }
            }
        }
    }
}
