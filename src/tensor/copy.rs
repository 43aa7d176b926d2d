//! Copies a strided rectangle of elements. Every gather, scatter, broadcast and transpose ends here.
#![expect(unsafe_code)]

use super::shuffle::{MAX_SOURCES, Shuffle};
use super::transpose::{TransposeShape, transpose_grid};
use super::{Axis, DType};
use crate::dispatch;
use crate::simd::*;
use seq_macro::seq;

/// The offset and the strides of a matrix in a slice, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub offset: usize,
    pub row_stride: isize,
    pub col_stride: isize,
}

impl Grid {
    /// Broadcasts the first element to every position.
    pub const REPEATED: Self = Self { offset: 0, row_stride: 0, col_stride: 0 };

    /// Rows of `cols` elements, one after the other from the start.
    pub fn dense(cols: usize) -> Self {
        Self { offset: 0, row_stride: cols as isize, col_stride: 1 }
    }

    /// Where a row starts.
    #[inline(always)]
    pub fn row(self, row: usize) -> usize {
        self.offset.wrapping_add_signed(row as isize * self.row_stride)
    }

    pub fn transposed(self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    pub(super) fn assert_within(self, rows: usize, cols: usize, len: usize) {
        let down = (rows - 1) as i64 * self.row_stride as i64;
        let across = (cols - 1) as i64 * self.col_stride as i64;
        let offset = self.offset as i64;
        assert!(offset + down.min(0) + across.min(0) >= 0 && offset + down.max(0) + across.max(0) < len as i64);
    }
}

/// Copies `rows` x `cols` elements of `width` bytes.
pub fn copy_grid(width: usize, source: &[u8], from: Grid, target: &mut [u8], to: Grid, rows: usize, cols: usize) {
    // SAFETY: `target` is a slice that only this call uses.
    unsafe { copy_grid_shared(width, source, from, target, to, rows, cols) }
}

/// [`copy_grid`] into memory of which other tasks write other elements.
///
/// # Safety
/// `target` must be valid, and nothing else may use the elements that `to` covers.
pub unsafe fn copy_grid_shared(
    width: usize,
    source: &[u8],
    from: Grid,
    target: *mut [u8],
    to: Grid,
    rows: usize,
    cols: usize,
) {
    if rows > 0 && cols > 0 {
        let copier = Copier::new(width, from, to, rows, cols);
        unsafe { copier.copy(source, from.offset, target, to.offset, &Axis::UNIT) };
    }
}

/// A copy method, chosen once for many rectangles of one size and one pair of strides. They are not empty.
pub(super) struct Copier {
    width: usize,
    from: Grid,
    to: Grid,
    rows: usize,
    cols: usize,
    method: CopyMethod,
}

enum CopyMethod {
    /// Rows are contiguous in both the source and the target.
    Rows,
    Transpose,
    /// A few columns that are runs in the source become one run.
    Interleave,
    Shuffle(Shuffle),
    OneByOne,
}

impl Copier {
    pub fn new(width: usize, from: Grid, to: Grid, rows: usize, cols: usize) -> Self {
        let lanes = 16 >> width.trailing_zeros();
        let fills_one_run = (to.row_stride, to.col_stride) == (cols as isize, 1);
        if (2..lanes.min(MAX_SOURCES + 1)).contains(&cols) && rows >= lanes && from.row_stride == 1 && fills_one_run {
            return Self { width, from, to, rows, cols, method: CopyMethod::Interleave };
        }
        let writes_down = to.col_stride != 1 && to.row_stride == 1 && rows > 1;
        let (from, to, mut rows, mut cols) =
            if writes_down || (cols < lanes.min(rows) && (from.col_stride, to.col_stride) != (1, 1)) || cols == 1 {
                (from.transposed(), to.transposed(), cols, rows)
            } else {
                (from, to, rows, cols)
            };
        let continues = |grid: Grid| grid.row_stride == grid.col_stride.wrapping_mul(cols as isize);
        if continues(from) && continues(to) {
            (rows, cols) = (1, rows * cols);
        }
        let method = match (from.col_stride, to.col_stride) {
            (1, 1) => CopyMethod::Rows,
            (step, 1) if cols >= lanes && step != 0 && from.row_stride.abs() == 1 && rows >= lanes => {
                CopyMethod::Transpose
            }
            (step, 1) if cols >= lanes => {
                Shuffle::strided(width, step).map_or(CopyMethod::OneByOne, CopyMethod::Shuffle)
            }
            _ => CopyMethod::OneByOne,
        };
        Self { width, from, to, rows, cols, method }
    }

