//! Expressions to look for in a graph.
//!
//! They match by meaning, as exporters differ in how they write one formula: the terms of a sum may come in either
//! order, and a product is its factors in any order and grouping, with its numbers multiplied together.

use crate::graph::operators::{Activate, Binary, Unary};
use crate::graph::{Graph, Id};
use crate::nn::Activation;
use std::ops::{Add, Div, Mul};

/// Says whether the node that gives a value is of the wanted kind.
pub type Test = fn(&Graph, Id) -> bool;

#[derive(Clone)]
pub enum Pattern {
    /// Any value, and the same one wherever this number appears.
    Variable(usize),
    /// A constant with one element, which is captured like a variable.
    Scalar(usize),
    Number(f64),
    Sum(Box<[Self; 2]>),
    /// A number times some factors. A factor paired with `true` is a divisor.
    Product(f64, Vec<(Self, bool)>),
    /// A node that passes the test, and its first inputs.
    Node(Test, Vec<Self>),
}

/// The value of each variable.
pub type Bindings = [Id; 4];

pub const X: Pattern = Pattern::Variable(0);

pub fn is_unary(graph: &Graph, value: Id, wanted: Unary) -> bool {
    graph.producer::<Unary>(value).is_some_and(|(&own, _)| own == wanted)
}

pub fn activation_of(graph: &Graph, value: Id) -> Option<Activation> {
    graph.producer::<Activate>(value).map(|(activate, _)| activate.0)
}

/// The operands of `operator`, if it gives `value`.
pub fn operands(graph: &Graph, value: Id, operator: Binary) -> Option<[Id; 2]> {
    graph.producer::<Binary>(value).filter(|(own, _)| **own == operator).map(|(_, inputs)| [inputs[0], inputs[1]])
}

/// The operands of a commutative `operator` in both orders, or in none if it does not give `value`.
pub fn either_order(graph: &Graph, value: Id, operator: Binary) -> impl Iterator<Item = [Id; 2]> + use<> {
    // `flat_map` would be plainer, but brings a loop of its own into every caller.
    let (orders, [a, b]) = operands(graph, value, operator).map_or((0, [value; 2]), |pair| (2, pair));
    (0..orders).map(move |order| if order == 0 { [a, b] } else { [b, a] })
}

/// The number in `value`, if it is a one-element constant that adds no dims when it is broadcast with `other`.
pub fn number_beside(graph: &Graph, value: Id, other: Id) -> Option<f64> {
    graph.number(value).filter(|_| graph.info(value).rank() <= graph.info(other).rank().or(Some(0)))
}

/// Whether a number in a file is `wanted`, as closely as its precision allows.
pub fn is_close(number: f64, wanted: f64, tolerance: f64) -> bool {
    (number - wanted).abs() <= if is_half(wanted) { FLOAT_TOLERANCE } else { tolerance } * wanted.abs()
}

/// Exporters write constants with six digits or more.
const FLOAT_TOLERANCE: f64 = 1e-5;

fn is_half(number: f64) -> bool {
    f64::from(half::f16::from_f32(number as f32).to_f32()) == number
}

/// The relative error allowed in a constant from a file. It is larger if the constant may have been rounded to float16.
pub fn tolerance(number: f64) -> f64 {
    if is_half(number) && (2.0 * number).fract() != 0.0 { 1e-3 } else { FLOAT_TOLERANCE }
}

/// A value taken apart into a number times some factors. A factor paired with `true` is a divisor.
pub struct Factorization {
    pub coefficient: f64,
    tolerance: f64,
    pub factors: Vec<(Id, bool)>,
}

const MAX_FACTORS: usize = 4;

impl Factorization {
    /// Takes `value` apart, and then each of its factors that has no other reader.
    pub fn of(graph: &Graph, value: Id) -> Self {
        let mut all = Self { coefficient: 1.0, tolerance: FLOAT_TOLERANCE, factors: Vec::new() };
        all.collect(graph, value, false, 0);
        all
    }

