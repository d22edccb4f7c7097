//! `perfx top` samples a process, and ranks its functions by CPU time and by wall time.

use std::process::Command;

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::assertions::assert_refused;
use crate::support::json::{is_within, items, number, sampled_function};
use crate::support::users::{NOBODY, as_user, public_copy};

#[test]
fn functions_are_ranked_by_cpu_and_by_wall_time() {
    let others = Python::system().into_iter().chain([Python::free_threaded()]);
    for python in Python::versions().into_iter().chain(others) {
        let mut workload = Workload::start(&python, "marked_lines");
        workload.ask("marked_lines.start_a_sleeper()");
        let tracer = Tracer::top(workload.pid, "--rate 499 --format json");
        let truth = workload.ask("marked_lines.main_loop(1.2)");
        let result = tracer.stop().json();
        let time =
            |selector: &str, figure: &str| number(&sampled_function(&result, selector)[figure]["time_ns"]);
        let context = format!("{}: {truth} {result}", python.label);

        assert_eq!(result["functions"][0]["selector"], "planted_causes.spin", "{context}");
        assert!(
            (time("marked_lines.heavy", "total_cpu") / number(&result["cpu"]["time_ns"]) - number(&truth[0]))
                .abs()
                < 0.1,
            "{context}"
        );
        let asleep = time("marked_lines.main_loop", "self_wall") - time("marked_lines.main_loop", "self_cpu");
        assert!((asleep / 1.2e9 - number(&truth[1])).abs() < 0.1, "{context}");
        assert!(
            is_within(&result["duration_ns"], time("marked_lines.sleeps_forever", "self_wall"), 0.05),
            "{context}"
        );
        assert_eq!(sampled_function(&result, "marked_lines.sleeps_forever")["total_cpu"]["samples"], 0);
    }
}

#[test]
fn a_wrappers_pid_works_and_the_console_says_what_to_trace() {
    let python = Python::conda(12);
    let mut shell = Command::new("sh");
    python.environment(shell.args(["-c", "\"$@\"; true", "sh"]));
    let mut workload = Workload::spawn(
        shell.arg(&python.executable).arg(workload::folder().join("driver.py")).arg("marked_lines"),
    );
    let tracer = Tracer::top(workload.child.id(), "");
    workload.ask("marked_lines.main_loop(1)");
    let report = tracer.stop().stdout;
    let next = format!("Next: sudo perfx trace --pid {} --func planted_causes.spin\n", workload.child.id());
    assert!(
        [&next, "By CPU time (sampled: ", "By wall time"].iter().all(|text| report.contains(text)),
        "{report}"
    );
    assert_refused(
        &tracer::run(&format!("top --pid {} --no-subprocesses", workload.child.id())),
        &["is not running CPython"],
    );
}

#[test]
fn short_lived_children_are_sampled_from_their_birth() {
    let mut workload = Workload::start(&Python::conda(13), "marked_lines");
    let tracer = Tracer::top(workload.pid, "--rate 499 --format json");
    workload.ask("marked_lines.forks(5)");
    let result = tracer.stop().json();
    assert!(
        is_within(&sampled_function(&result, "planted_causes.spin")["self_cpu"]["time_ns"], 500e6, 0.2),
        "{result}"
    );
}

#[test]
fn it_ends_with_a_report_that_has_the_released_keys() {
    fn assert_has_keys(released: &Value, found: &Value) {
        for (key, value) in released.as_object().into_iter().flatten() {
            assert_has_keys(value, found.get(key).unwrap_or_else(|| panic!("{key} is gone")));
        }
        if let Some(first) = released.get(0) {
            assert_has_keys(first, &found[0]);
        }
    }
    let mut workload = Workload::start(&Python::conda(12), "marked_lines");
    let result = Tracer::top(workload.pid, "--duration 200ms --format json").wait().json();
    let sample = std::fs::read(paths::root().join("tests/samples/top-v1.json")).unwrap();
    assert_has_keys(&serde_json::from_slice(&sample).unwrap(), &result);
    assert_eq!(result["ended_by"], "duration");

    // The default rate takes too few samples in this time to rank the functions reliably.
    let tracer = Tracer::top(workload.pid, "--rate 499 --format json");
    workload.send("marked_lines.main_loop(0.3), sys.exit()");
    let result = tracer.wait().json();
    assert_eq!(
        (&result["ended_by"], &result["functions"][0]["function"]),
        (&"target_exit".into(), &"spin".into())
    );
}

/// A workload that runs as `nobody`, with a copy of perfx that this user can run.
struct OrdinaryUser {
    workload: Workload,
    copy: TempDir,
}

impl OrdinaryUser {
    fn start() -> Option<Self> {
        let python = Python::system()?;
        let copy = public_copy();
        let file = "known_shares.py";
        std::fs::copy(workload::folder().join(file), copy.path().join(file)).unwrap();
        let mut command = as_user(NOBODY, "", &python.executable);
        let mut workload = Workload::spawn(command.arg(copy.path().join("driver.py")).arg("known_shares"));
        // Under Yama a process may read only its descendants, unless the other allows it with this call.
        workload.ask(&format!(
            "(ctypes := __import__('ctypes')).CDLL(None).prctl({}, ctypes.c_long(-1), 0, 0, 0)",
            libc::PR_SET_PTRACER
        ));
        Some(Self { workload, copy })
    }

