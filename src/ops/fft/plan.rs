//! The interface of a real transform that is prepared for one length and direction.

/// Where the real and the imaginary parts of a spectrum start. A signal has only the first.
pub type ComplexPointers = [*mut u8; 2];

pub trait FftPlan: Send + Sync {
    fn scratch_bytes(&self) -> usize;

    /// Transforms the columns of a dense matrix, of which only `Columns` takes more than one.
    /// The imaginary parts of bins that are their own mirror images must be zero, and come out as about zero.
    ///
    /// # Safety
    /// Both sides have all their rows. The input may be overwritten, and is followed by a vector that can be read.
    /// If it is whole vectors, it is aligned for them.
    unsafe fn run(&self, from: ComplexPointers, to: ComplexPointers, cols: usize, scratch: &mut [u8]);
}
