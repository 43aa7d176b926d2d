//! The interface of element-wise kernels. A kernel is handed a [`Batch`] of dense inputs and one output, and calls one
//! of its methods with a function of vectors. The loops are here, so a kernel is only its arithmetic.
#![expect(unsafe_code)]

use super::cast::{GROUP, whole_groups};
use super::copy::copy_run;
use super::{BLOCK, Scratch};
use crate::simd::*;
use seq_macro::seq;
use std::mem::MaybeUninit;

pub(super) const MAX_INPUTS: usize = 3;

/// The inputs and the output of one kernel call. They are dense, in the dtypes that the kernel asked for, and of one
/// length that is a multiple of [`GROUP`].
///
/// A kernel may see an element twice, and zeros as padding, so it must be a pure function that cannot trap.
pub struct Batch<'a> {
    inputs: [InputRun; MAX_INPUTS],
    count: usize,
    output: &'a mut [u8],
}

pub type Kernel<'a> = &'a (dyn Fn(&mut Batch) + Sync);

/// Space for [`GROUP`] elements of any dtype.
pub(super) type GroupBuffer = MaybeUninit<[u64; GROUP]>;

/// A pointer to one input's elements, of `width` bytes each.
#[derive(Clone, Copy)]
pub(super) struct InputRun {
    pub start: *const u8,
    pub width: usize,
    /// A mask for offsets: all ones for a dense input, or 0 for a scalar, which is one [`GroupBuffer`] of copies.
    advance: usize,
}

// SAFETY: a run is only read through.
unsafe impl Sync for InputRun {}

impl InputRun {
    pub const UNUSED: Self = Self { start: std::ptr::null(), width: 0, advance: 0 };

    #[inline(always)]
    pub fn dense(start: *const u8, width: usize) -> Self {
        Self { start, width, advance: usize::MAX }
    }

    /// Fills `group` with copies of `element`.
    pub fn repeated(element: &[u8], group: &mut GroupBuffer) -> Self {
        let copies = match *element {
            [byte] => splat(byte),
            [a, b] => splat(u16::from_le_bytes([a, b])).to_bytes(),
            [a, b, c, d] => splat(u32::from_le_bytes([a, b, c, d])).to_bytes(),
            _ => splat(bytemuck::pod_read_unaligned::<u64>(element)).to_bytes(),
        };
        let start = group.as_mut_ptr().cast::<u8>();
        // SAFETY: eight vectors fill the group.
        seq!(VECTOR in 0..8 { unsafe { store_at(start.add(16 * VECTOR), copies) }; });
        Self { start, width: element.len(), advance: 0 }
    }

    #[inline(always)]
    fn skipping(&self, count: usize) -> Self {
        Self { start: self.start.wrapping_add((count * self.width) & self.advance), ..*self }
    }
}

/// Fills `output`, with any number of elements of `width` bytes, from the inputs' elements from `first` on.
///
/// The kernel gets a few blocks at a time, which lets the engine switch to optimized code within a first large call.
///
/// # Safety
/// The runs must hold those elements.
pub(super) unsafe fn call(
    kernel: Kernel,
    runs: &[InputRun; MAX_INPUTS],
    first: usize,
    output: &mut [u8],
    width: usize,
) {
    let count = output.len() >> width.trailing_zeros();
    if count < GROUP {
        return unsafe { call_padded(kernel, runs, first, output, width) };
    }
    let [a, b, c] = runs;
    for (from, count) in whole_groups(count, 4 * BLOCK) {
        let inputs = [a.skipping(first + from), b.skipping(first + from), c.skipping(first + from)];
        kernel(&mut Batch { inputs, count, output: &mut output[from * width..][..count * width] });
    }
}

