//! Walks a model's graphs and functions, and has each node add its operators to one [`Graph`].

use super::node::Node;
use super::operators;
use super::order::{Names, sorted};
use crate::error::{Code, Result, ensure, error, fail};
use crate::formats::onnx::{self, Attribute, Constant, ElementType, FunctionProto, Model};
use crate::graph::{Graph, Id, Info, widened};

/// The newest version of the default domain whose operators are known.
const NEWEST_OPSET: i64 = 29;
/// The most nodes in all, with every call of a function written out.
const MAX_NODES: usize = 500_000;
/// How deeply subgraphs and calls of functions may nest.
const MAX_DEPTH: usize = 32;
/// The most distinct problems that one error message lists.
const MAX_PROBLEMS: usize = 100;

/// What a name stands for.
#[derive(Clone, Copy)]
pub struct Binding {
    pub id: Id,
    /// The value's type in the file, where the graph holds it as another: halves and 8-bit floats as float32, and
    /// integers of under 8 bits as bytes. It is only a hint, and is ignored if the graph's dtype does not match it.
    pub element: Option<ElementType>,
}

impl From<Id> for Binding {
    fn from(id: Id) -> Self {
        Self { id, element: None }
    }
}

pub type Attributes<'m> = Vec<(&'m str, &'m Attribute)>;

/// What holds throughout the model's graph, or throughout one call of a function.
struct Frame<'m> {
    opsets: &'m [(String, i64)],
    /// The attributes of the call.
    arguments: Attributes<'m>,
    /// The names of the graph and of each open subgraph, as positions in `bindings`.
    scopes: Vec<Names<'m>>,
}

pub struct Lowering<'m> {
    pub graph: Graph,
    model: &'m Model,
    /// The position of the first of the model's functions that has each name.
    functions: Names<'m>,
    frame: Frame<'m>,
    bindings: Vec<Binding>,
    depth: usize,
    node_count: usize,
    /// Everything that cannot be run, so that one message can list it all.
    problems: Vec<String>,
}

impl<'m> Lowering<'m> {
    pub fn new(model: &'m Model) -> Self {
        let mut functions = Names::new();
        for (position, function) in model.functions.iter().enumerate().rev() {
            functions.insert(&function.name, position);
        }
        Self {
            graph: Graph::default(),
            model,
            functions,
            frame: Frame { opsets: &model.opsets, arguments: Vec::new(), scopes: Vec::new() },
            bindings: Vec::new(),
            depth: 0,
            node_count: 0,
            problems: Vec::new(),
        }
    }

