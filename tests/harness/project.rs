//! A temporary folder that stands for a user's project. perfx runs in it with a store of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::python::{self, Python};
use crate::tracer::{Finished, Tracer, perfx};
use crate::workload;

pub struct Project {
    pub folder: TempDir,
    pub python: Python,
}

impl Project {
    /// Makes a project that holds copies of these workloads.
    pub fn with(files: &[&str]) -> Self {
        Self::for_python(Python::conda(python::TOOLS_MINOR), files)
    }

    pub fn for_python(python: Python, files: &[&str]) -> Self {
        let project = Self { folder: TempDir::new().unwrap(), python };
        for file in files {
            fs::copy(workload::folder().join(file), project.path(file)).unwrap();
        }
        project
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
    }

    /// Returns a file's contents, or an empty string if there is no such file.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }

    /// Sets a command up to run in the project's folder, with the project's store, the Python tools on
    /// `PYTHONPATH`, and the project's Python as the active virtual environment.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .current_dir(&self.folder)
            .env("PERFX_STORE", self.path("store"))
            .env("PYTHONPATH", python::tools_folder());
        command.env("VIRTUAL_ENV", self.python.executable.ancestors().nth(2).unwrap())
    }

    /// Makes a perfx command. `arguments` are split at spaces, except for spaces between two `|`.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = perfx("");
        for (index, part) in arguments.split('|').enumerate() {
            if index % 2 == 0 {
                command.args(part.split_whitespace())
            } else {
                command.arg(part)
            };
        }
        self.enter(&mut command);
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        Tracer::spawn(&mut self.command(arguments)).wait()
    }

    /// Runs a Python script in the project, and parses what it prints as JSON.
    pub fn ask(&self, script: &str) -> Value {
        let finished =
            Tracer::spawn(self.enter(&mut Command::new(&self.python.executable)).args(["-B", "-c", script]))
                .wait();
        finished.json()
    }
}
