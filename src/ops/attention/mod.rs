//! Scaled dot-product attention.
//!
//! `blocks` walks the keys a block at a time with a running softmax, so only a strip of scores ever exists.

mod blocks;
mod heads;
mod kernels;

pub use blocks::Attention;
pub use heads::Heads;

use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::tensor::{DType, Layout, Shape, Tensor, broadcast_shapes, checked_numel, merged_axes};
use blocks::Mask;

#[derive(Clone, Copy, Default)]
pub struct AttentionOptions<'a> {
    /// Bool, where true means attend, or floats that are added to the scores.
    pub mask: Option<&'a Tensor>,
    pub causal: bool,
    pub scale: Option<f64>,
    pub softcap: Option<f64>,
}

/// The last three sizes: heads, length and size. A matrix is one head.
fn sizes(x: &Tensor) -> [usize; 3] {
    let mut sizes = [1; 3];
    for (size, &own) in sizes.iter_mut().rev().zip(x.shape().iter().rev()) {
        *size = own;
    }
    sizes
}

fn batch_shape(x: &Tensor) -> &[usize] {
    &x.shape()[..x.rank().saturating_sub(3)]
}

fn joined(batch: &[usize], last: [usize; 3]) -> Shape {
    let mut shape = Shape::from_slice(batch);
    shape.extend_from_slice(&last);
    shape
}

/// A tensor with plain rows, in place if it has them, and its layout over the whole batch.
#[inline(never)]
fn with_plain_rows(x: &Tensor, dtype: DType, batch: &[usize]) -> Result<(Tensor, Layout)> {
    let in_place = x.storage_bytes().is_some() && x.dtype() == dtype && x.layout().strides.last() == Some(&1);
    let x = if in_place { x.clone() } else { x.dense_as(dtype)? };
    let layout = x.layout().broadcast_to(&joined(batch, sizes(&x)))?;
    Ok((x, layout))
}

#[inline(never)]
fn heads((x, layout): &(Tensor, Layout)) -> Heads<'_> {
    Heads {
        bytes: x.storage_bytes().unwrap_or_default(),
        dtype: x.dtype(),
        offset: layout.offset,
        head_stride: layout.strides[layout.rank() - 3],
        row_stride: layout.strides[layout.rank() - 2],
    }
}

pub fn attention(query: &Tensor, key: &Tensor, value: &Tensor, options: AttentionOptions) -> Result<Tensor> {
    let [query_heads, queries, size] = sizes(query);
    let [key_heads, keys, key_size] = sizes(key);
    let [value_heads, values, value_size] = sizes(value);
    ensure!(
        query.rank().min(key.rank()).min(value.rank()) >= 2
            && (key_size, value_heads, values) == (size, key_heads, keys)
            && query_heads.is_multiple_of(key_heads),
        Shape,
        "query {}, key {} and value {} do not fit; expected [..., heads, queries, size], [..., groups, keys, size] \
         and [..., groups, keys, valueSize], where groups divides heads",
        List(query.shape()),
        List(key.shape()),
        List(value.shape())
    );
    ensure!(
        options.scale.is_none_or(f64::is_finite) && options.softcap.is_none_or(|cap| cap > 0.0 && cap.is_finite()),
        Value,
        "scale must be finite, and softcap finite and above 0"
    );
    let batch = broadcast_shapes(batch_shape(query), batch_shape(key))?;
    let batch = broadcast_shapes(&batch, batch_shape(value))?;
    let rank = query.rank().max(key.rank()).max(value.rank());
    let shape = joined(&batch, [query_heads, queries, value_size]);
    let shape = &shape[shape.len() - rank..];
    let scores = joined(&batch, [query_heads, queries, keys]);
    let mut mask_layout = None;
    if let Some(mask) = options.mask {
        ensure!(
            !mask.dtype().is_int(),
            Dtype,
            "a mask is bool (true means attend) or float (added to the scores), not {}; convert with to(\"bool\")",
            mask.dtype()
        );
        mask_layout = Some(mask.layout().broadcast_to(&scores)?);
    }
    let dtype = query.dtype().promote(key.dtype());
    let dtype = dtype.promote(value.dtype()).or_float();
    if checked_numel(shape)? == 0 || keys == 0 {
        return Tensor::zeros(dtype, shape);
    }

    if size == 0 {
        // Every score is 0, as it is for vectors of one zero.
        let zeros = |x: &Tensor| {
            let mut shape = Shape::from_slice(x.shape());
            shape[x.rank() - 1] = 1;
            Tensor::zeros(dtype, &shape)
        };
        return attention(&zeros(query)?, &zeros(key)?, value, options);
    }

    let computed = dtype.compute();
    let query = with_plain_rows(query, computed, &batch)?;
    let key = with_plain_rows(key, key.dtype(), &batch)?;
    let value = with_plain_rows(value, value.dtype(), &batch)?;
    let mask_layout = mask_layout.as_ref().unwrap_or(&query.1);
    let batch_dims: Shape = (0..batch.len()).collect();
    let axes = merged_axes(&[&query.1, &key.1, &value.1, mask_layout], &batch_dims);
    let mask = options.mask.map(|mask| Mask(mask, mask_layout));
    let job = Attention {
        query: heads(&query),
        key: heads(&key),
        value: heads(&value),
        query_heads,
        key_heads,
        queries,
        keys,
        size,
        value_size,
        causal: options.causal,
        scale: options.scale,
        softcap: options.softcap,
    };
    let mut out = Tensor::uninit(computed, shape)?;
    let strides = [queries * value_size, value_size];
    dispatch!(float, computed, T => job.run_batch::<T>(&axes, mask, out.values_mut(), strides))?;
    out.cast(dtype)
}
