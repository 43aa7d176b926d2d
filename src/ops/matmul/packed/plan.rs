//! Chooses the kernels for a weight, an engine and a number of rows, and the rounding that they need.

use super::dots::{BYTES, CodePlacement, DotLanes, FLOATS, MINIFLOAT_BIAS, PAIRS, WIDE};
use super::many_rows::{TwoRows, UnpackCodes, UnpackFactors, two_rows, unpack_codes, unpack_factors};
use super::one_row::{OneRow, SpanGrouping, one_row};
use super::outliers::{AddOutlier, add_outlier};
use super::rounding::{ActivationRounding, MAX_SPAN};
use crate::quant::panels::form::{CHUNK, CodeKind, FORMS, Form, PLAIN_BYTES, ScaleLayout, with_form};
use crate::quant::panels::{PanelLayout, QuantPanels};
use crate::simd::dot::{ByteDot, probe_byte_dot};

/// Up to this many rows, splitting 4-bit codes anew for each pair of rows beats unpacking them once.
const MOST_ROWS_FOR_NIBBLES: usize = 20;

pub struct PackedPlan {
    pub kernels: PackedKernels,
    pub grouping: SpanGrouping,
    pub rounding: ActivationRounding,
    /// The bytes of a span's codes as the kernel for two rows reads them.
    pub span_bytes: usize,
    /// Set if that kernel reads the codes in place, without unpacking: the bytes to skip between spans.
    pub gap: Option<usize>,
    /// Up to this many rows are faster one by one.
    pub few_rows: usize,
}

impl PackedPlan {
    #[inline(always)]
    pub fn new(panels: &QuantPanels, rows: usize) -> Self {
        let (panel_layout, form) = (&panels.panel_layout, panels.panel_layout.form());
        let engine = probe_byte_dot();
        let mut kernels =
            *with_form!(panel_layout.form, FORM => PackedKernels::choose::<FORM>(engine, panels.norm.is_some()));
        let (grouping, rounding) = spans(panels, kernels.lanes);
        if grouping.defers_scales {
            let plain = PackedKernels::choose::<PLAIN_BYTES>(engine, panels.norm.is_some());
            let two_rows = match plain.lanes {
                DotLanes::Wide => two_rows::<WIDE, 0, false>,
                DotLanes::Pairs => two_rows::<PAIRS, 0, false>,
                _ => two_rows::<BYTES, 0, false>,
            };
            kernels = PackedKernels { one_row: plain.one_row, two_rows, ..kernels };
        }

        let has_nibbles = form.bits == 4 && form.codes == CodeKind::Integer && kernels.lanes == DotLanes::Bytes;
        let nibbles = has_nibbles && rows <= MOST_ROWS_FOR_NIBBLES;
        let has_lines = form.bits == 8 && kernels.lanes.words() == 1;
        let gap = match grouping.spans_per_block {
            _ if !(nibbles || has_lines) || form.halved => None,
            1 => Some(form.header_bytes()),
            _ => (panel_layout.chunks_per_block >= panel_layout.chunks).then_some(0),
        };
        let mut span_bytes = rounding.line_bytes();
        if nibbles && gap.is_some() {
            kernels.two_rows = if form.offsets { two_rows::<BYTES, 2, true> } else { two_rows::<BYTES, 1, true> };
            span_bytes /= 2;
        }
        let few_rows = match form.bits {
            _ if gap.is_some() => 1,
            8 => 7,
            2 | 4 => 5,
            _ => 3,
        };
        Self { kernels, grouping, rounding, span_bytes, gap, few_rows }
    }
}

