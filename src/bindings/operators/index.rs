//! Reading and writing by position.

use crate::bindings::macros::{choices, operators, typescript};
use crate::bindings::{Arg, ArgKind, Indices, RawArg, Rest, Target, Viewed};
use crate::error::Result;
use crate::ops::index::{self, Index, Reduce};
use crate::ops::view::SliceRange;
use crate::tensor::{DType, Operand, Tensor};

choices!(Reduce { "sum" => Sum, "prod" => Prod, "min" => Min, "max" => Max });

typescript!(
    "/** The positions from `start` up to `end`, `step` apart, as in Python; `null` is the whole dim. */
export type Span = readonly [start?: number | null, end?: number | null, step?: number | null] | null;"
);
typescript!(
    "/** One position, which drops its dim; a span of them; or `\"...\"` for all the dims that the others leave. */
export type Index = number | bigint | Tensor | Span | \"...\";"
);

impl Arg for Index {
    fn read(value: &RawArg) -> Result<Self> {
        let refusal = || value.refuse("one position, [start, end, step], null or \"...\" (index() takes lists)");
        match value.kind {
            ArgKind::Missing => Ok(Self::Span(SliceRange::default())),
            ArgKind::Number(_) | ArgKind::BigInt => isize::read(value).map(Self::Position),
            ArgKind::String if String::read(value)? == "..." => Ok(Self::Ellipsis),
            ArgKind::Tensor(_) => {
                let position = Indices::read(value)?;
                if position.rank() > 0 || position.dtype() == DType::Bool {
                    return Err(refusal());
                }
                Ok(Self::Position(position.dense_as(DType::F64)?.values::<f64>()[0] as isize))
            }
            _ => {
                let mut bounds = [None; 3];
                let items = value.items()?.filter(|items| items.len() <= 3).ok_or_else(refusal)?;
                for (bound, item) in bounds.iter_mut().zip(items) {
                    *bound = Arg::read(&item)?;
                }
                let [start, end, step] = bounds;
                Ok(Self::Span(SliceRange { start, end, step }))
            }
        }
    }
}

fn tensors(indices: Vec<Option<Indices>>) -> Vec<Option<Tensor>> {
    indices.into_iter().map(|index| index.map(|index| index.0)).collect()
}

operators! {
    /// A view by NumPy's basic indexing, with an index for each leading dim. A number picks one position and drops the
    /// dim, `[start, end, step]` slices it, `null` keeps it, and `"..."` keeps all those that the others leave.
    method at(x: Viewed, indices: Rest<Index>) -> Tensor { x.view(|x| index::at(x, &indices)) }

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

    /// Writes the broadcast `values` in place to what `at(...indices)` would read, and returns the tensor.
    /// Other tensors that share its storage do not change, and nothing does if the call fails.
    /// A view of a live tensor cannot be written to: `clone()` it first.
    method assign(x: Target, indices: Vec<Index>, values: Operand) -> Tensor {
        x.modify(&mut |tensor| index::assign(tensor, &indices, &values))?;
        Ok(x)
    }

    /// A new last dim of `classes`, by default one more than the largest element, with a one at each element's position.
    method one_hot(x: Tensor, classes: Option<usize>; dtype: DType = DType::I64) -> Tensor { index::one_hot(&x, classes, dtype) }
}
