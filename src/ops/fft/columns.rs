//! Real transforms of the columns of a matrix, one in each lane.

use super::complex::{POINT_BYTES, Point, Roots, Transform, point, points, transform};
use super::lanes::Lanes;
use super::plan::{Parts, Plan};
use crate::error::Result;
use crate::simd::*;

/// The points of short signals that go through rustfft together.
const TOGETHER: usize = 256;

pub struct Columns<T: FloatLane> {
    len: usize,
    inverse: bool,
    /// An even length is transformed as half as many complex numbers. The inverse is this between two conjugations.
    transform: Transform<T>,
    /// What separates the two halves of that: `exp(-2 pi i k / len)`.
    twiddles: Roots<T>,
}

/// One vector of neighbouring columns in a signal, or in both parts of a spectrum.
#[derive(Clone, Copy)]
struct Strip<T> {
    starts: [*mut T; 2],
    pitch: usize,
    /// The columns from here to the end of a row.
    cols: usize,
}

impl<T: FloatLane> Strip<T> {
    #[inline(always)]
    unsafe fn get(self, part: usize, row: usize) -> V<T> {
        unsafe { load_at(self.starts[part].add(row * self.pitch)) }
    }

    #[inline(always)]
    unsafe fn set(self, part: usize, row: usize, values: V<T>) {
        let start = self.starts[part].wrapping_add(row * self.pitch);
        store_part(unsafe { std::slice::from_raw_parts_mut(start, self.cols) }, values);
    }

    #[inline(always)]
    unsafe fn bin(self, row: usize) -> Point<T> {
        unsafe { point(self.get(0, row), self.get(1, row)) }
    }

    #[inline(always)]
    unsafe fn set_bin(self, row: usize, bin: Point<T>) {
        unsafe {
            self.set(0, row, bin.re.0);
            self.set(1, row, bin.im.0);
        }
    }
}

impl<T: FloatLane> Columns<T> {
    pub fn new(len: usize, inverse: bool) -> Result<Self> {
        let even = len.is_multiple_of(2);
        let twiddles = Roots::new(if even { len / 4 + 1 } else { 0 }, len as u64, &|bin| bin)?;
        Ok(Self { len, inverse, transform: transform(if even { len / 2 } else { len })?, twiddles })
    }

    /// Between the spectrum of a real signal and that of its even and odd samples as complex numbers: the step is
    /// the same both ways, but for conjugation. It takes and gives bin `low` and its mirror image.
    #[inline(always)]
    fn untangle(&self, low: usize, [a, b]: [Point<T>; 2], scale: Lanes<T>) -> [Point<T>; 2] {
        let ((re, im), b) = (self.twiddles.get(low), b.conj());
        let (sum, turned) = (a + b, (a - b) * point(splat(im), splat(-re)));
        [(sum + turned) * scale, (sum - turned).conj() * scale]
    }

    /// # Safety
    /// A vector can be read in each row of the input.
    #[inline(never)]
    unsafe fn gather(&self, from: &Strip<T>, points: &mut [Point<T>], scale: T) {
        let (from, count, scale) = (*from, points.len(), Lanes(splat(scale)));
        unsafe {
            match (self.inverse, count < self.len) {
                (false, even) => {
                    for (at, slot) in points.iter_mut().enumerate() {
                        *slot = match even {
                            true => point(from.get(0, 2 * at), from.get(0, 2 * at + 1)),
                            false => point(from.get(0, at), splat(T::zero())),
                        };
                    }
                }
                (true, even) => {
                    for low in 0..count / 2 + 1 {
                        let bin = from.bin(low).conj();
                        let [bin, mirrored] = match even {
                            true => self.untangle(low, [bin, from.bin(count - low).conj()], scale),
                            false => [bin * scale, bin.conj() * scale],
                        };
                        points[if low == 0 { 0 } else { count - low }] = mirrored;
                        points[low] = bin;
                    }
                }
            }
        }
    }

    /// # Safety
    /// The output has all its rows.
    #[inline(never)]
    unsafe fn scatter(&self, points: &[Point<T>], to: &Strip<T>) {
        let (to, count, half) = (*to, points.len(), Lanes(constant!(T, 0.5)));
        let even = count < self.len;
        unsafe {
            if self.inverse {
                for (at, sample) in points.iter().enumerate() {
                    to.set(0, at << usize::from(even), sample.re.0);
                    if even {
                        to.set(0, 2 * at + 1, -sample.im.0);
                    }
                }
                return;
            }
            for low in 0..count / 2 + 1 {
                let mut bin = points[low];
                if even {
                    let mirrored;
                    [bin, mirrored] = self.untangle(low, [bin, points[if low == 0 { 0 } else { count - low }]], half);
                    to.set_bin(count - low, mirrored);
                }
                to.set_bin(low, bin);
            }
        }
    }

    fn together(&self) -> usize {
        (TOGETHER / self.transform.len()).max(1)
    }
}

impl<T: FloatLane> Plan for Columns<T> {
    fn scratch_bytes(&self) -> usize {
        let points = self.together() * self.transform.len() + self.transform.get_inplace_scratch_len();
        points.saturating_mul(POINT_BYTES)
    }

    unsafe fn run(&self, from: Parts, to: Parts, cols: usize, scratch: &mut [u8]) {
        let (count, together) = (self.transform.len(), self.together());
        let (points, scratch) = points::<T>(scratch).split_at_mut(together * count);
        let scale = num_traits::cast::<_, T>((self.len as f64).recip()).unwrap_or(T::one());
        let strip = |[first, second]: Parts, col: usize| Strip {
            starts: [first.cast::<T>().wrapping_add(col), second.cast::<T>().wrapping_add(col)],
            pitch: cols,
            cols: cols - col,
        };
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
