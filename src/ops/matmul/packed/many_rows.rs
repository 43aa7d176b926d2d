//! Many rows of activations times a panel. A *slab*, some consecutive spans of the panel, is unpacked into the L1 cache
//! once. One kernel then serves every format, two rows at a time. The simplest codes need no unpacking.
#![expect(unsafe_code)]

use super::dots::{CodeReader, DotLanes, FLOATS, broadcast};
use super::one_row::start;
use super::rounding::{CODES, SCALE, SUM};
use crate::quant::panels::ChunkRange;
use crate::quant::panels::form::{CHUNK, CodeKind, FORMS, HALF_BITS, LINE, ROWS};
use crate::quant::panels::table::CodeTable;
use crate::simd::*;
use seq_macro::seq;

/// The type of [`unpack_codes`], which unpacks some chunks to the form that [`two_rows`] reads: a line for each word of
/// each step.
pub type UnpackCodes = unsafe fn(*const u8, ChunkRange, &CodeTable, *mut u8);

/// # Safety
/// The stretch must lie in panels of this form, and there must be space for their lines.
#[inline(never)]
pub unsafe fn unpack_codes<const FORM: usize, const LANES: u8>(
    panels: *const u8,
    stretch: ChunkRange,
    table: &CodeTable,
    mut lines: *mut u8,
) {
    let lanes = const { DotLanes::of(LANES) };
    let reader = CodeReader::<FORM, LANES>::load(table);
    unsafe {
        for chunk in stretch.chunks() {
            for quad in 0..4 {
                let (from, to) = (panels.add(chunk + 16 * quad), lines.add(16 * quad));
                seq!(STEP in 0..8 { let mut words~STEP = reader.read::<STEP>(from); });
                seq!(STEP in 0..8 {
                    if LANES == FLOATS || const { matches!(FORMS[FORM].codes, CodeKind::Table) } {
                        // The registers cannot hold every step's words.
                        words~STEP = reader.read::<STEP>(from);
                    }
                    seq!(WORD in 0..4 {
                        if const { DotLanes::of(LANES).words() > WORD } {
                            let line = to.add(STEP * lanes.words() * LINE).add(WORD * LINE);
                            store_at::<u32>(line.cast(), words~STEP[WORD]);
                        }
                    });
                });
            }
            lines = lines.add(8 * lanes.words() * LINE);
        }
    }
}

/// The space for a span's scales, followed by any offsets.
pub const FACTORS: usize = 2 * ROWS;

/// The type of [`unpack_factors`], which writes the scales and offsets of each span in some chunks as floats.
pub type UnpackFactors = unsafe fn(*const u8, ChunkRange, usize, &mut [[f32; FACTORS]]);

/// # Safety
/// The stretch must lie in panels of this form, and be as many whole spans as `out` has space for.
#[inline(never)]
pub unsafe fn unpack_factors<const FORM: usize>(
    panels: *const u8,
    stretch: ChunkRange,
    chunks_per_span: usize,
    out: &mut [[f32; FACTORS]],
) {
    let (form, half_bits) = (const { FORMS[FORM] }, std::hint::black_box(splat(HALF_BITS)));
    let mut next = stretch.groups(CHUNK / form.group(), chunks_per_span);
    for out in out {
        let ((header, group), out) = (next(), out.as_mut_ptr());
        unsafe {
            let header = panels.add(header);
            seq!(QUAD in 0..4 { store_at(out.add(4 * QUAD), form.factors(header, group, QUAD, false, half_bits)); });
            if const { FORMS[FORM].offsets } {
                seq!(QUAD in 0..4 { store_at(out.add(ROWS).add(4 * QUAD), form.factors(header, group, QUAD, true, half_bits)); });
            }
        }
    }
}

