//! The view of one ONNX node that its lowering function gets. Lowering means adding the graph operators that compute
//! the node.
//!
//! It keeps track of the attributes and inputs that were asked for. Any other makes the model fail to load, so nothing
//! is ignored unless a lowering says so.

use super::lower::{Attributes, Binding, Lowering};
use crate::error::{Result, ensure, error, fail};
use crate::formats::onnx::{self, Attribute, ElementType};
use crate::graph::{Function, FunctionBody, Graph, Id, Info, Inputs, Operator, Outputs, Rule, saturate};
use crate::tensor::DType;
use std::rc::Rc;

pub struct Node<'a, 'm> {
    pub lowering: &'a mut Lowering<'m>,
    /// The version of the node's domain.
    pub opset: i64,
    /// A prefix that is put before the name of every attribute that is asked for.
    pub attribute_prefix: &'static str,
    source: &'m onnx::NodeProto,
    attributes: Attributes<'m>,
    inputs: Vec<Binding>,
    attribute_was_read: Vec<bool>,
    /// Inputs from here on were not asked for.
    inputs_read: usize,
    /// The element types that the lowering has stated, by output.
    elements: Vec<(usize, Option<ElementType>)>,
}

impl<'a, 'm> Node<'a, 'm> {
    pub(super) fn new(
        lowering: &'a mut Lowering<'m>,
        source: &'m onnx::NodeProto,
        opset: i64,
        attributes: Attributes<'m>,
        inputs: Vec<Binding>,
    ) -> Self {
        let attribute_was_read = vec![false; attributes.len()];
        Self {
            lowering,
            opset,
            attribute_prefix: "",
            source,
            attributes,
            inputs,
            attribute_was_read,
            inputs_read: 0,
            elements: Vec::new(),
        }
    }

    /// The outputs with their types, and what the lowering left out.
    pub(super) fn finish(self, outputs: &[Id]) -> (Vec<Binding>, Vec<String>) {
        let mut problems = Vec::new();
        for ((name, _), _) in self.attributes.iter().zip(&self.attribute_was_read).filter(|(_, was_read)| !**was_read) {
            problems.push(format!("the attribute {name} is not supported"));
        }
        for index in (self.inputs_read..self.inputs.len()).filter(|&index| self.has_input(index)) {
            problems.push(format!("input {index} is not supported"));
        }
        for index in (0..self.output_count()).filter(|&index| self.wants(index)) {
            if outputs.get(index).is_none() {
                problems.push(format!("output {index} is not supported"));
            }
        }
        let bind = |(index, &id): (usize, &Id)| {
            let stated = self.elements.iter().find(|(own, _)| *own == index).map(|&(_, element)| element);
            Binding { id, element: stated.unwrap_or(self.inputs.first().and_then(|first| first.element)) }
        };
        (outputs.iter().enumerate().map(bind).collect(), problems)
    }

