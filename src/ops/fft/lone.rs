//! Transforms of a single float32 signal that still use all four lanes.
//!
//! Loaded as vectors, a signal has every fourth sample in each lane. Those four shorter signals are transformed side by
//! side, and one more step across the lanes joins their spectra.

use super::columns::Columns;
use super::complex::{POINT_BYTES, Point, Roots, Transform, point, points, quick_len, table, transform};
use super::lanes::LaneNumber;
use super::plan::{ComplexPointers, FftPlan};
use crate::error::Result;
use crate::simd::*;
use crate::tensor::Buffer;
use seq_macro::seq;

const LANES: usize = 4;

/// The step across the lanes, for a signal of `LANES * count` samples.
struct CrossLaneStep {
    twiddles: Roots<f32>,
}

impl CrossLaneStep {
    /// With twiddle factors for the first `points` bins.
    fn new(count: usize, points: usize) -> Result<Self> {
        Ok(Self { twiddles: Roots::new(points * LANES, 4 * count as u64, &|at| at / 4 * (at % 4))? })
    }

    /// Sums in the first of each two lanes that are `GAP` apart, and differences in the second.
    #[inline(always)]
    fn butterflies<const GAP: usize>(x: Point<f32>) -> Point<f32> {
        let signs = seq!(LANE in 0..4 { [#(if LANE & GAP == 0 { 1f32 } else { -1.0 },)*] });
        let part = |x: F32| {
            let pairs: U64 = x.bitcast();
            let swapped = if GAP == 2 { pairs.slide::<1>(pairs) } else { pairs << 32 | pairs >> 32 };
            x.mul_add(load(&signs), swapped.bitcast::<F32>())
        };
        point(part(x.re.0), part(x.im.0))
    }

    /// Multiplies the last lane by `-i`.
    #[inline(always)]
    fn rotate_last(x: Point<f32>) -> Point<f32> {
        let last = load(&[0f32, 0.0, 0.0, 1.0]).simd_eq(splat(1f32));
        point(last.select(x.im.0, x.re.0), last.select(-x.re.0, x.im.0))
    }

    /// From bin `at` of each lane to the bins `at + count * [0, 2, 1, 3]` of the whole.
    #[inline(always)]
    fn join(&self, at: usize, x: Point<f32>) -> Point<f32> {
        Self::butterflies::<1>(Self::rotate_last(Self::butterflies::<2>(x * self.twiddles.point(at))))
    }

    /// The same steps in the opposite order, which undo [`CrossLaneStep::join`] on conjugates, but for a factor of
    /// `LANES`.
    #[inline(always)]
    fn part(&self, at: usize, x: Point<f32>) -> Point<f32> {
        Self::butterflies::<2>(Self::rotate_last(Self::butterflies::<1>(x))) * self.twiddles.point(at)
    }
}

/// The transform for a length that is a multiple of the lanes, by decimation in time.
pub struct Decimated {
    count: usize,
    inverse: bool,
    columns: Columns<f32>,
    across: CrossLaneStep,
}

impl Decimated {
    pub fn new(len: usize, inverse: bool) -> Result<Self> {
        let count = len / LANES;
        Ok(Self {
            count,
            inverse,
            columns: Columns::new(count, inverse)?,
            across: CrossLaneStep::new(count, count / 2 + 1)?,
        })
    }

    /// The bytes of one part of the lanes' spectra.
    fn part_bytes(&self) -> usize {
        (self.count / 2 + 1) * 16
    }

    /// Makes bin `at` of the lanes' spectra from the whole one, or the other way.
    #[inline(never)]
    unsafe fn exchange(
        &self,
        bins: std::ops::Range<usize>,
        [re, im]: ComplexPointers,
        [whole_re, whole_im]: ComplexPointers,
    ) {
        let (count, whole_re, whole_im) = (self.count, whole_re.cast::<f32>(), whole_im.cast::<f32>());
        // The odd lanes have bins past the middle, which are the conjugates of their mirror images.
        let mirror = load(&[1f32, -1f32, 1f32, -1f32]);
        let scale = LaneNumber(constant!(f32, 0.25));
        for at in bins {
            let places = [at, 2 * count - at, count + at, count - at];
            let (re, im) = (re.wrapping_add(16 * at).cast::<f32>(), im.wrapping_add(16 * at).cast::<f32>());
            unsafe {
                if self.inverse {
                    let lanes = |part: *mut f32| load(&seq!(LANE in 0..4 { [#(*part.add(places[LANE]),)*] }));
                    let bin = self.across.part(at, point(lanes(whole_re), -(lanes(whole_im) * mirror))).conj() * scale;
                    store_at(re, bin.re.0);
                    store_at(im, bin.im.0);
                } else {
                    let bins = self.across.join(at, point(load_at(re), load_at(im)));
                    seq!(LANE in 0..4 {
                        *whole_re.add(places[LANE]) = bins.re.0[LANE];
                        *whole_im.add(places[LANE]) = (bins.im.0 * mirror)[LANE];
                    });
                }
            }
        }
    }
}

impl FftPlan for Decimated {
    fn scratch_bytes(&self) -> usize {
        self.columns.scratch_bytes().saturating_add(self.part_bytes().saturating_mul(2))
    }

    unsafe fn run(&self, from: ComplexPointers, to: ComplexPointers, _: usize, scratch: &mut [u8]) {
        let (spectra, scratch) = scratch.split_at_mut(2 * self.part_bytes());
        let spectra = spectra.as_mut_ptr();
        let (spectra, bins) = ([spectra, spectra.wrapping_add(self.part_bytes())], 0..self.count / 2 + 1);
        unsafe {
            if self.inverse {
                self.exchange(bins, spectra, from);
                self.columns.run(spectra, to, LANES, scratch);
            } else {
                self.columns.run(from, spectra, LANES, scratch);
                self.exchange(bins, spectra, to);
            }
        }
    }
}

/// For any length: Bluestein's convolution with a chirp, over only the inputs and outputs that a real signal has.
pub struct Bluestein {
    len: usize,
    inverse: bool,
    /// `exp(-pi i k^2 / len)`.
    chirp: Roots<f32>,
    /// The spectrum of the conjugate chirp, as [`CrossLaneStep::join`] orders it, with all constant factors.
    filter: Vec<Point<f32>>,
    transform: Transform<f32>,
    across: CrossLaneStep,
}

impl Bluestein {
    pub fn new(len: usize, inverse: bool) -> Result<Self> {
        let (inputs, outputs) = sides(len, inverse);
        let count = quick_len((inputs + outputs - 1).div_ceil(LANES));
        let mut filter = table(count, point::<f32>(splat(0f32), splat(0f32)))?;
        let (transform, across) = (transform(count)?, CrossLaneStep::new(count, count)?);
        let chirp = Roots::<f32>::new(len, 2 * len as u64, &|at| at * at)?;
        let size = count * LANES;
        // Each bin of an inverse stands for its mirror image too.
        let scale = (if inverse { 2.0 / len as f64 } else { 1.0 } / size as f64) as f32;
        for at in 0..size {
            if at < outputs || size - at < inputs {
                let ((re, im), slot) = (chirp.get(if at < outputs { at } else { size - at }), &mut filter[at / LANES]);
                (slot.re.0[at % LANES], slot.im.0[at % LANES]) = (re * scale, -im * scale);
            }
        }
        let mut scratch = Buffer::uninit_elements(transform.get_inplace_scratch_len(), POINT_BYTES)?;
        let mut chirped = Self { len, inverse, chirp, filter: Vec::new(), transform, across };
        chirped.spectrum(&mut filter, points(&mut scratch));
        chirped.filter = filter;
        Ok(chirped)
    }

    #[inline(never)]
    fn spectrum(&self, points: &mut [Point<f32>], scratch: &mut [Point<f32>]) {
        self.transform.process_with_scratch(points, scratch);
        for (at, bins) in points.iter_mut().enumerate() {
            *bins = self.across.join(at, *bins);
        }
    }
}

/// The number of values that go in and that come out.
fn sides(len: usize, inverse: bool) -> (usize, usize) {
    if inverse { (len / 2 + 1, len) } else { (len, len / 2 + 1) }
}

impl FftPlan for Bluestein {
    fn scratch_bytes(&self) -> usize {
        (self.transform.len() + self.transform.get_inplace_scratch_len()).saturating_mul(POINT_BYTES)
    }

    unsafe fn run(&self, from: ComplexPointers, to: ComplexPointers, _: usize, scratch: &mut [u8]) {
        let ((inputs, outputs), zero) = (sides(self.len, self.inverse), splat(0f32));
        let (points, scratch) = points::<f32>(scratch).split_at_mut(self.transform.len());
        let (re, im) = (from[0].cast::<f32>(), from[1].cast::<f32>());
        let (given, rest) = points.split_at_mut(inputs.div_ceil(LANES));
        unsafe {
            if self.inverse {
                // These are their own mirror images.
                for bin in [0, inputs - 1].into_iter().take(2 - self.len % 2) {
                    *re.add(bin) /= 2.0;
                }
            }
            for (at, slot) in given.iter_mut().enumerate() {
                let im = if self.inverse { -load_at(im.add(at * LANES)) } else { zero };
                *slot = point(load_at(re.add(at * LANES)), im) * self.chirp.point(at);
            }
        }
        for past in inputs..given.len() * LANES {
            let last = &mut given[past / LANES];
            (last.re.0[past % LANES], last.im.0[past % LANES]) = (0f32, 0f32);
        }
        rest.fill(point(zero, zero));
        self.spectrum(points, scratch);
        for (at, (bins, &filter)) in points.iter_mut().zip(&self.filter).enumerate() {
            *bins = self.across.part(at, (*bins * filter).conj());
        }
        self.transform.process_with_scratch(points, scratch);
        for (at, sums) in points[..outputs.div_ceil(LANES)].iter().enumerate() {
            let (values, first) = (sums.conj() * self.chirp.point(at), at * LANES);
            let part = |part: usize| unsafe {
                std::slice::from_raw_parts_mut(to[part].cast::<f32>().add(first), outputs - first)
            };
            store_part(part(0), values.re.0);
            if !self.inverse {
                store_part(part(1), values.im.0);
            }
        }
    }
}
