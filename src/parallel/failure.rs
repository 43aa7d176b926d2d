//! The error of a job whose tasks can fail.

use crate::error::{Error, Result};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Keeps the first error that any task reports.
#[derive(Default)]
pub struct FirstError {
    error: OnceLock<Error>,
    claimed: AtomicBool,
}

impl FirstError {
    #[inline(never)]
    pub fn note(&self, outcome: Result<()>) {
        // Only one task touches the cell, as a browser's main thread may not wait for it.
        if let Err(error) = outcome
            && !self.claimed.swap(true, Relaxed)
        {
            drop(self.error.set(error));
        }
    }

    pub fn into_result(self) -> Result<()> {
        self.error.into_inner().map_or(Ok(()), Err)
    }
}
