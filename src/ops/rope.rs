//! Rotary position embedding (RoPE): each pair of a row's values is rotated by an angle, the position times the pair's
//! frequency.
#![expect(unsafe_code)]

use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::staging::{FlatReader, OutputTensor};
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel;
use crate::simd::{math, *};
use crate::tensor::{Axis, BLOCK, Buffer, DType, HeapScratch, Layout, Region, Shape, Tensor, advance, merged_axes};
use std::f64::consts::TAU;

/// The frequency of each pair in a row of `size`, in radians per position: `theta^(-2 pair / size)`.
pub fn frequencies(size: usize, theta: f64) -> Result<Buffer<f64>> {
    let mut frequencies = Buffer::uninit(size / 2)?;
    let ratio = math::pow::<f64>(splat(theta), splat(-2.0 / size as f64))[0];
    let mut frequency = 1.0;
    for slot in frequencies.iter_mut() {
        *slot = frequency;
        frequency *= ratio;
    }
    Ok(frequencies)
}

/// The cosines and sines for some positions.
struct Rotations<T: FloatLane> {
    /// All the cosines, by position and then by pair, and then the sines.
    table: Buffer<T>,
    pairs: usize,
    interleaved: bool,
}

impl<T: FloatLane> Rotations<T> {
    /// A pair is two neighbours if `interleaved`, or else one value from each half of the row.
    #[inline(never)]
    fn new(positions: &[f64], frequencies: &[f64], interleaved: bool) -> Result<Self> {
        let pairs = frequencies.len();
        let len = positions.len().saturating_mul(pairs).saturating_add(3) & !3;
        let mut table = Buffer::<T>::uninit(len.saturating_mul(2))?;
        let (cosines, sines) = table.split_at_mut(len);
        cosines[len.saturating_sub(4)..].fill(T::zero());
        for (position, angles) in positions.iter().zip(cosines.chunks_mut(pairs.max(1))) {
            for (angle, frequency) in angles.iter_mut().zip(frequencies) {
                // The angle is reduced modulo 2π in float64, so that a far position is as exact as a near one.
                let exact = position * frequency;
                let rest = exact - (exact * (1.0 / TAU)).round_ties_even() * TAU;
                *angle = num_traits::cast::<_, T>(rest).unwrap_or(T::nan());
            }
        }
        for (cosines, sines) in cosines.chunks_exact_mut(T::LANES).zip(sines.chunks_exact_mut(T::LANES)) {
            let (sine, cosine) = math::sin_cos::<T>(load(cosines));
            store(cosines, cosine);
            store(sines, sine);
        }
        Ok(Self { table, pairs, interleaved })
    }

    /// # Safety
    /// Both rows have all their pairs. They may be the same.
    #[inline(never)]
    unsafe fn rotate_pairs(&self, index: usize, from: *const T, to: *mut T) {
        let pairs = self.pairs;
        let cosines = &self.table[index * pairs..][..pairs];
        let sines = &self.table[self.table.len() / 2 + index * pairs..][..pairs];
        let table = [cosines.as_ptr(), sines.as_ptr()];
        unsafe { rotate_row(from, to, pairs, self.interleaved, [table, table]) };
    }
}

/// `[positions, 2 * pairs]` in float32: for each position the cosines of its pairs, and then their sines.
pub fn table(positions: &[f64], frequencies: &[f64]) -> Result<Tensor> {
    let (pairs, Rotations { table, .. }) = (frequencies.len(), Rotations::<f32>::new(positions, frequencies, false)?);
    let mut rows = Tensor::uninit(DType::F32, &[positions.len(), 2 * pairs])?;
    for (index, half) in rows.values_mut().chunks_exact_mut(pairs.max(1)).enumerate() {
        half.copy_from_slice(&table[index % 2 * (table.len() / 2) + index / 2 * pairs..][..pairs]);
    }
    Ok(rows)
}

/// Rotates a token's `heads` in place, by its row of a [`table`].
pub fn rotate_heads(heads: &mut [f32], rotation: &[f32], interleaved: bool) {
    let (cosines, sines) = rotation.split_at(rotation.len() / 2);
    for head in heads.chunks_exact_mut(rotation.len()) {
        let (head, table) = (head.as_mut_ptr(), [cosines.as_ptr(), sines.as_ptr()]);
        // SAFETY: the head and both tables have all their pairs.
        unsafe { rotate_row(head, head, cosines.len(), interleaved, [table, table]) };
    }
}

