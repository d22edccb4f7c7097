//! Reads [`Measured`] and [`Keyed`] as their text goes by, so that an error keeps its key and its line.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Error, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Visitor,
};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Distribution, Keyed, Measured};

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Measured<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MeasuredVisitor(PhantomData))
    }
}

struct MeasuredVisitor<T>(PhantomData<T>);

fn measured<'de, T: Deserialize<'de>, D: Deserializer<'de>>(value: D) -> Result<Measured<T>, D::Error> {
    T::deserialize(value).map(Measured::Value)
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for MeasuredVisitor<T> {
    type Value = Measured<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value, or an object whose `unavailable` says why there is none")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
        measured(value.into_deserializer())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        measured(value.into_deserializer())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        measured(value.into_deserializer())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        measured(value.into_deserializer())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self::Value, E> {
        measured(value.into_deserializer())
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        measured(().into_deserializer())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        measured(SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let first_key: Option<String> = entries.next_key()?;
        if first_key.as_deref() == Some("unavailable") {
            let unavailable = entries.next_value()?;
            while entries.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
            return Ok(Measured::Unavailable { unavailable });
        }
        measured(MapAccessDeserializer::new(Peeked { first_key, entries }))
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

/// A later perfx may add keys of other types, so those are left out. A damaged distribution is an error.
struct IfKnown<T>(Option<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for IfKnown<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let known = T::deserialize(&value).ok();
        let is_a_distribution =
            ["count", "median", "p99", "stddev"].iter().filter(|key| value.get(key).is_some()).count() > 2;
        if known.is_none() && is_a_distribution {
            serde_path_to_error::deserialize::<_, Distribution<f64>>(&value).map_err(D::Error::custom)?;
        }
        Ok(Self(known))
    }
}
