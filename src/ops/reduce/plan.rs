//! Cuts a reduction into tiles of results, and each tile's elements into a binary tree of blocks.
//! The tree depends on the layout alone, so results do not depend on threads.

use super::ReduceDims;
use super::kernels::{LONGEST_ROW, MOST_ROWS};
use crate::tensor::{Axes, Axis, Layout, Region, advance, merged_axes};
use std::ops::Range;

/// Indices into the strides of a plan's axes: of the elements, the results, each element's position among those of its
/// result, and the centers.
pub const INPUT: usize = 0;
pub const OUTPUT: usize = 1;
pub const POSITION: usize = 2;
pub const CENTER: usize = 3;

/// The most results in a tile. Half as many along rows, where each takes a vector.
pub const TILE: usize = 1024;
/// The most elements that are converted or gathered at once.
pub const STAGED: usize = 4096;
/// Starting a block costs about as much as gathering this many elements.
const SMALL_BLOCK: usize = 128;
/// From this many elements on, the cost of starting a block and merging its results is negligible.
const LARGE_BLOCK: usize = 4096;
/// Narrow rows are joined up to this length.
const JOINED_ROW: usize = 256;

/// Up to this stride, encoded storage is decoded in whole runs, skipped elements included. Past it, elements are
/// decoded one by one.
const DECODED_STRIDE: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum InputStorage {
    /// Plain storage in the dtype that the kernels read.
    Readable,
    Plain,
    Encoded,
}

pub struct ReducePlan {
    /// The loops around tiles. The last steps along `kept`.
    tiles: Axes,
    /// The reduced loops around blocks.
    blocks: Axes,
    /// The two axes of a block: one whose positions are separate results, and one that is reduced.
    pub kept: Axis,
    pub reduced: Axis,
    /// Whether a block's rows run in the reduced direction.
    pub along: bool,
    /// Whether kernels read the storage itself.
    pub in_place: bool,
    /// If not 0, a block is a stack of whole matrices with evenly spaced rows, each reduced to one row of this many results.
    pub stacked_cols: usize,
    /// A kept dim of stride 0. Its results are all equal, so they are computed once and copied.
    copies: Axis,
    /// How often `expand` repeats the elements of each result. Only one repeat is read.
    pub repeats: usize,
    /// A reduced loop of this many steps is treated as kept. That leaves this many sets of results, which are merged at
    /// the end.
    pub parts: usize,
    tile_len: usize,
    most_joined: usize,
    offsets: [usize; 4],
}

/// Neighbouring results that are computed together.
pub struct ResultTile {
    offsets: [usize; 4],
    pub len: usize,
}

/// A node of the tree: steps of the loops around blocks, and of the reduced direction.
#[derive(Clone)]
pub struct Subtree {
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
fn axes(layout: &Layout, over: ReduceDims, ordered: bool) -> Axes {
    let (mut results, mut positions) = (1, isize::from(ordered));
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
    merged_axes(&[layout, &output, &position, &output], &layout.dims_by_stride())
}

/// The loop over an axis in steps of `len`.
fn steps(mut axis: Axis, len: usize) -> Axis {
    axis.strides.iter_mut().for_each(|stride| *stride = stride.wrapping_mul(len as isize));
    Axis { size: axis.size.div_ceil(len), ..axis }
}

/// What a plan depends on besides the layout.
#[derive(Clone, Copy)]
pub struct PlanOptions {
    pub storage: InputStorage,
    /// Whether the elements' positions matter, as for `argmax`.
    pub ordered: bool,
    /// Whether a block may be a stack of small matrices.
    pub stackable: bool,
}

impl ReducePlan {
    /// Blocks of all of two loops, with none around them.
    fn of_block(offsets: [usize; 4], kept: Axis, reduced: Axis, storage: InputStorage) -> Self {
        Self {
            tiles: Axes::new(),
            blocks: Axes::new(),
            kept,
            reduced,
            along: false,
            in_place: storage == InputStorage::Readable,
            stacked_cols: 0,
            copies: Axis::UNIT,
            repeats: 1,
            parts: 1,
            tile_len: kept.size,
            most_joined: 1,
            offsets,
        }
    }

