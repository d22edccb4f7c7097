//! Measures perfx's own start-up time and memory.

use std::collections::HashMap;
use std::time::Instant;

use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::Workload;
use procfs::process::{Process, Status};

use super::statistics::{Estimate, verdict};
use super::{MINORS, hook_engine, number, row};

fn seconds<T>(mut work: impl FnMut() -> T) -> Estimate {
    let time = |_| {
        let start = Instant::now();
        let _outlives_the_clock = work();
        start.elapsed().as_secs_f64()
    };
    Estimate::of((0..15).map(time).collect())
}

pub fn start_up() {
    for minor in MINORS {
        let mut workload = Workload::start(&Python::conda(minor), "overhead_timing service");
        workload.ask("overhead_timing.grow(200), overhead_timing.import_modules(2_000)");
        for engine in ["watch", "hook"] {
            let arguments = format!("--func service.first --func service.second --engine {engine}");
            let armed = seconds(|| Tracer::guarded(workload.pid, &arguments));
            let measure = format!(
                "seconds to arm two functions on 200 threads and 2,000 modules of 3.{minor}, {engine}"
            );
            row(&measure, &armed.to_string(), "at most 0.25", armed.at_most(0.25));
            let detach = |_| {
                let tracer = Tracer::guarded(workload.pid, &arguments);
                let start = Instant::now();
                super::stop(tracer);
                start.elapsed().as_secs_f64()
            };
            let gone = Estimate::of((0..15).map(detach).collect());
            row(
                "seconds from SIGINT until perfx has detached, reported and exited",
                &gone.to_string(),
                "at most 0.25",
                gone.at_most(0.25),
            );
        }
        if minor == MINORS[1] {
            let refused = seconds(|| {
                assert_eq!(
                    tracer::run(&format!("trace --pid {} --func servise.f", workload.pid)).code,
                    Some(2)
                );
            });
            row(
                "seconds to refuse a misspelt module",
                &refused.to_string(),
                "at most 1",
                refused.at_most(1.0),
            );
        }
    }
}

/// A trace of one thread, during which perfx's memory is measured.
struct Load {
    name: &'static str,
    arguments: &'static str,
    /// The number of calls before the first measurement. The second comes after ten times as many.
    calls: u64,
    /// The calls a second at which the thread is paced. Without it, the thread runs at its top rate.
    pace: Option<u64>,
}

pub fn memory_and_losses() {
    let loads = [
        Load {
            name: "watch",
            arguments: "--func overhead_timing.empty --engine watch",
            calls: 50_000,
            pace: None,
        },
        Load { name: "hook", arguments: hook_engine::EXPLAINED, calls: 50_000, pace: None },
        Load {
            name: "hook with `--timing-only`",
            arguments: hook_engine::TIMED,
            calls: 1_500_000,
            pace: Some(3_000_000),
        },
    ];
    loads.iter().for_each(memory_and_losses_under);
    full_ring();
}

fn status(pid: u32) -> Status {
    Process::new(pid.cast_signed()).and_then(|process| process.status()).expect("the process runs")
}

fn megabytes(kilobytes: Option<u64>) -> f64 {
    kilobytes.expect("the kernel reports it") as f64 * 1024.0 / 1e6
}

fn memory_and_losses_under(&Load { name, arguments, calls, pace }: &Load) {
    let mut workload = Workload::start(&Python::conda(13), "overhead_timing service");
    let tracer = Tracer::attach(workload.pid, arguments);
    // Resident memory peaks during start-up, before the eBPF maps are created. So that peak is reported on
    // its own, and the size of the maps is added only to the later peak.
    let start_up_peak = megabytes(status(tracer.pid()).vmhwm);
    std::fs::write(format!("/proc/{}/clear_refs", tracer.pid()), "5").expect("the peak can be reset");
    let mut megabytes_after = |calls: u64| {
        workload.ask(&match pace {
            Some(rate) => format!("overhead_timing.paced_calls({calls}, {rate})"),
            None => format!("service.repeat(overhead_timing.empty, {calls})"),
        });
        // The hook engine's rings are perfx's only shared memory, and they have a target of their own.
        let status = status(tracer.pid());
        [status.vmrss, status.vmhwm].map(|kilobytes| megabytes(kilobytes) - megabytes(status.rssshmem))
    };
    let [early, _] = megabytes_after(calls);
    let [late, peak] = megabytes_after(9 * calls);
    let kernel = kernel_megabytes(tracer.pid());
    let result = tracer.stop().json();

    let total = (peak + kernel).max(start_up_peak);
    let found = format!("{peak:.1} resident + {kernel:.1} in kernel tables; {start_up_peak:.1} before those");
    row(
        &format!("peak memory in MB without shared rings, {name}"),
        &found,
        "under 40",
        verdict(total < 40.0, true),
    );
    let found = format!("{early:.1}, then {late:.1}");
    row(
        &format!("resident MB after {calls} and {} calls", 10 * calls),
        &found,
        "within 2 %",
        verdict(late <= early * 1.02, true),
    );
    let recorded = number(&result["functions"][0]["calls"]);
    let missing = (10 * calls) as f64 - recorded;
    let measure = format!(
        "calls lost at one thread's {} rate, {:.0} a second",
        if pace.is_some() { "paced" } else { "top" },
        recorded * 1e9 / number(&result["duration_ns"])
    );
    row(&measure, &missing.to_string(), "0", verdict(missing == 0.0, true));
}

/// Fills a process's ring while perfx is stopped, which takes far less time than the lease lasts.
fn full_ring() {
    let mut workload = Workload::start(&Python::conda(13), "overhead_timing");
    let tracer = Tracer::attach(workload.pid, hook_engine::TIMED);
    let size = tracer.while_frozen(|| {
        workload.ask("overhead_timing.burst_ns(500_000)");
        megabytes(status(workload.pid).rssshmem)
    });
    assert!(number(&tracer.stop().json()["lost"]["ring_buffer_full"]) > 0.0, "the ring did not fill");
    let measure = "MB of shared memory in a process whose ring is full, hook";
    row(measure, &format!("{size:.2}"), "at most 4", verdict(size <= 4.0, true));
}

/// Returns the size of a process's eBPF maps. The ring buffer is left out, since it counts as resident
/// memory.
fn kernel_megabytes(pid: u32) -> f64 {
    const RING_BUFFER: f64 = 27.0;
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fdinfo")).expect("perfx runs").flatten();
    let bytes = descriptors.filter_map(|descriptor| {
        let info = std::fs::read_to_string(descriptor.path()).ok()?;
        let field =
            |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok());
        let is_ring_buffer = field("map_type:")?.total_cmp(&RING_BUFFER).is_eq();
        if is_ring_buffer { None } else { Some((field("map_id:")? as u64, field("memlock:")?)) }
    });
    // One map can have several descriptors.
    bytes.collect::<HashMap<_, _>>().values().sum::<f64>() / 1e6
}
