//! Operators that rearrange elements into a new tensor.

use crate::bindings::macros::{choices, operators, typescript};
use crate::bindings::{Arg, ArgKind, Indices, Ints, RawArg, Sizes};
use crate::error::Result;
use crate::ops::shape::{self, PadMode};
use crate::tensor::{Scalar, Tensor};

choices!(PadMode { "constant" => Constant, "reflect" => Reflect, "replicate" => Replicate, "circular" => Circular });

/// Like `Ints`, but a shift counts modulo the size, so it must not saturate.
struct Shifts(Vec<i64>);
typescript!("export type Shifts = Ints;");

impl Arg for Shifts {
    fn read(value: &RawArg) -> Result<Self> {
        let shifts: Vec<i64> = if value.kind == ArgKind::Other { Arg::read(value)? } else { vec![Arg::read(value)?] };
        let exact = shifts.iter().all(|shift| shift.unsigned_abs() < 1 << 53);
        exact.then_some(Self(shifts)).ok_or_else(|| value.refuse("below 2^53"))
    }
}

operators! {
    /// Joins tensors along `dim`, promoting their dtypes. Quantized tensors of one scheme stay packed.
    function cat(tensors: Vec<Tensor>, dim: isize = 0) -> Tensor { shape::cat(&tensors, dim) }

    /// Joins tensors of one shape along a new dim.
    function stack(tensors: Vec<Tensor>, dim: isize = 0) -> Tensor { shape::stack(tensors, dim) }

    /// Shifts elements along `dims`, wrapping around. Without `dims`, rolls the flattened tensor.
    method roll(x: Tensor, shifts: Shifts, dims: Option<Ints>) -> Tensor { shape::roll(&x, &shifts.0, &dims.unwrap_or_default()) }

    /// Tiles the tensor `counts` times along each dim. More counts than dims add leading dims.
    method repeat(x: Tensor, counts: Sizes) -> Tensor { shape::repeat(&x, &counts) }

    /// Repeats each slice of `dim`, all by one count or each by its own. Without `dim`, repeats each element.
    method repeat_interleave(x: Tensor, repeats: Indices, dim: Option<isize>) -> Tensor { shape::repeat_interleave(&x, &repeats, dim) }

    /// Zeroes what lies above a diagonal of the last two dims.
    method tril(x: Tensor, diagonal: isize = 0) -> Tensor { shape::triangle(&x, diagonal, false) }

    /// Zeroes what lies below a diagonal of the last two dims.
    method triu(x: Tensor, diagonal: isize = 0) -> Tensor { shape::triangle(&x, diagonal, true) }

    /// Pads by pairs of `[before, after]`, from the last dim back. A negative width crops.
    method pad(x: Tensor, widths: Ints; mode: PadMode = PadMode::Constant, value: Option<Scalar>) -> Tensor {
        shape::pad(&x, &widths, mode, value)
    }

    /// Rearranges `[..., c * r * r, h, w]` into `[..., c, h * r, w * r]`.
    method pixel_shuffle(x: Tensor, r: usize) -> Tensor { shape::pixel_shuffle(&x, r, false) }

    /// Rearranges `[..., c, h * r, w * r]` into `[..., c * r * r, h, w]`.
    method pixel_unshuffle(x: Tensor, r: usize) -> Tensor { shape::pixel_shuffle(&x, r, true) }
}
