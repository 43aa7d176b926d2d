//! Enlarges float32 rows where they lie: a tap of four neighbouring outputs is a shuffle of one vector of inputs.

use super::windows::Windows;
use crate::error::Result;
use crate::simd::*;
use crate::tensor::Buffer;
use seq_macro::seq;

/// The rows that take a group of outputs in turn, while its taps are in registers.
const ROWS: usize = 16;

/// Where the vector of inputs starts, the bytes of it that each output takes, and the bits of their weights.
type Tap = [[u32; 4]; 3];

pub struct Enlargement {
    /// `taps` for each four outputs. The last four overlap those before them.
    table: Buffer<Tap>,
    taps: usize,
    inputs: usize,
    outputs: usize,
}

impl Enlargement {
    /// `windows` have float32 weights, at most `taps` (2 or 4) each, at least four inputs and more outputs.
    pub fn new(windows: &Windows, weights: &[u32], taps: usize) -> Result<Self> {
        let Windows { inputs, outputs, .. } = *windows;
        let mut table = Buffer::<Tap>::uninit(outputs.div_ceil(4) * taps)?;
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
                    // The top bit selects 0 in every engine: an infinity times no weight would be NaN.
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

    #[inline(never)]
    fn rows<const TAPS: usize>(&self, from: &[f32], pitch: usize, to: &mut [f32]) {
        let (outputs, rows) = (self.outputs, to.len() / self.outputs);
        let from = from[..(rows - 1) * pitch + self.inputs].as_ptr();
        for (group, taps) in self.table.as_chunks::<TAPS>().0.iter().enumerate() {
            let taps = seq!(TAP in 0..4 { [#({
                let [start, bytes, weights] = &taps[TAP % TAPS];
                (start[0] as usize, load(bytes).to_bytes(), load(weights).bitcast::<F32>())
            },)*] });
            let (mut row, mut out) = (from, to[(group * 4).min(outputs - 4)..].as_mut_ptr());
            for _ in 0..rows {
                // SAFETY: both vectors lie inside their rows.
                unsafe {
                    let shuffled = seq!(TAP in 0..4 {
                        [#(load_at(row.wrapping_add(taps[TAP].0)).to_bytes().swizzle_dyn(taps[TAP].1).bitcast::<F32>(),)*]
                    });
                    let mut sum = shuffled[0] * taps[0].2;
                    seq!(TAP in 1..4 {
                        if const { TAPS > TAP } {
                            sum = shuffled[TAP].mul_add(taps[TAP].2, sum);
                        }
                    });
                    store_at(out, sum);
                }
                (row, out) = (row.wrapping_add(pitch), out.wrapping_add(outputs));
            }
        }
    }
}
