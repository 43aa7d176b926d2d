//! The loop planner: walks up to four layouts of one shape together, in rectangles that suit the cache.

use super::copy::Grid;
use super::{BLOCK, Layout};
use crate::parallel;
use smallvec::SmallVec;

pub const MAX_OPERANDS: usize = 4;

/// A rectangle of a storage's elements.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Region {
    pub offset: usize,
    pub rows: usize,
    pub cols: usize,
    pub row_stride: isize,
    pub col_stride: isize,
}

impl Region {
    /// One row of `len` elements.
    pub fn line(offset: usize, len: usize, stride: isize) -> Self {
        Self { offset, rows: 1, cols: len, row_stride: 0, col_stride: stride }
    }

    pub fn len(&self) -> usize {
        self.rows * self.cols
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether its elements, row after row, are one run of the storage.
    pub fn is_dense(&self) -> bool {
        (self.col_stride == 1 || self.cols == 1) && (self.rows == 1 || self.row_stride == self.cols as isize)
    }

    pub fn grid(&self) -> Grid {
        Grid { offset: self.offset, row_stride: self.row_stride, col_stride: self.col_stride }
    }

    pub fn transposed(&self) -> Self {
        Self { rows: self.cols, cols: self.rows, row_stride: self.col_stride, col_stride: self.row_stride, ..*self }
    }

    pub(super) fn halves(&self, by_rows: bool) -> (Self, Self) {
        if !by_rows {
            let (first, second) = self.transposed().halves(true);
            return (first.transposed(), second.transposed());
        }
        // A power of two keeps the pieces whole vectors.
        let rows = self.rows.next_power_of_two() / 2;
        let offset = self.offset.wrapping_add_signed(rows as isize * self.row_stride);
        (Self { rows, ..*self }, Self { offset, rows: self.rows - rows, ..*self })
    }
}

/// One loop of a plan.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    pub strides: [isize; MAX_OPERANDS],
}

impl Axis {
    pub const UNIT: Self = Self { size: 1, strides: [0; MAX_OPERANDS] };
}

pub type Axes = SmallVec<[Axis; 4]>;

/// The given dims of some layouts of one shape as loops, outermost first. Dims of size 1 are dropped, and
/// neighbours that every layout steps through evenly are merged.
pub fn merged_axes(layouts: &[&Layout], dims: &[usize]) -> Axes {
    let mut axes = Axes::new();
    for &dim in dims {
        let mut axis = Axis { size: layouts[0].shape[dim], ..Axis::UNIT };
        for (stride, layout) in axis.strides.iter_mut().zip(layouts) {
            *stride = layout.strides[dim];
        }
        let continues = |outer: &Axis| {
            outer
                .strides
                .iter()
                .zip(&axis.strides)
                .all(|(&outer, inner)| outer == inner.wrapping_mul(axis.size as isize))
        };
        match axes.last_mut() {
            _ if axis.size == 1 => {}
            Some(outer) if continues(outer) => *outer = Axis { size: outer.size * axis.size, ..axis },
            _ => axes.push(axis),
        }
    }
    axes
}

/// Moves `offsets` to step number `index` of the nested loops `axes`.
pub fn advance(axes: &[Axis], mut index: usize, offsets: &mut [usize]) {
    for axis in axes.iter().rev() {
        let steps = (index % axis.size) as isize;
        index /= axis.size;
        for (offset, stride) in offsets.iter_mut().zip(&axis.strides) {
            *offset = offset.wrapping_add_signed(steps * stride);
        }
    }
}

/// Rows at least this long are taken one at a time, so that operands need not be gathered to join them.
const LONG_ROW: usize = 512;

/// The columns in a tile of `capacity` elements, when some operand has to be transposed.
fn transposed_cols(capacity: usize) -> usize {
    match capacity / BLOCK {
        ..=1 => 64,
        2..=8 => 128,
        // Not a power of two, whose rows would evict each other from the cache.
        _ => 41 * 16,
    }
}

/// Whether some operand is transposed: its neighbours in memory lie along `rows` and not along `cols`.
fn runs_down(rows: &Axis, cols: &Axis) -> bool {
    rows.strides.iter().zip(&cols.strides).any(|(row, col)| row.unsigned_abs() == 1 && col.unsigned_abs() > 1)
}

/// Tiles that cover a shape, in the memory order of the first layout.
pub struct LoopPlan {
    /// The loops around a tile. The last two step from tile to tile, down and across.
    outer: Axes,
    rows: Axis,
    cols: Axis,
    tile_rows: usize,
    tile_cols: usize,
    offsets: [usize; MAX_OPERANDS],
    operands: usize,
    /// The rows and columns of the planes in which some operand is transposed.
    pub transposed_plane: Option<(usize, usize)>,
    /// The elements in a plane, if the shape is a stack of planes that cannot be merged.
    pub stacked_plane: Option<usize>,
}

