//! Rotary position embedding, in which `a` and `b` are the halves of each row of `x`:
//! `x * cos + concat(-b, a) * sin`, or `concat(a * cos - b * sin, b * cos + a * sin)`.

use super::pattern::{either_order, operands};
use crate::error::Result;
use crate::graph::operators::{Binary, Concat, Rotate, Slice, Split, Unary};
use crate::graph::{Dim, Graph, Id};
use crate::ops::rope::Pairing;

pub fn fuse(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        let found = of_whole_rows(graph, value).map(|inputs| (Pairing::HalvesWithOwnAngles, inputs));
        let found = found.or_else(|| Some((Pairing::Halves, of_halves(graph, value)?)));
        let is_float = graph.info(value).dtype.is_some_and(|dtype| dtype.is_float());
        Ok(found.filter(|_| is_float).map(|(pairing, inputs)| graph.add(Rotate(pairing), &inputs)))
    })
}

/// The factors in both orders, of a product that nothing else reads.
fn factors(graph: &Graph, value: Id) -> impl Iterator<Item = [Id; 2]> {
    either_order(graph, value, Binary::Mul).filter(move |_| graph.is_fusable(value))
}

fn of_whole_rows(graph: &Graph, value: Id) -> Option<[Id; 3]> {
    either_order(graph, value, Binary::Add).find_map(|[kept, crossed]| {
        factors(graph, crossed).find_map(|[rotated, sin]| {
            let [negated, a] = joined(graph, rotated).filter(|_| graph.is_fusable(rotated))?;
            let (Unary::Neg, [b, ..]) = graph.fusable(negated)? else {
                return None;
            };
            let x = whole(graph, a, b)?;
            factors(graph, kept).find(|&[own, _]| own == x).map(|[_, cos]| [x, cos, sin])
        })
    })
}

fn of_halves(graph: &Graph, value: Id) -> Option<[Id; 3]> {
    let [first, second] = joined(graph, value).filter(|parts| parts.iter().all(|&part| graph.is_fusable(part)))?;
    let [kept, crossed] = operands(graph, first, Binary::Sub)?;
    factors(graph, kept).find_map(|[a, cos]| {
        factors(graph, crossed).find_map(|[b, sin]| {
            let is_product = |term: Id, wanted: [Id; 2]| factors(graph, term).any(|own| own == wanted);
            let mut terms = either_order(graph, second, Binary::Add);
            terms.find(|&[kept, crossed]| is_product(kept, [b, cos]) && is_product(crossed, [a, sin]))?;
            Some([whole(graph, a, b)?, cos, sin])
        })
    })
}

fn is_last_axis(graph: &Graph, value: Id, axis: isize) -> bool {
    axis == -1 || graph.info(value).axis(axis).is_some_and(|axis| graph.info(value).rank() == Some(axis + 1))
}

/// The two parts of `value` along its last dim.
fn joined(graph: &Graph, value: Id) -> Option<[Id; 2]> {
    let (&Concat { axis }, [first, second, Id::ABSENT, ..]) = graph.producer(value)? else {
        return None;
    };
    is_last_axis(graph, value, axis).then_some([first, second])
}

/// The tensor whose rows have `a` as their first half and `b` as their second.
fn whole(graph: &Graph, a: Id, b: Id) -> Option<Id> {
    let x = *graph.operator(a)?.1.first()?;
    let half = graph.info(a).dim(-1)?.fixed().filter(|&half| half > 0)?;
    let has_halves =
        graph.info(b).dim(-1)? == Dim::Fixed(half) && graph.info(x).dim(-1)? == Dim::Fixed(half.checked_mul(2)?);
    let is_split = graph.producer::<Split>(a).is_some_and(|(split, _)| is_last_axis(graph, x, split.axis));
    let starts_at = |part: Id, wanted: i64| {
        let (Slice, [source, starts, _, axes, steps, ..]) = graph.producer(part)?;
        let start = graph.number(starts)? as i64;
        let is_run = steps == Id::ABSENT || graph.number(steps) == Some(1.0);
        let is_of_rows = source == x && is_last_axis(graph, x, graph.number(axes)? as isize);
        (is_run && is_of_rows && [wanted, wanted - 2 * half].contains(&start)).then_some(())
    };
    let are_halves =
        if is_split { graph.siblings(a) == [a, b] } else { starts_at(a, 0).and(starts_at(b, half)).is_some() };
    (has_halves && are_halves).then_some(x)
}
