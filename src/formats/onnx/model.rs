//! The parts of an ONNX file that decide what it computes. The domain `ai.onnx` is read as `""` throughout.

use super::ElementType;
use crate::error::Result;
use crate::tensor::Tensor;

#[derive(Clone, Default)]
pub struct Model {
    /// The version of each domain.
    pub opsets: Vec<(String, i64)>,
    pub graph: GraphProto,
    pub functions: Vec<FunctionProto>,
}

/// An operator that the model defines itself, as a list of nodes.
#[derive(Clone, Default)]
pub struct FunctionProto {
    pub domain: String,
    pub name: String,
    pub overload: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// The attributes that have no default.
    pub attribute_names: Vec<String>,
    pub defaults: Vec<(String, Attribute)>,
    pub nodes: Vec<NodeProto>,
    pub opsets: Vec<(String, i64)>,
}

#[derive(Clone, Default)]
pub struct GraphProto {
    pub nodes: Vec<NodeProto>,
    /// The constants, by name. Sparse ones have been made dense.
    pub initializers: Vec<(String, Constant)>,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
}

#[derive(Clone, Default)]
pub struct NodeProto {
    pub name: String,
    pub domain: String,
    pub op_type: String,
    pub overload: String,
    /// An empty name is an input or output that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
}

#[derive(Clone)]
pub enum Attribute {
    Float(f32),
    Int(i64),
    String(String),
    Tensor(Constant),
    Graph(GraphProto),
    Type(ValueType),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<String>),
    /// In a function's body: the value of the caller's attribute of this name.
    Reference(String),
    /// A kind of value that no operator here takes.
    Unsupported(&'static str),
}

#[derive(Clone)]
pub struct Constant {
    pub element: ElementType,
    /// `None` where the element type is unsupported.
    pub tensor: Option<Tensor>,
}

#[derive(Clone, Default)]
pub struct ValueInfo {
    pub name: String,
    pub value_type: ValueType,
}

#[derive(Clone, Default)]
pub enum ValueType {
    #[default]
    Unknown,
    Tensor {
        element: ElementType,
        /// `None` where even the rank is unknown.
        shape: Option<Vec<Dimension>>,
    },
    Sequence(Box<ValueType>),
    Optional(Box<ValueType>),
    Unsupported(&'static str),
}

impl ValueType {
    /// The element type of a tensor, or of the tensors in a sequence or an optional value.
    pub fn element(&self) -> Option<ElementType> {
        match self {
            Self::Unknown => None,
            Self::Tensor { element, .. } => Some(*element),
            Self::Sequence(inner) | Self::Optional(inner) => inner.element(),
            Self::Unsupported(name) => Some(ElementType::Unsupported(name)),
        }
    }
}

#[derive(Clone)]
pub enum Dimension {
    Fixed(usize),
    Named(String),
    Unknown,
}

/// Takes a constant, and the name by which nodes read it, if it has one.
type ConstantVisitor<'a> = &'a mut dyn FnMut(&str, &mut Constant) -> Result<()>;

impl Model {
    pub(super) fn visit_constants(&mut self, visit: ConstantVisitor) -> Result<()> {
        for function in &mut self.functions {
            visit_attributes("", &mut function.defaults, visit)?;
            visit_nodes(&mut function.nodes, visit)?;
        }
        visit_graph(&mut self.graph, visit)
    }
}

fn visit_graph(graph: &mut GraphProto, visit: ConstantVisitor) -> Result<()> {
    graph.initializers.iter_mut().try_for_each(|(name, constant)| visit(name, constant))?;
    visit_nodes(&mut graph.nodes, visit)
}

fn visit_nodes(nodes: &mut [NodeProto], visit: ConstantVisitor) -> Result<()> {
    nodes.iter_mut().try_for_each(|node| {
        let name = node.outputs.first().filter(|_| node.op_type == "Constant");
        visit_attributes(name.map_or("", String::as_str), &mut node.attributes, visit)
    })
}

fn visit_attributes(name: &str, attributes: &mut [(String, Attribute)], visit: ConstantVisitor) -> Result<()> {
    attributes.iter_mut().try_for_each(|(_, attribute)| match attribute {
        Attribute::Tensor(constant) => visit(name, constant),
        Attribute::Graph(graph) => visit_graph(graph, visit),
        _ => Ok(()),
    })
}
