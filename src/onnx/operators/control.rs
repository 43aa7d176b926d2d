//! `If`, `Loop` and `Scan`. The last two become the graph's plain loop, whose state also holds the iteration count and
//! the sequences being gathered.

use super::movement::reshaped;
use super::{Node, OperatorTable};
use crate::error::{Result, ensure};
use crate::formats::onnx::{self, Attribute, Dimension, ValueType};
use crate::graph::operators::{Binary, Gather};
use crate::graph::{Function, Id, Info, Inputs, Rule, Value, saturate};
use crate::onnx::lower::Binding;
use crate::onnx::node::required;
use crate::ops::elementwise::Comparison;
use crate::ops::{shape, view};
use crate::tensor::{DType, Scalar, Shape, Tensor, resolve_dim};
use std::rc::Rc;

pub const OPERATORS: OperatorTable = &[("If", branch), ("Loop", repeat), ("Scan", scan)];

pub fn subgraph<'m>(node: &mut Node<'_, 'm>, name: &str) -> Result<&'m onnx::GraphProto> {
    required(
        name,
        node.typed(name, "a graph", |value| if let Attribute::Graph(graph) = value { Some(graph) } else { None })?,
    )
}

/// Adds the nodes of a subgraph to the open block, and gives its outputs.
pub fn inline<'m>(node: &mut Node<'_, 'm>, graph: &'m onnx::GraphProto, inputs: &[Binding]) -> Result<Vec<Binding>> {
    let (taken, given) = (graph.inputs.len(), inputs.len());
    ensure!(taken == given, Format, "a subgraph takes {taken} inputs, but is given {given}");
    let named: Vec<_> = graph.inputs.iter().map(|input| input.name.as_str()).zip(inputs.iter().copied()).collect();
    let name = node.graph().node_name.clone();
    let outputs = node.lowering.inline(graph, &named);
    node.graph().node_name = name;
    outputs
}

pub fn ids(bindings: &[Binding]) -> Vec<Id> {
    bindings.iter().map(|binding| binding.id).collect()
}

fn declare_outputs(node: &mut Node, declared: &[onnx::ValueInfo]) {
    for (index, output) in declared.iter().enumerate() {
        node.set_element(index, output.value_type.element());
    }
}

fn branch(node: &mut Node) -> Result<Vec<Id>> {
    let (condition, graphs) = (node.input(0)?, [subgraph(node, "then_branch")?, subgraph(node, "else_branch")?]);
    ensure!(
        graphs[0].outputs.len() == graphs[1].outputs.len(),
        Format,
        "the branches differ in their number of outputs"
    );
    declare_outputs(node, &graphs[0].outputs);
    if let Some(&[known]) = node.info(condition).fixed_ints().as_deref() {
        return Ok(ids(&inline(node, graphs[usize::from(known == 0)], &[])?));
    }
    let [first, second] = graphs.map(|graph| {
        node.graph().open_block();
        let outputs = inline(node, graph, &[]).map(|outputs| ids(&outputs));
        let block = node.graph().close_block(outputs.as_deref().unwrap_or_default());
        outputs.map(|_| block)
    });
    Ok(node.graph().add_if(condition, [first?, second?]))
}

/// The results of one iteration of a loop.
pub struct Iteration {
    /// Whether to go on, if the body decides that.
    pub condition: Option<Id>,
    pub state: Vec<Id>,
    /// Tensors to add to the sequences.
    pub gathered: Vec<Id>,
}

/// The inputs of a loop.
pub struct LoopInputs<'a> {
    /// The most iterations, as an int64 scalar, or [`Id::ABSENT`].
    pub limit: Id,
    /// Whether to run the first iteration, as a bool scalar.
    pub condition: Id,
    pub state: &'a [Id],
    /// How many sequences it gathers.
    pub sequences: usize,
}

/// Adds the nodes of a loop's body, given the number of the iteration and the state.
type LoopBody<'a, 'n, 'm> = &'a dyn Fn(&mut Node<'n, 'm>, Id, &[Id]) -> Result<Iteration>;

