//! Filters in panels of eight output channels, each stored as `[tap, input channel, output channel]`.
#![expect(unsafe_code)]

use crate::error::Result;
use crate::ops::conv::lanes::load_pixels;
use crate::ops::staging::Flat;
use crate::ops::tasks::{piece, pieces, tasks_for, try_ranges};
use crate::parallel::Disjoint;
use crate::simd::*;
use crate::tensor::{DType, Layout, Room, Tensor};
use bytemuck::{cast_slice, cast_slice_mut};
use seq_macro::seq;
use std::ops::Range;

/// The output channels in a panel. Past a group's last channel, a panel repeats it.
pub const PANEL: usize = 8;

pub struct Filters {
    /// The panels of every group, or else `[groups, outputs, inputs, taps]` in any dtype or encoding.
    tensor: Tensor,
    packed: bool,
    groups: usize,
    outputs: usize,
    inputs: usize,
    taps: usize,
    /// The largest sum of magnitudes among the filters that hold only whole numbers.
    pub(super) whole_gain: f32,
}

/// Holds the panels of filters that are packed only as they are used.
#[derive(Default)]
pub(super) struct PanelScratch {
    rows: Room,
    panels: Room,
}

impl Filters {
    /// Leaves `weight`, which is not empty and has one of PyTorch's two orders, as it is stored.
    pub fn new(weight: &Tensor, groups: usize, transposed: bool) -> Result<Self> {
        let (shape, taps) = (weight.shape(), weight.shape()[2..].iter().product());
        let grouped = [groups, shape[0] / groups, shape[1], taps];
        let Some(mut layout) = weight.layout().reshaped(&grouped) else {
            return Self::new(&weight.dense()?, groups, transposed);
        };
        if transposed {
            layout = layout.transposed(1, 2);
        }
        let (outputs, inputs) = (layout.shape[1], layout.shape[2]);
        let tensor = weight.with_layout(layout);
        let whole_gain = if taps > 1 { whole_gain(&tensor, inputs * taps)? } else { 0.0 };
        Ok(Self { tensor, packed: false, groups, outputs, inputs, taps, whole_gain })
    }

    /// The same filters as float32 panels, in storage of their own.
    pub fn packed(&self) -> Result<Self> {
        let (panels, stride) = (self.panel_count(), self.panel_stride());
        let mut tensor = Tensor::uninit(DType::F32, &[self.groups * panels, stride])?;
        let out = Disjoint::new(tensor.values_mut::<f32>());
        try_ranges(self.groups * panels, tasks_for(4 * self.tensor.numel() as u64), &|share| {
            let (rows, mut scratch) = (Flat::new(&self.tensor, DType::F32), Room::default());
            for number in share {
                // SAFETY: shares do not overlap.
                let panel = unsafe { out.slice(number * stride, stride) };
                self.pack(&rows, number / panels, number % panels, &mut scratch, panel)?;
            }
            Ok(())
        })?;
        Ok(Self { tensor, packed: true, ..*self })
    }

    /// The weight, in the `shape` and order that [`Filters::new`] took.
    pub fn to_weight(&self, shape: &[usize], transposed: bool) -> Result<Tensor> {
        let Self { groups, outputs, inputs, taps, .. } = *self;
        let mut rows = self.tensor.clone();
        if self.packed {
            let (panels, stride) = (self.panel_count(), self.panel_stride());
            let mut layout = Layout::contiguous(&[groups * panels, PANEL, inputs, taps]);
            layout.strides.copy_from_slice(&[stride, 1, PANEL, self.tap_stride()].map(|stride| stride as isize));
            let padded = Layout::contiguous(&[groups, panels * PANEL, inputs, taps]);
            rows = rows.with_layout(layout).dense()?.with_layout(padded.narrowed(1, 0, outputs));
        }
        let stored = if transposed { rows.layout().transposed(1, 2) } else { rows.layout().clone() };
        let dense = rows.with_layout(stored).dense()?;
        Ok(dense.with_layout(Layout { offset: dense.layout().offset, ..Layout::contiguous(shape) }))
    }

    /// Whether a job's sizes are these.
    pub(super) fn fit(&self, geometry: &super::Geometry) -> bool {
        (self.groups, self.outputs, self.inputs, self.taps)
            == (geometry.groups, geometry.outputs, geometry.inputs, geometry.taps())
    }

