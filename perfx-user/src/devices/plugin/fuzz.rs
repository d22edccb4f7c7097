//! Spoilt replies, from a real process and on into the figures of a result.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use perfx_results::model::Measured;
use perfx_results::model::device::Gauge;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Plugin;
use crate::devices::backend::{Backend, Moment, Sheet};
use crate::devices::history::History;
use crate::fuzz;
use crate::process::Pid;

const LOOKS: u64 = 4;

fn replies() -> Vec<Value> {
    let metrics = ["busy_percent", "energy_joules", "die_celsius", "used_bytes"]
        .map(|key| json!({"key": key, "scope": "device", "window_ns": 1_000_000}));
    let device =
        json!({"id": "a", "kind": "npu", "name": "A", "properties": {"cores": 2}, "metrics": metrics});
    let sample = |look: u64| {
        let readings = json!({"busy_percent": 5.5, "energy_joules": look as f64, "die_celsius": null, "used_bytes": {"unavailable": "off"}});
        json!({"sequence": look, "readings": {"a": readings}})
    };
    std::iter::once(json!({"protocol": 1, "devices": [device]})).chain((1..=LOOKS).map(sample)).collect()
}

/// Whether the plugin lasted.
fn listen(mut plugin: Plugin) -> bool {
    let Ok(devices) = plugin.discover() else { return false };
    let mut histories: Vec<History> = Vec::new();
    for now_ns in 1..=LOOKS {
        let mut sheets: Vec<Sheet> = devices.iter().map(|_| Sheet::default()).collect();
        if plugin.sample(Moment { now_ns, pids: &[Pid::own()] }, &mut sheets).is_err() {
            return false;
        }
        for (index, reading) in sheets.into_iter().flat_map(|sheet| sheet.readings).enumerate() {
            if index == histories.len() {
                histories.push(History::new(&reading));
            }
            histories[index].add(reading, &(now_ns..now_ns));
        }
    }
    // JSON has no infinity, so one would spoil the result.
    for history in histories {
        Measured::<Gauge>::deserialize(json!(history.gauge(Some(&(0..LOOKS)), ""))).unwrap();
    }
    true
}

#[test]
fn fuzz_plugin_replies() {
    let folder = tempfile::tempdir().unwrap();
    let (program, replies) = (folder.path().join("plugin"), replies());
    fs::write(&program, "#!/bin/sh\nexec cat \"$0.replies\"\n").unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o700)).unwrap();
    fuzz::run(200, |random| {
        let line = |reply| if random.bool() { fuzz::json(random, reply) } else { reply.to_string().into() };
        let lines: Vec<Vec<u8>> = replies.iter().map(line).chain([Vec::new()]).collect();
        fs::write(program.with_extension("replies"), lines.join(&b'\n')).unwrap();
        listen(Plugin::new(&program, Some(Command::new(&program))))
    });
}
