//! Writing values to a selection, or combining them with what is there.

use super::selection::Selection;
use super::spread;
use crate::dispatch;
use crate::error::Result;
use crate::ops::reduce::in_place::each_pair;
use crate::simd::*;
use crate::tensor::copy::copy_short;
use crate::tensor::{DType, Layout, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Reduce {
    Sum,
    Prod,
    Min,
    Max,
}

/// How many picks are handled together, so that their places stay in the cache from one column to the next.
const PICKS_TOGETHER: usize = 256;

/// Where one line of values goes: `run` elements to each of `base + picks`.
struct Places<'a> {
    base: usize,
    picks: &'a [i32],
    run: usize,
}

impl Selection {
    /// A copy of `x`, whose row-major layout the selection was made from, with `values` put in. Where two go to one
    /// place, the later wins.
    pub fn put(&self, x: &Tensor, values: &Tensor, reduce: Option<Reduce>) -> Result<Tensor> {
        let dtype = x.dtype();
        let work = if reduce.is_some() { dtype.compute() } else { dtype };
        let values = values.cast(dtype)?;
        let values = values.with_layout(spread(values.layout(), &self.shape()?)?).dense_as(work)?;
        let mut result = x.copy_as(work, Layout::contiguous(x.shape()))?;
        if values.numel() > 0 {
            let runs = self.runs()?;
            let picks = runs.picks.values::<i32>();
            let (mut rest, target) = (values.bytes(), result.bytes_mut());
            let together = if reduce.is_some() && runs.run > 1 { PICKS_TOGETHER } else { picks.len() };
            for line in 0..runs.outer.numel() {
                let base = runs.outer.offset_of(line);
                for picks in picks.chunks(together) {
                    let (places, values) = (Places { base, picks, run: runs.run }, rest);
                    rest = &rest[picks.len() * runs.run * work.width()..];
                    match (reduce, work) {
                        (None, _) => {
                            dispatch!(bits, work, T => overwrite::<T>(target, &places, values))
                        }
                        (Some(Reduce::Sum), DType::Bool) => combine::<u8>(target, &places, values, Reduce::Max),
                        (Some(reduce), _) => {
                            dispatch!(lane, work, T => combine::<T>(target, &places, values, reduce))
                        }
                    }
                }
            }
        }
        result.cast(dtype)
    }
}

#[inline(never)]
fn overwrite<T: Lane>(target: &mut [u8], places: &Places, values: &[u8]) {
    let (target, values): (&mut [T], &[T]) = (bytemuck::cast_slice_mut(target), bytemuck::cast_slice(values));
    if places.run == 1 {
        for (&pick, &value) in places.picks.iter().zip(values) {
            target[places.base.wrapping_add_signed(pick as isize)] = value;
        }
    } else {
        overwrite_runs(bytemuck::cast_slice_mut(target), places, bytemuck::cast_slice(values), size_of::<T>());
    }
}

#[inline(never)]
fn overwrite_runs(target: &mut [u8], places: &Places, values: &[u8], width: usize) {
    for (&pick, run) in places.picks.iter().zip(values.chunks_exact(places.run * width)) {
        let place = &mut target[places.base.wrapping_add_signed(pick as isize) * width..][..run.len()];
        copy_short(run, place);
    }
}

#[inline(never)]
fn combine<T: Lane>(target: &mut [u8], places: &Places, values: &[u8], reduce: Reduce) {
    #[inline(always)]
    fn apply<T: Lane>(old: V<T>, new: V<T>, reduce: Reduce) -> V<T> {
        match reduce {
            Reduce::Sum => old + new,
            Reduce::Prod => old * new,
            Reduce::Min => smaller::<T>(old, new),
            Reduce::Max => larger::<T>(old, new),
        }
    }
    let (target, values): (&mut [T], &[T]) = (bytemuck::cast_slice_mut(target), bytemuck::cast_slice(values));
    let (run, mut done) = (places.run, 0);
    let place = |pick: i32| places.base.wrapping_add_signed(pick as isize);
    if run >= T::LANES {
        for (&pick, values) in places.picks.iter().zip(values.chunks(run)) {
            let place = &mut target[place(pick)..][..run];
            each_pair::<T>(
                bytemuck::cast_slice_mut(place),
                bytemuck::cast_slice(values),
                #[inline(always)]
                |old, new| apply::<T>(old, new, reduce),
            );
        }
        done = run - run % T::LANES;
    }
    // The columns left over after whole vectors go one at a time, which gives single elements a tight loop.
    for col in done..run {
        let mut at = col;
        for &pick in places.picks {
            let old = &mut target[place(pick) + col];
            *old = apply::<T>(splat(*old), splat(values[at]), reduce)[0];
            at += run;
        }
    }
}
