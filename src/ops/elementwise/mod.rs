//! Element-wise operators. Each picks a dtype and a vector kernel; [`Map`] does the rest.

mod activation;
mod arithmetic;
mod bitwise;
pub mod chain;
mod closeness;
mod compare;
mod division;
mod integer_division;
mod shift;
mod unary;

pub use activation::*;
pub use arithmetic::*;
pub use bitwise::*;
pub use closeness::*;
pub use compare::*;
pub use division::*;
pub use shift::*;
pub use unary::*;

use crate::error::{Result, ensure};
use crate::tensor::{Batch, DType, Kernel, Map, Operand, Tensor, result_dtype};

/// The cost of a function with a polynomial in it, in additions.
const HEAVY: usize = 8;

/// One kernel for float32 and one for float64.
type FloatKernels = [fn(&mut Batch); 2];

/// `float_kernels!(unary, T => |x| ..)`: a vector function for both float types.
macro_rules! float_kernels {
    ($arity:ident, $T:ident => $($function:expr),+) => {
        [
            |batch: &mut $crate::tensor::Batch| {
                type $T = f32;
                batch.$arity::<$T>($($function),+)
            },
            |batch: &mut $crate::tensor::Batch| {
                type $T = f64;
                batch.$arity::<$T>($($function),+)
            },
        ]
    };
}

/// `kernel!(lane, dtype, binary, T => |a, b| ..)`: a vector function for the lane type of `dtype`.
macro_rules! kernel {
    ($set:ident, $dtype:expr, $arity:ident, $T:ident => $function:expr) => {
        $crate::dispatch!($set, $dtype, $T => &(|batch: &mut $crate::tensor::Batch| batch.$arity::<$T>($function)) as $crate::tensor::Kernel)
    };
}

/// Runs a bitwise function on elements of any `width`. Only wide elements fill enough vectors for the unrolled loop.
macro_rules! bits_kernel {
    ($batch:ident, $width:expr, $arity:ident, |$($x:ident),+| $bytes:expr) => {
        if $width >= 4 {
            $batch.$arity::<u32>(|$($x),+| {
                $(let $x = $x.to_bytes();)+
                $bytes.bitcast()
            })
        } else {
            $batch.$arity::<u8>(|$($x),+| $bytes)
        }
    };
}

use {bits_kernel, float_kernels, kernel};

/// Runs `kernel` with all operands and the result in `dtype`, the halves passing through float32.
fn apply(operands: &[&Tensor], dtype: DType, cost: usize, kernel: Kernel) -> Result<Tensor> {
    let computed = dtype.compute();
    let input = |place: usize| (operands[place.min(operands.len() - 1)], computed);
    Map { inputs: &[input(0), input(1), input(2)][..operands.len()], computed, result: dtype, cost }.run(kernel)
}

#[inline(never)]
fn apply_floats(operands: &[&Tensor], dtype: DType, cost: usize, kernels: FloatKernels) -> Result<Tensor> {
    apply(operands, dtype, cost, &kernels[usize::from(dtype == DType::F64)])
}

/// An operand rounded to `dtype`, in a form that a kernel may read as `dtype.compute()`.
fn promoted(operand: &Operand, dtype: DType) -> Result<Tensor> {
    rounded_for(operand.to_tensor(dtype)?, dtype)
}

fn rounded_for(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    if dtype.is_half() { tensor.cast(dtype) } else { Ok(tensor) }
}

/// Two operands and the dtype that they promote to.
struct BinaryOperands {
    a: Tensor,
    b: Tensor,
    dtype: DType,
}

impl BinaryOperands {
    fn new(a: &Tensor, b: &Operand) -> Result<Self> {
        Self::with_dtype(a, b, Self::dtype_of(a, b))
    }

    fn dtype_of(a: &Tensor, b: &Operand) -> DType {
        match b {
            Operand::Tensor(b) if a.dtype() == b.dtype() => a.dtype(),
            Operand::Scalar(_) if a.dtype().is_float() => a.dtype(),
            _ => result_dtype(&[&a.clone().into(), b]),
        }
    }

    fn with_dtype(a: &Tensor, b: &Operand, dtype: DType) -> Result<Self> {
        Ok(Self { a: rounded_for(a.clone(), dtype)?, b: promoted(b, dtype)?, dtype })
    }

    fn apply(&self, kernel: Kernel) -> Result<Tensor> {
        apply(&[&self.a, &self.b], self.dtype, 1, kernel)
    }

    fn apply_floats(&self, cost: usize, kernels: FloatKernels) -> Result<Tensor> {
        apply_floats(&[&self.a, &self.b], self.dtype, cost, kernels)
    }
}

fn overflows(operand: &Operand, dtype: DType) -> bool {
    matches!(operand, Operand::Scalar(scalar) if scalar.overflows(dtype))
}

fn require_numbers(dtype: DType) -> Result<()> {
    ensure!(
        dtype != DType::Bool,
        Dtype,
        "takes the integer and float dtypes, not bool; use to(), or a logical operator"
    );
    Ok(())
}
