//! Where a matrix lies in its storage.

use crate::tensor::Layout;
use crate::tensor::copy::Grid;

/// The grid of a layout's last two dims. A dim of size 1 is given the stride 1, which lets the kernels read it in
/// place.
pub(super) fn grid(layout: &Layout) -> Grid {
    let stride = |dim: usize| {
        if layout.shape[dim] == 1 { 1 } else { layout.strides[dim] }
    };
    Grid { offset: layout.offset, row_stride: stride(layout.rank() - 2), col_stride: stride(layout.rank() - 1) }
}

/// The grid moved to one of its elements.
#[inline(always)]
pub fn corner(grid: Grid, row: usize, col: usize) -> Grid {
    Grid {
        offset: grid.offset.wrapping_add_signed(row as isize * grid.row_stride + col as isize * grid.col_stride),
        ..grid
    }
}
