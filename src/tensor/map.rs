//! Runs an element-wise kernel over broadcast operands of any layout, dtype and storage.

use super::batch::{Batch, Kernel, MAX_INPUTS};
use super::cast::{GROUP, whole_groups};
use super::copy::{Grid, copy_grid_shared, copy_run};
use super::{
    BLOCK, DType, Layout, MAX_OPERANDS, Plan, Reader, Region, Scratch, Shape, Tensor, broadcast_shapes, checked_numel,
    convert,
};
use crate::error::Result;
use crate::parallel::{self, Disjoint};
use crate::simd::*;
use seq_macro::seq;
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
                Some(bytes) if input.dtype() == dtype && input.shape().iter().eq(shape) => {
                    Run { bytes, width, step: width }
                }
                _ if input.rank() == 0 => {
                    let bytes = &mut bytemuck::bytes_of_mut(scalar.write([0; GROUP]))[..GROUP * width];
                    input.read_region(&Region::line(input.layout().offset, GROUP, 0), dtype, bytes);
                    Run { bytes, width, step: 0 }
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
        let leader = self.inputs.iter().position(|(input, _)| input.numel() == numel);
        let layout = leader.map_or_else(|| Layout::contiguous(&shape), |leader| layouts[leader].compacted());
        let mut result = Tensor::uninit_with(self.result, layout.clone())?;
        if numel > 0 {
            let operands: SmallVec<[&Layout; 4]> = [&layout].into_iter().chain(&layouts).collect();

            let output = Disjoint::new(result.bytes_mut());
            let output_len = numel * self.result.width();
            if let Some(plan) = self.plan_in_place(&operands, numel) {
                plan.run(self.cost, &|tiles| tiles.for_each(|tile| self.run_rows(kernel, &plan.tile(tile), &output)));
            } else {
                let plan = Plan::new(&operands);
                plan.run(self.cost, &|tiles| self.run_tiles(kernel, &plan, tiles, &output, output_len));
            }
        }
        Ok(result)
    }

    /// A plan of large tiles, if their rows are long and each is a run, or one value, that the kernel can read as it is.
    fn plan_in_place(&self, operands: &[&Layout], numel: usize) -> Option<Plan> {
        let is_plain = |&(input, dtype): &(&Tensor, DType)| input.dtype() == dtype && input.encoded().is_none();
        let may_pay = numel > BLOCK && self.computed == self.result && self.inputs.iter().all(is_plain);
        may_pay.then(|| Plan::with_tile_size(operands, 16 * BLOCK)).filter(|plan| {
            let regions = plan.tile(0);
            regions[0].cols >= 128 && regions.iter().all(|region| matches!(region.col_stride, 0 | 1))
        })
    }

    fn run_rows(&self, kernel: Kernel, [target, regions @ ..]: &[Region; MAX_OPERANDS], output: &Disjoint<u8>) {
        let (mut stored, mut groups) = ([Run::UNUSED; MAX_INPUTS], [[0u64; GROUP]; MAX_INPUTS]);
        for (run, (input, dtype)) in stored.iter_mut().zip(self.inputs) {
            *run = Run { bytes: input.storage_bytes().unwrap_or_default(), width: dtype.width(), step: dtype.width() };
        }
        let width = self.result.width();
        for row in 0..target.rows as isize {
            let start = |region: &Region| region.offset.wrapping_add_signed(row * region.row_stride);
            let mut inputs = stored;
            for ((run, region), group) in inputs[..self.inputs.len()].iter_mut().zip(regions).zip(&mut groups) {
                run.bytes = &run.bytes[start(region) * run.width..];
                if region.col_stride == 0 {
                    *run = Run { bytes: repeated(&run.bytes[..run.width], group), step: 0, ..*run };
                }
            }
            // SAFETY: tiles do not overlap.
            call(kernel, &inputs, 0, unsafe { output.slice(start(target) * width, target.cols * width) }, width);
        }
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
            for (operand, (reader, &(input, dtype))) in readers.iter_mut().zip(self.inputs).enumerate() {
                let (region, width) = (&regions[operand], dtype.width());
                let repeats = region.col_stride == 0 && (region.rows == 1 || region.row_stride == 0);
                let region = if repeats { &Region::line(region.offset, GROUP, 0) } else { region };
                inputs[operand] =
                    Run { bytes: reader.read(input, region, dtype), width, step: if repeats { 0 } else { width } };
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
    const UNUSED: Self = Self { bytes: &[], width: 0, step: 0 };

    #[inline(always)]
    fn part(&self, start: usize, len: usize) -> &'a [u8] {
        let len = if self.step == 0 { len.min(GROUP) } else { len };
        &self.bytes[start * self.step..][..len * self.width]
    }
}

/// One group of copies of `element`.
fn repeated<'a>(element: &[u8], group: &'a mut [u64; GROUP]) -> &'a [u8] {
    let copies = match *element {
        [byte] => splat(byte),
        [a, b] => splat(u16::from_le_bytes([a, b])).to_bytes(),
        [a, b, c, d] => splat(u32::from_le_bytes([a, b, c, d])).to_bytes(),
        _ => splat(bytemuck::pod_read_unaligned::<u64>(element)).to_bytes(),
    };
    let bytes = bytemuck::bytes_of_mut(group);
    seq!(VECTOR in 0..8 { store(&mut bytes[16 * VECTOR..], copies); });
    bytes
}

/// Fills `output`, with any number of elements of `width` bytes, from the inputs' elements from `start` on.
///
/// The kernel gets a block at a time, which also lets the engine switch to optimized code within a first large call.
fn call(kernel: Kernel, [a, b, c]: &[Run; MAX_INPUTS], start: usize, output: &mut [u8], width: usize) {
    let count = output.len() >> width.trailing_zeros();
    if count < GROUP {
        return call_padded(kernel, [a, b, c], start, output, width);
    }
    for (from, len) in whole_groups(count) {
        let inputs = [a.part(start + from, len), b.part(start + from, len), c.part(start + from, len)];
        kernel(&mut Batch { inputs, output: &mut output[from * width..][..len * width] });
    }
}

#[inline(never)]
fn call_padded(kernel: Kernel, runs: [&Run; MAX_INPUTS], start: usize, output: &mut [u8], width: usize) {
    let mut padded = [[0u64; GROUP]; MAX_INPUTS + 1];
    let [padded_output, padded_inputs @ ..] = &mut padded;
    let mut inputs: [&[u8]; MAX_INPUTS] = [&[]; MAX_INPUTS];
    for ((input, padded), run) in inputs.iter_mut().zip(padded_inputs).zip(runs) {
        let part = run.part(start, output.len() / width);
        // SAFETY: under one group of any dtype fits the padded arrays, here and below.
        unsafe { copy_run(part.as_ptr(), padded.as_mut_ptr().cast(), part.len()) };
        *input = &bytemuck::bytes_of(padded)[..GROUP * run.width];
    }
    kernel(&mut Batch { inputs, output: &mut bytemuck::bytes_of_mut(padded_output)[..GROUP * width] });
    unsafe { copy_run(padded_output.as_ptr().cast(), output.as_mut_ptr(), output.len()) };
}
