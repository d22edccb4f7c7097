//! Finds the builds of Python that the tests run on. `cargo xtask test` installs them.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::depth::Depth;
use crate::{paths, skip};

/// The minor versions of Python 3 that perfx supports.
pub const MINORS: RangeInclusive<u32> = 9..=15;

/// The minor version that a quick run uses.
pub const QUICK_MINOR: u32 = 12;

/// The minor versions of a standard run: one for each way that CPython keeps its frames.
const STANDARD_MINORS: [u32; 4] = [10, 11, 12, 14];

/// The minor versions that have web frameworks and gevent installed: one for each way that the helper works.
pub const WEB_MINORS: [u32; 2] = [11, 13];

/// The builds that the watch engine must refuse, each with its conda-forge package.
pub const UNUSUAL: [(&str, &str); 3] =
    [("3.8", "python=3.8"), ("3.11.0", "python=3.11.0"), ("3.14t", "python-freethreading=3.14")];

/// The environment that has JAX, PyTorch and TensorFlow.
pub const FRAMEWORKS: &str = "frameworks";

/// The environment that has an application server and a bundler.
pub const EMBEDDERS: &str = "embedders";

pub const MUSL: &str = "musl";

pub fn conda_folder(name: &str) -> PathBuf {
    paths::cache().join(format!("python/{name}"))
}

/// The minor version for which the Python tools are installed.
pub const TOOLS_MINOR: u32 = 13;

/// Returns the folder that holds pytest, NumPy, SciPy and pandas, for [`TOOLS_MINOR`].
pub fn tools_folder() -> PathBuf {
    paths::cache().join("site/tools")
}

/// Returns the folder that holds pytest with pytest-benchmark, pytest-codspeed and the plugins that change
/// how tests run, for [`TOOLS_MINOR`].
pub fn pytest_plugins_folder() -> PathBuf {
    paths::cache().join("site/pytest-plugins")
}

/// Returns the folder of grpcio, opentelemetry-proto, pyte and PyYAML, for [`TOOLS_MINOR`]. The tests use
/// them to talk to perfx and to read what it writes.
pub fn protocols_folder() -> PathBuf {
    paths::cache().join("site/protocols")
}

/// Returns the folder that holds coverage.py, joblib and setproctitle, for [`TOOLS_MINOR`].
pub fn other_tools_folder() -> PathBuf {
    paths::cache().join("site/neighbours")
}

/// Returns the folder of the web frameworks and servers that only a heavy run tests, for [`TOOLS_MINOR`].
pub fn rarer_web_frameworks_folder() -> PathBuf {
    paths::cache().join("site/frameworks")
}

/// Returns the folder of the clients of databases and of HTTP, for [`TOOLS_MINOR`].
pub fn clients_folder() -> PathBuf {
    paths::cache().join("site/clients")
}

/// The minor versions on which the Python API is tested: the oldest and the newest.
pub const API_MINORS: [u32; 2] = [*MINORS.start(), *MINORS.end()];

/// Returns the folder of pytest and the libraries that the tests of the Python API use.
pub fn api_tools_folder(minor: u32) -> PathBuf {
    paths::cache().join(format!("site/api-3.{minor}"))
}

/// The environment that has the libraries which wrap, copy or rewrite functions, and the task queues.
pub const LIBRARIES: &str = "libraries";

/// Returns the folder that holds Debian 12's Python with its test suite, its debug build, and its PyPy.
pub fn debian_folder() -> PathBuf {
    paths::cache().join("python/debian-12")
}

/// Returns the folder that holds Debian 11's Python, which has working USDT probes.
pub fn usdt_folder() -> PathBuf {
    paths::cache().join("python/debian-11")
}

/// Returns the folder of packages that every build of one version gets through `PYTHONPATH`.
pub fn site_folder(minor: u32) -> PathBuf {
    paths::cache().join(format!("site/3.{minor}"))
}

#[derive(Clone, Debug)]
pub struct Python {
    pub label: String,
    pub executable: PathBuf,
    pub minor: u32,
    pub jit: bool,
}

impl Python {
    fn at(label: &str, executable: &Path) -> Option<Self> {
        let found = Command::new(executable)
            .args(["-c", "import sys; print(sys.version_info[1], sys.executable)"])
            .output()
            .ok()?;
        let found = String::from_utf8(found.stdout).ok()?;
        let (minor, executable) = found.trim().split_once(' ')?;
        Some(Self {
            label: label.to_owned(),
            executable: executable.into(),
            minor: minor.parse().ok()?,
            jit: false,
        })
    }

    fn is_supported(&self) -> bool {
        MINORS.contains(&self.minor)
            && self.evaluate("sys.version_info[:3] != (3, 11, 0) and 't' not in sys.abiflags") == "True"
    }

    pub fn named(name: &str) -> Self {
        Self::at(&format!("conda-forge {name}"), &conda_folder(name).join("bin/python"))
            .unwrap_or_else(|| panic!("Python {name} is not installed: run `cargo xtask test`"))
    }

    pub fn conda(minor: u32) -> Self {
        Self::named(&format!("3.{minor}"))
    }

