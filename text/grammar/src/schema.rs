//! Readies a JSON Schema for llguidance, which would pass over the keywords that it does not know.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

type Schema = Map<String, Value>;

const ENFORCED: &str = "$ref const enum type required minItems maxItems minProperties maxProperties minLength \
                        maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf";
/// Keywords that do not constrain a value. The last three are OpenAPI's.
const ANNOTATIONS: &str = "$schema $comment $anchor title description default examples deprecated readOnly writeOnly \
                           contentMediaType contentEncoding example nullable discriminator";
/// Each holds a schema, or a list of them.
const NESTING: &str = "allOf anyOf oneOf items prefixItems additionalItems additionalProperties";
/// Each holds schemas by name.
const NAMING: &str = "properties patternProperties $defs definitions";

/// llguidance's formats allow February 29 in any year, and a leap second at any time.
const REAL_DATE: &str = r"^([1-9]\d{3}-(0[13-9]|1|02-([01]|2[0-8]))|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)";
const REAL_SECOND: &str = r"^([-\d]{10}[Tt])?\d\d:\d\d:[0-5]";

fn is_among(keywords: &str, keyword: &str) -> bool {
    keywords.split(' ').any(|each| each == keyword)
}

/// A Lark expression for JSON on one line that is valid against the schema.
pub fn expression(schema: &Value) -> Result<String> {
    let mut schema = if *schema == true { json!({}) } else { schema.clone() };
    if let Some(root) = schema.as_object_mut() {
        root.shift_remove("$id");
    }
    let mut combines = false;
    visit(&mut schema, "#", &mut |schema, path| {
        combines |= has_combination(schema);
        check(schema, path)
    })?;
    visit(&mut schema, "#", &mut |schema, _| {
        if !combines {
            close(schema);
        }
        if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
            *pattern = narrow_dots(pattern);
        }
        narrow_format(schema);
        Ok(())
    })?;
    let Some(root) = schema.as_object_mut() else { bail!("no value is valid against false") };
    // Whitespace is limited, or a small model may write spaces for ever.
    let layout = json!({ "whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?" });
    root.insert("x-guidance".into(), layout);
    Ok(format!("%json {schema}"))
}

/// Acts on a schema and on all those inside it.
fn visit(schema: &mut Value, path: &str, action: &mut dyn FnMut(&mut Schema, &str) -> Result<()>) -> Result<()> {
    let schema = match schema {
        Value::Object(schema) => schema,
        Value::Bool(_) => return Ok(()),
        _ => bail!("{path} is no schema: it must be an object, true or false"),
    };
    for (keyword, value) in schema.iter_mut() {
        let path = format!("{path}/{keyword}");
        match value {
            Value::Object(named) if is_among(NAMING, keyword) => {
                named.iter_mut().try_for_each(|(name, each)| visit(each, &format!("{path}/{name}"), action))?;
            }
            Value::Array(list) if is_among(NESTING, keyword) => {
                list.iter_mut()
                    .zip(0..)
                    .try_for_each(|(each, index)| visit(each, &format!("{path}/{index}"), action))?;
            }
            _ if is_among(NESTING, keyword) => visit(value, &path, action)?,
            _ => {}
        }
    }
    action(schema, path)
}

/// Drops what rules nothing out, and refuses what cannot be enforced.
fn check(schema: &mut Schema, path: &str) -> Result<()> {
    // `$schema` is dropped too, so that every keyword is enforced, even one that is newer than the draft it names.
    schema.retain(|keyword, value| match keyword.as_str() {
        "uniqueItems" => *value != false,
        "propertyNames" => *value != json!({ "type": "string" }),
        _ => !is_among(ANNOTATIONS, keyword) && !keyword.starts_with("x-"),
    });
    for keyword in schema.keys() {
        let is_known = [ENFORCED, NESTING, NAMING].iter().any(|keywords| is_among(keywords, keyword));
        ensure!(is_known, "{keyword} at {path} cannot be enforced");
    }
    let has_older_tuple = schema.contains_key("additionalItems") || schema.get("items").is_some_and(Value::is_array);
    ensure!(
        !(has_older_tuple && schema.contains_key("prefixItems")),
        "prefixItems at {path} cannot be enforced beside additionalItems or a list of items"
    );
    // Nothing keeps the model from repeating a name that it makes up.
    let least = schema.get("minProperties").and_then(Value::as_u64).unwrap_or(0);
    ensure!(
        least <= required(schema).len() as u64 + 1,
        "minProperties at {path} cannot be enforced if it is over one more than the required properties"
    );
    Ok(())
}

fn required(schema: &Schema) -> &[Value] {
    schema.get("required").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Whether several schemas may describe one object, so that none of them knows all its properties.
fn has_combination(schema: &Schema) -> bool {
    let count = |keywords| schema.keys().filter(|keyword| is_among(keywords, keyword)).count();
    let own = count("properties patternProperties required minProperties items prefixItems").min(1);
    count("allOf oneOf") > 0 || own + count("anyOf $ref const enum") > 1
}

/// Forbids unlisted properties. JSON Schema allows them by default, but a schema's writer does not want the model to
/// make some up.
fn close(schema: &mut Schema) {
    let Some(Value::Object(properties)) = schema.get("properties") else { return };
    let lists_all = required(schema).iter().all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
    if lists_all && !schema.contains_key("minProperties") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
}

/// A schema's patterns are JavaScript's, whose dot matches no line break of any kind.
fn narrow_dots(pattern: &str) -> String {
    let (mut narrowed, mut is_escaped, mut in_class) = (String::new(), false, false);
    for c in pattern.chars() {
        match c {
            '.' if !is_escaped && !in_class => narrowed.push_str(r"[^\n\r\u2028\u2029]"),
            _ => narrowed.push(c),
        }
        if !is_escaped && matches!(c, '[' | ']') {
            in_class = c == '[';
        }
        is_escaped = !is_escaped && c == '\\';
    }
    narrowed
}

fn narrow_format(schema: &mut Schema) {
    let limits = match schema.get("format").and_then(Value::as_str) {
        Some("date") => vec![json!({ "pattern": REAL_DATE })],
        Some("time") => vec![json!({ "pattern": REAL_SECOND })],
        Some("date-time") => vec![json!({ "pattern": REAL_DATE }), json!({ "pattern": REAL_SECOND })],
        // Many validators want a domain with a dot, and something after a URI's scheme.
        Some("uri") => vec![json!({ "pattern": "^[^:]*:[^?#]" })],
        Some("email") => vec![json!({ "pattern": r"@[a-zA-Z0-9-]+\." })],
        Some("hostname") => vec![json!({ "maxLength": 253 })],
        _ => return,
    };
    if let Value::Array(all) = schema.entry("allOf").or_insert(json!([])) {
        all.extend(limits);
    }
}
