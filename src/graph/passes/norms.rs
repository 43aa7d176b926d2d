//! RMS norms and layer norms that exporters spell out.

use super::pattern::{Pattern, X, either_order, is_unary, operands};
use crate::error::Result;
use crate::graph::operators::{Binary, Norm, ReduceKind, ReduceOperator, Unary};
use crate::graph::{Graph, Id};

const EPS: Pattern = Pattern::Scalar(1);

fn sqrt(x: Pattern) -> Pattern {
    Pattern::Node(|graph, value| is_unary(graph, value, Unary::Sqrt), vec![x])
}

/// A mean over the last dim, with `keepdims`.
fn mean(x: Pattern) -> Pattern {
    let test = |graph: &Graph, value: Id| match graph.producer::<ReduceOperator>(value) {
        Some((ReduceOperator { reduction: ReduceKind::Mean, keeps_dims: true, .. }, [x, axes, ..])) => {
            let last = graph.info(x).rank().map(|rank| rank as i64 - 1);
            matches!(graph.info(axes).fixed_ints().as_deref(), Some(&[axis]) if axis == -1 || Some(axis) == last)
        }
        _ => false,
    };
    Pattern::Node(test, vec![x])
}

fn minus(a: Pattern, b: Pattern) -> Pattern {
    Pattern::Node(|graph, value| operands(graph, value, Binary::Sub).is_some(), vec![a, b])
}

pub fn fuse(graph: &mut Graph) -> Result<()> {
    let rms_norm = X / sqrt(mean(X * X) + EPS);
    graph.rewrite(&mut |graph, value| {
        let found = rms_norm.find(graph, value).and_then(|[x, eps, ..]| Some((x, graph.number(eps)?)));
        Ok(found.map(|(x, eps)| graph.add(Norm { axis: -1, centered: false, eps }, &[x])))
    })?;
    // A layer norm is the RMS norm of `x - mean(x)`. Now that the RMS norm is one node, that difference has a single
    // reader and can be fused too.
    let deviations = minus(X, mean(X));
    graph.rewrite(&mut |graph, value| {
        let fused = with_centering(graph, value, &deviations).or_else(|| with_affine(graph, value));
        Ok(fused.map(|(norm, inputs)| graph.add(norm, &inputs)))
    })
}

fn with_centering(graph: &Graph, value: Id, deviations: &Pattern) -> Option<(Norm, [Id; 3])> {
    let (&norm @ Norm { axis: -1, centered: false, .. }, [centered, weight, bias, ..]) = graph.producer(value)? else {
        return None;
    };
    let [x, ..] = deviations.find(graph, centered).filter(|_| graph.is_fusable(centered))?;
    Some((Norm { centered: true, ..norm }, [x, weight, bias]))
}

/// `norm * weight`, or `norm + bias`.
fn with_affine(graph: &Graph, value: Id) -> Option<(Norm, [Id; 3])> {
    [(Binary::Mul, 1), (Binary::Add, 2)].into_iter().find_map(|(operator, index)| {
        either_order(graph, value, operator).find_map(|[normalized, parameter]| {
            let (&norm, [x, weight, bias, ..]) = graph.fusable::<Norm>(normalized)?;
            let mut inputs = [x, weight, bias];
            let is_free = inputs[index..].iter().all(|&input| input == Id::ABSENT);
            let is_row = graph.tensor(parameter).is_some_and(|own| own.shape().last() == Some(&own.numel()));
            inputs[index] = parameter;
            (is_free && is_row).then_some((norm, inputs))
        })
    })
}
