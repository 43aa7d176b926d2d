//! `convolution * scale + shift`, with a constant for each channel, is a convolution with other weights.
//! That is what a batch norm comes to, and how some exporters write a bias.

use super::pattern::{either_order, operands};
use crate::error::Result;
use crate::graph::operators::{Binary, Convolution, Reshape};
use crate::graph::{Graph, Id};
use crate::ops::view;
use crate::tensor::{DType, Tensor};

struct Match {
    convolution: Convolution,
    /// Its input, weight and bias.
    inputs: [Id; 3],
    operator: Binary,
    /// One for each output channel.
    numbers: Tensor,
}

pub fn fuse(graph: &mut Graph) -> Result<()> {
    graph.rewrite(&mut |graph, value| {
        let Some(Match { convolution, inputs: [x, mut weight, mut bias], operator, numbers }) = find(graph, value)
        else {
            return Ok(None);
        };
        let numbers = graph.constant(numbers);
        if operator == Binary::Add {
            bias = if bias == Id::ABSENT { numbers } else { graph.add(operator, &[bias, numbers]) };
        } else {
            let mut shape = vec![1; graph.info(weight).rank().unwrap_or(2)];
            shape[usize::from(convolution.settings.transposed)] = -1;
            let shape = graph.ints(&shape)?;
            let factors = graph.add(Reshape { copies_zeros: false }, &[numbers, shape]);
            weight = graph.add(operator, &[weight, factors]);
            bias = if bias == Id::ABSENT { bias } else { graph.add(operator, &[bias, numbers]) };
        }
        Ok(Some(graph.add(convolution, &[x, weight, bias])))
    })
}

fn find(graph: &Graph, value: Id) -> Option<Match> {
    let (&operator, _) = graph.producer::<Binary>(value)?;
    match operator {
        Binary::Add | Binary::Mul => {
            either_order(graph, value, operator).find_map(|pair| foldable(graph, operator, pair))
        }
        Binary::Div => foldable(graph, operator, operands(graph, value, operator)?),
        _ => None,
    }
}

fn foldable(graph: &Graph, operator: Binary, [convolved, constant]: [Id; 2]) -> Option<Match> {
    let (convolution, [x, weight, bias, Id::ABSENT, ..]) = graph.fusable::<Convolution>(convolved)? else {
        return None;
    };
    let (info, constant) = (graph.info(convolved), graph.tensor(constant)?);
    let (rank, channels) = (graph.info(weight).rank()?, usize::try_from(info.dim(1)?.fixed()?).ok()?);
    let mut per_channel = vec![1; rank];
    *per_channel.get_mut(1)? = channels;
    let numbers = constant.with_layout(constant.layout().broadcast_to(&per_channel).ok()?);
    let numbers = view::reshape_to(&numbers, &[channels]).and_then(|numbers| numbers.dense()).ok()?;
    let suits = (info.dtype, constant.dtype()) == (Some(DType::F32), DType::F32) && convolution.activation.is_none();
    // Scaling would unpack packed weights. And an infinite factor would make NaN of sums that it should only make
    // infinite.
    let scales_soundly = || {
        graph.tensor(weight).is_none_or(|weight| weight.encoded().is_none())
            && (!convolution.settings.transposed || convolution.settings.groups == 1)
            && numbers
                .values::<f32>()
                .iter()
                .all(|&number| number.is_finite() && (operator == Binary::Mul || number != 0.0))
    };
    (suits && (operator == Binary::Add || scales_soundly())).then(|| Match {
        convolution: convolution.clone(),
        inputs: [x, weight, bias],
        operator,
        numbers,
    })
}
