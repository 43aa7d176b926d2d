//! How activations are rounded to 8 bits, and how a rounded span lies in memory.

use super::dots::{CodePlacement, DotLanes};
use crate::quant::panels::form::LINE;

/// The most values under one scale.
pub const MAX_SPAN: usize = 256;

// A span is a run of activations under one scale. In memory it is four words, at these byte offsets, and then its
// codes.
// A row is its spans, a trailer and space for its outliers.
/// The value that the span's integer sums start from. It cancels the bias that was added to the weight's codes.
pub const START: usize = 0;
/// The span's scale over the row's largest, times the gain of the weights' form.
pub const SCALE: usize = 4;
/// That scale times the sum of the codes, which the weights' offsets multiply.
pub const SUM: usize = 8;
/// The bits of its largest magnitude.
pub const PEAK: usize = 12;
pub const CODES: usize = 16;

/// Smaller magnitudes have no finite `127 / magnitude`.
pub const LEAST_MAGNITUDE: f32 = 4e-37;

/// The rounding that suits one weight and one set of kernels.
#[derive(Clone, Copy, PartialEq)]
pub struct ActivationRounding {
    pub lanes: DotLanes,
    pub placement: CodePlacement,
    /// The values in a row.
    pub depth: usize,
    pub span: usize,
    pub spans: usize,
    /// What was added to each code of the weight.
    pub bias: i32,
    pub gain: f32,
    /// Set when 8-bit codes are summed with [`DotLanes::Pairs`]: the weight's
    /// [norm](crate::quant::panels::QuantPanels::norm). Each span's scale is then enlarged until no sum can overflow 16
    /// bits.
    pub weight_norm: Option<f32>,
}

impl ActivationRounding {
    /// A rounding that suits both weights, if there is one.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        let weight_norm = self.weight_norm.zip(other.weight_norm).map(|(own, other)| own.max(other));
        let is_alike = Self { weight_norm: other.weight_norm, ..*self } == *other
            && self.weight_norm.is_some() == other.weight_norm.is_some();
        is_alike.then_some(Self { weight_norm, ..*self })
    }

    #[inline(always)]
    pub fn span_bytes(&self) -> usize {
        CODES + self.span * self.lanes.words()
    }

    /// The bytes of the weight's codes for a span, once they are unpacked.
    #[inline(always)]
    pub fn line_bytes(&self) -> usize {
        self.span / 4 * self.lanes.words() * LINE
    }
}
