//! Counted memory whose allocation can fail.

use crate::error::{Error, Result, error};
use crate::heap;
use crate::parallel::Counter;
use bytemuck::Pod;
use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

static BYTES_IN_USE: Counter = Counter::new(0);

/// The bytes that all live buffers hold.
pub fn bytes_in_use() -> usize {
    BYTES_IN_USE.get() as usize
}

/// The `memory` error for a request of `bytes`.
#[cold]
pub fn out_of_memory(bytes: u64) -> Error {
    error!(
        Memory,
        "cannot allocate {bytes} bytes with {} in use (a tensor holds under 2 GiB, all together under 4 GiB); \
         dispose() tensors or wrap loops in scope(), as the garbage collector frees them only between tasks",
        bytes_in_use()
    )
}

/// Makes room in a vector whose length depends on input.
pub fn reserve<T>(items: &mut Vec<T>, additional: usize) -> Result<()> {
    items.try_reserve(additional).map_err(|_| out_of_memory(additional as u64 * size_of::<T>() as u64))
}

/// A fixed-length slice of `T` on the heap, aligned to at least 16 bytes.
pub struct Buffer<T: Pod = u8> {
    block: NonNull<u8>,
    start: NonNull<T>,
    len: usize,
}

// SAFETY: a buffer owns its memory, like a `Box`.
unsafe impl<T: Pod> Send for Buffer<T> {}
unsafe impl<T: Pod> Sync for Buffer<T> {}

/// The alignment of a buffer, which is made by hand because that is faster than asking the allocator.
fn padding(bytes: usize) -> usize {
    match bytes {
        ..1024 => 16,
        1024..65536 => 64,
        // A load waits for a recent store whose address has the same low 12 bits. Neighbouring buffers would lie just
        // a little apart in those bits, which halves the speed of a loop from one into the other.
        _ => 4096,
    }
}

impl Buffer {
    /// [`Buffer::uninit`] for `len` elements of `width` bytes.
    #[inline(never)]
    pub fn uninit_elements(len: usize, width: usize) -> Result<Self> {
        let wanted = len as u64 * width as u64;
        let bytes = usize::try_from(wanted).unwrap_or(usize::MAX);
        let layout = Layout::array::<u8>(bytes.saturating_add(padding(bytes))).ok().filter(|_| heap::has_headroom());
        // SAFETY: the padding makes the size nonzero.
        let block = layout.and_then(|layout| NonNull::new(unsafe { alloc::alloc(layout) }));
        let block = block.ok_or_else(|| out_of_memory(wanted))?;
        BYTES_IN_USE.add(bytes as i64);
        // SAFETY: the step is less than the padding.
        let start = unsafe { block.add(block.addr().get().wrapping_neg() & (padding(bytes) - 1)) };
        Ok(Buffer { block, start, len: bytes })
    }
}

#[inline(never)]
unsafe fn release(block: NonNull<u8>, bytes: usize) {
    BYTES_IN_USE.add(-(bytes as i64));
    unsafe { alloc::dealloc(block.as_ptr(), Layout::from_size_align_unchecked(bytes + padding(bytes), 1)) };
}

impl<T: Pod> Buffer<T> {
    /// Holds stale bytes: the caller writes every element before reading it.
    #[inline]
    pub fn uninit(len: usize) -> Result<Self> {
        Buffer::uninit_elements(len, size_of::<T>()).map(Buffer::cast)
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        let mut buffer = Self::uninit(len)?;
        bytemuck::fill_zeroes(&mut buffer);
        Ok(buffer)
    }

    pub fn from_slice(values: &[T]) -> Result<Self> {
        let mut buffer = Self::uninit(values.len())?;
        buffer.copy_from_slice(values);
        Ok(buffer)
    }

    /// The same bytes as another type, of which they must be a whole number.
    #[inline]
    pub fn cast<U: Pod>(self) -> Buffer<U> {
        const { assert!(align_of::<U>() <= 16) };
        let bytes = self.len * size_of::<T>();
        assert!(bytes.is_multiple_of(size_of::<U>()));
        let this = std::mem::ManuallyDrop::new(self);
        Buffer { block: this.block, start: this.start.cast(), len: bytes / size_of::<U>() }
    }
}

impl<T: Pod> Drop for Buffer<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the block was allocated for this many bytes.
        unsafe { release(self.block, self.len * size_of::<T>()) };
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the block holds `len` aligned elements, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

/// The elements that a kernel takes at once when they pass through scratch memory, sized for the L1 cache.
pub const BLOCK: usize = 2048;

/// Stack room for [`BLOCK`] elements of any dtype. It holds stale bytes, like [`Buffer::uninit`].
#[repr(align(64))]
pub struct Scratch(MaybeUninit<[u8; BLOCK * 8]>);

impl Scratch {
    #[inline(always)]
    pub fn uninit() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn take<T: Pod>(&mut self, len: usize) -> &mut [T] {
        assert!(len <= BLOCK * 8 / size_of::<T>());
        // SAFETY: the room is aligned and large enough, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), len) }
    }
}

/// Scratch memory that is allocated when it is first needed.
#[derive(Default)]
pub struct Room(Option<Buffer>);

impl Room {
    /// Holds what it held before, unless it had to grow.
    #[inline(never)]
    pub fn take(&mut self, bytes: usize) -> Result<&mut [u8]> {
        let buffer = match self.0.take().filter(|buffer| buffer.len() >= bytes) {
            Some(buffer) => buffer,
            None => Buffer::uninit(bytes)?,
        };
        Ok(&mut self.0.insert(buffer)[..bytes])
    }
}
