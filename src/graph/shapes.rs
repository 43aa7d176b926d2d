//! What is known about a value before the graph runs: its dtype, its shape, and the elements of a short list of integers.
//!
//! A size that only a run will tell is a numbered symbol, so two sizes can be known to be equal without being known.

use super::{Graph, Id};
use crate::tensor::{DType, MAX_RANK, Tensor};
use std::ops::Index;

/// A size, or an integer in a list, as far as it is known before a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dim {
    Fixed(i64),
    /// A symbol that is not negative.
    Size(u32),
    /// A symbol of either sign.
    Integer(u32),
}

impl Dim {
    /// A placeholder for an unknown size. The graph replaces it by a new symbol when the value is added.
    pub const UNKNOWN: Self = Self::Size(u32::MAX);
    /// Like [`Dim::UNKNOWN`], for an integer that may be negative.
    pub const ANY_INTEGER: Self = Self::Integer(u32::MAX);
    /// Like [`Dim::UNKNOWN`], but runs will not read the size from this value. Such a reader would keep the value from
    /// being fused away.
    pub const PASSING: Self = Self::Size(u32::MAX - 1);

    pub fn fixed(self) -> Option<i64> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }

    pub fn symbol(self) -> Option<usize> {
        match self {
            Self::Fixed(_) => None,
            Self::Size(symbol) | Self::Integer(symbol) => Some(symbol as usize),
        }
    }

    /// Whether it is known not to be negative.
    pub fn is_size(self) -> bool {
        matches!(self, Self::Fixed(0..) | Self::Size(_))
    }

    /// The shape that two shapes broadcast to.
    pub fn broadcast(a: &[Self], b: &[Self]) -> Vec<Self> {
        let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
        let mut shape = long.to_vec();
        for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            *size = match (*size, other) {
                (Self::Fixed(1), kept) | (kept, Self::Fixed(1)) => kept,
                (Self::Fixed(size), _) | (_, Self::Fixed(size)) => Self::Fixed(size),
                (a, b) if a == b => a,
                _ => Self::PASSING,
            };
        }
        shape
    }
}

/// Where a run finds the value of a symbol.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub value: Id,
    pub position: usize,
    /// Whether the position is among the value's elements, or among its dims.
    pub is_element: bool,
    /// The symbol's value if a 0 is found there, since a `Reshape` may take 0 to mean another size.
    pub if_zero: i64,
}

impl Origin {
    pub fn dim(value: Id, position: usize) -> Self {
        Self { value, position, is_element: false, if_zero: 0 }
    }
}

/// What is known about a value before a run. `None` is unknown, and all else holds in every run that succeeds.
#[derive(Clone, Default)]
pub struct Info {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Dim>>,
    /// The elements, of a tensor of integers or bools with at most one dim.
    pub ints: Option<Vec<Dim>>,
}

impl Info {
    pub fn new(dtype: Option<DType>, shape: Option<Vec<Dim>>) -> Self {
        Self { dtype, shape, ints: None }
    }

    /// A tensor whose sizes only a run will tell.
    pub fn ranked(dtype: Option<DType>, rank: Option<usize>) -> Self {
        Self::new(dtype, rank.map(|rank| vec![Dim::UNKNOWN; rank]))
    }

    pub fn of(tensor: &Tensor) -> Self {
        let is_list = !tensor.dtype().is_float() && tensor.rank() <= 1 && tensor.numel() <= MAX_RANK;
        let listed = Some(tensor).filter(|_| is_list && tensor.dtype() != DType::U64);
        let ints = listed.and_then(|tensor| tensor.dense_as(DType::I64).ok());
        Self {
            dtype: Some(tensor.dtype()),
            shape: Some(tensor.shape().iter().map(|&size| Dim::Fixed(size as i64)).collect()),
            ints: ints.map(|ints| ints.values().iter().map(|&int| Dim::Fixed(int)).collect()),
        }
    }

