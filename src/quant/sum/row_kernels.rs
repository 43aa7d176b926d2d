//! The inner loops of sums along rows.
#![expect(unsafe_code)]

use crate::quant::Format;
use crate::quant::vectors::*;
use crate::simd::*;

/// The values of the kernels' `KIND` parameter, which says how a byte is summed: as one signed code, as two 4-bit codes
/// that are made unsigned first, or by looking up each of its halves in a table.
pub const BYTES: u8 = 0;
pub const NIBBLES: u8 = 1;
pub const LOOKED_UP: u8 = 2;

/// The constants that turn bytes of codes into the terms of a sum.
#[derive(Clone, Copy)]
pub struct Terms {
    /// For [`LOOKED_UP`]: the sum of the codes in each of the sixteen possible half bytes.
    table: I8,
    /// For [`NIBBLES`]: XOR with `signs` makes both codes of a byte unsigned, and a sum of 32 of them is then `excess`
    /// too large.
    signs: U8,
    excess: I32,
    factor: F32,
    /// The bits that count in the low and the high half of each byte.
    halves: [U8; 2],
    // Kept here because V8 would rebuild a constant in every iteration of a loop.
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

    /// The sums of the terms in each four bytes at `at`, of which the `kept` bits count, times `scale`.
    ///
    /// # Safety
    /// A vector at `at`, and the scale, must be readable.
    #[inline(always)]
    unsafe fn scaled_sums<const KIND: u8>(&self, at: *const u8, kept: U8, scale: *const f32) -> F32 {
        let (bytes, scale) = unsafe { (load_at(at), *scale) };
        self.pairs::<KIND>(bytes & kept).pairwise_dot_product(self.ones).to_float::<F32>() * scale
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
        let quads = |pairs: I16| pairs.pairwise_dot_product(terms.ones);
        let halve = |first: I32, second: I32| quads(first.saturating_narrow(second));
        // SAFETY: every load lies within the four groups that the assertion allows for each output.
        let sums = unsafe {
            match SIZE {
                4 => quads(terms.pairs::<KIND>(load_at(at))),
                8 => halve(quads(terms.pairs::<KIND>(load_at(at))), quads(terms.pairs::<KIND>(load_at(at.add(16))))),
                _ => {
                    let [a, b, c, d] = four!(|i| quads(if SIZE == 32 {
                        terms.pairs::<KIND>(load_at(at.add(i * stride)))
                            + terms.pairs::<KIND>(load_at(at.add(i * stride + 16)))
                    } else {
                        terms.pairs::<KIND>(load_at(at.add(i * stride)))
                    }));
                    halve(halve(a, b), halve(c, d))
                }
            }
        };
        store(
            out,
            if KIND == NIBBLES { (sums - terms.excess).to_float() } else { sums.to_float::<F32>() * terms.factor },
        );
        at = at.wrapping_add(4 * stride);
    }
}

/// How [`sum_segments`] goes through a segment of each row: in `steps` loads that are `step` bytes apart. The scale
/// changes after `first_steps` loads, and then after every `steps_per_block`.
#[derive(Clone, Copy)]
pub struct SegmentPlan {
    /// Masks of the bits that count in each load, and in the last one.
    pub whole: U8,
    pub last: U8,
    pub step: usize,
    pub steps: usize,
    pub first_steps: usize,
    pub steps_per_block: usize,
    pub row_bytes: usize,
    pub scales_per_row: usize,
}

impl SegmentPlan {
    /// The bytes that are loaded for so many rows.
    pub fn reach(&self, rows: usize) -> usize {
        (rows - 1) * self.row_bytes + (self.steps - 1) * self.step + 16
    }
}

#[inline(never)]
pub fn sum_segments<const KIND: u8>(
    bytes: &[u8],
    &plan: &SegmentPlan,
    &terms: &Terms,
    scales: &[f32],
    out: &mut [f32],
) {
    let blocks = 1 + plan.steps.saturating_sub(plan.first_steps).div_ceil(plan.steps_per_block);
    assert!(plan.reach(out.len()) <= bytes.len() && (out.len() - 1) * plan.scales_per_row + blocks <= scales.len());
    let (mut row, mut row_scales) = (bytes.as_ptr(), scales.as_ptr());
    for out in out {
        let (mut at, mut scale, mut left, mut sums) = (row, row_scales, plan.first_steps, splat(0.0f32));
        for _ in 1..plan.steps {
            // SAFETY: here and below, the assertion covers every step and its scale.
            sums += unsafe { terms.scaled_sums::<KIND>(at, plan.whole, scale) };
            (at, left) = (at.wrapping_add(plan.step), left - 1);
            if left == 0 {
                (scale, left) = (scale.wrapping_add(1), plan.steps_per_block);
            }
        }
        *out = ((sums + unsafe { terms.scaled_sums::<KIND>(at, plan.last, scale) }) * terms.factor).reduce_sum();
        (row, row_scales) = (row.wrapping_add(plan.row_bytes), row_scales.wrapping_add(plan.scales_per_row));
    }
}
