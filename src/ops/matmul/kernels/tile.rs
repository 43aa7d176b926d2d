//! The main kernel: a few rows times a few panels of columns, with every sum in a register.
//!
//! Each output is one chain of multiply-adds along the depth whatever the tile's shape, so it does not depend on
//! the rows and columns beside it.

use super::Number;
use crate::simd::halves::widen_bf16;
use crate::simd::*;
use crate::tensor::copy::copy_run;
use seq_macro::seq;
use std::mem::MaybeUninit;

/// A panel is as many columns as fill two vectors of sums.
pub const PANEL_BYTES: usize = 32;
const MAX_ROWS: usize = 6;

/// `c[rows, cols] (+)= a[rows, depth] . b[depth, cols]`. Strides count bytes, and no size is zero.
#[derive(Clone, Copy)]
pub struct GemmBlock {
    pub a: *const u8,
    pub a_stride: isize,
    /// Readable up to the end of the last panel, even if `cols` ends inside it.
    pub b: *const u8,
    pub b_stride: isize,
    pub panel_stride: usize,
    /// For [`Listed`] tiles, the bytes from `b` to each of its rows.
    pub offsets: *const u32,
    pub c: *mut u8,
    pub c_stride: usize,
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    pub accumulate: bool,
    pub half: HalfScale,
}

impl GemmBlock {
    /// A block to fill in. Its `panel_stride` is that of a row-major `b`.
    pub const EMPTY: Self = Self {
        a: std::ptr::null(),
        a_stride: 0,
        b: std::ptr::null(),
        b_stride: 0,
        panel_stride: PANEL_BYTES,
        offsets: std::ptr::null(),
        c: std::ptr::null_mut(),
        c_stride: 0,
        rows: 0,
        cols: 0,
        depth: 0,
        accumulate: false,
        half: HalfScale { mask: 0, factor: 0.0 },
    };

    /// Whether `b` is plain rows of the summed type, so that a panel may start at any column.
    fn has_rows(&self) -> bool {
        self.panel_stride == PANEL_BYTES && self.b_stride != PANEL_BYTES as isize / 2
    }
}

/// The constants that widen finite float16 values. They are passed as data because V8 rebuilds a vector constant in
/// every iteration of a loop.
#[derive(Clone, Copy)]
pub struct HalfScale {
    mask: u16,
    factor: f32,
}

impl HalfScale {
    /// For values that are stored times `2^lift`.
    pub fn new(lift: u32) -> Self {
        Self { mask: 0x8fff, factor: f32::from_bits((127 + 112 - lift) << 23) }
    }

    #[inline(always)]
    pub fn widen(self, bits: U16) -> [F32; 2] {
        let upper = (bits.bitcast::<I16>() >> 3).bitcast::<U16>() & splat(self.mask);
        let ((low, high), factor) = ((bits << 13).interleave(upper), splat(self.factor));
        [low.bitcast::<F32>() * factor, high.bitcast::<F32>() * factor]
    }
}

/// The element type of `b`: how to load one step of a panel's depth as two vectors of sums.
pub trait PanelElement {
    type Sum: Number;
    const LISTED: bool = false;
    unsafe fn load(step: *const u8, half: HalfScale) -> [V<Self::Sum>; 2];

    #[inline(always)]
    fn mul_add(a: V<Self::Sum>, b: V<Self::Sum>, sum: V<Self::Sum>) -> V<Self::Sum> {
        <Self::Sum as Number>::mul_add(a, b, sum)
    }
}

impl<T: Number> PanelElement for T {
    type Sum = T;
    #[inline(always)]
    unsafe fn load(step: *const u8, _: HalfScale) -> [V<T>; 2] {
        unsafe { [load_at::<T>(step.cast()), load_at::<T>(step.add(16).cast())] }
    }
}

/// float32 rows that lie at the block's offsets.
pub struct Listed;

impl PanelElement for Listed {
    type Sum = f32;
    const LISTED: bool = true;
    #[inline(always)]
    unsafe fn load(step: *const u8, half: HalfScale) -> [F32; 2] {
        unsafe { <f32 as PanelElement>::load(step, half) }
    }
}

/// Words of two 16-bit integers that follow each other along the depth, in both operands.
pub struct Int16Pairs;

impl PanelElement for Int16Pairs {
    type Sum = i32;
    #[inline(always)]
    unsafe fn load(step: *const u8, half: HalfScale) -> [I32; 2] {
        unsafe { <i32 as PanelElement>::load(step, half) }
    }

    #[inline(always)]
    fn mul_add(a: I32, b: I32, sum: I32) -> I32 {
        sum + dot::dot_halves(a.bitcast(), b.bitcast())
    }
}

pub struct Bfloat16;

