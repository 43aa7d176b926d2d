//! Takes the planes of a tensor through one pass for each dim, as many planes at a time as fit the cache.

use super::kernel::ResampleKernel;
use super::pass::{PassInput, STRIP_BYTES, pass};
use super::windows::Windows;
use crate::error::Result;
use crate::ops::staging::FlatReader;
use crate::ops::tasks::{piece, pieces, tasks_for, try_chunks};
use crate::tensor::{DType, HeapScratch, Shape, Tensor, checked_numel, convert};
use smallvec::SmallVec;

/// The elements of the planes that go through the passes together.
const BUNDLE: usize = 1 << 13;
/// Threads share each pass of a larger plane, as an image has few channels.
const LARGE_PLANE: usize = 1 << 17;

/// The windows of each spatial dim.
pub type Dims<'a> = SmallVec<[&'a Windows; 4]>;

/// Applies `dims` to the last dims of `x`, giving `dtype`. Its values pass through the kernel's dtype.
pub fn resample(x: &Tensor, dims: &[&Windows], kernel: ResampleKernel, dtype: DType) -> Result<Tensor> {
    let leading = x.rank() - dims.len();
    let mut shape = Shape::from_slice(&x.shape()[..leading]);
    let planes: usize = shape.iter().product();
    shape.extend(dims.iter().map(|dim| dim.outputs));
    let mut out = Tensor::uninit(dtype, &shape)?;
    if out.numel() == 0 {
        return Ok(out);
    }
    let (order, fused) = schedule(dims, kernel.dtype);
    let in_place = order.first().and_then(|&dim| PassInput::of(x, leading + dim, kernel.dtype));
    let flat = in_place.is_none().then(|| FlatReader::new(x, kernel.dtype));
    let (input_plane, output_plane) = (x.numel() / planes, out.numel() / planes);
    let plane = input_plane.max(output_plane);
    let strips = dims.last().is_some_and(|dim| !matches!(dim.interior(), Some((..=2, _)))) && dims.len() == 1;
    let bundle = (BUNDLE / plane).max(if strips {
        STRIP_BYTES / kernel.dtype.width()
    } else if x.layout().strides[leading - 1] == 1 && input_plane > 1 {
        // Channels come last in memory, so a few are gathered in one transpose.
        8
    } else {
        // A few planes share the set-up of each line.
        (8 * BUNDLE / plane).clamp(1, 4)
    });
    let bundles = pieces(planes, bundle);
    let tasks = if plane > LARGE_PLANE { 1 } else { tasks_for(4 * (planes * plane) as u64) };
    let (share, width, plane_bytes) = (pieces(bundles, tasks), kernel.dtype.width(), output_plane * dtype.width());
    let share_bytes = planes.min(share * bundle) * plane_bytes;
    try_chunks(pieces(bundles, share), [(out.bytes_mut(), share_bytes)], |task, [mut rest]| {
        let ([gathered, current, next], mut sizes) =
            (&mut <[HeapScratch; 3]>::default(), Shape::from_slice(&x.shape()[leading - 1..]));
        for number in piece(bundles, share, task) {
            let planes = piece(planes, bundle, number);
            let target = rest.split_off_mut(..planes.len() * plane_bytes).unwrap_or_default();
            let mut values = match &flat {
                Some(flat) => flat.read(planes.start * input_plane..planes.end * input_plane, gathered)?,
                None => &[],
            };
            if order.is_empty() {
                convert(kernel.dtype, values, dtype, target);
            }
            sizes[0] = planes.len();
            sizes[1..].copy_from_slice(&x.shape()[leading..]);
            for (step, &dim) in order.iter().enumerate() {
                let inner: usize = sizes[dim + 2..].iter().product();
                let from = match in_place.filter(|_| step == 0) {
                    Some(whole) => whole.skip(planes.start * sizes[1..=dim].iter().product::<usize>()),
                    None => PassInput { bytes: values, line: inner * width, repeat: dims[dim].inputs * inner * width },
                };
                sizes[dim + 1] = dims[dim].outputs;
                let (last, along) = (step + 1 == order.len(), fused.filter(|_| dim + 2 == dims.len()));
                if let Some(along) = along {
                    sizes[dim + 2] = along.outputs;
                }
                let bytes = checked_numel(&sizes)?.saturating_mul(width);
                let to = if last && dtype == kernel.dtype { &mut *target } else { next.take(bytes)? };
                pass(dims[dim], kernel, inner, along, from, to)?;
                if !last || dtype != kernel.dtype {
                    std::mem::swap(current, next);
                    let result = current.take(bytes)?;
                    if last && dtype == DType::U8 {
                        round(bytemuck::cast_slice_mut(result));
                    }
                    if last {
                        convert(kernel.dtype, result, dtype, target);
                    }
                    values = result;
                }
            }
        }
        Ok(())
    })?;
    Ok(out)
}

/// The dims that need a pass, in order. The commonest pools and enlargements do the last dim during the pass for the
/// dim before it: its windows are then returned too.
fn schedule<'a>(dims: &[&'a Windows], dtype: DType) -> (SmallVec<[usize; 4]>, Option<&'a Windows>) {
    let (fused, paired) = match *dims {
        [.., high, wide] if !high.change_nothing() => {
            let paired = high.list().is_none() && wide.are_pairs() && wide.outputs * dtype.width() >= 8;
            let enlarged = wide.enlargement.as_ref().is_some_and(|enlargement| enlargement.follows(high));
            ((paired || enlarged).then_some(wide), paired)
        }
        _ => (None, false),
    };
    // The last dim is the slowest to work along, so it comes when the others are at their smallest.
    let (mut order, rank) = (SmallVec::<[usize; 4]>::new(), dims.len() - usize::from(fused.is_some()));
    for growing in [false, true] {
        for step in 0..rank {
            let dim = if growing || paired { rank - 1 - step } else { step };
            if (dims[dim].outputs > dims[dim].inputs) == growing && !dims[dim].change_nothing() {
                order.push(dim);
            }
        }
    }
    (order, fused)
}

/// Rounds to the nearest whole number, as a conversion alone would truncate.
fn round(values: &mut [f32]) {
    use crate::simd::*;
    let (vectors, rest) = values.as_chunks_mut::<4>();
    for vector in vectors {
        let rounded = load(vector).round_ties_even();
        store(vector, rounded);
    }
    rest.iter_mut().for_each(|value| *value = value.round_ties_even());
}
