//! One weight's product, a panel and some rows at a time.
#![expect(unsafe_code)]

use super::super::LinearTarget;
use super::activations::{Activations, Trailer};
use super::many_rows::{FACTORS, UnpackedSlab};
use super::one_row::PanelRun;
use super::outliers::{ColumnScratch, OutlierAdder, OutlierColumns};
use super::plan::PackedPlan;
use super::rounding::ActivationRounding;
use crate::ops::epilogue::Epilogue;
use crate::parallel::Disjoint;
use crate::quant::panels::QuantPanels;
use crate::quant::panels::form::{CHUNK, LINE, ROWS, ScaleLayout};
use crate::simd::*;
use crate::tensor::{Scratch, StackBuffer, Tensor};
use seq_macro::seq;
use std::ops::Range;

/// The space for a slab's codes, which shares the L1 cache with its scales and the totals.
const SLAB_BYTES: usize = 16 * 1024;

/// The panels in one call of the kernel for one row. They are still in the cache for its outliers, and for the next row.
const RUN_PANELS: usize = 4;

/// Adding -0 changes no value, where adding +0 would turn -0 into +0.
const NO_BIAS: &[f32; ROWS] = &[-0.0; ROWS];

pub struct PackedProduct<'a> {
    panels: &'a QuantPanels,
    pub plan: PackedPlan,
    outliers: OutlierAdder<'a>,
    /// The rows of the weight's storage that are wanted, and the panels that hold them.
    outputs: Range<usize>,
    pub wanted: Range<usize>,
    bias: Option<&'a [f32]>,
    epilogue: Epilogue<'a>,
    out: Disjoint<'a, f32>,
}

impl<'a> PackedProduct<'a> {
    #[inline(never)]
    pub fn new(x: &[f32], LinearTarget { weight, bias, epilogue, out }: &'a mut LinearTarget) -> Option<Self> {
        let (panels, outputs) = stored_rows(weight).filter(|_| !out.is_empty())?;
        let rows = x.len() / panels.row_len;
        assert!(out.len() as u64 == rows as u64 * outputs.len() as u64);
        let (plan, wanted) = (PackedPlan::new(panels, rows), outputs.start / ROWS..outputs.end.div_ceil(ROWS));
        let outliers = OutlierAdder::new(panels, plan.kernels.add_outlier);
        Some(Self {
            panels,
            plan,
            outliers,
            outputs,
            wanted,
            bias: *bias,
            epilogue: *epilogue,
            out: Disjoint::new(out),
        })
    }

    /// Computes the outputs of some panels for some rows.
    ///
    /// # Safety
    /// The activations must be rounded as the plan says, and no other task may have these rows of these panels.
    #[inline(always)]
    pub unsafe fn run(&self, activations: &Activations, rows: Range<usize>, panels: Range<usize>) {
        if rows.len() <= self.plan.few_rows {
            return self.row_by_row(activations, rows, panels);
        }
        let paired = rows.end - rows.len() % 2;
        for panel in panels {
            self.slab_by_slab(activations, rows.start..paired, panel);
            if paired < rows.end {
                self.row_by_row(activations, paired..rows.end, panel..panel + 1);
            }
        }
    }

    #[inline(never)]
    fn row_by_row(&self, activations: &Activations, rows: Range<usize>, panels: Range<usize>) {
        // The common case of `write`, inlined: for one row, its set-up would be much of a small panel's time.
        let first_whole = panels.start.max(self.outputs.start.div_ceil(ROWS));
        let end_whole = if self.plan.grouping.defers_scales { 0 } else { panels.end.min(self.outputs.end / ROWS) };
        let direct = first_whole..end_whole;
        let mut first = panels.start;
        while first < panels.end {
            let end = panels.end.min(first + RUN_PANELS);
            rows.clone().for_each(|row| self.one_row(activations, row, first..end, &direct));
            first = end;
        }
        // An activation is faster on one long run.
        if !self.epilogue.is_empty() && !direct.is_empty() {
            for row in rows {
                let (start, results) = self.results(row, direct.clone());
                self.epilogue.finish(start, results.as_flattened_mut());
            }
        }
    }

    /// A row's results for some of the task's panels, all of whose outputs are wanted, and their place in the output.
    #[inline(always)]
    fn results(&self, row: usize, panels: Range<usize>) -> (usize, &'a mut [[f32; ROWS]]) {
        let start = row * self.outputs.len() + panels.start * ROWS - self.outputs.start;
        // SAFETY: only this task has this row of these panels.
        (start, unsafe { self.out.slice(start, panels.len() * ROWS) }.as_chunks_mut().0)
    }

