//! `com.microsoft.GroupQueryAttention`: causal attention with its rotary embedding and its cache, in one node.

use super::attention::{infer, join_heads, limit, narrow, nonzero, outputs, present, scatter_rows, sizes, split_heads};
use super::rotary::Positions;
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure, fail};
use crate::graph::{Id, Inputs, Outputs, Rule};
use crate::nn::{Attention, AttentionInputs};
use crate::ops::attention::{AttentionSettings, KeyWindow, MaskEffect, ScoreStage, SequenceSpan};
use crate::ops::elementwise::{self, Comparison};
use crate::ops::mask;
use crate::ops::rope::{self, Pairing};
use crate::tensor::{DType, MAX_ELEMENTS, Tensor};

pub const OPERATORS: OperatorTable = &[("com.microsoft.GroupQueryAttention", lower)];

// The places of the inputs, after the query, key and value. Keys come before values, and cosines before sines.
const PAST: usize = 3;
/// For each sequence, the position of its last key.
const LAST_KEYS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const TABLES: usize = 7;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;

struct GroupQuery {
    layer: Attention,
    heads: usize,
    key_heads: usize,
    rotary: Option<Pairing>,
    /// Whether every head has a sink of 0 unless it is given one.
    is_smooth: bool,
    stage: Option<ScoreStage>,
}

