//! Cuts work into pieces, and runs tasks that can fail.

use crate::error::Result;
use crate::parallel;
use std::ops::Range;

/// The least multiply-adds worth a task of their own.
const TASK_WORK: u64 = 1 << 17;

/// How many tasks so many multiply-adds are worth.
pub fn tasks_for(work: u64) -> usize {
    let threads = parallel::threads();
    if threads == 1 { 1 } else { (work / TASK_WORK).clamp(1, 4 * threads as u64) as usize }
}

/// [`parallel::run`] for tasks that allocate.
pub fn try_tasks(tasks: usize, job: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    if tasks == 1 {
        return job(0);
    }
    let failure = parallel::FirstError::default();
    parallel::run(tasks, &|task| failure.note(job(task)));
    failure.into_result()
}

/// [`parallel::chunks`] for tasks that allocate.
#[inline(always)]
pub fn try_chunks<T: Send, const N: usize>(
    tasks: usize,
    slices: [(&mut [T], usize); N],
    job: impl Fn(usize, [&mut [T]; N]) -> Result<()> + Sync,
) -> Result<()> {
    let failure = parallel::FirstError::default();
    parallel::chunks(tasks, slices, &|task, chunks| failure.note(job(task, chunks)));
    failure.into_result()
}

/// Covers `0..count`, which is not empty, with at most `tasks` ranges.
#[inline(never)]
pub fn try_ranges(count: usize, tasks: usize, job: &(dyn Fn(Range<usize>) -> Result<()> + Sync)) -> Result<()> {
    let share = count.div_ceil(tasks);
    try_tasks(count.div_ceil(share), &|task| job(piece(count, share, task)))
}

/// Piece `number` of `0..len` cut into steps.
#[inline(never)]
pub fn piece(len: usize, step: usize, number: usize) -> Range<usize> {
    number * step..len.min((number + 1) * step)
}

/// `len.div_ceil(step)`. It is not inlined, like [`piece`], because so many copies would make the wasm larger.
#[inline(never)]
pub fn pieces(len: usize, step: usize) -> usize {
    len.div_ceil(step)
}
