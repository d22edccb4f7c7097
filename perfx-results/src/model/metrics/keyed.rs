//! A JSON object with any keys, which keeps their order.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::distribution::Distribution;
use super::measured::Measured;

/// Metrics by their keys, with values that can be fractions.
pub type MetricMap = Keyed<Measured<Distribution<f64>>>;

/// A JSON object that keeps the order of its keys.
#[derive(Clone, Debug)]
pub struct Keyed<T>(pub Vec<(Cow<'static, str>, T)>);

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Keyed<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, wanted: &str) -> Option<&T> {
        self.0.iter().find(|(key, _)| key == wanted).map(|(_, value)| value)
    }

    /// Replaces the value of `key`, or adds the key at the end.
    pub fn insert(&mut self, key: Cow<'static, str>, value: T) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key, value)),
        }
    }
}

impl<T> Keyed<Measured<T>> {
    /// Returns the value of a key, unless it is missing or unavailable.
    pub fn value(&self, wanted: &str) -> Option<&T> {
        self.get(wanted)?.value()
    }
}

impl<T: Serialize> Serialize for Keyed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<T: JsonSchema> JsonSchema for Keyed<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        BTreeMap::<String, T>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        BTreeMap::<String, T>::json_schema(generator)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(KeyedVisitor(PhantomData))
    }
}

struct KeyedVisitor<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for KeyedVisitor<T> {
    type Value = Keyed<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut keyed = Keyed::default();
        while let Some((key, IfKnown(value))) = entries.next_entry::<String, IfKnown<T>>()? {
            if let Some(value) = value {
                keyed.0.push((key.into(), value));
            }
        }
        Ok(keyed)
    }
}

/// A value that is read as `None` if it is not a `T`. A later perfx may add keys of other types, and those
/// must be skipped.
///
/// A value that looks like a distribution and cannot be read as one is damaged, which is an error.
struct IfKnown<T>(Option<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for IfKnown<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let known = T::deserialize(&value).ok();
        if known.is_none() && looks_like_a_distribution(&value) {
            serde_path_to_error::deserialize::<_, Distribution<f64>>(&value).map_err(D::Error::custom)?;
        }
        Ok(Self(known))
    }
}

fn looks_like_a_distribution(value: &Value) -> bool {
    ["count", "median", "p99", "stddev"].iter().filter(|key| value.get(key).is_some()).count() > 2
}
