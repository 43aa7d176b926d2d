//! `sort`, `argsort` and `topk`. All are stable.

mod counting;
mod entries;
mod keys;
mod network;

use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::reduce::{Over, in_parts};
use crate::parallel::{self, Disjoint};
use crate::tensor::{BLOCK, Buffer, DType, Scratch, Shape, Tensor};
use entries::{entry, key_of, position_of};
use keys::{Cut, Order};

/// The least elements that are worth a thread.
const TASK_ELEMENTS: usize = 1 << 13;

/// The values in order, and the positions that they came from.
pub fn sort(x: &Tensor, dim: isize, descending: bool) -> Result<[Tensor; 2]> {
    first_in_order(x, dim, None, descending, true)
}

pub fn argsort(x: &Tensor, dim: isize, descending: bool) -> Result<Tensor> {
    first_in_order(x, dim, None, descending, false).map(|[_, indices]| indices)
}

/// The first `k` of [`sort`].
pub fn top_k(x: &Tensor, k: usize, dim: isize, largest: bool) -> Result<[Tensor; 2]> {
    first_in_order(x, dim, Some(k), largest, true)
}

/// Without `with_values`, the values are an empty tensor.
fn first_in_order(
    x: &Tensor,
    dim: isize,
    k: Option<usize>,
    descending: bool,
    with_values: bool,
) -> Result<[Tensor; 2]> {
    let (dim, last) = (x.dim(dim)?, x.rank().saturating_sub(1));
    let len = x.shape().get(dim).copied().unwrap_or(1);
    let k = k.unwrap_or(len);
    ensure!(k <= len, Value, "k is {k}, but dim {dim} of shape {} has only {len} elements", List(x.shape()));
    let order = Order { dtype: x.dtype(), descending };
    if dim == last && x.dense_bytes().is_some() {
        return sort_rows(x, k, order, with_values);
    }
    let swapped = |x: &Tensor| x.with_layout(x.layout().transposed(dim, last));
    in_parts(x, Over::dim(dim), parallel::threads(), [x.dtype(), DType::I64], &|part| {
        let [values, indices] = &sort_rows(&swapped(part).dense()?, k, order, with_values)?;
        Ok([swapped(values), swapped(indices)])
    })
}

/// `x` is dense.
fn sort_rows(x: &Tensor, k: usize, order: Order, with_values: bool) -> Result<[Tensor; 2]> {
    let uninit = |dtype, len| {
        let mut shape = Shape::from_slice(x.shape());
        match shape.last_mut() {
            Some(size) => *size = len,
            None if len == 0 => shape.push(0),
            None => {}
        }
        Tensor::uninit(dtype, &shape)
    };
    let (mut values, mut indices) = (uninit(x.dtype(), if with_values { k } else { 0 })?, uninit(DType::I64, k)?);
    if indices.numel() > 0 {
        let rows = Rows { elements: x.bytes(), len: x.shape().last().map_or(1, |&len| len), k, order };
        rows.sort(with_values.then(|| values.bytes_mut()), indices.values_mut())?;
    }
    Ok([values, indices])
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Counting,
    Network,
    Entries,
}

struct Rows<'a> {
    elements: &'a [u8],
    len: usize,
    k: usize,
    order: Order,
}

