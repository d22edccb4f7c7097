//! Devices that are read by a plugin, which is another program. docs/reference/plugins.md describes the
//! protocol.

#[cfg(test)]
mod fuzz;
mod process;
mod protocol;
mod trust;

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use self::process::{ChildHandle, PluginProcess};
use self::protocol::{DeclaredDevice, DeclaredMetric};
use crate::devices::counter::DeltaCounter;
use crate::devices::kernel::sysfs;
use crate::devices::reading::DeviceSample;
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};

const SYSTEM_FOLDERS: [&str; 2] = ["/etc/perfx/plugins", "/usr/lib/perfx/plugins"];
const MAX_PLUGINS_PER_FOLDER: usize = 16;
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(4);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns a source for each plugin that the user has `named`, and for each that is installed.
pub fn find(named: &[PathBuf]) -> Vec<Box<dyn DeviceSource>> {
    let is_under_sudo = crate::sys::users::sudo_ids().is_some_and(|(user, _)| user != 0);
    // The commands are made here and not on each plugin's thread, because making one reads the user
    // database, which only one thread may do.
    let named =
        named.iter().map(|path| Plugin::new(path, is_under_sudo.then(|| crate::launch::as_the_user(path))));
    let installed = installed_programs().into_iter().map(|path| Plugin::new(&path, None));

    let mut seen = BTreeSet::new();
    let mut sources: Vec<Box<dyn DeviceSource>> = Vec::new();
    for plugin in named.chain(installed) {
        if seen.insert(plugin.path.clone()) {
            tracing::debug!(path = %plugin.path.display(), "found a device plugin");
            sources.push(Box::new(plugin));
        }
    }
    sources
}

/// Lists the programs in the plugin folders. A privileged perfx does not search the user's own folder.
fn installed_programs() -> Vec<PathBuf> {
    let mut folders = SYSTEM_FOLDERS.map(PathBuf::from).to_vec();
    if !trust::is_privileged()
        && let Some(config) = user_config_folder()
    {
        folders.push(config.join("perfx/plugins"));
    }
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let mut programs = Vec::new();
    for folder in folders {
        programs.extend(sysfs::entries(folder).into_iter().filter(is_program).take(MAX_PLUGINS_PER_FOLDER));
    }
    programs
}

fn user_config_folder() -> Option<PathBuf> {
    if let Some(folder) = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from)
        && folder.is_absolute()
    {
        return Some(folder);
    }
    let folder = std::env::home_dir()?.join(".config");
    folder.is_absolute().then_some(folder)
}

struct PluginDevice {
    id: String,
    /// Each metric has a counter. Only the metrics in joules use it, since a plugin reports those as running
    /// totals.
    metrics: Vec<(DeclaredMetric, DeltaCounter)>,
}

struct Plugin {
    path: PathBuf,
    /// The command that runs the plugin as the user who invoked sudo, if that user named it.
    as_the_user: Option<Command>,
    child: ChildHandle,
    process: Option<PluginProcess>,
    devices: Vec<PluginDevice>,
    /// The number of the latest request for a sample.
    sequence: u64,
}

impl Plugin {
    fn new(path: &Path, as_the_user: Option<Command>) -> Self {
        Self {
            path: path.to_owned(),
            as_the_user,
            child: ChildHandle::default(),
            process: None,
            devices: Vec::new(),
            sequence: 0,
        }
    }

    fn command(&mut self) -> Result<Command, String> {
        if !trust::is_privileged() {
            return Ok(Command::new(&self.path));
        }
        // A user who may run perfx through sudo is not necessarily allowed to run other programs as root. So
        // a plugin that this user has named runs as that user.
        if let Some(command) = self.as_the_user.take() {
            return Ok(command);
        }
        trust::command(&self.path).map_err(|reason| {
            format!(
                "it was not run, because perfx is privileged and {reason}; install it in {}, as root",
                SYSTEM_FOLDERS[0]
            )
        })
    }
}

impl DeviceSource for Plugin {
    fn info(&self) -> SourceInfo {
        SourceInfo {
            kind: "plugin",
            backend: "plugin",
            description: format!("the plugin {}", self.path.display()).into(),
        }
    }

    fn period(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn canceller(&self) -> Option<Box<dyn Fn() + Send>> {
        let child = self.child.clone();
        Some(Box::new(move || child.kill()))
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        let started = self.command().and_then(|command| PluginProcess::start(command, self.child.clone()));
        let process = self.process.insert(started.map_err(SourceError::Broken)?);
        let reply = process.request(&protocol::discover_request(), DISCOVER_TIMEOUT);
        let discovery =
            reply.and_then(|line| protocol::parse_discovery(&line)).map_err(SourceError::Broken)?;
        let mut found = Vec::new();
        for DeclaredDevice { id, kind, name, properties, metrics } in discovery.devices {
            let mut info = DeviceInfo { kind: Some(kind), ..DeviceInfo::new(&id, name) };
            // The property `plugin` is reserved for the plugin's path, so a declared value is dropped.
            for (key, value) in properties.into_iter().filter(|(key, _)| key != "plugin") {
                info = info.with(key, Some(value));
            }
            found.push(info.with("plugin", Some(self.path.to_string_lossy())));
            let metrics = metrics.into_iter().map(|metric| (metric, DeltaCounter::default())).collect();
            self.devices.push(PluginDevice { id, metrics });
        }
        let reason = discovery.absent.unwrap_or_else(|| "it found no device".to_owned());
        SourceError::absent_if_empty(found, &format!("{}: {reason}", self.path.display()))
    }

    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        self.sequence += 1;
        let process = self.process.as_mut().ok_or("it is not running")?;
        let line = process.request(&protocol::sample_request(self.sequence, request.pids), SAMPLE_TIMEOUT)?;
        let reply = protocol::parse_sample(&line, self.sequence)?;
        for (PluginDevice { id, metrics }, sample) in self.devices.iter_mut().zip(samples) {
            for (metric, counter) in metrics.iter_mut().filter(|(metric, _)| metric.applies(request.pids)) {
                let value = reply.value(id, &metric.key);
                if metric.key.ends_with("_joules") {
                    let delta = counter.advance(request.now_ns, value);
                    sample.put_delta(&metric.key, &delta, |delta| delta.amount).scope = metric.scope;
                } else {
                    let reading = sample.put(&metric.key, value);
                    reading.scope = metric.scope;
                    reading.window_ns = metric.window_ns;
                }
            }
        }
        Ok(())
    }
}
