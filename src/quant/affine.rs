//! Quantized matrices as ONNX files hold them: codes with a scale and a zero point, or a table, for each block.

use super::panels::QuantPanels;
use super::vectors::*;
use crate::error::{Result, ensure};
use crate::simd::*;
use crate::tensor::{BLOCK, Buffer, DType, Encoding, Scratch, Tensor, checked_numel};

/// A value is `(code - zero_point) * scale`, or `table[code] * scale`.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub rows: usize,
    pub cols: usize,
    /// 2, 4 or 8.
    pub bits: u32,
    pub signed: bool,
    /// Row-major, the low bits of a byte first.
    pub codes: &'a [u8],
    pub row_bytes: usize,
    /// The columns that share a scale. A row's last block may be short.
    pub block: usize,
    /// `[rows, blocks]`
    pub scales: &'a [f32],
    /// `[rows, blocks]`, or one for all. Without any, the code 0 means zero.
    pub zero_points: Option<&'a [f32]>,
    /// For unsigned 4-bit codes without zero points.
    pub table: Option<&'a [f32; 16]>,
}

impl Affine<'_> {
    /// A quantized tensor `[rows, cols]` of exactly these values, in storage of its own.
    ///
    /// The integer kernels take it as `[outputs, inputs]` if a block is a row or a multiple of 16 values and
    /// the zero points are codes.
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.check()?;
        let shape = [self.rows, self.cols];
        if self.rows == 0 || self.cols == 0 {
            return Tensor::zeros(DType::F32, &shape);
        }
        let encoding: Box<dyn Encoding> = match QuantPanels::from_affine(self, false) {
            Some(panels) => Box::new(panels),
            None => Box::new(RowMajorAffine::new(self)?),
        };
        Tensor::from_encoding(DType::F32, &shape, encoding)
    }

    /// [`Affine::to_tensor`] for 8-bit codes that lie column by column, with no gaps, as a `MatMul` weight's do. It makes
    /// no transposed copy, and gives `None` unless the integer kernels take the matrix.
    pub fn columns_to_tensor(&self) -> Result<Option<Tensor>> {
        self.check()?;
        let panels = (self.bits == 8).then(|| QuantPanels::from_affine(self, true)).flatten();
        panels.map(|panels| Tensor::from_encoding(DType::F32, &[self.rows, self.cols], Box::new(panels))).transpose()
    }

    fn check(&self) -> Result<()> {
        let Self { rows, cols, bits, row_bytes, block, .. } = *self;
        ensure!(matches!(bits, 2 | 4 | 8), Packing, "codes have 2, 4 or 8 bits, not {bits}");
        if checked_numel(&[rows, cols])? == 0 {
            return Ok(());
        }
        ensure!(block > 0, Packing, "a block has at least 1 value");
        let used = cols.div_ceil(8 / bits as usize);
        ensure!(
            used <= row_bytes && (rows - 1) as u64 * row_bytes as u64 + used as u64 <= self.codes.len() as u64,
            Packing,
            "{} bytes in rows of {row_bytes} are too few for [{rows}, {cols}] codes of {bits} bits",
            self.codes.len()
        );
        let count = rows * self.blocks();
        let zero_points = self.zero_points.filter(|all| all.len() != 1).unwrap_or(self.scales);
        for (name, values) in [("scales", self.scales), ("zero points", zero_points)] {
            let len = values.len();
            ensure!(
                len == count,
                Packing,
                "[{rows}, {cols}] codes in blocks of {block} have {count} {name}, not {len}"
            );
        }
        ensure!(
            self.table.is_none() || (bits == 4 && !self.signed && self.zero_points.is_none()),
            Packing,
            "a table is for unsigned 4-bit codes without zero points"
        );
        Ok(())
    }

    /// The blocks in a row.
    pub(super) fn blocks(&self) -> usize {
        self.cols.div_ceil(self.block)
    }

    /// What is added to a signed code to make it unsigned.
    pub(super) fn excess(&self) -> u8 {
        u8::from(self.signed) << (self.bits - 1)
    }

    /// The unsigned code that means zero in block `index`.
    #[inline]
    pub(super) fn zero(&self, index: usize) -> f32 {
        self.zero_points.map_or(0.0, |all| all[index.min(all.len() - 1)]) + f32::from(self.excess())
    }

    /// Unpacks a row's codes as unsigned bytes, from a `column` that starts a byte. The length of `out` is a multiple
    /// of 64, and codes past the row's end are arbitrary.
    #[inline(never)]
    pub(super) fn read_codes(&self, row: usize, column: usize, out: &mut [u8]) {
        let per_byte = 8 / self.bits as usize;
        let (vectors, rest) = self.codes[row * self.row_bytes + column / per_byte..].as_chunks::<16>();
        let (within, past) = out.split_at_mut(out.len().min(vectors.len().saturating_mul(16 * per_byte)));
        let signs = self.excess() * (u8::MAX / (u8::MAX >> (8 - self.bits)));
        unpack_fields(vectors, self.bits, signs, 0, within);
        if !past.is_empty() {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            unpack_fields(&[padded], self.bits, signs, 0, past);
        }
    }
}

