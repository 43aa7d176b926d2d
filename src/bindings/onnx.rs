//! ONNX models, for js/onnx. That code checks what is particular to JavaScript, and has the layouts of the lists here
//! in js/onnx/runner.ts.

use super::data::{copy_in, copy_out};
use super::files::{copier, numbers, out_of_order, thrown};
use super::operators::quant::QuantizedDType;
use super::pause::now;
use super::{Arg, ArgKind, Sizes, exception, handles, object};
use crate::error::{Error, Result, ensure, error};
use crate::formats::onnx::{Dimension, ElementType, ExternalReader, ModelReader, ValueInfo, ValueType};
use crate::graph::{Run, Step, Value};
use crate::nn::KvCache;
use crate::onnx::{Loading, Options, Session};
use crate::tensor::{DType, Tensor, reserve};
use js_sys::{Array, Function, Uint8Array};
use std::rc::Rc;
use wasm_bindgen::prelude::*;

/// Reading the clock takes longer than a light step does, so it is read only once in this many of them.
const LIGHT_STEPS: u32 = 256;

#[derive(Default)]
enum LoadStage {
    Model(Box<ModelReader>),
    External(Box<ExternalReader>),
    Loading(Box<Loading>),
    #[default]
    Over,
}

/// Loads one model: `write` its file and `end`; `begin`, `write` and `end` each external file; `lower`, and `advance`.
#[wasm_bindgen]
pub struct OnnxLoader(LoadStage);

#[wasm_bindgen]
impl OnnxLoader {
    /// `list` is `[quantize]`.
    #[wasm_bindgen(constructor)]
    pub fn new(file_size: Option<f64>, list: &Array) -> Result<Self, JsValue> {
        let quantize = Option::<QuantizedDType>::at(list, 0, "quantize").map_err(thrown)?;
        Ok(Self(LoadStage::Model(Box::new(ModelReader::new(file_size.map(|size| size as u64), quantize)))))
    }

    pub fn write(&mut self, chunk: &Uint8Array) -> Result<(), JsValue> {
        let (len, copy) = (chunk.length() as usize, &copier(chunk));
        match &mut self.0 {
            LoadStage::Model(reader) => reader.write(len, copy),
            LoadStage::External(reader) => reader.write(len, copy),
            _ => Err(out_of_order()),
        }
        .map_err(thrown)
    }

    pub fn end(&mut self) -> Result<(), JsValue> {
        let reader = match std::mem::take(&mut self.0) {
            LoadStage::Model(reader) => Box::new(reader.finish().map_err(thrown)?),
            LoadStage::External(reader) => reader,
            _ => return Err(thrown(out_of_order())),
        };
        let ended = reader.end();
        self.0 = LoadStage::External(reader);
        ended.map_err(thrown)
    }

    /// `[path, least size]` for each external file.
    pub fn locations(&self) -> Array {
        let LoadStage::External(reader) = &self.0 else {
            return Array::new();
        };
        reader.locations().map(|(path, size)| Array::of2(&path.into(), &(size as f64).into())).collect()
    }

    pub fn begin(&mut self, file: usize, size: Option<f64>) -> Result<(), JsValue> {
        let LoadStage::External(reader) = &mut self.0 else {
            return Err(thrown(out_of_order()));
        };
        reader.begin(file, size.map(|size| size as u64)).map_err(thrown)
    }

    /// `names` and `sizes` fix symbolic dims.
    pub fn lower(&mut self, names: &Array, sizes: &[usize], optimize: bool) -> Result<(), JsValue> {
        let LoadStage::External(reader) = std::mem::take(&mut self.0) else {
            return Err(thrown(out_of_order()));
        };
        let dimensions = names.iter().filter_map(|name| name.as_string()).zip(sizes.iter().copied()).collect();
        let loading = reader.finish().and_then(|model| Loading::new(model, &Options { dimensions, optimize }));
        self.0 = LoadStage::Loading(Box::new(loading.map_err(thrown)?));
        Ok(())
    }

