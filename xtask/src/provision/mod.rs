//! Installs the interpreters and tools that the tests need, outside the source tree.

pub mod apt;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use perfx_tests::paths;
use perfx_tests::python::{self, MINORS, Python};

use crate::debian::Release;
use crate::{conda, shell};

const USDT_PACKAGES: &str = "python3.9-minimal libpython3.9-minimal libpython3.9-stdlib";
const DEBIAN_12_PACKAGES: &str = "python3.11-minimal libpython3.11-minimal libpython3.11-stdlib libpython3.11-testsuite \
                            python3.11-dbg libpython3.11-dbg pypy3 pypy3-lib";

const LIBRARIES: &str = "aiosqlite celery click cloudpickle ddtrace decorator django djangorestframework dramatiq \
                         eventlet fakeredis flask gevent greenlet gunicorn joblib opentelemetry-distro rq sqlalchemy \
                         tenacity wrapt";

const PYTEST_PLUGINS: &str = "pytest-benchmark pytest-codspeed pytest-cov pytest-randomly pytest-rerunfailures pytest-timeout pytest-xdist";

pub fn interpreter(minor: u32) -> Result<()> {
    conda::ensure(&python::conda_folder(&format!("3.{minor}")), &format!("python=3.{minor} pip"))
}

fn packages(minor: u32, folder: &Path, names: &str) -> Result<()> {
    shell::install_once(folder, names, || {
        let mut pip = Command::new(Python::conda(minor).executable);
        pip.args("-m pip install --quiet --root-user-action=ignore".split(' ')).args(names.split(' '));
        shell::run(pip.arg("--target").arg(folder))
    })
}

pub fn interpreters() -> Result<()> {
    apt::core()?;
    for minor in MINORS {
        interpreter(minor)?;
        // Every build of one version shares this folder, through PYTHONPATH.
        let names = if python::WEB_MINORS.contains(&minor) {
            "django fastapi flask gevent gunicorn httptools uvicorn uvloop wsproto"
        } else {
            "greenlet"
        };
        packages(minor, &python::site_folder(minor), names)?;
    }
    packages(python::TOOLS_MINOR, &python::tools_folder(), "numpy pandas pytest pytest-xdist scipy")?;
    packages(python::TOOLS_MINOR, &python::protocols_folder(), "grpcio opentelemetry-proto pyte pyyaml")?;
    packages(python::TOOLS_MINOR, &python::other_tools_folder(), "cloudpickle coverage joblib setproctitle")?;
    packages(python::TOOLS_MINOR, &python::pytest_plugins_folder(), PYTEST_PLUGINS)?;
    for minor in python::API_MINORS {
        packages(minor, &python::api_tools_folder(minor), "cloudpickle greenlet pytest")?;
    }
    linters()?;
    libraries()?;
    actionlint()?;
    for (name, packages) in python::UNUSUAL {
        conda::ensure(&python::conda_folder(name), packages)?;
    }
    // Debian 11's Python is built `--with-dtrace`.
    for (folder, release, names) in [
        (python::usdt_folder(), "bullseye", USDT_PACKAGES),
        (python::debian_folder(), "bookworm", DEBIAN_12_PACKAGES),
    ] {
        let unpack = || Release::open(&[release])?.unpack(&names.split(' ').collect::<Vec<_>>(), &folder);
        if let Err(error) = shell::install_once(&folder, names, unpack) {
            perfx_tests::skip(&format!("cannot get {names} from Debian: {error:#}"));
        }
    }
    Ok(())
}

pub fn libraries() -> Result<()> {
    let folder = python::conda_folder(python::LIBRARIES);
    shell::install_once(&folder, LIBRARIES, || {
        conda::create(&folder, "python=3.12 pip")?;
        let mut pip = Command::new(folder.join("bin/python"));
        pip.args("-m pip install --quiet --root-user-action=ignore".split(' '));
        shell::run(pip.args(LIBRARIES.split_whitespace()))
    })
}

/// Installs PostgreSQL and Redis, and the clients with which the workloads reach their peers.
pub fn databases() -> Result<()> {
    conda::ensure(&paths::databases_folder(), "postgresql redis-server")?;
    let clients = "asyncpg httpx psycopg[binary] redis requests sqlalchemy";
    packages(python::TOOLS_MINOR, &python::clients_folder(), clients)
}

pub fn rarer_web_frameworks() -> Result<()> {
    let names = "aiohttp bottle falcon hypercorn litestar packaging pyramid quart waitress";
    packages(python::TOOLS_MINOR, &python::rarer_web_frameworks_folder(), names)
}

