//! Python's methods. Most are MiniJinja's; these are the ones that it lacks.

use crate::jinja::failure;
use minijinja::value::{Tuple, Value, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State};
use minijinja_contrib::pycompat::unknown_method_callback;

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let result = unknown_method_callback(state, value, method, args);
    if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownMethod) {
        return result;
    }
    match (value.as_str(), method) {
        (Some(text), "index" | "rindex") => {
            let position = unknown_method_callback(state, value, &method.replace("index", "find"), args)?;
            (position != Value::from(-1))
                .then_some(position)
                .ok_or_else(|| failure(format!("{text} lacks the substring")))
        }
        (Some(text), "removeprefix" | "removesuffix" | "partition" | "rpartition") => {
            let (part,): (&str,) = from_args(args)?;
            Ok(cut(text, method, part))
        }
        (Some(text), "rsplit") => {
            let (separator, most): (&str, Option<i64>) = from_args(args)?;
            let count =
                most.and_then(|most| usize::try_from(most).ok()).map_or(usize::MAX, |most| most.saturating_add(1));
            let parts: Vec<&str> = text.rsplitn(count, separator).collect();
            Ok(parts.into_iter().rev().map(Value::from).collect())
        }
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (item,): (&Value,) = from_args(args)?;
            let position = value.try_iter()?.position(|each| each == *item);
            position.map(Value::from).ok_or_else(|| failure(format!("{item} is not in the list")))
        }
        // Values never change, so one serves as its own copy.
        (None, "copy") if matches!(value.kind(), ValueKind::Seq | ValueKind::Map) => Ok(value.clone()),
        _ => result,
    }
}

fn cut(text: &str, method: &str, part: &str) -> Value {
    let around = |(before, after)| [before, part, after];
    let parts = match method {
        "removeprefix" => return text.strip_prefix(part).unwrap_or(text).into(),
        "removesuffix" => return text.strip_suffix(part).unwrap_or(text).into(),
        "partition" => text.split_once(part).map_or([text, "", ""], around),
        _ => text.rsplit_once(part).map_or(["", "", text], around),
    };
    Tuple::from(parts.map(Value::from)).into()
}
