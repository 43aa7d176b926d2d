//! The keys or the values of one layer, in an append-only buffer with spare room.
//!
//! Its tensors are views of the rows so far. A row that a view can see is never written again, so every view stays
//! right however the cache grows, and only a history that forks is copied.

use crate::error::{List, Result, ensure};
use crate::ops::attention::{Heads, Planes};
use crate::ops::staging::Flat;
use crate::tensor::{DType, Encoding, Layout, Shape, Tensor, checked_numel};

/// Capacities are multiples of this many rows.
const GRAIN: usize = 64;

pub struct KvCache(Planes);

impl KvCache {
    /// Whether `x` is a view of a cache.
    pub fn holds(x: &Tensor) -> bool {
        x.encoding::<Self>().is_some()
    }

    /// `x` as a view of a cache that grows along `dim`. Unless it is one already, it is copied with no spare room.
    pub fn hold(x: &Tensor, dim: usize) -> Result<Tensor> {
        if Self::holds(x) || dim >= x.rank() {
            return Ok(x.clone());
        }
        Self::joined(&[x], dim, x.shape(), x.shape()[dim])
    }

    /// `past` and then `new` along `dim`, in the dtype of `past`. If `past` is the newest view of a cache that has room,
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
        if let Some(cache) = past.encoding::<Self>()
            && cache.is_start(past.layout(), dim)
            && cache.write(past.shape()[dim], new, dim)
        {
            return Ok(past.with_layout(Self::layout(&shape, dim, cache.0.shape()[1])).detached());
        }
        Self::joined(&[past, new], dim, &shape, Self::roomy(shape[dim]))
    }

    /// A capacity for `rows`. A quarter to spare bounds both the copying and the waste.
    fn roomy(rows: usize) -> usize {
        (rows + rows / 4 + 1).next_multiple_of(GRAIN)
    }

    /// A new cache of `parts`, which make up `shape`.
    fn joined(parts: &[&Tensor], dim: usize, shape: &[usize], capacity: usize) -> Result<Tensor> {
        let dtype = parts[0].dtype();
        if checked_numel(shape)? == 0 {
            return Tensor::zeros(dtype, shape);
        }
        let whole = [shape[..dim].iter().product(), capacity, shape[dim + 1..].iter().product()];
        let cache = Self(Planes::new(dtype, whole)?);
        for part in parts {
            cache.write(cache.0.filled(), part, dim);
        }
        let whole = Tensor::from_encoding(dtype, &whole, Box::new(cache))?;
        Ok(whole.with_layout(Self::layout(shape, dim, capacity)))
    }

    /// Of the first rows of every plane.
    fn layout(shape: &[usize], dim: usize, capacity: usize) -> Layout {
        let mut whole = Shape::from_slice(shape);
        whole[dim] = capacity;
        Layout::contiguous(&whole).narrowed(dim, 0, shape[dim])
    }

    /// Whether `view` is the first rows of every plane, in order, with the rows counted by `dim`.
    fn is_start(&self, view: &Layout, dim: usize) -> bool {
        let count = |sizes: &[usize]| sizes.iter().product::<usize>();
        let [planes, capacity, size] = self.0.shape();
        let expected = Self::layout(&view.shape, dim, capacity);
        (count(&view.shape[..dim]), count(&view.shape[dim + 1..]), view.offset) == (planes, size, 0)
            && view.dims().zip(&expected.strides).all(|((size, stride), &wanted)| size == 1 || stride == wanted)
    }

    /// Appends `rows` if exactly `start` are filled and there is room.
    fn write(&self, start: usize, rows: &Tensor, dim: usize) -> bool {
        let (count, elements) = (rows.shape()[dim], Flat::new(rows, self.0.dtype()));
        self.0.append(start, count, &|plane, out| elements.read_into(plane * count * self.0.shape()[2], out))
    }

    /// A view of this cache for attention to read in place, if it can.
    pub(super) fn lend(&self, view: &Layout) -> Option<Heads<'_>> {
        self.0.lend(view)
    }
}

/// A model that owns its caches has no views of them, so it may also take rows back.
impl KvCache {
    /// Of float32, with no room yet.
    pub fn new(heads: usize, size: usize) -> Result<Self> {
        Planes::new(DType::F32, [heads, 0, size]).map(Self)
    }

    /// Keeps at most the first `kept` rows, and makes room for `rows` in all, but never for more than `limit`.
    #[inline(never)]
    pub fn reserve(&mut self, rows: usize, kept: usize, limit: usize) -> Result<()> {
        self.0.truncate(kept);
        let [heads, capacity, size] = self.0.shape();
        if rows > capacity {
            let wanted = rows.next_multiple_of(GRAIN).max(Self::roomy(capacity)).min(limit.max(rows));
            let grown = Planes::new(self.0.dtype(), [heads, wanted, size])?;
            grown.append(0, self.0.filled(), &|head, out| self.0.read(head * capacity * size, out));
            self.0 = grown;
        }
        Ok(())
    }

    /// Appends `rows`, which are `[count, heads, size]` and must have been reserved.
    #[inline(never)]
    pub fn extend(&mut self, rows: &[f32]) {
        let [heads, _, size] = self.0.shape();
        let has_room = self.0.append(self.0.filled(), rows.len() / (heads * size), &|head, out| {
            for (out, row) in bytemuck::cast_slice_mut(out).chunks_exact_mut(size).zip(rows.chunks_exact(heads * size))
            {
                out.copy_from_slice(&row[head * size..][..size]);
            }
        });
        assert!(has_room);
    }

    pub fn heads(&mut self) -> Heads<'_> {
        self.0.heads()
    }
}

impl Encoding for KvCache {
    fn read(&self, start: usize, out: &mut [u8]) {
        self.0.read(start, out);
    }
}
