//! Reading and writing by position.

use crate::bindings::macros::{choices, operators, typescript};
use crate::bindings::{Arg, Indices, Target, Value};
use crate::error::Result;
use crate::ops::index::{self, Reduce};
use crate::ops::view::Span;
use crate::tensor::{Operand, Tensor};

choices!(Reduce { "sum" => Sum, "prod" => Prod, "min" => Min, "max" => Max });

typescript!(
    "/** The positions from `start` up to `end`, as `slice` reads them; `null` is the whole dim. */
export type Span = readonly [start?: number | null, end?: number | null, step?: number | null] | null;"
);

impl Arg for Span {
    fn read(value: &Value) -> Result<Self> {
        let bounds = Option::<Vec<Option<isize>>>::read(value)?.unwrap_or_default();
        let bound = |place: usize| bounds.get(place).copied().flatten();
        let span = Self { start: bound(0), end: bound(1), step: bound(2) };
        (bounds.len() <= 3).then_some(span).ok_or_else(|| value.refuse("[start, end, step] or null for each dim"))
    }
}

fn tensors(indices: Vec<Option<Indices>>) -> Vec<Option<Tensor>> {
    indices.into_iter().map(|index| index.map(|index| index.0)).collect()
}

operators! {
    /// The listed positions of `dim`. Of a quantized tensor only those are decoded; with `packed` they stay packed.
    method index_select(x: Tensor, dim: isize, index: Indices; packed: bool = false) -> Tensor {
        if packed { index::index_select_packed(&x, dim, &index) } else { index::index_select(&x, dim, &index) }
    }

    /// The rows of this table that `ids` name, in the shape of `ids`. Of a quantized table only those are decoded.
    method embedding(table: Tensor, ids: Indices) -> Tensor { index::embedding(&table, &ids) }

    /// For each element of `index`, the element at that position of `dim` and the same position of the other dims.
    method gather(x: Tensor, dim: isize, index: Indices) -> Tensor { index::gather(&x, dim, &index) }

    /// The inverse of `gather`: a copy with `source` written to the positions in `index`, or with `reduce` combined with them.
    method scatter(x: Tensor, dim: isize, index: Indices, source: Operand; reduce: Option<Reduce>) -> Tensor {
        index::scatter(&x, dim, &index, &source, reduce)
    }

    /// Advanced indexing. Each entry holds positions, which may count from the end, or is a bool mask; `null` keeps a dim.
    method index(x: Tensor, indices: Vec<Option<Indices>>) -> Tensor { index::index(&x, &tensors(indices)) }

    /// A copy with `values` written, or with `accumulate` added, to what `index(indices)` would read.
    method index_put(x: Tensor, indices: Vec<Option<Indices>>, values: Operand; accumulate: bool = false) -> Tensor {
        index::index_put(&x, &tensors(indices), &values, accumulate)
    }

    /// Writes the broadcast `values` in place to one range of each leading dim, and returns the tensor.
    /// Other tensors that share its storage do not change, and nothing does if the call fails.
    /// A view of a live tensor cannot be written to: `clone()` it first.
    method assign(x: Target, ranges: Vec<Span>, values: Operand) -> Tensor {
        x.modify(&mut |tensor| index::assign(tensor, &ranges, &values))?;
        Ok(x)
    }
}