/// Turns unsigned codes that share a scale into values. `codes` must be sixteen longer than `out`.
#[inline(never)]
pub(super) fn dequantize(codes: &[u8], zero: f32, scale: f32, table: Option<&[f32; 16]>, out: &mut [f32]) {
    if let Some(table) = table {
        return out.iter_mut().zip(codes).for_each(|(out, code)| *out = table[usize::from(code & 15)] * scale);
    }
    let (zero, scale) = (splat(zero), splat(scale));
    for (index, out) in out.chunks_mut(16).enumerate() {
        let (low, high) = load(&codes[16 * index..]).widen();
        let ((a, b), (c, d)) = (low.widen(), high.widen());
        let values = four!(|i| ([a, b, c, d][i].bitcast::<I32>().to_float::<F32>() - zero) * scale);
        match out.first_chunk_mut() {
            Some(out) => store_sixteen(out, values),
            None => out.chunks_mut(4).zip(values).for_each(|(out, values)| store_part(out, values)),
        }
    }
}

/// The dtype name that such a tensor reports.
pub(super) const NAME: &str = "quantized";

/// Storage for an [`Affine`] that cannot be made into panels: a plain copy of its arrays.
struct RowMajorAffine {
    /// The sizes and settings only: its slices are empty.
    sizes: Affine<'static>,
    codes: Buffer,
    scales: Buffer<f32>,
    zero_points: Option<Buffer<f32>>,
    table: Option<[f32; 16]>,
}

impl RowMajorAffine {
    fn new(affine: &Affine) -> Result<Self> {
        Ok(Self {
            sizes: Affine { codes: &[], scales: &[], zero_points: None, table: None, ..*affine },
            codes: Buffer::from_slice(affine.codes)?,
            scales: Buffer::from_slice(affine.scales)?,
            zero_points: affine.zero_points.map(Buffer::from_slice).transpose()?,
            table: affine.table.copied(),
        })
    }
}

impl Encoding for RowMajorAffine {
    fn read(&self, mut start: usize, out: &mut [u8]) {
        let (zero_points, table) = (self.zero_points.as_deref(), self.table.as_ref());
        let affine = Affine { codes: &self.codes, scales: &self.scales, zero_points, table, ..self.sizes };
        let (mut out, mut scratch) = (bytemuck::cast_slice_mut::<_, f32>(out), Scratch::uninit());
        while !out.is_empty() {
            let (row, mut column) = (start / affine.cols, start % affine.cols);
            let (first, end) = (column & !3, column + out.len().min(BLOCK).min(affine.cols - column));
            let codes = scratch.take((end - first + 16).next_multiple_of(64));
            affine.read_codes(row, first, codes);
            while column < end {
                let index = row * affine.blocks() + column / affine.block;
                let len = (affine.block - column % affine.block).min(end - column);
                dequantize(&codes[column - first..], affine.zero(index), affine.scales[index], table, &mut out[..len]);
                (start, column, out) = (start + len, column + len, &mut out[len..]);
            }
        }
    }

    fn quantized_dtype(&self) -> Option<&'static str> {
        Some(NAME)
    }
}
