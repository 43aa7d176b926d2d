//! The allocator. It grows memory in large steps and holds a reserve, so that running out is an error and not a trap.

#[cfg(target_arch = "wasm32")]
pub use wasm::{catch_up, has_headroom};

/// Native threads all see the same memory.
#[cfg(not(target_arch = "wasm32"))]
pub fn catch_up() {}

/// Whether the small allocations that cannot fail gracefully (a shape, a message) still have room.
#[cfg(not(target_arch = "wasm32"))]
pub fn has_headroom() -> bool {
    true
}

#[cfg(target_arch = "wasm32")]
mod wasm {
    use dlmalloc::Dlmalloc;
    use std::alloc::{GlobalAlloc, Layout};
    use std::arch::wasm32::{memory_grow, memory_size};
    use std::cell::UnsafeCell;
    use std::ptr::null_mut;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

    const GROWTH_STEP: usize = 4 << 20;
    const RESERVE: usize = 1 << 20;

    const THREADED: bool = cfg!(target_feature = "atomics");

    /// The memory's size, as the last thread to use the allocator saw it.
    static PAGES: AtomicUsize = AtomicUsize::new(0);

    /// Lets this thread see memory that another has added. V8 tells the other threads of growth only at their next
    /// interrupt check, and until then their copies, fills and atomics trap on the new addresses.
    #[inline(always)]
    pub fn catch_up() {
        while THREADED && memory_size(0) < PAGES.load(Ordering::Acquire) {
            memory_grow(0, 0);
        }
    }

    struct State {
        blocks: Dlmalloc,
        reserve: *mut u8,
    }

    struct Heap {
        locked: AtomicBool,
        state: UnsafeCell<State>,
    }

    // SAFETY: `with` is the only way to the state.
    unsafe impl Sync for Heap {}

    #[global_allocator]
    static HEAP: Heap = {
        let mut blocks = Dlmalloc::new();
        assert!(blocks.set_granularity(GROWTH_STEP));
        Heap { locked: AtomicBool::new(false), state: UnsafeCell::new(State { blocks, reserve: null_mut() }) }
    };

    impl Heap {
        #[inline(always)]
        fn with<R>(&self, action: impl FnOnce(&mut State) -> R) -> R {
            // A browser's main thread may not wait, so the lock spins.
            while THREADED && self.locked.swap(true, Ordering::Acquire) {}
            catch_up();
            // SAFETY: this thread holds the lock or is the only one, and `action` does not allocate.
            let result = action(unsafe { &mut *self.state.get() });
            if THREADED {
                PAGES.store(memory_size(0), Ordering::Release);
                self.locked.store(false, Ordering::Release);
            }
            result
        }
    }

    // SAFETY: every block comes from dlmalloc and returns to it with its own layout.
    unsafe impl GlobalAlloc for Heap {
        #[inline(never)]
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            self.with(|state| unsafe {
                loop {
                    let block = state.blocks.malloc(layout.size(), layout.align());
                    if !block.is_null() || state.reserve.is_null() || layout.size() > RESERVE / 4 {
                        return block;
                    }
                    state.blocks.free(std::mem::replace(&mut state.reserve, null_mut()), RESERVE, 1);
                }
            })
        }

        #[inline(never)]
        unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
            self.with(|state| unsafe { state.blocks.c_free(block) });
        }
    }

    /// Whether the small allocations that cannot fail gracefully (a shape, a message) still have room.
    pub fn has_headroom() -> bool {
        HEAP.with(|state| {
            if state.reserve.is_null() {
                // SAFETY: a plain allocation, which `alloc` frees with the same layout.
                state.reserve = unsafe { state.blocks.malloc(RESERVE, 1) };
            }
            !state.reserve.is_null()
        })
    }
}
