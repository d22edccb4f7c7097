//! Even where a call's time is easy to blame on the wrong cause, perfx's warnings and bottlenecks name the
//! true cause.

use std::fs;
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::Value;

use crate::support::assertions::assert_warns;
use crate::support::cgroups::QuotaCgroup;
use crate::support::json::{number, share};
use crate::support::schema::assert_fits_the_schema;

fn start() -> Workload {
    Workload::start(&Python::with_libraries(), "misleading_causes")
}

/// Traces the workload while it evaluates `expression`. Returns the result and the expression's value.
fn trace(workload: &mut Workload, options: &str, expression: &str) -> (Value, Value) {
    let tracer = Tracer::attach(workload.pid, options);
    let reply = workload.ask(expression);
    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    (result, reply)
}

#[test]
fn overlapping_greenlets_are_named_and_get_no_share_of_each_others_time() {
    for library in ["eventlet", "gevent"] {
        let mut command = Python::with_libraries().command();
        command
            .arg("-Wignore")
            .arg(workload::folder().join("driver.py"))
            .args(["misleading_causes", library]);
        let mut workload = Workload::spawn(&mut command);
        let (result, _) = trace(
            &mut workload,
            "--engine watch --func misleading_causes.request --func misleading_causes.never_switches",
            &format!("misleading_causes.overlap({library}), misleading_causes.never_switches()"),
        );
        assert_warns(&result, "lack 20 calls, since other greenlets ran");
        assert!(!result["warnings"].to_string().contains("faster"), "{}", result["warnings"]);
        let [request, plain] = [0, 1].map(|index| &result["functions"][index]);
        assert!(request["calls"] == 20 && number(&request["metrics"]["wall_ns"]["min"]) > 0.0);
        for figure in
            [&request["metrics"]["cpu_ns"], &request["metrics"]["sleep_ns"], &request["explanation"]]
        {
            assert!(figure["unavailable"].as_str().is_some_and(|why| why.contains("greenlets")), "{figure}");
        }
        assert!(share(plain, &["sleep"]) > 0.0, "{}", plain["explanation"]);
    }
}

/// Returns the CPU time, in seconds, that a bottleneck's evidence gives for the worker processes.
fn worker_processes_cpu(verdict: &Value) -> Option<f64> {
    let evidence = verdict["evidence"].to_string();
    let mut words = evidence.split_once("worker processes used about ")?.1.split(' ');
    let amount: f64 = words.next()?.parse().ok()?;
    Some(if words.next()? == "ms" { amount / 1e3 } else { amount })
}

fn assert_waits_for_processes(workload: &mut Workload, kind: &str, options: &str) {
    workload.ask(&format!("(wait := misleading_causes.{kind}())"));
    let (result, cpu) = trace(
        workload,
        &format!("--func misleading_causes.waits {options}"),
        "misleading_causes.waits(wait)",
    );
    let function = &result["functions"][0];
    let verdict = &result["functions"][0]["bottleneck"];
    let context =
        format!("{kind}, whose workers used {cpu} s: {verdict} {}", function["explanation"]["parts"]);
    assert!(
        share(function, &["workers"]) > 5.0 * share(function, &["sleep", "other_io", "other"]),
        "{context}"
    );
    assert!(verdict["evidence"].to_string().contains("waiting for worker processes"), "{context}");
    let ratio = worker_processes_cpu(verdict).expect(&context) / number(&cpu);
    assert!((0.7..1.4).contains(&ratio), "{context}");
}

#[test]
fn a_wait_for_worker_processes_is_named_with_their_cpu_time() {
    let mut workload = start();
    for kind in ["pool", "executor", "loader", "command", "pipe"] {
        assert_waits_for_processes(&mut workload, kind, "--no-subprocesses");
    }
    assert_waits_for_processes(&mut workload, "joblib_processes", "");
}

#[test]
fn a_busy_child_that_nothing_waits_for_is_no_worker() {
    let (result, _) = trace(
        &mut start(),
        "--func misleading_causes.naps --func misleading_causes.waits_for_a_thread --no-subprocesses",
        "[misleading_causes.beside_a_busy_child(one) for one in (misleading_causes.naps, misleading_causes.waits_for_a_thread)]",
    );
    let [naps, waits] = [0, 1].map(|index| &result["functions"][index]["bottleneck"]);
    assert_eq!(naps["class"], "sleep", "{naps}");
    assert!(waits["evidence"].to_string().contains("idle workers"), "{waits}");
}

fn assert_no_compilation(result: &Value) {
    let function = &result["functions"][0];
    let said =
        format!("{} {} {}", result["warnings"], function["bottleneck"], function["explanation"]["parts"]);
    assert!(function["calls"] == 1 && !said.contains("compil"), "{said}");
}

