//! `cargo xtask vm` runs the core end-to-end tests on Debian's kernels, in QEMU.

mod boot;
mod packages;

use std::ffi::OsStr;
use std::fmt::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perfx_tests::paths;

use crate::provision;
use crate::shell::{self, step};

/// The tests of `--short`. The first runs `doctor`, which puts every eBPF program through the verifier.
const SHORT: &[&str] = &["kernel_versions::every_program", "kernel_versions::watch_and_hook"];

/// The tests that run by default. Those that compare clocks are left out, since emulation distorts durations.
const CORE: &[&str] = &[
    "kernel_versions::",
    "targets::attach::a_killed_perfx",
    "accuracy::coroutines::watch_says_that_it_cannot_split",
];

#[derive(clap::Args)]
pub struct Options {
    /// Run the end-to-end tests whose names contain one of these, in place of the core ones
    filters: Vec<String>,
    /// Only load every eBPF program, and count under watch and hook
    #[arg(long, conflicts_with = "filters")]
    short: bool,
    /// Boot only this kernel
    #[arg(long, value_parser = packages::KERNELS.map(|(series, _)| series))]
    kernel: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    provision::interpreters()?;
    packages::install()?;
    let filters: Vec<&str> = options.filters.iter().map(String::as_str).collect();
    let usual = if options.short { SHORT } else { CORE };
    test(
        if filters.is_empty() { usual } else { &filters },
        options.kernel.as_deref(),
        Duration::from_mins(15),
    )
}

/// Installs QEMU and the kernels, and returns whether [`run_short`] can run.
pub fn install_or_skip() -> bool {
    let installed = packages::install();
    installed.map_err(|error| perfx_tests::skip(&format!("the tests on other kernels: {error:#}"))).is_ok()
}

pub fn run_short() -> Result<()> {
    test(SHORT, None, Duration::from_mins(3))
}

fn test(filters: &[&str], only: Option<&str>, timeout: Duration) -> Result<()> {
    let tests = paths::build("test --no-run --package perfx-tests --test e2e");
    let known = shell::output(Command::new(&tests).arg("--list"))?;
    for filter in filters {
        ensure!(known.contains(filter), "no test has {filter:?} in its name");
    }
    let script = script(tests.as_os_str(), filters)?;
    let mut failures = Vec::new();
    for (series, _) in
        packages::KERNELS.into_iter().filter(|(series, _)| only.is_none_or(|only| only == *series))
    {
        step(&format!("end-to-end tests on Linux {series}, in QEMU"));
        let start = Instant::now();
        match boot::run(series, &script, timeout) {
            Ok(console) => {
                ensure!(console.contains(&format!("Linux {series}.")), "that was not Linux {series}");
            }
            Err(error) => failures.push(format!("on Linux {series}, {error:#}")),
        }
        eprintln!("    the guest ran for {:.0?}", start.elapsed());
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

fn script(tests: &OsStr, filters: &[&str]) -> Result<String> {
    let quote = |word: &OsStr| {
        anyhow::Ok(format!("'{}'", word.to_str().context("a path is not UTF-8")?.replace('\'', r"'\''")))
    };
    let mut script = format!("uname -sr\ncd {}\n", quote(paths::root().join("tests").as_os_str())?);
    for (name, path) in paths::settings() {
        writeln!(script, "export {name}={}", quote(std::path::absolute(path)?.as_os_str())?)?;
    }
    for name in ["CI", "HOME", "PATH", "PERFX_ENGINES", "PERFX_PYTHONS"] {
        if let Some(value) = std::env::var_os(name) {
            writeln!(script, "export {name}={}", quote(&value)?)?;
        }
    }
    let filters = filters.iter().map(|filter| quote(filter.as_ref())).collect::<Result<Vec<_>>>()?;
    writeln!(
        script,
        "exec {} --test-threads=1 --color=never --nocapture {}",
        quote(tests)?,
        filters.join(" ")
    )?;
    Ok(script)
}
