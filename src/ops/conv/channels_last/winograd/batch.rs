//! Convolves one batch of tiles: transforms the inputs and the filters, multiplies them, and transforms the sums back.
#![expect(unsafe_code)]

use super::super::filters::PanelScratch;
use super::super::panels::PANEL;
use super::super::product::IndirectProduct;
use super::super::{ConvJob, Filters};
use super::plan::WinogradPlan;
use super::transforms::{OutputTile, TransformPass, VectorLines};
use crate::error::Result;
use crate::ops::tasks::piece;
use crate::parallel::Disjoint;
use crate::tensor::HeapScratch;
use crate::tensor::copy::copy_run;
use bytemuck::cast_slice_mut;
use std::ops::Range;

/// The most output channels in a block.
const BLOCK: usize = 4 * PANEL;
/// Roughly how many transformed weights are held at a time. They stay in the L2 cache while all tiles are multiplied by
/// them.
const WEIGHTS: usize = 5 << 14;
static NO_BIAS: [f32; BLOCK] = [0.0; BLOCK];

/// Some tiles of one group. Tiles are numbered through all images, line by line.
pub struct TileBatch<'a> {
    pub job: &'a ConvJob<'a>,
    pub filters: &'a Filters,
    pub plan: WinogradPlan,
    pub group: usize,
    pub tiles: Range<usize>,
    pub out: &'a Disjoint<'a, f32>,
}

#[derive(Default)]
pub struct BatchScratch {
    panels: PanelScratch,
    points: HeapScratch,
    tables: HeapScratch,
}

/// The tiles of a batch that lie on one line.
struct TileStrip {
    image: usize,
    /// The first row of outputs.
    y: usize,
    /// Counted along the line.
    tiles: Range<usize>,
}

/// The distance between the matrices of two points. It is an odd number of cache lines, so that they do not evict each
/// other.
fn point_stride(values: usize) -> usize {
    values.next_multiple_of(16) | 16
}

