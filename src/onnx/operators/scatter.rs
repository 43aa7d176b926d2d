//! Writing by position.

use super::indexing::{coordinates, positions};
use super::rules::require_shape;
use super::{Node, OperatorTable};
use crate::error::{Result, ensure};
use crate::graph::{Id, Rule};
use crate::ops::elementwise::{self as ops, Class, Division};
use crate::ops::index::{self, Reduce};
use crate::ops::{create, mask, view};
use crate::tensor::{DType, Scalar, Tensor};

pub const OPERATORS: OperatorTable =
    &[("Scatter", scatter_elements), ("ScatterElements", scatter_elements), ("ScatterND", scatter_nd)];

/// How a scatter combines the updates with the data.
#[derive(Clone, Copy)]
enum Combination {
    Reduce(Option<Reduce>),
    Mean,
}

fn combination(node: &mut Node) -> Result<Combination> {
    let by = |reduce: Reduce| Combination::Reduce(Some(reduce));
    let choices = [
        ("none", Combination::Reduce(None)),
        ("add", by(Reduce::Sum)),
        ("mul", by(Reduce::Prod)),
        ("max", by(Reduce::Max)),
        ("min", by(Reduce::Min)),
        ("mean", Combination::Mean),
    ];
    node.choice("reduction", &choices)
}

/// The mean of each element and its updates, which `add` scatters. Integers are rounded down, and no sum overflows.
fn scattered_mean(x: &Tensor, updates: &Tensor, add: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let dtype = x.dtype();
    ensure!(dtype != DType::Bool, Dtype, "bools have no mean");
    let wide = if dtype.is_float() { DType::F64 } else { DType::int(8, dtype.is_signed_int()) };
    let total = |part: &dyn Fn(&Tensor) -> Result<Tensor>| add(&part(&x.cast(wide)?)?, &part(&updates.cast(wide)?)?);
    let counts = total(&|x| create::full(x.shape(), Scalar::Bool(true), wide))?.into();
    // There are fewer terms than this.
    let unit = &f64::from(1u32 << 31).into();
    if dtype.is_float() {
        let means = ops::div(&total(&|x| Ok(x.clone()))?, &counts)?;
        let of_huge = ops::mul(&ops::div(&total(&|x| ops::div(x, unit))?, &counts)?, unit)?;
        return mask::choose(&ops::classify(&means, Class::Finite)?, &means.into(), &of_huge.into())?.cast(dtype);
    }
    // The sum could overflow, so add the high and low parts of the values separately, and do a long division in base
    // 2^31.
    let [high, low] = [Division::Floor, Division::Remainder].map(|digit| total(&|x| ops::divide(x, unit, digit)));
    let high = high?;
    let rest = ops::add(&ops::mul(&ops::divide(&high, &counts, Division::Remainder)?, unit)?, &low?.into())?;
    let first = ops::mul(&ops::divide(&high, &counts, Division::Floor)?, unit)?;
    ops::add(&first, &ops::divide(&rest, &counts, Division::Floor)?.into())?.cast(dtype)
}

type Scatter<'a> = &'a dyn Fn(&Tensor, &Tensor, Option<Reduce>) -> Result<Tensor>;

impl Combination {
    fn apply(self, x: &Tensor, updates: &Tensor, scatter: Scatter) -> Result<Tensor> {
        match self {
            Self::Reduce(reduce) => scatter(x, updates, reduce),
            Self::Mean => scattered_mean(x, updates, &|x, updates| scatter(x, updates, Some(Reduce::Sum))),
        }
    }
}

fn scatter_elements(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, combination) = (node.axis(0)?, combination(node)?);
    node.function(3, Rule::Same, move |inputs| {
        let (positions, updates) = (positions(inputs, axis)?, inputs.like_first(2)?);
        require_shape("the updates", updates, positions.shape())?;
        let scatter: Scatter =
            &|x, updates, reduce| index::scatter(x, axis, &positions, &updates.clone().into(), reduce);
        Ok(combination.apply(inputs.tensor(0)?, updates, scatter)?.into())
    })
}

fn scatter_nd(node: &mut Node) -> Result<Vec<Id>> {
    let combination = combination(node)?;
    node.function(3, Rule::Same, move |inputs| {
        let ((x, by_dim), indices, updates) = (coordinates(inputs, 0)?, inputs.tensor(1)?, inputs.like_first(2)?);
        let shape = [&indices.shape()[..indices.rank() - 1], &x.shape()[by_dim.len()..]].concat();
        require_shape("the updates", updates, &shape)?;
        let result =
            combination.apply(&x, updates, &|x, updates, reduce| index::index_reduce(x, &by_dim, updates, reduce))?;
        Ok(view::reshape_to(&result, inputs.tensor(0)?.shape())?.into())
    })
}
