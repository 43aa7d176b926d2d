//! LSTM, GRU and plain recurrent layers.
//!
//! The input's product does not depend on the state, so it is one matrix product for all steps. Only the state's
//! product is done step by step.

use super::gates::{GateFunction, add_product, blend, multiply};
use super::{Activation, Epilogue, Linear};
use crate::error::{List, Result, ensure};
use crate::tensor::{Buffer, DType, Tensor};

/// What one step computes. Weights and biases hold the gates one after the other, in the order named here.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Plain,
    /// Update, reset and candidate. The reset gate scales the state, or with `linear_before_reset` its product.
    Gru {
        linear_before_reset: bool,
    },
    /// Input, output, forget and candidate. If `coupled`, the forget gate is `1 - input gate`.
    Lstm {
        coupled: bool,
    },
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }
}

/// The activation functions of a cell.
#[derive(Clone, Copy)]
pub struct CellFunctions {
    /// Of the gates, or of a plain cell's new state.
    pub gates: GateFunction,
    /// Of the candidate of a GRU or an LSTM.
    pub candidate: GateFunction,
    /// Of an LSTM's cell, on its way to the output.
    pub output: GateFunction,
}

/// What one direction is made from. Weights may be halves or quantized, and stay so.
pub struct RecurrentWeights {
    /// `[gates * size, inputs]`
    pub input: Tensor,
    /// `[gates * size, size]`
    pub state: Tensor,
    /// The biases of both products, one after the other.
    pub bias: Option<Tensor>,
    /// An LSTM's `[3 * size]`: how its cell adds to the input, output and forget gates.
    pub peepholes: Option<Tensor>,
    pub functions: CellFunctions,
    pub is_reversed: bool,
}

/// The two linear layers, on the input and on the state, whose sum feeds some of the gates.
struct Products {
    input: Linear,
    state: Linear,
}

impl Products {
    /// The products with `count` rows of the weights, from number `first` on.
    fn new(weights: &RecurrentWeights, first: usize, count: usize) -> Result<Self> {
        let all = weights.state.shape()[0];
        let rows = |x: &Tensor, first: usize| x.with_layout(x.layout().narrowed(0, first, count));
        let linear = |weight: &Tensor, bias_start: usize| {
            let bias = weights.bias.as_ref().map(|bias| rows(bias, bias_start + first));
            Linear::new(&rows(weight, first), bias.as_ref())
        };
        Ok(Self { input: linear(&weights.input, 0)?, state: linear(&weights.state, all)? })
    }

    /// The input's product, for all `rows` at once.
    fn project(&self, x: &[f32], rows: usize) -> Result<Buffer<f32>> {
        let mut projected = Buffer::uninit(rows.saturating_mul(self.input.outputs()))?;
        self.input.run(x, Epilogue::default(), &mut projected)?;
        Ok(projected)
    }
}

struct Direction {
    gates: Products,
    /// The products for a GRU's candidate state. They are separate because they need the reset gate first.
    candidate: Option<Products>,
    peepholes: Option<Tensor>,
    functions: CellFunctions,
    is_reversed: bool,
}

pub struct Recurrent {
    cell: Cell,
    /// Clamps the arguments of the activations to `-clip..=clip`.
    clip: Option<f32>,
    inputs: usize,
    size: usize,
    directions: Vec<Direction>,
}

