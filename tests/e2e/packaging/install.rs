//! Each way to install perfx gives a binary that does its main job outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use perfx_tests::python::{self, Python};
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::wheel::Installation;
use perfx_tests::{deb, paths};
use tempfile::TempDir;

use crate::support::assertions::assert_counts;
use crate::support::processes::start_service;

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Traces with both engines. The hook engine shows that the helper is embedded in the binary.
fn assert_traces(binary: &Path) {
    let mut workload = start_service();
    for engine in ["watch", "hook"] {
        let arguments = format!(
            "trace --pid {} --func service.first --engine {engine} --format json --no-save",
            workload.pid
        );
        let tracer =
            Tracer::armed(Command::new(binary).args(arguments.split(' ')).env_clear().current_dir("/"));
        assert_counts(&mut workload, tracer);
    }
}

#[test]
fn from_the_deb_with_its_manual_and_completions() {
    let folder = TempDir::new().unwrap();
    let root = TempDir::new().unwrap();
    let package = deb::build(folder.path());
    // dpkg gets a database of its own, which starts with the machine's entries for the dependencies.
    let database = root.path().join("var/lib/dpkg");
    fs::create_dir_all(database.join("updates")).unwrap();
    fs::create_dir_all(database.join("info")).unwrap();
    fs::write(
        database.join("status"),
        succeed(Command::new("dpkg-query").args(["--status", "libc6", "libgcc-s1"])),
    )
    .unwrap();
    succeed(
        Command::new("dpkg")
            .arg("--root")
            .arg(root.path())
            .args(["--log=/dev/null", "--install"])
            .arg(package),
    );
    assert_traces(&root.path().join("usr/bin/perfx"));
    assert!(root.path().join("lib/systemd/system/perfx@.service").exists());

    let shared = root.path().join("usr/share");
    let render = "gzip -dc man/man1/perfx.1.gz | groff -man -Tascii -P-cbou -ww 2>&1";
    let page = succeed(Command::new("sh").args(["-c", render]).current_dir(&shared));
    let commands = tracer::run("--help").stdout;
    let commands = commands
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    for text in commands.filter(|name| *name != "help").map(|name| format!("PERFX {}", name.to_uppercase())) {
        assert!(page.contains(&text), "no {text} in {page}");
    }
    assert!(
        page.contains("--slower-than") && !page.contains("--raised-by") && !page.contains("troff:"),
        "{page}"
    );

    let complete = "source bash-completion/completions/perfx; COMP_WORDS=(perfx trace --slo); COMP_CWORD=2; \
                    _perfx perfx --slo trace; echo ${COMPREPLY[@]}";
    assert_eq!(succeed(Command::new("bash").args(["-c", complete]).current_dir(&shared)), "--slower-than\n");
}

/// Uses the command, and then the API, of which `perfx.trace` must find that command with no `PATH`.
fn assert_works(installation: &Installation) {
    assert_traces(&installation.command());
    let program = "import perfx\n\
                   @perfx.performance()\n\
                   def work(): pass\n\
                   with perfx.trace('__main__.work') as result: work()\n\
                   print(len(perfx.get_results('work')), result['work'].count)";
    let mut python = Command::new(installation.python());
    assert_eq!(succeed(python.args(["-c", program]).env_clear().current_dir("/")), "1 1\n");
}

#[test]
fn from_the_wheel() {
    assert_works(&Installation::of_the_wheel(&Python::conda(10)));
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn from_a_git_url_with_pip() {
    let url = format!("git+file://{}", paths::root().display());
    assert_works(&Installation::from_source(&Python::conda(python::TOOLS_MINOR), &url));
}

/// `cargo install --git` would need a package's name if several packages had binaries.
#[test]
fn the_repository_has_one_binary() {
    let metadata: serde_json::Value =
        serde_json::from_str(&succeed(paths::cargo().args(["metadata", "--no-deps", "--format-version=1"])))
            .unwrap();
    let targets = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|package| package["targets"].as_array().unwrap());
    assert_eq!(
        targets.filter(|target| target["kind"][0] == "bin").map(|target| &target["name"]).collect::<Vec<_>>(),
        ["perfx"]
    );
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn from_a_git_url_with_cargo() {
    let root = TempDir::new().unwrap();
    let url = format!("file://{}", paths::root().display());
    let mut install = paths::cargo();
    install
        .args(["install", "--quiet", "--locked", "--git", &url, "--root"])
        .arg(root.path())
        .current_dir(root.path());
    succeed(&mut install);
    assert_traces(&root.path().join("bin/perfx"));
}
