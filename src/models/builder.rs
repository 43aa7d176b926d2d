//! Adds a model's layers to a graph, with the weights that their names lead to.
//!
//! Values are float32 `[tokens, width]`. Builders write plain operators, and the graph's passes fuse them.

use crate::error::{List, Result, ensure, error};
use crate::graph::operators::{LinearOperator, Norm};
use crate::graph::{Compilation, Dim, Function, Graph, Id, Info, Inputs, Outputs, Program, Rule};
use crate::ops::index;
use crate::tensor::{DType, Tensor};
use std::rc::Rc;

/// Looks up a stored tensor by name. The caller records the names, so that it can refuse weights that nothing asked
/// for.
pub type Find<'a> = &'a dyn Fn(&str) -> Result<Option<Tensor>>;

pub struct Builder<'a> {
    pub graph: Graph,
    /// Put before every name, such as `"model.layers.3."`.
    pub prefix: String,
    find: Find<'a>,
}

impl<'a> Builder<'a> {
    pub fn new(find: Find<'a>) -> Self {
        Self { graph: Graph::default(), prefix: String::new(), find }
    }

    /// The next input of the program.
    #[inline(never)]
    pub fn input(&mut self, dtype: DType, rank: usize) -> Id {
        self.graph.parameter(Info::ranked(Some(dtype), Some(rank)))
    }

    /// Whether `name.weight` is stored.
    #[inline(never)]
    pub fn has(&self, name: &str) -> Result<bool> {
        Ok((self.find)(&format!("{}{name}.weight", self.prefix))?.is_some())
    }

    /// `name.part`, if it is stored.
    #[inline(never)]
    pub fn optional(&self, name: &str, part: &str, shape: &[usize]) -> Result<Option<Tensor>> {
        let name = format!("{}{name}.{part}", self.prefix);
        let found = (self.find)(&name)?;
        if let Some(tensor) = &found {
            ensure!(
                tensor.shape() == shape && tensor.dtype().is_float(),
                Format,
                "{name} is {} {}, but the model's settings call for floats of shape {}",
                tensor.dtype_name(),
                List(tensor.shape()),
                List(shape)
            );
        }
        Ok(found)
    }

    /// `name.weight`, as it is stored.
    #[inline(never)]
    pub fn weight(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let found = self.optional(name, "weight", shape)?;
        found.ok_or_else(|| error!(Format, "the weights lack {}{name}.weight", self.prefix))
    }

    /// `name.bias` as float32, or [`Id::ABSENT`].
    #[inline(never)]
    fn bias(&mut self, name: &str, len: usize) -> Result<Id> {
        let found = self.optional(name, "bias", &[len])?;
        found.map_or(Ok(Id::ABSENT), |bias| Ok(self.graph.constant(bias.dense_as(DType::F32)?)))
    }

    /// The size of the last dim.
    #[inline(never)]
    pub fn width(&self, x: Id) -> usize {
        self.graph.info(x).dim(-1).and_then(Dim::fixed).unwrap_or(0) as usize
    }

    /// The rows of the table `name.weight` that a list of `ids` picks.
    #[inline(never)]
    pub fn embedding(&mut self, name: &str, shape: [usize; 2], ids: Id) -> Result<Id> {
        let table = self.weight(name, &shape)?;
        let look_up =
            move |inputs: &mut Inputs| Ok(index::embedding(&table, inputs.tensor(0)?)?.dense_as(DType::F32)?.into());
        Ok(self.function("Embedding", &[ids], shape[1], Box::new(look_up)))
    }

    /// A linear layer, with `name.bias` if that is stored.
    #[inline(never)]
    pub fn linear(&mut self, name: &str, x: Id, outputs: usize) -> Result<Id> {
        let weight = self.weight(name, &[outputs, self.width(x)])?;
        let inputs = [x, self.graph.constant(weight), self.bias(name, outputs)?];
        self.graph.node_name = format!("{}{name}", self.prefix).into();
        Ok(self.graph.add(LinearOperator::default(), &inputs))
    }

    /// A layer norm if it is `centered`, and else an RMS norm. With `name.bias`, if that is stored.
    #[inline(never)]
    pub fn norm(&mut self, name: &str, x: Id, centered: bool, eps: f64) -> Result<Id> {
        let width = self.width(x);
        let weight = self.weight(name, &[width])?.dense_as(DType::F32)?;
        let inputs = [x, self.graph.constant(weight), self.bias(name, width)?];
        Ok(self.graph.add(Norm { axis: -1, centered, eps }, &inputs))
    }

    /// An operator of the model's own, which gives a row of `width` for each row of its first input.
    #[inline(never)]
    pub fn function(&mut self, name: &str, inputs: &[Id], width: usize, body: Body) -> Id {
        let rows = self.graph.info(inputs[0]).dim(0).unwrap_or(Dim::UNKNOWN);
        let info = Info::new(Some(DType::F32), Some(vec![rows, Dim::Fixed(width as i64)]));
        self.graph.add(Function::new(name, Rule::Known(vec![info]), body), inputs)
    }

    /// Fuses the layers and packs their weights. That is quick where the matrices are already in their packed order.
    #[inline(never)]
    pub fn finish(self, outputs: &[Id]) -> Result<Rc<Program>> {
        let program = Compilation::new(self.graph, outputs, true).advance(&mut || false)?;
        program.map(Rc::new).ok_or_else(|| error!(Internal, "the graph was left unfinished"))
    }
}

pub type Body = Box<dyn Fn(&mut Inputs) -> Result<Outputs>>;
