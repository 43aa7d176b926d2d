//! Scaled dot-product attention on tensors.

use super::KvCache;
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::attention::{
    AttentionJob, AttentionOutput, AttentionSettings, AttentionSizes, Heads, MaskEffect, ScoreMask, ScoreStage,
    SequenceSpan,
};
use crate::simd::FloatLane;
use crate::tensor::{Axes, DType, Element, Layout, Shape, Tensor, broadcast_shapes, checked_numel, merged_axes};

#[derive(Clone, Copy)]
pub struct Attention {
    settings: AttentionSettings,
}

/// Any views of `[..., heads, length, size]`, whose leading dims broadcast. A matrix is one head.
#[derive(Clone, Copy)]
pub struct AttentionInputs<'a> {
    pub query: &'a Tensor,
    /// May have fewer heads than the query. Each is then shared by a group of consecutive query heads.
    pub key: &'a Tensor,
    pub value: &'a Tensor,
    /// They broadcast to `[..., heads, queries, keys]`, and are applied in order.
    pub masks: &'a [(Tensor, MaskEffect)],
    /// One for each item of the batch, or one for all. With none, the last query lines up with the last key.
    pub spans: &'a [SequenceSpan],
    /// Attention sinks: for each query head, the score of one extra key whose value is zero.
    pub sinks: &'a [f32],
}

impl<'a> AttentionInputs<'a> {
    pub fn new(query: &'a Tensor, key: &'a Tensor, value: &'a Tensor) -> Self {
        Self { query, key, value, masks: &[], spans: &[], sinks: &[] }
    }
}

impl Attention {
    pub fn new(settings: AttentionSettings) -> Result<Self> {
        ensure!(
            settings.scale.is_none_or(f64::is_finite)
                && settings.softcap.is_none_or(|cap| cap > 0.0 && cap.is_finite()),
            Value,
            "scale must be finite, and softcap finite and above 0"
        );
        Ok(Self { settings })
    }

    /// Writes `[..., queries, heads, value_size]` to `out`.
    pub fn run(&self, inputs: AttentionInputs, out: &mut [f32]) -> Result<()> {
        let call = Call::new(self.settings, inputs)?;
        let len = checked_numel(&call.shape(call.sizes.value_size))?;
        ensure!(out.len() == len, Shape, "the result has {len} elements, not {}", out.len());
        call.run(AttentionOutput { values: out, by_position: true, scores: None })
    }

    /// Returns `[..., heads, queries, value_size]`. In memory the heads of one query are adjacent, so that joining them
    /// needs no copy.
    pub fn forward(&self, inputs: AttentionInputs) -> Result<Tensor> {
        Ok(Call::new(self.settings, inputs)?.results(true, None)?.0)
    }

    /// [`Attention::forward`] in row-major order.
    pub fn forward_contiguous(&self, inputs: AttentionInputs) -> Result<Tensor> {
        Ok(Call::new(self.settings, inputs)?.results(false, None)?.0)
    }

    /// [`Attention::forward`], and all the scores `[..., heads, queries, keys]` at some `stage`, if one is given.
    pub fn forward_with_scores(
        &self,
        inputs: AttentionInputs,
        stage: Option<ScoreStage>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        Call::new(self.settings, inputs)?.results(true, stage)
    }
}

/// The last three sizes: heads, length and size.
fn last_sizes(x: &Tensor) -> [usize; 3] {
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

/// A tensor that the loops can read, and its layout over the whole batch.
struct BatchOperand {
    tensor: Tensor,
    layout: Layout,
}

impl BatchOperand {
    /// Copies `x` unless its rows are contiguous already, and in `dtype` if one is given.
    #[inline(never)]
    fn new(x: &Tensor, dtype: Option<DType>, batch: &[usize]) -> Result<Self> {
        let shape = joined(batch, last_sizes(x));
        let operand = Self { tensor: x.clone(), layout: x.layout().broadcast_to(&shape)? };
        let suits = |heads: Heads| dtype.is_none_or(|dtype| dtype == heads.dtype);
        if x.layout().strides.last() == Some(&1) && operand.heads().is_some_and(suits) {
            return Ok(operand);
        }
        let copy = x.dense_as(dtype.unwrap_or(x.dtype()))?;
        let layout = copy.layout().broadcast_to(&shape)?;
        Ok(Self { tensor: copy, layout })
    }

    #[inline(never)]
    fn heads(&self) -> Option<Heads<'_>> {
        let Self { tensor: x, layout } = self;
        match x.encoding::<KvCache>() {
            Some(cache) => cache.lend(layout),
            None => Some(Heads::of(x.storage_bytes()?, x.dtype(), layout)),
        }
    }
}

