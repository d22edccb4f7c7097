//! The live views draw the right things, and restore the terminal.
//!
//! They run under a shell with job control, and a terminal emulator reads the screen.

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::findings::service::{FLASK, Service};
use crate::support::cgroups::ScratchCgroup;
use crate::support::exporter::{ESCAPED_NAME, Exporter, driver_with_protocols, start_handlers};
use crate::support::processes::wait_until;

/// This pattern matches when the shell's prompt is the last thing on the screen.
const PROMPT: &str = r"^\$\Z";
/// A terminal with this many rows has room for a whole summary.
const TALL: u16 = 130;

struct Terminal(Workload);

impl Terminal {
    fn open(rows: u16) -> Self {
        let mut command = driver_with_protocols("terminal_emulator");
        command.env("PERFX", paths::perfx()).env("PERFX_STORE", paths::store());
        let mut terminal = Self(Workload::spawn(command.env_remove("SUDO_UID").env_remove("SUDO_GID")));
        terminal.0.ask(&format!("(shell := terminal_emulator.Shell({rows}))"));
        terminal
    }

    fn press(&mut self, keys: &str) {
        self.0.ask(&format!("shell.type({})", json!(keys)));
    }

    /// Clears the screen, and types a command line.
    fn run(&mut self, line: &str) {
        self.0.ask("shell.screen.reset(), shell.take_output()");
        self.press(&format!("{line}\n"));
    }

    fn resize(&mut self, columns: u16, rows: u16) {
        self.0.ask(&format!("shell.resize({columns}, {rows})"));
    }

    fn shows(&mut self, patterns: &[&str]) -> Value {
        let screen = self.0.ask(&format!("shell.wait_for({})", json!(patterns)));
        assert_eq!(screen["missing"], json!([]), "\n{}", screen["text"].as_str().unwrap());
        screen
    }

    /// Checks that the shell has the terminal back with its modes restored, and that the screen matches.
    fn is_left_with(&mut self, patterns: &[&str]) {
        let screen = self.shows(&[patterns, &[PROMPT]].concat());
        assert_eq!(screen["is_restored"], true, "{screen}");
    }

    fn signal(&mut self, signal: Signal) {
        let job = Pid::from_raw(self.0.ask("shell.job()").as_i64().unwrap() as i32).unwrap();
        rustix::process::kill_process(job, signal).unwrap();
    }

    /// Moves the cursor to the row that holds `name`, and presses Enter. The rows keep changing places, so
    /// the cursor moves one row at a time.
    fn trace_in_top(&mut self, name: &str) {
        let mut step = "k";
        wait_until(|| {
            // The key `s` switches the sort order. Once the screen has shown the other order and then the
            // first again, perfx has also handled the key that moves the cursor.
            self.press(&format!("{step}s"));
            self.shows(&["wall time ▼"]);
            self.press("s");
            let screen = self.shows(&["CPU time ▼", "^> ", r"^Enter .* by wall time"]);
            let rows: Vec<&str> = screen["text"].as_str().unwrap().lines().collect();
            let at = rows.iter().position(|row| row.starts_with("> ")).unwrap();
            step = if rows[..at].iter().any(|row| row.contains(name)) { "k" } else { "j" };
            rows[at].contains(name)
        });
        self.press("\r");
    }

    fn output(&mut self) -> String {
        self.0.ask("shell.take_output()").as_str().unwrap().to_owned()
    }
}

fn trace(workload: &Workload, arguments: &str) -> String {
    format!("$PERFX trace --pid {} --func handlers.handle {arguments}", workload.pid)
}

