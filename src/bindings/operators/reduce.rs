//! Reductions, scans and sorting.

use crate::bindings::macros::{operators, tensor_record};
use crate::bindings::{Delivered, Ints, Target};
use crate::error::Result;
use crate::ops::reduce::{self, Extreme::*, ReduceDims};
use crate::ops::sort;
use crate::tensor::{DType, Tensor};

tensor_record!(Sorted { values, indices });

fn sorted([values, indices]: [Tensor; 2]) -> Sorted {
    Sorted { values, indices }
}

fn reduced(
    x: &Tensor,
    dim: Option<Ints>,
    keepdim: bool,
    out: Option<Target>,
    reduction: &dyn Fn(ReduceDims) -> Result<Tensor>,
) -> Result<Delivered> {
    Target::deliver(out, reduction(ReduceDims::new(x, &dim.unwrap_or_default(), keepdim)?)?)
}

fn total(
    x: &Tensor,
    dim: Option<Ints>,
    keepdim: bool,
    dtype: Option<DType>,
    out: Option<Target>,
    reduction: fn(&Tensor, ReduceDims, Option<DType>) -> Result<Tensor>,
) -> Result<Delivered> {
    let dtype = dtype.or(out.as_ref().map(Target::dtype).transpose()?);
    reduced(x, dim, keepdim, out, &|over| reduction(x, over, dtype))
}

fn one_dim(dim: Option<isize>) -> Option<Ints> {
    dim.map(|dim| Ints(smallvec::smallvec![dim]))
}

operators! {
    /// The sum over `dim`, or over everything. Bool and integers give int64 (uint64 stays).
    /// With `dtype`, or an `out`, the elements are cast to that dtype first.
    method sum(x: Tensor, dim: Option<Ints>; keepdim: bool = false, dtype: Option<DType>, out: Option<Target>) -> Tensor {
        total(&x, dim, keepdim, dtype, out, reduce::sum)
    }

    /// The product over `dim`, or over everything, with the dtypes of `sum`.
    method prod(x: Tensor, dim: Option<Ints>; keepdim: bool = false, dtype: Option<DType>, out: Option<Target>) -> Tensor {
        total(&x, dim, keepdim, dtype, out, reduce::product)
    }

    /// The mean over `dim`, or over everything. Bool and integers give float32; `dtype` must be a float.
    method mean(x: Tensor, dim: Option<Ints>; keepdim: bool = false, dtype: Option<DType>, out: Option<Target>) -> Tensor {
        total(&x, dim, keepdim, dtype, out, reduce::mean)
    }

    /// The largest value over `dim`, or over everything; NaN if there is one.
    method max(x: Tensor, dim: Option<Ints>; keepdim: bool = false, out: Option<Target>) -> Tensor {
        reduced(&x, dim, keepdim, out, &|over| reduce::extreme(&x, over, Largest))
    }

    /// The smallest value over `dim`, or over everything; NaN if there is one.
    method min(x: Tensor, dim: Option<Ints>; keepdim: bool = false, out: Option<Target>) -> Tensor {
        reduced(&x, dim, keepdim, out, &|over| reduce::extreme(&x, over, Smallest))
    }

    /// Whether any element over `dim`, or at all, is nonzero. The result is bool, but uint8 stays uint8.
    method any(x: Tensor, dim: Option<Ints>; keepdim: bool = false, out: Option<Target>) -> Tensor {
        reduced(&x, dim, keepdim, out, &|over| reduce::truth(&x, over, Largest))
    }

    /// Whether every element over `dim`, or every one, is nonzero. The result is bool, but uint8 stays uint8.
    method all(x: Tensor, dim: Option<Ints>; keepdim: bool = false, out: Option<Target>) -> Tensor {
        reduced(&x, dim, keepdim, out, &|over| reduce::truth(&x, over, Smallest))
    }

    /// The logarithm of the summed exponentials over `dim`, or over everything, without overflow.
    method logsumexp(x: Tensor, dim: Option<Ints>; keepdim: bool = false, out: Option<Target>) -> Tensor {
        reduced(&x, dim, keepdim, out, &|over| reduce::log_sum_exp(&x, over))
    }

    /// The int64 position of the first largest value or NaN along `dim`, or in the flattened tensor.
    method argmax(x: Tensor, dim: Option<isize>; keepdim: bool = false, out: Option<Target>) -> Tensor {
        reduced(&x, one_dim(dim), keepdim, out, &|over| reduce::position(&x, over, Largest))
    }

    /// The int64 position of the first smallest value or NaN along `dim`, or in the flattened tensor.
    method argmin(x: Tensor, dim: Option<isize>; keepdim: bool = false, out: Option<Target>) -> Tensor {
        reduced(&x, one_dim(dim), keepdim, out, &|over| reduce::position(&x, over, Smallest))
    }

    /// The variance over `dim`, or over everything: the summed squared deviations over the count less `correction`.
    method var(x: Tensor, dim: Option<Ints>; keepdim: bool = false, correction: f64 = 1.0, out: Option<Target>) -> Tensor {
        reduced(&x, dim, keepdim, out, &|over| reduce::variance(&x, over, correction, false))
    }

    /// The standard deviation: the square root of `var`.
    method std(x: Tensor, dim: Option<Ints>; keepdim: bool = false, correction: f64 = 1.0, out: Option<Target>) -> Tensor {
        reduced(&x, dim, keepdim, out, &|over| reduce::variance(&x, over, correction, true))
    }

    /// The vector `p`-norm over `dim`, or over everything. `p` may be 0, negative or infinite.
    method norm(x: Tensor, dim: Option<Ints>; p: f64 = 2.0, keepdim: bool = false, out: Option<Target>) -> Tensor {
        reduced(&x, dim, keepdim, out, &|over| reduce::norm(&x, over, p))
    }

    /// The running sum along `dim`, with the dtypes of `sum`.
    method cumsum(x: Tensor, dim: isize; dtype: Option<DType>) -> Tensor { reduce::running_sum(&x, dim, dtype) }

    /// The running product along `dim`, with the dtypes of `sum`.
    method cumprod(x: Tensor, dim: isize; dtype: Option<DType>) -> Tensor { reduce::running_product(&x, dim, dtype) }

    /// The largest value so far along `dim`; NaN from the first NaN on.
    method cummax(x: Tensor, dim: isize) -> Tensor { reduce::running_extreme(&x, dim, Largest) }

    /// The smallest value so far along `dim`; NaN from the first NaN on.
    method cummin(x: Tensor, dim: isize) -> Tensor { reduce::running_extreme(&x, dim, Smallest) }

    /// The values sorted along `dim`, and their int64 positions. Equal values keep their order; NaN is the largest.
    method sort(x: Tensor, dim: isize = -1; descending: bool = false) -> Sorted {
        sort::sort(&x, dim, descending).map(sorted)
    }

    /// The `indices` of `sort`.
    method argsort(x: Tensor, dim: isize = -1; descending: bool = false) -> Tensor { sort::argsort(&x, dim, descending) }

    /// The `k` largest (or smallest) values along `dim`, in order, and their int64 positions. Ties go to the first.
    method topk(x: Tensor, k: usize, dim: isize = -1; largest: bool = true) -> Sorted {
        sort::top_k(&x, k, dim, largest).map(sorted)
    }
}