impl Recurrent {
    pub fn new(cell: Cell, clip: Option<f32>, all_weights: &[RecurrentWeights]) -> Result<Self> {
        let width = |x: &Tensor| x.shape().last().copied().unwrap_or(0);
        let (inputs, size) = all_weights.first().map_or((0, 0), |first| (width(&first.input), width(&first.state)));
        let (rows, mut directions) = (size.saturating_mul(cell.gates()), Vec::new());
        for weights in all_weights {
            let RecurrentWeights { input, state, bias, peepholes, functions, is_reversed } = weights;
            let has_len = |x: &Option<Tensor>, len: usize| x.as_ref().is_none_or(|x| x.shape() == [len]);
            ensure!(
                size > 0 && inputs > 0 && input.shape() == [rows, inputs] && state.shape() == [rows, size],
                Shape,
                "weights {} and {} do not fit; expected [{gates} * size, inputs] and [{gates} * size, size], with no zero",
                List(input.shape()),
                List(state.shape()),
                gates = cell.gates()
            );
            ensure!(
                has_len(bias, 2 * rows) && has_len(peepholes, 3 * size),
                Shape,
                "a direction of size {size} takes {} biases and {} peepholes",
                2 * rows,
                3 * size
            );
            let is_gru = matches!(cell, Cell::Gru { .. });
            directions.push(Direction {
                gates: Products::new(weights, 0, if is_gru { 2 * size } else { rows })?,
                candidate: is_gru.then(|| Products::new(weights, 2 * size, size)).transpose()?,
                peepholes: peepholes.as_ref().map(|peepholes| peepholes.dense_as(DType::F32)).transpose()?,
                functions: *functions,
                is_reversed: *is_reversed,
            });
        }
        Ok(Self { cell, clip, inputs, size, directions })
    }

    /// The length of a state.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes `x` of `[steps, batch, inputs]`, and the first states and an LSTM's cells as `[directions, batch, size]`.
    /// Gives every state as `[steps, directions, batch, size]`, then the last states and cells.
    ///
    /// A sequence gives zeros past its length, where `lengths` are given, and an empty one ends in zeros.
    pub fn forward(&self, x: &Tensor, lengths: Option<&[i64]>, first: [Option<&Tensor>; 2]) -> Result<[Tensor; 3]> {
        let (size, inputs) = (self.size, self.inputs);
        let is_valid = x.rank() == 3 && x.shape()[2] == inputs;
        ensure!(is_valid, Shape, "the input has shape {}, not [steps, batch, {inputs}]", List(x.shape()));
        let (steps, batch, directions) = (x.shape()[0], x.shape()[1], self.directions.len());
        ensure!(
            lengths.is_none_or(|all| all.len() == batch && all.iter().all(|len| (0..=steps as i64).contains(len))),
            Value,
            "expected {batch} sequence lengths from 0 to {steps}"
        );
        let start = |given: Option<&Tensor>| {
            let shape = [directions, batch, size];
            let Some(given) = given else {
                return Tensor::zeros(DType::F32, &shape);
            };
            ensure!(given.shape() == shape, Shape, "a state has shape {}, not {}", List(given.shape()), List(&shape));
            let mut state = given.dense_as(DType::F32)?;
            state.make_unique()?;
            Ok(state)
        };
        let (mut states, mut cells) = (start(first[0])?, start(first[1])?);
        let mut all = Tensor::zeros(DType::F32, &[steps, directions, batch, size])?;
        if all.numel() == 0 {
            return Ok([all, states, cells]);
        }

        let (x, len) = (x.dense_as(DType::F32)?, batch * size);
        let mut scratch = Buffer::<f32>::uninit(len.saturating_mul(4))?;
        for (number, direction) in self.directions.iter().enumerate() {
            let states = &mut states.values_mut::<f32>()[number * len..][..len];
            let cells = &mut cells.values_mut::<f32>()[number * len..][..len];
            let projected = direction.gates.project(x.values(), steps * batch)?;
            let candidates =
                direction.candidate.as_ref().map(|last| last.project(x.values(), steps * batch)).transpose()?;
            let width = direction.gates.state.outputs();
            for (item, _) in lengths.unwrap_or_default().iter().enumerate().filter(|&(_, &length)| length == 0) {
                states[item * size..][..size].fill(0.0);
                cells[item * size..][..size].fill(0.0);
            }
            for step in 0..steps {
                let step = if direction.is_reversed { steps - 1 - step } else { step };
                let (gates, spare) = scratch.split_at_mut(batch * width);
                let residual = Some(&projected[step * gates.len()..][..gates.len()]);
                direction.gates.state.run(states, Epilogue { residual, activation: None }, gates)?;
                if let Some(candidates) = &candidates {
                    self.gru_candidates(direction, gates, states, &candidates[step * len..][..len], spare)?;
                }
                let out = &mut all.values_mut::<f32>()[(step * directions + number) * len..];
                for item in (0..batch).filter(|&item| lengths.is_none_or(|lengths| (step as i64) < lengths[item])) {
                    let (gates, own) = (&mut gates[item * width..][..width], item * size..(item + 1) * size);
                    let state = &mut states[own.clone()];
                    match self.cell {
                        Cell::Plain => {
                            self.activate(direction.functions.gates, gates);
                            state.copy_from_slice(gates);
                        }
                        Cell::Gru { .. } => blend(state, gates, &spare[own.clone()]),
                        Cell::Lstm { .. } => self.lstm_step(direction, gates, state, &mut cells[own.clone()]),
                    }
                    out[own].copy_from_slice(state);
                }
            }
        }
        Ok([all, states, cells])
    }