impl Rows<'_> {
    fn method(&self, count: usize) -> Method {
        let (&Self { len, k, .. }, width) = (self, self.order.dtype.width());
        let counts = width <= 2 && k == len && len >= counting::SHORTEST_ROW;
        let longest = network::LONGEST_ROW / if entries::groups_for(k, len).is_some() { 2 } else { 1 };
        if count > 2 && len <= longest && !(counts && width == 1) {
            Method::Network
        } else if counts {
            Method::Counting
        } else {
            Method::Entries
        }
    }

    fn sort(&self, values: Option<&mut [u8]>, indices: &mut [u64]) -> Result<()> {
        let &Self { len, k, order, .. } = self;
        let (count, width) = (indices.len() / k, order.dtype.width());
        let tasks = parallel::threads().min(count).min((count * len).div_ceil(TASK_ELEMENTS));
        // Short rows get their keys many at a time.
        let method = self.method(count);
        let batch = (BLOCK / len / network::ROWS * network::ROWS).clamp(1, count);
        let room = (2 * len).saturating_add(batch * len / 2 + 2);
        let mut rooms = Buffer::<u64>::uninit(room.saturating_mul(tasks))?;
        let (rooms, values, indices) = (Disjoint::new(&mut rooms), values.map(Disjoint::new), Disjoint::new(indices));
        parallel::run(tasks, &|task| {
            // SAFETY: each task has its own room and rows, here and below.
            let (entries, room) = unsafe { rooms.slice(task * room, room) }.split_at_mut(len);
            let (spare, keys) = room.split_at_mut(len);
            let keys = bytemuck::cast_slice_mut(keys);
            let share = count.div_ceil(tasks);
            let end = count.min((task + 1) * share);
            for first in (task * share..end).step_by(batch) {
                let elements = &self.elements[first * len * width..end.min(first + batch) * len * width];
                let cut =
                    if method == Method::Counting && width == 1 { Cut::default() } else { order.keys(elements, keys) };
                let groups = elements.chunks(network::ROWS * len * width).zip(keys.chunks(network::ROWS * len));
                for ((elements, keys), first) in groups.zip((first..).step_by(network::ROWS)) {
                    let (keys, mut room) = (&keys[..elements.len() / width], Scratch::uninit());
                    let mut sorted = (method == Method::Network)
                        .then(|| network::Sorted::new(keys, len, cut.lost_bits == 0, &mut room));
                    for (lane, (elements, keys)) in elements.chunks(len * width).zip(keys.chunks(len)).enumerate() {
                        let row = first + lane;
                        let indices = unsafe { indices.slice(row * k, k) };
                        let values = values.as_ref().map(|values| unsafe { values.slice(row * k * width, k * width) });
                        if method == Method::Counting {
                            let sort = if width == 1 { counting::sort::<1> } else { counting::sort::<2> };
                            let values = values.unwrap_or(bytemuck::cast_slice_mut(entries));
                            sort(elements, keys, order.narrow_flip(), spare, values, indices);
                            continue;
                        }
                        let whole_key = |at: usize| order.whole_key(elements, keys, at);
                        if !sorted.as_mut().is_some_and(|sorted| sorted.positions(lane, &whole_key, indices)) {
                            let entries = self.sort_row(elements, keys, cut, entries, spare);
                            indices
                                .iter_mut()
                                .zip(entries)
                                .for_each(|(index, &entry)| *index = position_of(entry) as u64);
                        }
                        if let Some(values) = values {
                            dispatch!(bits, order.dtype, T => gather::<{ size_of::<T>() }>(elements, indices, values));
                        }
                    }
                }
            }
        });
        Ok(())
    }

    /// Entries that start with the row's first `k`.
    fn sort_row<'a>(
        &self,
        elements: &[u8],
        keys: &[u32],
        cut: Cut,
        entries: &'a mut [u64],
        spare: &'a mut [u64],
    ) -> &'a [u64] {
        let exact = cut.lost_bits == 0;
        let count = match entries::groups_for(self.k, self.len) {
            Some(groups) => entries::candidates(keys, self.k, groups, exact, entries, spare),
            None => {
                entries::number(keys, entries);
                self.len
            }
        };
        if exact {
            return entries::sorted(&mut entries[..count], spare);
        }
        entries::sort(&mut entries[..count], spare);
        let elements: &[u64] = bytemuck::cast_slice(elements);
        for ties in entries[..count].chunk_by_mut(|&a, &b| key_of(a) == key_of(b)).filter(|ties| ties.len() > 1) {
            for tie in ties.iter_mut() {
                *tie = entry(self.order.tie_key(elements[position_of(*tie)], cut), position_of(*tie));
            }
            entries::sort(ties, spare);
        }
        entries
    }
}

#[inline(never)]
fn gather<const WIDTH: usize>(elements: &[u8], indices: &[u64], values: &mut [u8]) {
    let elements = elements.as_chunks::<WIDTH>().0;
    for (value, &index) in values.as_chunks_mut().0.iter_mut().zip(indices) {
        *value = elements[index as usize];
    }
}
