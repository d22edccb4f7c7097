//! Measures the cost of the engines that use uprobes.

use std::ffi::CString;
use std::hint::black_box;
use std::time::Instant;

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use super::statistics::{Estimate, compare};
use super::{comparison_row, number, row, stop, twin_processes};

const HOOK: &str = "--func overhead_timing.empty --engine hook";

/// This function has the same instructions as the helper's probe point.
#[unsafe(naked)]
extern "C" fn probe_point() {
    std::arch::naked_asm!("nop", "ret")
}

/// Sets a uprobe on [`probe_point`] that runs no eBPF program.
fn bare_uprobe() -> Counter {
    let own = procfs::process::Process::myself().expect("/proc");
    let address = probe_point as *const () as u64;
    let maps = own.maps().expect("/proc");
    let mapping =
        maps.iter().find(|map| (map.address.0..map.address.1).contains(&address)).expect("it is mapped");
    let source = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type").expect("uprobes");
    let path = CString::from(c"/proc/self/exe");
    let mut builder = Builder::new(Software::DUMMY);
    let attributes = builder.attrs_mut();
    (attributes.type_, attributes.config) = (source.trim().parse().expect("a number"), 0);
    attributes.uprobe_path = path.as_ptr().expose_provenance() as u64;
    attributes.probe_offset = address - mapping.address.0 + mapping.offset;
    builder.include_kernel().enabled(true).build().expect("a uprobe")
}

fn two_bare_hits_ns() -> f64 {
    let batch = |_| {
        let start = Instant::now();
        (0..2_000).for_each(|_| black_box(probe_point as extern "C" fn())());
        start.elapsed().as_nanos() as f64 / 1_000.0
    };
    Estimate::of((0..15).map(batch).collect()).median
}

pub fn hooked_call() {
    let mut bare = bare_uprobe();
    for minor in [10, 11, 13] {
        let mut workload = Workload::start(&Python::conda(minor), "overhead_timing");
        let untraced_ns = number(&workload.ask("overhead_timing.empty_call_ns(1000)"));
        let tracer = Tracer::attach(workload.pid, &format!("{HOOK} --timing-only"));
        let time = compare(90, |treated| {
            if treated {
                number(&workload.ask("overhead_timing.empty_call_ns(1000)")) - untraced_ns
            } else {
                two_bare_hits_ns()
            }
        });
        stop(tracer);
        let measure = format!(
            "timing a call on 3.{minor}, against two bare uprobe hits' {:.2} µs",
            time.baseline / 1e3
        );
        comparison_row(&measure, &time, "at most 1.4", time.ratio.at_most(1.4));
    }
    assert!(bare.read().is_ok_and(|hits| hits > 0), "the bare uprobe never fired");
}

pub fn beside_the_hook() {
    let works = [
        ("recursive Fibonacci", "overhead_timing.pure_python_ns()"),
        ("call-heavy library code", "overhead_timing.program_ns()"),
    ];
    for (minor, target) in [(9, 1.25), (10, 1.25), (11, 1.25), (12, 1.02), (14, 1.02)] {
        for (name, work) in works {
            let time = twin_processes::against_bare(minor, 21, work, |pid| Tracer::guarded(pid, HOOK), stop);
            let measure = format!("untraced {name} on 3.{minor}, time against bare");
            comparison_row(&measure, &time, &format!("at most {target}"), time.ratio.at_most(target));
        }
    }
}

/// Prints the costs for which the project has set no target.
pub fn others() {
    let call = "overhead_timing.empty_call_ns(200)";
    let usdt = Python::with_usdt();
    let cases = [
        ("any call under usdt", usdt, "--func overhead_timing.grow --engine usdt", call),
        (
            "any call under uprobe",
            Some(Python::conda(10)),
            "--func overhead_timing.grow --engine uprobe",
            call,
        ),
        ("a native call", Some(Python::conda(13)), "--native libc:getppid", "overhead_timing.native_ns(200)"),
        (
            "a coroutine under watch",
            Some(Python::conda(13)),
            "--func overhead_timing.empty_coroutine",
            "overhead_timing.coroutine_ns(200)",
        ),
    ];
    for (name, python, arguments, work) in cases {
        let Some(mut workload) = python.map(|python| Workload::start(&python, "overhead_timing")) else {
            continue;
        };
        let added = |_| {
            let before = number(&workload.ask(work));
            let tracer = Tracer::attach(workload.pid, arguments);
            let after = number(&workload.ask(work));
            stop(tracer);
            (after - before) / 1e3
        };
        row(&format!("µs added to {name}"), &Estimate::of((0..9).map(added).collect()).to_string(), "", "");
    }
}
