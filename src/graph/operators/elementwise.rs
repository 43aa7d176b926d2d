//! Element-wise operators. Unlike the eager ones they never promote: the result has the dtype of the operands.

use crate::error::{Result, ensure};
use crate::graph::{Dim, Info, Infos, Inputs, Operator, Outputs, same};
use crate::nn::{Activation, KvCache};
use crate::ops::elementwise::{self as ops, Comparison, Division, Gate};
use crate::ops::mask;
use crate::tensor::{DType, Operand, Scalar, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Unary {
    Neg,
    Abs,
    Sqrt,
    Reciprocal,
    Exp,
    Log,
    Sin,
    Cos,
    Erf,
    Not,
    /// Rounds float32 to the nearest value of a half dtype, and stays float32.
    RoundTo(DType),
}

impl Operator for Unary {
    fn name(&self) -> &str {
        match self {
            Self::Neg => "Neg",
            Self::Abs => "Abs",
            Self::Sqrt => "Sqrt",
            Self::Reciprocal => "Reciprocal",
            Self::Exp => "Exp",
            Self::Log => "Log",
            Self::Sin => "Sin",
            Self::Cos => "Cos",
            Self::Erf => "Erf",
            Self::Not => "Not",
            Self::RoundTo(_) => "Cast",
        }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let x = inputs.tensor(0)?;
        let function = match *self {
            Self::Neg => ops::neg,
            Self::Abs => ops::abs,
            Self::Sqrt => ops::sqrt,
            Self::Reciprocal => ops::reciprocal,
            Self::Exp => ops::exp,
            Self::Log => ops::log,
            Self::Sin => ops::sin,
            Self::Cos => ops::cos,
            Self::Erf => ops::erf,
            Self::Not => ops::logical_not,
            Self::RoundTo(half) => return Ok(x.cast(half)?.cast(DType::F32)?.into()),
        };
        Ok(function(x)?.cast(x.dtype())?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = inputs[0].outline();
        if let Self::RoundTo(_) = self {
            outputs[0].dtype = Some(DType::F32);
        }
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

/// An activation on its own, until a pass moves it into the layer before it.
#[derive(Clone, Copy, PartialEq)]
pub struct Activate(pub Activation);

impl Operator for Activate {
    fn name(&self) -> &str {
        match self.0 {
            Activation::Relu => "Relu",
            Activation::Clamp { .. } => "Clip",
            Activation::LeakyRelu(_) => "LeakyRelu",
            Activation::Sigmoid => "Sigmoid",
            Activation::Tanh => "Tanh",
            Activation::Silu => "Silu",
            Activation::Gelu | Activation::GeluTanh => "Gelu",
            Activation::HardSigmoid { .. } => "HardSigmoid",
            Activation::HardSwish => "HardSwish",
        }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let x = inputs.tensor(0)?;
        let number = |value: f32| Operand::from(f64::from(value));
        let clamp = |x: &Tensor, min: f32, max: f32| ops::clamp(x, Some(&number(min)), Some(&number(max)));
        let result = match self.0 {
            Activation::Relu => ops::relu(x),
            Activation::Clamp { min, max } => clamp(x, min, max),
            Activation::LeakyRelu(slope) => ops::leaky_relu(x, slope.into()),
            Activation::Sigmoid => ops::sigmoid(x),
            Activation::Tanh => ops::tanh(x),
            Activation::Silu => ops::silu(x),
            Activation::Gelu => ops::gelu(x),
            Activation::GeluTanh => ops::gelu_tanh(x),
            Activation::HardSigmoid { alpha, beta } => {
                clamp(&ops::add(&ops::mul(x, &number(alpha))?, &number(beta))?, 0.0, 1.0)
            }
            Activation::HardSwish => ops::hardswish(x),
        };
        Ok(result?.cast(x.dtype())?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = inputs[0].outline();
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers are rounded towards zero.
    Div,
    /// The exponent may have any dtype.
    Pow,
    Max,
    Min,
    Compare(Comparison),
    And,
    Or,
    Xor,
}

impl Binary {
    pub fn apply(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let is_sound = a.dtype() == b.dtype() || self == Self::Pow;
        ensure!(is_sound, Dtype, "both inputs must have one dtype, not {} and {}", a.dtype(), b.dtype());
        let other = &Operand::Tensor(b.clone());
        match self {
            Self::Add => ops::add(a, other),
            Self::Sub => ops::sub(a, other),
            Self::Mul => ops::mul(a, other),
            Self::Div if a.dtype().is_float() => ops::div(a, other),
            Self::Div => {
                let whole = ops::sub(a, &ops::divide(a, other, Division::Fmod)?.into())?;
                ops::divide(&whole, other, Division::Floor)
            }
            Self::Pow => power(a, b),
            Self::Max => ops::maximum(a, other),
            Self::Min => ops::minimum(a, other),
            Self::Compare(comparison) => ops::compare(a, other, comparison),
            Self::And => ops::logical(a, other, Gate::And),
            Self::Or => ops::logical(a, other, Gate::Or),
            Self::Xor => ops::logical(a, other, Gate::Xor),
        }
    }

    /// The operator on symbolic integers, for shape inference through shape arithmetic.
    fn of_dims(self, a: Dim, b: Dim) -> Option<Dim> {
        use Dim::Fixed;
        Some(match (self, a, b) {
            (Self::Add, Fixed(a), Fixed(b)) => Fixed(a.wrapping_add(b)),
            (Self::Sub, Fixed(a), Fixed(b)) => Fixed(a.wrapping_sub(b)),
            (Self::Mul, Fixed(a), Fixed(b)) => Fixed(a.wrapping_mul(b)),
            (Self::Div, Fixed(a), Fixed(b)) => Fixed(a.checked_div(b)?),
            (Self::Add | Self::Sub, kept, Fixed(0)) | (Self::Add, Fixed(0), kept) => kept,
            (Self::Mul | Self::Div, kept, Fixed(1)) | (Self::Mul, Fixed(1), kept) => kept,
            (Self::Add | Self::Mul | Self::Div, ..) if a.is_size() && b.is_size() => Dim::UNKNOWN,
            (Self::Compare(Comparison::Eq), ..) if a == b => Fixed(1),
            (Self::Compare(Comparison::Eq), Fixed(_), Fixed(_)) => Fixed(0),
            (Self::Compare(Comparison::Eq), Dim::Size(_), Fixed(..0)) => Fixed(0),
            _ => Dim::ANY_INTEGER,
        })
    }
}

fn power(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    let dtype = base.dtype();
    if dtype.is_float() && exponent.numel() == 1 && exponent.rank() <= base.rank() {
        // Passed as a number, an exponent such as 2 gets a faster kernel.
        return ops::pow(base, &Scalar::of_element(exponent.dtype(), exponent.dense()?.bytes()).to_f64().into());
    }
    let computed = if exponent.dtype().is_float() && !dtype.is_float() { DType::F64 } else { dtype };
    ops::pow(&base.cast(computed)?, &exponent.cast(computed)?.into())?.cast(dtype)
}

/// Element `index` of a list that may be broadcast.
fn element(list: &[Dim], index: usize) -> Option<Dim> {
    list.get(if list.len() == 1 { 0 } else { index }).copied()
}

impl Operator for Binary {
    fn name(&self) -> &str {
        match self {
            Self::Add => "Add",
            Self::Sub => "Sub",
            Self::Mul => "Mul",
            Self::Div => "Div",
            Self::Pow => "Pow",
            Self::Max => "Max",
            Self::Min => "Min",
            Self::Compare(_) => "Compare",
            Self::And => "And",
            Self::Or => "Or",
            Self::Xor => "Xor",
        }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        Ok(self.apply(inputs.tensor(0)?, inputs.tensor(1)?)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        let (a, b, output) = (&inputs[0], &inputs[1], &mut outputs[0]);
        output.dtype = match self {
            Self::Compare(_) | Self::And | Self::Or | Self::Xor => Some(DType::Bool),
            Self::Pow => a.dtype,
            _ if a.dtype.zip(b.dtype).is_some_and(|(a, b)| a != b) => None,
            _ => a.dtype.or(b.dtype),
        };
        output.shape = inputs.broadcast();
        if (a.dtype, b.dtype) == (Some(DType::I64), Some(DType::I64)) {
            let (a, b) = (a.ints.as_ref()?, b.ints.as_ref()?);
            let ints = (0..output.list_len()?).map(|index| self.of_dims(element(a, index)?, element(b, index)?));
            output.ints = ints.collect();
        }
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

/// `[condition, if true, if false]`.
#[derive(PartialEq)]
pub struct Where;

impl Operator for Where {
    fn name(&self) -> &str {
        "Where"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (a, b) = (inputs.tensor(1)?, inputs.tensor(2)?);
        ensure!(a.dtype() == b.dtype(), Dtype, "both choices must have one dtype, not {} and {}", a.dtype(), b.dtype());
        Ok(mask::choose(inputs.tensor(0)?, &a.clone().into(), &b.clone().into())?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: inputs[1].dtype.or(inputs[2].dtype), shape: inputs.broadcast(), ints: None };
        let condition = inputs[0].ints.as_ref()?;
        let choose = |index: usize| {
            let chosen = if element(condition, index)?.fixed()? != 0 { 1 } else { 2 };
            element(inputs[chosen].ints.as_ref()?, index)
        };
        outputs[0].ints = (0..outputs[0].list_len()?).map(choose).collect();
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Cast(pub DType);

impl Operator for Cast {
    fn name(&self) -> &str {
        "Cast"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let x = inputs.tensor(0)?;
        Ok(if x.dtype() == self.0 { x.clone() } else { KvCache::cast(x, self.0)? }.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        let ints = inputs[0].ints.clone().filter(|_| self.0 == DType::I64);
        outputs[0] = Info { dtype: Some(self.0), shape: inputs[0].shape.clone(), ints };
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}
