//! BERT and its kin. They differ in their names, in how they count positions, and in their classifiers.

use super::pooling::{self, Mode};
use super::{BatchInputs, attention};
use crate::error::{Result, ensure};
use crate::graph::Id;
use crate::graph::operators::{Activate, Binary};
use crate::models::builder::Builder;
use crate::models::config::{Config, Json};
use crate::nn::Activation::{self, Gelu, Relu, Tanh};
use crate::tensor::Buffer;

#[derive(Clone, Copy, PartialEq)]
enum BertFamily {
    Bert,
    DistilBert,
    Electra,
    MpNet,
    Roberta,
}

/// The tensors of a layer.
struct LayerNames {
    layers: &'static str,
    /// Query, key and value.
    projections: [&'static str; 3],
    output: &'static str,
    attention_norm: &'static str,
    up: &'static str,
    down: &'static str,
    output_norm: &'static str,
}

const BERT: LayerNames = LayerNames {
    layers: "encoder.layer",
    projections: ["attention.self.query", "attention.self.key", "attention.self.value"],
    output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    up: "intermediate.dense",
    down: "output.dense",
    output_norm: "output.LayerNorm",
};

const MPNET: LayerNames = LayerNames {
    projections: ["attention.attn.q", "attention.attn.k", "attention.attn.v"],
    output: "attention.attn.o",
    attention_norm: "attention.LayerNorm",
    ..BERT
};

const DISTILBERT: LayerNames = LayerNames {
    layers: "transformer.layer",
    projections: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    output: "attention.out_lin",
    attention_norm: "sa_layer_norm",
    up: "ffn.lin1",
    down: "ffn.lin2",
    output_norm: "output_layer_norm",
};

pub struct Bert {
    family: BertFamily,
    pub vocabulary: usize,
    /// The width of the embedding tables. ELECTRA's may be narrower than its layers.
    embedding_size: usize,
    size: usize,
    inner_size: usize,
    layers: usize,
    /// Divides `size`.
    heads: usize,
    positions: usize,
    /// May be zero.
    token_types: usize,
    eps: f64,
    /// RoBERTa and MPNet give this token its id as its position, and count the others from the next one.
    padding: Option<u32>,
    activation: Activation,
}

impl Bert {
    pub fn new(config: &Config) -> Result<Self> {
        use BertFamily::*;
        let types = ["bert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta", "camembert"];
        let families = [Bert, DistilBert, Electra, MpNet, Roberta, Roberta, Roberta];
        let family = families[config.choice("model_type", &types, None)?];
        config.choice("position_embedding_type", &["absolute"], Some("absolute"))?;
        config.allow_only("is_decoder", Json::Bool(false))?;
        config.allow_only("is_causal", Json::Bool(false))?;
        config.allow_only("quantization_config", Json::Null)?;
        let [size, inner_size, layers, heads, activation] = match family {
            DistilBert => ["dim", "hidden_dim", "n_layers", "n_heads", "activation"],
            _ => ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "hidden_act"],
        };
        let (size, heads) = (config.size(size, None)?, config.size(heads, None)?);
        if !size.is_multiple_of(heads) {
            return Err(config.error(format_args!("has a size of {size}, which its {heads} heads do not divide")));
        }
        Ok(Self {
            family,
            vocabulary: config.size("vocab_size", None)?,
            embedding_size: if family == Electra { config.size("embedding_size", Some(128))? } else { size },
            size,
            inner_size: config.size(inner_size, None)?,
            layers: config.size(layers, None)?,
            heads,
            positions: config.size("max_position_embeddings", None)?,
            token_types: match family {
                DistilBert | MpNet => 0,
                _ => config.count("type_vocab_size", Some(2))?,
            },
            eps: if family == DistilBert { 1e-12 } else { config.positive("layer_norm_eps", Some(1e-12))? },
            padding: match family {
                Roberta => Some(config.count("pad_token_id", Some(1))? as u32),
                MpNet => Some(1),
                _ => None,
            },
            activation: crate::models::activation(config, activation, "gelu")?,
        })
    }

    fn first_position(&self) -> u32 {
        self.padding.map_or(0, |id| id + 1)
    }

