//! Runs an element-wise kernel over broadcast operands of any layout, dtype and storage.

use super::batch::{Batch, Kernel, MAX_INPUTS};
use super::cast::{GROUP, whole_groups};
use super::copy::{Grid, copy_grid_shared, copy_run};
use super::{
    DType, Layout, Plan, Region, Scratch, Shape, Tensor, broadcast_shapes, checked_numel, convert,
};
use crate::error::Result;
use crate::parallel::{self, Disjoint};
use smallvec::SmallVec;
use std::mem::MaybeUninit;

/// An element-wise operation.
pub struct Map<'a> {
    /// One to three operands, each with the dtype that the kernel reads it as.
    pub inputs: &'a [(&'a Tensor, DType)],
    /// The dtype that the kernel writes.
    pub computed: DType,
    /// The dtype of the result, to which the kernel's output is converted.
    pub result: DType,
    /// The work for one element, an addition being 1. It decides when threads pay.
    pub cost: usize,
}

impl Map<'_> {
    /// As in PyTorch, the result's dims lie in memory in the order of the first full-sized input's.
    pub fn run(&self, kernel: Kernel) -> Result<Tensor> {
        if self.computed != self.result {
            return self.run_tiled(kernel);
        }
        let mut shape = self.inputs[0].0.shape();
        let mut runs = [Run::UNUSED; MAX_INPUTS];
        let mut scalars = [MaybeUninit::<[u64; GROUP]>::uninit(); MAX_INPUTS];
        if shape.is_empty() {
            shape = self.inputs[self.inputs.len().min(2) - 1].0.shape();
        }
        // Dense operands of one shape, and scalars, need no plan.
        for ((run, scalar), &(input, dtype)) in runs.iter_mut().zip(&mut scalars).zip(self.inputs) {
            let width = dtype.width();
            *run = match input.dense_bytes() {
                Some(bytes) if input.dtype() == dtype && input.shape().iter().eq(shape) => Run {
                    bytes,
                    width,
                    step: width,
                },
                _ if input.rank() == 0 => {
                    let bytes =
                        &mut bytemuck::bytes_of_mut(scalar.write([0; GROUP]))[..GROUP * width];
                    input.read_region(&Region::line(input.layout().offset, GROUP, 0), dtype, bytes);
                    Run {
                        bytes,
                        width,
                        step: 0,
                    }
                }
                _ => return self.run_tiled(kernel),
            };
        }
        let mut result = Tensor::uninit(self.result, shape)?;
        let width = self.result.width();
        parallel::rows(result.bytes_mut(), width, self.cost, &|start, output| {
            call(kernel, &runs, start, output, width)
        });
        Ok(result)
    }

    #[inline(never)]
    fn run_tiled(&self, kernel: Kernel) -> Result<Tensor> {
        let mut shape = Shape::new();
        for (input, _) in self.inputs {
            shape = broadcast_shapes(&shape, input.shape())?;
        }
        let numel = checked_numel(&shape)?;
        let mut layouts = SmallVec::<[Layout; MAX_INPUTS]>::new();
        for (input, _) in self.inputs {
            layouts.push(input.layout().broadcast_to(&shape)?);
        }
        let leader = self
            .inputs
            .iter()
            .position(|(input, _)| input.numel() == numel);
        let layout = leader.map_or_else(
            || Layout::contiguous(&shape),
            |leader| layouts[leader].compacted(),
        );
        let mut result = Tensor::uninit_with(self.result, layout.clone())?;
        if numel > 0 {
            let operands: SmallVec<[&Layout; 4]> = [&layout].into_iter().chain(&layouts).collect();
            let plan = Plan::new(&operands);
            let output = Disjoint::new(result.bytes_mut());
            let output_len = numel * self.result.width();
            plan.run(self.cost, &|tiles| {
                self.run_tiles(kernel, &plan, tiles, &output, output_len)
            });
        }
        Ok(result)
    }

    fn run_tiles(
        &self,
        kernel: Kernel,
        plan: &Plan,
        tiles: std::ops::Range<usize>,
        output: &Disjoint<u8>,
        output_len: usize,
    ) {
        let mut readers = [Reader::new(), Reader::new(), Reader::new()];
        let (mut computed, mut converted) = (Scratch::uninit(), Scratch::uninit());
        let width = self.result.width();
        for tile in tiles {
            let [target, regions @ ..] = &plan.tile(tile);
            let mut inputs = [Run::UNUSED; MAX_INPUTS];
            for (operand, (reader, &(input, dtype))) in
                readers.iter_mut().zip(self.inputs).enumerate()
            {
                let (region, width) = (&regions[operand], dtype.width());
                let repeats =
                    region.col_stride == 0 && (region.rows == 1 || region.row_stride == 0);
                let region = if repeats {
                    &Region::line(region.offset, GROUP, 0)
                } else {
                    region
                };
                inputs[operand] = Run {
                    bytes: reader.read(input, region, dtype),
                    width,
                    step: if repeats { 0 } else { width },
                };
            }
            let len = target.len();
            // SAFETY: tiles do not overlap, here and below.
            let finished = if target.is_dense() {
                unsafe { output.slice(target.offset * width, len * width) }
            } else {
                converted.take(len * width)
            };
            if self.computed == self.result {
                call(kernel, &inputs, 0, finished, width);
            } else {
                let computed = computed.take(len * self.computed.width());
                call(kernel, &inputs, 0, computed, self.computed.width());
                convert(self.computed, computed, self.result, finished);
            }
            if !target.is_dense() {
                let whole = std::ptr::slice_from_raw_parts_mut(output.as_ptr(), output_len);
                unsafe {
                    copy_grid_shared(
                        width,
                        finished,
                        Grid::dense(target.cols),
                        whole,
                        target.grid(),
                        target.rows,
                        target.cols,
                    )
                };
            }
        }
    }
}