impl PanelElement for Bfloat16 {
    type Sum = f32;
    #[inline(always)]
    unsafe fn load(step: *const u8, _: HalfScale) -> [F32; 2] {
        let (low, high) = widen_bf16(unsafe { load_at::<u16>(step.cast()) });
        [low, high]
    }
}

/// [`Bfloat16`] in more instructions, but with no register of zeros, which a tile of six rows cannot spare.
#[cfg(target_feature = "relaxed-simd")]
pub struct ShiftedBfloat16;

#[cfg(target_feature = "relaxed-simd")]
impl PanelElement for ShiftedBfloat16 {
    type Sum = f32;
    #[inline(always)]
    unsafe fn load(step: *const u8, _: HalfScale) -> [F32; 2] {
        let (low, high) = unsafe { (u16::load_widened(step.cast()), u16::load_widened(step.add(8).cast())) };
        [(low << 16).bitcast(), (high << 16).bitcast()]
    }
}

pub struct Float16;

impl PanelElement for Float16 {
    type Sum = f32;
    #[inline(always)]
    unsafe fn load(step: *const u8, half: HalfScale) -> [F32; 2] {
        half.widen(unsafe { load_at::<u16>(step.cast()) })
    }
}

/// A kernel. Its arguments are the block (for strides and depth), where `a`, `b` and `c` start, and how many tiles to
/// compute from left to right.
pub type TileFn = unsafe fn(&GemmBlock, *const u8, *const u8, *mut u8, usize);

