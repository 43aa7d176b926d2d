//! Choosing between two values by a bool mask.

use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::tensor::{Batch, DType, Map, Operand, Scalar, Tensor, result_dtype};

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
    let value = match value {
        Operand::Scalar(scalar) => *scalar,
        Operand::Tensor(value) => {
            ensure!(
                value.rank() == 0,
                Shape,
                "the value has shape {}, but must be a scalar or 0-d; use where()",
                List(value.shape())
            );
            Scalar::of_element(value.dtype(), value.dense()?.bytes())
        }
    };
    let value = value.to_tensor(x.dtype())?;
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
    Map { inputs, computed: dtype, result: dtype, cost: 1 }
        .run(dispatch!(bits, dtype, T => &|batch: &mut Batch| batch.blend::<T>()))
}
