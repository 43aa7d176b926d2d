//! The keys or the values of one layer, in an append-only buffer with spare space.
//!
//! Its tensors are views of the rows so far. A row that a view can see is never written again, so every view stays
//! right however the cache grows, and only a history that forks is copied.

use crate::error::{List, Result, ensure};
use crate::ops::attention::{Heads, Planes};
use crate::ops::staging::FlatReader;
use crate::parallel::Counted;
use crate::tensor::{DType, Encoding, Layout, Shape, Tensor, checked_numel};

pub struct KvCache {
    planes: Counted<Planes>,
    /// The dtype of its tensors. It can be float32 while the planes store halves.
    dtype: DType,
}

impl KvCache {
    /// Whether `x` is a view of a cache.
    pub fn holds(x: &Tensor) -> bool {
        x.encoding::<Self>().is_some()
    }

    /// Identifies the cache, if `x` is its first rows. Of two live views with the same identity, one is a prefix of the
    /// other.
    pub fn identity(x: &Tensor) -> Option<usize> {
        let Self { planes, dtype } = x.encoding()?;
        // Adding the dtype tells views of different dtypes apart. The sum still points into `Planes`, so no other cache
        // has it.
        let address = std::ptr::from_ref::<Planes>(planes).addr() + *dtype as usize;
        (0..x.rank()).any(|dim| is_start(planes, x.layout(), dim)).then_some(address)
    }

    /// `x` as a view of a cache that grows along `dim`. Unless it is one already, it is copied with no spare space.
    pub fn hold(x: &Tensor, dim: usize) -> Result<Tensor> {
        if Self::holds(x) || dim >= x.rank() {
            return Ok(x.clone());
        }
        Self::joined(&[x], dim, x.shape(), x.shape()[dim])
    }

    /// `past` and then `new` along `dim`, in the dtype of `past`. If `past` is the newest view of a cache that has
    /// space,
    /// only `new` is copied.
    pub fn append(past: &Tensor, new: &Tensor, dim: usize) -> Result<Tensor> {
        let fits = dim < past.rank()
            && past.rank() == new.rank()
            && (0..past.rank()).all(|other| other == dim || past.shape()[other] == new.shape()[other]);
        ensure!(
            fits,
            Shape,
            "{} cannot follow a cache of shape {} along dim {dim}",
            List(new.shape()),
            List(past.shape())
        );
        let mut shape = Shape::from_slice(past.shape());
        shape[dim] += new.shape()[dim];
        if let Some(Self { planes, .. }) = past.encoding()
            && is_start(planes, past.layout(), dim)
            && write(planes, past.shape()[dim], new, dim)
        {
            return Ok(past.with_layout(first_rows(&shape, dim, planes.shape()[1])));
        }
        Self::joined(&[past, new], dim, &shape, Planes::padded_capacity(shape[dim]))
    }

    /// [`Tensor::cast`] whose result is still a cache. A cache of halves is cast to float32 and back without a copy,
    /// and rounds what is appended in between. So it grows in place even in a graph that computes in float32.
    pub fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
        let Some(Self { planes, .. }) = x.encoding().filter(|_| dtype.compute() == DType::F32) else {
            return x.cast(dtype);
        };
        let planes = match planes.dtype() {
            stored if stored == dtype || (stored.is_half() && dtype == DType::F32) => planes.clone(),
            _ => Counted::new(planes.copy(dtype, planes.shape()[1])?),
        };
        Self { planes, dtype }.into_view(x.layout().clone())
    }

    /// A new cache of `parts`, which make up `shape`.
    fn joined(parts: &[&Tensor], dim: usize, shape: &[usize], capacity: usize) -> Result<Tensor> {
        if checked_numel(shape)? == 0 {
            return Tensor::zeros(parts[0].dtype(), shape);
        }
        Self::allocated(parts, dim, shape, capacity)
    }

    /// [`KvCache::joined`] that takes the memory even if there are no rows yet.
    fn allocated(parts: &[&Tensor], dim: usize, shape: &[usize], capacity: usize) -> Result<Tensor> {
        let dtype = parts[0].dtype();
        let stored = parts[0].encoding::<Self>().map_or(dtype, |cache| cache.planes.dtype());
        let planes = Planes::new(stored, [shape[..dim].iter().product(), capacity, shape[dim + 1..].iter().product()])?;
        for part in parts {
            write(&planes, planes.filled(), part, dim);
        }
        Self { planes: Counted::new(planes), dtype }.into_view(first_rows(shape, dim, capacity))
    }

    fn into_view(self, layout: Layout) -> Result<Tensor> {
        Ok(Tensor::from_encoding(self.dtype, &self.planes.shape(), Box::new(self))?.with_layout(layout))
    }

    /// A view of this cache for attention to read in place, if it can.
    pub(super) fn lend(&self, view: &Layout) -> Option<Heads<'_>> {
        self.planes.lend(view)
    }
}