impl LoopPlan {
    /// Tiles hold at most [`BLOCK`] elements. The layouts have one shape, which is not empty.
    pub fn new(layouts: &[&Layout]) -> Self {
        Self::with_tile_size(layouts, BLOCK)
    }

    /// Tiles hold at most `capacity` elements.
    pub fn with_tile_size(layouts: &[&Layout], capacity: usize) -> Self {
        let mut outer = merged_axes(layouts, &layouts[0].dims_by_stride());
        let cols = outer.pop().unwrap_or(Axis::UNIT);
        let transposed = outer.iter().rposition(|rows| runs_down(rows, &cols));
        let transposed_plane = transposed.map(|rows| (outer[rows].size, cols.size));
        let mut row_axis = transposed.unwrap_or(outer.len().saturating_sub(1));
        let stacked_plane = (outer.len() > 1).then(|| outer[row_axis].size * cols.size);
        // A tile costs about as much to start as 64 elements to copy.
        // Long rows lose nothing by lying apart, so a large tile may as well be filled with them.
        let is_long = transposed.is_none() && capacity > BLOCK && cols.size >= LONG_ROW / 2;
        let least = if is_long {
            BLOCK
        } else if capacity > BLOCK && cols.size >= 16 {
            LONG_ROW
        } else {
            64
        };
        for (position, axis) in outer.iter().enumerate() {
            if outer[row_axis].size * cols.size < least && axis.size > outer[row_axis].size {
                row_axis = position;
            }
        }
        let rows = if outer.is_empty() { Axis::UNIT } else { outer.remove(row_axis) };
        let widest = if transposed.is_some() { transposed_cols(capacity).max(capacity / rows.size) } else { capacity };
        let tile_cols = cols.size.min(widest);
        let one_row = transposed.is_none() && tile_cols >= LONG_ROW && capacity <= BLOCK;
        // Whole vectors of any dtype are transposed without overlap.
        let fitting = capacity / tile_cols;
        let tallest = if transposed.is_some() && fitting > 16 { fitting & !15 } else { fitting };
        let tile_rows = if one_row {
            1
        } else if rows.size <= fitting {
            rows.size
        } else {
            tallest
        };
        for (axis, tile) in [(&rows, tile_rows), (&cols, tile_cols)] {
            let mut step = Axis { size: axis.size.div_ceil(tile), ..*axis };
            step.strides.iter_mut().for_each(|stride| *stride = stride.wrapping_mul(tile as isize));
            outer.push(step);
        }
        let mut offsets = [0; MAX_OPERANDS];
        offsets.iter_mut().zip(layouts).for_each(|(offset, layout)| *offset = layout.offset);
        Self {
            outer,
            rows,
            cols,
            tile_rows,
            tile_cols,
            offsets,
            operands: layouts.len(),
            transposed_plane,
            stacked_plane,
        }
    }

    /// If each tile is a whole plane, removes a loop around the tiles from the plan and returns it, for the caller to
    /// run with less overhead. That loop covers up to `capacity` elements.
    pub fn stack(&mut self, capacity: usize) -> Axis {
        let (loops, plane) = (self.outer.len() - 2, self.rows.size * self.cols.size);
        let fitting = (0..loops).filter(|&axis| self.outer[axis].size * plane <= capacity);
        let is_whole = (self.tile_rows, self.tile_cols) == (self.rows.size, self.cols.size);
        match fitting.max_by_key(|&axis| self.outer[axis].size) {
            Some(axis) if is_whole => self.outer.remove(axis),
            _ => Axis::UNIT,
        }
    }

    pub fn tiles(&self) -> usize {
        self.outer.iter().map(|axis| axis.size).product()
    }

    /// Tile number `index` in each layout.
    pub fn tile(&self, index: usize) -> [Region; MAX_OPERANDS] {
        let [.., down, across] = &self.outer[..] else {
            return Default::default();
        };
        let rows = self.tile_rows.min(self.rows.size - index / across.size % down.size * self.tile_rows);
        let cols = self.tile_cols.min(self.cols.size - index % across.size * self.tile_cols);
        let mut offsets = self.offsets;
        advance(&self.outer, index, &mut offsets[..self.operands]);
        let region = |operand: usize| Region {
            offset: offsets[operand],
            rows,
            cols,
            row_stride: self.rows.strides[operand],
            col_stride: self.cols.strides[operand],
        };
        [region(0), region(1), region(2), region(3)]
    }

    /// Shares the tiles among the threads, given the cost of one element.
    pub fn run(&self, cost: usize, job: &(dyn Fn(std::ops::Range<usize>) + Sync)) {
        parallel::ranges(self.tiles(), cost * self.tile_rows * self.tile_cols, job);
    }
}
