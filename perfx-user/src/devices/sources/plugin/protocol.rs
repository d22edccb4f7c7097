//! The lines of JSON that perfx and a plugin exchange, and their limits.

use std::collections::BTreeSet;

use perfx_results::model::device::{Scope, UNITS, unit_of};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::devices::reading::{NoValue, ReadResult};
use crate::process::Pid;

const VERSION: u64 = 1;
const MAX_DEVICES: usize = 64;
/// The most metrics that one device may have, and also the most properties.
const MAX_ENTRIES: usize = 32;
const MAX_KEY_BYTES: usize = 64;
const MAX_TEXT_LENGTH: usize = 200;

#[derive(Deserialize)]
pub struct DiscoveryReply {
    pub devices: Vec<DeclaredDevice>,
    /// The plugin's reason for having no devices.
    pub absent: Option<String>,
}

#[derive(Deserialize)]
pub struct DeclaredDevice {
    pub id: String,
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub properties: Map<String, Value>,
    pub metrics: Vec<DeclaredMetric>,
}

#[derive(Deserialize)]
pub struct DeclaredMetric {
    pub key: String,
    pub scope: Scope,
    pub window_ns: Option<u64>,
}

impl DeclaredMetric {
    /// Returns whether the metric is wanted. A metric with the scope `process` is wanted only while some
    /// process is being measured.
    pub fn applies(&self, pids: &[Pid]) -> bool {
        self.scope == Scope::Device || !pids.is_empty()
    }
}

#[derive(Deserialize)]
pub struct SampleReply {
    sequence: u64,
    readings: Map<String, Value>,
}

impl SampleReply {
    pub fn value(&self, device: &str, key: &str) -> ReadResult {
        let reading = self.readings.get(device).and_then(|readings| readings.get(key));
        let reading = reading.ok_or("the plugin left it out")?;
        if reading.is_null() {
            Err(NoValue::Pending)
        } else if let Some(number) = reading.as_f64() {
            Ok(number)
        } else if let Some(reason) = reading["unavailable"].as_str() {
            Err(shortened(reason).into())
        } else {
            Err("the plugin gave no number".into())
        }
    }
}

pub fn discover_request() -> Value {
    json!({"request": "discover", "protocol": VERSION})
}

pub fn sample_request(sequence: u64, pids: &[Pid]) -> Value {
    json!({"request": "sample", "sequence": sequence, "pids": pids})
}

pub fn parse_discovery(line: &[u8]) -> Result<DiscoveryReply, String> {
    let answer = parse(line)?;
    match answer["protocol"].as_u64() {
        Some(VERSION) => {}
        Some(other) => {
            return Err(format!("it speaks version {other} of the protocol, and perfx speaks {VERSION}"));
        }
        None => return Err(protocol_error("its first answer has no `protocol`")),
    }
    let discovery = DiscoveryReply::deserialize(answer).map_err(protocol_error)?;
    if discovery.devices.len() > MAX_DEVICES {
        return Err(protocol_error(format!("it lists more than {MAX_DEVICES} devices")));
    }
    if !are_distinct(discovery.devices.iter().map(|device| &device.id)) {
        return Err(protocol_error("two devices have the same id"));
    }
    discovery.devices.iter().try_for_each(validate).map_err(protocol_error)?;
    Ok(DiscoveryReply { absent: discovery.absent.as_deref().map(shortened), ..discovery })
}

fn validate(DeclaredDevice { id, kind, name, properties, metrics }: &DeclaredDevice) -> Result<(), String> {
    let is_key = |key: &str| {
        (1..=MAX_KEY_BYTES).contains(&key.len())
            && key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    let keys = || metrics.iter().map(|metric| &metric.key);
    let mut texts = [&**id, name].into_iter().chain(properties.values().filter_map(Value::as_str));
    if metrics.len().max(properties.len()) > MAX_ENTRIES {
        Err(format!("a device has more than {MAX_ENTRIES} metrics or properties"))
    } else if texts.any(|text| text.len() > MAX_TEXT_LENGTH) {
        Err(format!("a text is longer than {MAX_TEXT_LENGTH} bytes"))
    } else if properties.values().any(|value| value.is_array() || value.is_object()) {
        Err("a property is a list or an object".to_owned())
    } else if let Some(key) = keys().chain(properties.keys()).chain([kind]).find(|key| !is_key(key)) {
        Err(format!("a key or kind is not up to {MAX_KEY_BYTES} of a-z, 0-9 and _: {key}"))
    } else if let Some(key) = keys().find(|key| unit_of(key).is_none()) {
        Err(format!("{key} does not end in one of {}", UNITS.join(", ")))
    } else if are_distinct(keys()) {
        Ok(())
    } else {
        Err("two metrics have the same key".to_owned())
    }
}

/// Parses the reply to the request with the number `sequence`. The reply must repeat that number. Otherwise
/// an extra line from the plugin would be mistaken for the answer to the next request.
pub fn parse_sample(line: &[u8], sequence: u64) -> Result<SampleReply, String> {
    let sample = SampleReply::deserialize(parse(line)?).map_err(protocol_error)?;
    if sample.sequence == sequence {
        Ok(sample)
    } else {
        Err(protocol_error(format!("it answered request {sequence} with sequence {}", sample.sequence)))
    }
}

fn parse(line: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(line).map_err(|_| {
        protocol_error(format!("it wrote a line that is not JSON: {}", String::from_utf8_lossy(line)))
    })
}

fn are_distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> bool {
    let mut seen = BTreeSet::new();
    names.all(|name| seen.insert(name))
}

fn shortened(text: &str) -> String {
    text.trim().chars().take(MAX_TEXT_LENGTH).collect()
}

fn protocol_error(how: impl std::fmt::Display) -> String {
    format!("it broke the protocol: {}", shortened(&how.to_string()))
}
