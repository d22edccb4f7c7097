use std::sync::Arc;

use super::*;
use crate::model::instrumented::{Availability, Cpu, Gpu, Region, RegionCall, Timing};
use crate::model::{Environment, Pid, Trace};

const MILLISECOND: u64 = 1_000_000;

fn region(name: &str) -> Arc<Region> {
    Arc::new(Region { name: name.to_owned(), ..Region::default() })
}

fn call(name: &str, inclusive_time_ns: u64, exclusive_time_ns: u64) -> RegionCall {
    RegionCall { region: region(name), inclusive_time_ns, exclusive_time_ns, ..RegionCall::default() }
}

/// Makes a call of 100 ms.
fn clocked(cpu_ms: u64, waits: u64, preemptions: u64) -> RegionCall {
    RegionCall {
        timing: Timing {
            wall_time_ns: 100 * MILLISECOND,
            thread_cpu_time_ns: Some(cpu_ms * MILLISECOND),
            ..Timing::default()
        },
        cpu: Cpu { waits: Some(waits), preemptions: Some(preemptions), ..Cpu::default() },
        ..RegionCall::default()
    }
}

fn class(call: &RegionCall) -> String {
    Totals::of(call).bottleneck().class
}

fn trace(profile: &Profile) -> Trace {
    let environment = Environment::default();
    profile.trace(Recording {
        environment,
        pid: Pid(1),
        started_at_ns: 0,
        duration_ns: 1,
        costs: Costs::default(),
    })
}

#[test]
fn a_class_needs_a_clock_and_a_counter_to_agree() {
    assert_eq!(class(&clocked(98, 1, 0)), "cpu");
    assert_eq!(class(&clocked(2, 1, 0)), "waiting");
    assert_eq!(class(&clocked(30, 0, 9)), "scheduler");
    assert_eq!(class(&clocked(50, 1, 0)), "mixed");
    assert_eq!(class(&clocked(70, 5_000, 0)), "unknown");
    assert_eq!(class(&clocked(30, 0, 0)), "unknown");
    assert_eq!(class(&RegionCall::default()), "unknown");

    let mut collecting = clocked(98, 0, 0);
    collecting.memory.gc_time_ns = Some(90 * MILLISECOND);
    collecting.memory.gc_collections = serde_json::from_str(r#"{"gen0": 0, "gen1": 0, "gen2": 1}"#).ok();
    assert_eq!(class(&collecting), "gc");
}

#[test]
fn the_cpu_time_of_other_tasks_gives_no_class() {
    assert_eq!(class(&RegionCall { has_shared_thread: true, ..clocked(98, 0, 0) }), "unknown");
    assert_eq!(class(&RegionCall { has_shared_thread: true, ..clocked(2, 1, 0) }), "waiting");
}

#[test]
fn spinning_on_a_gpu_is_not_taken_for_computing() {
    let with_gpu = |stream_ms: u64, utilization_percent| {
        let kernel_time_ns = Some(stream_ms * MILLISECOND);
        let gpu = Gpu {
            availability: Availability::Supported,
            kernel_time_ns,
            utilization_percent,
            ..Gpu::default()
        };
        class(&RegionCall { gpu, ..clocked(99, 0, 0) })
    };
    assert_eq!(with_gpu(99, Some(97.0)), "gpu");
    assert_eq!(with_gpu(99, Some(50.0)), "unknown");
    assert_eq!(with_gpu(99, None), "unknown");
    assert_eq!(with_gpu(99, Some(3.0)), "cpu");
    assert_eq!(with_gpu(1, Some(97.0)), "cpu");
}

#[test]
fn mutual_recursion_counts_no_time_twice() {
    let mut profile = Profile::default();
    let mut positions = Vec::new();
    for name in ["even", "odd", "even", "odd"] {
        positions.push(profile.start_call(positions.last().copied(), &region(name)).unwrap());
    }
    for (name, wall_ns) in [("odd", 10), ("even", 20), ("odd", 30), ("even", 40)] {
        let ended = RegionCall { is_recursive: positions.len() > 2, ..call(name, wall_ns, 10) };
        profile.end_call(positions.pop().unwrap(), &ended);
    }
    let trace = trace(&profile);
    let even = &trace.tree[0];
    let odd = &even.children[0];
    assert_eq!([even.calls, even.wall_ns, even.self_ns], [2, 40, 20]);
    assert_eq!([odd.calls, odd.wall_ns, odd.self_ns], [2, 30, 20]);
    assert!(odd.children.is_empty());
    let totals = trace.functions.iter().map(|function| function.metrics.wall_ns.value().unwrap().total);
    assert_eq!(totals.collect::<Vec<_>>(), [40, 30]);
}

#[test]
fn calls_past_the_limit_on_regions_are_counted_as_lost() {
    let calls: Vec<_> = (0..2_005).map(|index| call(&index.to_string(), 1, 1)).collect();
    let trace = trace(&Profile::of_calls(&calls));
    assert_eq!((trace.functions.len(), trace.lost.table_full), (2_000, 5));
    assert!(trace.functions[0].may_lack_lost_calls);
}
