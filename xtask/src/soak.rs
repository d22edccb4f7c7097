//! `cargo xtask soak` runs a long trace while threads and workers come and go. No call may be lost without
//! being counted, and neither memory nor descriptors may grow.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use perfx_tests::python::{Python, TOOLS_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use crate::{provision, shell};

/// The rate of calls from threads. The worker processes add some thousands to it.
const THREAD_CALLS_A_SECOND: u64 = 48_000;
const SAMPLES: u32 = 100;
const ALLOWED_GROWTH_MB: f64 = 1.0;
/// Some growth is allowed, because perfx holds a few descriptors while it arms a new worker.
const ALLOWED_GROWTH_IN_DESCRIPTORS: f64 = 4.0;

/// Returns a process's private memory in megabytes, and its number of open descriptors. Pages of files are
/// left out, since the kernel can take them back.
fn footprint(pid: u32) -> Result<[f64; 2]> {
    let process = procfs::process::Process::new(pid.cast_signed())?;
    let status = process.status()?;
    Ok([
        (status.rssanon.unwrap_or(0) + status.vmswap.unwrap_or(0)) as f64 * 1024.0 / 1e6,
        process.fd_count()? as f64,
    ])
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn run(engine: &str, minutes: f64) -> Result<()> {
    provision::interpreter(TOOLS_MINOR)?;
    if !shell::is_root() {
        return shell::run_again_as_root("the soak loads eBPF programs");
    }
    let mut workload = Workload::spawn(
        Python::conda(TOOLS_MINOR)
            .command()
            .args(["-W", "ignore"])
            .arg(perfx_tests::workload::folder().join("driver.py"))
            .arg("soak_traffic"),
    );
    let options =
        format!("--func soak_traffic.in_a_thread --func soak_traffic.in_a_worker --engine {engine}");
    let tracer = Tracer::attach(workload.pid, &options);
    let start = Instant::now();
    workload.ask(&format!("soak_traffic.start({THREAD_CALLS_A_SECOND})"));
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        std::thread::sleep(Duration::from_secs_f64(minutes * 60.0) / SAMPLES);
        samples.push([footprint(tracer.pid())?, footprint(workload.pid)?]);
    }
    let made = workload.ask("soak_traffic.finish()");
    let seconds = start.elapsed().as_secs_f64();
    let result = tracer.stop().json();

    let mut failures = Vec::new();
    let whole = |value: &serde_json::Value| value.as_u64().unwrap_or(0);
    let all = whole(&made["in_a_thread"]) + whole(&made["in_a_worker"]);
    println!("{engine}: {:.0} calls a second for {seconds:.0} s; {made}", all as f64 / seconds);
    println!("lost: {}\nwarnings: {}", result["lost"], result["warnings"]);
    let lost: u64 = result["lost"].as_object().into_iter().flatten().map(|(_, count)| whole(count)).sum();
    for (index, name) in ["in_a_thread", "in_a_worker"].into_iter().enumerate() {
        let function = &result["functions"][index];
        let truth = whole(&made[name]);
        let calls = whole(&function["calls"]);
        let coverage = function["coverage"].as_f64().unwrap_or(0.0);
        println!("{name}: {calls} of {truth} calls, at a coverage of {coverage:.4}");
        // A call may be missing only if it is counted as lost, or if the result's coverage admits that the
        // probes were not armed. The allowance for that is twice the uncovered share of the calls.
        let mut processes = function["processes"].as_array().into_iter().flatten();
        let main = processes.find(|process| index == 0 && process["pid"] == workload.pid);
        let coverage = main.and_then(|main| main["coverage"].as_f64()).unwrap_or(coverage);
        let unarmed = 2.0 * (1.0 - coverage) * truth as f64;
        if calls > truth || calls + lost + (unarmed as u64) < truth {
            failures.push(format!("the count of {name}"));
        }
    }
    let tenth = samples.len() / 10;
    for (side, who) in ["perfx", "the target"].into_iter().enumerate() {
        let figures = [("MB", ALLOWED_GROWTH_MB), ("descriptors", ALLOWED_GROWTH_IN_DESCRIPTORS)];
        for (figure, (what, allowed)) in figures.into_iter().enumerate() {
            let tenths: Vec<f64> = samples
                .chunks(tenth)
                .map(|some| median(some.iter().map(|sample| sample[side][figure])))
                .collect();
            println!("{who}, {what} in each tenth: {tenths:.2?}");
            if tenths[9] > tenths[2] + allowed || tenths[9] > 2.0 * tenths[0] {
                failures.push(format!("the {what} of {who}"));
            }
        }
    }
    ensure!(failures.is_empty(), "the soak failed on {}", failures.join(", and "));
    Ok(())
}
