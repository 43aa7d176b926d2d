//! Sums straight from the codes. Each step here shortens a reduction, which the general one then finishes.

use super::decode::MAX_SCALES;
use super::vectors::*;
use super::{Packed, computed};
use crate::simd::*;
use crate::tensor::{BLOCK, DType, Layout, Scratch, Tensor};

/// A float32 tensor that has the same sums over the `reduced` dims and is shorter along them.
/// Its elements are computed from the packed bytes as they are read.
pub fn partial_sums(tensor: &Tensor, reduced: &[bool]) -> Option<Tensor> {
    let packed = tensor.encoding::<Packed>().filter(|_| tensor.numel() > 0)?;
    let mut layout = tensor.layout().clone();
    // The order of a sum's terms is free, so reduced dims that adjoin in memory are merged into one run.
    let (mut run_dim, mut run) = (None, 1);
    for dim in layout.dims_by_stride().into_iter().rev() {
        if reduced[dim] && layout.strides[dim] < 0 {
            layout = layout.sliced(dim, layout.shape[dim] - 1, layout.shape[dim], -1);
        }
        if reduced[dim] && layout.shape[dim] > 1 && layout.strides[dim] == run as isize {
            (run_dim, run) = (
                Some(dim),
                run * std::mem::replace(&mut layout.shape[dim], 1),
            );
        }
    }
    match run_dim {
        Some(dim) => along_rows(tensor, packed, layout, dim, run),
        None => across_rows(tensor, packed, layout, reduced),
    }
}

/// Sums each group of 16 or 32 codes of a row. `layout` lacks the `run` of adjacent elements that belongs at `dim`.
fn along_rows(
    tensor: &Tensor,
    packed: &Packed,
    mut layout: Layout,
    dim: usize,
    run: usize,
) -> Option<Tensor> {
    let geometry = &packed.geometry;
    let format = geometry.scheme.format;
    let shared = format.gguf().map_or(geometry.block_len, |gguf| gguf.group);
    let group =
        if shared.is_multiple_of(32) || shared >= geometry.row_len && format.gguf().is_none() {
            32
        } else {
            shared.min(16)
        };
    let is_summable = format
        .float()
        .is_none_or(|float| float.bits == geometry.stored_bits() && float.bits == 4);
    if !is_summable
        || group < 16
        || (group == 16 && !shared.is_multiple_of(16))
        || geometry.row_len < group
    {
        return None;
    }
    // Where a row ends in a short group, only whole rows line up with groups.
    let unit = if geometry.row_len.is_multiple_of(group) {
        group
    } else {
        geometry.row_len
    };
    let groups_in = |elements: isize| {
        (elements % unit as isize == 0)
            .then(|| elements / unit as isize * unit.div_ceil(group) as isize)
    };
    layout.offset = groups_in(layout.offset as isize)? as usize;
    for (stride, &size) in layout.strides.iter_mut().zip(&layout.shape) {
        *stride = if size == 1 { 0 } else { groups_in(*stride)? };
    }
    (layout.shape[dim], layout.strides[dim]) = (groups_in(run as isize)? as usize, 1);
    computed(
        tensor,
        DType::F32,
        layout,
        Box::new(move |packed, first, out| {
            packed.group_sums(group, first, bytemuck::cast_slice_mut(out))
        }),
    )
    .ok()
}

/// Rows in a partial sum down the columns: few enough to add in float32 one after the other.
const STACKED_ROWS: usize = 64;

