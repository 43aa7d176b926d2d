//! What js/init needs to run the worker pool. Every build has these exports, so that one set of types fits all four.

use crate::{heap, parallel};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(js_name = setThreads)]
pub fn set_threads(count: usize) {
    parallel::set_threads(count);
}

#[wasm_bindgen(js_name = takeTasks)]
pub fn take_tasks() {
    if let Some(pool) = parallel::pool() {
        pool.work();
    }
}

/// Says how many pages the shared memory can grow to.
#[wasm_bindgen(js_name = setMaximumPages)]
pub fn set_maximum_pages(pages: usize) {
    heap::set_maximum(pages);
}

/// The jobs shared so far, the tasks that workers took, and the workers now asleep.
#[wasm_bindgen(js_name = poolActivity)]
pub fn pool_activity() -> Vec<usize> {
    parallel::pool().map_or([0; 3], |pool| pool.activity()).to_vec()
}
