//! Cross products.
#![expect(unsafe_code)]

use crate::error::{List, Result, fail};
use crate::ops::matmul::kernels::{Number, dispatch_number, sum_dtype};
use crate::ops::matmul::product_dtype;
use crate::ops::staging::{FlatReader, OutputTensor};
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::simd::*;
use crate::tensor::{DType, HeapScratch, Region, Tensor, broadcast_shapes};
use seq_macro::seq;

/// The products in a block that is gathered or converted.
const BLOCK: usize = 1024;

/// Along `dim`, or else along the first dim of size 3.
pub fn cross(a: &Tensor, b: &Tensor, dim: Option<isize>) -> Result<Tensor> {
    let dtype = product_dtype(a, b, None)?;
    let dim = match dim {
        Some(dim) => Some(a.dim(dim)?),
        None => a.shape().iter().position(|&size| size == 3),
    };
    let fits = |&dim: &usize| a.rank() == b.rank() && a.shape().get(dim) == Some(&3) && b.shape()[dim] == 3;
    let Some(dim) = dim.filter(fits) else {
        fail!(
            Shape,
            "shapes {} and {} do not fit; both need the same number of dims and size 3 along dim",
            List(a.shape()),
            List(b.shape())
        );
    };
    let shape = broadcast_shapes(a.shape(), b.shape())?;
    let mut out = Tensor::uninit(dtype, &shape)?;
    if out.numel() == 0 {
        return Ok(out);
    }
    let (computed, kernel): (_, CrossKernel) = match dtype.width() {
        1 => (dtype, cross_groups::<u8>),
        _ => (sum_dtype(dtype), dispatch_number!(sum_dtype(dtype), T => cross_groups::<T>)),
    };
    // A *line* is the elements after `dim`, and a *group* is the three lines of x, y and z. A block is some whole
    // groups, or the same part of each line of one.
    let line: usize = shape[dim + 1..].iter().product();
    let (groups, width) = (out.numel() / 3 / line, computed.width());
    let spread = |x: &Tensor| x.layout().broadcast_to(&shape).map(|layout| x.with_layout(layout));
    let (a, b) = (spread(a)?, spread(b)?);
    let operands = [CrossOperand::new(&a, computed, groups, line), CrossOperand::new(&b, computed, groups, line)];
    let (group_step, parts) = ((BLOCK / line).max(1), line.div_ceil(BLOCK));
    let blocks = pieces(groups, group_step) * parts;
    let tasks = tasks_for(8 * out.numel() as u64);
    let output = OutputTensor::new(&mut out);
    try_ranges(blocks, tasks, &|share| {
        let ([a_scratch, b_scratch], mut writer) =
            (&mut [HeapScratch::default(), HeapScratch::default()], output.writer(computed));
        for block in share {
            let (groups, part) = (piece(groups, group_step, block / parts), piece(line, BLOCK, block % parts));
            let offset = groups.start * 3 * line + part.start;
            let region =
                Region { offset, rows: 3 * groups.len(), cols: part.len(), row_stride: line as isize, col_stride: 1 };
            let sides = [operands[0].read(&region, a_scratch)?, operands[1].read(&region, b_scratch)?];
            // SAFETY: blocks do not overlap.
            kernel(&sides, part.len() * width, unsafe { writer.begin(region)? });
            writer.finish()?;
        }
        Ok(())
    })?;
    Ok(out)
}

/// Groups of three dense lines, and the bytes from one group to the next.
type Groups<'a> = (&'a [u8], usize);

type CrossKernel = fn(&[Groups; 2], usize, &mut [u8]);

struct CrossOperand<'a> {
    flat: FlatReader<'a>,
    width: usize,
    /// Its groups where they lie, if the kernel takes those one at a time anyway.
    in_place: Option<Groups<'a>>,
}

impl<'a> CrossOperand<'a> {
    #[inline(never)]
    fn new(x: &'a Tensor, dtype: DType, groups: usize, line: usize) -> Self {
        let width = dtype.width();
        let in_place = || {
            let (bytes, layout) = (x.storage_bytes()?, x.layout().reshaped(&[groups, 3 * line])?);
            let suits = x.dtype() == dtype && width >= 4 && line <= BLOCK && layout.strides[1] == 1;
            let stride = usize::try_from(layout.strides[0]).ok().filter(|_| suits)?;
            Some((&bytes[layout.offset * width..], stride.wrapping_mul(width)))
        };
        Self { flat: FlatReader::new(x, dtype), width, in_place: in_place() }
    }

