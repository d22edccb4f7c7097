//! `--build` gives each side its own compiled code, and without it perfx does not share any in silence.

use perfx_tests::paths;
use rustix::process::Signal;
use serde_json::json;

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::benchmarks::{QUICK_BENCHMARK, comparison_outcome};
use crate::support::repository::{Repository, log};
use crate::support::schema::assert_fits_the_schema;

/// An extension module with the constant `version`, which comes from a header.
const EXTENSION: &str = r#"#include <Python.h>
#include "version.h"
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "version", VERSION);
    return module;
}
"#;

/// Compiles the extension in place. With an argument, it installs the package and a dependency instead.
const BUILD: &str = r#"import os, shutil, subprocess, sys, sysconfig
package = 'shop'
if sys.argv[1:]:
    site = sysconfig.get_path('platlib')
    package = shutil.copytree('shop', f'{site}/shop')
    os.mkdir(f"{site}/dependency-{open('version.h').read().split()[-1]}.dist-info")
subprocess.run(['cc', '-shared', '-fPIC', '-I', sysconfig.get_path('include'), 'native.c', '-o', f'{package}/native.so'], check=True)
"#;

fn compiled_shop() -> Repository {
    let benchmark = format!(
        "import iniconfig\nfrom shop import native\ndef bench_version():\n    {}",
        log("native.version")
    );
    Repository::new(&[
        ("shop/__init__.py", ""),
        ("native.c", EXTENSION),
        ("version.h", "#define VERSION 1"),
        ("make.py", BUILD),
        ("bench_shop.py", &benchmark),
        (".gitignore", "*.so\n__pycache__\n.venv\nbuild\n*.egg-info\n"),
    ])
}

#[test]
fn one_compiled_file_is_shared_only_if_its_sources_are_the_same() {
    let repository = compiled_shop();
    repository
        .write("bench_ctypes.py", "import ctypes, shop\ndef load():\n    ctypes.CDLL('./shop/native.so')");
    repository.shell("python make.py");
    let run = |function: &str| repository.quickly(&format!("perfx benchmark {function} --against HEAD"));
    repository.write("shop/__init__.py", "changed = True");
    assert_warns(&run("bench_shop:bench_version").json(), "the same compiled code");
    repository.write("version.h", "#define VERSION 2");
    for function in ["bench_shop:bench_version", "bench_ctypes:load"] {
        assert_refused(&run(function), &["shop/native.so", "version.h differs", "--build"]);
    }
}

#[test]
fn each_side_runs_its_own_build_and_the_revisions_is_kept() {
    let repository = compiled_shop();
    let site = repository.add_virtual_env();
    repository.write(&format!("{site}/shop.pth"), repository.folder.path().to_str().unwrap());
    let users_files = || repository.shell("find .venv | sort");
    let before = users_files();
    let run = |version: u32, options: &str| {
        repository.write("version.h", format!("#define VERSION {version}"));
        repository.quickly(&format!("perfx benchmark bench_shop:bench_version {options}"))
    };
    run(2, "--against HEAD --build 'python make.py'").json();
    assert_eq!(repository.logged(), ["1", "2"]);

    // The working tree now has an extension of version 2, which must not shadow the installed one.
    let first = run(3, "--against HEAD --build 'python make.py install'");
    let result = first.json();
    assert_fits_the_schema(&result);
    assert_eq!(repository.logged(), ["1", "3"]);
    assert!(first.stderr.contains("building HEAD with `python make.py install`"), "{first:?}");
    let [current, baseline] = [0, 1].map(|side| &result["builds"][side]);
    assert_eq!(
        json!([current["command"], current["packages"]["dependency"], baseline["revision"]]),
        json!(["python make.py install", "3", repository.shell("git rev-parse HEAD")])
    );
    assert!(baseline["packages"]["pytest"].is_string(), "{baseline}");
    assert_warns(&result, "dependency from 1 to 3");

    let second = run(4, "--against HEAD --build 'python make.py install'");
    assert_eq!(repository.logged(), ["1", "4"]);
    assert!(second.stderr.contains("earlier build of HEAD") && !second.stderr.contains("building HEAD"));

    let alone = run(5, "--build 'python make.py install'").json();
    assert_eq!(repository.logged(), ["", "5"]);
    assert_eq!(alone["builds"].as_array().unwrap().len(), 1);
    assert_eq!(users_files(), before);
}

