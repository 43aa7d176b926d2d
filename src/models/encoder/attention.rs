//! Attention for a batch whose texts lie end to end. Each text attends only to itself.

use crate::error::Result;
use crate::graph::{Id, Inputs, Outputs};
use crate::models::builder::Builder;
use crate::ops::attention::{AttentionJob, AttentionSizes, Heads, MaskEffect, ScoreMask};
use crate::ops::index;
use crate::tensor::{DType, Layout, Tensor};

/// `projected` has the queries, keys and values. `bias` is absent, or what [`relative_bias`] gives.
pub fn add(builder: &mut Builder, heads: usize, [query, key, value]: [Id; 3], lengths: Id, bias: Id) -> Id {
    let body = Box::new(move |inputs: &mut Inputs| attend(heads, inputs));
    builder.function("Attention", &[query, key, value, lengths, bias], builder.width(query), body)
}

fn attend(heads: usize, inputs: &Inputs) -> Result<Outputs> {
    let (query, key, value) = (inputs.tensor(0)?, inputs.tensor(1)?, inputs.tensor(2)?);
    let width = query.shape()[1];
    let (size, mut start) = (width / heads, 0);
    let mut out = Tensor::uninit(DType::F32, query.shape())?;
    for &len in inputs.tensor(3)?.values::<u32>() {
        let len = len as usize;
        let text = |all| Heads::new::<f32>(&Tensor::values(all)[start..], size, width);
        let sizes =
            AttentionSizes { query_heads: heads, key_heads: heads, queries: len, keys: len, size, value_size: size };
        let bias = inputs.optional(4)?.map(|by_distance| bias_of_pairs(by_distance, len));
        let mask = bias.as_ref().map(|bias| ScoreMask::new(bias, MaskEffect::Add, bias.shape())).transpose()?;
        let job = AttentionJob::new(Default::default(), sizes, [text(query), text(key), text(value)]);
        AttentionJob { masks: mask.as_slice(), ..job }.run_by_position(&mut out.values_mut()[start..])?;
        start += len * width;
    }
    Ok(out.into())
}

/// MPNet has this many biases in each direction. Near keys have one each, and far ones share.
const BUCKETS: usize = 16;
/// The least distance in each bucket but the first: from 8 on, the factor between two is the root of 2.
const BUCKET_STARTS: [u8; BUCKETS - 1] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91];

/// What MPNet adds to a score, for each head and each key from `reach` places before the query to as many after it.
pub fn relative_bias(builder: &mut Builder, heads: usize, reach: usize) -> Result<Id> {
    let table = builder.weight("encoder.relative_attention_bias", &[2 * BUCKETS, heads])?;
    let mut buckets = Tensor::uninit(DType::U32, &[2 * reach + 1])?;
    for (key, bucket) in buckets.values_mut::<u32>().iter_mut().enumerate() {
        let by_distance = BUCKET_STARTS.iter().filter(|&&start| usize::from(start) <= key.abs_diff(reach)).count();
        *bucket = (by_distance + if key > reach { BUCKETS } else { 0 }) as u32;
    }
    let by_key = index::embedding(&table, &buckets)?;
    Ok(builder.graph.constant(by_key.with_layout(by_key.layout().transposed(0, 1)).dense_as(DType::F32)?))
}

/// Expands biases by distance to a view of `[heads, queries, keys]`. Each query's row starts one place earlier than the
/// row before it.
fn bias_of_pairs(by_distance: &Tensor, len: usize) -> Tensor {
    let (heads, distances) = (by_distance.shape()[0], by_distance.shape()[1]);
    assert!(len <= distances / 2);
    let mut layout = Layout::contiguous(&[heads, len, len]);
    layout.strides.copy_from_slice(&[by_distance.layout().strides[0], -1, 1]);
    layout.offset = by_distance.layout().offset + distances / 2;
    by_distance.with_layout(layout)
}
