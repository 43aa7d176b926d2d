//! Work that is done once, when the graph is built: *folding*, which runs the nodes whose inputs are all constants, and
//! packing weights.

use super::ir::Action;
use super::{Constants, Graph, Id, Inputs, Operator, Value, narrowed};
use crate::error::Result;
use crate::tensor::Tensor;
use std::rc::Rc;

/// A constant with more elements than this counts as a weight: it is worth sharing, and freeing as soon as it has been
/// used.
const SMALL: usize = 4096;
/// A node is not folded if its result has more elements than this and is also much larger than its inputs. Computing it
/// in each run is better than keeping it.
const LARGEST_KEPT: u64 = 1 << 20;

fn count(values: &[Value], len: fn(&Tensor) -> usize) -> u64 {
    values.iter().filter_map(Value::as_tensor).map(|x| len(x) as u64).sum()
}

/// The elements of a view, without the repeats of broadcasting.
fn stored_len(x: &Tensor) -> usize {
    x.layout().dims().filter(|&(_, stride)| stride != 0).map(|(size, _)| size).product()
}

impl Graph {
    pub(super) fn is_weight(&self, value: Id) -> bool {
        self.tensor(value).is_some_and(|tensor| tensor.numel() > SMALL)
    }

    fn has_weights(&self, node: usize) -> bool {
        self.nodes[node].inputs.iter().any(|&value| self.is_weight(value))
    }

    /// Whether `a` and `b` are the same value, or constants that are known to be equal.
    pub(super) fn same_value(&self, a: Id, b: Id) -> bool {
        let Some((first, second)) = self.tensor(a).zip(self.tensor(b)) else {
            return a == b;
        };
        let alike = first.dtype() == second.dtype() && first.shape() == second.shape() && first.numel() <= SMALL;
        first.is_same_view(second)
            || (alike && first.dense_bytes().is_some() && first.dense_bytes() == second.dense_bytes())
    }

    /// Whether two nodes are duplicates, which give the same outputs.
    pub(super) fn are_duplicates(&self, a: usize, b: usize) -> bool {
        let (a, b) = (&self.nodes[a], &self.nodes[b]);
        let (Action::Apply(first), Action::Apply(second)) = (&a.action, &b.action) else {
            return false;
        };
        (a.inputs.len(), a.outputs.len()) == (b.inputs.len(), b.outputs.len())
            && first.equals(second.as_ref())
            && a.inputs.iter().zip(&b.inputs).all(|(&a, &b)| self.same_value(a, b))
    }

    /// The node's operator, if the node can be folded.
    fn foldable(&self, node: usize) -> Option<Rc<dyn Operator>> {
        let is_constant = |value: &Id| self.values[value.0].constant.is_some();
        let Action::Apply(operator) = &self.nodes[node].action else {
            return None;
        };
        (self.nodes[node].inputs.iter().all(is_constant) && operator.folds(self.has_weights(node)))
            .then(|| operator.clone())
    }

    /// Runs a node on its constant inputs. `None` if the outputs are too large to keep, or if it fails: a run reports
    /// that, should it ever reach the node.
    fn evaluate(&self, node: usize, operator: &dyn Operator) -> Option<Vec<Value>> {
        let (inputs, output_count) = (&self.nodes[node].inputs, self.nodes[node].outputs.len());
        let mut values: Vec<Value> = inputs.iter().filter_map(|value| self.values[value.0].constant.clone()).collect();
        // Unpacking a weight must still be folded, and 2-bit codes give four elements for each byte.
        let limit = if operator.is_light() { u64::MAX } else { (4 * count(&values, stored_len)).max(LARGEST_KEPT) };
        let inferred = self.info(self.nodes[node].outputs[0]).shape.iter().flatten().filter_map(|size| size.fixed());
        if inferred.fold(1, |len: u64, size| len.saturating_mul(size as u64)).max(count(&values, Tensor::numel)) > limit
        {
            return None;
        }
        let outputs = operator.run(&mut Inputs { values: &mut values, output_count }).ok()?.0.into_vec();
        (count(&outputs, Tensor::numel) <= limit && outputs.len() >= output_count).then_some(outputs)
    }

    /// Turns a node's outputs into constants, and gives the values that it read.
    fn replace_with_constants(&mut self, node: usize, constants: &[Value]) -> Vec<Id> {
        for (output, constant) in self.nodes[node].outputs.clone().into_iter().zip(constants) {
            self.make_constant(output, constant.clone());
        }
        self.remove(node)
    }

    /// Folds a node that was just added, unless it computes on weights. Those wait for the compilation, which can free
    /// each original as it goes.
    pub(super) fn fold_if_quick(&mut self, node: usize) {
        if let Some(operator) = self.foldable(node)
            && (operator.is_light() || !self.has_weights(node))
            && let Some(constants) = self.evaluate(node, operator.as_ref())
        {
            self.replace_with_constants(node, &constants);
        }
    }

    /// Folds a node of a finished graph, and says whether there was any work.
    pub(super) fn fold(&mut self, node: usize) -> bool {
        let Some(constants) = self.foldable(node).and_then(|operator| self.evaluate(node, operator.as_ref())) else {
            return false;
        };
        // Large results are shared with later duplicates of the node. In a merged decoder, both branches of the `If`
        // make the same matrices from one set of weights.
        let later = node + 1..if count(&constants, Tensor::numel) > SMALL as u64 { self.nodes.len() } else { 0 };
        let duplicates: Vec<usize> = later.filter(|&other| self.are_duplicates(node, other)).collect();
        for node in [node].into_iter().chain(duplicates) {
            let read = self.replace_with_constants(node, &constants);
            self.discard_unread(read);
        }
        true
    }

    /// Lets a node pack its weights, and says whether there was any work.
    pub(super) fn prepare(&mut self, node: usize) -> Result<bool> {
        let Action::Apply(operator) = &self.nodes[node].action else {
            return Ok(false);
        };
        let constants = self.nodes[node].inputs.iter().map(|value| self.values[value.0].constant.clone());
        let Some(prepared) = operator.prepare(&Constants(constants.collect()))? else {
            return Ok(false);
        };
        self.nodes[node].action = Action::Apply(prepared.operator);
        for index in prepared.consumed {
            if let Some(input) = self.nodes[node].inputs.get_mut(index) {
                let value = std::mem::replace(input, Id::ABSENT);
                self.values[Id::ABSENT.0].readers += 1;
                self.values[value.0].readers -= 1;
                self.discard_unread(vec![value]);
            }
        }
        for [matrix, packed] in prepared.repacked {
            if matrix.numel() > SMALL && !narrowed(&matrix).is_same_view(&narrowed(&packed)) {
                self.share(&matrix, &packed);
            }
        }
        Ok(true)
    }

    /// Puts `packed` in the place of every constant that is `matrix` or its transpose.
    fn share(&mut self, matrix: &Tensor, packed: &Tensor) {
        let transposed = |x: &Tensor| x.with_layout(x.layout().transposed(0, 1));
        let forms = [(matrix.clone(), packed.clone()), (transposed(matrix), transposed(packed))];
        for definition in &mut self.values {
            if let Some(Value::Tensor(constant)) = &mut definition.constant
                && let Some((_, packed)) = forms.iter().find(|(form, _)| form.is_same_view(constant))
            {
                *constant = packed.clone();
            }
        }
    }
}
