//! Writes rows of codes into the chunks of a panel.
#![expect(unsafe_code)]

use super::PanelLayout;
use super::form::{CHUNK, LINE, ROWS, WordTerm, terms};
use crate::quant::vectors::{held, shift_down, shift_up};
use crate::simd::*;
use crate::tensor::Scratch;
use seq_macro::seq;
use std::ops::Range;

/// The codes of each row that are reordered at once.
const SLAB: usize = 1024;

/// `read(row, column, out, len)` unpacks `len` codes of a row from `column` on. `out` is padded to a multiple of 64.
type ReadCodes<'a> = &'a dyn Fn(usize, usize, &mut [u8], usize);

/// Rows of 4-bit codes, in which each chunk is sixteen bytes.
pub(super) struct Nibbles<'a> {
    /// From the first row's first code on.
    pub bytes: &'a [u8],
    pub row_bytes: usize,
    /// The bytes from one chunk to the next.
    pub step: usize,
    /// The bits in which a code differs from that of a panel.
    pub flipped: u8,
    pub order: &'static NibbleOrder,
}

/// Two byte shuffles that put a chunk's codes into a panel's order. Between the shuffles, each pair of bytes trades
/// nibbles: the first byte takes both low ones, and the second both high ones.
type NibbleOrder = [[u8; 16]; 2];

/// A byte holds two codes that follow each other.
pub(super) const NEIGHBOURS: NibbleOrder =
    [[0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15], [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]];
/// The low nibbles are the first sixteen codes, as in GGUF.
pub(super) const HALVES: NibbleOrder =
    [[0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15], [0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15]];

impl PanelLayout {
    /// Fills in a panel's codes straight from 4-bit codes, without unpacking them to bytes. Does nothing and returns
    /// false if the panel's codes have another width or need padding.
    #[inline(never)]
    pub(super) fn put_nibbles(&self, rows: Range<usize>, row_len: usize, from: &Nibbles, panel: &mut [u8]) -> bool {
        if self.form().bits != 4 || rows.len() < ROWS || !row_len.is_multiple_of(CHUNK) {
            return false;
        }
        let (before, after) = (load(&from.order[0]), load(&from.order[1]));
        let (flipped, second_nibble) = (splat(from.flipped * 0x11), held(0xf0u16).to_bytes());
        let (chunks, &Nibbles { row_bytes, step, .. }) = (self.stretch(0, 0..self.chunks), from);
        let bytes = &from.bytes[rows.start * row_bytes..][..(ROWS - 1) * row_bytes + (self.chunks - 1) * step + 16];
        let panel = panel[..self.panel_bytes].as_mut_ptr();
        for quad in 0..4 {
            let (mut source, lanes) = (bytes[4 * quad * row_bytes..].as_ptr(), panel.wrapping_add(16 * quad));
            for chunk in chunks.chunks() {
                let mut words = [[0u8; 16]; 4];
                seq!(I in 0..4 {
                    // SAFETY: `bytes` holds this chunk of every row.
                    let pairs = unsafe { load_at(source.add(I * row_bytes)) }.swizzle_dyn(before);
                    let traded = (pairs ^ shift_down(pairs, 4)) & second_nibble;
                    store(&mut words[I], (pairs ^ flipped ^ traded ^ shift_up(traded, 4)).swizzle_dyn(after));
                });
                // SAFETY: a chunk of the panel is four lines.
                unsafe { transpose::<u32>(words.as_ptr().cast(), 4, lanes.add(chunk).cast(), ROWS as isize) };
                source = source.wrapping_add(step);
            }
        }
        true
    }

    /// Fills in a zeroed panel's codes. `padding`, and the codes that `read` gives, are signed codes plus `excess`.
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
            // A code that is split over words is read as their XOR, so cancel the bits that earlier steps left in them.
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
