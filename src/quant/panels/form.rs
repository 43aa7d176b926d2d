//! The byte layout of a panel: [`ROWS`] rows of a weight, interleaved so that each 32-bit lane of a vector belongs to
//! one row. A kernel then computes sixteen outputs at once and never adds across lanes.
//!
//! A panel is a series of *blocks*. A block is a *header*, which holds its scales, and one or more *chunks*. A chunk
//! holds [`CHUNK`] codes of every row, in `bits` 32-bit words for each row. Kernels unpack it in eight *steps* of four
//! codes.
#![expect(unsafe_code)]

use crate::simd::*;
use seq_macro::seq;
use std::ops::{BitXor, Shr};

/// The rows of a panel, which fill four vectors.
pub const ROWS: usize = 16;
/// The codes that a chunk holds of each row.
pub const CHUNK: usize = 32;
/// The size in bytes of a *line*: one word from each row.
pub const LINE: usize = 4 * ROWS;
/// The codes of a row under one [`ScaleLayout::Nested`] header.
pub const NESTED_BLOCK: usize = 256;

/// What a block's header holds. Offsets, where a form has them, follow each kind of scale and are stored alike.
#[derive(Clone, Copy, PartialEq)]
pub enum ScaleLayout {
    /// One float32 for each row, over any number of chunks. A `halved` form has two, for the halves of its one chunk.
    Single,
    /// One float16 for each row, over one chunk.
    Half,
    /// One float32 for each row, and then a byte for each row and group that multiplies it, as in GGUF's `_k` formats.
    Nested,
}

/// A layout of panels. A value is `scale * code + offset`.
#[derive(Clone, Copy, PartialEq)]
pub struct Form {
    pub bits: usize,
    pub scaling: ScaleLayout,
    pub offsets: bool,
    /// Whether offsets are stored as zero points: signed bytes after the scales, with `offset = -scale * zero_point`.
    pub zero_points: bool,
    /// Whether each half of a chunk has a scale of its own.
    pub halved: bool,
    pub codes: CodeKind,
}

/// What a code stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum CodeKind {
    Integer,
    /// A 4-bit float. The kernels look up twice its value, which is an integer.
    E2m1,
    /// The kernels look it up in a [`Table`](super::table::CodeTable) of 16-bit integers.
    Table,
    /// An 8-bit float, which the kernels multiply as a float.
    Float {
        mantissa: u32,
    },
}

/// Every form that has kernels.
pub const FORMS: [Form; 32] = {
    use ScaleLayout::*;
    const fn form(bits: usize, scaling: ScaleLayout, offsets: bool, halved: bool) -> Form {
        Form { bits, scaling, offsets, zero_points: false, halved, codes: CodeKind::Integer }
    }
    const fn with_zero_points(bits: usize, scaling: ScaleLayout, halved: bool) -> Form {
        Form { zero_points: true, ..form(bits, scaling, true, halved) }
    }
    [
        form(2, Single, false, false),
        form(2, Single, false, true),
        form(2, Half, false, false),
        form(2, Nested, true, true),
        form(3, Nested, false, true),
        form(4, Single, false, false),
        Form { codes: CodeKind::E2m1, ..form(4, Single, false, false) },
        form(4, Single, false, true),
        Form { codes: CodeKind::E2m1, ..form(4, Single, false, true) },
        form(4, Half, false, false),
        form(4, Half, true, false),
        form(4, Nested, true, false),
        form(5, Half, false, false),
        form(5, Half, true, false),
        form(5, Nested, true, false),
        form(6, Nested, false, true),
        form(8, Single, false, false),
        form(8, Single, false, true),
        form(8, Half, false, false),
        Form { codes: CodeKind::Float { mantissa: 2 }, ..form(8, Single, false, false) },
        Form { codes: CodeKind::Float { mantissa: 3 }, ..form(8, Single, false, false) },
        with_zero_points(2, Single, false),
        with_zero_points(2, Single, true),
        with_zero_points(4, Single, false),
        with_zero_points(4, Single, true),
        with_zero_points(4, Half, false),
        with_zero_points(8, Single, false),
        with_zero_points(8, Single, true),
        Form { codes: CodeKind::Table, ..form(4, Single, false, false) },
        Form { codes: CodeKind::Table, ..form(4, Single, false, true) },
        Form { codes: CodeKind::Table, ..form(4, Half, false, false) },
        Form { codes: CodeKind::Table, ..form(4, Nested, false, false) },
    ]
};

/// The index in [`FORMS`] of the plainest form: 8-bit integers with float32 scales and no offsets.
pub const PLAIN_BYTES: usize = 16;
const _: () = assert!(FORMS[PLAIN_BYTES].bits == 8 && FORMS[PLAIN_BYTES].header_bytes() == LINE);

