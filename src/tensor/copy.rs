//! Copies a strided rectangle of elements. Every gather, scatter, broadcast and transpose ends here.

use crate::simd::*;
use seq_macro::seq;

/// Where a rectangle lies in a slice, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub offset: usize,
    pub row_stride: isize,
    pub col_stride: isize,
}

impl Grid {
    /// Rows of `cols` elements, one after the other from the start.
    pub fn dense(cols: usize) -> Self {
        Self { offset: 0, row_stride: cols as isize, col_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    fn assert_within(self, rows: usize, cols: usize, len: usize) {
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
    if rows == 0 || cols == 0 {
        return;
    }
    let shift = width.trailing_zeros();
    from.assert_within(rows, cols, source.len() >> shift);
    to.assert_within(rows, cols, target.len() >> shift);
    // SAFETY: the corners of both rectangles were just checked.
    unsafe {
        let source = source.as_ptr().add(from.offset << shift);
        let target = target.cast::<u8>().add(to.offset << shift);
        let lanes = 16 >> shift;
        let writes_down = to.col_stride != 1 && to.row_stride == 1 && rows > 1;
        let (from, to, rows, cols) =
            if writes_down || (cols < lanes.min(rows) && (from.col_stride, to.col_stride) != (1, 1)) || cols == 1 {
                (from.transposed(), to.transposed(), cols, rows)
            } else {
                (from, to, rows, cols)
            };
        if (from.col_stride, to.col_stride) == (1, 1) {
            let gapless = (from.row_stride, to.row_stride) == (cols as isize, cols as isize);
            let (rows, bytes) = if gapless { (1, (rows * cols) << shift) } else { (rows, cols << shift) };
            return copy_rows(source, from.row_stride << shift, target, to.row_stride << shift, rows, bytes);
        }
        match width {
            1 => copy_lanes::<u8>(source, from, target, to, rows, cols),
            2 => copy_lanes::<u16>(source.cast(), from, target.cast(), to, rows, cols),
            4 => copy_lanes::<u32>(source.cast(), from, target.cast(), to, rows, cols),
            _ => copy_lanes::<u64>(source.cast(), from, target.cast(), to, rows, cols),
        }
    }
}

/// `memory.copy` is a call into the engine, which only long runs pay back.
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

#[inline(never)]
unsafe fn copy_rows(source: *const u8, from: isize, target: *mut u8, to: isize, rows: usize, bytes: usize) {
    for row in 0..rows as isize {
        unsafe { copy_run(source.offset(row * from), target.offset(row * to), bytes) };
    }
}

#[inline(never)]
unsafe fn copy_lanes<T: Lane>(source: *const T, from: Grid, target: *mut T, to: Grid, rows: usize, cols: usize) {
    let (rows, cols, lanes) = (rows as isize, cols as isize, T::LANES as isize);
    let vectors = to.col_stride == 1 && cols >= lanes;
    // The last vector of a line overlaps the one before it, so no scalar tail is left.
    macro_rules! each_vector {
        ($at:ident < $len:expr => $body:expr) => {{
            let mut next = 0;
            while next < $len {
                let $at = if next < $len - lanes { next } else { $len - lanes };
                $body;
                next += lanes;
            }
        }};
    }
    unsafe {
        if vectors && from.row_stride == 1 && from.col_stride != 0 && rows >= lanes {
            return each_vector!(row < rows => each_vector!(col < cols => transpose(
                source.offset(row + col * from.col_stride),
                from.col_stride,
                target.offset(row * to.row_stride + col),
                to.row_stride,
            )));
        }
        for row in 0..rows {
            let (source, target) = (source.offset(row * from.row_stride), target.offset(row * to.row_stride));
            match from.col_stride {
                0 if vectors => {
                    let value = splat(*source);
                    let mut filled = 0;
                    while filled + 5 * lanes <= cols {
                        let at = target.offset(filled);
                        seq!(VECTOR in 0..4 { store_at(at.offset(VECTOR * lanes), value); });
                        filled += 4 * lanes;
                    }
                    each_vector!(col < cols - filled => store_at(target.offset(filled + col), value));
                }
                -1 if vectors => {
                    each_vector!(col < cols => store_at(target.offset(col), load_at(source.offset(1 - lanes - col)).reverse()));
                }
                2 if vectors => each_vector!(col < cols => {
                    // The second load starts one early so that it ends on the last element that exists.
                    let pair = source.offset(2 * col);
                    let high = load_at(pair.offset(lanes - 1));
                    store_at(target.offset(col), load_at(pair).unzip_low(high.slide::<1>(high)));
                }),
                step => {
                    let (mut source, mut target) = (source, target);
                    for _ in 0..cols {
                        *target = *source;
                        (source, target) = (source.wrapping_offset(step), target.wrapping_offset(to.col_stride));
                    }
                }
            }
        }
    }
}
