//! Shapes and strides: where each logical element of a tensor lies in its storage.

use crate::error::{List, Result, ensure, fail};
use smallvec::SmallVec;

pub type Shape = SmallVec<[usize; 4]>;
pub type Strides = SmallVec<[isize; 4]>;

pub const MAX_RANK: usize = 32;
/// Every offset fits wasm's 32-bit `isize`, and an argument that saturated at `i32::MAX` exceeds every size.
pub const MAX_ELEMENTS: usize = i32::MAX as usize - 1;

/// The number of elements in `shape`, or an error past the limits.
pub fn checked_numel(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, Shape, "a tensor has at most {MAX_RANK} dims, not {}", shape.len());
    // Zeros are left out so that the strides of an empty tensor cannot overflow either.
    let (mut extent, mut is_empty) = (1usize, false);
    for &size in shape {
        (extent, is_empty) = (extent.saturating_mul(size.max(1)), is_empty | (size == 0));
    }
    if extent > MAX_ELEMENTS {
        // A size past the limit may have saturated on its way here, so it is not shown.
        let subject = if shape.iter().any(|&size| size > MAX_ELEMENTS) {
            "one dim alone".into()
        } else {
            format!("shape {}", List(shape))
        };
        fail!(
            Memory,
            "{subject} asks for more than the {MAX_ELEMENTS} elements that a tensor can hold ({} bytes are in use); \
             split the work",
            super::bytes_in_use()
        );
    }
    Ok(if is_empty { 0 } else { extent })
}

/// Resolves a dim that may count from the end. A 0-d tensor takes 0 and -1.
pub fn resolve_dim(dim: isize, rank: usize) -> Result<usize> {
    let span = rank.max(1) as isize;
    ensure!(-span <= dim && dim < span, Index, "dim {dim} is out of range; expected {} to {}", -span, span - 1);
    Ok(if dim < 0 { dim + span } else { dim } as usize)
}

/// Resolves a list of dims, none of which may occur twice.
pub fn resolve_dims(dims: &[isize], rank: usize) -> Result<Shape> {
    let mut resolved = Shape::new();
    for &dim in dims {
        let dim = resolve_dim(dim, rank)?;
        ensure!(!resolved.contains(&dim), Value, "dim {dim} appears twice in {}; list each once", List(dims));
        resolved.push(dim);
    }
    Ok(resolved)
}

#[inline(never)]
pub fn concat_shapes(first: &[usize], second: &[usize]) -> Shape {
    let mut both = Shape::from_slice(first);
    second.iter().for_each(|&size| both.push(size));
    both
}

/// The shape that both `a` and `b` broadcast to.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = Shape::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            fail!(
                Shape,
                "shapes {} and {} do not broadcast; from the last dim back, sizes must match or be 1",
                List(a),
                List(b)
            );
        }
    }
    Ok(shape)
}

/// Strides count elements. They are negative after `flip` and zero after `expand`.
#[derive(Debug, PartialEq)]
pub struct Layout {
    pub shape: Shape,
    pub strides: Strides,
    pub offset: usize,
}

/// `SmallVec`'s own `clone` goes item by item, which is a large part of a small call's time.
impl Clone for Layout {
    #[inline(never)]
    #[expect(unsafe_code)]
    fn clone(&self) -> Self {
        if self.shape.spilled() || self.strides.spilled() {
            return Self { shape: self.shape.clone(), strides: self.strides.clone(), offset: self.offset };
        }
        // SAFETY: with nothing on the heap, the layout is plain numbers.
        unsafe { std::ptr::read(self) }
    }
}

