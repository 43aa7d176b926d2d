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
    let len = batch.output.len() / size_of::<T>();
    let (if_false, if_true, mask) = (batch.input::<T>(0, len), batch.input::<T>(1, len), batch.input::<u8>(2, len));
    let output = batch.output.as_mut_ptr().cast::<T>();
    for start in (0..len / GROUP).map(|group| group * GROUP) {
        // SAFETY: all four runs have `len` elements.
        unsafe {
            let bytes = splat(0u8) - load_at(mask.at(start));
            let (if_false, if_true, output) = (if_false.at(start), if_true.at(start), output.add(start));
            seq!(PART in 0..8 {
                if const { size_of::<T>() > PART } {
                    let part: usize = PART;
                    let at = part * T::LANES;
                    let chosen = spread_mask::<T>(bytes, part).select(load_at(if_true.add(at)), load_at(if_false.add(at)));
                    store_at(output.add(at), chosen);
                }
            });
        }
    }
}
