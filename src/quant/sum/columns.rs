//! Sums down the columns of a few rows of integer codes.
#![expect(unsafe_code)]

use crate::quant::Packed;
use crate::quant::decode::MARGIN;
use crate::quant::scales::ScaleReader;
use crate::quant::vectors::*;
use crate::simd::*;
use crate::tensor::{BLOCK, Scratch};
use seq_macro::seq;

/// Rows in a partial sum: few enough to add in float32 one after the other.
pub(super) const STACKED_ROWS: usize = 64;

/// Rows of 4-bit codes whose sum fits a byte.
const BYTE_ROWS: usize = 16;

impl Packed {
    /// For each element from `start` on, adds it and the `rows - 1` elements below it. Rows are `step` elements apart,
    /// and those past the end of the storage are left out.
    pub(super) fn column_sums(&self, mut start: usize, step: usize, rows: usize, mut out: &mut [f32]) {
        let (geometry, numel) = (&self.geometry, self.geometry.numel());
        while !out.is_empty() {
            // Each iteration takes columns that all have the same number of rows.
            let rows = rows.min((numel - start).div_ceil(step));
            let mut len = out.len().min(BLOCK).min(numel - start - (rows - 1) * step);
            let piece = geometry.piece(start, len);
            let line = geometry.axes[0];
            let has_same_blocks = step.is_multiple_of(line.size) || geometry.scale_count == 1;
            let shares_scales = has_same_blocks && rows > 1 && geometry.scale_index(start + step) == piece.first_scale;
            let is_done = if shares_scales && geometry.stored_bits() == 4 && geometry.scheme.format.gguf().is_none() {
                len = piece.len;
                self.add_rows(start, step, rows, BYTE_ROWS, &mut out[..len]);
                all_finite(&out[..len])
            } else {
                self.word_column_sums(start, step, rows, &mut out[..len]).map(|done| len = done).is_some()
            };
            if !is_done {
                self.add_rows(start, step, rows, 1, &mut out[..len]);
            }
            (start, out) = (start + len, &mut out[len..]);
        }
    }

    /// Adds up decoded rows. The codes of up to `most` rows that share their scales are added first, and decoded once.
    fn add_rows(&self, mut start: usize, step: usize, mut rows: usize, most: usize, out: &mut [f32]) {
        let (mut scratch, mut code_scratch, geometry, len) =
            (Scratch::uninit(), Scratch::uninit(), &self.geometry, out.len());
        let (values, codes) = (scratch.take(len), code_scratch.take::<i8>(MARGIN + len + 32));
        out.fill(0.0);
        while rows > 0 {
            let own = geometry.scale_index(start);
            let shares = |&row: &usize| geometry.scale_index(start + row * step) == own;
            let count = 1 + (1..most.min(rows)).take_while(shares).count();
            let added = (count > 1).then(|| self.add_nibbles(start, step, count, len, &mut codes[MARGIN..])).flatten();
            let count = added.map_or(1, |()| count);
            self.decode_codes(start, added.map(|()| bytemuck::cast_slice(codes)), values);
            add(out, values);
            (start, rows) = (start.wrapping_add(count.wrapping_mul(step)), rows - count);
        }
    }

    /// Adds `len` 4-bit codes of up to [`BYTE_ROWS`] rows without unpacking them, if they line up in their bytes.
    fn add_nibbles(&self, start: usize, step: usize, rows: usize, len: usize, sums: &mut [i8]) -> Option<()> {
        let geometry = &self.geometry;
        let (at, skip, rest) = geometry.locate(start);
        if geometry.stored_bits() != 4 || skip != 0 || len > rest || !step.is_multiple_of(geometry.row_len) {
            return None;
        }
        let (byte_step, vectors) = (geometry.locate(step).0, len.div_ceil(32));
        let bytes = self.bytes[at..].get(..(rows - 1) * byte_step + 16 * vectors)?;
        let (signs, nibble, excess) = (held(0x88u8), held(0xfu8), splat(8 * rows as u8));
        for (index, sums) in sums.as_chunks_mut::<32>().0[..vectors].iter_mut().enumerate() {
            let (mut low, mut high) = (splat(0u8) - excess, splat(0u8) - excess);
            let mut at = bytes.as_ptr().wrapping_add(16 * index);
            for _ in 0..rows {
                // SAFETY: `bytes` covers every row.
                let codes = unsafe { load_at(at) } ^ signs;
                (low, high) = (low + (codes & nibble), high + (shift_down(codes, 4) & nibble));
                at = at.wrapping_add(byte_step);
            }
            let (first, second) = low.interleave(high);
            store(sums, first.bitcast());
            store(&mut sums[16..], second.bitcast());
        }
        Some(())
    }

