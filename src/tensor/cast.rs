//! Converts runs of elements between dtypes. A conversion is a short chain of vector steps, so that no code is needed
//! for each pair of dtypes.
#![expect(unsafe_code)]

use super::copy::copy_run;
use super::{BLOCK, DType, Scratch};
use crate::simd::{halves::*, *};
use num_traits::AsPrimitive;
use seq_macro::seq;

/// Converts a multiple of [`GROUP`] elements. The dtype is the chain's last, to which floats saturate.
type CastStep = fn(&[u8], &mut [u8], DType);

/// Elements in the smallest run that fills whole vectors at every width.
pub const GROUP: usize = 16;

/// Fills `target` from the start of `source`. Integers wrap; floats truncate and saturate, NaN giving 0.
pub fn convert(from: DType, source: &[u8], to: DType, target: &mut [u8]) {
    let count = target.len() >> to.width().trailing_zeros();
    let source = &source[..count * from.width()];
    if next_step(from, to).is_none() {
        return target.copy_from_slice(source);
    }
    if count < GROUP {
        let (mut input, mut output) = ([0u64; GROUP], [0u64; GROUP]);
        // SAFETY: under one group of any dtype fits the arrays.
        unsafe { copy_run(source.as_ptr(), input.as_mut_ptr().cast(), source.len()) };
        convert_groups(from, bytemuck::bytes_of(&input), to, bytemuck::bytes_of_mut(&mut output), GROUP);
        return unsafe { copy_run(output.as_ptr().cast(), target.as_mut_ptr(), target.len()) };
    }
    for (start, len) in whole_groups(count, BLOCK) {
        convert_groups(from, &source[start * from.width()..], to, &mut target[start * to.width()..], len);
    }
}

/// [`convert`] from float32, which stops and gives `false` if a value would not convert back to the same bits.
#[inline(never)]
pub fn convert_exactly(floats: &[u8], to: DType, target: &mut [u8]) -> bool {
    let mut scratch = Scratch::uninit();
    for (floats, target) in floats.chunks(4 * BLOCK).zip(target.chunks_mut(to.width() * BLOCK)) {
        let restored = scratch.take(floats.len());
        convert(DType::F32, floats, to, target);
        convert(to, target, DType::F32, restored);
        // Comparing the slices themselves would go byte by byte.
        let ((vectors, rest), (others, other_rest)) = (floats.as_chunks::<16>(), restored.as_chunks::<16>());
        let changed = vectors.iter().zip(others).fold(splat(0u8), |changed, (a, b)| changed | (load(a) ^ load(b)));
        if !changed.simd_eq(splat(0u8)).all_true() || rest != other_rest {
            return false;
        }
    }
    true
}

/// Cuts `count` elements, at least a [`GROUP`], into runs of whole groups as `(start, length)`, none longer than
/// `longest`. The last run may overlap the one before it.
#[inline(always)]
pub(super) fn whole_groups(count: usize, longest: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut done = 0;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            if done == count {
                return None;
            }
            let start = if done + GROUP > count { count - GROUP } else { done };
            let whole = (count - start) / GROUP * GROUP;
            done = start + if whole < longest { whole } else { longest };
            Some((start, done - start))
        },
    )
}

fn convert_groups(from: DType, source: &[u8], to: DType, target: &mut [u8], count: usize) {
    let Some((step, reached)) = next_step(from, to) else {
        return;
    };
    let source = &source[..count * from.width()];
    if next_step(reached, to).is_none() {
        return step(source, &mut target[..count * to.width()], to);
    }
    let mut scratch = Scratch::uninit();
    let between = scratch.take(count * reached.width());
    step(source, between, to);
    convert_groups(reached, between, to, target, count);
}

