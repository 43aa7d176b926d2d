//! The [`Operator`] trait, which says what a node does, and [`Function`], which makes an operator of a closure.

use super::{Dim, Info, Infos, Inputs, Outputs, Value};
use crate::error::Result;
use crate::tensor::{DType, Tensor};
use std::any::Any;
use std::rc::Rc;

pub trait Operator: Any {
    /// The name in profiles and errors.
    fn name(&self) -> &str;

    /// Computes the outputs. Operands come from a file or a user, so any dtype and shape must give a result or an
    /// error, never a panic.
    fn run(&self, inputs: &mut Inputs) -> Result<Outputs>;

    /// Shape inference: fills in what can be known of the outputs, of which there is at least one. Returning `None` is
    /// no error; it lets `?` stop early.
    fn infer(&self, _inputs: &Infos, _outputs: &mut [Info]) -> Option<()> {
        None
    }

    /// Whether `other` gives the same outputs for the same inputs, so that duplicate nodes can be merged. See [`same`].
    fn equals(&self, _other: &dyn Operator) -> bool {
        false
    }

    /// Whether a node whose inputs are all constants may be run once, at load. `has_weights` says that some of them are
    /// large.
    fn folds(&self, _has_weights: bool) -> bool {
        true
    }

    /// Whether it usually takes next to no time, as it only changes layouts or reads sizes.
    fn is_light(&self) -> bool {
        false
    }

    /// A copy of this operator that holds its constant inputs as packed weights. `None` if there is nothing to pack.
    fn prepare(&self, _constants: &Constants) -> Result<Option<Prepared>> {
        Ok(None)
    }
}

impl dyn Operator {
    pub fn downcast<T: Operator>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// [`Operator::equals`] for an operator that can be compared.
pub fn same<T: Operator + PartialEq>(operator: &T, other: &dyn Operator) -> bool {
    other.downcast() == Some(operator)
}

/// For each input of a node, its value if that is a constant. One that is left out is the constant [`Value::Absent`].
pub struct Constants(pub(super) Vec<Option<Value>>);

impl Constants {
    pub fn tensor(&self, index: usize) -> Option<&Tensor> {
        self.0.get(index)?.as_ref()?.as_tensor()
    }

    /// Whether an input is computed in each run.
    pub fn varies(&self, index: usize) -> bool {
        matches!(self.0.get(index), Some(None))
    }
}

pub struct Prepared {
    pub operator: Rc<dyn Operator>,
    /// The inputs that it no longer reads. They are absent from then on, and freed unless another node reads them.
    pub consumed: Vec<usize>,
    /// Pairs of a matrix and its packed form. Other nodes that read the matrix are given the packed form too, so that
    /// it is held only once.
    pub repacked: Vec<[Tensor; 2]>,
}

/// How the first output of a [`Function`] follows from its inputs.
#[derive(Clone)]
pub enum Rule {
    Unknown,
    /// This dtype, in any shape.
    Dtype(DType),
    /// The first input's dtype, in any shape.
    SameDtype,
    /// The first input's dtype and rank.
    SameRank,
    /// The first input's dtype and shape.
    Same,
    /// The first input's dtype, in the shape that all inputs broadcast to.
    Broadcast,
    Custom(fn(&Infos, &mut [Info]) -> Option<()>),
    /// What the node's builder has found out about each output.
    Known(Vec<Info>),
}

pub type FunctionBody = Box<dyn Fn(&mut Inputs) -> Result<Outputs>>;

/// An operator that no pass needs to recognize.
pub struct Function {
    name: Rc<str>,
    rule: Rule,
    body: FunctionBody,
    is_random: bool,
    /// Set if the function has no settings. It then equals any other of the same name and version.
    version: Option<i64>,
}

impl Function {
    #[inline(never)]
    pub fn new(name: &str, rule: Rule, body: FunctionBody) -> Self {
        Self { name: name.into(), rule, body, is_random: false, version: None }
    }

    /// Marks it as giving other results in every run.
    pub fn random(self) -> Self {
        Self { is_random: true, ..self }
    }

    /// Marks it as having no settings, so that it equals every function of this name and version.
    pub fn without_settings(self, version: i64) -> Self {
        Self { version: Some(version), ..self }
    }
}

impl Operator for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        (self.body)(inputs)
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        let (dtype, shape) = match self.rule {
            Rule::Unknown => (None, None),
            Rule::Dtype(dtype) => (Some(dtype), None),
            Rule::SameDtype => (inputs[0].dtype, None),
            Rule::SameRank => (inputs[0].dtype, inputs[0].rank().map(|rank| vec![Dim::UNKNOWN; rank])),
            Rule::Same => (inputs[0].dtype, inputs[0].shape.clone()),
            Rule::Broadcast => (inputs[0].dtype, inputs.broadcast()),
            Rule::Custom(infer) => return infer(inputs, outputs),
            Rule::Known(ref known) => {
                outputs.iter_mut().zip(known).for_each(|(output, known)| *output = known.clone());
                return Some(());
            }
        };
        outputs[0] = Info { dtype, shape, ints: None };
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        let is_twin = |other: &Self| (&self.name, self.version) == (&other.name, other.version);
        self.version.is_some() && !self.is_random && other.downcast().is_some_and(is_twin)
    }

    fn folds(&self, _: bool) -> bool {
        !self.is_random
    }
}
