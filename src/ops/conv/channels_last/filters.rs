//! A convolution's filters, which give the kernels float32 panels however they are stored.

use super::panels::{PANEL, interleave, widen};
use crate::error::Result;
use crate::ops::staging::FlatReader;
use crate::ops::tasks::{piece, pieces, tasks_for, try_chunks};
use crate::quant::panels::QuantPanels;
use crate::tensor::{Buffer, DType, HeapScratch, Layout, Tensor, convert};
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

pub struct Filters {
    tensor: Tensor,
    storage: FilterStorage,
    groups: usize,
    outputs: usize,
    inputs: usize,
    taps: usize,
    /// The largest sum of absolute weights among the filters that hold only whole numbers, or 0 if none does.
    /// Winograd's method needs it to keep whole-number results exact.
    pub(super) whole_gain: f32,
}

/// What the tensor of some [`Filters`] holds.
enum FilterStorage {
    /// `[groups, outputs, inputs, taps]` in any dtype or encoding.
    Rows,
    /// The float32 panels of every group.
    Floats,
    /// Panels of unsigned codes, with the zero points and then the scales of each panel.
    Bytes(Buffer<[[f32; PANEL]; 2]>),
}

/// Holds the panels of filters that are packed only as they are used.
#[derive(Default)]
pub(super) struct PanelScratch {
    rows: HeapScratch,
    panels: HeapScratch,
}

