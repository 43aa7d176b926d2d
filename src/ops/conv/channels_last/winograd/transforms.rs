//! The three transforms of Winograd's method, each along one direction and on four channels at once.
//!
//! The method multiplies polynomials by evaluating them at some points and interpolating the products. A *scheme* is a
//! choice of points: 0, infinity and some pairs `±a`, in that order. With `n` points it turns `n` inputs and `r` taps
//! into `n + 1 - r` outputs. The filter transform runs most often, so the interpolation's denominators are applied in
//! the output transform.
#![expect(unsafe_code)]

use crate::simd::*;
use seq_macro::seq;

const MAX_POINTS: usize = 10;
const MAX_PAIRS: usize = 4;
/// Only the first and last output of a line are checked. If they are below this, none between them has overflowed.
const FAR_FROM_OVERFLOW: f32 = 1e30;

/// Lines of vectors. Strides count values.
#[derive(Clone, Copy)]
pub struct VectorLines {
    pub start: *mut f32,
    /// From one element of a line to the next.
    pub along: usize,
    /// From one repeat of a pass to the next.
    pub across: usize,
}

impl VectorLines {
    /// The columns of a square whose rows these are.
    pub fn transposed(self) -> Self {
        Self { along: self.across, across: self.along, ..self }
    }
}

/// One transform of `len` neighbouring channels, which are whole vectors, `repeats` times over.
pub struct TransformPass {
    pub from: VectorLines,
    pub to: VectorLines,
    pub len: usize,
    pub repeats: usize,
}

/// What an output pass keeps of each line.
#[derive(Clone, Copy)]
pub struct OutputTile {
    /// The outputs that the scheme gives, and how many of them are written.
    pub tile: usize,
    pub count: usize,
    pub bias: *const f32,
}

#[derive(Clone, Copy)]
pub struct WinogradScheme {
    pub points: usize,
    /// The product of `x² - a²` over all pairs `±a`, in powers of `x²`; then for each pair, that over the others.
    all_roots: [f32; MAX_PAIRS],
    other_roots: [[f32; MAX_PAIRS]; MAX_PAIRS],
    /// `[power, pair]`: powers of each positive point, and the same over its Lagrange denominator.
    powers: [[f32; MAX_PAIRS]; MAX_POINTS],
    scaled_powers: [[f32; MAX_PAIRS]; MAX_POINTS],
    zero_scale: f32,
    pub input: unsafe fn(&Self, &TransformPass),
    /// Its last two arguments are how many taps there are, and how many the scheme expects. Missing taps count as zero.
    pub filters: unsafe fn(&Self, &TransformPass, usize, usize),
    /// Says whether what it wrote is finite.
    pub output: unsafe fn(&Self, &TransformPass, &OutputTile) -> bool,
}

/// The smallest scheme. Its transforms only add and subtract, and no output takes in rounding errors from outside its
/// own window.
pub static FOUR_POINTS: WinogradScheme = WinogradScheme::new([1.0]);
/// These points give smaller rounding errors than the usual whole numbers and their reciprocals.
pub static SIX_POINTS: WinogradScheme = WinogradScheme::new([0.625, 1.5]);
pub static TEN_POINTS: WinogradScheme = WinogradScheme::new([0.4375, 0.8125, 1.25, 2.25]);

/// The product of `x² - a²` over `points` but for number `skipped`, in powers of `x²`. The leading 1 is implied.
const fn polynomial(points: &[f64], skipped: usize) -> [f32; MAX_PAIRS] {
    let (mut terms, mut number) = ([1.0, 0.0, 0.0, 0.0, 0.0], 0);
    while number < points.len() {
        if number != skipped {
            let (root, [a, b, c, d, e]) = (points[number] * points[number], terms);
            terms = [-root * a, a - root * b, b - root * c, c - root * d, d - root * e];
        }
        number += 1;
    }
    [terms[0] as f32, terms[1] as f32, terms[2] as f32, terms[3] as f32]
}

/// The product of the distances from point `number` to all other finite points.
const fn denominator(points: &[f64], number: usize) -> f64 {
    let square = points[number] * points[number];
    let (mut product, mut other) = (2.0 * square, 0);
    while other < points.len() {
        if other != number {
            product *= square - points[other] * points[other];
        }
        other += 1;
    }
    product
}

