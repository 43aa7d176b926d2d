//! The standard attention operators, and what they share with those of `com.microsoft`.

use super::{Node, OperatorTable, control};
use crate::error::{List, Result, ensure, fail};
use crate::formats::onnx::ElementType;
use crate::graph::operators::{Cast, MatMul, Softmax};
use crate::graph::{Dim, Function, Id, Info, Infos, Inputs, Outputs, Rule, Value};
use crate::nn::{Attention, AttentionInputs, KvCache};
use crate::ops::attention::{AttentionSettings, KeyWindow, MaskEffect, ScoreStage, SequenceSpan};
use crate::ops::shape::{self, PadMode};
use crate::ops::{elementwise, view};
use crate::tensor::{DType, Scalar, Tensor};

pub const OPERATORS: OperatorTable =
    &[("Attention", attention), ("TensorScatter", tensor_scatter), ("ai.onnx.preview.FlexAttention", flex_attention)];

/// The sizes of a tensor that must have `N` dims.
pub fn sizes<const N: usize>(x: &Tensor, name: &str) -> Result<[usize; N]> {
    require_rank(x, N, name)?;
    Ok(std::array::from_fn(|dim| x.shape()[dim]))
}

#[inline(never)]
fn require_rank(x: &Tensor, rank: usize, name: &str) -> Result<()> {
    ensure!(x.rank() == rank, Shape, "the {name} must have {rank} dims, not shape {}", List(x.shape()));
    Ok(())
}

/// `len` positions of `dim` from `start` on, all of which exist.
pub fn narrow(x: &Tensor, dim: usize, start: usize, len: usize) -> Tensor {
    x.with_layout(x.layout().narrowed(dim, start, len))
}

