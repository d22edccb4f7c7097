//! Runs the tests of `tests/python_api` against the installed wheel.

use std::process::Command;

use perfx_tests::paths;
use perfx_tests::python::{self, Python};
use perfx_tests::wheel::Installation;

fn assert_passes(command: &mut Command) {
    let output = command.env("PYTHONDONTWRITEBYTECODE", "1").output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&said));
}

#[test]
fn the_api_works_on_the_oldest_and_the_newest_python() {
    for minor in python::API_MINORS {
        let installation = Installation::of_the_wheel(&Python::conda(minor));
        let mut pytest = Command::new(installation.python());
        pytest.args("-m pytest --quiet -p no:cacheprovider -W error".split(' '));
        pytest.arg(paths::root().join("tests/python_api")).current_dir("/");
        assert_passes(pytest.env("PYTHONPATH", python::api_tools_folder(minor)));
    }
}

#[test]
fn mypy_checks_a_program_against_the_installed_types() {
    let installation = Installation::of_the_wheel(&Python::conda(python::TOOLS_MINOR));
    let mut mypy = Command::new(paths::linters_folder().join("bin/mypy"));
    mypy.args(["--strict", "--cache-dir=/dev/null", "--python-executable"]).arg(installation.python());
    assert_passes(mypy.arg(paths::root().join("tests/python_api/typed_program.py")).current_dir("/"));
}

#[test]
fn the_extension_has_no_ebpf_loader_and_no_terminal_code() {
    let mut tree = paths::cargo();
    let output =
        tree.args("tree --locked --package perfx-python --edges normal".split(' ')).output().unwrap();
    let crates = String::from_utf8(output.stdout).unwrap();
    assert!(crates.contains(" perfx-results v"), "{crates}");
    for unwanted in ["aya", "crossterm", "ratatui", "perfx"] {
        assert!(!crates.contains(&format!(" {unwanted} v")), "{crates}");
    }
}
