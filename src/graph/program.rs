//! A graph as a flat list of steps that read and write numbered slots. `If` and `Loop` become jumps, so a run's whole
//! state is its slots and its position. The list is written backwards: the first use of a value that is met is then its
//! last, where it can be freed.

use super::ir::{Action, BlockId, GraphNode};
use super::operators::{RowWise, ShapeOf, SizeList};
use super::{Graph, Id, Operator, Value};
use std::rc::Rc;

pub(super) enum InputSource {
    Constant(Value),
    Copy(usize),
    /// The last use, which empties the slot.
    Take(usize),
}

pub(super) enum Instruction {
    Apply(Rc<dyn Operator>),
    Rows(Rc<RowWise>),
    /// Moves each input to the matching output. An input without one is freed.
    Move,
    /// Skips this many steps if its input is false.
    SkipUnless(usize),
    /// Jumps by this many steps, counted from the next one.
    Jump(isize),
}

pub struct Step {
    name: Rc<str>,
    pub(super) instruction: Instruction,
    pub(super) inputs: Vec<InputSource>,
    /// `None` for a result that nothing reads.
    pub(super) outputs: Vec<Option<usize>>,
}

impl Step {
    /// The name of the node that it comes from, or of the last of those that were fused.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn operator(&self) -> &str {
        match &self.instruction {
            Instruction::Apply(operator) => operator.name(),
            Instruction::Rows(layers) => &layers.name,
            Instruction::Move => "Move",
            Instruction::SkipUnless(_) | Instruction::Jump(_) => "Jump",
        }
    }

    /// Whether the step is so quick that a run need not check the time after it. A jump never counts as such, or an
    /// empty loop could not be interrupted.
    pub fn is_light(&self) -> bool {
        match &self.instruction {
            Instruction::Apply(operator) => operator.is_light(),
            Instruction::Move | Instruction::SkipUnless(_) => true,
            Instruction::Rows(_) | Instruction::Jump(_) => false,
        }
    }
}

pub struct Program {
    pub(super) inputs: Vec<Option<usize>>,
    pub(super) steps: Vec<Step>,
    pub(super) outputs: Vec<InputSource>,
    pub(super) slots: usize,
}

impl Program {
    pub(super) fn new(graph: &Graph) -> Self {
        let count = graph.values.len();
        let mut writer = ProgramWriter {
            graph,
            steps: Vec::new(),
            places: vec![0; graph.nodes.len()],
            slots: vec![None; count],
            slot_count: 0,
            is_needed: vec![false; count],
            needed: Vec::new(),
        };
        let root = &graph.blocks[BlockId::ROOT.0];
        let outputs = writer.sources(&root.results);
        writer.block(BlockId::ROOT);
        let inputs = writer.targets(&root.parameters);
        writer.steps.reverse();
        Self { inputs, steps: writer.steps, outputs, slots: writer.slot_count }
    }
}

struct ProgramWriter<'a> {
    graph: &'a Graph,
    /// The steps so far, in reverse order.
    steps: Vec<Step>,
    /// For each node, its place in its block.
    places: Vec<usize>,
    slots: Vec<Option<usize>>,
    slot_count: usize,
    /// Whether a step that is already written, and so runs later, reads the value.
    is_needed: Vec<bool>,
    /// The values in the order in which they became needed.
    needed: Vec<Id>,
}

