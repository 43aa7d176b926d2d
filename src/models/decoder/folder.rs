//! A decoder's config.json, read as transformers reads it.

use super::rope::{Rope, RopeScaling, yarn_gain};
use super::settings::{Biases, DecoderFamily, Settings};
use crate::error::Result;
use crate::models::activation;
use crate::models::config::{Config, Json};
use DecoderFamily::{Gemma3, Llama, Mistral, Qwen2, Qwen3};

const MODEL_TYPES: [&str; 6] = ["llama", "mistral", "ministral", "qwen2", "qwen3", "gemma3_text"];
const FAMILIES: [DecoderFamily; 6] = [Llama, Mistral, Mistral, Qwen2, Qwen3, Gemma3];
const LAYER_TYPES: [&str; 2] = ["full_attention", "sliding_attention"];

pub fn read(config: &Config) -> Result<Settings> {
    let family = FAMILIES[config.choice("model_type", &MODEL_TYPES, None)?];
    let is_gemma = family == Gemma3;
    for key in ["quantization_config", "attn_logit_softcapping"] {
        config.allow_only(key, Json::Null)?;
    }
    for key in ["rope_interleaved", "use_bidirectional_attention"] {
        config.allow_only(key, Json::Bool(false))?;
    }
    config.allow_only("is_causal", Json::Bool(true))?;
    config.allow_only("partial_rotary_factor", Json::Number(1.0))?;
    if !config.section("per_layer_config")?.is_empty() {
        return Err(config.unsupported("per_layer_config"));
    }

    let (size, heads) = (config.size("hidden_size", None)?, config.size("num_attention_heads", None)?);
    let (head_size, positions) = match family {
        Llama => (size / heads, 2048),
        Mistral => (size / heads, 131_072),
        Qwen2 => (size / heads, 32_768),
        Qwen3 => (128, 32_768),
        Gemma3 => (256, 131_072),
    };
    let head_size = config.size("head_dim", Some(head_size))?;
    let positions = config.size("max_position_embeddings", Some(positions))?;
    let ropes = ropes(config, is_gemma, positions)?;
    // Users switch YaRN on by adding its section, and leave the number of positions as it was. So the longer context is
    // derived from the factor.
    let stretched =
        if matches!(ropes[0].scaling, RopeScaling::Yarn { .. }) { ropes[0].trained * ropes[0].factor } else { 0.0 };
    let has_softcap = is_gemma && config.has("final_logit_softcapping");
    let attention_bias = !matches!(family, Mistral | Qwen2) && config.flag("attention_bias", false)?;
    Ok(Settings {
        family,
        is_gguf: false,
        vocabulary: config.size("vocab_size", None)?,
        size,
        inner_size: config.size("intermediate_size", None)?,
        heads,
        key_heads: config.size("num_key_value_heads", Some(heads))?,
        head_size,
        context: positions.max(stretched as usize),
        eps: config.positive("rms_norm_eps", Some(1e-6))?,
        activation: match family {
            Gemma3 => activation(config, "hidden_activation", "gelu_pytorch_tanh")?,
            _ => activation(config, "hidden_act", "silu")?,
        },
        biases: Some(Biases {
            projections: attention_bias || family == Qwen2,
            output: attention_bias,
            feed_forward: family == Llama && config.flag("mlp_bias", false)?,
        }),
        tied: config.flag("tie_word_embeddings", is_gemma)?,
        score_divisor: if is_gemma { config.positive("query_pre_attn_scalar", Some(256.0))? } else { head_size as f64 },
        softcap: if has_softcap { Some(config.positive("final_logit_softcapping", None)?) } else { None },
        slides: slides(config, family)?,
        window: if family == Llama { 0 } else { config.count("sliding_window", Some(4096))? },
        ropes,
    })
}

