//! Cuts a reduction into tiles of results, and each tile's elements into a binary tree of blocks.
//! The tree depends on the layout alone, so results do not depend on threads.

use super::Over;
use super::kernels::{LONGEST_ROW, MOST_ROWS};
use crate::tensor::{Axes, Axis, Layout, Region, advance, merged_axes};
use std::ops::Range;

/// The operands of a plan's axes: the elements, the results, and each element's position among those of its result.
pub const INPUT: usize = 0;
pub const OUTPUT: usize = 1;
pub const POSITION: usize = 2;

/// The most results in a tile. Half as many along rows, where each takes a vector.
pub const TILE: usize = 1024;
/// The most elements that are converted or gathered at once.
pub const STAGED: usize = 4096;
/// A block costs about as much to start as this many elements to gather.
const SMALL_BLOCK: usize = 128;
/// Narrow rows are joined up to this length.
const JOINED_ROW: usize = 256;

/// Decoding skips no elements up to this stride, and takes them one by one past it.
const DECODED_STRIDE: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    /// What the kernels take.
    Readable,
    Plain,
    Encoded,
}

pub struct Plan {
    /// The loops around tiles. The last steps along `kept`.
    tiles: Axes,
    /// The reduced loops around blocks.
    blocks: Axes,
    /// The two directions of a block.
    pub kept: Axis,
    pub reduced: Axis,
    /// Whether a block's rows run in the reduced direction.
    pub along: bool,
    /// Whether kernels read the storage itself.
    pub in_place: bool,
    /// If not 0, a block is a stack of whole gapless matrices, each reduced to one row of this many results.
    pub stacked_cols: usize,
    tile_len: usize,
    most_joined: usize,
    offsets: [usize; 3],
}

/// Some neighbouring results.
pub struct Tile {
    offsets: [usize; 3],
    pub len: usize,
}

/// A node of the tree: steps of the loops around blocks, and of the reduced direction.
#[derive(Clone)]
pub struct Span {
    outer: Range<usize>,
    pub inner: Range<usize>,
}

fn reach(axis: &Axis) -> usize {
    axis.strides[INPUT].unsigned_abs().wrapping_sub(1)
}

/// Takes out the axis with the shortest stride other than 0.
fn take_nearest(axes: &mut Axes) -> Axis {
    let nearest = (0..axes.len()).min_by_key(|&place| reach(&axes[place]));
    nearest.map_or(Axis::UNIT, |place| axes.remove(place))
}

/// The merged loops of a reduction, from the longest stride to the shortest.
fn axes(layout: &Layout, over: Over, ordered: bool) -> Axes {
    let (mut results, mut positions) = (1, isize::from(ordered));
    if layout.is_contiguous() && (0..layout.rank()).all(|dim| over.reduces(dim)) {
        return Axes::from_slice(&[Axis { size: layout.numel(), strides: [1, 0, positions, 0] }]);
    }
    let (mut output, mut position) = (layout.clone(), layout.clone());
    for (dim, &size) in layout.shape.iter().enumerate().rev() {
        if over.reduces(dim) {
            (output.strides[dim], position.strides[dim]) = (0, positions);
            positions *= size as isize;
        } else {
            (output.strides[dim], position.strides[dim]) = (results, 0);
            results *= size as isize;
        }
    }
    merged_axes(&[layout, &output, &position], &layout.dims_by_stride())
}

/// The loop over an axis in steps of `len`.
fn steps(mut axis: Axis, len: usize) -> Axis {
    axis.strides.iter_mut().for_each(|stride| *stride = stride.wrapping_mul(len as isize));
    Axis { size: axis.size.div_ceil(len), ..axis }
}

