//! Devices that another program reads. docs/reference/plugins.md has the protocol.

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

use self::process::{Leash, Running};
use self::protocol::{Declared, Metric};
use super::backend::{Backend, Identity, Label, Moment, Sheet, Trouble};
use super::counter::Counter;
use super::sysfs;

const SYSTEM_FOLDERS: [&str; 2] = ["/etc/perfx/plugins", "/usr/lib/perfx/plugins"];
const MAX_PER_FOLDER: usize = 16;
const TO_START: Duration = Duration::from_secs(4);
const TO_SAMPLE: Duration = Duration::from_secs(2);

/// The plugins that the user has `named`, and those that are installed.
pub fn find(named: &[PathBuf]) -> Vec<Box<dyn Backend>> {
    let mut folders = SYSTEM_FOLDERS.map(PathBuf::from).to_vec();
    if !trust::is_privileged() {
        let chosen =
            std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let config = chosen
            .or_else(|| Some(std::env::home_dir()?.join(".config")).filter(|folder| folder.is_absolute()));
        folders.extend(config.map(|config| config.join("perfx/plugins")));
    }
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let installed = folders
        .iter()
        .flat_map(|folder| sysfs::entries(folder).into_iter().filter(is_program).take(MAX_PER_FOLDER));

    let is_under_sudo = crate::output::sudo_user().is_some_and(|(user, _)| user != 0);
    // The user database is read here, since only one thread may do that.
    let named =
        named.iter().map(|path| Plugin::new(path, is_under_sudo.then(|| crate::launch::as_the_user(path))));
    let mut seen = BTreeSet::new();
    let plugins = named.chain(installed.map(|path| Plugin::new(&path, None)));
    plugins.filter(|plugin| seen.insert(plugin.path.clone())).map(|plugin| Box::new(plugin) as _).collect()
}

struct Plugin {
    path: PathBuf,
    /// How to run it as the user who invoked sudo, if they named it.
    as_the_user: Option<Command>,
    leash: Leash,
    running: Option<Running>,
    devices: Vec<(String, Vec<(Metric, Counter)>)>,
    requests: u64,
}

impl Plugin {
    fn new(path: &Path, as_the_user: Option<Command>) -> Self {
        Self {
            path: path.to_owned(),
            as_the_user,
            leash: Leash::default(),
            running: None,
            devices: Vec::new(),
            requests: 0,
        }
    }

    fn command(&mut self) -> Result<Command, String> {
        if !trust::is_privileged() {
            return Ok(Command::new(&self.path));
        }
        // Whoever may run perfx through sudo need not be allowed to run any of root's programs.
        if let Some(command) = self.as_the_user.take() {
            return Ok(command);
        }
        trust::command(&self.path).map_err(|flaw| {
            format!(
                "it was not run, because perfx is privileged and {flaw}; install it in {}, as root",
                SYSTEM_FOLDERS[0]
            )
        })
    }
}

impl Backend for Plugin {
    fn label(&self) -> Label {
        Label {
            kind: "plugin",
            backend: "plugin",
            source: format!("the plugin {}", self.path.display()).into(),
        }
    }

    fn period(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn kill_switch(&self) -> Option<Box<dyn Fn() + Send>> {
        let leash = self.leash.clone();
        Some(Box::new(move || leash.kill()))
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        let started = self.command().and_then(|command| Running::start(command, self.leash.clone()));
        let running = self.running.insert(started.map_err(Trouble::Broken)?);
        let answer = running.ask(&protocol::discover(), TO_START);
        let discovery = answer.and_then(|line| protocol::read_discovery(&line)).map_err(Trouble::Broken)?;
        let mut found = Vec::new();
        for Declared { id, kind, name, properties, metrics } in discovery.devices {
            let identity = Identity { kind: Some(kind), ..Identity::new(&id, name) };
            let own = properties.into_iter().filter(|(key, _)| key != "plugin");
            let identity = own.fold(identity, |identity, (key, value)| identity.with(key, Some(value)));
            found.push(identity.with("plugin", Some(self.path.to_string_lossy())));
            self.devices.push((id, metrics.into_iter().map(|metric| (metric, Counter::default())).collect()));
        }
        let reason = discovery.absent.unwrap_or_else(|| "it found no device".to_owned());
        Trouble::unless_any(found, &format!("{}: {reason}", self.path.display()))
    }

    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        self.requests += 1;
        let running = self.running.as_mut().ok_or("it is not running")?;
        let line = running.ask(&protocol::sample(self.requests, moment.pids), TO_SAMPLE)?;
        let answer = protocol::read_sample(&line, self.requests)?;
        for ((id, metrics), sheet) in self.devices.iter_mut().zip(sheets) {
            for (metric, counter) in metrics.iter_mut().filter(|(metric, _)| metric.applies(moment.pids)) {
                let value = answer.value(id, &metric.key);
                if metric.key.ends_with("_joules") {
                    sheet
                        .put_step(&metric.key, &counter.advance(moment.now_ns, value), |step| step.amount)
                        .scope = metric.scope;
                } else {
                    let reading = sheet.put(&metric.key, value);
                    (reading.scope, reading.window_ns) = (metric.scope, metric.window_ns);
                }
            }
        }
        Ok(())
    }
}
