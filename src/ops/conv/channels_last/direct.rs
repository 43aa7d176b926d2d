//! Any convolution as a matrix product that reads the input through pointers, without copying it (indirect
//! convolution).
//!
//! For a block of output pixels, a table points to the input pixel that each tap meets, or to a row of zeros. A
//! transposed convolution is one such product for each phase, that is each position within its stride.
#![expect(unsafe_code)]

use super::filters::PanelScratch;
use super::panels::PANEL;
use super::product::{IndirectProduct, TILE_ROWS};
use super::{ConvJob, Filters, even_pieces, view};
use crate::error::Result;
use crate::ops::conv::geometry::{ConvDim, ConvGeometry};
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::{self, Disjoint};
use crate::tensor::{Buffer, DType, Shape, Tensor, reserve};
use std::ops::Range;

/// The most pixels in a block. `TABLE` is the most entries in its table.
const BLOCK_PIXELS: usize = 40 * TILE_ROWS;
const TABLE: usize = 1 << 15;
/// About how many weights stay in the L2 cache while a block's pixels go by.
const WEIGHTS: usize = 1 << 15;
/// Roughly how many outputs are computed before the epilogue is applied to them, so that they are still in the L1
/// cache.
const FINISHED: usize = 1 << 11;
/// A *run* is the consecutive values behind one pointer. A run shorter than this takes as long to set up as to
/// multiply.
const SHORT_RUN: usize = 16;
/// Each phase needs tables of its own, so larger strides use another method.
pub const MAX_TRANSPOSED_STRIDE: usize = 64;

/// `x` as dense float32 with the channels last. With few channels, its rows are copied with their padding, so that all
/// taps of a filter row can be read as one run. `geometry` is then changed to describe the copy.
pub fn input(x: &Tensor, rank: usize, geometry: &mut ConvGeometry, transposed: bool) -> Result<Tensor> {
    let (pixels, wide) = (view(x, rank), &mut geometry.dims[2]);
    let width = wide.reach(wide.output);
    let short = geometry.inputs < SHORT_RUN && geometry.groups == 1 && wide.dilation == 1 && !transposed;
    if !short || !wide.meets_padding() || !(0..wide.kernel as isize).contains(&wide.padding) || width > 2 * wide.input {
        return pixels.dense_as(DType::F32);
    }
    let (dim, before, mut shape) = (x.rank() - 2, wide.padding as usize, Shape::from_slice(pixels.shape()));
    shape[dim] = width;
    let (mut padded, len) = (Tensor::zeros(DType::F32, &shape)?, wide.input.min(width - before));
    let inside = padded.layout().narrowed(dim, before, len);
    padded.paste(&inside, &pixels, &pixels.layout().narrowed(dim, 0, len));
    (wide.input, wide.padding) = (width, 0);
    Ok(padded)
}

/// The outputs of one phase along one dim: `count` of them from `first`, `step` apart.
struct Phase {
    first: usize,
    step: usize,
    count: usize,
    input_step: usize,
    /// Each tap that reads the input at all, as `(index, input position for the first output)`.
    taps: Vec<(usize, isize)>,
}

fn phases(dim: &ConvDim, transposed: bool) -> Result<Vec<Phase>> {
    let (step, input_step) = if transposed { (dim.stride, 1) } else { (1, dim.stride) };
    let mut phases = Vec::new();
    for first in 0..step.min(dim.output) {
        let (count, mut taps) = (pieces(dim.output - first, step), Vec::new());
        reserve(&mut taps, dim.kernel)?;
        for tap in 0..dim.kernel {
            let position = if transposed { first as isize - dim.source(0, tap) } else { dim.source(0, tap) };
            let start = position / step as isize;
            let meets = start < dim.input as isize && start + ((count - 1) * input_step) as isize >= 0;
            if position % step as isize == 0 && meets {
                taps.push((tap, start));
            }
        }
        phases.push(Phase { first, step, count, input_step, taps });
    }
    Ok(phases)
}

