//! A model that is ready to run: its inputs and outputs by name, and the checks of what it is fed.

use super::lower::{Binding, Lowering};
use super::order::Names;
use crate::error::{List, Result, ensure, error, fail};
use crate::formats::onnx::{Dimension, ElementType, Model, ValueInfo, ValueType};
use crate::graph::operators::Cast;
use crate::graph::{Compilation, Dim, Function, Graph, Id, Info, Inputs, Program, Rule, Run, Value};
use crate::ops::view;
use crate::tensor::{DType, Tensor};
use std::rc::Rc;

pub struct Options {
    /// Sizes for the dims of these names.
    pub dimensions: Vec<(String, usize)>,
    pub optimize: bool,
}

/// A model that is being compiled into a [`Session`].
pub struct Loading {
    compilation: Compilation,
    inputs: Vec<ValueInfo>,
    outputs: Vec<ValueInfo>,
}

pub struct Session {
    program: Rc<Program>,
    inputs: Vec<ValueInfo>,
    outputs: Vec<ValueInfo>,
}

/// The half dtype of a value that the graph holds as float32.
fn half_of(value_type: &ValueType) -> Option<DType> {
    value_type.element()?.dtype().filter(|dtype| dtype.is_half())
}

/// A value of `value_type`, of any kind, with its tensors in `dtype`.
fn converted(graph: &mut Graph, value: Id, value_type: &ValueType, dtype: DType) -> Id {
    if let ValueType::Tensor { .. } = value_type {
        return graph.add(Cast(dtype), &[value]);
    }
    let convert = move |inputs: &mut Inputs| {
        Ok(match inputs.value(0) {
            Value::Tensor(tensor) => tensor.cast(dtype)?.into(),
            Value::Sequence(all) => Value::Sequence(Rc::new(all.iter().map(|x| x.cast(dtype)).collect::<Result<_>>()?)),
            Value::Absent => Value::Absent,
        }
        .into())
    };
    graph.add(Function::new("Cast", Rule::Unknown, Box::new(convert)), &[value])
}

/// What is known of an input once it has passed the checks. Every open dim gets a symbol of its own, even where the
/// file gives two the same name, as files often do so wrongly.
fn guaranteed(value_type: &ValueType) -> Info {
    let ValueType::Tensor { element, shape } = value_type else {
        return Info::default();
    };
    let dim = |dimension: &Dimension| {
        if let Dimension::Fixed(size) = dimension { Dim::Fixed(*size as i64) } else { Dim::UNKNOWN }
    };
    Info { dtype: element.dtype(), shape: shape.as_ref().map(|shape| shape.iter().map(dim).collect()), ints: None }
}

fn fix_dimensions(input: &mut ValueInfo, sizes: &[(String, usize)]) {
    if let ValueType::Tensor { shape: Some(shape), .. } = &mut input.value_type {
        for dimension in shape {
            if let Dimension::Named(name) = dimension
                && let Some(&(_, size)) = sizes.iter().find(|(own, _)| own == name)
            {
                *dimension = Dimension::Fixed(size);
            }
        }
    }
}

impl Loading {
    pub fn new(model: Model, options: &Options) -> Result<Self> {
        // Old files list their weights as inputs too.
        let weights: Names = model.graph.initializers.iter().map(|(name, _)| (name.as_str(), 0)).collect();
        let mut inputs = model.graph.inputs.clone();
        inputs.retain(|input| !weights.contains_key(input.name.as_str()));
        let mut outputs = model.graph.outputs.clone();
        let mut lowering = Lowering::new(&model);
        for value in inputs.iter_mut().chain(&mut outputs) {
            fix_dimensions(value, &options.dimensions);
            if let Some(ElementType::Unsupported(name)) = value.value_type.element() {
                lowering.report(format!("\"{}\" is of the type {name}, which is not supported", value.name));
            }
        }
        let mut bindings = Vec::new();
        for input in &inputs {
            lowering.graph.node_name = input.name.as_str().into();
            let mut id = lowering.graph.parameter(guaranteed(&input.value_type));
            if half_of(&input.value_type).is_some() {
                id = converted(&mut lowering.graph, id, &input.value_type, DType::F32);
            }
            bindings.push((input.name.as_str(), Binding { id, element: input.value_type.element() }));
        }
        let results = lowering.inline(&model.graph, &bindings)?;
        let mut graph = lowering.finish()?;
        let stored = |(result, output): (&Binding, &ValueInfo)| {
            graph.node_name = output.name.as_str().into();
            half_of(&output.value_type)
                .map_or(result.id, |half| converted(&mut graph, result.id, &output.value_type, half))
        };
        let results: Vec<Id> = results.iter().zip(&outputs).map(stored).collect();
        Ok(Self { compilation: Compilation::new(graph, &results, options.optimize), inputs, outputs })
    }