#[inline(never)]
unsafe fn call_padded(kernel: Kernel, runs: &[InputRun; MAX_INPUTS], first: usize, output: &mut [u8], width: usize) {
    let (mut inputs, mut padded) = (*runs, [GroupBuffer::uninit(); MAX_INPUTS + 1]);
    let [padded_output, padded_inputs @ ..] = &mut padded;
    for (run, padded) in inputs.iter_mut().zip(padded_inputs).filter(|(run, _)| run.advance != 0) {
        let padded = padded.write([0; GROUP]).as_mut_ptr().cast();
        // SAFETY: under one group of any dtype fits the padded arrays, here and below.
        unsafe { copy_run(run.skipping(first).start, padded, output.len() / width * run.width) };
        run.start = padded;
    }
    let padded_output = &mut bytemuck::bytes_of_mut(padded_output.write([0; GROUP]))[..GROUP * width];
    kernel(&mut Batch { inputs, count: GROUP, output: padded_output });
    unsafe { copy_run(padded_output.as_ptr(), output.as_mut_ptr(), output.len()) };
}

/// Where one stage of [`Batch::compose`] gets an operand.
#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Input(usize),
    Constant(f32),
    /// The result of an earlier stage.
    Stage(usize),
}

/// One input of a batch.
#[derive(Clone, Copy)]
struct Input<T> {
    start: *const u8,
    /// A mask for offsets: all ones for a dense input, or 0 for a scalar, whose one group is read again and again.
    advance: usize,
    lane: std::marker::PhantomData<T>,
}

impl<T: Lane> Input<T> {
    /// Whether it is a scalar, the same at every position.
    #[inline(always)]
    fn repeats(&self) -> bool {
        self.advance == 0
    }

    /// Where the elements from `position` on lie. That is readable up to the next multiple of [`GROUP`] elements.
    #[inline(always)]
    fn at(&self, position: usize) -> *const T {
        self.start.cast::<T>().wrapping_add(position & self.advance)
    }
}

const fn vectors_in_step<T>(unrolled: bool) -> usize {
    match (unrolled, size_of::<T>()) {
        (false, _) => 1,
        (true, width @ ..4) => width,
        (true, _) => 4,
    }
}