    pub(super) fn is_packed(&self) -> bool {
        self.packed
    }

    /// Whether packing them for one call takes little memory.
    pub(super) fn is_small_and_unpacked(&self) -> bool {
        !self.packed && self.tensor.numel() <= 1 << 20
    }

    /// In one group.
    pub(super) fn panel_count(&self) -> usize {
        pieces(self.outputs, PANEL)
    }

    /// A spare cache line keeps the taps of wide filters out of each other's cache sets.
    pub(super) fn tap_stride(&self) -> usize {
        self.inputs * PANEL + if self.inputs.is_multiple_of(64) && self.taps > 1 { 16 } else { 0 }
    }

    pub(super) fn panel_stride(&self) -> usize {
        self.taps.saturating_mul(self.tap_stride())
    }

    /// Some panels of a group: where they lie, or else packed into `scratch`.
    pub(super) fn panels<'a>(
        &'a self,
        group: usize,
        panels: &Range<usize>,
        scratch: &'a mut PanelScratch,
    ) -> Result<&'a [f32]> {
        let stride = self.panel_stride();
        if self.packed {
            let first = group * self.panel_count() + panels.start;
            return Ok(&self.tensor.values()[first * stride..][..panels.len() * stride]);
        }
        let rows = Flat::new(&self.tensor, DType::F32);
        let out: &mut [f32] = cast_slice_mut(scratch.panels.take(stride.saturating_mul(4 * panels.len()))?);
        for (number, panel) in panels.clone().zip(out.chunks_exact_mut(stride)) {
            self.pack(&rows, group, number, &mut scratch.rows, panel)?;
        }
        Ok(out)
    }

    fn pack(&self, rows: &Flat, group: usize, number: usize, scratch: &mut Room, panel: &mut [f32]) -> Result<()> {
        let (channels, depth) = (piece(self.outputs, PANEL, number), self.inputs * self.taps);
        let first = (group * self.outputs + channels.start) * depth;
        let rows = rows.read(first..first + channels.len() * depth, scratch)?;
        interleave(cast_slice(rows), self.inputs, self.taps, panel);
        Ok(())
    }
}

/// Fills a panel from up to eight filters of `[inputs, taps]`.
#[inline(never)]
fn interleave(rows: &[f32], inputs: usize, taps: usize, panel: &mut [f32]) {
    let (depth, tap_stride) = (inputs * taps, panel.len() / taps);
    assert!(rows.len() >= depth && tap_stride >= inputs * PANEL);
    let row = |number: usize| rows[(number * depth).min(rows.len() - depth)..].as_ptr();
    let (low, high) = ([row(0), row(1), row(2), row(3)], [row(4), row(5), row(6), row(7)]);
    let (start, wrap) = (panel.as_mut_ptr(), taps * tap_stride);
    let mut place = 0;
    // After an input's last tap comes the next input's first.
    let mut next_target = || {
        let target = start.wrapping_add(place);
        place += tap_stride;
        place = if place >= wrap { place - wrap + PANEL } else { place };
        target
    };
    let mut at = 0;
    // SAFETY: each row has `depth` values, and the panel has a place for each.
    unsafe {
        while at + 4 <= depth {
            let (low, high) = (load_pixels(low, at), load_pixels(high, at));
            seq!(I in 0..4 {
                let target = next_target();
                store_at(target, low[I]);
                store_at(target.add(4), high[I]);
            });
            at += 4;
        }
        for at in at..depth {
            let target = next_target();
            for lane in 0..PANEL {
                *target.add(lane) = *row(lane).add(at);
            }
        }
    }
}

fn whole_gain(filters: &Tensor, depth: usize) -> Result<f32> {
    let (rows, mut scratch, mut largest) = (Flat::new(filters, DType::F32), Room::default(), 0f32);
    for start in (0..filters.numel()).step_by(depth) {
        let mut gain = |len: usize| -> Result<Option<f32>> {
            let weights: &[f32] = cast_slice(rows.read(start..start + len, &mut scratch)?);
            Ok(weights.iter().try_fold(0.0, |sum, weight| (weight.trunc() == *weight).then(|| sum + weight.abs())))
        };
        // The first few weights of a trained filter settle it.
        if gain(depth.min(4))?.is_some() {
            largest = largest.max(gain(depth)?.unwrap_or(0.0));
        }
    }
    Ok(largest)
}
