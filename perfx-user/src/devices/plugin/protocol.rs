//! The lines that perfx and a plugin exchange, and their limits.

use std::collections::BTreeSet;

use perfx_results::model::device::{Scope, UNITS, unit_of};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::devices::backend::{Gap, Read};
use crate::process::Pid;

const VERSION: u64 = 1;
const MAX_DEVICES: usize = 64;
/// Metrics of a device, and its properties.
const MAX_ENTRIES: usize = 32;
const MAX_KEY: usize = 64;
const MAX_TEXT: usize = 200;

#[derive(Deserialize)]
pub struct Discovery {
    pub devices: Vec<Declared>,
    pub absent: Option<String>,
}

#[derive(Deserialize)]
pub struct Declared {
    pub id: String,
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub properties: Map<String, Value>,
    pub metrics: Vec<Metric>,
}

#[derive(Deserialize)]
pub struct Metric {
    pub key: String,
    pub scope: Scope,
    pub window_ns: Option<u64>,
}

impl Metric {
    pub fn applies(&self, pids: &[Pid]) -> bool {
        self.scope == Scope::Device || !pids.is_empty()
    }
}

#[derive(Deserialize)]
pub struct Sample {
    sequence: u64,
    readings: Map<String, Value>,
}

impl Sample {
    pub fn value(&self, device: &str, key: &str) -> Read {
        let found = self
            .readings
            .get(device)
            .and_then(|readings| readings.get(key))
            .ok_or("the plugin left it out")?;
        if found.is_null() {
            return Err(Gap::NotYet);
        }
        let reason = || {
            found["unavailable"].as_str().map_or_else(|| "the plugin gave no number".to_owned(), shortened)
        };
        found.as_f64().ok_or_else(|| reason().into())
    }
}

pub fn discover() -> Value {
    json!({"request": "discover", "protocol": VERSION})
}

pub fn sample(sequence: u64, pids: &[Pid]) -> Value {
    json!({"request": "sample", "sequence": sequence, "pids": pids})
}

pub fn read_discovery(line: &[u8]) -> Result<Discovery, String> {
    let answer = parse(line)?;
    match answer["protocol"].as_u64() {
        Some(VERSION) => {}
        Some(other) => {
            return Err(format!("it speaks version {other} of the protocol, and perfx speaks {VERSION}"));
        }
        None => return Err(breach("its first answer has no `protocol`")),
    }
    let discovery = Discovery::deserialize(answer).map_err(breach)?;
    if discovery.devices.len() > MAX_DEVICES {
        return Err(breach(format!("it lists more than {MAX_DEVICES} devices")));
    }
    if !are_distinct(discovery.devices.iter().map(|device| &device.id)) {
        return Err(breach("two devices have the same id"));
    }
    discovery.devices.iter().try_for_each(check).map_err(breach)?;
    Ok(Discovery { absent: discovery.absent.as_deref().map(shortened), ..discovery })
}

fn check(Declared { id, kind, name, properties, metrics }: &Declared) -> Result<(), String> {
    let is_key = |key: &str| {
        (1..=MAX_KEY).contains(&key.len())
            && key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    let keys = || metrics.iter().map(|metric| &metric.key);
    let mut texts = [&**id, name].into_iter().chain(properties.values().filter_map(Value::as_str));
    if metrics.len().max(properties.len()) > MAX_ENTRIES {
        Err(format!("a device has more than {MAX_ENTRIES} metrics or properties"))
    } else if texts.any(|text| text.len() > MAX_TEXT) {
        Err(format!("a text is longer than {MAX_TEXT} bytes"))
    } else if properties.values().any(|value| value.is_array() || value.is_object()) {
        Err("a property is a list or an object".to_owned())
    } else if let Some(key) = keys().chain(properties.keys()).chain([kind]).find(|key| !is_key(key)) {
        Err(format!("a key or kind is not up to {MAX_KEY} of a-z, 0-9 and _: {key}"))
    } else if let Some(key) = keys().find(|key| unit_of(key).is_none()) {
        Err(format!("{key} does not end in one of {}", UNITS.join(", ")))
    } else if are_distinct(keys()) {
        Ok(())
    } else {
        Err("two metrics have the same key".to_owned())
    }
}

/// The sequence number shows a line that nobody asked for, which would pass for a later reading.
pub fn read_sample(line: &[u8], sequence: u64) -> Result<Sample, String> {
    let sample = Sample::deserialize(parse(line)?).map_err(breach)?;
    if sample.sequence == sequence {
        Ok(sample)
    } else {
        Err(breach(format!("it answered request {sequence} with sequence {}", sample.sequence)))
    }
}

fn parse(line: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(line)
        .map_err(|_| breach(format!("it wrote a line that is not JSON: {}", String::from_utf8_lossy(line))))
}

fn are_distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> bool {
    let mut seen = BTreeSet::new();
    names.all(|name| seen.insert(name))
}

fn shortened(text: &str) -> String {
    text.trim().chars().take(MAX_TEXT).collect()
}

fn breach(how: impl std::fmt::Display) -> String {
    format!("it broke the protocol: {}", shortened(&how.to_string()))
}