    /// Computes one row for at most [`RUN_PANELS`] panels.
    #[inline(always)]
    fn one_row(&self, activations: &Activations, row: usize, panels: Range<usize>, direct: &Range<usize>) {
        let PackedPlan { kernels, grouping, rounding, .. } = &self.plan;
        let panel_layout = &self.panels.panel_layout;
        // When scales are deferred, the kernel is that of the plainest form. Skip the part of the header that this form
        // lacks.
        let skipped = if grouping.defers_scales { panel_layout.form().header_bytes() - LINE } else { 0 };
        let mut scratch = StackBuffer::<{ 4 * ROWS * RUN_PANELS }>::uninit();
        let mut run = PanelRun {
            first: self.panels.bytes()[panels.start * panel_layout.panel_bytes + skipped..].as_ptr(),
            panel_bytes: panel_layout.panel_bytes,
            totals: scratch.take(panels.len()),
        };
        let spans = activations.row(row);
        // SAFETY: the activations were rounded for these panels and kernels.
        unsafe {
            let end = spans.add(rounding.spans * rounding.span_bytes());
            (kernels.one_row)(&mut run, spans, end, grouping, &self.panels.table);
        }
        let Trailer { factor, outliers, .. } = activations.trailer(row);
        let (factor, mut written) = (splat(factor * self.panels.tensor_scale), direct.end..direct.end);
        for (panel, totals) in panels.zip(run.totals) {
            if direct.contains(&panel) {
                let bias = self.bias.map_or(NO_BIAS, |all| &all[panel * ROWS - self.outputs.start..].as_chunks().0[0]);
                let out = &mut self.results(row, panel..panel + 1).1[0];
                seq!(QUAD in 0..4 { store(&mut out[4 * QUAD..], load(&totals[4 * QUAD..]) * factor + load(&bias[4 * QUAD..])); });
                written = written.start.min(panel)..panel + 1;
            } else {
                self.write(activations, row, panel, std::slice::from_mut(totals));
            }
        }
        if outliers > 0 && !written.is_empty() {
            let (first, results) = (written.start, self.results(row, written).1);
            for &outlier in activations.outliers(row) {
                self.outliers.add(outlier, first, results);
            }
        }
    }