#[test]
fn a_trace_is_shown_live_and_leaves_its_summary() {
    let mut workload = start_handlers();
    let mut terminal = Terminal::open(24);
    terminal.run(&trace(&workload, "--func 'handlers.odd*' --slower-than 150ms"));
    terminal.shows(&[r"\Aperfx trace .* 1 process  0:00:\d\d$", r"^> handlers.handle +0 .* - +- +- 100 %$"]);
    workload.ask("handlers.serve(40, 0.01), handlers.serve(1, 0.3, True), handlers.serve_hostile(1, 0.16)");
    let screen = terminal.shows(&[
        r"function +calls calls/s errors +median +p90 +p99 +seen$",
        r"^> handlers.handle +41 +[1-9][\d.]* +1 [\d.]+ ms [\d. ]+ ms +[\d.]+ m?s 100 %$",
        r"^Calls each second  up to \d+ +Where the time goes\n.*█ +\d+ % sleep",
        r"^Slowest each second  up to .*\n *█",
        r"^Latest slow calls  over 150 ms.*\n.*owned\\u\{7\}  sleep at odd<b>.*\n.* handlers.handle +raised; sleep at handlers.py:12$",
        r"^q stop and report.*\Z",
    ]);
    assert_eq!(json!([screen["has_colour"], screen["title"]]), json!([true, ""]));
    assert_eq!(screen["text"].as_str().unwrap().lines().count(), 24);

    terminal.press("\x1b[B");
    terminal.shows(&[r"^> ….*owned\\u\{7\} +1 "]);
    for (columns, rows, pattern) in
        [(1, 1, r"\Ap\Z"), (30, 5, r"calls +median$"), (140, TALL, r"^> handlers.odd<b>")]
    {
        terminal.resize(columns, rows);
        terminal.shows(&[pattern]);
    }
    assert!(terminal.shows(&[])["text"].as_str().unwrap().contains(&format!("handlers.{ESCAPED_NAME}")));

    terminal.press("\x1a");
    terminal.is_left_with(&["Stopped"]);
    terminal.press("fg\n");
    terminal.shows(&[r"^> handlers.odd", "^q stop"]);
    terminal.press("q");
    terminal.is_left_with(&[
        "^perfx: tracing 2 functions",
        "^slow: handlers.handle .* raised",
        "^≥41 calls, ≥1 error",
        "^Warning: perfx was stopped during the trace",
    ]);
    let output = terminal.output();
    assert!(!output.contains("\x1b]") && !output.contains('\x07'));
}

#[test]
fn a_service_is_shown_with_its_findings_and_its_routes() {
    let mut service = Service::web(&Python::conda(13), FLASK);
    let mut terminal = Terminal::open(24);
    let line = format!("$PERFX trace --pid {} --max-overhead off --slower-than 100ms", service.pid);
    let culprit = r"sleeping\s+at\s+faults.py:\d+\s+in\s+fetch_stock";

    terminal.run(&format!("{line} --engine hook"));
    terminal.shows(&[r"\Aperfx trace .*\nNo findings so far.$", "^Found Flask.* each request is timed.$"]);
    service.client.ask("client.plant('slow_route')");
    terminal.shows(&[
        &format!(r"\Aperfx trace .*\n1. GET /orders/<int:id>: (.|\n)*{culprit}"),
        r"^> flask.app.Flask.wsgi_app +14 +[\d.]+ +2 .* 100 %\n +GET /orders/<int:id> +5 +[\d.]+ +0 +\d+ ms +\d+ ms$",
        r"^  [\d:]{8} .* GET /orders/<int:id> +sleep at faults.py",
    ]);
    terminal.press("j");
    terminal.shows(&["^> +GET /orders", r"Where the time goes\n.*█ +\d+ % sleep"]);
    terminal.resize(140, TALL);
    terminal.shows(&[
        r"median +p90 +p99",
        r"^ +GET /broken +2 +[\d.]+ +2 ",
        r"^ +\(unknown\) +2 +[\d.]+ +0 ",
    ]);
    terminal.press("q");
    terminal.is_left_with(&[
        "^perfx: the same choice is",
        "^slow: flask.app.Flask.wsgi_app  GET /orders/<int:id>  ",
    ]);
    assert!(!terminal.output().contains("so far: "));

    terminal.resize(80, 24);
    terminal.run(&line);
    terminal.shows(&["^No findings so far.$", r"--engine\s+hook\s+would\s+add\s+exact\s+routes"]);
    service.client.ask("client.plant('slow_route')");
    terminal.shows(&[
        &format!(r"\Aperfx trace .*\n1. (.|\n)*{culprit}\s+\(estimate\)"),
        r"^> flask.app.Flask.wsgi_app +14 +[\d.]+ +- ",
        r"^    \S*show_order +~5 +~[\d.]+ +- +~\d+ms +~\d+ms$",
        r"^  [\d:]{8} .* ~\S*show_order +sleep",
        r"--engine\s+hook\s+would\s+add",
        "^q stop.*~ estimate",
    ]);

    terminal.press("q");
    terminal.is_left_with(&[]);
    terminal.run(&format!("{line} </dev/null"));
    terminal.shows(&[r"^\d+ s  0 calls"]);
    service.client.ask("client.plant('slow_route')");
    // The outcomes are not known, so the progress line claims no number of errors.
    terminal.shows(&["^perfx: so far: .*show_order", r"^\d+ s  14 calls  .*median"]);
    terminal.press("\x03");
    terminal.is_left_with(&[]);
}