/// What all tasks of a job share.
struct DirectPlan<'a> {
    job: &'a ConvJob<'a>,
    filters: &'a Filters,
    /// Depth, height and width. Taps that follow each other in memory count as one.
    dims: [ConvDim; 3],
    /// The length of a run. `run_stride` is the distance between two runs' weights in a panel.
    depth: usize,
    run_stride: usize,
    block: usize,
    zeros: Buffer<f32>,
    out: Disjoint<'a, f32>,
}

/// What [`IndirectProduct`] reads for one block.
struct PointerTable {
    sources: Buffer<usize>,
    targets: Buffer<usize>,
    runs: Buffer<usize>,
    run_count: usize,
    rows: usize,
}

pub fn run(job: &ConvJob, filters: &Filters, out: &mut [f32]) -> Result<()> {
    let ConvGeometry { images, groups, inputs, mut dims, .. } = job.geometry;
    assert!(filters.fit(&job.geometry));
    let (mut depth, mut run_stride, wide) = (inputs, filters.tap_stride(), dims[2]);
    if groups == 1 && wide.dilation == 1 && !job.transposed && !wide.meets_padding() && run_stride == inputs * PANEL {
        (depth, run_stride, dims[2].kernel) = (depth * wide.kernel, run_stride * wide.kernel, 1);
    }
    let [deep, high, wide] =
        [phases(&dims[0], job.transposed)?, phases(&dims[1], job.transposed)?, phases(&dims[2], job.transposed)?];
    let runs: usize = dims.iter().map(|dim| dim.kernel).product();
    let phase_count = deep.len() * high.len() * wide.len();
    // The first phase has the most pixels.
    let pixels = images * deep[0].count * high[0].count * wide[0].count;

    // Filters that are packed as they are used need more pixels to pay for that.
    let most = (TABLE / runs).clamp(TILE_ROWS, BLOCK_PIXELS * if filters.is_packed() { 1 } else { 4 });
    let tasks = tasks_for(job.geometry.work() / phase_count as u64);
    let block = pieces(pixels, even_pieces(pixels, most, tasks)).next_multiple_of(TILE_ROWS);
    let blocks = pieces(pixels, block) * phase_count;
    let panel_step = pieces(groups * filters.panel_count(), if blocks < parallel::threads() { tasks } else { 1 });
    let panel_pieces = pieces(groups * filters.panel_count(), panel_step);

    let zeros = Buffer::zeroed(job.input_channels().max(depth))?;
    let plan = DirectPlan { job, filters, dims, depth, run_stride, block, zeros, out: job.share(out) };
    try_ranges(blocks * panel_pieces, tasks, &|share| {
        let (sources, targets) = (Buffer::uninit(block.saturating_mul(runs))?, Buffer::uninit(block)?);
        let mut table = PointerTable { sources, targets, runs: Buffer::uninit(runs)?, run_count: 0, rows: 0 };
        let mut scratch = PanelScratch::default();
        for number in share {
            let panels = piece(groups * filters.panel_count(), panel_step, number % panel_pieces);
            let (block, phase) = (number / panel_pieces / phase_count, number / panel_pieces % phase_count);
            let (line_phase, wide) = (phase / wide.len(), &wide[phase % wide.len()]);
            plan.fill(&mut table, [&deep[line_phase / high.len()], &high[line_phase % high.len()], wide], block);
            // SAFETY: no other task has these channels of this block.
            unsafe { plan.multiply(&table, panels, &mut scratch)? };
        }
        Ok(())
    })
}

