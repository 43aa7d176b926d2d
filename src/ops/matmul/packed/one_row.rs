//! One row of activations times some panels, read straight from the packed codes. A language model spends most of its
//! decoding time here.
#![expect(unsafe_code)]

use super::dots::{CodeReader, DotLanes, broadcast};
use super::rounding::{CODES, SCALE, START, SUM};
use crate::quant::panels::form::{CHUNK, CodeKind, FORMS, Form, HALF_BITS, PLAIN_BYTES, ROWS, ScaleLayout};
use crate::quant::panels::table::CodeTable;
use crate::simd::*;
use seq_macro::seq;
use std::hint::black_box;

/// How a panel's chunks are grouped. Only forms with [`ScaleLayout::Single`] need to be told.
pub struct SpanGrouping {
    pub chunks_per_span: usize,
    pub spans_per_block: usize,
    /// Whether each row has a single scale, which is then applied once to its total and not to every span.
    pub defers_scales: bool,
}

/// Consecutive panels, with space for the totals of each. They are read one after the other, as a single stream of
/// memory. Taking turns among several gains up to a fifth on a Zen 3, but more than halves the speed on a Zen 5.
pub struct PanelRun<'a> {
    pub first: *const u8,
    pub panel_bytes: usize,
    pub totals: &'a mut [[f32; ROWS]],
}

/// Takes the panels, a row of activations, that row's end, and how the codes are read.
pub type OneRow = unsafe fn(&mut PanelRun, *const u8, *const u8, &SpanGrouping, &CodeTable);

/// # Safety
/// The activations must have been rounded for these panels and these lanes.
#[inline(never)]
pub unsafe fn one_row<const FORM: usize, const LANES: u8>(
    panels: &mut PanelRun,
    row: *const u8,
    end: *const u8,
    grouping: &SpanGrouping,
    table: &CodeTable,
) {
    let form = const { FORMS[FORM] };
    let (chunks_per_span, spans_per_block) = match form.scaling {
        ScaleLayout::Single if form.halved => (1, 2),
        ScaleLayout::Single => (grouping.chunks_per_span, grouping.spans_per_block),
        ScaleLayout::Half => (1, 1),
        ScaleLayout::Nested => (1, form.nested_groups()),
    };
    let kernel = OneRowKernel::<FORM, LANES> {
        reader: CodeReader::load(table),
        half_bits: black_box(splat(HALF_BITS)),
        fence: black_box(8),
    };
    let defers_scales = const { FORM == PLAIN_BYTES } && grouping.defers_scales;
    let (mut panel, zero) = (panels.first, splat(0.0f32));
    for out in &mut *panels.totals {
        let (mut span, mut chunk, mut header, mut group) = (row, panel, panel, spans_per_block);
        let mut totals = [zero, zero, zero, zero];
        while span < end {
            if spans_per_block == group || const { matches!(FORMS[FORM].scaling, ScaleLayout::Half) } {
                header = if defers_scales { const { &[1.0f32; ROWS] }.as_ptr().cast() } else { chunk };
                (group, chunk) = (0, chunk.wrapping_add(form.header_bytes()));
            }
            // SAFETY: each panel has a header and chunks for every span.
            (chunk, span, group) = unsafe { kernel.add_span(chunk, span, header, group, chunks_per_span, &mut totals) };
        }
        seq!(QUAD in 0..4 { store(&mut out[4 * QUAD..], totals[QUAD]); });
        panel = panel.wrapping_add(panels.panel_bytes);
    }
}