/// Sums a few rows at a time, down the columns.
fn across_rows(
    tensor: &Tensor,
    packed: &Packed,
    mut layout: Layout,
    reduced: &[bool],
) -> Option<Tensor> {
    let dim = (0..layout.rank())
        .filter(|&dim| reduced[dim])
        .max_by_key(|&dim| layout.shape[dim])?;
    let (size, step) = (layout.shape[dim], layout.strides[dim] as usize);
    let numel = packed.geometry.rows * packed.geometry.row_len;
    // A last, shorter stack is known by running into the end of the storage.
    let first = layout.dims().fold(layout.offset, |first, (size, stride)| {
        first.wrapping_add_signed(stride.min(0) * (size as isize - 1))
    });
    let reaches_end = first as u64 + size as u64 * step as u64 >= numel as u64;
    let rows = (4..=STACKED_ROWS.min(size))
        .rev()
        .find(|&rows| reaches_end || size.is_multiple_of(rows))?;
    if step == 0
        || !layout
            .dims()
            .any(|(size, stride)| stride == 1 && size >= 16)
    {
        return None;
    }
    (layout.shape[dim], layout.strides[dim]) = (
        size.div_ceil(rows),
        if rows < size {
            (step * rows) as isize
        } else {
            0
        },
    );
    computed(
        tensor,
        DType::F32,
        layout,
        Box::new(move |packed, start, out| {
            packed.column_sums(start, step, rows, bytemuck::cast_slice_mut(out))
        }),
    )
    .ok()
}

impl Packed {
    /// For each element from `start`, its sum with the next `rows - 1` that are `step` apart and within the storage.
    fn column_sums(&self, start: usize, step: usize, rows: usize, out: &mut [f32]) {
        let numel = self.geometry.rows * self.geometry.row_len;
        let mut room = Scratch::uninit();
        out.fill(0.0);
        for (index, out) in out.chunks_mut(BLOCK).enumerate() {
            for start in (start + index * BLOCK..numel).step_by(step).take(rows) {
                let row = room.take(out.len().min(numel - start));
                self.decode(start, row);
                add(&mut out[..row.len()], row);
            }
        }
    }

    /// The sums of the groups from number `first` on. Each row starts a new group.
    fn group_sums(&self, group: usize, mut first: usize, mut out: &mut [f32]) {
        let geometry = &self.geometry;
        let (per_row, whole_per_row) = (geometry.row_len.div_ceil(group), geometry.row_len / group);
        let (mut room, mut spread_room) = (Scratch::uninit(), Scratch::uninit());
        while !out.is_empty() {
            let (row, column) = (first / per_row, first % per_row);
            let start = row * geometry.row_len + column * group;
            let most = out.len().min(if per_row == whole_per_row {
                MAX_SCALES / 2
            } else {
                (whole_per_row - column).min(MAX_SCALES / 2)
            });
            let mut count = 1;
            if most == 0 {
                out[0] = self.decoded_sum(start, geometry.row_len % group);
            } else {
                let piece = geometry.piece(start, most * group);
                count = piece.len / group;
                let (sums, factors) = (&mut out[..count], self.factors(&piece, &mut room));
                self.code_sums(start, group, sums);
                if factors.group == group {
                    multiply(sums, factors.scales);
                } else {
                    let each = spread_room.take(count);
                    // With one scale for several rows, groups need not divide the block.
                    spread(
                        factors.scales,
                        if piece.scales == 1 {
                            count
                        } else {
                            factors.group / group
                        },
                        if piece.scales == 1 {
                            0
                        } else {
                            factors.phase / group
                        },
                        each,
                    );
                    multiply(sums, each);
                }
                if let Some(mins) = factors.mins {
                    combine(sums, mins, |sum, min| sum - min * group as f32);
                }
                // An infinite scale makes NaN of a zero code, which the sum of the codes hides.
                if !all_finite(sums) {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = self.decoded_sum(start + index * group, group);
                    }
                }
            }
            (first, out) = (first + count, &mut out[count..]);
        }
    }

    fn decoded_sum(&self, start: usize, len: usize) -> f32 {
        let mut values = [0.0; 32];
        self.decode(start, &mut values[..len]);
        values
            .as_chunks::<4>()
            .0
            .iter()
            .fold(splat(0.0f32), |sums, four| sums + load(four))
            .reduce_sum()
    }

    /// The sum of the codes in each group from element `start`, up to the next padding.
    fn code_sums(&self, start: usize, group: usize, out: &mut [f32]) {
        let geometry = &self.geometry;
        let format = geometry.scheme.format;
        let bytes = &self.bytes[geometry.locate(start).0..];
        let bits = geometry.stored_bits();
        let mut room = Scratch::uninit();
        let (bytes, bits, stride) = match format.gguf().map(|gguf| (gguf, gguf.sole_plane())) {
            None => (bytes, bits, group * bits as usize / 8),
            Some((gguf, Some(at))) => (&bytes[at..], bits, gguf.bytes),
            Some(_) => {
                let codes = room.take(out.len() * group);
                self.read_codes(start, codes);
                (bytemuck::cast_slice(codes), 8, group)
            }
        };
        // What each half of a byte adds. e2m1's values are doubled, to make them whole.
        let (nibbles, factor) = match (format.gguf(), format.float()) {
            (Some(gguf), _) => (
                load(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15i8]) - gguf.zero,
                1.0,
            ),
            (_, Some(_)) => (
                load(&[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12i8]),
                0.5,
            ),
            _ if bits == 4 => (
                load(&[0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1i8]),
                1.0,
            ),
            _ => (
                load(&[0, 1, -2, -1, 1, 2, -1, 0, -2, -1, -4, -3, -1, 0, -3, -2i8]),
                1.0,
            ),
        };
        let kernel = match (bits, group * bits as usize / 8) {
            (8, 32) => sum_groups::<32, false>,
            (8, _) => sum_groups::<16, false>,
            (_, 16) => sum_groups::<16, true>,
            (_, 8) => sum_groups::<8, true>,
            _ => sum_groups::<4, true>,
        };
        // Four groups are read at a time, which may be more than is left.
        let whole = (out.len() / 4).min(bytes.len() / (4 * stride));
        let (fours, rest) = out.split_at_mut(4 * whole);
        kernel(bytes, stride, nibbles, factor, fours.as_chunks_mut().0);
        if !rest.is_empty() {
            let bytes = &bytes[4 * whole * stride..];
            let (mut padded, mut sums) = ([0; 4 * 34], [[0.0; 4]]);
            let bytes = bytes.get(..4 * stride).unwrap_or_else(|| {
                padded[..bytes.len()].copy_from_slice(bytes);
                &padded
            });
            kernel(bytes, stride, nibbles, factor, &mut sums);
            rest.copy_from_slice(&sums[0][..rest.len()]);
        }
    }
}

