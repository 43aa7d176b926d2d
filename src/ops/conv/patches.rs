//! Any convolution as a matrix product (im2col): the weight, read in place, times patches of the input that are made a
//! block at a time.

use super::ConvCall;
use super::geometry::{ConvDim, ConvGeometry};
use crate::error::Result;
use crate::ops::matmul::operand::{MatrixOperand, OperandSource};
use crate::ops::matmul::product::{MatrixProduct, Start};
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Axis, Tensor};
use std::ops::Range;

pub(super) fn run(convolution: &ConvCall, out: &mut Tensor) -> Result<()> {
    let ConvCall { geometry, input, weight, bias, .. } = convolution;
    let ConvGeometry { images, groups, inputs, outputs, dims } = *geometry;
    let (dtype, input) = (out.dtype(), input.bytes());
    let (plane, pixels, depth) = (geometry.input_plane(), geometry.output_plane(), inputs * geometry.taps());
    let width = dtype.width();
    let padded = dims.iter().any(ConvDim::meets_padding);
    let generate = |offset: usize, rows: Range<usize>, cols: Range<usize>, out: &mut [u8], pitch: usize| {
        if padded {
            out.fill(0);
        }
        write_patches(geometry, width, &input[offset * width..], rows, cols, out, pitch);
    };
    let patches = if dims.iter().all(ConvDim::is_pointwise) {
        OperandSource::Plain(input)
    } else {
        OperandSource::Generated(&generate)
    };
    let group = [outputs * depth, inputs * plane, outputs * pixels, outputs].map(|step| step as isize);
    let image = [0, group[1] * groups as isize, group[2] * groups as isize, 0];
    MatrixProduct {
        dtype,
        rows: outputs,
        cols: pixels,
        depth,
        a: MatrixOperand { source: OperandSource::Plain(weight.bytes()), grid: Grid::dense(depth) },
        b: MatrixOperand { source: patches, grid: Grid::dense(plane) },
        start: bias.map_or(Start::Zero, |bias| Start::Bias(bias.bytes(), Grid::dense(0).transposed())),
        batch: &[Axis { size: images, strides: image }, Axis { size: groups, strides: group }],
        out_stride: pixels,
    }
    .run(out.bytes_mut(), true)
}

/// Writes part of the matrix of patches, for elements of `width` bytes. It leaves the places of padding as they are.
pub(super) fn write_patches(
    geometry: &ConvGeometry,
    width: usize,
    input: &[u8],
    rows: Range<usize>,
    pixels: Range<usize>,
    out: &mut [u8],
    pitch: usize,
) {
    each_rectangle(geometry, rows, pixels, pitch, &mut |image, patch, rows, cols| {
        copy_grid(width, input, image, out, patch, rows, cols)
    });
}

/// Called with a rectangle's place in the input, its place in the patches, and its numbers of rows and columns.
type RectangleVisitor<'a> = dyn FnMut(Grid, Grid, usize, usize) + 'a;

/// The matrix of patches has a row for each input channel and tap, and a column for each output pixel. This cuts its
/// part `rows` x `pixels` into rectangles that can be copied straight from the input, leaving out the padding. The
/// part's rows are `pitch` apart.
///
/// For one tap, the elements form a box of channels x lines x pixels. It is sliced by channel or by line, whichever
/// gives fewer rectangles.
pub(super) fn each_rectangle(
    geometry: &ConvGeometry,
    rows: Range<usize>,
    pixels: Range<usize>,
    pitch: usize,
    visit: &mut RectangleVisitor,
) {
    let [deep, high, wide] = &geometry.dims;
    let (taps, plane) = (geometry.taps(), geometry.input_plane());
    let (first_line, first_x) = (pixels.start / wide.output, pixels.start % wide.output);
    for row in rows.start..rows.end.min(rows.start + taps) {
        let (channel, tap, channels) = (row / taps, row % taps, (rows.end - row).div_ceil(taps));
        let (tap_z, tap_y, tap_x) =
            (tap / wide.kernel / high.kernel, tap / wide.kernel % high.kernel, tap % wide.kernel);
        let (down, across) = (high.covered(tap_y), wide.covered(tap_x));
        let (mut z, mut y, mut x, mut column) = (first_line / high.output, first_line % high.output, first_x, 0);
        while column < pixels.len() {
            let len = (wide.output - x).min(pixels.len() - column);
            let lines = if len == wide.output { ((pixels.len() - column) / len).min(high.output - y) } else { 1 };
            let (ys, xs) = (down.start.max(y)..down.end.min(y + lines), across.start.max(x)..across.end.min(x + len));
            // A negative position wraps to a huge one, so one comparison checks both ends.
            let source_z = deep.source(z, tap_z) as usize;
            if !xs.is_empty() && !ys.is_empty() && source_z < deep.input {
                let source_line = source_z * high.input + high.source(ys.start, tap_y) as usize;
                let mut image = channel * plane + source_line * wide.input + wide.source(xs.start, tap_x) as usize;
                let mut patch = (row - rows.start) * pitch + column + (ys.start - y) * wide.output + xs.start - x;
                // Each is `(count, stride in the input, stride in the patches)`.
                let by_channel = (channels, plane, taps.wrapping_mul(pitch));
                let by_line = (ys.len(), high.stride.wrapping_mul(wide.input), wide.output);
                let (outer, inner) = if channels < ys.len() { (by_channel, by_line) } else { (by_line, by_channel) };
                for _ in 0..outer.0 {
                    let from = Grid { offset: image, row_stride: inner.1 as isize, col_stride: wide.stride as isize };
                    visit(from, Grid { offset: patch, ..Grid::dense(inner.2) }, inner.0, xs.len());
                    (image, patch) = (image.wrapping_add(outer.1), patch.wrapping_add(outer.2));
                }
            }
            (x, y, column) = (0, y + lines, column + lines * len);
            if y == high.output {
                (y, z) = (0, z + 1);
            }
        }
    }
}
