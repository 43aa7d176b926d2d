//! What passes use to inspect and change a graph. Each value counts its readers, so a node and its constants are
//! removed as soon as nothing needs them.

use super::ir::{Action, BlockId};
use super::{Graph, Id, Operator};
use crate::error::Result;

/// A rule: it is given the first output of a node, and may add nodes and return a value to replace it.
pub(super) type Rewrite<'a> = &'a mut dyn FnMut(&mut Graph, Id) -> Result<Option<Id>>;

/// The inputs of a node, with [`Id::ABSENT`] for those that it lacks.
pub(super) type NodeInputs = [Id; 8];

impl Graph {
    /// Applies `rule` to every node in order, so that it sees the earlier ones already rewritten.
    pub(super) fn rewrite(&mut self, rule: Rewrite) -> Result<()> {
        self.rewrite_block(BlockId::ROOT, rule)?;
        self.sweep();
        Ok(())
    }

    fn rewrite_block(&mut self, block: BlockId, rule: Rewrite) -> Result<()> {
        self.open.push(block);
        for node in std::mem::take(&mut self.blocks[block.0].nodes) {
            self.update_inputs(node);
            let action = self.nodes[node].action.clone();
            for &inner in action.blocks() {
                self.rewrite_block(inner, rule)?;
            }
            if let Action::Apply(_) = action {
                let value = self.nodes[node].outputs[0];
                self.node_name = self.nodes[node].name.clone();
                if let Some(replacement) = rule(self, value)? {
                    self.replace(value, replacement);
                }
            }
            if !matches!(self.nodes[node].action, Action::Removed) {
                self.blocks[block.0].nodes.push(node);
            }
        }
        self.open.pop();
        Ok(())
    }

    /// Makes every reader of `old` read `new` instead. `new` must be computed before those readers, and not from `old`.
    pub(super) fn replace(&mut self, old: Id, new: Id) {
        self.values[new.0].readers += std::mem::take(&mut self.values[old.0].readers);
        self.values[old.0].replacement = Some(new);
        self.discard_unread(vec![old]);
    }

    /// What stands for `value` after all replacements so far.
    pub(super) fn current(&self, mut value: Id) -> Id {
        while let Some(replacement) = self.values[value.0].replacement {
            value = replacement;
        }
        value
    }

    fn update_inputs(&mut self, node: usize) {
        for index in 0..self.nodes[node].inputs.len() {
            self.nodes[node].inputs[index] = self.current(self.nodes[node].inputs[index]);
        }
    }

    /// Applies the pending replacements to all nodes, and removes whatever nothing reads.
    pub(super) fn sweep(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.update_inputs(node));
        for block in 0..self.blocks.len() {
            self.blocks[block].results = self.blocks[block].results.iter().map(|&value| self.current(value)).collect();
        }
        self.discard_unread((0..self.values.len()).map(Id).collect());
    }

    /// Frees those of `values` that have no reader, and then whatever only their nodes read.
    pub(super) fn discard_unread(&mut self, mut values: Vec<Id>) {
        while let Some(value) = values.pop() {
            let definition = &mut self.values[value.0];
            if definition.readers > 0 || value == Id::ABSENT {
                continue;
            }
            definition.constant = None;
            if let Some(node) = definition.producer
                && self.nodes[node].outputs.iter().all(|output| self.values[output.0].readers == 0)
            {
                values.extend(self.remove(node));
            }
        }
    }

    /// Takes a node out, and gives the values that it read.
    pub(super) fn remove(&mut self, node: usize) -> Vec<Id> {
        let mut read = std::mem::take(&mut self.nodes[node].inputs);
        for block in std::mem::replace(&mut self.nodes[node].action, Action::Removed).blocks() {
            read.append(&mut self.blocks[block.0].results);
        }
        for output in std::mem::take(&mut self.nodes[node].outputs) {
            self.values[output.0].producer = None;
        }
        for value in &mut read {
            *value = self.current(*value);
            self.values[value.0].readers -= 1;
        }
        read
    }

    /// The operator that gives `value` as its first output, and its inputs.
    pub(super) fn operator(&self, value: Id) -> Option<(&dyn Operator, &[Id])> {
        let node = &self.nodes[self.values[value.0].producer?];
        match &node.action {
            Action::Apply(operator) if node.outputs[0] == value => Some((operator.as_ref(), &node.inputs)),
            _ => None,
        }
    }

    /// All the outputs of the node that gives `value`.
    pub(super) fn siblings(&self, value: Id) -> &[Id] {
        self.values[value.0].producer.map_or(&[], |node| &self.nodes[node].outputs)
    }

    /// The `T` that gives `value` as its first output, and its inputs.
    pub(super) fn producer<T: Operator>(&self, value: Id) -> Option<(&T, NodeInputs)> {
        let (operator, inputs) = self.operator(value)?;
        let mut operands = [Id::ABSENT; 8];
        operands.get_mut(..inputs.len())?.copy_from_slice(inputs);
        Some((operator.downcast()?, operands))
    }

    /// [`Graph::producer`], if the node can be fused into the one that reads it.
    pub(super) fn fusable<T: Operator>(&self, value: Id) -> Option<(&T, NodeInputs)> {
        self.producer(value).filter(|_| self.is_fusable(value))
    }

    /// Whether `value` has one reader and is in the current block, so that fusing it into that reader repeats no work.
    pub(super) fn is_fusable(&self, value: Id) -> bool {
        self.readers(value) == 1 && self.is_local(value)
    }

    /// Whether `value` lies in the block that is being rewritten.
    pub(super) fn is_local(&self, value: Id) -> bool {
        self.values[value.0].block == self.current_block()
    }

    pub(super) fn readers(&self, value: Id) -> usize {
        self.values[value.0].readers
    }

    /// Whether a new node may read `value`, which was defined before the node that is being rewritten.
    pub(super) fn is_visible(&self, value: Id) -> bool {
        let definition = &self.values[value.0];
        let exists = definition.producer.is_some() || self.blocks[definition.block.0].parameters.contains(&value);
        definition.constant.is_some() || (exists && self.open.contains(&definition.block))
    }
}
