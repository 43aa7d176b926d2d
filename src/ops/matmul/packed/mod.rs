//! Products of float activations and quantized weights, mostly by integer dot products.
//!
//! The weight is [`QuantPanels`](crate::quant::panels::QuantPanels). Each row of activations is cut into *spans*, and
//! each span is rounded to 8 bits under a scale of its own, unless the weight's codes are 8-bit floats. `plan` chooses
//! the kernels: `one_row` for few rows, and `many_rows` otherwise. All do the same arithmetic in the same order, so a
//! row's result depends on neither the other rows nor the threads.

mod activations;
mod dots;
mod many_rows;
mod one_row;
mod outliers;
mod plan;
mod product;
mod rounding;
mod spans;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;

pub use product::stored_rows;

use super::LinearTarget;
use crate::error::Result;
use crate::parallel;
use crate::quant::panels::form::ROWS;
use crate::tensor::Scratch;
use activations::Activations;
use product::PackedProduct;
use smallvec::SmallVec;

/// The rows of activations that share one unpacking of the weight. They fit the L2 cache.
const BATCH: usize = 128;

/// Computes every target with one rounding of `x` and one job for the threads.
///
/// Returns `false` and writes nothing unless every weight is whole rows of panels, one rounding suits them all, and the
/// activations are finite.
#[inline(never)]
pub fn multiply(x: &[f32], targets: &mut [LinearTarget]) -> Result<bool> {
    let mut products = SmallVec::<[PackedProduct; 3]>::new();
    for target in targets {
        let Some(product) = PackedProduct::new(x, target) else {
            return Ok(false);
        };
        products.push(product);
    }
    let mut roundings = products.iter().map(|product| &product.plan.rounding);
    let Some(rounding) = roundings.next().and_then(|&first| roundings.try_fold(first, |all, own| all.shared_with(own)))
    else {
        return Ok(false);
    };
    let (mut stack, mut heap) = (Scratch::uninit(), None);
    let Some(activations) = Activations::round(x, &rounding, &mut stack, &mut heap)? else {
        return Ok(false);
    };

    let rows = x.len() / rounding.depth;
    let (batches, panels) = (rows.div_ceil(BATCH), products.iter().map(|product| product.wanted.len()).sum::<usize>());
    let (batch_rows, products) = (rows.div_ceil(batches).next_multiple_of(2), products.as_slice());
    // Sixteen products take about as long as one cheap operation on four floats.
    let cost = (ROWS / 4 * rounding.depth).saturating_mul(rows.min(BATCH) + 1);
    parallel::ranges(batches * panels, cost, &move |tiles| {
        let mut tile = tiles.start;
        while tile < tiles.end {
            let (first_row, mut index, mut product) = (tile / panels * batch_rows, tile % panels, products);
            while index >= product[0].wanted.len() {
                (index, product) = (index - product[0].wanted.len(), &product[1..]);
            }
            let (product, batch) = (&product[0], first_row.min(rows)..rows.min(first_row + batch_rows));
            let first = product.wanted.start + index;
            let own = first..product.wanted.end.min(first + tiles.end - tile);
            tile += own.len();
            // SAFETY: the rounding suits every product, and each tile is some other rows or another panel.
            #[expect(unsafe_code)]
            unsafe {
                product.run(&activations, batch, own)
            };
        }
    });
    Ok(true)
}
