//! The format table: one row for each quantized dtype.

use super::gguf::{CodeLayout, Gguf, GroupScales, Plane, Scales};
use super::lookup::{IQ4, Lookup, NF4};
use super::minifloat::{E2M1, E4M3, E5M2, Minifloat};

pub struct Format {
    pub name: &'static str,
    pub bits: u32,
    pub kind: FormatKind,
    /// The values of its codes, if they are looked up.
    pub lookup: Option<&'static Lookup>,
}

pub enum FormatKind {
    /// Two's complement codes, times a scale.
    Integer { min: i8, max: i8 },
    /// Minifloat codes, times a scale.
    Float(&'static Minifloat),
    /// Codes that are looked up, times a scale.
    Table,
    /// Blocks that hold their own scales.
    Gguf(&'static Gguf),
}

const fn integer(name: &'static str, bits: u32, min: i8, max: i8) -> Format {
    Format { name, bits, kind: FormatKind::Integer { min, max }, lookup: None }
}

const fn float(name: &'static str, float: &'static Minifloat) -> Format {
    Format { name, bits: float.bits, kind: FormatKind::Float(float), lookup: None }
}

/// A row for a GGUF format. After its name come the size of a block as `values in bytes`, the stored code that means
/// zero, where the codes' low and high bits lie as `(offset, bits, span)` (see [`Plane::new`]), and where the scales
/// lie. It is a macro so that each format gets an unpacker of its own, with constant shifts.
macro_rules! gguf {
    ($name:literal, $values:literal in $bytes:literal, $zero:literal, $low:expr, $high:expr, $scales:expr) => {{
        const CODES: CodeLayout =
            CodeLayout { values: $values, bytes: $bytes, zero: $zero, low: Plane::new($low), high: Plane::new($high) };
        const BLOCK: Gguf = Gguf::new(CODES, $scales, |bytes, out| CODES.unpack(bytes, out));
        Format { name: $name, bits: $low.1 + $high.1, kind: FormatKind::Gguf(&BLOCK), lookup: None }
    }};
}

const fn with_iq4_values(format: Format) -> Format {
    Format { lookup: Some(&IQ4), ..format }
}

/// The high plane of a format that has none.
const NONE: (usize, u32, usize) = (0, 0, 16);

/// Where the float16 scale and minimum lie.
const fn scales(d: usize, dmin: Option<usize>, fields: GroupScales) -> Scales {
    Scales { d, dmin, fields }
}

pub static FORMATS: [Format; 22] = [
    integer("q8f", 8, -128, 127),
    integer("q8s", 8, -127, 127),
    integer("q4f", 4, -8, 7),
    integer("q4s", 4, -7, 7),
    integer("q2f", 2, -2, 1),
    integer("q2s", 2, -1, 1),
    float("e4m3", &E4M3),
    float("e5m2", &E5M2),
    float("e2m1", &E2M1),
    Format { name: "nf4", bits: 4, kind: FormatKind::Table, lookup: Some(&NF4) },
    gguf!("q8_0", 32 in 34, 0, (2, 8, 16), NONE, scales(0, None, GroupScales::None)),
    gguf!("q4_0", 32 in 18, 8, (2, 4, 16), NONE, scales(0, None, GroupScales::None)),
    gguf!("q4_1", 32 in 20, 0, (4, 4, 16), NONE, scales(0, Some(2), GroupScales::None)),
    gguf!("q5_0", 32 in 22, 16, (6, 4, 16), (2, 1, 1), scales(0, None, GroupScales::None)),
    gguf!("q5_1", 32 in 24, 0, (8, 4, 16), (4, 1, 1), scales(0, Some(2), GroupScales::None)),
    gguf!("q2_k", 256 in 84, 0, (16, 2, 32), NONE, scales(80, Some(82), GroupScales::Nibbles)),
    gguf!("q3_k", 256 in 110, 4, (32, 2, 32), (0, 1, 32), scales(108, None, GroupScales::SixBits)),
    gguf!("q4_k", 256 in 144, 0, (16, 4, 32), NONE, scales(0, Some(2), GroupScales::SixBitPairs)),
    gguf!("q5_k", 256 in 176, 0, (48, 4, 32), (16, 1, 32), scales(0, Some(2), GroupScales::SixBitPairs)),
    gguf!("q6_k", 256 in 210, 32, (0, 4, 64), (128, 2, 32), scales(208, None, GroupScales::Bytes)),
    with_iq4_values(gguf!("iq4_nl", 32 in 18, 0, (2, 4, 16), NONE, scales(0, None, GroupScales::None))),
    with_iq4_values(gguf!("iq4_xs", 256 in 136, 0, (8, 4, 16), NONE, scales(0, None, GroupScales::EightSixBits))),
];

impl Format {
    /// Looks a format up by name, in any letter case.
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.name.eq_ignore_ascii_case(name))
    }

    #[inline]
    pub fn gguf(&self) -> Option<&'static Gguf> {
        if let FormatKind::Gguf(gguf) = self.kind { Some(gguf) } else { None }
    }

    #[inline]
    pub fn float(&self) -> Option<&'static Minifloat> {
        if let FormatKind::Float(float) = self.kind { Some(float) } else { None }
    }

    /// Whether codes are bit patterns rather than integers. Only integers are sign-extended when stored a byte each.
    #[inline]
    pub fn has_bit_patterns(&self) -> bool {
        matches!(self.kind, FormatKind::Float(_) | FormatKind::Table)
    }

    /// The least and the greatest value of a code.
    pub fn range(&self) -> (f32, f32) {
        if let Some(lookup) = self.lookup {
            return (lookup.values[0], lookup.values[15]);
        }
        match self.kind {
            FormatKind::Table => unreachable!(),
            FormatKind::Integer { min, max } => (min.into(), max.into()),
            FormatKind::Float(float) => (-float.max, float.max),
            FormatKind::Gguf(_) if self.bits == 8 => (-127.0, 127.0),
            FormatKind::Gguf(gguf) => (f32::from(-gguf.zero), ((1 << self.bits) - 1 - i32::from(gguf.zero)) as f32),
        }
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
