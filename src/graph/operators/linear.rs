//! Matrix products.

use super::Binary;
use crate::error::{List, Result, ensure};
use crate::graph::{Constants, Dim, Info, Infos, Inputs, Operator, Outputs, Prepared, halved, narrowed, same, widened};
use crate::nn::{self, Activation, Epilogue};
use crate::ops::matmul;
use crate::tensor::{DType, Layout, Shape, Tensor};
use std::rc::Rc;

/// The shape of a product, under NumPy's rules for batches and vectors.
fn product_shape(inputs: &Infos) -> Option<Vec<Dim>> {
    let (a, b) = (inputs[0].shape.as_ref()?, inputs[1].shape.as_ref()?);
    let (a_batch, a_matrix) = a.split_at(a.len().saturating_sub(2));
    let (b_batch, b_matrix) = b.split_at(b.len().saturating_sub(2));
    Some([&Dim::broadcast(a_batch, b_batch), a_matrix.split_last()?.1, b_matrix.split_first()?.1].concat())
}

#[derive(PartialEq)]
pub struct MatMul;

impl Operator for MatMul {
    fn name(&self) -> &str {
        "MatMul"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (a, b) = (inputs.tensor(0)?, inputs.tensor(1)?);
        ensure!(a.dtype() == b.dtype(), Dtype, "both inputs must have one dtype, not {} and {}", a.dtype(), b.dtype());
        Ok(matmul::matmul(a, b)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: inputs[0].dtype.or(inputs[1].dtype), shape: product_shape(inputs), ints: None };
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

/// `[a, b, a's zero point?, b's zero point?]`: the exact int32 product of 8-bit tensors.
pub struct IntegerMatMul;

impl Operator for IntegerMatMul {
    fn name(&self) -> &str {
        "MatMulInteger"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (a, b) = (inputs.tensor(0)?, inputs.tensor(1)?);
        Ok(matmul::integer_matmul(a, inputs.optional(2)?, b, inputs.optional(3)?)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: Some(DType::I32), shape: product_shape(inputs), ints: None };
        Some(())
    }
}

/// `[x, weight, bias?, residual?]`: `activation(x . weight^T + bias + residual)` in float32. The residual may broadcast.
#[derive(Clone, Default)]
pub struct LinearOperator {
    pub activation: Option<Activation>,
    /// Holds the weight and the bias once they are packed.
    layer: Option<nn::Linear>,
}

impl LinearOperator {
    pub fn with(activation: Option<Activation>) -> Self {
        Self { activation, layer: None }
    }

    pub fn prepared(&self) -> Option<&nn::Linear> {
        self.layer.as_ref()
    }

    /// The prepared layer, or else one made of the inputs from `index` on.
    fn layer(&self, inputs: &Inputs, index: usize) -> Result<nn::Linear> {
        match &self.layer {
            Some(layer) => Ok(layer.clone()),
            None => nn::Linear::new(inputs.tensor(index)?, inputs.optional(index + 1)?),
        }
    }

    /// Packs the weight at input `index` and the bias after it. Returns the prepared operator, and the weight before
    /// and after packing.
    fn packed(&self, constants: &Constants, index: usize) -> Result<Option<(Self, [Tensor; 2])>> {
        let Some(weight) = constants.tensor(index).filter(|_| !constants.varies(index + 1)) else {
            return Ok(None);
        };
        let stored = halved(weight).unwrap_or_else(|| narrowed(weight));
        let layer = nn::Linear::new(&stored, constants.tensor(index + 1))?;
        let repacked = [weight.clone(), widened(layer.weight())?];
        Ok(Some((Self { activation: self.activation, layer: Some(layer) }, repacked)))
    }

    fn apply(&self, layer: &nn::Linear, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let mut out = new_output(layer, x)?;
        let Some(broadcast) =
            residual.filter(|residual| residual.shape() != out.shape() || residual.dtype() != DType::F32)
        else {
            let residual = residual.map(Tensor::dense).transpose()?;
            let epilogue = Epilogue { residual: residual.as_ref().map(Tensor::values), activation: self.activation };
            layer.run(x.dense()?.values(), epilogue, out.values_mut())?;
            return Ok(out);
        };
        layer.run(x.dense()?.values(), Epilogue::default(), out.values_mut())?;
        finish(&out, broadcast, self.activation)
    }
}

fn new_output(layer: &nn::Linear, x: &Tensor) -> Result<Tensor> {
    ensure!(x.dtype() == DType::F32, Dtype, "the input must be float32, as the weight is, not {}", x.dtype());
    let (inputs, outputs) = (layer.inputs(), layer.outputs());
    let fits = x.shape().last() == Some(&inputs);
    ensure!(fits, Shape, "shape {} cannot be multiplied by the weight's [{inputs}, {outputs}]", List(x.shape()));
    let mut shape = Shape::from_slice(x.shape());
    shape[x.rank() - 1] = outputs;
    Tensor::uninit(DType::F32, &shape)
}

fn output_shape(x: &Info, weight: &Info) -> Option<Vec<Dim>> {
    let mut shape = x.shape.clone()?;
    *shape.last_mut()? = weight.dim(0)?;
    Some(shape)
}

/// The epilogue of a layer, for a residual that does not have the shape of the result.
pub(super) fn finish(result: &Tensor, residual: &Tensor, activation: Option<Activation>) -> Result<Tensor> {
    let mut sum = Binary::Add.apply(result, residual)?;
    if let Some(activation) = activation {
        if !sum.owns_storage() || sum.dtype() != DType::F32 {
            sum = sum.copy_as(DType::F32, Layout::contiguous(sum.shape()))?;
        }
        activation.apply(sum.values_mut());
    }
    Ok(sum)
}

impl Operator for LinearOperator {
    fn name(&self) -> &str {
        "Linear"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        Ok(self.apply(&self.layer(inputs, 1)?, inputs.tensor(0)?, inputs.optional(3)?)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0].dtype = Some(DType::F32);
        let mut shape = output_shape(&inputs[0], &inputs[1])?;
        if inputs.is_given(3) {
            shape = Dim::broadcast(&shape, inputs[3].shape.as_ref()?);
        }
        outputs[0].shape = Some(shape);
        Some(())
    }

    fn prepare(&self, constants: &Constants) -> Result<Option<Prepared>> {
        let prepared =
            |(packed, repacked)| Prepared { operator: Rc::new(packed), consumed: vec![1, 2], repacked: vec![repacked] };
        Ok(self.packed(constants, 1)?.map(prepared))
    }
}

/// `[x, weight, bias?, weight, bias?, ...]`: several layers on one input, with an output for each.
pub struct Linears(pub Vec<LinearOperator>);

impl Operator for Linears {
    fn name(&self) -> &str {
        "Linear"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, mut layers, mut outputs) = (inputs.tensor(0)?.dense()?, Vec::new(), Vec::new());
        for (index, linear) in self.0.iter().enumerate() {
            let layer = linear.layer(inputs, 1 + 2 * index)?;
            outputs.push(new_output(&layer, &x)?);
            layers.push((layer, Epilogue { residual: None, activation: linear.activation }));
        }
        let targets =
            layers.iter().zip(&mut outputs).map(|((layer, epilogue), out)| (layer, *epilogue, out.values_mut()));
        nn::Linear::run_together(x.values(), &mut targets.collect::<Vec<_>>())?;
        Ok(outputs.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        for (index, output) in outputs.iter_mut().enumerate() {
            *output =
                Info { dtype: Some(DType::F32), shape: output_shape(&inputs[0], &inputs[1 + 2 * index]), ints: None };
        }
        Some(())
    }

    fn prepare(&self, constants: &Constants) -> Result<Option<Prepared>> {
        let (mut layers, mut repacked) = (Vec::new(), Vec::new());
        for (index, linear) in self.0.iter().enumerate() {
            let Some((layer, weights)) = linear.packed(constants, 1 + 2 * index)? else {
                return Ok(None);
            };
            layers.push(layer);
            repacked.push(weights);
        }
        Ok(Some(Prepared { consumed: (1..=2 * layers.len()).collect(), operator: Rc::new(Self(layers)), repacked }))
    }
}
