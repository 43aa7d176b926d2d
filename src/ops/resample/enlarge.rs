//! Enlarges float32 rows along the last dim without transposing them. Four adjacent outputs read inputs that fit one
//! vector, so each tap is a load and a shuffle.
#![expect(unsafe_code)]

use super::pass::PassInput;
use super::windows::Windows;
use crate::error::Result;
use crate::ops::matmul::operand::fetch;
use crate::simd::*;
use crate::tensor::Buffer;
use seq_macro::seq;
use std::ops::Range;

/// The rows that are processed for one group of outputs while its taps are in registers.
const ROWS: usize = 16;

/// Where the vector of inputs starts, the bytes of it that each output takes, and the bits of their weights.
type ShuffleTap = [[u32; 4]; 3];

/// Like [`ROWS`], for output rows that blend two enlarged rows.
const BLENDED_ROWS: usize = 32;

/// Input rows are prefetched for planes of at least this many outputs, since the processor does not predict reads that
/// go down columns.
const FETCHED_PLANE: usize = 40_000;

/// One output row: the weights of the input rows above and below it.
#[derive(Clone, Copy)]
struct Blend {
    weights: [f32; 2],
    next: NextBlend,
}

/// What the next output row blends.
#[derive(Clone, Copy, PartialEq)]
enum NextBlend {
    Same,
    /// The row below, and the one after it.
    Row,
    /// The row below, which is the last.
    Edge,
    Stop,
}

pub struct Enlargement {
    /// `taps` for each four outputs. The last four overlap those before them.
    table: Buffer<ShuffleTap>,
    taps: usize,
    inputs: usize,
    outputs: usize,
}

impl Enlargement {
    /// `windows` have float32 weights, at most `taps` (2 or 4) each, at least four inputs and more outputs.
    pub fn new(windows: &Windows, weights: &[u32], taps: usize) -> Result<Self> {
        let Windows { inputs, outputs, .. } = *windows;
        let mut table = Buffer::<ShuffleTap>::uninit(outputs.div_ceil(4) * taps)?;
        for (number, [start, bytes, factors]) in table.iter_mut().enumerate() {
            let (first, tap) = ((number / taps * 4).min(outputs - 4), number % taps);
            let base = (windows.get(first).start + tap).min(inputs - 4);
            *start = [base as u32; 4];
            for lane in 0..4 {
                let window = windows.get(first + lane);
                (bytes[lane], factors[lane]) = if tap < window.count {
                    let place = (window.start + tap - base) as u32;
                    (0x0302_0100 + 0x0404_0404 * place, weights[(first + lane) * windows.taps + tap])
                } else {
                    // An index with its top bit set selects 0 in every engine. A weight of 0 is not enough, as the
                    // input could be infinite.
                    (0x8080_8080, 0)
                };
            }
        }
        Ok(Self { table, taps, inputs, outputs })
    }

    /// Fills the rows of `to` from those at the start of `from`, which start `pitch` apart.
    pub fn apply(&self, from: &[f32], pitch: usize, to: &mut [f32]) {
        let rows = if self.taps == 2 { Self::rows::<2> } else { Self::rows::<4> };
        for (block, to) in to.chunks_mut(self.outputs.saturating_mul(ROWS)).enumerate() {
            rows(self, &from[block * ROWS * pitch..], pitch, to);
        }
    }

    /// Whether [`Enlargement::both_ways`] takes these windows for the dim before its own.
    pub fn follows(&self, down: &Windows) -> bool {
        // Antialiasing gives the first row one weight.
        self.taps == 2 && down.weights.is_some() && down.get(0).count == 2 && (2..down.outputs).contains(&down.inputs)
    }

    /// Writes the rows `outputs` of `planes` that also grow `down`. Each input row is enlarged in registers, where it
    /// serves all the rows that blend it.
    ///
    /// # Safety
    /// `from` and `to` have all the planes, and nothing else uses these rows of `to`.
    pub unsafe fn both_ways(
        &self,
        down: &Windows,
        outputs: Range<usize>,
        planes: usize,
        from: PassInput,
        to: *mut f32,
    ) {
        let weights: &[f32] = bytemuck::cast_slice(down.weights.as_deref().unwrap_or_default());
        let mut blends = [Blend { weights: [0.0; 2], next: NextBlend::Stop }; BLENDED_ROWS];
        // Take fewer rows where they are long or could evict each other from the cache.
        let step =
            if self.outputs >= 1000 || self.outputs.is_multiple_of(256) { BLENDED_ROWS / 2 } else { BLENDED_ROWS };
        for first in outputs.clone().step_by(step) {
            let rows = first..outputs.end.min(first + step);
            for (row, blend) in rows.clone().zip(&mut blends) {
                // Linear windows that grow move by at most one row, and have two weights but at the last row.
                let next = match down.get((row + 1).min(rows.end - 1)) {
                    _ if row + 1 == rows.end => NextBlend::Stop,
                    next if next.start == down.get(row).start => NextBlend::Same,
                    next if next.start + 1 < down.inputs => NextBlend::Row,
                    _ => NextBlend::Edge,
                };
                *blend = Blend { weights: [weights[row * down.taps], weights[row * down.taps + 1]], next };
            }
            let window = down.get(first);
            for plane in 0..planes {
                let row = from.skip(plane).bytes[window.start * from.line..].as_ptr();
                let out = to.wrapping_add((plane * down.outputs + first) * self.outputs);
                unsafe {
                    if down.outputs * self.outputs >= FETCHED_PLANE {
                        fetch(row, from.line as isize, down.span(rows.clone()).len(), 4 * self.inputs);
                        fetch(out.cast(), 0, 1, 4 * rows.len() * self.outputs);
                    }
                    self.blend_rows(blends.as_ptr(), window.start + 1 < down.inputs, row.cast(), from.line, out);
                }
            }
        }
    }

