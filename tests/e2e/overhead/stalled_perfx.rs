//! A perfx that is stopped, busy or blocked leaves the target running at full speed, and can still be ended.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::{Tracer, children, is_in_state};
use perfx_tests::workload::Workload;
use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::support::assertions::assert_warns;
use crate::support::json::{losses, number};
use crate::support::processes::{take_registers, wait_until};

/// Waits until the probes are disarmed, which shows in the speed of an empty call. An armed probe slows that
/// call by far more than the factor of four that is allowed here, so noise does not matter.
fn wait_for_full_speed(workload: &mut Workload, untraced_ns: f64) {
    wait_until(|| number(&workload.ask("busy_service.call_ns()")) < 4.0 * untraced_ns);
}

#[test]
fn the_watchdog_disarms_the_probes_of_a_stopped_perfx() {
    for (engine, minor) in [("watch", python::QUICK_MINOR), ("uprobe", 10)] {
        let mut workload = Workload::start(&Python::conda(minor), "busy_service service");
        let untraced_ns = number(&workload.ask("busy_service.call_ns()"));
        let selectors =
            "--func busy_service.handle --func service.first --func service.nap --slower-than 1ms";
        let mut tracer = Tracer::attach(workload.pid, &format!("{selectors} --engine {engine}"));
        workload.ask("service.repeat(service.first, 5)");
        tracer.signal(Signal::STOP);
        wait_for_full_speed(&mut workload, untraced_ns);
        workload.ask("service.repeat(service.first, 100)");
        tracer.signal(Signal::CONT);
        wait_until(|| number(&workload.ask("busy_service.call_ns()")) > 4.0 * untraced_ns);
        workload.send("[service.nap(0.002) for _ in range(100)] and None");
        tracer.wait_for("slow: service.nap");
        workload.reply();
        workload.ask("service.repeat(service.first, 7)");

        let result = tracer.stop().json();
        let function = &result["functions"][1];
        assert_eq!(function["calls"], 12, "{engine}");
        assert!(number(&function["coverage"]) < 1.0 && function["censored"].is_object(), "{function}");
        assert_warns(&result, "perfx was stopped");
        assert!(!result["warnings"].to_string().contains("Raise --max-overhead"), "{}", result["warnings"]);
    }
}

#[test]
fn under_nohup_a_hangup_does_not_end_the_trace() {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "busy_service");
    let arguments =
        format!("trace --pid {} --func busy_service.handle --count 1 --format json --no-save", workload.pid);
    let tracer = Tracer::armed(Command::new("nohup").arg(paths::perfx()).args(arguments.split(' ')));
    tracer.signal(Signal::HUP);
    workload.ask("busy_service.compute(0.1), busy_service.handle()");
    assert_eq!(tracer.wait().json()["ended_by"], "count");
}

#[test]
fn the_watchdog_ends_with_perfx_however_that_ends() {
    let workload = Workload::start(&Python::conda(python::QUICK_MINOR), "busy_service");
    for signal in [Signal::INT, Signal::KILL] {
        let tracer = Tracer::attach(workload.pid, "--func busy_service.handle");
        let [watchdog] = children(tracer.pid())[..] else { panic!("perfx has one child") };
        tracer.signal(signal);
        tracer.wait();
        wait_until(|| !fs::exists(format!("/proc/{watchdog}")).unwrap() || is_in_state(watchdog, 'Z'));
        wait_until(|| take_registers(workload.pid, 4).len() == 4);
    }
}

/// The test stops only the session's thread, with ptrace. That simulates a session that is busy with a long
/// search of the target's memory.
#[test]
fn the_guard_does_not_wait_for_the_session() {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "busy_service");
    let untraced_ns = number(&workload.ask("busy_service.call_ns()"));
    let tracer = Tracer::guarded(workload.pid, "--func busy_service.handle");
    let ptrace = |request| {
        // SAFETY: none of these requests takes a pointer.
        assert_eq!(unsafe { libc::ptrace(request, tracer.pid(), 0, 0) }, 0);
    };
    ptrace(libc::PTRACE_SEIZE);
    ptrace(libc::PTRACE_INTERRUPT);
    wait_until(|| is_in_state(tracer.pid(), 't'));
    workload.ask("busy_service.quiet_then_burst(0, 0.3)");
    wait_for_full_speed(&mut workload, untraced_ns);
    ptrace(libc::PTRACE_DETACH);

    let result = tracer.stop().json();
    assert_warns(&result, "--max-overhead");
    assert!(!result["warnings"].to_string().contains("perfx was stopped"), "{}", result["warnings"]);
    assert!(losses(&result).iter().all(|loss| loss.starts_with("cut_by_gap")), "{}", result["lost"]);
}

#[test]
fn a_signal_ends_a_perfx_whose_stderr_is_a_full_pipe() {
    let project = Project::with(&[]);
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "service");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let arguments = "--func service.first --slower-than 1ns --max-overhead off --output result.json";
    let mut command = project.command(&format!("trace --pid {} {arguments}", workload.pid));
    let mut perfx = command.stdin(Stdio::null()).stderr(writer.try_clone().unwrap()).spawn().unwrap();
    // The reading end stays open, so that a write blocks and does not fail.
    let reader = std::thread::spawn(move || {
        BufReader::new(&reader).lines().map_while(Result::ok).find(|line| line.starts_with("perfx: tracing"));
        reader
    });
    wait_until(|| reader.is_finished());

    writer.write_all(&vec![b'.'; rustix::pipe::fcntl_getpipe_size(&writer).unwrap()]).unwrap();
    workload.ask("service.repeat(service.first, 2_000)");
    rustix::process::kill_process(Pid::from_child(&perfx), Signal::TERM).unwrap();
    wait_until(|| perfx.try_wait().unwrap().is_some());
    let result: serde_json::Value =
        serde_json::from_reader(File::open(project.path("result.json")).unwrap()).unwrap();
    assert_eq!(json!([perfx.wait().unwrap().code(), result["functions"][0]["calls"]]), json!([0, 2_000]));
}
