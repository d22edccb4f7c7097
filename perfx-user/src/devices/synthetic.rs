//! Synthetic `/sys` and `/proc` trees for tests. They follow the drivers' sources, not a capture.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use super::backend::{Backend, Gap, Moment, Reading, Sheet};
use crate::process::Pid;

pub const PID: u32 = 4242;

pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, folder: &str, files: &[(&str, &str)]) {
        for (name, text) in files {
            let path = self.root().join(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        std::os::unix::fs::symlink(target, path).unwrap();
    }

    /// Gives the device's folder.
    pub fn card(&self, class: &str, nodes: &[&str], address: &str, driver: &str) -> String {
        let folder = format!("sys/devices/{address}");
        self.link(&format!("{folder}/driver"), format!("../../bus/drivers/{driver}"));
        for node in nodes {
            self.link(&format!("sys/class/{class}/{node}/device"), self.root().join(&folder));
        }
        folder
    }

    pub fn descriptor(&self, number: u32, node: &str, fdinfo: &str) {
        self.link(&format!("proc/{PID}/fd/{number}"), node);
        self.write(&format!("proc/{PID}/fdinfo"), &[(&number.to_string(), fdinfo)]);
    }
}

/// For each device: a number, a reason, or null for a reading that is yet to come.
pub fn look(backend: &mut dyn Backend, devices: usize, second: u64) -> Vec<Value> {
    let mut sheets: Vec<Sheet> = (0..devices).map(|_| Sheet::default()).collect();
    backend
        .sample(Moment { now_ns: second * 1_000_000_000, pids: &[Pid::from_raw(PID)] }, &mut sheets)
        .unwrap();
    let entry = |reading: Reading| match reading.value {
        Ok(value) => (reading.key, Value::from(value)),
        Err(Gap::Failed(reason)) => (reading.key, reason.into()),
        Err(Gap::NotYet) => (reading.key, Value::Null),
    };
    sheets.into_iter().map(|sheet| sheet.readings.into_iter().map(entry).collect()).collect()
}
