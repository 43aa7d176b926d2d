//! LSTM, GRU and RNN, and the LSTM with 8-bit weights.

use super::attention::sizes;
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure, fail};
use crate::graph::{Constants, Dim, Id, Info, Infos, Inputs, Operator, Outputs, Prepared, narrowed};
use crate::nn::{self, Activation, Cell, GateFunction, RecurrentWeights};
use crate::ops::view;
use crate::quant::Affine;
use crate::tensor::{DType, Tensor};
use std::rc::Rc;

pub const OPERATORS: OperatorTable = &[
    ("GRU", |node| {
        let linear_before_reset = node.flag("linear_before_reset", false)?;
        lower(node, Cell::Gru { linear_before_reset }, 6)
    }),
    ("LSTM", |node| lstm(node, 8)),
    ("RNN", |node| lower(node, Cell::Plain, 6)),
    ("com.microsoft.DynamicQuantizeLSTM", |node| lstm(node, 12)),
];

/// The inputs that make a layer: both weights, the bias, the peepholes, and each weight's scale and zero point.
const WEIGHTS: [usize; 8] = [1, 2, 3, 7, 8, 9, 10, 11];

#[derive(Clone)]
struct RecurrentOperator {
    cell: Cell,
    clip: Option<f32>,
    /// The hidden size, or 0 if the node does not state it.
    size: usize,
    /// Whether each is reversed, and its functions.
    directions: Vec<(bool, [GateFunction; 3])>,
    is_batch_first: bool,
    /// The prepared layer, once the weights are packed.
    layer: Option<Rc<nn::Recurrent>>,
}

fn lstm(node: &mut Node, arity: usize) -> Result<Vec<Id>> {
    let coupled = node.flag("input_forget", false)?;
    lower(node, Cell::Lstm { coupled }, arity)
}

fn lower(node: &mut Node, cell: Cell, arity: usize) -> Result<Vec<Id>> {
    let choices: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let reversals = node.choice("direction", &choices)?;
    let (sigmoid, tanh) = (GateFunction::Usual(Activation::Sigmoid), GateFunction::Usual(Activation::Tanh));
    // ONNX lists only the functions that the cell uses, in the order of the fields of `CellFunctions`.
    let (usual, count) = match cell {
        Cell::Plain => ([tanh; 3], 1),
        Cell::Gru { .. } => ([sigmoid, tanh, tanh], 2),
        Cell::Lstm { .. } => ([sigmoid, tanh, tanh], 3),
    };
    let mut directions: Vec<_> = reversals.iter().map(|&is_reversed| (is_reversed, usual)).collect();
    let (named, needed) = (gate_functions(node)?, count * directions.len());
    // The default of a plain cell lists two, whatever its direction.
    let fits = named.is_empty() || named.len() == needed || (count, named.len()) == (1, 2);
    ensure!(fits, Format, "expected {needed} activations, not {}", named.len());
    for ((_, functions), named) in directions.iter_mut().zip(named.chunks(count)) {
        functions[..count].copy_from_slice(named);
    }
    let (clip, size) = (node.optional_float("clip")?, node.size("hidden_size", Some(0))?);
    ensure!(clip.is_none_or(|clip| clip > 0.0), Format, "clip must be above 0");
    let operator =
        RecurrentOperator { cell, clip, size, directions, is_batch_first: node.flag("layout", false)?, layer: None };
    let inputs: Vec<Id> = (0..arity).map(|index| node.optional(index)).collect();
    ensure!(node.info(inputs[0]).dtype != Some(DType::F64), Format, "float64 is not supported");
    node.emit(operator, &inputs)
}

/// Each function that has an alpha or a beta takes the next of its list.
fn gate_functions(node: &mut Node) -> Result<Vec<GateFunction>> {
    let mut alphas = node.floats("activation_alpha")?.unwrap_or_default().iter();
    let mut betas = node.floats("activation_beta")?.unwrap_or_default().iter();
    let mut alpha = |default: f32| alphas.next().copied().unwrap_or(default);
    let mut beta = |default: f32| betas.next().copied().unwrap_or(default);
    let mut functions = Vec::new();
    for name in node.strings("activations")?.unwrap_or_default() {
        functions.push(match name.to_ascii_lowercase().as_str() {
            "relu" => GateFunction::Usual(Activation::Relu),
            "tanh" => GateFunction::Usual(Activation::Tanh),
            "sigmoid" => GateFunction::Usual(Activation::Sigmoid),
            "leakyrelu" => GateFunction::Usual(Activation::LeakyRelu(alpha(0.01))),
            "hardsigmoid" => GateFunction::Usual(Activation::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) }),
            "affine" => GateFunction::Affine { alpha: alpha(1.0), beta: beta(0.0) },
            "scaledtanh" => GateFunction::ScaledTanh { alpha: alpha(1.0), beta: beta(1.0) },
            "thresholdedrelu" => GateFunction::ThresholdedRelu(alpha(1.0)),
            "elu" => GateFunction::Elu(alpha(1.0)),
            "softsign" => GateFunction::Softsign,
            "softplus" => GateFunction::Softplus,
            _ => fail!(Format, "the activation {name} is not supported"),
        });
    }
    Ok(functions)
}

