//! The thread pool. It runs one job at a time, and deals the job's tasks out in one contiguous share for each thread.
//!
//! A thread works through its own share, and then helps with the others from their far ends. So it gets the same part
//! of the data call after call, and touches another thread's cache line only as a job begins and ends. Between cores
//! that have no cache in common, each such touch costs a third of a microsecond.
//!
//! The caller never sleeps, since a browser's main thread may not. It waits for tasks and not for workers, so a worker
//! that is slow to wake, or never comes, costs nothing.

use crate::heap;
use std::cell::UnsafeCell;
use std::hint::spin_loop;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, TryLockError};

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// It must equal the limit in js/init/pool.ts.
const MAX_THREADS: usize = 64;

/// How long an idle worker looks for work before it sleeps: a few hundred microseconds, which bridges the gaps
/// between a model's operators.
const SPINS: u32 = 1 << 19;

/// A value on cache lines of its own, so that threads reading it are not disturbed by writes to its neighbours.
/// Processors fetch lines in pairs.
#[repr(align(128))]
pub struct CachePadded<T>(pub T);

/// One thread's task queue, and what it sleeps on. The calling thread has slot 0.
struct ThreadSlot {
    /// The tasks of its share that are not yet claimed, as `end << 32 | start`.
    open: AtomicU64,
    /// Written only while no task is open or running.
    job: UnsafeCell<Option<Job<'static>>>,
    /// How many tasks its worker has ever finished, from any share.
    finished: AtomicUsize,
    asleep: AtomicBool,
    sleep_lock: Mutex<()>,
    wakeup: Condvar,
}

// SAFETY: `job` is read only by a thread that holds a task, which orders it after the write and before the next.
unsafe impl Sync for ThreadSlot {}

pub struct ThreadPool {
    slots: [CachePadded<ThreadSlot>; MAX_THREADS],
    workers: CachePadded<AtomicUsize>,
    busy: CachePadded<AtomicBool>,
    /// A thread has trapped, so what it had begun will never be finished.
    abandoned: AtomicBool,
    jobs: AtomicUsize,
    /// How many tasks the caller has ever left to workers.
    delegated: AtomicUsize,
}

#[derive(Clone, Copy)]
enum QueueEnd {
    Front,
    Back,
}

impl ThreadPool {
    pub(super) const fn new() -> Self {
        Self {
            slots: [const { CachePadded(ThreadSlot::new()) }; MAX_THREADS],
            workers: CachePadded(AtomicUsize::new(0)),
            busy: CachePadded(AtomicBool::new(false)),
            abandoned: AtomicBool::new(false),
            jobs: AtomicUsize::new(0),
            delegated: AtomicUsize::new(0),
        }
    }

    /// Whether a job is running.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.busy.0.load(Relaxed)
    }

    /// Calls `job` for each of `0..tasks`, dealt to `threads`. Inside another job, they all run on the calling thread.
    pub fn run(&self, threads: usize, tasks: usize, job: Job) {
        let shares = threads.min(tasks).min(MAX_THREADS);
        if shares < 2 || tasks > u32::MAX as usize || self.busy.0.swap(true, Acquire) {
            return (0..tasks).for_each(job);
        }
        // The caller starts first, so its share is never the smaller.
        let start = |share: usize| (share as u64 * tasks as u64).div_ceil(shares as u64);
        for (share, CachePadded(slot)) in self.slots[..shares].iter().enumerate().rev() {
            // SAFETY: the last job has ended, and this one outlives its tasks, which are awaited below.
            unsafe { *slot.job.get() = Some(std::mem::transmute::<Job, Job<'static>>(job)) };
            slot.open.store(start(share + 1) << 32 | start(share), SeqCst);
            self.wake(slot);
        }
        self.jobs.fetch_add(1, Relaxed);

        let left = tasks - self.take_tasks(0, shares);
        let delegated = self.delegated.fetch_add(left, Relaxed).wrapping_add(left);
        while self.finished() != delegated {
            self.spin();
        }
        heap::catch_up();
        self.busy.0.store(false, Release);
    }

    /// One iteration of a busy wait for another thread.
    #[inline(always)]
    fn spin(&self) {
        if self.abandoned.load(Relaxed) {
            // Unwinding would free the job under the workers that still run it.
            std::process::abort();
        }
        spin_loop();
    }

    fn wake(&self, slot: &ThreadSlot) {
        if !slot.asleep.load(SeqCst) {
            return;
        }
        // A worker holds the lock from its last check for tasks until it waits. Taking the lock here ensures that it
        // cannot miss the wake-up.
        while let Err(TryLockError::WouldBlock) = slot.sleep_lock.try_lock() {
            self.spin();
        }
        slot.wakeup.notify_one();
    }

    #[inline(always)]
    fn active_slots(&self) -> &[CachePadded<ThreadSlot>] {
        &self.slots[..(1 + self.workers.0.load(Relaxed)).min(MAX_THREADS)]
    }

    fn finished(&self) -> usize {
        self.active_slots().iter().fold(0, |sum, slot| sum.wrapping_add(slot.0.finished.load(Acquire)))
    }

    /// The main loop of a worker thread.
    pub fn work(&self) -> ! {
        let own = 1 + self.workers.0.fetch_add(1, Relaxed);
        let slot = &self.slots[own].0;
        loop {
            if slot.await_tasks() {
                self.take_tasks(own, self.active_slots().len());
            } else {
                slot.sleep();
            }
        }
    }

    /// After a trap on any thread: closes the open tasks, and makes a `run` that waits for one trap too.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
        self.slots.iter().for_each(|slot| slot.0.open.store(0, SeqCst));
    }

    /// How many jobs were shared, how many tasks workers took, and how many workers sleep now.
    pub fn activity(&self) -> [usize; 3] {
        let asleep = self.slots.iter().filter(|slot| slot.0.asleep.load(Relaxed)).count();
        [self.jobs.load(Relaxed), self.finished(), asleep]
    }

    /// Runs the unclaimed tasks of the first `shares` slots, beginning with `own`. Returns how many it ran.
    #[inline(never)]
    fn take_tasks(&self, own: usize, shares: usize) -> usize {
        let mut taken = 0;
        for share in (own..shares).chain(0..own) {
            let slot = &self.slots[share].0;
            while let Some(task) = slot.claim(if share == own { QueueEnd::Front } else { QueueEnd::Back }) {
                heap::catch_up();
                // SAFETY: `run` stored its job before it opened this task, and does not return until that is finished.
                if let Some(job) = unsafe { *slot.job.get() } {
                    job(task as usize);
                }
                if own > 0 {
                    self.slots[own].0.finished.fetch_add(1, Release);
                }
                taken += 1;
            }
        }
        taken
    }
}

