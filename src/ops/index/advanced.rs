//! NumPy's advanced indexing: several index tensors and masks at once.

use super::compress::true_positions;
use super::positions::{NegativeIndices, add, offsets};
use super::{Reduce, Selection, source_for};
use crate::error::{List, Result, ensure};
use crate::tensor::{DType, Layout, Operand, Tensor};

fn select(layout: &Layout, indices: &[Option<Tensor>]) -> Result<Selection> {
    let mut rest = layout.clone();
    let mut picks: Option<Tensor> = None;
    // `dim` counts the dims of `layout`, and `kept` those before it that stay.
    let (mut dim, mut kept, mut place) = (0, 0, 0);
    for index in indices {
        let is_mask = index.as_ref().is_some_and(|index| index.dtype() == DType::Bool);
        let used = index.as_ref().filter(|_| is_mask).map_or(1, Tensor::rank);
        ensure!(
            dim + used <= layout.rank(),
            Index,
            "the indices cover more dims than shape {} has",
            List(&layout.shape)
        );
        if let Some(index) = index {
            let own = if is_mask {
                mask_offsets(index, layout, dim)?
            } else {
                offsets(index, layout, dim, NegativeIndices::CountFromEnd)?
            };
            // The picked dims stay where they were if they are neighbours, and go first if not.
            place = if picks.is_none() || place == kept { kept } else { 0 };
            picks = Some(picks.map_or(Ok(own.clone()), |picks| add(&picks, &own))?);
            (0..used).for_each(|_| rest = rest.selected(kept, 0));
        } else {
            kept += 1;
        }
        dim += used;
    }
    Ok(Selection { rest, place, picks: picks.map_or_else(|| Tensor::zeros(DType::I32, &[]), Ok)? })
}

/// The offsets of the true elements of a mask over the dims from `first` on.
fn mask_offsets(mask: &Tensor, layout: &Layout, first: usize) -> Result<Tensor> {
    let dims = first..first + mask.rank();
    let covered = Layout { shape: layout.shape[dims.clone()].into(), strides: layout.strides[dims].into(), offset: 0 };
    ensure!(
        mask.shape() == &covered.shape[..],
        Shape,
        "a mask of shape {} does not match shape {} from dim {first}",
        List(mask.shape()),
        List(&layout.shape)
    );
    let mut picks = true_positions(mask)?;
    match covered.reshaped(&[covered.numel()]).map(|flat| flat.strides[0] as i32) {
        Some(1) => {}
        Some(stride) => picks.values_mut::<i32>().iter_mut().for_each(|pick| *pick *= stride),
        None => picks.values_mut::<i32>().iter_mut().for_each(|pick| *pick = covered.offset_of(*pick as usize) as i32),
    }
    Ok(picks)
}

pub fn index(x: &Tensor, indices: &[Option<Tensor>]) -> Result<Tensor> {
    let selection = select(x.layout(), indices)?;
    let source = source_for(x, selection.rest.numel().saturating_mul(selection.picks.numel()))?;
    if source.layout() == x.layout() { selection } else { select(source.layout(), indices)? }.take(&source)
}

pub fn index_put(x: &Tensor, indices: &[Option<Tensor>], values: &Operand, accumulate: bool) -> Result<Tensor> {
    index_reduce(x, indices, &values.to_tensor(x.dtype())?, accumulate.then_some(Reduce::Sum))
}

/// [`index_put`] with any reduction.
pub fn index_reduce(x: &Tensor, indices: &[Option<Tensor>], values: &Tensor, reduce: Option<Reduce>) -> Result<Tensor> {
    select(&Layout::contiguous(x.shape()), indices)?.put(x, values, reduce)
}
