//! Seeded random tensors.

use super::create::{generate, precision, require_fit};
use super::{elementwise, sort};
use crate::error::{List, Result, ensure, fail};
use crate::tensor::{DType, Layout, Scalar, Scratch, Shape, Tensor};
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
        // A point outside the unit circle is overwritten by the next. A branch there would be mispredicted, which costs
        // more than drawing again.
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

/// The first of the whole numbers from `low` up to `high`, and the last one's distance from it. `dtype` must hold each.
fn whole_range(low: Scalar, high: Scalar, dtype: DType) -> Result<(i64, u64)> {
    // As a float64, uint64's largest value rounds up to 2^64, one past it.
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
    Ok((first as i64, (end - first - 1) as u64))
}

pub fn integers(low: Scalar, high: Scalar, shape: &[usize], dtype: DType, seed: u64) -> Result<Tensor> {
    let ((first, widest), mut rng) = (whole_range(low, high, dtype)?, Rng::with_seed(seed));
    generate::<i64>(shape, dtype, &mut |_, values| values.fill_with(|| first.wrapping_add(rng.u64(..=widest) as i64)))
}

/// The numbers below `count`, shuffled by Fisher and Yates's method.
pub fn permutation(count: usize, dtype: DType, seed: u64) -> Result<Tensor> {
    let (mut order, mut rng) = (Tensor::uninit(DType::U32, &[count])?, Rng::with_seed(seed));
    whole_range(Scalar::Number(0.0), Scalar::Number(count.max(1) as f64), dtype)?;
    let values = order.values_mut::<u32>();
    for last in 0..count {
        let place = rng.u32(..=last as u32) as usize;
        values[last] = values[place];
        values[place] = last as u32;
    }
    order.cast(dtype)
}

/// `count` positions of the last dim for each row, drawn with chances in proportion to its weights.
pub fn multinomial(weights: &Tensor, count: usize, replacement: bool, seed: u64) -> Result<Tensor> {
    let classes = weights.shape().last().copied().unwrap_or(0);
    ensure!(classes > 0, Shape, "shape {} has no classes to draw from in its last dim", List(weights.shape()));
    let mut totals = weights.copy_as(DType::F64, Layout::contiguous(weights.shape()))?;
    for row in totals.values_mut::<f64>().chunks_mut(classes) {
        let (total, positive) = accumulate(row);
        ensure!(total.is_normal(), Value, "weights must be finite and not negative, and each row needs one above 0");
        ensure!(
            replacement || count <= positive,
            Value,
            "a row has {positive} weights above 0, too few for {count} different positions; pass replacement: true"
        );
    }
    if !replacement && count > 1 {
        // Efraimidis and Spirakis's method: sorting by `weight / -log(u)`, with `u` uniform, gives draws without
        // replacement.
        let logs = elementwise::log(&uniform(weights.shape(), DType::F64, seed)?)?;
        let [_, first] = sort::top_k(&elementwise::div(weights, &logs.into())?, count, -1, false)?;
        return Ok(first);
    }
    let (last, mut shape) = (weights.rank() - 1, Shape::from_slice(weights.shape()));
    shape[last] = count;
    let whole = totals.with_layout(totals.layout().narrowed(last, classes - 1, 1));
    let shares = elementwise::mul(&uniform(&shape, DType::F64, seed)?, &whole.into())?;
    sort::search_sorted(&totals, &shares.into(), true)
}

/// Replaces weights by their running sums. Gives the total, which is NaN if one is negative, and how many are above 0.
#[inline(never)]
fn accumulate(weights: &mut [f64]) -> (f64, usize) {
    let (mut total, mut positive) = (0.0, 0);
    for weight in weights {
        if *weight < 0.0 {
            return (f64::NAN, 0);
        }
        (total, positive) = (total + *weight, positive + usize::from(*weight > 0.0));
        *weight = total;
    }
    (total, positive)
}
