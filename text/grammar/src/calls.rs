//! The grammar of tool calls in a model's own syntax, and the reading of them.

use crate::schema;
use crate::vocabulary::Vocabulary;
use anyhow::{Context, Result};
use llguidance::Matcher;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// Stands for a call's id in a [`Syntax`].
const ID_SLOT: char = '\0';
const ID_LENGTH: usize = 9;

/// Calls are `opening NAME middle ARGUMENTS (separator NAME middle ARGUMENTS)* closing`. text/template finds these.
#[derive(Deserialize)]
pub struct Syntax {
    opening: String,
    middle: String,
    separator: Option<String>,
    closing: String,
}

#[derive(Deserialize)]
pub struct Tool {
    name: String,
    parameters: Value,
}

#[derive(Deserialize)]
pub struct Calls {
    syntax: Syntax,
    tools: Vec<Tool>,
    /// Whether a reply makes one call at most.
    single: bool,
    /// Whether a reply must make one.
    pub required: bool,
}

/// A Lark terminal for a part of a syntax.
fn terminal(literal: &str) -> String {
    let texts: Vec<String> = literal.split(ID_SLOT).map(|text| Value::from(text).to_string()).collect();
    texts.join(&format!(" /[a-zA-Z0-9]{{{ID_LENGTH}}}/ "))
}

/// The text after a part of a syntax, if it begins with that.
fn after<'a>(text: &'a str, literal: &str) -> Option<&'a str> {
    let mut parts = literal.split(ID_SLOT);
    let rest = text.strip_prefix(parts.next()?)?;
    parts.try_fold(rest, |rest, part| rest.get(ID_LENGTH..)?.strip_prefix(part))
}

impl Calls {
    /// What shows that calls begin: a tag such as `<tool_call>` or `[TOOL_CALLS]`, or else the bracket of bare JSON.
    pub fn trigger(&self) -> &[u8] {
        let opening = self.syntax.opening.as_bytes();
        let end = opening.iter().position(|byte| b">]{\0".contains(byte)).filter(|&end| b">]".contains(&opening[end]));
        &opening[..=end.unwrap_or(0)]
    }

    /// Whether the syntax holds these bytes.
    pub fn spells(&self, bytes: &[u8]) -> bool {
        let Syntax { opening, middle, separator, closing } = &self.syntax;
        let text = String::from_utf8_lossy(bytes);
        [opening, middle, closing].into_iter().chain(separator).any(|literal| literal.contains(&*text))
    }

    pub fn matcher(&self, vocabulary: &Vocabulary) -> Result<Matcher> {
        let Syntax { opening, middle, separator, closing } = &self.syntax;
        let mut lark = String::from("start: OPENING call");
        let separator = separator.as_ref().filter(|_| !self.single);
        if separator.is_some_and(|separator| !separator.is_empty()) {
            lark += " (SEPARATOR call)*";
        }
        if !closing.is_empty() {
            lark += " CLOSING";
        }
        let calls: Vec<String> = (0..self.tools.len()).map(|index| format!("NAME_{index} arguments_{index}")).collect();
        lark += &format!("\ncall: {}\nOPENING: /[ \\n]{{0,2}}/ {}\n", calls.join(" | "), terminal(opening));
        lark +=
            &format!("SEPARATOR: {}\nCLOSING: {}\n", terminal(separator.map_or("", String::as_str)), terminal(closing));
        let blame = |tool: &Tool| format!("the parameters of {}", tool.name);
        let mut expressions = Vec::new();
        for (index, tool) in self.tools.iter().enumerate() {
            let expression = schema::expression(&tool.parameters).with_context(|| blame(tool))?;
            let name = terminal(&format!("{}{middle}", tool.name));
            lark += &format!("NAME_{index}: {name}\narguments_{index}: {expression}\n");
            expressions.push(expression);
        }
        vocabulary.matcher(lark).or_else(|error| {
            for (tool, expression) in self.tools.iter().zip(expressions) {
                vocabulary.matcher(format!("start: {expression}")).with_context(|| blame(tool))?;
            }
            Err(error)
        })
    }

    /// The name and the arguments of each call, in a text that the grammar has accepted.
    pub fn read(&self, text: &str) -> Option<Vec<String>> {
        let Syntax { opening, middle, separator, closing } = &self.syntax;
        let mut fields = Vec::new();
        let mut call = after(text.trim_start(), opening)?;
        loop {
            let (name, rest) = self.tools.iter().find_map(|Tool { name, .. }| {
                let rest = after(call.strip_prefix(name)?, middle).filter(|rest| rest.starts_with('{'))?;
                Some((name, rest))
            })?;
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            values.next()?.ok()?;
            let (arguments, rest) = rest.split_at(values.byte_offset());
            fields.extend([name.clone(), arguments.to_owned()]);
            if after(rest, closing) == Some("") {
                return Some(fields);
            }
            call = after(rest, separator.as_ref()?)?;
        }
    }
}
