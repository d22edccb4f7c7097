//! Compares perfx with other profilers, on an empty function and on a Django service.

use std::path::{Path, PathBuf};
use std::process::Command;

use perf_event::Builder;
use perf_event::events::Breakpoint;
use perfx_tests::python::{Python, TOOLS_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::Value;

use super::statistics::Estimate;
use super::{assert_complete, number, row};
use crate::provision;

const BARE: &str = "nothing";
const CONTROL: &str = "nothing (the control)";
const TRAP: &str = "a bare watchpoint";
const WATCH: &str = "perfx, `watch`";
const HOOK: &str = "perfx, `hook`";
const HOOK_TIMED: &str = "perfx, `hook` with `--timing-only`";
/// This times every function of the application whose mean duration is at least [`SLOW_NS`].
const HOOK_ALL_SLOW: &str = "perfx, `hook` with `--timing-only` on every function of 10 µs or more";
const FLIGHT: &str = "PyFlightProfiler";
const BPFTRACE: &str = "bpftrace";
const ALL: [&str; 8] = [CONTROL, TRAP, WATCH, HOOK, HOOK_TIMED, FLIGHT, "py-spy", "cProfile"];

const SLOW_NS: f64 = 10_000.0;

/// Each tool's name, with its three figures from each round. The figures are those that `measure` returns in
/// `tests/workloads/other_profilers.py`.
struct Rounds(Vec<(&'static str, Vec<[f64; 3]>)>);

impl Rounds {
    /// Runs the rounds. Each gives every tool a turn, in rotating order. A tool that does not start is left
    /// out.
    fn run(python: &Python, packages: &Path, twins: &str, tools: &[&'static str], rounds: usize) -> Self {
        let mut controller = start_controller(python, packages);
        let mut target = controller.ask(&format!("other_profilers.set_up(other_profilers.{twins})"));
        if tools.contains(&HOOK_ALL_SLOW) {
            target["slow_functions"] = slow_functions(&mut controller, &target).into();
        }
        let mut found: Vec<_> = [BARE].iter().chain(tools).map(|&tool| (tool, Vec::new())).collect();
        for round in 0..rounds {
            for turn in 0..found.len() {
                let (tool, figures) = &mut found[(turn + round) % (tools.len() + 1)];
                if figures.len() == round {
                    let measured = measure_under(tool, &mut controller, &target);
                    figures.extend(measured.map_err(|why| eprintln!("SKIPPED {tool}: {why}")));
                }
            }
        }
        found.retain(|(_, figures)| figures.len() == rounds);
        Self(found)
    }

    fn of(&self, tool: &str, figure: usize) -> Option<Vec<f64>> {
        let (_, rounds) = self.0.iter().find(|(name, _)| *name == tool)?;
        Some(rounds.iter().map(|figures| figures[figure]).collect())
    }

    /// Estimates the ratio of a tool's figure to that of `other` in the same round.
    fn against(&self, tool: &str, other: &str, figure: usize) -> Option<Estimate> {
        let pairs = self.of(tool, figure)?.into_iter().zip(self.of(other, figure)?);
        Some(Estimate::of(pairs.map(|(one, other)| one / other).collect()))
    }
}

/// Starts `tests/workloads/other_profilers.py` in a network namespace of its own.
pub fn start_controller(python: &Python, packages: &Path) -> Workload {
    let mut command = Command::new("unshare");
    python.environment(command.arg("--net").arg(&python.executable));
    command.arg(workload::folder().join("driver.py")).arg("other_profilers").env("PYTHONPATH", packages);
    command.env("LD_LIBRARY_PATH", packages.join("debian/usr/lib/x86_64-linux-gnu"));
    Workload::spawn(&mut command)
}

/// Times every function that a request calls in the application, and returns the `--func` options for those
/// whose mean duration is at least [`SLOW_NS`].
fn slow_functions(controller: &mut Workload, target: &Value) -> String {
    let selectors = controller.ask("other_profilers.application_functions()");
    let selectors = selectors.as_array().expect("a list");
    let options = func_options(selectors.iter());
    let pid = number(&target["pid"]) as u32;
    let tracer = Tracer::attach(pid, &format!("{options} --engine hook --timing-only"));
    controller.ask("other_profilers.measure()");
    let result = tracer.stop().json();

    let functions = result["functions"].as_array().expect("a list");
    let called: Vec<_> = functions.iter().filter(|function| function["calls"] != 0).collect();
    let slow: Vec<_> =
        called.iter().filter(|function| number(&function["metrics"]["wall_ns"]["mean"]) >= SLOW_NS).collect();
    let calls: f64 = slow.iter().map(|function| number(&function["calls"])).sum();
    let found = format!(
        "{} of {}, with {:.0} calls a request",
        slow.len(),
        called.len(),
        calls / number(&target["calls"])
    );
    row("functions in a Django request whose mean duration is 10 µs or more", &found, "", "");
    func_options(slow.iter().map(|function| &function["name"]))
}

fn func_options<'a>(selectors: impl Iterator<Item = &'a Value>) -> String {
    let options = selectors.map(|selector| format!("--func {}", selector.as_str().expect("a selector")));
    options.collect::<Vec<_>>().join(" ")
}

fn measure_under(tool: &str, controller: &mut Workload, target: &Value) -> Result<[f64; 3], String> {
    let measure = |controller: &mut Workload| {
        let figures = controller.ask("other_profilers.measure()");
        [0, 1, 2].map(|index| number(&figures[index]))
    };
    let pid = number(&target["pid"]) as u32;
    let text = |key: &str| target[key].as_str().expect("a name");
    let function = format!("{}.{}", text("module"), text("function"));
    Ok(match tool {
        BARE | CONTROL => measure(controller),
        TRAP => {
            let mut bare =
                Builder::new(Breakpoint::write(target["address"].as_u64().expect("an address"), 4));
            bare.observe_pid(pid.cast_signed()).sample_period(1).enabled(true);
            let _watchpoint = bare.build().expect("a free debug register");
            measure(controller)
        }
        WATCH => {
            let tracer = Tracer::attach(pid, &format!("--func {function} --engine watch"));
            let figures = measure(controller);
            assert!(number(&tracer.stop().json()["functions"][0]["calls"]) >= 409.0, "calls were missed");
            figures
        }
        HOOK | HOOK_TIMED | HOOK_ALL_SLOW => {
            let options = match tool {
                HOOK => format!("--func {function}"),
                HOOK_TIMED => format!("--func {function} --timing-only"),
                _ => format!("{} --timing-only", text("slow_functions")),
            };
            let tracer = Tracer::attach(pid, &format!("{options} --engine hook"));
            let figures = measure(controller);
            assert_complete(&tracer.stop().json(), &function, number(&target["calls"]));
            figures
        }
        BPFTRACE if crate::shell::find_program(tool).is_none() => return Err("it is not on PATH".to_owned()),
        _ => {
            let refusal = controller.ask(&format!("other_profilers.start('{tool}')"));
            let figures = refusal.is_null().then(|| measure(controller));
            controller.ask("other_profilers.stop()");
            figures.ok_or_else(|| format!("it did not start: {refusal}"))?
        }
    })
}

fn print_row(
    measure: &str,
    found: Option<Estimate>,
    target: &str,
    verdict: impl Fn(Estimate) -> &'static str,
) {
    let shown = found.map_or_else(|| "skipped".to_owned(), |found| found.to_string());
    row(measure, &shown, target, found.map_or("", verdict));
}

fn print_tool(label: &str, tool: &str, calls: &Rounds, requests: &Rounds) {
    let cells = [
        calls.of(tool, 0).map(Estimate::of),
        calls.against(tool, BARE, 1),
        requests.against(tool, BARE, 0),
        requests.against(tool, BARE, 1),
    ];
    let cells = cells.map(|cell| cell.map_or_else(|| "skipped".to_owned(), |cell| cell.to_string()));
    println!("| {label} | {} |", cells.join(" | "));
}

/// Prints Django's throughput under `tool`, with a verdict if `least` gives a target.
fn print_throughput(requests: &Rounds, view: &str, tool: &str, least: Option<f64>) {
    let request_ms = Estimate::of(requests.of(BARE, 2).expect("the baseline ran")).median;
    let control = requests.against(CONTROL, BARE, 0).expect("the control ran");
    let found = requests.against(tool, BARE, 0).expect("perfx ran");
    let judged = match least {
        Some(least) => format!("at least {least} | {}", found.at_least(least)),
        None => " | ".to_owned(),
    };
    println!(
        "| Django's throughput under {tool}; {view}, {request_ms:.2} ms a request | {found} | {control} | {judged} |"
    );
}

pub fn python_and_packages() -> (Python, PathBuf) {
    (Python::conda(TOOLS_MINOR), provision::other_profilers(TOOLS_MINOR).expect("Django can be installed"))
}

pub fn hook_against_flight_profiler() {
    let (python, packages) = python_and_packages();
    let calls = Rounds::run(&python, &packages, "Caller", &[HOOK, HOOK_TIMED, FLIGHT], 15);
    let measure = |tool| format!("a traced call under {tool}, against {FLIGHT}'s");
    let timed = calls.against(HOOK_TIMED, FLIGHT, 0);
    print_row(&measure(HOOK_TIMED), timed, "at most 0.01", |found| found.at_most(0.01));
    print_row(&measure(HOOK), calls.against(HOOK, FLIGHT, 0), "", |_| "");
    for tool in [HOOK_TIMED, HOOK, FLIGHT] {
        print_row(&format!("µs added to a call by {tool}"), calls.of(tool, 0).map(Estimate::of), "", |_| "");
    }
}

pub fn django_under_hook() {
    let (python, packages) = python_and_packages();
    let requests = Rounds::run(&python, &packages, "Server", &[CONTROL, HOOK, HOOK_TIMED, HOOK_ALL_SLOW], 21);
    for (tool, least) in [(HOOK, 0.97), (HOOK_TIMED, 0.985), (HOOK_ALL_SLOW, 0.94)] {
        print_throughput(&requests, "a small page", tool, Some(least));
    }
}

/// Compares all the tools. The hook engine's targets are judged by the two benchmarks above. This prints a
/// second table after its rows, so it must be the last benchmark.
pub fn side_by_side() {
    let (python, packages) = python_and_packages();
    let calls = Rounds::run(&python, &packages, "Caller", &ALL, 21);
    let requests = Rounds::run(&python, &packages, "Server", &ALL, 21);
    let large = Rounds::run(&python, &packages, "Server, 50_000", &[CONTROL, WATCH, HOOK], 15);

    let measure = format!("a traced call under {WATCH}, against {FLIGHT}'s");
    print_row(&measure, calls.against(WATCH, FLIGHT, 0), "at most 0.5", |found| found.at_most(0.5));
    print_throughput(&requests, "a small page", WATCH, Some(0.95));
    for tool in [WATCH, HOOK] {
        print_throughput(&large, "50 KB", tool, None);
    }

    println!("\n| tool | µs added to a traced call | untraced calls' time | Django's throughput | its p99 |");
    println!("| --- | --- | --- | --- | --- |");
    for tool in ALL {
        print_tool(tool, tool, &calls, &requests);
    }
    if let Some((python, packages)) = Python::with_usdt().zip(provision::other_profilers(9).ok()) {
        let [calls, requests] =
            ["Caller", "Server"].map(|twins| Rounds::run(&python, &packages, twins, &[BPFTRACE], 7));
        print_tool("bpftrace on USDT, on 3.9", BPFTRACE, &calls, &requests);
    }
}