    pub fn report(&mut self, problem: String) {
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// The graph, unless something cannot be run.
    pub fn finish(self) -> Result<Graph> {
        ensure!(self.problems.is_empty(), Format, "this model cannot be run:\n- {}", self.problems.join("\n- "));
        Ok(self.graph)
    }

    pub fn constant(&mut self, constant: &Constant) -> Result<Binding> {
        let Some(tensor) = &constant.tensor else {
            fail!(Format, "tensors of {} are not supported", constant.element.name());
        };
        Ok(Binding { id: self.graph.constant(widened(tensor)?), element: Some(constant.element) })
    }

    /// A value of which nothing is known, in the place of one that cannot be computed.
    fn placeholder(&mut self) -> Binding {
        self.graph.parameter(Info::default()).into()
    }

    fn bind(&mut self, name: &'m str, binding: Binding) {
        if let Some(scope) = self.frame.scopes.last_mut().filter(|_| !name.is_empty()) {
            scope.insert(name, self.bindings.len());
            self.bindings.push(binding);
        }
    }

    fn look_up(&self, name: &str) -> Result<Binding> {
        if name.is_empty() {
            return Ok(Id::ABSENT.into());
        }
        let position = self.frame.scopes.iter().rev().find_map(|scope| scope.get(name));
        position.map(|&at| self.bindings[at]).ok_or_else(|| error!(Format, "the model reads \"{name}\" but lacks it"))
    }

    /// Adds the nodes of the model's graph or of a subgraph, whose named `inputs` are given, and gives its outputs.
    pub fn inline(&mut self, graph: &'m onnx::GraphProto, inputs: &[(&'m str, Binding)]) -> Result<Vec<Binding>> {
        self.frame.scopes.push(Names::new());
        for (name, constant) in &graph.initializers {
            let binding = self.constant(constant).unwrap_or_else(|problem| {
                self.report(problem.message().into());
                self.placeholder()
            });
            self.bind(name, binding);
        }
        let outputs = graph.outputs.iter().map(|output| output.name.as_str()).collect();
        let outputs = self.nodes(&graph.nodes, inputs, outputs);
        self.frame.scopes.pop();
        outputs
    }

    fn nodes(
        &mut self,
        nodes: &'m [onnx::NodeProto],
        inputs: &[(&'m str, Binding)],
        outputs: Vec<&str>,
    ) -> Result<Vec<Binding>> {
        ensure!(self.depth < MAX_DEPTH, Format, "subgraphs and functions are nested more than {MAX_DEPTH} deep");
        self.depth += 1;
        inputs.iter().for_each(|&(name, binding)| self.bind(name, binding));
        let outcome = sorted(nodes).and_then(|nodes| nodes.into_iter().try_for_each(|node| self.node(node)));
        self.depth -= 1;
        outcome?;
        outputs.into_iter().map(|name| self.look_up(name)).collect()
    }

    fn node(&mut self, source: &'m onnx::NodeProto) -> Result<()> {
        self.node_count += 1;
        // One node can have many inputs, and can become many nodes of the graph.
        self.node_count += (source.inputs.len() + source.outputs.len()) / 16;
        ensure!(
            self.node_count.max(self.graph.node_count() / 2) <= MAX_NODES,
            Format,
            "the model has more than {MAX_NODES} nodes"
        );
        let inputs = source.inputs.iter().map(|name| self.look_up(name)).collect::<Result<Vec<_>>>()?;
        let unnamed = source.outputs.first().filter(|_| source.name.is_empty());
        self.graph.node_name = unnamed.unwrap_or(&source.name).as_str().into();
        let is_called = |function: &&FunctionProto| {
            (&function.name, &function.domain, &function.overload)
                == (&source.op_type, &source.domain, &source.overload)
        };
        let first = self.functions.get(source.op_type.as_str()).copied().unwrap_or(self.model.functions.len());
        let outputs = match self.model.functions[first..].iter().find(is_called) {
            Some(function) => {
                let outputs = self.call(function, self.attributes(source), &inputs)?;
                ensure!(
                    outputs.len() >= source.outputs.len(),
                    Format,
                    "function {} has too few outputs",
                    function.name
                );
                outputs
            }
            None => self.operator(source, inputs)?,
        };
        for (index, name) in source.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let binding = outputs.get(index).copied().unwrap_or_else(|| self.placeholder());
            self.bind(name, binding);
        }
        Ok(())
    }

    /// A node's attributes. In a function's body, one that refers to an attribute of the call is replaced by that, or
    /// left out if the call lacks it.
    fn attributes(&self, source: &'m onnx::NodeProto) -> Attributes<'m> {
        let resolve = |(name, attribute): &'m (String, Attribute)| match attribute {
            Attribute::Reference(outer) => {
                self.frame.arguments.iter().find(|(own, _)| own == outer).map(|&(_, value)| (name.as_str(), value))
            }
            _ => Some((name.as_str(), attribute)),
        };
        source.attributes.iter().filter_map(resolve).collect()
    }

    fn call(
        &mut self,
        function: &'m FunctionProto,
        mut arguments: Attributes<'m>,
        inputs: &[Binding],
    ) -> Result<Vec<Binding>> {
        let defaults = function.defaults.iter().map(|(name, value)| (name.as_str(), value));
        for &(name, _) in &arguments {
            if !function.attribute_names.iter().any(|own| own == name) && !defaults.clone().any(|(own, _)| own == name)
            {
                self.report(format!("{}: it has no attribute {name}", function.name));
            }
        }
        ensure!(inputs.len() <= function.inputs.len(), Format, "function {} is given too many inputs", function.name);
        arguments.extend(defaults);
        let given = inputs.iter().copied().chain(std::iter::repeat(Id::ABSENT.into()));
        let inputs: Vec<_> = function.inputs.iter().map(String::as_str).zip(given).collect();
        let frame = Frame { opsets: &function.opsets, arguments, scopes: vec![Names::new()] };
        let caller = std::mem::replace(&mut self.frame, frame);
        let outputs = self.nodes(&function.nodes, &inputs, function.outputs.iter().map(String::as_str).collect());
        self.frame = caller;
        outputs
    }

    /// Gives the outputs, or none if the node cannot be run.
    fn operator(&mut self, source: &'m onnx::NodeProto, inputs: Vec<Binding>) -> Result<Vec<Binding>> {
        let (domain, op_type) = (&source.domain, &source.op_type);
        let name = if domain.is_empty() { op_type.clone() } else { format!("{domain}.{op_type}") };
        let mut opsets = self.frame.opsets.iter().chain(&self.model.opsets);
        let (lower, opset) = match (operators::find(&name), opsets.find(|(own, _)| own == domain)) {
            (Some(lower), Some(&(_, opset))) if !domain.is_empty() || opset <= NEWEST_OPSET => (lower, opset),
            (lower, opset) => {
                self.report(match (lower, opset) {
                    (None, _) => format!("the operator {name} is not supported"),
                    (_, None) => format!("the model uses {name}, but imports no opset of its domain"),
                    (_, Some((_, opset))) => format!("opset {opset} is not supported; the newest is {NEWEST_OPSET}"),
                });
                return Ok(Vec::new());
            }
        };
        let attributes = self.attributes(source);
        let mut node = Node::new(self, source, opset, attributes, inputs);
        let outcome = lower(&mut node);
        let (outputs, problems) = match outcome {
            Ok(outputs) => node.finish(&outputs),
            Err(problem) if problem.code() == Code::Memory => return Err(problem),
            Err(problem) => (Vec::new(), vec![problem.message().into()]),
        };
        problems.into_iter().for_each(|problem| self.report(format!("{name}: {problem}")));
        Ok(outputs)
    }
}
