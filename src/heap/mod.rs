//! The allocator. It grows memory in large steps and holds a reserve, so that running out is an error and not a trap.

#[cfg(target_arch = "wasm32")]
mod pages;

#[cfg(target_arch = "wasm32")]
pub use {
    pages::{limit, set_maximum},
    wasm::{abandon, catch_up, has_headroom, is_half_changed},
};

#[cfg(target_arch = "wasm32")]
const THREADED: bool = cfg!(target_feature = "atomics");

/// The host uses wasm's limit too.
#[cfg(not(target_arch = "wasm32"))]
pub fn limit() -> u64 {
    1 << 32
}

/// Native threads all see the same memory.
#[cfg(not(target_arch = "wasm32"))]
pub fn catch_up() {}

/// Whether memory is left for the small allocations that cannot report a failure, such as a shape or a message.
#[cfg(not(target_arch = "wasm32"))]
pub fn has_headroom() -> bool {
    true
}

#[cfg(target_arch = "wasm32")]
mod wasm {
    use super::THREADED;
    use super::pages::{Pages, is_behind, refresh};
    use dlmalloc::Dlmalloc;
    use std::alloc::{GlobalAlloc, Layout};
    use std::cell::UnsafeCell;
    use std::ptr::null_mut;
    use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering};

    const GROWTH_STEP: usize = 4 << 20;
    const RESERVE: usize = 1 << 20;

    /// Small blocks come in multiples of this size, aligned to half of it.
    const GRAIN: usize = 16;
    const SMALL: usize = 512;
    /// The most spare blocks of one size.
    const SPARES: u8 = 16;
    /// Before a request of this size, the spare blocks are freed, as one of them could split the gap that it needs.
    const LARGE: usize = 1 << 16;

    // The values of the lock.
    const NOBODY: u8 = 0;
    const MAIN_THREAD: u8 = 1;
    const WORKER: u8 = 2;

    /// Small blocks that the main thread has freed, kept for reuse without taking the lock. Each tensor needs three.
    struct Spares {
        /// For each size, a list that is linked through its blocks' first words.
        first: [*mut u8; SMALL / GRAIN + 1],
        counts: [u8; SMALL / GRAIN + 1],
    }

    impl Spares {
        #[inline(always)]
        fn take(&mut self, grains: usize) -> Option<*mut u8> {
            self.counts[grains] = self.counts[grains].checked_sub(1)?;
            let block = self.first[grains];
            // SAFETY: `keep` wrote the link.
            self.first[grains] = unsafe { block.cast::<*mut u8>().read() };
            Some(block)
        }

        /// # Safety
        /// The block must be free, and of this many grains.
        #[inline(always)]
        unsafe fn keep(&mut self, block: *mut u8, grains: usize) {
            unsafe { block.cast::<*mut u8>().write(self.first[grains]) };
            self.first[grains] = block;
            self.counts[grains] += 1;
        }
    }

    struct Heap {
        holder: AtomicU8,
        /// A thread has trapped, perhaps with the lock held and the blocks half changed.
        abandoned: AtomicBool,
        blocks: UnsafeCell<Dlmalloc<Pages>>,
        /// Changed only under the lock.
        reserve: AtomicPtr<u8>,
        spares: UnsafeCell<Spares>,
    }

    // SAFETY: `with_blocks` and `spares` are the only ways to the cells.
    unsafe impl Sync for Heap {}

    #[global_allocator]
    static HEAP: Heap = {
        let mut blocks = Dlmalloc::new_with_allocator(Pages);
        assert!(blocks.set_granularity(GROWTH_STEP));
        Heap {
            holder: AtomicU8::new(NOBODY),
            abandoned: AtomicBool::new(false),
            blocks: UnsafeCell::new(blocks),
            reserve: AtomicPtr::new(null_mut()),
            spares: UnsafeCell::new(Spares { first: [null_mut(); _], counts: [0; _] }),
        }
    };

    /// The size of a small block in grains.
    #[inline(always)]
    fn grains(layout: Layout) -> Option<usize> {
        (layout.size() <= SMALL && layout.align() <= GRAIN / 2).then(|| layout.size().div_ceil(GRAIN))
    }

    impl Heap {
        #[inline(always)]
        fn with_blocks<R>(&self, action: impl FnOnce(&mut Dlmalloc<Pages>) -> R) -> R {
            self.lock();
            if is_behind() {
                refresh();
            }
            // SAFETY: this thread holds the lock, and `action` does not allocate.
            let result = action(unsafe { &mut *self.blocks.get() });
            self.holder.store(NOBODY, Ordering::Release);
            result
        }

        /// A browser's main thread may not wait, so the lock spins.
        #[inline(always)]
        fn lock(&self) {
            let taker = if self.spares().is_null() { WORKER } else { MAIN_THREAD };
            while self.holder.compare_exchange(NOBODY, taker, Ordering::Acquire, Ordering::Relaxed).is_err() {
                if !THREADED || self.abandoned.load(Ordering::Relaxed) {
                    // A panic would allocate its message.
                    std::arch::wasm32::unreachable();
                }
            }
        }

        /// The spare blocks, or null on a worker. A thread is known by its stack's address: the linker puts the main
        /// thread's below the statics, and workers' lie above them.
        #[inline(always)]
        fn spares(&self) -> *mut Spares {
            let local = std::mem::MaybeUninit::<u8>::uninit();
            if THREADED && local.as_ptr().addr() > self.spares.get().addr() { null_mut() } else { self.spares.get() }
        }

        #[inline(never)]
        fn allocate(&self, size: usize, align: usize) -> *mut u8 {
            // SAFETY: only this thread has the spares, and they and the reserve came from `blocks`.
            self.with_blocks(|blocks| unsafe {
                if let Some(spares) = self.spares().as_mut().filter(|_| size >= LARGE) {
                    for grains in 1..=SMALL / GRAIN {
                        while let Some(block) = spares.take(grains) {
                            blocks.c_free(block);
                        }
                    }
                }
                loop {
                    let block = blocks.malloc(size, align);
                    if !block.is_null() || !self.has_reserve() || size > RESERVE / 4 {
                        return block;
                    }
                    blocks.c_free(self.reserve.swap(null_mut(), Ordering::Relaxed));
                }
            })
        }

        /// # Safety
        /// The block must have come from `allocate`, and be out of use.
        #[inline(never)]
        unsafe fn release(&self, block: *mut u8) {
            // The garbage collector still frees a dead instance's models, and nothing could catch a trap there.
            if !self.abandoned.load(Ordering::Relaxed) {
                self.with_blocks(|blocks| unsafe { blocks.c_free(block) });
            }
        }

        #[inline(always)]
        fn has_reserve(&self) -> bool {
            !self.reserve.load(Ordering::Relaxed).is_null()
        }

        #[cold]
        fn renew_reserve(&self) -> bool {
            self.with_blocks(|blocks| {
                if !self.has_reserve() {
                    // SAFETY: a plain allocation.
                    self.reserve.store(unsafe { blocks.malloc(RESERVE, 1) }, Ordering::Relaxed);
                }
                self.has_reserve()
            })
        }
    }

    // SAFETY: every block comes from dlmalloc, and a small one has the full size of its kind on any thread.
    unsafe impl GlobalAlloc for Heap {
        #[inline(never)]
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let Some(grains) = grains(layout) else {
                return self.allocate(layout.size(), layout.align());
            };
            let spare = unsafe { self.spares().as_mut() }.and_then(|spares| spares.take(grains));
            spare.unwrap_or_else(|| self.allocate(grains * GRAIN, GRAIN / 2))
        }

        #[inline(never)]
        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            unsafe {
                match (grains(layout), self.spares().as_mut()) {
                    (Some(grains), Some(spares)) if spares.counts[grains] < SPARES => spares.keep(block, grains),
                    _ => self.release(block),
                }
            }
        }
    }

    /// Whether memory is left for the small allocations that cannot report a failure, such as a shape or a message.
    #[inline(always)]
    pub fn has_headroom() -> bool {
        HEAP.has_reserve() || HEAP.renew_reserve()
    }

    /// Lets this thread see memory that another has added. Until then its copies, fills and atomics may trap on the new
    /// addresses.
    #[inline(always)]
    pub fn catch_up() {
        #[cold]
        fn take_the_lock() {
            HEAP.with_blocks(|_| ());
        }
        if is_behind() {
            take_the_lock();
        }
    }

    /// Whether an exception interrupted the main thread inside the allocator. Only that thread may ask.
    pub fn is_half_changed() -> bool {
        HEAP.holder.load(Ordering::Relaxed) == MAIN_THREAD
    }

    /// After a trap: no thread waits for the lock any more.
    pub fn abandon() {
        HEAP.abandoned.store(true, Ordering::Relaxed);
    }
}
