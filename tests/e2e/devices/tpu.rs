//! perfx reads TPUs. These tests use a fake PCI bus, and `tests/fakes/tpu_runtime.py` on a port of its own.

use perfx_tests::paths;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};

use crate::support::fake_machine::{FakeMachine, assert_metrics, device, values_of};
use crate::support::json::number;
use crate::support::processes::wait_until;

const PORTS: &str = "TPU_RUNTIME_METRICS_PORTS";

fn assert_read(result: &Value) {
    for (id, duty, used) in [("04/0", 87.5, 0), ("04/1", 87.5, 200), ("05/0", 12.5, 300), ("05/1", 12.5, 400)]
    {
        let expected = json!({"duty_cycle_percent": duty, "memory_used_bytes": used, "memory_total_bytes": 16_u64 << 30});
        assert_metrics(device(result, &format!("0000:00:{id}")), &expected);
    }
}

#[test]
fn the_runtimes_rows_reach_their_cores_and_its_faults_become_reasons() {
    let machine = FakeMachine::new();
    let python = Python::conda(python::TOOLS_MINOR);
    for address in ["0000:00:04.0", "0000:00:05.0"] {
        let ids = [("vendor", "0x1ae0"), ("device", "0x0027"), ("subsystem_device", "0x004f")];
        machine.write(&format!("pci/devices/{address}"), &ids);
    }
    machine.card("accel", &["accel0"], "pci/devices/0000:00:04.0", "tpu");
    let mut command = python.command();
    command
        .env("PYTHONPATH", python::protocols_folder())
        .arg(paths::root().join("tests/fakes/tpu_runtime.py"));
    let mut runtime = Workload::spawn(&mut command);
    let port = runtime.reply().to_string();
    let inventory =
        |ports: &str| Tracer::spawn(machine.perfx("devices --format json").env(PORTS, ports)).wait().json();

    // The first port accepts the connection and never answers.
    let result = inventory(&format!("{},{port}", machine.listener.local_addr().unwrap().port()));
    assert_eq!(values_of(&result["devices"], "kind"), json!(["cpu", "memory", "tpu", "tpu", "tpu", "tpu"]));
    assert_eq!(result["devices"][2]["name"], "Google TPU v3");
    assert_read(&result);

    // perfx is not told the runtime's port here, so it must find the port in the target's environment.
    let target = Workload::spawn(
        python.command().env(PORTS, &port).arg(workload::folder().join("driver.py")).arg("service"),
    );
    let tracer = machine.trace(target.pid, "");
    let before = number(&runtime.ask("well"));
    wait_until(|| number(&runtime.ask("well")) > before + 3.0);
    assert_read(&tracer.stop().json());

    for (mode, expected) in [
        ("partial", json!({"duty_cycle_percent": "gRPC status 5", "memory_used_bytes": 400})),
        ("idle", json!({"duty_cycle_percent": "only while a program uses the TPU"})),
        ("huge", json!({"duty_cycle_percent": "over 64 KiB"})),
        ("junk", json!({"memory_used_bytes": "cannot be understood"})),
        ("silent", json!({"memory_used_bytes": "did not answer"})),
    ] {
        runtime.ask(mode);
        assert_metrics(device(&inventory(&port), "0000:00:05/1"), &expected);
    }
}