/// Evaluates `$body` with the constant `$name` set to the index `$form` of [`FORMS`].
macro_rules! with_form {
    ($form:expr, $name:ident => $body:expr) => {
        seq_macro::seq!(INDEX in 0..32 {
            match $form {
                #(INDEX => {
                    const $name: usize = INDEX;
                    $body
                })*
                _ => unreachable!(),
            }
        })
    };
}
pub(crate) use with_form;

/// Kernels read a float16 scale by shifting its fields into a float32's places. This mask clears the other bits.
pub const HALF_BITS: i32 = 0x8fff_e000u32 as i32;
/// 2^112. A float16 that is read so is too small by this factor, as its exponent has the wrong bias.
pub const HALF_GAIN: f32 = f32::from_bits((127 + 112) << 23);

impl Form {
    /// The form for integer codes with a float32 scale for every `block_len`, and how many chunks share a header.
    /// `None` if such blocks do not line up with half chunks.
    pub fn for_blocks(bits: usize, block_len: usize, row_len: usize) -> Option<(Self, usize)> {
        let halved = block_len != row_len && !block_len.is_multiple_of(CHUNK);
        let (scaling, codes) = (ScaleLayout::Single, CodeKind::Integer);
        let form = Self { bits, scaling, offsets: false, zero_points: false, halved, codes };
        (!halved || block_len.is_multiple_of(CHUNK / 2))
            .then_some((form, if halved { 1 } else { block_len.div_ceil(CHUNK) }))
    }

    /// Its place in [`FORMS`].
    #[inline(never)]
    pub fn index(self) -> Option<usize> {
        FORMS.iter().position(|&known| known == self)
    }

    #[inline(always)]
    pub const fn chunk_bytes(self) -> usize {
        self.bits * LINE
    }

    /// The size of a *group*, the fewest codes of a row that have a scale of their own: a chunk or half of one.
    #[inline(always)]
    pub const fn group(self) -> usize {
        if self.halved { CHUNK / 2 } else { CHUNK }
    }

    /// The groups that have multipliers in a header.
    #[inline(always)]
    pub const fn nested_groups(self) -> usize {
        if matches!(self.scaling, ScaleLayout::Nested) { NESTED_BLOCK / self.group() } else { 0 }
    }

    /// Whether a nested scale and its offset are the low and high half of one byte.
    #[inline(always)]
    pub const fn shares_bytes(self) -> bool {
        self.halved && self.offsets && !self.zero_points
    }

    /// Whether a header has a float for each half of its chunk.
    #[inline(always)]
    pub const fn has_two_scales(self) -> bool {
        self.halved && matches!(self.scaling, ScaleLayout::Single)
    }

    /// Where the float for a row's scale or offset in `group` lies in a header.
    #[inline(always)]
    pub const fn factor_at(self, row: usize, group: usize, offset: bool) -> usize {
        match self.scaling {
            _ if self.has_two_scales() => group * LINE + row * 4,
            ScaleLayout::Half => offset as usize * 2 * ROWS + row / 8 * 16 + row % 4 * 4 + row / 4 % 2 * 2,
            _ => offset as usize * LINE + row * 4,
        }
    }

    /// Where the byte that multiplies a row's scale or offset in `group` lies in a nested header, or its zero point.
    #[inline(always)]
    pub const fn multiplier_at(self, row: usize, group: usize, offset: bool) -> usize {
        if self.zero_points {
            return self.scale_bytes() + group * ROWS + row % 4 * 4 + row / 4;
        }
        let kinds = 1 + self.offsets as usize;
        let vector = if self.shares_bytes() { group } else { group * kinds + offset as usize };
        kinds * LINE + vector * ROWS + row % 4 * 4 + row / 4
    }

    /// The size of the scales in a header that is not nested.
    #[inline(always)]
    const fn scale_bytes(self) -> usize {
        if matches!(self.scaling, ScaleLayout::Half) { 2 * ROWS } else { LINE * (1 + self.halved as usize) }
    }

    #[inline(always)]
    pub const fn header_bytes(self) -> usize {
        match self.scaling {
            ScaleLayout::Nested => self.multiplier_at(0, self.nested_groups(), false),
            _ if self.zero_points => self.multiplier_at(0, CHUNK / self.group(), true),
            _ => self.scale_bytes() * (1 + self.offsets as usize),
        }
    }

    /// What the results of [`Form::factors`] must still be multiplied by.
    pub const fn gain(self) -> f32 {
        if matches!(self.scaling, ScaleLayout::Half) { HALF_GAIN } else { 1.0 }
    }

