//! The memory of a key/value cache: one plane of rows for each head, which can be appended to while it is being read.

#![expect(unsafe_code)]

use super::Heads;
use crate::error::Result;
use crate::tensor::{Buffer, DType, Layout, checked_numel, convert};
use std::sync::atomic::{AtomicUsize, Ordering};

/// Capacities are multiples of this many rows.
const GRAIN: usize = 64;

/// `[count, capacity, size]`. A plane is one head of one sequence, which attention reads as one stream.
pub struct Planes {
    /// Owns the memory, which is reached only through `bytes`.
    _buffer: Buffer,
    bytes: *mut [u8],
    dtype: DType,
    count: usize,
    capacity: usize,
    size: usize,
    /// How many rows of each plane may be read. They never change while the planes are shared.
    filled: AtomicUsize,
    /// The rows from `filled` to this are being written.
    claimed: AtomicUsize,
}

// SAFETY: readers keep to the filled rows, and the one writer to those that it claimed.
unsafe impl Send for Planes {}
unsafe impl Sync for Planes {}

impl Planes {
    pub fn new(dtype: DType, shape @ [count, capacity, size]: [usize; 3]) -> Result<Self> {
        let mut buffer = Buffer::uninit_elements(checked_numel(&shape)?, dtype.width())?;
        let (bytes, filled, claimed) = (&raw mut buffer[..], AtomicUsize::new(0), AtomicUsize::new(0));
        Ok(Self { _buffer: buffer, bytes, dtype, count, capacity, size, filled, claimed })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> [usize; 3] {
        [self.count, self.capacity, self.size]
    }

    pub fn filled(&self) -> usize {
        self.filled.load(Ordering::Acquire)
    }

    /// A capacity for `rows` with a quarter to spare, which bounds both the copying and the waste.
    pub fn padded_capacity(rows: usize) -> usize {
        (rows + rows / 4 + 1).next_multiple_of(GRAIN)
    }

    /// The capacity to allocate when `rows` are known to be needed and `filled` rows have to be copied over.
    pub fn capacity_for(filled: usize, rows: usize) -> usize {
        rows.next_multiple_of(GRAIN).max(Self::padded_capacity(filled))
    }

    /// Drops the rows after the first `kept`. The mutable borrow proves that no view can still see them.
    pub fn truncate(&mut self, kept: usize) {
        let kept = kept.min(self.filled());
        (*self.filled.get_mut(), *self.claimed.get_mut()) = (kept, kept);
    }

    /// The filled rows in new memory, whose `capacity` is enough for them.
    pub fn copy(&self, dtype: DType, capacity: usize) -> Result<Self> {
        let copy = Self::new(dtype, [self.count, capacity, self.size])?;
        copy.append(0, self.filled(), &|plane, out| self.read(plane * self.capacity * self.size, dtype, out));
        Ok(copy)
    }

    /// The bytes of `len` elements from number `start` on.
    fn elements(&self, start: usize, len: usize) -> *mut [u8] {
        let width = self.dtype.width();
        assert!(start.saturating_add(len).saturating_mul(width) <= self.bytes.len());
        std::ptr::slice_from_raw_parts_mut(self.bytes.cast::<u8>().wrapping_add(start * width), len * width)
    }

    /// Adds `rows` to each plane if exactly `start` are filled and there is space. `fill` is given each plane's number
    /// and its new rows.
    #[inline(never)]
    pub fn append(&self, start: usize, rows: usize, fill: &dyn Fn(usize, &mut [u8])) -> bool {
        let claim = || self.claimed.compare_exchange(start, start + rows, Ordering::AcqRel, Ordering::Acquire).is_ok();
        if !(self.filled() == start && rows <= self.capacity - start && claim()) {
            return false;
        }
        if rows > 0 {
            for plane in 0..self.count {
                let new = self.elements((plane * self.capacity + start) * self.size, rows * self.size);
                // SAFETY: no reader goes past the filled rows, and no other writer can claim these.
                fill(plane, unsafe { &mut *new });
            }
            self.filled.store(start + rows, Ordering::Release);
        }
        true
    }

    /// Converts elements from number `start` on until `out` is full. The spare space reads as zeros.
    pub fn read(&self, mut start: usize, dtype: DType, mut out: &mut [u8]) {
        let (plane, filled, width) = (self.capacity * self.size, self.filled() * self.size, dtype.width());
        while out.len() >= width {
            let len = (plane - start % plane).min(out.len() / width);
            let known = filled.saturating_sub(start % plane).min(len);
            let (rows, spare) = out.split_off_mut(..len * width).unwrap_or_default().split_at_mut(known * width);
            // SAFETY: filled rows do not change.
            convert(self.dtype, unsafe { &*self.elements(start, known) }, dtype, rows);
            spare.fill(0);
            start += len;
        }
    }

    /// A view of at least three dims to be read in place, if each of its heads lies in the filled rows of one plane.
    pub(crate) fn lend(&self, view: &Layout) -> Option<Heads<'_>> {
        let plane = (self.capacity * self.size).max(1);
        let mut last = (view.offset % plane) as u64;
        for (dim, (size, stride)) in view.dims().enumerate().filter(|&(_, (size, _))| size > 1) {
            if dim + 2 >= view.rank() || stride % plane as isize != 0 {
                last += (size - 1) as u64 * u64::try_from(stride).ok()?;
            }
        }
        // SAFETY: filled rows do not change.
        let heads = unsafe { Heads::from_raw(self.bytes, self.dtype, view.offset, Heads::strides(view)) };
        (last < (self.filled() * self.size) as u64).then_some(heads)
    }
}
