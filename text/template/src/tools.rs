//! Tools in a prompt, and the way in which the model writes their calls.
//!
//! Each family of models has a syntax of its own, which its template shows when it writes an earlier call. So the
//! syntax is read off made-up calls. A template that writes none with JSON arguments gets the tools as plain text.

use crate::chat::{Chat, Message, Renderer, message, text_of};
use crate::json::Style;
use minijinja::Error;
use minijinja::value::Serde;
use serde::Serialize;
use serde_json::{Value, json};

const NAME: &str = "sample_tool";
const DESCRIPTION: &str = "The sample tool's purpose";
const ANSWER: &str = "The sample answer";
/// Mistral's templates insist on nine letters or digits.
const ID: &str = "sample0id";
/// Stands for a call's id in a [`Syntax`].
const ID_SLOT: &str = "\0";

/// Calls are `opening NAME middle ARGUMENTS (separator NAME middle ARGUMENTS)* closing`.
#[derive(Serialize)]
pub struct Syntax {
    opening: String,
    middle: String,
    /// `None` if a reply has one call at most.
    separator: Option<String>,
    closing: String,
}

impl Syntax {
    /// The syntax of Hermes and Qwen, for models that were not taught one: it is the one that they are likeliest to
    /// have seen.
    fn plain() -> Self {
        let (opening, closing) = ("<tool_call>\n{\"name\": \"", "}\n</tool_call>");
        Self {
            opening: opening.into(),
            middle: "\", \"arguments\": ".into(),
            separator: Some(format!("{closing}\n{opening}")),
            closing: closing.into(),
        }
    }
}

/// The prompt, and the syntax of calls if there are tools.
pub fn render(renderer: &Renderer, chat: &Chat) -> Result<(String, Option<Syntax>), Error> {
    let Chat { messages, continue_last, .. } = chat;
    let tools = chat.tools.as_deref();
    let syntax = tools.and_then(|_| find_syntax(renderer, &chat.endings));
    let needs_plain_text = match tools {
        Some(_) => syntax.is_none(),
        None => messages.iter().any(|message| message.contains_key("tool_calls")) && !writes_calls(renderer),
    };
    if !needs_plain_text {
        return Ok((renderer.prompt(messages, tools, *continue_last)?, syntax));
    }
    let mut messages = with_plain_calls(messages)?;
    if let Some(tools) = tools {
        instruct(renderer, &mut messages, &describe(tools)?);
    }
    Ok((renderer.prompt(&messages, None, *continue_last)?, tools.map(|_| Syntax::plain())))
}

/// A chat with a tool, whose reply makes this many calls, or answers if that is none.
fn sample(renderer: &Renderer, calls: usize) -> Option<String> {
    let property = json!({ "type": "integer", "description": "A number" });
    let parameters = json!({ "type": "object", "properties": { "key": property }, "required": ["key"] });
    let function = json!({ "name": NAME, "description": DESCRIPTION, "parameters": parameters });
    let mut reply = message("assistant", ANSWER);
    if calls > 0 {
        let call = json!({ "id": ID, "type": "function", "function": { "name": NAME, "arguments": { "key": 7 } } });
        reply.remove("content");
        reply.insert("tool_calls".into(), vec![call; calls].into());
    }
    let tools = [json!({ "type": "function", "function": function })];
    renderer.render(&[message("user", "Hello"), reply], Some(&tools), false).ok()
}

fn writes_calls(renderer: &Renderer) -> bool {
    let mentions = |calls| sample(renderer, calls).map_or(0, |text| text.matches(NAME).count());
    mentions(1) > mentions(0)
}

