//! Sums straight from the codes. Each step here shortens a reduction, which the general one then finishes.

use super::decode::{MAX_SCALES, ScaleReader};
use super::geometry::Piece;
use super::vectors::*;
use super::{Kind, Packed, computed};
use crate::simd::*;
use crate::tensor::{BLOCK, DType, Layout, Scratch, Tensor};
use seq_macro::seq;

/// A float32 tensor that has the same sums over the `reduced` dims and is shorter along them.
/// Its elements are computed from the packed bytes as they are read.
pub fn partial_sums(tensor: &Tensor, reduced: &[bool]) -> Option<Tensor> {
    // Panels are put back in order for the while, so that a sum has the same bits before and after `linear`.
    let tensor = &super::in_stored_order(tensor).ok()?;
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
    fn column_sums(&self, mut start: usize, step: usize, rows: usize, mut out: &mut [f32]) {
        let numel = self.geometry.rows * self.geometry.row_len;
        let mut room = Scratch::uninit();
        while !out.is_empty() {
            let mut len =
                self.word_column_sums(start, step, rows.min((numel - start).div_ceil(step)), out);
            if len == 0 {
                len = out.len().min(BLOCK);
                out[..len].fill(0.0);
                for start in (start..numel).step_by(step).take(rows) {
                    let row = room.take(len.min(numel - start));
                    self.decode(start, row);
                    add(&mut out[..row.len()], row);
                }
            }
            (start, out) = (start + len, &mut out[len..]);
        }
    }

    /// [`Packed::column_sums`] in registers, for integer codes that share a scale 32 at a time. Gives how many it did.
    fn word_column_sums(&self, start: usize, step: usize, rows: usize, out: &mut [f32]) -> usize {
        let geometry = &self.geometry;
        let (line, bits) = (geometry.axes[0], geometry.stored_bits() as usize);
        let (at, _, rest) = geometry.locate(start);
        let first = geometry.piece(start, out.len().min(rest).min(BLOCK));
        // Every row must have the same place in its blocks and its words.
        let is_regular = (line.blocks == 1
            && step.is_multiple_of(line.size)
            && step.is_multiple_of(geometry.row_len))
            || (line.block | first.phase).is_multiple_of(32)
                && (step.is_multiple_of(line.size)
                    || line.size.is_multiple_of(line.block)
                        && line.size == geometry.rows * geometry.row_len
                        && step.is_multiple_of(line.block));
        let is_aligned = (start % geometry.row_len).is_multiple_of(32)
            && (rest == usize::MAX && step.is_multiple_of(32)
                || step.is_multiple_of(geometry.row_len));
        let is_inside = start + (rows - 1) * step + first.len <= geometry.rows * geometry.row_len;
        if !matches!(geometry.scheme.format.kind, Kind::Integer { .. })
            || !is_regular
            || !is_aligned
            || !is_inside
        {
            return 0;
        }
        let (mut scale_room, mut room) = (Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut room);
        let scales: &mut [[f32; STACKED_ROWS]] = scale_room.take(STACKED_ROWS);
        let first = Piece {
            scales: first.scales.min(STACKED_ROWS),
            ..first
        };
        let len = first.len.min(first.scales * first.block - first.phase);
        for row in 0..rows {
            let piece = Piece {
                first_scale: geometry.scale_index(start + row * step),
                ..first
            };
            for (column, &scale) in scales
                .iter_mut()
                .zip(&reader.factors(&piece, piece.len).scales[..first.scales])
            {
                column[row % STACKED_ROWS] = scale;
            }
        }
        let kernel = match bits {
            8 => sum_columns::<8>,
            4 => sum_columns::<4>,
            _ => sum_columns::<2>,
        };
        let byte_step = geometry.locate(step).0;
        for (index, out) in out[..len].chunks_mut(32).enumerate() {
            let Some(bytes) = self.bytes[at + index * 4 * bits..]
                .get(..(rows - 1) * byte_step + (4 * bits).max(16))
            else {
                return 32 * index;
            };
            let sums = kernel(
                bytes,
                byte_step,
                &scales[(first.phase + 32 * index) / first.block][..rows],
            );
            out.copy_from_slice(&sums[..out.len()]);
        }
        len
    }

    /// The sums of the groups from number `first` on. Each row starts a new group.
    fn group_sums(&self, group: usize, first: usize, out: &mut [f32]) {
        let geometry = &self.geometry;
        let per_row = geometry.row_len.div_ceil(group);
        let element = |group_number: usize| {
            group_number / per_row * geometry.row_len + group_number % per_row * group
        };
        let (mut room, mut spread_room) = (Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut room);
        for (index, out) in out.chunks_mut(MAX_SCALES / 2).enumerate() {
            let first = first + index * (MAX_SCALES / 2);
            let (start, len) = (element(first), element(first + out.len()) - element(first));
            let (mut done, mut column) = (0, start % geometry.row_len);
            for piece in geometry.pieces(start, len) {
                let factors = reader.factors(&piece, len);
                let (from, mut at) = (done, 0);
                while at < piece.len {
                    let run = (piece.len - at).min(if per_row * group == geometry.row_len {
                        len
                    } else {
                        geometry.row_len - column
                    });
                    self.code_sums(start + piece.at + at, run, group, &mut out[done..]);
                    column = if column + run < geometry.row_len {
                        column + run
                    } else {
                        0
                    };
                    (done, at) = (done + run.div_ceil(group), at + run);
                }
                let sums = &mut out[from..done];
                if factors.group == group && piece.scales >= sums.len()
                    || geometry.scheme.format.gguf().is_some()
                {
                    multiply(sums, factors.scales);
                } else {
                    // A block is a whole number of groups, or of rows.
                    let groups = |elements: usize| {
                        elements / geometry.row_len * per_row
                            + (elements % geometry.row_len).div_ceil(group)
                    };
                    let each = spread_room.take(sums.len() + 4);
                    spread(
                        factors.scales,
                        groups(factors.group),
                        groups(factors.phase),
                        sums.len(),
                        each,
                    );
                    multiply(sums, each);
                }
                if let Some(mins) = factors.mins {
                    let (whole, short) = sums.split_at_mut(piece.len / group);
                    combine(whole, mins, |sum, min| sum - min * group as f32);
                    short
                        .iter_mut()
                        .for_each(|sum| *sum -= mins[whole.len()] * (piece.len % group) as f32);
                }
            }
            // An infinite scale makes NaN of a zero code, which the sum of the codes hides.
            if !all_finite(out) {
                for (number, sum) in (first..).zip(out) {
                    *sum = self.decoded_sum(element(number), element(number + 1) - element(number));
                }
            }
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

    /// Writes the sum of the codes in each group of a run that has no padding. It may overwrite the rest of `out`.
    fn code_sums(&self, start: usize, len: usize, group: usize, out: &mut [f32]) {
        let (count, short) = (len >> group.trailing_zeros(), len & (group - 1));
        let geometry = &self.geometry;
        let format = geometry.scheme.format;
        let bytes = &self.bytes[geometry.locate(start).0..];
        let bits = geometry.stored_bits();
        let mut room = Scratch::uninit();
        let (bytes, bits, stride) = match format.gguf().map(|gguf| (gguf, gguf.sole_plane())) {
            None => (bytes, bits, group * bits as usize / 8),
            Some((gguf, Some(at))) => (&bytes[at..], bits, gguf.bytes),
            Some(_) => {
                let codes = room.take(len);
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
        let mut fours = count.div_ceil(4).min(out.len() / 4);
        while fours * 4 * stride > bytes.len() {
            fours -= 1;
        }
        kernel(
            bytes,
            stride,
            nibbles,
            factor,
            &mut out.as_chunks_mut().0[..fours],
        );
        if 4 * fours < count {
            let bytes = &bytes[4 * fours * stride..];
            let (mut padded, mut sums) = ([0; 4 * 34], [[0.0; 4]]);
            let kept = bytes.len().min(padded.len());
            padded[..kept].copy_from_slice(&bytes[..kept]);
            kernel(&padded, stride, nibbles, factor, &mut sums);
            out[4 * fours..count].copy_from_slice(&sums[0][..count - 4 * fours]);
        }
        if short > 0 {
            let mut codes = [0; 64];
            // Reading on into the next row is quicker than stopping short.
            let first = start + count * group;
            let numel = geometry.rows * geometry.row_len;
            self.read_codes(
                first,
                &mut codes[..if first + 64 <= numel { 64 } else { short }],
            );
            let sum = codes[..short].iter().fold(0, |sum, &code| {
                sum + i32::from(if format.float().is_some() {
                    nibbles[code as usize & 15]
                } else {
                    code
                })
            });
            out[count] = sum as f32 * factor;
        }
    }
}

/// For 32 columns of `BITS`-bit codes in rows `step` bytes apart, the sum of each code times its row's scale.
#[inline(never)]
fn sum_columns<const BITS: u32>(bytes: &[u8], step: usize, scales: &[f32]) -> [f32; 32] {
    assert!((scales.len() - 1) * step + (4 * BITS as usize).max(16) <= bytes.len());
    let zero = splat(0.0f32);
    let (mut sums, mut at) = (seq!(_ in 0..8 { [#(zero,)*] }), bytes.as_ptr());
    for &scale in scales {
        // SAFETY: the assertion covers every row.
        let load = |offset: usize| unsafe { load_at(at.add(offset)) }.bitcast::<I32>();
        // Each lane holds eight codes; at eight bits, four in each of two vectors.
        let words = match BITS {
            8 => [load(0), load(16)],
            4 => [load(0), load(0)],
            _ => [load(0).bitcast::<I16>().widen().0, load(0)],
        };
        seq!(K in 0..8 {
            let field: u32 = K;
            let code = (words[(field * BITS / 32) as usize] << (32 - BITS - field * BITS % 32)) >> (32 - BITS);
            sums[K] += code.to_float::<F32>() * scale;
        });
        at = at.wrapping_add(step);
    }
    let (by_field, mut out) = (seq!(K in 0..8 { [#(sums[K].to_array(),)*] }), [0.0; 32]);
    let (apart, pitch) = if BITS == 8 { (16, 4) } else { (4, 8) };
    for half in 0..2 {
        // SAFETY: both squares lie within their arrays.
        unsafe {
            transpose(
                by_field.as_flattened().as_ptr().add(16 * half),
                4,
                out.as_mut_ptr().add(apart * half),
                pitch,
            )
        };
    }
    out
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