/// 8-bit `codes` of `[inputs, outputs]` as a packed `[outputs, inputs]`, with one scale and zero point or one an output.
fn packed(codes: &Tensor, scales: &Tensor, zero_points: &Tensor) -> Result<Tensor> {
    let ([cols, rows], dtype) = (sizes(codes, "weight of a direction")?, codes.dtype());
    ensure!(matches!(dtype, DType::I8 | DType::U8), Dtype, "the weights must be int8 or uint8, not {dtype}");
    let by_row = |x: &Tensor| x.with_layout(x.layout().broadcast_to(&[rows])?).dense_as(DType::F32);
    let (codes, scales, zero_points) = (view::transpose(codes, 0, 1)?.dense()?, by_row(scales)?, by_row(zero_points)?);
    Affine {
        rows,
        cols,
        bits: 8,
        signed: dtype == DType::I8,
        codes: codes.bytes(),
        row_bytes: cols,
        block: cols,
        scales: scales.values(),
        zero_points: Some(zero_points.values()),
        table: None,
    }
    .to_tensor()
}

impl RecurrentOperator {
    /// From the inputs at [`WEIGHTS`], each of which has a dim for the directions.
    fn layer(&self, given: [Option<&Tensor>; 8]) -> Result<nn::Recurrent> {
        let count = self.directions.len();
        for x in given.iter().flatten() {
            ensure!(
                x.shape().first() == Some(&count),
                Shape,
                "shape {} is not for {count} directions",
                List(x.shape())
            );
        }
        let mut all = Vec::new();
        for (direction, &(is_reversed, [gates, candidate, output])) in self.directions.iter().enumerate() {
            let functions = nn::CellFunctions { gates, candidate, output };
            let own = given.map(|x| x.map(|x| x.with_layout(x.layout().selected(0, direction))));
            let weight = |index: usize| match (&own[index], &own[4 + 2 * index], &own[5 + 2 * index]) {
                (Some(codes), Some(scales), Some(zero_points)) => packed(codes, scales, zero_points),
                (Some(weight), None, None) => Ok(narrowed(weight)),
                _ => fail!(Value, "a weight, its scale or its zero point is missing"),
            };
            let (input, state, bias, peepholes) = (weight(0)?, weight(1)?, own[2].clone(), own[3].clone());
            all.push(RecurrentWeights { input, state, bias, peepholes, functions, is_reversed });
        }
        let layer = nn::Recurrent::new(self.cell, self.clip, &all)?;
        let size = layer.size();
        ensure!([0, size].contains(&self.size), Shape, "hidden_size is {}, but the weights have {size}", self.size);
        Ok(layer)
    }
}

impl Operator for RecurrentOperator {
    fn name(&self) -> &str {
        match self.cell {
            Cell::Plain => "RNN",
            Cell::Gru { .. } => "GRU",
            Cell::Lstm { .. } => "LSTM",
        }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let layer = match &self.layer {
            Some(layer) => layer.clone(),
            None => Rc::new(self.layer(WEIGHTS.map(|index| inputs.value(index).as_tensor()))?),
        };
        let swapped = |x: &Tensor| if self.is_batch_first { view::transpose(x, 0, 1) } else { Ok(x.clone()) };
        let x = swapped(inputs.tensor(0)?)?;
        ensure!(x.dtype() == DType::F32, Dtype, "the input must be float32 or halves, not {}", x.dtype());
        let (state, cell) =
            (inputs.optional(5)?.map(swapped).transpose()?, inputs.optional(6)?.map(swapped).transpose()?);
        let [all, state, cell] =
            layer.forward(&x, inputs.optional_ints(4)?.as_deref(), [state.as_ref(), cell.as_ref()])?;
        let all = if self.is_batch_first { view::permute(&all, &[2, 0, 1, 3])? } else { all };
        Ok(vec![all, swapped(&state)?, swapped(&cell)?].into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        let [first, second] = [0, 1].map(|axis| inputs[0].dim(axis).unwrap_or(Dim::UNKNOWN));
        let count = Dim::Fixed(self.directions.len() as i64);
        let size = if self.size > 0 { Dim::Fixed(self.size as i64) } else { Dim::UNKNOWN };
        for (index, output) in outputs.iter_mut().enumerate() {
            let shape = match (index, self.is_batch_first) {
                (0, false) => vec![first, count, second, size],
                (0, true) => vec![first, second, count, size],
                (_, false) => vec![count, second, size],
                (_, true) => vec![first, count, size],
            };
            *output = Info { dtype: Some(DType::F32), shape: Some(shape), ints: None };
        }
        Some(())
    }

    fn prepare(&self, constants: &Constants) -> Result<Option<Prepared>> {
        if WEIGHTS.iter().any(|&index| constants.varies(index)) {
            return Ok(None);
        }
        let layer = Some(Rc::new(self.layer(WEIGHTS.map(|index| constants.tensor(index)))?));
        Ok(Some(Prepared {
            operator: Rc::new(Self { layer, ..self.clone() }),
            consumed: WEIGHTS.into(),
            repacked: Vec::new(),
        }))
    }
}