    /// Computes an even number of rows for one panel.
    #[inline(never)]
    fn slab_by_slab(&self, activations: &Activations, rows: Range<usize>, panel: usize) {
        let (panel_layout, weights) = (&self.panels.panel_layout, self.panels.bytes().as_ptr());
        let PackedPlan { ref kernels, rounding: ActivationRounding { span, spans: all_spans, .. }, span_bytes, .. } =
            self.plan;
        // A slab is whole chunks, since a span is half a chunk or a multiple of one.
        let slab_spans = SLAB_BYTES / self.plan.rounding.line_bytes();
        let (mut line_scratch, mut factor_scratch, mut total_scratch) =
            (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
        let lines = line_scratch.take::<u8>(SLAB_BYTES).as_mut_ptr();
        let totals = zeroed(total_scratch.take(rows.len()));

        let (form, mut done) = (panel_layout.form(), 0);
        while done < all_spans {
            let spans = slab_spans.min(all_spans - done);
            let stretch = panel_layout.stretch(panel, done * span / CHUNK..(done + spans) * span / CHUNK);
            let factors = factor_scratch.take::<[f32; FACTORS]>(spans);
            // SAFETY: the stretch lies in the panels, a slab fits its space, and the activations were rounded for both.
            unsafe {
                let factor_step = size_of::<[f32; FACTORS]>();
                let mut slab =
                    UnpackedSlab { lines, factors: std::ptr::null(), spans, span_bytes, gap: 0, factor_step };
                if let Some(gap) = self.plan.gap.filter(|_| form.scaling == ScaleLayout::Single && !form.offsets) {
                    // These headers already are the factors. Reading them in place keeps them in one stream with the
                    // codes.
                    slab.factors = weights.add(stretch.header).cast();
                    slab.factor_step = if gap == 0 { 0 } else { span_bytes + gap };
                } else if !self.plan.grouping.defers_scales {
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
        let (Epilogue { residual, activation }, is_whole) = (self.epilogue, lanes.len() == ROWS);
        let mut padded;
        let bias: &[f32; ROWS] = match self.bias.map(|all| &all[column..][..lanes.len()]) {
            None => NO_BIAS,
            Some(own) if is_whole => &own.as_chunks().0[0],
            Some(own) => {
                padded = [0.0; ROWS];
                padded[lanes.clone()].copy_from_slice(own);
                &padded
            }
        };
        // The scales and offsets that the kernels left out.
        let (defers_scales, mut scratch) = (self.plan.grouping.defers_scales, StackBuffer::<{ 4 * FACTORS }>::uninit());
        let deferred: &mut [[f32; ROWS]] = scratch.take(2);
        if defers_scales {
            zeroed(deferred);
            let (weights, stretch) = (self.panels.bytes().as_ptr(), self.panels.panel_layout.stretch(panel, 0..1));
            // SAFETY: the stretch is the panel's first chunk.
            unsafe { (self.plan.kernels.unpack_factors)(weights, stretch, 1, bytemuck::cast_slice_mut(deferred)) };
        }
        let (is_direct, tensor_scale) = (is_whole && activation.is_none(), self.panels.tensor_scale);
        let mut column_scratch = ColumnScratch::uninit();
        let mut columns = OutlierColumns::new(&mut column_scratch, &self.outliers, panel);
        // From the first result to the last. Checking their bounds row by row would cost as much as writing them.
        let (start, len) = (first_row * width + column, (totals.len() * width).saturating_sub(width - lanes.len()));
        let (out, residual) = (self.out.whole(), residual.map(|all| &all[start..][..len]));
        assert!(start + len <= out.len());
        let (out, terms) = (out.cast::<f32>().wrapping_add(start), residual.filter(|_| is_whole).map(<[f32]>::as_ptr));
        let (mut trailers, mut at) = (activations.trailers(first_row), 0);
        for totals in &mut *totals {
            let (trailer, outliers) = trailers.take();
            let mut results: [F32; 4] = seq!(QUAD in 0..4 { [#(load(&totals[4 * QUAD..]),)*] });
            if defers_scales {
                seq!(QUAD in 0..4 {
                    let offset = load(&deferred[1][4 * QUAD..]) * splat(trailer.sum);
                    results[QUAD] = results[QUAD].mul_add(load(&deferred[0][4 * QUAD..]), offset);
                });
            }
            let factor = splat(trailer.factor * tensor_scale);
            seq!(QUAD in 0..4 { results[QUAD] = results[QUAD] * factor + load(&bias[4 * QUAD..]); });
            for &[column, value] in outliers {
                let weights = columns.get(column);
                seq!(QUAD in 0..4 { results[QUAD] = load(&weights[4 * QUAD..]).mul_add(splat(value), results[QUAD]); });
            }
            // SAFETY: a whole panel's results lie within the checked bounds, and only this task has them.
            unsafe {
                if let Some(terms) = terms {
                    seq!(QUAD in 0..4 { results[QUAD] += load_at(terms.add(at + 4 * QUAD)); });
                }
                let to = if is_direct { out.add(at) } else { totals.as_mut_ptr() };
                seq!(QUAD in 0..4 { store_at(to.add(4 * QUAD), results[QUAD]); });
            }
            at += width;
        }
        if is_direct {
            return;
        }
        if let Some(residual) = residual.filter(|_| !is_whole) {
            for (totals, terms) in totals.iter_mut().zip(residual.chunks(width)) {
                totals[lanes.clone()].iter_mut().zip(terms).for_each(|(value, term)| *value += term);
            }
        }
        // An activation is faster on one long run.
        if let Some(activation) = activation {
            activation.apply_here(totals.as_flattened_mut());
        }
        let mut to = out;
        for totals in &*totals {
            // SAFETY: as above, for the wanted lanes.
            unsafe {
                if is_whole {
                    seq!(QUAD in 0..4 { store_at(to.add(4 * QUAD), load(&totals[4 * QUAD..])); });
                } else {
                    to.copy_from_nonoverlapping(totals[lanes.clone()].as_ptr(), lanes.len());
                }
            }
            to = to.wrapping_add(width);
        }
    }
}

/// Zeroes with vector stores, as `memory.fill` would be a call out of wasm.
#[inline(always)]
fn zeroed(all: &mut [[f32; ROWS]]) -> &mut [[f32; ROWS]] {
    let zero = constant!(f32, 0.0);
    for totals in &mut *all {
        seq!(QUAD in 0..4 { store(&mut totals[4 * QUAD..], zero); });
    }
    all
}

/// If `weight` is consecutive whole rows of panels: those panels, and the range of rows.
pub fn stored_rows(weight: &Tensor) -> Option<(&QuantPanels, Range<usize>)> {
    let (panels, layout) = (QuantPanels::of(weight)?, weight.layout());
    let (&[rows, depth], &[row_stride, 1]) = (layout.shape.as_slice(), layout.strides.as_slice()) else {
        return None;
    };
    let first = layout.offset / panels.row_len;
    (depth == panels.row_len && first * depth == layout.offset && (rows == 1 || row_stride == depth as isize))
        .then_some((panels, first..first + rows))
}
