//! Replaces `cast(integer_product(quantize(x), codes)) * (scale of x * scale of the codes)` by a float product with a
//! packed weight. The file would round all of `x` under one scale. The packed kernels use a scale for each short span
//! of `x`, which is closer to the float model.

use super::pattern::{either_order, operands};
use crate::error::Result;
use crate::graph::operators::*;
use crate::graph::{Graph, Id};
use crate::tensor::DType;

pub fn fuse(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        let mut candidates = either_order(graph, value, Binary::Mul);
        Ok(candidates.find_map(|[floats, scales]| {
            let (Cast(DType::F32), [sum, ..]) = graph.fusable(floats)? else {
                return None;
            };
            let mut biased = either_order(graph, sum, Binary::Add).filter(|_| graph.is_fusable(sum));
            let with_bias =
                |[integers, codes]: [Id; 2]| Some((integers, Some(unquantized_bias(graph, codes, scales)?)));
            let (integers, bias) = biased.find_map(with_bias).unwrap_or((sum, None));
            let product =
                either_order(graph, scales, Binary::Mul).find_map(|scales| in_floats(graph, integers, scales))?;
            let Some([bias, shape]) = bias else {
                return Some(product);
            };
            let bias = graph.add(Reshape { copies_zeros: true }, &[bias, shape]);
            Some(graph.add(Binary::Add, &[product, bias]))
        }))
    })
}

/// Older quantizers add a convolution's bias to the integers, as `reshape(cast(floor(bias / scales)), shape)`.
/// Gives the bias and the shape.
fn unquantized_bias(graph: &Graph, codes: Id, scales: Id) -> Option<[Id; 2]> {
    let (Reshape { copies_zeros: true }, [flat, shape, ..]) = graph.producer(codes)? else {
        return None;
    };
    let (Cast(DType::I32), [whole, ..]) = graph.producer(flat)? else {
        return None;
    };
    let (_, &[quotient]) = graph.operator(whole).filter(|(operator, _)| operator.name() == "Floor")? else {
        return None;
    };
    let [bias, divisor] = operands(graph, quotient, Binary::Div)?;
    (divisor == scales && graph.info(bias).shape == graph.info(flat).shape).then_some([bias, shape])
}

/// The floats that were quantized to these codes with this scale and zero point.
fn unquantized(graph: &Graph, quantized: [Id; 3]) -> Option<Id> {
    let (DynamicQuantize, [x, ..]) = graph.producer(quantized[0])?;
    (graph.siblings(quantized[0]) == quantized && graph.info(x).dtype == Some(DType::F32)).then_some(x)
}

fn in_floats(graph: &mut Graph, integers: Id, [x_scale, scale]: [Id; 2]) -> Option<Id> {
    let (_, &[x_codes, codes, x_zero_point, zero_point]) =
        graph.operator(integers).filter(|_| graph.is_fusable(integers))?
    else {
        return None;
    };
    let x = unquantized(graph, [x_codes, x_scale, x_zero_point])?;
    let convolution = graph.producer::<IntegerConvolution>(integers).map(|(integer, _)| integer.0.clone());
    if convolution.is_none() {
        graph.producer::<IntegerMatMul>(integers)?;
    }
    let weight = unquantized(graph, [codes, scale, zero_point]).or_else(|| {
        // One scale for each output is a list that broadcasts along the last dim, which only suits a matrix product.
        let (rank, scales) = (graph.info(codes).rank().filter(|&rank| rank >= 2)?, graph.tensor(scale)?);
        let is_list = scales.rank() <= 1 && graph.info(zero_point).rank().is_none_or(|rank| rank <= 1);
        let axis = if convolution.is_some() { 0 } else { rank as isize - 1 };
        let dequantize = Dequantize { granularity: Granularity { axis, block: 0 }, bits: 8, packs: false };
        (is_list && (convolution.is_none() || scales.numel() == 1))
            .then(|| graph.add(dequantize, &[codes, scale, zero_point]))
    })?;
    Some(match convolution {
        Some(convolution) => graph.add(convolution, &[x, weight]),
        None => graph.add(MatMul, &[x, weight]),
    })
}
