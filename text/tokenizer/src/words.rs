//! From normalized text to words.
use crate::maps::CharacterMap;
use crate::unicode::split_as_bert;
use serde_json::Value;
use tokenizers::pipeline::{PreTokenize, PreTokenizer, PreTokenizerScratch, Span};
use tokenizers::pre_tokenizers::{Split, SplitPattern};
use tokenizers::{RegexPattern, RegexSyntax, Result, SplitDelimiterBehavior};

#[derive(Default)]
pub struct Splitter {
    last_step: Option<Split>,
    scratch: PreTokenizerScratch,
    punctuation: CharacterMap<bool>,
    parts: Vec<Span>,
    words: Vec<Span>,
}

/// The step, if it splits by one of the usual patterns, for which the crate has code of its own.
fn built_in_split(step: &Value) -> Option<Split> {
    let pattern = step["pattern"]["Regex"]["pattern"].as_str().filter(|_| step["type"] == "Split")?;
    if step["invert"] == true || step["behavior"].as_str().is_some_and(|behavior| behavior != "Isolated") {
        return None;
    }
    let pattern = SplitPattern::Regex(RegexPattern::new(pattern.to_string(), RegexSyntax::Oniguruma));
    let split = Split::native(pattern, SplitDelimiterBehavior::Isolated, false).ok()?;
    split.pre_tokenize("a", &mut PreTokenizerScratch::default(), &mut Vec::new()).is_ok().then_some(split)
}

impl Splitter {
    /// Takes such a last step out of `settings`. The crate's reader would compile its pattern, and then never use that.
    pub fn new(settings: &mut Value) -> Self {
        let last_step = match settings.get_mut("pretokenizers").and_then(Value::as_array_mut) {
            Some(steps) => steps.last().and_then(built_in_split).inspect(|_| drop(steps.pop())),
            None => built_in_split(settings).inspect(|_| drop(settings.take())),
        };
        if settings["pretokenizers"].as_array().is_some_and(Vec::is_empty) {
            settings.take();
        }
        Self { last_step, ..Self::default() }
    }

    /// `steps` are those that were left in the settings.
    pub fn split(&mut self, steps: &PreTokenizer, text: &str, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
        self.parts.clear();
        match steps {
            PreTokenizer::Bert(_) => split_as_bert(text, &mut self.punctuation, &mut self.parts),
            other => other.pre_tokenize(text, &mut self.scratch, &mut self.parts)?,
        }
        for part in self.parts.iter().map(|span| &text[span.range()]) {
            let Some(last_step) = self.last_step.as_ref().filter(|_| part.len() > 1) else {
                take(part)?;
                continue;
            };
            self.words.clear();
            last_step.pre_tokenize(part, &mut self.scratch, &mut self.words)?;
            self.words.iter().try_for_each(|span| take(&part[span.range()]))?;
        }
        Ok(())
    }
}