/// Inputs that are known to fit each other.
struct Call<'a> {
    settings: AttentionSettings,
    inputs: AttentionInputs<'a>,
    sizes: AttentionSizes,
    batch: Shape,
    masks: Vec<ScoreMask<'a>>,
}

impl<'a> Call<'a> {
    #[inline(never)]
    fn new(settings: AttentionSettings, inputs: AttentionInputs<'a>) -> Result<Self> {
        let AttentionInputs { query, key, value, .. } = inputs;
        let [query_heads, queries, size] = last_sizes(query);
        let [key_heads, keys, key_size] = last_sizes(key);
        let [value_heads, values, value_size] = last_sizes(value);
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
        let batch = broadcast_shapes(&broadcast_shapes(batch_shape(query), batch_shape(key))?, batch_shape(value))?;
        let mut masks = Vec::new();
        for (mask, effect) in inputs.masks {
            masks.push(ScoreMask::new(mask, *effect, &joined(&batch, [query_heads, queries, keys]))?);
            ensure!(
                !mask.dtype().is_int(),
                Dtype,
                "a mask is bool (true means attend) or float (added to the scores), not {}; convert with to(\"bool\")",
                mask.dtype()
            );
        }
        let sizes = AttentionSizes { query_heads, key_heads, queries, keys, size, value_size };
        Ok(Self { settings, inputs, sizes, batch, masks })
    }

    /// The shape of a result with rows of `len`.
    fn shape(&self, len: usize) -> Shape {
        let AttentionInputs { query, key, value, .. } = self.inputs;
        let shape = joined(&self.batch, [self.sizes.query_heads, self.sizes.queries, len]);
        Shape::from_slice(&shape[shape.len() - query.rank().max(key.rank()).max(value.rank())..])
    }

    #[inline(never)]
    fn results(&self, by_position: bool, stage: Option<ScoreStage>) -> Result<(Tensor, Option<Tensor>)> {
        let AttentionInputs { query, key, value, .. } = self.inputs;
        let dtype = query.dtype().promote(key.dtype()).promote(value.dtype()).or_float();
        let mut shape = self.shape(self.sizes.value_size);
        // Without a dim for the heads, the two orders are the same.
        let heads = shape.len().checked_sub(3).filter(|_| by_position);
        if let Some(heads) = heads {
            shape.swap(heads, heads + 1);
        }
        let mut out = Tensor::uninit(dtype.compute(), &shape)?;
        let mut scores = stage.map(|_| Tensor::uninit(dtype.compute(), &self.shape(self.sizes.keys))).transpose()?;
        dispatch!(float, dtype, T => {
            let scores = stage.zip(scores.as_mut().map(Tensor::values_mut::<T>));
            self.run(AttentionOutput { values: out.values_mut(), by_position, scores })
        })?;
        if let Some(heads) = heads {
            out = out.with_layout(out.layout().transposed(heads, heads + 1));
        }
        Ok((out.cast(dtype)?, scores.map(|scores| scores.cast(dtype)).transpose()?))
    }

    fn run<T: FloatLane + Element>(&self, out: AttentionOutput<T>) -> Result<()> {
        if self.sizes.keys == 0 || (out.values.is_empty() && out.scores.as_ref().is_none_or(|all| all.1.is_empty())) {
            bytemuck::fill_zeroes(out.values);
            return Ok(());
        }
        let (operands, batch) = self.operands(T::DTYPE)?;
        self.job(&operands, &batch).run(out)
    }

    #[inline(never)]
    fn operands(&self, computed: DType) -> Result<([BatchOperand; 3], Axes)> {
        let (AttentionInputs { query, key, value, .. }, batch) = (self.inputs, &self.batch);
        let query = BatchOperand::new(query, Some(computed), batch)?;
        let (key, value) = (BatchOperand::new(key, None, batch)?, BatchOperand::new(value, None, batch)?);
        let axes = merged_axes(&[&query.layout, &key.layout, &value.layout], &(0..batch.len()).collect::<Shape>());
        Ok(([query, key, value], axes))
    }

    #[inline(never)]
    fn job<'j>(&'j self, operands: &'j [BatchOperand; 3], batch: &'j Axes) -> AttentionJob<'j> {
        let heads = operands.each_ref().map(|operand| operand.heads().expect("the operand was made readable"));
        let AttentionInputs { spans, sinks, .. } = self.inputs;
        AttentionJob { batch, masks: &self.masks, spans, sinks, ..AttentionJob::new(self.settings, self.sizes, heads) }
    }
}
