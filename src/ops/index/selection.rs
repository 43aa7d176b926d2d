//! A set of a storage's elements, and copying them out.

use super::positions::{add, offset_grid};
use crate::error::Result;
use crate::parallel;
use crate::tensor::copy::copy_runs;
use crate::tensor::{Buffer, Layout, Region, Shape, Tensor, checked_numel};

/// The elements at each offset of `rest` plus each of `picks`. In the result, the dims of `picks` come before dim
/// `place` of `rest`.
pub(super) struct Selection {
    pub rest: Layout,
    pub place: usize,
    /// Dense int32 offsets.
    pub picks: Tensor,
}

/// A selection in row-major order: for each element of `outer` and each pick, `run` neighbouring elements.
pub(super) struct Runs {
    pub outer: Layout,
    pub picks: Tensor,
    pub run: usize,
}

/// Fewer elements than this for each outer position are not worth a loop of their own, if there are many.
const SHORT_LINE: usize = 32;
/// The longest stretch of an encoded tensor that is decoded in order to pick single elements from it.
const MAX_DECODED_SPAN: usize = 1 << 20;

fn some_dims(layout: &Layout, dims: std::ops::Range<usize>) -> Layout {
    Layout { shape: layout.shape[dims.clone()].into(), strides: layout.strides[dims].into(), offset: layout.offset }
}

impl Selection {
    pub fn shape(&self) -> Result<Shape> {
        let mut shape = self.rest.shape.clone();
        shape.insert_from_slice(self.place, self.picks.shape());
        checked_numel(&shape).map(|_| shape)
    }

    /// The selection must not be empty.
    pub fn runs(&self) -> Result<Runs> {
        let rank = self.rest.rank();
        let first_in_run =
            (self.place..rank).find(|&dim| some_dims(&self.rest, dim..rank).is_contiguous()).unwrap_or(rank);
        let run = some_dims(&self.rest, first_in_run..rank).numel();
        let mut outer = some_dims(&self.rest, 0..self.place);
        let mut picks = self.picks.clone();
        if first_in_run > self.place {
            picks = pairs(&picks, &offset_grid(&some_dims(&self.rest, self.place..first_in_run))?)?;
        }
        if outer.numel() > SHORT_LINE && picks.numel() * run < SHORT_LINE {
            picks = pairs(&offset_grid(&outer)?, &picks)?;
            outer = some_dims(&outer, 0..0);
        }
        Ok(Runs { outer, picks, run })
    }

    /// Decodes only the runs that are asked for, unless they are many and short.
    pub fn take(&self, x: &Tensor) -> Result<Tensor> {
        let mut result = Tensor::uninit(x.dtype(), &self.shape()?)?;
        if result.numel() == 0 {
            return Ok(result);
        }
        let runs = self.runs()?;
        let (dtype, width, picks) = (x.dtype(), x.dtype().width(), runs.picks.values::<i32>());
        let run_bytes = runs.run * width;
        let stored = x.storage_bytes();
        if stored.is_none() && runs.run < 8 {
            let (least, most) =
                picks.iter().fold((i32::MAX, i32::MIN), |(least, most), &pick| (least.min(pick), most.max(pick)));
            let span = most.abs_diff(least) as usize + runs.run;
            if span <= MAX_DECODED_SPAN && span / 32 <= picks.len() {
                let mut decoded = Buffer::uninit_elements(span, width)?;
                for (line, out) in result.bytes_mut().chunks_mut(picks.len() * run_bytes).enumerate() {
                    let start = runs.outer.offset_of(line).wrapping_add_signed(least as isize);
                    x.read_region(&Region::line(start, span, 1), dtype, &mut decoded);
                    copy_runs(&decoded, (least as usize).wrapping_neg(), picks, width, out);
                }
                return Ok(result);
            }
        }
        parallel::rows(result.bytes_mut(), run_bytes, runs.run + 2, &|mut item, mut out| {
            while !out.is_empty() {
                let (base, picks) = (runs.outer.offset_of(item / picks.len()), &picks[item % picks.len()..]);
                let picks = &picks[..picks.len().min(out.len() / run_bytes)];
                let (line, rest) = out.split_at_mut(picks.len() * run_bytes);
                match stored {
                    Some(stored) => copy_runs(stored, base, picks, width, line),
                    None => picks.iter().zip(line.chunks_mut(run_bytes)).for_each(|(&pick, out)| {
                        x.read_region(&Region::line(base.wrapping_add_signed(pick as isize), runs.run, 1), dtype, out);
                    }),
                }
                (item, out) = (item + picks.len(), rest);
            }
        });
        Ok(result)
    }
}

/// Each of `slow` plus each of `fast`.
fn pairs(slow: &Tensor, fast: &Tensor) -> Result<Tensor> {
    add(
        &slow.with_layout(Layout::contiguous(&[slow.numel(), 1])),
        &fast.with_layout(Layout::contiguous(&[fast.numel()])),
    )
}
