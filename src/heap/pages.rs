//! The wasm memory under the allocator: growing it, and making sure that every thread sees the growth.

use super::THREADED;
use std::arch::wasm32::{memory_grow, memory_size};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering};

const PAGE: usize = 1 << 16;

/// The last pages are never handed out, so that no address wraps to 0. With threads, each of up to 64 may also need to
/// grow the memory by a page to [`refresh`], for the latest growth and for the one before.
const KEPT_BACK: usize = if THREADED { 128 } else { 1 };

/// The page at which the allocator's memory ends. Every task reads it, so it has cache lines to itself.
#[repr(align(128))]
struct HeapEnd(AtomicUsize);
static END: HeapEnd = HeapEnd(AtomicUsize::new(0));

/// How many pages [`refresh`] has added since the allocator last grew the memory.
static ADDED: AtomicUsize = AtomicUsize::new(0);

static MAXIMUM: AtomicUsize = AtomicUsize::new(1 << 16);

/// Says how many pages the memory can grow to, which wasm code cannot ask.
pub fn set_maximum(pages: usize) {
    MAXIMUM.store(pages, Ordering::Relaxed);
}

/// The bytes that the memory can grow to: 4 GiB, unless the engine refused to share that much.
pub fn limit() -> u64 {
    MAXIMUM.load(Ordering::Relaxed) as u64 * PAGE as u64
}

/// Whether another thread has added memory that this one does not see yet.
#[inline(always)]
pub fn is_behind() -> bool {
    THREADED && memory_size(0) < END.0.load(Ordering::Acquire)
}

/// Makes this thread see the memory's current size. It is called under the allocator's lock. V8 updates a thread's size
/// when that grows the memory by 0 pages; JavaScriptCore (WebKit bug 303387) only after real growth.
#[cold]
pub fn refresh() {
    memory_grow(0, 0);
    if is_behind() && memory_grow(0, 1) != usize::MAX {
        ADDED.fetch_add(1, Ordering::Relaxed);
    }
}

/// Hands out new pages with those that [`refresh`] added before them: a gap would keep freed neighbours from merging.
pub struct Pages;

// SAFETY: only pages that this module has added are handed out, each once, under the allocator's lock.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, bytes: usize) -> (*mut u8, usize, u32) {
        let pages = bytes.div_ceil(PAGE);
        // `memory_size` may be out of date. Growing by 0 would tell the size, but in a full memory V8 then collects all
        // its garbage, for each allocation that fails.
        let size = memory_size(0).max(END.0.load(Ordering::Acquire) + ADDED.load(Ordering::Relaxed));
        let fits = size + pages + KEPT_BACK <= MAXIMUM.load(Ordering::Relaxed);
        let first = if fits { memory_grow(0, pages) } else { usize::MAX };
        if first == usize::MAX {
            return (null_mut(), 0, 0);
        }
        let end = first + pages;
        let (old_end, added) = (END.0.swap(end, Ordering::Release), ADDED.swap(0, Ordering::Relaxed));
        // The standard library grows the memory too, for its own allocator.
        let start = if old_end + added == first { old_end } else { first };
        (with_exposed_provenance_mut(start * PAGE), (end - start) * PAGE, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}