fn slides(config: &Config, family: DecoderFamily) -> Result<Vec<bool>> {
    let (layers, types) = (config.size("num_hidden_layers", None)?, config.list("layer_types")?);
    let is_qwen = matches!(family, Qwen2 | Qwen3);
    // Left out, the window has a default.
    let has_window = family != Llama
        && !matches!(config.member("sliding_window"), Some(Json::Null))
        && (!is_qwen || config.flag("use_sliding_window", false)?);
    if has_window {
        config.size("sliding_window", Some(1))?;
    }
    if config.has("layer_types") && types.len() != layers {
        return Err(config.invalid("layer_types", "a list with an entry for each layer"));
    }
    let first = if is_qwen { config.count("max_window_layers", Some(28))? } else { 0 };
    let period = if family == Gemma3 { config.size("sliding_window_pattern", Some(6))? } else { usize::MAX };
    let mut slides = Vec::new();
    for layer in 0..layers {
        slides.push(match types.get(layer).map(Json::text) {
            None => has_window && layer >= first && (layer + 1) % period != 0,
            Some(Some("full_attention" | "attention")) => false,
            Some(Some("sliding_attention")) if has_window => true,
            _ => return Err(config.unsupported("layer_types")),
        });
    }
    Ok(slides)
}

/// transformers 5 moved `rope_theta` and `rope_scaling` into `rope_parameters`, which Gemma has for each type of layer.
fn ropes(config: &Config, is_gemma: bool, positions: usize) -> Result<[Rope; 2]> {
    let (parameters, scaling) = (config.section("rope_parameters")?, config.section("rope_scaling")?);
    let theta = config.positive("rope_theta", Some(if is_gemma { 1e6 } else { 1e4 }))?;
    let misplaced = if is_gemma { ["rope_type", "rope_theta"] } else { LAYER_TYPES };
    for key in misplaced {
        parameters.allow_only(key, Json::Null)?;
    }
    if !is_gemma {
        let section = if scaling.is_empty() { &parameters } else { &scaling };
        return Ok([rope(section, theta, positions, config)?; 2]);
    }
    let (full, sliding) = (parameters.section(LAYER_TYPES[0])?, parameters.section(LAYER_TYPES[1])?);
    let theta = full.positive("rope_theta", Some(theta))?;
    let local_theta = config.positive("rope_local_base_freq", Some(1e4))?;
    let section = if scaling.is_empty() { &full } else { &scaling };
    Ok([rope(section, theta, positions, section)?, rope(&sliding, local_theta, positions, &sliding)?])
}

/// The trained positions that `outer` gives count before those of the `section`.
fn rope(section: &Config, theta: f64, positions: usize, outer: &Config) -> Result<Rope> {
    const TRAINED: &str = "original_max_position_embeddings";
    section.allow_only("partial_rotary_factor", Json::Number(1.0))?;
    let mut rope = Rope::unscaled(section.positive("rope_theta", Some(theta))?);
    let key = if section.has("rope_type") { "rope_type" } else { "type" };
    let kinds = ["default", "dynamic", "linear", "llama3", "yarn"];
    let kind = kinds[section.choice(key, &kinds, Some("default"))?];
    // Dynamic scaling starts only past the model's number of positions, which no context reaches.
    if matches!(kind, "default" | "dynamic") {
        return Ok(rope);
    }
    rope.trained = outer.size(TRAINED, Some(section.size(TRAINED, Some(positions))?))? as f64;
    rope.factor = section.positive("factor", (kind == "yarn").then_some(positions as f64 / rope.trained))?;
    if kind == "llama3" {
        let (low, high) = (section.positive("low_freq_factor", None)?, section.positive("high_freq_factor", None)?);
        if high < low {
            return Err(section.error(format_args!("has a high_freq_factor below its low_freq_factor")));
        }
        rope.scaling = RopeScaling::Llama3 { low, high };
    } else if kind == "yarn" {
        let (low, high) = (section.positive("beta_slow", Some(1.0))?, section.positive("beta_fast", Some(32.0))?);
        rope.scaling = RopeScaling::Yarn { low, high, truncate: section.flag("truncate", true)? };
        let gain = |key| section.positive(key, None).map(|strength| yarn_gain(rope.factor, strength));
        let usual = match section.has("mscale") && section.has("mscale_all_dim") {
            true => gain("mscale")? / gain("mscale_all_dim")?,
            false => yarn_gain(rope.factor, 1.0),
        };
        rope.gain = section.positive("attention_factor", Some(usual))?;
    }
    Ok(rope)
}