impl ProgramWriter<'_> {
    fn slot(&mut self, value: Id) -> usize {
        *self.slots[value.0].get_or_insert_with(|| {
            self.slot_count += 1;
            self.slot_count - 1
        })
    }

    /// Marks the value as read by a later step. Returns whether it was not marked before.
    fn need(&mut self, value: Id) -> bool {
        let is_new = !std::mem::replace(&mut self.is_needed[value.0], true);
        if is_new {
            self.needed.push(value);
        }
        is_new
    }

    fn sources(&mut self, values: &[Id]) -> Vec<InputSource> {
        let mut sources = Vec::new();
        for &value in values.iter().rev() {
            sources.push(match &self.graph.values[value.0].constant {
                Some(constant) => InputSource::Constant(constant.clone()),
                None if self.need(value) => InputSource::Take(self.slot(value)),
                None => InputSource::Copy(self.slot(value)),
            });
        }
        sources.reverse();
        sources
    }

    /// The slots for values that a step defines. Before that step nothing can need them.
    fn targets(&mut self, values: &[Id]) -> Vec<Option<usize>> {
        values.iter().map(|&value| std::mem::take(&mut self.is_needed[value.0]).then(|| self.slot(value))).collect()
    }

    fn write(&mut self, node: &GraphNode, instruction: Instruction, inputs: &[Id], outputs: Vec<Option<usize>>) {
        let inputs = self.sources(inputs);
        self.steps.push(Step { name: node.name.clone(), instruction, inputs, outputs });
    }

    /// Frees those of `values` that no later step reads.
    fn free(&mut self, node: &GraphNode, values: &[Id]) {
        let is_unread = |value: &Id| !self.is_needed[value.0] && self.graph.values[value.0].constant.is_none();
        let unread: Vec<Id> = values.iter().copied().filter(is_unread).collect();
        if !unread.is_empty() {
            self.write(node, Instruction::Move, &unread, Vec::new());
        }
    }

    fn block(&mut self, block: BlockId) {
        for node in schedule(self.graph, block, &mut self.places).into_iter().rev() {
            let outputs = self.targets(&node.outputs);
            match &node.action {
                Action::Apply(operator) => {
                    self.write(node, Instruction::Apply(operator.clone()), &node.inputs, outputs)
                }
                Action::Rows(layers) => self.write(node, Instruction::Rows(layers.clone()), &node.inputs, outputs),
                Action::If(branches) => self.branches(node, *branches, outputs),
                Action::Loop(body) => self.write_loop(node, *body, outputs),
                Action::Removed => {}
            }
        }
    }

    fn branches(&mut self, node: &GraphNode, [first, second]: [BlockId; 2], outputs: Vec<Option<usize>>) {
        let (graph, end, before) = (self.graph, self.steps.len(), self.needed.len());
        self.write(node, Instruction::Move, &graph.blocks[second.0].results, outputs.clone());
        self.block(second);
        self.free(node, &captures(graph, first));
        let second_start = self.steps.len();
        self.write(node, Instruction::Jump((second_start - end) as isize), &[], Vec::new());

        // The second branch does not run after the first, so what only it reads is not needed there.
        let mut of_second = self.needed.split_off(before);
        of_second.retain(|value| std::mem::take(&mut self.is_needed[value.0]));
        self.write(node, Instruction::Move, &graph.blocks[first.0].results, outputs);
        self.block(first);
        self.free(node, &of_second);
        self.write(node, Instruction::SkipUnless(self.steps.len() - second_start), &node.inputs, Vec::new());
    }

    /// Each iteration starts with a test of the condition, which has a slot of its own.
    fn write_loop(&mut self, node: &GraphNode, body: BlockId, outputs: Vec<Option<usize>>) {
        let block = &self.graph.blocks[body.0];
        let condition = self.slot_count;
        self.slot_count += 1;
        let mut state = vec![Some(condition)];
        state.extend(block.parameters.iter().map(|&parameter| Some(self.slot(parameter))));

        // What the body reads from outside must last through every iteration.
        self.free(node, &captures(self.graph, body));
        self.write(node, Instruction::Move, &block.parameters, outputs);
        self.targets(&block.parameters);
        let end = self.steps.len();
        self.write(node, Instruction::Jump(0), &[], Vec::new());
        self.write(node, Instruction::Move, &block.results, state.clone());
        self.block(body);
        self.targets(&block.parameters);
        let length = self.steps.len() - end;
        self.steps[end].instruction = Instruction::Jump(-(length as isize) - 1);
        self.steps.push(Step {
            name: node.name.clone(),
            instruction: Instruction::SkipUnless(length),
            inputs: vec![InputSource::Take(condition)],
            outputs: Vec::new(),
        });
        self.write(node, Instruction::Move, &node.inputs, state);
    }
}

/// The values of the blocks around `block` that it reads, or that the blocks within it do.
fn captures(graph: &Graph, block: BlockId) -> Vec<Id> {
    let mut read = graph.blocks[block.0].results.clone();
    for &node in &graph.blocks[block.0].nodes {
        read.extend(&graph.nodes[node].inputs);
        for &inner in graph.nodes[node].action.blocks() {
            read.extend(captures(graph, inner));
        }
    }
    read.retain(|value| graph.values[value.0].block != block);
    read
}

/// A block's nodes in the order to run them. A node that only reads sizes moves up to just after its inputs are made,
/// or it would keep a tensor alive for its shape alone.
fn schedule<'a>(graph: &'a Graph, block: BlockId, places: &mut [usize]) -> Vec<&'a GraphNode> {
    let listed = &graph.blocks[block.0].nodes;
    let mut by_place = vec![Vec::new(); listed.len() + 1];
    for (position, &number) in listed.iter().enumerate() {
        let node = &graph.nodes[number];
        places[number] = match &node.action {
            Action::Apply(operator)
                if operator.downcast::<SizeList>().is_some() || operator.downcast::<ShapeOf>().is_some() =>
            {
                let local = node.inputs.iter().map(|input| &graph.values[input.0]).filter(|input| input.block == block);
                local.filter_map(|input| Some(places[input.producer?])).max().unwrap_or(0)
            }
            _ => position + 1,
        };
        by_place[places[number]].push(node);
    }
    by_place.concat()
}
