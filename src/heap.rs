//! The allocator. It grows memory in large steps and holds a reserve, so that running out is an error and not a trap.

#[cfg(target_arch = "wasm32")]
pub use wasm::has_headroom;

/// Whether the small allocations that cannot fail gracefully (a shape, a message) still have room.
#[cfg(not(target_arch = "wasm32"))]
pub fn has_headroom() -> bool {
    true
}

#[cfg(target_arch = "wasm32")]
mod wasm {
    use dlmalloc::Dlmalloc;
    use std::alloc::{GlobalAlloc, Layout};
    use std::cell::UnsafeCell;
    use std::ptr::null_mut;
    use std::sync::atomic::{AtomicBool, Ordering};

    const GROWTH_STEP: usize = 4 << 20;
    const RESERVE: usize = 1 << 20;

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
        Heap {
            locked: AtomicBool::new(false),
            state: UnsafeCell::new(State {
                blocks,
                reserve: null_mut(),
            }),
        }
    };

    impl Heap {
        #[inline(always)]
        fn with<R>(&self, action: impl FnOnce(&mut State) -> R) -> R {
            const THREADED: bool = cfg!(target_feature = "atomics");
            // A browser's main thread may not wait, so the lock spins.
            while THREADED && self.locked.swap(true, Ordering::Acquire) {}
            // SAFETY: this thread holds the lock or is the only one, and `action` does not allocate.
            let result = action(unsafe { &mut *self.state.get() });
            if THREADED {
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
                    state.blocks.free(
                        std::mem::replace(&mut state.reserve, null_mut()),
                        RESERVE,
                        1,
                    );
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
