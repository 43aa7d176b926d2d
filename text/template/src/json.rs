//! `tojson` as in transformers, which is Python's `json.dumps`. Jinja's own filter escapes HTML and sorts keys.

use crate::jinja::failure;
use minijinja::Error;
use minijinja::value::{Kwargs, Rest, Value, ValueKind};
use std::fmt::Write;

/// What js/models/tokenizer.ts puts into a user's text to keep it from becoming a special token. It must survive.
const MARK: char = '\u{fdd0}';
/// A template can build a value that is too deep for the stack.
const MAX_DEPTH: usize = 256;

pub struct Style {
    ascii: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
    sorted: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self { ascii: false, indent: None, comma: ", ".into(), colon: ": ".into(), sorted: false }
    }
}

pub fn tojson(value: &Value, positional: Rest<Value>, named: Kwargs) -> Result<String, Error> {
    let argument = |position: usize, name| -> Result<Option<Value>, Error> {
        let given = positional.get(position).cloned().or(named.get::<Option<Value>>(name)?);
        Ok(given.filter(|value| !value.is_none()))
    };
    let mut style = Style {
        ascii: argument(0, "ensure_ascii")?.is_some_and(|value| value.is_true()),
        sorted: argument(3, "sort_keys")?.is_some_and(|value| value.is_true()),
        ..Style::default()
    };
    if let Some(indent) = argument(1, "indent")? {
        style.indent = Some(indent.as_usize().map_or_else(|| indent.to_string(), |width| " ".repeat(width.min(256))));
        style.comma = ",".into();
    }
    if let Some(separators) = argument(2, "separators")? {
        style.comma = separators.get_item_by_index(0)?.to_string();
        style.colon = separators.get_item_by_index(1)?.to_string();
    }
    named.assert_all_used()?;
    style.dump(value)
}

impl Style {
    pub fn dump(&self, value: &Value) -> Result<String, Error> {
        let mut out = String::new();
        self.write(value, 0, &mut out)?;
        Ok(out)
    }

    fn write(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => out.push_str("null"),
            ValueKind::Bool => out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if value.is_integer() => out.push_str(&value.to_string()),
            ValueKind::Number => out.push_str(&float(value)?),
            ValueKind::String => self.write_string(&value.to_string(), out),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if depth < MAX_DEPTH => {
                self.write_collection(value, depth, out)?;
            }
            kind => return Err(failure(format!("tojson cannot write this {kind} value"))),
        }
        Ok(())
    }

    fn write_collection(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<Value> = value.try_iter()?.collect();
        if is_map && self.sorted {
            items.sort();
        }
        out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                out.push_str(&self.comma);
            }
            self.break_line(depth + 1, out);
            if is_map {
                let key = item.as_str().map_or_else(|| self.dump(item), |key| Ok(key.to_owned()))?;
                self.write_string(&key, out);
                out.push_str(&self.colon);
                self.write(&value.get_item(item)?, depth + 1, out)?;
            } else {
                self.write(item, depth + 1, out)?;
            }
        }
        if !items.is_empty() {
            self.break_line(depth, out);
        }
        out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn break_line(&self, depth: usize, out: &mut String) {
        if let Some(indent) = &self.indent {
            out.push('\n');
            out.push_str(&indent.repeat(depth));
        }
    }

    fn write_string(&self, text: &str, out: &mut String) {
        for c in serde_json::Value::from(text).to_string().chars() {
            if !self.ascii || c <= '~' || c == MARK {
                out.push(c);
                continue;
            }
            for unit in c.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}").expect("a string takes any text");
            }
        }
    }
}

/// Python gives small and large floats an exponent, with a sign and two digits at least.
fn float(value: &Value) -> Result<String, Error> {
    let scientific = format!("{:e}", f64::try_from(value.clone())?);
    Ok(match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) if !(-4..16).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => value.to_string().replace("inf", "Infinity"),
    })
}
