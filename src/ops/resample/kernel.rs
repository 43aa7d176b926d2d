//! Combines the lines of each window into one line. Only this loop knows the number type.
#![expect(unsafe_code)]

use super::windows::Windows;
use crate::dispatch;
use crate::ops::reduce::monoid::{Max, Monoid, dispatch_max, flipped, order_flip};
use crate::simd::*;
use crate::tensor::{DType, Element};
use seq_macro::seq;
use std::marker::PhantomData;
use std::ops::Range;

/// What becomes of the elements of a combined line.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    All,
    Even,
    /// Each two neighbours are then combined, with no weights. The line has whole pairs and fills a vector.
    Pairs,
}

/// Writes a line for each of `outputs`, `repeats` times over. Strides count bytes.
#[derive(Clone)]
pub struct LineJob<'a> {
    pub windows: &'a Windows,
    pub outputs: Range<usize>,
    /// Where the lines of input 0 and of output 0 are, or would be.
    pub from: *const u8,
    pub to: *mut u8,
    pub from_line: usize,
    pub to_line: usize,
    /// The bytes of each input line.
    pub len: usize,
    pub keep: Keep,
    pub repeats: usize,
    pub from_stride: usize,
    pub to_stride: usize,
}

/// The lines of one window, and the line that they make.
struct WindowTaps {
    from: *const u8,
    to: *mut u8,
    count: usize,
    stride: usize,
    weights: *const u8,
    weight_stride: usize,
    /// For each lane, what a sum is multiplied by or the bits that order a maximum.
    setting: u64,
}

type Combine = unsafe fn(&LineJob, &WindowTaps);

#[derive(Clone, Copy)]
pub struct ResampleKernel {
    pub dtype: DType,
    /// For windows of two lines, of three, and of any number.
    combine: [Combine; 3],
    /// The bits to flip to order a maximum. `None` for a sum.
    flip: Option<u64>,
}

/// Only float32 is common enough to pay for unrolled copies.
const fn loops<F: Combiner>() -> [Combine; 3] {
    if const { matches!(F::Value::DTYPE, DType::F32) } {
        [combine::<F, 2>, combine::<F, 3>, combine::<F, 0>]
    } else {
        [combine::<F, 0>; 3]
    }
}

impl ResampleKernel {
    /// `dtype` is float32 or float64.
    pub fn weighted_sum(dtype: DType) -> Self {
        let combine = dispatch!(float, dtype, T => const { loops::<WeightedSum<T>>() });
        Self { dtype, combine, flip: None }
    }

    pub fn largest(dtype: DType) -> Self {
        if dtype.is_half() {
            let nans_of_a_sign = if dtype == DType::F16 { 0x3ff } else { 0x7f };
            return Self {
                dtype,
                combine: const { loops::<HalfMax>() },
                flip: Some(nans_of_a_sign * 0x1_0001_0001_0001),
            };
        }
        let combine = dispatch_max!(dtype, T => const { loops::<Max<T>>() });
        Self { dtype, combine, flip: Some(order_flip(dtype, true)) }
    }

    /// Eight bytes of lanes that hold `value`.
    fn lanes_of(&self, value: f64) -> u64 {
        match self.dtype {
            DType::F64 => value.to_bits(),
            _ => u64::from((value as f32).to_bits()) * 0x1_0000_0001,
        }
    }

    /// # Safety
    /// The windows' lines must be readable and the outputs' writable. A line has at least one element to keep.
    #[inline(never)]
    pub unsafe fn run(&self, lines: &LineJob) {
        let (&LineJob { windows, from_line, to_line, .. }, one) = (lines, self.lanes_of(1.0));
        let (weights, weight_stride) = match &windows.weights {
            Some(weights) => (weights.as_ptr(), self.dtype.width()),
            None => ((&raw const one).cast(), 0),
        };
        let (mut divisor, mut reciprocal, across) = (1, one, 1 + usize::from(lines.keep == Keep::Pairs));
        for output in lines.outputs.clone() {
            let window = windows.get(output);
            if window.divisor * across != divisor && self.flip.is_none() {
                divisor = window.divisor * across;
                reciprocal = self.lanes_of((divisor as f64).recip());
            }
            let taps = WindowTaps {
                from: lines.from.wrapping_add(window.start.wrapping_mul(from_line)),
                to: lines.to.wrapping_add(output.wrapping_mul(to_line)),
                count: window.count,
                stride: windows.dilation.wrapping_mul(from_line),
                weights: weights.wrapping_add(output * weight_stride * windows.taps),
                weight_stride,
                setting: self.flip.unwrap_or(reciprocal),
            };
            unsafe { self.combine[window.count.wrapping_sub(2).min(2)](lines, &taps) };
        }
    }
}

