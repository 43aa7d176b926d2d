//! The wasm memory under the allocator: growing it, and making sure that every thread sees the growth.

use super::THREADED;
use std::arch::wasm32::{memory_grow, memory_size};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering};

const PAGE: usize = 1 << 16;

/// The last pages are never handed out. An address must not wrap to 0, and each of up to 64 threads may need a page
/// to [`refresh`] for the latest growth and for the one before.
const KEPT_BACK: usize = if THREADED { 128 } else { 1 };

/// The page at which the allocator's memory ends. Every task reads it, so it has cache lines to itself.
#[repr(align(128))]
struct End(AtomicUsize);
static END: End = End(AtomicUsize::new(0));

static MAXIMUM: AtomicUsize = AtomicUsize::new(1 << 16);

/// Says how many pages the memory can grow to, which wasm code cannot ask.
pub fn set_maximum(pages: usize) {
    MAXIMUM.store(pages, Ordering::Relaxed);
}

/// The bytes that the memory can grow to: 4 GiB, unless the engine refused to share that much.
pub fn limit() -> u64 {
    MAXIMUM.load(Ordering::Relaxed) as u64 * PAGE as u64
}

/// Lets this thread see memory that another has added. Until then its copies, fills and atomics may trap on the new
/// addresses.
#[inline(always)]
pub fn catch_up() {
    if is_behind() {
        refresh();
    }
}

#[inline(always)]
fn is_behind() -> bool {
    THREADED && memory_size(0) < END.0.load(Ordering::Acquire)
}

/// V8 refreshes a thread's size when it grows by 0. JavaScriptCore with WebKit bug 303387 does so only for real growth.
#[cold]
fn refresh() {
    memory_grow(0, 0);
    if is_behind() {
        memory_grow(0, 1);
    }
}

/// Hands out pages in order, including those that [`refresh`] added: a gap would keep freed neighbours from merging.
pub struct Pages;

// SAFETY: each page is handed out once, under the allocator's lock, and nothing else uses those past the initial size.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, bytes: usize) -> (*mut u8, usize, u32) {
        // Unlike `memory_size`, this is never out of date.
        let size = memory_grow(0, 0);
        let start = match END.0.load(Ordering::Relaxed) {
            0 => size,
            end => end,
        };
        let end = start + bytes.div_ceil(PAGE);
        let fits = end + KEPT_BACK <= MAXIMUM.load(Ordering::Relaxed);
        if !fits || memory_grow(0, end.saturating_sub(size)) == usize::MAX {
            return (null_mut(), 0, 0);
        }
        END.0.store(end, Ordering::Release);
        catch_up();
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
