//! Every check and test, in the order that finds a fault soonest.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use perfx_tests::paths;

use crate::shell::{self, cargo, run, step};
use crate::{ebpf, layouts, provision, vm};

/// The tests that can share the machine. The others compare clocks, or build the wheel, for which
/// maturin moves the binary away for a while.
const COUNTING: &str = "attaching:: changing:: devices:: doctor:: files:: fleet:: formats:: html:: \
    kernels:: launching:: limits:: matrix:: plugins:: programs:: random:: readme:: refusals:: selectors:: situations:: \
    terminal:: workers:: hooking::an_idle hooking::attaching hooking::pep_768 hooking::a_target_that_holds \
    exactness::the_call_that_hits tree::a_thousand hooking::the_depth hooking::a_container hooking::a_seccomp";

/// These need nothing that has to be installed.
fn check_rust() -> Result<()> {
    step("rustfmt and clippy");
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --quiet --locked --workspace --all-targets -- -D warnings"))
}

fn check_the_rest() -> Result<()> {
    step("ruff and mypy");
    let linters = provision::linters()?;
    for (linter, arguments) in [
        ("ruff", "check ."),
        ("ruff", "format --check ."),
        ("mypy", "--strict examples perfx-helper/src perfx-user/src"),
    ] {
        run(Command::new(linters.join(linter)).args(arguments.split(' ')).current_dir(paths::root()))?;
    }

    step("the committed eBPF object and layouts against their sources");
    ebpf::check()?;
    layouts::check()?;

    step("unit tests");
    run(&mut cargo("test --quiet --locked --workspace --exclude perfx-ebpf --lib --examples"))
}

pub fn run_all(filter: Option<&str>, is_heavy: bool) -> Result<()> {
    let has_guests = std::thread::scope(|scope| {
        // Downloads leave the CPUs to the compiler.
        let installing = scope.spawn(|| {
            provision::interpreters()?;
            if is_heavy {
                provision::musl().and(provision::embedders()).and(provision::frameworks())
            } else {
                Ok(())
            }
        });
        let guests = filter.is_none().then(|| scope.spawn(vm::install_or_skip));
        let checked = if filter.is_none() { check_rust() } else { Ok(()) };
        installing.join().expect("the installation does not panic").and(checked)?;
        guests.map_or(Ok(false), |guests| guests.join().ok().context("the other kernels cannot be tested"))
    })?;
    if filter.is_none() {
        // Each build has stretches in which it uses one CPU.
        std::thread::scope(|scope| {
            let building = scope.spawn(paths::perfx);
            check_the_rest().and(building.join().map(drop).ok().context("perfx does not build"))
        })?;
    }
    step("end-to-end tests of the release binary");
    let heavy = is_heavy.then_some("--include-ignored");
    if let Some(filter) = filter {
        return run(end_to_end(1).arg(filter).args(heavy));
    }
    let counting = || COUNTING.split_whitespace();
    let together = run(end_to_end(2).args(counting()).args(heavy));
    let alone = run(end_to_end(1).args(counting().flat_map(|name| ["--skip", name])).args(heavy));
    together.and(alone)?;
    if has_guests { vm::run_short() } else { Ok(()) }
}

pub fn run_on_gpu(python: &Path) -> Result<()> {
    let check = "import sys, torch; assert torch.cuda.is_available(); print(sys.executable)";
    let found = shell::output(Command::new(python).args(["-c", check]));
    let found = found.context("this needs an NVIDIA GPU, and --python with PyTorch for CUDA")?;
    run(end_to_end(1).arg("a_real_gpu").env("PERFX_GPU_PYTHON", found.trim()))
}

pub fn end_to_end(at_a_time: u32) -> Command {
    let settings = paths::settings();
    let mut tests = cargo("test --locked --package perfx-tests --test e2e");
    if !shell::is_root() {
        eprintln!("    using sudo, because the tests load eBPF programs; cargo itself runs as you");
        let names: Vec<&str> = settings.iter().map(|(name, _)| *name).collect();
        tests.env(
            "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER",
            format!("sudo --preserve-env=CI,PERFX_GPU_PYTHON,PERFX_RANDOM,{}", names.join(",")),
        );
    }
    tests.envs(settings).args(["--", &format!("--test-threads={at_a_time}")]);
    tests
}
