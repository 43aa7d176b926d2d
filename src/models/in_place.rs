//! Element-wise steps that overwrite their operand. They allocate nothing, which threads would have to take turns at.
#![expect(unsafe_code)]

use crate::parallel;
use crate::simd::*;

/// Each value becomes a function of itself and of the matching value of another slice.
#[derive(Clone, Copy)]
pub struct Step {
    /// Takes both starts, and a length in whole vectors.
    kernel: unsafe fn(*mut f32, *const f32, usize),
    cost: usize,
}

macro_rules! step {
    ($cost:expr, $function:expr) => {{
        #[inline(never)]
        unsafe fn kernel(mut values: *mut f32, mut others: *const f32, len: usize) {
            let (function, end) = ($function, values.wrapping_add(len));
            while values != end {
                unsafe {
                    store_at(values, function(load_at(values), load_at(others)));
                    (values, others) = (values.add(f32::LANES), others.add(f32::LANES));
                }
            }
        }
        Step { kernel, cost: $cost }
    }};
}

pub const ADD: Step = step!(1, |x: F32, other: F32| x + other);
pub const GATE: Step = step!(8, |x: F32, other: F32| math::silu::<f32>(x) * other);

impl Step {
    /// Without `others`, each value is its own match.
    #[inline(never)]
    pub fn apply(self, values: &mut [f32], others: Option<&[f32]>) {
        let (whole, rest) = values.split_at_mut(values.len() / f32::LANES * f32::LANES);
        let done = whole.len();
        parallel::rows(whole, f32::LANES, f32::LANES * self.cost, &|first, part| {
            let (start, len) = (part.as_mut_ptr(), part.len());
            let others = others.map_or(start.cast_const(), |others| others[first * f32::LANES..][..len].as_ptr());
            // SAFETY: both hold `len` values, in whole vectors.
            unsafe { (self.kernel)(start, others, len) };
        });
        for (index, value) in rest.iter_mut().enumerate() {
            let (mut vector, other) = ([*value; 4], [others.map_or(*value, |others| others[done + index]); 4]);
            // SAFETY: both are one vector.
            unsafe { (self.kernel)(vector.as_mut_ptr(), other.as_ptr(), f32::LANES) };
            *value = vector[0];
        }
    }
}