    /// The most tokens in one text.
    pub fn max_tokens(&self) -> u32 {
        (self.positions as u32).saturating_sub(self.first_position())
    }

    pub(super) fn position_ids(&self, ids: &[u32], lengths: &[u32]) -> Result<Buffer<u32>> {
        let most = self.max_tokens();
        let mut positions = Buffer::from_slice(ids)?;
        let mut slots = positions.iter_mut();
        for &len in lengths {
            ensure!(len <= most, Context, "{len} tokens do not fit the model's {most} positions; pass fewer");
            let text = slots.by_ref().take(len as usize);
            for (slot, position) in text.filter(|id| Some(**id) != self.padding).zip(self.first_position()..) {
                *slot = position;
            }
        }
        Ok(positions)
    }

    fn embeddings(&self, builder: &mut Builder, batch: BatchInputs) -> Result<Id> {
        let size = self.embedding_size;
        builder.prefix = "embeddings.".into();
        let mut sum = builder.embedding("word_embeddings", [self.vocabulary, size], batch.ids)?;
        if self.token_types > 0 {
            let types = builder.embedding("token_type_embeddings", [self.token_types, size], batch.token_types)?;
            sum = builder.graph.add(Binary::Add, &[sum, types]);
        }
        let positions = builder.embedding("position_embeddings", [self.positions, size], batch.positions)?;
        let normed = self.add_and_norm(builder, "LayerNorm", sum, positions)?;
        builder.prefix.clear();
        if size == self.size { Ok(normed) } else { builder.linear("embeddings_project", normed, self.size) }
    }

    fn add_and_norm(&self, builder: &mut Builder, name: &str, x: Id, residual: Id) -> Result<Id> {
        let sum = builder.graph.add(Binary::Add, &[x, residual]);
        builder.norm(name, sum, true, self.eps)
    }

    /// With `only_first`, the last layer finishes only the first token of each text.
    pub(super) fn hidden_states(&self, builder: &mut Builder, batch: BatchInputs, only_first: bool) -> Result<Id> {
        let mut x = self.embeddings(builder, batch)?;
        let (names, bias) = match self.family {
            BertFamily::DistilBert => (&DISTILBERT, Id::ABSENT),
            BertFamily::MpNet => (&MPNET, attention::relative_bias(builder, self.heads, self.positions)?),
            _ => (&BERT, Id::ABSENT),
        };
        for layer in 0..self.layers {
            builder.prefix = format!("{}.{layer}.", names.layers);
            let mut projected = [Id::ABSENT; 3];
            for (value, name) in projected.iter_mut().zip(names.projections) {
                *value = builder.linear(name, x, self.size)?;
            }
            let mut attended = attention::add(builder, self.heads, projected, batch.lengths, bias);
            if only_first && layer + 1 == self.layers {
                attended = pooling::add(builder, vec![Mode::First], attended, batch.lengths, Id::ABSENT);
                x = pooling::add(builder, vec![Mode::First], x, batch.lengths, Id::ABSENT);
            }
            let output = builder.linear(names.output, attended, self.size)?;
            x = self.add_and_norm(builder, names.attention_norm, output, x)?;
            let inner = builder.linear(names.up, x, self.inner_size)?;
            let inner = builder.graph.add(Activate(self.activation), &[inner]);
            let output = builder.linear(names.down, inner, self.size)?;
            x = self.add_and_norm(builder, names.output_norm, output, x)?;
        }
        builder.prefix.clear();
        Ok(x)
    }

    /// `first` has the hidden state of each text's first token.
    pub(super) fn logits(&self, builder: &mut Builder, first: Id, labels: usize) -> Result<Id> {
        let (dense, activation, output) = match self.family {
            BertFamily::Bert => ("pooler.dense", Tanh, "classifier"),
            BertFamily::DistilBert => ("pre_classifier", Relu, "classifier"),
            BertFamily::Electra => ("classifier.dense", Gelu, "classifier.out_proj"),
            BertFamily::MpNet | BertFamily::Roberta => ("classifier.dense", Tanh, "classifier.out_proj"),
        };
        let inner = builder.linear(dense, first, self.size)?;
        let inner = builder.graph.add(Activate(activation), &[inner]);
        builder.linear(output, inner, labels)
    }
}
