//! The inner loops of sums along rows.
#![expect(unsafe_code)]

use crate::quant::Format;
use crate::quant::vectors::*;
use crate::simd::*;

/// How codes become terms: each byte is one; each half of a byte is one, with an excess; or each half is looked up.
pub const BYTES: u8 = 0;
pub const NIBBLES: u8 = 1;
pub const LOOKED_UP: u8 = 2;

#[derive(Clone, Copy)]
pub struct Terms {
    /// What each value of half a byte adds.
    table: I8,
    /// The bits to flip to make both halves unsigned, and what 32 such terms exceed their codes by.
    signs: U8,
    excess: I32,
    factor: F32,
    /// The bits that count in the low and the high half of each byte.
    halves: [U8; 2],
    // V8 would rebuild a constant in every iteration of a loop.
    ones: I16,
}

impl Terms {
    pub fn of(format: &Format) -> Self {
        let (table, factor) = match format.float() {
            // Doubling makes e2m1's values whole.
            Some(_) => ([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12i8], 0.5f32),
            _ if format.bits == 4 => ([0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1], 1.0),
            _ => ([0, 1, -2, -1, 1, 2, -1, 0, -2, -1, -4, -3, -1, 0, -3, -2], 1.0),
        };
        let (signs, zero) = format.gguf().map_or((0x88u8, 8), |gguf| (0, gguf.zero));
        Self {
            table: load(&table),
            signs: splat(signs),
            excess: splat(32 * i32::from(zero)),
            factor: splat(factor),
            halves: [splat(0xfu8), splat(0xfu8)],
            ones: splat(1i16),
        }
    }

    /// Makes [`LOOKED_UP`] count only these bits.
    pub fn keep(&mut self, bits: U8) {
        self.halves = [self.halves[0] & bits, self.halves[1] & shift_down(bits, 4)];
    }

    /// The sum of the terms in each two bytes.
    #[inline(always)]
    fn pairs<const KIND: u8>(&self, bytes: U8) -> I16 {
        let halves = |bytes: U8| (bytes & self.halves[0], shift_down(bytes, 4) & self.halves[1]);
        let terms: I8 = match KIND {
            BYTES => bytes.bitcast(),
            NIBBLES => (halves(bytes ^ self.signs).0 + halves(bytes ^ self.signs).1).bitcast(),
            _ => self.table.swizzle_dyn(halves(bytes).0) + self.table.swizzle_dyn(halves(bytes).1),
        };
        terms.pairwise_widening_add()
    }
}

/// Sums groups of `SIZE` bytes that are `stride` apart.
#[inline(never)]
pub fn sum_groups<const SIZE: usize, const KIND: u8>(
    bytes: &[u8],
    stride: usize,
    &terms: &Terms,
    out: &mut [[f32; 4]],
) {
    assert!(stride >= SIZE && out.len() * 4 * stride <= bytes.len());
    let mut at = bytes.as_ptr();
    for out in out {
        // SAFETY: every load lies within the four groups that the assertion allows for each output.
        macro_rules! pairs {
            ($offset:expr) => {
                terms.pairs::<KIND>(unsafe { load_at(at.add($offset)) })
            };
        }
        let quads = |pairs: I16| pairs.pairwise_dot_product(terms.ones);
        let halve = |first: I32, second: I32| quads(first.saturating_narrow(second));
        let sums = match SIZE {
            4 => quads(pairs!(0)),
            8 => halve(quads(pairs!(0)), quads(pairs!(16))),
            _ => {
                let [a, b, c, d] = four!(|i| quads(if SIZE == 32 {
                    pairs!(i * stride) + pairs!(i * stride + 16)
                } else {
                    pairs!(i * stride)
                }));
                halve(halve(a, b), halve(c, d))
            }
        };
        store(
            out,
            if KIND == NIBBLES { (sums - terms.excess).to_float() } else { sums.to_float::<F32>() * terms.factor },
        );
        at = at.wrapping_add(4 * stride);
    }
}

/// The steps over a segment of each of some rows.
#[derive(Clone, Copy)]
pub struct Walk {
    /// The bits that count in a step, and in the last one.
    pub whole: U8,
    pub last: U8,
    pub step: usize,
    pub steps: usize,
    pub first_steps: usize,
    pub steps_a_block: usize,
    pub row_bytes: usize,
    pub scales_a_row: usize,
}

impl Walk {
    /// The bytes that are loaded for so many rows.
    pub fn reach(&self, rows: usize) -> usize {
        (rows - 1) * self.row_bytes + (self.steps - 1) * self.step + 16
    }
}

#[inline(never)]
pub fn sum_segments<const KIND: u8>(bytes: &[u8], &walk: &Walk, &terms: &Terms, scales: &[f32], out: &mut [f32]) {
    let blocks = 1 + walk.steps.saturating_sub(walk.first_steps).div_ceil(walk.steps_a_block);
    assert!(walk.reach(out.len()) <= bytes.len() && (out.len() - 1) * walk.scales_a_row + blocks <= scales.len());
    let (mut row, mut row_scales) = (bytes.as_ptr(), scales.as_ptr());
    for out in out {
        let (mut at, mut scale, mut left, mut sums) = (row, row_scales, walk.first_steps, splat(0.0f32));
        macro_rules! scaled_sums {
            ($kept:expr) => {{
                // SAFETY: the assertion covers every step and its scale.
                let (bytes, scale) = unsafe { (load_at(at), *scale) };
                terms.pairs::<KIND>(bytes & $kept).pairwise_dot_product(terms.ones).to_float::<F32>() * scale
            }};
        }
        for _ in 1..walk.steps {
            sums += scaled_sums!(walk.whole);
            (at, left) = (at.wrapping_add(walk.step), left - 1);
            if left == 0 {
                (scale, left) = (scale.wrapping_add(1), walk.steps_a_block);
            }
        }
        *out = ((sums + scaled_sums!(walk.last)) * terms.factor).reduce_sum();
        (row, row_scales) = (row.wrapping_add(walk.row_bytes), row_scales.wrapping_add(walk.scales_a_row));
    }
}
