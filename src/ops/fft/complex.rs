//! rustfft's complex transforms, with one signal in each lane, and tables of roots of unity.

use super::in_place::in_place;
use super::lanes::LaneNumber;
use crate::error::Result;
use crate::simd::*;
use crate::tensor::{Buffer, reserve};
use rustfft::algorithm::butterflies::{
    Butterfly1, Butterfly2, Butterfly3, Butterfly4, Butterfly5, Butterfly7, Butterfly8, Butterfly16,
};
use rustfft::algorithm::{BluesteinsAlgorithm, MixedRadixSmall, Radix4};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection::Forward};
use std::sync::Arc;

pub type Point<T> = Complex<LaneNumber<T>>;
pub type Transform<T> = Arc<dyn Fft<LaneNumber<T>>>;

/// The bytes of a complex number in every lane.
pub const POINT_BYTES: usize = 32;
const BUTTERFLIES: [usize; 4] = [7, 5, 3, 2];

#[inline(always)]
pub fn point<T: FloatLane>(re: V<T>, im: V<T>) -> Point<T> {
    Complex::new(LaneNumber(re), LaneNumber(im))
}

/// `bytes` start at a buffer's start.
pub fn points<T: FloatLane>(bytes: &mut [u8]) -> &mut [Point<T>] {
    // SAFETY: a buffer is aligned for vectors, and any bytes are valid ones.
    unsafe { bytes.align_to_mut() }.1
}

/// Whether all the prime factors of `len` are among [`BUTTERFLIES`], the sizes that have a direct transform.
pub fn is_smooth(mut len: usize) -> bool {
    for factor in BUTTERFLIES {
        while len.is_multiple_of(factor) {
            len /= factor;
        }
    }
    len == 1
}

/// The next length that is quick to transform: a power of two, or three or five times one.
pub fn quick_len(least: usize) -> usize {
    let eighth = least.next_power_of_two() / 8;
    [5 * eighth, 6 * eighth].into_iter().find(|&len| len >= least).unwrap_or(least.next_power_of_two())
}

/// About the bytes of the tables that [`transform`] makes.
pub fn table_bytes(len: usize) -> usize {
    len.saturating_mul(if is_smooth(len) { 2 * POINT_BYTES } else { 8 * POINT_BYTES })
}

pub fn transform<T: FloatLane>(len: usize) -> Result<Transform<T>> {
    // rustfft aborts when memory runs out, so first see that there is space for the most that it takes.
    Buffer::uninit_elements(table_bytes(len).saturating_add(1 << 14), 2)?;
    Ok(compose(len))
}

/// Whether to use the butterfly of size 16, whose code is worth its size only for float32.
const fn has_16<T: FloatLane>() -> bool {
    size_of::<T>() == 4
}

/// Builds a transform from a few of rustfft's algorithms. Its own planner would link all of them, at ten times the
/// size.
fn compose<T: FloatLane>(len: usize) -> Transform<T> {
    match len {
        1 => in_place(Butterfly1::new(Forward)),
        2 => in_place(Butterfly2::new(Forward)),
        3 => in_place(Butterfly3::new(Forward)),
        4 => in_place(Butterfly4::new(Forward)),
        5 => in_place(Butterfly5::new(Forward)),
        7 => in_place(Butterfly7::new(Forward)),
        8 => in_place(Butterfly8::new(Forward)),
        16 if const { has_16::<T>() } => in_place(Butterfly16::new(Forward)),
        _ if len.is_multiple_of(4) => {
            // The digit reversal costs much for each base transform, so those are as long as they can be.
            let base_bits = if has_16::<T>() { 3 } else { 2 };
            let layers = (len.trailing_zeros() - if len.is_power_of_two() { base_bits } else { 0 }) / 2;
            in_place(Radix4::new_with_base(layers, compose(len >> (2 * layers))))
        }
        _ if is_smooth(len) => {
            let factor = BUTTERFLIES.into_iter().find(|&factor| len.is_multiple_of(factor)).unwrap_or(2);
            in_place(MixedRadixSmall::new(compose(factor), compose(len / factor)))
        }
        _ => in_place(BluesteinsAlgorithm::new(len, compose(quick_len(2 * len - 1)))),
    }
}

/// Memory for a plan. It is not a `Buffer`, as plans that are kept do not count among the bytes in use.
pub fn table<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut table = Vec::new();
    reserve(&mut table, len)?;
    table.resize(len, value);
    Ok(table)
}

/// Complex numbers as their real parts and then their imaginary parts, each padded to whole vectors.
pub struct Roots<T: FloatLane>(Vec<T>);

impl<T: FloatLane> Roots<T> {
    /// Number `k` is `exp(-2 pi i power(k) / order)`.
    #[inline(never)]
    pub fn new(len: usize, order: u64, power: &dyn Fn(u64) -> u64) -> Result<Self> {
        let len = len.next_multiple_of(4);
        let mut table = table(len.saturating_mul(2), T::zero())?;
        // A root is the product of a coarse and a fine one, which takes a tenth of the time of a sine and a cosine.
        let bits = order.ilog2() / 2 + 1;
        let mut steps = Buffer::<[[f64; 2]; 2]>::uninit(1 << bits)?;
        for (number, [fine, coarse]) in steps.iter_mut().enumerate() {
            for (root, power) in [(fine, number as u64), (coarse, (number as u64) << bits)] {
                let angle = std::f64::consts::TAU * power as f64 / order as f64;
                *root = [angle.cos(), -angle.sin()];
            }
        }
        let (re, im) = table.split_at_mut(len);
        for (number, parts) in re.iter_mut().zip(im).enumerate() {
            let power = power(number as u64) % order;
            let ([a, b], [c, d]) = (steps[power as usize & ((1 << bits) - 1)][0], steps[(power >> bits) as usize][1]);
            let number = |part: f64| num_traits::cast::<_, T>(part).unwrap_or(T::zero());
            (*parts.0, *parts.1) = (number(a * c - b * d), number(a * d + b * c));
        }
        Ok(Self(table))
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> (T, T) {
        (self.0[at], self.0[self.0.len() / 2 + at])
    }

    /// Vector number `at`.
    #[inline(always)]
    pub fn point(&self, at: usize) -> Point<T> {
        point(load(&self.0[at * T::LANES..]), load(&self.0[self.0.len() / 2 + at * T::LANES..]))
    }
}