#[inline(never)]
#[allow(unconditional_panic, reason = "the panels past the fourth are in branches that are never taken")]
pub unsafe fn tile<S: PanelElement, const ROWS: usize, const PANELS: usize>(
    block: &GemmBlock,
    a: *const u8,
    mut b: *const u8,
    mut c: *mut u8,
    count: usize,
) {
    let GemmBlock { a_stride, b_stride, c_stride, depth, accumulate, half, .. } = *block;
    let panel_stride = if S::LISTED { PANEL_BYTES } else { block.panel_stride };
    let width = size_of::<S::Sum>();
    let zero = splat(S::Sum::default());
    let end = a.wrapping_add(depth * width);
    // A wide tile takes packed panels that lie far apart. The next tile takes the panel after each, so memory is read
    // in a few long sequential streams.
    let (gap, advance) = if PANELS > 1 && panel_stride > PANEL_BYTES { (count, 1) } else { (1, PANELS) };
    macro_rules! each {
        ($I:ident < $limit:ident $body:block) => {
            seq!(N in 0..6 { if const { $limit > N } { let $I: usize = N; $body } })
        };
    }
    for _ in 0..count {
        // Spelled out, because a repeat expression leaves loops behind that fill unused memory.
        let mut sums = seq!(_ in 0..6 { [#([[zero, zero], [zero, zero], [zero, zero], [zero, zero]],)*] });
        let (mut left, mut right, mut offset) = (a, b, block.offsets);
        // SAFETY: the caller guarantees the bounds of the block.
        unsafe {
            loop {
                if S::LISTED {
                    (right, offset) = (b.add(*offset as usize), offset.add(1));
                }
                each!(panel < PANELS {
                    let [low, high] = S::load(right.add(panel * gap * panel_stride), half);
                    each!(row < ROWS {
                        let value = splat(left.wrapping_offset(row as isize * a_stride).cast::<S::Sum>().read_unaligned());
                        let sum = &mut sums[row][panel];
                        *sum = [S::mul_add(value, low, sum[0]), S::mul_add(value, high, sum[1])];
                    });
                });
                (left, right) = (left.wrapping_add(width), right.wrapping_offset(b_stride));
                if left == end {
                    break;
                }
            }
            if accumulate {
                each!(row < ROWS { each!(panel < PANELS {
                    let [low, high] =
                        <S::Sum as PanelElement>::load(c.add(row * c_stride).add(panel * gap * PANEL_BYTES), half);
                    let sum = &mut sums[row][panel];
                    *sum = [S::Sum::add_lanes(sum[0], low), S::Sum::add_lanes(sum[1], high)];
                }); });
            }
            each!(row < ROWS { each!(panel < PANELS {
                let target = c.add(row * c_stride).add(panel * gap * PANEL_BYTES);
                store_at::<S::Sum>(target.cast(), sums[row][panel][0]);
                store_at::<S::Sum>(target.add(16).cast(), sums[row][panel][1]);
            }); });
        }
        (b, c) = (b.wrapping_add(advance * panel_stride), c.wrapping_add(advance * PANEL_BYTES));
    }
}

/// Rows of 64-bit integers, which vectors multiply more slowly than scalars do.
pub unsafe fn int64_tile<const ROWS: usize>(block: &GemmBlock, a: *const u8, b: *const u8, c: *mut u8, count: usize) {
    unsafe { int64_rows(block, ROWS, a, b, c, count) }
}

/// One row and one panel at a time.
#[inline(never)]
unsafe fn int64_rows(block: &GemmBlock, rows: usize, a: *const u8, mut b: *const u8, mut c: *mut u8, count: usize) {
    let GemmBlock { a_stride, b_stride, panel_stride, c_stride, depth, accumulate, .. } = *block;
    for _ in 0..count {
        let (mut left, mut out) = (a.cast::<i64>(), c.cast::<i64>());
        for _ in 0..rows {
            let mut right = b.cast::<i64>();
            // SAFETY: the caller guarantees the bounds of the block. Volatile loads keep the compiler from vectorizing.
            unsafe {
                let mut sums = seq!(I in 0..4 { [#(if accumulate { *out.add(I) } else { 0 },)*] });
                for &value in std::slice::from_raw_parts(left, depth) {
                    seq!(I in 0..4 { sums[I] = sums[I].plus(value.times(right.add(I).read_volatile())); });
                    right = right.wrapping_byte_offset(b_stride);
                }
                seq!(I in 0..4 { out.add(I).write_volatile(sums[I]); });
            }
            (left, out) = (left.wrapping_byte_offset(a_stride), out.wrapping_byte_add(c_stride));
        }
        (b, c) = (b.wrapping_add(panel_stride), c.wrapping_add(PANEL_BYTES));
    }
}

/// The tiles of one type, by their number of rows.
pub struct Tiles {
    /// Bytes in one sum.
    pub width: usize,
    /// One panel wide.
    pub narrow: &'static [TileFn],
    /// Tiles of few rows, each with its width in panels. They need several panels to have enough independent sums to
    /// keep the processor busy.
    pub wide: &'static [(TileFn, usize)],
}

impl Tiles {
    /// Covers the block with tiles.
    ///
    /// # Safety
    /// The block's pointers must be valid for its sizes, and nothing else may use its part of `c`.
    #[inline(never)]
    pub unsafe fn multiply(&self, block: &GemmBlock) {
        let row_bytes = block.cols * self.width;
        let (panels, ragged) = (row_bytes / PANEL_BYTES, row_bytes % PANEL_BYTES);
        let most = self.narrow.len();
        let (mut a, mut c, mut left) = (block.a, block.c, block.rows);
        while left > 0 {
            // The last tiles share their rows evenly, as a tile of one or two rows is slower.
            let rows =
                if left <= most || left > 4 * most { left.min(most) } else { left.div_ceil(left.div_ceil(most)) };
            let narrow = self.narrow[rows - 1];
            let panel = |number: usize| {
                (block.b.wrapping_add(number * block.panel_stride), c.wrapping_add(number * PANEL_BYTES))
            };
            let mut done = 0;
            unsafe {
                if let Some(&(wide, span)) = self.wide.get(rows - 1) {
                    done = panels & !(span - 1);
                    wide(block, a, block.b, c, done >> span.trailing_zeros());
                }
                if done < panels {
                    let (b, c) = panel(done);
                    narrow(block, a, b, c, panels - done);
                }
                if ragged > 0 && panels > 0 && !block.accumulate && block.has_rows() {
                    // The last panel overlaps the one before it, whose sums it repeats.
                    narrow(block, a, block.b.add(row_bytes - PANEL_BYTES), c.add(row_bytes - PANEL_BYTES), 1);
                } else if ragged > 0 {
                    let (b, c) = panel(panels);
                    last_columns(narrow, &GemmBlock { a, b, c, rows, ..*block }, ragged);
                }
            }
            (a, c) = (a.wrapping_offset(rows as isize * block.a_stride), c.wrapping_add(rows * block.c_stride));
            left -= rows;
        }
    }
}

/// A tile of which only the first `bytes` of each row exist in `c`.
#[inline(always)]
unsafe fn last_columns(tile: TileFn, block: &GemmBlock, bytes: usize) {
    let mut scratch = MaybeUninit::<[[U8; 2]; MAX_ROWS]>::uninit();
    let scratch = scratch.as_mut_ptr().cast::<u8>();
    unsafe {
        for row in 0..if block.accumulate { block.rows } else { 0 } {
            let line = scratch.add(row * PANEL_BYTES);
            store_at(line, splat(0u8));
            store_at(line.add(16), splat(0u8));
            copy_run(block.c.add(row * block.c_stride), line, bytes);
        }
        tile(&GemmBlock { c_stride: PANEL_BYTES, ..*block }, block.a, block.b, scratch, 1);
        for row in 0..block.rows {
            copy_run(scratch.add(row * PANEL_BYTES), block.c.add(row * block.c_stride), bytes);
        }
    }
}