    /// Copies a rectangle for each step of `planes`, whose first stride is the target's and second the source's.
    ///
    /// # Safety
    /// As [`copy_grid_shared`].
    pub unsafe fn copy(&self, source: &[u8], from_offset: usize, target: *mut [u8], to_offset: usize, planes: &Axis) {
        let Self { width, from, to, rows, cols, .. } = *self;
        let (shift, [to_plane, from_plane, ..]) = (width.trailing_zeros(), planes.strides);
        for plane in (0..planes.size as isize).step_by((planes.size - 1).max(1)) {
            let moved = |grid: Grid, offset: usize, stride: isize| Grid {
                offset: offset.wrapping_add_signed(plane * stride),
                ..grid
            };
            moved(from, from_offset, from_plane).assert_within(rows, cols, source.len() >> shift);
            moved(to, to_offset, to_plane).assert_within(rows, cols, target.len() >> shift);
        }
        // SAFETY: the corners of the first and last rectangles were just checked.
        let (source, target) =
            unsafe { (source.as_ptr().add(from_offset << shift), target.cast::<u8>().add(to_offset << shift)) };
        let (from_row, to_row) = (from.row_stride << shift, to.row_stride << shift);
        let planes = CopyPlanes { source, target, axis: planes, shift };
        // SAFETY: every rectangle lies between the first and the last, which were checked.
        unsafe {
            match &self.method {
                CopyMethod::Rows => planes.each(
                    #[inline(always)]
                    |source, target| copy_rows(source, from_row, target, to_row, rows, cols << shift),
                ),
                CopyMethod::Transpose => {
                    // A source that runs backwards is read from its end, into the target's last row first.
                    let last = if from.row_stride < 0 { rows as isize - 1 } else { 0 };
                    let lines =
                        TransposeShape { from: from.col_stride, to: to.row_stride * from.row_stride, rows, cols };
                    planes.each(
                        #[inline(always)]
                        |source, target| {
                            transpose_grid(width, source.offset(last * from_row), target.offset(last * to_row), lines)
                        },
                    )
                }
                CopyMethod::Interleave => {
                    for vector in 0..cols {
                        let shuffle = Shuffle::interleaved(width, cols, from.col_stride << shift, vector);
                        planes.each(
                            #[inline(always)]
                            |source, target| {
                                shuffle.run(source, 1, target.add(16 * vector), cols as isize, rows << shift)
                            },
                        );
                    }
                }
                CopyMethod::Shuffle(shuffle) => planes.each(
                    #[inline(always)]
                    |source, target| {
                        for row in 0..rows as isize {
                            shuffle.run(
                                source.offset(row * from_row),
                                from.col_stride,
                                target.offset(row * to_row),
                                1,
                                cols << shift,
                            );
                        }
                    },
                ),
                CopyMethod::OneByOne => {
                    let copy =
                        dispatch!(bits, DType::int(width, false), T => Self::one_by_one::<T> as unsafe fn(&Self, _, _));
                    planes.each(
                        #[inline(always)]
                        |source, target| copy(self, source, target),
                    );
                }
            }
        }
    }

