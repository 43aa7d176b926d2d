//! Any convolution as a matrix product: the weight as it lies, times patches of the input made a block at a time.

use super::Convolution;
use super::geometry::{Dim, Geometry};
use crate::error::Result;
use crate::ops::matmul::operand::{Operand, Source};
use crate::ops::matmul::product::{Product, Start};
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Axis, Tensor};
use std::ops::Range;

pub(super) fn run(convolution: &Convolution, out: &mut Tensor) -> Result<()> {
    let Convolution { geometry, input, weight, bias } = convolution;
    let Geometry { images, groups, inputs, outputs, dims } = *geometry;
    let (dtype, input) = (out.dtype(), input.bytes());
    let (plane, pixels, depth) = (geometry.input_plane(), geometry.output_plane(), inputs * geometry.taps());
    let width = dtype.width();
    let generate = |offset: usize, rows: Range<usize>, cols: Range<usize>, out: &mut [u8], pitch: usize| {
        write_patches(geometry, width, &input[offset * width..], rows, cols, out, pitch);
    };
    let patches = if dims.iter().all(Dim::is_pointwise) { Source::Plain(input) } else { Source::Generated(&generate) };
    let group = [outputs * depth, inputs * plane, outputs * pixels, outputs].map(|step| step as isize);
    let image = [0, group[1] * groups as isize, group[2] * groups as isize, 0];
    Product {
        dtype,
        rows: outputs,
        cols: pixels,
        depth,
        a: Operand { source: Source::Plain(weight.bytes()), grid: Grid::dense(depth) },
        b: Operand { source: patches, grid: Grid::dense(plane) },
        start: bias.map_or(Start::Zero, |bias| Start::Bias(bias.bytes(), Grid::dense(0).transposed())),
        batch: &[Axis { size: images, strides: image }, Axis { size: groups, strides: group }],
        out_stride: pixels,
    }
    .run(out.bytes_mut(), true)
}

/// Writes part of the matrix that has a row for each channel and tap, and a column for each output pixel.
///
/// One tap and one row of the output make a strided rectangle over the channels.
fn write_patches(
    geometry: &Geometry,
    width: usize,
    input: &[u8],
    rows: Range<usize>,
    pixels: Range<usize>,
    out: &mut [u8],
    pitch: usize,
) {
    let [deep, high, wide] = &geometry.dims;
    let (taps, plane) = (geometry.taps(), geometry.input_plane());
    if geometry
        .dims
        .iter()
        .any(|dim| dim.source(0, 0) < 0 || dim.source(dim.output - 1, dim.kernel - 1) >= dim.input as isize)
    {
        out.fill(0);
    }
    let (first_line, first_x) = (pixels.start / wide.output, pixels.start % wide.output);
    for row in rows.start..rows.end.min(rows.start + taps) {
        let (channel, tap, channels) = (row / taps, row % taps, (rows.end - row).div_ceil(taps));
        let (tap_z, tap_y, tap_x) =
            (tap / wide.kernel / high.kernel, tap / wide.kernel % high.kernel, tap % wide.kernel);
        let covered = wide.covered(tap_x);
        let (mut z, mut y, mut x, mut column) = (first_line / high.output, first_line % high.output, first_x, 0);
        while column < pixels.len() {
            let len = (wide.output - x).min(pixels.len() - column);
            let (start, end) = (covered.start.max(x), covered.end.min(x + len));
            // A position before the input wraps to one far past it.
            let (source_z, source_y) = (deep.source(z, tap_z) as usize, high.source(y, tap_y) as usize);
            if start < end && source_z < deep.input && source_y < high.input {
                let offset = channel * plane
                    + (source_z * high.input + source_y) * wide.input
                    + wide.source(start, tap_x) as usize;
                let from = Grid { offset, row_stride: plane as isize, col_stride: wide.stride as isize };
                let offset = (row - rows.start) * pitch + column + start - x;
                let to = Grid { offset, ..Grid::dense(taps.min(rows.len()) * pitch) };
                copy_grid(width, input, from, out, to, channels, end - start);
            }
            (x, y, column) = (0, y + 1, column + len);
            if y == high.output {
                (y, z) = (0, z + 1);
            }
        }
    }
}