/// Sums groups of `BYTES` bytes that are `stride` apart: the bytes themselves, or what `nibbles` gives for their halves.
#[inline(never)]
fn sum_groups<const BYTES: usize, const NIBBLES: bool>(
    bytes: &[u8],
    stride: usize,
    nibbles: I8,
    factor: f32,
    out: &mut [[f32; 4]],
) {
    assert!(stride >= BYTES && out.len() * 4 * stride <= bytes.len());
    let (mask, ones, factor) = (held(0xfu8), held(1i16), splat(factor));
    let pairs = |at: *const u8| {
        // SAFETY: every load lies within the four groups that the assertion allows for each output.
        let bytes = unsafe { load_at(at) };
        let terms = if NIBBLES {
            nibbles.swizzle_dyn(bytes & mask) + nibbles.swizzle_dyn(shift_down(bytes, 4) & mask)
        } else {
            bytes.bitcast()
        };
        terms.pairwise_widening_add()
    };
    let quads = |at: *const u8| {
        if BYTES == 32 {
            pairs(at) + pairs(at.wrapping_add(16))
        } else {
            pairs(at)
        }
        .pairwise_dot_product(ones)
    };
    let halve =
        |first: I32, second: I32| first.saturating_narrow(second).pairwise_dot_product(ones);
    let mut at = bytes.as_ptr();
    for out in out {
        let sums = match BYTES {
            4 => quads(at),
            8 => halve(quads(at), quads(at.wrapping_add(16))),
            _ => {
                let [a, b, c, d] = four!(|i| quads(at.wrapping_add(i * stride)));
                halve(halve(a, b), halve(c, d))
            }
        };
        store(out, sums.to_float::<F32>() * factor);
        at = at.wrapping_add(4 * stride);
    }
}
