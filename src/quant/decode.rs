//! Turns runs of codes and their scales into float32 values.
#![expect(unsafe_code)]

use super::cursor::{DecodeCursor, RowDistance};
use super::geometry::Piece;
use super::scales::{MAX_SCALES, ScaleReader};
use super::vectors::*;
use super::{Format, Packed};
use crate::tensor::{BLOCK, Scratch};

/// What turns the codes of a run into values: value = scale * code - min.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a> {
    pub scales: &'a [f32],
    pub mins: Option<&'a [f32]>,
    /// How many codes share a scale, and how many of the first scale's codes lie before the run.
    pub group: usize,
    pub phase: usize,
}

/// The most codes, padding included, that are unpacked at once.
const UNPACKED: usize = 3 * BLOCK;

/// A group size that no row reaches, so that the scale never changes within a row.
const ENDLESS: usize = u32::MAX as usize;

/// How many spare bytes must lie before and after the codes that [`Packed::decode_codes`] is given.
pub(super) const MARGIN: usize = 16;

/// The rows and columns that a run of elements covers.
#[derive(Clone, Copy)]
struct RowRange {
    row: usize,
    /// Where the run starts in its first row, rounded down to a multiple of sixteen.
    column: usize,
    /// How many rows follow the first, and the column at which the run ends in the last.
    more_rows: usize,
    end: usize,
}

impl Packed {
    /// Decodes the elements from `start` until `out` is full.
    pub fn decode(&self, start: usize, out: &mut [f32]) {
        self.decode_codes(start, None, out);
    }

    /// [`Packed::decode`], which scales the `given` codes, if any, in place of the stored ones. It unpacks many rows at
    /// once, padding included, and drops the padding as it scales them.
    pub(super) fn decode_codes(&self, mut start: usize, mut given: Option<&[u8]>, mut out: &mut [f32]) {
        let geometry = &self.geometry;
        let (row_len, (unit, unit_bytes)) = (geometry.row_len, geometry.unit());
        let pitch = if given.is_some() { row_len } else { geometry.row_bytes / unit_bytes * unit };
        let (mut code_scratch, mut scale_scratch, mut spread_scratch) =
            (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut scale_scratch);
        while !out.is_empty() {
            let (row, column) = (start / row_len, start % row_len);
            let len = self.stretch_len(row, column, pitch).min(out.len());
            let (last, skipped) = (column + len - 1, column % 16);
            let stretch =
                RowRange { row, column: column - skipped, more_rows: last / row_len, end: last % row_len + 1 };
            let codes = match given {
                Some(codes) => &codes[MARGIN - skipped..len + 2 * MARGIN],
                None => self.unpacked(stretch, pitch, &mut code_scratch),
            };
            let (factors, [scales_before, scale_pitch]) = self.factors(stretch, &mut reader, &mut spread_scratch);
            let mut cursor = DecodeCursor::new(codes, factors);
            let is_even =
                factors.group == ENDLESS && scale_pitch == 0 || factors.group.checked_mul(scale_pitch) == Some(row_len);
            if pitch != row_len || !is_even {
                cursor.in_rows(
                    row_len,
                    RowDistance { codes: stretch.column, scales: scales_before },
                    RowDistance { codes: pitch, scales: scale_pitch },
                );
            }
            // SAFETY: the codes and the scales of every row were just taken, with sixteen to spare.
            unsafe { cursor.write(geometry.scheme.format, skipped, &mut out[..len]) };
            (start, given, out) = (start + len, given.map(|codes| &codes[len..]), &mut out[len..]);
        }
    }

    /// How many elements from this row and column on can be decoded in one go. Their codes and scales must fit the
    /// scratch memory, and the scales of their rows must be evenly spaced.
    fn stretch_len(&self, row: usize, column: usize, pitch: usize) -> usize {
        let geometry = &self.geometry;
        let most = if geometry.shares_scales_by_sixteen() { UNPACKED } else { BLOCK };
        let fitting = MAX_SCALES / geometry.row_blocks;
        let rows =
            if geometry.has_own_row_scales() || fitting == 0 { fitting } else { geometry.rows_with_same_scales(row) };
        match rows.min(most / pitch) {
            0 => most.min(geometry.row_len - column).min(geometry.block_len.saturating_mul(MAX_SCALES - 16)),
            rows => rows * geometry.row_len - column,
        }
    }