/// How many steps one iteration of the loop unrolls. A chunk's pattern of bits must repeat after that many.
const fn unrolled_steps(form: Form) -> usize {
    match form.bits {
        // More would not fit the registers.
        _ if matches!(form.codes, CodeKind::Float { .. }) => 1,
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

/// The constants that the loop keeps in registers.
struct OneRowKernel<const FORM: usize, const LANES: u8> {
    reader: CodeReader<FORM, LANES>,
    half_bits: I32,
    /// A value that no step has, but the compiler cannot know that. Without a branch on it after every second step,
    /// LLVM moves all of a chunk's loads ahead of its products, and runs out of registers.
    fence: usize,
}

impl<const FORM: usize, const LANES: u8> OneRowKernel<FORM, LANES> {
    /// Adds one span to a panel's totals, or both spans of a halved chunk whose steps are all unrolled. Returns the
    /// next chunk, span and group.
    #[inline(always)]
    unsafe fn add_span(
        &self,
        mut chunk: *const u8,
        mut span: *const u8,
        header: *const u8,
        mut group: usize,
        chunks_per_span: usize,
        totals: &mut [F32; 4],
    ) -> (*const u8, *const u8, usize) {
        let (form, lanes) = const { (FORMS[FORM], DotLanes::of(LANES)) };
        unsafe {
            let (mut sums, mut codes) = (start(span), span.add(CODES));
            if const { FORMS[FORM].halved && unrolled_steps(FORMS[FORM]) == 8 } {
                self.steps::<0, 4>(&mut sums, chunk, codes);
                self.finish(&sums, span, header, group, totals);
                (span, group) = (codes.add(CHUNK / 2 * lanes.words()), group + 1);
                sums = start(span);
                self.steps::<4, 8>(&mut sums, chunk, span.add(CODES));
                (chunk, codes) = (chunk.add(form.chunk_bytes()), span.add(CODES + CHUNK / 2 * lanes.words()));
            } else {
                let steps = const { unrolled_steps(FORMS[FORM]) };
                let mut left = chunks_per_span * (form.group() / 4 / steps);
                loop {
                    self.steps::<0, 8>(&mut sums, chunk, codes);
                    (chunk, codes) = (chunk.add(form.chunk_bytes() / 8 * steps), codes.add(4 * steps * lanes.words()));
                    left -= 1;
                    if left == 0 {
                        break;
                    }
                }
            }
            self.finish(&sums, span, header, group, totals);
            (chunk, codes, group + 1)
        }
    }

    /// Adds the steps `FROM..TO` of one unrolled iteration.
    #[inline(always)]
    unsafe fn steps<const FROM: usize, const TO: usize>(
        &self,
        sums: &mut [I32; 4],
        chunk: *const u8,
        codes: *const u8,
    ) {
        let lanes = const { DotLanes::of(LANES) };
        seq!(STEP in 0..8 {
            if const { FROM < STEP + 1 && TO > STEP && unrolled_steps(FORMS[FORM]) > STEP } {
                if const { FROM != STEP && usize::is_multiple_of(STEP, 2) } && self.fence == STEP {
                    return;
                }
                let codes = codes.wrapping_add(4 * lanes.words() * usize::wrapping_sub(STEP, FROM));
                seq!(WORD in 0..4 {
                    if const { DotLanes::of(LANES).words() > WORD } {
                        let activations = unsafe { broadcast(codes.add(4 * WORD)) };
                        seq!(QUAD in 0..4 {
                            let words = unsafe { self.reader.read::<STEP>(chunk.add(16 * QUAD)) };
                            sums[QUAD] = lanes.add(sums[QUAD], activations, words[WORD]);
                        });
                    }
                });
            }
        });
    }

    /// Scales a span's sums into the totals, in the same order as the kernel for many rows.
    #[inline(always)]
    unsafe fn finish(&self, sums: &[I32; 4], span: *const u8, header: *const u8, group: usize, totals: &mut [F32; 4]) {
        let (form, lanes) = const { (FORMS[FORM], DotLanes::of(LANES)) };
        unsafe {
            let scale: F32 = broadcast(span.add(SCALE)).bitcast();
            seq!(QUAD in 0..4 {
                let scaled = lanes.total(sums[QUAD]) * form.factors(header, group, QUAD, false, self.half_bits);
                totals[QUAD] = scaled.mul_add(scale, totals[QUAD]);
            });
            if const { FORMS[FORM].offsets } {
                let sum: F32 = broadcast(span.add(SUM)).bitcast();
                seq!(QUAD in 0..4 {
                    totals[QUAD] = form.factors(header, group, QUAD, true, self.half_bits).mul_add(sum, totals[QUAD]);
                });
            }
        }
    }
}
