//! Tensors made from a rule.

use crate::error::{Result, ensure, fail};
use crate::parallel;
use crate::simd::*;
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{self, BLOCK, DType, Element, Scalar, Scratch, Tensor};
use seq_macro::seq;

pub fn full(shape: &[usize], value: Scalar, dtype: DType) -> Result<Tensor> {
    let (mut element, width) = ([0u64], dtype.width());
    let element = &mut bytemuck::bytes_of_mut(&mut element)[..width];
    value.write(dtype, element)?;
    let mut tensor = Tensor::uninit(dtype, shape)?;
    parallel::rows(tensor.bytes_mut(), width, 1, &|_, part| {
        copy_grid(width, element, Grid::REPEATED, part, Grid::dense(0), 1, part.len() / width);
    });
    Ok(tensor)
}

pub fn eye(n: usize, dtype: DType) -> Result<Tensor> {
    let one = Scalar::Bool(true).to_tensor(dtype)?;
    let mut tensor = Tensor::zeros(dtype, &[n, n])?;
    tensor.paste(&one.layout().inserted(0, n, n as isize + 1), &one, &one.layout().inserted(0, n, 0));
    Ok(tensor)
}

/// A tensor whose values `fill` writes a block at a time, given the position of the block's first.
pub(super) fn generate<T: Element>(
    shape: &[usize],
    dtype: DType,
    fill: &mut dyn FnMut(usize, &mut [T]),
) -> Result<Tensor> {
    let mut tensor = Tensor::uninit(dtype, shape)?;
    let mut scratch = Scratch::uninit();
    for (number, block) in tensor.bytes_mut().chunks_mut(BLOCK * dtype.width()).enumerate() {
        let values = scratch.take(block.len() / dtype.width());
        fill(number * BLOCK, values);
        tensor::convert(T::DTYPE, bytemuck::cast_slice(values), dtype, block);
    }
    Ok(tensor)
}

/// `origin + stride * index` for each index from `first` on.
fn ramp(values: &mut [f64], origin: f64, stride: f64, first: f64) {
    let (mut indices, eight) = (load(&[first, first + 1.0]), constant!(f64, 8.0));
    let (stride_lanes, origin_lanes) = (splat(stride), splat(origin));
    let (octets, rest) = values.as_chunks_mut::<8>();
    let rest_first = first + 8.0 * octets.len() as f64;
    for octet in octets {
        seq!(PAIR in 0..4 {
            store(&mut octet[2 * PAIR..], (indices + constant!(f64, 2.0 * PAIR as f64)) * stride_lanes + origin_lanes);
        });
        indices += eight;
    }
    rest.iter_mut().zip(0u8..).for_each(|(value, index)| *value = (rest_first + f64::from(index)) * stride + origin);
}

/// Refuses a whole number that an integer dtype cannot hold.
pub(super) fn require_fit(value: i128, dtype: DType) -> Result<()> {
    let exact = (i64::MIN.into()..=u64::MAX.into()).contains(&value);
    if exact { Scalar::BigInt(value) } else { Scalar::Number(value as f64) }.to_tensor(dtype).map(drop)
}

/// The bits of precision in a float dtype.
pub(super) fn precision(dtype: DType) -> Result<u32> {
    Ok(match dtype {
        DType::BF16 => half::bf16::MANTISSA_DIGITS,
        DType::F16 => half::f16::MANTISSA_DIGITS,
        DType::F32 => f32::MANTISSA_DIGITS,
        DType::F64 => f64::MANTISSA_DIGITS,
        _ => fail!(Dtype, "{dtype} is not one of float16, bfloat16, float32 and float64; use randint() for integers"),
    })
}

