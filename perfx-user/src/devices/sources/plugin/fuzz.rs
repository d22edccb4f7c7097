//! Fuzzes a plugin's replies, from a real child process all the way to the gauges of a result.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use perfx_results::model::Measured;
use perfx_results::model::device::Gauge;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Plugin;
use crate::devices::history::History;
use crate::devices::reading::DeviceSample;
use crate::devices::source::{DeviceSource, SampleRequest};
use crate::fuzz;
use crate::process::Pid;

const SAMPLES: u64 = 4;

fn replies() -> Vec<Value> {
    let metrics = ["busy_percent", "energy_joules", "die_celsius", "used_bytes"]
        .map(|key| json!({"key": key, "scope": "device", "window_ns": 1_000_000}));
    let device =
        json!({"id": "a", "kind": "npu", "name": "A", "properties": {"cores": 2}, "metrics": metrics});
    let sample = |number: u64| {
        let readings = json!({"busy_percent": 5.5, "energy_joules": number as f64, "die_celsius": null, "used_bytes": {"unavailable": "off"}});
        json!({"sequence": number, "readings": {"a": readings}})
    };
    std::iter::once(json!({"protocol": 1, "devices": [device]})).chain((1..=SAMPLES).map(sample)).collect()
}

/// Polls a plugin as a measurement would. Returns whether it got through all the samples.
fn poll_to_the_end(mut plugin: Plugin) -> bool {
    let Ok(devices) = plugin.discover() else { return false };
    let mut histories: Vec<History> = Vec::new();
    for now_ns in 1..=SAMPLES {
        let mut samples: Vec<DeviceSample> = devices.iter().map(|_| DeviceSample::default()).collect();
        if plugin.sample(SampleRequest { now_ns, pids: &[Pid::own()] }, &mut samples).is_err() {
            return false;
        }
        for (index, reading) in samples.into_iter().flat_map(|sample| sample.readings).enumerate() {
            if index == histories.len() {
                histories.push(History::new(&reading));
            }
            histories[index].add(reading, &(now_ns..now_ns));
        }
    }
    // JSON cannot hold an infinity, so a gauge with one would not survive this round trip.
    for history in histories {
        Measured::<Gauge>::deserialize(json!(history.gauge(Some(&(0..SAMPLES)), ""))).unwrap();
    }
    true
}

#[test]
fn fuzz_plugin_replies() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("plugin");
    let replies = replies();
    fs::write(&program, "#!/bin/sh\nexec cat \"$0.replies\"\n").unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o700)).unwrap();
    fuzz::run(200, |random| {
        let line = |reply| if random.bool() { fuzz::json(random, reply) } else { reply.to_string().into() };
        let lines: Vec<Vec<u8>> = replies.iter().map(line).chain([Vec::new()]).collect();
        fs::write(program.with_extension("replies"), lines.join(&b'\n')).unwrap();
        poll_to_the_end(Plugin::new(&program, Some(Command::new(&program))))
    });
}
