//! What a product or a convolution does to its results while they are still in the cache.

use crate::parallel;
use crate::simd::*;
use seq_macro::seq;

/// A function of one float32, with the same results as the operator of its name.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Activation {
    Relu,
    Clamp {
        min: f32,
        max: f32,
    },
    LeakyRelu(f32),
    Sigmoid,
    Tanh,
    Silu,
    /// An approximation, within 4e-7 of the `gelu` operator.
    Gelu,
    GeluTanh,
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    HardSwish,
}

impl Activation {
    /// Replaces each value, on several threads if there are many.
    pub fn apply(self, values: &mut [f32]) {
        parallel::rows(values, 1, self.cost(), &|_, part| self.apply_here(part));
    }

    /// The cost of one element, in additions.
    pub fn cost(self) -> usize {
        if matches!(self, Self::Sigmoid | Self::Tanh | Self::Silu | Self::Gelu | Self::GeluTanh) { 8 } else { 1 }
    }

    /// [`Activation::apply`] on the calling thread.
    #[inline(always)]
    pub fn apply_here(self, values: &mut [f32]) {
        let (whole, rest) = values.as_chunks_mut();
        self.apply_to_vectors(whole);
        if !rest.is_empty() {
            self.apply_to_few(rest);
        }
    }

    #[inline(never)]
    fn apply_to_few(self, values: &mut [f32]) {
        let mut padded = [std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(0.0))];
        self.apply_to_vectors(&mut padded);
        store_part(values, load(&padded[0]));
    }

    #[inline(never)]
    fn apply_to_vectors(self, vectors: &mut [[f32; 4]]) {
        match self {
            Self::Relu => update_unrolled(vectors, math::relu::<f32>),
            Self::Clamp { min, max } => {
                let (min, max) = (splat(min), splat(max));
                update_unrolled(vectors, |x| x.pmax(min).pmin(max));
            }
            Self::LeakyRelu(slope) => {
                let slope = splat(slope);
                update(vectors, |x| math::leaky_relu::<f32>(x, slope));
            }
            Self::Sigmoid => update(vectors, math::sigmoid::<f32>),
            Self::Tanh => update(vectors, math::tanh::<f32>),
            Self::Silu => update(vectors, math::silu::<f32>),
            Self::Gelu => update(vectors, math::rational_gelu()),
            Self::GeluTanh => update(vectors, math::gelu_tanh::<f32>),
            Self::HardSigmoid { alpha, beta } => {
                let (alpha, beta, one) = (splat(alpha), splat(beta), constant!(f32, 1.0));
                update(vectors, |x| (x * alpha + beta).pmax(splat(0.0f32)).pmin(one));
            }
            Self::HardSwish => update(vectors, math::hardswish::<f32>),
        }
    }
}

#[inline(always)]
fn update(vectors: &mut [[f32; 4]], function: impl Fn(F32) -> F32) {
    for vector in vectors {
        let result = function(load(vector));
        store(vector, result);
    }
}

/// For a function so cheap that the loop's overhead would show.
#[inline(always)]
fn update_unrolled(vectors: &mut [[f32; 4]], function: impl Fn(F32) -> F32) {
    let (groups, rest) = vectors.as_chunks_mut::<4>();
    for group in groups {
        seq!(I in 0..4 {
            let result = function(load(&group[I]));
            store(&mut group[I], result);
        });
    }
    update(rest, function);
}

/// `out = activation(product + bias + residual)`
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// Laid out as the whole output is.
    pub residual: Option<&'a [f32]>,
    pub activation: Option<Activation>,
}

impl<'a> Epilogue<'a> {
    pub fn adding(residual: &'a [f32]) -> Self {
        Self { residual: Some(residual), activation: None }
    }

    pub fn is_empty(&self) -> bool {
        self.residual.is_none() && self.activation.is_none()
    }

    /// Finishes `values`, which are the output's elements from `start` on, on the calling thread.
    #[inline(never)]
    pub fn finish(&self, start: usize, values: &mut [f32]) {
        if let Some(residual) = self.residual {
            add(values, &residual[start..][..values.len()]);
        }
        if let Some(activation) = self.activation {
            activation.apply_here(values);
        }
    }
}

#[inline(always)]
fn add(values: &mut [f32], terms: &[f32]) {
    let ((groups, rest), (term_groups, term_rest)) = (values.as_chunks_mut::<8>(), terms.as_chunks::<8>());
    for (group, terms) in groups.iter_mut().zip(term_groups) {
        let (low, high) = (load(group) + load(terms), load(&group[4..]) + load(&terms[4..]));
        store(group, low);
        store(&mut group[4..], high);
    }
    for (value, term) in rest.iter_mut().zip(term_rest) {
        *value += term;
    }
}
