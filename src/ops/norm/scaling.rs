//! The normalization layers on dense rows, on one thread and with no heap. A slice holds any number of rows of `len`.
#![expect(unsafe_code)]

use super::rows::batch_len;
use crate::ops::reduce::map_row::{Real, map_row, read_short};
use crate::ops::reduce::rows::{BATCH, RowResults, sum};
use crate::simd::*;

/// Divides rows by their root mean square, after taking off their mean if `centered`, and applies a weight and a bias.
#[inline(never)]
pub fn standardize<T: Real>(x: &[T], len: usize, centered: bool, affine: [Option<&[T]>; 2], eps: T, out: &mut [T]) {
    let Some(count) = num_traits::cast::<usize, T>(len).filter(|_| len > 0) else {
        return;
    };
    let [weight, bias] = affine.map(|row| row.map(|row| row[..len].as_ptr()));
    // SAFETY: the rows have `len` elements.
    let short = [weight, bias].map(|row| row.filter(|_| len < T::LANES).map(|row| unsafe { read_short(row, len) }));
    let weight = short[0].as_ref().map(|vector| vector.as_slice().as_ptr()).or(weight);
    let bias = short[1].as_ref().map(|vector| vector.as_slice().as_ptr()).or(bias);
    let (mut sums, mut squares) = (RowResults::uninit(), RowResults::uninit());
    let (mut means, mut scales) = ([T::zero(); BATCH], [T::zero(); BATCH]);
    let batch = batch_len(len);
    for (x, out) in x.chunks(batch).zip(out.chunks_mut(batch)) {
        let out = &mut out[..x.len()];
        if centered {
            means.iter_mut().zip(sums.sums(x, len)).for_each(|(mean, sum)| *mean = *sum / count);
        }
        let squares = &*squares.squared_distances(x, len, &means);
        let mut any_rough = Mask::<T>::splat(TOKEN, false);
        for (at, squares) in (0..).step_by(T::LANES).zip(squares.chunks(T::LANES)) {
            let (means, squares) = match squares.len() {
                // SAFETY: both have that many elements.
                rows if rows < T::LANES => unsafe {
                    (read_short(means[at..][..rows].as_ptr(), rows), read_short(squares.as_ptr(), rows))
                },
                _ => (load(&means[at..]), load(squares)),
            };
            any_rough |= is_rough::<T>(means, squares, count);
            store(&mut scales[at..], splat(T::one()) / (squares / splat(count) + splat(eps)).sqrt());
        }
        let in_place = any_rough.any_true();
        if in_place {
            for (row, (x, out)) in x.chunks_exact(len).zip(out.chunks_exact_mut(len)).enumerate() {
                if is_rough::<T>(splat(means[row]), splat(squares[row]), count).any_true() {
                    let (mean, variance) = recenter(x, centered, count, eps, out);
                    (means[row], scales[row]) = (mean, variance.sqrt().recip());
                } else {
                    out.copy_from_slice(x);
                }
            }
        }
        let to = out.as_mut_ptr();
        let from = if in_place { to.cast_const() } else { x.as_ptr() };
        for (start, (&mean, &scale)) in (0..).step_by(len).zip(means[..squares.len()].iter().zip(&scales)) {
            // A row shorter than a vector is written as a whole one, as long as later rows will overwrite the excess.
            let taken = if !in_place && start + T::LANES <= x.len() { len.max(T::LANES) } else { len };
            let (mean, scale) = (splat(mean), splat(scale));
            // SAFETY: all four rows have `taken` elements, and the weight and the bias at least a vector.
            unsafe {
                map_row::<T, false>(
                    from.add(start),
                    to.add(start),
                    taken,
                    #[inline(always)]
                    |x, at| {
                        let mut y = (x - mean) * scale;
                        if let Some(weight) = weight {
                            y *= load_at::<T>(weight.byte_add(at));
                        }
                        if let Some(bias) = bias {
                            y += load_at::<T>(bias.byte_add(at));
                        }
                        y
                    },
                );
            }
        }
    }
}

/// The rows that need [`recenter`]: their statistics overflowed, or their spread is under 1/64 of their mean, so that
/// the mean's rounding error matters.
#[inline(always)]
fn is_rough<T: Real>(means: V<T>, squares: V<T>, count: T) -> Mask<T> {
    let least = means * means * (splat(count) * constant!(T, 1.0 / 4096.0));
    let is_smooth = squares.simd_ge(least) & squares.simd_lt(splat(T::infinity()));
    !(is_smooth | squares.simd_eq(splat(T::zero())))
}

/// Writes a row that normalizes as `x` does but is not [rough](is_rough), and gives its mean and its variance plus `eps`.
///
/// Distances from the first element are small and exact where the row is nearly constant. If their squares overflow
/// still, the row is also scaled down.
#[inline(never)]
fn recenter<T: Real>(x: &[T], centered: bool, count: T, eps: T, out: &mut [T]) -> (T, T) {
    let (len, out) = (x.len(), &mut out[..x.len()]);
    let mut moments = |scale: T| {
        let pivot = splat(if centered { x[0] * scale } else { T::zero() });
        // SAFETY: both rows have `len` elements.
        unsafe { map_row::<T, false>(x.as_ptr(), out.as_mut_ptr(), len, |x, _| x * splat(scale) - pivot) };
        let mean = if centered { sum(out) / count } else { T::zero() };
        let squares = RowResults::uninit().squared_distances(out, len, &[mean; 4])[0];
        (mean, squares / count + eps * scale * scale)
    };
    let (mean, variance) = moments(T::one());
    if variance.is_finite() {
        return (mean, variance);
    }
    let exponent: u64 = if size_of::<T>() == 4 { 80 } else { 560 };
    moments(num_traits::cast(f64::from_bits((1023 - exponent) << 52)).unwrap_or(T::one()))
}

/// Writes `(x - mean) * scale + bias` for each row. The first row takes entry `place` of the three lists, the next row
/// the next entry, and so on, wrapping around at their end.
#[inline(never)]
pub fn rescale<T: Real>(x: &[T], len: usize, [means, scales, biases]: [&[T]; 3], mut place: usize, out: &mut [T]) {
    let (scales, biases) = (&scales[..means.len()], &biases[..means.len()]);
    for (x, out) in x.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
        let (mean, scale, bias) = (splat(means[place]), splat(scales[place]), splat(biases[place]));
        // SAFETY: both rows have `len` elements.
        unsafe { map_row::<T, true>(x.as_ptr(), out.as_mut_ptr(), len, |x, _| (x - mean).mul_add(scale, bias)) };
        place = if place + 1 == means.len() { 0 } else { place + 1 };
    }
}