    /// The plan for row-major elements from `offset`, if they are a single block. It spares small calls the general
    /// planning.
    #[inline(always)]
    pub fn single(
        shape: &[usize],
        offset: usize,
        over: ReduceDims,
        options: PlanOptions,
    ) -> Option<(Self, ResultTile)> {
        let (mut outer, mut len, mut inner) = (1, 1, 1);
        for (dim, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
            if over.reduces(dim) && outer > 1 {
                return None;
            }
            *match (over.reduces(dim), len) {
                (true, _) => &mut len,
                (false, 1) => &mut inner,
                (false, _) => &mut outer,
            } *= size;
        }
        let (along, results) = (inner == 1, outer * inner);
        let longest = if options.storage == InputStorage::Readable { LONGEST_ROW } else { STAGED };
        let fits = if along { results <= TILE / 2 } else { results <= TILE && len <= MOST_ROWS && options.stackable };
        let kept = Axis { size: results, strides: [if along { len as isize } else { 1 }, 1, 0, 1] };
        let reduced = Axis { size: len, strides: [inner as isize, 0, 1, 0] };
        let offsets = [offset, 0, 0, 0];
        (fits && results * len <= longest).then(|| {
            let stacked_cols = if along { 0 } else { inner };
            (
                Self { along, stacked_cols, ..Self::of_block(offsets, kept, reduced, options.storage) },
                ResultTile { offsets, len: results },
            )
        })
    }

    /// `layout` is not empty.
    #[inline(never)]
    pub fn new(layout: &Layout, over: ReduceDims, options: PlanOptions) -> Self {
        let mut plan = Self::of_block([layout.offset, 0, 0, 0], Axis::UNIT, Axis::UNIT, options.storage);
        let mut results = 1;
        for &(mut axis) in axes(layout, over, options.ordered).iter() {
            if axis.strides[INPUT] < 0 && axis.strides[POSITION] == 0 {
                advance(&[axis], axis.size - 1, &mut plan.offsets);
                axis.strides.iter_mut().for_each(|stride| *stride = -*stride);
            }
            results *= if axis.strides[OUTPUT] == 0 { 1 } else { axis.size };
            match axis.strides {
                [0, 0, ..] => plan.repeats *= axis.size,
                [_, 0, ..] => plan.blocks.push(axis),
                [0, ..] if plan.copies.size == 1 => plan.copies = axis,
                _ => plan.tiles.push(axis),
            }
        }
        (plan.kept, plan.reduced) = (take_nearest(&mut plan.tiles), take_nearest(&mut plan.blocks));
        if !(options.stackable && plan.stack()) {
            if !options.ordered {
                plan.keep_parts(results);
            }
            plan.shape_blocks(options.storage);
        }
        plan
    }

    /// Makes blocks of many small matrices, if that is what the elements are.
    fn stack(&mut self) -> bool {
        let Self { kept, reduced, .. } = *self;
        let matrix = [reduced.strides[INPUT].wrapping_mul(reduced.size as isize), kept.size as isize];
        let stacks = kept.size <= JOINED_ROW / 2
            && reduced.size <= MOST_ROWS
            && kept.strides[OUTPUT] == 1
            && reach(&kept) < reach(&reduced);
        let Some(stack) = self.tiles.last_mut().filter(|stack| stacks && stack.strides[..POSITION] == matrix) else {
            return false;
        };
        let height = stack.size.min(TILE / kept.size);
        (self.kept.size, self.stacked_cols, self.tile_len) = (kept.size * stack.size, kept.size, height * kept.size);
        *stack = steps(*stack, height);
        self.in_place &= kept.strides[INPUT] == 1 && reduced.strides[INPUT] >= 0;
        true
    }

