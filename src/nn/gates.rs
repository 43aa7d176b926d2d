//! The element-wise arithmetic of recurrent layers.

use super::{Activation, Epilogue};
use crate::simd::{math, *};

/// The function of a gate.
#[derive(Clone, Copy)]
pub enum GateFunction {
    Usual(Activation),
    Affine { alpha: f32, beta: f32 },
    ScaledTanh { alpha: f32, beta: f32 },
    ThresholdedRelu(f32),
    Elu(f32),
    Softsign,
    Softplus,
}

impl GateFunction {
    #[inline(never)]
    pub(super) fn apply(self, values: &mut [f32]) {
        if let Self::Usual(activation) = self {
            return Epilogue { residual: None, activation: Some(activation) }.finish(0, values);
        }
        let zero = splat(0f32);
        for values in values.chunks_mut(4) {
            let x = load_part(values);
            let result = match self {
                Self::Usual(_) => x,
                Self::Affine { alpha, beta } => x * alpha + beta,
                Self::ScaledTanh { alpha, beta } => math::tanh::<f32>(x * beta) * alpha,
                Self::ThresholdedRelu(alpha) => x.simd_gt(alpha).select(x, zero),
                Self::Elu(alpha) => x.simd_lt(zero).select(math::expm1::<f32>(x) * alpha, x),
                Self::Softsign => x / (x.abs() + 1.0),
                Self::Softplus => math::softplus::<f32>(x),
            };
            store_part(values, result);
        }
    }
}

/// Up to four values, and zeros for the rest.
#[inline(always)]
fn load_part(values: &[f32]) -> F32 {
    if values.len() >= 4 {
        return load(values);
    }
    let mut padded = [0.0; 4];
    padded[..values.len()].copy_from_slice(values);
    load(&padded)
}

/// `out = f(out, a, b)`
#[inline(always)]
fn combine(out: &mut [f32], a: &[f32], b: &[f32], f: impl Fn(F32, F32, F32) -> F32) {
    for ((out, a), b) in out.chunks_mut(4).zip(a.chunks(4)).zip(b.chunks(4)) {
        let result = f(load_part(out), load_part(a), load_part(b));
        store_part(out, result);
    }
}

#[inline(never)]
pub(super) fn add_product(out: &mut [f32], a: &[f32], b: &[f32]) {
    combine(out, a, b, |sum, a, b| a.mul_add(b, sum));
}

#[inline(never)]
pub(super) fn multiply(out: &mut [f32], factors: &[f32]) {
    combine(out, factors, factors, |x, factor, _| x * factor);
}

/// `state = kept * state + (1 - kept) * new`
#[inline(never)]
pub(super) fn blend(state: &mut [f32], kept: &[f32], new: &[f32]) {
    combine(state, kept, new, |state, kept, new| kept.mul_add(state - new, new));
}