fn find_syntax(renderer: &Renderer, endings: &[String]) -> Option<Syntax> {
    let answered = sample(renderer, 0).filter(|text| text.contains(DESCRIPTION))?;
    let (before, after) = answered.split_once(ANSWER)?;
    // The reply's own part of a sample, cut at each call's name and arguments.
    let literals = |calls| -> Option<Vec<String>> {
        let text = sample(renderer, calls)?;
        let reply = text.strip_prefix(before.trim_end())?;
        let ends = endings.iter().map(String::as_str).chain([after.trim()]).filter(|end| !end.is_empty());
        let end = ends.filter_map(|end| reply.find(end)).min().unwrap_or(reply.len());
        let reply = reply[..end].trim().replace(ID, ID_SLOT).replace("{\"key\":7}", "{\"key\": 7}");
        let mut parts = reply.split(NAME);
        let mut literals = vec![parts.next()?.to_owned()];
        for part in parts {
            let (middle, rest) = part.split_once("{\"key\": 7}")?;
            literals.extend([middle.to_owned(), rest.to_owned()]);
        }
        Some(literals)
    };
    let [opening, middle, closing] = literals(1)?.try_into().ok()?;
    let separator = literals(2).and_then(|literals| match &literals[..] {
        [first, one, separator, other, last] if [first, one, other, last] == [&opening, &middle, &middle, &closing] => {
            Some(separator.clone())
        }
        _ => None,
    });
    // The opening must tell a call from an answer, and arguments inside a string would need escapes.
    let is_usable = opening.starts_with(['<', '[', '{']) && !middle.ends_with(['"', '\'']);
    is_usable.then_some(Syntax { opening, middle, separator, closing })
}

fn dump(value: &Value) -> Result<String, Error> {
    Style::default().dump(&Serde(value).into())
}

fn describe(tools: &[Value]) -> Result<String, Error> {
    let lines: Result<Vec<_>, _> = tools.iter().map(|tool| dump(&tool["function"])).collect();
    let Syntax { opening, middle, closing, .. } = Syntax::plain();
    Ok(format!(
        "You can call these tools:\n{}\n\nTo call a tool, reply in this form:\n\
         {opening}the tool's name{middle}{{its arguments}}{closing}\nIf you need no tool, just answer.",
        lines?.join("\n")
    ))
}

/// Adds to a message's text, as a paragraph of its own.
fn append(message: &mut Message, text: &str) {
    let content = text_of(message, "content");
    let gap = if content.is_empty() { "" } else { "\n\n" };
    message.insert("content".into(), format!("{content}{gap}{text}").into());
}

/// Calls become the assistant's text, and results the user's.
fn with_plain_calls(messages: &[Message]) -> Result<Vec<Message>, Error> {
    let Syntax { opening, middle, separator, closing } = Syntax::plain();
    let mut plain: Vec<Message> = Vec::new();
    let mut follows_result = false;
    for given in messages {
        let mut next = given.clone();
        let is_result = text_of(given, "role") == "tool";
        if is_result {
            next = message("user", &format!("<tool_response>\n{}\n</tool_response>", text_of(given, "content")));
        }
        if let Some(Value::Array(calls)) = next.remove("tool_calls") {
            let mut written = Vec::new();
            for function in calls.iter().map(|call| &call["function"]) {
                let name = function["name"].as_str().unwrap_or_default();
                written.push(format!("{name}{middle}{}", dump(&function["arguments"])?));
            }
            append(&mut next, &format!("{opening}{}{closing}", written.join(separator.as_deref().unwrap_or_default())));
        }
        // Many templates want the roles to alternate.
        match plain.last_mut() {
            Some(last) if follows_result && text_of(&next, "role") == "user" => append(last, text_of(&next, "content")),
            _ => plain.push(next),
        }
        follows_result = is_result;
    }
    Ok(plain)
}

/// Puts instructions into the system message, or before the first message if the template takes no such thing.
fn instruct(renderer: &Renderer, messages: &mut Vec<Message>, instructions: &str) {
    let Some(first) = messages.first_mut() else { return };
    if matches!(text_of(first, "role"), "system" | "developer") {
        return append(first, instructions);
    }
    let sample = renderer.render(&[message("system", DESCRIPTION), message("user", "Hello")], None, true);
    if sample.is_ok_and(|text| text.contains(DESCRIPTION)) {
        messages.insert(0, message("system", instructions));
    } else {
        first.insert("content".into(), format!("{instructions}\n\n{}", text_of(first, "content")).into());
    }
}
