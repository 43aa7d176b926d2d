//! The options of `quantize`, and the dtypes that scales are stored in.

use super::Format;
use super::minifloat::{E4M3, two_to};
use super::vectors::*;
use crate::simd::*;
use crate::tensor::Shape;

#[derive(Clone, PartialEq)]
pub struct Scheme {
    pub format: &'static Format,
    /// A block's extent along the trailing dims. `None` is one block for the whole tensor.
    pub block: Option<Shape>,
    pub scale_dtype: ScaleDtype,
    pub tensor_scale: bool,
    pub store: Store,
    pub packed_dim: isize,
    pub calibration: Calibration,
}

impl Scheme {
    /// The defaults, which for a GGUF format are the only choice.
    pub fn new(format: &'static Format) -> Self {
        let gguf = format.gguf();
        Self {
            format,
            block: Some(Shape::from_slice(&[gguf.map_or(32, |gguf| gguf.values)])),
            scale_dtype: if gguf.is_some() { ScaleDtype::F16 } else { ScaleDtype::F32 },
            tensor_scale: false,
            store: Store::U32,
            packed_dim: -1,
            calibration: Calibration::MinMax,
        }
    }

    /// The block's extent along each of `rank` dims.
    pub fn extents(&self, rank: usize) -> Shape {
        let mut extents = Shape::from_elem(if self.block.is_some() { 1 } else { usize::MAX }, rank);
        for (extent, &size) in extents.iter_mut().rev().zip(self.block.iter().flatten().rev()) {
            *extent = size;
        }
        extents
    }

    /// How many codes fill the unit that each row is padded to.
    pub fn packing_factor(&self) -> usize {
        match (self.format.gguf(), self.store) {
            (Some(gguf), _) => gguf.values,
            (_, Store::U32) => 32 / self.format.bits as usize,
            (_, Store::PackedNative) => 2,
            (_, Store::Native) => 1,
        }
    }
}

/// How codes are packed: in 32-bit words, one in each byte, or (for e2m1) two in each byte.
#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    U32,
    Native,
    PackedNative,
}

/// What counts as a block's magnitude: its largest absolute value, or the mean of them.
#[derive(Clone, Copy, PartialEq)]
pub enum Calibration {
    MinMax,
    AbsMean,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ScaleDtype {
    F32,
    F16,
    BF16,
    UE8M0,
    UE4M3,
}

impl ScaleDtype {
    /// Bytes, mantissa bits, exponent bias and the largest finite value.
    fn parameters(self) -> (usize, u32, i32, f32) {
        match self {
            Self::F32 => (4, 23, 127, f32::MAX),
            Self::F16 => (2, 10, 15, 65504.0),
            Self::BF16 => (2, 7, 127, half::bf16::MAX.to_f32_const()),
            Self::UE8M0 => (1, 0, 127, two_to(127)),
            Self::UE4M3 => (1, 3, 7, E4M3.max),
        }
    }

    #[inline]
    pub fn width(self) -> usize {
        [4, 2, 2, 1, 1][self as usize]
    }

    pub(super) fn max(self) -> f32 {
        self.parameters().3
    }

    /// The least positive value of a dtype with fewer exponents than float32.
    pub(super) fn least(self) -> f32 {
        let (_, mantissa, bias, _) = self.parameters();
        two_to(1 - bias - mantissa as i32)
    }

    /// Rounds each scale up to a positive, finite value of this dtype.
    pub(super) fn round_up(self, scales: &mut [f32]) {
        let (_, mantissa, bias, max) = self.parameters();
        let dropped = (1u32 << (23 - mantissa)) - 1;
        // A dtype with float32's exponent range has the same subnormals, so rounding the bits is enough for those too.
        let (least_normal, step) = if bias == 127 { (0.0, 1.0) } else { (two_to(1 - bias), self.least()) };
        // ue8m0 has no zero: its least value is 2^-127.
        let least = if self == Self::UE8M0 { f32::MIN_POSITIVE / 2.0 } else { 0.0 };
        for scale in scales {
            let raw = if *scale == 0.0 {
                f32::MIN_POSITIVE
            } else if *scale > max {
                max
            } else {
                *scale
            };
            *scale = if *scale <= least && least > 0.0 {
                least
            } else if raw < least_normal {
                (raw / step).ceil() * step
            } else {
                f32::from_bits((raw.to_bits() + dropped) & !dropped)
            };
        }
    }

    /// Writes values that this dtype holds exactly.
    pub(super) fn store(self, scales: &[f32], bytes: &mut [u8]) {
        use crate::tensor::{DType, convert};
        let dtype = match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::UE8M0 | Self::UE4M3 => {
                for (byte, &scale) in bytes.iter_mut().zip(scales) {
                    let (bits, sign) = (scale.abs().to_bits(), (scale.to_bits() >> 24) as u8 & 0x80);
                    *byte = match self {
                        Self::UE8M0 => (bits >> 23) as u8,
                        _ if scale.abs() < two_to(-6) => (scale.abs() * two_to(9)) as u8 | sign,
                        _ => ((bits >> 20) - (120 << 3)).min(0x7f) as u8 | sign,
                    };
                }
                return;
            }
        };
        convert(DType::F32, bytemuck::cast_slice(scales), dtype, &mut bytes[..scales.len() * self.width()]);
    }

    /// The sixteen scales at the start of `bytes`, which may end sooner.
    #[inline(always)]
    pub(super) fn decode(self, bytes: &[u8]) -> [F32; 4] {
        let mut scales = [0.0; 16];
        self.decode_all(bytes, 1.0, std::slice::from_mut(&mut scales));
        load_sixteen(&scales)
    }

    /// Fills `out` with scales times `factor`. Those past the end of `bytes` are arbitrary.
    #[inline(never)]
    pub(super) fn decode_all(self, bytes: &[u8], factor: f32, out: &mut [[f32; 16]]) {
        let (factor, step) = (splat(factor), 16 * self.width());
        let mut padded = [0; 64];
        for (index, out) in out.iter_mut().enumerate() {
            let rest = &bytes[index * step..];
            let bytes = rest.first_chunk::<64>().unwrap_or_else(|| {
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            });
            let vectors = four!(|i| load(&bytes[16 * i..]));
            let halves = |(a, b), (c, d)| [a, b, c, d];
            let scales = match self {
                Self::F32 => four!(|i| vectors[i].bitcast()),
                Self::F16 => halves(halves::widen_f16(vectors[0].bitcast()), halves::widen_f16(vectors[1].bitcast())),
                Self::BF16 => {
                    halves(halves::widen_bf16(vectors[0].bitcast()), halves::widen_bf16(vectors[1].bitcast()))
                }
                Self::UE4M3 => E4M3.decoder::<3>()(vectors[0]),
                Self::UE8M0 => {
                    // The codes 0 and 255 would read as zero and infinity. Setting the top mantissa bit makes them
                    // 2^-127 and NaN.
                    let at_an_end = (vectors[0] + 1).simd_le(splat(1u8)).select(splat(0x40u8), splat(0u8));
                    bytes_to_floats((shift_up(vectors[0], 7) & 0x80) | at_an_end, shift_down(vectors[0], 1) & 0x7f)
                }
            };
            store_sixteen(out, four!(|i| scales[i] * factor));
        }
    }
}
