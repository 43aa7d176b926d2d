//! Embedders, rerankers and classifiers: a network of the BERT family, and what follows it.
//!
//! The texts of a batch lie end to end, so there is no padding, and no text's result depends on the others.

mod attention;
mod bert;
mod modules;
mod pooling;

pub use bert::Bert;
pub use modules::Module;

use super::builder::{Builder, Find};
use crate::error::Result;
use crate::graph::{Id, Program, Run};
use crate::tensor::{DType, Tensor};
use std::rc::Rc;

/// What makes one row of each text's hidden states.
pub enum Head {
    /// The head of transformers' sequence classifiers, which gives logits.
    Classifier { labels: usize },
    /// Those of sentence-transformers, of which the first pools.
    Modules(Vec<Module>),
}

/// A program's inputs, as values of its graph. All but the last are lists.
#[derive(Clone, Copy)]
struct BatchInputs {
    ids: Id,
    token_types: Id,
    positions: Id,
    /// How many tokens each text has.
    lengths: Id,
    /// How many tokens at the start of each text are its prompt.
    prompt_length: Id,
}

/// Which output of the program a run gives.
#[derive(Clone, Copy)]
pub enum EncoderOutput {
    /// `[tokens, size]`. A classifier computes only the first of each text.
    HiddenStates,
    /// One row for each text.
    Head,
}

/// Gives the program, and the length of its head's rows.
pub fn build(bert: &Bert, head: &Head, find: Find) -> Result<(Rc<Program>, usize)> {
    let mut builder = Builder::new(find);
    let mut input = |rank| builder.input(DType::U32, rank);
    let batch = BatchInputs {
        ids: input(1),
        token_types: input(1),
        positions: input(1),
        lengths: input(1),
        prompt_length: input(0),
    };
    let hidden = bert.hidden_states(&mut builder, batch, matches!(head, Head::Classifier { .. }))?;
    let mut rows = hidden;
    match head {
        Head::Classifier { labels } => rows = bert.logits(&mut builder, hidden, *labels)?,
        Head::Modules(modules) => {
            for module in modules {
                rows = module.add(&mut builder, rows, batch)?;
            }
        }
    }
    let size = builder.width(rows);
    Ok((builder.finish(&[hidden, rows])?, size))
}

/// Some texts' tokens, end to end.
pub struct Texts<'a> {
    pub ids: &'a [u32],
    /// One for each token.
    pub token_types: Tensor,
    /// None is zero, and they add up to the number of `ids`.
    pub lengths: &'a [u32],
    pub prompt_length: u32,
}

pub fn start(bert: &Bert, program: Rc<Program>, texts: Texts, output: EncoderOutput) -> Result<Run> {
    let Texts { ids, token_types, lengths, prompt_length } = texts;
    let list = |values: &[u32]| Tensor::from_slice(values, &[values.len()]);
    let inputs = vec![
        list(ids)?.into(),
        token_types.into(),
        list(&bert.position_ids(ids, lengths)?)?.into(),
        list(lengths)?.into(),
        Tensor::from_slice(&[prompt_length], &[])?.into(),
    ];
    Ok(Run::new(program, inputs, &[output as usize]))
}