/// For a language model's context, which owns caches of `[heads, rows, size]`, knows how long they will get, and may
/// drop their last rows.
impl KvCache {
    /// The memory that `x` keeps alive, if it is a view of a cache.
    pub fn bytes(x: &Tensor) -> usize {
        x.encoding().map_or(0, |Self { planes, .. }| planes.shape().iter().product::<usize>() * planes.dtype().width())
    }

    /// Cuts `x` to its first `kept` rows, and makes sure that it can grow in place to `rows`. Its capacity never
    /// exceeds `limit`. Returns how many bytes were copied.
    pub fn reserve(x: &mut Tensor, kept: usize, rows: usize, limit: usize) -> Result<usize> {
        let is_ready = |x: &Tensor| {
            let has_capacity = |Self { planes, .. }: &Self| planes.filled() == kept && rows <= planes.shape()[1];
            x.shape()[1] == kept && x.encoding().is_some_and(has_capacity)
        };
        if !is_ready(x) {
            Self::rewind(x, kept)?;
        }
        if is_ready(x) {
            return Ok(0);
        }
        *x = Self::allocated(&[x], 1, x.shape(), Planes::capacity_for(kept, rows).min(limit))?;
        Ok(x.numel() * x.dtype().width())
    }

    /// Cuts `x` to its first `kept` rows. If that leaves much memory unused and no other view reads it, the memory is
    /// freed.
    pub fn shrink(x: &mut Tensor, kept: usize) -> Result<()> {
        let is_sole_view = Self::rewind(x, kept)?;
        let is_wasteful =
            x.encoding().is_some_and(|Self { planes, .. }| planes.shape()[1] > Planes::padded_capacity(kept));
        if kept == 0 || (is_sole_view && is_wasteful) {
            *x = Self::joined(&[x], 1, x.shape(), kept)?;
        }
        Ok(())
    }

    /// Cuts `x` to its first `kept` rows. Returns whether it was the cache's only view, in which case the later rows
    /// can be overwritten.
    #[inline(never)]
    fn rewind(x: &mut Tensor, kept: usize) -> Result<bool> {
        let Some(Self { planes, dtype }) = x.encoding() else {
            return Ok(false);
        };
        let (mut planes, dtype) = (planes.clone(), *dtype);
        let [count, capacity, size] = planes.shape();
        // Letting go of the view leaves `planes` with one owner, unless there is another view.
        *x = Tensor::zeros(dtype, &[count, 0, size])?;
        let is_sole_view = planes.get_mut().map(|planes| planes.truncate(kept)).is_some();
        *x = Self { planes, dtype }.into_view(first_rows(&[count, kept, size], 1, capacity))?;
        Ok(is_sole_view)
    }
}

impl Encoding for KvCache {
    fn read(&self, start: usize, out: &mut [u8]) {
        self.planes.read(start, self.dtype, out);
    }
}

/// The layout of the first rows of every plane.
fn first_rows(shape: &[usize], dim: usize, capacity: usize) -> Layout {
    let mut whole = Shape::from_slice(shape);
    whole[dim] = capacity;
    Layout::contiguous(&whole).narrowed(dim, 0, shape[dim])
}

/// Whether `view` is the first rows of every plane, in order, with the rows counted by `dim`.
fn is_start(planes: &Planes, view: &Layout, dim: usize) -> bool {
    let product = |sizes: &[usize]| sizes.iter().product::<usize>();
    let [count, capacity, size] = planes.shape();
    let expected = first_rows(&view.shape, dim, capacity);
    (product(&view.shape[..dim]), product(&view.shape[dim + 1..]), view.offset) == (count, size, 0)
        && view.dims().zip(&expected.strides).all(|((size, stride), &wanted)| size == 1 || stride == wanted)
}

/// Appends `rows` if exactly `start` are filled and there is space.
fn write(planes: &Planes, start: usize, rows: &Tensor, dim: usize) -> bool {
    let count = rows.shape()[dim];
    // Generating a token appends one row, which is copied in less time than a general read takes to set up.
    if let Some(bytes) = rows.dense_bytes().filter(|_| count == 1 && rows.dtype() == planes.dtype()) {
        return planes.append(start, 1, &|plane, out| out.copy_from_slice(&bytes[plane * out.len()..][..out.len()]));
    }
    let elements = FlatReader::new(rows, planes.dtype());
    planes.append(start, count, &|plane, out| elements.read_into(plane * count * planes.shape()[2], out))
}