    /// Works for about so long, and gives the session once it is ready.
    pub fn advance(&mut self, milliseconds: f64) -> Result<Option<OnnxSession>, JsValue> {
        let LoadStage::Loading(loading) = &mut self.0 else {
            return Err(thrown(out_of_order()));
        };
        let deadline = now() + milliseconds;
        Ok(loading.advance(&mut || now() >= deadline).map_err(thrown)?.map(OnnxSession))
    }
}

#[wasm_bindgen]
pub struct OnnxSession(Session);

#[wasm_bindgen]
impl OnnxSession {
    pub fn inputs(&self) -> Array {
        self.0.inputs().iter().map(metadata).collect()
    }

    pub fn outputs(&self) -> Array {
        self.0.outputs().iter().map(metadata).collect()
    }

    /// `feeds` are in the order of the inputs, and `fetches` are positions among the outputs.
    pub fn start(&self, feeds: &Array, fetches: &[usize]) -> Result<OnnxRun, JsValue> {
        let feed = |(input, index): (&ValueInfo, u32)| Ok((input.name.clone(), read_feed(input, feeds, index)?));
        let feeds = self.0.inputs().iter().zip(0..).map(feed).collect::<Result<_>>();
        let run = feeds.and_then(|feeds| self.0.start(feeds, fetches)).map_err(failed_run)?;
        let element = |&output: &usize| self.0.outputs().get(output)?.value_type.element();
        Ok(OnnxRun { run, elements: fetches.iter().map(element).collect() })
    }
}

fn metadata(value: &ValueInfo) -> JsValue {
    let name = JsValue::from_str(&value.name);
    let ValueType::Tensor { element, shape } = &value.value_type else {
        return object("name isTensor", &[name, false.into()]);
    };
    let dims = shape.iter().flatten().map(|dimension| match dimension {
        Dimension::Fixed(size) => JsValue::from(*size as f64),
        Dimension::Named(name) => JsValue::from_str(name),
        Dimension::Unknown => JsValue::from_str(""),
    });
    object("name isTensor type shape", &[name, true.into(), element.name().into(), dims.collect::<Array>().into()])
}

fn failed_run(error: Error) -> JsValue {
    exception("run", &error)
}

fn read_feed(input: &ValueInfo, feeds: &Array, index: u32) -> Result<Value> {
    let feed = super::RawArg::at(feeds, index, "a feed");
    if feed.kind == ArgKind::Missing {
        return Ok(Value::Absent);
    }
    let parts: Array = feed.js().unchecked_into();
    if feed.kind != ArgKind::Other || parts.length() != 1 {
        return read_tensor(input, &feed).map(Value::Tensor);
    }
    let (items, mut tensors): (Array, _) = (parts.get(0).unchecked_into(), Vec::new());
    reserve(&mut tensors, items.length() as usize)?;
    for index in 0..items.length() {
        tensors.push(read_tensor(input, &super::RawArg::at(&items, index, "a feed"))?);
    }
    Ok(Value::Sequence(Rc::new(tensors)))
}

fn read_tensor(input: &ValueInfo, feed: &super::RawArg) -> Result<Tensor> {
    let name = &input.name;
    let named = |cause: Error| Error::new(cause.code(), format_args!("input \"{name}\": {cause}"));
    let (element, tensor) = decode_feed(feed).map_err(named)?;
    // A narrow type has to be checked here: once it is a tensor, it looks like the dtype that it is read as.
    let expected = input.value_type.element().unwrap_or(element);
    ensure!(element == expected, Dtype, "input \"{name}\" must be {}, but is {}", expected.name(), element.name());
    Ok(tensor)
}