/// Consecutive spans of a panel, unpacked or where they lie.
pub struct UnpackedSlab {
    pub lines: *const u8,
    pub factors: *const f32,
    pub spans: usize,
    /// The bytes of one span's lines.
    pub span_bytes: usize,
    /// The bytes between one span's lines and the next's.
    pub gap: usize,
    /// The bytes from one span's factors to the next's.
    pub factor_step: usize,
}

/// Takes a slab, the matching spans of two rows of activations, and the running totals of both.
pub type TwoRows = unsafe fn(&UnpackedSlab, *const u8, *const u8, *mut f32);

/// Adds a slab times two rows to their totals. The eight integer sums take half of x64's registers, so the float totals
/// stay in memory. `FACTOR_KINDS` is 0 if a span has no factors, 1 for scales, and 2 for scales and offsets. With
/// `NIBBLES`, a line holds two steps of 4-bit codes, as it does in a panel.
///
/// # Safety
/// The activations must have been rounded for this slab and these lanes.
#[inline(never)]
pub unsafe fn two_rows<const LANES: u8, const FACTOR_KINDS: usize, const NIBBLES: bool>(
    slab: &UnpackedSlab,
    mut span0: *const u8,
    mut span1: *const u8,
    totals: *mut f32,
) {
    let lanes = const { DotLanes::of(LANES) };
    let UnpackedSlab { mut lines, mut factors, spans, span_bytes, gap, factor_step } = *slab;
    let nibble: U32 = if NIBBLES { std::hint::black_box(splat(0x0f0f_0f0fu32)) } else { splat(0u32) };
    unsafe {
        for _ in 0..spans {
            let end = lines.add(span_bytes);
            seq!(ROW in 0..2 { let (mut sums~ROW, mut codes~ROW) = (start(span~ROW), span~ROW.add(CODES)); });
            loop {
                if NIBBLES {
                    seq!(ROW in 0..2 {
                        let (first~ROW, second~ROW) = (broadcast(codes~ROW), broadcast(codes~ROW.add(4)));
                        codes~ROW = codes~ROW.add(8);
                    });
                    // Volatile loads keep their order, so each vector is used up before the next needs a register.
                    seq!(QUAD in 0..4 {
                        let both = load_volatile::<u32>(lines.add(16 * QUAD).cast());
                        seq!(ROW in 0..2 { sums~ROW[QUAD] = lanes.add(sums~ROW[QUAD], first~ROW, both & nibble); });
                        seq!(ROW in 0..2 { sums~ROW[QUAD] = lanes.add(sums~ROW[QUAD], second~ROW, (both >> 4) & nibble); });
                    });
                } else {
                    seq!(ROW in 0..2 {
                        let activations = broadcast(codes~ROW);
                        seq!(QUAD in 0..4 {
                            sums~ROW[QUAD] = lanes.add(sums~ROW[QUAD], activations, load_at::<u32>(lines.add(16 * QUAD).cast()));
                        });
                        codes~ROW = codes~ROW.add(4);
                    });
                }
                lines = lines.add(LINE);
                if lines == end {
                    break;
                }
            }
            // The totals are volatile, or LLVM would keep them in registers that the sums need.
            seq!(ROW in 0..2 {
                let scale: F32 = broadcast(span~ROW.add(SCALE)).bitcast();
                seq!(QUAD in 0..4 {
                    let (total, mut scaled) = (totals.add(ROW * ROWS).add(4 * QUAD), lanes.total(sums~ROW[QUAD]));
                    if FACTOR_KINDS > 0 {
                        scaled *= load_at(factors.add(4 * QUAD));
                    }
                    let mut sum = scaled.mul_add(scale, load_volatile(total));
                    if FACTOR_KINDS > 1 {
                        sum = load_at(factors.add(ROWS).add(4 * QUAD)).mul_add(broadcast(span~ROW.add(SUM)).bitcast::<F32>(), sum);
                    }
                    store_volatile(total, sum);
                });
            });
            (span0, span1, lines, factors) =
                (codes0, codes1, lines.wrapping_add(gap), factors.wrapping_byte_add(factor_step));
        }
    }
}
