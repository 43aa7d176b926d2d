//! Transforms of one signal that fill all lanes.
//!
//! Read as vectors, a signal has every fourth (or second) sample in each lane. Those are transformed side by side,
//! and one more step across the lanes joins their spectra.

use super::columns::Columns;
use super::complex::{POINT_BYTES, Point, Roots, Transform, point, points, quick_len, table, transform};
use super::lanes::Lanes;
use super::plan::{Parts, Plan};
use crate::error::Result;
use crate::simd::*;
use crate::tensor::Buffer;
use seq_macro::seq;

/// The step across the lanes, for a signal of `LANES * count` samples.
struct Across<T: FloatLane> {
    twiddles: Roots<T>,
}

impl<T: FloatLane> Across<T> {
    /// For the first `points`.
    fn new(count: usize, points: usize) -> Result<Self> {
        let lanes = T::LANES as u64;
        let twiddles = Roots::new(points * T::LANES, count as u64 * lanes, &|at| at / lanes * (at % lanes))?;
        Ok(Self { twiddles })
    }

    /// Sums in the first of each two lanes that are `GAP` apart, and differences in the second.
    #[inline(always)]
    fn butterflies<const GAP: usize>(x: Point<T>) -> Point<T> {
        let signs = seq!(LANE in 0..4 { [#(if LANE & GAP == 0 { T::one() } else { -T::one() },)*] });
        let part = |x: V<T>| {
            let swapped: V<T> = if GAP * size_of::<T>() == 8 {
                let halves: U64 = x.bitcast();
                halves.slide::<1>(halves).bitcast()
            } else {
                let pairs: U64 = x.bitcast();
                (pairs << 32 | pairs >> 32).bitcast()
            };
            x.mul_add(load(&signs), swapped)
        };
        point(part(x.re.0), part(x.im.0))
    }

    /// Multiplies the last of four lanes by `-i`.
    #[inline(always)]
    fn turn_last(x: Point<T>) -> Point<T> {
        let last = load(&[T::zero(), T::zero(), T::zero(), T::one()]).simd_eq(splat(T::one()));
        point(last.select(x.im.0, x.re.0), last.select(-x.re.0, x.im.0))
    }

    /// From bin `at` of each lane to the bins `at + count * [0, 2, 1, 3]` (or `[0, 1]`) of the whole.
    #[inline(always)]
    fn join(&self, at: usize, x: Point<T>) -> Point<T> {
        let x = x * self.twiddles.point(at);
        Self::butterflies::<1>(if T::LANES == 4 { Self::turn_last(Self::butterflies::<2>(x)) } else { x })
    }

    /// The same steps in the opposite order, which undo [`Across::join`] on conjugates, but for a factor of `LANES`.
    #[inline(always)]
    fn part(&self, at: usize, x: Point<T>) -> Point<T> {
        let x = Self::butterflies::<1>(x);
        (if T::LANES == 4 { Self::butterflies::<2>(Self::turn_last(x)) } else { x }) * self.twiddles.point(at)
    }
}

/// For a length that is whole vectors.
pub struct Decimated<T: FloatLane> {
    count: usize,
    inverse: bool,
    columns: Columns<T>,
    across: Across<T>,
}

impl<T: FloatLane> Decimated<T> {
    pub fn new(len: usize, inverse: bool) -> Result<Self> {
        let count = len / T::LANES;
        Ok(Self { count, inverse, columns: Columns::new(count, inverse)?, across: Across::new(count, count / 2 + 1)? })
    }

    /// The bytes of one part of the lanes' spectra.
    fn part_bytes(&self) -> usize {
        (self.count / 2 + 1) * 16
    }

    /// Makes bin `at` of the lanes' spectra from the whole one, or the other way.
    #[inline(never)]
    unsafe fn exchange(&self, bins: std::ops::Range<usize>, [re, im]: Parts, [whole_re, whole_im]: Parts) {
        let (count, whole_re, whole_im) = (self.count, whole_re.cast::<T>(), whole_im.cast::<T>());
        // The odd lanes have bins past the middle, which are the conjugates of their mirror images.
        let mirror = load(&[T::one(), -T::one(), T::one(), -T::one()]);
        let scale = Lanes(constant!(T, 1.0 / T::LANES as f64));
        for at in bins {
            let places = [at, count * (T::LANES / 2) - at, count + at, count - at];
            let (re, im) = (re.wrapping_add(16 * at).cast::<T>(), im.wrapping_add(16 * at).cast::<T>());
            unsafe {
                if self.inverse {
                    let lanes = |part: *mut T| load(&seq!(LANE in 0..4 { [#(*part.add(places[LANE % T::LANES]),)*] }));
                    let bin = self.across.part(at, point(lanes(whole_re), -(lanes(whole_im) * mirror))).conj() * scale;
                    store_at(re, bin.re.0);
                    store_at(im, bin.im.0);
                } else {
                    let bins = self.across.join(at, point(load_at(re), load_at(im)));
                    seq!(LANE in 0..4 {
                        if const { T::LANES > LANE } {
                            *whole_re.add(places[LANE]) = bins.re.0[LANE];
                            *whole_im.add(places[LANE]) = (bins.im.0 * mirror)[LANE];
                        }
                    });
                }
            }
        }
    }
}

impl<T: FloatLane> Plan for Decimated<T> {
    fn scratch_bytes(&self) -> usize {
        self.columns.scratch_bytes().saturating_add(self.part_bytes().saturating_mul(2))
    }

    unsafe fn run(&self, from: Parts, to: Parts, _: usize, scratch: &mut [u8]) {
        let (spectra, scratch) = scratch.split_at_mut(2 * self.part_bytes());
        let spectra = spectra.as_mut_ptr();
        let (spectra, bins) = ([spectra, spectra.wrapping_add(self.part_bytes())], 0..self.count / 2 + 1);
        unsafe {
            if self.inverse {
                self.exchange(bins, spectra, from);
                self.columns.run(spectra, to, T::LANES, scratch);
            } else {
                self.columns.run(from, spectra, T::LANES, scratch);
                self.exchange(bins, spectra, to);
            }
        }
    }
}

/// For any length: Bluestein's convolution with a chirp, over only the inputs and outputs that a real signal has.
pub struct Chirped<T: FloatLane> {
    len: usize,
    inverse: bool,
    /// `exp(-pi i k^2 / len)`.
    chirp: Roots<T>,
    /// The spectrum of the conjugate chirp, as [`Across::join`] orders it, with all constant factors.
    filter: Vec<Point<T>>,
    transform: Transform<T>,
    across: Across<T>,
}

impl<T: FloatLane> Chirped<T> {
    pub fn new(len: usize, inverse: bool) -> Result<Self> {
        let (inputs, outputs) = sides(len, inverse);
        let count = quick_len((inputs + outputs - 1).div_ceil(T::LANES));
        let mut filter = table(count, point::<T>(splat(T::zero()), splat(T::zero())))?;
        let (transform, across) = (transform::<T>(count)?, Across::new(count, count)?);
        let chirp = Roots::<T>::new(len, 2 * len as u64, &|at| at * at)?;
        let size = count * T::LANES;
        // Each bin of an inverse stands for its mirror image too.
        let scale = if inverse { 2.0 / len as f64 } else { 1.0 } / size as f64;
        let scale = num_traits::cast::<_, T>(scale).unwrap_or(T::one());
        for at in (0..outputs).chain(size + 1 - inputs..size) {
            let (re, im) = chirp.get(if at < outputs { at } else { size - at });
            let slot = &mut filter[at / T::LANES];
            (slot.re.0[at % T::LANES], slot.im.0[at % T::LANES]) = (re * scale, -im * scale);
        }
        let mut scratch = Buffer::uninit_elements(transform.get_inplace_scratch_len(), POINT_BYTES)?;
        transform.process_with_scratch(&mut filter, points(&mut scratch));
        for (at, bins) in filter.iter_mut().enumerate() {
            *bins = across.join(at, *bins);
        }
        Ok(Self { len, inverse, chirp, filter, transform, across })
    }
}

/// The number of values that go in and that come out.
fn sides(len: usize, inverse: bool) -> (usize, usize) {
    if inverse { (len / 2 + 1, len) } else { (len, len / 2 + 1) }
}

impl<T: FloatLane> Plan for Chirped<T> {
    fn scratch_bytes(&self) -> usize {
        (self.transform.len() + self.transform.get_inplace_scratch_len()).saturating_mul(POINT_BYTES)
    }

    unsafe fn run(&self, from: Parts, to: Parts, _: usize, scratch: &mut [u8]) {
        let ((inputs, outputs), zero) = (sides(self.len, self.inverse), splat(T::zero()));
        let (points, scratch) = points::<T>(scratch).split_at_mut(self.transform.len());
        let (re, im) = (from[0].cast::<T>(), from[1].cast::<T>());
        let (given, rest) = points.split_at_mut(inputs.div_ceil(T::LANES));
        unsafe {
            if self.inverse {
                // These are their own mirror images.
                for bin in [0, inputs - 1].into_iter().take(2 - self.len % 2) {
                    *re.add(bin) = *re.add(bin) / (T::one() + T::one());
                }
            }
            for (at, slot) in given.iter_mut().enumerate() {
                let im = if self.inverse { -load_at(im.add(at * T::LANES)) } else { zero };
                *slot = point(load_at(re.add(at * T::LANES)), im) * self.chirp.point(at);
            }
        }
        for past in inputs..given.len() * T::LANES {
            let last = &mut given[past / T::LANES];
            (last.re.0[past % T::LANES], last.im.0[past % T::LANES]) = (T::zero(), T::zero());
        }
        rest.fill(point(zero, zero));
        self.transform.process_with_scratch(points, scratch);
        for (at, (bins, &filter)) in points.iter_mut().zip(&self.filter).enumerate() {
            let filtered = self.across.join(at, *bins) * filter;
            *bins = self.across.part(at, filtered.conj());
        }
        self.transform.process_with_scratch(points, scratch);
        for (at, sums) in points[..outputs.div_ceil(T::LANES)].iter().enumerate() {
            let (values, first) = (sums.conj() * self.chirp.point(at), at * T::LANES);
            let part = |part: usize| unsafe {
                std::slice::from_raw_parts_mut(to[part].cast::<T>().add(first), outputs - first)
            };
            store_part(part(0), values.re.0);
            if !self.inverse {
                store_part(part(1), values.im.0);
            }
        }
    }
}
