//! Padding, in every mode at every rank.

use crate::error::{List, Result, ensure};
use crate::tensor::{Layout, Scalar, Shape, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum PadMode {
    Constant,
    Reflect,
    Replicate,
    Circular,
}

/// `len` positions of the result from `to` on. They copy the input from `from` in steps of `step`, or hold the constant.
#[derive(Clone, Copy)]
struct PadSegment {
    to: usize,
    len: usize,
    from: Option<(usize, isize)>,
}

/// The margin before, the input itself and the margin after, along one dim. A negative width crops.
fn stretches(size: usize, before: i64, after: i64, mode: PadMode) -> [PadSegment; 3] {
    let (size, total) = (size as i64, size as i64 + before + after);
    // Positions here count from the input's first, so the result covers `-before..size + after`.
    let stretch = |start: i64, end: i64, source: &dyn Fn(i64) -> Option<(i64, isize)>| {
        let start = start.max(-before);
        let len = (end.min(total - before) - start).max(0);
        PadSegment {
            to: (start + before) as usize,
            len: len as usize,
            from: source(start).map(|(from, step)| (from as usize, step)),
        }
    };
    // Circular padding wraps around what is left after cropping.
    let period = size + before.min(0) + after.min(0);
    let margin = |position: i64| match mode {
        PadMode::Constant => None,
        PadMode::Replicate => Some((position.max(0).min(size - 1), 0)),
        PadMode::Reflect => Some((if position < 0 { -position } else { 2 * (size - 1) - position }, -1)),
        PadMode::Circular => Some((if position < 0 { position + period } else { position - period }, 1)),
    };
    [
        stretch(-before, 0, &margin),
        stretch(0, size, &|position| Some((position, 1))),
        stretch(size, size + after, &margin),
    ]
}

/// `widths` holds pairs of before and after, from the last dim back.
pub fn pad(x: &Tensor, widths: &[isize], mode: PadMode, value: Option<Scalar>) -> Result<Tensor> {
    let fits = widths.len().is_multiple_of(2) && widths.len() / 2 <= x.rank();
    ensure!(
        fits,
        Shape,
        "widths {} must be pairs of before and after for the last dims of shape {}",
        List(widths),
        List(x.shape())
    );
    let is_default = value.is_none_or(|value| value.to_f64() == 0.0);
    ensure!(mode == PadMode::Constant || is_default, Value, "only the \"constant\" mode takes a value");
    let mut shape = Shape::from_slice(x.shape());
    let mut dims = Vec::new();
    for (dim, pair) in (0..x.rank()).rev().zip(widths.chunks_exact(2)) {
        let (size, before, after) = (shape[dim] as i64, pair[0] as i64, pair[1] as i64);
        let left = size + before.min(0) + after.min(0);
        let widest = match mode {
            PadMode::Constant => i64::MAX,
            PadMode::Replicate => size.saturating_mul(i64::MAX),
            PadMode::Reflect => (size - 1).max(0),
            PadMode::Circular => left,
        };
        ensure!(left >= 0, Shape, "widths {} crop more than dim {dim} of shape {} has", List(pair), List(x.shape()));
        ensure!(
            before.max(after) <= widest,
            Shape,
            "widths {} exceed the {widest} that this mode can take from dim {dim} of shape {}",
            List(pair),
            List(x.shape())
        );
        shape[dim] = usize::try_from(size + before + after).unwrap_or(usize::MAX);
        dims.push((dim, stretches(size as usize, before, after, mode)));
    }
    let fill = value.unwrap_or(Scalar::Bool(false)).to_tensor(x.dtype())?;
    let mut result = Tensor::uninit(x.dtype(), &shape)?;
    if result.numel() > 0 {
        paste_padded(&mut result, &Layout::contiguous(&shape), x, x.layout(), &fill, &dims)?;
    }
    Ok(result)
}

/// Each padded dim cuts the copy in three.
fn paste_padded(
    result: &mut Tensor,
    to: &Layout,
    x: &Tensor,
    from: &Layout,
    fill: &Tensor,
    dims: &[(usize, [PadSegment; 3])],
) -> Result<()> {
    let Some(((dim, stretches), inner)) = dims.split_last() else {
        result.paste(to, x, from);
        return Ok(());
    };
    for stretch in stretches.iter().filter(|stretch| stretch.len > 0) {
        let to = to.narrowed(*dim, stretch.to, stretch.len);
        match stretch.from {
            Some((start, step)) => {
                paste_padded(result, &to, x, &from.sliced(*dim, start, stretch.len, step), fill, inner)?
            }
            None => result.paste(&to, fill, &fill.layout().broadcast_to(&to.shape)?),
        }
    }
    Ok(())
}
