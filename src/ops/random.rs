//! Seeded random tensors.

use super::create::{generate, precision, require_fit};
use crate::error::{Result, ensure, fail};
use crate::tensor::{DType, Scalar, Scratch, Tensor};
use fastrand::Rng;

/// A seed that differs from call to call, and from one page to the next.
pub fn fresh_seed() -> u64 {
    #[cfg(target_arch = "wasm32")]
    return js_sys::Math::random().to_bits();
    #[cfg(not(target_arch = "wasm32"))]
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// A multiple of 2^-`bits` in [0, 1).
#[inline(always)]
fn unit(rng: &mut Rng, bits: u32) -> f64 {
    (rng.u64(..) >> (64 - bits)) as i64 as f64 * f64::from_bits(u64::from(1023 - bits) << 52)
}

/// Drawn at the dtype's precision, so that none rounds up to 1.
pub fn uniform(shape: &[usize], dtype: DType, seed: u64) -> Result<Tensor> {
    let (bits, mut rng) = (precision(dtype)?, Rng::with_seed(seed));
    generate::<f64>(shape, dtype, &mut |_, values| values.fill_with(|| unit(&mut rng, bits)))
}

/// Marsaglia's polar method.
pub fn normal(shape: &[usize], dtype: DType, seed: u64) -> Result<Tensor> {
    precision(dtype)?;
    let mut rng = Rng::with_seed(seed);
    generate::<f64>(shape, dtype, &mut |_, values| {
        // Points outside the circle are overwritten, because a branch on chance costs more than drawing them.
        let (mut points, mut kept) = (Scratch::uninit(), 0);
        let points = points.take::<[f64; 2]>(values.len().div_ceil(2));
        while let Some(point) = points.get_mut(kept) {
            *point = [2.0 * unit(&mut rng, 53) - 1.0, 2.0 * unit(&mut rng, 53) - 1.0];
            let square = squared_length(*point);
            kept += usize::from((square > 0.0) & (square < 1.0));
        }
        for point in &mut *points {
            let square = squared_length(*point);
            let scale = (-2.0 * libm::log(square) / square).sqrt();
            *point = [point[0] * scale, point[1] * scale];
        }
        values.copy_from_slice(&points.as_flattened()[..values.len()]);
    })
}

fn squared_length([x, y]: [f64; 2]) -> f64 {
    x * x + y * y
}

pub fn integers(low: Scalar, high: Scalar, shape: &[usize], dtype: DType, seed: u64) -> Result<Tensor> {
    // The end of uint64's range is itself one past it.
    let end = if high == Scalar::Number(u64::MAX as f64) { Some(1 << 64) } else { high.to_int() };
    let (Some(first), Some(end)) = (low.to_int(), end) else {
        fail!(Value, "low and high must be whole, not {low} and {high}")
    };
    ensure!(first < end, Value, "low must be less than high, but they are {low} and {high}");
    let (least, most) = match precision(dtype) {
        Ok(bits) => (-1 << bits, 1 << bits),
        Err(_) => (dtype.int_range().0.into(), dtype.int_range().1.into()),
    };
    require_fit(first, dtype)?;
    ensure!(
        least <= first && end - 1 <= most,
        Value,
        "{dtype} does not hold every whole number from {low} up to {high}"
    );
    let (widest, mut rng) = ((end - first - 1) as u64, Rng::with_seed(seed));
    generate::<i64>(shape, dtype, &mut |_, values| {
        values.fill_with(|| (first as i64).wrapping_add(rng.u64(..=widest) as i64))
    })
}