#[test]
fn a_log_gets_each_finding_once_unless_the_trace_has_a_duration() {
    let mut service = Service::web(&Python::conda(13), FLASK);
    let mut endless = Tracer::attach(service.pid, "--engine hook --slower-than 100ms");
    service.client.ask("client.plant('slow_route')");
    let line = endless.wait_for("perfx: so far: GET /orders/<int:id>: ");
    assert!(line.contains("sleeping at faults.py"), "{line}");

    let limited = Tracer::attach(service.pid, "--duration 1h");
    // These requests take longer than the interval at which findings are worked out.
    service.client.ask("client.plant('slow_route', orders=8)");
    let log = endless.stop().stderr;
    let is_the_finding = |line: &&str| line.starts_with("perfx: so far: ") && line.contains("fetch_stock");
    assert_eq!(log.lines().filter(is_the_finding).count(), 1, "{log}");
    assert_eq!(log.matches("\nslow: flask.app.Flask.wsgi_app  GET /orders/<int:id>  ").count(), 13, "{log}");
    let limited = limited.stop();
    assert!(limited.json()["findings"] != json!([]) && !limited.stderr.contains("so far"), "{limited:?}");
}

#[test]
fn every_ending_restores_the_terminal() {
    let mut workload = start_handlers();
    let mut terminal = Terminal::open(TALL);
    let line = format!("NO_COLOR=1 {}; echo exit $?", trace(&workload, ""));
    for ending in ["Ctrl-C", "SIGTERM", "an error", "the target's exit"] {
        let fails = ending == "an error";
        terminal.run(&if fails { line.replace("--func", "--output /dev/full --func") } else { line.clone() });
        assert_eq!(terminal.shows(&["^> handlers.handle", "^q stop"])["has_colour"], false);
        match ending {
            "Ctrl-C" => terminal.press("\x1c\x03"),
            "SIGTERM" => terminal.signal(Signal::TERM),
            "an error" => terminal.press("q"),
            _ => _ = workload.finish(),
        }
        terminal.is_left_with(&["^perfx: tracing", "^0 calls", if fails { "^exit 3" } else { "^exit 0" }]);
    }
}

#[test]
fn there_is_no_live_view_unless_perfx_has_the_terminal_to_itself() {
    let workload = start_handlers();
    let mut terminal = Terminal::open(TALL);
    let brief = trace(&workload, "--duration 300ms");
    let python = Python::conda(12).executable;
    let driver = workload::folder().join("driver.py");
    let launched =
        format!("$PERFX trace --func __main__.in_the_script -- {} {}", python.display(), driver.display());
    for (line, has_progress) in [
        (format!("{brief} | cat"), true),
        (format!("{brief} </dev/null"), true),
        (format!("{brief} >&-"), true),
        (format!("{brief} 2>&1 | cat"), false),
        (format!("{brief} 2>&-"), false),
        (format!("TERM=dumb {brief}"), false),
        (format!("{brief} & wait $!"), false),
        (launched, false),
    ] {
        terminal.run(&format!("{line}; echo exit $?"));
        if line.contains(" -- ") {
            terminal.shows(&[r"^\d+$"]);
            terminal.press("in_the_script() + 41\n\x04");
            terminal.shows(&["^42$"]);
        }
        terminal.is_left_with(if line.contains(">&-") && has_progress {
            &["^exit 0"]
        } else {
            &["^exit 0", r"^\d calls?, 0 errors, 0 still"]
        });
        let output = terminal.output();
        assert!(!output.contains("\x1b[?"), "{line}: {output:?}");
        assert_eq!(output.contains(" s  0 calls"), has_progress, "{line}: {output:?}");
        assert!(!line.contains("dumb") || !output.contains('\x1b'), "{output:?}");
    }
}

#[test]
fn a_blocked_terminal_stalls_neither_the_counting_nor_the_guard() {
    let mut workload = start_handlers();
    let mut terminal = Terminal::open(TALL);
    terminal.run(&trace(&workload, "--prometheus 0 --slower-than 0s --max-overhead 1"));
    terminal.shows(&["^> handlers.handle"]);
    let exporter = Exporter::named_in(&terminal.output());
    // This is Ctrl-S, which stops the terminal's output.
    terminal.press("\x13");
    workload.ask("handlers.keep_calling(handlers.handle, pause=0)");
    wait_until(|| exporter.value("perfx_unseen_seconds_total") > 0.5);
    let calls = exporter.count("perfx_calls_total");
    wait_until(|| exporter.count("perfx_calls_total") > calls);
    terminal.shows(&["^> handlers.handle +0 "]);
    terminal.press("\x11");
    terminal.shows(&["^the probes cost more than"]);
    terminal.press("q");
    terminal.is_left_with(&["^perfx: the probes cost more than", r"^perfx: the last 10 of \d+ slow calls"]);
}

