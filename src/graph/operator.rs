//! What a node does.

use super::{Dim, Info, Infos, Inputs, Outputs, Value};
use crate::error::Result;
use crate::tensor::{DType, Tensor};
use std::any::Any;
use std::rc::Rc;

pub trait Operator: Any {
    /// The name in profiles and errors.
    fn name(&self) -> &str;

    /// Operands come from a file or a user, so every dtype and shape must give a result or an error.
    fn run(&self, inputs: &mut Inputs) -> Result<Outputs>;

    /// Shape inference: fills in what can be known of the outputs, of which there is at least one. Returning `None` is
    /// no error; it lets `?` stop early.
    fn infer(&self, _inputs: &Infos, _outputs: &mut [Info]) -> Option<()> {
        None
    }

    /// Whether both give the same outputs for the same inputs. See [`same`].
    fn equals(&self, _other: &dyn Operator) -> bool {
        false
    }

    /// Whether it is run when the graph is built if all its inputs are constants, of which some may be large.
    fn folds(&self, _has_weights: bool) -> bool {
        true
    }

    /// Whether it usually takes next to no time, as it only changes layouts or reads sizes.
    fn is_light(&self) -> bool {
        false
    }

    /// A form of this operator that has taken in the inputs that are constants, as packed weights.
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
    /// Each matrix and its packed form, which other nodes then read too, so that the weights are held once.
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
    /// Functions of one name and version are the same.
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