    unsafe fn one_by_one<T: Lane>(&self, source: *const u8, target: *mut u8) {
        let Self { from, to, rows, cols, .. } = *self;
        let (mut source, mut target) = (source.cast::<T>(), target.cast::<T>());
        let fills = (from.col_stride, to.col_stride) == (0, 1) && cols >= T::LANES;
        for _ in 0..rows {
            unsafe {
                if fills {
                    fill_line(*source, target, cols)
                } else {
                    copy_line(source, from.col_stride, target, to.col_stride, cols)
                }
            }
            (source, target) = (source.wrapping_offset(from.row_stride), target.wrapping_offset(to.row_stride));
        }
    }
}

/// `memory.copy` is a call out of wasm, which pays only from this many bytes on.
const LONG_RUN: usize = 512;

/// Copies a run that may be short.
///
/// # Safety
/// As [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy_run(source: *const u8, target: *mut u8, bytes: usize) {
    /// Two moves that overlap cover any length from one `T` to two.
    #[inline(always)]
    unsafe fn ends<T>(source: *const u8, target: *mut u8, bytes: usize) {
        let last = bytes - size_of::<T>();
        unsafe {
            target.cast::<T>().write_unaligned(source.cast::<T>().read_unaligned());
            target.add(last).cast::<T>().write_unaligned(source.add(last).cast::<T>().read_unaligned());
        }
    }
    unsafe {
        match bytes {
            LONG_RUN.. => target.copy_from_nonoverlapping(source, bytes),
            16.. => {
                let mut done = 0;
                while done + 16 < bytes {
                    store_at(target.add(done), load_at(source.add(done)));
                    done += 16;
                }
                store_at(target.add(bytes - 16), load_at(source.add(bytes - 16)));
            }
            8.. => ends::<u64>(source, target, bytes),
            4.. => ends::<u32>(source, target, bytes),
            2.. => ends::<u16>(source, target, bytes),
            1 => *target = *source,
            0 => {}
        }
    }
}

/// `copy_from_slice` for a run that may be short.
#[inline(always)]
pub fn copy_short(source: &[u8], target: &mut [u8]) {
    assert!(source.len() == target.len());
    // SAFETY: the two slices have one length.
    unsafe { copy_run(source.as_ptr(), target.as_mut_ptr(), source.len()) };
}

/// Fills `out` with one run of equal length from each of `base + picks`.
#[inline(never)]
pub fn copy_runs(stored: &[u8], base: usize, picks: &[i32], width: usize, out: &mut [u8]) {
    #[inline(always)]
    fn each<const UNROLLED: bool>(
        stored: &[u8],
        base: usize,
        picks: &[i32],
        width: usize,
        bytes: usize,
        out: &mut [u8],
    ) {
        assert!(bytes <= stored.len() && picks.len() * bytes <= out.len());
        let (last, mut target) = (stored.len() - bytes, out.as_mut_ptr());
        let (quads, rest) = if UNROLLED { picks.as_chunks::<4>() } else { (&[][..], picks) };
        // SAFETY: `out` has space for every pick, and a run that starts at `last` ends with `stored`.
        unsafe {
            for quad in quads {
                seq!(PICK in 0..4 {
                    target = append(stored, base.wrapping_add_signed(quad[PICK] as isize) * width, last, target, bytes);
                });
            }
            for &pick in rest {
                target = append(stored, base.wrapping_add_signed(pick as isize) * width, last, target, bytes);
            }
        }
    }
    /// Copies the run at `start`, which is checked against `last`, and returns where it ends in the target.
    #[inline(always)]
    unsafe fn append(stored: &[u8], start: usize, last: usize, target: *mut u8, bytes: usize) -> *mut u8 {
        assert!(start <= last);
        unsafe {
            copy_run(stored.as_ptr().add(start), target, bytes);
            target.add(bytes)
        }
    }
    // A constant length makes each copy one move.
    match out.len() / picks.len() {
        1 => each::<true>(stored, base, picks, 1, 1, out),
        2 => each::<true>(stored, base, picks, width, 2, out),
        4 => each::<true>(stored, base, picks, width, 4, out),
        8 => each::<true>(stored, base, picks, width, 8, out),
        bytes => each::<false>(stored, base, picks, width, bytes, out),
    }
}

/// The rectangles of one copy, which follow each other along `axis`. An element has `1 << shift` bytes.
#[derive(Clone, Copy)]
struct CopyPlanes<'a> {
    source: *const u8,
    target: *mut u8,
    axis: &'a Axis,
    shift: u32,
}