    /// The values for a region of the output.
    #[inline(never)]
    fn read<'r>(&'r self, region: &Region, scratch: &'r mut HeapScratch) -> Result<Groups<'r>> {
        let (line, part) = (region.row_stride as usize, region.cols * self.width);
        if let Some((bytes, 0)) = self.in_place
            && bytes.len() < 16
        {
            // One group is broadcast to all. Pad it, since the kernel loads a whole vector.
            let padded = scratch.take(16)?;
            padded.fill(0);
            padded[..bytes.len()].copy_from_slice(bytes);
            return Ok((padded, 0));
        }
        if let Some((bytes, stride)) = self.in_place {
            return Ok((&bytes[region.offset / 3 / line * stride..], stride));
        }
        if region.is_dense() {
            return Ok((self.flat.read(region.offset..region.offset + region.len(), scratch)?, 3 * part));
        }
        let lines = scratch.take(3 * part)?;
        for number in 0..3 {
            self.flat.read_into(region.offset + number * line, &mut lines[number * part..][..part]);
        }
        Ok((lines, 3 * part))
    }
}

trait Determinant: Lane {
    /// `a * b - c * d`, which wraps for integers.
    fn determinant(factors: [V<Self>; 4]) -> V<Self>;
}

impl<T: Number<Vector: std::ops::Sub<Output = V<T>>>> Determinant for T {
    #[inline(always)]
    fn determinant([a, b, c, d]: [V<T>; 4]) -> V<T> {
        T::mul_lanes(a, b) - T::mul_lanes(c, d)
    }
}

impl Determinant for u8 {
    /// Wasm cannot multiply bytes, but the low byte of a 16-bit product depends only on the low bytes.
    #[inline(always)]
    fn determinant([a, b, c, d]: [U8; 4]) -> U8 {
        let [a, b, c, d]: [U16; 4] = [a.bitcast(), b.bitcast(), c.bitcast(), d.bitcast()];
        let high = constant!(u16, bits 0xff00);
        ((a * b - c * d) & !high | ((a >> 8) * (b & high) - (c >> 8) * (d & high))).to_bytes()
    }
}

/// Fills `out` with groups of three lines of `line` bytes.
#[inline(never)]
fn cross_groups<T: Determinant>(&[(a, a_stride), (b, b_stride)]: &[Groups; 2], line: usize, out: &mut [u8]) {
    let mut left = out.len() / line / 3;
    assert!((left - 1) * a_stride + 3 * line <= a.len() && (left - 1) * b_stride + 3 * line <= b.len());
    let (a_len, b_len) = (a.len(), b.len());
    let (mut a, mut b, mut out) = (a.as_ptr().cast::<T>(), b.as_ptr().cast::<T>(), out.as_mut_ptr().cast::<T>());
    if T::LANES >= 4 && line == size_of::<T>() {
        // Whole groups fit in one vector here. A store writes past them, which the next store overwrites.
        let together = T::LANES / 3;
        let next = |byte: usize| ((byte / line / 3 * 3 * line + (byte + line) % (3 * line)) % 16) as u8;
        let rotation = std::hint::black_box(load(&seq!(BYTE in 0..16 { [#(next(BYTE),)*] })));
        // How many groups start a whole vector before the end.
        let reach = |len: usize, stride: usize| match len.checked_sub(16) {
            Some(last) => last.checked_div(stride).map_or(left, |last| last + 1),
            None => 0,
        };
        let groups = reach(a_len, a_stride).min(reach(b_len, b_stride)).min(reach(3 * line * left, 3 * line));
        for _ in 0..groups.div_ceil(together) {
            // SAFETY: a vector is left in all three.
            unsafe {
                let (a, b) = (load_at(a), load_at(b));
                store_at(
                    out,
                    T::determinant([a, b.swizzle_dyn(rotation), a.swizzle_dyn(rotation), b]).swizzle_dyn(rotation),
                );
            }
            (a, b) = (a.wrapping_byte_add(together * a_stride), b.wrapping_byte_add(together * b_stride));
            (out, left) = (out.wrapping_add(3 * together), left - together);
        }
    }
    macro_rules! cross_at {
        ($at:expr, |$from:ident| $load:expr, |$to:ident, $value:ident| $store:expr) => {{
            let [a, b] = seq!(SIDE in 0..2 { [#([
                { let $from = [a, b][SIDE].byte_add($at); $load },
                { let $from = [a, b][SIDE].byte_add($at + line); $load },
                { let $from = [a, b][SIDE].byte_add($at + 2 * line); $load },
            ],)*] });
            seq!(I in 0..3 {
                let $value = T::determinant([a[(I + 1) % 3], b[(I + 2) % 3], a[(I + 2) % 3], b[(I + 1) % 3]]);
                let $to = out.byte_add($at + I * line);
                $store;
            });
        }};
    }
    for _ in 0..left {
        let mut at = 0;
        // SAFETY: `at` stays in the first line of a group.
        unsafe {
            while at + 16 <= line {
                cross_at!(at, |from| load_at(from), |to, value| store_at(to, value));
                at += 16;
            }
            while at < line {
                cross_at!(at, |from| splat(*from), |to, value| *to = value[0]);
                at += size_of::<T>();
            }
        }
        (a, b, out) = (a.wrapping_byte_add(a_stride), b.wrapping_byte_add(b_stride), out.wrapping_byte_add(3 * line));
    }
}
