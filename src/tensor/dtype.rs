//! The thirteen plain dtypes, their promotion, and the macros that turn one into a type parameter.

use std::fmt;

/// A `Bool` is a byte that is always 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

use DType::*;

/// Long name, short name and bytes, in the enum's order.
static FACTS: [(&str, &str, u8); 13] = [
    ("bool", "bool", 1),
    ("uint8", "u8", 1),
    ("uint16", "u16", 2),
    ("uint32", "u32", 4),
    ("uint64", "u64", 8),
    ("int8", "i8", 1),
    ("int16", "i16", 2),
    ("int32", "i32", 4),
    ("int64", "i64", 8),
    ("float16", "f16", 2),
    ("bfloat16", "bf16", 2),
    ("float32", "f32", 4),
    ("float64", "f64", 8),
];

impl DType {
    pub const ALL: [Self; 13] = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];

    /// Reads a long or short name in any letter case.
    pub fn parse(name: &str) -> Option<Self> {
        let spelled =
            |(long, short, _): &(&str, &str, u8)| name.eq_ignore_ascii_case(long) || name.eq_ignore_ascii_case(short);
        FACTS.iter().position(spelled).map(|position| Self::ALL[position])
    }

    pub fn name(self) -> &'static str {
        FACTS[self as usize].0
    }

    /// Bytes in one element.
    #[inline]
    pub fn width(self) -> usize {
        FACTS[self as usize].2.into()
    }

    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    pub fn is_half(self) -> bool {
        matches!(self, F16 | BF16)
    }

    /// Signed or unsigned, but not bool.
    pub fn is_int(self) -> bool {
        self != Bool && !self.is_float()
    }

    pub fn is_signed_int(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// The integer dtype of `width` bytes.
    pub fn int(width: usize, signed: bool) -> Self {
        Self::ALL[if signed { I8 } else { U8 } as usize + width.trailing_zeros() as usize]
    }

    /// The least and greatest value of a bool or integer dtype.
    pub fn int_range(self) -> (i64, u64) {
        let unused_bits = 64 - 8 * self.width();
        match self {
            Bool => (0, 1),
            _ if self.is_signed_int() => (i64::MIN >> unused_bits, u64::MAX >> (unused_bits + 1)),
            _ => (0, u64::MAX >> unused_bits),
        }
    }

    /// What arithmetic on this dtype runs in: float32 for the halves, else itself.
    pub fn compute(self) -> Self {
        if self.is_half() { F32 } else { self }
    }

    /// The result of an operator that gives floats: float32 for bool and integers, else itself.
    pub fn or_float(self) -> Self {
        if self.is_float() { self } else { F32 }
    }

    /// Bool, integer or float, in rising order.
    pub fn category(self) -> u8 {
        u8::from(self != Bool) + u8::from(self.is_float())
    }

    /// PyTorch's promotion, and NumPy's for the unsigned pairs that PyTorch refuses.
    pub fn promote(self, other: Self) -> Self {
        if self == other {
            return self;
        }
        let (low, high) = if (self.category(), self.width()) < (other.category(), other.width()) {
            (self, other)
        } else {
            (other, self)
        };
        if low.category() != high.category() {
            high
        } else if high.is_float() {
            high.compute()
        } else if low.width() < high.width() && (high.is_signed_int() || !low.is_signed_int()) {
            high
        } else if high.width() == 8 {
            F64
        } else {
            Self::int(high.width() * 2, true)
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type that is the element of a dtype.
pub trait Element: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty = $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = $dtype;
        }
    )*};
}

elements!(u8 = U8, u16 = U16, u32 = U32, u64 = U64, i8 = I8, i16 = I16, i32 = I32, i64 = I64);
elements!(half::f16 = F16, half::bf16 = BF16, f32 = F32, f64 = F64);

/// Evaluates `$body` with `$T` naming the Rust type for `$dtype`: `dispatch!(lane, dtype, T => kernel::<T>)`.
///
/// - `lane`: the ten vector lane types. Bool is `u8` and the halves are `f32`, as in [`DType::compute`].
/// - `int`: the eight integer types, bool being `u8`. The dtype must not be a float.
/// - `float`: `f64` for float64, else `f32`.
/// - `bits`: the unsigned integer of the same width, for code that only moves data or ignores the sign.
/// - `signed`: the signed integer of the same width.
#[macro_export]
macro_rules! dispatch {
    (lane, $dtype:expr, $T:ident => $body:expr) => {
        $crate::dispatch!(@match $dtype, $T, $body, Bool | U8 => u8, U16 => u16, U32 => u32, U64 => u64,
            I8 => i8, I16 => i16, I32 => i32, I64 => i64, F16 | BF16 | F32 => f32, F64 => f64)
    };
    (int, $dtype:expr, $T:ident => $body:expr) => {
        $crate::dispatch!(@match $dtype, $T, $body, Bool | U8 => u8, U16 => u16, U32 => u32, U64 => u64,
            I8 => i8, I16 | F16 | BF16 => i16, I32 | F32 => i32, I64 | F64 => i64)
    };
    (signed, $dtype:expr, $T:ident => $body:expr) => {
        $crate::dispatch!(@match $dtype, $T, $body, Bool | U8 | I8 => i8, U16 | I16 | F16 | BF16 => i16,
            U32 | I32 | F32 => i32, U64 | I64 | F64 => i64)
    };
    (float, $dtype:expr, $T:ident => $body:expr) => {
        $crate::dispatch!(@match $dtype, $T, $body, F64 => f64,
            Bool | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 | F16 | BF16 | F32 => f32)
    };
    (bits, $dtype:expr, $T:ident => $body:expr) => {
        $crate::dispatch!(@match $dtype, $T, $body, Bool | U8 | I8 => u8, U16 | I16 | F16 | BF16 => u16,
            U32 | I32 | F32 => u32, U64 | I64 | F64 => u64)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($($variant:ident)|+ => $type:ty),+) => {
        match $dtype {
            $($($crate::tensor::DType::$variant)|+ => {
                type $T = $type;
                $body
            })+
        }
    };
}
