//! The tensor itself: a cheap reference to a layout over shared storage.

use super::storage::{Storage, StorageData};
use super::{Buffer, DType, Element, Encoding, Layout, Region, checked_numel, resolve_dim};
use crate::error::{List, Result, ensure};
use crate::parallel::Counted;
use bytemuck::Pod;
use std::any::Any;

/// Tensors behave as values: a clone shares the storage, and writing needs [`Tensor::make_unique`] first.
#[derive(Clone)]
pub struct Tensor(Counted<TensorInner>);

struct TensorInner {
    storage: Counted<Storage>,
    layout: Layout,
    /// It was cut from a larger tensor, so a copy of it can be smaller than its storage.
    is_part: bool,
}

impl Tensor {
    fn new(dtype: DType, data: StorageData, layout: Layout) -> Self {
        let storage = Counted::new(Storage { dtype, data });
        Self(Counted::new(TensorInner { storage, layout, is_part: false }))
    }

    /// Row-major, holding stale bytes: the caller writes every element.
    pub fn uninit(dtype: DType, shape: &[usize]) -> Result<Self> {
        let buffer = Buffer::uninit_elements(checked_numel(shape)?, dtype.width())?;
        Ok(Self::new(dtype, StorageData::Plain(buffer), Layout::contiguous(shape)))
    }

    /// [`Tensor::uninit`] under a layout that has no gaps.
    pub fn uninit_with(dtype: DType, layout: Layout) -> Result<Self> {
        let numel = checked_numel(&layout.shape)?;
        assert!(layout.lies_within(numel));
        let buffer = Buffer::uninit_elements(numel, dtype.width())?;
        Ok(Self::new(dtype, StorageData::Plain(buffer), layout))
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut tensor = Self::uninit(dtype, shape)?;
        tensor.bytes_mut().fill(0);
        Ok(tensor)
    }