impl CopyPlanes<'_> {
    /// Calls `copy` with the source and the target of each rectangle.
    ///
    /// # Safety
    /// Every rectangle must lie within the allocations of `source` and `target`.
    #[inline(always)]
    unsafe fn each(self, copy: impl Fn(*const u8, *mut u8)) {
        let Self { source, target, axis, shift } = self;
        let [to_plane, from_plane, ..] = axis.strides;
        for plane in 0..axis.size as isize {
            unsafe { copy(source.offset((plane * from_plane) << shift), target.offset((plane * to_plane) << shift)) };
        }
    }
}

#[inline(never)]
pub(super) unsafe fn copy_rows(source: *const u8, from: isize, target: *mut u8, to: isize, rows: usize, bytes: usize) {
    for row in 0..rows as isize {
        unsafe { copy_run(source.offset(row * from), target.offset(row * to), bytes) };
    }
}

/// Writes `len` copies, which are at least a vector's.
#[inline(always)]
unsafe fn fill_line<T: Lane>(value: T, mut target: *mut T, len: usize) {
    unsafe {
        let (value, last) = (splat(value), target.add(len - T::LANES));
        for _ in 0..len / (8 * T::LANES) {
            seq!(VECTOR in 0..8 { store_at(target.add(VECTOR * T::LANES), value); });
            target = target.add(8 * T::LANES);
        }
        while target < last {
            store_at(target, value);
            target = target.add(T::LANES);
        }
        store_at(last, value);
    }
}

/// Copies `len` elements that lie `from` apart to places `to` apart.
#[inline(always)]
unsafe fn copy_line<T: Lane>(mut source: *const T, from: isize, mut target: *mut T, to: isize, len: usize) {
    for _ in 0..len / 4 {
        seq!(_ in 0..4 {
            unsafe { *target = *source };
            (source, target) = (source.wrapping_offset(from), target.wrapping_offset(to));
        });
    }
    for _ in 0..len % 4 {
        unsafe { *target = *source };
        (source, target) = (source.wrapping_offset(from), target.wrapping_offset(to));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_agrees_with_a_plain_loop() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..6000 {
            let width = 1 << random.usize(..4);
            let [rows, cols] =
                [(); 2].map(|()| [random.usize(1..6), random.usize(1..40), random.usize(60..150)][random.usize(..3)]);
            let step = random.isize(-6..7);
            let (row_stride, col_stride) =
                [(1, step), (1, rows as isize + 1), (-1, rows as isize), (7 * cols as isize, step)][random.usize(..4)];
            let reach = [(rows as isize - 1) * row_stride, (cols as isize - 1) * col_stride];
            let from = Grid { offset: (reach[0].min(0) + reach[1].min(0)).unsigned_abs(), row_stride, col_stride };
            let to = [Grid::dense(cols), Grid::dense(512), Grid::dense(rows).transposed()][random.usize(..3)];
            let at = |grid: Grid, row: usize, col: usize| {
                grid.offset.wrapping_add_signed(row as isize * grid.row_stride + col as isize * grid.col_stride)
            };
            // No longer than needed, and of u64 for the alignment.
            let mut source = vec![0u64; (reach[0].abs() + reach[1].abs() + 1) as usize];
            source.fill_with(|| random.u64(..));
            let source = &bytemuck::cast_slice(&source)[..source.len() * width];
            let mut expected = vec![0u8; (at(to, rows - 1, cols - 1) + 1) * width];
            for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
                expected[at(to, row, col) * width..][..width]
                    .copy_from_slice(&source[at(from, row, col) * width..][..width]);
            }
            let mut found = vec![0u64; expected.len().div_ceil(8)];
            let found = &mut bytemuck::cast_slice_mut(&mut found)[..expected.len()];
            copy_grid(width, source, from, found, to, rows, cols);
            assert!(found == expected, "{rows} x {cols} of {width} bytes from {from:?} to {to:?}");
        }
    }
}