fn lower(node: &mut Node) -> Result<Vec<Id>> {
    for name in ["k_quant_type", "v_quant_type"] {
        node.choice(name, &[("NONE", ())])?;
    }
    for name in ["kv_cache_bit_width", "sliding_window_cache"] {
        ensure!(!node.flag(name, false)?, Format, "{name} is not supported");
    }
    // These only concern inputs that are refused.
    node.allow(&["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    // The window counts the query's own position.
    let local = limit(node, "local_window_size")?;
    ensure!(local != Some(0), Format, "local_window_size cannot be 0");
    let window = KeyWindow { before: local.map(|size| size - 1), ..KeyWindow::causal(node.flag("causal", true)?) };
    let (scale, softcap) = (nonzero(node, "scale")?, nonzero(node, "softcap")?.filter(|&cap| cap > 0.0));
    let pairing = Pairing::new(node.flag("rotary_interleaved", false)?);
    let operator = GroupQuery {
        layer: Attention::new(AttentionSettings { scale, softcap, window, ..Default::default() })?,
        heads: node.size("num_heads", None)?,
        key_heads: node.size("kv_num_heads", None)?,
        rotary: node.flag("do_rotary", false)?.then_some(pairing),
        is_smooth: node.int("smooth_softmax", 0)? == 1,
        stage: match (node.int("qk_output", 0)?, node.wants(3)) {
            (0..=2, false) => None,
            (1, true) => Some(ScoreStage::Masked),
            (2, true) => Some(ScoreStage::Weights),
            _ => fail!(Format, "qk_output must be 1 or 2 where the scores are an output"),
        },
    };
    node.function(SINKS + 1, Rule::Custom(infer), move |inputs| operator.run(inputs))
}

impl GroupQuery {
    /// The query, key and value, by head.
    fn operands(&self, inputs: &Inputs) -> Result<[Tensor; 3]> {
        let (heads, key_heads, query) = (self.heads, self.key_heads, inputs.tensor(0)?);
        sizes::<3>(query, "query")?;
        if let Some(key) = inputs.optional(1)? {
            return Ok([
                split_heads(query, heads)?,
                split_heads(key, key_heads)?,
                split_heads(inputs.tensor(2)?, key_heads)?,
            ]);
        }
        let all = split_heads(query, heads.saturating_add(2 * key_heads))?;
        Ok([(0, heads), (heads, key_heads), (heads + key_heads, key_heads)]
            .map(|(first, len)| narrow(&all, 1, first, len)))
    }

    fn run(&self, inputs: &Inputs) -> Result<Outputs> {
        let [mut query, mut key, value] = self.operands(inputs)?;
        let ([batch, _, length, _], new_keys) = (sizes(&query, "query")?, key.shape()[2]);
        let (total, last_keys, past) = (inputs.int(TOTAL_LENGTH)?, inputs.ints(LAST_KEYS)?, inputs.optional(PAST)?);
        // A prompt starts at the first key, and is padded at its end. Other tokens end at their sequence's last key.
        let is_prompt = total == length as i64 || past.is_none();
        let least = if is_prompt { 0 } else { length.max(new_keys) as i64 - 1 };
        ensure!(
            (length as i64..=MAX_ELEMENTS as i64).contains(&total)
                && last_keys.len() == batch
                && last_keys.iter().all(|last| (least..total).contains(last)),
            Value,
            "seqlens_k must be {batch} positions from {least} on, and below the total_sequence_length of {total}"
        );
        let span = |&last: &i64| match last as usize + 1 {
            keys if is_prompt => SequenceSpan { keys, first_query: 0 },
            keys => SequenceSpan::ending_together(length, keys),
        };
        let (spans, total): (Vec<SequenceSpan>, _) = (last_keys.iter().map(span).collect(), total as usize);

        if let Some(pairing) = self.rotary {
            let [cosines, sines] = angles(inputs, &spans, length, is_prompt)?;
            query = rope::rotate(&query, &cosines, &sines, pairing)?;
            // A layer may bring no keys, and share those of another.
            if new_keys > 0 {
                key = rope::rotate(&key, &cosines, &sines, pairing)?;
            }
        }
        let start = |span: &SequenceSpan| if is_prompt && new_keys > 0 { 0 } else { span.keys - new_keys };
        let starts: Vec<usize> = spans.iter().map(start).collect();
        let keys = cached(past, &key, &starts, total)?;
        let values = cached(inputs.optional(PAST + 1)?, &value, &starts, total)?;

        let bias = inputs.optional(BIAS)?.map(|bias| match bias.shape() {
            &[_, _, _, len] if len > total => (narrow(bias, 3, 0, total), MaskEffect::Add),
            _ => (bias.clone(), MaskEffect::Add),
        });
        let sinks = match inputs.optional(SINKS)? {
            Some(sinks) if sinks.numel() == self.heads => sinks.dense_as(DType::F32)?,
            Some(sinks) => fail!(Shape, "head_sink has shape {}, not [{}]", List(sinks.shape()), self.heads),
            None => Tensor::zeros(DType::F32, &[if self.is_smooth { self.heads } else { 0 }])?,
        };
        let [key, value] = [&keys, &values].map(|all| narrow(all, 2, 0, total));
        let operands = AttentionInputs {
            masks: bias.as_slice(),
            spans: &spans,
            sinks: sinks.values(),
            ..AttentionInputs::new(&query, &key, &value)
        };
        let (result, mut scores) = self.layer.forward_with_scores(operands, self.stage)?;
        if let Some(scores) = &mut scores {
            // onnxruntime gives 0 as the score of a hidden key.
            let hidden = elementwise::compare(scores, &f64::NEG_INFINITY.into(), Comparison::Eq)?;
            *scores = mask::masked_fill(scores, &hidden, &0.0.into())?;
        }
        Ok(outputs([join_heads(&result)?.cast(inputs.tensor(0)?.dtype())?, keys, values], scores))
    }
}

/// The cosines and sines of the new tokens.
fn angles(inputs: &Inputs, spans: &[SequenceSpan], length: usize, is_prompt: bool) -> Result<[Tensor; 2]> {
    let counted;
    let positions = match (inputs.optional(POSITIONS)?, spans) {
        (Some(_), _) if is_prompt => Positions::From(inputs.ints(POSITIONS)?.first().copied().unwrap_or(0)),
        (Some(ids), _) => Positions::Each(ids),
        (None, [span]) => Positions::From(span.first_query),
        (None, _) => {
            let mut ids = Tensor::uninit(DType::I64, &[spans.len(), length])?;
            for (index, id) in ids.values_mut::<i64>().iter_mut().enumerate() {
                *id = spans[index / length].first_query + (index % length) as i64;
            }
            counted = ids;
            Positions::Each(&counted)
        }
    };
    Ok([positions.rows(inputs.tensor(TABLES)?, length)?, positions.rows(inputs.tensor(TABLES + 1)?, length)?])
}

/// Each sequence's `past` up to its start, then its `new` rows, then zeros: `total` rows, or as many as `past` has.
fn cached(past: Option<&Tensor>, new: &Tensor, starts: &[usize], total: usize) -> Result<Tensor> {
    let [batch, heads, count, size] = sizes(new, "key and value")?;
    // Where a file names the size of a head in place of giving it, transformers.js feeds an empty past with 0 there.
    let past = past.filter(|past| !past.shape().ends_with(&[0, 0]));
    let shape = past.map_or(Ok([batch, heads, 0, size]), |past| sizes(past, "past key and value"))?;
    let len = shape[2];
    ensure!(
        shape == [starts.len(), heads, len, size]
            && batch == starts.len()
            && starts.iter().all(|&start| start <= len && start + count <= total),
        Shape,
        "a past of shape {} and new rows of shape {} do not make up the given lengths",
        List(&shape),
        List(new.shape())
    );
    if len + count == total && starts.iter().all(|&start| start == len) {
        return present(past, new, true);
    }
    let mut all = Tensor::zeros(new.dtype(), &[batch, heads, total.max(len), size])?;
    for (item, &start) in starts.iter().enumerate() {
        if let Some(past) = past {
            scatter_rows(&mut all, item, 2, 0, &narrow(past, 2, 0, start));
        }
        scatter_rows(&mut all, item, 2, start, new);
    }
    Ok(all)
}
