//! Chooses the tile that needs the least arithmetic, among those that the values allow.

use super::super::{ConvJob, Filters};
use super::ranges::{channels_are_even, pixel_range};
use super::transforms::{FOUR_POINTS, SIX_POINTS, TEN_POINTS, WinogradScheme};
use crate::ops::conv::geometry::{ConvDim, ConvGeometry};
use crate::ops::tasks::pieces;

/// Under [`RangeCheck::ByPixel`], the limit on the ratio between the largest and the smallest pixel's magnitude.
const PIXEL_SPREAD: f32 = 256.0;
/// With a dilation of `d`, `d` tiles interleave and are always transformed together.
const MAX_DILATION: usize = 64;

/// How the input's range is checked before a large tile is used. Such a tile spreads the rounding error of its largest
/// value over all its outputs, so the values that an output reads must not be much smaller.
#[derive(Clone, Copy, PartialEq)]
pub enum RangeCheck {
    /// Checks each channel by itself, which is safe for any filters.
    ByChannel,
    /// Checks whole pixels. That is enough for trained filters, which mix all channels.
    ByPixel,
}

#[derive(Clone, Copy)]
pub struct WinogradPlan {
    pub scheme: &'static WinogradScheme,
    /// Whether tiles are squares, transformed along both dims, or pieces of one row.
    pub square: bool,
    /// The outputs along a tile's side.
    pub tile: usize,
    /// How many chunks a long filter is cut into. They start one tile apart, so each chunk can reuse the transformed
    /// input of the next tile along.
    pub chunks: usize,
}

impl WinogradPlan {
    /// The transformed points in a tile.
    pub fn points(&self) -> usize {
        self.scheme.points * if self.square { self.scheme.points } else { 1 }
    }

    /// The rows of outputs in a tile.
    pub fn height(&self) -> usize {
        if self.square { self.tile } else { 1 }
    }

    /// How many tiles cover one row. With a dilation of `d`, they come in sets of `d` that interleave.
    pub fn across(&self, wide: &ConvDim) -> usize {
        pieces(wide.output, self.tile * wide.dilation) * wide.dilation
    }

    /// The lines of tiles in all images.
    pub fn lines(&self, geometry: &ConvGeometry) -> usize {
        geometry.images * geometry.dims[0].output * pieces(geometry.dims[1].output, self.height())
    }

    /// Roughly how many tiles make a batch. The filters are transformed anew for each batch, so it must not be small.
    pub fn batch(&self) -> usize {
        if self.square { 3888 / self.points() / 6 * 6 } else { 144 }
    }

    /// The estimated multiply-adds for one group.
    fn cost(&self, geometry: &ConvGeometry) -> u64 {
        let (wide, lines) = (&geometry.dims[2], self.lines(geometry) as u64);
        let (inputs, outputs, chunks) = (geometry.inputs as u64, geometry.outputs as u64, self.chunks as u64);
        let tiles = lines * self.across(wide) as u64;
        let input_tiles = tiles + lines * (chunks - 1) * wide.dilation as u64;
        let filter_transforms = tiles.div_ceil(self.batch() as u64) * if self.square { 3 } else { 5 };
        let products = (tiles + filter_transforms) * chunks * inputs * outputs;
        self.points() as u64 * (products + 7 * (input_tiles * inputs + tiles * outputs))
    }

    /// The cheapest plan with at most so many points to a side, if it beats the direct method.
    pub fn cheapest(geometry: &ConvGeometry, most_points: usize) -> Option<Self> {
        let [deep, high, wide] = &geometry.dims;
        let three = |dim: &ConvDim| (dim.kernel, dim.stride, dim.dilation) == (3, 1, 1);
        let square = three(high) && three(wide);
        let line = high.is_pointwise() && wide.stride == 1 && wide.kernel >= 3 && wide.dilation <= MAX_DILATION;
        let channels = geometry.inputs.min(geometry.outputs) >= 8 && geometry.inputs * wide.kernel <= 1 << 14;
        if !(channels && deep.is_pointwise() && (square || line)) {
            return None;
        }
        let (mut best, mut least) = (None, geometry.work() / geometry.groups as u64 / 10 * 9);
        let schemes = if square { [&FOUR_POINTS, &SIX_POINTS] } else { [&SIX_POINTS, &TEN_POINTS] };
        for scheme in schemes.into_iter().filter(|scheme| scheme.points <= most_points) {
            for taps in 3..=if square { 3 } else { scheme.points - 3 } {
                let tile = scheme.points + 1 - taps;
                let chunks = 1 + pieces(wide.kernel.saturating_sub(taps), tile);
                let plan = Self { scheme, square, tile, chunks };
                // Chunks must leave no gaps between them.
                if (chunks == 1 || taps >= tile) && plan.cost(geometry) < least {
                    (best, least) = (Some(plan), plan.cost(geometry));
                }
            }
        }
        best
    }

    pub fn choose(job: &ConvJob, filters: &Filters, rounding: RangeCheck) -> Option<Self> {
        let geometry = &job.geometry;
        let (best, exact) = (Self::cheapest(geometry, usize::MAX)?, Self::cheapest(geometry, FOUR_POINTS.points));
        if filters.whole_gain > 0.0 {
            // Whole numbers should give exact results. Only the smallest tile does that, and only while its sums, which
            // are at most 8 times an output's, fit float32's 24 bits.
            let (_, largest) = pixel_range(job.input, job.input_channels());
            return exact.filter(|_| 8.0 * largest * filters.whole_gain <= (1 << 24) as f32);
        }
        let safe = match rounding {
            _ if best.scheme.points == FOUR_POINTS.points => true,
            RangeCheck::ByChannel => best.square && channels_are_even(job),
            RangeCheck::ByPixel => {
                let (weakest, strongest) = pixel_range(job.input, job.input_channels());
                geometry.dims.iter().all(ConvDim::always_meets_input) && strongest <= PIXEL_SPREAD * weakest
            }
        };
        if safe { Some(best) } else { exact }
    }
}
