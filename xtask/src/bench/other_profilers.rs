//! Compares perfx with other profilers, on an empty function and on a Django service.

use std::path::Path;
use std::process::Command;

use perf_event::Builder;
use perf_event::events::Breakpoint;
use perfx_tests::python::{Python, TOOLS_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::Value;

use super::statistics::Estimate;
use super::{number, row};
use crate::provision;

const BARE: &str = "nothing";
const CONTROL: &str = "nothing (the control)";
const TRAP: &str = "a bare watchpoint";
const WATCH: &str = "perfx, `watch`";
const HOOK: &str = "perfx, `hook`";
const FLIGHT: &str = "PyFlightProfiler";
const BPFTRACE: &str = "bpftrace";
const ALL: [&str; 7] = [CONTROL, TRAP, WATCH, HOOK, FLIGHT, "py-spy", "cProfile"];

/// Each tool's name, with its three figures from each round. The figures are those that `measure` returns in
/// `tests/workloads/other_profilers.py`.
struct Rounds(Vec<(&'static str, Vec<[f64; 3]>)>);

impl Rounds {
    /// Runs the rounds. Each gives every tool a turn, in rotating order. A tool that does not start is left
    /// out.
    fn run(python: &Python, packages: &Path, twins: &str, tools: &[&'static str], rounds: usize) -> Self {
        let mut command = Command::new("unshare");
        python.environment(command.arg("--net").arg(&python.executable));
        command.arg(workload::folder().join("driver.py")).arg("other_profilers").env("PYTHONPATH", packages);
        command.env("LD_LIBRARY_PATH", packages.join("debian/usr/lib/x86_64-linux-gnu"));
        let mut controller = Workload::spawn(&mut command);
        let target = controller.ask(&format!("other_profilers.set_up(other_profilers.{twins})"));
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

fn measure_under(tool: &str, controller: &mut Workload, target: &Value) -> Result<[f64; 3], String> {
    let measure = |controller: &mut Workload| {
        let figures = controller.ask("other_profilers.measure()");
        [0, 1, 2].map(|index| number(&figures[index]))
    };
    let pid = number(&target["pid"]) as u32;
    let text = |key: &str| target[key].as_str().expect("a name");
    Ok(match tool {
        BARE | CONTROL => measure(controller),
        TRAP => {
            let mut bare =
                Builder::new(Breakpoint::write(target["address"].as_u64().expect("an address"), 4));
            bare.observe_pid(pid.cast_signed()).sample_period(1).enabled(true);
            let _watchpoint = bare.build().expect("a free debug register");
            measure(controller)
        }
        WATCH | HOOK => {
            let engine = if tool == WATCH { "watch" } else { "hook" };
            let options = format!("--func {}.{} --engine {engine}", text("module"), text("function"));
            let tracer = Tracer::attach(pid, &options);
            let figures = measure(controller);
            assert!(number(&tracer.stop().json()["functions"][0]["calls"]) >= 409.0, "calls were missed");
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

/// Runs the comparison. It prints a second table after its rows, so it must be the last benchmark.
pub fn side_by_side() {
    let python = Python::conda(TOOLS_MINOR);
    let packages = provision::other_profilers(TOOLS_MINOR).expect("Django can be installed");
    let calls = Rounds::run(&python, &packages, "Caller", &ALL, 21);
    let requests = Rounds::run(&python, &packages, "Server", &ALL, 21);
    let large = Rounds::run(&python, &packages, "Server, 50_000", &[CONTROL, WATCH, HOOK], 15);

    for (tool, target, share) in [(WATCH, "at most 0.5", 0.5), (HOOK, "at most 0.167", 1.0 / 6.0)] {
        let measure = format!("a traced call under {tool}, against {FLIGHT}'s");
        print_row(&measure, calls.against(tool, FLIGHT, 0), target, |found| found.at_most(share));
    }
    for (rounds, view, has_target) in [(&requests, "a small page", true), (&large, "50 KB", false)] {
        let request_ms = Estimate::of(rounds.of(BARE, 2).expect("the baseline ran")).median;
        let control = rounds.against(CONTROL, BARE, 0).expect("the control ran");
        for (tool, least) in [(WATCH, 0.95), (HOOK, 0.98)] {
            let found = rounds.against(tool, BARE, 0).expect("perfx ran");
            let judged = if has_target {
                format!("over {least} | {}", found.at_least(least))
            } else {
                " | ".to_owned()
            };
            println!(
                "| Django's throughput under {tool}; {view}, {request_ms:.2} ms a request | {found} | {control} | {judged} |"
            );
        }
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