impl Plan {
    /// `layout` is not empty. `ordered`: positions are wanted. `stackable`: the caller can take stacks.
    pub fn new(layout: &Layout, over: Over, storage: Storage, ordered: bool, stackable: bool) -> Self {
        let mut offsets = [layout.offset, 0, 0];
        let (mut tiles, mut blocks) = (Axes::new(), Axes::new());
        for &(mut axis) in axes(layout, over, ordered).iter() {
            if axis.strides[INPUT] < 0 && axis.strides[POSITION] == 0 {
                advance(&[axis], axis.size - 1, &mut offsets);
                axis.strides.iter_mut().for_each(|stride| *stride = -*stride);
            }
            if axis.strides[OUTPUT] == 0 { &mut blocks } else { &mut tiles }.push(axis);
        }
        let (mut kept, mut reduced) = (take_nearest(&mut tiles), take_nearest(&mut blocks));
        let matrix = [kept.size.wrapping_mul(reduced.size) as isize, kept.size as isize];
        let stacks = stackable
            && kept.size <= JOINED_ROW / 2
            && reduced.size <= MOST_ROWS
            && kept.strides[..POSITION] == [1, 1]
            && reduced.strides[INPUT] == kept.size as isize;
        if let Some(stack) = tiles.last().copied().filter(|stack| stacks && stack.strides[..POSITION] == matrix) {
            let (cols, height) = (kept.size, stack.size.min(TILE / kept.size));
            tiles.pop();
            tiles.push(steps(stack, height));
            kept.size *= stack.size;
            let in_place = storage == Storage::Readable;
            return Self {
                tiles,
                blocks,
                kept,
                reduced,
                along: false,
                in_place,
                stacked_cols: cols,
                tile_len: height * cols,
                most_joined: 1,
                offsets,
            };
        }
        for axis in tiles.iter_mut().chain(blocks.iter_mut()) {
            let gathers = storage != Storage::Encoded || reach(axis) < DECODED_STRIDE;
            let small = gathers && kept.size * reduced.size < SMALL_BLOCK;
            let chosen = if axis.strides[OUTPUT] == 0 { &mut reduced } else { &mut kept };
            if small && axis.size > chosen.size {
                std::mem::swap(axis, chosen);
            }
        }
        // What must be gathered anyway is laid out with its longer side as rows.
        let along = match (reach(&reduced), reach(&kept)) {
            (0, _) => true,
            (_, 0) => false,
            _ if kept.size.min(reduced.size) < 16 => reduced.size > kept.size,
            (reduced, kept) => reduced < kept,
        };
        let (rows, cols) = if along { (&kept, &reduced) } else { (&reduced, &kept) };
        let in_place = storage == Storage::Readable && cols.strides[INPUT] == 1 && rows.strides[INPUT] >= 0;
        let widest = if along { (2 * LONGEST_ROW / reduced.size).clamp(1, TILE / 2) } else { TILE };
        let tile_len = kept.size.min(widest);
        let gapless = reduced.strides[INPUT] == kept.strides[INPUT].wrapping_mul(kept.size as isize);
        let joinable = gapless && !along;
        let most_joined = if joinable { 1 << (JOINED_ROW / kept.size).clamp(1, MOST_ROWS).ilog2() } else { 1 };
        tiles.push(steps(kept, tile_len));
        Self { tiles, blocks, kept, reduced, along, in_place, stacked_cols: 0, tile_len, most_joined, offsets }
    }

    pub fn tile_count(&self) -> usize {
        self.tiles.iter().map(|axis| axis.size).product()
    }

    pub fn tile(&self, index: usize) -> Tile {
        let mut offsets = self.offsets;
        advance(&self.tiles, index, &mut offsets);
        let done = self.tiles.last().map_or(0, |step| index % step.size) * self.tile_len;
        Tile { offsets, len: self.tile_len.min(self.kept.size - done) }
    }

    /// Where a tile's results go.
    pub fn results(&self, tile: &Tile) -> Region {
        Region::line(tile.offsets[OUTPUT], tile.len, self.kept.strides[OUTPUT])
    }

    pub fn root(&self) -> Span {
        Span { outer: 0..self.blocks.iter().map(|axis| axis.size).product(), inner: 0..self.reduced.size }
    }

    /// How many of a block's `rows` are read as one, so that narrow rows fill vectors.
    pub fn joined(&self, rows: usize) -> usize {
        self.most_joined.min(1 << rows.trailing_zeros()).min((rows / 16).next_power_of_two())
    }

    /// The two halves of a span, unless it is one block.
    pub fn split(&self, span: &Span) -> Option<[Span; 2]> {
        let [mut first, mut second] = [span.clone(), span.clone()];
        let longest = match (self.along, self.in_place) {
            (true, true) => LONGEST_ROW,
            (true, false) => STAGED,
            (false, _) => MOST_ROWS * self.joined(span.inner.len()),
        };
        let (first_part, second_part) = if span.outer.len() > 1 {
            (&mut first.outer, &mut second.outer)
        } else if span.inner.len() > longest {
            (&mut first.inner, &mut second.inner)
        } else {
            return None;
        };
        first_part.end = first_part.start + first_part.len().next_power_of_two() / 2;
        second_part.start = first_part.end;
        Some([first, second])
    }

    /// The offsets of a block's first element.
    pub fn corner(&self, tile: &Tile, block: &Span) -> [usize; 3] {
        let mut offsets = tile.offsets;
        advance(&self.blocks, block.outer.start, &mut offsets);
        for (offset, stride) in offsets.iter_mut().zip(&self.reduced.strides) {
            *offset = offset.wrapping_add_signed(block.inner.start as isize * stride);
        }
        offsets
    }
}
