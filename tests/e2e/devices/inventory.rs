//! `perfx devices` lists the devices that exist, and says why each other kind is absent.

use std::process::Command;

use perfx_tests::tracer::{self, Tracer};
use serde_json::json;

use crate::support::assertions::assert_refused;
use crate::support::fake_machine::{FakeMachine, assert_says, device, values_of};
use crate::support::processes::start_service;
use crate::support::users::{as_user, public_copy};

#[test]
fn the_real_cpu_and_memory_are_listed_without_root() {
    let copy = public_copy();
    let mut command = as_user(65534, "", &copy.path().join("perfx"));
    command.args("devices --format json --gpu false --accelerator false".split(' ')).current_dir(&copy);
    let result = Tracer::spawn(&mut command).wait().json();
    assert_eq!([&result["format"], &result["version"]], [&json!("perfx-devices"), &json!(1)]);

    let ask = |script: &str| {
        let output = Command::new("sh").args(["-c", script]).env("LC_ALL", "C").output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let cpu = device(&result, "cpu");
    let memory = device(&result, "memory");
    assert_eq!(cpu["name"], ask("lscpu | sed -n 's/^ *Model name: *//p'"));
    for (found, script) in [
        (&cpu["properties"]["threads"], "getconf _NPROCESSORS_ONLN"),
        (&cpu["properties"]["cores"], "lscpu --parse=core | grep -v '#' | sort -u | wc -l"),
        (
            &cpu["properties"]["l2_cache_bytes"],
            "lscpu --bytes --caches=name,one-size | awk '$1 == \"L2\" {print $2}'",
        ),
        (&memory["properties"]["total_bytes"], "free --bytes | awk '/^Mem/ {print $2}'"),
    ] {
        assert_eq!(found.to_string(), ask(script), "{script}");
    }
    assert!(cpu["metrics"]["energy_joules"]["unavailable"].is_string(), "only root may read RAPL");
}

#[test]
fn with_no_accelerator_nothing_shows_a_number_and_each_absence_has_its_reason() {
    let machine = FakeMachine::new();
    let workload = start_service();
    // Neither a server's display controller nor Google's network card is an accelerator.
    machine.card("drm", &["card0"], "0000:01:00.0", "ast");
    machine.write("pci/devices/0000:00:04.0", &[("vendor", "0x1ae0"), ("device", "0x0042")]);

    assert_eq!(machine.run("devices --output all.json").stdout, "");
    let result: serde_json::Value =
        serde_json::from_slice(&std::fs::read(machine.path("all.json")).unwrap()).unwrap();
    assert_eq!(values_of(&result["devices"], "kind"), json!(["cpu", "memory"]));
    assert!(!values_of(&result["devices"], "metrics").to_string().contains(char::is_numeric));
    assert_eq!(
        values_of(&result["absent"], "backend"),
        json!(["nvidia", "amd", "apple", "drm", "tpu", "accel"])
    );
    assert_says(&result["absent"][0]["reason"], "libnvidia-ml.so.1");
    let table = machine.run("devices").stdout;
    assert!(table.contains("\ntpu     tpu      no device on the PCI bus is a TPU\n"), "{table}");

    let traced = machine.trace(workload.pid, "").stop().json();
    assert_eq!(traced["devices"], json!([]));
    assert!(!machine.run("report service.first --format console").stdout.contains("Devices"));
    assert!(machine.listener.accept().is_err(), "the TPU's runtime was contacted");
}

#[test]
fn true_makes_an_absence_an_error_and_a_flag_comes_before_the_file() {
    let machine = FakeMachine::new();
    let workload = start_service();
    let trace = format!("trace --pid {} --func service.first", workload.pid);
    assert_refused(
        &machine.run(&format!("{trace} --gpu true")),
        &["`gpu` is true", "amd: no device", "--gpu auto"],
    );
    machine.write("", &[("pyproject.toml", "[tool.perfx]\naccelerator = true")]);
    for command in [&*trace, "devices"] {
        assert_refused(&machine.run(command), &["`accelerator` is true", "is a TPU"]);
    }
    let result = machine.run("devices --accelerator false --format json").json();
    assert_says(&result["absent"][4], "`accelerator` is false");
    machine.card("accel", &["accel0"], "0000:c1:00.1", "amdxdna");
    assert_eq!(machine.trace(workload.pid, "").stop().code, Some(0));
    assert_refused(&tracer::run("devices --gpu maybe"), &["auto, true or false"]);
}
