//! In a model with quantized weights, `dequantize(quantize(x))` marks where 8-bit kernels would pass on their results.
//! These kernels pass on floats, so the rounding is dropped. Its clamp stays, because quantizers fold ReLUs into it.

use crate::error::Result;
use crate::graph::ir::BlockId;
use crate::graph::operators::{Activate, Dequantize, Quantize};
use crate::graph::{Graph, Id};
use crate::nn::Activation;
use crate::tensor::DType;

pub fn fuse(graph: &mut Graph) -> Result<()> {
    let is_weight =
        |value: Id| graph.producer::<Dequantize>(value).is_some_and(|(_, [codes, ..])| graph.is_weight(codes));
    let may_be_codes = |&result: &Id| graph.info(result).dtype.is_none_or(|dtype| dtype.is_int() && dtype.width() < 8);
    // Without quantized weights the rounding may be what the graph is for, and integer results must stay exact.
    if !(0..graph.values.len()).map(Id).any(is_weight) || graph.blocks[BlockId::ROOT.0].results.iter().any(may_be_codes)
    {
        return Ok(());
    }
    graph.rewrite(&mut |graph, value| Ok(clamp(graph, value).map(|(clamp, x)| graph.add(Activate(clamp), &[x]))))
}

fn clamp(graph: &Graph, value: Id) -> Option<(Activation, Id)> {
    let parameters = |scale: Id, zero_point: Id| {
        Some((graph.number(scale)?, if zero_point == Id::ABSENT { 0.0 } else { graph.number(zero_point)? }))
    };
    let (_, [codes, later_scale, later_zero_point, ..]) = graph.producer::<Dequantize>(value)?;
    let (quantize, [x, scale, zero_point, ..]) = graph.producer::<Quantize>(codes)?;
    let (scale, zero_point) =
        parameters(scale, zero_point).filter(|&own| Some(own) == parameters(later_scale, later_zero_point))?;
    let [min, max] =
        [quantize.least_code, quantize.greatest_code].map(|code| (code - zero_point) as f32 * scale as f32);
    (scale > 0.0 && graph.info(x).dtype == Some(DType::F32)).then_some((Activation::Clamp { min, max }, x))
}
