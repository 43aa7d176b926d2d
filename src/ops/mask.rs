//! Choosing between two values by a bool mask.

use super::convert;
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::simd::*;
use crate::tensor::{Batch, DType, GROUP, Map, Operand, Tensor, result_dtype};
use seq_macro::seq;

pub fn require_mask(mask: &Tensor) -> Result<()> {
    ensure!(
        mask.dtype() == DType::Bool,
        Dtype,
        "the mask is {}, not bool; compare it, or use to(\"bool\")",
        mask.dtype_name()
    );
    Ok(())
}

pub fn masked_fill(x: &Tensor, mask: &Tensor, value: &Operand) -> Result<Tensor> {
    if let Operand::Tensor(value) = value {
        ensure!(
            value.rank() == 0,
            Shape,
            "the value has shape {}, but must be a scalar or 0-d; use where()",
            List(value.shape())
        );
    }
    let value = convert::exactly(&value.to_tensor(x.dtype())?, x.dtype())?;
    blend(mask, &value, x, x.dtype())
}

/// `where`.
pub fn choose(mask: &Tensor, a: &Operand, b: &Operand) -> Result<Tensor> {
    let dtype = result_dtype(&[a, b]);
    blend(mask, &a.to_tensor(dtype)?, &b.to_tensor(dtype)?, dtype)
}

fn blend(mask: &Tensor, if_true: &Tensor, if_false: &Tensor, dtype: DType) -> Result<Tensor> {
    require_mask(mask)?;
    let inputs = &[(if_false, dtype), (if_true, dtype), (mask, DType::Bool)];
    Map { inputs, computed: dtype, result: dtype, cost: 1 }.run(dispatch!(bits, dtype, T => &blend_lanes::<T>))
}

fn blend_lanes<T: Lane>(batch: &mut Batch) {
    let if_true = batch.input::<T>(1, batch.output.len() / size_of::<T>());
    // SAFETY: the input has or repeats every group that `blend_groups` asks for.
    if if_true.repeats() {
        let value = unsafe { load_at(if_true.at(0)) };
        blend_groups::<T>(batch, |_, _| value);
    } else {
        blend_groups::<T>(batch, |start, at| unsafe { load_at(if_true.at(start).add(at)) });
    }
}

/// `if_true` gives the vector at an offset within the group that begins at a position.
#[inline(always)]
fn blend_groups<T: Lane>(batch: &mut Batch, if_true: impl Fn(usize, usize) -> V<T>) {
    let len = batch.output.len() / size_of::<T>();
    let (if_false, mask) = (batch.input::<T>(0, len), batch.input::<u8>(2, len));
    let (output, zero) = (batch.output.as_mut_ptr().cast::<T>(), constant!(u8, bits 0));
    let mut start = 0;
    while start < len {
        // SAFETY: `input` checked that `len` is whole groups, and that each input has or repeats them.
        unsafe {
            let bytes = zero - load_at(mask.at(start));
            let (if_false, output) = (if_false.at(start), output.add(start));
            seq!(PART in 0..8 {
                if const { size_of::<T>() > PART } {
                    let at = PART * T::LANES;
                    let chosen = spread_mask::<T>(bytes, PART).select(if_true(start, at), load_at(if_false.add(at)));
                    store_at(output.add(at), chosen);
                }
            });
        }
        start += GROUP;
    }
}