impl ThreadSlot {
    const fn new() -> Self {
        Self {
            open: AtomicU64::new(0),
            job: UnsafeCell::new(None),
            finished: AtomicUsize::new(0),
            asleep: AtomicBool::new(false),
            sleep_lock: Mutex::new(()),
            wakeup: Condvar::new(),
        }
    }

    #[inline(always)]
    fn has_open_tasks(&self) -> bool {
        let open = self.open.load(SeqCst);
        open as u32 != (open >> 32) as u32
    }

    /// Not inlined, because an engine only switches to a function's optimized code when it is called anew.
    #[inline(never)]
    fn await_tasks(&self) -> bool {
        (0..SPINS).any(|_| self.has_open_tasks())
    }

    fn claim(&self, from: QueueEnd) -> Option<u32> {
        let mut open = self.open.load(Relaxed);
        loop {
            let (start, end) = (open as u32, (open >> 32) as u32);
            let (task, rest) = match from {
                _ if start == end => return None,
                QueueEnd::Front => (start, open + 1),
                QueueEnd::Back => (end - 1, open - (1 << 32)),
            };
            match self.open.compare_exchange_weak(open, rest, AcqRel, Relaxed) {
                Ok(_) => return Some(task),
                Err(current) => open = current,
            }
        }
    }

    fn sleep(&self) {
        let Ok(lock) = self.sleep_lock.lock() else {
            return;
        };
        self.asleep.store(true, SeqCst);
        if !self.has_open_tasks() {
            drop(self.wakeup.wait(lock));
        }
        self.asleep.store(false, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;
    use std::thread;

    fn pool_with(workers: usize) -> &'static ThreadPool {
        let pool: &ThreadPool = Box::leak(Box::new(ThreadPool::new()));
        for _ in 0..workers {
            thread::spawn(|| pool.work());
        }
        pool
    }

    fn assert_each_runs_once(pool: &ThreadPool, tasks: usize) {
        let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        pool.run(4, tasks, &|task| _ = counts[task].fetch_add(1, Relaxed));
        assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
    }

    #[test]
    fn every_task_runs_once() {
        for workers in [0, 1, 3] {
            let pool = pool_with(workers);
            (0..2000).for_each(|round| assert_each_runs_once(pool, round % 70));
        }
    }

    #[test]
    fn sleeping_workers_wake_and_nested_jobs_stay_on_their_thread() {
        let pool = pool_with(2);
        for _ in 0..3 {
            thread::sleep(std::time::Duration::from_millis(60));
            // No task passes the barrier until three threads hold one each.
            let barrier = Barrier::new(3);
            pool.run(3, 3, &|_| {
                barrier.wait();
                let outer = thread::current().id();
                pool.run(3, 5, &|_| assert_eq!(thread::current().id(), outer));
            });
        }
    }
}