impl WinogradScheme {
    const fn new<const PAIRS: usize>(points: [f64; PAIRS]) -> Self {
        let all_roots = polynomial(&points, PAIRS);
        let mut scheme = Self {
            points: 2 * PAIRS + 2,
            all_roots,
            other_roots: [[0.0; MAX_PAIRS]; MAX_PAIRS],
            powers: [[0.0; MAX_PAIRS]; MAX_POINTS],
            scaled_powers: [[0.0; MAX_PAIRS]; MAX_POINTS],
            zero_scale: 1.0 / all_roots[0],
            input: input::<PAIRS>,
            filters: filters::<PAIRS>,
            output: output::<PAIRS>,
        };
        let mut pair = 0;
        while pair < PAIRS {
            scheme.other_roots[pair] = polynomial(&points, pair);
            let (mut exponent, mut power) = (0, 1.0);
            while exponent < MAX_POINTS {
                scheme.powers[exponent][pair] = power as f32;
                scheme.scaled_powers[exponent][pair] = (power / denominator(&points, pair)) as f32;
                (exponent, power) = (exponent + 1, power * points[pair]);
            }
            pair += 1;
        }
        scheme
    }

    /// Transforms 3 x 3 filters to rows `2 * pair` and `2 * pair + 1` of the points, with four or six to a row.
    pub unsafe fn square_filters(&self, pass: &TransformPass, pair: usize) {
        unsafe {
            if self.points == 4 { square_filters::<1>(self, pass, pair) } else { square_filters::<2>(self, pass, pair) }
        }
    }
}

/// Runs `$body` with `$I` from 0 to below the constant `$limit`, which is at most 10.
macro_rules! unrolled {
    ($I:ident < $limit:expr => $body:block) => {
        seq!(N in 0..10 { if const { $limit > N } { let $I: usize = N; $body } })
    };
}

impl TransformPass {
    /// Calls `visit` with where each line starts, and its first channel.
    #[inline(always)]
    fn each_line(&self, mut visit: impl FnMut(*const f32, *mut f32, usize)) {
        let Self { mut from, mut to, len, repeats } = *self;
        for _ in 0..repeats {
            let mut channel = 0;
            while channel < len {
                visit(from.start.wrapping_add(channel), to.start.wrapping_add(channel), channel);
                channel += 4;
            }
            (from.start, to.start) = (from.start.wrapping_add(from.across), to.start.wrapping_add(to.across));
        }
    }
}

/// `values[first + 2 * degree]`, plus every second value before it times its factor.
#[inline(always)]
fn combine(values: &[F32; MAX_POINTS], first: usize, degree: usize, factors: &[f32; MAX_PAIRS]) -> F32 {
    let mut sum = values[first + 2 * degree];
    seq!(I in 0..4 {
        if degree > I {
            sum = values[first + 2 * I].mul_add(splat(factors[I]), sum);
        }
    });
    sum
}

