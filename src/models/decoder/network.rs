//! A decoder's graph.

use super::attention::{Cache, Rotation, attend};
use super::settings::{Biases, DecoderFamily, Settings};
use crate::error::{Result, ensure};
use crate::graph::operators::{Activate, Binary, Norm};
use crate::graph::{Dim, Function, Id, Info, Inputs, Program, Rule};
use crate::models::builder::{Builder, Find};
use crate::nn::{Activation, Attention};
use crate::ops::attention::{self, KeyWindow};
use crate::ops::rope;
use crate::tensor::{DType, Tensor};
use std::rc::Rc;

/// A layer's name in transformers, and in GGUF.
type Name = [&'static str; 2];

const TABLE: Name = ["model.embed_tokens", "token_embd"];
const HEAD: Name = ["lm_head", "output"];

pub struct DecoderModel {
    pub settings: Settings,
    /// Takes some tokens, their positions, whether logits are wanted, and each layer's cached keys and values. Gives
    /// the caches, and then the logits after the last token.
    pub(super) program: Rc<Program>,
}

impl DecoderModel {
    pub fn new(settings: Settings, find: Find) -> Result<Self> {
        let mut network = Network { builder: Builder::new(find), settings: &settings };
        let outputs = network.build()?;
        Ok(Self { program: network.builder.finish(&outputs)?, settings })
    }
}

struct Network<'a> {
    builder: Builder<'a>,
    settings: &'a Settings,
}

