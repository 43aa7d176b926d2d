//! What flows along a graph's edges while it runs.

use crate::error::{List, Result, ensure, error};
use crate::tensor::{DType, Scalar, Shape, Tensor, checked_numel, reserve};
use smallvec::SmallVec;
use std::fmt;
use std::rc::Rc;

#[derive(Clone, Default)]
pub enum Value {
    Tensor(Tensor),
    Sequence(Rc<Vec<Tensor>>),
    /// An optional input that was left out, or an optional value that is empty.
    #[default]
    Absent,
}

impl Value {
    pub fn as_tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => write!(f, "{} {}", tensor.dtype_name(), List(tensor.shape())),
            Self::Sequence(tensors) => write!(f, "a sequence of {}", tensors.len()),
            Self::Absent => f.write_str("nothing"),
        }
    }
}

pub type IntList = SmallVec<[i64; 4]>;

/// The nearest `isize`, which has 32 bits in wasm. Graphs say "to the end" with the largest int64.
pub fn saturate(value: i64) -> isize {
    value.clamp(-(isize::MAX as i64), isize::MAX as i64) as isize
}

/// The operands of one step. Those that no later step reads are held nowhere else, so they may be written to.
pub struct Inputs<'a> {
    pub values: &'a mut [Value],
    /// How many outputs the node has.
    pub output_count: usize,
}

impl Inputs<'_> {
    pub fn value(&self, index: usize) -> &Value {
        self.values.get(index).unwrap_or(&Value::Absent)
    }

    /// Moves an operand out, so that its storage can be reused if this was the last reference.
    pub fn take(&mut self, index: usize) -> Value {
        self.values.get_mut(index).map(std::mem::take).unwrap_or_default()
    }

    pub fn tensor(&self, index: usize) -> Result<&Tensor> {
        let value = self.value(index);
        value.as_tensor().ok_or_else(|| error!(Value, "input {index} must be a tensor, not {value}"))
    }

    pub fn optional(&self, index: usize) -> Result<Option<&Tensor>> {
        if matches!(self.value(index), Value::Absent) { Ok(None) } else { self.tensor(index).map(Some) }
    }

    pub fn floats(&self, index: usize) -> Result<&Tensor> {
        let tensor = self.tensor(index)?;
        ensure!(tensor.dtype().is_float(), Dtype, "input {index} must hold floats, not {}", tensor.dtype_name());
        Ok(tensor)
    }

    pub fn integers(&self, index: usize) -> Result<&Tensor> {
        let tensor = self.tensor(index)?;
        ensure!(tensor.dtype().is_int(), Dtype, "input {index} must hold integers, not {}", tensor.dtype_name());
        Ok(tensor)
    }

    /// A tensor that must have the dtype of the first input.
    pub fn like_first(&self, index: usize) -> Result<&Tensor> {
        let (tensor, dtype) = (self.tensor(index)?, self.tensor(0)?.dtype());
        ensure!(tensor.dtype() == dtype, Dtype, "input {index} must be {dtype}, not {}", tensor.dtype_name());
        Ok(tensor)
    }

    pub fn tensors(&self) -> Result<Vec<Tensor>> {
        (0..self.values.len()).map(|index| self.tensor(index).cloned()).collect()
    }

    /// The elements of an integer tensor.
    pub fn ints(&self, index: usize) -> Result<IntList> {
        let tensor = self.tensor(index)?;
        ensure!(!tensor.dtype().is_float(), Dtype, "input {index} must hold integers, not {}", tensor.dtype_name());
        let dense = tensor.dense_as(DType::I64)?;
        if dense.numel() <= 4 {
            return Ok(IntList::from_slice(dense.values()));
        }
        let mut ints = Vec::new();
        reserve(&mut ints, dense.numel())?;
        ints.extend_from_slice(dense.values());
        Ok(IntList::from_vec(ints))
    }

    pub fn optional_ints(&self, index: usize) -> Result<Option<IntList>> {
        self.optional(index)?.map(|_| self.ints(index)).transpose()
    }

    /// A list of dims or sizes, which may be negative. It is empty if the input is left out.
    pub fn dims(&self, index: usize) -> Result<SmallVec<[isize; 4]>> {
        let count = self.optional(index)?.map_or(0, Tensor::numel);
        ensure!(count <= 64, Shape, "input {index} lists {count} dims, which is more than a tensor can have");
        Ok(self.optional_ints(index)?.unwrap_or_default().into_iter().map(saturate).collect())
    }

    /// A shape within the limits of a tensor.
    pub fn shape(&self, index: usize) -> Result<Shape> {
        self.tensor(index)?;
        let sizes = self.dims(index)?;
        ensure!(sizes.iter().all(|&size| size >= 0), Shape, "shape {} has a negative size", List(&sizes));
        let shape: Shape = sizes.iter().map(|&size| size as usize).collect();
        checked_numel(&shape)?;
        Ok(shape)
    }

    /// The value of a tensor that has one element, whatever its rank.
    pub fn scalar(&self, index: usize) -> Result<Scalar> {
        let tensor = self.tensor(index)?;
        ensure!(tensor.numel() == 1, Shape, "input {index} must hold one value, not shape {}", List(tensor.shape()));
        Ok(Scalar::of_element(tensor.dtype(), tensor.dense()?.bytes()))
    }

    /// [`Inputs::scalar`] as a number, or `default` if the input is left out.
    pub fn number_or(&self, index: usize, default: f64) -> Result<f64> {
        self.optional(index)?.map_or(Ok(default), |_| Ok(self.scalar(index)?.to_f64()))
    }

    /// One integer that is not negative. Past the limits of a tensor it saturates.
    pub fn size(&self, index: usize) -> Result<usize> {
        let int = self.int(index)?;
        ensure!(int >= 0, Value, "input {index} cannot be {int}");
        Ok(int.min(i32::MAX.into()) as usize)
    }

    pub fn int(&self, index: usize) -> Result<i64> {
        self.scalar(index)?;
        Ok(self.ints(index)?[0])
    }
}

/// The results of one step. There may be more than the node has outputs.
pub struct Outputs(pub SmallVec<[Value; 1]>);

impl From<Value> for Outputs {
    fn from(value: Value) -> Self {
        Self(SmallVec::from_buf([value]))
    }
}

impl From<Tensor> for Outputs {
    fn from(tensor: Tensor) -> Self {
        Value::Tensor(tensor).into()
    }
}

impl From<Vec<Tensor>> for Outputs {
    fn from(tensors: Vec<Tensor>) -> Self {
        Self(tensors.into_iter().map(Value::Tensor).collect())
    }
}
