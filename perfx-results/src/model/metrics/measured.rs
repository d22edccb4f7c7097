//! A value, or the reason why there is none.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeSeed, Error, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// A value, or the reason why there is none. A figure that could not be measured is never written as zero.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Measured<T> {
    Value(T),
    Unavailable { unavailable: String },
}

/// The default is what reading gives for a key that an older result lacks.
impl<T> Default for Measured<T> {
    fn default() -> Self {
        Self::unavailable("the perfx that wrote the result did not measure it")
    }
}

impl<T> Measured<T> {
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Value(value) => Some(value),
            Self::Unavailable { .. } => None,
        }
    }

    pub fn into_value(self) -> Option<T> {
        match self {
            Self::Value(value) => Some(value),
            Self::Unavailable { .. } => None,
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Measured<U> {
        match self {
            Self::Value(value) => Measured::Value(convert(value)),
            Self::Unavailable { unavailable } => Measured::Unavailable { unavailable },
        }
    }

    pub fn unavailable(reason: &str) -> Self {
        Self::Unavailable { unavailable: reason.to_owned() }
    }

    /// Takes the value if there is one, and is otherwise unavailable for this `reason`.
    pub fn or_because(value: Option<T>, reason: &str) -> Self {
        value.ok_or(reason).into()
    }
}

impl<T, Reason: AsRef<str>> From<Result<T, Reason>> for Measured<T> {
    fn from(outcome: Result<T, Reason>) -> Self {
        outcome.map_or_else(|reason| Self::unavailable(reason.as_ref()), Self::Value)
    }
}

/// A figure that could not be measured.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "the type only gives the schema a definition")]
struct Unavailable {
    /// The reason why there is no value.
    unavailable: String,
}

impl<T: JsonSchema> JsonSchema for Measured<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Measured_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"oneOf": [generator.subschema_for::<T>(), generator.subschema_for::<Unavailable>()]})
    }
}

/// This is written by hand, because serde's reader for an untagged enum buffers the value. An error would
/// then lose its key and its line.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Measured<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MeasuredVisitor(PhantomData))
    }
}

struct MeasuredVisitor<T>(PhantomData<T>);

fn read_value<'de, T: Deserialize<'de>, D: Deserializer<'de>>(value: D) -> Result<Measured<T>, D::Error> {
    T::deserialize(value).map(Measured::Value)
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for MeasuredVisitor<T> {
    type Value = Measured<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value, or an object whose `unavailable` says why there is none")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
        read_value(value.into_deserializer())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        read_value(value.into_deserializer())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        read_value(value.into_deserializer())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        read_value(value.into_deserializer())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self::Value, E> {
        read_value(value.into_deserializer())
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        read_value(().into_deserializer())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        read_value(SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let first_key: Option<String> = entries.next_key()?;
        if first_key.as_deref() == Some("unavailable") {
            let unavailable = entries.next_value()?;
            while entries.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
            return Ok(Measured::Unavailable { unavailable });
        }
        read_value(MapAccessDeserializer::new(Peeked { first_key, entries }))
    }
}

/// An object whose first key has been read already.
struct Peeked<A> {
    first_key: Option<String>,
    entries: A,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Peeked<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        match self.first_key.take() {
            Some(key) => seed.deserialize(key.into_deserializer()).map(Some),
            None => self.entries.next_key_seed(seed),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.entries.next_value_seed(seed)
    }
}
