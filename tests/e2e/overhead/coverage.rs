//! Coverage is weighted by how much work went unseen, and takes every process into account.

use perfx_tests::python::{self, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use crate::support::assertions::assert_warns;
use crate::support::json::number;

fn start() -> Workload {
    Workload::start(&Python::conda(python::QUICK_MINOR), "busy_service subprocess")
}

#[test]
fn a_burst_that_the_guard_cuts_outweighs_a_longer_quiet_spell() {
    let mut workload = start();
    let tracer = Tracer::guarded(workload.pid, "--func busy_service.handle");
    let calls = number(&workload.ask("busy_service.quiet_then_burst(2, 0.4)"));
    let function = &tracer.stop().json()["functions"][0];
    assert!(number(&function["calls"]) < calls / 2.0);
    let coverage = number(&function["coverage"]);
    let cpu_coverage = number(&function["cpu_coverage"]);
    assert!(cpu_coverage < 0.4 && cpu_coverage < coverage, "{cpu_coverage} and {coverage}");
}

#[test]
fn workers_share_one_budget_and_their_idle_master_does_not_raise_the_coverage() {
    let mut workload = start();
    workload.ask("(workers := busy_service.Workers(8, cpus=1)) and None");
    let result = Tracer::guarded(workload.pid, "--func busy_service.handle --duration 3s").wait().json();
    // If each of the eight workers had its own budget, the overhead would be 40 %, and higher still at the
    // start of the trace.
    assert!(number(&result["overhead"]["percent"]) < 10.0, "{}", result["overhead"]);
    let function = &result["functions"][0];
    assert!(number(&function["cpu_coverage"]) < number(&function["coverage"]) - 0.05, "{function}");
}

#[test]
fn the_work_of_a_child_that_perfx_never_saw_alive_counts_as_unseen() {
    let mut workload = start();
    let tracer = Tracer::attach(workload.pid, "--func busy_service.handle");
    workload.ask("busy_service.handle(), busy_service.compute(0.1)");
    tracer.while_frozen(|| workload.ask("busy_service.work_in_a_child(0.3)"));
    let function = &tracer.stop().json()["functions"][0];
    assert!((0.15..0.35).contains(&number(&function["cpu_coverage"])), "{}", function["cpu_coverage"]);
}

#[test]
fn a_program_that_was_gone_before_perfx_looked_counts_as_unseen_if_it_may_have_been_python() {
    let mut workload = start();
    let python = "[sys.executable, '-Bc', 'import busy_service; busy_service.handle()'], cwd=sys.path[0]";
    for (command, is_exact) in [("['true']", true), (python, false)] {
        let tracer = Tracer::attach(workload.pid, "--func busy_service.handle");
        tracer.while_frozen(|| workload.ask(&format!("busy_service.handle(), subprocess.call({command})")));
        let function = &tracer.stop().json()["functions"][0];
        assert_eq!(
            number(&function["cpu_coverage"]) > 0.5,
            is_exact,
            "{command}: {}",
            function["cpu_coverage"]
        );
    }
}

#[test]
fn a_burst_just_before_the_exit_counts_although_earlier_threads_have_ended() {
    let mut workload = start();
    workload.ask("busy_service.compute_in_a_thread(0.5)");
    let tracer = Tracer::guarded(workload.pid, "--func busy_service.handle");
    workload.send("busy_service.quiet_then_burst(0, 0.4), os._exit(0)");
    let function = &tracer.wait().json()["functions"][0];
    assert!(number(&function["cpu_coverage"]) < 0.5, "{}", function["cpu_coverage"]);
}

#[test]
fn a_python_that_perfx_cannot_read_counts_as_unseen() {
    let mut workload = start();
    let tracer = Tracer::attach(workload.pid, "--func busy_service.handle");
    let script =
        "import busy_service; busy_service.handle(); busy_service.compute(0.3); print(flush=True); input()";
    let python = Python::named("3.8").executable;
    let folder = perfx_tests::workload::folder();
    workload.ask(&format!(
        "(child := subprocess.Popen([{:?}, '-Bc', {script:?}], cwd={:?}, stdin=-1, stdout=-1)).stdout.readline()",
        python.to_str().unwrap(),
        folder.to_str().unwrap()
    ));
    let result = tracer.stop().json();
    assert!(number(&result["functions"][0]["cpu_coverage"]) < 0.2, "{}", result["functions"][0]);
    assert_warns(&result, "3.8");
}
