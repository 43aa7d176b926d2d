//! Many rows of activations times a panel. A slab of the panel is unpacked into the L1 cache once, so that one
//! kernel serves every format, two rows at a time.

use super::activations::{CODES, SCALE, SUM};
use super::dots::{Lanes, broadcast};
use super::one_row::start;
use crate::quant::panels::form::{FORMS, Form, HALF_BITS, LINE, ROWS, step};
use crate::simd::*;
use seq_macro::seq;

/// Takes consecutive chunks, their number and room for their codes.
pub type Unpack = unsafe fn(*const u8, usize, *mut u8);

/// Writes a line for each word of each step.
///
/// # Safety
/// There must be `chunks` chunks, and room for their lines.
#[inline(never)]
pub unsafe fn unpack<const FORM: usize, const LANES: u8>(
    mut chunk: *const u8,
    chunks: usize,
    mut lines: *mut u8,
) {
    let (form, lanes) = const { (FORMS[FORM], Lanes::of(LANES)) };
    let mask = lanes.mask(form.bits);
    unsafe {
        for _ in 0..chunks {
            for quad in 0..4 {
                let (from, to) = (chunk.add(16 * quad), lines.add(16 * quad));
                seq!(STEP in 0..8 { let raw~STEP = step::<U32, FORM, STEP>(from); });
                seq!(STEP in 0..8 {
                    seq!(WORD in 0..2 {
                        if const { Lanes::of(LANES).words() > WORD } {
                            let line = to.add(STEP * lanes.words() * LINE).add(WORD * LINE);
                            store_at::<u32>(line.cast(), lanes.isolate(raw~STEP, WORD, form.bits, mask));
                        }
                    });
                });
            }
            (chunk, lines) = (
                chunk.add(form.chunk_bytes()),
                lines.add(8 * lanes.words() * LINE),
            );
        }
    }
}

/// The floats that [`unpack_factors`] may write.
pub const FACTORS: usize = 2 * ROWS;

/// Writes a span's scales, then any offsets.
///
/// # Safety
/// As for [`Form::factors`], with room at `out`.
#[inline(always)]
pub unsafe fn unpack_factors(form: Form, header: *const u8, group: usize, out: *mut f32) {
    let half_bits = splat(HALF_BITS);
    for kind in 0..=usize::from(form.offsets) {
        seq!(QUAD in 0..4 {
            unsafe { store_at(out.add(kind * ROWS).add(4 * QUAD), form.factors(header, group, QUAD, kind == 1, half_bits)) };
        });
    }
}

/// Consecutive spans of a panel, unpacked.
pub struct Slab {
    pub lines: *const u8,
    pub factors: *const f32,
    pub spans: usize,
    /// The bytes of one span's lines.
    pub span_bytes: usize,
    pub offsets: bool,
}

/// Takes a slab, the matching spans of two rows of activations, and the running totals of both.
pub type TwoRows = unsafe fn(&Slab, *const u8, *const u8, *mut f32);

/// Eight integer sums fill half of x64's registers, so the float totals stay in memory.
///
/// # Safety
/// The activations must have been rounded for this slab and these lanes.
#[inline(never)]
pub unsafe fn two_rows<const LANES: u8>(
    slab: &Slab,
    mut span0: *const u8,
    mut span1: *const u8,
    totals: *mut f32,
) {
    let lanes = const { Lanes::of(LANES) };
    let Slab {
        mut lines,
        mut factors,
        spans,
        span_bytes,
        offsets,
    } = *slab;
    unsafe {
        for _ in 0..spans {
            let end = lines.add(span_bytes);
            seq!(ROW in 0..2 { let (mut sums~ROW, mut codes~ROW) = (start(span~ROW), span~ROW.add(CODES)); });
            loop {
                seq!(ROW in 0..2 {
                    let activations = broadcast(codes~ROW);
                    seq!(QUAD in 0..4 {
                        sums~ROW[QUAD] = lanes.add(sums~ROW[QUAD], activations, load_at::<u32>(lines.add(16 * QUAD).cast()));
                    });
                    codes~ROW = codes~ROW.add(4);
                });
                lines = lines.add(LINE);
                if lines == end {
                    break;
                }
            }
            seq!(ROW in 0..2 { let scale~ROW: F32 = broadcast(span~ROW.add(SCALE)).bitcast(); });
            seq!(QUAD in 0..4 {
                let scales = load_at(factors.add(4 * QUAD));
                seq!(ROW in 0..2 {
                    accumulate(totals.add(ROW * ROWS).add(4 * QUAD), lanes.total(sums~ROW[QUAD]) * scales, scale~ROW);
                });
            });
            if offsets {
                seq!(ROW in 0..2 { let sum~ROW: F32 = broadcast(span~ROW.add(SUM)).bitcast(); });
                seq!(QUAD in 0..4 {
                    let offsets = load_at(factors.add(ROWS).add(4 * QUAD));
                    seq!(ROW in 0..2 { accumulate(totals.add(ROW * ROWS).add(4 * QUAD), offsets, sum~ROW); });
                });
            }
            (span0, span1, factors) = (codes0, codes1, factors.add(FACTORS));
        }
    }
}

/// `*total += a * b`. Volatile, or LLVM would keep the totals in registers that the sums need.
#[inline(always)]
unsafe fn accumulate(total: *mut f32, a: F32, b: F32) {
    let total = total.cast::<F32>();
    unsafe { total.write_volatile(a.mul_add(b, total.read_volatile())) };
}