/// `[batch, length, heads * size]` as `[batch, length, heads, size]`.
pub fn with_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, length, width] = sizes(x, "input")?;
    ensure!(heads > 0 && width.is_multiple_of(heads), Shape, "shape {} cannot have {heads} heads", List(x.shape()));
    view::reshape_to(x, &[batch, length, heads, width / heads])
}

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`. A tensor of four dims is that already.
pub fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    if x.rank() == 4 { Ok(x.clone()) } else { view::transpose(&with_heads(x, heads)?, 1, 2) }
}

/// Undoes [`split_heads`].
pub fn join_heads(x: &Tensor) -> Result<Tensor> {
    view::flatten(&view::transpose(x, 1, 2)?, 2, 3)
}

/// `new` after `past`. Without a past, it starts a cache if that `is_wanted` as an output.
pub fn present(past: Option<&Tensor>, new: &Tensor, is_wanted: bool) -> Result<Tensor> {
    let dim = new.rank() - 2;
    match past {
        Some(past) if past.dtype() != new.dtype() => {
            fail!(Dtype, "the past must be {}, not {}", new.dtype(), past.dtype())
        }
        Some(past) => KvCache::append(past, new, dim),
        None if is_wanted => KvCache::hold(new, dim),
        None => Ok(new.clone()),
    }
}

/// The result, the keys, the values and the scores, in the order of every attention operator.
pub fn outputs(first: [Tensor; 3], scores: Option<Tensor>) -> Outputs {
    Outputs(first.into_iter().chain(scores).map(Value::Tensor).collect())
}

/// The first output has the dtype and the dims of the query, but for the last dim.
pub fn infer(inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
    outputs[0].dtype = inputs[0].dtype;
    let kept = if inputs[0].rank()? == 4 { 3 } else { 2 };
    outputs[0].shape = Some([inputs[0].shape.as_ref()?.get(..kept)?, &[Dim::UNKNOWN]].concat());
    Some(())
}

/// A float attribute for which 0 means none.
pub fn nonzero(node: &mut Node, name: &str) -> Result<Option<f64>> {
    Ok(node.optional_float(name)?.filter(|&value| value != 0.0).map(f64::from))
}

/// An attribute for which -1 means no limit.
pub fn limit(node: &mut Node, name: &str) -> Result<Option<usize>> {
    if node.int(name, -1)? == -1 { Ok(None) } else { node.size(name, None).map(Some) }
}

fn attention(node: &mut Node) -> Result<Vec<Id>> {
    let heads = [node.size("q_num_heads", Some(0))?, node.size("kv_num_heads", Some(0))?];
    let (before, after) = (limit(node, "left_window_size")?, limit(node, "right_window_size")?);
    let layer = Attention::new(AttentionSettings {
        scale: node.optional_float("scale")?.map(f64::from),
        softcap: nonzero(node, "softcap")?.filter(|&cap| cap > 0.0),
        window: KeyWindow { before, after: if node.flag("is_causal", false)? { Some(0) } else { after } },
        ..Default::default()
    })?;
    let stages = [ScoreStage::Scaled, ScoreStage::Capped, ScoreStage::Masked, ScoreStage::Weights];
    let Some(&stage) = stages.get(node.size("qk_matmul_output_mode", Some(0))?) else {
        fail!(Format, "qk_matmul_output_mode must be from 0 to 3");
    };
    let (stage, wants_cache, pads_mask) = (node.wants(3).then_some(stage), node.wants(1), node.opset >= 24);
    // The softmax is never less precise than float32.
    let in_double = node.element_attribute("softmax_precision")? == Some(ElementType::Plain(DType::F64));
    ensure!(node.has_input(4) == node.has_input(5), Format, "past keys and values must be given together");
    ensure!(!(node.has_input(4) && node.has_input(6)), Format, "nonpad_kv_seqlen cannot be given with past keys");

    node.function(7, Rule::Custom(infer), move |inputs| {
        let (query, past) = (split_heads(inputs.tensor(0)?, heads[0])?, inputs.optional(4)?);
        let key = present(past, &split_heads(inputs.tensor(1)?, heads[1])?, wants_cache)?;
        let value = present(inputs.optional(5)?, &split_heads(inputs.tensor(2)?, heads[1])?, wants_cache)?;
        let (dtype, shape, keys) = (query.dtype(), query.shape(), key.shape()[2]);
        let found = [shape[1], key.shape()[1]];
        let agrees = heads.iter().zip(found).all(|(&stated, found)| stated == 0 || stated == found);
        ensure!(agrees, Shape, "the inputs have {} heads, but the attributes say {}", List(&found), List(&heads));
        let spans = match inputs.optional_ints(6)? {
            Some(lengths) => {
                let fits = lengths.len() == shape[0] && lengths.iter().all(|len| (0..=keys as i64).contains(len));
                ensure!(fits, Value, "nonpad_kv_seqlen must be {} lengths from 0 to {keys}", shape[0]);
                lengths.iter().map(|&len| SequenceSpan::ending_together(shape[2], len as usize)).collect()
            }
            None => vec![SequenceSpan { keys, first_query: past.map_or(0, |past| past.shape()[2] as i64) }],
        };
        let mask = inputs.optional(3)?.map(|mask| full_mask(mask, keys, pads_mask)).transpose()?.map(MaskEffect::usual);
        let query = if in_double { query.cast(DType::F64)? } else { query.clone() };
        let operands =
            AttentionInputs { masks: mask.as_slice(), spans: &spans, ..AttentionInputs::new(&query, &key, &value) };
        let (result, scores) = layer.forward_with_scores(operands, stage)?;
        let result = if inputs.tensor(0)?.rank() == 3 { join_heads(&result)? } else { result };
        Ok(outputs([result.cast(dtype)?, key, value], scores.map(|scores| scores.cast(dtype)).transpose()?))
    })
}

/// The mask as bools or floats, extended to `keys` with hidden keys. A mask of one key is broadcast instead, unless
/// `pads` is set.
fn full_mask(mask: &Tensor, keys: usize, pads: bool) -> Result<Tensor> {
    let mask = if mask.dtype().is_int() { mask.cast(DType::F32)? } else { mask.clone() };
    let Some(&len) = mask.shape().last().filter(|&&len| len < keys && (pads || len != 1)) else {
        return Ok(mask);
    };
    let hidden = mask.dtype().is_float().then_some(Scalar::Number(f64::NEG_INFINITY));
    shape::pad(&mask, &[0, (keys - len) as isize], PadMode::Constant, hidden)
}

/// Its subgraphs may do anything to the scores, so it is lowered to separate products and a softmax.
fn flex_attention(node: &mut Node) -> Result<Vec<Id>> {
    let scale = node.optional_float("scale")?;
    let prepare = move |inputs: &mut Inputs| {
        let query = inputs.floats(0)?;
        let [_, heads, _, size] = sizes(query, "query")?;
        let repeated = |x: &Tensor| {
            let [_, groups, _, _] = sizes(x, "key and value")?;
            ensure!(groups > 0 && heads.is_multiple_of(groups), Shape, "{heads} heads cannot share {groups}");
            view::flatten(&x.with_layout(x.layout().inserted(2, heads / groups, 0)), 1, 2)
        };
        let scale = scale.map_or((size as f64).sqrt().recip(), f64::from);
        let key = view::transpose(&repeated(inputs.tensor(1)?)?, 2, 3)?;
        Ok(vec![elementwise::mul(query, &scale.into())?, key, repeated(inputs.tensor(2)?)?].into())
    };
    let given = [node.input(0)?, node.input(1)?, node.input(2)?];
    let dtype = node.info(given[0]).dtype;
    let function = Function::new("FlexAttention", Rule::Custom(infer), Box::new(prepare));
    let mut operands = node.graph().add_node(std::rc::Rc::new(function), &given, 3);
    let precision = node.element_attribute("softmax_precision")?.and_then(ElementType::dtype).map(DType::compute);
    if let Some(precision) = precision.filter(|&precision| Some(precision) != dtype) {
        operands.iter_mut().for_each(|operand| *operand = node.add(Cast(precision), &[*operand]));
    }
    let scores = node.add(MatMul, &operands[..2]);
    let scores = modified(node, "score_mod", scores)?;
    let weights = node.add(Softmax { axis: -1, logarithm: false }, &[scores]);
    let weights = modified(node, "prob_mod", weights)?;
    let result = node.add(MatMul, &[weights, operands[2]]);
    match dtype {
        Some(dtype) => node.emit(Cast(dtype), &[result]),
        None => Ok(vec![result]),
    }
}

/// `x` after the subgraph `name`, if there is one.
fn modified(node: &mut Node, name: &str, x: Id) -> Result<Id> {
    if node.attribute(name).is_none() {
        return Ok(x);
    }
    let graph = control::subgraph(node, name)?;
    match control::inline(node, graph, &[x.into()])?[..] {
        [result] => Ok(result.id),
        _ => fail!(Format, "{name} must have one output"),
    }
}

fn tensor_scatter(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, wraps) = (node.axis(-2)?, node.choice("mode", &[("linear", false), ("circular", true)])?);
    node.function(3, Rule::Same, move |inputs| {
        let mut cache = inputs.tensor(0)?.clone();
        // If nothing else holds the cache, it is written in place.
        inputs.take(0);
        let (update, dim) = (inputs.tensor(1)?, view::existing_dim(axis, cache.rank())?);
        let within = |other: usize| match update.shape()[other].cmp(&cache.shape()[other]) {
            order if other == dim => order.is_le(),
            order => order.is_eq(),
        };
        let fits = dim > 0 && update.rank() == cache.rank() && (0..cache.rank()).all(within);
        ensure!(
            fits,
            Shape,
            "update {} does not fit cache {} along axis {axis}",
            List(update.shape()),
            List(cache.shape())
        );
        let (batch, capacity, len) = (cache.shape()[0], cache.shape()[dim] as i64, update.shape()[dim]);
        let starts = inputs.optional_ints(2)?;
        ensure!(starts.as_ref().is_none_or(|all| all.len() == batch), Shape, "expected {batch} write indices");
        cache.make_unique()?;
        for item in 0..if update.numel() > 0 { batch } else { 0 } {
            let start = starts.as_ref().map_or(0, |all| all[item]);
            let start = if wraps { start.rem_euclid(capacity) } else { start };
            let fits = wraps || (0..=capacity - len as i64).contains(&start);
            ensure!(fits, Index, "{len} rows from {start} on do not fit a cache of {capacity}");
            scatter_rows(&mut cache, item, dim, start as usize, update);
        }
        Ok(cache.into())
    })
}

/// Writes one item of `rows` to that item of a unique `cache`, from `start` of `dim` on and around its end.
pub fn scatter_rows(cache: &mut Tensor, item: usize, dim: usize, start: usize, rows: &Tensor) {
    let (to, from) = (cache.layout().narrowed(0, item, 1), rows.layout().narrowed(0, item, 1));
    let (len, before_end) = (from.shape[dim], from.shape[dim].min(to.shape[dim] - start));
    for (target, source, count) in [(start, 0, before_end), (0, before_end, len - before_end)] {
        cache.paste(&to.narrowed(dim, target, count), rows, &from.narrowed(dim, source, count));
    }
}
