//! Quantized tensors. Each element is a *code* of 2 to 8 bits, and the codes of a *block* share a scale: a value is
//! about `code * scale`. The packed bytes lie under an ordinary layout, so views work as they do on any tensor.
//!
//! Storage is always packed along its last dim and holds the very bytes that `toPacked` gives. A tensor that is
//! packed along another dim is a transposed view of such storage.
//!
//! `format` lists the dtypes, `scheme` has the user's options, and `geometry` turns a scheme and a shape into byte
//! offsets. `encode` and `decode` convert from and to float32, and `panels` is the order that matrix products read.

pub mod affine;
mod codes;
mod cursor;
mod decode;
mod encode;
mod format;
mod geometry;
mod gguf;
mod gguf_encode;
mod lookup;
mod minifloat;
pub mod panels;
mod reach;
mod repack;
mod scales;
mod scheme;
mod sum;
mod vectors;
mod views;

pub use affine::Affine;
pub use encode::{RowQuantizer, quantize};
pub use format::{FORMATS, Format, FormatKind};
pub use geometry::Geometry;
pub use gguf::{BlockHeader, Gguf};
pub use lookup::NF4;
pub use minifloat::Minifloat;
pub use repack::{cat, index_select};
pub use scheme::{Calibration, ScaleDtype, Scheme, Store};
pub use sum::partial_sums;
pub use views::{check_view, nbytes, repack, scheme, to_bytes};

use crate::error::{List, Result, ensure};
use crate::tensor::{Buffer, DType, Encoding, Layout, Tensor};

/// Quantized storage in the *stored order*, that of `toPacked`: the codes row by row, then the block scales, then the
/// tensor's scale if it has one. A GGUF block has its scales beside its codes instead.
pub struct Packed {
    pub geometry: Geometry,
    bytes: Buffer,
}

impl Packed {
    pub fn zeroed(geometry: Geometry) -> Result<Self> {
        Ok(Self { bytes: Buffer::zeroed(geometry.byte_len)?, geometry })
    }

    /// The tensor of the shape that the geometry was made for.
    pub fn into_tensor(self) -> Result<Tensor> {
        let layout = self.geometry.layout();
        let shape = self.geometry.shape.clone();
        Ok(Tensor::from_encoding(DType::F32, &shape, Box::new(self))?.with_layout(layout))
    }

    /// Writes signed codes from element `start` on. The codes there must still be zero.
    pub fn write_codes(&mut self, start: usize, codes: &[i8]) {
        self.geometry.write_codes(&mut self.bytes, start, codes);
    }

    /// Signed codes from element `start` on. A minifloat's code is its bits.
    pub fn read_codes(&self, start: usize, out: &mut [i8]) {
        self.geometry.read_codes(&self.bytes, start, out);
    }

    /// The stored scale of block `index`, without the tensor scale. Not for GGUF.
    pub fn scale(&self, index: usize) -> f32 {
        self.geometry.scheme.scale_dtype.decode(&self.bytes[self.geometry.scale_at(index)..])[0][0]
    }

    /// The inverse of [`Packed::scale`].
    pub fn set_scale(&mut self, index: usize, scale: f32) {
        self.geometry.scheme.scale_dtype.store(&[scale], &mut self.bytes[self.geometry.scale_at(index)..]);
    }

    /// The scale of the whole tensor, or 1 if the scheme has none.
    pub fn tensor_scale(&self) -> f32 {
        self.bytes
            .last_chunk()
            .filter(|_| self.geometry.scheme.tensor_scale)
            .map_or(1.0, |&bytes| f32::from_le_bytes(bytes))
    }

    pub fn set_tensor_scale(&mut self, scale: f32) {
        if let Some(bytes) = self.bytes.last_chunk_mut().filter(|_| self.geometry.scheme.tensor_scale) {
            *bytes = scale.to_le_bytes();
        }
    }

    /// The scales of GGUF block `index`.
    pub fn header(&self, index: usize) -> BlockHeader {
        self.geometry
            .scheme
            .format
            .gguf()
            .map_or_else(BlockHeader::default, |gguf| gguf.header(&self.bytes[index * gguf.bytes..]))
    }