    /// [`Packed::column_sums`] with the sums in registers, for integer codes of which each 32 share a scale. Returns
    /// how many columns it did, or `None` if the layout does not suit it.
    fn word_column_sums(&self, start: usize, step: usize, rows: usize, out: &mut [f32]) -> Option<usize> {
        let geometry = &self.geometry;
        let (line, bits) = (geometry.axes[0], geometry.stored_bits() as usize);
        let format = geometry.scheme.format;
        // The offset of the codes in their block, and the distance in bytes from one 32 codes to the next.
        let (plane, spacing) = match format.gguf() {
            Some(gguf) => (gguf.sole_plane()?, gguf.bytes),
            None => (0, 4 * bits),
        };
        // GGUF's 4-bit codes are unsigned, and a byte holds codes `i` and `i + 16`, so the sums need reordering.
        let is_split = format.gguf().is_some() && bits == 4;
        let (at, _, rest) = geometry.locate(start);
        let first = geometry.piece(start, out.len().min(rest));
        // Every row must start at the same position within a block, and within a word.
        let period =
            if geometry.axes.len() == 1 && line.size.is_multiple_of(line.block) { line.block } else { line.size };
        let has_same_blocks = step.is_multiple_of(period) || geometry.scale_count == 1;
        let has_same_words = step.is_multiple_of(geometry.row_len) || rest == usize::MAX && step.is_multiple_of(32);
        let is_aligned = (start % geometry.row_len).is_multiple_of(32)
            && (first.scales == 1 || (line.block | first.phase).is_multiple_of(32));
        if !has_same_blocks || !has_same_words || !is_aligned || first.len < out.len().min(16) {
            return None;
        }
        let (mut scale_scratch, mut scratch) = (Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut scratch);
        let (scales, pitch) = match reader.in_place.filter(|_| geometry.has_running_scales()) {
            Some(all) => (
                &all[first.first_scale..],
                geometry.piece(start + step * usize::from(rows > 1), 1).first_scale - first.first_scale,
            ),
            None => {
                let scales = scale_scratch.take(rows * first.scales);
                for (row, own) in scales.chunks_mut(first.scales).enumerate() {
                    let index = geometry.scale_index(start + row * step);
                    own.copy_from_slice(&reader.scales(index, own.len())[..own.len()]);
                }
                (&*scales, first.scales)
            }
        };
        let kernel = match bits {
            8 => sum_columns::<8>,
            4 => sum_columns::<4>,
            _ => sum_columns::<2>,
        };
        let byte_step = geometry.locate(step).0;
        let mut scratch = Scratch::uninit();
        let sums: &mut [[f32; 32]] = scratch.take(first.len.div_ceil(32));
        for (index, sums) in sums.iter_mut().enumerate() {
            let bytes =
                self.bytes[at + plane + index * spacing..].get(..(rows - 1) * byte_step + (4 * bits).max(16))?;
            let block = (first.phase + 32 * index) / first.block;
            kernel(rows, (bytes, byte_step), (&scales[block..], pitch), if is_split { 0x88 } else { 0 }, sums);
            if is_split {
                for (place, sum) in (*sums).into_iter().enumerate() {
                    sums[place / 2 + place % 2 * 16] = sum;
                }
            }
        }
        out[..first.len].copy_from_slice(&sums.as_flattened()[..first.len]);
        Some(first.len)
    }
}

/// For 32 columns of `BITS`-bit codes, the sum of each code times its row's scale. `step` and `scale_step` are the
/// distances between rows. XOR with `flip` turns a byte of 4-bit codes into two's complement.
#[inline(never)]
fn sum_columns<const BITS: u32>(
    rows: usize,
    (bytes, step): (&[u8], usize),
    (scales, scale_step): (&[f32], usize),
    flip: u8,
    out: &mut [f32; 32],
) {
    assert!((rows - 1) * step + (4 * BITS as usize).max(16) <= bytes.len() && (rows - 1) * scale_step < scales.len());
    let (zero, flip) = (splat(0.0f32), splat(flip).bitcast::<I32>());
    let halves: [I16; 2] = [held(1i32).bitcast(), held(1i32 << 16).bitcast()];
    let (mut sums, mut at, mut scale_at) = (seq!(_ in 0..8 { [#(zero,)*] }), bytes.as_ptr(), scales.as_ptr());
    for _ in 0..rows {
        // SAFETY: the assertion covers every row.
        let load = |offset: usize| unsafe { load_at(at.add(offset)) }.bitcast::<I32>();
        let scale = unsafe { *scale_at };
        // Each lane holds eight codes; at eight bits, four in each of two vectors.
        let words = match BITS {
            8 => [load(0), load(16)],
            4 => [load(0) ^ flip, load(0)],
            _ => [load(0).bitcast::<I16>().widen().0, load(0)],
        };
        seq!(K in 0..8 {
            let field: u32 = K;
            let code = if BITS == 4 {
                // Shifts are the bottleneck, so shift 16-bit lanes, two codes at once, and pick one by a dot product.
                ((words[0].bitcast::<I16>() << (12 - field % 4 * 4)) >> 12).pairwise_dot_product(halves[field as usize / 4])
            } else {
                (words[(field * BITS / 32) as usize] << (32 - BITS - field * BITS % 32)) >> (32 - BITS)
            };
            sums[K] = code.to_float::<F32>().mul_add(scale, sums[K]);
        });
        (at, scale_at) = (at.wrapping_add(step), scale_at.wrapping_add(scale_step));
    }
    // Each vector holds the same field of four words. Transposing puts the columns back in order.
    let (half_step, pitch) = if BITS == 8 { (16, 4) } else { (4, 8) };
    seq!(HALF in 0..2 {
        let half: usize = HALF;
        let [a, b, c, d] = four!(|i| sums[4 * half + i]);
        let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
        let ((a, b), (c, d)) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
        four!(|i| store(&mut out[half_step * half + pitch * i..], [a, b, c, d][i]));
    });
}
