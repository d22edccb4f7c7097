//! `cargo xtask test` runs every check and test, in the order that finds a fault soonest.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use perfx_tests::depth::Depth;
use perfx_tests::paths;

use crate::shell::{self, cargo, step};
use crate::{ebpf, layouts, provision, vm};

/// Filters for the tests that can run two at a time. Each of the others must run alone, because it compares
/// clocks, or can make another trace lose hits.
const PARALLEL: &[&str] = &[
    "accuracy::call_tree::a_thousand",
    "accuracy::function_calls::plain_calls",
    "accuracy::function_calls::the_call_that_hits",
    "accuracy::random_programs::",
    "accuracy::real_programs::",
    "commands::ci_recipes::",
    "commands::doctor::",
    "commands::revisions::",
    "commands::suites::",
    "commands::work::",
    "culprits::counts::",
    "devices::",
    "docs::",
    "findings::groups::",
    "hard_targets::",
    "hook_engine::attach_and_detach::a_container",
    "hook_engine::attach_and_detach::a_seccomp",
    "hook_engine::attach_and_detach::a_target_that_holds",
    "hook_engine::attach_and_detach::an_idle",
    "hook_engine::attach_and_detach::attaching",
    "hook_engine::attach_and_detach::pep_768",
    "hook_engine::attach_and_detach::the_depth",
    "hook_engine::injection::",
    "hook_engine::no_side_effects::",
    "kernel_versions::",
    "output::",
    "packaging::",
    "python_api::",
    "selectors::decorated_functions::",
    "selectors::kinds_of_function::",
    "targets::",
    "values::exceptions::",
    "values::objects::",
    "values::refusals::",
    "values::secrets::",
];

/// Filters for the core tests, which a quick run uses on one interpreter.
const QUICK: &[&str] = &[
    "accuracy::call_tree::nested",
    "accuracy::coroutines::five_hundred",
    "accuracy::coroutines::generators",
    "accuracy::function_calls::every_way",
    "accuracy::function_calls::exceptions",
    "accuracy::function_calls::old_and_new",
    "commands::trace::",
    "kernel_versions::every_program",
    "output::first_release_keys::",
    "overhead::coverage::",
    "overhead::guard::a_hot",
    "overhead::stalled_perfx::",
    "selectors::kinds_of_function::a_launched",
    "selectors::kinds_of_function::each_shape",
    "targets::changes_during_a_trace::",
    "targets::exit_status::",
    "targets::launch::the_very_first",
    "targets::worker_processes::a_new_workers",
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the end-to-end tests whose names contain one of these
    filters: Vec<String>,
    /// Run the linters, the unit tests, and the core end-to-end tests on one interpreter
    #[arg(long, conflicts_with = "heavy")]
    quick: bool,
    /// Test on every build of Python, and with JAX, PyTorch, TensorFlow and other large installations
    #[arg(long)]
    heavy: bool,
}

