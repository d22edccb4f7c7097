//! `--block` times a range of lines, however control leaves it.

use perfx_tests::launched::Launched;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};

use crate::support::assertions::assert_refused;
use crate::support::json::{counts, losses, number, outline};

const NAMES: [&str; 7] = ["exits", "caught", "loop", "inner", "awaits", "whole", "short"];

fn lines_of(name: &str) -> (usize, usize) {
    let source = std::fs::read_to_string(workload::folder().join("line_blocks.py")).unwrap();
    let line = |mark: String| 1 + source.lines().skip(1).position(|line| line.contains(&mark)).unwrap() + 1;
    (line(format!("# {name}")), line(format!("# /{name}")))
}

fn block(name: &str) -> String {
    let (first, last) = lines_of(name);
    format!("line_blocks.py:{first}-{last}")
}

fn all_blocks() -> String {
    format!("--func line_blocks.loops --block {}", NAMES.map(block).join(" --block "))
}

/// Checks the counts and times. Each block sleeps for 2 ms, `inner` for 1 ms, and the lines around them for 4
/// ms.
fn assert_exact(result: &Value, truth: &Value, label: &str) {
    assert_eq!(losses(result), [""; 0], "{label}");
    for name in NAMES {
        assert_eq!(counts(result)[block(name)], truth[name], "{name} on {label}");
        let function =
            result["functions"].as_array().unwrap().iter().find(|one| one["name"] == block(name)).unwrap();
        let least = number(&function["metrics"]["wall_ns"]["min"]);
        assert!(
            (if name == "inner" { 1e6 } else { 2e6 }..4e6).contains(&least),
            "{name} on {label}: {least}"
        );
        assert_eq!(function["metrics"]["suspended_ns"]["min"].as_u64() >= Some(1_000_000), name == "awaits");
    }
    let [outer, inner] = ["loop", "inner"].map(|name| block(name).replace("line_blocks.py:", ""));
    assert!(
        outline(&result["tree"]).contains(&format!("loops 5({outer} 5({inner} 10))")),
        "{}",
        outline(&result["tree"])
    );
}

#[test]
fn a_launched_command_has_blocks_on_every_version() {
    for python in Python::for_engine("hook") {
        let mut launched = Launched::start(&python, &all_blocks(), "line_blocks");
        let truth = launched.ask("line_blocks.run()");
        assert_exact(&launched.finish().json(), &truth, &python.label);

        let script = Launched::spawn(&python, &format!("--block {}", block("script")), |command| {
            command.arg(&python.executable).arg("line_blocks.py").current_dir(workload::folder());
        });
        assert_eq!(counts(&script.finish().json())[block("script")], json!([3, 0]), "{}", python.label);
    }
}

#[test]
fn a_running_process_has_blocks_from_3_12() {
    for python in Python::for_engine("hook") {
        let mut workload = Workload::start(&python, "line_blocks");
        if python.minor < 12 {
            let refused =
                tracer::run(&format!("trace --pid {} --engine hook {}", workload.pid, all_blocks()));
            assert_refused(&refused, &["only in a command that perfx launches"]);
            continue;
        }
        let tracer = Tracer::attach(workload.pid, &format!("--engine hook {}", all_blocks()));
        let truth = workload.ask("line_blocks.run()");
        assert_exact(&tracer.stop().json(), &truth, &python.label);
    }
}

#[test]
fn an_exception_from_a_signal_handler_reaches_the_program() {
    // The helper compiles its script under the name `<perfx>`, and this audit hook raises the signal just
    // then.
    let trap = "signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7)), (once := [signal.SIGUSR1]), \
                sys.addaudithook(lambda event, what: event == 'compile' and what[1] == '<perfx>' and once and signal.raise_signal(once.pop()))";
    for python in [10, 13].map(Python::conda) {
        let mut launched = Launched::start(&python, &format!("--block {}", block("whole")), "signal");
        launched.ask(trap);
        launched.workload.send("__import__('line_blocks')");
        let finished = launched.finish();
        assert!(finished.stderr.contains("exit status 7"), "{finished:?}");
    }
}

#[test]
fn ranges_that_cannot_be_timed_are_refused() {
    let workload = Workload::start(&Python::conda(12), "line_blocks");
    let across = format!("line_blocks.py:{}-{}", lines_of("exits").0, lines_of("caught").1);
    let to_next_def = format!("line_blocks.py:{}-{}", lines_of("caught").0, lines_of("loop").0 - 2);
    let cases = [
        (block("exits"), "--engine hook (runs a helper"),
        ("line_blocks.py:9000-9001 --engine hook".to_owned(), "holds no code"),
        ("other.py:1-2 --engine hook".to_owned(), "no module from other.py"),
        (format!("{across} --engine hook"), "more than one function"),
        (format!("{to_next_def} --engine hook --duration 100ms"), "more than one function"),
        ("a.py:1-5 --block a.py:3-9".to_owned(), "overlap"),
    ];
    for (arguments, text) in cases {
        assert_refused(
            &tracer::run(&format!("trace --pid {} --block {arguments}", workload.pid)),
            &[text, "fix:"],
        );
    }

    let finished =
        Launched::start(&Python::conda(13), &format!("--block {to_next_def}"), "line_blocks").finish();
    assert!(finished.code == Some(2) && finished.stderr.contains("more than one function"), "{finished:?}");

    let (first, _) = lines_of("loop");
    let finished = Launched::start(
        &Python::conda(10),
        &format!("--block line_blocks.py:{first}-{}", first + 1),
        "line_blocks",
    )
    .finish();
    assert!(finished.code == Some(2) && finished.stderr.contains("cuts through a statement"), "{finished:?}");
}
