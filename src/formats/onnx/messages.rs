//! The schema: the messages of onnx.proto that decide what a model computes, and the numbers of their fields.

use super::tensors::{SparseProto, TensorProto};
use super::wire::{Field, damaged};
use super::{
    Attribute, Constant, Dimension, ElementType, FunctionProto, GraphProto, Model, NodeProto, ValueInfo, ValueType,
    push,
};
use crate::error::{Result, ensure};
use crate::tensor::MAX_RANK;

/// A message that is being read.
pub enum Message {
    Model(Model),
    Opset(String, i64),
    Function(FunctionProto),
    Graph(GraphProto),
    Node(NodeProto),
    Attribute(AttributeProto),
    Tensor(TensorProto),
    Sparse(SparseProto),
    /// A tensor or a sparse tensor that has ended, and its name.
    Constant(String, Constant),
    /// A key and a value.
    Entry(String, String),
    ValueInfo(ValueInfo),
    Type(ValueType),
    TensorType(i64, Option<Vec<Dimension>>),
    /// The type of a sequence's or an optional's elements.
    Container(ValueType),
    Shape(Vec<Dimension>),
    Dimension(Dimension),
}

impl Message {
    /// The empty message for field `number`, if that is one.
    pub fn child(&self, number: u32) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model(_), 7) | (Self::Attribute(_), 6) => Self::Graph(GraphProto::default()),
            (Self::Model(_), 8) | (Self::Function(_), 9) => Self::Opset(String::new(), 0),
            (Self::Model(_), 25) => Self::Function(FunctionProto::default()),
            (Self::Graph(_), 1) | (Self::Function(_), 7) => Self::Node(NodeProto::default()),
            (Self::Node(_), 5) | (Self::Function(_), 11) => Self::Attribute(AttributeProto::default()),
            (Self::Graph(_) | Self::Attribute(_), 5) | (Self::Sparse(_), 1 | 2) => Self::Tensor(TensorProto::default()),
            (Self::Graph(_), 15) | (Self::Attribute(_), 22) => Self::Sparse(SparseProto::default()),
            (Self::Tensor(_), 13) => Self::Entry(String::new(), String::new()),
            (Self::Graph(_), 11 | 12) => Self::ValueInfo(ValueInfo::default()),
            (Self::ValueInfo(_), 2) | (Self::Attribute(_), 14) | (Self::Container(_), 1) => {
                Self::Type(ValueType::Unknown)
            }
            (Self::Type(_), 1) => Self::TensorType(0, None),
            (Self::Type(_), 4 | 9) => Self::Container(ValueType::Unknown),
            (Self::TensorType(..), 2) => Self::Shape(Vec::new()),
            (Self::Shape(_), 1) => Self::Dimension(Dimension::Unknown),
            _ => return None,
        })
    }

    /// Whether [`set`](Self::set) wants this field. Comments, metadata and inferred shapes are passed over.
    pub fn reads(&self, number: u32) -> bool {
        match self {
            Self::Opset(..) | Self::Entry(..) | Self::Dimension(_) => matches!(number, 1 | 2),
            Self::Function(_) => matches!(number, 1 | 4..=6 | 10 | 13),
            Self::Node(_) => matches!(number, 1..=4 | 7 | 8),
            Self::Attribute(_) => matches!(number, 1..=4 | 7..=9 | 20 | 21),
            Self::Tensor(_) => matches!(number, 1..=5 | 7..=11 | 14),
            Self::Sparse(_) => number == 3,
            Self::ValueInfo(_) | Self::TensorType(..) => number == 1,
            Self::Type(_) => matches!(number, 5 | 7 | 8),
            _ => false,
        }
    }

    pub fn set(&mut self, field: Field) -> Result<()> {
        match (self, field.number) {
            (Self::Opset(domain, _), 1)
            | (Self::Function(FunctionProto { domain, .. }), 10)
            | (Self::Node(NodeProto { domain, .. }), 7) => {
                *domain = field.text()?;
                if domain == "ai.onnx" {
                    domain.clear();
                }
            }
            (Self::Function(FunctionProto { name: text, .. }), 1)
            | (Self::Function(FunctionProto { overload: text, .. }), 13)
            | (Self::Node(NodeProto { name: text, .. }), 3)
            | (Self::Node(NodeProto { op_type: text, .. }), 4)
            | (Self::Node(NodeProto { overload: text, .. }), 8)
            | (Self::ValueInfo(ValueInfo { name: text, .. }), 1)
            | (Self::Entry(text, _), 1)
            | (Self::Entry(_, text), 2) => *text = field.text()?,
            (Self::Function(FunctionProto { inputs: names, .. }), 4)
            | (Self::Function(FunctionProto { outputs: names, .. }), 5)
            | (Self::Function(FunctionProto { attribute_names: names, .. }), 6)
            | (Self::Node(NodeProto { inputs: names, .. }), 1)
            | (Self::Node(NodeProto { outputs: names, .. }), 2) => push(names, field.text()?)?,
            (Self::Opset(_, integer), 2) | (Self::TensorType(integer, _), 1) => *integer = field.integer()?,
            (Self::Attribute(attribute), _) => attribute.set(&field)?,
            (Self::Tensor(tensor), _) => tensor.set(field)?,
            (Self::Sparse(sparse), 3) => field.append_integers(&mut sparse.dims)?,
            (Self::Type(value_type), 5) => *value_type = ValueType::Unsupported("map"),
            (Self::Type(value_type), 7) => *value_type = ValueType::Unsupported("opaque"),
            (Self::Type(value_type), 8) => *value_type = ValueType::Unsupported("sparse tensor"),
            // Some exporters write -1, or an empty name, for a size that they do not know.
            (Self::Dimension(dimension), 1) => {
                *dimension = usize::try_from(field.integer()?).map_or(Dimension::Unknown, Dimension::Fixed);
            }
            (Self::Dimension(dimension), 2) => {
                let name = field.text()?;
                *dimension = if name.is_empty() { Dimension::Unknown } else { Dimension::Named(name) };
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes the message in field `number`, which has ended.
    pub fn add(&mut self, number: u32, child: Self) -> Result<()> {
        match (self, child) {
            (Self::Model(model), Self::Graph(graph)) => model.graph = graph,
            (Self::Model(model), Self::Function(function)) => push(&mut model.functions, function)?,
            (
                Self::Model(Model { opsets, .. }) | Self::Function(FunctionProto { opsets, .. }),
                Self::Opset(domain, version),
            ) => push(opsets, (domain, version))?,
            (Self::Graph(GraphProto { nodes, .. }) | Self::Function(FunctionProto { nodes, .. }), Self::Node(node)) => {
                push(nodes, node)?;
            }
            (
                Self::Node(NodeProto { attributes, .. }) | Self::Function(FunctionProto { defaults: attributes, .. }),
                Self::Attribute(attribute),
            ) => push(attributes, attribute.finish()?)?,
            (Self::Graph(graph), Self::Constant(name, constant)) => push(&mut graph.initializers, (name, constant))?,
            (Self::Graph(graph), Self::ValueInfo(info)) => {
                push(if number == 11 { &mut graph.inputs } else { &mut graph.outputs }, info)?;
            }
            (Self::Attribute(attribute), Self::Constant(_, constant)) => {
                attribute.value = Some(Attribute::Tensor(constant));
            }
            (Self::Attribute(attribute), Self::Graph(graph)) => attribute.value = Some(Attribute::Graph(graph)),
            (Self::Attribute(attribute), Self::Type(value_type)) => attribute.value = Some(Attribute::Type(value_type)),
            (Self::Sparse(sparse), Self::Constant(name, values)) if number == 1 => sparse.values = Some((name, values)),
            (Self::Sparse(sparse), Self::Constant(_, indices)) => sparse.indices = indices.tensor,
            (Self::Tensor(tensor), Self::Entry(key, value)) => tensor.set_external(&key, value)?,
            (Self::ValueInfo(ValueInfo { value_type, .. }) | Self::Container(value_type), Self::Type(given)) => {
                *value_type = given;
            }
            (Self::Type(value_type), Self::TensorType(code @ 1.., shape)) => {
                *value_type = ValueType::Tensor { element: ElementType::from_code(code)?, shape };
            }
            (Self::Type(value_type), Self::Container(inner)) => {
                let wrap = if number == 4 { ValueType::Sequence } else { ValueType::Optional };
                *value_type = wrap(Box::new(inner));
            }
            (Self::TensorType(_, shape), Self::Shape(dimensions)) => *shape = Some(dimensions),
            (Self::Shape(dimensions), Self::Dimension(dimension)) => {
                ensure!(dimensions.len() < MAX_RANK, Format, "a shape is over the limit of {MAX_RANK} dims");
                push(dimensions, dimension)?;
            }
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct AttributeProto {
    name: String,
    /// An `AttributeType`, or 0 in files from before that field.
    kind: i64,
    value: Option<Attribute>,
    reference: String,
}

impl AttributeProto {
    fn set(&mut self, field: &Field) -> Result<()> {
        match (field.number, &mut self.value) {
            (1, _) => self.name = field.text()?,
            (20, _) => self.kind = field.integer()?,
            (21, _) => self.reference = field.text()?,
            (2, value) => {
                let mut floats = Vec::new();
                field.append_floats(&mut floats)?;
                *value = floats.pop().map(Attribute::Float);
            }
            (3, value) => *value = Some(Attribute::Int(field.integer()?)),
            (4, value) => *value = Some(field.text().map_or(Attribute::Unsupported("bytes"), Attribute::String)),
            (7, Some(Attribute::Floats(list))) => field.append_floats(list)?,
            (8, Some(Attribute::Ints(list))) => field.append_integers(list)?,
            (9, Some(Attribute::Strings(list))) => push(list, field.text()?)?,
            // The first entry of a list.
            (number @ 7..=9, value) => {
                *value = default_value(i64::from(number) - 1);
                self.set(field)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<(String, Attribute)> {
        let value = match self.value {
            _ if !self.reference.is_empty() => Some(Attribute::Reference(self.reference)),
            None => default_value(self.kind),
            given => given,
        };
        Ok((self.name, value.ok_or_else(|| damaged("an attribute has no value"))?))
    }
}

/// The value of an attribute of this `AttributeType` that has none. Writers may leave out a zero or an empty list.
fn default_value(kind: i64) -> Option<Attribute> {
    Some(match kind {
        1 => Attribute::Float(0.0),
        2 => Attribute::Int(0),
        3 => Attribute::String(String::new()),
        6 => Attribute::Floats(Vec::new()),
        7 => Attribute::Ints(Vec::new()),
        8 => Attribute::Strings(Vec::new()),
        9 | 12 => Attribute::Unsupported("a list of tensors"),
        10 => Attribute::Unsupported("a list of graphs"),
        14 => Attribute::Unsupported("a list of types"),
        _ => return None,
    })
}