    pub fn op_type(&self) -> &'m str {
        &self.source.op_type
    }

    pub fn graph(&mut self) -> &mut Graph {
        &mut self.lowering.graph
    }

    pub fn info(&self, value: Id) -> &Info {
        self.lowering.graph.info(value)
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.inputs.get(index).is_some_and(|input| input.id != Id::ABSENT)
    }

    /// An optional input, or [`Id::ABSENT`] if it is left out. The inputs before it count as read too.
    pub fn optional(&mut self, index: usize) -> Id {
        self.inputs_read = self.inputs_read.max(index + 1);
        self.inputs.get(index).map_or(Id::ABSENT, |input| input.id)
    }

    pub fn input(&mut self, index: usize) -> Result<Id> {
        ensure!(index < self.inputs.len(), Format, "input {index} is missing");
        Ok(self.optional(index))
    }

    pub fn inputs(&mut self) -> Vec<Id> {
        self.bindings().iter().map(|input| input.id).collect()
    }

    pub fn bindings(&mut self) -> Vec<Binding> {
        self.inputs_read = self.inputs.len();
        self.inputs.clone()
    }

    /// An input's type in the file, if that is known.
    pub fn element(&self, index: usize) -> Option<ElementType> {
        let input = self.inputs.get(index)?;
        let dtype = self.info(input.id).dtype?;
        let agrees = |element: &ElementType| element.dtype().map(DType::compute) == Some(dtype);
        Some(input.element.filter(agrees).unwrap_or(ElementType::Plain(dtype)))
    }

    /// States an output's type in the file. Otherwise it is the first input's, where the dtype allows.
    pub fn set_element(&mut self, output: usize, element: Option<ElementType>) {
        self.elements.push((output, element));
    }

    pub fn output_count(&self) -> usize {
        self.source.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn wants(&self, output: usize) -> bool {
        self.source.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    /// How many outputs the file lists, those that it leaves out included.
    pub fn listed_outputs(&self) -> usize {
        self.source.outputs.len()
    }

    #[inline(never)]
    pub fn attribute(&mut self, name: &str) -> Option<&'m Attribute> {
        let position =
            self.attributes.iter().position(|(own, _)| own.strip_prefix(self.attribute_prefix) == Some(name))?;
        self.attribute_was_read[position] = true;
        Some(self.attributes[position].1)
    }

    /// Marks attributes as read, for those that cannot change the result.
    pub fn allow(&mut self, names: &[&str]) {
        for name in names {
            self.attribute(name);
        }
    }

    /// An attribute that `read` converts. `kind` names the expected type in the error.
    pub fn typed<T>(&mut self, name: &str, kind: &str, read: fn(&'m Attribute) -> Option<T>) -> Result<Option<T>> {
        let value = self.attribute(name).map(read);
        value.map(|value| value.ok_or_else(|| error!(Format, "the attribute {name} must be {kind}"))).transpose()
    }

    pub fn optional_int(&mut self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "an integer", |attribute| if let Attribute::Int(int) = attribute { Some(*int) } else { None })
    }

    pub fn int(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&mut self, name: &str) -> Result<i64> {
        required(name, self.optional_int(name)?)
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// The attribute `axis`.
    pub fn axis(&mut self, default: isize) -> Result<isize> {
        Ok(saturate(self.int("axis", default as i64)?))
    }

    /// An integer that is not negative. Without a default it is required.
    pub fn size(&mut self, name: &str, default: Option<usize>) -> Result<usize> {
        let int = required(name, self.optional_int(name)?.or(default.map(|default| default as i64)))?;
        as_size(name, int)
    }

    pub fn optional_float(&mut self, name: &str) -> Result<Option<f32>> {
        self.typed(
            name,
            "a float",
            |attribute| if let Attribute::Float(float) = attribute { Some(*float) } else { None },
        )
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<&'m [i64]>> {
        self.typed(
            name,
            "a list of integers",
            |list| if let Attribute::Ints(ints) = list { Some(&ints[..]) } else { None },
        )
    }

    /// A list of integers that are not negative, which is empty if it is left out.
    pub fn sizes(&mut self, name: &str) -> Result<Vec<usize>> {
        self.ints(name)?.unwrap_or_default().iter().map(|&int| as_size(name, int)).collect()
    }

    /// The attribute `axes`.
    pub fn axes(&mut self, default: &[i64]) -> Result<Vec<isize>> {
        Ok(self.ints("axes")?.unwrap_or(default).iter().map(|&axis| saturate(axis)).collect())
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<&'m [f32]>> {
        self.typed(
            name,
            "a list of floats",
            |list| if let Attribute::Floats(all) = list { Some(&all[..]) } else { None },
        )
    }

    pub fn string(&mut self, name: &str) -> Result<Option<&'m str>> {
        self.typed(name, "a string", |text| if let Attribute::String(text) = text { Some(&text[..]) } else { None })
    }

    pub fn strings(&mut self, name: &str) -> Result<Option<&'m [String]>> {
        self.typed(
            name,
            "a list of strings",
            |list| if let Attribute::Strings(all) = list { Some(&all[..]) } else { None },
        )
    }

    /// A string out of `choices`, of which the first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.string(name)?.unwrap_or(choices[0].0);
        match choices.iter().find(|(own, _)| *own == given) {
            Some(&(_, choice)) => Ok(choice),
            None => fail!(Format, "{name} = \"{given}\" is not supported"),
        }
    }

    /// An attribute that names an element type, which must be one that tensors can have.
    pub fn element_attribute(&mut self, name: &str) -> Result<Option<ElementType>> {
        let element = self.optional_int(name)?.filter(|&code| code != 0).map(ElementType::from_code).transpose()?;
        if let Some(ElementType::Unsupported(element)) = element {
            fail!(Format, "tensors of {element} are not supported");
        }
        Ok(element)
    }

    /// A list of integers that was an attribute before opset `since`, and is an input from then on.
    pub fn moved_ints(&mut self, name: &str, since: i64, index: usize) -> Result<Id> {
        if self.opset >= since {
            return Ok(self.optional(index));
        }
        self.ints(name)?.map_or(Ok(Id::ABSENT), |ints| self.graph().ints(ints))
    }

    /// Adds an operator with one output.
    #[inline]
    pub fn add(&mut self, operator: impl Operator, inputs: &[Id]) -> Id {
        self.graph().add(operator, inputs)
    }

    /// The whole lowering of a node that is one operator, with the node's outputs.
    #[inline]
    pub fn emit(&mut self, operator: impl Operator, inputs: &[Id]) -> Result<Vec<Id>> {
        self.emit_shared(Rc::new(operator), inputs)
    }

    #[inline(never)]
    fn emit_shared(&mut self, operator: Rc<dyn Operator>, inputs: &[Id]) -> Result<Vec<Id>> {
        let count = self.output_count();
        Ok(self.graph().add_node(operator, inputs, count))
    }

    /// The whole lowering of a node that is a function of its first `arity` inputs.
    #[inline]
    pub fn function(
        &mut self,
        arity: usize,
        rule: Rule,
        body: impl Fn(&mut Inputs) -> Result<Outputs> + 'static,
    ) -> Result<Vec<Id>> {
        self.emit_function(arity, rule, Box::new(body))
    }

    /// The whole lowering of a node that is a function of these values.
    #[inline]
    pub fn function_of(
        &mut self,
        inputs: &[Id],
        rule: Rule,
        body: impl Fn(&mut Inputs) -> Result<Outputs> + 'static,
    ) -> Result<Vec<Id>> {
        let count = self.output_count();
        Ok(self.add_function(inputs, rule, Box::new(body), count))
    }

    /// Adds a function with one output, as a part of the lowering.
    #[inline]
    pub fn apply(&mut self, inputs: &[Id], rule: Rule, body: impl Fn(&mut Inputs) -> Result<Outputs> + 'static) -> Id {
        self.add_function(inputs, rule, Box::new(body), 1)[0]
    }

    /// Lowers a part of this node as the operator `name` does, with other inputs and this node's attributes.
    pub fn lower_as(&mut self, name: &str, inputs: &[Id]) -> Result<Vec<Id>> {
        let lower = super::operators::find(name).ok_or_else(|| error!(Format, "{name} is not supported"))?;
        let own_inputs = std::mem::replace(&mut self.inputs, inputs.iter().map(|&id| id.into()).collect());
        let (inputs_read, stated) = (self.inputs_read, self.elements.len());
        let outputs = lower(self);
        (self.inputs, self.inputs_read) = (own_inputs, inputs_read);
        self.elements.truncate(stated);
        outputs
    }

    /// The first `N` inputs, of which those from `required` on may be left out.
    pub fn first_inputs<const N: usize>(&mut self, required: usize) -> Result<[Id; N]> {
        self.input(required - 1)?;
        Ok(std::array::from_fn(|index| self.optional(index)))
    }

    /// What is known about an input.
    pub fn input_info(&self, index: usize) -> Info {
        self.info(self.inputs.get(index).map_or(Id::ABSENT, |input| input.id)).outline()
    }

    #[inline(never)]
    fn add_function(&mut self, inputs: &[Id], rule: Rule, body: FunctionBody, output_count: usize) -> Vec<Id> {
        let function = Function::new(self.op_type(), rule, body);
        self.graph().add_node(Rc::new(function), inputs, output_count)
    }

    #[inline(never)]
    fn emit_function(&mut self, arity: usize, rule: Rule, body: FunctionBody) -> Result<Vec<Id>> {
        let function = Function::new(self.op_type(), rule, body);
        let inputs: Vec<Id> = (0..arity.min(self.inputs.len())).map(|index| self.optional(index)).collect();
        let is_plain = self.attributes.is_empty() && self.source.domain.is_empty();
        self.emit(if is_plain { function.without_settings(self.opset) } else { function }, &inputs)
    }
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| error!(Format, "the attribute {name} is missing"))
}

fn as_size(name: &str, int: i64) -> Result<usize> {
    ensure!((0..=i32::MAX.into()).contains(&int), Format, "the attribute {name} cannot be {int}");
    Ok(int as usize)
}