#[test]
fn without_ebpf_top_names_the_command_that_traces_the_chosen_function() {
    let mut workload = start_handlers();
    let mut terminal = Terminal::open(24);
    workload.ask("handlers.keep_calling(handlers.Cart().total)");
    terminal.run(&format!("setpriv --bounding-set=-bpf,-sys_admin $PERFX top --pid {}", workload.pid));
    terminal.shows(&[" Cart.total ", "CPU time ▼"]);
    terminal.trace_in_top("Cart.total");
    let fix = format!("perfx trace --pid {} --engine hook --func handlers.Cart.total", workload.pid);
    terminal.shows(&[
        "^cannot watch handlers.Cart.total without eBPF",
        &fix.replace(' ', r"\s+"),
        "^Enter trace it",
    ]);
}

#[test]
fn one_key_in_top_traces_the_chosen_function() {
    let mut workload = start_handlers();
    let mut terminal = Terminal::open(24);
    workload
        .ask("handlers.keep_calling(handlers.Cart().total), handlers.keep_calling(next, handlers.stream())");
    workload.ask("handlers.keep_calling(handlers.serve_hostile, 1, 0.01), handlers.keep_calling(lambda: handlers.time.sleep(1))");
    let line = format!("$PERFX top --pid {}", workload.pid);
    terminal.run(&line);
    let screen = terminal.shows(&[
        r"\Aperfx top  process \d+ \(Python 3.12",
        r"^CPU use each second  up to .* of one CPU\n.*█",
        r"^> +\d+ % .* Cart.total +handlers.py:\d+$",
        r"owned\\u\{7\} ",
        r" stream .*",
        r"<lambda>",
        r"^Enter trace it.*\Z",
    ]);
    assert_eq!(screen["title"], "");

    terminal.trace_in_top(" stream ");
    terminal.shows(&[
        "^cannot watch handlers.stream: it is a generator",
        r"--engine\s+hook",
        "^Enter trace it",
    ]);
    terminal.trace_in_top("<lambda>");
    terminal.shows(&["^no selector leads to <lambda>"]);
    terminal.resize(80, TALL);
    terminal.trace_in_top("Cart.total");
    terminal.shows(&[r"\Aperfx trace", r"^> handlers.Cart.total +[1-9]"]);
    terminal.press("q");
    terminal.is_left_with(&[
        "^perfx: sampling",
        "^By CPU time",
        "^perfx: tracing 1 function",
        r"^[1-9]\d* calls?, 0 errors",
    ]);

    terminal.run(&line);
    terminal.shows(&[" serve +driver.py", "CPU time ▼"]);
    terminal.press("\x1a");
    terminal.is_left_with(&["Stopped"]);
    terminal.press("fg\n");
    terminal.shows(&["^Enter trace it"]);
    terminal.trace_in_top(" driver.py:12");
    terminal.shows(&[r"^> driver.serve +0 "]);
    terminal.press("\x03");
    terminal.is_left_with(&["^driver.serve ", "^Still open"]);
}

#[test]
fn top_of_a_cgroup_traces_that_cgroup_and_draws_nothing_over_a_command() {
    let Some(group) = ScratchCgroup::of_each_version("live").pop() else { return };
    let mut workload = group.start("service", "");
    workload.ask("(handlers := __import__('handlers')).keep_calling(handlers.Cart().total)");
    let mut terminal = Terminal::open(TALL);
    terminal.run(&format!("$PERFX top --cgroup {}", group.folder.display()));
    terminal.shows(&[r"\Aperfx top .*/perfx-live", " Cart.total ", "CPU time ▼"]);
    terminal.trace_in_top("Cart.total");
    terminal.shows(&[r"\Aperfx trace .*/perfx-live", r"^> handlers.Cart.total +[1-9]"]);
    terminal.press("q");
    terminal.is_left_with(&["^perfx: tracing 1 function in 1 process of cgroup"]);

    let python = Python::conda(12).executable;
    terminal
        .run(&format!("$PERFX top -- {} -c 'import time; time.sleep(1); print(6 * 7)'", python.display()));
    terminal.is_left_with(&["^42$", "^By wall time"]);
    assert!(!terminal.output().contains("Enter trace it"));
}
