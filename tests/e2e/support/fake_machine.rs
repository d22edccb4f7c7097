//! A fake machine: perfx runs in a mount namespace, where a folder replaces parts of `/sys`.
//!
//! The fake files were written from the drivers' source code. None was captured from real hardware.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::tracer::{Finished, Tracer};
use rustix::fs::inotify;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::processes::wait_until;

pub struct FakeMachine {
    folder: TempDir,
    /// perfx is told to look for a TPU runtime here. The listener never answers.
    pub listener: TcpListener,
    /// More shell commands to run in the namespace, each followed by `&&`.
    pub mounts: String,
}

impl FakeMachine {
    /// Makes a machine with no accelerator, whatever the real one has.
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let machine = Self { folder: TempDir::new().unwrap(), listener, mounts: String::new() };
        machine.write("", &[("class/.keep", ""), ("pci/devices/.keep", ""), ("libnvidia-ml.so.1", "")]);
        machine
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// Writes each file atomically, so that perfx never reads half of it.
    pub fn write(&self, folder: &str, files: &[(&str, &str)]) {
        for (name, text) in files {
            let path = self.path(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(self.path("new"), format!("{text}\n")).unwrap();
            fs::rename(self.path("new"), path).unwrap();
        }
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    /// Creates named pipes, which block whoever opens them.
    pub fn block(&self, folder: &str, files: &[&str]) {
        for file in files {
            let path = self.path(folder).join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o644.into()).unwrap();
        }
    }

    /// Adds a device and its nodes. The device's folder is named after its address.
    pub fn card(&self, class: &str, nodes: &[&str], address: &str, driver: &str) {
        self.link(&format!("{address}/driver"), format!("../drivers/{driver}"));
        for node in nodes {
            self.link(&format!("class/{class}/{node}/device"), self.path(address));
        }
    }

    pub fn perfx(&self, arguments: &str) -> Command {
        let script = format!(
            "mount --bind class /sys/class && mount --bind pci /sys/bus/pci && {} exec \"$@\"",
            self.mounts
        );
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "sh", "-c", &script, "sh"])
            .arg(paths::perfx())
            .args(arguments.split_whitespace());
        command.current_dir(&self.folder).env_remove("SUDO_UID").env_remove("SUDO_GID");
        command.envs(["LD_LIBRARY_PATH", "FAKE_NVML", "PERFX_STORE"].map(|name| (name, self.folder.path())));
        command.env("TPU_RUNTIME_METRICS_PORTS", self.listener.local_addr().unwrap().port().to_string());
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        Tracer::spawn(&mut self.perfx(arguments)).wait()
    }

    pub fn inventory(&self) -> Value {
        self.run("devices --format json").json()
    }

    /// Starts a trace of a workload that has imported `service`.
    pub fn trace(&self, pid: u32, arguments: &str) -> Tracer {
        Tracer::armed(
            &mut self.perfx(&format!("trace --pid {pid} --func service.first --format json {arguments}")),
        )
    }

    /// Returns once perfx has read `file` another `reads` times.
    pub fn await_reads(&self, file: &str, mut reads: usize) {
        let watcher = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
        // inotify merges identical events that follow each other. Asking for closes as well as opens keeps
        // the opens apart, so that they can be counted.
        let flags = inotify::WatchFlags::OPEN | inotify::WatchFlags::CLOSE_NOWRITE;
        inotify::add_watch(&watcher, self.path(file), flags).unwrap();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(&watcher, &mut buffer);
        wait_until(|| {
            reads -= usize::from(
                events.next().is_ok_and(|event| event.events().contains(inotify::ReadFlags::OPEN)),
            );
            reads == 0
        });
    }
}

pub fn device<'a>(result: &'a Value, id: &str) -> &'a Value {
    let mut devices = result["devices"].as_array().unwrap().iter();
    devices.find(|device| device["id"] == id).unwrap_or_else(|| panic!("no {id} in {}", result["devices"]))
}

/// Collects the value under `key` from each entry of a list.
pub fn values_of(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

/// Checks a device's metrics. A number in `expected` must equal every reading. A string must be part of the
/// reason why the metric is unavailable.
#[track_caller]
pub fn assert_metrics(device: &Value, expected: &Value) {
    for (key, expected) in expected.as_object().unwrap() {
        let metric = &device["metrics"][key];
        let fits = match expected.as_str() {
            Some(reason) => metric["unavailable"].as_str().is_some_and(|found| found.contains(reason)),
            None => ["min", "mean", "max", "last"]
                .iter()
                .all(|figure| metric[figure].as_f64() == expected.as_f64()),
        };
        assert!(fits, "{key} of {} is not {expected}: {metric} in {device}", device["id"]);
    }
}

#[track_caller]
pub fn assert_says(found: &Value, text: &str) {
    assert!(found.to_string().contains(text), "no {text:?} in {found}");
}
