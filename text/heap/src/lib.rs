//! An allocator that tells JavaScript when memory runs out. Rust's own answer is a trap, which looks like any other.
//! A crate takes it with `use tensorlet_heap as _;`.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

struct Reporting;

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        // js/models/text-wasm.ts knows these words, and never calls the instance again.
        wasm_bindgen::throw_str("out of memory");
    }
    block
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}
