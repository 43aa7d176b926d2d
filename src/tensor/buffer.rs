//! Heap memory for tensors. Unlike a `Vec`'s, its allocation fails with an error, and its bytes count towards
//! [`bytes_in_use`].
#![expect(unsafe_code)]

use crate::error::{Error, Result, error};
use crate::parallel::Counter;
use crate::{
    checked::{self, GUARD},
    heap,
};
use bytemuck::Pod;
use std::alloc::{self, Layout};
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
        "cannot allocate {bytes} bytes with {} in use (a tensor holds under 2 GiB, all together under {} GiB); \
         dispose() tensors or wrap loops in scope(), as the garbage collector frees them only between tasks",
        bytes_in_use(),
        heap::limit() as f64 / (1 << 30) as f64
    )
}

/// `Vec::reserve` that fails with an error, for a vector whose length depends on input.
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

/// The alignment of a buffer. It is made by allocating this much more, which is faster than asking the allocator to
/// align.
fn padding(bytes: usize) -> usize {
    match bytes {
        ..1024 => 16,
        1024..65536 => 64,
        // A load waits for a recent store whose address has the same low 12 bits. Buffers that are allocated one after
        // another would differ only slightly in those bits, which halves the speed of a loop from one into the other.
        // Page alignment avoids that.
        _ => 4096,
    }
}

/// The bytes that are allocated on top of the buffer's own: alignment padding and guard zones.
#[inline(always)]
fn overhead(bytes: usize) -> usize {
    padding(bytes) + 2 * GUARD
}

/// The offset of the buffer in its allocation.
#[inline(always)]
fn lead(block: NonNull<u8>, bytes: usize) -> usize {
    GUARD + ((block.addr().get() + GUARD).wrapping_neg() & (padding(bytes) - 1))
}

/// Makes stale memory count as initialized, at the cost of one store.
///
/// In wasm every byte has a value, so only the optimizer could take memory for undefined. LLVM, the one back end for
/// wasm, compiles `black_box` to an empty `asm` that may write through the pointer. The host promises no such thing,
/// and its memory is zeroed instead.
#[inline(always)]
pub(super) fn freeze(start: *mut u8) -> *mut u8 {
    std::hint::black_box(start);
    start
}

impl Buffer {
    /// [`Buffer::uninit`] for `len` elements of `width` bytes.
    #[inline(never)]
    pub fn uninit_elements(len: usize, width: usize) -> Result<Self> {
        let wanted = len as u64 * width as u64;
        let bytes = usize::try_from(wanted).unwrap_or(usize::MAX);
        let layout = Layout::array::<u8>(bytes.saturating_add(overhead(bytes))).ok().filter(|_| heap::has_headroom());
        let allocate = if cfg!(target_arch = "wasm32") { alloc::alloc } else { alloc::alloc_zeroed };
        // SAFETY: the padding makes the size nonzero.
        let block = layout.and_then(|layout| NonNull::new(freeze(unsafe { allocate(layout) })));
        let block = block.ok_or_else(|| out_of_memory(wanted))?;
        BYTES_IN_USE.add(bytes as i64);
        // SAFETY: the overhead covers the lead and the guard zone at the end.
        let start = unsafe { block.add(lead(block, bytes)) };
        if checked::ENABLED {
            // SAFETY: as above.
            unsafe { start.sub(GUARD).write_bytes(checked::POISON, bytes + 2 * GUARD) };
            let start = start.addr().get();
            checked::restrict(guarded(start, bytes), start..start + bytes);
        }
        Ok(Buffer { block, start, len: bytes })
    }

    /// The first `len` bytes. The checked build puts the rest off limits until the next call.
    #[inline(always)]
    pub(super) fn prefix(&mut self, len: usize) -> &mut [u8] {
        let start = self.start.addr().get();
        checked::restrict(start..start + self.len, start..start + len);
        &mut self[..len]
    }
}

/// The addresses of a buffer and of the whole vectors in its guard zones.
fn guarded(start: usize, bytes: usize) -> std::ops::Range<usize> {
    start - GUARD..start + (bytes & !15) + GUARD
}

#[inline(never)]
unsafe fn release(block: NonNull<u8>, bytes: usize) {
    if checked::ENABLED {
        // SAFETY: the block holds the buffer between its guard zones.
        let all = unsafe {
            std::slice::from_raw_parts_mut(block.as_ptr().add(lead(block, bytes) - GUARD), bytes + 2 * GUARD)
        };
        let intact = all[..GUARD].iter().chain(&all[GUARD + bytes..]).all(|&byte| byte == checked::POISON);
        assert!(intact, "something wrote outside a buffer of {bytes} bytes");
        // A use after free then reads poison too.
        all.fill(checked::POISON);
        checked::release(guarded(all.as_ptr().addr() + GUARD, bytes));
    }
    BYTES_IN_USE.add(-(bytes as i64));
    unsafe { alloc::dealloc(block.as_ptr(), Layout::from_size_align_unchecked(bytes + overhead(bytes), 1)) };
}

impl<T: Pod> Buffer<T> {
    /// Holds stale bytes. Reading them is safe but means nothing, so the caller writes every element first.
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
        // SAFETY: the block holds `len` aligned and initialized elements, and any bytes are a valid `T`.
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

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    fn new_memory_is_poisoned() {
        assert!(Buffer::<f32>::uninit(5).unwrap().iter().all(|value| value.is_nan()));
        assert!(crate::tensor::Scratch::uninit().take::<f64>(5).iter().all(|value| value.is_nan()));
    }

    #[test]
    #[should_panic = "wrote outside a buffer of 20 bytes"]
    fn a_write_past_the_end_is_found() {
        let buffer = Buffer::<f32>::uninit(5).unwrap();
        // SAFETY: the guard zone is part of the block.
        unsafe { buffer.start.add(5).write(1.0) };
    }
}
