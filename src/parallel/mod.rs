//! Splits work over threads. A task's result must not depend on how the work was split.

mod counted;
mod failure;
mod pool;

pub use counted::{Counted, Counter};
pub use failure::FirstError;
use pool::CachePadded;
pub use pool::ThreadPool;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The least work worth a task of its own, in units of one cheap operation on one element.
const TASK_COST: usize = 1 << 16;

static THREADS: CachePadded<AtomicUsize> = CachePadded(AtomicUsize::new(1));

/// The pool, in the builds with shared memory. The others compile it away.
#[inline(always)]
pub fn pool() -> Option<&'static ThreadPool> {
    static POOL: ThreadPool = ThreadPool::new();
    cfg!(target_feature = "atomics").then_some(&POOL)
}

/// How many threads would take tasks, the caller included: inside a job, one.
#[inline(always)]
pub fn threads() -> usize {
    let threads = pool().map_or(1, |_| THREADS.0.load(Ordering::Relaxed));
    if pool().is_some_and(ThreadPool::is_busy) { 1 } else { threads }
}

/// Called between operators, once the workers have started.
pub fn set_threads(count: usize) {
    THREADS.0.store(count.max(1), Ordering::Relaxed);
}

/// Calls `job` for each of `0..tasks`, in any order and on any thread, and returns when all are done.
/// Inside another job, the tasks all run on the calling thread. A job must not call JavaScript.
pub fn run(tasks: usize, job: &(dyn Fn(usize) + Sync)) {
    match pool() {
        Some(pool) if tasks > 1 && threads() > 1 => pool.run(threads(), tasks, job),
        _ => (0..tasks).for_each(job),
    }
}

/// Calls `job` with ranges that cover `0..count`. There is just one if there is one thread, or if `count` items of
/// `cost` each are little work.
pub fn ranges(count: usize, cost: usize, job: &(dyn Fn(Range<usize>) + Sync)) {
    let worth = (count.saturating_mul(cost) / TASK_COST).min(count);
    let threads = if worth < 2 { 1 } else { threads() };
    if threads == 1 {
        return job(0..count);
    }
    // All threads get equally many tasks. A long job gets more, since the others idle while one does the last.
    let most_each = (worth / threads / 8).clamp(4, 16);
    let tasks = if worth < threads { worth } else { (worth / threads).min(most_each) * threads };
    let step = count.div_ceil(tasks);
    run(count.div_ceil(step), &move |task| job(task * step..count.min((task + 1) * step)));
}

/// Like [`ranges`] over the rows of `out`, each `row_len` long. `job` gets its first row's number and its rows.
#[inline]
pub fn rows<T: Send>(out: &mut [T], row_len: usize, cost: usize, job: &(dyn Fn(usize, &mut [T]) + Sync)) {
    let Some(count) = out.len().checked_div(row_len) else {
        return;
    };
    let out = Disjoint::new(out);
    // SAFETY: the ranges do not overlap.
    ranges(count, cost, &|rows| job(rows.start, unsafe { out.slice(rows.start * row_len, rows.len() * row_len) }));
}

/// Like [`run`], where task `n` also gets chunk `n` of each slice. A slice comes with the length of its chunks, and
/// those at its end may be short or empty.
#[inline(always)]
pub fn chunks<T: Send, const N: usize>(
    tasks: usize,
    slices: [(&mut [T], usize); N],
    job: &(impl Fn(usize, [&mut [T]; N]) + Sync),
) {
    let slices = slices.map(|(slice, len)| (Disjoint::new(slice), len));
    run(tasks, &|task| {
        let own = slices.each_ref().map(|(slice, len)| {
            let start = task.saturating_mul(*len).min(slice.len);
            // SAFETY: chunks do not overlap, and each task runs once.
            unsafe { slice.slice(start, (slice.len - start).min(*len)) }
        });
        job(task, own);
    });
}

/// A slice of which several tasks write different parts.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: callers of `slice` and users of `as_ptr` keep to different parts.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    pub fn whole(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.start, self.len)
    }

    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// # Safety
    /// Nothing else may use these elements while the result lives.
    #[inline]
    pub unsafe fn slice(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