    /// The codes of `stretch`, a byte each, in rows that are `pitch` apart. Sixteen spare bytes follow them.
    fn unpacked<'a>(&'a self, stretch: RowRange, pitch: usize, scratch: &'a mut Scratch) -> &'a [u8] {
        let (geometry, (unit, unit_bytes), step) = (&self.geometry, self.geometry.unit(), self.geometry.step());
        let first = stretch.column & !(unit - 1);
        let bytes = &self.bytes[stretch.row * geometry.row_bytes + (first >> unit.ilog2()) * unit_bytes..];
        let count = stretch.more_rows * pitch + stretch.end - first;
        if unit == 1 && bytes.len() >= count + 16 {
            return bytes;
        }
        let codes = scratch.take(count + step + 16);
        geometry.unpack(bytes, &mut codes[..(count + step - 1) & !(step - 1)]);
        &codes[stretch.column - first..]
    }

    /// The factors of `stretch`. Also returns how many scales of its first row lie before it, and the distance from one
    /// row's scales to the next's. Unless every sixteen codes share a scale, each code gets a copy of its own, and
    /// sixteen spare ones follow.
    fn factors<'a>(
        &self,
        stretch: RowRange,
        reader: &'a mut ScaleReader,
        scratch: &'a mut Scratch,
    ) -> (Factors<'a>, [usize; 2]) {
        let (geometry, RowRange { row, column, more_rows, end }) = (&self.geometry, stretch);
        let (row_len, blocks, gguf) = (geometry.row_len, geometry.row_blocks, geometry.scheme.format.gguf());
        let block = gguf.map_or(geometry.block_len, |gguf| gguf.values);
        let (row_scale, mut pitch) = if geometry.has_own_row_scales() {
            (row * blocks, blocks)
        } else {
            (geometry.scale_index(row * row_len), 0)
        };
        let (first, last) = if more_rows == 0 { (column / block, (end - 1) / block) } else { (0, blocks - 1) };
        let scales = more_rows * pitch + last + 1 - first;
        let piece = Piece { at: 0, len: 0, first_scale: row_scale + first, scales, block, phase: 0 };
        let Factors { scales: all, mins, mut group, .. } = reader.factors(&piece, 0);
        let (before, phase) = (column / group, column % group);
        let skipped = before - first * (block / group);
        pitch *= block / group;
        if geometry.shares_scales_by_sixteen() || (block == 1 && all.len() >= scales + 16) {
            if blocks == 1 && gguf.is_none() && (block % 16 != 0 || pitch == 0) {
                // Only the end of a row changes the scale.
                group = ENDLESS;
            }
            let mins = mins.map(|mins| &mins[skipped..]);
            return (Factors { scales: &all[skipped..], mins, group, phase }, [before, pitch]);
        }
        let each = scratch.take(more_rows * row_len + end - column + 16);
        spread(&all[skipped..], block, phase, if more_rows == 0 { end } else { row_len } - column, each);
        for row in 1..=more_rows {
            let len = if row == more_rows { end } else { row_len };
            spread(&all[row * pitch..], block, 0, len, &mut each[row * row_len - column..]);
        }
        (Factors { scales: each, mins: None, group: 1, phase: 0 }, [column, row_len])
    }
}

/// Turns `len` codes into values. Every sixteen of them must share a scale.
#[inline(never)]
pub(super) fn scale(codes: &[i8], format: &Format, factors: Factors, len: usize, out: &mut [f32]) {
    let groups = factors.mins.map_or(factors.scales.len(), |mins| mins.len().min(factors.scales.len()));
    assert!(len == 0 || (factors.phase + len) as u64 <= groups as u64 * factors.group as u64);
    let codes = bytemuck::cast_slice(&codes[..len.next_multiple_of(16)]);
    // SAFETY: both were just checked.
    unsafe { DecodeCursor::new(codes, factors).write(format, 0, &mut out[..len]) };
}