/// `tables` has the cosines and sines for the first value of each pair, and those for the second.
///
/// # Safety
/// Both rows have all their pairs, and each table a value for each. The rows may be the same.
#[inline(always)]
unsafe fn rotate_row<T: FloatLane>(
    from: *const T,
    to: *mut T,
    pairs: usize,
    interleaved: bool,
    tables: [[*const T; 2]; 2],
) {
    let [[x_cos, x_sin], [y_cos, y_sin]] = tables;
    let mut pair = 0;
    unsafe {
        while pair + T::LANES <= pairs {
            let of_x = (load_at(x_cos.add(pair)), load_at(x_sin.add(pair)));
            let of_y = (load_at(y_cos.add(pair)), load_at(y_sin.add(pair)));
            let rotated = |(x, y): (V<T>, V<T>)| (x * of_x.0 - y * of_x.1, y * of_y.0 + x * of_y.1);
            let (first, second, (x, y));
            if interleaved {
                (first, second) = (2 * pair, 2 * pair + T::LANES);
                let apart = rotated(load_at(from.add(first)).deinterleave(load_at(from.add(second))));
                (x, y) = apart.0.interleave(apart.1);
            } else {
                (first, second) = (pair, pair + pairs);
                (x, y) = rotated((load_at(from.add(first)), load_at(from.add(second))));
            }
            store_at(to.add(first), x);
            store_at(to.add(second), y);
            pair += T::LANES;
        }
        for pair in pair..pairs {
            let (first, second) = if interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pair + pairs) };
            let (x, y) = (*from.add(first), *from.add(second));
            *to.add(first) = x * *x_cos.add(pair) - y * *x_sin.add(pair);
            *to.add(second) = y * *y_cos.add(pair) + x * *y_sin.add(pair);
        }
    }
}

/// How a row and its tables are divided into pairs.
#[derive(Clone, Copy, PartialEq)]
pub enum Pairing {
    /// Two neighbours, with one cosine and sine.
    Interleaved,
    /// A value from each half, with one cosine and sine.
    Halves,
    /// A value from each half. The tables have halves too, so each value has its own cosine and sine.
    HalvesWithOwnAngles,
}

impl Pairing {
    pub fn new(interleaved: bool) -> Self {
        if interleaved { Self::Interleaved } else { Self::Halves }
    }
}

/// Rotates the start of each row of `x` by given cosines and sines, whose rows broadcast to those of `x`. Their length
/// tells how many pairs there are. The result keeps the order that `x` has in memory.
pub fn rotate(x: &Tensor, cosines: &Tensor, sines: &Tensor, pairing: Pairing) -> Result<Tensor> {
    let last = |x: &Tensor| x.shape().last().copied();
    let (size, width) = (last(x).unwrap_or(0), last(cosines).unwrap_or(0));
    let rotated = if pairing == Pairing::HalvesWithOwnAngles { width } else { 2 * width };
    ensure!(
        x.rank().min(cosines.rank()) > 0 && last(sines) == Some(width) && rotated.is_multiple_of(2) && rotated <= size,
        Shape,
        "cosines {} and sines {} do not fit the pairs of input {}",
        List(cosines.shape()),
        List(sines.shape()),
        List(x.shape())
    );
    let (dtype, rank) = (x.dtype().or_float(), x.rank());
    let with_plain_rows = |x: &Tensor| match x.storage_bytes() {
        Some(_) if x.dtype() == dtype.compute() && x.layout().strides.last() == Some(&1) => Ok(x.clone()),
        _ => x.dense_as(dtype.compute()),
    };
    let operands = [with_plain_rows(x)?, with_plain_rows(cosines)?, with_plain_rows(sines)?];
    let mut table_shape = Shape::from_slice(x.shape());
    table_shape[rank - 1] = width;
    let [source, cosines, sines] = operands.each_ref().map(Tensor::layout);
    let layouts = [source, &cosines.broadcast_to(&table_shape)?, &sines.broadcast_to(&table_shape)?];
    let mut out = Tensor::uninit_with(dtype.compute(), source.compacted())?;
    let mut order = out.layout().dims_by_stride();
    order.retain(|dim| *dim != rank - 1);
    let mut outer = merged_axes(&layouts, &order);
    let inner = outer.pop().unwrap_or(Axis::UNIT);
    let rotate_pairs: RotateByTables = dispatch!(float, dtype, T => rotate_by_tables::<T>);
    let (stored, bytes) = (operands.each_ref().map(|x| x.storage_bytes().unwrap_or_default()), out.dtype().width());
    parallel::rows(out.bytes_mut(), size * bytes, 2 * size, &|first, rows| {
        let (mut line, mut step, mut starts) = (first / inner.size, first % inner.size, None);
        for row in rows.chunks_exact_mut(size * bytes) {
            let start = starts.get_or_insert_with(|| {
                let mut offsets = layouts.map(|layout| layout.offset);
                advance(&outer, line, &mut offsets);
                offsets
            });
            let at = |operand: usize| start[operand].wrapping_add_signed(step as isize * inner.strides[operand]);
            let rest = |operand: usize| stored[operand].get(at(operand) * bytes..).unwrap_or_default();
            rotate_pairs([rest(0), rest(1), rest(2)], rotated / 2, pairing, row);
            step += 1;
            if step == inner.size {
                (line, step, starts) = (line + 1, 0, None);
            }
        }
    });
    out.cast(dtype)
}

