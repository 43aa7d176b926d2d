//! Runs an element-wise kernel over a tensor that nothing else refers to, so that no new one is allocated.
#![expect(unsafe_code)]

use super::batch::{GroupBuffer, InputRun, Kernel, MAX_INPUTS, call};
use super::map::plan_for;
use super::{BLOCK, Layout, Map, Region, RegionReader, Scratch, Tensor};
use crate::error::Result;
use crate::parallel::{Disjoint, FirstError};
use smallvec::SmallVec;

impl Map<'_> {
    /// Overwrites `target` with the result. The kernel reads it as input number `index`, and this map's own inputs fill
    /// the other places. Returns false, and does nothing, if the target is shared or is not laid out as a result would
    /// be.
    pub fn run_in_place(&self, target: &mut Tensor, index: usize, kernel: Kernel) -> Result<bool> {
        let suits = (target.dtype(), target.dtype()) == (self.computed, self.result) && target.numel() > 0;
        if !suits || self.inputs.len() >= MAX_INPUTS || index > self.inputs.len() || !target.owns_storage() {
            return Ok(false);
        }
        let mut layouts = SmallVec::<[Layout; MAX_INPUTS]>::new();
        for (input, _) in self.inputs {
            let mut sizes = input.shape().iter().rev().zip(target.shape().iter().rev());
            if input.rank() > target.rank() || sizes.any(|(&size, &own)| size != 1 && size != own) {
                return Ok(false);
            }
            layouts.push(input.layout().broadcast_to(target.shape())?);
        }
        let (plan, width) = (plan_for(target.layout(), &layouts, BLOCK), self.result.width());
        if plan.transposed_plane.is_some() || !plan.tile(0)[0].is_dense() {
            return Ok(false);
        }
        let (output, failure) = (Disjoint::new(target.bytes_mut()), FirstError::default());
        plan.run(self.cost, &|tiles| {
            let (mut readers, mut before) = ([RegionReader::new(), RegionReader::new()], Scratch::uninit());
            let mut groups = [GroupBuffer::uninit(); MAX_INPUTS];
            for tile in tiles {
                let [own, regions @ ..] = plan.tile(tile);
                let mut runs = [InputRun::UNUSED; MAX_INPUTS];
                for (operand, (reader, &(input, dtype))) in readers.iter_mut().zip(self.inputs).enumerate() {
                    let region = regions[operand];
                    let repeats = region.col_stride == 0 && (region.rows == 1 || region.row_stride == 0);
                    let read = if repeats { Region::line(region.offset, 1, 0) } else { region };
                    runs[operand + usize::from(operand >= index)] = match reader.read(input, &read, dtype) {
                        Ok(bytes) if repeats => InputRun::repeated(bytes, &mut groups[operand]),
                        Ok(bytes) => InputRun::dense(bytes.as_ptr(), dtype.width()),
                        Err(error) => return failure.note(Err(error)),
                    };
                }
                // SAFETY: tiles do not overlap, and each is one run of the storage, as the first is.
                let output = unsafe { output.slice(own.offset * width, own.len() * width) };
                // A kernel may read an element again after it has written its result, so it reads from a copy.
                let before = before.take(output.len());
                before.copy_from_slice(output);
                runs[index] = InputRun::dense(before.as_ptr(), width);
                // SAFETY: each run holds the tile's elements, or repeats.
                unsafe { call(kernel, &runs, 0, output, width) };
            }
        });
        failure.into_result().map(|()| true)
    }
}