impl TileBatch<'_> {
    fn each_strip(&self, visit: &mut dyn FnMut(&TileStrip)) {
        let [_, high, wide] = &self.job.geometry.dims;
        let (down, across) = (high.output.div_ceil(self.plan.height()), self.plan.across(wide));
        let mut tile = self.tiles.start;
        while tile < self.tiles.end {
            let (line, first) = (tile / across, tile % across);
            let tiles = first..across.min(first + self.tiles.end - tile);
            tile += tiles.len();
            visit(&TileStrip { image: line / down, y: line % down * self.plan.height(), tiles });
        }
    }

    /// The column of a tile's first output.
    fn column(&self, tile: usize) -> usize {
        let dilation = self.job.geometry.dims[2].dilation;
        let phase = if dilation == 1 { 0 } else { tile % dilation };
        (tile - phase) * self.plan.tile + phase
    }

    /// Computes the channels of `panels` for these tiles and applies the epilogue. Returns whether all sums were
    /// finite.
    ///
    /// # Safety
    /// No other task may use those outputs.
    pub unsafe fn convolve(&self, panels: Range<usize>, scratch: &mut BatchScratch) -> Result<bool> {
        let (&Self { filters, plan, group, .. }, geometry) = (self, &self.job.geometry);
        let (inputs, dilation, tiles) = (geometry.inputs, geometry.dims[2].dilation, self.tiles.len());
        // The later chunks of a filter read tiles past a strip's end.
        let (extra, mut input_tiles) = ((plan.chunks - 1) * dilation, 0);
        self.each_strip(&mut |strip| input_tiles += strip.tiles.len() + extra);

        // A square's filters are transformed two rows of points at a time.
        let held = if plan.square { 2 * plan.scheme.points } else { plan.scheme.points };
        let (pitch, panel_stride) = (inputs.next_multiple_of(4), plan.chunks * inputs * PANEL);
        // If the transformed input is too large for the cache, use each load of it for at least two panels.
        let fewest = if plan.points() * tiles * inputs > WEIGHTS { 2 } else { 1 };
        let step = (WEIGHTS / held / panel_stride).clamp(fewest, BLOCK / PANEL).min(panels.len());
        let input_stride = point_stride(input_tiles * pitch);
        let (filter_stride, sum_stride) =
            (point_stride(step * panel_stride), point_stride(plan.points() * step * PANEL));
        let len = plan.points() * input_stride + tiles * sum_stride + held * filter_stride;
        let values: &mut [f32] = cast_slice_mut(scratch.points.take(4 * (len + 2 * plan.points() * pitch.max(BLOCK)))?);
        let (points, rest) = values.split_at_mut(plan.points() * input_stride);
        let (sums, rest) = rest.split_at_mut(tiles * sum_stride);
        let (weights, spare) = rest.split_at_mut(held * filter_stride);

        let tables: &mut [usize] =
            cast_slice_mut(scratch.tables.take(size_of::<usize>() * (plan.chunks + 1) * (tiles + 1))?);
        let (sources, rest) = tables.split_at_mut(plan.chunks * tiles);
        let (runs, targets) = rest.split_at_mut(plan.chunks);
        let (points, mut row, mut input_row) = (points.as_mut_ptr(), 0, 0);
        self.each_strip(&mut |strip| {
            for tile in strip.tiles.start..strip.tiles.end + extra {
                let start = points.wrapping_add(input_row * pitch);
                // SAFETY: `points` has a row for each of these tiles at every point.
                unsafe { self.transform_input(strip, tile, start, input_stride, spare) };
                if tile < strip.tiles.end {
                    for chunk in 0..plan.chunks {
                        sources[chunk * tiles + row] = start.wrapping_add(chunk * dilation * pitch).expose_provenance();
                        runs[chunk] = chunk * inputs * PANEL;
                    }
                    (targets[row], row) = (row * sum_stride, row + 1);
                }
                input_row += 1;
            }
        });

        let channels = |panels: &Range<usize>| {
            let first = group * geometry.outputs;
            first + panels.start * PANEL..first + geometry.outputs.min(panels.end * PANEL)
        };
        let mut finite = true;
        for number in 0..panels.len().div_ceil(step) {
            let block = piece(panels.len(), step, number);
            let block = panels.start + block.start..panels.start + block.end;
            let stored = filters.panels(group, &block, &mut scratch.panels)?;
            for first_point in (0..plan.points()).step_by(held) {
                let to = VectorLines { start: weights.as_mut_ptr(), along: filter_stride, across: panel_stride };
                // SAFETY: the buffers were sized for these loops.
                unsafe {
                    self.transform_filters(stored, to, first_point / held);
                    let mut product = IndirectProduct {
                        sources: sources.as_ptr().cast(),
                        pitch: tiles,
                        shift: first_point * input_stride,
                        runs,
                        depth: inputs,
                        panels: to.start,
                        panel_stride,
                        cols: block.len() * PANEL,
                        bias: NO_BIAS.as_ptr(),
                        out: sums.as_mut_ptr().add(first_point * step * PANEL),
                        targets: targets.as_ptr(),
                    };
                    for _ in 0..held {
                        product.multiply(0..tiles);
                        product.shift += input_stride;
                        product.panels = product.panels.wrapping_add(filter_stride);
                        product.out = product.out.wrapping_add(step * PANEL);
                    }
                }
            }
            let (mut start, channels) = (sums.as_mut_ptr(), channels(&block));
            self.each_strip(&mut |strip| {
                for tile in strip.tiles.clone() {
                    // SAFETY: the sums have every point of each tile, and the outputs are the caller's.
                    finite &= unsafe { self.transform_output(strip, tile, start, step * PANEL, &channels, spare) };
                    start = start.wrapping_add(sum_stride);
                }
            });
        }
        unsafe { self.finish(&channels(&panels)) };
        Ok(finite)
    }

    /// Transforms the input of one tile, and writes its points `stride` apart. `spare` has space for two tiles.
    unsafe fn transform_input(
        &self,
        strip: &TileStrip,
        tile: usize,
        points: *mut f32,
        stride: usize,
        spare: &mut [f32],
    ) {
        let (Self { job, plan, .. }, inputs) = (self, self.job.geometry.inputs);
        let ([_, high, wide], pixel, scheme) = (&job.geometry.dims, job.input_channels(), plan.scheme);
        let (side, pitch) = (scheme.points, inputs.next_multiple_of(4));
        let rows = if plan.square { side } else { 1 };
        let (window, halfway) = spare.split_at_mut(rows * side * pitch);

        // A negative position wraps to a huge one, so one comparison checks both ends.
        let (top, left) = (high.source(strip.y, 0) as usize, wide.source(self.column(tile), 0) as usize);
        let offset =
            |y: usize, x: usize| ((strip.image * high.input + y) * wide.input + x) * pixel + self.group * inputs;
        let inside =
            top < high.input.saturating_sub(rows - 1) && left < wide.input.saturating_sub((side - 1) * wide.dilation);
        // Each row of the tile is a line.
        let mut from = VectorLines { start: window.as_mut_ptr(), along: pitch, across: side * pitch };
        // Read in place if the tile has no padding. Loads are whole vectors, so the last one must not run past the
        // input.
        if inside
            && (pitch == inputs || offset(top + rows - 1, left + (side - 1) * wide.dilation) + pitch <= job.input.len())
        {
            let start = job.input[offset(top, left)..].as_ptr().cast_mut();
            from = VectorLines { start, along: wide.dilation * pixel, across: wide.input * pixel };
        } else {
            window.fill(0.0);
            let before = |end: isize| ((end - left as isize).max(0) as usize).div_ceil(wide.dilation).min(side);
            let cols = before(0)..before(wide.input as isize);
            // Pixels that are adjacent in both the input and the window are copied at once.
            let together = if wide.dilation * pixel == pitch { cols.len().max(1) } else { 1 };
            for row in (0..rows).filter(|&row| top.wrapping_add(row) < high.input) {
                for col in cols.clone().step_by(together) {
                    let (y, x) = (top.wrapping_add(row), left.wrapping_add(col * wide.dilation));
                    let source = &job.input[offset(y, x)..][..(together - 1) * pitch + inputs];
                    let target = &mut window[(row * side + col) * pitch..][..source.len()];
                    // SAFETY: both have this length.
                    unsafe { copy_run(source.as_ptr().cast(), target.as_mut_ptr().cast(), 4 * source.len()) };
                }
            }
            from.start = window.as_mut_ptr();
        }
        unsafe {
            if plan.square {
                let to = VectorLines { start: halfway.as_mut_ptr(), along: side * pitch, across: pitch };
                (scheme.input)(scheme, &TransformPass { from: from.transposed(), to, len: pitch, repeats: side });
                from = to.transposed();
            }
            let to = VectorLines { start: points, along: stride, across: side * stride };
            (scheme.input)(scheme, &TransformPass { from, to, len: pitch, repeats: rows });
        }
    }

    /// Transforms some panels of filters. For a square tile it writes one `pair` of rows of points, and otherwise all
    /// points.
    unsafe fn transform_filters(&self, panels: &[f32], to: VectorLines, pair: usize) {
        let (Self { plan, filters, .. }, geometry) = (self, &self.job.geometry);
        let from = VectorLines {
            start: panels.as_ptr().cast_mut(),
            along: filters.tap_stride(),
            across: filters.panel_stride(),
        };
        let mut pass = TransformPass { from, to, len: geometry.inputs * PANEL, repeats: panels.len() / from.across };
        if plan.square {
            return unsafe { plan.scheme.square_filters(&pass, pair) };
        }
        for chunk in 0..plan.chunks {
            let given = if chunk + 1 < plan.chunks { plan.tile } else { geometry.taps() - chunk * plan.tile };
            unsafe { (plan.scheme.filters)(plan.scheme, &pass, given, plan.scheme.points + 1 - plan.tile) };
            pass.from.start = pass.from.start.wrapping_add(plan.tile * from.along);
            pass.to.start = pass.to.start.wrapping_add(pass.len);
        }
    }

    /// Transforms a tile's sums, whose points are `stride` apart, into `channels` of its outputs. Returns whether they
    /// are finite.
    unsafe fn transform_output(
        &self,
        strip: &TileStrip,
        tile: usize,
        sums: *mut f32,
        stride: usize,
        channels: &Range<usize>,
        spare: &mut [f32],
    ) -> bool {
        let Self { job, plan, .. } = self;
        let ([_, high, wide], pixel, scheme) = (&job.geometry.dims, job.output_channels(), plan.scheme);
        let (side, len, x) = (scheme.points, channels.len().next_multiple_of(4), self.column(tile));
        let rows = plan.height().min(high.output - strip.y);
        let left = wide.output.saturating_sub(x);
        let cols = if left >= plan.tile * wide.dilation { plan.tile } else { left.div_ceil(wide.dilation) };
        let (ragged, halfway) = spare.split_at_mut(plan.points() * BLOCK);
        let corner = ((strip.image * high.output + strip.y) * wide.output + x) * pixel + channels.start;
        let start = self.out.as_ptr().wrapping_add(corner);
        let target = VectorLines { start, along: wide.dilation * pixel, across: wide.output * pixel };
        let mut from = VectorLines { start: sums, along: stride, across: side * stride };
        unsafe {
            if plan.square {
                let to = VectorLines { start: halfway.as_mut_ptr(), along: side * len, across: len };
                let outputs = OutputTile { tile: plan.tile, count: rows, bias: NO_BIAS.as_ptr() };
                (scheme.output)(scheme, &TransformPass { from: from.transposed(), to, len, repeats: side }, &outputs);
                from = to.transposed();
            }
            let whole = len == channels.len();
            let to =
                if whole { target } else { VectorLines { start: ragged.as_mut_ptr(), along: len, across: cols * len } };
            let outputs = OutputTile { tile: plan.tile, count: cols, bias: job.bias.0[channels.start..].as_ptr() };
            let finite = (scheme.output)(scheme, &TransformPass { from, to, len, repeats: rows }, &outputs);
            for number in 0..if whole { 0 } else { rows * cols } {
                let pixel = target.start.add(number / cols * target.across + number % cols * target.along);
                copy_run(to.start.add(number * len).cast(), pixel.cast(), 4 * channels.len());
            }
            finite
        }
    }

    unsafe fn finish(&self, channels: &Range<usize>) {
        let (job, [_, high, wide]) = (self.job, &self.job.geometry.dims);
        self.each_strip(&mut |strip| {
            // A strip starts and ends with whole sets of interleaved tiles.
            let cols = self.column(strip.tiles.start)..wide.output.min(self.column(strip.tiles.end));
            for y in strip.y..high.output.min(strip.y + self.plan.height()) {
                let start = ((strip.image * high.output + y) * wide.output + cols.start) * job.output_channels();
                unsafe { job.finish(self.out, start, cols.len(), channels) };
            }
        });
    }
}