type RotateByTables = fn([&[u8]; 3], usize, Pairing, &mut [u8]);

/// Rotates one row. The three slices start at its input, its cosines and its sines.
fn rotate_by_tables<T: FloatLane>([from, cosines, sines]: [&[u8]; 3], pairs: usize, pairing: Pairing, to: &mut [u8]) {
    let (half, len) = (pairs * size_of::<T>(), to.len());
    let gap = if pairing == Pairing::HalvesWithOwnAngles { half } else { 0 };
    assert!(2 * half <= len && len <= from.len() && gap + half <= cosines.len().min(sines.len()));
    if 2 * half < len {
        to[2 * half..].copy_from_slice(&from[2 * half..len]);
    }
    let tables = |start: usize| [cosines[start..].as_ptr().cast::<T>(), sines[start..].as_ptr().cast()];
    let (from, to) = (from.as_ptr().cast(), to.as_mut_ptr().cast());
    // SAFETY: the lengths were checked, and tensors are aligned.
    unsafe { rotate_row(from, to, pairs, pairing == Pairing::Interleaved, [tables(0), tables(gap)]) };
}

/// Rotates dense rows into an output, by the positions from some index of the table on.
type RotateRows<'a> = dyn Fn(usize, &[u8], &mut [u8]) + Sync + 'a;

pub fn rope(x: &Tensor, positions: &Tensor, theta: f64, interleaved: bool) -> Result<Tensor> {
    ensure!(
        positions.dtype().is_int(),
        Dtype,
        "positions must be integers, not {}; convert with to(\"int32\")",
        positions.dtype_name()
    );
    ensure!(theta > 0.0 && theta.is_finite(), Value, "theta must be finite and above 0");
    let (&size, rows) = x.shape().split_last().unwrap_or((&1, &[]));
    // Positions of any other rank are ambiguous: a dim meant for the batch would broadcast over the heads.
    let fits = size.is_multiple_of(2)
        && (positions.rank() == 1 || positions.rank() == rows.len())
        && positions.shape().last() == rows.last();
    let places = Layout::contiguous(positions.shape()).broadcast_to(rows);
    let (true, Ok(places)) = (fits, places) else {
        crate::error::fail!(
            Shape,
            "input {} and positions {} do not fit; expected [..., length, size] with an even size, and [length] or \
             a shape such as [batch, 1, length] with a dim for each but the last",
            List(x.shape()),
            List(positions.shape())
        );
    };
    let mut out = Tensor::uninit(x.dtype().or_float(), x.shape())?;
    if out.numel() == 0 {
        return Ok(out);
    }
    let (computed, count) = (out.dtype().compute(), out.numel() / size);
    let (x, positions) = (FlatReader::new(x, computed), positions.dense_as(DType::F64)?);
    let frequencies = frequencies(size, theta)?;
    let axes = merged_axes(&[&places], &(0..rows.len()).collect::<Shape>());
    let length = rows.last().map_or(1, |&length| length);
    let step = (2 * BLOCK).div_ceil(size);
    let blocks = pieces(count, step);
    let tasks = tasks_for(2 * out.numel() as u64);
    let output = OutputTensor::new(&mut out);
    let run = |rotate_pairs: &RotateRows| {
        try_ranges(blocks, tasks, &|share| {
            let (mut scratch, mut writer, row_bytes) =
                (HeapScratch::default(), output.writer(computed), size * computed.width());
            for block in share {
                let rows = piece(count, step, block);
                let values = x.read(rows.start * size..rows.end * size, &mut scratch)?;
                // SAFETY: blocks do not overlap.
                let rotated = unsafe { writer.begin(Region::line(rows.start * size, rows.len() * size, 1))? };
                let mut row = rows.start;
                while row < rows.end {
                    let (mut index, end) = ([0], rows.end.min(row + length - row % length));
                    advance(&axes, row, &mut index);
                    let part = (row - rows.start) * row_bytes..(end - rows.start) * row_bytes;
                    rotate_pairs(index[0], &values[part.clone()], &mut rotated[part]);
                    row = end;
                }
                writer.finish()?;
            }
            Ok(())
        })
    };
    dispatch!(float, computed, T => {
        let rotations = Rotations::<T>::new(positions.values(), &frequencies, interleaved)?;
        run(&|first, from, to| {
            let (from, to): (&[T], &mut [T]) = (bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to));
            for row in 0..to.len() / size {
                // SAFETY: both rows are whole.
                unsafe {
                    rotations.rotate_pairs(first + row, from.as_ptr().add(row * size), to.as_mut_ptr().add(row * size))
                };
            }
        })
    })?;
    Ok(out)
}
