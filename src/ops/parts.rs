//! Runs an operator that needs copies of its input or results on one part at a time, so that the copies stay small.

use super::reduce::ReduceDims;
use crate::error::Result;
use crate::tensor::{DType, Layout, Shape, Tensor};

/// About the most elements in a part.
const PART: usize = 1 << 17;
/// A dim with a short stride is not cut into pieces smaller than this, which would share cache lines.
const LINE: usize = 16;

/// Joins `operator`'s results for parts of `x` into dense tensors of `dtypes`. The dims of `whole` are not cut, and only
/// their sizes may change. A part has at least `least` lines, each of all those dims.
pub fn in_parts<const N: usize>(
    x: &Tensor,
    whole: ReduceDims,
    least: usize,
    dtypes: [DType; N],
    operator: &dyn Fn(&Tensor) -> Result<[Tensor; N]>,
) -> Result<[Tensor; N]> {
    let parts = Parts::new(x, whole, least);
    let part = |index| operator(&if parts.count == 1 { x.clone() } else { x.with_layout(parts.of(x.layout(), index)) });
    let mut joined = part(0)?;
    for (joined, dtype) in joined.iter_mut().zip(dtypes) {
        *joined = parts.start(joined, x, dtype)?;
    }
    for index in 1..parts.count {
        joined.iter_mut().zip(&part(index)?).for_each(|(joined, result)| parts.paste(joined, index, result));
    }
    Ok(joined)
}

/// How a tensor is cut. Each part has one position of the dims before `cut`, and `len` positions of `cut`.
struct Parts {
    whole: ReduceDims,
    cut: usize,
    len: usize,
    count: usize,
}

impl Parts {
    fn new(x: &Tensor, whole: ReduceDims, least: usize) -> Self {
        let (layout, line) = (x.layout(), whole.count(x));
        let mut parts = Self { whole, cut: 0, len: 1, count: 1 };
        let mut elements = layout.numel();
        for (dim, (size, stride)) in layout.dims().enumerate() {
            if elements <= PART || whole.reduces(dim) || size == 1 {
                continue;
            }
            elements /= size;
            let shares_lines = stride.unsigned_abs() == 1 || dim + 1 == layout.rank();
            let len = (PART / elements).max(least.div_ceil(elements / line));
            (parts.cut, parts.len) = (dim, if shares_lines { len.next_multiple_of(LINE) } else { len });
            parts.count *= size.div_ceil(parts.len);
            if parts.len > 1 {
                break;
            }
        }
        parts
    }

    #[inline(never)]
    fn of(&self, layout: &Layout, mut index: usize) -> Layout {
        let mut part = layout.clone();
        for dim in (0..=self.cut).rev().filter(|&dim| !self.whole.reduces(dim)) {
            let (size, len) = (layout.shape[dim], if dim == self.cut { self.len } else { 1 });
            let start = index % size.div_ceil(len) * len;
            (part, index) = (part.narrowed(dim, start, len.min(size - start)), index / size.div_ceil(len));
        }
        part
    }

    /// Allocates the result for all of `x`, and fills in that of the `first` part.
    #[inline(never)]
    fn start(&self, first: &Tensor, x: &Tensor, dtype: DType) -> Result<Tensor> {
        if self.count == 1 {
            return first.dense_as(dtype);
        }
        let size = |dim| if self.whole.reduces(dim) { first } else { x }.shape()[dim];
        let mut joined = Tensor::uninit(dtype, &(0..x.rank()).map(size).collect::<Shape>())?;
        self.paste(&mut joined, 0, first);
        Ok(joined)
    }

    #[inline(never)]
    fn paste(&self, joined: &mut Tensor, index: usize, result: &Tensor) {
        joined.paste(&self.of(joined.layout(), index), result, result.layout());
    }
}