pub fn embedders() -> Result<()> {
    conda::ensure(&python::conda_folder(python::EMBEDDERS), "python=3.12 pyinstaller uwsgi")
}

/// Builds a Python on musl from Debian's sources, since no package has one. That takes a few minutes.
pub fn musl() -> Result<()> {
    let folder = python::conda_folder(python::MUSL);
    shell::install_once(&folder, "3.11 on musl", || {
        let sources = tempfile::tempdir()?;
        Release::unpack_source("bookworm", "python3.11", sources.path())?;
        // configure and setup.py would both find glibc's headers and libraries, so the script disables their
        // searches, and builds the few modules that are needed into the interpreter.
        let script = r#"sed -i 's/$CC --print-multiarch/true/' configure && : > setup.py &&
            printf '%s\n' 'array arraymodule.c' 'math mathmodule.c' 'select selectmodule.c' '_socket socketmodule.c' \
                '_struct _struct.c' > Modules/Setup.local &&
            ./configure -q CC=musl-gcc OPT='-O0 -DNDEBUG' PKG_CONFIG=false --prefix="$0" --enable-shared \
                LDFLAGS="-Wl,-rpath,$0/lib" --disable-test-modules --without-ensurepip --without-static-libpython &&
            make -s -j2 && make -s install && ln -s python3 "$0/bin/python""#;
        let mut build = Command::new("sh");
        shell::output(build.args(["-c", script]).arg(&folder).current_dir(&sources)).map(drop)
    })
}

/// Installs the CPU builds of PyTorch, JAX and TensorFlow, which take 4 GB.
pub fn frameworks() -> Result<()> {
    let folder = python::conda_folder(python::FRAMEWORKS);
    shell::install_once(&folder, "PyTorch, JAX and TensorFlow", || {
        conda::create(&folder, "python=3.12 pip pytorch-cpu")?;
        let install = "-m pip install --quiet --root-user-action=ignore jax tensorflow-cpu";
        shell::run(Command::new(folder.join("bin/python")).args(install.split(' ')))
    })
}

/// Installs py-spy, pyperf and pytest-benchmark for the benchmarks, and returns their folder.
pub fn benchmark_tools() -> Result<PathBuf> {
    let folder = paths::cache().join("peers");
    packages(python::TOOLS_MINOR, &folder, "py-spy pyperf pytest pytest-benchmark")?;
    Ok(folder)
}

/// Installs the PerfX package from PyPI for the benchmarks, and returns its folder.
pub fn perfx_from_pypi() -> Result<PathBuf> {
    let folder = paths::cache().join("rivals/perfx");
    packages(python::TOOLS_MINOR, &folder, "perfx==1.0.1 psutil")?;
    Ok(folder)
}

/// Installs Django for the benchmarks, with the other profilers where they are available, and returns their
/// folder.
pub fn other_profilers(minor: u32) -> Result<PathBuf> {
    let folder = paths::cache().join(format!("rivals/3.{minor}"));
    if minor != python::TOOLS_MINOR
        || packages(minor, &folder, "django gunicorn flight_profiler py-spy").is_err()
    {
        packages(minor, &folder, "django gunicorn")?;
    }
    if minor != python::TOOLS_MINOR {
        // gunicorn imports `ssl`, for which Debian 11's Python needs that release's library.
        let libraries = folder.join("debian");
        shell::install_once(&libraries, "libssl1.1", || {
            Release::open(&["bullseye"])?.unpack(&["libssl1.1"], &libraries)
        })?;
    }
    Ok(folder)
}

/// Installs Flask for the example service, and returns its folder. perfx knows a library's code by that
/// folder's name.
pub fn flask(python: &Python) -> Result<PathBuf> {
    let folder = paths::cache().join(format!("examples/3.{}/site-packages", python.minor));
    shell::install_once(&folder, "flask", || {
        let mut pip = Command::new(&python.executable);
        // Without a network this gives up at once, since the service also runs without Flask.
        pip.args("-m pip install --quiet --retries 0 flask --target".split(' ')).arg(&folder);
        shell::run(pip.env("PIP_ROOT_USER_ACTION", "ignore"))
    })?;
    Ok(folder)
}

/// Installs ruff and mypy, and returns the folder of their programs.
pub fn linters() -> Result<PathBuf> {
    let folder = paths::linters_folder();
    conda::ensure(&folder, "ruff mypy")?;
    Ok(folder.join("bin"))
}

/// Installs actionlint, which checks GitHub workflows.
pub fn actionlint() -> Result<()> {
    conda::ensure(&paths::cache().join("actionlint"), "actionlint")
}