    pub fn free_threaded() -> Self {
        Self::named("3.14t")
    }

    pub fn with_frameworks() -> Self {
        Self::named(FRAMEWORKS)
    }

    pub fn with_libraries() -> Self {
        Self::named(LIBRARIES)
    }

    /// Returns the Python that `PERFX_GPU_PYTHON` names, or else the one on `PATH`.
    pub fn for_gpu() -> Option<Self> {
        Self::at("with PyTorch", Path::new(&env::var_os("PERFX_GPU_PYTHON").unwrap_or("python3".into())))
    }

    /// Returns a build whose USDT probes really fire. If there is none, it skips the test.
    pub fn with_usdt() -> Option<Self> {
        let python = Self::at("Debian 11", &usdt_folder().join("usr/bin/python3.9"));
        if python.is_none() {
            skip("Debian 11's Python 3.9 is not installed, or does not run here");
        }
        python
    }

    /// Returns an interpreter in [`debian_folder`]. If it does not run, this skips the test.
    pub fn debian(program: &str) -> Option<Self> {
        let python =
            Self::at(&format!("Debian 12 {program}"), &debian_folder().join("usr/bin").join(program));
        if python.is_none() {
            skip(&format!("Debian 12's {program} is not installed, or does not run here"));
        }
        python
    }

    pub fn is_free_threaded(&self) -> bool {
        self.label.ends_with("3.14t")
    }

    /// Lists the builds that an engine is tested on at the current [`Depth`].
    pub fn for_engine(engine: &str) -> Vec<Self> {
        Self::for_engine_at(engine, Depth::current())
    }

    pub fn for_engine_at(engine: &str, depth: Depth) -> Vec<Self> {
        match (engine, depth) {
            ("watch", _) => Self::all_at(depth),
            ("hook", Depth::Quick) => Self::versions_at(depth),
            ("hook", _) => [Self::versions_at(depth), vec![Self::free_threaded()]].concat(),
            (_, Depth::Quick) => Vec::new(),
            ("usdt", _) => Self::with_usdt().into_iter().collect(),
            (_, Depth::Standard) => vec![Self::conda(10)],
            (_, Depth::Heavy) => [9, 10].map(Self::conda).into_iter().chain(Self::with_usdt()).collect(),
        }
    }

    pub fn on_path() -> Option<Self> {
        Self::at("python3", Path::new("python3")).filter(Self::is_supported)
    }

    /// Returns the distribution's own build. On Debian it is static, stripped, and usable by any user.
    pub fn system() -> Option<Self> {
        let python = Self::at("system", Path::new("/usr/bin/python3")).filter(Self::is_supported);
        if python.is_none() {
            skip("there is no supported /usr/bin/python3");
        }
        python
    }

    /// Lists one build of each version that the current [`Depth`] covers.
    pub fn versions() -> Vec<Self> {
        Self::versions_at(Depth::current())
    }

    pub fn versions_at(depth: Depth) -> Vec<Self> {
        match depth {
            Depth::Quick => vec![Self::conda(QUICK_MINOR)],
            Depth::Standard => STANDARD_MINORS.map(Self::conda).into(),
            Depth::Heavy => MINORS.map(Self::conda).collect(),
        }
    }

    /// Lists all the builds that the current [`Depth`] covers.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Python>> = LazyLock::new(|| Python::all_at(Depth::current()));
        &ALL
    }

    /// Lists the builds for a depth. One build of each version is not enough, because each compiler may order
    /// the interpreter's writes to memory differently. A standard run adds the newest version with its JIT,
    /// and the system's Python. A heavy run adds every JIT, pyenv's builds and those in `PERFX_PYTHONS`.
    pub fn all_at(depth: Depth) -> Vec<Self> {
        let mut all = Self::versions_at(depth);
        if depth == Depth::Quick {
            return all;
        }
        let first_with_jit = if depth == Depth::Heavy { 13 } else { *MINORS.end() };
        let with_jit = (first_with_jit..=*MINORS.end()).map(Self::conda);
        all.extend(with_jit.map(|python| Self {
            label: format!("{} JIT", python.label),
            jit: true,
            ..python
        }));
        all.extend(Self::system());
        if depth == Depth::Heavy {
            let pyenv = fs::read_dir(paths::pyenv().join("versions")).into_iter().flatten().flatten();
            let extra = env::var_os("PERFX_PYTHONS").unwrap_or_default();
            let others =
                pyenv.map(|version| version.path().join("bin/python3")).chain(env::split_paths(&extra));
            all.extend(others.filter_map(|path| Self::at(path.to_str()?, &path)).filter(Self::is_supported));
        }
        all
    }

    pub fn environment(&self, command: &mut Command) {
        command
            .env("PYTHONPATH", site_folder(self.minor))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("PYTHON_JIT", if self.jit { "1" } else { "0" });
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        self.environment(&mut command);
        command
    }

    pub fn evaluate(&self, expression: &str) -> String {
        let output =
            self.command().args(["-c", &format!("import sys; print({expression})")]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}
