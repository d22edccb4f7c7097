//! Assertions about a result, or about how perfx ended.

use perfx_tests::tracer::{Finished, Tracer};
use perfx_tests::workload::Workload;
use serde_json::Value;

use crate::support::json::losses;

/// Has the workload call `service.first` 50 times, ends the trace, and checks that it saw them all.
pub fn assert_counts(workload: &mut Workload, tracer: Tracer) -> Value {
    workload.ask("service.repeat(service.first, 50)");
    let result = tracer.stop().json();
    assert_eq!(result["functions"][0]["calls"], 50, "{result}");
    assert_eq!(losses(&result), [""; 0]);
    result
}

/// Checks that a warning contains `text`, and that its code is not `unknown`.
pub fn assert_warns(result: &Value, text: &str) {
    let warnings = result["warnings"].as_array().unwrap();
    let index = warnings.iter().position(|warning| warning.to_string().contains(text));
    let index = index.unwrap_or_else(|| panic!("no {text:?} in {}", result["warnings"]));
    assert_ne!(result["warning_codes"][index], "unknown", "{}", warnings[index]);
}

/// Checks that perfx exited with code 2, armed no probe, printed no result, and said each of `texts`.
pub fn assert_refused(finished: &Finished, texts: &[&str]) {
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""), "{}", finished.stderr);
    assert!(!finished.stderr.contains("perfx: tracing"));
    for text in texts {
        assert!(finished.stderr.contains(text), "no {text:?} in {}", finished.stderr);
    }
}

/// Checks that the parts of a call's time add up to its wall time.
pub fn assert_parts_add_up(call: &Value) {
    let sum = |keys: &str| keys.split(' ').map(|key| call[key].as_u64().unwrap()).sum::<u64>();
    let waits = "gil_wait_ns lock_wait_ns io_wait_ns sleep_ns other_wait_ns";
    assert_eq!(sum("cpu_ns runqueue_ns suspended_ns") + sum(waits), sum("wall_ns"), "{call}");
    assert!(
        sum("network_wait_ns disk_wait_ns") <= sum("io_wait_ns")
            && sum("worker_wait_ns") <= sum("other_wait_ns")
    );
}
