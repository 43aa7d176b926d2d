//! Float operators that onnxruntime's optimizer has fused. They are taken apart here, and the graph's own passes fuse
//! them again.

use super::activations::plus;
use super::convolution::convolution;
use super::rules::sizes_of;
use super::{Node, OperatorTable};
use crate::error::{Result, ensure, fail};
use crate::graph::operators::{Activate, Binary, Gather, Norm};
use crate::graph::{Id, Info, Rule};
use crate::nn::Activation;
use crate::ops::create::counting;
use crate::ops::elementwise::{Comparison, compare};
use crate::ops::reduce::{self, ReduceDims};
use crate::tensor::{DType, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("com.microsoft.EmbedLayerNormalization", embed_layer_norm),
    ("com.microsoft.FusedConv", fused_conv),
    ("com.microsoft.FusedGemm", fused_gemm),
];

fn fused_conv(node: &mut Node) -> Result<Vec<Id>> {
    let (operator, [x, weight, bias, residual]) = (convolution(node)?, node.first_inputs(2)?);
    let convolved = node.add(operator, &[x, weight, bias]);
    let sum = plus(node, convolved, residual);
    let activation = match (node.string("activation")?, node.floats("activation_params")?.unwrap_or_default()) {
        (None, _) => return Ok(vec![sum]),
        (Some("Relu"), _) => Activation::Relu,
        (Some("Sigmoid"), _) => Activation::Sigmoid,
        (Some("Tanh"), _) => Activation::Tanh,
        (Some("HardSwish"), _) => Activation::HardSwish,
        (Some("LeakyRelu"), &[slope]) => Activation::LeakyRelu(slope),
        (Some("Clip"), &[min, max]) if min <= max => Activation::Clamp { min, max },
        (Some("HardSigmoid"), &[alpha, beta]) => Activation::HardSigmoid { alpha, beta },
        (Some(name), parameters) => {
            fail!(Format, "the activation {name} with {} parameters is not supported", parameters.len())
        }
    };
    node.emit(Activate(activation), &[sum])
}

fn fused_gemm(node: &mut Node) -> Result<Vec<Id>> {
    let inputs = node.first_inputs::<3>(2)?;
    let product = node.lower_as("Gemm", &inputs)?;
    let Some(name) = node.string("activation")? else {
        return Ok(product);
    };
    let known = "Elu HardSigmoid LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu";
    ensure!(known.split(' ').any(|own| own == name), Format, "the activation {name} is not supported");
    node.attribute_prefix = "activation_";
    node.lower_as(name, &product)
}

/// `[ids, segments?, word table, position table, segment table?, weight, bias, mask?, positions?]`: the norm of the sum
/// of the embeddings, the tokens that the mask keeps of each text, and that sum.
fn embed_layer_norm(node: &mut Node) -> Result<Vec<Id>> {
    let [ids, segments, word_table, position_table, segment_table, weight, bias, mask, mut positions] =
        node.first_inputs(7)?;
    // It only tells whether the second output exists.
    node.allow(&["mask_index_type"]);
    if positions == Id::ABSENT {
        let info = Info::new(Some(DType::I64), node.info(ids).dim(1).map(|length| vec![length]));
        positions = node.apply(&[ids], Rule::Known(vec![info]), |inputs| {
            Ok(counting(sizes_of::<2>("the ids", inputs.tensor(0)?)?[1], 0)?.into())
        });
    }
    let [words, places] =
        [[word_table, ids], [position_table, positions]].map(|pair| node.add(Gather { axis: 0 }, &pair));
    let mut sum = node.add(Binary::Add, &[words, places]);
    if segments != Id::ABSENT || segment_table != Id::ABSENT {
        let rows = node.add(Gather { axis: 0 }, &[segment_table, segments]);
        sum = node.add(Binary::Add, &[sum, rows]);
    }
    let lengths = node.apply(&[ids, mask], Rule::Known(vec![Info::ranked(Some(DType::I32), Some(1))]), |inputs| {
        let [batch, _] = sizes_of("the ids and the mask", inputs.optional(1)?.unwrap_or(inputs.tensor(0)?))?;
        let Some(mask) = inputs.optional(1)? else {
            return Ok(Tensor::zeros(DType::I32, &[batch])?.into());
        };
        Ok(reduce::sum(
            &compare(mask, &1.0.into(), Comparison::Eq)?,
            ReduceDims::new(mask, &[1], false)?,
            Some(DType::I32),
        )?
        .into())
    });
    let norm = Norm { axis: -1, centered: true, eps: node.float("epsilon", 1e-12)?.into() };
    [0, 2].into_iter().for_each(|output| node.set_element(output, node.element(2)));
    Ok(vec![node.add(norm, &[sum, weight, bias]), lengths, sum])
}