    fn collect(&mut self, graph: &Graph, value: Id, divides: bool, depth: usize) {
        if depth > 0 && (depth > 2 * MAX_FACTORS || !graph.is_fusable(value)) {
            return self.factors.push((value, divides));
        }
        match graph.producer::<Binary>(value) {
            Some((&operator @ (Binary::Mul | Binary::Div), [a, b, ..])) => {
                for (operand, other, divides) in [(a, b, divides), (b, a, divides != (operator == Binary::Div))] {
                    let Some(number) = number_beside(graph, operand, other) else {
                        self.collect(graph, operand, divides, depth + 1);
                        continue;
                    };
                    self.coefficient *= if divides { 1.0 / number } else { number };
                    self.tolerance = self.tolerance.max(tolerance(number));
                }
            }
            Some((Binary::Pow, [base, exponent, ..])) => match number_beside(graph, exponent, base) {
                Some(power @ (-1.0 | 2.0 | 3.0)) => {
                    self.factors.extend(std::iter::repeat_n((base, divides != (power < 0.0)), power.abs() as usize));
                }
                _ => self.factors.push((value, divides)),
            },
            _ => match graph.producer::<Unary>(value) {
                Some((Unary::Reciprocal, [x, ..])) => self.collect(graph, x, !divides, depth + 1),
                _ => self.factors.push((value, divides)),
            },
        }
    }
}

impl Pattern {
    /// The variables, if `value` is this expression and nothing else reads its inner values.
    pub fn find(&self, graph: &Graph, value: Id) -> Option<Bindings> {
        self.matches(graph, value, [Id::ABSENT; 4])
    }

    fn inner(&self, graph: &Graph, value: Id, bindings: Bindings) -> Option<Bindings> {
        let is_leaf = matches!(self, Self::Variable(_) | Self::Scalar(_) | Self::Number(_));
        if is_leaf || graph.is_fusable(value) { self.matches(graph, value, bindings) } else { None }
    }

    fn matches(&self, graph: &Graph, value: Id, mut bindings: Bindings) -> Option<Bindings> {
        match self {
            Self::Variable(index) | Self::Scalar(index) => {
                let is_free = bindings[*index] == Id::ABSENT || bindings[*index] == value;
                bindings[*index] = value;
                is_free.then_some(bindings)
            }
            Self::Number(wanted) => {
                graph.number(value).filter(|&number| is_close(number, *wanted, tolerance(number))).map(|_| bindings)
            }
            Self::Sum(terms) => either_order(graph, value, Binary::Add).find_map(|[a, b]| {
                let is_constant = matches!(terms[1], Self::Number(_) | Self::Scalar(_));
                if is_constant {
                    number_beside(graph, b, a)?;
                }
                terms[1].inner(graph, b, terms[0].inner(graph, a, bindings)?)
            }),
            Self::Product(coefficient, wanted) => {
                let mut found = Factorization::of(graph, value);
                let fits =
                    found.factors.len() == wanted.len() && is_close(found.coefficient, *coefficient, found.tolerance);
                if fits { match_factors(graph, wanted, &mut found.factors, bindings) } else { None }
            }
            Self::Node(test, patterns) => {
                let (_, inputs) = graph.operator(value).filter(|_| test(graph, value))?;
                let mut pairs = patterns.iter().zip(inputs);
                pairs.try_fold(bindings, |bindings, (pattern, &input)| pattern.inner(graph, input, bindings))
            }
        }
    }

    fn into_product(self) -> (f64, Vec<(Self, bool)>) {
        match self {
            Self::Product(coefficient, factors) => (coefficient, factors),
            Self::Number(number) => (number, Vec::new()),
            other => (1.0, vec![(other, false)]),
        }
    }
}

/// Tries each of the `found` factors for the first `wanted` one, and so on.
fn match_factors(
    graph: &Graph,
    wanted: &[(Pattern, bool)],
    found: &mut [(Id, bool)],
    bindings: Bindings,
) -> Option<Bindings> {
    let Some(((pattern, divides), rest)) = wanted.split_first() else {
        return Some(bindings);
    };
    (0..found.len()).find_map(|choice| {
        found.swap(0, choice);
        let first = pattern.inner(graph, found[0].0, bindings).filter(|_| found[0].1 == *divides);
        let all = first.and_then(|bindings| match_factors(graph, rest, &mut found[1..], bindings));
        found.swap(0, choice);
        all
    })
}

impl From<f64> for Pattern {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

/// A constant term is written second.
impl<T: Into<Self>> Add<T> for Pattern {
    type Output = Self;

    fn add(self, other: T) -> Self {
        Self::Sum(Box::new([self, other.into()]))
    }
}

fn product(a: Pattern, b: Pattern, divides: bool) -> Pattern {
    let ((coefficient, mut factors), (number, more)) = (a.into_product(), b.into_product());
    factors.extend(more.into_iter().map(|(factor, own)| (factor, own != divides)));
    Pattern::Product(if divides { coefficient / number } else { coefficient * number }, factors)
}

impl<T: Into<Self>> Mul<T> for Pattern {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        product(self, other.into(), false)
    }
}

impl<T: Into<Self>> Div<T> for Pattern {
    type Output = Self;

    fn div(self, other: T) -> Self {
        product(self, other.into(), true)
    }
}
