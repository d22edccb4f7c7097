//! Finds the workspace, the cache of tools, and the binary under test.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ is inside the workspace")
}

/// Lists the file at `path`, or all files below that folder. All paths are relative to [`root`].
pub fn files_under(path: impl AsRef<Path>) -> Vec<PathBuf> {
    let path = path.as_ref();
    if !root().join(path).is_dir() {
        return vec![path.to_owned()];
    }
    let entries = fs::read_dir(root().join(path)).expect("the folder can be read").flatten();
    entries.flat_map(|entry| files_under(path.join(entry.file_name()))).collect()
}

fn home() -> PathBuf {
    env::home_dir().expect("HOME is set")
}

/// Returns the folder of downloaded interpreters and tools, which all checkouts share.
pub fn cache() -> PathBuf {
    env::var_os("PERFX_DEV_CACHE").map_or_else(
        || {
            env::var_os("XDG_CACHE_HOME")
                .map_or_else(|| home().join(".cache"), PathBuf::from)
                .join("perfx-dev")
        },
        PathBuf::from,
    )
}

/// Returns the store for the tests' results, which keeps them out of the developer's own store.
pub fn store() -> PathBuf {
    root().join("target/store")
}

/// Returns the folder that holds Debian's Prometheus and `promtool`.
pub fn prometheus_folder() -> PathBuf {
    cache().join("prometheus")
}

/// Returns the folder that holds conda-forge's PostgreSQL and Redis.
pub fn databases_folder() -> PathBuf {
    cache().join("databases")
}

/// Returns the folder that holds ruff and mypy.
pub fn linters_folder() -> PathBuf {
    cache().join("linters")
}

pub fn pyenv() -> PathBuf {
    env::var_os("PYENV_ROOT").map_or_else(|| home().join(".pyenv"), PathBuf::from)
}

pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // The extension is for Python's stable ABI, so its build needs no interpreter. The wheel's build says the same.
    clear_cargo_variables(command.current_dir(root()).env("PYO3_NO_PYTHON", "1"));
    command
}

/// Removes the variables that cargo has set for this program. Build scripts watch those variables, so a cargo
/// that inherited them would run the scripts again.
pub fn clear_cargo_variables(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}

/// Returns the binary under test: `PERFX_BIN`, or else a fresh release build. That is the same build as the
/// wheel's, which then has nothing left to compile.
pub fn perfx() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let fresh = || build("build --release --package perfx --package perfx-python");
        env::var_os("PERFX_BIN").map_or_else(fresh, PathBuf::from)
    });
    &BINARY
}

/// Runs cargo, and returns the program that it has built.
pub fn build(arguments: &str) -> PathBuf {
    let built = cargo()
        .args(arguments.split(' '))
        .args(["--locked", "--message-format=json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()
        .expect("cargo runs");
    assert!(built.status.success(), "`cargo {arguments}` failed");
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let mut executables =
        messages.filter_map(|message| Some(PathBuf::from(message.ok()?["executable"].as_str()?)));
    executables.next().expect("cargo names the binary")
}

/// Returns the environment variables with which a process under sudo finds the same paths.
pub fn settings() -> [(&'static str, PathBuf); 4] {
    [
        ("PERFX_BIN", perfx().to_owned()),
        ("PERFX_DEV_CACHE", cache()),
        ("PYENV_ROOT", pyenv()),
        ("PERFX_STORE", store()),
    ]
}
