//! Einstein summation. Operands are contracted two at a time on `matmul`, the pair with the smallest result first.

use super::reduce::{self, ReduceDims};
use super::{elementwise, matmul, view};
use crate::error::{Result, ensure, fail};
use crate::tensor::{DType, Layout, MAX_RANK, Shape, Tensor, concat_shapes};

/// The most operands. Choosing their order takes time in the cube of their number.
const MAX_OPERANDS: usize = 64;
/// Stands for `...` until the ranks are known.
const ELLIPSIS: u8 = b'.';

/// A label for each dim: its letter's ASCII code. The dims of an ellipsis get the numbers below [`MAX_RANK`], counted
/// from the last dim back.
type Labels = Vec<u8>;
/// A set of labels, with a bit for each.
type Set = u128;

fn set_of(labels: &[u8]) -> Set {
    labels.iter().fold(0, |set, &label| set | 1 << label)
}

fn within(labels: &[u8], set: Set) -> Labels {
    labels.iter().copied().filter(|&label| set >> label & 1 == 1).collect()
}

pub struct Equation {
    operands: Vec<Labels>,
    result: Labels,
}

impl Equation {
    /// Without `->`, the result has the dims of the ellipsis, and then the letters that occur once, in order.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut terms, mut term, mut has_arrow) = (Vec::new(), Labels::new(), false);
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let len = match rest {
                [b' ', ..] => 1,
                [b'.', b'.', b'.', ..] if !term.contains(&ELLIPSIS) => {
                    term.push(ELLIPSIS);
                    3
                }
                [letter, ..] if letter.is_ascii_alphabetic() && term.len() <= MAX_RANK => {
                    term.push(*letter);
                    1
                }
                [b',', ..] | [b'-', b'>', ..] if !has_arrow && terms.len() < MAX_OPERANDS => {
                    terms.push(std::mem::take(&mut term));
                    has_arrow = rest[0] == b'-';
                    1 + usize::from(has_arrow)
                }
                _ => fail!(
                    Value,
                    "\"{text}\" is not an equation such as \"...ij,jk->...ik\" of at most {MAX_OPERANDS} operands"
                ),
            };
            rest = &rest[len..];
        }
        if !has_arrow {
            terms.push(term);
            let count = |letter: u8| terms.iter().flatten().filter(|&&label| label == letter).count();
            term = vec![ELLIPSIS];
            (b'A'..=b'z').filter(|&letter| count(letter) == 1).for_each(|letter| term.push(letter));
        }
        let known = set_of(&terms.concat()) | 1 << ELLIPSIS;
        let is_sound = set_of(&term) & !known == 0 && set_of(&term).count_ones() as usize == term.len();
        ensure!(is_sound, Value, "the result of \"{text}\" must list letters of the operands, each once");
        Ok(Self { operands: terms, result: term })
    }

    /// The labels of each operand and of the result, with the ellipses written out.
    fn labels(&self, ranks: &[usize]) -> Result<(Vec<Labels>, Labels)> {
        let (count, given) = (self.operands.len(), ranks.len());
        ensure!(count == given, Value, "the equation has {count} operands, but {given} are given");
        let written_out = |term: &[u8], extra: usize| match term.iter().position(|&label| label == ELLIPSIS) {
            Some(at) => [&term[..at], &(0..extra as u8).rev().collect::<Labels>(), &term[at + 1..]].concat(),
            None => term.to_vec(),
        };
        let (mut operands, mut widest) = (Vec::new(), 0);
        for (place, (term, &rank)) in self.operands.iter().zip(ranks).enumerate() {
            let extra = rank.saturating_sub(written_out(term, 0).len());
            operands.push(written_out(term, extra));
            let named = operands[place].len();
            ensure!(named == rank, Shape, "operand {place} has {rank} dims, but the equation names {named}");
            widest = widest.max(extra);
        }
        Ok((operands, written_out(&self.result, widest)))
    }

    pub fn result_rank(&self, ranks: &[usize]) -> Result<usize> {
        Ok(self.labels(ranks)?.1.len())
    }

    /// A size of 1 broadcasts. The result has the dtype that the operands promote to. Of bools, a sum means "any".
    pub fn apply(&self, operands: &[Tensor]) -> Result<Tensor> {
        let (labels, result) = self.labels(&operands.iter().map(Tensor::rank).collect::<Shape>())?;
        let dtype = operands.iter().fold(operands[0].dtype(), |dtype, operand| dtype.promote(operand.dtype()));
        let computed = if dtype == DType::Bool { DType::F32 } else { dtype.compute() };
        let (mut sizes, mut terms) = ([1; Set::BITS as usize], Vec::new());
        for (operand, labels) in operands.iter().zip(&labels) {
            terms.push(Term::new(&operand.cast(computed)?, labels, &mut sizes)?);
        }
        // The labels that outlive the contraction of two terms.
        let needed = |terms: &[Term], pair: [usize; 2]| {
            let others = (0..terms.len()).filter(|place| !pair.contains(place));
            others.fold(set_of(&result), |set, place| set | terms[place].set)
        };
        for place in 0..terms.len() {
            terms[place] = terms[place].summed_to(needed(&terms, [place; 2]))?;
        }
        let elements = |set: Set| {
            (0..sizes.len()).filter(|label| set >> label & 1 == 1).map(|label| sizes[label] as f64).product::<f64>()
        };
        while terms.len() > 1 {
            let mut best = ((true, f64::INFINITY), [0, 1]);
            for pair in (1..terms.len()).flat_map(|second| (0..second).map(move |first| [first, second])) {
                let [a, b] = pair.map(|place| terms[place].set);
                // Outer products come last.
                let cost = (a & b == 0, elements((a | b) & needed(&terms, pair)));
                if cost < best.0 {
                    best = (cost, pair);
                }
            }
            let (kept, [first, second]) = (needed(&terms, best.1), best.1);
            let other = terms.remove(second);
            terms[first] = terms[first].contracted(&other, kept)?;
        }
        let ordered = terms[0].permuted(&within(&result, terms[0].set));
        let shape: Shape = result.iter().map(|&label| sizes[usize::from(label)]).collect();
        view::reshape_to(&ordered, &shape)?.cast(dtype)
    }
}

