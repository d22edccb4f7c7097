//! Measures `perfx trace --pid` with no selector: what it costs Django, and how soon it shows a finding.

use std::os::unix::fs::symlink;
use std::time::Instant;

use perfx_tests::paths;
use perfx_tests::python::{self, Python, TOOLS_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::other_profilers::{python_and_packages, start_controller};
use super::statistics::{Comparison, Estimate};
use super::{assert_complete, comparison_row, number, row};
use crate::provision;

struct Engine {
    label: &'static str,
    options: &'static str,
    /// The share of its throughput that Django must keep.
    least_throughput: f64,
}

const ENGINES: [Engine; 2] = [
    Engine { label: "`watch`", options: "", least_throughput: 0.93 },
    Engine { label: "`hook` with callees", options: "--engine hook", least_throughput: 0.94 },
];

const ROUNDS: usize = 19;
/// These requests are not timed. During them, `hook` switches off the callees that are too small.
const WARM_UP_REQUESTS: u32 = 100;
const ENTRY_POINT: &str = "django.core.handlers.wsgi.WSGIHandler.__call__";

const STARTS: usize = 6;
const FIRST_FINDING_SECONDS: f64 = 5.0;
/// The live view has the finding about the shop's slow tail once it matches both of these patterns.
const FINDING: [&str; 2] = ["longer", r"views\.py:\d+"];

pub fn with_no_selector() {
    django_throughput();
    first_finding();
}

/// Each round has a turn for each engine, one for the baseline and one for the control, in rotating order.
fn django_throughput() {
    let (python, packages) = python_and_packages();
    // perfx knows a library's code by the name of its folder.
    let folder = TempDir::new().expect("a temporary folder");
    let site_packages = folder.path().join("site-packages");
    symlink(packages, &site_packages).expect("the link can be made");
    let mut controller = start_controller(&python, &site_packages);
    let target = controller.ask("other_profilers.set_up(other_profilers.Server)");

    let mut arms: [Vec<Turn>; 4] = Default::default();
    for round in 0..ROUNDS {
        for arm in (0..4).map(|turn| (turn + round) % 4) {
            arms[arm].push(take_turn(&mut controller, &target, ENGINES.get(arm)));
        }
    }
    let [watch, hook, baseline, control] = &arms;
    let against_baseline = |turns: &[Turn]| {
        Estimate::of(
            turns.iter().zip(baseline).map(|(turn, bare)| turn.throughput / bare.throughput).collect(),
        )
    };
    for (engine, turns) in ENGINES.iter().zip([watch, hook]) {
        let comparison = Comparison {
            ratio: against_baseline(turns),
            control: against_baseline(control),
            baseline: Estimate::of(baseline.iter().map(|turn| turn.request_ms).collect()).median,
        };
        let coverage = turns.iter().filter_map(|turn| turn.coverage).fold(1.0, f64::min);
        let measure = format!(
            "Django's throughput with no selector, under {}; a small page, {:.2} ms a request, {:.0} % coverage",
            engine.label,
            comparison.baseline,
            coverage * 100.0
        );
        let least = engine.least_throughput;
        comparison_row(&measure, &comparison, &format!("at least {least}"), comparison.ratio.at_least(least));
    }
}

/// What one server did beside its untraced twin.
struct Turn {
    /// The server's throughput as a share of its twin's.
    throughput: f64,
    request_ms: f64,
    /// The share of the server's work that perfx saw, if it was tracing.
    coverage: Option<f64>,
}

fn take_turn(controller: &mut Workload, target: &Value, engine: Option<&Engine>) -> Turn {
    let tracer = engine.map(|engine| Tracer::attach(number(&target["pid"]) as u32, engine.options));
    controller.ask(&format!("[len(twin.time({WARM_UP_REQUESTS})) for twin in other_profilers.twins]"));
    let figures = controller.ask("other_profilers.measure()");
    let coverage = tracer.map(|tracer| {
        let result = tracer.stop().json();
        assert_complete(&result, ENTRY_POINT, number(&target["calls"]) + f64::from(WARM_UP_REQUESTS));
        let has_callees =
            result["callees"]["functions"].as_array().is_some_and(|callees| !callees.is_empty());
        assert_eq!(has_callees, result["functions"][0]["engine"] == "hook", "only `hook` times callees");
        number(&result["functions"][0]["cpu_coverage"])
    });
    Turn { throughput: number(&figures[0]), request_ms: number(&figures[2]), coverage }
}

/// Types the command into a shell, and reads the screen until it has the finding about examples/shop.
fn first_finding() {
    let python = Python::conda(TOOLS_MINOR);
    let flask = provision::flask(&python).expect("Flask can be installed");
    let mut command = python.command();
    command.args(["-m", "shop"]).env("PYTHONPATH", flask).current_dir(paths::root().join("examples"));
    let shop = Workload::spawn(&mut command);

    let mut command = python.command();
    command.arg(workload::folder().join("driver.py")).arg("terminal_emulator");
    command.env("PYTHONPATH", python::protocols_folder()).env("PERFX", paths::perfx());
    let mut terminal = Workload::spawn(&mut command);
    terminal.ask("(shell := terminal_emulator.Shell(40)).resize(160, 40)");

    for engine in &ENGINES {
        let line = format!("\"$PERFX\" trace --pid {} --no-save {}\n", shop.pid, engine.options);
        let seconds = Estimate::of((0..STARTS).map(|_| seconds_to_finding(&mut terminal, &line)).collect());
        row(
            &format!("seconds until the first finding is on the screen, under {}", engine.label),
            &seconds.to_string(),
            &format!("at most {FIRST_FINDING_SECONDS}"),
            seconds.at_most(FIRST_FINDING_SECONDS),
        );
    }
}

fn seconds_to_finding(terminal: &mut Workload, line: &str) -> f64 {
    let mut type_and_wait = |keys: &str, patterns: &[&str]| {
        terminal.ask(&format!("shell.type({})", json!(keys)));
        let screen = terminal.ask(&format!("shell.wait_for({})", json!(patterns)));
        let text = screen["text"].as_str().expect("the screen's text");
        assert_eq!(screen["missing"], json!([]), "the screen never matched:\n{text}");
    };
    // The screen is cleared, since the report of the run before has the same finding.
    type_and_wait("printf '\\033[H\\033[2J'\n", &[r"\A\$\Z"]);
    let start = Instant::now();
    type_and_wait(line, &FINDING);
    let seconds = start.elapsed().as_secs_f64();
    type_and_wait("q", &[r"^\$\Z"]);
    seconds
}