/// Refuses a range of `count` values, at least one, that the float `dtype` is too coarse for: whole numbers must come
/// out exactly, and other values must not repeat.
fn require_steps_fit(start: Scalar, step: Scalar, count: usize, dtype: DType) -> Result<()> {
    let (first, stride, bits) = (start.to_f64(), step.to_f64(), precision(dtype)?);
    let last = first + stride * (count - 1) as f64;
    let largest = first.abs().max(last.abs());
    Scalar::Number(largest).write(dtype, &mut [0; 8][..dtype.width()])?;
    let fits = if let (Some(first), Some(stride)) = (start.to_int(), step.to_int()) {
        // If the two values at each end are exact, so are the smaller ones between them.
        [0, 1, count.saturating_sub(2), count - 1].iter().all(|&index| {
            let size = (first + stride * index.min(count - 1) as i128).unsigned_abs();
            size == 0 || size >> size.trailing_zeros() < 1 << bits
        })
    } else {
        let least_normal = match dtype {
            DType::F16 => half::f16::MIN_POSITIVE.to_f64_const(),
            DType::F64 => f64::MIN_POSITIVE,
            _ => f32::MIN_POSITIVE.into(),
        };
        // The distance between the dtype's values just below the largest.
        let power = f64::from_bits(largest.next_down().max(least_normal).to_bits() & (0x7ff << 52));
        let gap = power / (1u64 << (bits - 1)) as f64;
        count == 1 || gap < stride.abs() || gap == stride.abs() && (first / gap).fract() == 0.0
    };
    ensure!(
        fits,
        Value,
        "{dtype} is too coarse for steps of {step} from {start} to {last}; pass a wider dtype, or an integer one"
    );
    Ok(())
}

fn require_number_dtype(dtype: DType) -> Result<()> {
    ensure!(dtype != DType::Bool, Dtype, "bool has no steps; use an integer or float dtype");
    Ok(())
}

pub fn arange(start: Scalar, end: Scalar, step: Scalar, dtype: DType) -> Result<Tensor> {
    require_number_dtype(dtype)?;
    let (first, stride) = (start.to_f64(), step.to_f64());
    let steps = match (start.to_int(), end.to_int()) {
        (Some(start), Some(end)) => (end - start) as f64,
        _ => end.to_f64() - first,
    } / stride;
    ensure!(
        steps.is_finite() && steps >= 0.0 && stride.is_finite(),
        Value,
        "no steps of {step} lead from {start} to {end}"
    );
    let mut count = tensor::checked_numel(&[steps.ceil() as usize])?;
    if dtype.is_float() {
        if count > 0 {
            require_steps_fit(start, step, count, dtype)?;
        }
        return generate::<f64>(&[count], dtype, &mut |at, values| {
            ramp(values, first, stride, at as f64);
        });
    }
    let (Some(first), Some(stride)) = (start.to_int(), step.to_int()) else {
        fail!(Value, "{dtype} cannot hold steps of {step} from {start}; use a float dtype");
    };
    // Past 2^53 the float quotient can be one off.
    if let Some(end) = end.to_int() {
        let inside = |index: usize| (end - first - stride * index as i128) * stride.signum() > 0;
        count = count + usize::from(inside(count)) - usize::from(count > 0 && !inside(count - 1));
    }
    if count > 0 {
        require_fit(first, dtype)?;
        require_fit(first + stride * (count - 1) as i128, dtype)?;
    }
    generate::<i64>(&[count], dtype, &mut |at, values| {
        let value_at = |index: i64| (first as i64).wrapping_add((stride as i64).wrapping_mul(index));
        values.iter_mut().zip(at as i64..).for_each(|(value, index)| *value = value_at(index));
    })
}

/// The int64 positions `0..count` along one dim, with `trailing` dims of size 1 after it.
pub fn counting(count: usize, trailing: usize) -> Result<Tensor> {
    let [start, end, step] = [0.0, count as f64, 1.0].map(Scalar::Number);
    let positions = arange(start, end, step, DType::I64)?;
    (0..trailing).try_fold(positions, |positions, _| super::view::unsqueeze(&positions, -1))
}

/// In an integer dtype the ends are exact and the values between them are truncated, as in PyTorch.
pub fn linspace(start: Scalar, end: Scalar, steps: usize, dtype: DType) -> Result<Tensor> {
    require_number_dtype(dtype)?;
    let (first, last) = (start.to_f64(), end.to_f64());
    let intervals = steps.saturating_sub(1).max(1) as f64;
    let stride = Some((last - first) / intervals)
        .filter(|stride| stride.is_finite())
        .unwrap_or(last / intervals - first / intervals);
    let mut tensor = generate::<f64>(&[steps], dtype, &mut |at, values| {
        // Each half counts from its own end, so that both ends are exact.
        let (early, late) = values.split_at_mut((steps / 2).saturating_sub(at).min(values.len()));
        ramp(early, first, stride, at as f64);
        ramp(late, last, stride, (at + early.len() + 1) as f64 - steps as f64);
    })?;
    let mut elements = tensor.bytes_mut().chunks_exact_mut(dtype.width());
    for (element, value) in [(elements.next(), start), (elements.next_back(), end)] {
        element.map(|element| value.write(dtype, element)).transpose()?;
    }
    Ok(tensor)
}