impl Options {
    fn depth(&self) -> Depth {
        if self.quick {
            Depth::Quick
        } else if self.heavy {
            Depth::Heavy
        } else {
            Depth::Standard
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let depth = options.depth();
    let start = Instant::now();
    if !options.filters.is_empty() {
        install(depth)?;
        return shell::run(end_to_end(depth, 1).args(&options.filters));
    }
    let has_guests = std::thread::scope(|scope| {
        // Downloading needs little CPU, so it runs beside the compiler.
        let installing =
            scope.spawn(|| install(depth).map(|()| depth != Depth::Quick && vm::install_or_skip()));
        let checked = check_rust();
        checked.and(installing.join().ok().context("the installation has failed")?)
    })?;
    // The two builds run together, because each has stretches in which it uses only one CPU.
    std::thread::scope(|scope| {
        let building = scope.spawn(paths::perfx);
        check_the_rest(depth).and(building.join().map(drop).ok().context("perfx does not build"))
    })?;

    step("end-to-end tests of the release binary");
    if depth == Depth::Quick {
        shell::run(end_to_end(depth, 1).args(QUICK))?;
    } else {
        let together = shell::run(end_to_end(depth, 2).args(PARALLEL));
        let skips = PARALLEL.iter().flat_map(|&name| ["--skip", name]);
        together.and(shell::run(end_to_end(depth, 1).args(skips)))?;
    }
    if has_guests {
        vm::run_short()?;
    }
    step(&format!("everything passed in {:.0?}", start.elapsed()));
    Ok(())
}

fn install(depth: Depth) -> Result<()> {
    provision::interpreters()?;
    if depth >= Depth::Standard {
        provision::apt::readers()?;
        provision::databases()?;
    }
    if depth == Depth::Heavy {
        provision::apt::heavy()?;
        provision::musl()?;
        provision::embedders()?;
        provision::rarer_web_frameworks()?;
        provision::frameworks()?;
    }
    Ok(())
}

/// Runs the checks that need nothing to be installed first.
fn check_rust() -> Result<()> {
    step("rustfmt and clippy");
    shell::run(&mut cargo("fmt --all --check"))?;
    shell::run(&mut cargo("clippy --quiet --locked --workspace --all-targets -- -D warnings"))
}

fn check_the_rest(depth: Depth) -> Result<()> {
    step("ruff and mypy");
    let linters = provision::linters()?;
    for (linter, arguments) in [
        ("ruff", "check ."),
        ("ruff", "format --check ."),
        ("mypy", "--strict examples perfx-helper/src perfx-python/python perfx-user/src"),
    ] {
        shell::run(Command::new(linters.join(linter)).args(arguments.split(' ')).current_dir(paths::root()))?;
    }

    step("the committed eBPF object against its source");
    ebpf::check()?;
    if depth >= Depth::Standard {
        step("the table of layouts against the interpreters' headers");
        layouts::check()?;
    }

    step("unit tests, report snapshots and the layering of modules");
    // The tests of perfx-python and perfx-tests are the end-to-end ones, which run later, as root.
    let mut tests = cargo("test --quiet --locked --workspace");
    tests.args(["perfx-ebpf", "perfx-python", "perfx-tests"].map(|package| format!("--exclude={package}")));
    // With `INSTA_UPDATE=no` a changed snapshot fails, and no file is written beside it.
    shell::run(tests.args(["--lib", "--examples", "--test", "*"]).env("INSTA_UPDATE", "no"))?;
    shell::run(&mut cargo("test --quiet --locked --package perfx-tests --test layering"))?;
    // The release build is still in progress, and leaves one CPU free.
    shell::run(&mut cargo("build --quiet --locked --package perfx-tests --test e2e"))
}

pub fn run_on_gpu(python: &Path) -> Result<()> {
    let check = "import sys, torch; assert torch.cuda.is_available(); print(sys.executable)";
    let found = shell::output(Command::new(python).args(["-c", check]));
    let found = found.context("this needs an NVIDIA GPU, and --python with PyTorch for CUDA")?;
    shell::run(end_to_end(Depth::Standard, 1).arg("a_real_gpu").env("PERFX_GPU_PYTHON", found.trim()))
}

/// Makes the command that runs the end-to-end tests as root. The caller may append filters.
pub fn end_to_end(depth: Depth, at_a_time: u32) -> Command {
    let settings = paths::settings();
    let mut tests = cargo("test --locked --package perfx-tests --test e2e");
    if !shell::is_root() {
        eprintln!("    using sudo, because the tests load eBPF programs; cargo itself runs as you");
        let names: Vec<&str> = settings.iter().map(|(name, _)| *name).chain([Depth::VARIABLE]).collect();
        tests.env(
            "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER",
            format!("sudo --preserve-env=CI,PERFX_CASE,PERFX_GPU_PYTHON,PERFX_RANDOM,{}", names.join(",")),
        );
    }
    tests
        .envs(settings)
        .env(Depth::VARIABLE, depth.name())
        .args(["--", &format!("--test-threads={at_a_time}")]);
    if depth == Depth::Heavy {
        tests.arg("--include-ignored");
    }
    tests
}
