//! A workload that perfx has launched. The test talks to it through perfx's own stdin and stdout.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::python::Python;
use crate::tracer::{Finished, perfx};
use crate::workload::{self, Workload};

pub struct Launched {
    pub workload: Workload,
    folder: TempDir,
}

impl Launched {
    /// Launches workloads/driver.py under `perfx trace`, with `modules` imported.
    pub fn start(python: &Python, arguments: &str, modules: &str) -> Self {
        Self::spawn(python, arguments, |command| {
            command
                .arg(&python.executable)
                .arg(workload::folder().join("driver.py"))
                .args(modules.split_whitespace());
        })
    }

    /// Launches any command under `perfx trace`. `add_command` appends the command to perfx's arguments. The
    /// command must print its pid when it is ready.
    pub fn spawn(python: &Python, arguments: &str, add_command: impl FnOnce(&mut Command)) -> Self {
        let folder = TempDir::new().unwrap();
        // A test may pose as a user under sudo, who must be able to write the result.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        let mut command =
            perfx(&format!("trace {arguments} --output {}/result.json --", folder.path().display()));
        python.environment(&mut command);
        add_command(command.stderr(File::create(folder.path().join("stderr")).unwrap()));
        Self { workload: Workload::spawn(&mut command), folder }
    }

    pub fn ask(&mut self, expression: &str) -> Value {
        self.workload.ask(expression)
    }

    pub fn has_reported(&self) -> bool {
        self.folder.path().join("result.json").exists()
    }

    /// Closes the command's input, and waits for perfx. The returned `stdout` holds the contents of the
    /// result file.
    pub fn finish(mut self) -> Finished {
        let code = self.workload.finish();
        let read = |name| fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
        Finished { code, stdout: read("result.json"), stderr: read("stderr") }
    }
}
