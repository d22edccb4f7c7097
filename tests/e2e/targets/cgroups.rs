//! `--cgroup` and `--container` follow every Python process in a cgroup. The tests use temporary cgroups.

use std::fs;

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::json;

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::cgroups::{ScratchCgroup, remove_cgroup};
use crate::support::exporter::{Exporter, fail_once_armed};
use crate::support::json::number;
use crate::support::processes::wait_until;

const OPTIONS: &str = "--func service.marked --format json --prometheus 0";

#[test]
fn a_service_is_followed_through_restarts() {
    for (group, engine) in ScratchCgroup::of_each_version("service").into_iter().zip(["watch", "hook"]) {
        let mut first = group.start("", "");
        let mut deeper = group.start("a/b", "");
        let mut outsider = Workload::start(&Python::conda(12), "service");
        // perfx itself runs in the cgroup too.
        let mut command = group.command("");
        let chosen = if engine == "hook" { "--engine hook" } else { "" };
        command
            .arg(paths::perfx())
            .args(format!("trace --no-save --cgroup {} {OPTIONS} {chosen}", group.path).split_whitespace());
        let (tracer, exporter) = Exporter::start(&mut command);
        assert_eq!(exporter.count("perfx_processes"), 2);
        outsider.ask("service.armed.set(), service.call_marked()");
        fail_once_armed(&mut first, &exporter);
        fail_once_armed(&mut deeper, &exporter);

        let pids = [first.pid, deeper.pid];
        drop((first, deeper));
        exporter.wait_for("perfx_processes", 0);
        for pid in tracer::children(tracer.pid()).into_iter().chain([tracer.pid()]) {
            fs::write(group.folder.with_file_name("cgroup.procs"), pid.to_string()).unwrap();
        }
        remove_cgroup(&group.folder);
        // While perfx is stopped, the new process runs unseen.
        let mut restarted = tracer.while_frozen(|| {
            let mut restarted = group.start("", "");
            restarted.ask("service.nap(0.2)");
            restarted
        });
        fail_once_armed(&mut restarted, &exporter);
        wait_until(|| exporter.value("perfx_unseen_seconds_total") >= 0.2);

        let result = tracer.stop().json();
        let function = &result["functions"][0];
        let target = &result["target"];
        assert_eq!(
            json!([
                function["errors"],
                function["engine"],
                result["overhead"]["budget_percent"],
                target["cgroup"]
            ]),
            json!([30, engine, 5.0, group.folder])
        );
        assert!(
            pids.iter().any(|pid| target["pid"] == *pid) && number(&function["coverage"]) < 1.0,
            "{result}"
        );
        assert_warns(&result, "may have run before its probes were armed");
    }
}

#[test]
fn a_container_can_restart_more_often_than_there_are_places_for_namespaces() {
    let Some(group) = ScratchCgroup::of_each_version("container").into_iter().next() else { return };
    let start = format!("{:012x}", fastrand::u64(..1 << 48));
    let [id, twin] = ["a", "b"].map(|digit| format!("{start}{}", digit.repeat(52)));
    let scope = format!("docker-{id}.scope");
    for name in [&scope, &twin, &format!("libpod-conmon-{id}.scope")] {
        fs::create_dir(group.folder.join(name)).unwrap();
    }
    let refused = |target: &str, texts: &[&str]| {
        assert_refused(&tracer::run(&format!("trace {target} {OPTIONS}")), texts);
    };
    refused(&format!("--container {start}"), &["2 containers", &twin]);
    refused(&format!("--container {start}c"), &["no such container"]);
    refused("--container shop", &["not a container's id"]);
    refused(&format!("--cgroup {}/none", group.path), &["no such cgroup"]);
    refused("--cgroup /tmp", &["no such cgroup"]);

    let (tracer, exporter) =
        Exporter::start(&mut perfx(&format!("trace --container containerd://{start}a {OPTIONS}")));
    assert_eq!(exporter.count("perfx_calls_total{function=\"service.marked\"}"), 0);
    let mut namespaces = Vec::new();
    for _ in 0..10 {
        let mut workload = group.start(&scope, "unshare --pid --fork --mount-proc");
        // The test holds each namespace open, so that the kernel cannot reuse its inode number for the next
        // one.
        namespaces
            .push(fs::File::open(format!("/proc/{}/ns/pid_for_children", workload.child.id())).unwrap());
        fail_once_armed(&mut workload, &exporter);
    }
    let result = tracer.stop().json();
    let function = &result["functions"][0];
    assert_eq!(json!([function["errors"], result["target"]["container"]]), json!([100, id]));
    assert_eq!(function["processes"].as_array().unwrap().len(), 10, "{}", function["processes"]);
    assert!(!result["warnings"].to_string().contains("not fully traced"), "{}", result["warnings"]);
}

#[test]
fn a_selector_may_match_late_but_must_match() {
    let Some(group) = ScratchCgroup::of_each_version("late").into_iter().next() else { return };
    let trace = |arguments: &str| {
        perfx(&format!("trace --cgroup {} --format json {arguments}", group.folder.display()))
    };
    let finished = Tracer::spawn(&mut trace("--func service.first --duration 1ms")).wait();
    assert!(
        finished.code == Some(2) && finished.stderr.contains("service.first never matched"),
        "{finished:?}"
    );

    let mut workload = group.start("", "");
    assert_refused(&Tracer::spawn(&mut trace("--func service.frist")).wait(), &["frist", "first"]);
    let tracer = Tracer::armed(&mut trace("--func handlers.handle --count 5"));
    workload.ask("(late := __import__('handlers')).keep_calling(late.handle)");
    let finished = tracer.wait();
    assert!(finished.stderr.contains("waiting for handlers.handle"), "{finished:?}");
    assert_eq!(finished.json()["functions"][0]["calls"], 5);
}