/// The first step from `from` towards `to` and the dtype it reaches; none if the bytes already are the answer.
fn next_step(from: DType, to: DType) -> Option<(CastStep, DType)> {
    use DType as D;
    let signed = from.is_signed_int();
    Some(match (from, to) {
        _ if from == to => return None,
        (D::F16 | D::BF16, D::Bool) => (|s, t, _| nonzero::<u16>(s, t, 0x7fff), to),
        (_, D::Bool) => match from.width() {
            1 => (|s, t, _| nonzero::<u8>(s, t, !0), to),
            2 => (|s, t, _| nonzero::<u16>(s, t, !0), to),
            4 if from.is_float() => (|s, t, _| nonzero::<u32>(s, t, !0 >> 1), to),
            4 => (|s, t, _| nonzero::<u32>(s, t, !0), to),
            _ if from.is_float() => (|s, t, _| nonzero::<u64>(s, t, !0 >> 1), to),
            _ => (|s, t, _| nonzero::<u64>(s, t, !0), to),
        },
        (D::F16, _) => (|s, t, _| widening(s, t, widen_f16), D::F32),
        (D::BF16, _) => (|s, t, _| widening(s, t, widen_bf16), D::F32),
        (D::F32, D::F16) => (|s, t, _| narrowing(s, t, narrow_f16), to),
        (D::F32, D::BF16) => (|s, t, _| narrowing(s, t, narrow_bf16), to),
        (D::F32, D::I32) => (|s, t, _| lanewise(s, t, F32::to_int_precise::<I32>), to),
        (D::F32, D::U32) => (|s, t, _| lanewise(s, t, F32::to_int_precise::<U32>), to),
        (D::F32, D::U8 | D::I8 | D::U16 | D::I16) => (f32_to_small_int, D::I32),
        (D::F32, _) => (|s, t, _| widening(s, t, F32::widen), D::F64),
        (D::F64, D::F16 | D::BF16 | D::F32) => (|s, t, _| narrowing(s, t, F64::narrow), D::F32),
        (D::F64, D::I64) => (f64_to_int64::<i64>, to),
        (D::F64, D::U64) => (f64_to_int64::<u64>, to),
        (D::F64, _) => (f64_to_int32, D::I32),
        (D::Bool | D::U8, D::F16 | D::BF16 | D::F32) => {
            (|s, t, _| bytes_to_f32(s, t, |x: U8| cast_pair(x.widen())), D::F32)
        }
        (D::I8, D::F16 | D::BF16 | D::F32) => (|s, t, _| bytes_to_f32(s, t, I8::widen), D::F32),
        (D::I32, D::F64) => (|s, t, _| int32_to_f64(s, t, true), to),
        (D::U32, D::F64) => (|s, t, _| int32_to_f64(s, t, false), to),
        (D::I64, D::F64) => (one_by_one::<i64, f64>, to),
        (D::U64, D::F64) => (one_by_one::<u64, f64>, to),
        (D::I32, _) if to.is_float() => (|s, t, _| lanewise(s, t, I32::to_float::<F32>), D::F32),
        (D::U32, _) if to.is_float() => (|s, t, _| lanewise(s, t, U32::to_float::<F32>), D::F32),
        (D::I64, _) if to.is_float() => (one_by_one::<i64, f32>, D::F32),
        (D::U64, _) if to.is_float() => (one_by_one::<u64, f32>, D::F32),
        // Once widened, an unsigned value is also a valid signed one.
        _ if to.is_float() || to.width() > from.width() => (
            match (from.width(), signed) {
                (1, true) => |s, t, _| widening(s, t, I8::widen),
                (1, false) => |s, t, _| widening(s, t, U8::widen),
                (2, true) => |s, t, _| widening(s, t, I16::widen),
                (2, false) => |s, t, _| widening(s, t, U16::widen),
                (_, true) => |s, t, _| widening(s, t, I32::widen),
                (_, false) => |s, t, _| widening(s, t, U32::widen),
            },
            D::int(from.width() * 2, true),
        ),
        _ if to.width() == from.width() => return None,
        _ => (
            match from.width() {
                2 => |s, t, _| narrowing(s, t, U16::narrow),
                4 => |s, t, _| narrowing(s, t, U32::narrow),
                _ => |s, t, _| narrowing(s, t, |a: U32, b: U32| a.unzip_low(b)),
            },
            D::int(from.width() / 2, true),
        ),
    })
}

trait Vector: SimdBase<Token, ByteVector = U8> {}
impl<T: SimdBase<Token, ByteVector = U8>> Vector for T {}

/// Turns every `READ` vectors of `source` into `WRITTEN` vectors of `target`.
#[inline(always)]
fn strips<const READ: usize, const WRITTEN: usize>(
    source: &[u8],
    target: &mut [u8],
    each: impl Fn(U8, U8) -> [U8; WRITTEN],
) {
    let (mut source_at, mut target_at) = (source.as_ptr(), target.as_mut_ptr());
    let steps = (source.len() / (16 * READ)).min(target.len() / (16 * WRITTEN));
    let end = source_at.wrapping_add(16 * READ * steps);
    while source_at != end {
        // SAFETY: the count keeps both pointers within their slices.
        unsafe {
            let results = each(load_at(source_at), load_at(source_at.add(16 * (READ - 1))));
            seq!(I in 0..4 {
                if const { WRITTEN > I } {
                    store_at(target_at.add(size_of::<[U8; I]>()), results[I]);
                }
            });
            (source_at, target_at) = (source_at.add(16 * READ), target_at.add(16 * WRITTEN));
        }
    }
}

