//! Non-maximum suppression: of boxes that overlap, only the one with the best score stays.

use super::{index, sort};
use crate::error::{List, Result, ensure};
use crate::simd::*;
use crate::tensor::{DType, Tensor, reserve};

/// The two lower edges, the two upper edges and the areas of a box in each lane.
type BoxGroup<T> = [V<T>; 5];

/// The int64 positions of at most `limit` boxes, best first, none of whose intersection with a better one is more than
/// `threshold` of their union. `boxes` is `[count, 4]`, with the lower corner first, and `scores` is `[count]`.
pub fn nms(boxes: &Tensor, scores: &Tensor, threshold: f64, limit: usize) -> Result<Tensor> {
    let (shapes, count) = ((List(boxes.shape()), List(scores.shape())), scores.numel());
    let fits = boxes.shape() == [count, 4] && scores.rank() == 1;
    ensure!(fits, Shape, "boxes {} and scores {} must be [count, 4] and [count]", shapes.0, shapes.1);
    ensure!(!threshold.is_nan(), Value, "threshold must be a number, not NaN");
    let order = sort::argsort(scores, 0, true)?.dense()?;
    // The areas of integers soon outgrow float32.
    let dtype = if boxes.dtype().is_float() { boxes.dtype().compute() } else { DType::F64 };
    let boxes = index::index_select(boxes, 0, &order)?.dense_as(dtype)?;
    let mut kept = Vec::new();
    reserve(&mut kept, count.min(limit))?;
    if dtype == DType::F64 {
        choose(boxes.values(), order.values(), threshold, limit, &mut kept)?;
    } else {
        // The largest float32 that is not above the threshold. Comparing with it gives the same answers.
        let below =
            if f64::from(threshold as f32) > threshold { (threshold as f32).next_down() } else { threshold as f32 };
        choose(boxes.values(), order.values(), below, limit, &mut kept)?;
    }
    Tensor::from_slice(&kept, &[kept.len()])
}

fn choose<T: FloatLane>(boxes: &[T], positions: &[i64], threshold: T, limit: usize, kept: &mut Vec<i64>) -> Result<()> {
    let mut groups = Vec::<BoxGroup<T>>::new();
    reserve(&mut groups, positions.len().min(limit).div_ceil(T::LANES))?;
    for (&[left, top, right, bottom], &position) in boxes.as_chunks().0.iter().zip(positions) {
        if kept.len() == limit {
            break;
        }
        let own = [splat(left), splat(top), splat(right), splat(bottom), splat((right - left) * (bottom - top))];
        if groups.iter().any(|group| overlaps(group, &own, threshold)) {
            continue;
        }
        // The lanes that are not filled yet repeat a group's first box.
        match (kept.len() % T::LANES, groups.last_mut()) {
            (lane @ 1.., Some(group)) => group.iter_mut().zip(&own).for_each(|(lanes, value)| lanes[lane] = value[0]),
            _ => groups.push(own),
        }
        kept.push(position);
    }
    Ok(())
}

#[inline(always)]
fn overlaps<T: FloatLane>(group: &BoxGroup<T>, own: &BoxGroup<T>, threshold: T) -> bool {
    let side = |axis: usize| (group[axis + 2].pmin(own[axis + 2]) - group[axis].pmax(own[axis])).pmax(splat(T::zero()));
    let shared = side(0) * side(1);
    (shared / (group[4] + own[4] - shared)).simd_gt(splat(threshold)).any_true()
}
