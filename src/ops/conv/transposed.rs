//! A transposed convolution as several plain ones.
//!
//! The outputs that lie a stride apart are reached by the same taps, so each such phase is a convolution of stride 1
//! with a part of the flipped kernel. No zeros are multiplied and nothing is scattered twice.

use super::Convolution;
use super::geometry::{Dim, Geometry};
use crate::error::Result;
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Layout, Tensor};

/// How far apart the taps of one phase are.
fn tap_step(dim: &Dim) -> usize {
    let (mut divisor, mut rest) = (dim.stride, dim.dilation);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    dim.stride / divisor
}

pub(super) fn run(convolution: &Convolution, out: &mut Tensor) -> Result<()> {
    let Convolution { geometry, weight, bias, .. } = *convolution;
    let Geometry { images, groups, inputs, outputs, dims: [deep, high, wide] } = geometry;
    let whole_output = Layout::contiguous(&[images, groups * outputs, deep.output, high.output, wide.output]);
    let whole_kernel = Layout::contiguous(&[deep.kernel, high.kernel, wide.kernel]);
    let stored =
        Layout { offset: weight.layout().offset, ..Layout::contiguous(&[groups, inputs, outputs, geometry.taps()]) };
    let weight = &weight.with_layout(stored.permuted(&[0, 2, 3, 1])).dense()?;

    let phases = geometry.dims.map(|dim| tap_step(&dim).min(dim.kernel));
    if phases != geometry.dims.map(|dim| dim.stride) {
        // No tap reaches some of the outputs.
        match bias {
            Some(bias) => {
                let spread = Layout {
                    strides: [0, 1, 0, 0, 0][..].into(),
                    offset: bias.layout().offset,
                    ..whole_output.clone()
                };
                out.paste(&whole_output, bias, &spread);
            }
            None => out.bytes_mut().fill(0),
        }
    }

    'phases: for phase in 0..phases[0] * phases[1] * phases[2] {
        let first_taps = [phase / phases[2] / phases[1], phase / phases[2] % phases[1], phase % phases[2]];
        let (mut part, mut kernel, mut target) = (geometry, whole_kernel.clone(), whole_output.clone());
        for (number, (dim, first_tap)) in part.dims.iter_mut().zip(first_taps).enumerate() {
            let (step, stride) = (tap_step(dim), dim.stride as isize);
            let taps = (dim.kernel - first_tap).div_ceil(step);
            let last_tap = first_tap + (taps - 1) * step;
            // The output on which the last tap puts the first input.
            let landing = dim.source(0, last_tap);
            let first_output = landing.rem_euclid(stride) as usize;
            if first_output >= dim.output {
                continue 'phases;
            }
            let output = (dim.output - first_output).div_ceil(dim.stride);
            kernel = kernel.sliced(number, last_tap, taps, -(step as isize));
            target = target.sliced(2 + number, first_output, output, stride);
            let dilation = dim.dilation / (dim.stride / step);
            *dim = Dim {
                input: dim.input,
                output,
                kernel: taps,
                stride: 1,
                dilation,
                padding: landing.div_euclid(stride),
            };
        }
        let weight = &gather_filters(weight, &kernel)?;
        let plain = Convolution { geometry: part, weight, ..*convolution };
        if target.shape == whole_output.shape {
            plain.run(out)?;
        } else {
            let mut result = Tensor::uninit(out.dtype(), &target.shape)?;
            plain.run(&mut result)?;
            out.paste(&target, &result, result.layout());
        }
    }
    Ok(())
}

/// Makes `[outputs, inputs, taps..]` of some `taps` of a weight that is stored as `[outputs, all taps, inputs]`.
/// A general copy would be slow on such short dims.
fn gather_filters(weight: &Tensor, taps: &Layout) -> Result<Tensor> {
    let (outputs, inputs, count) = (weight.shape()[0] * weight.shape()[1], weight.shape()[3], taps.numel());
    let mut filters = Tensor::uninit(weight.dtype(), &[outputs, inputs, count])?;
    for tap in 0..count {
        let from = Grid { offset: taps.offset_of(tap) * inputs, ..Grid::dense(weight.shape()[2] * inputs) };
        let to = Grid { offset: tap, row_stride: (inputs * count) as isize, col_stride: count as isize };
        copy_grid(weight.dtype().width(), weight.bytes(), from, filters.bytes_mut(), to, outputs, inputs);
    }
    Ok(filters)
}
