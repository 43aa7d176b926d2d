//! How a header's parser ends early: it needs more of the file, or the file is invalid.

use crate::error::Error;

/// Why parsing stopped.
pub(super) enum Stop {
    /// The header reaches at least this far into the file.
    Needs(u64),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