impl Batch<'_> {
    /// For a kernel that goes over its results a second time.
    #[inline(always)]
    pub fn output(&mut self) -> &mut [u8] {
        self.output
    }

    /// Runs several float32 kernels one after the other, on pieces short enough for the intermediate results to stay in
    /// the L1 cache. `stages` has the operands of each, `kernel` is told which to run, and the last one writes the
    /// output.
    pub fn compose(&mut self, stages: &[[Wire; 2]], kernel: &dyn Fn(usize, &mut Batch)) {
        let piece = Scratch::BYTES / 4 / stages.len() / GROUP * GROUP;
        let (mut scratch, mut groups) = (Scratch::uninit(), [GroupBuffer::uninit(); 2]);
        let results = scratch.take::<u8>(4 * piece * stages.len());
        for start in (0..self.count).step_by(piece) {
            let count = piece.min(self.count - start);
            for (stage, wires) in stages.iter().enumerate() {
                let (earlier, own) = results.split_at_mut(4 * piece * stage);
                let mut inputs = [InputRun::UNUSED; MAX_INPUTS];
                for ((input, wire), group) in inputs.iter_mut().zip(wires).zip(&mut groups) {
                    *input = match *wire {
                        Wire::Input(index) => self.inputs[index].skipping(start),
                        Wire::Constant(value) => InputRun::repeated(&value.to_le_bytes(), group),
                        Wire::Stage(other) => InputRun::dense(earlier[4 * piece * other..][..4 * count].as_ptr(), 4),
                    };
                }
                let output = if stage + 1 == stages.len() { &mut self.output[4 * start..] } else { own };
                kernel(stage, &mut Batch { inputs, count, output: &mut output[..4 * count] });
            }
        }
    }

    /// Input number `index`, of which `count` elements are to be read.
    #[inline(always)]
    fn input<T: Lane>(&self, index: usize, count: usize) -> Input<T> {
        let InputRun { start, width, advance } = self.inputs[index];
        assert!(count * size_of::<T>() == self.count * width && size_of::<T>() <= width);
        Input { start, advance, lane: std::marker::PhantomData }
    }

    #[inline(always)]
    pub fn unary<T: Lane>(&mut self, f: impl Fn(V<T>) -> V<T>) {
        self.vectors::<T, 1, false>(|a, _, _| f(a));
    }

    #[inline(always)]
    pub fn binary<T: Lane>(&mut self, f: impl Fn(V<T>, V<T>) -> V<T>) {
        self.vectors::<T, 2, false>(|a, b, _| f(a, b));
    }

    #[inline(always)]
    pub fn ternary<T: Lane>(&mut self, f: impl Fn(V<T>, V<T>, V<T>) -> V<T>) {
        self.vectors::<T, 3, false>(f);
    }

    /// [`Batch::unary`] unrolled, for a function so cheap that the loop's overhead would show.
    #[inline(always)]
    pub fn quick_unary<T: Lane>(&mut self, f: impl Fn(V<T>) -> V<T>) {
        self.vectors::<T, 1, true>(
            #[inline(always)]
            |a, _, _| f(a),
        );
    }

    /// [`Batch::binary`] unrolled, like [`Batch::quick_unary`].
    #[inline(always)]
    pub fn quick_binary<T: Lane>(&mut self, f: impl Fn(V<T>, V<T>) -> V<T>) {
        self.vectors::<T, 2, true>(
            #[inline(always)]
            |a, b, _| f(a, b),
        );
    }

    /// Runs `fast`, and redoes the batch with `general` if some element was outside the `domain` of `fast`. The two
    /// must agree inside it.
    #[inline(always)]
    pub fn unary_with_shortcut<T: Lane>(
        &mut self,
        domain: impl Fn(V<T>) -> Mask<T>,
        fast: impl Fn(V<T>) -> V<T>,
        general: impl Fn(V<T>) -> V<T>,
    ) {
        self.with_shortcut::<T, 1>(|a, _| (fast(a), domain(a)), |a, _| general(a));
    }

    /// Like [`Batch::unary_with_shortcut`], where `fast` gives its answer and the lanes in which that is right.
    #[inline(always)]
    pub fn binary_with_shortcut<T: Lane>(
        &mut self,
        fast: impl Fn(V<T>, V<T>) -> (V<T>, Mask<T>),
        general: impl Fn(V<T>, V<T>) -> V<T>,
    ) {
        self.with_shortcut::<T, 2>(fast, general);
    }

    #[inline(always)]
    fn with_shortcut<T: Lane, const INPUTS: usize>(
        &mut self,
        fast: impl Fn(V<T>, V<T>) -> (V<T>, Mask<T>),
        general: impl Fn(V<T>, V<T>) -> V<T>,
    ) {
        let mut all_right = Mask::<T>::splat(TOKEN, true);
        self.vectors::<T, INPUTS, false>(|a, b, _| {
            let (answer, is_right) = fast(a, b);
            all_right &= is_right;
            answer
        });
        if all_right.any_false() {
            self.vectors::<T, INPUTS, false>(|a, b, _| general(a, b));
        }
    }

    /// A quick function of three inputs, of which the last two are scalars and stay in registers.
    #[inline(always)]
    pub fn with_two_scalars<T: Lane>(&mut self, f: impl Fn(V<T>, V<T>, V<T>) -> V<T>) {
        let (b, c) = (self.input::<T>(1, self.count), self.input::<T>(2, self.count));
        // SAFETY: an input has at least a group.
        let (b, c) = unsafe { (load_at(b.at(0)), load_at(c.at(0))) };
        self.vectors::<T, 1, true>(
            #[inline(always)]
            |a, _, _| f(a, b, c),
        );
    }

    /// An unrolled step takes up to four vectors, and never more than a group.
    #[inline(always)]
    fn vectors<T: Lane, const INPUTS: usize, const UNROLLED: bool>(
        &mut self,
        mut f: impl FnMut(V<T>, V<T>, V<T>) -> V<T>,
    ) {
        let (output, len) = (self.output.as_mut_ptr(), self.output.len());
        let a = self.input::<T>(0, len / size_of::<T>());
        let b = if INPUTS > 1 { self.input(1, len / size_of::<T>()) } else { a };
        let c = if INPUTS > 2 { self.input(2, len / size_of::<T>()) } else { a };
        let (mut output, end) = (output, output.wrapping_add(len));
        let (mut a_at, mut b_at, mut c_at) = (a.start, b.start, c.start);
        let step = 16 * const { vectors_in_step::<T>(UNROLLED) };
        while output != end {
            // SAFETY: `input` checked that `len` is whole groups, and that each input has or repeats them.
            unsafe {
                seq!(VECTOR in 0..4 {
                    if const { vectors_in_step::<T>(UNROLLED) > VECTOR } {
                        let a = load_at::<T>(a_at.add(16 * VECTOR).cast());
                        let b = load_at::<T>(b_at.add(16 * VECTOR).cast());
                        let c = load_at::<T>(c_at.add(16 * VECTOR).cast());
                        store_at::<T>(output.add(16 * VECTOR).cast(), f(a, b, c));
                    }
                });
                output = output.add(step);
                (a_at, b_at, c_at) =
                    (a_at.add(step & a.advance), b_at.add(step & b.advance), c_at.add(step & c.advance));
            }
        }
    }

    /// [`Batch::binary`] one element at a time, for what has no vector instruction.
    #[inline(always)]
    pub fn binary_by_lane<T: Lane>(&mut self, f: impl Fn(T, T) -> T) {
        let (output, len) = (self.output.as_mut_ptr().cast::<T>(), self.output.len() / size_of::<T>());
        let (a, b) = (self.input::<T>(0, len), self.input::<T>(1, len));
        for start in (0..len / 4).map(|quad| 4 * quad) {
            seq!(LANE in 0..4 {
                // SAFETY: as in `vectors`.
                unsafe { *output.add(start + LANE) = f(*a.at(start).add(LANE), *b.at(start).add(LANE)) };
            });
        }
    }

    /// Writes the second input where the third, which is bools, is true, and the first elsewhere.
    #[inline(always)]
    pub fn blend<T: Lane>(&mut self) {
        let if_true = self.input::<T>(1, self.output.len() / size_of::<T>());
        // SAFETY: the input has or repeats every group that `blend_groups` asks for.
        if if_true.repeats() {
            let value = unsafe { load_at(if_true.at(0)) };
            self.blend_groups::<T>(|_, _| value);
        } else {
            self.blend_groups::<T>(|start, at| unsafe { load_at(if_true.at(start).add(at)) });
        }
    }

    /// `if_true` gives the vector at an offset within the group that begins at a position.
    #[inline(always)]
    fn blend_groups<T: Lane>(&mut self, if_true: impl Fn(usize, usize) -> V<T>) {
        let len = self.output.len() / size_of::<T>();
        let (if_false, mask) = (self.input::<T>(0, len), self.input::<u8>(2, len));
        let (output, zero) = (self.output.as_mut_ptr().cast::<T>(), constant!(u8, bits 0));
        let mut start = 0;
        while start < len {
            // SAFETY: as in `vectors`.
            unsafe {
                let bytes = zero - load_at(mask.at(start));
                let (if_false, output) = (if_false.at(start), output.add(start));
                seq!(PART in 0..8 {
                    if const { size_of::<T>() > PART } {
                        let at = PART * T::LANES;
                        let chosen = spread_mask::<T>(bytes, PART).select(if_true(start, at), load_at(if_false.add(at)));
                        store_at(output.add(at), chosen);
                    }
                });
            }
            start += GROUP;
        }
    }

    /// Writes bools from the first two inputs. With one input, `f` gets it twice.
    #[inline(always)]
    pub fn predicate<T: Lane>(&mut self, negate: bool, f: impl Fn(V<T>, V<T>) -> Mask<T>) {
        let (output, len, negate) = (self.output.as_mut_ptr(), self.output.len(), splat(u8::from(negate)));
        let (a, b) = (self.input::<T>(0, len), self.input::<T>(usize::from(self.inputs[1].width > 0), len));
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
