//! What js/guard.ts needs after an exception has cut a call short. No destructor runs on its way through wasm.

use crate::heap;
use crate::parallel::{self, ThreadPool};
use wasm_bindgen::prelude::*;

/// Whether the instance is still usable: the interrupted call was not inside a panic, the allocator or a job.
#[wasm_bindgen(js_name = isIntact)]
pub fn is_intact() -> bool {
    !std::thread::panicking() && !heap::is_half_changed() && !parallel::pool().is_some_and(ThreadPool::is_busy)
}

/// Marks the instance as dead, from any thread, so that no other thread waits forever for this one.
#[wasm_bindgen]
pub fn abandon() {
    heap::abandon();
    if let Some(pool) = parallel::pool() {
        pool.abandon();
    }
}
