//! One weight's product, a panel and some rows at a time.
#![expect(unsafe_code)]

use super::super::Target;
use super::activations::{Activations, Rounding};
use super::many_rows::{FACTORS, Slab};
use super::plan::Plan;
use super::stored_rows;
use crate::ops::epilogue::Epilogue;
use crate::parallel::Disjoint;
use crate::quant::panels::Panels;
use crate::quant::panels::form::{CHUNK, ROWS, Scaling};
use crate::simd::*;
use crate::tensor::Scratch;
use seq_macro::seq;
use std::hint::black_box;
use std::ops::Range;

/// The room for a slab's codes, which shares the L1 cache with its scales and the totals.
const SLAB_BYTES: usize = 16 * 1024;

pub struct Product<'a> {
    panels: &'a Panels,
    pub plan: Plan,
    /// The rows of the weight's storage that are wanted, and the panels that hold them.
    outputs: Range<usize>,
    pub wanted: Range<usize>,
    bias: Option<&'a [f32]>,
    epilogue: Epilogue<'a>,
    out: Disjoint<'a, f32>,
}

impl<'a> Product<'a> {
    #[inline(never)]
    pub fn new(x: &[f32], Target { weight, bias, epilogue, out }: &'a mut Target) -> Option<Self> {
        let (panels, outputs) = stored_rows(weight).filter(|_| !out.is_empty())?;
        let rows = x.len() / panels.row_len;
        assert!(out.len() as u64 == rows as u64 * outputs.len() as u64);
        let (plan, wanted) = (Plan::new(panels, rows), outputs.start / ROWS..outputs.end.div_ceil(ROWS));
        Some(Self { panels, plan, outputs, wanted, bias: *bias, epilogue: *epilogue, out: Disjoint::new(out) })
    }

    /// Computes a panel's outputs for some rows.
    ///
    /// # Safety
    /// The activations must be rounded as the plan says, and no other task may have these rows and this panel.
    #[inline(always)]
    pub unsafe fn run(&self, activations: &Activations, rows: Range<usize>, panel: usize) {
        let mut paired = rows.start;
        if rows.len() > self.plan.few_rows {
            paired += rows.len() & !1;
            self.slab_by_slab(activations, rows.start..paired, panel);
        }
        if paired < rows.end {
            self.row_by_row(activations, paired..rows.end, panel);
        }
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
                (self.plan.kernels.one_row)(
                    weights,
                    spans,
                    end,
                    &self.plan.grouping,
                    &self.panels.table,
                    totals.as_mut_ptr(),
                );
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

        let (form, mut done) = (arrangement.form(), 0);
        while done < all_spans {
            let spans = slab_spans.min(all_spans - done);
            let stretch = arrangement.stretch(panel, done * span / CHUNK..(done + spans) * span / CHUNK);
            let factors = factor_room.take::<[f32; FACTORS]>(spans);
            // SAFETY: the stretch lies in the panels, a slab fits its room, and the activations were rounded for both.
            unsafe {
                let factor_step = size_of::<[f32; FACTORS]>();
                let mut slab = Slab { lines, factors: std::ptr::null(), spans, span_bytes, gap: 0, factor_step };
                if let Some(gap) = self.plan.gap.filter(|_| form.scaling == Scaling::Single && !form.offsets) {
                    // These headers are the factors, and are best read in their turn, as one stream with the codes.
                    slab.factors = weights.add(stretch.header).cast();
                    slab.factor_step = if gap == 0 { 0 } else { span_bytes + gap };
                } else {
                    (kernels.unpack_factors)(weights, stretch, self.plan.grouping.chunks_per_span, factors);
                    slab.factors = factors.as_ptr().cast();
                }
                match self.plan.gap {
                    Some(gap) => (slab.lines, slab.gap) = (weights.add(stretch.start()), gap),
                    None => (kernels.unpack_codes)(weights, stretch, &self.panels.table, lines),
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

    /// Turns the totals of some rows for a panel into results, and stores those that are wanted.
    #[inline(never)]
    fn write(&self, activations: &Activations, first_row: usize, panel: usize, totals: &mut [[f32; ROWS]]) {
        let (first, end) = (self.outputs.start.max(panel * ROWS), self.outputs.end.min((panel + 1) * ROWS));
        let (column, lanes, width) = (first - self.outputs.start, first % ROWS..end - panel * ROWS, self.outputs.len());
        // Adding -0 changes nothing.
        let mut bias = [-0.0; ROWS];
        if let Some(all) = self.bias {
            add(&mut bias, &lanes, &all[column..]);
        }
        for (row, totals) in (first_row..).zip(&mut *totals) {
            let (factor, outliers) = activations.remainder(row);
            let factor = splat(factor * self.panels.tensor_scale);
            seq!(QUAD in 0..4 {
                let result = load(&totals[4 * QUAD..]) * factor + load(&bias[4 * QUAD..]);
                store(&mut totals[4 * QUAD..], result);
            });
            if !outliers.is_empty() {
                (self.plan.kernels.add_outliers)(self.panels, panel, outliers, totals);
            }
            if let Some(residual) = self.epilogue.residual {
                add(totals, &lanes, &residual[row * width + column..]);
            }
        }
        if let Some(activation) = self.epilogue.activation {
            activation.apply_here(totals.as_flattened_mut());
        }
        for (row, totals) in (first_row..).zip(&*totals) {
            // SAFETY: only this task has this row and panel.
            let out = unsafe { self.out.slice(row * width + column, lanes.len()) };
            match out.first_chunk_mut::<ROWS>() {
                Some(out) => seq!(QUAD in 0..4 {{ #(store(&mut out[4 * QUAD..], load(&totals[4 * QUAD..]));)* }}),
                None => out.copy_from_slice(&totals[lanes.clone()]),
            }
        }
    }
}

/// Adds the first of `terms` to some lanes.
#[inline(always)]
fn add(values: &mut [f32; ROWS], lanes: &Range<usize>, terms: &[f32]) {
    if let Some(terms) = terms.first_chunk::<ROWS>().filter(|_| lanes.start == 0) {
        seq!(QUAD in 0..4 {
            let sum = load(&values[4 * QUAD..]) + load(&terms[4 * QUAD..]);
            store(&mut values[4 * QUAD..], sum);
        });
    } else {
        values[lanes.clone()].iter_mut().zip(terms).for_each(|(value, term)| *value += term);
    }
}