    /// With very few results, each block would be only a short row or two. Then a second reduced loop takes the place
    /// of the kept one.
    fn keep_parts(&mut self, results: usize) {
        let Some(longest) = (0..self.blocks.len()).max_by_key(|&place| self.blocks[place].size) else {
            return;
        };
        let (row, rows) = (self.reduced.size, self.blocks[longest].size);
        let is_short = reach(&self.reduced) < reach(&self.kept) && row >= 4 && row * self.kept.size < LARGE_BLOCK;
        if !is_short || rows < 8.max(2 * self.kept.size) {
            return;
        }
        let mut part = self.blocks.remove(longest);
        if row < rows.min(SMALL_BLOCK) {
            std::mem::swap(&mut part, &mut self.reduced);
        }
        part.strides[OUTPUT] = results as isize;
        self.parts = part.size;
        self.tiles.push(std::mem::replace(&mut self.kept, part));
    }

    /// Chooses the blocks' loops, direction and size.
    fn shape_blocks(&mut self, storage: InputStorage) {
        let Self { tiles, blocks, kept, reduced, .. } = self;
        for axis in tiles.iter_mut().chain(blocks.iter_mut()) {
            let gathers = storage != InputStorage::Encoded || reach(axis) < DECODED_STRIDE;
            let small = gathers && kept.size * reduced.size < SMALL_BLOCK;
            let chosen = if axis.strides[OUTPUT] == 0 { &mut *reduced } else { &mut *kept };
            if small && axis.size > chosen.size {
                std::mem::swap(axis, chosen);
            }
        }
        // A block that must be copied anyway is laid out with its longer side as rows.
        self.along = match (reach(reduced), reach(kept)) {
            (0, _) => true,
            (_, 0) => false,
            _ if kept.size.min(reduced.size) < 16 => reduced.size > kept.size,
            (reduced, kept) => reduced < kept,
        };
        let (rows, cols) = if self.along { (&kept, &reduced) } else { (&reduced, &kept) };
        self.in_place &= cols.strides[INPUT] == 1 && rows.strides[INPUT] >= 0;
        let widest = if self.along { (2 * LONGEST_ROW / reduced.size).clamp(1, TILE / 2) } else { TILE };
        self.tile_len = kept.size.min(widest);
        let gapless = reduced.strides[INPUT] == kept.strides[INPUT].wrapping_mul(kept.size as isize);
        if gapless && !self.along {
            self.most_joined = 1 << (JOINED_ROW / kept.size).clamp(1, MOST_ROWS).ilog2();
        }
        tiles.push(steps(*kept, self.tile_len));
    }

    pub fn tile_count(&self) -> usize {
        self.tiles.iter().map(|axis| axis.size).product()
    }

    /// The most elements that are read for one tile.
    pub fn tile_elements(&self) -> usize {
        self.tile_len * self.root().outer.len() * self.reduced.size
    }

    pub fn tile(&self, index: usize) -> ResultTile {
        let mut offsets = self.offsets;
        advance(&self.tiles, index, &mut offsets);
        let done = self.tiles.last().map_or(0, |step| index % step.size) * self.tile_len;
        ResultTile { offsets, len: self.tile_len.min(self.kept.size - done) }
    }

    /// Where a tile's results go, a row for each copy.
    pub fn results(&self, tile: &ResultTile) -> Region {
        let line = Region::line(tile.offsets[OUTPUT], tile.len, self.kept.strides[OUTPUT]);
        Region { rows: self.copies.size, row_stride: self.copies.strides[OUTPUT], ..line }
    }

    pub fn root(&self) -> Subtree {
        Subtree { outer: 0..self.blocks.iter().map(|axis| axis.size).product(), inner: 0..self.reduced.size }
    }

    /// How many of a block's `rows` are read as one, so that narrow rows fill vectors.
    pub fn joined(&self, rows: usize) -> usize {
        self.most_joined.min(1 << rows.trailing_zeros()).min((rows / 16).next_power_of_two())
    }

    /// The two halves of a span, unless it is one block.
    pub fn split(&self, span: &Subtree) -> Option<[Subtree; 2]> {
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
    pub fn corner(&self, tile: &ResultTile, block: &Subtree) -> [usize; 4] {
        let mut offsets = tile.offsets;
        if block.outer.start > 0 {
            advance(&self.blocks, block.outer.start, &mut offsets);
        }
        for (offset, stride) in offsets.iter_mut().zip(&self.reduced.strides) {
            *offset = offset.wrapping_add_signed(block.inner.start as isize * stride);
        }
        offsets
    }
}
