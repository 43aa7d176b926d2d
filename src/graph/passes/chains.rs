//! Fuses consecutive element-wise operators on float32 into a *chain*, which makes one pass over memory and can
//! overwrite an input.

use super::pattern::number_beside;
use crate::error::Result;
use crate::graph::operators::{Activate, Binary, Chained, Unary};
use crate::graph::{Graph, Id};
use crate::ops::elementwise::chain::{Chain, Link, MAX_INPUTS, MAX_LINKS};
use crate::tensor::{DType, Wire};

#[derive(Clone, Copy)]
enum ChainOperand {
    Value(Id),
    Number(f32),
}

pub fn fuse(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        let Some((link, operands)) = as_link(graph, value) else {
            return Ok(None);
        };
        // Absorb the chains that give both operands if the result is not too long; failing that one of them, or
        // neither.
        let attempts = [[true, true], [true, false], [false, true], [false, false]];
        let built = attempts.into_iter().find_map(|takes| ChainBuilder::build(graph, value, link, operands, takes));
        Ok(built.map(|ChainBuilder { name, chain, inputs }| graph.add(Chained { name, chain }, &inputs)))
    })
}

fn as_link(graph: &Graph, value: Id) -> Option<(Link, [ChainOperand; 2])> {
    let (operator, inputs) = graph.operator(value).filter(|_| graph.info(value).dtype == Some(DType::F32))?;
    let (a, b) = (*inputs.first()?, *inputs.last()?);
    let operand = |own: Id, other: Id| match number_beside(graph, own, other) {
        _ if graph.info(own).dtype != Some(DType::F32) => None,
        Some(number) => Some(ChainOperand::Number(number as f32)),
        None => Some(ChainOperand::Value(own)),
    };
    let first = operand(a, b)?;
    if let Some(&Activate(activation)) = operator.downcast() {
        return Some((Link::Activation(activation), [first; 2]));
    }
    if let Some(unary) = operator.downcast::<Unary>() {
        let link = match unary {
            Unary::Reciprocal => return Some((Link::Div, [ChainOperand::Number(1.0), first])),
            Unary::Neg => Link::Neg,
            Unary::Abs => Link::Abs,
            Unary::Sqrt => Link::Sqrt,
            Unary::Exp => Link::Exp,
            Unary::Log => Link::Log,
            Unary::Sin => Link::Sin,
            Unary::Cos => Link::Cos,
            Unary::Erf => Link::Erf,
            Unary::Not | Unary::RoundTo(_) => return None,
        };
        return Some((link, [first; 2]));
    }
    let link = match operator.downcast::<Binary>()? {
        Binary::Pow if number_beside(graph, b, a) == Some(2.0) => return Some((Link::Mul, [first; 2])),
        Binary::Add => Link::Add,
        Binary::Sub => Link::Sub,
        Binary::Mul => Link::Mul,
        Binary::Div => Link::Div,
        Binary::Max => Link::Max,
        Binary::Min => Link::Min,
        _ => return None,
    };
    Some((link, [first, operand(b, a)?]))
}

#[derive(Default)]
struct ChainBuilder {
    name: String,
    chain: Chain,
    inputs: Vec<Id>,
}

impl ChainBuilder {
    /// The chain that ends in `link` and gives `value`. `takes` says which operands' chains to absorb.
    fn build(graph: &Graph, value: Id, link: Link, operands: [ChainOperand; 2], takes: [bool; 2]) -> Option<Self> {
        let (mut builder, mut wires) = (Self::default(), [Wire::Constant(0.0); 2]);
        let (operator, inputs) = graph.operator(value)?;
        for index in 0..2 {
            wires[index] = match (operands[0], operands[index]) {
                (_, ChainOperand::Number(number)) => Wire::Constant(number),
                (ChainOperand::Value(first), ChainOperand::Value(own)) if index == 1 && first == own => wires[0],
                (_, ChainOperand::Value(own)) => {
                    let is_private = graph.readers(own) == inputs.iter().filter(|&&input| input == own).count();
                    // What is broadcast would be computed again for each position that it is broadcast to.
                    let suits =
                        is_private && graph.is_local(own) && !graph.info(own).is_broadcast_to(graph.info(value));
                    match graph.producer::<Chained>(own).filter(|_| takes[index] && suits) {
                        Some((earlier, inputs)) => builder.append(earlier, &inputs),
                        None => builder.input(own),
                    }
                }
            };
        }
        builder.name += operator.name();
        builder.chain.links.push(link);
        builder.chain.wires.push(wires);
        ((1..=MAX_INPUTS).contains(&builder.inputs.len()) && builder.chain.links.len() <= MAX_LINKS).then_some(builder)
    }

    fn input(&mut self, value: Id) -> Wire {
        if !self.inputs.contains(&value) {
            self.inputs.push(value);
        }
        Wire::Input(self.inputs.iter().take_while(|&&input| input != value).count())
    }

    /// Appends the links of `earlier`, and returns the wire that carries its result.
    fn append(&mut self, earlier: &Chained, inputs: &[Id]) -> Wire {
        let first = self.chain.links.len();
        for wires in &earlier.chain.wires {
            let wires = wires.map(|wire| match wire {
                Wire::Input(index) => self.input(inputs[index]),
                Wire::Stage(stage) => Wire::Stage(first + stage),
                Wire::Constant(_) => wire,
            });
            self.chain.wires.push(wires);
        }
        self.chain.links.extend(&earlier.chain.links);
        self.name = format!("{}{}+", self.name, earlier.name);
        Wire::Stage(self.chain.links.len() - 1)
    }
}
