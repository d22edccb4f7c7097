//! perfx reads the devices that report through `/sys` and `/proc`. These tests use fake trees of files.

use serde_json::json;

use crate::support::assertions::assert_warns;
use crate::support::fake_machine::{FakeMachine, assert_metrics, assert_says, device, values_of};
use crate::support::processes::start_service;

const AMD: &str = "0000:03:00.0";

#[test]
fn each_drivers_files_are_read_in_their_units_and_the_costly_ones_never() {
    let machine = FakeMachine::new();
    machine.card("drm", &["card1", "card1-DP-1", "renderD128"], AMD, "amdgpu");
    let own = [
        ("gpu_busy_percent", "4"),
        ("mem_busy_percent", "N/A"),
        ("mem_info_vram_used", "1490378752"),
        ("mem_info_vram_total", "8573157376"),
    ];
    machine.write(AMD, &own);
    let sensors = [
        ("power1_average", "68000000"),
        ("power1_cap", "290000000"),
        ("temp1_input", "53000"),
        ("freq2_input", "1249000000"),
    ];
    machine.write(&format!("{AMD}/hwmon/hwmon4"), &sensors);
    machine.block(AMD, &["pcie_bw"]);

    machine.card("drm", &["card2"], "apu", "amdgpu");
    machine.write("apu", &[("hwmon/hwmon5/power1_input", "9500000"), ("gpu_busy_percent/fails-to-read", "")]);
    machine.card("drm", &["card10"], "asleep", "amdgpu");
    machine.write("asleep", &[("power/runtime_status", "suspended")]);
    machine.block(
        "asleep",
        &["gpu_busy_percent", "unique_id", "hwmon/hwmon6/power1_cap", "hwmon/hwmon6/temp1_input"],
    );
    machine.card("drm", &["card3", "renderD129"], "406400000.gpu", "asahi");
    machine.write("406400000.gpu", &[("of_node/compatible", "apple,agx-t6000\0apple,agx-g13x\0")]);
    machine.card("drm", &["card4", "renderD130"], "nvidias", "nvidia");
    machine.card("accel", &["accel0"], "intel", "intel_vpu");
    machine.write(
        "intel",
        &[
            ("npu_busy_time_us", "777"),
            ("npu_memory_utilization", "68718592"),
            ("npu_current_frequency_mhz", "1400"),
        ],
    );
    machine.card("accel", &["accel1"], "xdna", "amdxdna");
    machine.write("xdna", &[("vbnv", "RyzenAI-npu4")]);

    let result = machine.inventory();
    assert_eq!(
        values_of(&result["devices"], "id"),
        json!(["cpu", "memory", AMD, "apu", "asleep", "406400000.gpu", "intel", "xdna"])
    );
    let expected = json!({
        AMD: {
            "utilization_percent": 4, "memory_activity_percent": "does not hold a number", "memory_used_bytes": 1_490_378_752,
            "power_watts": 68, "temperature_celsius": 53, "memory_clock_hertz": 1.249e9
        },
        "apu": {"power_watts": 9.5, "utilization_percent": "cannot read", "memory_activity_percent": "has no mem_busy_percent"},
        "asleep": {"utilization_percent": "would wake it", "temperature_celsius": "would wake it"},
        "406400000.gpu": {"utilization_percent": "asahi", "power_watts": "asahi"},
        "intel": {"utilization_percent": 0, "memory_used_bytes": 68_718_592, "clock_hertz": 1.4e9},
        "xdna": {"utilization_percent": "no such figure"}
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(id, metrics)| assert_metrics(device(&result, id), metrics));
    assert!(
        device(&result, "intel")["metrics"]["utilization_percent"]["window_ns"].as_u64()
            >= Some(1_000_000_000)
    );
    let property = |id, key: &str| &device(&result, id)["properties"][key];
    assert_eq!(
        json!([
            property(AMD, "nodes"),
            property(AMD, "power_limit_watts"),
            property("406400000.gpu", "chip"),
            property("xdna", "model")
        ]),
        json!(["card1, renderD128", 290.0, "t6000", "RyzenAI-npu4"])
    );
    let table = machine.run("devices --accelerator false").stdout;
    assert!(
        table.contains("gpu     amd      AMD GPU (0000:03:00.0)\n") && table.contains(" 8.57 GB\n"),
        "{table}"
    );
}

#[test]
fn a_trace_reads_the_processs_share_and_the_cpus_energy_while_another_driver_hangs() {
    let mut machine = FakeMachine::new();
    let workload = start_service();
    machine.card("drm", &["card0", "renderD128"], AMD, "amdgpu");
    machine.write(AMD, &[("gpu_busy_percent", "97")]);
    machine
        .write("class/kfd/kfd/topology/nodes/1", &[("gpu_id", "5"), ("properties", "drm_render_minor 128")]);
    let kfd = format!("class/kfd/kfd/proc/{}", workload.pid);
    machine.write(&kfd, &[("vram_5", "123456")]);
    machine.block(&kfd, &["sdma_5"]);
    machine.link("fd/9", "/dev/dri/renderD128");
    machine.write(
        "fdinfo",
        &[("9", &format!("drm-pdev:\t{AMD}\ndrm-engine-compute:\t0 ns\ndrm-memory-gtt: \t2 KiB"))],
    );
    machine.mounts =
        format!("mount --bind fd /proc/{0}/fd && mount --bind fdinfo /proc/{0}/fdinfo &&", workload.pid);
    machine.card("accel", &["accel0"], "intel", "intel_vpu");
    machine.block("intel", &["npu_busy_time_us"]);
    let zone = "class/powercap/intel-rapl:0";
    machine.write(
        zone,
        &[("name", "package-0"), ("max_energy_range_uj", "100000000"), ("energy_uj", "99000000")],
    );

    let tracer = machine.trace(workload.pid, "");
    let counter = format!("{zone}/energy_uj");
    machine.await_reads(&counter, 2);
    machine.write(zone, &[("energy_uj", "6000000")]);
    machine.await_reads(&counter, 2);
    machine.await_reads("fdinfo/9", 3);
    let result = tracer.stop().json();
    assert_metrics(device(&result, "cpu"), &json!({"energy_joules": 7}));
    let expected = json!({
        "utilization_percent": 97, "process_memory_bytes": 123_456, "process_resident_gtt_bytes": 2048,
        "process_engines_percent": "/dev/kfd"
    });
    assert_metrics(device(&result, AMD), &expected);
    assert_says(&device(&result, "intel")["unavailable"], "did not answer");
    assert_warns(&result, "the NPU's driver is unavailable");
}
