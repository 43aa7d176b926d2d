//! Adapters for a kernel that only handles contiguous data of one dtype. [`FlatReader`] reads any tensor for it, and
//! [`OutputWriter`] converts its results and places them in the output, a part at a time.
#![expect(unsafe_code)]

use crate::error::Result;
use crate::parallel::{self, Disjoint};
use crate::tensor::copy::{Grid, copy_grid_shared};
use crate::tensor::{Axes, Axis, DType, HeapScratch, Region, Shape, Tensor, advance, convert, merged_axes};
use std::ops::Range;

/// The elements of a tensor, which is not empty, in row-major order and in one dtype.
pub struct FlatReader<'a> {
    tensor: &'a Tensor,
    dtype: DType,
    outer: Axes,
    rows: Axis,
    cols: Axis,
}

impl<'a> FlatReader<'a> {
    #[inline(never)]
    pub fn new(tensor: &'a Tensor, dtype: DType) -> Self {
        let mut outer = merged_axes(&[tensor.layout()], &(0..tensor.rank()).collect::<Shape>());
        let cols = outer.pop().unwrap_or(Axis::UNIT);
        let rows = outer.pop().unwrap_or(Axis::UNIT);
        Self { tensor, dtype, outer, rows, cols }
    }

    /// The first rectangle of `range`.
    fn region(&self, range: &Range<usize>) -> Region {
        let Self { rows, cols, .. } = self;
        let mut offset = [self.tensor.layout().offset];
        let (line, col) = (range.start / cols.size, range.start % cols.size);
        advance(&self.outer, line / rows.size, &mut offset);
        let (row, row_stride, col_stride) = (line % rows.size, rows.strides[0], cols.strides[0]);
        Region {
            offset: offset[0].wrapping_add_signed(row as isize * row_stride + col as isize * col_stride),
            rows: if col == 0 { (range.len() / cols.size).clamp(1, rows.size - row) } else { 1 },
            cols: range.len().min(cols.size - col),
            row_stride,
            col_stride,
        }
    }

    /// Writes the elements from `start` on until `out` is full.
    pub fn read_into(&self, start: usize, out: &mut [u8]) {
        let width = self.dtype.width();
        parallel::rows(out, width, 1, &|first, mut out| {
            let mut left = start + first..start + first + out.len() / width;
            while !left.is_empty() {
                let region = self.region(&left);
                let part = out.split_off_mut(..region.len() * width).unwrap_or_default();
                self.tensor.read_region(&region, self.dtype, part);
                left.start += region.len();
            }
        });
    }

    /// At least one element: in place if possible, or else gathered in `scratch`.
    pub fn read<'r>(&'r self, range: Range<usize>, scratch: &'r mut HeapScratch) -> Result<&'r [u8]> {
        let region = self.region(&range);
        if let Some(bytes) = self.tensor.borrow_region(&region, self.dtype).filter(|_| region.len() == range.len()) {
            return Ok(bytes);
        }
        let gathered = scratch.take(range.len().saturating_mul(self.dtype.width()))?;
        self.read_into(range.start, gathered);
        Ok(gathered)
    }
}

/// A new tensor, of which tasks write different regions.
pub struct OutputTensor<'a> {
    bytes: Disjoint<'a, u8>,
    dtype: DType,
}

impl<'a> OutputTensor<'a> {
    #[inline(never)]
    pub fn new(tensor: &'a mut Tensor) -> Self {
        let (dtype, bytes) = (tensor.dtype(), tensor.bytes_mut());
        Self { bytes: Disjoint::new(bytes), dtype }
    }

    /// For one task, whose results have the dtype `computed`.
    pub fn writer(&self, computed: DType) -> OutputWriter<'a, '_> {
        OutputWriter {
            output: self,
            computed,
            region: Region::default(),
            results: HeapScratch::default(),
            cast: HeapScratch::default(),
        }
    }
}

pub struct OutputWriter<'a, 'o> {
    output: &'o OutputTensor<'a>,
    computed: DType,
    region: Region,
    results: HeapScratch,
    cast: HeapScratch,
}

impl<'a> OutputWriter<'a, '_> {
    /// The region's own bytes, if it is one run.
    unsafe fn run(&self) -> Option<&'a mut [u8]> {
        let (Self { output, region, .. }, width) = (self, self.output.dtype.width());
        region.is_dense().then(|| unsafe { output.bytes.slice(region.offset * width, region.len() * width) })
    }

    /// Where to put the results for `region`, row after row. They are sure to be in the output only after
    /// [`OutputWriter::finish`].
    ///
    /// # Safety
    /// No other task may use the region.
    pub unsafe fn begin(&mut self, region: Region) -> Result<&mut [u8]> {
        self.region = region;
        match unsafe { self.run() } {
            Some(run) if self.computed == self.output.dtype => Ok(run),
            _ => self.results.take(region.len().saturating_mul(self.computed.width())),
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        let (region, OutputTensor { bytes, dtype }) = (self.region, self.output);
        // SAFETY: `begin` was promised the region.
        let run = unsafe { self.run() };
        if run.is_some() && self.computed == *dtype {
            return Ok(());
        }
        let mut results = self.results.take(region.len() * self.computed.width())?;
        let scattered = run.is_none();
        if self.computed != *dtype {
            let cast = match run {
                Some(run) => run,
                None => self.cast.take(region.len() * dtype.width())?,
            };
            convert(self.computed, results, *dtype, cast);
            results = cast;
        }
        if scattered {
            let (from, target) = (Grid::dense(region.cols), bytes.whole());
            // SAFETY: as above.
            unsafe { copy_grid_shared(dtype.width(), results, from, target, region.grid(), region.rows, region.cols) };
        }
        Ok(())
    }
}
