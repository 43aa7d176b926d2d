//! Fourier transforms of real signals of any length. Neighbouring signals are transformed together, one in each lane.

mod lanes;
mod plan;

use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::matmul::product::{piece, tasks_for, try_tasks};
use crate::parallel::Disjoint;
use crate::tensor::copy::{Grid, copy_grid_shared};
use crate::tensor::{Axis, Buffer, Layout, Region, Shape, Tensor, advance, checked_numel, merged_axes};
use plan::{POINT_BYTES, Plan, plan};

/// The real and imaginary parts of the first `len / 2 + 1` bins. The signal is cut or padded with zeros to `len`.
pub fn rfft(x: &Tensor, dim: isize, len: Option<usize>) -> Result<(Tensor, Tensor)> {
    let (dim, size) = dim_and_size(x, dim)?;
    let mut parts = transform(&[x], dim, len.unwrap_or(size))?;
    Ok((parts.swap_remove(0), parts.swap_remove(0)))
}

/// The signal of `len` values, by default an even number, that has these bins.
pub fn irfft(real: &Tensor, imag: &Tensor, dim: isize, len: Option<usize>) -> Result<Tensor> {
    ensure!(
        real.shape() == imag.shape(),
        Shape,
        "real {} and imag {} must have one shape",
        List(real.shape()),
        List(imag.shape())
    );
    let (dim, bins) = dim_and_size(real, dim)?;
    let len = len.unwrap_or(2 * bins.saturating_sub(1));
    Ok(transform(&[real, imag], dim, len)?.swap_remove(0))
}

fn dim_and_size(x: &Tensor, dim: isize) -> Result<(usize, usize)> {
    ensure!(x.rank() > 0, Shape, "shape [] has no dim to transform; use unsqueeze(0)");
    let dim = x.dim(dim)?;
    Ok((dim, x.shape()[dim]))
}

/// From a signal to the two parts of its spectrum, or back.
fn transform(inputs: &[&Tensor], dim: usize, len: usize) -> Result<Vec<Tensor>> {
    let (first, last, inverse) = (inputs[0], inputs[inputs.len() - 1], inputs.len() == 2);
    ensure!(len > 0, Value, "the signal's length is 0 for shape {}; give an n of 1 or more", List(first.shape()));
    let dtype = first.dtype().promote(last.dtype()).or_float();
    let (computed, width) = (dtype.compute(), dtype.compute().width());
    let lanes = 16 / width;
    // The number of values on each side, and the elements between two of them in a task's memory.
    let signal = (len, if len.is_multiple_of(2) { lanes } else { 2 * lanes });
    let spectrum = (len / 2 + 1, 2 * lanes);
    let ((wanted, in_pitch), (given, out_pitch)) = if inverse { (spectrum, signal) } else { (signal, spectrum) };
    let mut shape = Shape::from_slice(first.shape());
    let present = std::mem::replace(&mut shape[dim], given).min(wanted);
    let numel = checked_numel(&shape)?;
    let mut outputs = Vec::new();
    for _ in inputs.len()..3 {
        outputs.push(Tensor::uninit(computed, &shape)?);
    }
    if numel > 0 {
        let plan = plan(len, lanes, dispatch!(float, computed, T => Plan::<T>::create))?;
        let layout = Layout::contiguous(&shape);
        let others: Shape = (0..shape.len()).filter(|&other| other != dim).collect();
        let mut axes = merged_axes(&[first.layout(), last.layout(), &layout], &others);
        let across = match axes[..] {
            [.., outer, inner] if inner.size < lanes.min(outer.size) => axes.remove(axes.len() - 2),
            _ => axes.pop().unwrap_or(Axis::UNIT),
        };
        let groups = across.size.div_ceil(lanes);
        let units = numel / given / across.size * groups;
        let share = units.div_ceil(tasks_for(units as u64 * len as u64 * 64));
        let targets: Vec<_> = outputs.iter_mut().map(|out| Disjoint::new(out.bytes_mut())).collect();
        try_tasks(units.div_ceil(share), &|task| {
            let mut memory = Buffer::<[u8; POINT_BYTES]>::uninit(plan.points())?;
            for unit in piece(units, share, task) {
                let signals = piece(across.size, lanes, unit % groups);
                let mut offsets = [first.layout().offset, last.layout().offset, 0];
                advance(&axes, unit / groups, &mut offsets);
                advance(&[across], signals.start, &mut offsets);
                let bytes = memory.as_flattened_mut();
                if present < wanted || signals.len() < lanes || !(inverse || in_pitch == lanes) {
                    bytes[..wanted * in_pitch * width].fill(0);
                }
                for (part, input) in inputs.iter().enumerate() {
                    let region = Region {
                        offset: offsets[part],
                        rows: present,
                        cols: signals.len(),
                        row_stride: input.layout().strides[dim],
                        col_stride: across.strides[part],
                    };
                    input.read_region_pitched(&region, computed, &mut bytes[16 * part..], in_pitch);
                }
                plan.run(&mut memory, inverse);
                for (part, target) in targets.iter().enumerate() {
                    let from = Grid { offset: part * lanes, ..Grid::dense(out_pitch) };
                    let to =
                        Grid { offset: offsets[2], row_stride: layout.strides[dim], col_stride: across.strides[2] };
                    let target = std::ptr::slice_from_raw_parts_mut(target.as_ptr(), numel * width);
                    // SAFETY: each signal belongs to one unit.
                    unsafe { copy_grid_shared(width, memory.as_flattened(), from, target, to, given, signals.len()) };
                }
            }
            Ok(())
        })?;
    }
    for out in &mut outputs {
        *out = out.cast(dtype)?;
    }
    Ok(outputs)
}
