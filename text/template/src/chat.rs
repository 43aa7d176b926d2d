//! What transformers does to a chat around its template.

use crate::jinja::{self, failure};
use minijinja::value::Serde;
use minijinja::{Environment, Error};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Its `content` is a string or absent.
pub type Message = Map<String, Value>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chat {
    pub messages: Vec<Message>,
    pub tools: Option<Vec<Value>>,
    pub continue_last: bool,
    /// The named special tokens, and the caller's own variables.
    variables: Map<String, Value>,
    /// The spellings of the tokens that end a reply.
    pub endings: Vec<String>,
    /// The local time, in milliseconds since 1970.
    now: f64,
}

/// Put after the last message's text, to find where that ends. The space shows whether the template trims it.
const END: &str = "END_OF_THE_LAST_MESSAGE ";

pub struct Renderer<'a> {
    environment: Environment<'static>,
    variables: &'a Map<String, Value>,
    knows_developer: bool,
}

pub fn text_of<'a>(message: &'a Message, key: &str) -> &'a str {
    message.get(key).and_then(Value::as_str).unwrap_or_default()
}

pub fn message(role: &str, content: &str) -> Message {
    Map::from_iter([("role".into(), role.into()), ("content".into(), content.into())])
}

impl<'a> Renderer<'a> {
    pub fn new(source: &str, chat: &'a Chat) -> Result<Self, Error> {
        let environment = jinja::compile(source, chat.now)?;
        let knows_developer = source.contains("'developer'") || source.contains("\"developer\"");
        Ok(Self { environment, variables: &chat.variables, knows_developer })
    }

    /// The text that the model goes on from: a new turn of the assistant's, or the last message left open.
    pub fn prompt(&self, messages: &[Message], tools: Option<&[Value]>, continue_last: bool) -> Result<String, Error> {
        let mut messages = messages.to_vec();
        let Some(last) = messages.last_mut().filter(|_| continue_last) else {
            return self.render(&messages, tools, true);
        };
        last.insert("content".into(), format!("{}{END}", text_of(last, "content")).into());
        let text = self.render(&messages, tools, false)?;
        let end = text.rfind(END.trim_end()).ok_or_else(|| failure("it leaves out the message to continue"))?;
        Ok(if text[end..].starts_with(END) { &text[..end] } else { text[..end].trim_end() }.to_owned())
    }

    pub fn render(&self, messages: &[Message], tools: Option<&[Value]>, opens_turn: bool) -> Result<String, Error> {
        let mut messages: Vec<Message> = messages.iter().map(|message| self.with_usual_names(message)).collect();
        let result = self.run(&messages, tools, opens_turn);
        if result.is_ok() || messages.iter().all(|message| message.contains_key("content")) {
            return result;
        }
        // A message that only calls tools has no content, and some templates need one.
        for message in &mut messages {
            message.entry("content").or_insert("".into());
        }
        self.run(&messages, tools, opens_turn)
    }

    fn with_usual_names(&self, message: &Message) -> Message {
        let mut message = message.clone();
        if text_of(&message, "role") == "developer" && !self.knows_developer {
            message.insert("role".into(), "system".into());
        }
        let reasoning = ["reasoning_content", "thinking", "reasoning"].iter().find_map(|&key| message.get(key));
        if let Some(reasoning) = reasoning.cloned() {
            message.entry("thinking").or_insert(reasoning.clone());
            message.insert("reasoning_content".into(), reasoning);
        }
        message
    }

    fn run(&self, messages: &[Message], tools: Option<&[Value]>, opens_turn: bool) -> Result<String, Error> {
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), messages.into());
        variables.insert("tools".into(), tools.into());
        variables.entry("documents").or_insert(Value::Null);
        variables.entry("add_generation_prompt").or_insert(opens_turn.into());
        self.environment.get_template(jinja::NAME)?.render(Serde(&variables))
    }
}