#[inline(always)]
unsafe fn read_line<const PAIRS: usize>(start: *const f32, along: usize) -> [F32; MAX_POINTS] {
    let mut line = seq!(_ in 0..10 { [#(splat(0f32),)*] });
    unrolled!(at < 2 * PAIRS + 2 => { line[at] = unsafe { load_at(start.add(at * along)) }; });
    line
}

#[inline(never)]
#[allow(unconditional_panic, reason = "the pairs past the last are in branches that are never taken")]
unsafe fn input<const PAIRS: usize>(scheme: &WinogradScheme, pass: &TransformPass) {
    // A local copy of a small scheme stays in registers.
    let scheme = if PAIRS <= 2 { &{ *scheme } } else { scheme };
    let (from_along, to_along) = (pass.from.along, pass.to.along);
    pass.each_line(
        #[inline(always)]
        |from, to, _| unsafe {
            let line = read_line::<PAIRS>(from, from_along);
            store_at(to, combine(&line, 0, PAIRS, &scheme.all_roots));
            store_at(to.add(to_along), combine(&line, 1, PAIRS, &scheme.all_roots));
            unrolled!(pair < PAIRS => {
                let even = combine(&line, 2, PAIRS - 1, &scheme.other_roots[pair]);
                let odd = combine(&line, 1, PAIRS - 1, &scheme.other_roots[pair]) * scheme.powers[1][pair];
                store_at(to.add((2 * pair + 2) * to_along), even + odd);
                store_at(to.add((2 * pair + 3) * to_along), even - odd);
            });
        },
    );
}

#[inline(never)]
#[allow(unconditional_panic, reason = "the pairs past the last are in branches that are never taken")]
unsafe fn filters<const PAIRS: usize>(scheme: &WinogradScheme, pass: &TransformPass, given: usize, taps: usize) {
    let (from_along, to_along, zero) = (pass.from.along, pass.to.along, splat(0f32));
    pass.each_line(
        #[inline(always)]
        |from, to, _| unsafe {
            let first = load_at(from);
            let (mut sums, mut last) = ([[first, first, first, first], [zero, zero, zero, zero]], first);
            seq!(TAP in 1..8 {
                if const { 2 * PAIRS >= TAP } && given > TAP {
                    last = load_at(from.add(TAP * from_along));
                    unrolled!(pair < PAIRS => {
                        sums[TAP % 2][pair] = last.mul_add(splat(scheme.powers[TAP][pair]), sums[TAP % 2][pair]);
                    });
                }
            });
            store_at(to, first);
            store_at(to.add(to_along), if given == taps { last } else { zero });
            unrolled!(pair < PAIRS => {
                store_at(to.add((2 * pair + 2) * to_along), sums[0][pair] + sums[1][pair]);
                store_at(to.add((2 * pair + 3) * to_along), sums[0][pair] - sums[1][pair]);
            });
        },
    );
}

/// Three taps at a pair of opposite points, given the positive one and its square.
#[inline(always)]
fn evaluate([constant, linear, square]: [F32; 3], [point, point_squared]: [F32; 2]) -> [F32; 2] {
    let (even, odd) = (square.mul_add(point_squared, constant), linear * point);
    [even + odd, even - odd]
}

#[inline(never)]
unsafe fn square_filters<const PAIRS: usize>(scheme: &WinogradScheme, pass: &TransformPass, pair: usize) {
    let (from_along, to_along) = (pass.from.along, pass.to.along);
    let powers = |pair: usize| [splat(scheme.powers[1][pair]), splat(scheme.powers[2][pair])];
    let (down, across) = (powers(pair.saturating_sub(1) % MAX_PAIRS), [powers(0), powers(1)]);
    pass.each_line(
        #[inline(always)]
        |from, to, _| unsafe {
            let tap = |number: usize| load_at(from.add(number * from_along));
            let columns = match pair {
                0 => seq!(X in 0..3 { [#([tap(X), tap(X + 6)],)*] }),
                _ => seq!(X in 0..3 { [#(evaluate([tap(X), tap(X + 3), tap(X + 6)], down),)*] }),
            };
            seq!(Y in 0..2 {
                let row = [columns[0][Y], columns[1][Y], columns[2][Y]];
                let values = [[row[0], row[2]], evaluate(row, across[0]), evaluate(row, across[1])];
                seq!(X in 0..6 {
                    if const { 2 * PAIRS + 2 > X } {
                        store_at(to.add((Y * (2 * PAIRS + 2) + X) * to_along), values.as_flattened()[X]);
                    }
                });
            });
        },
    );
}

#[inline(never)]
unsafe fn output<const PAIRS: usize>(scheme: &WinogradScheme, pass: &TransformPass, outputs: &OutputTile) -> bool {
    unsafe {
        if PAIRS <= 2 && outputs.count == 2 * PAIRS {
            // Known sizes leave no branches, and a copy of the scheme stays in registers.
            interpolate::<PAIRS>(&{ *scheme }, pass, &OutputTile { tile: 2 * PAIRS, count: 2 * PAIRS, ..*outputs })
        } else {
            interpolate::<PAIRS>(scheme, pass, outputs)
        }
    }
}

#[inline(always)]
#[allow(unconditional_panic, reason = "the pairs past the last are in branches that are never taken")]
unsafe fn interpolate<const PAIRS: usize>(scheme: &WinogradScheme, pass: &TransformPass, outputs: &OutputTile) -> bool {
    let (from_along, to_along, OutputTile { tile, count, bias }) = (pass.from.along, pass.to.along, *outputs);
    let zero = splat(0f32);
    let mut largest = splat(0u32);
    pass.each_line(
        #[inline(always)]
        |from, to, channel| unsafe {
            let point = |number: usize| load_at(from.add(number * from_along));
            let mut halves = [[zero, zero, zero, zero], [zero, zero, zero, zero]];
            unrolled!(pair < PAIRS => {
                let (positive, negative) = (point(2 * pair + 2), point(2 * pair + 3));
                (halves[0][pair], halves[1][pair]) = (positive + negative, positive - negative);
            });
            let bias = load_at(bias.add(channel));
            unrolled!(at < 2 * PAIRS => {
                if at < count {
                    let mut sum = if at == 0 { point(0).mul_add(splat(scheme.zero_scale), bias) } else { bias };
                    if at + 1 == tile {
                        sum += point(1);
                    }
                    seq!(PAIR in 0..4 {
                        if const { PAIRS > PAIR } {
                            sum = halves[at % 2][PAIR].mul_add(splat(scheme.scaled_powers[at][PAIR]), sum);
                        }
                    });
                    store_at(to.add(at * to_along), sum);
                    // The first and last output together depend on every point, so checking them is enough. Doubling
                    // the bits drops the sign, and what is left sorts by magnitude, with NaN last.
                    if at == 0 || at + 1 == tile {
                        largest = largest.max(sum.bitcast::<U32>() + sum.bitcast::<U32>());
                    }
                }
            });
        },
    );
    largest.simd_lt(splat(FAR_FROM_OVERFLOW.to_bits() << 1)).all_true()
}