trait Combiner {
    type Value: Lane + Element;
    fn start() -> V<Self::Value>;
    /// `step` for a window's first line, when there is no result so far.
    fn first(x: V<Self::Value>, weight: V<Self::Value>, setting: U8) -> V<Self::Value>;
    fn step(so_far: V<Self::Value>, x: V<Self::Value>, weight: V<Self::Value>, setting: U8) -> V<Self::Value>;
    fn join(a: V<Self::Value>, b: V<Self::Value>) -> V<Self::Value>;
    fn finish(so_far: V<Self::Value>, setting: U8) -> V<Self::Value>;
}

struct WeightedSum<T>(PhantomData<T>);

impl<T: FloatLane + Element> Combiner for WeightedSum<T> {
    type Value = T;
    #[inline(always)]
    fn start() -> V<T> {
        splat(T::neg_zero())
    }
    #[inline(always)]
    fn first(x: V<T>, weight: V<T>, _: U8) -> V<T> {
        x * weight
    }
    #[inline(always)]
    fn step(so_far: V<T>, x: V<T>, weight: V<T>, _: U8) -> V<T> {
        x.mul_add(weight, so_far)
    }
    #[inline(always)]
    fn join(a: V<T>, b: V<T>) -> V<T> {
        a + b
    }
    #[inline(always)]
    fn finish(so_far: V<T>, reciprocal: U8) -> V<T> {
        so_far * reciprocal.bitcast::<V<T>>()
    }
}

impl<T: Lane + Element> Combiner for Max<T>
where
    Self: Monoid<Value = T>,
{
    type Value = T;
    #[inline(always)]
    fn start() -> V<T> {
        splat(Self::IDENTITY)
    }
    #[inline(always)]
    fn first(x: V<T>, _: V<T>, flip: U8) -> V<T> {
        Self::finish(x, flip)
    }
    #[inline(always)]
    fn step(so_far: V<T>, x: V<T>, _: V<T>, flip: U8) -> V<T> {
        Self::combine(so_far, Self::finish(x, flip))
    }
    #[inline(always)]
    fn join(a: V<T>, b: V<T>) -> V<T> {
        Self::combine(a, b)
    }
    #[inline(always)]
    fn finish(so_far: V<T>, flip: U8) -> V<T> {
        if const { matches!(T::DTYPE, DType::F32 | DType::F64) } { so_far } else { flipped::<T>(so_far, flip) }
    }
}

/// The maximum of halves, computed on integers that sort as they do. NaNs with the sign bit set would sort lowest, so
/// `setting` wraps them round to the top.
struct HalfMax;

impl HalfMax {
    #[inline(always)]
    fn mirror_negatives(bits: I16) -> I16 {
        bits ^ ((bits >> 15).bitcast::<U16>() >> 1).bitcast::<I16>()
    }
}

impl Combiner for HalfMax {
    type Value = i16;
    #[inline(always)]
    fn start() -> I16 {
        splat(i16::MIN)
    }
    #[inline(always)]
    fn first(x: I16, _: I16, nans: U8) -> I16 {
        Self::mirror_negatives(x) - nans.bitcast::<I16>()
    }
    #[inline(always)]
    fn step(so_far: I16, x: I16, weight: I16, nans: U8) -> I16 {
        so_far.max(Self::first(x, weight, nans))
    }
    #[inline(always)]
    fn join(a: I16, b: I16) -> I16 {
        a.max(b)
    }
    #[inline(always)]
    fn finish(so_far: I16, nans: U8) -> I16 {
        Self::mirror_negatives(so_far + nans.bitcast::<I16>())
    }
}