    /// Works until the session is ready, or until `pause` says so.
    pub fn advance(&mut self, pause: &mut dyn FnMut() -> bool) -> Result<Option<Session>> {
        let program = self.compilation.advance(pause)?.map(Rc::new);
        Ok(program.map(|program| Session { program, inputs: self.inputs.clone(), outputs: self.outputs.clone() }))
    }
}

impl Session {
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[ValueInfo] {
        &self.outputs
    }

    /// `fetches` are positions among the outputs.
    pub fn start(&self, feeds: Vec<(String, Value)>, fetches: &[usize]) -> Result<Run> {
        let mut values = vec![Value::Absent; self.inputs.len()];
        for (position, (name, value)) in feeds.into_iter().enumerate() {
            // Feeds usually come in the order of the inputs.
            let mut places = (position..values.len()).chain(0..values.len());
            let index = places.find(|&index| self.inputs[index].name == name).ok_or_else(|| {
                let names: Vec<&str> = self.inputs.iter().map(|input| input.name.as_str()).collect();
                error!(Value, "the model has no input \"{name}\"; its inputs are {}", List(&names))
            })?;
            values[index] = value;
        }
        for (input, value) in self.inputs.iter().zip(&mut values) {
            // Callers give a scalar as a list of one, and onnxruntime lets them.
            if let (ValueType::Tensor { shape: Some(shape), .. }, Value::Tensor(x)) = (&input.value_type, &mut *value)
                && shape.is_empty()
                && x.numel() == 1
            {
                *x = view::reshape_to(x, &[])?;
            }
            check(&input.name, &input.value_type, value)?;
        }
        Ok(Run::new(self.program.clone(), values, fetches))
    }
}

fn check(name: &str, value_type: &ValueType, value: &Value) -> Result<()> {
    match (value_type, value) {
        (ValueType::Optional(_), Value::Absent) => Ok(()),
        (ValueType::Optional(inner), _) => check(name, inner, value),
        (_, Value::Absent) => fail!(Value, "input \"{name}\" is missing from the feeds"),
        (ValueType::Tensor { element, shape }, Value::Tensor(x)) => check_tensor(name, *element, shape.as_deref(), x),
        (ValueType::Sequence(inner), Value::Sequence(all)) => match **inner {
            // The shapes that files give for a sequence's tensors are often those of the first alone.
            ValueType::Tensor { element, .. } => all.iter().try_for_each(|x| check_tensor(name, element, None, x)),
            _ => Ok(()),
        },
        (ValueType::Tensor { .. }, _) => fail!(Value, "input \"{name}\" must be a tensor, but is {value}"),
        (ValueType::Sequence(_), _) => fail!(Value, "input \"{name}\" must be an array of tensors, but is {value}"),
        _ => Ok(()),
    }
}

fn check_tensor(name: &str, element: ElementType, shape: Option<&[Dimension]>, x: &Tensor) -> Result<()> {
    let (expected, given) = (element.name(), x.dtype());
    ensure!(element.dtype() == Some(given), Dtype, "input \"{name}\" must be {expected}, but is {given}");
    let Some(shape) = shape else {
        return Ok(());
    };
    let fits = |(dimension, size): (&Dimension, &usize)| !matches!(dimension, Dimension::Fixed(own) if own != size);
    if shape.len() == x.rank() && shape.iter().zip(x.shape()).all(fits) {
        return Ok(());
    }
    let describe = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => size.to_string(),
        Dimension::Named(name) => name.clone(),
        Dimension::Unknown => "?".into(),
    };
    let expected: Vec<String> = shape.iter().map(describe).collect();
    fail!(Shape, "input \"{name}\" must have shape {}, but has {}", List(&expected), List(x.shape()));
}
