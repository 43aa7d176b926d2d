//! Fused element-wise operators, which write over an input that is not needed again.

use crate::error::{Result, ensure};
use crate::graph::{Info, Infos, Inputs, Operator, Outputs, Value};
use crate::ops::elementwise::chain::{Chain, MAX_INPUTS};
use crate::tensor::{DType, Tensor};
use smallvec::SmallVec;

pub struct Chained {
    /// The names of the operators, joined by `+`.
    pub name: String,
    pub chain: Chain,
}

impl Operator for Chained {
    fn name(&self) -> &str {
        &self.name
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let mut operands = SmallVec::<[&mut Tensor; MAX_INPUTS]>::new();
        let count = inputs.values.len();
        for value in inputs.values.iter_mut() {
            if let Value::Tensor(tensor) = value {
                operands.push(tensor);
            }
        }
        ensure!(operands.len() == count, Value, "every input must be a tensor");
        Ok(self.chain.run(&mut operands)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: Some(DType::F32), shape: inputs.broadcast(), ints: None };
        Some(())
    }
}
