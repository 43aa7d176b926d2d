//! Rotary position embedding from tables of cosines and sines.

use super::attention::{join_heads, narrow, sizes, split_heads};
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure};
use crate::graph::{Id, Outputs, Rule};
use crate::ops::rope::{self, Pairing};
use crate::ops::{index, view};
use crate::tensor::Tensor;

pub const OPERATORS: OperatorTable = &[("RotaryEmbedding", standard), ("com.microsoft.RotaryEmbedding", microsoft)];

pub enum Positions<'a> {
    /// Each sequence counts up from this one.
    From(i64),
    /// `[batch, length]`
    Each(&'a Tensor),
}

impl Positions<'_> {
    /// The rows of a table `[positions, pairs]` for `length` tokens, in a shape that broadcasts over heads.
    pub fn rows(&self, table: &Tensor, length: usize) -> Result<Tensor> {
        let [count, _] = sizes(table, "tables of cosines and sines")?;
        match *self {
            Self::From(first) => {
                let fits = (0..=count as i64 - length as i64).contains(&first);
                ensure!(fits, Index, "{length} positions from {first} on do not fit a table of {count}");
                Ok(narrow(table, 0, first as usize, length))
            }
            Self::Each(ids) => view::unsqueeze(&index::embedding(table, ids)?, -3),
        }
    }
}

#[derive(Clone, Copy)]
struct Rotary {
    heads: usize,
    /// How many values of each head are rotated. With 0, all of them.
    rotary_dim: usize,
    pairing: Pairing,
}

impl Rotary {
    fn read(node: &mut Node) -> Result<Self> {
        Ok(Self {
            heads: node.size("num_heads", Some(0))?,
            rotary_dim: node.size("rotary_embedding_dim", Some(0))?,
            pairing: Pairing::new(node.flag("interleaved", false)?),
        })
    }

    /// `rows` takes a table to its rows for so many tokens.
    fn apply(
        self,
        x: &Tensor,
        tables: [&Tensor; 2],
        rows: &dyn Fn(&Tensor, usize) -> Result<Tensor>,
    ) -> Result<Outputs> {
        let heads = split_heads(x, self.heads)?;
        let [_, _, length, size] = sizes(&heads, "input")?;
        let pairs = if self.rotary_dim == 0 { size } else { self.rotary_dim } / 2;
        let shape = tables[0].shape();
        ensure!(shape.last() == Some(&pairs), Shape, "cosines {} do not fit {pairs} pairs", List(shape));
        let result = rope::rotate(&heads, &rows(tables[0], length)?, &rows(tables[1], length)?, self.pairing)?;
        Ok(if x.rank() == 3 { join_heads(&result)? } else { result }.cast(x.dtype())?.into())
    }
}

fn standard(node: &mut Node) -> Result<Vec<Id>> {
    let rotary = Rotary::read(node)?;
    node.function(4, Rule::Same, move |inputs| {
        let ids = inputs.optional(3)?;
        rotary.apply(inputs.tensor(0)?, [inputs.tensor(1)?, inputs.tensor(2)?], &|table, length| match ids {
            Some(ids) => Positions::Each(ids).rows(table, length),
            None => view::unsqueeze(table, -3),
        })
    })
}

fn microsoft(node: &mut Node) -> Result<Vec<Id>> {
    let rotary = Rotary::read(node)?;
    ensure!(node.float("scale", 1.0)? == 1.0, Format, "a scale other than 1 is not supported");
    // This attribute only lets a sequence be longer than the tables, which is always allowed with explicit positions.
    node.allow(&["is_packed_batching"]);
    node.function(4, Rule::Same, move |inputs| {
        let (x, ids, cosines) = (inputs.tensor(0)?, inputs.tensor(1)?, inputs.tensor(2)?);
        let positions = if ids.numel() == 1 { Positions::From(inputs.int(1)?) } else { Positions::Each(ids) };
        let last = |x: &Tensor| x.shape().last().copied().unwrap_or(0);
        // Where whole heads are rotated, the tables tell their size.
        let heads = if rotary.heads == 0 { last(x) / (2 * last(cosines)).max(1) } else { rotary.heads };
        Rotary { heads, ..rotary }
            .apply(x, [cosines, inputs.tensor(3)?], &|table, length| positions.rows(table, length))
    })
}
