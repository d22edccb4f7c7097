//! Measures perfx's own start-up time and memory.

use std::time::Instant;

use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::Workload;

use super::statistics::{Estimate, verdict};
use super::{MINORS, number, row};

const CALLS: u64 = 50_000;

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

pub fn memory_and_losses() {
    ["watch", "hook"].into_iter().for_each(memory_and_losses_under);
}

fn memory_and_losses_under(engine: &str) {
    let mut workload = Workload::start(&Python::conda(13), "overhead_timing service");
    let tracer = Tracer::attach(workload.pid, &format!("--func overhead_timing.empty --engine {engine}"));
    let perfx = procfs::process::Process::new(tracer.pid().cast_signed()).expect("perfx runs");
    // Resident memory peaks during start-up, before the eBPF maps are created. So that peak is reported on
    // its own, and the size of the maps is added only to the later peak.
    let start_up_peak = perfx.status().expect("perfx runs").vmhwm.unwrap_or(0) as f64 * 1024.0 / 1e6;
    std::fs::write(format!("/proc/{}/clear_refs", tracer.pid()), "5").expect("the peak can be reset");
    let mut megabytes_after = |calls: u64| {
        workload.ask(&format!("service.repeat(overhead_timing.empty, {calls})"));
        let status = perfx.status().expect("perfx runs");
        [status.vmrss, status.vmhwm].map(|kilobytes| kilobytes.unwrap_or(0) as f64 * 1024.0 / 1e6)
    };
    let [early, _] = megabytes_after(CALLS);
    let [late, peak] = megabytes_after(9 * CALLS);
    let kernel = kernel_megabytes(tracer.pid());
    let result = tracer.stop().json();

    let total = (peak + kernel).max(start_up_peak);
    let found = format!("{peak:.1} resident + {kernel:.1} in kernel tables; {start_up_peak:.1} before those");
    row(&format!("peak memory in MB, {engine}"), &found, "under 40", verdict(total < 40.0, true));
    let found = format!("{early:.1}, then {late:.1}");
    row(
        &format!("resident MB after {CALLS} and {} calls", 10 * CALLS),
        &found,
        "within 2 %",
        verdict(late <= early * 1.02, true),
    );
    let calls = number(&result["functions"][0]["calls"]);
    let missing = (10 * CALLS) as f64 - calls;
    let measure = format!(
        "calls lost at one thread's top rate, {:.0} a second",
        calls * 1e9 / number(&result["duration_ns"])
    );
    row(&measure, &missing.to_string(), "0", verdict(missing == 0.0, true));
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
        if is_ring_buffer { None } else { field("memlock:") }
    });
    bytes.sum::<f64>() / 1e6
}