#[inline(always)]
fn lanewise<A: Vector, B: Vector>(source: &[u8], target: &mut [u8], f: impl Fn(A) -> B) {
    strips::<1, 1>(source, target, |x, _| [f(x.bitcast()).to_bytes()]);
}

#[inline(always)]
fn widening<A: Vector, B: Vector>(source: &[u8], target: &mut [u8], f: impl Fn(A) -> (B, B)) {
    strips::<1, 2>(source, target, |x, _| cast_pair(f(x.bitcast())).into());
}

#[inline(always)]
fn narrowing<A: Vector, B: Vector>(source: &[u8], target: &mut [u8], f: impl Fn(A, A) -> B) {
    strips::<2, 1>(source, target, |low, high| [f(low.bitcast(), high.bitcast()).to_bytes()]);
}

#[inline(always)]
fn cast_pair<A: Vector, B: Vector>((low, high): (A, A)) -> (B, B) {
    (low.bitcast(), high.bitcast())
}

#[inline(always)]
fn bytes_to_f32<A: Vector>(source: &[u8], target: &mut [u8], widen: impl Fn(A) -> (I16, I16)) {
    let float = |x: I32| x.to_float::<F32>().to_bytes();
    strips::<1, 4>(source, target, |bytes, _| {
        let (low, high) = widen(bytes.bitcast());
        let ((a, b), (c, d)) = (low.widen(), high.widen());
        [float(a), float(b), float(c), float(d)]
    });
}

/// Converts to bool. Only the bits in `significant` count: for floats it lacks the sign, so that -0 is false.
#[inline(never)]
fn nonzero<T: IntLane>(source: &[u8], target: &mut [u8], significant: T) {
    let (significant, one) = (splat(significant), std::hint::black_box(splat(1u8)));
    for (group, bools) in source.chunks_exact(GROUP * size_of::<T>()).zip(target.chunks_exact_mut(GROUP)) {
        let zeros = pack_masks::<T>(
            #[inline(always)]
            |part| (load(&group[16 * part..]).bitcast::<V<T>>() & significant).simd_eq(splat(T::zero())),
        );
        store(bools, zeros + one);
    }
}

fn f32_to_small_int(source: &[u8], target: &mut [u8], to: DType) {
    let (least, most) = to.int_range();
    let (least, most) = (splat(least as f32), splat(most as f32));
    lanewise(source, target, |x: F32| x.pmax(least).pmin(most).to_int_precise::<I32>());
}

const INTEGER_SHIFTER: f64 = math::shifter::<f64>();

fn f64_to_int32(source: &[u8], target: &mut [u8], to: DType) {
    let (least, most) = to.int_range();
    let (least, most) = (splat(least as f64), splat(most as f64));
    let whole = |x: F64| -> U32 {
        x.simd_eq(x).select(x.pmax(least).pmin(most).trunc() + INTEGER_SHIFTER, splat(0.0)).bitcast()
    };
    narrowing(source, target, |low, high| whole(low).unzip_low(whole(high)));
}

fn f64_to_int64<T: Lane>(source: &[u8], target: &mut [u8], to: DType)
where
    f64: AsPrimitive<T>,
{
    let (least, most) = (splat(if to == DType::U64 { 0.0 } else { -1e15f64 }), constant!(f64, 1e15));
    let (shifter, all_small) = (constant!(f64, INTEGER_SHIFTER), std::cell::Cell::new(most.simd_eq(most)));
    lanewise(source, target, |x: F64| {
        all_small.set(all_small.get() & x.simd_ge(least) & x.simd_lt(most));
        (x.trunc() + shifter).to_bits() - shifter.to_bits()
    });
    if all_small.get().any_false() {
        one_by_one::<f64, T>(source, target, to);
    }
}

#[inline(never)]
fn int32_to_f64(source: &[u8], target: &mut [u8], signed: bool) {
    widening(source, target, words_as_floats(signed));
}

/// Wasm has no vector conversion to or from 64-bit integers.
fn one_by_one<A: Lane + AsPrimitive<B>, B: Lane>(source: &[u8], target: &mut [u8], _: DType) {
    for (value, result) in source.chunks_exact(size_of::<A>()).zip(target.chunks_exact_mut(size_of::<B>())) {
        result.copy_from_slice(bytemuck::bytes_of(&bytemuck::pod_read_unaligned::<A>(value).as_()));
    }
}