impl Layout {
    /// Row-major from offset 0. `shape` must be within the limits of [`checked_numel`].
    pub fn contiguous(shape: &[usize]) -> Self {
        let rank = shape.len();
        let size = |dim: usize| shape.get(dim).copied().unwrap_or(0);
        let mut layout = match rank {
            ..=4 => Self {
                shape: Shape::from_buf_and_len([size(0), size(1), size(2), size(3)], rank),
                strides: Strides::from_buf_and_len([0; 4], rank),
                offset: 0,
            },
            _ => Self { shape: shape.into(), strides: smallvec::smallvec![0; rank], offset: 0 },
        };
        let mut step = 1;
        for (stride, &size) in layout.strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step = step.wrapping_mul(size.max(1) as isize);
        }
        layout
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    #[inline(never)]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size and stride of each dim.
    #[inline]
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.contiguous_len().is_some()
    }

    /// The number of elements, if they are contiguous.
    #[inline(never)]
    pub fn contiguous_len(&self) -> Option<usize> {
        let mut step = 1;
        let mut in_order = true;
        for (size, stride) in self.dims().rev() {
            in_order &= size == 1 || stride == step;
            step *= size as isize;
        }
        (in_order || step == 0).then_some(step as usize)
    }

    /// The dims from the longest stride to the shortest. Dims whose stride tells nothing about the order keep their
    /// position.
    pub fn dims_by_stride(&self) -> Shape {
        let mut order: Shape = (0..self.rank()).collect();
        let reach = |dim: usize| {
            if self.shape[dim] == 1 { 0 } else { self.strides[dim].unsigned_abs() }
        };
        for first in 0..order.len() {
            for second in first + 1..order.len() {
                if (1..reach(order[second])).contains(&reach(order[first])) {
                    order.swap(first, second);
                }
            }
        }
        order
    }

    /// Whether it is `[batch, channels, ...]` with several channels and pixels, and the channels lie last in memory.
    pub fn has_channels_last(&self) -> bool {
        let is_spread = |(&size, &stride): (&usize, &isize)| size > 1 && stride > 1;
        self.rank() > 2
            && self.shape[1] > 1
            && self.strides[1] == 1
            && self.shape.iter().zip(&self.strides).skip(2).any(is_spread)
    }

    /// Whether every element lies in storage of `len` elements.
    pub fn lies_within(&self, len: usize) -> bool {
        let (mut first, mut last) = (self.offset as i64, self.offset as i64);
        for (size, stride) in self.dims() {
            if size == 0 {
                return true;
            }
            let reach = (size as i64 - 1) * stride as i64;
            if reach < 0 { first += reach } else { last += reach }
        }
        first >= 0 && last < len as i64
    }

    /// Whether two elements may share one place in storage. False for any slice or permutation of a dense layout.
    pub fn may_overlap(&self) -> bool {
        let mut reach = 0usize;
        self.dims_by_stride().iter().rev().filter(|&&dim| self.shape[dim] > 1).any(|&dim| {
            let (stride, inner_reach) = (self.strides[dim].unsigned_abs(), reach);
            reach = reach.saturating_add(stride.saturating_mul(self.shape[dim] - 1));
            stride <= inner_reach
        })
    }

    /// A gapless layout of this shape whose dims lie in memory in the same order as this one's.
    pub fn compacted(&self) -> Self {
        let mut layout = Self { offset: 0, ..self.clone() };
        let mut step = 1;
        for &dim in self.dims_by_stride().iter().rev() {
            layout.strides[dim] = step;
            step *= self.shape[dim].max(1) as isize;
        }
        layout
    }

    #[inline(never)]
    pub fn permuted(&self, order: &[usize]) -> Self {
        let mut layout = self.clone();
        let (sizes, strides) = (&self.shape[..], &self.strides[..]);
        for ((size, stride), &dim) in layout.shape.iter_mut().zip(&mut layout.strides).zip(order) {
            (*size, *stride) = (sizes[dim], strides[dim]);
        }
        layout
    }

    /// Dim `from` becomes dim `to`, and the others keep their order.
    #[inline(never)]
    pub fn moved(&self, from: usize, to: usize) -> Self {
        let mut order: Shape = (0..self.rank()).collect();
        order.remove(from);
        order.insert(to, from);
        self.permuted(&order)
    }

    #[inline(never)]
    pub fn transposed(&self, first: usize, second: usize) -> Self {
        let mut layout = self.clone();
        if first != second {
            layout.shape.swap(first, second);
            layout.strides.swap(first, second);
        }
        layout
    }

    /// `len` positions of `dim`, from `start` in steps of `step`, all of which must be in range.
    #[inline(never)]
    pub fn sliced(&self, dim: usize, start: usize, len: usize, step: isize) -> Self {
        let mut layout = self.clone();
        layout.shape[dim] = len;
        if len > 0 {
            layout.offset = self.offset.wrapping_add_signed(self.strides[dim].wrapping_mul(start as isize));
        }
        if len > 1 {
            layout.strides[dim] = self.strides[dim].wrapping_mul(step);
        }
        layout
    }

    pub fn narrowed(&self, dim: usize, start: usize, len: usize) -> Self {
        self.sliced(dim, start, len, 1)
    }

    /// Position `index` of `dim`, without that dim.
    #[inline(never)]
    pub fn selected(&self, dim: usize, index: usize) -> Self {
        let mut layout = self.narrowed(dim, index, 1);
        // `remove` would move them with `memory.copy`, which is a call out of wasm.
        for later in dim + 1..self.rank() {
            (layout.shape[later - 1], layout.strides[later - 1]) = (self.shape[later], self.strides[later]);
        }
        layout.shape.pop();
        layout.strides.pop();
        layout
    }

    /// With a new dim before `dim`.
    #[inline(never)]
    pub fn inserted(&self, dim: usize, size: usize, stride: isize) -> Self {
        let mut layout = self.clone();
        layout.shape.insert(dim, size);
        layout.strides.insert(dim, stride);
        layout
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let mut strides: Strides = smallvec::smallvec![0; shape.len()];
        let mut fits = self.rank() <= shape.len();
        for ((stride, &wanted), (size, own)) in strides.iter_mut().zip(shape).rev().zip(self.dims().rev()) {
            fits &= size == wanted || size == 1;
            *stride = if size == wanted { own } else { 0 };
        }
        ensure!(
            fits,
            Shape,
            "shape {} does not broadcast to {}; only a dim of size 1 can grow",
            List(&self.shape),
            List(shape)
        );
        Ok(Self { shape: Shape::from_slice(shape), strides, offset: self.offset })
    }

    /// The same elements in the same order under `shape`, if strides can say so. The counts must agree.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self { offset: self.offset, ..Self::contiguous(shape) };
        if self.is_contiguous() {
            return Some(layout);
        }
        // From the inside out, each new dim is cut from a run of old dims that are evenly spaced.
        let mut old = self.dims().rev().filter(|&(size, _)| size != 1);
        let (mut left, mut step) = (1usize, 1isize);
        for (stride, &size) in layout.strides.iter_mut().zip(shape).rev() {
            while !left.is_multiple_of(size) {
                let (outer_size, outer_stride) = old.next()?;
                if left == 1 {
                    step = outer_stride;
                } else if outer_stride != step.wrapping_mul(left as isize) {
                    return None;
                }
                left *= outer_size;
            }
            *stride = step;
            (left, step) = (left / size, step.wrapping_mul(size as isize));
        }
        Some(layout)
    }

    /// Where the element at row-major position `index` lies.
    pub fn offset_of(&self, mut index: usize) -> usize {
        let mut offset = self.offset;
        for (size, stride) in self.dims().rev() {
            offset = offset.wrapping_add_signed((index % size) as isize * stride);
            index /= size;
        }
        offset
    }
}
