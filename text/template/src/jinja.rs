//! The Jinja environment that transformers gives to chat templates.

use crate::{json, methods};
use chrono::DateTime;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind};
use std::fmt::Write;

/// The name of the one template in an environment.
pub const NAME: &str = "chat";
/// A template comes with a download, so it may not run for ever. This many steps take a few seconds.
const FUEL: u64 = 50_000_000;

pub fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// `now` is the local time, in milliseconds since 1970.
pub fn compile(source: &str, now: f64) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(methods::call);
    environment.add_filter("tojson", json::tojson);
    environment.add_function("raise_exception", |message: Value| Err::<(), _>(failure(message.to_string())));
    environment.add_function("strftime_now", move |format: &str| strftime(now, format));
    // MiniJinja's own tests differ from Python's for strings, dicts and none.
    environment.add_test("iterable", is_iterable);
    environment.add_test("sequence", is_iterable);
    environment.add_test("callable", |value: &Value| value.kind() == ValueKind::Plain);
    // Jinja reads every kind of line break in a template as "\n".
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    environment.add_template_owned(NAME, without_generation_tags(&source))?;
    Ok(environment)
}

fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn strftime(now: f64, format: &str) -> Result<String, Error> {
    let time = DateTime::from_timestamp_millis(now as i64).unwrap_or_default().naive_utc();
    // Python's local time has no zone, and writes nothing for one.
    let format = format.replace("%z", "").replace("%Z", "");
    let mut text = String::new();
    write!(text, "{}", time.format(&format)).map_err(|_| failure(format!("{format} is no format of a time")))?;
    Ok(text)
}

/// `{% generation %}` marks the assistant's text for training. Here it is only a scope, as `{% with %}` is.
fn without_generation_tags(source: &str) -> String {
    let is_padding = |c: char| c.is_whitespace() || c == '-' || c == '+';
    let rename = |after_opening: &str| match after_opening.split_once("%}") {
        Some((tag, _)) if matches!(tag.trim_matches(is_padding), "generation" | "endgeneration") => {
            after_opening.replacen("generation", "with", 1)
        }
        _ => after_opening.to_owned(),
    };
    source.split("{%").map(rename).collect::<Vec<_>>().join("{%")
}
