//! Checked access to a model's settings: one of its JSON files, or the metadata of a GGUF file.
//!
//! One untyped value serves every architecture. A derived struct for each would be several times the code.

use crate::error::{Error, List, Result, error};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use std::fmt;

/// The largest size that a setting may have: above any model's vocabulary or context, and far from overflowing.
const MOST: usize = 1 << 24;
/// How deeply values may nest. Reading them recurses, and the stack is small.
const MAX_DEPTH: usize = 32;

#[derive(PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Json>),
    /// The keys, and the value of each.
    Object(Vec<Json>, Vec<Json>),
}

impl Json {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

#[derive(Clone, Copy)]
struct Reader {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Reader {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        if self.depth == MAX_DEPTH {
            return Err(de::Error::custom("it is nested too deeply"));
        }
        deserializer.deserialize_any(Self { depth: self.depth + 1 })
    }
}

impl<'de> Visitor<'de> for Reader {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Json, E> {
        Ok(Json::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Json, E> {
        Ok(Json::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Json, E> {
        Ok(Json::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Json, E> {
        Ok(Json::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Json::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Json, A::Error> {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        while let Some(key) = source.next_key_seed(self)? {
            keys.push(key);
            values.push(source.next_value_seed(self)?);
        }
        Ok(Json::Object(keys, values))
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Reader { depth: 0 }.deserialize(deserializer)
    }
}

/// Formats a value for a message. JavaScript does that, since formatting floats would add much code to the wasm.
pub type Describe = fn(&Json) -> String;

/// The members of an object. One that is `null` counts as absent.
pub struct Config<'a> {
    /// What messages call it.
    name: String,
    /// Put before every key, as a GGUF file does with the name of its architecture.
    pub prefix: String,
    keys: &'a [Json],
    values: &'a [Json],
    describe: Describe,
}

impl<'a> Config<'a> {
    #[inline(never)]
    pub fn new(name: &str, object: &'a Json, describe: Describe) -> Result<Self> {
        let (keys, values): (&[Json], &[Json]) = match object {
            Json::Object(keys, values) => (keys, values),
            Json::Null => (&[], &[]),
            _ => return Err(error!(Format, "{name} is not a JSON object")),
        };
        Ok(Self { name: name.into(), prefix: String::new(), keys, values, describe })
    }

    /// An object within this one. It is empty if it is absent.
    #[inline(never)]
    pub fn section(&self, key: &str) -> Result<Self> {
        Self::new(&format!("{key} in {}", self.name), self.get(key).unwrap_or(&Json::Null), self.describe)
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The member even if it is `null`, which for some settings is not the same as leaving them out.
    #[inline(never)]
    pub fn member(&self, key: &str) -> Option<&'a Json> {
        let is_key = |own: &Json| own.text().and_then(|own| own.strip_prefix(self.prefix.as_str())) == Some(key);
        self.values.get(self.keys.iter().position(is_key)?)
    }

    #[inline(never)]
    pub fn get(&self, key: &str) -> Option<&'a Json> {
        self.member(key).filter(|value| !matches!(value, Json::Null))
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// A whole number from 1.
    #[inline(never)]
    pub fn size(&self, key: &str, fallback: Option<usize>) -> Result<usize> {
        self.integer(key, fallback, 1)
    }

    /// A whole number from 0.
    #[inline(never)]
    pub fn count(&self, key: &str, fallback: Option<usize>) -> Result<usize> {
        self.integer(key, fallback, 0)
    }

    fn integer(&self, key: &str, fallback: Option<usize>, least: usize) -> Result<usize> {
        match (self.get(key), fallback) {
            (Some(&Json::Number(number)), _) if number == (number as usize).clamp(least, MOST) as f64 => {
                Ok(number as usize)
            }
            (None, Some(fallback)) => Ok(fallback),
            _ => Err(self.invalid(key, &format!("a whole number from {least} to {MOST}"))),
        }
    }

    #[inline(never)]
    pub fn positive(&self, key: &str, fallback: Option<f64>) -> Result<f64> {
        match (self.get(key), fallback) {
            (Some(&Json::Number(number)), _) if number > 0.0 && number.is_finite() => Ok(number),
            (None, Some(fallback)) => Ok(fallback),
            _ => Err(self.invalid(key, "a number above 0")),
        }
    }

    #[inline(never)]
    pub fn flag(&self, key: &str, fallback: bool) -> Result<bool> {
        match self.get(key) {
            Some(&Json::Bool(flag)) => Ok(flag),
            None => Ok(fallback),
            _ => Err(self.invalid(key, "true or false")),
        }
    }

    /// It is empty if it is absent.
    #[inline(never)]
    pub fn list(&self, key: &str) -> Result<&'a [Json]> {
        match self.get(key) {
            Some(Json::List(items)) => Ok(items),
            None => Ok(&[]),
            _ => Err(self.invalid(key, "a list")),
        }
    }

    /// Which of `names` the setting is.
    #[inline(never)]
    pub fn choice(&self, key: &str, names: &[&str], fallback: Option<&str>) -> Result<usize> {
        let name = self.get(key).map_or(fallback, Json::text).ok_or_else(|| self.invalid(key, "a name"))?;
        let position = names.iter().position(|known| *known == name);
        position.ok_or_else(|| error!(Format, "{}; these are: {}", self.unsupported(key), List(names)))
    }

    /// Refuses a setting that is not supported, unless it is absent or has the value `neutral`, which changes nothing.
    #[inline(never)]
    pub fn allow_only(&self, key: &str, neutral: Json) -> Result<()> {
        if self.get(key).is_none_or(|value| *value == neutral) { Ok(()) } else { Err(self.unsupported(key)) }
    }

    #[cold]
    pub fn unsupported(&self, key: &str) -> Error {
        let shown = match self.get(key) {
            None | Some(Json::List(_) | Json::Object(..)) => String::new(),
            Some(value) => format!(" to {}", (self.describe)(value)),
        };
        self.error(format_args!("sets {}{key}{shown}, which is not implemented", self.prefix))
    }

    /// The error for a setting that is absent, or is not what is `expected`.
    #[cold]
    pub fn invalid(&self, key: &str, expected: &str) -> Error {
        let prefix = &self.prefix;
        match self.get(key).map(self.describe) {
            Some(shown) => self.error(format_args!("gives {prefix}{key} as {shown}, which is not {expected}")),
            None => self.error(format_args!("lacks {prefix}{key}")),
        }
    }

    /// `problem` follows the name of the file.
    #[cold]
    pub fn error(&self, problem: fmt::Arguments) -> Error {
        error!(Format, "{} {problem}", self.name)
    }
}
