//! Winograd's method, for 3 x 3 filters and for long one-dimensional ones. It needs as little as a quarter of the
//! multiplications.
//!
//! A tile of inputs and a filter are each transformed to the same number of values, called *points*. Convolving is then
//! one matrix product over the channels for each point, and a third transform turns the results into a tile of outputs.
//! Filters are transformed a cache-sized block at a time, so no memory is kept for them.
#![expect(unsafe_code)]

mod batch;
mod plan;
mod ranges;
mod transforms;

pub use plan::RangeCheck;

use super::{ConvJob, Filters, even_pieces};
use crate::error::Result;
use crate::ops::conv::ConvGeometry;
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel;
use batch::{BatchScratch, TileBatch};
use plan::WinogradPlan;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether [`run`] may take a plain convolution of these sizes.
pub fn suits(geometry: &ConvGeometry, rounding: RangeCheck) -> bool {
    WinogradPlan::cheapest(geometry, usize::MAX).is_some_and(|plan| plan.square || rounding == RangeCheck::ByPixel)
}

/// Returns false if the sizes or the values do not suit the method, and the caller must then compute `out` another way.
/// Infinities and NaN do not suit it: the transforms spread them to outputs that should not have them.
pub fn run(job: &ConvJob, filters: &Filters, rounding: RangeCheck, out: &mut [f32]) -> Result<bool> {
    let (geometry, out) = (&job.geometry, job.share(out));
    assert!(filters.fit(geometry) && !job.transposed);
    let Some(plan) = WinogradPlan::choose(job, filters, rounding) else {
        return Ok(false);
    };
    let (wide, panels) = (&geometry.dims[2], filters.panel_count());
    let tiles = plan.lines(geometry) * plan.across(wide);
    let tasks = tasks_for(geometry.work() / 16);
    let threads = parallel::threads().min(tasks);
    let tile_step = pieces(tiles, even_pieces(tiles, plan.batch(), tasks)).next_multiple_of(wide.dilation);
    let batches = pieces(tiles, tile_step);
    let panel_step = pieces(panels, pieces(threads, geometry.groups * batches));
    let panel_pieces = pieces(panels, panel_step);

    // Pack a small weight once here, or every batch would pack it again.
    let packed = (batches > 1 && filters.is_small_and_unpacked()).then(|| filters.packed()).transpose()?;
    let filters = packed.as_ref().unwrap_or(filters);

    let finite = AtomicBool::new(true);
    try_ranges(geometry.groups * batches * panel_pieces, tasks, &|share| {
        let mut scratch = BatchScratch::default();
        for number in share {
            let (group, tiles) =
                (number / panel_pieces / batches, piece(tiles, tile_step, number / panel_pieces % batches));
            let batch = TileBatch { job, filters, plan, group, tiles, out: &out };
            // SAFETY: no other task has these tiles and channels.
            if !unsafe { batch.convolve(piece(panels, panel_step, number % panel_pieces), &mut scratch)? } {
                finite.store(false, Relaxed);
            }
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}