/// A tensor with a different label for each dim, none of which has size 1.
struct Term {
    tensor: Tensor,
    labels: Labels,
    set: Set,
}

impl Term {
    fn of(tensor: Tensor, labels: Labels) -> Self {
        Self { tensor, set: set_of(&labels), labels }
    }

    /// Takes the diagonal of dims with one label, and notes the size of each label.
    fn new(operand: &Tensor, labels: &[u8], sizes: &mut [usize]) -> Result<Self> {
        let mut layout = Layout { offset: operand.layout().offset, ..Layout::contiguous(&[]) };
        let mut distinct = Labels::new();
        for (dim, (&label, (size, stride))) in labels.iter().zip(operand.layout().dims()).enumerate() {
            let known = &mut sizes[usize::from(label)];
            let other = labels[..dim].iter().position(|&own| own == label).map(|twin| operand.shape()[twin]);
            let other = other.unwrap_or(if size == 1 || *known == 1 { size } else { *known });
            let name = if label.is_ascii_alphabetic() { label } else { ELLIPSIS } as char;
            ensure!(size == other, Shape, "the dims of \"{name}\" have the sizes {other} and {size}");
            if let Some(twin) = distinct.iter().position(|&own| own == label) {
                layout.strides[twin] = layout.strides[twin].wrapping_add(stride);
            } else if size != 1 {
                (*known, layout) = (size, layout.inserted(distinct.len(), size, stride));
                distinct.push(label);
            }
        }
        Ok(Self::of(operand.with_layout(layout), distinct))
    }

    fn dims(&self, labels: &[u8]) -> Shape {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[u8]) -> Shape {
        self.dims(labels).iter().map(|&dim| self.tensor.shape()[dim]).collect()
    }

    fn permuted(&self, labels: &[u8]) -> Tensor {
        self.tensor.with_layout(self.tensor.layout().permuted(&self.dims(labels)))
    }

    fn summed_to(&self, kept: Set) -> Result<Self> {
        let dims: Vec<isize> = self.dims(&within(&self.labels, !kept)).iter().map(|&dim| dim as isize).collect();
        let x = &self.tensor;
        let sum = if dims.is_empty() {
            x.clone()
        } else {
            reduce::sum(x, ReduceDims::new(x, &dims, false)?, Some(x.dtype()))?
        };
        Ok(Self::of(sum, within(&self.labels, kept)))
    }

    /// `[..batch, rows, cols]`.
    fn matrices(&self, batch: &[u8], rows: &[u8], cols: &[u8]) -> Result<Tensor> {
        let mut shape = self.sizes(batch);
        shape.extend([rows, cols].map(|labels| self.sizes(labels).iter().product()));
        view::reshape_to(&self.permuted(&[batch, rows, cols].concat()), &shape)
    }

    /// Sums over the labels that both have, but for the `kept` ones.
    fn contracted(&self, other: &Self, kept: Set) -> Result<Self> {
        let (batch, summed) = (within(&self.labels, other.set & kept), within(&self.labels, other.set & !kept));
        let (rows, cols) = (within(&self.labels, !other.set), within(&other.labels, !self.set));
        let (a, b) = (self.matrices(&batch, &rows, &summed)?, other.matrices(&batch, &summed, &cols)?);
        let product = if summed.is_empty() { elementwise::mul(&a, &b.into())? } else { matmul::matmul(&a, &b)? };
        let shape = concat_shapes(&concat_shapes(&self.sizes(&batch), &self.sizes(&rows)), &other.sizes(&cols));
        Ok(Self::of(view::reshape_to(&product, &shape)?, [batch, rows, cols].concat()))
    }
}