    #[inline(never)]
    fn activate(&self, function: GateFunction, values: &mut [f32]) {
        if let Some(limit) = self.clip {
            GateFunction::Usual(Activation::Clamp { min: -limit, max: limit }).apply(values);
        }
        function.apply(values);
    }

    /// Finishes the `gates` of the whole batch, and writes its candidates to the first half of `scratch`.
    fn gru_candidates(
        &self,
        direction: &Direction,
        gates: &mut [f32],
        states: &[f32],
        projected: &[f32],
        scratch: &mut [f32],
    ) -> Result<()> {
        let (Some(Products { state: linear, .. }), size) = (&direction.candidate, self.size) else {
            return Ok(());
        };
        let (candidates, reset_states) = scratch.split_at_mut(states.len());
        self.activate(direction.functions.gates, gates);
        let reset = |rows: &mut [f32]| {
            for (row, gates) in rows.chunks_exact_mut(size).zip(gates.chunks_exact(2 * size)) {
                multiply(row, &gates[size..]);
            }
        };
        let add_input = Epilogue { residual: Some(projected), activation: None };
        if self.cell == (Cell::Gru { linear_before_reset: true }) {
            linear.run(states, Epilogue::default(), candidates)?;
            reset(candidates);
            add_input.finish(0, candidates);
        } else {
            reset_states.copy_from_slice(states);
            reset(reset_states);
            linear.run(reset_states, add_input, candidates)?;
        }
        self.activate(direction.functions.candidate, candidates);
        Ok(())
    }

    /// One step of one sequence. `gates` have not been through their activations yet.
    fn lstm_step(&self, direction: &Direction, gates: &mut [f32], state: &mut [f32], cell: &mut [f32]) {
        let (size, functions) = (self.size, direction.functions);
        let ((input, rest), peepholes) = (gates.split_at_mut(size), direction.peepholes.as_ref());
        let (output, rest) = rest.split_at_mut(size);
        let (forget, candidate) = rest.split_at_mut(size);
        let finish = |number: usize, gate: &mut [f32], cell: &[f32]| {
            if let Some(peepholes) = peepholes {
                add_product(gate, &peepholes.values()[number * size..], cell);
            }
            self.activate(functions.gates, gate);
        };
        finish(0, input, cell);
        self.activate(functions.candidate, candidate);
        if self.cell == (Cell::Lstm { coupled: true }) {
            blend(candidate, input, cell);
            cell.copy_from_slice(candidate);
        } else {
            finish(2, forget, cell);
            multiply(cell, forget);
            add_product(cell, input, candidate);
        }
        finish(1, output, cell);
        state.copy_from_slice(cell);
        functions.output.apply(state);
        multiply(state, output);
    }
}
