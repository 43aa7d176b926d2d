//! Scratch memory, which kernels use for temporary values: [`Scratch`] on the stack and [`HeapScratch`] on the heap.
//! Neither is cleared.
#![expect(unsafe_code)]

use super::Buffer;
use crate::error::Result;
use bytemuck::Pod;

/// The elements that a kernel takes at once when they pass through scratch memory, sized for the L1 cache.
pub const BLOCK: usize = 2048;

/// Stack memory for [`BLOCK`] elements of any dtype.
pub type Scratch = StackBuffer<{ BLOCK * 8 }>;

/// Stack memory that holds stale bytes, like [`Buffer::uninit`].
#[cfg(not(debug_assertions))]
#[repr(align(64))]
pub struct StackBuffer<const BYTES: usize>(std::mem::MaybeUninit<[u8; BYTES]>);

/// In the checked build it is on the heap, where it gets guard zones.
#[cfg(debug_assertions)]
pub struct StackBuffer<const BYTES: usize>(Buffer);

impl<const BYTES: usize> StackBuffer<BYTES> {
    pub const BYTES: usize = BYTES;

    #[inline(always)]
    pub fn uninit() -> Self {
        #[cfg(debug_assertions)]
        return Self(Buffer::uninit(BYTES).expect("the checked build has memory for scratch"));
        #[cfg(all(not(debug_assertions), target_arch = "wasm32"))]
        return Self(std::mem::MaybeUninit::uninit());
        #[cfg(all(not(debug_assertions), not(target_arch = "wasm32")))]
        return Self(std::mem::MaybeUninit::zeroed());
    }

    /// The first `len` elements, with their old contents.
    #[inline(always)]
    pub fn take<T: Pod>(&mut self, len: usize) -> &mut [T] {
        const { assert!(align_of::<T>() <= 16) };
        assert!(len <= BYTES / size_of::<T>());
        #[cfg(debug_assertions)]
        let start = self.0.prefix(len * size_of::<T>()).as_mut_ptr();
        #[cfg(not(debug_assertions))]
        let start = super::buffer::freeze(self.0.as_mut_ptr().cast());
        // SAFETY: the memory is aligned, large enough and initialized, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts_mut(start.cast(), len) }
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        self.take(BYTES)
    }
}

/// Scratch memory of any size. It is allocated on first use, and grows when more is asked for.
#[derive(Default)]
pub struct HeapScratch(Option<Buffer>);

impl HeapScratch {
    /// The first `bytes` bytes. They keep their old contents, unless the memory had to grow.
    #[inline(never)]
    pub fn take(&mut self, bytes: usize) -> Result<&mut [u8]> {
        let buffer = match self.0.take().filter(|buffer| buffer.len() >= bytes) {
            Some(buffer) => buffer,
            None => Buffer::uninit(bytes)?,
        };
        Ok(self.0.insert(buffer).prefix(bytes))
    }
}
