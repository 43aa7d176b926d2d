//! Compiles a graph into a program. It can pause between any two nodes or passes, so that loading does not block the
//! page.

use super::passes::{self, Pass};
use super::{Graph, Id, Program};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
enum CompileStage {
    Fold,
    Passes(&'static [Pass]),
    Prepare,
}

/// The stages of an optimizing compilation. Passes add nodes that transform weights, and folding turns those into
/// constants for the passes after them.
const OPTIMIZED: &[CompileStage] = &[
    CompileStage::Fold,
    CompileStage::Passes(passes::SIMPLIFICATIONS),
    CompileStage::Fold,
    CompileStage::Passes(passes::FUSIONS),
    CompileStage::Fold,
    CompileStage::Prepare,
    CompileStage::Passes(passes::FINAL),
];
const AS_BUILT: &[CompileStage] = &[CompileStage::Fold, CompileStage::Prepare];

pub struct Compilation {
    graph: Graph,
    stages: &'static [CompileStage],
    /// The index of the next node or pass in `stages[0]`, the current stage.
    position: usize,
}

impl Compilation {
    /// The program takes the graph's parameters and gives `outputs`.
    pub fn new(mut graph: Graph, outputs: &[Id], optimize: bool) -> Self {
        graph.close_block(outputs);
        graph.sweep();
        Self { graph, stages: if optimize { OPTIMIZED } else { AS_BUILT }, position: 0 }
    }

    /// Works until the program is ready, or until `pause` says so.
    pub fn advance(&mut self, pause: &mut dyn FnMut() -> bool) -> Result<Option<Program>> {
        while let [stage, later @ ..] = self.stages {
            let (graph, position) = (&mut self.graph, self.position);
            self.position += 1;
            let has_worked = match stage {
                CompileStage::Passes(passes) if position < passes.len() => passes[position](graph).map(|()| true)?,
                CompileStage::Fold if position < graph.nodes.len() => graph.fold(position),
                CompileStage::Prepare if position < graph.nodes.len() => graph.prepare(position).map_err(|cause| {
                    let message = format_args!("node \"{}\": {cause}", graph.nodes[position].name);
                    Error::new(cause.code(), message)
                })?,
                _ => {
                    (self.stages, self.position) = (later, 0);
                    false
                }
            };
            if has_worked && pause() {
                return Ok(None);
            }
        }
        Ok(Some(Program::new(&self.graph)))
    }
}