/// Adds a loop, and gives its last state and then its sequences.
pub fn add_loop<'n, 'm>(
    node: &mut Node<'n, 'm>,
    loop_inputs: LoopInputs,
    body: LoopBody<'_, 'n, 'm>,
) -> Result<Vec<Id>> {
    let LoopInputs { limit, condition, state, sequences } = loop_inputs;
    let [zero, one] = [node.graph().scalar(0.0, DType::I64)?, node.graph().scalar(1.0, DType::I64)?];
    let goes_on = |node: &mut Node, iteration: Id, condition: Option<Id>| {
        let is_early = (limit != Id::ABSENT).then(|| node.add(Binary::Compare(Comparison::Lt), &[iteration, limit]));
        is_early.into_iter().chain(condition).reduce(|a, b| node.add(Binary::And, &[a, b]))
    };
    let empty = node.graph().constant(Value::Sequence(Rc::default()));
    let first_state = [&[zero], state, &vec![empty; sequences]].concat();
    let first_condition = goes_on(node, zero, Some(condition)).unwrap_or(condition);

    node.graph().open_block();
    let counter = node.info(zero).outline();
    let iteration = node.graph().parameter(counter);
    // Shapes may change from one iteration to the next.
    let parameter = |&first: &Id| {
        let info = Info { dtype: node.info(first).dtype, ..Info::default() };
        node.graph().parameter(info)
    };
    let parameters: Vec<Id> = first_state[1..].iter().map(parameter).collect();
    let results = body(node, iteration, &parameters[..state.len()]).and_then(|next| {
        let fits = (next.state.len(), next.gathered.len()) == (state.len(), sequences);
        ensure!(fits, Format, "the body has the wrong number of outputs");
        let next_iteration = node.add(Binary::Add, &[iteration, one]);
        let mut results = vec![goes_on(node, next_iteration, next.condition).unwrap_or(condition), next_iteration];
        for (&parameter, &value) in parameters.iter().zip(&next.state) {
            let (before, after) = (node.info(parameter).dtype, node.info(value).dtype);
            ensure!(before.zip(after).is_none_or(|(a, b)| a == b), Format, "the body changes the type of its state");
            results.push(value);
        }
        for (&sequence, &tensor) in parameters[state.len()..].iter().zip(&next.gathered) {
            results.push(
                node.add(
                    Function::new("Append", Rule::Unknown, Box::new(super::sequences::insert)),
                    &[sequence, tensor],
                ),
            );
        }
        Ok(results)
    });
    let block = node.graph().close_block(results.as_deref().unwrap_or_default());
    results?;
    Ok(node.graph().add_loop(first_condition, &first_state, block).split_off(1))
}

/// The tensors of a sequence along a new axis. If there are none, `declared` tells what they would have been.
fn stacked(node: &mut Node, sequence: Id, declared: &ValueType, axis: isize, reversed: bool) -> Id {
    let dtype = declared.element().and_then(|element| element.dtype()).map_or(DType::F32, DType::compute);
    let size = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { 0 };
    let sizes: Shape = match declared {
        ValueType::Tensor { shape: Some(shape), .. } => shape.iter().map(size).collect(),
        _ => Shape::new(),
    };
    let stack = move |inputs: &mut Inputs| match inputs.take(0) {
        Value::Sequence(tensors) if !tensors.is_empty() => {
            let whole = shape::stack(Rc::unwrap_or_clone(tensors), axis)?;
            Ok(if reversed { view::flip(&whole, &[axis])? } else { whole }.into())
        }
        _ => {
            let mut sizes = sizes.clone();
            sizes.insert(resolve_dim(axis, sizes.len() + 1)?, 0);
            Ok(Tensor::zeros(dtype, &sizes)?.into())
        }
    };
    node.add(Function::new("Stack", Rule::Unknown, Box::new(stack)), &[sequence])
}

/// The body's inputs, with the types that it declares for them.
pub fn declared(graph: &onnx::GraphProto, values: &[Id]) -> Vec<Binding> {
    let element = |index: usize| graph.inputs.get(index)?.value_type.element();
    values.iter().enumerate().map(|(index, &id)| Binding { id, element: element(index) }).collect()
}

fn repeat(node: &mut Node) -> Result<Vec<Id>> {
    let (graph, inputs) = (subgraph(node, "body")?, node.inputs());
    let (state, truth) = (inputs.get(2..).unwrap_or_default(), node.graph().scalar(1.0, DType::Bool)?);
    ensure!(graph.outputs.len() > state.len(), Format, "the body has too few outputs");
    let (limit, condition) = (node.optional(0), node.optional(1));
    let loop_inputs = LoopInputs {
        limit: if limit == Id::ABSENT { limit } else { reshaped(node, limit, &[])? },
        condition: if condition == Id::ABSENT { truth } else { reshaped(node, condition, &[])? },
        state,
        sequences: graph.outputs.len() - 1 - state.len(),
    };
    let mut outputs = add_loop(node, loop_inputs, &|node, iteration, state| {
        let mut results = ids(&inline(node, graph, &declared(graph, &[&[iteration, truth], state].concat()))?);
        let gathered = results.split_off(1 + state.len());
        // As in onnxruntime, the body can end even a loop that was given no condition.
        Ok(Iteration { condition: Some(reshaped(node, results.remove(0), &[])?), state: results, gathered })
    })?;
    for (output, declared) in outputs.iter_mut().zip(&graph.outputs[1..]).skip(state.len()) {
        *output = stacked(node, *output, &declared.value_type, 0, false);
    }
    declare_outputs(node, &graph.outputs[1..]);
    Ok(outputs)
}