    /// The scales or offsets of rows `4 * quad..4 * quad + 4`. `half_bits` holds [`HALF_BITS`] in every lane.
    ///
    /// # Safety
    /// `header` must point to a header of this form that has `group`.
    #[inline(always)]
    pub unsafe fn factors(self, header: *const u8, group: usize, quad: usize, offset: bool, half_bits: I32) -> F32 {
        let has_own_float = offset && !self.zero_points;
        unsafe {
            let whole: F32 = if matches!(self.scaling, ScaleLayout::Half) {
                let pairs = load_at::<i32>(header.add(self.factor_at(quad / 2 * 8, group, has_own_float)).cast());
                (((pairs << (16 - quad as u32 % 2 * 16)) >> 3) & half_bits).bitcast()
            } else {
                load_at::<f32>(header.add(self.factor_at(4 * quad, group, has_own_float)).cast())
            };
            if !matches!(self.scaling, ScaleLayout::Nested) && offset == has_own_float {
                return whole;
            }
            // Callers count a group for each chunk, but all chunks of such a block share one zero point.
            let group = if self.zero_points && !self.halved { 0 } else { group };
            let bytes = load_at::<i32>(header.add(self.multiplier_at(0, group, offset)).cast());
            let above = 24 - 8 * quad as u32;
            let multipliers = if self.shares_bytes() {
                ((bytes << (above + if offset { 0 } else { 4 })).cast_unsigned() >> 28).cast_signed()
            } else {
                (bytes << above) >> 24
            };
            whole * if self.zero_points { -multipliers } else { multipliers }.to_float::<F32>()
        }
    }
}

/// A word that contributes to a step: shifted right by `shift`, it supplies the bits `owned` of each byte.
#[derive(Clone, Copy)]
pub struct WordTerm {
    pub word: usize,
    pub shift: u32,
    pub owned: u8,
}

/// How to unpack a step: its codes are the low `bits` of each byte of the XOR of these terms. An unused term has
/// `owned == 0`.
///
/// Codes of 3, 5 and 6 bits are sometimes split over words. Masking each piece would double the cost, so the kernels do
/// not. The unwanted bits belong to earlier steps, so the encoder knows them and stores the pieces with those bits
/// already cancelled.
pub const fn terms(bits: usize, step: usize) -> [WordTerm; 3] {
    const fn term(word: usize, shift: usize, owned: u8) -> WordTerm {
        WordTerm { word, shift: shift as u32, owned }
    }
    const NONE: WordTerm = term(0, 0, 0);
    let (fit, triple) = (8 / bits, step / 4 * 3);
    match (bits, step) {
        (3, 6 | 7) => [term(step - 6, 6, 0b011), term(2, step - 2, 0b100), NONE],
        (5, 5 | 6) => [term(2 * step - 10, 5, 0b00111), term(2 * step - 9, 2, 0b11000), NONE],
        (5, 7) => [term(4, 5, 0b00111), term(1, 4, 0b01000), term(3, 3, 0b10000)],
        (6, 3 | 7) => [term(triple, 6, 0b00_0011), term(triple + 1, 4, 0b00_1100), term(triple + 2, 2, 0b11_0000)],
        (6, _) => [term(triple + step % 4, 0, 0b11_1111), NONE, NONE],
        _ => [term(step / fit, step % fit * bits, code_mask(bits)), NONE, NONE],
    }
}

pub const fn code_mask(bits: usize) -> u8 {
    ((1u32 << bits) - 1) as u8
}

/// One word of one row, or of four.
pub trait CodeWords: Copy + BitXor<Output = Self> + Shr<u32, Output = Self> {
    /// # Safety
    /// The words must be readable.
    unsafe fn read(address: *const u8) -> Self;
}

impl CodeWords for u32 {
    #[inline(always)]
    unsafe fn read(address: *const u8) -> Self {
        unsafe { address.cast::<u32>().read_unaligned() }
    }
}

impl CodeWords for U32 {
    #[inline(always)]
    unsafe fn read(address: *const u8) -> Self {
        unsafe { load_at::<u32>(address.cast()) }
    }
}

/// Codes `4 * STEP..4 * STEP + 4`, a byte each, with stray bits above them.
///
/// # Safety
/// `words` must point to a row's first word in a chunk of form `FORM`.
#[inline(always)]
pub unsafe fn step<W: CodeWords, const FORM: usize, const STEP: usize>(words: *const u8) -> W {
    let used = const { terms(FORMS[FORM].bits, STEP) };
    let mut codes = unsafe { W::read(words.add(used[0].word * LINE)) } >> used[0].shift;
    seq!(T in 1..3 {
        if const { terms(FORMS[FORM].bits, STEP)[T].owned != 0 } {
            codes = codes ^ (unsafe { W::read(words.add(used[T].word * LINE)) } >> used[T].shift);
        }
    });
    codes
}
