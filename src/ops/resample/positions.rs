//! Where a pool's maxima lie.

use super::pool::{PoolDim, windows};
use super::windows::{Window, Windows};
use crate::error::Result;
use crate::ops::staging::FlatReader;
use crate::ops::tasks::{pieces, tasks_for, try_chunks};
use crate::tensor::{DType, HeapScratch, Tensor};
use bytemuck::cast_slice;

/// For each of the `maxima` that [`pool_dims`](super::pool_dims) found in `x`, the int64 position of the first element
/// in its window that has that value. Positions count through all planes, and within one by rows unless `by_columns`.
/// A window that has only padding gives -1.
pub fn max_positions(
    x: &Tensor,
    maxima: &Tensor,
    dims: &[PoolDim],
    ceil_mode: bool,
    by_columns: bool,
) -> Result<Tensor> {
    let mut out = Tensor::uninit(DType::I64, maxima.shape())?;
    if out.numel() == 0 {
        return Ok(out);
    }
    let mut sides = windows(x, dims, ceil_mode, false)?;
    while sides.len() < 3 {
        sides.insert(0, Windows::unchanged(1));
    }
    let (deep, high, wide) = (&sides[0], &sides[1], &sides[2]);
    let (input_plane, output_plane) =
        (deep.inputs * high.inputs * wide.inputs, deep.outputs * high.outputs * wide.outputs);
    let planes = out.numel() / output_plane;
    let share = pieces(planes, tasks_for(8 * x.numel() as u64));
    try_chunks(pieces(planes, share), [(out.values_mut::<i64>(), share * output_plane)], |task, [out]| {
        let (values, maxima) = (FlatReader::new(x, DType::F64), FlatReader::new(maxima, DType::F64));
        let (mut value_scratch, mut maximum_scratch) = (HeapScratch::default(), HeapScratch::default());
        for (plane, out) in (task * share..).zip(out.chunks_exact_mut(output_plane)) {
            let values: &[f64] =
                cast_slice(values.read(plane * input_plane..(plane + 1) * input_plane, &mut value_scratch)?);
            let maxima: &[f64] =
                cast_slice(maxima.read(plane * output_plane..(plane + 1) * output_plane, &mut maximum_scratch)?);
            for (number, (slot, &maximum)) in out.iter_mut().zip(maxima).enumerate() {
                let (line, col) = (number / wide.outputs, number % wide.outputs);
                let window = [deep.get(line / high.outputs), high.get(line % high.outputs), wide.get(col)];
                *slot = find(values, maximum, [deep, high, wide], window).map_or(-1, |[z, y, x]| {
                    let within = match by_columns {
                        true => (x * high.inputs + y) * deep.inputs + z,
                        false => (z * high.inputs + y) * wide.inputs + x,
                    };
                    (plane * input_plane + within) as i64
                });
            }
        }
        Ok(())
    })?;
    Ok(out)
}

fn find(plane: &[f64], wanted: f64, sides: [&Windows; 3], window: [Window; 3]) -> Option<[usize; 3]> {
    let taps = |dim: usize| (0..window[dim].count).map(move |tap| window[dim].start + tap * sides[dim].dilation);
    for z in taps(0) {
        for y in taps(1) {
            let line = &plane[(z * sides[1].inputs + y) * sides[2].inputs..];
            // A window that holds a NaN has it as its maximum.
            if let Some(x) = taps(2).find(|&x| line[x] == wanted || line[x].is_nan()) {
                return Some([z, y, x]);
            }
        }
    }
    None
}
