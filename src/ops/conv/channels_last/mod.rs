//! float32 convolutions on images whose channels lie last, so that a vector holds neighbouring channels of one pixel.
//!
//! In this order the methods read their input in place, and apply the epilogue while the outputs are still in the
//! cache. `direct` takes any convolution; `depthwise`, `winograd` and `rounded` are faster where they apply.
#![expect(unsafe_code)]

pub mod depthwise;
pub mod direct;
mod filters;
mod panels;
mod product;
pub mod rounded;
pub mod winograd;

pub use filters::Filters;

use super::ConvGeometry;
use crate::error::Result;
use crate::ops::epilogue::Epilogue;
use crate::parallel::{self, Disjoint};
use crate::tensor::{Buffer, DType, Layout, Tensor};
use panels::PANEL;
use std::ops::Range;

/// One convolution, apart from its filters. The input is `[images, depth, height, width, channels]`.
#[derive(Clone, Copy)]
pub struct ConvJob<'a> {
    pub geometry: ConvGeometry,
    pub transposed: bool,
    pub input: &'a [f32],
    pub bias: &'a Bias,
    pub epilogue: Epilogue<'a>,
}

/// A value for each output channel, followed by [`PANEL`] zeros so that whole panels can be read.
pub struct Bias(Buffer<f32>);

impl Bias {
    pub fn new(bias: Option<&Tensor>, channels: usize) -> Result<Self> {
        let mut values = Buffer::zeroed(channels + PANEL)?;
        if let Some(bias) = bias {
            values[..channels].copy_from_slice(bias.dense_as(DType::F32)?.values());
        }
        Ok(Self(values))
    }
}

impl ConvJob<'_> {
    /// The values in a pixel of the input.
    fn input_channels(&self) -> usize {
        self.geometry.groups * self.geometry.inputs
    }

    /// The values in a pixel of the output.
    fn output_channels(&self) -> usize {
        self.geometry.groups * self.geometry.outputs
    }

    /// Checks the sizes that the kernels rely on, and shares `out` among tasks.
    fn share<'o>(&self, out: &'o mut [f32]) -> Disjoint<'o, f32> {
        let Self { geometry, input, bias, .. } = self;
        assert!(input.len() == geometry.images * geometry.input_plane() * self.input_channels());
        assert!(out.len() == geometry.images * geometry.output_plane() * self.output_channels());
        assert!(!input.is_empty() && !out.is_empty() && bias.0.len() == self.output_channels() + PANEL);
        Disjoint::new(out)
    }

    /// Applies the epilogue to `channels` of `pixels` consecutive pixels. The first pixel begins at element `start`.
    ///
    /// # Safety
    /// No other task may use those outputs.
    unsafe fn finish(&self, out: &Disjoint<f32>, start: usize, pixels: usize, channels: &Range<usize>) {
        if self.epilogue.is_empty() {
            return;
        }
        let pitch = self.output_channels();
        let (runs, len) = if channels.len() == pitch { (1, pixels * pitch) } else { (pixels, channels.len()) };
        for run in 0..runs {
            let start = start + run * pitch + channels.start;
            self.epilogue.finish(start, unsafe { out.slice(start, len) });
        }
    }
}

/// The number of pieces, of at most `most` each, to cut `len` into. It is rounded up to divide evenly among the tasks,
/// or at least the threads. A single piece is not cut, as its output channels are shared out instead.
fn even_pieces(len: usize, most: usize, tasks: usize) -> usize {
    match len.div_ceil(most) {
        1 => 1,
        count => count.next_multiple_of(if count > tasks { tasks } else { tasks.min(parallel::threads()) }),
    }
}

/// A dense layout for `shape`, `[..., channels, ...spatial]` with `rank` spatial dims, that has the channels last in
/// memory.
pub fn layout(shape: &[usize], rank: usize) -> Layout {
    let channel_dim = shape.len() - rank - 1;
    let mut layout = Layout::contiguous(shape);
    for stride in &mut layout.strides[channel_dim + 1..] {
        *stride = stride.wrapping_mul(shape[channel_dim] as isize);
    }
    layout.strides[channel_dim] = 1;
    layout
}

/// A view of `x`, which has `rank` spatial dims, with its channels as the last dim.
pub fn view(x: &Tensor, rank: usize) -> Tensor {
    x.with_layout(x.layout().moved(x.rank() - rank - 1, x.rank() - 1))
}

/// The inverse of [`view`], for a tensor that has a batch dim.
pub fn planes(pixels: &Tensor) -> Tensor {
    pixels.with_layout(pixels.layout().moved(pixels.rank() - 1, 1))
}

/// [`view`] as dense float32. Copies only if it must.
pub fn pixels(x: &Tensor, rank: usize) -> Result<Tensor> {
    view(x, rank).dense_as(DType::F32)
}
