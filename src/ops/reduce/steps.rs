//! The implementations of [`ReduceStep`]: how each reduction loads its elements and converts them to the terms that it
//! combines.
#![expect(unsafe_code)]

use super::kernels::{Accumulator, LONGEST_ROW, MOST_ROWS, ReduceBlock, ReduceStep, matches};
use super::monoid::{Max, Monoid, Product, Sum, flipped};
use crate::simd::*;
use crate::tensor::{DType, Element};
use seq_macro::seq;
use std::hint::black_box;
use std::marker::PhantomData;

/// Declares a step that holds `$constants` vectors.
macro_rules! step {
    ($(#[$doc:meta])* $name:ident$(<$T:ident>)?, $constants:literal) => {
        $(#[$doc])*
        pub struct $name$(<$T>)?([U8; $constants] $(, PhantomData<$T>)?);
        impl$(<$T>)? Copy for $name$(<$T>)? {}
        impl$(<$T>)? Clone for $name$(<$T>)? {
            fn clone(&self) -> Self {
                *self
            }
        }
    };
}

/// The two methods that every step has: `reads!(|block| new, |constants, at, center, row| terms)`. The loads in `terms`
/// are sound by the contract of [`ReduceStep::terms`].
macro_rules! reads {
    (|$block:pat_param| $new:expr, |$step:pat_param, $at:ident, $center:pat_param, $row:pat_param| $terms:expr) => {
        #[inline(always)]
        fn new($block: &ReduceBlock) -> Self {
            $new
        }

        #[inline(always)]
        unsafe fn terms(
            self,
            $at: *const Self::Input,
            $center: V<Accumulator<Self>>,
            $row: usize,
        ) -> V<Accumulator<Self>> {
            let $step = self.0;
            $terms
        }
    };
}

/// `some_terms` for a step that adds adjacent elements. It must mask the elements, since a term mixes several.
macro_rules! masks_elements {
    () => {
        #[inline(always)]
        unsafe fn some_terms(
            self,
            at: *const Self::Input,
            _: V<Accumulator<Self>>,
            keep: U8,
            _: U8,
        ) -> V<Accumulator<Self>> {
            self.add_neighbours(unsafe { load_at(at.cast::<u8>()) } & keep)
        }
    };
}

#[inline(always)]
fn constant(bits: u32) -> U8 {
    black_box(splat(bits).to_bytes())
}

step!(
    /// The elements as they are.
    Plain<M>, 0
);

impl<M: Monoid> ReduceStep for Plain<M> {
    type Monoid = M;
    type Input = M::Value;
    const LIGHT: bool = true;
    reads!(|_| Self([], PhantomData), |_, at, _, _| unsafe { load_at(at) });
}

step!(
    /// The elements with the block's bits flipped.
    Flipped<T>, 1
);

impl<T: Lane> ReduceStep for Flipped<T>
where
    Max<T>: Monoid<Value = T>,
{
    type Monoid = Max<T>;
    type Input = T;
    reads!(|block| Self([splat(block.flip).to_bytes()], PhantomData), |[flip], at, _, _| unsafe {
        flipped::<T>(load_at(at), flip)
    });
}

step!(
    /// Integers at twice their width.
    Widened<T>, 0
);

impl<T: Widen> ReduceStep for Widened<T>
where
    Sum<T::Wide>: Monoid<Value = T::Wide>,
{
    type Monoid = Sum<T::Wide>;
    type Input = T;
    const LIGHT: bool = true;
    reads!(|_| Self([], PhantomData), |_, at, _, _| unsafe { T::load_widened(at) });
}

step!(
    /// The factors of a float32 product, as float64. In float32, rounding errors of factors near 1 nearly all have the
    /// same sign, and add up.
    ProductTerms, 0
);

impl ReduceStep for ProductTerms {
    type Monoid = Product<f64>;
    type Input = f32;
    const LIGHT: bool = true;
    reads!(|_| Self([]), |_, at, _, _| unsafe { splat(at.cast::<u64>().read_unaligned()).bitcast::<F32>().widen().0 });
}

step!(
    /// [`Widened`] 32-bit integers along a row, which are widened only once in a chain.
    Int32Terms<T>, 0
);

/// The fewest elements for which [`sum_while_small`] makes up for its checks.
const LONG_ROW: usize = 1024;

/// Sums groups of sixteen from `at` for as long as 32 bits hold the sums, and says where it stopped.
///
/// The sums start at 2^30. Then any overflow leaves a sum negative, which is easy to test.
#[inline(always)]
unsafe fn sum_while_small(mut at: *const i32, end: *const i32) -> (I64, *const i32) {
    let start: I32 = constant(1 << 30).bitcast();
    seq!(I in 0..4 { let (mut sum~I, mut seen~I) = (start, start); });
    // Work on a stretch that overflows is wasted, so the first is short: large values then fail at once.
    let mut stretch = 16;
    while at != end {
        let (mut next, stop) = (at, at.wrapping_add(unsafe { end.offset_from_unsigned(at) }.min(stretch)));
        seq!(I in 0..4 { let mut tried~I = sum~I; });
        while next != stop {
            seq!(I in 0..4 {
                tried~I += unsafe { load_at(next.add(4 * I)) };
                seen~I |= tried~I;
            });
            next = next.wrapping_add(16);
        }
        if (seen0 | seen1 | seen2 | seen3).simd_lt(0).any_true() {
            break;
        }
        (sum0, sum1, sum2, sum3, at, stretch) = (tried0, tried1, tried2, tried3, stop, 4096);
    }
    let (first, second) = ((sum0 + sum1 - start - start).widen(), (sum2 + sum3 - start - start).widen());
    (first.0 + first.1 + second.0 + second.1, at)
}

impl<T: Widen<Wide = i64> + IntLane + Element> ReduceStep for Int32Terms<T> {
    type Monoid = Sum<i64>;
    type Input = T;
    const GROUP: usize = 16;
    const CHAIN: usize = LONGEST_ROW / Self::GROUP;
    reads!(|_| Self([], PhantomData), |_, at, _, _| unsafe { T::load_widened(at) });

    /// Keeps a wrapping 32-bit sum and a sum of the upper 16 bits. The latter cannot overflow, and restores what the
    /// former lost.
    #[inline(always)]
    unsafe fn chain(self, mut at: *const T, end: *const T, _: I64, zeros: I64) -> I64 {
        let mut small = zeros;
        if T::DTYPE == DType::I32 && end.addr() - at.addr() >= 4 * LONG_ROW {
            let (sums, stop) = unsafe { sum_while_small(at.cast(), end.cast()) };
            (small, at) = (sums, stop.cast());
            if at == end {
                return small;
            }
        }
        seq!(I in 0..4 { let (mut wrapped~I, mut tops~I): (V<T>, V<T>) = (zeros.bitcast(), zeros.bitcast()); });
        while at != end {
            seq!(I in 0..4 {
                let x = unsafe { load_at(at.add(4 * I)) };
                (wrapped~I, tops~I) = (wrapped~I + x, tops~I + (x >> 16));
            });
            at = at.wrapping_add(Self::GROUP);
        }
        let tops: I32 = (tops0 + tops1 + tops2 + tops3).bitcast();
        let bottoms = (wrapped0 + wrapped1 + wrapped2 + wrapped3).bitcast::<I32>() - (tops << 16);
        let (tops, bottoms) = (tops.widen(), bottoms.widen());
        ((tops.0 + tops.1) << 16) + bottoms.0 + bottoms.1 + small
    }
}

step!(
    /// Halves, with the block's bits flipped, as integers in the same order. NaN is the largest.
    HalfKeys<T>, 2
);

/// How many bit patterns of one sign are NaN in a half dtype.
pub const fn nan_count(dtype: DType) -> i16 {
    if matches!(dtype, DType::F16) { 0x3ff } else { 0x7f }
}

/// Reverses the order of the negative values, and is its own inverse.
#[inline(always)]
pub fn signed_order(bits: I16) -> I16 {
    bits ^ ((bits >> 15).bitcast::<U16>() >> 1).bitcast::<I16>()
}

impl<T: Element> ReduceStep for HalfKeys<T> {
    type Monoid = Max<i16>;
    type Input = i16;
    // The subtraction wraps the negative NaNs round to the top.
    reads!(
        |block| Self([splat(block.flip).to_bytes(), black_box(splat(nan_count(T::DTYPE))).to_bytes()], PhantomData),
        |[flip, nans], at, _, _| unsafe { signed_order(flipped::<i16>(load_at(at), flip)) - nans.bitcast::<I16>() }
    );
}

step!(
    /// Sums of four neighbouring bytes.
    ByteQuads<T>, 1
);

impl<T: Element> ByteQuads<T> {
    #[inline(always)]
    fn add_neighbours(self, bytes: U8) -> I32 {
        let [ones] = self.0;
        let pairs: I16 = if T::DTYPE == i8::DTYPE {
            bytes.bitcast::<I8>().pairwise_widening_add()
        } else {
            bytes.pairwise_widening_add().bitcast()
        };
        pairs.pairwise_dot_product(ones.bitcast::<I16>())
    }
}

impl<T: Element> ReduceStep for ByteQuads<T> {
    type Monoid = Sum<i32>;
    type Input = u8;
    const ELEMENTS: usize = 16;
    const LIGHT: bool = true;
    reads!(|_| Self([constant(0x0001_0001)], PhantomData), |constants, at, _, _| unsafe {
        Self(constants, PhantomData).add_neighbours(load_at(at))
    });
    masks_elements!();
}

step!(
    /// bfloat16 as float32.
    FromBf16, 0
);

impl ReduceStep for FromBf16 {
    type Monoid = Sum<f32>;
    type Input = u16;
    reads!(|_| Self([]), |_, at, _, _| unsafe { (u16::load_widened(at) << 16).bitcast() });
}

step!(
    /// Sums of two neighbours of [`FromBf16`].
    Bf16Pairs, 1
);

impl Bf16Pairs {
    #[inline(always)]
    fn add_neighbours(self, halves: U8) -> F32 {
        (halves.bitcast::<U32>() << 16).bitcast::<F32>() + (halves & self.0[0]).bitcast::<F32>()
    }
}

impl ReduceStep for Bf16Pairs {
    type Monoid = Sum<f32>;
    type Input = u16;
    const ELEMENTS: usize = 8;
    reads!(|_| Self([constant(0xffff_0000)]), |constants, at, _, _| unsafe {
        Self(constants).add_neighbours(load_at(at.cast::<u8>()))
    });
    masks_elements!();
}

/// [`FromF16`] and [`F16Pairs`] give values that are too small by this factor, because they skip correcting the
/// exponent's bias.
pub const HALF_SCALE: f64 = (1u128 << 112) as f64;
/// The bits of a float16 that was sign-extended and moved to its place in a float32.
const HALF_BITS: u32 = 0x8fff_e000;

step!(
    /// float16 over [`HALF_SCALE`]. Infinities become NaN.
    FromF16, 2
);

impl ReduceStep for FromF16 {
    type Monoid = Sum<f32>;
    type Input = i16;
    reads!(|_| Self([constant(HALF_BITS), constant(0x0f80_0000)]), |[bits, exponent], at, _, _| unsafe {
        let (x, exponent) = (i16::load_widened(at) << 13, exponent.bitcast::<I32>());
        ((x & bits.bitcast::<I32>()) | (x & exponent).simd_eq(exponent).to_vector()).bitcast()
    });
}

step!(
    /// Sums of two neighbours of [`FromF16`].
    F16Pairs, 3
);

impl F16Pairs {
    /// Adds adjacent halves, reading infinities and NaN as large finite numbers.
    #[inline(always)]
    fn add_finite(self, x: I16) -> F32 {
        let [bits, _, shift] = self.0;
        let float = |moved: I32| (moved.to_bytes() & bits).bitcast::<F32>();
        float(x.pairwise_dot_product(shift.bitcast::<I16>())) + float(x.bitcast::<I32>() >> 3)
    }

    /// Makes NaN of the sums whose `exponents` are all ones.
    #[inline(always)]
    fn propagate_nans(self, sums: F32, exponents: I16) -> F32 {
        let exponent = self.0[1].bitcast::<I16>();
        // Each infinity or NaN adds -0x7c00, which as a float32 is a NaN.
        let odd = exponents.simd_eq(exponent).to_vector();
        (sums.bitcast::<I32>() | odd.pairwise_dot_product(exponent)).bitcast()
    }

    #[inline(always)]
    fn add_neighbours(self, halves: U8) -> F32 {
        self.propagate_nans(self.add_finite(halves.bitcast()), (halves & self.0[1]).bitcast())
    }
}

impl ReduceStep for F16Pairs {
    type Monoid = Sum<f32>;
    type Input = u16;
    const ELEMENTS: usize = 8;
    reads!(|_| Self([constant(HALF_BITS), constant(0x7c00_7c00), constant(1 << 13)]), |constants, at, _, _| unsafe {
        Self(constants).add_neighbours(load_at(at.cast::<u8>()))
    });
    masks_elements!();

    /// Only the largest exponent of a chain is looked at.
    #[inline(always)]
    unsafe fn chain(self, mut at: *const u16, end: *const u16, _: F32, zeros: F32) -> F32 {
        let (mut sums, mut largest) = ([zeros, zeros], [zeros.bitcast::<I16>(), zeros.bitcast()]);
        while at != end {
            seq!(I in 0..4 {
                let x = unsafe { load_at(at.add(8 * I).cast::<i16>()) };
                sums[I % 2] += self.add_finite(x);
                largest[I % 2] = largest[I % 2].max(x & self.0[1].bitcast::<I16>());
            });
            at = at.wrapping_add(Self::GROUP);
        }
        self.propagate_nans(sums[0] + sums[1], largest[0].max(largest[1]))
    }
}

step!(
    /// The squared distance from the center.
    Squared<T>, 0
);

impl<T: Lane> ReduceStep for Squared<T>
where
    Sum<T>: Monoid<Value = T>,
{
    type Monoid = Sum<T>;
    type Input = T;
    const CENTERED: bool = true;
    reads!(|_| Self([], PhantomData), |_, at, center, _| unsafe {
        let distance = load_at(at) - center;
        distance * distance
    });
}

step!(
    /// For an element that [`matches`] the center, `MOST_ROWS - row` in its low byte, so that the earliest match is the
    /// largest. All else is 0.
    Found<T>, 0
);

impl<T: Lane> ReduceStep for Found<T> {
    type Monoid = Max<i8>;
    type Input = T;
    const ELEMENTS: usize = T::LANES;
    const CENTERED: bool = true;
    reads!(|_| Self([], PhantomData), |_, at, center, row| unsafe {
        let low_bytes = u64::MAX / (u64::MAX >> (64 - 8 * size_of::<T>()));
        let rank = splat((MOST_ROWS - row) as u64 * low_bytes).to_bytes();
        let hits = matches::<T>(load_at(at), center.bitcast());
        (hits.to_vector().to_bytes() & rank).bitcast()
    });
}
