//! Order statistics, counts and covariances.

use crate::bindings::macros::{choices, operators, tensor_record, typescript};
use crate::bindings::{Arg, Ints, RawArg, data::Data};
use crate::error::Result;
use crate::ops::reduce::ReduceDims;
use crate::ops::statistics::{self, Interpolation};
use crate::ops::{sort, unique};
use crate::tensor::{DType, Operand, Scalar, Tensor};

choices!(Interpolation {
    "linear" => Linear, "lower" => Lower, "higher" => Higher, "nearest" => Nearest, "midpoint" => Midpoint
});

tensor_record!(Unique { values, inverse, counts });
tensor_record!(Histogram { counts, edges });

/// Like `Data`, but plain numbers keep all their digits.
struct Numbers(Tensor);
typescript!("export type Numbers = number | readonly number[] | AnyTypedArray | Tensor;");

type Interval = Numbers;
typescript!("export type Interval = readonly [low: number, high: number];");

impl Arg for Numbers {
    fn read(value: &RawArg) -> Result<Self> {
        if let Some(number) = value.number() {
            return Scalar::Number(number).to_tensor(DType::F64).map(Self);
        }
        let data = Data::read(value)?;
        let dtype = data.is_plain.then_some(DType::F64);
        data.into_tensor(dtype).map(Self)
    }
}

operators! {
    /// The middle value over `dim`, or over everything; NaN if there is one. Of an even count it is the lower of the
    /// two in the middle, and `quantile(0.5)` is their mean.
    method median(x: Tensor, dim: Option<Ints>; keepdim: bool = false) -> Tensor {
        statistics::median(&x, ReduceDims::new(&x, &dim.unwrap_or_default(), keepdim)?)
    }

    /// The value below which the share `q`, from 0 to 1, of the elements lies, over `dim` or over everything; NaN if
    /// there is one. A list of shares gives the result a first dim. Integers of 32 or 64 bits give float64, and the
    /// others and bool float32.
    method quantile(
        x: Tensor, q: Numbers, dim: Option<Ints>;
        keepdim: bool = false, interpolation: Interpolation = Interpolation::Linear
    ) -> Tensor {
        statistics::quantile(&x, &q.0, ReduceDims::new(&x, &dim.unwrap_or_default(), keepdim)?, interpolation)
    }

    /// Each element along `dim` less the one before it, `n` times over. Bools give whether they differ.
    method diff(x: Tensor, dim: isize = -1; n: usize = 1) -> Tensor { statistics::diff(&x, dim, n) }

    /// The covariance matrix of `[variables, observations]`; for a table with an observation in each row, use
    /// `t.T.cov()`. It divides by the number of observations less `correction`.
    method cov(x: Tensor; correction: f64 = 1.0) -> Tensor { statistics::covariance(&x, correction) }

    /// The distinct elements, or slices along `dim`, in rising order; which of them each element or slice is; and how
    /// often each occurs. NaNs count as one value.
    method unique(x: Tensor, dim: Option<isize>) -> Unique {
        let unique::Unique { values, mut inverse, counts, .. } = unique::unique(&x, dim)?;
        if dim.is_none() {
            inverse = crate::ops::view::reshape_to(&inverse, x.shape())?;
        }
        Ok(Unique { values, inverse, counts })
    }

    /// How often each whole number from 0 to the largest occurs in this list, or the sum of its `weights`.
    method bincount(x: Tensor; weights: Option<Tensor>, minlength: usize = 0) -> Tensor {
        statistics::bincount(&x, weights.as_ref(), minlength)
    }

    /// Counts the elements in `bins` equal intervals over `range`, by default from the least to the largest; or between
    /// the listed edges. A bin holds its left edge, and the last its right edge too. Other values are not counted.
    method histogram(x: Tensor, bins: Numbers; range: Option<Interval>) -> Histogram {
        let [counts, edges] = statistics::histogram(&x, &bins.0, range.as_ref().map(|range| &range.0))?;
        Ok(Histogram { counts, edges })
    }

    /// Where each of `values` would go in this sorted list: before its equals, or with `right` after them. With more
    /// dims, each row is searched for the same row of `values`.
    method searchsorted(x: Tensor, values: Operand; right: bool = false) -> Tensor { sort::search_sorted(&x, &values, right) }
}
