//! Rotary position embedding that a graph spelt out.

use crate::error::{Result, ensure};
use crate::graph::{Dim, Info, Infos, Inputs, Operator, Outputs};
use crate::ops::rope::{self, Pairing};
use crate::tensor::{Tensor, broadcast_shapes, checked_numel};

/// `[x, cosines, sines]`, which broadcast to each other as they did in the products. Whole rows are rotated.
pub struct Rotate(pub Pairing);

impl Operator for Rotate {
    fn name(&self) -> &str {
        "RotaryEmbedding"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let all = [inputs.tensor(0)?, inputs.tensor(1)?, inputs.tensor(2)?];
        ensure!(all.iter().all(|x| x.dtype() == all[0].dtype()), Dtype, "all inputs must have one dtype");
        let [x, cosines, sines] = all.map(|x| &x.shape()[..x.rank().saturating_sub(1)]);
        let size = all[0].shape().last().copied().unwrap_or(0);
        let width = if self.0 == Pairing::HalvesWithOwnAngles { size } else { size / 2 };
        let fitted = |x: &Tensor, rows: &[usize], last: usize| {
            let shape = [rows, &[last]].concat();
            checked_numel(&shape)?;
            x.layout().broadcast_to(&shape).map(|layout| x.with_layout(layout))
        };
        let x = fitted(all[0], &broadcast_shapes(&broadcast_shapes(x, cosines)?, sines)?, size)?;
        Ok(rope::rotate(&x, &fitted(all[1], cosines, width)?, &fitted(all[2], sines, width)?, self.0)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: inputs[0].dtype, shape: inputs.broadcast(), ints: None };
        *outputs[0].shape.as_mut()?.last_mut()? = inputs[0].dim(-1).unwrap_or(Dim::UNKNOWN);
        Some(())
    }
}
