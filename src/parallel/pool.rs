//! The worker pool: one job at a time, whose tasks the caller and the workers claim one by one.
//!
//! The caller never sleeps, since a browser's main thread may not. It waits for tasks and not for workers, so a worker
//! that is slow to wake, or never comes, costs nothing.

use crate::heap;
use std::hint::spin_loop;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, TryLockError};

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// How long an idle worker looks for work before it sleeps: a few hundred microseconds, which bridges the gaps
/// between a model's operators.
const SPINS: u32 = 1 << 19;

/// A value on a cache line of its own, so that threads watching it are not disturbed by writes to its neighbours.
#[repr(align(64))]
struct Line<T>(T);

pub struct Pool {
    /// The tasks not yet claimed, as `end << 32 | start`.
    open: Line<AtomicU64>,
    unfinished: Line<AtomicUsize>,
    job: AtomicPtr<Job<'static>>,
    busy: AtomicBool,
    failed: AtomicBool,
    jobs: AtomicUsize,
    worker_tasks: Line<AtomicUsize>,
    asleep: AtomicUsize,
    falling_asleep: Mutex<()>,
    alarm: Condvar,
}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

impl Pool {
    pub(super) const fn new() -> Self {
        Self {
            open: Line(AtomicU64::new(0)),
            unfinished: Line(AtomicUsize::new(0)),
            job: AtomicPtr::new(null_mut()),
            busy: AtomicBool::new(false),
            failed: AtomicBool::new(false),
            jobs: AtomicUsize::new(0),
            worker_tasks: Line(AtomicUsize::new(0)),
            asleep: AtomicUsize::new(0),
            falling_asleep: Mutex::new(()),
            alarm: Condvar::new(),
        }
    }

    /// Calls `job` for each of `0..tasks`. Inside another job, they all run on the calling thread.
    pub fn run(&self, tasks: usize, job: Job) {
        let Ok(end) = u32::try_from(tasks) else {
            return (0..tasks).for_each(job);
        };
        if self.busy.swap(true, Acquire) {
            return (0..tasks).for_each(job);
        }
        self.jobs.store(self.jobs.load(Relaxed).wrapping_add(1), Relaxed);
        self.job.store((&raw const job).cast_mut().cast(), Relaxed);
        self.unfinished.0.store(tasks, Relaxed);
        self.open.0.store(u64::from(end) << 32, SeqCst);
        self.wake(tasks.saturating_sub(1));

        // Taking from opposite ends gives a thread the same part of the data call after call, still in its cache.
        self.take_tasks(End::Front);
        while self.unfinished.0.load(Acquire) != 0 {
            spin_loop();
        }
        heap::catch_up();
        self.busy.store(false, Release);
        assert!(!self.failed.swap(false, Relaxed), "a task failed on a worker thread");
    }

    fn wake(&self, most: usize) {
        let sleepers = self.asleep.load(SeqCst).min(most);
        if sleepers == 0 {
            return;
        }
        // A worker holds the lock from its last look for tasks until it waits, so none can miss this call.
        while let Err(TryLockError::WouldBlock) = self.falling_asleep.try_lock() {
            spin_loop();
        }
        (0..sleepers).for_each(|_| self.alarm.notify_one());
    }

    fn sleep(&self) {
        let Ok(lock) = self.falling_asleep.lock() else {
            return;
        };
        self.asleep.fetch_add(1, SeqCst);
        if !self.has_open_tasks() {
            drop(self.alarm.wait(lock));
        }
        self.asleep.fetch_sub(1, SeqCst);
    }

    #[inline(always)]
    fn has_open_tasks(&self) -> bool {
        let open = self.open.0.load(SeqCst);
        open as u32 != (open >> 32) as u32
    }

    /// Makes the calling thread a worker, for good.
    pub fn work(&self) -> ! {
        loop {
            if !self.await_tasks() {
                self.sleep();
            }
        }
    }

    /// For a worker whose task trapped: lets `run` end, with a panic.
    pub fn abandon_task(&self) {
        self.failed.store(true, Relaxed);
        self.unfinished.0.fetch_sub(1, Release);
    }

    /// How many jobs were shared, how many tasks workers took, and how many workers sleep now.
    pub fn activity(&self) -> [usize; 3] {
        [&self.jobs, &self.worker_tasks.0, &self.asleep].map(|count| count.load(Relaxed))
    }

    /// Not inlined, because an engine only switches to a function's optimized code when it is called anew.
    #[inline(never)]
    fn await_tasks(&self) -> bool {
        let found = (0..SPINS).any(|_| self.has_open_tasks());
        self.worker_tasks.0.fetch_add(self.take_tasks(End::Back), Relaxed);
        found
    }

    #[inline(never)]
    fn take_tasks(&self, from: End) -> usize {
        let mut taken = 0;
        while let Some(task) = self.claim(from) {
            // SAFETY: `run` stored its job before it opened this task, and does not return until the task is finished.
            let job = unsafe { *self.job.load(Relaxed) };
            heap::catch_up();
            job(task as usize);
            self.unfinished.0.fetch_sub(1, Release);
            taken += 1;
        }
        taken
    }

    fn claim(&self, from: End) -> Option<u32> {
        let mut open = self.open.0.load(Relaxed);
        loop {
            let (start, end) = (open as u32, (open >> 32) as u32);
            let (task, rest) = match from {
                _ if start == end => return None,
                End::Front => (start, open + 1),
                End::Back => (end - 1, open - (1 << 32)),
            };
            match self.open.0.compare_exchange_weak(open, rest, AcqRel, Relaxed) {
                Ok(_) => return Some(task),
                Err(current) => open = current,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;
    use std::thread;

    fn pool_with(workers: usize) -> &'static Pool {
        let pool: &Pool = Box::leak(Box::new(Pool::new()));
        for _ in 0..workers {
            thread::spawn(|| catch_unwind(AssertUnwindSafe(|| pool.work())).map_err(|_| pool.abandon_task()));
        }
        pool
    }

    fn assert_each_runs_once(pool: &Pool, tasks: usize) {
        let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        pool.run(tasks, &|task| _ = counts[task].fetch_add(1, Relaxed));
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
            pool.run(3, &|_| {
                barrier.wait();
                let outer = thread::current().id();
                pool.run(5, &|_| assert_eq!(thread::current().id(), outer));
            });
        }
    }

    #[test]
    fn a_failure_on_a_worker_reaches_the_caller() {
        let (pool, barrier) = (pool_with(1), Barrier::new(2));
        let job = |task| {
            barrier.wait();
            assert_eq!(task, 0);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(2, &job))).is_err());
        assert_each_runs_once(pool, 10);
    }
}