    /// Goes down the rows eight columns at a time. `pitch` counts bytes.
    #[inline(never)]
    unsafe fn blend_rows(&self, blends: *const Blend, has_below: bool, from: *const f32, pitch: usize, to: *mut f32) {
        let (mut groups, outputs, zero) = (self.table.as_ptr().cast::<[ShuffleTap; 2]>(), self.outputs, splat(0f32));
        let mut col = 0;
        while col < outputs {
            let (left, right) = (col.min(outputs - 4), (col + 4).min(outputs - 4));
            // SAFETY: there is a group for each four outputs, and `blends` stops before it leaves the rows.
            unsafe {
                let taps = [in_registers(&*groups), in_registers(&*groups.add(usize::from(right > left)))];
                let (mut row, mut blend, mut out) = (from, blends, (to.add(left), to.add(right)));
                let mut lower = [enlarged::<2>(row, &taps[0]), enlarged::<2>(row, &taps[1])];
                let mut next = if has_below { NextBlend::Row } else { NextBlend::Edge };
                while next != NextBlend::Stop {
                    let upper = lower;
                    row = row.wrapping_byte_add(pitch);
                    lower = if next == NextBlend::Row {
                        [enlarged::<2>(row, &taps[0]), enlarged::<2>(row, &taps[1])]
                    } else {
                        [zero, zero]
                    };
                    loop {
                        let (above, below) = (splat((*blend).weights[0]), splat((*blend).weights[1]));
                        next = (*blend).next;
                        store_at(out.0, lower[0].mul_add(below, upper[0] * above));
                        store_at(out.1, lower[1].mul_add(below, upper[1] * above));
                        (out, blend) = ((out.0.wrapping_add(outputs), out.1.wrapping_add(outputs)), blend.add(1));
                        if next != NextBlend::Same {
                            break;
                        }
                    }
                }
            }
            (col, groups) = (col + 8, groups.wrapping_add(2));
        }
    }

    #[inline(never)]
    fn rows<const TAPS: usize>(&self, from: &[f32], pitch: usize, to: &mut [f32]) {
        let (outputs, rows) = (self.outputs, to.len() / self.outputs);
        let from = from[..(rows - 1) * pitch + self.inputs].as_ptr();
        for (group, taps) in self.table.as_chunks::<TAPS>().0.iter().enumerate() {
            let taps = in_registers(taps);
            let (mut row, mut out) = (from, to[(group * 4).min(outputs - 4)..].as_mut_ptr());
            for _ in 0..rows {
                // SAFETY: both vectors lie inside their rows.
                unsafe { store_at(out, enlarged::<TAPS>(row, &taps)) };
                (row, out) = (row.wrapping_add(pitch), out.wrapping_add(outputs));
            }
        }
    }
}

/// The taps of four outputs, repeated if there are only two.
type Loaded = [(usize, U8, F32); 4];

#[inline(always)]
fn in_registers<const TAPS: usize>(taps: &[ShuffleTap; TAPS]) -> Loaded {
    seq!(TAP in 0..4 { [#({
        let [start, bytes, weights] = &taps[TAP % TAPS];
        (start[0] as usize, load(bytes).to_bytes(), load(weights).bitcast::<F32>())
    },)*] })
}

/// # Safety
/// The row has all its inputs.
#[inline(always)]
unsafe fn enlarged<const TAPS: usize>(row: *const f32, taps: &Loaded) -> F32 {
    let shuffled = seq!(TAP in 0..4 {
        [#(unsafe { load_at(row.wrapping_add(taps[TAP].0)) }.to_bytes().swizzle_dyn(taps[TAP].1).bitcast::<F32>(),)*]
    });
    let mut sum = shuffled[0] * taps[0].2;
    seq!(TAP in 1..4 {
        if const { TAPS > TAP } {
            sum = shuffled[TAP].mul_add(taps[TAP].2, sum);
        }
    });
    sum
}