#[test]
fn importing_a_compiler_is_not_compilation() {
    let folder = tempfile::tempdir().unwrap();
    let call = format!("misleading_causes.loads_dynamo({:?})", folder.path());
    assert_no_compilation(&trace(&mut start(), "--func misleading_causes.loads_dynamo", &call).0);
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn pytorchs_optimizer_compiles_nothing_and_its_loader_waits_for_processes() {
    let mut workload = Workload::start(&Python::with_frameworks(), "misleading_causes torch");
    let options = "--func misleading_causes.builds_an_optimizer";
    assert_no_compilation(&trace(&mut workload, options, "misleading_causes.builds_an_optimizer()").0);
    assert_waits_for_processes(&mut workload, "torch_loader", "--no-subprocesses");
}

#[test]
fn a_loop_of_short_calls_leaves_no_old_call_open_but_its_own() {
    let mut workload = start();
    workload.ask("misleading_causes.start_alternating()");
    for engine in ["watch", "hook"].repeat(5) {
        let functions = "--func misleading_causes.alternate --func misleading_causes.first --func misleading_causes.second";
        let options = format!("--engine {engine} --duration 100ms --max-overhead off --format json");
        let result = tracer::run(&format!("trace --pid {} {functions} {options}", workload.pid)).json();
        let open = |index: usize| result["functions"][index]["open_calls"].as_array().unwrap().clone();
        let outer = open(0);
        let short = [open(1), open(2)].concat();
        assert!(outer.len() == 1 && number(&outer[0]["age_ns"]) >= 100e6, "{engine}: {outer:?}");
        assert!(short.len() <= 1, "{engine}: {short:?}");
        assert!(
            short.iter().all(|call| call["age_is_lower_bound"] == false || call["age_ns"] == 0),
            "{short:?}"
        );
    }
}

#[test]
fn a_job_with_the_samplers_period_is_sampled_evenly() {
    let mut workload = start();
    let total = |entries: &Value, name: &str, figure: &str| -> f64 {
        let of_function = entries.as_array().unwrap().iter().filter(|entry| entry["function"] == name);
        of_function.map(|entry| number(entry.pointer(figure).unwrap())).sum()
    };
    let assert_even = |entries: &Value, figure: &str| {
        let [quarter, rest] = ["quarter", "rest"].map(|name| total(entries, name, figure));
        assert!((0.17..0.33).contains(&(quarter / (quarter + rest))), "{quarter} and {rest} samples");
        // Each sample stands for about 2 ms of the 1.5 s.
        assert!((600.0..900.0).contains(&(quarter + rest)), "{quarter} and {rest} samples");
    };

    let (result, _) = trace(
        &mut workload,
        "--func misleading_causes.periodic",
        "misleading_causes.periodic(2_003_000, 1.5)",
    );
    let explanation = &result["functions"][0]["explanation"];
    assert_eq!(explanation["sample_period_ns"], 2_003_000);
    assert_even(&explanation["hot_lines"], "/samples");

    let top = Tracer::top(workload.pid, "--rate 500 --format json");
    workload.ask("misleading_causes.periodic(2_000_000, 1.5)");
    assert_even(&top.stop().json()["functions"], "/self_cpu/samples");
}

/// Makes a command that runs a program in `group` as a container runtime does: in a cgroup namespace of its
/// own, and without the machine's cgroup mounts. `script` runs just before the program.
fn in_cgroup_namespace(group: &QuotaCgroup, script: &str) -> Command {
    let enter =
        format!("echo $$ > {}/cgroup.procs && exec unshare --cgroup --mount \"$@\"", group.0.display());
    let prepare = format!("umount --recursive /sys/fs/cgroup && {script} && exec \"$@\"");
    let mut command = Command::new("sh");
    command.args(["-c", &enter, "sh", "sh", "-c", &prepare, "sh"]);
    command
}

#[test]
fn a_quota_in_another_cgroup_namespace_is_read_or_unavailable() {
    let Some((app, sidecar)) =
        QuotaCgroup::create("app", 50_000).zip(QuotaCgroup::create("sidecar", 400_000))
    else {
        return perfx_tests::skip("no cgroup with a CPU quota can be made here");
    };
    let is_version_1 = fs::exists(app.0.join("cpu.cfs_quota_us")).unwrap();
    let kind = if is_version_1 {
        "cgroup -o \"$(grep -oP ':\\K[^:]*\\bcpu\\b[^:]*' /proc/self/cgroup | head -1)\""
    } else {
        "cgroup2"
    };
    let mount = format!("mount -t {kind} none /sys/fs/cgroup");
    let quota_with = |script: &str| {
        let mut command = in_cgroup_namespace(&app, script);
        command.arg(Python::conda(12).executable).arg(workload::folder().join("driver.py"));
        let workload = Workload::spawn(&mut command);
        let options = format!(
            "trace --pid {} --func __main__.in_the_script --duration 50ms --no-save --format json",
            workload.pid
        );
        let result =
            Tracer::spawn(in_cgroup_namespace(&sidecar, &mount).arg(paths::perfx()).args(options.split(' ')))
                .wait()
                .json();
        assert_fits_the_schema(&result);
        result["processes"][0]["cpu_quota"].clone()
    };
    assert_eq!(quota_with(&mount)["cpus"], 0.5);
    let hidden = quota_with("true");
    assert!(hidden["unavailable"].as_str().is_some_and(|why| why.contains("cgroup namespace")), "{hidden}");
}
