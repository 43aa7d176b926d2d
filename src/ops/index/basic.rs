//! NumPy's basic indexing: positions and slices, which a layout can express.

use super::spread;
use crate::error::{List, Result, ensure};
use crate::ops::view::{self, SliceRange};
use crate::tensor::{Layout, Operand, Tensor};

#[derive(Clone, Copy)]
pub enum Index {
    /// Drops its dim.
    Position(isize),
    Span(SliceRange),
    /// Keeps as many dims as the other indices leave.
    Ellipsis,
}

fn window(whole: &Layout, indices: &[Index]) -> Result<Layout> {
    let named = indices.iter().filter(|index| !matches!(index, Index::Ellipsis)).count();
    ensure!(indices.len() <= named + 1, Value, "\"...\" may appear only once");
    ensure!(named <= whole.rank(), Shape, "{named} indices are more than shape {} has dims", List(&whole.shape));
    let (mut layout, mut dim) = (whole.clone(), 0);
    for &index in indices {
        let place = dim - (whole.rank() - layout.rank());
        match index {
            Index::Position(position) => layout = layout.selected(place, view::position(&whole.shape, dim, position)?),
            Index::Span(span) => layout = span.of(&layout, place)?,
            Index::Ellipsis => {
                dim += whole.rank() - named;
                continue;
            }
        }
        dim += 1;
    }
    Ok(layout)
}

pub fn at(x: &Tensor, indices: &[Index]) -> Result<Tensor> {
    Ok(x.part(window(x.layout(), indices)?))
}

/// Writes in place. Everything that can fail comes before the first write.
pub fn assign(x: &mut Tensor, indices: &[Index], values: &Operand) -> Result<()> {
    let mut to = window(&Layout::contiguous(x.shape()), indices)?;
    let values = values.to_tensor(x.dtype())?;
    let mut from = spread(values.layout(), &to.shape)?;
    // Copies read backwards by vectors, but write only forwards.
    for dim in 0..to.rank() {
        if to.strides[dim] < 0 {
            let size = to.shape[dim];
            (to, from) = (to.sliced(dim, size - 1, size, -1), from.sliced(dim, size - 1, size, -1));
        }
    }
    x.make_unique()?;
    x.paste(&to, &values, &from);
    Ok(())
}
