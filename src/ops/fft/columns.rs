//! Real transforms of the columns of a matrix, one in each lane.

use super::complex::{POINT_BYTES, Point, Roots, Transform, point, points, transform};
use super::lanes::LaneNumber;
use super::plan::{ComplexPointers, FftPlan};
use crate::error::Result;
use crate::simd::*;

/// Short signals are passed to rustfft together, up to this many points.
const TOGETHER: usize = 256;

pub struct Columns<T: FloatLane> {
    len: usize,
    inverse: bool,
    /// The forward complex transform. A signal of even length is read as half as many complex numbers. The inverse is
    /// the same transform between two conjugations.
    transform: Transform<T>,
    /// The twiddle factors `exp(-2 pi i k / len)`, which recover the real signal's spectrum from that of the
    /// half-length transform.
    twiddles: Roots<T>,
}

/// A row of one vector of neighbouring columns, in a signal or in both parts of a spectrum.
#[derive(Clone, Copy)]
struct ColumnStrip<T> {
    real: *mut T,
    imag: *mut T,
    pitch: usize,
    /// The columns from here to the end of a row.
    cols: usize,
}

impl<T: FloatLane> ColumnStrip<T> {
    #[inline(always)]
    fn down(self, rows: isize) -> Self {
        let step = rows * self.pitch as isize;
        Self { real: self.real.wrapping_offset(step), imag: self.imag.wrapping_offset(step), ..self }
    }

    #[inline(always)]
    unsafe fn bin(self) -> Point<T> {
        unsafe { point(load_at(self.real), load_at(self.imag)) }
    }

    /// Writes the real parts last.
    #[inline(always)]
    unsafe fn set(self, values: Point<T>) {
        unsafe {
            if self.cols >= T::LANES {
                store_at(self.imag, values.im.0);
                store_at(self.real, values.re.0);
            } else {
                // Volatile, or this becomes calls of `memory.copy`.
                let copy = std::hint::black_box([values.re.0, values.im.0]);
                for lane in 0..self.cols {
                    self.imag.add(lane).write_volatile(*copy.as_ptr().cast::<T>().add(T::LANES + lane));
                    self.real.add(lane).write_volatile(*copy.as_ptr().cast::<T>().add(lane));
                }
            }
        }
    }
}

impl<T: FloatLane> Columns<T> {
    pub fn new(len: usize, inverse: bool) -> Result<Self> {
        let even = len.is_multiple_of(2);
        let twiddles = Roots::new(if even { len / 4 + 1 } else { 0 }, len as u64, &|bin| bin)?;
        Ok(Self { len, inverse, transform: transform(if even { len / 2 } else { len })?, twiddles })
    }

    /// Converts between a real signal's spectrum and the spectrum of its sample pairs read as complex numbers. The step
    /// is the same in both directions, but for conjugation. It takes and returns bin `low` and its mirror image.
    #[inline(always)]
    fn untangle(&self, low: usize, [a, b]: [Point<T>; 2], scale: LaneNumber<T>) -> [Point<T>; 2] {
        let ((re, im), b) = (self.twiddles.get(low), b.conj());
        let (sum, rotated) = (a + b, (a - b) * point(splat(im), splat(-re)));
        [(sum + rotated) * scale, (sum - rotated).conj() * scale]
    }

    /// # Safety
    /// A vector can be read in each row of the input.
    #[inline(never)]
    unsafe fn gather(&self, from: &ColumnStrip<T>, points: &mut [Point<T>], scale: T) {
        let (mut from, count, scale) = (*from, points.len(), LaneNumber(splat(scale)));
        let (even, points) = (count < self.len, points.as_mut_ptr());
        unsafe {
            if !self.inverse {
                for at in 0..count {
                    let next = if even { load_at(from.down(1).real) } else { splat(T::zero()) };
                    (*points.add(at), from) = (point(load_at(from.real), next), from.down(1 + isize::from(even)));
                }
                return;
            }
            let mut high = from.down(count as isize);
            for low in 0..count / 2 + 1 {
                let bin = from.bin().conj();
                let [bin, mirrored] = match even {
                    true => self.untangle(low, [bin, high.bin().conj()], scale),
                    false => [bin * scale, bin.conj() * scale],
                };
                *points.add(if low == 0 { 0 } else { count - low }) = mirrored;
                (*points.add(low), from, high) = (bin, from.down(1), high.down(-1));
            }
        }
    }

