//! The arithmetic of a matrix product. Only these loops know the number type: everything above them moves bytes.
#![expect(unsafe_code)]

mod dot;
mod number;
mod stream;
mod tile;
mod tiny;

pub use dot::Dots;
pub use number::Number;
pub use stream::STREAMS;
pub use tile::{GemmBlock, HalfScale, PANEL_BYTES, Tiles};
pub use tiny::TINY_COLS;

use crate::tensor::DType;
use tile::{Bfloat16, Float16, Int16Pairs, Listed, int64_tile, tile};

/// The depth that is summed in registers before it is added to the output. Changing it changes the results' last bits.
pub(super) const DEPTH_STEP: usize = 512;

/// The loops for one number type.
pub struct GemmKernels {
    pub tiles: Tiles,
    pub dots: unsafe fn(&Dots),
    pub stream: unsafe fn(&GemmBlock, usize),
    /// Takes at most [`TINY_COLS`] columns.
    pub tiny: unsafe fn(&GemmBlock),
}

/// The tiles of a float type. V8 has 15 vector registers on x64, which a tile of six rows fills. Without fused
/// multiply-add the product takes one more, so five rows are the most.
macro_rules! float_tiles {
    ($T:ty) => {
        Tiles {
            width: size_of::<<$T as tile::PanelElement>::Sum>(),
            narrow: &[
                tile::<$T, 1, 1>,
                tile::<$T, 2, 1>,
                tile::<$T, 3, 1>,
                tile::<$T, 4, 1>,
                tile::<$T, 5, 1>,
                #[cfg(target_feature = "relaxed-simd")]
                tile::<$T, 6, 1>,
            ],
            wide: &[(tile::<$T, 1, 4>, 4), (tile::<$T, 2, 2>, 2)],
        }
    };
}

pub static FLOAT32: GemmKernels = GemmKernels {
    tiles: float_tiles!(f32),
    dots: dot::dots::<f32>,
    stream: stream::stream::<f32>,
    tiny: tiny::tiny::<f32>,
};
static FLOAT64: GemmKernels = GemmKernels {
    tiles: float_tiles!(f64),
    dots: dot::dots::<f64>,
    stream: stream::stream::<f64>,
    tiny: tiny::tiny::<f64>,
};

macro_rules! integer_kernels {
    ($T:ty) => {
        GemmKernels {
            tiles: Tiles {
                width: size_of::<$T>(),
                narrow: &[tile::<$T, 1, 1>, tile::<$T, 2, 1>, tile::<$T, 3, 1>, tile::<$T, 4, 1>],
                wide: &[],
            },
            dots: dot::dots::<$T>,
            stream: stream::stream::<$T>,
            tiny: tiny::tiny::<$T>,
        }
    };
}

static INT16: GemmKernels = integer_kernels!(i16);
static INT32: GemmKernels = integer_kernels!(i32);

static INT64: GemmKernels = GemmKernels {
    tiles: Tiles { width: 8, narrow: &[int64_tile::<1>, int64_tile::<2>, int64_tile::<3>, int64_tile::<4>], wide: &[] },
    dots: dot::dots::<i64>,
    stream: stream::stream::<i64>,
    tiny: tiny::tiny::<i64>,
};

/// float32 times rows at listed offsets.
pub static LISTED_TILES: Tiles = float_tiles!(Listed);

/// int16 summed in int32, with a depth that counts pairs.
pub static INT16_PAIR_TILES: Tiles = Tiles {
    width: 4,
    narrow: &[tile::<Int16Pairs, 1, 1>, tile::<Int16Pairs, 2, 1>, tile::<Int16Pairs, 3, 1>, tile::<Int16Pairs, 4, 1>],
    wide: &[],
};

/// float32 times panels of bfloat16.
pub static BFLOAT16_TILES: Tiles = Tiles {
    width: 4,
    narrow: &[
        tile::<Bfloat16, 1, 1>,
        tile::<Bfloat16, 2, 1>,
        tile::<Bfloat16, 3, 1>,
        tile::<Bfloat16, 4, 1>,
        #[cfg(target_feature = "relaxed-simd")]
        tile::<Bfloat16, 5, 1>,
        #[cfg(target_feature = "relaxed-simd")]
        tile::<tile::ShiftedBfloat16, 6, 1>,
    ],
    wide: &[(tile::<Bfloat16, 1, 4>, 4), (tile::<Bfloat16, 2, 2>, 2)],
};

/// float32 times panels of finite float16.
pub static FLOAT16_TILES: Tiles = Tiles {
    width: 4,
    narrow: &[
        tile::<Float16, 1, 1>,
        tile::<Float16, 2, 1>,
        tile::<Float16, 3, 1>,
        #[cfg(target_feature = "relaxed-simd")]
        tile::<Float16, 4, 1>,
    ],
    wide: &[(tile::<Float16, 1, 4>, 4)],
};

/// The dtype in which a product of `dtype` is summed. Integers wrap, so they need no more bits than they have.
pub fn sum_dtype(dtype: DType) -> DType {
    if dtype.width() == 1 { DType::I16 } else { dtype.compute() }
}

/// Evaluates `$body` with `$T` as the [`Number`] of a [`sum_dtype`].
macro_rules! dispatch_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        match ($dtype.is_float(), $dtype.width()) {
            (true, 4) => dispatch_number!(@ $T = f32, $body),
            (true, _) => dispatch_number!(@ $T = f64, $body),
            (_, 2) => dispatch_number!(@ $T = i16, $body),
            (_, 4) => dispatch_number!(@ $T = i32, $body),
            _ => dispatch_number!(@ $T = i64, $body),
        }
    };
    (@ $T:ident = $type:ty, $body:expr) => {{
        type $T = $type;
        $body
    }};
}

pub(crate) use dispatch_number;

impl GemmKernels {
    /// `dtype` is a [`sum_dtype`].
    pub fn of(dtype: DType) -> &'static Self {
        match dtype {
            DType::F32 => &FLOAT32,
            DType::F64 => &FLOAT64,
            DType::I64 | DType::U64 => &INT64,
            DType::I32 | DType::U32 => &INT32,
            _ => &INT16,
        }
    }
}
