//! The helper never waits for perfx, and what it cannot record is counted or leaves a gap in the coverage.

use std::process::Command;

use perfx_tests::paths;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::assertions::{assert_counts, assert_refused, assert_warns};
use crate::support::json::{counts, is_within, losses, number, outline};
use crate::support::processes::wait_until;
use crate::support::schema::assert_fits_the_schema;

const HOOK: &str = "--engine hook --timing-only";

#[test]
fn a_full_ring_drops_whole_calls_and_counts_them() {
    for minor in [10, python::QUICK_MINOR] {
        let mut workload = Workload::start(&Python::conda(minor), "service");
        let tracer =
            Tracer::attach(workload.pid, &format!("--func service.repeat --func service.first {HOOK}"));
        tracer.while_frozen(|| workload.ask("service.repeat(service.first, 150_000)"));
        let result = tracer.stop().json();

        let recorded = number(&result["functions"][1]["calls"]);
        assert!(recorded > 100_000.0, "{recorded}");
        assert_eq!(losses(&result), [format!("ring_buffer_full={}", 150_000.0 - recorded)]);
        assert_eq!(result["functions"][0]["calls"], 1, "the end of an admitted call still fits");
        assert_eq!(result["functions"][1]["lower_bounds"][0], "calls");
    }
}

#[test]
fn the_last_calls_of_a_killed_process_are_kept() {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "service");
    let tracer = Tracer::attach(workload.pid, &format!("--func service.first {HOOK}"));
    tracer.while_frozen(|| {
        workload.send("service.repeat(service.first, 70), os.kill(os.getpid(), 9)");
        workload.finish()
    });
    assert_eq!(counts(&tracer.wait().json()), json!({"service.first": [70, 0]}));
}

#[test]
fn a_fork_makes_no_system_call_that_a_later_seccomp_filter_could_kill() {
    const KILL_PROCESS: u32 = 0x8000_0000;
    // These are `memfd_create`, `ftruncate`, `madvise` and `mremap`.
    const FORBIDDEN: [u32; 4] = [319, 77, 28, 25];
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "service self_checking");
    let tracer = Tracer::attach(workload.pid, &format!("--func service.first {HOOK}"));
    for call in FORBIDDEN {
        assert_eq!(workload.ask(&format!("self_checking.install_seccomp_filter({call}, {KILL_PROCESS})")), 0);
    }
    assert_eq!(workload.ask("service.call_in_a_child(30)"), 0);
    assert_eq!(counts(&tracer.stop().json()), json!({"service.first": [30, 0]}));
    assert_eq!(workload.ask("service.call_in_a_child(30)"), 0);
}

/// Returns the events that `sys.monitoring`'s tools have asked for, globally and in `service.first`.
fn monitored_events(workload: &mut Workload) -> Value {
    workload.ask(
        "service.first() or [(sys.monitoring.get_events(tool), \
         sys.monitoring.get_local_events(tool, service.first.__code__)) for tool in range(6)]",
    )
}

#[test]
fn the_helper_pauses_while_perfx_is_stopped_and_leaves_once_perfx_is_gone() {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "service");
    let untraced = monitored_events(&mut workload);
    let arguments = format!("--func service.first --func service.second --func service.nap {HOOK}");
    let mut tracer = Tracer::attach(workload.pid, &format!("{arguments} --slower-than 1ms"));
    let local_events = |workload: &mut Workload| -> f64 {
        monitored_events(workload).as_array().unwrap().iter().map(|tool| number(&tool[1])).sum()
    };
    let while_tracing = local_events(&mut workload);
    workload.ask("service.repeat(service.second, 5)");
    tracer.signal(Signal::STOP);
    wait_until(|| local_events(&mut workload) < while_tracing);
    workload.ask("service.repeat(service.second, 100)");
    tracer.signal(Signal::CONT);
    wait_until(|| local_events(&mut workload) >= while_tracing);
    workload.ask("service.nap(0.002)");
    tracer.wait_for("slow: service.nap");
    workload.ask("service.repeat(service.second, 7)");

    let result = tracer.stop().json();
    let function = &result["functions"][1];
    assert!(function["calls"] == 12 && number(&function["coverage"]) < 1.0, "{function}");
    assert_warns(&result, "perfx was stopped");
    assert_eq!(monitored_events(&mut workload), untraced);

    drop(Tracer::attach(workload.pid, &arguments));
    wait_until(|| monitored_events(&mut workload) == untraced);
}