impl Network<'_> {
    fn build(&mut self) -> Result<Vec<Id>> {
        let Settings { vocabulary, size, family, .. } = *self.settings;
        let ids = self.builder.input(DType::U32, 1);
        let positions = self.builder.input(DType::F64, 1);
        let wants_logits = self.builder.input(DType::Bool, 0);
        let mut hidden = self.builder.embedding(self.name(self.stored(TABLE, HEAD)?), [vocabulary, size], ids)?;
        if family == DecoderFamily::Gemma3 {
            hidden = self.scaled(hidden, (size as f64).sqrt())?;
        }
        let rotations = [self.rotations(positions, false)?, self.rotations(positions, true)?];
        let mut outputs = Vec::new();
        for (layer, &slides) in self.settings.slides.iter().enumerate() {
            self.builder.prefix = format!("{}.{layer}.", self.name(["model.layers", "blk"]));
            let rotations = rotations[usize::from(slides)];
            let [mut queries, keys, values] = self.project(hidden, rotations)?;
            outputs.extend([keys, values]);
            if layer + 1 == self.settings.slides.len() {
                // Only the logits need the rest, and only of the last token.
                self.builder.graph.open_block();
                (queries, hidden) = (self.last_row(queries), self.last_row(hidden));
            }
            let attended = self.attend([queries, rotations, keys, values], slides)?;
            hidden = self.finish_layer(hidden, attended)?;
        }
        self.builder.prefix.clear();
        let logits = self.logits(hidden)?;
        let graph = &mut self.builder.graph;
        let with_logits = graph.close_block(&[logits]);
        graph.open_block();
        let without = graph.close_block(&[Id::ABSENT]);
        outputs.push(graph.add_if(wants_logits, [with_logits, without])[0]);
        Ok(outputs)
    }

    /// The queries, and the caches with the new keys and values.
    fn project(&mut self, hidden: Id, rotations: Id) -> Result<[Id; 3]> {
        let Settings { heads, key_heads, head_size, .. } = *self.settings;
        let (width, key_width) = (heads.saturating_mul(head_size), key_heads.saturating_mul(head_size));
        let has_bias = self.has_bias(|biases| biases.projections);
        let x = self.norm(["input_layernorm", "attn_norm"], hidden)?;
        let queries = self.linear(["self_attn.q_proj", "attn_q"], x, width, has_bias)?;
        let keys = self.linear(["self_attn.k_proj", "attn_k"], x, key_width, has_bias)?;
        let values = self.linear(["self_attn.v_proj", "attn_v"], x, key_width, has_bias)?;
        let cache = Cache(self.rotation(["self_attn.k_norm", "attn_k_norm"])?);
        let inputs = [keys, rotations, values, self.builder.input(DType::F32, 3), self.builder.input(DType::F32, 3)];
        let cached = self.builder.graph.add_node(Rc::new(cache), &inputs, 2);
        Ok([queries, cached[0], cached[1]])
    }

    fn attend(&mut self, inputs: [Id; 4], slides: bool) -> Result<Id> {
        let Settings { score_divisor, window, ref ropes, .. } = *self.settings;
        let gain = ropes[usize::from(slides)].gain;
        let layer = Attention::new(attention::AttentionSettings {
            scale: Some(gain * gain / score_divisor.sqrt()),
            window: KeyWindow { before: slides.then(|| window - 1), after: Some(0) },
            ..Default::default()
        })?;
        let (rotation, width) = (self.rotation(["self_attn.q_norm", "attn_q_norm"])?, self.builder.width(inputs[0]));
        Ok(self.builder.function(
            "Attention",
            &inputs,
            width,
            Box::new(move |inputs| attend(&layer, &rotation, inputs)),
        ))
    }

    /// Everything after attention.
    fn finish_layer(&mut self, mut hidden: Id, attended: Id) -> Result<Id> {
        let Settings { size, inner_size, activation, family, .. } = *self.settings;
        let has_bias = self.has_bias(|biases| biases.output);
        let mut x = self.linear(["self_attn.o_proj", "attn_output"], attended, size, has_bias)?;
        let mut inner_norm = ["post_attention_layernorm", "ffn_norm"];
        if family == DecoderFamily::Gemma3 {
            x = self.norm(["post_attention_layernorm", "post_attention_norm"], x)?;
            inner_norm[0] = "pre_feedforward_layernorm";
        }
        hidden = self.binary(Binary::Add, x, hidden);

        let has_bias = self.has_bias(|biases| biases.feed_forward);
        x = self.norm(inner_norm, hidden)?;
        let gate = self.linear(["mlp.gate_proj", "ffn_gate"], x, inner_size, has_bias)?;
        let gate = self.activate(activation, gate);
        let up = self.linear(["mlp.up_proj", "ffn_up"], x, inner_size, has_bias)?;
        x = self.binary(Binary::Mul, gate, up);
        x = self.linear(["mlp.down_proj", "ffn_down"], x, size, has_bias)?;
        if family == DecoderFamily::Gemma3 {
            x = self.norm(["post_feedforward_layernorm", "post_ffw_norm"], x)?;
        }
        Ok(self.binary(Binary::Add, x, hidden))
    }

    fn logits(&mut self, hidden: Id) -> Result<Id> {
        let x = self.norm(["model.norm", "output_norm"], hidden)?;
        let logits = self.linear(self.stored(HEAD, TABLE)?, x, self.settings.vocabulary, self.has_bias(|_| false))?;
        let Some(softcap) = self.settings.softcap else {
            return Ok(logits);
        };
        let shrunk = self.scaled(logits, softcap.recip())?;
        let limited = self.activate(Activation::Tanh, shrunk);
        self.scaled(limited, softcap)
    }

    /// The cosines and sines of each position. A GGUF file gives Llama 3's scaling as a divisor for each frequency.
    fn rotations(&mut self, positions: Id, slides: bool) -> Result<Id> {
        let size = self.settings.head_size;
        let mut frequencies = self.settings.ropes[usize::from(slides)].frequencies(size)?;
        if self.settings.is_gguf
            && let Some(divisors) = self.builder.optional("rope_freqs", "weight", &[size / 2])?
        {
            for (frequency, divisor) in frequencies.iter_mut().zip(divisors.dense_as(DType::F64)?.values::<f64>()) {
                *frequency /= divisor;
            }
        }
        let table = move |inputs: &mut Inputs| Ok(rope::table(inputs.tensor(0)?.values(), &frequencies)?.into());
        Ok(self.builder.function("Rotations", &[positions], size, Box::new(table)))
    }

    #[inline(never)]
    fn rotation(&self, norm: Name) -> Result<Rotation> {
        let Settings { head_size, eps, family, is_gguf, .. } = *self.settings;
        let has_norm = matches!(family, DecoderFamily::Qwen3 | DecoderFamily::Gemma3);
        let norm = if has_norm { Some(self.norm_weight(norm, head_size)?) } else { None };
        // The conversion to GGUF reorders the rows of Llama's queries and keys, and not the others'.
        Ok(Rotation { head_size, norm, eps, interleaved: is_gguf && family == DecoderFamily::Llama })
    }

    fn name(&self, name: Name) -> &'static str {
        name[usize::from(self.settings.is_gguf)]
    }

    /// `name`, unless only the layer that it is tied to is stored.
    #[inline(never)]
    fn stored(&self, name: Name, tied: Name) -> Result<Name> {
        let is_borrowed =
            self.settings.tied && !self.builder.has(self.name(name))? && self.builder.has(self.name(tied))?;
        Ok(if is_borrowed { tied } else { name })
    }

    fn has_bias(&self, pick: fn(Biases) -> bool) -> Option<bool> {
        self.settings.biases.map(pick)
    }

    #[inline(never)]
    fn linear(&mut self, name: Name, x: Id, outputs: usize, has_bias: Option<bool>) -> Result<Id> {
        let name = self.name(name);
        let result = self.builder.linear(name, x, outputs)?;
        let (is_stored, prefix) = (self.builder.optional(name, "bias", &[outputs])?.is_some(), &self.builder.prefix);
        let problem = if is_stored { "hold" } else { "lack" };
        ensure!(has_bias != Some(!is_stored), Format, "the weights {problem} {prefix}{name}.bias, against config.json");
        Ok(result)
    }

    /// A norm's weight. Gemma's own files store `weight - 1`; the conversion to GGUF has added the 1 already.
    #[inline(never)]
    fn norm_weight(&self, name: Name, len: usize) -> Result<Tensor> {
        let mut weight = self.builder.weight(self.name(name), &[len])?.dense_as(DType::F32)?;
        if self.settings.family == DecoderFamily::Gemma3 && !self.settings.is_gguf {
            weight.make_unique()?;
            weight.values_mut::<f32>().iter_mut().for_each(|weight| *weight += 1.0);
        }
        Ok(weight)
    }

    #[inline(never)]
    fn norm(&mut self, name: Name, x: Id) -> Result<Id> {
        let weight = self.norm_weight(name, self.settings.size)?;
        let weight = self.builder.graph.constant(weight);
        Ok(self.builder.graph.add(Norm { axis: -1, centered: false, eps: self.settings.eps }, &[x, weight]))
    }

    #[inline(never)]
    fn binary(&mut self, operator: Binary, a: Id, b: Id) -> Id {
        self.builder.graph.add(operator, &[a, b])
    }

    #[inline(never)]
    fn activate(&mut self, activation: Activation, x: Id) -> Id {
        self.builder.graph.add(Activate(activation), &[x])
    }

    #[inline(never)]
    fn scaled(&mut self, x: Id, factor: f64) -> Result<Id> {
        let factor = self.builder.graph.scalar(factor, DType::F32)?;
        Ok(self.binary(Binary::Mul, x, factor))
    }

    #[inline(never)]
    fn last_row(&mut self, x: Id) -> Id {
        let row = Info::new(Some(DType::F32), Some(vec![Dim::Fixed(1), Dim::Fixed(self.builder.width(x) as i64)]));
        let pick = |inputs: &mut Inputs| {
            let x = inputs.tensor(0)?;
            Ok(x.with_layout(x.layout().narrowed(0, x.shape()[0] - 1, 1)).into())
        };
        self.builder.graph.add(Function::new("LastRow", Rule::Known(vec![row]), Box::new(pick)), &[x])
    }
}