/// Chooses the longest span that divides the row evenly and crosses no block.
fn spans(panels: &QuantPanels, lanes: DotLanes) -> (SpanGrouping, ActivationRounding) {
    let PanelLayout { chunks, chunks_per_block, .. } = panels.panel_layout;
    let form = panels.panel_layout.form();
    let norm = panels.norm.filter(|_| lanes == DotLanes::Pairs);
    let most = match form.scaling {
        // With `Pairs`, each 16-bit sum takes half of a span's products. It can hold 16 of up to 12 x 127, or 32 of up
        // to 8 x 127.
        ScaleLayout::Single
            if form.halved || norm.is_some() || (lanes == DotLanes::Pairs && form.codes == CodeKind::E2m1) =>
        {
            1
        }
        ScaleLayout::Single if lanes == DotLanes::Pairs && form.bits == 4 => 2,
        ScaleLayout::Single => MAX_SPAN / CHUNK,
        _ => 1,
    };
    let fits = |&count: &usize| chunks.is_multiple_of(count) && chunks_per_block.is_multiple_of(count);
    let chunks_per_span = (2..=most).rev().find(fits).unwrap_or(1);
    let span = chunks_per_span * form.group();
    let (bias, gain) = match form.codes {
        CodeKind::Integer => (panels.centre, form.gain()),
        CodeKind::E2m1 => (MINIFLOAT_BIAS.into(), 0.5),
        CodeKind::Table => (0, panels.table.unit * form.gain()),
        // The ratio of float32's exponent bias to the code's.
        CodeKind::Float { mantissa } => (0, f32::from_bits((255 - (64 >> mantissa)) << 23)),
    };
    let rounding = ActivationRounding {
        lanes,
        placement: CodePlacement::of(form, lanes),
        depth: panels.row_len,
        span,
        spans: chunks * CHUNK / span,
        bias,
        gain,
        weight_norm: norm,
    };
    let is_plain = Form { offsets: false, zero_points: false, ..form } == FORMS[PLAIN_BYTES];
    let defers_scales = is_plain && chunks_per_block >= chunks;
    (SpanGrouping { chunks_per_span, spans_per_block: chunks_per_block / chunks_per_span, defers_scales }, rounding)
}

#[derive(Clone, Copy)]
pub struct PackedKernels {
    lanes: DotLanes,
    pub one_row: OneRow,
    pub unpack_codes: UnpackCodes,
    pub unpack_factors: UnpackFactors,
    pub two_rows: TwoRows,
    pub add_outlier: AddOutlier,
}

impl PackedKernels {
    /// The fastest kernels that are exact on this engine. `is_small` is for bytes that have a
    /// [norm](QuantPanels::norm).
    #[inline(always)]
    fn choose<const FORM: usize>(engine: ByteDot, is_small: bool) -> &'static Self {
        if const { matches!(FORMS[FORM].codes, CodeKind::Float { .. }) } {
            return &const { Self::new::<FORM, FLOATS>() };
        }
        if const { matches!(FORMS[FORM].codes, CodeKind::Table) } {
            return &const { Self::new::<FORM, WIDE>() };
        }
        if const { FORMS[FORM].bits == 8 && !FORMS[FORM].halved && matches!(FORMS[FORM].scaling, ScaleLayout::Single) }
            && engine == ByteDot::Saturating
            && is_small
        {
            return &const { Self::new::<FORM, PAIRS>() };
        }
        match engine {
            ByteDot::Missing => &const { Self::new::<FORM, WIDE>() },
            ByteDot::Saturating if const { FORMS[FORM].bits == 8 } => &const { Self::new::<FORM, WIDE>() },
            // Five bits that are not centred on zero would overflow 16-bit sums.
            ByteDot::Saturating if const { FORMS[FORM].bits != 8 && !(FORMS[FORM].bits == 5 && FORMS[FORM].offsets) } => {
                &const { Self::new::<FORM, PAIRS>() }
            }
            _ => &const { Self::new::<FORM, BYTES>() },
        }
    }

    const fn new<const FORM: usize, const LANES: u8>() -> Self {
        Self {
            lanes: const { DotLanes::of(LANES) },
            one_row: one_row::<FORM, LANES>,
            unpack_codes: unpack_codes::<FORM, LANES>,
            unpack_factors: unpack_factors::<FORM>,
            add_outlier: add_outlier::<FORM>,
            two_rows: if const { FORMS[FORM].offsets } {
                two_rows::<LANES, 2, false>
            } else {
                two_rows::<LANES, 1, false>
            },
        }
    }
}
