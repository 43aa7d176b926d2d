//! Samples images and volumes at the points of a grid.
//!
//! For a *run* of points it builds a table of taps, each an offset and a weight. That table is then applied to a
//! *bundle* of channels.
#![expect(unsafe_code)]

use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::staging::{FlatReader, OutputTensor};
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::simd::{math, *};
use crate::tensor::{DType, HeapScratch, Region, Shape, Tensor};
use bytemuck::{cast_slice, cast_slice_mut};

#[derive(Clone, Copy, PartialEq)]
pub enum GridSampleMode {
    Nearest,
    Bilinear,
    Bicubic,
}

#[derive(Clone, Copy, PartialEq)]
pub enum GridPaddingMode {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
pub struct GridSampleOptions {
    pub mode: GridSampleMode,
    pub padding: GridPaddingMode,
    pub align_corners: bool,
}

/// The vectors of points in a run.
const RUN: usize = 16;
/// The points whose results are converted together.
const BLOCK: usize = 1024;
/// Roughly the size of a bundle, which should stay in the cache. `FEWEST_CHANNELS` is the least for which a table pays.
const BUNDLE_BYTES: usize = 2 << 20;
const FEWEST_CHANNELS: usize = 16;
/// Bicubic has 4 x 4.
const MAX_TAPS: usize = 16;

pub fn grid_sample(x: &Tensor, grid: &Tensor, options: GridSampleOptions) -> Result<Tensor> {
    let rank = x.rank().saturating_sub(2);
    let most = if options.mode == GridSampleMode::Bicubic { 2 } else { 3 };
    ensure!(
        (2..=most).contains(&rank)
            && grid.rank() == x.rank()
            && (grid.shape()[0], grid.shape()[rank + 1]) == (x.shape()[0], rank)
            && !x.shape()[2..].contains(&0),
        Shape,
        "input {} and grid {} do not fit; expected [batch, channels, height, width] and [batch, rows, columns, 2] or, \
         unless bicubic, [batch, channels, depth, height, width] and [batch, layers, rows, columns, 3], and no empty image",
        List(x.shape()),
        List(grid.shape())
    );
    let mut shape = Shape::from_slice(&x.shape()[..2]);
    shape.extend_from_slice(&grid.shape()[1..=rank]);
    let dtype = x.dtype().or_float();
    // float32 cannot count the pixels of a longer side.
    let long = x.shape()[2..].iter().any(|&size| size > 1 << 24);
    let computed = if long { DType::F64 } else { dtype.compute() };
    let mut out = Tensor::uninit(dtype, &shape)?;
    if out.numel() == 0 {
        return Ok(out);
    }
    let (images, channels, sizes) = (shape[0], shape[1], &x.shape()[2..]);
    let (plane, points) = (x.numel() / images / channels, out.numel() / images / channels);
    let bundle = (BUNDLE_BYTES / computed.width() / plane).clamp(FEWEST_CHANNELS, 256);
    let (bundles, blocks) = (pieces(channels, bundle), points.div_ceil(BLOCK));
    let kernel = dispatch!(float, computed, T => sample::<T>);
    let (x, grid, output) =
        (FlatReader::new(x, computed), FlatReader::new(grid, computed), OutputTensor::new(&mut out));
    // Threads share the bundles or, inside a task that runs alone, the points of each.
    let work = |channels: usize| (channels as u64 + 4) * points as u64 * 16;
    let tasks = if blocks < 8 { tasks_for(work(channels) * images as u64) } else { 1 };
    try_ranges(images * bundles, tasks, &|share| {
        let mut scratch = HeapScratch::default();
        for number in share {
            let (image, bundle) = (number / bundles, piece(channels, bundle, number % bundles));
            let first = image * channels + bundle.start;
            let planes = x.read(first * plane..(first + bundle.len()) * plane, &mut scratch)?;
            try_ranges(blocks, tasks_for(work(bundle.len())), &|share| {
                let (mut scratch, mut writer) = (HeapScratch::default(), output.writer(computed));
                for block in share {
                    let (block, before) = (piece(points, BLOCK, block), image * points);
                    let grid = grid.read((before + block.start) * rank..(before + block.end) * rank, &mut scratch)?;
                    let region = Region {
                        offset: first * points + block.start,
                        rows: bundle.len(),
                        cols: block.len(),
                        row_stride: points as isize,
                        col_stride: 1,
                    };
                    // SAFETY: each block of each bundle belongs to one task.
                    kernel(planes, sizes, grid, options, unsafe { writer.begin(region)? });
                    writer.finish()?;
                }
                Ok(())
            })?;
        }
        Ok(())
    })?;
    Ok(out)
}

/// One input for each of a vector of points.
#[derive(Clone, Copy)]
struct GridTap<T: FloatLane> {
    weight: V<T>,
    /// False where the input is padding.
    inside: Mask<T>,
    offsets: [u32; 4],
}

/// From `[channels, ..sizes]` and `[points, rank]` to `[channels, points]`.
fn sample<T: FloatLane>(planes: &[u8], sizes: &[usize], grid: &[u8], options: GridSampleOptions, out: &mut [u8]) {
    let (planes, grid, out): (&[T], &[T], &mut [T]) = (cast_slice(planes), cast_slice(grid), cast_slice_mut(out));
    let (rank, plane, one) = (sizes.len(), sizes.iter().product::<usize>(), splat(T::one()));
    let points = grid.len() / rank;
    let whole = GridTap::<T> { weight: one, inside: one.simd_eq(one), offsets: [0; 4] };
    let mut table = [[whole; MAX_TAPS]; RUN];
    for run in 0..points.div_ceil(RUN * T::LANES) {
        let run = piece(points, RUN * T::LANES, run);
        let (grid, count, mut taps) = (&grid[run.start * rank..], run.len(), 1);
        for (vector, table) in table[..count.div_ceil(T::LANES)].iter_mut().enumerate() {
            (table[0], taps) = (whole, 1);
            let mut stride = 1;
            for (axis, &size) in sizes.iter().rev().enumerate() {
                let coordinate = |lane: usize| grid[(vector * T::LANES + lane).min(count - 1) * rank + axis];
                taps = split(table, taps, gathered(coordinate), size, stride, options);
                stride *= size;
            }
        }
        for channel in 0..planes.len() / plane {
            let out = &mut out[channel * points..][run.clone()];
            // SAFETY: `split` keeps offsets inside a plane.
            unsafe { blend(&planes[channel * plane..], &table, taps, out) };
        }
    }
}

#[inline(always)]
fn gathered<T: Lane>(lane: impl Fn(usize) -> T) -> V<T> {
    let mut vector = splat(lane(0));
    seq_macro::seq!(LANE in 1..4 {
        if const { T::LANES > LANE } {
            vector[LANE] = lane(LANE);
        }
    });
    vector
}

/// The lanes, which are whole and from 0 to `i32::MAX`, as the first lanes of integers.
#[inline(always)]
fn whole_numbers<T: FloatLane>(x: V<T>) -> U32 {
    if T::LANES == 4 {
        return x.bitcast::<F32>().to_int::<I32>().bitcast();
    }
    let low_bits: U32 = (x + constant!(T, math::shifter::<T>())).bitcast();
    low_bits.unzip_low(low_bits)
}

/// Turns each of the first `taps` into one for each neighbour along an axis, and gives their new number.
#[inline(never)]
fn split<T: FloatLane>(
    table: &mut [GridTap<T>; MAX_TAPS],
    taps: usize,
    coordinate: V<T>,
    size: usize,
    stride: usize,
    options: GridSampleOptions,
) -> usize {
    let (zero, half, one) = (splat(T::zero()), constant!(T, 0.5), constant!(T, 1.0));
    let size = splat(num_traits::cast::<_, T>(size).unwrap_or(T::one()));
    let last = size - one;
    // The pixel position of the grid's -1, and the distance from there to its 1.
    let (low, span) = if options.align_corners { (zero, last) } else { (-half, size) };
    // NaN becomes 0.
    let clamped = |place: V<T>| zero.pmax(place).pmin(last);
    let padded = |place: V<T>| match options.padding {
        GridPaddingMode::Zeros => place,
        GridPaddingMode::Border => clamped(place),
        GridPaddingMode::Reflection => {
            let (distance, period) = ((place - low).abs(), span + span);
            let rest = distance - (distance / period).floor() * period;
            clamped(rest.pmin(period - rest) + low)
        }
    };
    let is_cubic = options.mode == GridSampleMode::Bicubic;
    let place = (coordinate + one) * (span * half) + low;
    let place = if is_cubic { place } else { padded(place) };
    let (before, after) = (place - place.floor(), one - (place - place.floor()));
    let (mut place, count, weights) = match options.mode {
        GridSampleMode::Nearest => (place.round_ties_even(), 1, [one, one, one, one]),
        GridSampleMode::Bilinear => (place.floor(), 2, [after, before, one, one]),
        GridSampleMode::Bicubic => {
            let near = |t: V<T>| (constant!(T, 1.25) * t - constant!(T, 2.25)) * t * t + one;
            let far = constant!(T, -0.75) * before * after;
            (place.floor() - one, 4, [far * after, near(before), near(after), far * before])
        }
    };
    // From the last neighbour back, so that the first taps are overwritten last.
    place += splat(num_traits::cast::<_, T>(count).unwrap_or(T::one()));
    for (neighbour, &weight) in weights[..count].iter().enumerate().rev() {
        place -= one;
        let place = if is_cubic { padded(place) } else { place };
        let kept = clamped(place);
        let offsets = whole_numbers::<T>(kept) * splat(stride as u32);
        for tap in 0..taps {
            let earlier = table[tap];
            let next = &mut table[neighbour * taps + tap];
            (next.weight, next.inside) = (earlier.weight * weight, earlier.inside & kept.simd_eq(place));
            store(&mut next.offsets, load(&earlier.offsets) + offsets);
        }
    }
    taps * count
}

/// # Safety
/// The offsets lie in `plane`.
#[inline(never)]
unsafe fn blend<T: FloatLane>(plane: &[T], table: &[[GridTap<T>; MAX_TAPS]; RUN], taps: usize, out: &mut [T]) {
    let mut at = 0;
    for table in &table[..out.len().div_ceil(T::LANES)] {
        let mut sum = splat(T::zero());
        for tap in &table[..taps] {
            let values = gathered(
                #[inline(always)]
                |lane| unsafe { *plane.as_ptr().add(tap.offsets[lane] as usize) },
            );
            sum = math::only_where::<T>(tap.inside, values).mul_add(tap.weight, sum);
        }
        store_part(&mut out[at..], sum);
        at += T::LANES;
    }
}