#[test]
fn the_guard_throttles_only_the_hot_function_and_cuts_no_call() {
    for minor in [10, python::QUICK_MINOR] {
        let mut workload = Workload::start(&Python::conda(minor), "busy_service");
        let selectors = "--func busy_service.handle --func busy_service.quiet_then_burst";
        let tracer = Tracer::guarded(workload.pid, &format!("{selectors} --engine hook --max-overhead 1"));
        let calls = workload.ask("sum(busy_service.quiet_then_burst(0, 0.1) for _ in range(40))");
        let result = tracer.stop().json();

        let [hot, long] = &result["functions"].as_array().unwrap()[..] else { panic!("{result}") };
        assert!(number(&hot["coverage"]) < 0.5 && (1.0..number(&calls)).contains(&number(&hot["calls"])));
        assert!(number(&result["overhead"]["gaps"]) >= 2.0, "{}", result["overhead"]);
        assert_eq!(json!([long["calls"], long["coverage"]]), json!([40, 1.0]));
        assert_eq!(json!([hot["censored"], long["censored"], losses(&result)]), json!([null, null, []]));
        assert!(result["warning_codes"].as_array().unwrap().contains(&json!("throttled")));
        assert_fits_the_schema(&result);
    }
}

/// perfx is shown another clock source, so the helper must use the monotonic clock. The target's own is a
/// day ahead, in a time namespace.
#[test]
fn without_the_cpus_counter_the_times_still_line_up_with_the_kernels() {
    const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let python = Python::conda(python::QUICK_MINOR);
    let mut target = Command::new("unshare");
    python.environment(target.args(["--time", "--monotonic=86400", "--fork", "--kill-child"]));
    target.arg(&python.executable).arg(workload::folder().join("driver.py")).arg("service");
    let mut workload = Workload::spawn(&mut target);

    let script = format!("mount --bind /dev/null {CLOCK_SOURCE} && exec \"$0\" \"$@\"");
    let mut perfx = Command::new("unshare");
    perfx.args(["--mount", "sh", "-c", &script]).arg(paths::perfx());
    let arguments = "--func service.nap --engine hook --format json --no-save";
    let tracer = Tracer::armed(perfx.args(format!("trace --pid {} {arguments}", workload.pid).split(' ')));
    workload.ask("service.repeat(service.nap, 9, 0.02)");
    let result = tracer.stop().json();

    assert_eq!((counts(&result), losses(&result)), (json!({"service.nap": [9, 0]}), vec![]));
    let metrics = &result["functions"][0]["metrics"];
    assert!(is_within(&metrics["sleep_ns"]["median"], 20e6, 0.1), "{metrics}");
    assert!(number(&metrics["cpu_ns"]["median"]) < 1e6, "{metrics}");
}

#[test]
fn a_call_that_holds_the_first_wait_of_a_new_process_has_its_time_split() {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "service busy_service");
    let tracer = Tracer::attach(workload.pid, "--func service.nap --engine hook");
    workload.ask("[os.waitpid(busy_service.fork(lambda: service.nap(0.005)), 0) for _ in range(5)]");
    assert_eq!(tracer.stop().json()["functions"][0]["metrics"]["sleep_ns"]["count"], 5);
}

#[test]
fn a_throttled_function_is_left_out_of_the_tree_of_its_callers_and_callees() {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "busy_service");
    let selectors = "--func busy_service.serve_for --func busy_service.dispatch --func busy_service.handle";
    let tracer = Tracer::guarded(workload.pid, &format!("{selectors} {HOOK} --max-overhead 1"));
    let rounds = workload.ask("busy_service.serve_for(1.5)");
    let result = tracer.stop().json();

    assert_eq!(outline(&result["tree"]), format!("serve_for 1(handle {rounds})"));
    assert!(result["functions"][0]["metrics"]["self_ns"]["unavailable"].is_string());
}

#[test]
fn short_lived_forks_begin_throttled_once_their_predecessors_have_used_the_budget() {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "service");
    let tracer = Tracer::guarded(workload.pid, &format!("--func service.first {HOOK} --max-overhead 1"));
    workload.ask("[service.call_in_a_child(20_000) for _ in range(200)]");
    let function = &tracer.stop().json()["functions"][0];
    assert!((20_000.0..1e6).contains(&number(&function["calls"])), "{}", function["calls"]);
    assert!(number(&function["cpu_coverage"]) < 0.8, "{}", function["cpu_coverage"]);
}

#[test]
fn limits_on_file_size_and_address_space_kill_nobody() {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "service resource");
    let arguments =
        format!("trace --pid {} --func service.first {HOOK} --format json --no-save", workload.pid);
    let mut limited = Command::new("prlimit");
    limited.arg("--fsize=20000000").arg(paths::perfx()).args(arguments.split(' '));
    assert_counts(&mut workload, Tracer::armed(&mut limited));

    workload.ask("resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))");
    assert_refused(&tracer::run(&arguments), &["limit on address space"]);
    assert_eq!(workload.ask("1"), 1);
}
