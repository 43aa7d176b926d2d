//! Writes rows of codes, a byte each, into the chunks of a panel.
#![expect(unsafe_code)]

use super::PanelLayout;
use super::form::{CHUNK, LINE, ROWS, WordTerm, terms};
use crate::simd::*;
use crate::tensor::Scratch;
use seq_macro::seq;
use std::ops::Range;

/// The codes of each row that are reordered at once.
const SLAB: usize = 1024;

/// Takes a row, a column, space for whole sixty-fours of codes from there on, and how many of them the row has.
type ReadCodes<'a> = &'a dyn Fn(usize, usize, &mut [u8], usize);

impl PanelLayout {
    /// Fills in a zeroed panel's codes. Those that `read` gives are signed ones plus `excess`, as is `padding`.
    pub(super) fn put_codes(
        &self,
        rows: Range<usize>,
        row_len: usize,
        excess: u8,
        padding: u8,
        read: ReadCodes,
        panel: &mut [u8],
    ) {
        let form = self.form();
        let terms: [[WordTerm; 3]; 8] = std::array::from_fn(|step| terms(form.bits, step));
        let mut scratch = Scratch::uninit();
        let slab: &mut [u8] = scratch.take(ROWS * SLAB);
        for column in (0..row_len).step_by(SLAB) {
            let len = SLAB.min(row_len - column);
            for (row, codes) in (rows.start..).zip(slab.chunks_exact_mut(SLAB)) {
                let known = if row < rows.end { len } else { 0 };
                if known > 0 {
                    read(row, column, &mut codes[..len.next_multiple_of(64)], len);
                }
                codes[known..len.next_multiple_of(CHUNK)].fill(padding);
            }
            let mut codes = slab.as_ptr();
            for chunk in self.stretch(0, column / CHUNK..(column + len).div_ceil(CHUNK)).chunks() {
                let chunk = panel[chunk..][..form.chunk_bytes()].as_mut_ptr();
                // SAFETY: the slab holds these codes of every row, and `terms` are those of the chunk.
                unsafe { encode_chunk(codes, self.bias.wrapping_sub(excess), &terms, chunk) };
                codes = codes.wrapping_add(CHUNK);
            }
        }
    }
}

/// Fills a zeroed chunk from codes whose rows are [`SLAB`] apart.
#[inline(never)]
unsafe fn encode_chunk(codes: *const u8, bias: u8, terms: &[[WordTerm; 3]; 8], chunk: *mut u8) {
    let mut scratch = std::mem::MaybeUninit::<[[u32; ROWS]; 8]>::uninit();
    let steps = scratch.as_mut_ptr().cast::<u32>();
    unsafe {
        for square in 0..8 {
            let (row, step) = (square / 2 * 4, square % 2 * 4);
            transpose(
                codes.add(row * SLAB + 4 * step).cast(),
                SLAB as isize / 4,
                steps.add(step * ROWS + row),
                ROWS as isize,
            );
        }
        for (step, terms) in terms.iter().enumerate() {
            let used = &terms[..1 + usize::from(terms[1].owned != 0) + usize::from(terms[2].owned != 0)];
            let words = |term: &WordTerm, quad: usize| chunk.add(term.word * LINE).add(16 * quad).cast::<u32>();
            seq!(QUAD in 0..4 {
                let mut missing~QUAD: U32 = (load_at(steps.add(step * ROWS).add(4 * QUAD)).to_bytes() + bias).bitcast();
            });
            // Only a split code has stray bits to cancel.
            if used.len() > 1 {
                for term in used {
                    seq!(QUAD in 0..4 { missing~QUAD ^= load_at(words(term, QUAD)) >> term.shift; });
                }
            }
            for term in used {
                let owned: U32 = splat(term.owned).bitcast();
                seq!(QUAD in 0..4 { store_at(words(term, QUAD), load_at(words(term, QUAD)) | ((missing~QUAD & owned) << term.shift)); });
            }
        }
    }
}
