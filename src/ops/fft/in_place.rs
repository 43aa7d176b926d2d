//! Wraps a rustfft algorithm so that only its in-place form is linked. As a plain trait object it would bring all three
//! of its forms into the wasm.

use rustfft::num_complex::Complex;
use rustfft::{Direction, Fft, FftDirection, FftNum, Length};
use std::sync::Arc;

/// Takes the signals and the scratch memory.
type Process<T> = dyn Fn(&mut [Complex<T>], &mut [Complex<T>]) + Send + Sync;

struct InPlace<T> {
    len: usize,
    scratch_len: usize,
    process: Box<Process<T>>,
}

/// `forward` is a forward transform.
pub fn in_place<T: FftNum>(forward: impl Fft<T> + 'static) -> Arc<dyn Fft<T>> {
    #[inline(never)]
    fn shared<T: FftNum>(len: usize, scratch_len: usize, process: Box<Process<T>>) -> Arc<dyn Fft<T>> {
        Arc::new(InPlace { len, scratch_len, process })
    }
    let (len, scratch_len) = (forward.len(), forward.get_inplace_scratch_len());
    shared(len, scratch_len, Box::new(move |signals, scratch| forward.process_with_scratch(signals, scratch)))
}

impl<T> Length for InPlace<T> {
    fn len(&self) -> usize {
        self.len
    }
}

impl<T> Direction for InPlace<T> {
    fn fft_direction(&self) -> FftDirection {
        FftDirection::Forward
    }
}

impl<T: FftNum> Fft<T> for InPlace<T> {
    fn process_with_scratch(&self, signals: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        (self.process)(signals, scratch);
    }

    fn process_outofplace_with_scratch(
        &self,
        input: &mut [Complex<T>],
        output: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        output.copy_from_slice(input);
        (self.process)(output, if self.scratch_len <= self.len { input } else { scratch });
    }

    fn process_immutable_with_scratch(
        &self,
        input: &[Complex<T>],
        output: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        output.copy_from_slice(input);
        (self.process)(output, scratch);
    }

    fn get_inplace_scratch_len(&self) -> usize {
        self.scratch_len
    }

    fn get_outofplace_scratch_len(&self) -> usize {
        if self.scratch_len <= self.len { 0 } else { self.scratch_len }
    }

    fn get_immutable_scratch_len(&self) -> usize {
        self.scratch_len
    }
}
