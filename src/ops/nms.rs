//! Non-maximum suppression: of boxes that overlap, only the one with the best score stays.

use super::{index, sort};
use crate::error::{List, Result, ensure};
use crate::simd::*;
use crate::tensor::{DType, Tensor, reserve};

/// The two lower edges, the two upper edges and the areas of four boxes.
type Group = [[f32; 4]; 5];

/// The int64 positions of at most `limit` boxes, best first, none of whose intersection with a better one is more than
/// `threshold` of their union. `boxes` is `[count, 4]`, with the lower corner first, and `scores` is `[count]`.
pub fn nms(boxes: &Tensor, scores: &Tensor, threshold: f32, limit: usize) -> Result<Tensor> {
    let (shapes, count) = ((List(boxes.shape()), List(scores.shape())), scores.numel());
    let fits = boxes.shape() == [count, 4] && scores.rank() == 1;
    ensure!(fits, Shape, "boxes {} and scores {} must be [count, 4] and [count]", shapes.0, shapes.1);
    let order = sort::argsort(scores, 0, true)?.dense()?;
    let boxes = index::index_select(boxes, 0, &order)?.dense_as(DType::F32)?;
    let (mut kept, mut groups) = (Vec::new(), Vec::<Group>::new());
    reserve(&mut kept, count.min(limit))?;
    reserve(&mut groups, count.min(limit).div_ceil(4))?;
    for (&[left, top, right, bottom], &position) in
        boxes.values::<f32>().as_chunks().0.iter().zip(order.values::<i64>())
    {
        if kept.len() == limit {
            break;
        }
        let own = [left, top, right, bottom, (right - left) * (bottom - top)];
        if groups.iter().any(|group| overlaps(group, own, threshold)) {
            continue;
        }
        // The lanes that are not filled yet repeat this box.
        let (group, lane) = (kept.len() / 4, kept.len() % 4);
        groups.resize(group + 1, Group::default());
        groups[group].iter_mut().zip(own).for_each(|(lanes, value)| lanes[lane..].fill(value));
        kept.push(position);
    }
    Tensor::from_slice(&kept, &[kept.len()])
}

#[inline(always)]
fn overlaps(group: &Group, own: [f32; 5], threshold: f32) -> bool {
    let side = |axis: usize| {
        (load(&group[axis + 2]).pmin(splat(own[axis + 2])) - load(&group[axis]).pmax(splat(own[axis])))
            .pmax(splat(0f32))
    };
    let shared = side(0) * side(1);
    (shared / (load(&group[4]) + splat(own[4]) - shared)).simd_gt(splat(threshold)).any_true()
}