/// An input's elements, of `width` bytes each.
#[derive(Clone, Copy)]
struct Run<'a> {
    bytes: &'a [u8],
    width: usize,
    /// `width`, or 0 for a scalar, whose one group of copies serves every position.
    step: usize,
}

impl<'a> Run<'a> {
    const UNUSED: Self = Self {
        bytes: &[],
        width: 0,
        step: 0,
    };

    #[inline(always)]
    fn part(&self, start: usize, len: usize) -> &'a [u8] {
        let len = if self.step == 0 { len.min(GROUP) } else { len };
        &self.bytes[start * self.step..][..len * self.width]
    }
}

/// Fills `output`, with any number of elements of `width` bytes, from the inputs' elements from `start` on.
///
/// The kernel gets a block at a time, which also lets the engine switch to optimized code within a first large call.
fn call(
    kernel: Kernel,
    [a, b, c]: &[Run; MAX_INPUTS],
    start: usize,
    output: &mut [u8],
    width: usize,
) {
    let count = output.len() >> width.trailing_zeros();
    if count < GROUP {
        return call_padded(kernel, [a, b, c], start, output, width);
    }
    for (from, len) in whole_groups(count) {
        let inputs = [
            a.part(start + from, len),
            b.part(start + from, len),
            c.part(start + from, len),
        ];
        kernel(&mut Batch {
            inputs,
            output: &mut output[from * width..][..len * width],
        });
    }
}

#[inline(never)]
fn call_padded(
    kernel: Kernel,
    runs: [&Run; MAX_INPUTS],
    start: usize,
    output: &mut [u8],
    width: usize,
) {
    let mut padded = [[0u64; GROUP]; MAX_INPUTS + 1];
    let [padded_output, padded_inputs @ ..] = &mut padded;
    let mut inputs: [&[u8]; MAX_INPUTS] = [&[]; MAX_INPUTS];
    for ((input, padded), run) in inputs.iter_mut().zip(padded_inputs).zip(runs) {
        let part = run.part(start, output.len() / width);
        // SAFETY: under one group of any dtype fits the padded arrays, here and below.
        unsafe { copy_run(part.as_ptr(), padded.as_mut_ptr().cast(), part.len()) };
        *input = &bytemuck::bytes_of(padded)[..GROUP * run.width];
    }
    kernel(&mut Batch {
        inputs,
        output: &mut bytemuck::bytes_of_mut(padded_output)[..GROUP * width],
    });
    unsafe {
        copy_run(
            padded_output.as_ptr().cast(),
            output.as_mut_ptr(),
            output.len(),
        )
    };
}

/// Hands out regions of one tensor as dense runs of one dtype: in place if it can, else through scratch memory.
pub struct Reader {
    scratch: Scratch,
    /// What the scratch holds, so that a scalar or a broadcast row is expanded once.
    held: Region,
}

impl Reader {
    #[inline(always)]
    #[expect(
        clippy::new_without_default,
        reason = "16 KB of uninitialized stack is no default value"
    )]
    pub fn new() -> Self {
        Self {
            scratch: Scratch::uninit(),
            held: Region::default(),
        }
    }

    /// At most [`BLOCK`](super::BLOCK) elements. Every call must pass the same tensor and dtype.
    pub fn read<'a>(&'a mut self, tensor: &'a Tensor, region: &Region, dtype: DType) -> &'a [u8] {
        if let Some(bytes) = tensor.borrow_region(region, dtype) {
            return bytes;
        }
        let bytes = self.scratch.take(region.len() * dtype.width());

        if *region != self.held {
            tensor.read_region(region, dtype, bytes);
            self.held = *region;
        }
        bytes
    }
}
