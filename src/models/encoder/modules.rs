//! The modules that sentence-transformers puts after a network.

use super::BatchInputs;
use super::pooling::{self, Mode};
use crate::error::Result;
use crate::graph::operators::{Activate, Binary};
use crate::graph::{Id, Inputs, Outputs};
use crate::models::builder::Builder;
use crate::models::config::{Config, Json};
use crate::nn::Activation::{self, Gelu, Relu, Sigmoid, Silu, Tanh};
use crate::ops::norm::normalize;

const EMBEDDING: &str = "sentence_embedding";

pub struct Module {
    /// Its folder and a slash, which come before the names of its weights.
    prefix: String,
    kind: Kind,
}

enum Kind {
    Pooling { modes: Vec<Mode>, includes_prompt: bool },
    Dense { outputs: usize, activation: Option<Activation>, has_residual: bool },
    LayerNorm,
    Normalize,
}

fn dense_activation(config: &Config) -> Result<Option<Activation>> {
    let key = "activation_function";
    let path = config.get(key).map_or(Some("torch.nn.Tanh"), Json::text).filter(|path| path.starts_with("torch.nn."));
    Ok(match path.and_then(|path| path.rsplit('.').next()) {
        Some("Identity") => None,
        Some("Tanh") => Some(Tanh),
        Some("ReLU") => Some(Relu),
        Some("GELU") => Some(Gelu),
        Some("SiLU") => Some(Silu),
        Some("Sigmoid") => Some(Sigmoid),
        _ => return Err(config.unsupported(key)),
    })
}

impl Module {
    /// `class` is "Pooling", "Dense", "LayerNorm" or "Normalize". The last module of a reranker `gives_scores`.
    pub fn new(class: &str, folder: &str, config: &Config, gives_scores: bool) -> Result<Self> {
        config.choice("module_input_name", &[EMBEDDING], Some(EMBEDDING))?;
        config.choice("module_output_name", &[if gives_scores { "scores" } else { EMBEDDING }], Some(EMBEDDING))?;
        let kind = match class {
            "Pooling" => {
                Kind::Pooling { modes: Mode::read(config)?, includes_prompt: config.flag("include_prompt", true)? }
            }
            "Dense" => Kind::Dense {
                outputs: config.size("out_features", None)?,
                activation: dense_activation(config)?,
                has_residual: config.flag("use_residual", false)?,
            },
            "LayerNorm" => Kind::LayerNorm,
            _ => Kind::Normalize,
        };
        Ok(Self { prefix: format!("{folder}/"), kind })
    }

    pub(super) fn add(&self, builder: &mut Builder, x: Id, batch: BatchInputs) -> Result<Id> {
        builder.prefix.clone_from(&self.prefix);
        let width = builder.width(x);
        Ok(match self.kind {
            Kind::Pooling { ref modes, includes_prompt } => {
                let skipped = if includes_prompt { Id::ABSENT } else { batch.prompt_length };
                pooling::add(builder, modes.clone(), x, batch.lengths, skipped)
            }
            Kind::Dense { outputs, activation, has_residual } => {
                let mut y = builder.linear("linear", x, outputs)?;
                if let Some(activation) = activation {
                    y = builder.graph.add(Activate(activation), &[y]);
                }
                if has_residual {
                    let residual = if outputs == width { x } else { builder.linear("residual", x, outputs)? };
                    y = builder.graph.add(Binary::Add, &[y, residual]);
                }
                y
            }
            Kind::LayerNorm => builder.norm("norm", x, true, 1e-5)?,
            Kind::Normalize => builder.function("Normalize", &[x], width, Box::new(to_unit_length)),
        })
    }
}

fn to_unit_length(inputs: &mut Inputs) -> Result<Outputs> {
    Ok(normalize(inputs.tensor(0)?, -1, 2.0, 1e-12)?.into())
}
