//! A project under git, for the tests of `--against` and `--build`.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::python::TOOLS_MINOR;
use perfx_tests::tracer::{Finished, Tracer};
use tempfile::TempDir;

const QUICK: &str =
    "--iterations 2 --processes 2 --warmup 0 --timing-only --threshold 1000000 --no-save --format json";

pub struct Repository {
    project: Project,
    /// A folder outside the repository. It holds the temporary files, the kept builds and the log.
    outside: TempDir,
}

impl Deref for Repository {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// Returns Python that adds the value of `expression` to the log that [`Repository::logged`] reads.
pub fn log(expression: &str) -> String {
    format!(
        "__import__('builtins').print(__import__('os').getcwd(), {expression}, file=open(__import__('os').environ['LOG'], 'a'))"
    )
}

impl Repository {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let repository = Self { project: Project::with(&[]), outside: TempDir::new().unwrap() };
        std::fs::create_dir(repository.outside("tmp")).unwrap();
        repository.write(".gitignore", "__pycache__\n.venv\nstore\n");
        repository.shell("git init -q -b main");
        repository.commit(files);
        repository
    }

    pub fn write_all(&self, files: &[(&str, &str)]) {
        for (file, contents) in files {
            self.write(file, contents);
        }
    }

    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        self.write_all(files);
        self.shell("git add -A && git commit -q --allow-empty -m change && git rev-parse HEAD")
    }

    pub fn outside(&self, file: &str) -> PathBuf {
        self.outside.path().join(file)
    }

    /// Makes a virtual environment without pip in `.venv`, which later commands use. Returns its folder for
    /// packages.
    pub fn add_virtual_env(&self) -> String {
        self.shell("python -m venv --without-pip .venv");
        format!(".venv/lib/python3.{TOOLS_MINOR}/site-packages")
    }

    pub fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.enter(command);
        let mut folders = vec![paths::perfx().parent().unwrap().to_owned()];
        if self.path(".venv").exists() {
            command.env("VIRTUAL_ENV", self.path(".venv"));
            folders.push(self.path(".venv/bin"));
        }
        folders.push(self.python.executable.parent().unwrap().to_owned());
        folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        command.env("PATH", std::env::join_paths(folders).unwrap());
        command.env("LOG", self.outside("log")).env("OUTSIDE", self.outside.path());
        command.env("TMPDIR", self.outside("tmp")).env("XDG_CACHE_HOME", self.outside("cache"));
        command.env("GIT_CONFIG_GLOBAL", self.outside("gitconfig")).env_remove("SUDO_UID");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.org");
        }
        command
    }

    pub fn spawn(&self, script: &str) -> Tracer {
        Tracer::spawn(self.prepare(Command::new("sh").args(["-ec", script])))
    }

    /// Runs a shell script that must succeed, and returns what it has printed.
    pub fn shell(&self, script: &str) -> String {
        let finished = self.spawn(script).wait();
        assert_eq!(finished.code, Some(0), "{script}: {finished:?}");
        finished.stdout.trim_end().to_owned()
    }

    /// Runs a script that ends in a `perfx benchmark` command, with options that make it short, and that
    /// keep any time from being a regression.
    pub fn quickly(&self, script: &str) -> Finished {
        let _ = std::fs::remove_file(self.outside("log"));
        self.spawn(&format!("{script} {QUICK} --memory-threshold 1000000")).wait()
    }

    /// Returns the values that the revision's side has logged, and then those of the working tree's side.
    pub fn logged(&self) -> [String; 2] {
        let text = std::fs::read_to_string(self.outside("log")).unwrap_or_default();
        [true, false].map(|is_revision| {
            let lines = text.lines().map(|line| line.split_once(' ').unwrap());
            let of_side = lines
                .filter(|(folder, _)| PathBuf::from(folder).starts_with(self.outside("tmp")) == is_revision);
            let values: BTreeSet<&str> = of_side.map(|(_, value)| value).collect();
            Vec::from_iter(values).join(", ")
        })
    }
}
