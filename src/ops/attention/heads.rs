//! A strided operand of attention, in any plain dtype.

use super::kernels::Rows;
use crate::tensor::copy::Grid;
use crate::tensor::{DType, Element, convert};
use bytemuck::cast_slice;
use std::ops::Range;

/// `[heads, length, size]`, each row being one run of elements. Strides count elements.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) dtype: DType,
    pub(super) offset: usize,
    pub(super) head_stride: isize,
    pub(super) row_stride: isize,
}

impl<'a> Heads<'a> {
    /// Keys and values may be halves. Queries are float32.
    pub fn new<T: Element>(values: &'a [T], head_stride: usize, row_stride: usize) -> Self {
        Self {
            bytes: cast_slice(values),
            dtype: T::DTYPE,
            offset: 0,
            head_stride: head_stride as isize,
            row_stride: row_stride as isize,
        }
    }

    #[inline(always)]
    pub(super) fn at(&self, head: usize, row: usize) -> usize {
        self.offset.wrapping_add_signed(head as isize * self.head_stride + row as isize * self.row_stride)
    }

    /// Some rows of `size` elements, which are checked to exist.
    #[inline(always)]
    pub(super) fn stored(&self, head: usize, rows: &Range<usize>, size: usize) -> Rows {
        let (first, width) = (self.at(head, rows.start), self.dtype.width());
        let end = first.max(self.at(head, rows.end - 1)) + size;
        Rows {
            first: self.bytes[..end * width].as_ptr().wrapping_add(first * width),
            stride: self.row_stride.wrapping_mul(width as isize),
            len: size * width,
            count: rows.len(),
        }
    }

    /// Some rows of `size` elements as `dtype`: where they lie, or copied to `room` at a pitch of `copied`.
    #[inline(never)]
    pub(super) fn rows<'r>(
        &'r self,
        (head, rows): (usize, &Range<usize>),
        size: usize,
        dtype: DType,
        copied: Option<usize>,
        room: &'r mut [u8],
    ) -> (&'r [u8], Grid) {
        let (offset, width) = (self.at(head, rows.start), self.dtype.width());
        let Some(pitch) = copied.or((dtype != self.dtype).then_some(size)) else {
            let end = offset.max(self.at(head, rows.end - 1)) + size;
            let grid = Grid { offset, row_stride: self.row_stride, col_stride: 1 };
            return (&self.bytes[..end * width], grid);
        };
        let gapless = pitch == size && self.row_stride == size as isize;
        let step = if gapless { rows.len() } else { 1 };
        for row in (0..rows.len()).step_by(step) {
            let source = &self.bytes[self.at(head, rows.start + row) * width..];
            let target = &mut room[row * pitch * dtype.width()..][..step * size * dtype.width()];
            convert(self.dtype, source, dtype, target);
        }
        (room, Grid::dense(pitch))
    }
}
