//! Operators whose results are views of a key/value cache.

use super::Concat;
use crate::error::Result;
use crate::graph::{Info, Infos, Inputs, Operator, Outputs};
use crate::nn::KvCache;
use crate::ops::view;

/// `[past, new]`, of one dtype: a [`Concat`] that leaves space for the next.
pub struct Append {
    pub axis: isize,
}

impl Operator for Append {
    fn name(&self) -> &str {
        "Append"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let past = inputs.tensor(0)?;
        Ok(KvCache::append(past, inputs.tensor(1)?, view::existing_dim(self.axis, past.rank())?)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        Concat { axis: self.axis }.infer(inputs, outputs)
    }
}

/// Turns a `[batch, heads, length, size]` tensor into a cache, which a later run can append to or attend over in place.
pub struct Hold;

impl Operator for Hold {
    fn name(&self) -> &str {
        "Hold"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        Ok(KvCache::hold(inputs.tensor(0)?, 2)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = inputs[0].outline();
        Some(())
    }
}