    fn top(&self, pid: u32, arguments: &str) -> Command {
        let mut command = as_user(NOBODY, "", &self.copy.path().join("perfx"));
        command.args(format!("top --pid {pid} {arguments}").split_whitespace());
        command
    }

    /// Samples while the workload evaluates `expression`, and returns its value and perfx's result.
    fn sample(&mut self, expression: &str) -> (Value, Value) {
        let tracer = start_without_ebpf(&mut self.top(self.workload.pid, "--rate 499 --format json"));
        let truth = self.workload.ask(expression);
        (truth, tracer.stop().json())
    }
}

fn start_without_ebpf(command: &mut Command) -> Tracer {
    let mut tracer = Tracer::spawn(command);
    tracer.wait_for("As root with eBPF, it would also");
    tracer.wait_for("perfx: sampling");
    tracer
}

/// Checks the total CPU time, and each function's share of it, against the workload's own figures.
fn assert_shares(truth: &Value, result: &Value) {
    let used_s = truth.as_object().unwrap();
    let total_s: f64 = used_s.values().map(number).sum();
    assert!(is_within(&result["cpu"]["time_ns"], total_s * 1e9, 0.1), "{truth} {result}");
    for (name, seconds) in used_s {
        let function = sampled_function(result, &format!("known_shares.{name}"));
        let share = number(&function["total_cpu"]["time_ns"]) / number(&result["cpu"]["time_ns"]);
        assert!((share - number(seconds) / total_s).abs() < 0.12, "{name}: {truth} {result}");
    }
}

#[test]
fn an_ordinary_user_gets_the_shares_of_bursts_and_of_short_threads() {
    let Some(mut user) = OrdinaryUser::start() else { return };
    for step in ["burst", "short_threads"] {
        let (truth, result) = user.sample(&format!("known_shares.run(2, known_shares.{step})"));
        assert_shares(&truth, &result);
    }
}

#[test]
fn without_ebpf_a_thread_that_waits_for_the_gil_or_a_cpu_gets_only_wall_time() {
    let Some(mut user) = OrdinaryUser::start() else { return };
    user.workload.ask("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])");
    let (_, result) = user.sample("known_shares.run(1, known_shares.busy, known_shares.waits_for_the_gil)");
    let naps = sampled_function(&result, "known_shares.naps");
    assert!(number(&naps["total_cpu"]["time_ns"]) < 0.03 * number(&result["cpu"]["time_ns"]), "{result}");
    assert!(is_within(&naps["total_wall"]["time_ns"], 1e9, 0.2), "{result}");
}

#[test]
fn without_ebpf_forks_and_execs_are_followed() {
    let Some(mut user) = OrdinaryUser::start() else { return };
    if std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0") {
        return perfx_tests::skip("Yama keeps an ordinary user from reading the workload's children");
    }
    let (_, result) = user.sample("known_shares.fork_and_exec(0.6)");
    for name in ["fork_and_exec", "after_an_exec"] {
        let function = items(&result["functions"]).iter().find(|one| one["function"] == name);
        assert!(function.is_some_and(|one| is_within(&one["total_cpu"]["time_ns"], 600e6, 0.3)), "{result}");
    }
}

#[test]
fn an_ordinary_user_is_told_of_the_hook_engine_and_is_refused_another_users_process() {
    let Some(user) = OrdinaryUser::start() else { return };
    let pid = user.workload.pid;
    let report = start_without_ebpf(&mut user.top(pid, "--duration 200ms")).wait().stdout;
    assert!(report.contains(&format!("Next: perfx trace --pid {pid} --engine hook --func ")), "{report}");

    let of_root = Workload::start(&Python::conda(12), "known_shares");
    assert_refused(
        &Tracer::spawn(&mut user.top(of_root.pid, "")).wait(),
        &["cannot read the memory", "sudo"],
    );
}

#[test]
fn where_seccomp_refuses_ebpf_or_perf_events_root_gets_the_shares_of_changing_stacks() {
    let pythons = Python::versions().into_iter().chain([Python::free_threaded()]);
    let refusals =
        [&[libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_kcmp][..], &[libc::SYS_perf_event_open]];
    for (python, calls) in pythons.zip(refusals.into_iter().cycle()) {
        let mut workload = Workload::start(&python, "known_shares");
        let calls: Vec<String> = calls.iter().map(ToString::to_string).collect();
        let mut command = Python::conda(12).command();
        command.arg(workload::folder().join("refuse_syscalls.py")).arg(calls.join(",")).arg(paths::perfx());
        command.args(format!("top --pid {} --rate 499 --format json", workload.pid).split(' '));
        let tracer = start_without_ebpf(&mut command);
        let truth = workload.ask("known_shares.run(2, known_shares.changing_stacks)");
        let result = tracer.stop().json();
        assert_shares(&truth, &result);
        // A torn stack would lack this function, which is below all the others.
        let below_all = &sampled_function(&result, "known_shares.repeat")["total_cpu"]["time_ns"];
        assert!(is_within(below_all, number(&result["cpu"]["time_ns"]), 0.02), "{}: {result}", python.label);
    }
}
