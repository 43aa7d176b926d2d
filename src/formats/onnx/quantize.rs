//! The `quantize` option: packs the float matrices that a graph uses only as the weights of products and embeddings.

use super::{Attribute, ElementType, GraphProto, NodeProto, push};
use crate::error::Result;
use crate::formats::data::in_tensor;
use crate::quant::{self, Format, ScaleDtype, Scheme};
use crate::tensor::{DType, Tensor};
use std::collections::BinaryHeap;

/// A product with fewer inputs or outputs gains little, and may be a filter bank or a head that must stay exact.
const LEAST_SIDE: usize = 64;
/// A smaller table for Gather may hold positions or angles, rather than a vocabulary.
const LEAST_TABLE: [usize; 2] = [4096, 256];

/// How a node reads a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// A weight of shape `[inputs, outputs]`.
    Columns,
    /// A weight of shape `[outputs, inputs]`.
    Rows,
    Table,
    Other,
}

pub struct Quantizer {
    format: &'static Format,
    /// Every use of every name, sorted.
    uses: Vec<(String, Use)>,
}

impl Quantizer {
    pub fn new(format: &'static Format, graph: &GraphProto) -> Result<Self> {
        let mut quantizer = Self { format, uses: Vec::new() };
        // The first pass finds how the output of a Transpose is used, and the second, from that, how its input is.
        for _ in 0..2 {
            let mut uses = Vec::new();
            quantizer.list_uses(graph, &mut uses)?;
            quantizer.uses = BinaryHeap::from(uses).into_sorted_vec();
        }
        Ok(quantizer)
    }

    fn list_uses(&self, graph: &GraphProto, uses: &mut Vec<(String, Use)>) -> Result<()> {
        for output in &graph.outputs {
            push(uses, (output.name.clone(), Use::Other))?;
        }
        for node in &graph.nodes {
            for (position, name) in node.inputs.iter().enumerate() {
                push(uses, (name.clone(), self.use_by(node, position)))?;
            }
            for (_, attribute) in &node.attributes {
                if let Attribute::Graph(body) = attribute {
                    self.list_uses(body, uses)?;
                }
            }
        }
        Ok(())
    }

    fn use_by(&self, node: &NodeProto, position: usize) -> Use {
        let is_set =
            |key: &str| node.attributes.iter().any(|(name, value)| name == key && !matches!(value, Attribute::Int(0)));
        match (node.op_type.as_str(), position) {
            _ if !node.domain.is_empty() => Use::Other,
            ("Gemm", 1) if is_set("transB") => Use::Rows,
            ("Gemm" | "MatMul", 1) => Use::Columns,
            ("Gather", 0) if !is_set("axis") => Use::Table,
            ("Transpose", 0) => match node.outputs.first().and_then(|output| self.range_of_uses(output)) {
                Some((Use::Columns, Use::Columns)) => Use::Rows,
                _ => Use::Other,
            },
            _ => Use::Other,
        }
    }

    /// The least and the greatest use of a name.
    fn range_of_uses(&self, name: &str) -> Option<(Use, Use)> {
        let from = &self.uses[self.uses.partition_point(|(other, _)| other.as_str() < name)..];
        let own = &from[..from.partition_point(|(other, _)| other == name)];
        Some((own.first()?.1, own.last()?.1))
    }

    /// Quantizes the constant `name` if it is such a weight. Blocks run along a product's inputs.
    pub fn apply(&self, name: &str, element: ElementType, tensor: &mut Tensor) -> Result<()> {
        let is_float = matches!(element, ElementType::Plain(DType::F32 | DType::F16 | DType::BF16));
        let (&[rows, columns], true) = (tensor.shape(), is_float && tensor.encoded().is_none()) else {
            return Ok(());
        };
        // A vocabulary's table gets at least 8 bits, as fewer would lose too much accuracy.
        let wide = Format::named("q8s").filter(|_| self.format.bits < 8).unwrap_or(self.format);
        let (format, is_transposed, least) = match self.range_of_uses(name) {
            Some((Use::Columns, Use::Columns)) => (self.format, true, [LEAST_SIDE; 2]),
            Some((Use::Rows, Use::Rows)) => (self.format, false, [LEAST_SIDE; 2]),
            Some((Use::Rows | Use::Table, Use::Table)) => (wide, false, LEAST_TABLE),
            _ => return Ok(()),
        };
        let mut scheme = Scheme::new(format);
        if format.bits < 8 {
            scheme.scale_dtype = ScaleDtype::F16;
        }
        let inputs = if is_transposed { rows } else { columns };
        if rows < least[0] || columns < least[1] || !inputs.is_multiple_of(scheme.extents(1)[0]) {
            return Ok(());
        }
        let oriented = |matrix: &Tensor| matrix.with_layout(matrix.layout().transposed(0, usize::from(is_transposed)));
        let packed = quant::quantize(&oriented(tensor), scheme).map_err(|cause| in_tensor(name, &cause))?;
        *tensor = oriented(&packed);
        Ok(())
    }
}
