//! The layers of hybrid language models that carry a state of a fixed size from one run to the next.

use super::attention::{infer, narrow, nonzero, sizes, with_heads};
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure};
use crate::graph::{Id, Rule};
use crate::nn::{Activation, Conv, ConvSettings, LinearAttention};
use crate::ops::{shape, view};
use crate::tensor::{DType, Tensor};

pub const OPERATORS: OperatorTable = &[
    ("CausalConvWithState", causal_conv),
    ("LinearAttention", linear_attention),
    ("com.microsoft.CausalConvWithState", causal_conv),
    ("com.microsoft.LinearAttention", linear_attention),
];

/// Refuses any of these attributes that does not have its default.
fn require_defaults(node: &mut Node, defaults: &[(&str, i64)]) -> Result<()> {
    for &(name, default) in defaults {
        ensure!(node.int(name, default)? == default, Format, "{name} other than {default} is not supported");
    }
    Ok(())
}

fn linear_attention(node: &mut Node) -> Result<Vec<Id>> {
    require_defaults(node, &[("state_window", 0)])?;
    // A hint for kernels that work in chunks.
    node.allow(&["chunk_size"]);
    let rules =
        [("gated_delta", (true, true)), ("gated", (true, false)), ("delta", (false, true)), ("linear", (false, false))];
    let fits = node.choice("update_rule", &rules)? == (node.has_input(4), node.has_input(5));
    ensure!(fits, Format, "decay is given for the gated rules alone, and beta for the delta rules alone");
    let (query_heads, key_heads) = (node.size("q_num_heads", None)?, node.size("kv_num_heads", None)?);
    let heads = Some(node.size("v_num_heads", Some(0))?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    let (scale, keeps_states) = (nonzero(node, "scale")?, node.wants(2));
    node.function(6, Rule::Custom(infer), move |inputs| {
        let (query, key) = (with_heads(inputs.tensor(0)?, query_heads)?, inputs.tensor(1)?);
        ensure!(query.dtype() == DType::F32, Dtype, "the query must be float32 or halves, not {}", query.dtype());
        let size = query.shape()[3];
        let decay = inputs.optional(4)?.map(|decay| with_heads(decay, heads)).transpose()?;
        let rate = inputs.optional(5)?.map(|rate| view::unsqueeze(rate, -1)).transpose()?;
        let [result, states] = LinearAttention {
            query: &query,
            key: &with_heads(key, sizes::<3>(key, "key")?[2] / size.max(1))?,
            value: &with_heads(inputs.tensor(2)?, heads)?,
            decay: decay.as_ref(),
            rate: rate.as_ref(),
            state: inputs.optional(3)?,
            scale: scale.unwrap_or((size as f64).sqrt().recip()) as f32,
            keeps_states,
        }
        .forward()?;
        let later = narrow(&states, 1, 1, states.shape()[1] - 1);
        Ok(vec![view::flatten(&result, 2, 3)?, view::select(&states, 1, -1)?, later].into())
    })
}

/// A depthwise convolution over `[batch, channels, length]`, whose padding is the end of the last run's input.
fn causal_conv(node: &mut Node) -> Result<Vec<Id>> {
    require_defaults(node, &[("ndim", 1), ("state_window", 0), ("channels_last", 0)])?;
    let silu = Some(Activation::Silu);
    let activation = node.choice("activation", &[("none", None), ("silu", silu), ("swish", silu)])?;
    let dilation = node.size("dilation", Some(1))?;
    ensure!(dilation > 0, Format, "the dilation cannot be 0");
    node.function(4, Rule::Same, move |inputs| {
        let (x, weight) = (inputs.tensor(0)?, inputs.tensor(1)?);
        let ([batch, channels, length], [filters, _, taps]) = (sizes(x, "input")?, sizes(weight, "weight")?);
        let shape = [batch, channels, taps.saturating_sub(1).saturating_mul(dilation)];
        let past = inputs.optional(3)?.map_or_else(|| Tensor::zeros(x.dtype(), &shape), |past| Ok(past.clone()))?;
        let fits = filters == channels && past.shape() == shape;
        ensure!(fits, Shape, "expected {channels} filters and a state of shape {}", List(&shape));
        let padded = shape::cat(&[past, x.clone()], 2)?;
        let settings = ConvSettings { stride: vec![1], dilation: vec![dilation], groups: channels, transposed: false };
        let result = match x.numel() {
            0 => x.clone(),
            _ => Conv::new(weight, inputs.optional(2)?, settings)?.forward(&padded, &[[0, 0]], None, activation)?,
        };
        Ok(vec![result, narrow(&padded, 2, length, shape[2])].into())
    })
}