fn decode_feed(feed: &super::RawArg) -> Result<(ElementType, Tensor)> {
    if feed.kind != ArgKind::Other {
        return Tensor::read(feed).map(|tensor| (ElementType::Plain(tensor.dtype()), tensor));
    }
    let parts: Array = feed.js().unchecked_into();
    let name = String::at(&parts, 0, "type")?;
    let element = ElementType::named(&name).ok_or_else(|| error!(Dtype, "ONNX has no type {name}"))?;
    let shape = Sizes::at(&parts, 1, "dims")?;
    Ok((element, element.decode(&shape, copy_in(&parts.get(2).unchecked_into())?)?))
}

#[wasm_bindgen]
pub struct OnnxRun {
    run: Run,
    /// The declared type of each fetched output.
    elements: Vec<Option<ElementType>>,
}

#[wasm_bindgen]
impl OnnxRun {
    /// Works for about so long, and gives the outputs once they are ready. With `hold`, key/value caches stay in wasm.
    ///
    /// `on_step` is called with a number for each step that ends, its name, its operator and its milliseconds.
    pub fn advance(&mut self, milliseconds: f64, hold: bool, on_step: Option<Function>) -> Result<JsValue, JsValue> {
        let mut started = now();
        let (deadline, mut light_steps) = (started + milliseconds, 0);
        let mut pause = |step: &Step| {
            if let Some(on_step) = &on_step {
                let (elapsed, id) = (now() - started, std::ptr::from_ref(step).addr() as f64);
                let report = Array::of4(&id.into(), &step.name().into(), &step.operator().into(), &elapsed.into());
                on_step.apply(&JsValue::NULL, &report).ok();
            } else if step.is_light() && light_steps < LIGHT_STEPS {
                light_steps += 1;
                return false;
            }
            (started, light_steps) = (now(), 0);
            started >= deadline
        };
        let Some(outputs) = self.run.advance(&mut pause).map_err(failed_run)? else {
            return Ok(JsValue::UNDEFINED);
        };
        self.send(&outputs, hold).map_err(failed_run)
    }
}

impl OnnxRun {
    fn send(&self, outputs: &[Value], hold: bool) -> Result<JsValue> {
        let (list, mut caches) = (Array::new(), Vec::new());
        for (output, &element) in outputs.iter().zip(&self.elements) {
            list.push(&match output {
                Value::Absent => JsValue::NULL,
                Value::Tensor(tensor) if hold && KvCache::holds(tensor) && narrow(element, tensor).is_none() => {
                    let parts = Array::of2(&tensor.dtype().name().into(), &dims(tensor));
                    caches.push((parts.clone(), tensor));
                    parts.into()
                }
                Value::Tensor(tensor) => copied(element, tensor)?,
                Value::Sequence(tensors) => {
                    let items: Result<Array> = tensors.iter().map(|tensor| copied(element, tensor)).collect();
                    Array::of1(&items?.into()).into()
                }
            });
        }
        // Handles come last, so that a failure leaves none behind.
        handles::reserve_handles(caches.len())?;
        for (parts, tensor) in caches {
            parts.push(&handles::wrap(tensor.clone())?);
            parts.push(&KvCache::identity(tensor).map(|address| address as f64).into());
        }
        Ok(list.into())
    }
}

/// The declared type, if it is a narrow one that is read as the tensor's dtype.
fn narrow(declared: Option<ElementType>, tensor: &Tensor) -> Option<ElementType> {
    declared.filter(|element| !matches!(element, ElementType::Plain(_)) && element.dtype() == Some(tensor.dtype()))
}

fn dims(tensor: &Tensor) -> JsValue {
    numbers(&mut tensor.shape().iter().map(|&size| size as u64))
}

fn copied(declared: Option<ElementType>, tensor: &Tensor) -> Result<JsValue> {
    let element = narrow(declared, tensor).unwrap_or(ElementType::Plain(tensor.dtype()));
    let bytes = copy_out(DType::U8, element.encode(tensor)?.bytes())?;
    Ok(Array::of3(&element.name().into(), &dims(tensor), &bytes).into())
}
