//! A decoder's GGUF metadata, read as llama.cpp reads it.

use super::rope::{Rope, RopeScaling, yarn_gain};
use super::settings::{DecoderFamily, Settings};
use crate::error::Result;
use crate::models::config::{Config, Json};
use crate::nn::Activation;

const ARCHITECTURES: [&str; 4] = ["llama", "qwen2", "qwen3", "gemma3"];
const FAMILIES: [DecoderFamily; 4] =
    [DecoderFamily::Llama, DecoderFamily::Qwen2, DecoderFamily::Qwen3, DecoderFamily::Gemma3];
/// The file does not say that Gemma 3 27B scales its scores otherwise, so it is known by its number of layers.
const GEMMA_27B_LAYERS: usize = 62;

/// Reads the settings. In `config`, the list of tokens has been replaced by its length.
pub fn read(config: &mut Config) -> Result<Settings> {
    let architecture = config.choice("general.architecture", &ARCHITECTURES, None)?;
    let (family, vocabulary) = (FAMILIES[architecture], config.size("tokenizer.ggml.tokens", None)?);
    let is_gemma = family == DecoderFamily::Gemma3;
    config.prefix = format!("{}.", ARCHITECTURES[architecture]);

    let (size, heads) = (config.size("embedding_length", None)?, config.size("attention.head_count", None)?);
    let head_size = config.size("attention.key_length", Some(size / heads))?;
    config.allow_only("expert_count", Json::Number(0.0))?;
    config.allow_only("attention.causal", Json::Bool(true))?;
    for key in ["attention.value_length", "rope.dimension_count"] {
        config.allow_only(key, Json::Number(head_size as f64))?;
    }
    let (layers, positions) = (config.size("block_count", None)?, config.size("context_length", None)?);
    let window = config.count("attention.sliding_window", Some(0))?;
    let gain = config.positive("rope.scaling.attn_factor", Some(1.0))?;
    let local_rope = Rope { gain, ..Rope::unscaled(config.positive("rope.freq_base_swa", Some(1e4))?) };
    Ok(Settings {
        family,
        is_gguf: true,
        vocabulary,
        size,
        inner_size: config.size("feed_forward_length", None)?,
        heads,
        key_heads: config.size("attention.head_count_kv", Some(heads))?,
        head_size,
        // llama.cpp applies a sliding window only for Gemma. For the others that is right only within the window, so
        // the context ends there.
        context: if is_gemma || window == 0 { positions } else { positions.min(window) },
        eps: config.positive("attention.layer_norm_rms_epsilon", None)?,
        activation: if is_gemma { Activation::GeluTanh } else { Activation::Silu },
        biases: None,
        tied: true,
        score_divisor: if is_gemma && layers == GEMMA_27B_LAYERS { size / heads } else { head_size } as f64,
        softcap: if is_gemma { unless_zero(config, "final_logit_softcapping")? } else { None },
        slides: slides(config, layers, is_gemma && window > 0)?,
        window,
        ropes: [rope(config, positions, gain)?, local_rope],
    })
}

/// A number above 0, where 0 stands for none.
fn unless_zero(config: &Config, key: &str) -> Result<Option<f64>> {
    match config.get(key) {
        None | Some(Json::Number(0.0)) => Ok(None),
        _ => config.positive(key, None).map(Some),
    }
}

/// The pattern is a flag for each layer, or the period at which a layer sees everything.
fn slides(config: &Config, layers: usize, has_window: bool) -> Result<Vec<bool>> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    let (flags, period) = match config.get(PATTERN) {
        Some(Json::List(flags)) if flags.len() == layers => (&flags[..], 0),
        _ => (&[][..], config.count(PATTERN, Some(6))?),
    };
    let mut slides = Vec::new();
    for layer in 0..layers {
        let flag = flags.get(layer).map(|flag| !matches!(flag, Json::Bool(false) | Json::Number(0.0)));
        slides.push(has_window && flag.unwrap_or(period == 0 || (layer + 1) % period != 0));
    }
    Ok(slides)
}

fn rope(config: &Config, positions: usize, gain: f64) -> Result<Rope> {
    let mut rope = Rope { gain, ..Rope::unscaled(config.positive("rope.freq_base", Some(1e4))?) };
    let kinds = ["none", "linear", "yarn"];
    let kind = kinds[config.choice("rope.scaling.type", &kinds, Some("linear"))?];
    if kind != "none" {
        let key = if config.has("rope.scaling.factor") { "rope.scaling.factor" } else { "rope.scale_linear" };
        rope.factor = unless_zero(config, key)?.unwrap_or(1.0);
    }
    if kind == "yarn" {
        // The converter writes these settings, but llama.cpp ignores them. Following it would not give the model's
        // results, so they are refused.
        config.allow_only("rope.scaling.yarn_beta_slow", Json::Number(1.0))?;
        config.allow_only("rope.scaling.yarn_beta_fast", Json::Number(32.0))?;
        for key in ["rope.scaling.yarn_ext_factor", "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_log_multiplier"]
        {
            config.allow_only(key, Json::Null)?;
        }
        rope.scaling = RopeScaling::Yarn { low: 1.0, high: 32.0, truncate: true };
        rope.trained = unless_zero(config, "rope.scaling.original_context_length")?.unwrap_or(positions as f64);
        rope.gain *= yarn_gain(rope.factor, 1.0);
    }
    Ok(rope)
}