/// The axis and the direction of each of a scan's `count` inputs or outputs.
fn scan_axes(node: &mut Node, [axes, directions]: [&str; 2], count: usize) -> Result<Vec<(isize, bool)>> {
    let zeros = vec![0; count];
    let (axes, directions) = (node.ints(axes)?.unwrap_or(&zeros), node.ints(directions)?.unwrap_or(&zeros));
    ensure!(axes.len() == count && directions.len() == count, Format, "there must be an axis and a direction for each");
    Ok(axes.iter().zip(directions).map(|(&axis, &direction)| (saturate(axis), direction != 0)).collect())
}

/// The one length that `inputs` have along their axes.
fn common_length(node: &mut Node, inputs: &[Id], axes: Vec<isize>) -> Id {
    let measure = move |inputs: &mut Inputs| {
        let mut lengths = Shape::new();
        for (x, &axis) in inputs.tensors()?.iter().zip(&axes) {
            lengths.push(x.shape()[view::existing_dim(axis, x.rank())?]);
        }
        ensure!(lengths.iter().all(|&length| length == lengths[0]), Shape, "the scanned inputs differ in length");
        Ok(Scalar::Number(lengths[0] as f64).to_tensor(DType::I64)?.into())
    };
    node.add(Function::new("Scan", Rule::Dtype(DType::I64), Box::new(measure)), inputs)
}

/// How a scan walks its inputs and lays out its outputs: an axis for each, and whether it runs backwards.
struct ScanLayout<'m> {
    graph: &'m onnx::GraphProto,
    inputs: Vec<(isize, bool)>,
    outputs: Vec<(isize, bool)>,
}

impl<'m> ScanLayout<'m> {
    /// `values` are the state and then the scanned inputs.
    fn add(&self, node: &mut Node<'_, 'm>, values: &[Id]) -> Result<Vec<Id>> {
        let (state, scanned) = values.split_at(values.len() - self.inputs.len());
        let limit = common_length(node, scanned, self.inputs.iter().map(|&(axis, _)| axis).collect());
        let (condition, last) = (node.graph().scalar(1.0, DType::Bool)?, node.graph().scalar(-1.0, DType::I64)?);
        let loop_inputs = LoopInputs { limit, condition, state, sequences: self.outputs.len() };
        let mut outputs = add_loop(node, loop_inputs, &|node, iteration, state| {
            let (mut inputs, from_end) = (state.to_vec(), node.add(Binary::Sub, &[last, iteration]));
            for (&x, &(axis, reversed)) in scanned.iter().zip(&self.inputs) {
                inputs.push(node.add(Gather { axis }, &[x, if reversed { from_end } else { iteration }]));
            }
            let mut results = ids(&inline(node, self.graph, &declared(self.graph, &inputs))?);
            Ok(Iteration { condition: None, gathered: results.split_off(state.len()), state: results })
        })?;
        for (index, &(axis, reversed)) in (state.len()..).zip(&self.outputs) {
            outputs[index] = stacked(node, outputs[index], &self.graph.outputs[index].value_type, axis, reversed);
        }
        Ok(outputs)
    }

    /// In opset 8 every input and output has a batch dim in front.
    fn add_batched(&self, node: &mut Node<'_, 'm>, values: &[Id]) -> Result<Vec<Id>> {
        let (limit, condition) =
            (common_length(node, values, vec![0; values.len()]), node.graph().scalar(1.0, DType::Bool)?);
        let loop_inputs = LoopInputs { limit, condition, state: &[], sequences: self.graph.outputs.len() };
        let sequences = add_loop(node, loop_inputs, &|node, iteration, _| {
            let items: Vec<Id> = values.iter().map(|&x| node.add(Gather { axis: 0 }, &[x, iteration])).collect();
            Ok(Iteration { condition: None, state: Vec::new(), gathered: self.add(node, &items)? })
        })?;
        let outputs = sequences.into_iter().zip(&self.graph.outputs);
        Ok(outputs.map(|(sequence, declared)| stacked(node, sequence, &declared.value_type, 0, false)).collect())
    }
}

fn scan(node: &mut Node) -> Result<Vec<Id>> {
    let (graph, count, is_batched) = (subgraph(node, "body")?, node.size("num_scan_inputs", None)?, node.opset < 9);
    ensure!(!is_batched || !node.has_input(0), Format, "sequence_lens is not supported");
    let inputs = node.inputs();
    let values = inputs.get(usize::from(is_batched)..).unwrap_or_default();
    let fits = (1..=values.len()).contains(&count) && graph.outputs.len() >= values.len() - count;
    ensure!(fits, Format, "num_scan_inputs does not suit the inputs and the body");
    let input_directions = if is_batched { "directions" } else { "scan_input_directions" };
    let scan = ScanLayout {
        graph,
        inputs: scan_axes(node, ["scan_input_axes", input_directions], count)?,
        outputs: scan_axes(
            node,
            ["scan_output_axes", "scan_output_directions"],
            graph.outputs.len() + count - values.len(),
        )?,
    };
    declare_outputs(node, &graph.outputs);
    if is_batched { scan.add_batched(node, values) } else { scan.add(node, values) }
}
