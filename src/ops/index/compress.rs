//! Keeping the elements under a mask's true positions.
#![expect(unsafe_code)]

use super::Selection;
use crate::error::{List, Result, ensure};
use crate::ops::{mask::require_mask, view};
use crate::simd::*;
use crate::tensor::{BLOCK, DType, GROUP, Layout, Scratch, Tensor, broadcast_shapes, checked_numel};
use seq_macro::seq;

pub fn count_true(mask: &[u8]) -> usize {
    let mut count = 0;
    // A byte lane can count to 255.
    for block in mask.chunks(255 * GROUP) {
        let groups = block.chunks_exact(GROUP);
        count += groups.remainder().iter().map(|&flag| usize::from(flag)).sum::<usize>();
        let (low, high) = groups.fold(splat(0u8), |sums, group| sums + load(group)).widen();
        count += usize::from((low + high).reduce_sum());
    }
    count
}

/// Moves the kept elements of a few neighbours to the front of a vector, by one table lookup and one swizzle.
struct Compressor {
    /// For each pattern of kept elements, the bytes to take.
    swizzles: [[u8; 16]; 16],
    width: usize,
}

impl Compressor {
    fn new(width: usize) -> Self {
        let mut swizzles = [[0; 16]; 16];
        for (pattern, swizzle) in swizzles.iter_mut().enumerate() {
            let kept = (0..16u8).filter(|&byte| pattern >> (byte >> width.trailing_zeros()) & 1 == 1);
            swizzle.iter_mut().zip(kept).for_each(|(place, byte)| *place = byte);
        }
        Self { swizzles, width }
    }

    /// Compresses `source` to the front of `out`, and returns the rest of `out`.
    fn append<'a>(&self, mask: &[u8], source: &[u8], out: &'a mut [u8]) -> &'a mut [u8] {
        let width = self.width;
        // Whole vectors are read and written, so the last elements of either side go one at a time.
        let (mut done, mut written) = (0, 0);
        while (done + 2 * GROUP) * width <= source.len()
            && done + GROUP <= mask.len()
            && written + GROUP * width + 16 <= out.len()
        {
            let bits = load(&mask[done..]).simd_ne(0).to_bitmask() as usize;
            if bits != 0 {
                // SAFETY: the loop's condition leaves space on both sides.
                written +=
                    unsafe { self.group(bits, source.as_ptr().add(done * width), out.as_mut_ptr().add(written)) };
            }
            done += GROUP;
        }
        for (_, element) in mask.iter().zip(source.chunks_exact(width)).skip(done).filter(|(flag, _)| **flag != 0) {
            out[written..][..width].copy_from_slice(element);
            written += width;
        }
        &mut out[written..]
    }

    #[inline(always)]
    unsafe fn group(&self, bits: usize, source: *const u8, out: *mut u8) -> usize {
        let (width, mut written) = (self.width, 0);
        if width == 8 {
            seq!(STEP in 0..8 {
                let pattern = bits >> (2 * STEP) & 0b11;
                written += unsafe { self.step(pattern, source.add(2 * STEP * width), out.add(written)) } * width;
            });
        } else {
            seq!(STEP in 0..4 {
                let pattern = bits >> (4 * STEP) & 0b1111;
                written += unsafe { self.step(pattern, source.add(4 * STEP * width), out.add(written)) } * width;
            });
        }
        written
    }

    /// Stores a vector that starts with the elements which `pattern` keeps, and returns how many those are.
    #[inline(always)]
    unsafe fn step(&self, pattern: usize, source: *const u8, out: *mut u8) -> usize {
        unsafe { store_at(out, load_at(source).swizzle_dyn(load(&self.swizzles[pattern]))) };
        pattern.count_ones() as usize
    }
}

/// The row-major positions of a bool tensor's true elements, as int32.
pub(super) fn true_positions(mask: &Tensor) -> Result<Tensor> {
    let mask = mask.dense_as(DType::Bool)?;
    let mut positions = Tensor::uninit(DType::I32, &[count_true(mask.bytes())])?;
    let (compressor, mut out, mut scratch) = (Compressor::new(4), positions.bytes_mut(), Scratch::uninit());
    let mut next: I32 = load(&[0, 1, 2, 3]);
    for block in mask.bytes().chunks(BLOCK) {
        let counted = scratch.take::<i32>(BLOCK + GROUP);
        for quad in counted[..block.len().next_multiple_of(4)].chunks_exact_mut(4) {
            store(quad, next);
            next += 4;
        }
        out = compressor.append(block, bytemuck::cast_slice(counted), out);
    }
    Ok(positions)
}

/// Both under the shape that they broadcast to.
fn with_mask(x: &Tensor, mask: &Tensor) -> Result<[Tensor; 2]> {
    require_mask(mask)?;
    let shape = broadcast_shapes(x.shape(), mask.shape())?;
    checked_numel(&shape)?;
    Ok([x.with_layout(x.layout().broadcast_to(&shape)?), mask.with_layout(mask.layout().broadcast_to(&shape)?)])
}

pub fn masked_select(x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    let [x, mask] = with_mask(x, mask)?;
    let (x, mask) = (x.dense()?, mask.dense()?);
    let mut result = Tensor::uninit(x.dtype(), &[count_true(mask.bytes())])?;
    Compressor::new(x.dtype().width()).append(mask.bytes(), x.bytes(), result.bytes_mut());
    Ok(result)
}

pub fn masked_scatter(x: &Tensor, mask: &Tensor, source: &Tensor) -> Result<Tensor> {
    let [x, mask] = with_mask(x, mask)?;
    let picks = true_positions(&mask)?;
    let needed = picks.numel();
    ensure!(
        needed <= source.numel(),
        Shape,
        "the mask has {needed} true values, more than a source of shape {} holds",
        List(source.shape())
    );
    let source = view::reshape_to(&source.dense()?, &[source.numel()])?;
    let source = source.with_layout(source.layout().narrowed(0, 0, needed));
    Selection { rest: Layout::contiguous(&[]), place: 0, picks }.put(&x, &source, None)
}

pub fn nonzero(x: &Tensor) -> Result<Tensor> {
    let positions = true_positions(x)?;
    let shape = [positions.numel(), x.rank()];
    let Some((&width, leading)) = x.shape().split_last().filter(|_| x.rank() > 1) else {
        return positions.with_layout(Layout::contiguous(&shape)).dense_as(DType::I64);
    };
    let mut result = Tensor::uninit(DType::I64, &shape)?;
    let (mut row, mut row_start, mut row_end) = ([0i64; crate::tensor::MAX_RANK], 0, 0);
    for (coordinates, &position) in result.values_mut::<i64>().chunks_exact_mut(x.rank()).zip(positions.values::<u32>())
    {
        let position = position as usize;
        if position >= row_end {
            let mut number = position / width;
            (row_start, row_end) = (number * width, (number + 1) * width);
            for (coordinate, &size) in row.iter_mut().zip(leading).rev() {
                (*coordinate, number) = ((number % size) as i64, number / size);
            }
        }
        row[leading.len()] = (position - row_start) as i64;
        // SAFETY: a row has one coordinate for each dim.
        unsafe {
            crate::tensor::copy::copy_run(
                row.as_ptr().cast(),
                coordinates.as_mut_ptr().cast(),
                size_of_val(coordinates),
            )
        };
    }
    Ok(result)
}
