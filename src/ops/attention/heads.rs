//! A strided operand of attention, in any plain dtype.

#![expect(unsafe_code)]

use super::kernels::RawRows;
use crate::tensor::copy::Grid;
use crate::tensor::{DType, Element, Layout, convert};
use bytemuck::cast_slice;
use std::marker::PhantomData;
use std::ops::Range;

/// `[heads, length, size]`, each row being one run of elements. Strides count elements.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    /// Not a slice, because a cache may be appending to the gaps between its heads while they are read.
    bytes: *const [u8],
    pub dtype: DType,
    pub(super) offset: usize,
    head_stride: isize,
    pub(super) row_stride: isize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it only reads, like a shared slice.
unsafe impl Sync for Heads<'_> {}

impl<'a> Heads<'a> {
    /// Keys and values may be halves. Queries have the dtype of the result.
    pub fn new<T: Element>(values: &'a [T], head_stride: usize, row_stride: usize) -> Self {
        // SAFETY: all of it is borrowed.
        unsafe { Self::from_raw(cast_slice::<T, u8>(values), T::DTYPE, 0, [head_stride as isize, row_stride as isize]) }
    }

    /// The last three dims of `layout`, over a tensor's storage.
    pub fn of(bytes: &'a [u8], dtype: DType, layout: &Layout) -> Self {
        // SAFETY: all of it is borrowed.
        unsafe { Self::from_raw(bytes, dtype, layout.offset, Self::strides(layout)) }
    }

    /// The strides from head to head and from row to row.
    pub fn strides(layout: &Layout) -> [isize; 2] {
        [layout.strides[layout.rank() - 3], layout.strides[layout.rank() - 2]]
    }

    /// # Safety
    /// Within each head, the bytes from the first row that a job is given to the last must not change during `'a`.
    pub unsafe fn from_raw(bytes: *const [u8], dtype: DType, offset: usize, strides: [isize; 2]) -> Self {
        Self { bytes, dtype, offset, head_stride: strides[0], row_stride: strides[1], borrow: PhantomData }
    }

    /// The bytes from the lowest of some rows of `size` elements to the end of the highest, and where the rows lie.
    #[inline(always)]
    fn span(&self, head: usize, rows: &Range<usize>, size: usize) -> (&'a [u8], Grid) {
        let at = |row: usize| {
            self.offset.wrapping_add_signed(head as isize * self.head_stride + row as isize * self.row_stride)
        };
        let (first, last, width) = (at(rows.start), at(rows.end - 1), self.dtype.width());
        if size == 0 {
            return (&[], Grid::dense(0));
        }
        let (start, end) = (first.min(last), first.max(last).saturating_add(size));
        assert!(end.saturating_mul(width) <= self.bytes.len());
        // SAFETY: they were just checked to exist, and do not change.
        let bytes =
            unsafe { std::slice::from_raw_parts(self.bytes.cast::<u8>().add(start * width), (end - start) * width) };
        (bytes, Grid { offset: first - start, row_stride: self.row_stride, col_stride: 1 })
    }

    #[inline(always)]
    pub(super) fn row(&self, head: usize, row: usize, size: usize) -> &'a [u8] {
        self.span(head, &(row..row + 1), size).0
    }

    /// Some rows of `size` elements, which are checked to exist.
    #[inline(always)]
    pub(super) fn stored(&self, head: usize, rows: &Range<usize>, size: usize) -> RawRows {
        let (bytes, grid) = self.span(head, rows, size);
        RawRows::new(bytes, grid, self.dtype.width(), rows.len(), size)
    }

    /// Some rows of `size` elements as `dtype`. They are copied to `scratch` if they need converting or if `copied`
    /// asks for a pitch, and are otherwise read in place.
    #[inline(never)]
    pub(super) fn rows<'r>(
        &'r self,
        (head, rows): (usize, &Range<usize>),
        size: usize,
        dtype: DType,
        copied: Option<usize>,
        scratch: &'r mut [u8],
    ) -> (&'r [u8], Grid) {
        let (bytes, grid) = self.span(head, rows, size);
        let Some(pitch) = copied.or((dtype != self.dtype).then_some(size)) else {
            return (bytes, grid);
        };
        let gapless = pitch == size && self.row_stride == size as isize;
        let step = if gapless { rows.len() } else { 1 };
        for row in (0..rows.len()).step_by(step) {
            let target = &mut scratch[row * pitch * dtype.width()..][..step * size * dtype.width()];
            convert(self.dtype, &bytes[grid.row(row) * self.dtype.width()..], dtype, target);
        }
        (scratch, Grid::dense(pitch))
    }
}
