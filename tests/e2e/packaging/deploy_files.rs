//! perfx works with the arguments and capabilities that the files in deploy/ give it.
//!
//! setpriv and unshare take the place of systemd and Kubernetes.

use std::fs;
use std::path::Path;
use std::process::Command;

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use perfx_tests::{paths, skip};
use serde_json::json;

use crate::support::assertions::assert_refused;
use crate::support::cgroups::ScratchCgroup;
use crate::support::exporter::{Exporter, driver_with_protocols, fail_once_armed};
use crate::support::users::{NOBODY, as_user, public_copy};

fn python_if_capabilities_suffice() -> Option<Python> {
    if fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse::<i32>().unwrap() > 2
    {
        skip("with perf_event_paranoid above 2, perf events need CAP_SYS_ADMIN");
        return None;
    }
    Python::system()
}

/// Appends `workloads/driver.py` to `command`, and starts it as the user `nobody`.
fn serve(mut command: Command, python: &Python, folder: &Path) -> Workload {
    let inner = as_user(NOBODY, "", &python.executable);
    command.arg(inner.get_program()).args(inner.get_args()).arg(folder.join("driver.py")).arg("service");
    Workload::spawn(&mut command)
}

/// Writes capabilities in the form that setpriv takes, without the one at the index `left_out`.
fn granted(names: &[&str], left_out: Option<usize>) -> String {
    let kept = names.iter().enumerate().filter(|(at, _)| Some(*at) != left_out);
    kept.flat_map(|(_, name)| [",+".to_owned(), name.trim_start_matches("CAP_").to_lowercase()]).collect()
}

#[test]
fn the_units_capabilities_are_enough_and_each_is_needed() {
    let Some(python) = python_if_capabilities_suffice() else { return };
    let Some(group) = ScratchCgroup::of_each_version("unit").into_iter().next() else { return };
    let unit = fs::read_to_string(paths::root().join("deploy/perfx@.service")).unwrap();
    let copy = public_copy();
    let setting =
        |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap();
    assert_eq!(
        (setting("CapabilityBoundingSet"), setting("DynamicUser")),
        (setting("AmbientCapabilities"), "yes")
    );
    let capabilities: Vec<&str> = setting("AmbientCapabilities").split(' ').collect();
    let line = setting("ExecStart").replace("system.slice/%i", &format!("{}/shop", &group.path[1..]));
    let line = line.replace("$PERFX_OPTIONS", "--func service.marked --prometheus 0");
    let perfx = |left_out| {
        let mut command = as_user(NOBODY - 1, &granted(&capabilities, left_out), &copy.path().join("perfx"));
        command.args(line.split(' ').skip(1));
        command
    };

    let mut workload = serve(group.command("shop.service"), &python, copy.path());
    for (left_out, capability) in capabilities.iter().enumerate() {
        assert_refused(&Tracer::spawn(&mut perfx(Some(left_out))).wait(), &[capability]);
    }
    let (tracer, exporter) = Exporter::start(&mut perfx(None));
    fail_once_armed(&mut workload, &exporter);
    drop(workload);
    fail_once_armed(&mut serve(group.command("shop.service"), &python, copy.path()), &exporter);
    tracer.signal(rustix::process::Signal::TERM);
    let finished = tracer.wait();
    assert!(finished.code == Some(0) && finished.stdout.contains("20 errors"), "{finished:?}");
}

#[test]
fn the_sidecar_traces_its_pod() {
    let Some(python) = python_if_capabilities_suffice() else { return };
    let file = json!(paths::root().join("deploy/kubernetes.yaml"));
    let pod = Workload::spawn(&mut driver_with_protocols("yaml"))
        .ask(&format!("yaml.safe_load(open({file}))['spec']['template']['spec']"));
    let sidecar = &pod["containers"][1];
    let copy = public_copy();
    let rights = &sidecar["securityContext"];
    assert_eq!(
        json!([pod["shareProcessNamespace"], rights["runAsUser"], rights["capabilities"]["drop"]]),
        json!([true, 0, ["ALL"]])
    );
    let words =
        |list: &serde_json::Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap().join(" ");
    let added = words(&rights["capabilities"]["add"]);
    let arguments = words(&sidecar["args"]);
    assert_eq!(added, "BPF PERFMON SYS_PTRACE", "those of the unit, each of which is needed");

    let mut pause = Command::new("unshare");
    let pause = Workload::spawn(pause.args([
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        "echo $$ && exec sleep 600",
    ]));
    let in_the_pod = || {
        let mut command = Command::new("nsenter");
        let namespaces = format!("/proc/{}/ns", pause.child.id());
        command.args([format!("--pid={namespaces}/pid_for_children"), format!("--mount={namespaces}/mnt")]);
        command
    };
    let mut command = in_the_pod();
    let granted = granted(&added.split(' ').collect::<Vec<_>>(), None);
    command.args(["setpriv", "--no-new-privs", "--inh-caps=-all", &format!("--bounding-set=-all{granted}")]);
    let arguments = arguments.replace("shop.views.checkout", "service.marked").replace("0.0.0.0:9464", "0");
    let (_tracer, exporter) =
        Exporter::start(command.arg(copy.path().join("perfx")).args(arguments.split(' ')));
    for _ in 0..2 {
        let mut workload = serve(in_the_pod(), &python, copy.path());
        fail_once_armed(&mut workload, &exporter);
        workload.finish();
    }
}
