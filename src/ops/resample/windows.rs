//! Which inputs each output along one dim is made of.

use super::enlarge::Enlargement;
use crate::error::Result;
use crate::tensor::Buffer;
use std::ops::Range;

/// `count` inputs from `start`. Their weighted sum is divided by `divisor`.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: usize,
    pub count: usize,
    pub divisor: usize,
}

/// A pool's windows, which are evenly spaced.
#[derive(Clone, Copy)]
pub struct Sliding {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    /// The padding after the inputs that a mean counts, or `None` if it counts no padding at all.
    pub counted_after: Option<usize>,
}

enum WindowPlacement {
    Sliding(Sliding),
    /// Start, count and divisor.
    Listed(Buffer<[usize; 3]>),
}

pub struct Windows {
    pub inputs: usize,
    pub outputs: usize,
    /// From one input of a window to the next.
    pub dilation: usize,
    /// The weights, `taps` for each output, in the dtype that is summed. Without them every weight is 1.
    pub weights: Option<Buffer>,
    pub taps: usize,
    /// A faster way to the same sums, along the last dim.
    pub enlargement: Option<Enlargement>,
    placement: WindowPlacement,
}

impl Windows {
    /// A pool's windows. The padded input must fit an `isize`.
    pub fn sliding(inputs: usize, outputs: usize, dilation: usize, sliding: Sliding) -> Self {
        Self {
            inputs,
            outputs,
            dilation,
            weights: None,
            enlargement: None,
            taps: sliding.kernel,
            placement: WindowPlacement::Sliding(sliding),
        }
    }

    /// The identity: each output is the input at the same position.
    pub fn unchanged(len: usize) -> Self {
        Self::sliding(len, len, 1, Sliding { kernel: 1, stride: 1, padding: 0, counted_after: None })
    }

    /// Each output is made of a range of the inputs, and divided by their number for a `mean`.
    pub fn listed(
        inputs: usize,
        outputs: usize,
        mean: bool,
        range_of: &mut dyn FnMut(usize) -> Range<usize>,
    ) -> Result<Self> {
        let mut list = Buffer::uninit(outputs)?;
        let mut taps = 0;
        for (output, window) in list.iter_mut().enumerate() {
            let range = range_of(output);
            assert!(range.start <= range.end && range.end <= inputs);
            *window = [range.start, range.len(), if mean { range.len() } else { 1 }];
            taps = taps.max(range.len());
        }
        Ok(Self {
            inputs,
            outputs,
            dilation: 1,
            weights: None,
            enlargement: None,
            taps,
            placement: WindowPlacement::Listed(list),
        })
    }

    /// Makes a pool's means divide by the whole kernel, however far it reaches past the inputs.
    pub fn count_every_tap(&mut self) {
        if let WindowPlacement::Sliding(sliding) = &mut self.placement {
            sliding.counted_after = Some(usize::MAX);
        }
    }

    /// The window of an output, clipped to the inputs.
    #[inline(always)]
    pub fn get(&self, output: usize) -> Window {
        let [start, count, divisor] = match &self.placement {
            WindowPlacement::Listed(list) => list[output],
            WindowPlacement::Sliding(sliding) => {
                let start = (output * sliding.stride).wrapping_sub(sliding.padding);
                if start < self.inputs.saturating_sub((sliding.kernel - 1) * self.dilation) {
                    [start, sliding.kernel, sliding.kernel]
                } else {
                    self.clipped(sliding, output)
                }
            }
        };
        Window { start, count, divisor }
    }

    #[inline(never)]
    fn clipped(&self, sliding: &Sliding, output: usize) -> [usize; 3] {
        let first = output * sliding.stride;
        let taps_before = |end: usize| end.saturating_sub(first).div_ceil(self.dilation).min(sliding.kernel);
        let skipped = taps_before(sliding.padding);
        let count = taps_before(sliding.padding + self.inputs) - skipped;
        let start = (first + skipped * self.dilation).saturating_sub(sliding.padding);
        let padded = |after: usize| taps_before(after.saturating_add(sliding.padding + self.inputs));
        [start.min(self.inputs), count, sliding.counted_after.map_or(count, padded)]
    }

    /// For a pool: its stride, and the outputs whose windows meet no padding.
    pub fn interior(&self) -> Option<(usize, Range<usize>)> {
        let WindowPlacement::Sliding(Sliding { kernel, stride, padding, .. }) = self.placement else {
            return None;
        };
        let starts = (self.inputs + padding).saturating_sub((kernel - 1) * self.dilation);
        let end = starts.div_ceil(stride).min(self.outputs);
        Some((stride, padding.div_ceil(stride).min(end)..end))
    }

    /// Whether output `i` is made of inputs `2 i` and `2 i + 1`.
    pub fn are_pairs(&self) -> bool {
        let pairs =
            matches!(self.placement, WindowPlacement::Sliding(Sliding { kernel: 2, stride: 2, padding: 0, .. }));
        pairs && self.dilation == 1 && 2 * self.outputs <= self.inputs
    }

    /// The start, count and divisor of each window, unless they are a pool's.
    pub fn list(&self) -> Option<&[[usize; 3]]> {
        match &self.placement {
            WindowPlacement::Listed(list) => Some(list),
            WindowPlacement::Sliding(_) => None,
        }
    }

    /// The windows, if each output is a copy of one input.
    pub fn picks(&self) -> Option<&[[usize; 3]]> {
        self.list().filter(|_| self.taps == 1 && self.weights.is_none())
    }

    /// The inputs that some outputs, at least one, are made of.
    pub fn span(&self, outputs: Range<usize>) -> Range<usize> {
        let (mut start, mut end) = (self.inputs, 0);
        for window in outputs.map(|output| self.get(output)) {
            if window.count > 0 {
                start = start.min(window.start);
                end = end.max(window.start + (window.count - 1) * self.dilation + 1);
            }
        }
        start.min(end)..end
    }

    /// Whether the windows are the identity.
    pub fn change_nothing(&self) -> bool {
        let unchanged = |output| self.get(output).start == output;
        (self.inputs, self.taps) == (self.outputs, 1) && self.weights.is_none() && (0..self.outputs).all(unchanged)
    }
}
