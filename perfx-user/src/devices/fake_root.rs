//! Fake `/sys` and `/proc` trees for the sources' tests. They are written from the drivers' source
//! code, and not captured from hardware.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use super::reading::{DeviceSample, NoValue, Reading};
use super::source::{DeviceSource, SampleRequest};
use crate::process::Pid;

/// The measured process.
pub const PID: u32 = 4242;

/// A temporary folder that a source reads in place of `/`.
pub struct FakeRoot(TempDir);

impl FakeRoot {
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

    /// Adds a device of the DRM or the accel class, and returns its folder.
    pub fn card(&self, class: &str, nodes: &[&str], address: &str, driver: &str) -> String {
        let folder = format!("sys/devices/{address}");
        self.link(&format!("{folder}/driver"), format!("../../bus/drivers/{driver}"));
        for node in nodes {
            self.link(&format!("sys/class/{class}/{node}/device"), self.root().join(&folder));
        }
        folder
    }

    /// Makes the measured process hold a device `node` open.
    pub fn descriptor(&self, number: u32, node: &str, fdinfo: &str) {
        self.link(&format!("proc/{PID}/fd/{number}"), node);
        self.write(&format!("proc/{PID}/fdinfo"), &[(&number.to_string(), fdinfo)]);
    }
}

/// Samples a source at a given `second`, and returns a JSON object for each device. A reading in it is
/// a number, the reason for a failure, or null if it is pending.
pub fn sample_at(source: &mut dyn DeviceSource, devices: usize, second: u64) -> Vec<Value> {
    let mut samples: Vec<DeviceSample> = (0..devices).map(|_| DeviceSample::default()).collect();
    source
        .sample(SampleRequest { now_ns: second * 1_000_000_000, pids: &[Pid::from_raw(PID)] }, &mut samples)
        .unwrap();
    let entry = |reading: Reading| match reading.value {
        Ok(value) => (reading.key, Value::from(value)),
        Err(NoValue::Failed(reason)) => (reading.key, reason.into()),
        Err(NoValue::Pending) => (reading.key, Value::Null),
    };
    samples.into_iter().map(|sample| sample.readings.into_iter().map(entry).collect()).collect()
}
