//! Attention that a graph spelt out as two matrix products. The nodes that lead to each operand, and those between the
//! products, are kept as *chains* of *links*.
//!
//! Whether the chains really amount to attention depends on shapes, which only a run knows. If they do, as in any real
//! model, the attention layer runs and stores no scores. Otherwise each link is run as the node that it came from.

mod operand;
mod plan;

use super::{Binary, MatMul, Reshape, Transpose};
use crate::error::Result;
use crate::graph::{Info, Infos, Inputs, Operator, Outputs, Value};
use crate::ops::elementwise::{self, Class};
use crate::ops::{mask, norm};
use crate::tensor::{Shape, Tensor};

/// One operator of a chain, applied to the value that flows through it. Each link has one more input, which is absent
/// if it needs none.
#[derive(Clone, PartialEq)]
pub enum AttentionLink {
    Reshape {
        copies_zeros: bool,
    },
    Transpose(Shape),
    /// The chain's value is the first operand.
    Binary(Binary),
    /// Puts `value` wherever the link's input, a mask, equals `when`.
    Fill {
        when: bool,
        value: f64,
    },
    Tanh,
    /// Over the last dim.
    Softmax,
    ZeroIfNan,
    /// Changes nothing, but the value at this point is also the operator's second output.
    Output,
}

/// The inputs are each operand followed by the inputs of its chain, and then the inputs of the scores' chain.
pub struct AttentionOperator {
    /// The chains of the query, the transposed key and the value.
    pub operands: [Vec<AttentionLink>; 3],
    pub scores: Vec<AttentionLink>,
    /// What is known of the outputs.
    pub infos: Vec<Info>,
}

/// Links, and their inputs.
#[derive(Clone, Copy)]
struct AttentionChain<'a> {
    links: &'a [AttentionLink],
    inputs: &'a Inputs<'a>,
    /// The index in `inputs` of the first link's input.
    first: usize,
}

impl AttentionOperator {
    /// Where the query, key and value are among the inputs.
    pub fn places(&self) -> [usize; 3] {
        let [query, key, _] = self.operands.each_ref().map(|links| 1 + links.len());
        [0, query, query + key]
    }
}

impl AttentionChain<'_> {
    /// Runs the links one by one. It keeps the value at [`AttentionLink::Output`] in `kept`.
    fn apply(self, mut x: Tensor, kept: &mut Option<Tensor>) -> Result<Tensor> {
        for (link, index) in self.links.iter().zip(self.first..) {
            x = match *link {
                AttentionLink::Reshape { copies_zeros } => {
                    first(&Reshape { copies_zeros }, &x, self.inputs.value(index))?
                }
                AttentionLink::Transpose(ref order) => {
                    first(&Transpose(Some(order.iter().map(|&dim| dim as isize).collect())), &x, &Value::Absent)?
                }
                AttentionLink::Binary(operator) => operator.apply(&x, self.inputs.tensor(index)?)?,
                AttentionLink::Fill { when, value } => {
                    let (own, filled) = (x.into(), value.into());
                    let [if_true, if_false] = if when { [&filled, &own] } else { [&own, &filled] };
                    mask::choose(self.inputs.tensor(index)?, if_true, if_false)?
                }
                AttentionLink::Tanh => elementwise::tanh(&x)?,
                AttentionLink::Softmax => norm::softmax(&x, -1, false)?,
                AttentionLink::ZeroIfNan => {
                    mask::masked_fill(&x, &elementwise::classify(&x, Class::Nan)?, &0.0.into())?
                }
                AttentionLink::Output => kept.insert(x).clone(),
            };
        }
        Ok(x)
    }
}

/// Runs `operator` on two inputs, and returns its first output.
fn first(operator: &dyn Operator, x: &Tensor, other: &Value) -> Result<Tensor> {
    let mut outputs = operator.run(&mut Inputs { values: &mut [x.clone().into(), other.clone()], output_count: 1 })?;
    Inputs { values: &mut outputs.0, output_count: 1 }.tensor(0).cloned()
}

impl Operator for AttentionOperator {
    fn name(&self) -> &str {
        "Attention"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (inputs, places) = (&*inputs, self.places());
        let chains =
            [0, 1, 2].map(|index| AttentionChain { links: &self.operands[index], inputs, first: places[index] + 1 });
        let scores = AttentionChain { links: &self.scores, inputs, first: chains[2].first + chains[2].links.len() };
        let sources = [inputs.tensor(places[0])?, inputs.tensor(places[1])?, inputs.tensor(places[2])?];
        if let Some(plan) = plan::AttentionPlan::new(sources, chains, scores) {
            return plan.run();
        }
        let mut weights = None;
        let mut operand = |index: usize| chains[index].apply(sources[index].clone(), &mut weights);
        let (query, key, value) = (operand(0)?, operand(1)?, operand(2)?);
        let weighed = scores.apply(first(&MatMul, &query, &key.into())?, &mut weights)?;
        Ok(Vec::from_iter([first(&MatMul, &weighed, &value.into())?].into_iter().chain(weights)).into())
    }

    fn infer(&self, _: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs.clone_from_slice(&self.infos);
        Some(())
    }
}