impl Filters {
    /// Wraps `weight` without packing it. It must not be empty, and is laid out as PyTorch's plain or `transposed`
    /// weights are.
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
        Ok(Self { tensor, storage: FilterStorage::Rows, groups, outputs, inputs, taps, whole_gain })
    }

    /// The same filters as float32 panels, in storage of their own.
    pub fn packed(&self) -> Result<Self> {
        let (panels, stride) = (self.panel_count(), self.panel_stride());
        let mut tensor = Tensor::uninit(DType::F32, &[self.groups * panels, stride])?;
        let share = pieces(self.groups * panels, tasks_for(4 * self.tensor.numel() as u64));
        try_chunks(pieces(self.groups * panels, share), [(tensor.values_mut(), share * stride)], |task, [out]| {
            let (mut scratch, mut numbered) = (HeapScratch::default(), (task * share..).zip(out.chunks_mut(stride)));
            numbered.try_for_each(|(number, panel)| self.pack(number / panels, number % panels, &mut scratch, panel))
        })?;
        Ok(Self { tensor, storage: FilterStorage::Floats, ..*self })
    }

    /// The same filters as panels of bytes, which are quick to widen, if each is 8-bit codes under one scale.
    pub fn packed_as_bytes(&self) -> Result<Option<Self>> {
        let depth = self.inputs * self.taps;
        let Some(matrix) = QuantPanels::with_rows(&self.tensor, depth) else {
            return Ok(None);
        };
        let (panels, stride) = (self.panel_count(), self.panel_stride());
        let mut tensor = Tensor::uninit(DType::U8, &[self.groups * panels, stride])?;
        let mut factors = Buffer::<[[f32; PANEL]; 2]>::uninit(self.groups * panels)?;
        let (mut rows, mut panel) = (Buffer::<f32>::uninit(PANEL * depth)?, Buffer::<f32>::zeroed(stride)?);
        let mut codes = HeapScratch::default();
        for (number, (bytes, [zeros, scales])) in tensor.bytes_mut().chunks_mut(stride).zip(&mut *factors).enumerate() {
            for (lane, row) in rows.chunks_mut(depth).enumerate() {
                let filter = number / panels * self.outputs + (number % panels * PANEL + lane).min(self.outputs - 1);
                let Some((codes, zero, scale)) = matrix.read_byte_row(filter, &mut codes)? else {
                    return Ok(None);
                };
                (zeros[lane], scales[lane]) = (zero, scale);
                convert(DType::U8, codes, DType::F32, cast_slice_mut(row));
            }
            interleave(&rows, self.inputs, self.taps, &mut panel);
            convert(DType::F32, cast_slice(&panel), DType::U8, bytes);
        }
        Ok(Some(Self { tensor, storage: FilterStorage::Bytes(factors), ..*self }))
    }

    /// The weight, in the `shape` and order that [`Filters::new`] took.
    pub fn to_weight(&self, shape: &[usize], transposed: bool) -> Result<Tensor> {
        let Self { groups, outputs, inputs, taps, .. } = *self;
        let mut rows = self.tensor.clone();
        if let FilterStorage::Bytes(_) = self.storage {
            return self.packed()?.to_weight(shape, transposed);
        } else if self.is_packed() {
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

    /// Whether the filters have the sizes that `geometry` expects.
    pub(super) fn fit(&self, geometry: &super::ConvGeometry) -> bool {
        (self.groups, self.outputs, self.inputs, self.taps)
            == (geometry.groups, geometry.outputs, geometry.inputs, geometry.taps())
    }

    pub(super) fn is_packed(&self) -> bool {
        matches!(self.storage, FilterStorage::Floats)
    }

    /// Whether packing them for one call takes little memory.
    pub(super) fn is_small_and_unpacked(&self) -> bool {
        !self.is_packed() && self.tensor.numel() <= 1 << 20
    }

    /// The panels in one group.
    pub(super) fn panel_count(&self) -> usize {
        pieces(self.outputs, PANEL)
    }

    /// The distance between taps in a panel. At multiples of a large power of two they would evict each other from the
    /// cache, so a cache line is added.
    pub(super) fn tap_stride(&self) -> usize {
        self.inputs * PANEL + if self.inputs.is_multiple_of(64) && self.taps > 1 { 16 } else { 0 }
    }

    pub(super) fn panel_stride(&self) -> usize {
        self.taps.saturating_mul(self.tap_stride())
    }

    /// Some float32 panels of a group: borrowed if the filters are packed, and otherwise packed into `scratch`.
    pub(super) fn panels<'a>(
        &'a self,
        group: usize,
        panels: &Range<usize>,
        scratch: &'a mut PanelScratch,
    ) -> Result<&'a [f32]> {
        let stride = self.panel_stride();
        if self.is_packed() {
            let first = group * self.panel_count() + panels.start;
            return Ok(&self.tensor.values()[first * stride..][..panels.len() * stride]);
        }
        let out: &mut [f32] = cast_slice_mut(scratch.panels.take(stride.saturating_mul(4 * panels.len()))?);
        for (number, panel) in panels.clone().zip(out.chunks_exact_mut(stride)) {
            self.pack(group, number, &mut scratch.rows, panel)?;
        }
        Ok(out)
    }

    fn pack(&self, group: usize, number: usize, scratch: &mut HeapScratch, panel: &mut [f32]) -> Result<()> {
        if let FilterStorage::Bytes(factors) = &self.storage {
            let number = group * self.panel_count() + number;
            widen(&self.tensor.bytes()[number * panel.len()..], &factors[number], panel);
            return Ok(());
        }
        let rows = FlatReader::new(&self.tensor, DType::F32);
        let (channels, depth) = (piece(self.outputs, PANEL, number), self.inputs * self.taps);
        let first = (group * self.outputs + channels.start) * depth;
        let rows = rows.read(first..first + channels.len() * depth, scratch)?;
        interleave(cast_slice(rows), self.inputs, self.taps, panel);
        Ok(())
    }
}

fn whole_gain(filters: &Tensor, depth: usize) -> Result<f32> {
    let (rows, mut scratch, mut largest) = (FlatReader::new(filters, DType::F32), HeapScratch::default(), 0f32);
    for start in (0..filters.numel()).step_by(depth) {
        let mut gain = |len: usize| -> Result<Option<f32>> {
            let weights: &[f32] = cast_slice(rows.read(start..start + len, &mut scratch)?);
            Ok(weights.iter().try_fold(0.0, |sum, weight| (weight.trunc() == *weight).then(|| sum + weight.abs())))
        };
        // Trained weights are not whole numbers, which the first few of a filter already show.
        if gain(depth.min(4))?.is_some() {
            largest = largest.max(gain(depth)?.unwrap_or(0.0));
        }
    }
    Ok(largest)
}