/// One vector from two: of their even elements, each combined with the next one if `paired`.
#[inline(always)]
fn halve<F: Combiner>(low: V<F::Value>, high: V<F::Value>, paired: bool, setting: U8) -> V<F::Value> {
    let even = low.unzip_low(high);
    F::finish(if paired { F::join(even, low.unzip_high(high)) } else { even }, setting)
}

/// `COUNT` is the number of taps, or 0 for any.
#[inline(never)]
unsafe fn combine<F: Combiner, const COUNT: usize>(lines: &LineJob, taps: &WindowTaps) {
    let (len, halved, paired) = (lines.len, lines.keep != Keep::All, lines.keep == Keep::Pairs);
    let (mut from, mut to, stride) = (taps.from, taps.to, taps.stride);
    let (start, setting) = (F::start(), splat(taps.setting).to_bytes());
    // SAFETY: each tap has a weight.
    let weight = |tap: usize| splat(unsafe { *taps.weights.add(tap * taps.weight_stride).cast::<F::Value>() });
    let weights = seq!(TAP in 0..3 { [#(if const { COUNT > TAP } { weight(TAP) } else { start },)*] });
    macro_rules! folded {
        ($vectors:literal, $line:expr, |$address:ident| $load:expr) => {{
            let (mut sums, mut line) = (seq!(_ in 0..$vectors { [#(start,)*] }), $line);
            macro_rules! tap {
                ($weight:expr, $first:expr) => {
                    let factor = $weight;
                    seq!(I in 0..$vectors {
                        let $address = line.add(16 * I).cast::<F::Value>();
                        sums[I] = if $first { F::first($load, factor, setting) } else { F::step(sums[I], $load, factor, setting) };
                    });
                    line = line.wrapping_add(stride);
                };
            }
            seq!(TAP in 0..3 { if const { COUNT > TAP } { tap!(weights[TAP], matches!(TAP, 0)); } });
            for number in 0..if COUNT == 0 { taps.count } else { 0 } {
                tap!(weight(number), false);
            }
            sums
        }};
    }
    let shift = usize::from(halved);
    for _ in 0..lines.repeats {
        let mut at = 0;
        // SAFETY: the caller guarantees the bounds of the lines, and `at` stays inside them.
        unsafe {
            while at + 64 <= len {
                let [a, b, c, d] = folded!(4, from.wrapping_add(at), |address| load_at(address));
                let target = to.wrapping_add(at >> shift);
                if halved {
                    store_at::<F::Value>(target.cast(), halve::<F>(a, b, paired, setting));
                    store_at::<F::Value>(target.add(16).cast(), halve::<F>(c, d, paired, setting));
                } else {
                    seq!(I in 0..4 { store_at::<F::Value>(target.add(16 * I).cast(), F::finish([a, b, c, d][I], setting)); });
                }
                at += 64;
            }
            while at < len && len >= 16 {
                // The last vector overlaps the one before it.
                at = at.min(len - 16);
                let [a] = folded!(1, from.wrapping_add(at), |address| load_at(address));
                if halved {
                    to.add(at / 2).cast::<u64>().write_unaligned(halve::<F>(a, a, paired, setting).bitcast::<U64>()[0]);
                } else {
                    store_at::<F::Value>(to.add(at).cast(), F::finish(a, setting));
                }
                at += 16;
            }
            while at < len {
                let [a] = folded!(1, from.wrapping_add(at), |address| splat(*address));
                *to.add(at >> shift).cast::<F::Value>() = F::finish(a, setting)[0];
                at += size_of::<F::Value>() << shift;
            }
        }
        (from, to) = (from.wrapping_add(lines.from_stride), to.wrapping_add(lines.to_stride));
    }
}

/// Writes the element at the start of each of `windows`, which lie inside `row`.
#[inline(never)]
pub unsafe fn pick<T: Copy>(row: *const u8, windows: &[[usize; 3]], out: *mut u8) {
    let (row, out) = (row.cast::<T>(), out.cast::<T>());
    for (at, window) in windows.iter().enumerate() {
        unsafe { *out.add(at) = *row.add(window[0]) };
    }
}
