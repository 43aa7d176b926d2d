//! The graph, and how it is built.
//!
//! Each value is defined once. Nodes are listed in *blocks*, in an order in which they can run. The graph has a root
//! block, and each branch of an `If` and body of a `Loop` is a block too, which may read the values of the blocks
//! around it.

use super::operators::RowWise;
use super::shapes::Origin;
use super::{Dim, Info, Infos, Operator, Value};
use crate::error::Result;
use crate::tensor::{DType, MAX_RANK, Scalar, Tensor};
use std::rc::Rc;

/// Names a value of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(pub(super) usize);

impl Id {
    /// Stands for an optional input that is left out.
    pub const ABSENT: Self = Self(0);
}

#[derive(Clone, Copy, PartialEq)]
pub struct BlockId(pub(super) usize);

impl BlockId {
    pub(super) const ROOT: Self = Self(0);
}

#[derive(Clone, Default)]
pub(super) struct GraphBlock {
    pub parameters: Vec<Id>,
    /// Positions in [`Graph::nodes`].
    pub nodes: Vec<usize>,
    pub results: Vec<Id>,
}

#[derive(Clone)]
pub(super) enum Action {
    Apply(Rc<dyn Operator>),
    /// Several operators as one step, within which a run can stop.
    Rows(Rc<RowWise>),
    /// Gives the results of the first block if its one input is true, and else those of the second.
    If([BlockId; 2]),
    /// The inputs are a condition and the first state. While the condition holds, the block takes a state and gives
    /// the next condition and state. The outputs are the last state.
    Loop(BlockId),
    Removed,
}

impl Action {
    pub fn blocks(&self) -> &[BlockId] {
        match self {
            Self::If(branches) => branches,
            Self::Loop(body) => std::slice::from_ref(body),
            Self::Apply(_) | Self::Rows(_) | Self::Removed => &[],
        }
    }
}

pub(super) struct GraphNode {
    pub name: Rc<str>,
    pub action: Action,
    pub inputs: Vec<Id>,
    pub outputs: Vec<Id>,
}

/// All that the graph knows about one value.
pub(super) struct Definition {
    pub info: Info,
    pub constant: Option<Value>,
    /// A position in [`Graph::nodes`]. Constants and parameters have none.
    pub producer: Option<usize>,
    pub block: BlockId,
    /// How many inputs of nodes and results of blocks name this value.
    pub readers: usize,
    /// Set when a pass has replaced this value. Nodes that still name it are updated later.
    pub replacement: Option<Id>,
}

pub struct Graph {
    pub(super) nodes: Vec<GraphNode>,
    pub(super) values: Vec<Definition>,
    pub(super) blocks: Vec<GraphBlock>,
    /// The blocks that are being built or rewritten, outermost first. New nodes go to the end of the last.
    pub(super) open: Vec<BlockId>,
    /// For each symbol in a shape, where a run can read its value, if anywhere.
    pub(super) origins: Vec<Option<Origin>>,
    /// The name that new nodes get, for profiles and errors.
    pub node_name: Rc<str>,
}

impl Default for Graph {
    fn default() -> Self {
        let mut graph = Self {
            nodes: Vec::new(),
            values: Vec::new(),
            blocks: Vec::new(),
            open: Vec::new(),
            origins: Vec::new(),
            node_name: "".into(),
        };
        graph.open_block();
        graph.constant(Value::Absent);
        graph
    }
}

impl Graph {
    pub fn info(&self, value: Id) -> &Info {
        &self.values[value.0].info
    }

    /// How many nodes have been added, including those removed since.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The tensor, if the value is a constant.
    pub fn tensor(&self, value: Id) -> Option<&Tensor> {
        self.values[value.0].constant.as_ref()?.as_tensor()
    }

    /// The one element of a constant, whatever its rank.
    pub fn number(&self, value: Id) -> Option<f64> {
        let tensor = self.tensor(value).filter(|tensor| tensor.numel() == 1)?;
        Some(Scalar::of_element(tensor.dtype(), tensor.dense().ok()?.bytes()).to_f64())
    }

    pub(super) fn current_block(&self) -> BlockId {
        self.open.last().copied().unwrap_or(BlockId::ROOT)
    }

    /// Adds a value. Each placeholder in `info`, such as [`Dim::UNKNOWN`], becomes a new symbol.
    fn define(&mut self, mut info: Info, producer: Option<usize>) -> Id {
        let value = Id(self.values.len());
        info.shape.take_if(|shape| shape.len() > MAX_RANK);
        let len = info.list_len().filter(|_| info.dtype.is_some_and(|dtype| !dtype.is_float() && dtype != DType::U64));
        info.ints.take_if(|ints| Some(ints.len()) != len);
        for (axis, size) in info.shape.iter_mut().flatten().enumerate() {
            if !size.is_size() {
                *size = Dim::UNKNOWN;
            }
            self.name_symbol(size, Origin::dim(value, axis));
        }
        for (index, int) in info.ints.iter_mut().flatten().enumerate() {
            self.name_symbol(int, Origin { is_element: true, ..Origin::dim(value, index) });
        }
        let block = self.current_block();
        self.values.push(Definition { info, constant: None, producer, block, readers: 0, replacement: None });
        value
    }

