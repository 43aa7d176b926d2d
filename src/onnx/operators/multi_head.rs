//! `com.microsoft`'s MultiHeadAttention, and its Attention, which first computes the query, key and value with one
//! matrix product.

use super::attention::{infer, join_heads, nonzero, outputs, present, sizes, split_heads};
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure, fail};
use crate::graph::operators::{Binary, MatMul};
use crate::graph::{Function, Id, Inputs, Outputs, Rule};
use crate::nn::{Attention, AttentionInputs};
use crate::ops::attention::{AttentionSettings, KeyWindow, MaskEffect, ScoreStage, SequenceSpan};
use crate::ops::elementwise::{self, Comparison};
use crate::ops::{shape, view};
use crate::tensor::{DType, Tensor};

pub const OPERATORS: OperatorTable =
    &[("com.microsoft.Attention", projected), ("com.microsoft.MultiHeadAttention", multi_head)];

#[derive(Clone, Copy)]
struct MultiHead {
    layer: Attention,
    heads: usize,
    /// What is added to the score of a masked key.
    penalty: f32,
}

impl MultiHead {
    fn read(node: &mut Node) -> Result<Self> {
        let (scale, window) = (nonzero(node, "scale")?, KeyWindow::causal(node.flag("unidirectional", false)?));
        Ok(Self {
            layer: Attention::new(AttentionSettings { scale, window, ..Default::default() })?,
            heads: node.size("num_heads", None)?,
            penalty: node.float("mask_filter_value", -10000.0)?,
        })
    }

    /// The result with its heads joined, and the scores. `past` keys come before the first query.
    fn attend(
        &self,
        [query, key, value]: [&Tensor; 3],
        past: usize,
        [mask, bias]: [Option<&Tensor>; 2],
        stage: Option<ScoreStage>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let ([batch, _, queries, _], [_, _, keys, _]) = (sizes(query, "query")?, sizes(key, "key")?);
        let mut masks = Vec::from_iter(bias.map(|bias| (bias.clone(), MaskEffect::Add)));
        if let Some(mask) = mask {
            let hidden = hidden_keys(mask, batch, keys)?.cast(query.dtype())?;
            masks.push((elementwise::mul(&hidden, &f64::from(self.penalty).into())?, MaskEffect::Add));
        }
        // A single query sees every key.
        let spans = [SequenceSpan { keys, first_query: if queries == 1 { keys } else { past } as i64 }];
        let operands = AttentionInputs { masks: &masks, spans: &spans, ..AttentionInputs::new(query, key, value) };
        let (result, scores) = self.layer.forward_with_scores(operands, stage)?;
        Ok((join_heads(&result)?.cast(query.dtype())?, scores))
    }
}

/// Which keys are hidden, as bools of `[batch, 1, queries or 1, keys]`. `mask` is either positive for the keys that are
/// seen, or a list of where each sequence ends, optionally followed by where each starts.
fn hidden_keys(mask: &Tensor, batch: usize, keys: usize) -> Result<Tensor> {
    if let 2 | 3 = mask.rank() {
        let hidden = view::unsqueeze(&elementwise::compare(mask, &0.0.into(), Comparison::Le)?, 1)?;
        return if mask.rank() == 2 { view::unsqueeze(&hidden, 1) } else { Ok(hidden) };
    }
    let is_list = mask.rank() == 1 && [batch, 2 * batch, 3 * batch + 2].contains(&mask.numel());
    ensure!(is_list, Shape, "a mask of shape {} does not fit a batch of {batch}", List(mask.shape()));
    let (bounds, mut hidden) = (mask.dense_as(DType::I64)?, Tensor::uninit(DType::Bool, &[batch, 1, 1, keys])?);
    let bounds = bounds.values::<i64>();
    for (item, row) in hidden.bytes_mut().chunks_exact_mut(keys.max(1)).enumerate() {
        let seen = if bounds.len() == 2 * batch { bounds[batch + item] } else { 0 }..bounds[item];
        row.iter_mut().zip(0..).for_each(|(is_hidden, key)| *is_hidden = u8::from(!seen.contains(&key)));
    }
    Ok(hidden)
}

/// Part `index` of `[batch, length, heads, parts, size]`, by head.
fn packed_part(x: &Tensor, index: isize) -> Result<Tensor> {
    sizes::<5>(x, "packed input")?;
    view::transpose(&view::select(x, 3, index)?, 1, 2)
}

