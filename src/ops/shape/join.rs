//! Joining tensors.

use crate::error::{Code, List, Result, ensure, fail};
use crate::ops::view;
use crate::quant;
use crate::tensor::{Layout, Shape, Tensor};

/// PyTorch lets a tensor of shape [0] join anything.
fn is_placeholder(x: &Tensor) -> bool {
    x.shape() == [0]
}

pub fn cat(tensors: &[Tensor], dim: isize) -> Result<Tensor> {
    let Some(dtype) = tensors.iter().map(Tensor::dtype).reduce(|a, b| a.promote(b)) else {
        fail!(Value, "there are no tensors to join; pass at least one");
    };
    let parts = || tensors.iter().filter(|x| !is_placeholder(x));
    let first = parts().next().unwrap_or(&tensors[0]);
    let dim = view::existing_dim(dim, first.rank())?;
    let mut shape = Shape::from_slice(first.shape());
    shape[dim] = 0;
    for part in parts() {
        let fits = part.rank() == first.rank() && (0..part.rank()).all(|d| d == dim || part.shape()[d] == shape[d]);
        ensure!(fits, Shape, "shapes {} and {} may differ only in dim {dim}", List(first.shape()), List(part.shape()));
        shape[dim] = shape[dim].saturating_add(part.shape()[dim]);
    }
    if first.is_quantized()
        && let Some(packed) = quant::cat(&parts().collect::<Vec<_>>(), dim)?
    {
        return Ok(packed);
    }
    let mut result = Tensor::uninit(dtype, &shape)?;
    let (whole, mut start) = (Layout::contiguous(&shape), 0);
    for part in parts() {
        result.paste(&whole.narrowed(dim, start, part.shape()[dim]), part, part.layout());
        start += part.shape()[dim];
    }
    Ok(result)
}

pub fn stack(mut tensors: Vec<Tensor>, dim: isize) -> Result<Tensor> {
    if let Some(other) = tensors.iter().find(|x| x.shape() != tensors[0].shape()) {
        fail!(
            Shape,
            "shapes {} and {} must be the same; use cat() to join different sizes",
            List(tensors[0].shape()),
            List(other.shape())
        );
    }
    for x in &mut tensors {
        *x = view::unsqueeze(x, dim)?;
    }
    // Packed parts stay packed where they can. Only `cat` promises that, so here a cut block is no error.
    match cat(&tensors, dim) {
        Err(error) if error.code() == Code::Packing => {
            tensors.iter_mut().try_for_each(|x| x.dense().map(|dense| *x = dense))?;
            cat(&tensors, dim)
        }
        joined => joined,
    }
}