    fn name_symbol(&mut self, dim: &mut Dim, origin: Origin) {
        let symbol = self.origins.len() as u32;
        let (named, origin) = match *dim {
            Dim::UNKNOWN => (Dim::Size(symbol), Some(origin)),
            Dim::PASSING => (Dim::Size(symbol), None),
            Dim::ANY_INTEGER => (Dim::Integer(symbol), Some(origin)),
            _ => return,
        };
        *dim = named;
        self.origins.push(origin);
    }

    pub fn constant(&mut self, constant: impl Into<Value>) -> Id {
        let value = self.define(Info::default(), None);
        self.make_constant(value, constant.into());
        value
    }

    pub(super) fn make_constant(&mut self, value: Id, constant: Value) {
        let definition = &mut self.values[value.0];
        definition.info = constant.as_tensor().map(Info::of).unwrap_or_default();
        (definition.constant, definition.producer) = (Some(constant), None);
    }

    /// A constant list of int64.
    pub fn ints(&mut self, ints: &[i64]) -> Result<Id> {
        Ok(self.constant(Tensor::from_slice(ints, &[ints.len()])?))
    }

    /// A constant with no dims.
    pub fn scalar(&mut self, number: f64, dtype: DType) -> Result<Id> {
        Ok(self.constant(Scalar::Number(number).to_tensor(dtype)?))
    }

    /// The next input of the graph, or of the loop body that is open.
    pub fn parameter(&mut self, info: Info) -> Id {
        let (value, block) = (self.define(info, None), self.current_block());
        self.blocks[block.0].parameters.push(value);
        value
    }

    /// Adds a node with one output.
    #[inline]
    pub fn add(&mut self, operator: impl Operator, inputs: &[Id]) -> Id {
        self.add_shared(Rc::new(operator), inputs)
    }

    #[inline(never)]
    fn add_shared(&mut self, operator: Rc<dyn Operator>, inputs: &[Id]) -> Id {
        self.add_node(operator, inputs, 1)[0]
    }

    /// Adds a node with at least one output. If it is quick to run on constants, its outputs are constants at once.
    pub fn add_node(&mut self, operator: Rc<dyn Operator>, inputs: &[Id], output_count: usize) -> Vec<Id> {
        let mut infos = vec![Info::default(); output_count.max(1)];
        operator.infer(&Infos { graph: self, ids: inputs }, &mut infos);
        let outputs = self.push(Action::Apply(operator), inputs, infos);
        self.fold_if_quick(self.nodes.len() - 1);
        outputs
    }

    fn push(&mut self, action: Action, inputs: &[Id], infos: Vec<Info>) -> Vec<Id> {
        let (node, block) = (self.nodes.len(), self.current_block());
        let outputs: Vec<Id> = infos.into_iter().map(|info| self.define(info, Some(node))).collect();
        self.read(inputs);
        self.nodes.push(GraphNode {
            name: self.node_name.clone(),
            action,
            inputs: inputs.into(),
            outputs: outputs.clone(),
        });
        self.blocks[block.0].nodes.push(node);
        outputs
    }

    fn read(&mut self, values: &[Id]) {
        for value in values {
            self.values[value.0].readers += 1;
        }
    }

    /// Starts a branch or a loop body. The graph's own block is open from the start.
    pub fn open_block(&mut self) {
        self.open.push(BlockId(self.blocks.len()));
        self.blocks.push(GraphBlock::default());
    }

    pub fn close_block(&mut self, results: &[Id]) -> BlockId {
        let block = self.current_block();
        self.open.pop();
        self.read(results);
        self.blocks[block.0].results = results.into();
        block
    }

    /// The branches have no parameters, and equally many results.
    pub fn add_if(&mut self, condition: Id, branches: [BlockId; 2]) -> Vec<Id> {
        let [first, second] = branches.map(|branch| &self.blocks[branch.0].results);
        let infos = first.iter().zip(second).map(|(&a, &b)| self.info(a).either(self.info(b))).collect();
        self.push(Action::If(branches), &[condition], infos)
    }

    /// While the condition holds, `body` takes the state as its parameters, and gives the next condition and state.
    pub fn add_loop(&mut self, condition: Id, state: &[Id], body: BlockId) -> Vec<Id> {
        let next = self.blocks[body.0].results.iter().skip(1);
        let infos = state.iter().zip(next).map(|(&first, &next)| self.info(first).either(self.info(next))).collect();
        self.push(Action::Loop(body), &[&[condition], state].concat(), infos)
    }
}
