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

/// As in js/init/pool.ts.
const MAX_THREADS: usize = 64;

/// How long an idle worker looks for work before it sleeps: a few hundred microseconds, which bridges the gaps
/// between a model's operators.
const SPINS: u32 = 1 << 19;

/// A value on cache lines of its own, so that threads reading it are not disturbed by writes to its neighbours.
/// Processors fetch lines in pairs.
#[repr(align(128))]
pub struct Apart<T>(pub T);

/// One thread's task queue, and what it sleeps on. The calling thread has slot 0.
struct Seat {
    /// The tasks of its share that are not yet claimed, as `end << 32 | start`.
    open: AtomicU64,
    /// Written only while no task is open or running.
    job: UnsafeCell<Option<Job<'static>>>,
    /// How many tasks its worker has ever finished, from any share.
    finished: AtomicUsize,
    asleep: AtomicBool,
    falling_asleep: Mutex<()>,
    alarm: Condvar,
}

// SAFETY: `job` is read only by a thread that holds a task, which orders it after the write and before the next.
unsafe impl Sync for Seat {}

pub struct Pool {
    seats: [Apart<Seat>; MAX_THREADS],
    workers: Apart<AtomicUsize>,
    busy: Apart<AtomicBool>,
    /// A thread has trapped, so what it had begun will never be finished.
    abandoned: AtomicBool,
    jobs: AtomicUsize,
    /// How many tasks the caller has ever left to workers.
    delegated: AtomicUsize,
}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

impl Pool {
    pub(super) const fn new() -> Self {
        Self {
            seats: [const { Apart(Seat::new()) }; MAX_THREADS],
            workers: Apart(AtomicUsize::new(0)),
            busy: Apart(AtomicBool::new(false)),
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
        for (share, Apart(seat)) in self.seats[..shares].iter().enumerate().rev() {
            // SAFETY: the last job has ended, and this one outlives its tasks, which are awaited below.
            unsafe { *seat.job.get() = Some(std::mem::transmute::<Job, Job<'static>>(job)) };
            seat.open.store(start(share + 1) << 32 | start(share), SeqCst);
            self.wake(seat);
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

    fn wake(&self, seat: &Seat) {
        if !seat.asleep.load(SeqCst) {
            return;
        }
        // A worker holds the lock from its last look for tasks until it waits, so it cannot miss this call.
        while let Err(TryLockError::WouldBlock) = seat.falling_asleep.try_lock() {
            self.spin();
        }
        seat.alarm.notify_one();
    }

    #[inline(always)]
    fn occupied_seats(&self) -> &[Apart<Seat>] {
        &self.seats[..(1 + self.workers.0.load(Relaxed)).min(MAX_THREADS)]
    }

    fn finished(&self) -> usize {
        self.occupied_seats().iter().fold(0, |sum, seat| sum.wrapping_add(seat.0.finished.load(Acquire)))
    }

    /// The main loop of a worker thread.
    pub fn work(&self) -> ! {
        let own = 1 + self.workers.0.fetch_add(1, Relaxed);
        let seat = &self.seats[own].0;
        loop {
            if seat.await_tasks() {
                self.take_tasks(own, self.occupied_seats().len());
            } else {
                seat.sleep();
            }
        }
    }

    /// After a trap on any thread: closes the open tasks, and makes a `run` that waits for one trap too.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
        self.seats.iter().for_each(|seat| seat.0.open.store(0, SeqCst));
    }

    /// How many jobs were shared, how many tasks workers took, and how many workers sleep now.
    pub fn activity(&self) -> [usize; 3] {
        let asleep = self.seats.iter().filter(|seat| seat.0.asleep.load(Relaxed)).count();
        [self.jobs.load(Relaxed), self.finished(), asleep]
    }

    /// Runs the unclaimed tasks of the first `shares` slots, beginning with `own`. Returns how many it ran.
    #[inline(never)]
    fn take_tasks(&self, own: usize, shares: usize) -> usize {
        let mut taken = 0;
        for share in (own..shares).chain(0..own) {
            let seat = &self.seats[share].0;
            while let Some(task) = seat.claim(if share == own { End::Front } else { End::Back }) {
                heap::catch_up();
                // SAFETY: `run` stored its job before it opened this task, and does not return until that is finished.
                if let Some(job) = unsafe { *seat.job.get() } {
                    job(task as usize);
                }
                if own > 0 {
                    self.seats[own].0.finished.fetch_add(1, Release);
                }
                taken += 1;
            }
        }
        taken
    }
}

impl Seat {
    const fn new() -> Self {
        Self {
            open: AtomicU64::new(0),
            job: UnsafeCell::new(None),
            finished: AtomicUsize::new(0),
            asleep: AtomicBool::new(false),
            falling_asleep: Mutex::new(()),
            alarm: Condvar::new(),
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

    fn claim(&self, from: End) -> Option<u32> {
        let mut open = self.open.load(Relaxed);
        loop {
            let (start, end) = (open as u32, (open >> 32) as u32);
            let (task, rest) = match from {
                _ if start == end => return None,
                End::Front => (start, open + 1),
                End::Back => (end - 1, open - (1 << 32)),
            };
            match self.open.compare_exchange_weak(open, rest, AcqRel, Relaxed) {
                Ok(_) => return Some(task),
                Err(current) => open = current,
            }
        }
    }

    fn sleep(&self) {
        let Ok(lock) = self.falling_asleep.lock() else {
            return;
        };
        self.asleep.store(true, SeqCst);
        if !self.has_open_tasks() {
            drop(self.alarm.wait(lock));
        }
        self.asleep.store(false, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;
    use std::thread;

    fn pool_with(workers: usize) -> &'static Pool {
        let pool: &Pool = Box::leak(Box::new(Pool::new()));
        for _ in 0..workers {
            thread::spawn(|| pool.work());
        }
        pool
    }

    fn assert_each_runs_once(pool: &Pool, tasks: usize) {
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
