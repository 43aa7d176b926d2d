//! Convolutions, and the attributes that they share with the pools.

use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure};
use crate::graph::operators::{Convolution, IntegerConvolution};
use crate::graph::{Id, saturate};
use crate::nn::ConvSettings;
use smallvec::SmallVec;
use std::rc::Rc;

pub const OPERATORS: OperatorTable =
    &[("Conv", conv), ("ConvInteger", conv_integer), ("ConvTranspose", conv_transpose)];

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    /// The attribute `pads` gives the padding.
    Explicit,
    Valid,
    /// Pads so that there are `ceil(inputs / stride)` outputs. If the padding is odd, the extra zero goes at the end.
    SameUpper,
    SameLower,
}

pub type PadPairs = SmallVec<[[isize; 2]; 3]>;

/// How a window slides. A list that the node leaves out is empty.
#[derive(Clone)]
pub struct WindowAttributes {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub pads: Vec<usize>,
    pub auto_pad: AutoPad,
}

impl WindowAttributes {
    pub fn read(node: &mut Node) -> Result<Self> {
        use AutoPad::*;
        let modes = [
            ("NOTSET", Explicit),
            ("", Explicit),
            ("VALID", Valid),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        let window = Self {
            kernel: node.sizes("kernel_shape")?,
            strides: node.sizes("strides")?,
            dilations: node.sizes("dilations")?,
            pads: node.sizes("pads")?,
            auto_pad: node.choice("auto_pad", &modes)?,
        };
        let mut positive = window.kernel.iter().chain(&window.strides).chain(&window.dilations);
        ensure!(positive.all(|&size| size > 0), Format, "kernel_shape, strides and dilations must be positive");
        let is_clear = window.auto_pad == Explicit || window.pads.iter().all(|&pad| pad == 0);
        ensure!(is_clear, Format, "pads and auto_pad cannot both be given");
        Ok(window)
    }

    /// Refuses attributes that do not suit a kernel of these sizes.
    pub fn check(&self, kernel: &[usize]) -> Result<()> {
        let (rank, stated) = (kernel.len(), List(&self.kernel));
        let agrees = self.kernel.is_empty() || self.kernel == kernel;
        ensure!(agrees, Shape, "kernel_shape is {stated}, but the weight's kernel is {}", List(kernel));
        let lengths = [(self.strides.len(), rank), (self.dilations.len(), rank), (self.pads.len(), 2 * rank)];
        let fits = lengths.iter().all(|&(len, wanted)| len == 0 || len == wanted);
        ensure!(fits, Shape, "strides, dilations and pads do not suit {rank} spatial dims");
        Ok(())
    }

    fn stride(&self, dim: usize) -> i64 {
        self.strides.get(dim).map_or(1, |&stride| stride as i64)
    }

    /// The positions from a window's first to its last.
    fn reach(&self, kernel: &[usize], dim: usize) -> i64 {
        (kernel[dim] as i64 - 1) * self.dilations.get(dim).map_or(1, |&dilation| dilation as i64) + 1
    }

    fn explicit(&self, dim: usize) -> [i64; 2] {
        [dim, dim + self.pads.len() / 2].map(|index| self.pads.get(index).map_or(0, |&pad| pad as i64))
    }

    /// The zeros before and after each spatial dim. The input and the kernel have equally many.
    pub fn padding(&self, input: &[usize], kernel: &[usize]) -> Result<PadPairs> {
        self.check(kernel)?;
        let of_dim = |(dim, &size): (usize, &usize)| {
            let outputs = (size as u64).div_ceil(self.stride(dim) as u64) as i64;
            let total = ((outputs - 1) * self.stride(dim) + self.reach(kernel, dim) - size as i64).max(0);
            match self.auto_pad {
                AutoPad::Explicit | AutoPad::Valid => self.explicit(dim),
                AutoPad::SameUpper => [total / 2, total - total / 2],
                AutoPad::SameLower => [total - total / 2, total / 2],
            }
            .map(saturate)
        };
        Ok(input.iter().enumerate().map(of_dim).collect())
    }

    /// The outputs that a transposed convolution cuts off. `extra` is its `output_padding`, and `shape` its `output_shape`.
    fn cropping(&self, input: &[usize], kernel: &[usize], extra: &[usize], shape: &[usize]) -> Result<PadPairs> {
        self.check(kernel)?;
        let rank = kernel.len();
        // The shape may include the batch and the channels.
        let shape = if shape.len() == rank + 2 { &shape[2..] } else { shape };
        let fits = [extra.len(), shape.len()].iter().all(|&len| len == 0 || len == rank);
        ensure!(fits, Shape, "output_padding and output_shape do not suit {rank} spatial dims");
        let of_dim = |(dim, &size): (usize, &usize)| {
            let extra = extra.get(dim).map_or(0, |&extra| extra as i64);
            let full = (size as i64 - 1) * self.stride(dim) + extra + self.reach(kernel, dim);
            let same = matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
                .then(|| size as i64 * self.stride(dim));
            let [before, after] = match shape.get(dim).map(|&size| size as i64).or(same).map(|wanted| full - wanted) {
                None => self.explicit(dim),
                Some(total @ ..0) => [0, total],
                Some(total) if self.auto_pad == AutoPad::SameUpper => [total / 2, total - total / 2],
                Some(total) => [total - total / 2, total / 2],
            };
            [before, after - extra].map(saturate)
        };
        Ok(input.iter().enumerate().map(of_dim).collect())
    }

    pub fn settings(&self, node: &mut Node, transposed: bool) -> Result<ConvSettings> {
        let groups = node.size("group", Some(1))?;
        Ok(ConvSettings { stride: self.strides.clone(), dilation: self.dilations.clone(), groups, transposed })
    }
}

/// The convolution that a node's attributes describe.
pub fn convolution(node: &mut Node) -> Result<Convolution> {
    let window = WindowAttributes::read(node)?;
    Ok(Convolution::new(window.settings(node, false)?, Rc::new(move |input, kernel| window.padding(input, kernel))))
}

fn conv(node: &mut Node) -> Result<Vec<Id>> {
    let (operator, inputs) = (convolution(node)?, [node.input(0)?, node.input(1)?, node.optional(2)]);
    node.emit(operator, &inputs)
}

fn conv_integer(node: &mut Node) -> Result<Vec<Id>> {
    let (operator, inputs) = (convolution(node)?, [node.input(0)?, node.input(1)?, node.optional(2), node.optional(3)]);
    node.emit(IntegerConvolution(operator), &inputs)
}

fn conv_transpose(node: &mut Node) -> Result<Vec<Id>> {
    let (window, extra, shape) =
        (WindowAttributes::read(node)?, node.sizes("output_padding")?, node.sizes("output_shape")?);
    let settings = window.settings(node, true)?;
    let cropping = Rc::new(move |input: &[usize], kernel: &[usize]| window.cropping(input, kernel, &extra, &shape));
    let inputs = [node.input(0)?, node.input(1)?, node.optional(2)];
    node.emit(Convolution::new(settings, cropping), &inputs)
}