    pub fn set_header(&mut self, index: usize, header: &BlockHeader) {
        if let Some(gguf) = self.geometry.scheme.format.gguf() {
            gguf.set_header(header, &mut self.bytes[index * gguf.bytes..]);
        }
    }
}

/// The methods of [`Encoding`] that all quantized storage shares. `$name` is the name of its format.
macro_rules! quantized_hooks {
    ($this:ident => $name:expr) => {
        fn quantized_dtype(&self) -> Option<&'static str> {
            let $this = self;
            Some($name)
        }

        fn nbytes(&self, view: &Tensor) -> usize {
            $crate::quant::nbytes(view)
        }

        fn to_bytes(&self, view: &Tensor) -> Result<Tensor> {
            $crate::quant::to_bytes(view)
        }

        fn check_view(&self, view: &Tensor, shape: &[usize]) -> Result<()> {
            $crate::quant::check_view(view, shape)
        }

        fn repack(&self, view: &Tensor, shape: &[usize]) -> Result<Tensor> {
            $crate::quant::repack(view, shape)
        }
    };
}
pub(crate) use quantized_hooks;

impl Encoding for Packed {
    fn read(&self, start: usize, out: &mut [u8]) {
        self.decode(start, bytemuck::cast_slice_mut(out));
    }

    quantized_hooks!(packed => packed.geometry.scheme.format.name);
}

/// Takes over bytes in the order that `toPacked` gives.
pub fn from_packed(scheme: Scheme, shape: &[usize], bytes: Buffer) -> Result<Tensor> {
    let geometry = Geometry::new(scheme, shape)?;
    let format = geometry.scheme.format;
    ensure!(
        bytes.len() == geometry.byte_len,
        Packing,
        "shape {} of {} takes {} bytes in this scheme, not {}; pass the shape and scheme that toPacked() gave",
        List(shape),
        format.name,
        geometry.byte_len,
        bytes.len()
    );
    if geometry.scheme.store == Store::Native && format.bits < 8 {
        // A minifloat's byte may or may not repeat its sign bit.
        let half = 1 << (format.bits - 1);
        let valid = -half..if format.has_bit_patterns() { 2 * half } else { half };
        let fits = bytes[..geometry.scale_at(0)].iter().all(|&code| valid.contains(&(code as i8)));
        ensure!(fits, Packing, "a byte is not a code of {}; the \"native\" store holds one code a byte", format.name);
    }
    Packed { geometry, bytes }.into_tensor()
}

/// The geometry of a quantized tensor's whole storage, of which the tensor may view only a part.
pub fn geometry(tensor: &Tensor) -> Option<&Geometry> {
    match tensor.encoding::<panels::Reordered>() {
        Some(reordered) => Some(&reordered.geometry),
        None => tensor.encoding::<Packed>().map(|packed| &packed.geometry),
    }
}

/// The tensor in [`Packed`] storage: itself, or a copy if it has been reordered into panels. It must have a
/// [`geometry`].
fn in_stored_order(tensor: &Tensor) -> Result<Tensor> {
    match tensor.encoding::<panels::Reordered>() {
        Some(reordered) => reordered.restore_view(tensor.layout()),
        None => Ok(tensor.clone()),
    }
}

/// Fills the output with the elements from the given index on.
type Compute = dyn Fn(&Packed, usize, &mut [u8]) + Send + Sync;

/// Elements that are computed from packed storage as they are read.
struct Computed {
    source: Tensor,
    compute: Box<Compute>,
}

impl Encoding for Computed {
    fn read(&self, start: usize, out: &mut [u8]) {
        if let Some(packed) = self.source.encoding() {
            (self.compute)(packed, start, out);
        }
    }
}

/// A short-lived tensor over `source`'s [`Packed`] storage, so that the general loops can walk its codes or sums.
fn computed(source: &Tensor, dtype: DType, layout: Layout, compute: Box<Compute>) -> Result<Tensor> {
    Ok(Tensor::from_encoding(dtype, &[], Box::new(Computed { source: source.clone(), compute }))?.with_layout(layout))
}