    /// # Safety
    /// The output has all its rows.
    #[inline(never)]
    unsafe fn scatter(&self, points: &[Point<T>], to: &ColumnStrip<T>) {
        let (mut to, count, half) = (*to, points.len(), LaneNumber(constant!(T, 0.5)));
        let even = count < self.len;
        unsafe {
            if self.inverse {
                // A point is two rows of the signal, or one, which is written last.
                to.imag = to.down(isize::from(even)).real;
                for sample in points {
                    to.set(sample.conj());
                    to = to.down(1 + isize::from(even));
                }
                return;
            }
            let (mut high, mut mirror, points) = (to.down(count as isize), points.as_ptr(), points.as_ptr());
            if even && to.cols >= T::LANES {
                // The usual case, in a loop with no branches.
                (to.cols, high.cols) = (T::LANES, T::LANES);
                for low in 0..count / 2 + 1 {
                    let [bin, mirrored] = self.untangle(low, [*points.add(low), *mirror], half);
                    high.set(mirrored);
                    to.set(bin);
                    (to, high, mirror) = (to.down(1), high.down(-1), points.add(count - 1 - low));
                }
                return;
            }
            for low in 0..count / 2 + 1 {
                let mut bin = *points.add(low);
                if even {
                    let mirrored;
                    [bin, mirrored] = self.untangle(low, [bin, *mirror], half);
                    high.set(mirrored);
                }
                to.set(bin);
                (to, high, mirror) = (to.down(1), high.down(-1), points.add(count - 1 - low));
            }
        }
    }

    fn together(&self) -> usize {
        (TOGETHER / self.transform.len()).max(1)
    }
}

impl<T: FloatLane> FftPlan for Columns<T> {
    fn scratch_bytes(&self) -> usize {
        let points = self.together() * self.transform.len() + self.transform.get_inplace_scratch_len();
        points.saturating_mul(POINT_BYTES)
    }

    unsafe fn run(&self, from: ComplexPointers, to: ComplexPointers, cols: usize, scratch: &mut [u8]) {
        let (count, together) = (self.transform.len(), self.together());
        let (points, scratch) = points::<T>(scratch).split_at_mut(together * count);
        let scale = num_traits::cast::<_, T>((self.len as f64).recip()).unwrap_or(T::one());
        let strip = |[first, second]: ComplexPointers, col: usize| ColumnStrip {
            real: first.cast::<T>().wrapping_add(col),
            imag: second.cast::<T>().wrapping_add(col),
            pitch: cols,
            cols: cols - col,
        };
        if !self.inverse && count < self.len && cols == T::LANES {
            // Two rows already lie in memory as one complex point, so nothing needs copying.
            let points = unsafe { std::slice::from_raw_parts_mut(from[0].cast(), count) };
            self.transform.process_with_scratch(points, scratch);
            return unsafe { self.scatter(points, &strip(to, 0)) };
        }
        let mut first = 0;
        while first < cols {
            let strips = (cols - first).div_ceil(T::LANES).min(together);
            for number in 0..strips {
                let points = &mut points[number * count..][..count];
                unsafe { self.gather(&strip(from, first + number * T::LANES), points, scale) };
            }
            self.transform.process_with_scratch(&mut points[..strips * count], scratch);
            for number in 0..strips {
                unsafe { self.scatter(&points[number * count..][..count], &strip(to, first + number * T::LANES)) };
            }
            first += strips * T::LANES;
        }
    }
}
