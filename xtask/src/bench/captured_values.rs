//! Measures what one captured value adds to a call under the hook engine.

use std::time::Duration;

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use super::statistics::Estimate;
use super::{assert_complete, number};

const FUNCTION: &str = "captured_values.place";
const TARGET_NS: f64 = 200.0;

pub fn per_call() {
    // A process's speed depends a little on its memory layout, so each figure comes from new processes.
    const SETS_OF_TWINS: usize = 9;
    let expressions = [
        ("tenant", json!("acme")),
        ("order.customer.id", json!(7)),
        (r#"len(order.fields["lines"])"#, json!(3)),
    ];
    for python in [9, 11, 12, 14].map(Python::conda).into_iter().chain([Python::free_threaded()]) {
        let version = python.label.trim_start_matches("conda-forge ");
        for (expression, value) in &expressions {
            let sets: Vec<_> = (0..SETS_OF_TWINS).map(|_| added_ns(&python, expression, value)).collect();
            let [added, control] =
                [0, 1].map(|twin| Estimate::of(sets.iter().map(|set| set[twin]).collect()));
            println!(
                "| `--capture {expression}` on {version}, ns added to a traced call | {added} | {control} | at most {TARGET_NS} | {} |",
                added.at_most(TARGET_NS)
            );
        }
    }
}

/// Has three traced processes take turns on one CPU, of which the second captures a value. Returns how much longer a
/// call takes in the second and in the third than in the first.
fn added_ns(python: &Python, expression: &str, value: &Value) -> [f64; 2] {
    const TURNS: usize = 15;
    // The bursts of a turn fill a small part of a ring, and perfx has the pause in which to read it.
    const BURST_CALLS: usize = 10_000;
    const PAUSE: Duration = Duration::from_millis(20);

    let mut twins = [(); 3].map(|()| Workload::start(python, "captured_values"));
    let tracers = [0, 1, 2].map(|twin| {
        twins[twin].ask("os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})");
        let capture = if twin == 1 { format!("--capture {expression}") } else { String::new() };
        Tracer::attach(twins[twin].pid, &format!("--func {FUNCTION} --engine hook --timing-only {capture}"))
    });
    let mut turns = Vec::new();
    for turn in 0..TURNS {
        let mut times = [0.0; 3];
        for place in 0..twins.len() {
            let twin = (place + turn) % twins.len();
            times[twin] = number(&twins[twin].ask(&format!("captured_values.burst_ns({BURST_CALLS})")));
            std::thread::sleep(PAUSE);
        }
        turns.push(times);
    }
    let results = tracers.map(|tracer| tracer.stop().json());
    for result in &results {
        assert_complete(result, FUNCTION, (TURNS * BURST_CALLS) as f64);
    }
    assert_eq!(results[1]["functions"][0]["slowest_calls"][0]["captured"][expression], *value);
    [1, 2].map(|twin| Estimate::of(turns.iter().map(|times| times[twin] - times[0]).collect()).median)
}
