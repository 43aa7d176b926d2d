//! What an element-wise kernel is handed, and the vector loops that it runs over that.

use super::cast::GROUP;
use crate::simd::*;

pub(super) const MAX_INPUTS: usize = 3;

/// Runs of equal length, a multiple of [`GROUP`] elements, in the dtypes that the kernel asked for. An input that is
/// one value throughout may be just one group long; [`Batch::input`] hides that.
///
/// A kernel may see an element twice, and zeros as padding, so it must be a pure function that cannot trap.
pub struct Batch<'a> {
    pub(super) inputs: [&'a [u8]; MAX_INPUTS],
    pub output: &'a mut [u8],
}

pub type Kernel<'a> = &'a (dyn Fn(&mut Batch) + Sync);

/// One input of a batch.
#[derive(Clone, Copy)]
pub struct Input<T> {
    start: *const u8,
    /// All ones, or 0 to stay on the one group of a repeated value.
    advance: usize,
    lane: std::marker::PhantomData<T>,
}

impl<T: Lane> Input<T> {
    /// Whether it is known to be one value throughout.
    #[inline(always)]
    pub fn repeats(&self) -> bool {
        self.advance == 0
    }

    /// Where the elements from `position` on lie. That is readable up to the next multiple of [`GROUP`] elements.
    #[inline(always)]
    pub fn at(&self, position: usize) -> *const T {
        self.start.cast::<T>().wrapping_add(position & self.advance)
    }
}

/// 0 for a repeated value, else all ones.
#[inline(never)]
fn advance_of(len: usize, needed: usize, group: usize) -> usize {
    assert!(len >= group && needed.is_multiple_of(group));
    if len < needed { 0 } else { usize::MAX }
}

impl Batch<'_> {
    /// Input number `place`, of which `count` elements are to be read.
    #[inline(always)]
    pub fn input<T: Lane>(&self, place: usize, count: usize) -> Input<T> {
        let bytes = self.inputs[place];
        let advance = advance_of(bytes.len(), count * size_of::<T>(), GROUP * size_of::<T>());
        Input { start: bytes.as_ptr(), advance, lane: std::marker::PhantomData }
    }

    #[inline(always)]
    pub fn unary<T: Lane>(&mut self, f: impl Fn(V<T>) -> V<T>) {
        self.vectors::<T, 1>(|a, _, _| f(a));
    }

    /// Runs `fast`, and only if some element was outside its `domain`, `general` over it. Both must agree there.
    #[inline(always)]
    pub fn unary_with_shortcut<T: Lane>(
        &mut self,
        domain: impl Fn(V<T>) -> Mask<T>,
        fast: impl Fn(V<T>) -> V<T>,
        general: impl Fn(V<T>) -> V<T>,
    ) {
        let mut inside = Mask::<T>::splat(TOKEN, true);
        self.vectors::<T, 1>(|a, _, _| {
            inside &= domain(a);
            fast(a)
        });
        if inside.any_false() {
            self.unary::<T>(general);
        }
    }

    #[inline(always)]
    pub fn binary<T: Lane>(&mut self, f: impl Fn(V<T>, V<T>) -> V<T>) {
        self.vectors::<T, 2>(|a, b, _| f(a, b));
    }

    #[inline(always)]
    pub fn ternary<T: Lane>(&mut self, f: impl Fn(V<T>, V<T>, V<T>) -> V<T>) {
        self.vectors::<T, 3>(f);
    }

    /// [`Batch::ternary`] when the last two inputs are scalars, which then stay in registers.
    #[inline(always)]
    pub fn with_two_scalars<T: Lane>(&mut self, f: impl Fn(V<T>, V<T>, V<T>) -> V<T>) {
        let (b, c) = (load(self.inputs[1]).bitcast(), load(self.inputs[2]).bitcast());
        self.vectors::<T, 1>(|a, _, _| f(a, b, c));
    }

    #[inline(always)]
    fn vectors<T: Lane, const INPUTS: usize>(&mut self, mut f: impl FnMut(V<T>, V<T>, V<T>) -> V<T>) {
        let (output, len) = (self.output.as_mut_ptr(), self.output.len());
        let a = self.input::<T>(0, len / size_of::<T>());
        let b = if INPUTS > 1 { self.input(1, len / size_of::<T>()) } else { a };
        let c = if INPUTS > 2 { self.input(2, len / size_of::<T>()) } else { a };
        let (mut output, end) = (output, output.wrapping_add(len));
        let (mut a_at, mut b_at, mut c_at) = (a.start, b.start, c.start);
        while output != end {
            // SAFETY: `input` checked that `len` is whole groups, and that each input has or repeats them.
            unsafe {
                store_at::<T>(
                    output.cast(),
                    f(load_at::<T>(a_at.cast()), load_at::<T>(b_at.cast()), load_at::<T>(c_at.cast())),
                );
                output = output.add(16);
                (a_at, b_at, c_at) = (a_at.add(16 & a.advance), b_at.add(16 & b.advance), c_at.add(16 & c.advance));
            }
        }
    }

    /// Writes bools from the first two inputs. With one input, `f` gets it twice.
    #[inline(always)]
    pub fn predicate<T: Lane>(&mut self, negate: bool, f: impl Fn(V<T>, V<T>) -> Mask<T>) {
        let (output, len, negate) = (self.output.as_mut_ptr(), self.output.len(), splat(u8::from(negate)));
        let (a, b) = (self.input::<T>(0, len), self.input::<T>(usize::from(!self.inputs[1].is_empty()), len));
        let mut at = 0;
        while at < len {
            let (a, b) = (a.at(at), b.at(at));
            // SAFETY: as in `vectors`.
            unsafe {
                let mask = pack_masks::<T>(
                    #[inline(always)]
                    |part| f(load_at(a.add(part * T::LANES)), load_at(b.add(part * T::LANES))),
                );
                store_at(output.add(at), (splat(0u8) - mask) ^ negate);
            }
            at += GROUP;
        }
    }
}
