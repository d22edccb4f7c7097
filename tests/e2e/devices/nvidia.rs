//! perfx reads NVIDIA GPUs through NVML. These tests use the fake library in tests/fakes/nvml.c.

use std::fs;
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use rustix::process::Signal;
use serde_json::json;

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::fake_machine::{FakeMachine, assert_metrics, assert_says, device, values_of};
use crate::support::json::{counts, number};
use crate::support::processes::{start_service, wait_until};

fn with_nvml(flags: &[&str]) -> FakeMachine {
    let machine = FakeMachine::new();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-pthread"]).args(flags).arg(paths::root().join("tests/fakes/nvml.c"));
    assert!(compiler.arg("-o").arg(machine.path("libnvidia-ml.so.1")).status().unwrap().success());
    machine
}

fn events(machine: &FakeMachine, event: char) -> usize {
    fs::read_to_string(machine.path("log")).unwrap_or_default().matches(event).count()
}

fn await_more(machine: &FakeMachine, event: char, more: usize) {
    let wanted = events(machine, event) + more;
    wait_until(|| events(machine, event) >= wanted);
}

#[test]
fn a_containers_share_of_each_gpu_is_read_or_said_to_be_unknown() {
    let machine = with_nvml(&[]);
    let python = Python::conda(12);
    let mut command = Command::new("unshare");
    python.environment(command.args(["--pid", "--fork"]).arg(&python.executable));
    let mut workload = Workload::spawn(command.arg(workload::folder().join("driver.py")).arg("service"));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", workload.child.id())).unwrap();
    let pid: u32 = children.trim().parse().unwrap();
    machine.write("", &[("pids", &format!("{pid} {}", workload.pid))]);

    let tracer = machine.trace(pid, "--gpu true");
    workload.ask("service.first()");
    // Some readings are means over one second. perfx uses such a reading only if that whole second lies
    // within the trace, so the test waits for several samples.
    await_more(&machine, 'S', 8);
    machine.write("", &[("lose", "1")]);
    await_more(&machine, 'P', 1);
    await_more(&machine, 'S', 2);
    let result = tracer.stop().json();
    let ids = [
        "GPU-plain",
        "index 1",
        "GPU-divided",
        "MIG-others",
        "MIG-own",
        "GPU-confused",
        "GPU-shared",
        "GPU-frail",
    ];
    assert_eq!(values_of(&result["devices"], "id"), json!(ids));
    assert_says(&device(&result, "index 1")["unavailable"], "does not permit");
    let expected = json!({
        "GPU-plain": {
            "utilization_percent": 73, "memory_activity_percent": 21, "memory_used_bytes": 1e9, "power_watts": 250.5,
            "temperature_celsius": 61, "clock_hertz": 1.41e9, "throttled_percent": 0,
            "pcie_sent_bytes_per_second": 5e5, "pcie_received_bytes_per_second": 3e6,
            "process_memory_bytes": 3e8, "process_utilization_when_active_percent": 40
        },
        "GPU-divided": {"utilization_percent": "MIG", "memory_used_bytes": "permit", "power_watts": 250.5},
        "MIG-others": {"memory_used_bytes": 1_000_000_007, "process_memory_bytes": "cannot attribute"},
        "MIG-own": {"process_memory_bytes": 7000, "process_utilization_when_active_percent": "MIG"},
        "GPU-confused": {
            "utilization_percent": "impossible value, 4000", "energy_joules": "does not report",
            "throttled_percent": 100, "heat_throttled_percent": 100, "power_throttled_percent": 0,
            "process_memory_bytes": "cannot attribute", "process_utilization_when_active_percent": 40
        },
        "GPU-shared": {
            "power_throttled_percent": 100, "process_memory_bytes": 5000,
            "process_utilization_when_active_percent": "no new sample"
        },
        "GPU-frail": {"utilization_percent": 73, "process_memory_bytes": "without its memory"}
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(id, metrics)| assert_metrics(device(&result, id), metrics));
    assert_says(&device(&result, "GPU-frail")["metrics"]["utilization_percent"]["missed"], "off the bus");
    assert_warns(&result, "(GPU-frail): the GPU has fallen off the bus");
    assert_eq!(device(&result, "MIG-own")["properties"]["parent"], "GPU-divided");

    let metrics = &device(&result, "GPU-plain")["metrics"];
    let power = &metrics["power_watts"];
    let energy = &metrics["energy_joules"];
    assert_eq!(energy["last"], 5.0 * (number(&metrics["temperature_celsius"]["count"]) - 1.0));
    assert_eq!(
        json!([power["scope"], power["window_ns"], metrics["process_memory_bytes"]["scope"]]),
        json!(["device", 1_000_000_000, "process"])
    );
    assert!(
        device(&result, "GPU-divided")["metrics"]["power_watts"]["window_ns"].is_null(),
        "GA100's is of an instant"
    );
    assert!(
        power["series"]
            .as_array()
            .unwrap()
            .iter()
            .all(|point| number(&point[0]) <= number(&result["duration_ns"]))
    );
    assert!(events(&machine, 'P') <= 2 + events(&machine, 'S') / 8, "the blocking call is made too often");

    let shown = machine.run("report service.first --format console").stdout;
    let line = shown.lines().find(|line| line.starts_with("  utilization ")).expect(&shown);
    assert_eq!(
        line.split_whitespace().collect::<Vec<_>>().join(" "),
        "utilization 73 % 73 % device 1.00 s means"
    );
    assert!(shown.contains("none of this is a single call's") && !shown.contains('\x1b'), "{shown}");
}

#[test]
fn an_old_absent_or_broken_driver_is_no_error_and_false_does_not_load_it() {
    let machine = with_nvml(&["-DOLD"]);
    let workload = start_service();
    assert_eq!(machine.run("devices --gpu false").code, Some(0));
    assert_eq!(machine.trace(workload.pid, "--gpu false").stop().json()["devices"], json!([]));
    assert_eq!(events(&machine, 'L'), 0);

    let expected =
        json!({"utilization_percent": 73, "energy_joules": 5, "memory_used_bytes": "lacks the function"});
    assert_metrics(device(&machine.inventory(), "GPU-plain"), &expected);
    machine.write("", &[("forbid", "1")]);
    assert_refused(&machine.run("devices --gpu true"), &["does not permit"]);
    machine.write("", &[("count", "0")]);
    assert_says(&machine.inventory()["absent"][0], "has no GPU");
    machine.write("", &[("init", "9")]);
    assert_says(&machine.inventory()["absent"][0], "kernel module is not loaded");
    machine.write("", &[("init", "18")]);
    assert_says(&device(&machine.inventory(), "unknown")["unavailable"], "different versions");
}

/// One call into the fake library never returns, and the library's destructor waits for that call. So if
/// perfx waited for the driver at all, even at exit, it would wait forever.
#[test]
fn a_hung_driver_holds_up_neither_the_trace_nor_the_exit() {
    for (file, value, id) in [("init", "-1", "unknown"), ("hang", "1", "GPU-plain")] {
        let machine = with_nvml(&[]);
        let mut workload = start_service();
        if file == "init" {
            machine.write("", &[(file, value)]);
        }
        let tracer = machine.trace(workload.pid, "");
        if file == "hang" {
            await_more(&machine, 'S', 2);
            machine.write("", &[(file, value)]);
        }
        wait_until(|| events(&machine, 'H') == 1);
        workload.ask("service.first()");
        let result = tracer.stop().json();
        assert_eq!(counts(&result), json!({"service.first": [1, 0]}));
        assert_says(&device(&result, id)["unavailable"], "did not answer");
        assert_warns(&result, "NVIDIA's driver is unavailable");
        assert!(!result["devices"].to_string().contains("\"mean\""));
    }
}

/// perfx checks for a GPU, which starts threads, before it blocks the signals that it passes on to the
/// launched command. If such a signal reached one of those threads, it would end perfx.
#[test]
fn a_drivers_thread_does_not_take_a_launched_commands_signal() {
    let machine = with_nvml(&[]);
    let python = Python::conda(12);
    machine.write(
        "",
        &[
            ("hang", "1"),
            ("job.py", "import signal, sys\ndef f(): print('ready', file=sys.stderr)\nf()\nsignal.pause()"),
        ],
    );
    let mut command = machine.perfx("trace --gpu true --func job.f --output result.json --");
    let mut tracer = Tracer::spawn(command.arg(&python.executable).arg("job.py"));
    tracer.wait_for("ready");
    wait_until(|| events(&machine, 'H') == 1);
    tracer.signal(Signal::TERM);
    assert_eq!(tracer.wait().code, Some(0));
    assert!(machine.path("result.json").exists());
}