    /// Takes over row-major bytes. Bools must already be 0 or 1.
    pub fn from_buffer(dtype: DType, shape: &[usize], bytes: Buffer) -> Result<Self> {
        let needed = checked_numel(shape)? as u64 * dtype.width() as u64;
        ensure!(
            needed == bytes.len() as u64,
            Shape,
            "shape {} of {dtype} takes {needed} bytes, not {}",
            List(shape),
            bytes.len()
        );
        Ok(Self::new(dtype, StorageData::Plain(bytes), Layout::contiguous(shape)))
    }

    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Self::from_buffer(T::DTYPE, shape, Buffer::from_slice(bytemuck::cast_slice(values))?)
    }

    /// Row-major over an encoding that decodes to `dtype`.
    pub fn from_encoding(dtype: DType, shape: &[usize], encoding: Box<dyn Encoding>) -> Result<Self> {
        checked_numel(shape)?;
        Ok(Self::new(dtype, StorageData::Encoded(encoding), Layout::contiguous(shape)))
    }

    /// The dtype of the elements as they are read: float32 for a quantized tensor.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.storage.dtype
    }

    /// The dtype as users see it.
    pub fn dtype_name(&self) -> &'static str {
        self.encoded().and_then(Encoding::quantized_dtype).unwrap_or(self.dtype().name())
    }

    pub fn is_quantized(&self) -> bool {
        self.encoded().and_then(Encoding::quantized_dtype).is_some()
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.layout.shape
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    #[inline(never)]
    pub fn numel(&self) -> usize {
        self.0.layout.numel()
    }

    /// Resolves a dim that may count from the end. A 0-d tensor takes 0 and -1.
    pub fn dim(&self, dim: isize) -> Result<usize> {
        resolve_dim(dim, self.rank())
    }

    /// Another view of the same storage. `layout` must stay inside it and within the limits of [`checked_numel`].
    pub fn with_layout(&self, layout: Layout) -> Self {
        self.view(layout, self.0.is_part)
    }

    /// [`Tensor::with_layout`] for a view that users think of as a part of this tensor.
    pub fn part(&self, layout: Layout) -> Self {
        self.view(layout, true)
    }

    #[inline(never)]
    fn view(&self, layout: Layout, is_part: bool) -> Self {
        // Kernels trust layouts with raw pointers.
        let shift = self.dtype().width().trailing_zeros();
        assert!(self.storage_bytes().is_none_or(|bytes| layout.lies_within(bytes.len() >> shift)));
        Self(Counted::new(TensorInner { storage: self.0.storage.clone(), layout, is_part }))
    }

    pub fn is_part(&self) -> bool {
        self.0.is_part
    }

    pub fn encoded(&self) -> Option<&dyn Encoding> {
        match &self.0.storage.data {
            StorageData::Encoded(encoding) => Some(encoding.as_ref()),
            StorageData::Plain(_) => None,
        }
    }

    /// The storage's encoding, if it is an `E`.
    pub fn encoding<E: Encoding>(&self) -> Option<&E> {
        (self.encoded()? as &dyn Any).downcast_ref()
    }

    pub fn shares_storage_with(&self, other: &Self) -> bool {
        std::ptr::eq::<Storage>(&*self.0.storage, &*other.0.storage)
    }

    /// Whether no other tensor reads this storage.
    pub fn is_last_reader(&mut self) -> bool {
        self.0.get_mut().is_some_and(|view| view.storage.get_mut().is_some())
    }

    /// The whole storage, which the layout indexes, unless it is encoded.
    pub fn storage_bytes(&self) -> Option<&[u8]> {
        match &self.0.storage.data {
            StorageData::Plain(bytes) => Some(bytes),
            StorageData::Encoded(_) => None,
        }
    }

    /// The elements, if they lie in row-major order and are not encoded.
    pub fn dense_bytes(&self) -> Option<&[u8]> {
        let (layout, width) = (self.layout(), self.dtype().width());
        let numel = layout.contiguous_len()?;
        self.storage_bytes()?.get(if numel == 0 { 0 } else { layout.offset * width }..)?.get(..numel * width)
    }

    /// The bytes of a [dense](Tensor::dense) tensor.
    pub fn bytes(&self) -> &[u8] {
        self.dense_bytes().expect("the tensor was made dense")
    }

    /// The elements of a [dense](Tensor::dense) tensor.
    #[inline]
    pub fn values<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// The region without a copy, if it is one run of plain `dtype` elements.
    pub fn borrow_region(&self, region: &Region, dtype: DType) -> Option<&[u8]> {
        self.0.storage.borrow(region, dtype)
    }

    /// Writes a region of the storage to `out`, row after row, as `dtype`: decoded, gathered and converted.
    pub fn read_region(&self, region: &Region, dtype: DType, out: &mut [u8]) {
        self.0.storage.read(region, dtype, out, region.cols);
    }

    /// [`Tensor::read_region`] with `pitch` elements from the start of one row of `out` to the next.
    pub fn read_region_pitched(&self, region: &Region, dtype: DType, out: &mut [u8], pitch: usize) {
        self.0.storage.read(region, dtype, out, pitch);
    }

    fn unique_buffer(&mut self) -> Option<&mut [u8]> {
        match &mut self.0.get_mut()?.storage.get_mut()?.data {
            StorageData::Plain(bytes) => Some(bytes),
            StorageData::Encoded(_) => None,
        }
    }

    /// Whether this is the only reference to plain storage that holds just its elements, in row-major order.
    pub fn is_unique(&mut self) -> bool {
        let (bytes, in_order) = (self.numel() as u64 * self.dtype().width() as u64, self.layout().is_contiguous());
        in_order && self.unique_buffer().is_some_and(|buffer| buffer.len() as u64 == bytes)
    }

    /// Like [`Tensor::is_unique`], with the dims in any order in memory.
    pub fn owns_storage(&mut self) -> bool {
        let bytes = self.numel() as u64 * self.dtype().width() as u64;
        self.unique_buffer().is_some_and(|buffer| buffer.len() as u64 == bytes)
            && self.layout().permuted(&self.layout().dims_by_stride()).is_contiguous()
    }

    /// Whether both are the same elements of one storage.
    pub fn is_same_view(&self, other: &Self) -> bool {
        std::ptr::eq::<Storage>(&*self.0.storage, &*other.0.storage) && self.layout() == other.layout()
    }

    /// Copy on write: afterwards the tensor is dense and writing to it changes no other.
    pub fn make_unique(&mut self) -> Result<()> {
        if !self.is_unique() {
            *self = self.copy_as(self.dtype(), Layout::contiguous(self.shape()))?;
        }
        Ok(())
    }

    /// The storage of a tensor that is new or [unique](Tensor::make_unique).
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.unique_buffer().expect("the tensor is new or was made unique")
    }

    /// [`Tensor::bytes_mut`] as elements.
    #[inline]
    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes_mut())
    }
}