    pub fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Vec::len)
    }

    /// Resolves an axis that may count from the end.
    pub fn axis(&self, axis: isize) -> Option<usize> {
        resolve_axis(axis as i64, self.rank()?)
    }

    pub fn dim(&self, axis: isize) -> Option<Dim> {
        Some(self.shape.as_ref()?[self.axis(axis)?])
    }

    /// The elements, if all are known.
    pub fn fixed_ints(&self) -> Option<Vec<i64>> {
        self.ints.as_ref()?.iter().map(|int| int.fixed()).collect()
    }

    /// The number of elements, of a list that is no longer than a shape can be.
    pub fn list_len(&self) -> Option<usize> {
        match self.shape.as_deref()? {
            [] => Some(1),
            &[Dim::Fixed(len)] => usize::try_from(len).ok().filter(|&len| len <= MAX_RANK),
            _ => None,
        }
    }

    /// The elements of a short list, with placeholders if only its length is known.
    pub fn listed(&self) -> Option<Vec<Dim>> {
        self.ints.clone().or_else(|| Some(vec![Dim::ANY_INTEGER; self.list_len()?]))
    }

    /// Whether this would be repeated to match `other`: it is known to lack one of its dims, or to have size 1 where
    /// `other` may not.
    pub fn is_broadcast_to(&self, other: &Self) -> bool {
        let Some((own, other)) = self.shape.as_ref().zip(other.shape.as_ref()) else {
            return false;
        };
        let sizes = own.iter().rev().chain(std::iter::repeat(&Dim::Fixed(1)));
        // The first dim is ignored, as exporters often fix a batch of one in some places and leave it open in others.
        sizes.zip(other.iter().skip(1).rev()).any(|(&own, &other)| own == Dim::Fixed(1) && other != own)
    }

    /// The dtype and the shape, without the elements.
    pub fn outline(&self) -> Self {
        Self { ints: None, ..self.clone() }
    }

    /// What holds of a value that is either this or `other`, without the symbols, which may belong to one branch.
    pub(super) fn either(&self, other: &Self) -> Self {
        let shapes = self.shape.as_ref().zip(other.shape.as_ref()).filter(|(a, b)| a.len() == b.len());
        let common = |(&a, &b): (&Dim, &Dim)| if a == b && a.fixed().is_some() { a } else { Dim::UNKNOWN };
        Self {
            dtype: self.dtype.filter(|_| self.dtype == other.dtype),
            shape: shapes.map(|(a, b)| a.iter().zip(b).map(common).collect()),
            ints: None,
        }
    }
}

pub(super) fn resolve_axis(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}

/// What is known about the inputs of a node. Nothing is known about one that is left out.
pub struct Infos<'a> {
    pub(super) graph: &'a Graph,
    pub(super) ids: &'a [Id],
}

impl Infos<'_> {
    pub fn is_given(&self, index: usize) -> bool {
        self.ids.get(index).is_some_and(|&id| id != Id::ABSENT)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Info> {
        self.ids.iter().map(|&id| self.graph.info(id))
    }

    /// The known elements of an optional list, which is empty if it is left out.
    pub fn fixed_ints(&self, index: usize) -> Option<Vec<i64>> {
        if self.is_given(index) { self[index].fixed_ints() } else { Some(Vec::new()) }
    }

    /// The shape that all inputs broadcast to.
    pub fn broadcast(&self) -> Option<Vec<Dim>> {
        let mut given = (0..self.ids.len()).filter(|&index| self.is_given(index));
        given.try_fold(Vec::new(), |shape, index| Some(Dim::broadcast(&shape, self[index].shape.as_ref()?)))
    }
}

impl Index<usize> for Infos<'_> {
    type Output = Info;

    fn index(&self, index: usize) -> &Info {
        self.graph.info(self.ids.get(index).copied().unwrap_or(Id::ABSENT))
    }
}