impl DirectPlan<'_> {
    /// Fills the table for block number `block` of a phase's pixels, which are counted over all images.
    #[inline(never)]
    fn fill(&self, table: &mut PointerTable, [deep, high, wide]: [&Phase; 3], block: usize) {
        let ([depth, height, width], input) = (&self.dims, self.job.input);
        let (pixel, output_pixel) = (self.job.input_channels(), self.job.output_channels());
        let pixels = piece(self.job.geometry.images * deep.count * high.count * wide.count, self.block, block);
        table.rows = 0;
        while table.rows < pixels.len() {
            let (line, x) = ((pixels.start + table.rows) / wide.count, (pixels.start + table.rows) % wide.count);
            let (image, z, y) = (line / high.count / deep.count, line / high.count % deep.count, line % high.count);
            let rows = table.rows..pixels.len().min(table.rows + wide.count - x);

            let plane = image * depth.output + deep.first + z * deep.step;
            let mut target = (plane * height.output + high.first + y * high.step) * width.output;
            target += wide.first + x * wide.step;
            for slot in &mut table.targets[rows.clone()] {
                (*slot, target) = (target * output_pixel, target + wide.step);
            }

            // A negative position wraps to a huge one, so one comparison checks both ends.
            let position = |phase: &Phase, output: usize, start| (output * phase.input_step).wrapping_add_signed(start);
            table.run_count = 0;
            for &(tap_z, start_z) in &deep.taps {
                for &(tap_y, start_y) in &high.taps {
                    let (z, y) = (position(deep, z, start_z), position(high, y, start_y));
                    let line = match z < depth.input && y < height.input {
                        true => &input[((image * depth.input + z) * height.input + y) * width.input * pixel..],
                        false => &[],
                    };
                    let len = if line.is_empty() { 0 } else { width.input };
                    for &(tap_x, start_x) in &wide.taps {
                        let mut x = position(wide, x, start_x);
                        for slot in &mut table.sources[table.run_count * self.block..][rows.clone()] {
                            let source = line.as_ptr().wrapping_add(x.wrapping_mul(pixel));
                            *slot = if x < len { source } else { self.zeros.as_ptr() }.expose_provenance();
                            x = x.wrapping_add(wide.input_step);
                        }
                        let tap = (tap_z * height.kernel + tap_y) * width.kernel + tap_x;
                        table.runs[table.run_count] = tap * self.run_stride;
                        table.run_count += 1;
                    }
                }
            }
            table.rows = rows.end;
        }
    }

    /// For a table's pixels, computes the channels of `panels` and applies the epilogue. Panels are counted over all
    /// groups.
    ///
    /// # Safety
    /// No other task may use those outputs.
    unsafe fn multiply(
        &self,
        table: &PointerTable,
        mut panels: Range<usize>,
        scratch: &mut PanelScratch,
    ) -> Result<()> {
        let (&Self { job, filters, .. }, ConvGeometry { inputs, outputs, .. }) = (self, self.job.geometry);
        let (group_panels, panel_stride) = (filters.panel_count(), filters.panel_stride());
        let used = (table.run_count * self.depth * PANEL).max(1);
        let step = pieces(group_panels, pieces(group_panels, (WEIGHTS / used).max(1))).next_multiple_of(2);
        // Tiles of one or two rows take four panels at a time, and read nothing twice.
        let step = if table.rows <= 2 { step.next_multiple_of(4) } else { step };
        while !panels.is_empty() && table.rows > 0 {
            let (group, first) = (panels.start / group_panels, panels.start % group_panels);
            let these = first..group_panels.min(first + step.min(panels.len()));
            let channels = group * outputs + first * PANEL..group * outputs + outputs.min(these.end * PANEL);
            let product = IndirectProduct {
                sources: table.sources.as_ptr().cast(),
                pitch: self.block,
                shift: group * inputs,
                runs: &table.runs[..table.run_count],
                depth: self.depth,
                panels: filters.panels(group, &these, scratch)?.as_ptr(),
                panel_stride,
                cols: channels.len(),
                bias: job.bias.0[channels.start..].as_ptr(),
                out: self.out.as_ptr().wrapping_add(channels.start),
                targets: table.targets.as_ptr(),
            };
            let (mut row, row_step) = (0, pieces(FINISHED, channels.len()).next_multiple_of(TILE_ROWS));
            while row < table.rows {
                // The last rows stay together, so that they can be cut into tiles of good heights.
                let end = if row + row_step + 2 * TILE_ROWS > table.rows { table.rows } else { row + row_step };
                // SAFETY: the table points to whole runs, and the outputs are the caller's.
                unsafe {
                    product.multiply(row..end);
                    // The output pixels of a transposed convolution's phase are not adjacent.
                    let together = if job.transposed { 1 } else { end - row };
                    for &target in table.targets[row..end].iter().step_by(together) {
                        job.finish(&self.out, target, together, &channels);
                    }
                }
                row = end;
            }
            panels.start += these.len();
        }
        Ok(())
    }
}
