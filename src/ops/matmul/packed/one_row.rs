//! One row of activations times a panel, straight from the packed codes: the loop that a model's decoding lives in.
#![expect(unsafe_code)]

use super::activations::{CODES, SCALE, START, SUM};
use super::dots::{Isolator, Lanes, broadcast};
use crate::quant::panels::form::{CHUNK, Codes, FORMS, Form, HALF_BITS, Scaling};
use crate::quant::panels::table::Table;
use crate::simd::*;
use seq_macro::seq;
use std::hint::black_box;

/// How a panel's chunks are grouped. Only forms with [`Scaling::Single`] need to be told.
pub struct Grouping {
    pub chunks_per_span: usize,
    pub spans_per_block: usize,
}

/// Takes a panel, a row of activations, that row's end, how the codes are read, and room for a float for each row of the panel.
pub type OneRow = unsafe fn(*const u8, *const u8, *const u8, &Grouping, &Table, *mut f32);

/// # Safety
/// The activations must have been rounded for this panel and these lanes.
#[inline(never)]
pub unsafe fn one_row<const FORM: usize, const LANES: u8>(
    mut panel: *const u8,
    mut span: *const u8,
    end: *const u8,
    grouping: &Grouping,
    table: &Table,
    out: *mut f32,
) {
    let (form, lanes) = const { (FORMS[FORM], Lanes::of(LANES)) };
    let (chunks_per_span, spans_per_block) = match form.scaling {
        Scaling::Single if form.halved => (1, 2),
        Scaling::Single => (grouping.chunks_per_span, grouping.spans_per_block),
        Scaling::Half => (1, 1),
        Scaling::Nested => (1, form.nested_groups()),
    };
    let zero = splat(0.0f32);
    let mut kernel = Kernel::<FORM, LANES> {
        totals: [zero, zero, zero, zero],
        isolator: Isolator::load(table),
        half_bits: black_box(splat(HALF_BITS)),
        fence: black_box(8),
    };
    let (mut header, mut group) = (panel, spans_per_block);
    unsafe {
        while span < end {
            if spans_per_block == group || const { matches!(FORMS[FORM].scaling, Scaling::Half) } {
                (header, group) = (panel, 0);
                panel = panel.add(form.header_bytes());
            }
            let (mut sums, mut codes) = (start(span), span.add(CODES));
            if const { FORMS[FORM].halved && steps_per_turn(FORMS[FORM]) == 8 } {
                kernel.steps::<0, 4>(&mut sums, panel, codes);
                kernel.finish(&sums, span, header, group);
                (span, group) = (codes.add(CHUNK / 2 * lanes.words()), group + 1);
                sums = start(span);
                kernel.steps::<4, 8>(&mut sums, panel, span.add(CODES));
                (panel, codes) = (panel.add(form.chunk_bytes()), span.add(CODES + CHUNK / 2 * lanes.words()));
            } else {
                let steps = const { steps_per_turn(FORMS[FORM]) };
                let mut left = chunks_per_span * (form.group() / 4 / steps);
                loop {
                    kernel.steps::<0, 8>(&mut sums, panel, codes);
                    (panel, codes) = (panel.add(form.chunk_bytes() / 8 * steps), codes.add(4 * steps * lanes.words()));
                    left -= 1;
                    if left == 0 {
                        break;
                    }
                }
            }
            kernel.finish(&sums, span, header, group);
            (span, group) = (codes, group + 1);
        }
        seq!(QUAD in 0..4 { store_at(out.add(4 * QUAD), kernel.totals[QUAD]); });
    }
}

/// How many steps are spelled out, after which a chunk's pattern must repeat.
const fn steps_per_turn(form: Form) -> usize {
    match form.bits {
        // More would not fit the registers.
        _ if matches!(form.codes, Codes::Float { .. }) => 1,
        8 => 2,
        2 | 4 | 6 if form.halved => 4,
        _ => 8,
    }
}

/// The integer sums that a span starts from.
#[inline(always)]
pub unsafe fn start(span: *const u8) -> [I32; 4] {
    let start = unsafe { broadcast(span.add(START)) }.bitcast();
    [start, start, start, start]
}

/// What stays in registers.
struct Kernel<const FORM: usize, const LANES: u8> {
    totals: [F32; 4],
    isolator: Isolator<FORM, LANES>,
    half_bits: I32,
    /// Never an actual step. Without a branch on it after every other step, LLVM moves all of a chunk's loads ahead
    /// of its products, and the vectors spill.
    fence: usize,
}

impl<const FORM: usize, const LANES: u8> Kernel<FORM, LANES> {
    /// Adds the steps `FROM..TO` of a turn.
    #[inline(always)]
    unsafe fn steps<const FROM: usize, const TO: usize>(
        &self,
        sums: &mut [I32; 4],
        chunk: *const u8,
        codes: *const u8,
    ) {
        let lanes = const { Lanes::of(LANES) };
        seq!(STEP in 0..8 {
            if const { FROM < STEP + 1 && TO > STEP && steps_per_turn(FORMS[FORM]) > STEP } {
                if const { FROM != STEP && usize::is_multiple_of(STEP, 2) } && self.fence == STEP {
                    return;
                }
                let codes = codes.wrapping_add(4 * lanes.words() * usize::wrapping_sub(STEP, FROM));
                seq!(WORD in 0..4 {
                    if const { Lanes::of(LANES).words() > WORD } {
                        let activations = unsafe { broadcast(codes.add(4 * WORD)) };
                        seq!(QUAD in 0..4 {
                            let words = unsafe { self.isolator.read::<STEP>(chunk.add(16 * QUAD)) };
                            sums[QUAD] = lanes.add(sums[QUAD], activations, words[WORD]);
                        });
                    }
                });
            }
        });
    }

    /// Scales a span's sums into the totals, in the same order as the kernel for many rows.
    #[inline(always)]
    unsafe fn finish(&mut self, sums: &[I32; 4], span: *const u8, header: *const u8, group: usize) {
        let (form, lanes) = const { (FORMS[FORM], Lanes::of(LANES)) };
        unsafe {
            let scale: F32 = broadcast(span.add(SCALE)).bitcast();
            seq!(QUAD in 0..4 {
                let scaled = lanes.total(sums[QUAD]) * form.factors(header, group, QUAD, false, self.half_bits);
                self.totals[QUAD] = scaled.mul_add(scale, self.totals[QUAD]);
            });
            if const { FORMS[FORM].offsets } {
                let sum: F32 = broadcast(span.add(SUM)).bitcast();
                seq!(QUAD in 0..4 {
                    self.totals[QUAD] = form.factors(header, group, QUAD, true, self.half_bits).mul_add(sum, self.totals[QUAD]);
                });
            }
        }
    }
}
