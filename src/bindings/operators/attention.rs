//! Attention and rotary position embedding.

use crate::bindings::Indices;
use crate::bindings::macros::operators;
use crate::nn::{Attention, AttentionInputs};
use crate::ops::attention::{AttentionSettings, KeyWindow, MaskEffect};
use crate::ops::rope::rope;
use crate::tensor::Tensor;

operators! {
    /// `softmax(query . key * scale + mask) . value` on `[..., heads, length, size]`; `key` and `value` may have fewer
    /// heads. In a bool `mask`, true means attend. `causal` lines the last query up with the last key. `scale`
    /// defaults to `1 / sqrt(size)`, and `softcap` limits each score to `softcap * tanh(score / softcap)`.
    function attention(
        query: Tensor, key: Tensor, value: Tensor;
        mask: Option<Tensor>, causal: bool = false, scale: Option<f64>, softcap: Option<f64>
    ) -> Tensor {
        let window = KeyWindow::causal(causal);
        let attention = Attention::new(AttentionSettings { scale, softcap, window, ..Default::default() })?;
        let mask = mask.map(MaskEffect::usual);
        attention.forward_contiguous(AttentionInputs { masks: mask.as_slice(), ..AttentionInputs::new(&query, &key, &value) })
    }

    /// Rotary position embedding of `[..., length, size]`: pair `i` of a row is turned by its position times
    /// `theta ** (-2 * i / size)`. A pair is a value from each half of the row, or two neighbours if `interleaved`.
    method rope(x: Tensor, positions: Indices; theta: f64 = 10000.0, interleaved: bool = false) -> Tensor {
        rope(&x, &positions, theta, interleaved)
    }
}