#[test]
fn a_failed_or_killed_build_is_never_used_again_and_few_builds_are_kept() {
    let script = r#"[ -d .git ] && exit 0
        case $STEP in
            fail) echo the last words; exit 7 ;;
            hang) echo > "$OUTSIDE/started"; exec sleep 1000 3> "$OUTSIDE/alive" ;;
        esac"#;
    let repository = Repository::new(&[("shop.py", "def work(): pass"), ("make.sh", script)]);
    let command = "perfx benchmark shop:work --against HEAD --build 'sh make.sh'";
    let failed = repository.quickly(&format!("STEP=fail {command}"));
    assert_eq!(failed.code, Some(3), "{failed:?}");
    assert!(failed.stderr.contains("cannot build HEAD") && failed.stderr.contains("the last words"));

    repository.shell("mkfifo \"$OUTSIDE/started\" \"$OUTSIDE/alive\"");
    let hanging = repository.spawn(&format!("export STEP=hang; exec {command}"));
    std::fs::read(repository.outside("started")).unwrap();
    let alive = std::fs::File::open(repository.outside("alive")).unwrap();
    hanging.signal(Signal::KILL);
    // The pipe ends when the build's process does.
    assert_eq!(std::io::read_to_string(alive).unwrap(), "");
    hanging.wait();

    let builds = "\"$XDG_CACHE_HOME\"/perfx/builds";
    repository.shell(&format!("cd {builds}; mkdir $(seq 10); touch -d yesterday $(seq 10)"));
    let last = repository.quickly(command);
    assert_eq!(repository.shell(&format!("ls {builds} | wc -l")), "8");
    assert!(last.code == Some(0) && last.stderr.contains("building HEAD"), "{last:?}");
    assert_eq!(repository.shell("ls -A \"$TMPDIR\"; git worktree list | wc -l"), "1");
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn pip_uv_and_setuptools_never_leave_a_stale_build() {
    let repository = compiled_shop();
    let setup = "from setuptools import Extension, setup
setup(name='shop', version='1', packages=['shop'], package_dir={'': 'src'}, ext_modules=[Extension('shop.native', ['native.c'])])";
    repository.shell("mkdir src; git mv shop src");
    repository.commit(&[("setup.py", setup), ("src/shop/gone.py", "")]);
    repository.add_virtual_env();
    repository.shell("unset PYTHONPATH; python -m ensurepip; python -m pip install -q setuptools uv; uv pip install -q -e .; uv pip uninstall -q pip");
    let installed = || repository.shell("ls .venv/lib/*/site-packages .venv/bin | grep -v __pycache__");
    let before = installed();
    let run = |build: &str| {
        repository.quickly(&format!("perfx benchmark bench_shop.py --against HEAD --build '{build}'"))
    };
    let builds = ["pip install .", "pip install -e .", "python setup.py build_ext -i", "uv pip install ."];
    for (build, version) in builds.into_iter().zip(2..) {
        repository.write("version.h", format!("#define VERSION {version}"));
        run(build).json();
        assert_eq!(repository.logged(), ["1".to_owned(), version.to_string()], "{build}");
    }
    assert_eq!(installed(), before);
    repository.shell("rm src/shop/gone.py");
    assert_refused(&run("pip install ."), &["gone.py, which an earlier build has left"]);
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_slowdown_in_a_maturin_extension_is_found_and_the_extension_is_compared_with_numpy() {
    let repository = Repository::new(&[]);
    repository.shell(&format!("cp -r '{}'/tests/workloads/maturin_extension/. .", paths::root().display()));
    repository.commit(&[(".gitignore", "__pycache__\n.venv\nstore\ntarget\nCargo.lock\n")]);
    repository.shell("python -m venv .venv; .venv/bin/pip install -q maturin");
    repository
        .write("src/lib.rs", repository.read("src/lib.rs").replace("PASSES: u32 = 1", "PASSES: u32 = 3"));
    let run = |arguments: &str| {
        let options = format!("--build 'maturin develop --release' {QUICK_BENCHMARK} --format json");
        let script = format!("CARGO_TARGET_DIR=$OUTSIDE/target perfx benchmark {arguments} {options}");
        comparison_outcome(&repository.spawn(&script).wait())
    };
    let (code, verdicts, result) = run("benchmarks --against HEAD");
    assert!(code == Some(1) && verdicts.starts_with("regressed"), "{result}");
    assert!((2.0..4.5).contains(&result["comparisons"][0]["ratio"].as_f64().unwrap()), "{result}");
    assert_eq!(result["builds"][1]["packages"]["roots"], "0.1.0");

    let (_, _, result) = run("roots:sum_of_roots --vs with_numpy:sum_of_roots --args '(200_000,)'");
    assert_eq!(result["comparisons"][0]["against"], "with_numpy.sum_of_roots");
    assert!(result["comparisons"][0]["ratio"].as_f64().unwrap() > 0.0, "{result}");
}