fn multi_head(node: &mut Node) -> Result<Vec<Id>> {
    let (operator, wants_cache) = (MultiHead::read(node)?, node.wants(1));
    let stage = node.wants(3).then_some(ScoreStage::Masked);
    ensure!(node.has_input(6) == node.has_input(7), Format, "past keys and values must be given together");
    node.function(8, Rule::Custom(infer), move |inputs| {
        let (query, split) = (inputs.tensor(0)?, |x: &Tensor| split_heads(x, operator.heads));
        ensure!(
            query.rank() != 4,
            Shape,
            "the query must have 3 dims, or 5 if packed, not shape {}",
            List(query.shape())
        );
        let mut operands = match (inputs.optional(1)?, inputs.optional(2)?) {
            (Some(key), Some(value)) => [split(query)?, split(key)?, split(value)?],
            (Some(both), None) => [split(query)?, packed_part(both, 0)?, packed_part(both, 1)?],
            (None, _) => [packed_part(query, 0)?, packed_part(query, 1)?, packed_part(query, 2)?],
        };
        if let Some(bias) = inputs.optional(3)? {
            let widths = operands.each_ref().map(|x| x.shape()[1] * x.shape()[3]);
            // Keys and values that come by head are a cache, and have their bias already.
            let count = if inputs.optional(1)?.is_some_and(|key| key.rank() == 4) { 1 } else { 3 };
            for (x, bias) in operands.iter_mut().zip(view::split_into(bias, &widths, 0)?).take(count) {
                *x = Binary::Add.apply(x, &view::reshape_to(&bias, &[x.shape()[1], 1, x.shape()[3]])?)?;
            }
        }
        let [query, new_key, value] = &operands;
        let (key, value) =
            (present(inputs.optional(6)?, new_key, wants_cache)?, present(inputs.optional(7)?, value, wants_cache)?);
        let (past, masks) = (key.shape()[2] - new_key.shape()[2], [inputs.optional(4)?, inputs.optional(5)?]);
        let (result, scores) = operator.attend([query, &key, &value], past, masks, stage)?;
        Ok(outputs([result, key, value], scores))
    })
}

fn projected(node: &mut Node) -> Result<Vec<Id>> {
    for name in ["do_rotary", "past_present_share_buffer"] {
        ensure!(!node.flag(name, false)?, Format, "{name} is not supported");
    }
    // It only concerns `do_rotary`.
    node.allow(&["rotary_embedding_dim"]);
    let (operator, widths) = (MultiHead::read(node)?, node.sizes("qkv_hidden_sizes")?);
    let (factors, bias) = ([node.input(0)?, node.input(1)?], node.optional(2));
    let product = node.add(MatMul, &factors);
    let product = if bias == Id::ABSENT { product } else { node.add(Binary::Add, &[product, bias]) };
    let body = move |inputs: &mut Inputs| {
        let all = inputs.tensor(0)?;
        let thirds = [sizes::<3>(all, "input")?[2] / 3; 3];
        let parts = view::split_into(all, if widths.is_empty() { &thirds } else { &widths }, 2)?;
        let [query, key, value] = &parts[..] else {
            fail!(Format, "qkv_hidden_sizes must be three sizes");
        };
        let (past, masks) = (inputs.optional(2)?, [inputs.optional(1)?, inputs.optional(3)?]);
        let split = |x: &Tensor| split_heads(x, operator.heads);
        let (query, mut key, mut value) = (split(query)?, split(key)?, split(value)?);
        // One cache holds the keys and then the values.
        let mut both = None;
        if past.is_some() || inputs.output_count > 1 {
            let cache = both.insert(present(past, &shape::stack(vec![key, value], 0)?, true)?);
            [key, value] = [0, 1].map(|part| cache.with_layout(cache.layout().selected(0, part)));
        }
        let (result, _) = operator.attend([&query, &key, &value], key.shape()[2] - query.shape()[2], masks, None)?;
        Ok(Outputs::from([result].into_iter().chain(both).collect::<Vec<_>>()))
    };
    let inputs = [product, node.optional(3), node.optional(4), node.optional(5)];
    node.emit(Function::new("Attention", Rule::Custom(infer), Box::new(body)), &inputs)
}
