//! Operators that rearrange elements into a new tensor.

mod join;
mod pad;
mod repeat;

pub use join::{cat, stack};
pub use pad::{PadMode, pad};
pub use repeat::{repeat, repeat_interleave};

use super::view;
use crate::error::{List, Result, ensure};
use crate::tensor::copy::copy_short;
use crate::tensor::{Layout, Shape, Tensor, concat_shapes};

/// The elements of `x`'s storage at `from`, in row-major order, as a new tensor of `shape`.
fn gathered(x: &Tensor, from: &Layout, shape: &[usize]) -> Result<Tensor> {
    let mut result = Tensor::uninit(x.dtype(), shape)?;
    if result.numel() > 0 {
        result.paste(&Layout::contiguous(&from.shape), x, from);
    }
    Ok(result)
}

pub fn roll(x: &Tensor, shifts: &[i64], dims: &[isize]) -> Result<Tensor> {
    if dims.is_empty() && shifts.len() == 1 {
        return view::reshape_to(&roll(&view::flatten(&x.dense()?, 0, -1)?, shifts, &[0])?, x.shape());
    }
    ensure!(
        shifts.len() == dims.len() && !dims.is_empty(),
        Shape,
        "there are {} shifts for dims {}; give one for each",
        shifts.len(),
        List(dims)
    );
    let mut totals: Shape = smallvec::smallvec![0; x.rank()];
    for (&shift, &dim) in shifts.iter().zip(dims) {
        let dim = view::existing_dim(dim, x.rank())?;
        let size = x.shape()[dim].max(1);
        totals[dim] = (totals[dim] + shift.rem_euclid(size as i64) as usize) % size;
    }
    let mut result = Tensor::uninit(x.dtype(), x.shape())?;
    if result.numel() > 0 {
        paste_rolled(&mut result, &Layout::contiguous(x.shape()), x, x.layout(), &totals);
    }
    Ok(result)
}

/// Each rolled dim cuts the copy in two.
fn paste_rolled(result: &mut Tensor, to: &Layout, x: &Tensor, from: &Layout, shifts: &[usize]) {
    let Some(dim) = shifts.iter().rposition(|&shift| shift > 0) else {
        return result.paste(to, x, from);
    };
    let (shift, stay) = (shifts[dim], to.shape[dim] - shifts[dim]);
    paste_rolled(result, &to.narrowed(dim, shift, stay), x, &from.narrowed(dim, 0, stay), &shifts[..dim]);
    paste_rolled(result, &to.narrowed(dim, 0, shift), x, &from.narrowed(dim, stay, shift), &shifts[..dim]);
}

/// `tril`, or with `upper`, `triu`.
pub fn triangle(x: &Tensor, diagonal: isize, upper: bool) -> Result<Tensor> {
    ensure!(x.rank() >= 2, Shape, "shape {} has no rows and columns; unsqueeze() it first", List(x.shape()));
    let (rows, cols, width) = (x.shape()[x.rank() - 2], x.shape()[x.rank() - 1], x.dtype().width());
    let x = x.dense()?;
    let mut result = Tensor::uninit(x.dtype(), x.shape())?;
    crate::parallel::rows(result.bytes_mut(), cols * width, cols, &|first, lines| {
        let sources = x.bytes()[first * cols * width..].chunks_exact(cols * width);
        // Each `fill` is a call out of wasm, so short rows are cleared all at once.
        let are_short = cols * width < 512;
        if are_short {
            lines.fill(0);
        }
        let mut row = first % rows.max(1);
        for (line, source) in lines.chunks_exact_mut(cols * width).zip(sources) {
            let edge = (row as i64 + diagonal as i64 + i64::from(!upper)).clamp(0, cols as i64) as usize * width;
            row = if row + 1 == rows { 0 } else { row + 1 };
            let (kept, zeroed) = if upper { (edge..line.len(), 0..edge) } else { (0..edge, edge..line.len()) };
            copy_short(&source[kept.clone()], &mut line[kept]);
            if !are_short {
                line[zeroed].fill(0);
            }
        }
    });
    Ok(result)
}

/// `pixelShuffle`, or with `inverse`, `pixelUnshuffle`.
pub fn pixel_shuffle(x: &Tensor, factor: usize, inverse: bool) -> Result<Tensor> {
    ensure!(x.rank() >= 3, Shape, "shape {} is not [..., channels, height, width]", List(x.shape()));
    ensure!(factor > 0, Value, "the factor must be positive, not 0");
    let first = x.rank() - 3;
    let (mut shape, area) = (Shape::from_slice(x.shape()), factor.saturating_mul(factor));
    let [channels, height, width] = [shape[first], shape[first + 1], shape[first + 2]];
    let (cut, order, result) = if inverse {
        let divides = height.is_multiple_of(factor) && width.is_multiple_of(factor);
        ensure!(divides, Shape, "the height and width of shape {} must be multiples of {factor}", List(&shape));
        let (height, width) = (height / factor, width / factor);
        ([channels, height, factor, width, factor], [0, 2, 4, 1, 3], [channels.saturating_mul(area), height, width])
    } else {
        ensure!(
            channels.is_multiple_of(area),
            Shape,
            "the channels of shape {} must be a multiple of {factor} squared",
            List(&shape)
        );
        let result = [channels / area, height.saturating_mul(factor), width.saturating_mul(factor)];
        ([channels / area, factor, factor, height, width], [0, 3, 1, 4, 2], result)
    };
    let cut = concat_shapes(&shape[..first], &cut);
    let order: Shape = (0..first).chain(order.map(|dim| first + dim)).collect();
    shape[first..].copy_from_slice(&result);
    // Packed values decode far quicker in their own order.
    let x = &x.cast(x.dtype())?;
    // Cutting a dim in two never needs a copy.
    let from = x.layout().reshaped(&cut).unwrap_or_else(|| Layout::contiguous(&cut));
    gathered(x, &from.permuted(&order), &shape)
}
