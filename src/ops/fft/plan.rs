//! Real transforms of one length, on top of rustfft's complex ones.

use super::lanes::Lanes;
use crate::error::Result;
use crate::simd::*;
use crate::tensor::Buffer;
use num_traits::{FromPrimitive, One, Zero};
use rustfft::algorithm::butterflies::{Butterfly1, Butterfly2, Butterfly3, Butterfly4, Butterfly5, Butterfly8};
use rustfft::algorithm::{BluesteinsAlgorithm, MixedRadixSmall, Radix4};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection::Forward};
use std::cell::RefCell;
use std::sync::Arc;

type Point<T> = Complex<Lanes<T>>;
type Transform<T> = Arc<dyn Fft<Lanes<T>>>;

/// The bytes of a complex number in every lane.
pub const POINT_BYTES: usize = 32;
/// The latest plans are kept while they take about this many bytes together, as planning costs several transforms.
const KEPT_BYTES: usize = 8 << 20;
const KEPT_PLANS: usize = 8;

/// What is left of `len` without the factors that have butterflies.
fn rough_part(mut len: usize) -> usize {
    for factor in [2, 3, 5] {
        while len.is_multiple_of(factor) {
            len /= factor;
        }
    }
    len
}

/// rustfft's planner would bring all its algorithms, at ten times the size.
fn complex_transform<T: FloatLane>(len: usize) -> Transform<T> {
    match len {
        1 => Arc::new(Butterfly1::new(Forward)),
        2 => Arc::new(Butterfly2::new(Forward)),
        3 => Arc::new(Butterfly3::new(Forward)),
        4 => Arc::new(Butterfly4::new(Forward)),
        5 => Arc::new(Butterfly5::new(Forward)),
        8 => Arc::new(Butterfly8::new(Forward)),
        _ if len.is_multiple_of(4) => {
            let layers = (len.trailing_zeros() - if len.is_power_of_two() { 2 } else { 0 }) / 2;
            Arc::new(Radix4::new_with_base(layers, complex_transform(len >> (2 * layers))))
        }
        _ if rough_part(len) == 1 => {
            let factor = [5, 3].into_iter().find(|&factor| len.is_multiple_of(factor)).unwrap_or(2);
            Arc::new(MixedRadixSmall::new(complex_transform(factor), complex_transform(len / factor)))
        }
        _ => Arc::new(BluesteinsAlgorithm::new(len, complex_transform((2 * len - 1).next_power_of_two()))),
    }
}

pub struct Plan<T: FloatLane> {
    len: usize,
    /// An even length is transformed as half as many complex numbers.
    transform: Transform<T>,
    /// What separates the two halves of that: `-i exp(-2 pi i k / len)`.
    twiddles: Vec<[T; 2]>,
}

/// A plan for either type.
pub trait RealTransform: Send + Sync {
    /// The points of memory that `run` needs.
    fn points(&self) -> usize;

    /// A signal of even length is one vector after the other; of odd length, the real parts of points.
    /// A spectrum is `len / 2 + 1` points. One of the two is at the start of `memory`, and is replaced by the other.
    fn run(&self, memory: &mut Buffer<[u8; POINT_BYTES]>, inverse: bool);
}

type Kept = (usize, usize, usize, Arc<dyn RealTransform>);

thread_local! {
    /// Length, lanes, bytes and plan, the latest first.
    static KEPT: RefCell<Vec<Kept>> = const { RefCell::new(Vec::new()) };
}

/// `make` is [`Plan::create`] for a type of so many `lanes`.
pub fn plan(len: usize, lanes: usize, make: fn(usize) -> Arc<dyn RealTransform>) -> Result<Arc<dyn RealTransform>> {
    KEPT.with_borrow_mut(|kept| {
        if let Some(found) = kept.iter().find(|plan| (plan.0, plan.1) == (len, lanes)) {
            return Ok(found.3.clone());
        }
        // rustfft aborts when memory runs out, so first see that there is room for the most that it takes.
        let complex = if len.is_multiple_of(2) { len / 2 } else { len };
        let fours = complex.trailing_zeros() & !1;
        let convolved = if rough_part(complex) > 1 { complex >> fours } else { 0 };
        let points = complex.saturating_mul(4).saturating_add(convolved.saturating_mul(20));
        let bytes = Buffer::uninit_elements(points.saturating_add(1024), POINT_BYTES)?.len() / 2;
        let plan = make(len);
        if bytes <= KEPT_BYTES {
            while kept.len() >= KEPT_PLANS || kept.iter().map(|plan| plan.2).sum::<usize>() + bytes > KEPT_BYTES {
                kept.pop();
            }
            kept.insert(0, (len, lanes, bytes, plan.clone()));
        }
        Ok(plan)
    })
}

impl<T: FloatLane> Plan<T> {
    pub fn create(len: usize) -> Arc<dyn RealTransform> {
        let even = len.is_multiple_of(2);
        let twiddle = |bin: usize| {
            let angle = std::f64::consts::TAU * bin as f64 / len as f64;
            [-angle.sin(), -angle.cos()].map(|part| num_traits::cast::<_, T>(part).unwrap_or(T::zero()))
        };
        Arc::new(Self {
            len,
            transform: complex_transform(if even { len / 2 } else { len }),
            twiddles: (0..if even { len / 4 + 1 } else { 0 }).map(twiddle).collect(),
        })
    }

    /// Between the spectrum of a real signal and that of its even and odd samples as complex numbers: the step is
    /// the same both ways, but for conjugation. `points` has both ends.
    #[inline(never)]
    fn untangle(&self, points: &mut [Point<T>], scale: Lanes<T>) {
        for (low, &[re, im]) in self.twiddles.iter().enumerate() {
            let high = points.len() - 1 - low;
            let (a, b) = (points[low], points[high].conj());
            let (sum, turned) = (a + b, (a - b) * Complex::new(Lanes(splat(re)), Lanes(splat(im))));
            points[high] = (sum - turned).conj() * scale;
            points[low] = (sum + turned) * scale;
        }
    }
}

impl<T: FloatLane> RealTransform for Plan<T> {
    fn points(&self) -> usize {
        self.transform.len() + 1 + self.transform.get_inplace_scratch_len()
    }

    fn run(&self, memory: &mut Buffer<[u8; POINT_BYTES]>, inverse: bool) {
        // SAFETY: a buffer is aligned for vectors, and any bytes are valid ones.
        let memory = unsafe { memory.align_to_mut::<Point<T>>() }.1;
        let (len, count, even) = (self.len, self.transform.len(), self.len.is_multiple_of(2));
        let (points, scratch) = memory.split_at_mut(count + 1);
        let reciprocal = |value: usize| Lanes::one() / Lanes::from_usize(value).unwrap_or(Lanes::one());
        let conjugate = |points: &mut [Point<T>]| points.iter_mut().for_each(|point| point.im = -point.im);
        // The inverse is the forward transform between two conjugations.
        if inverse {
            conjugate(&mut points[..=len / 2]);
            points[0].im = Lanes::zero();
            if even {
                points[count].im = Lanes::zero();
                self.untangle(points, reciprocal(len));
            } else {
                for bin in 0..=len / 2 {
                    points[bin] = points[bin] * reciprocal(len);
                    points[len - bin] = points[bin].conj();
                }
            }
        }
        self.transform.process_with_scratch(&mut points[..count], scratch);
        if inverse {
            return conjugate(points);
        }
        if even {
            points[count] = points[0];
            self.untangle(points, reciprocal(2));
            points[count].im = Lanes::zero();
        }
        points[0].im = Lanes::zero();
    }
}
