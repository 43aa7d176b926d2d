//! What a decoder's files say about its architecture.

use super::rope::Rope;
use crate::error::{Result, ensure};
use crate::models::config::Config;
use crate::nn::Activation;

const DEFAULT_CONTEXT: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum DecoderFamily {
    Llama,
    Mistral,
    Qwen2,
    /// Normalizes each head of the queries and keys.
    Qwen3,
    /// Does as Qwen3, normalizes the result of each attention and feed-forward block too, and scales its embeddings.
    Gemma3,
}

/// Which linear layers have a bias.
#[derive(Clone, Copy)]
pub struct Biases {
    /// Those of the queries, keys and values.
    pub projections: bool,
    /// The one after attention.
    pub output: bool,
    pub feed_forward: bool,
}

/// A decoder's sizes, none of which is zero, and its options.
pub struct Settings {
    pub family: DecoderFamily,
    pub is_gguf: bool,
    pub vocabulary: usize,
    pub size: usize,
    pub inner_size: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    /// The most tokens that a context holds.
    pub context: usize,
    pub eps: f64,
    pub activation: Activation,
    /// `None` if a layer has one whenever it is stored.
    pub biases: Option<Biases>,
    /// Whether the token table and the output layer stand in for each other where only one is stored.
    pub tied: bool,
    /// Attention divides its scores by the root of this.
    pub score_divisor: f64,
    /// Limits each logit to `softcap * tanh(logit / softcap)`.
    pub softcap: Option<f64>,
    /// For each layer, whether it attends only within the window.
    pub slides: Vec<bool>,
    /// How many tokens a query sees in such a layer, its own included.
    pub window: usize,
    /// For the layers that see everything, and for those that slide.
    pub ropes: [Rope; 2],
}

impl Settings {
    /// `context` is what the user asks for.
    pub fn read(config: &mut Config, is_gguf: bool, context: Option<usize>) -> Result<Self> {
        let mut settings = if is_gguf { super::gguf::read(config) } else { super::folder::read(config) }?;
        let Self { heads, key_heads, head_size, context: most, .. } = settings;
        if heads % key_heads != 0 {
            return Err(
                config.error(format_args!("has {heads} heads, which {key_heads} key/value heads do not divide"))
            );
        }
        if head_size % 2 != 0 || head_size == 0 {
            return Err(config.error(format_args!("has heads of size {head_size}, which is not even and above 0")));
        }
        settings.context = context.unwrap_or(most.min(DEFAULT_CONTEXT));
        let context = settings.context;
        ensure!(context <= most, Value, "context is {context}, but this model takes at most {most} tokens");
        Ok(settings)
    }
}
