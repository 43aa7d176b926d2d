//! Linear quantization, and the products of such codes.

use super::rules::retyped;
use super::{Node, OperatorTable};
use crate::error::{Result, fail};
use crate::formats::onnx::ElementType;
use crate::graph::operators::{Binary, Dequantize, DynamicQuantize, Granularity, IntegerMatMul, Quantize};
use crate::graph::{Id, Rule};
use crate::tensor::{DType, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("DequantizeLinear", dequantize),
    ("DynamicQuantizeLinear", dynamic_quantize),
    ("MatMulInteger", matmul_integer),
    ("QuantizeLinear", quantize),
    ("com.microsoft.DequantizeLinear", dequantize),
    ("com.microsoft.QuantizeLinear", quantize),
];

fn granularity(node: &mut Node) -> Result<Granularity> {
    Ok(Granularity { axis: node.axis(1)?, block: node.size("block_size", Some(0))? })
}

/// Rounding to the codes of an integer type.
pub fn quantizer(element: ElementType, granularity: Granularity) -> Result<Quantize> {
    let Some(dtype) = element.dtype().filter(|dtype| dtype.is_int() && dtype.width() <= 2) else {
        fail!(Format, "quantization to {} is not supported", element.name());
    };
    let count = f64::from(1u32 << element.bits());
    let least = if dtype.is_signed_int() { -count / 2.0 } else { 0.0 };
    Ok(Quantize { granularity, dtype, least_code: least, greatest_code: least + count - 1.0 })
}

fn quantize(node: &mut Node) -> Result<Vec<Id>> {
    let (granularity, inputs) = (granularity(node)?, [node.input(0)?, node.input(1)?, node.optional(2)]);
    // `saturate` only concerns the 8-bit floats, and the division is never less precise than `precision` asks.
    node.allow(&["saturate", "precision"]);
    let element = match node.element_attribute("output_dtype")?.or(node.element(2)) {
        Some(element) => element,
        None if node.has_input(2) => fail!(Format, "the type of the zero point must be known before a run"),
        None => ElementType::Plain(DType::U8),
    };
    node.set_element(0, Some(element));
    if element.dtype() != Some(DType::F32) || element.bits() > 8 {
        return node.emit(quantizer(element, granularity)?, &inputs);
    }
    let unrounded = node.apply(&inputs, Rule::Known(vec![retyped(node, DType::F32)]), move |inputs| {
        let x = inputs.tensor(0)?.cast(DType::F32)?;
        let spread = |parameter: &Tensor| granularity.spread(&parameter.cast(DType::F32)?, x.shape());
        let quotients = Binary::Div.apply(&x, &spread(inputs.tensor(1)?)?)?;
        // Adding a zero point of 0 would lose the sign of -0, and 8-bit floats can have no other.
        Ok(match inputs.optional(2)?.filter(|_| element.bits() < 8) {
            Some(zero_point) => Binary::Add.apply(&quotients, &spread(zero_point)?)?,
            None => quotients,
        }
        .into())
    });
    Ok(vec![super::narrow::rounded(node, unrounded, element)?])
}

fn dequantize(node: &mut Node) -> Result<Vec<Id>> {
    let (granularity, inputs) = (granularity(node)?, [node.input(0)?, node.input(1)?, node.optional(2)]);
    let bits = node.element(0).map_or(8, |element| element.bits().min(8) as u32);
    // It is float32 or a half, which the graph holds as float32.
    let element = node.element_attribute("output_dtype")?.or(node.element(1));
    node.set_element(0, element);
    node.emit(Dequantize { granularity, bits, packs: false }, &inputs)
}

fn dynamic_quantize(node: &mut Node) -> Result<Vec<Id>> {
    let x = node.input(0)?;
    Ok(node.graph().add_node(std::rc::Rc::new(DynamicQuantize), &[x], 3))
}

fn matmul_integer(node: &mut Node) -> Result<Vec<Id>> {
    let inputs = [node.input(0)?, node.input(1)?, node.optional(2), node.optional(3)];
    node.emit(IntegerMatMul, &inputs)
}
