//! Combines the lines of each window into one line. Only this loop knows the number type.

use super::windows::Windows;
use crate::dispatch;
use crate::ops::reduce::monoid::{Max, Monoid, dispatch_max, flipped, order_flip};
use crate::simd::*;
use crate::tensor::{DType, Element};
use seq_macro::seq;
use std::marker::PhantomData;
use std::ops::Range;

/// Writes a line for each of `outputs`, `repeats` times over. Strides count bytes.
#[derive(Clone)]
pub struct Lines<'a> {
    pub windows: &'a Windows,
    pub outputs: Range<usize>,
    /// Where the lines of input 0 and of output 0 are, or would be.
    pub from: *const u8,
    pub to: *mut u8,
    pub line_stride: usize,
    /// The bytes of each input line.
    pub len: usize,
    /// Only the even elements of a line are kept.
    pub halved: bool,
    pub repeats: usize,
    pub from_stride: usize,
    pub to_stride: usize,
}

#[derive(Clone, Copy)]
pub struct Kernel {
    pub dtype: DType,
    combine: unsafe fn(&Lines, u64),
    flip: u64,
}

impl Kernel {
    /// `dtype` is float32 or float64.
    pub fn weighted_sum(dtype: DType) -> Self {
        let combine = dispatch!(float, dtype, T => combine::<WeightedSum<T>>);
        Self {
            dtype,
            combine,
            flip: 0,
        }
    }

    /// `dtype` is not a half.
    pub fn largest(dtype: DType) -> Self {
        let combine = dispatch_max!(dtype, T => combine::<Max<T>>);
        Self {
            dtype,
            combine,
            flip: order_flip(dtype, true),
        }
    }

    /// # Safety
    /// The windows' lines must be readable and the outputs' writable. A line has at least one element to keep.
    pub unsafe fn run(&self, lines: &Lines) {
        unsafe { (self.combine)(lines, self.flip) }
    }
}

/// The setting is one vector for a whole window.
trait Fold {
    type Value: Lane;
    fn start() -> V<Self::Value>;
    fn setting(divisor: usize, flip: u64) -> U8;
    fn step(
        so_far: V<Self::Value>,
        x: V<Self::Value>,
        weight: V<Self::Value>,
        setting: U8,
    ) -> V<Self::Value>;
    fn finish(so_far: V<Self::Value>, setting: U8) -> V<Self::Value>;
    fn unit_weight() -> Self::Value;
}

struct WeightedSum<T>(PhantomData<T>);

impl<T: FloatLane> Fold for WeightedSum<T> {
    type Value = T;
    #[inline(always)]
    fn start() -> V<T> {
        splat(T::neg_zero())
    }
    #[inline(always)]
    fn setting(divisor: usize, _: u64) -> U8 {
        splat(
            num_traits::cast::<_, T>(divisor)
                .unwrap_or(T::one())
                .recip(),
        )
        .to_bytes()
    }
    #[inline(always)]
    fn step(so_far: V<T>, x: V<T>, weight: V<T>, _: U8) -> V<T> {
        x.mul_add(weight, so_far)
    }
    #[inline(always)]
    fn finish(so_far: V<T>, reciprocal: U8) -> V<T> {
        so_far * reciprocal.bitcast::<V<T>>()
    }
    fn unit_weight() -> T {
        T::one()
    }
}

impl<T: Lane + Element> Fold for Max<T>
where
    Self: Monoid<Value = T>,
{
    type Value = T;
    #[inline(always)]
    fn start() -> V<T> {
        splat(Self::IDENTITY)
    }
    #[inline(always)]
    fn setting(_: usize, flip: u64) -> U8 {
        splat(flip).to_bytes()
    }
    #[inline(always)]
    fn step(so_far: V<T>, x: V<T>, _: V<T>, flip: U8) -> V<T> {
        Self::combine(so_far, Self::finish(x, flip))
    }
    #[inline(always)]
    fn finish(so_far: V<T>, flip: U8) -> V<T> {
        if const { matches!(T::DTYPE, DType::F32 | DType::F64) } {
            so_far
        } else {
            flipped::<T>(so_far, flip)
        }
    }
    fn unit_weight() -> T {
        T::default()
    }
}

#[inline(never)]
unsafe fn combine<F: Fold>(job: &Lines, flip: u64) {
    let Lines {
        windows,
        len,
        halved,
        line_stride,
        ..
    } = *job;
    let (width, shift) = (size_of::<F::Value>(), usize::from(halved));
    let (start, unit) = (F::start(), F::unit_weight());
    let tap_stride = windows.dilation.wrapping_mul(line_stride);
    let (weights, weight_stride) = match &windows.weights {
        Some(weights) => (weights.as_ptr().cast::<F::Value>(), 1),
        None => (&raw const unit, 0),
    };
    for output in job.outputs.clone() {
        let window = windows.get(output);
        let setting = F::setting(window.divisor, flip);
        let weights = weights.wrapping_add(output * weight_stride * windows.taps);
        let mut from = job
            .from
            .wrapping_add(window.start.wrapping_mul(line_stride));
        let mut to = job.to.wrapping_add(output.wrapping_mul(line_stride));
        macro_rules! folded {
            ($count:literal, $at:expr, |$address:ident| $load:expr) => {{
                let mut sums = seq!(_ in 0..$count { [#(start,)*] });
                let (mut line, mut weight) = (from.wrapping_add($at), weights);
                for _ in 0..window.count {
                    let factor = splat(*weight);
                    seq!(I in 0..$count {
                        let $address = line.add(16 * I).cast::<F::Value>();
                        sums[I] = F::step(sums[I], $load, factor, setting);
                    });
                    (line, weight) = (line.wrapping_add(tap_stride), weight.wrapping_add(weight_stride));
                }
                seq!(I in 0..$count { [#(F::finish(sums[I], setting),)*] })
            }};
        }
        for _ in 0..job.repeats {
            let mut at = 0;
            // SAFETY: the caller vouches for the lines, and `at` stays inside them.
            unsafe {
                while at + 64 <= len {
                    let [a, b, c, d] = folded!(4, at, |address| load_at(address));
                    let put = |place: usize, vector| {
                        store_at::<F::Value>(to.add(at >> shift).add(place).cast(), vector)
                    };
                    if halved {
                        put(0, a.unzip_low(b));
                        put(16, c.unzip_low(d));
                    } else {
                        seq!(I in 0..4 { put(16 * I, [a, b, c, d][I]); });
                    }
                    at += 64;
                }
                while at < len && len >= 16 {
                    // The last vector overlaps the one before it.
                    at = at.min(len - 16);
                    let [a] = folded!(1, at, |address| load_at(address));
                    if halved {
                        to.add(at / 2)
                            .cast::<u64>()
                            .write_unaligned(a.unzip_low(a).bitcast::<U64>()[0]);
                    } else {
                        store_at::<F::Value>(to.add(at).cast(), a);
                    }
                    at += 16;
                }
                while at < len {
                    let [a] = folded!(1, at, |address| splat(*address));
                    *to.add(at >> shift).cast::<F::Value>() = a[0];
                    at += width << shift;
                }
            }
            (from, to) = (
                from.wrapping_add(job.from_stride),
                to.wrapping_add(job.to_stride),
            );
        }
    }
}
