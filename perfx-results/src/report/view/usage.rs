//! What an average call used besides time, in a few sentences: faults, collections, I/O, hardware
//! counters and memory.

use indexmap::IndexMap;

use super::elements::{Fact, Text};
use super::metric_list::MetricList;
use crate::model::Distribution;
use crate::report::units::{self, Formatter};
use crate::text::{bytes, duration, percent};

/// A smaller mean would be written as 0.00, and is left out.
const MIN_MEAN: f64 = 0.005;
/// This is far more metrics than perfx measures, but a file can hold any number.
const MAX_METRICS: usize = 500;

/// The metrics that belong to a call: each one's key, its words and its formatter.
const OF_A_CALL: [(&str, &str, Formatter); 11] = [
    ("page_faults", "page faults", mean_count),
    ("major_page_faults", "major page faults", mean_count),
    ("gc_gen0_collections", "collections of generation 0", mean_count),
    ("gc_gen1_collections", "collections of generation 1", mean_count),
    ("gc_gen2_collections", "collections of generation 2", mean_count),
    ("read_bytes", "read", bytes),
    ("written_bytes", "written", bytes),
    ("storage_read_bytes", "read from storage", bytes),
    ("storage_written_bytes", "written to storage", bytes),
    ("socket_received_bytes", "received", bytes),
    ("socket_sent_bytes", "sent", bytes),
];

/// A metric whose key starts with one of these belongs to the whole process.
const PROCESS_PREFIXES: [&str; 4] = ["process_", "rss_", "peak_rss_", "other_threads_"];

/// The summary's list of unavailable metrics leaves these keys out. The table of percentiles already says
/// when a time is missing, and the full report lists the other keys.
const NOT_NAMED_WHEN_MISSING: [&str; 10] = [
    "wall_ns",
    "self_ns",
    "cpu_ns",
    "runqueue_ns",
    "blocked_ns",
    "suspended_ns",
    "context_switches",
    "rss_bytes",
    "rss_change_bytes",
    "ipc",
];

fn mean_count(mean: f64) -> String {
    match mean {
        ..10.0 => format!("{mean:.2}"),
        ..1e3 => format!("{mean:.1}"),
        _ => format!("{mean:.0}"),
    }
}

/// Returns whether the metric is a hardware or software counter. Only those have the key `multiplexed`.
fn is_counter(values: &Distribution<f64>) -> bool {
    values.multiplexed.is_some()
}

fn resolution(key: &str, step: u64) -> String {
    format!("in steps of up to {}", units::for_key(key)(step as f64))
}

/// Says whether a counter was scaled up, and whether it lacks some calls.
fn counter_caveats(metrics: &MetricList, counter: &Distribution<f64>) -> Vec<String> {
    let mut caveats = Vec::new();
    if counter.multiplexed == Some(true) {
        caveats.push("multiplexed, scaled up".to_owned());
    }
    // Every call with details has a value of `rss_bytes`, so a counter with fewer values has missed some
    // calls.
    let calls = metrics.get("rss_bytes").map_or(0, |rss| rss.count);
    if counter.count < calls {
        caveats.push(format!("in {} of {calls} calls", counter.count));
    }
    caveats
}

/// Lists everything that qualifies a metric, for its row in a table.
pub fn caveats(metrics: &MetricList, key: &str, values: &Distribution<f64>) -> Vec<String> {
    let mut caveats = Vec::new();
    if PROCESS_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) {
        caveats.push("of the process, not of the call alone".to_owned());
    }
    if let Some(step) = values.resolution {
        caveats.push(resolution(key, step));
    }
    if is_counter(values) {
        caveats.extend(counter_caveats(metrics, values));
    }
    if let (Some(true), Some(share)) = (values.multiplexed, values.running_share) {
        caveats.push(format!("counted {} of the time", percent(share)));
    }
    caveats
}

fn of_a_call(metrics: &MetricList) -> Vec<String> {
    let with_caveats = |item: String, counter| match &counter_caveats(metrics, counter)[..] {
        [] => item,
        caveats => format!("{item} ({})", caveats.join("; ")),
    };
    let mut items = Vec::new();
    for (key, words, formatter) in OF_A_CALL {
        let mean = metrics.mean(key);
        if mean >= MIN_MEAN {
            items.push(format!("{} {words}", formatter(mean)));
        }
    }
    for (key, values) in metrics.measured().take(MAX_METRICS) {
        if is_counter(values) && key != "ipc" {
            items.push(with_caveats(format!("{} {key}", mean_count(values.mean)), values));
        }
    }
    if let Some(ipc) = metrics.get("ipc") {
        items.push(with_caveats(format!("{:.2} instructions a cycle", ipc.mean), ipc));
    }
    items
}

fn of_the_process(metrics: &MetricList) -> Vec<String> {
    let mut items = Vec::new();
    let other_threads_ns = metrics.mean("other_threads_cpu_ns");
    if other_threads_ns >= MIN_MEAN {
        items.push(format!("other threads used {} of CPU time", duration(other_threads_ns)));
    }
    if let Some(change) = metrics.get("rss_change_bytes")
        && (change.min != 0.0 || change.max != 0.0)
    {
        items.push(format!(
            "RSS changed by {} (from {} to {}, {})",
            bytes(change.mean),
            bytes(change.min),
            bytes(change.max),
            resolution("rss_change_bytes", change.resolution.unwrap_or(0))
        ));
    }
    items
}

/// Gives the means that are not zero, and then the metrics that are unavailable, by reason.
pub fn facts(metrics: &MetricList) -> Vec<Fact> {
    let mut facts = vec![
        Fact::new("A call, on average", of_a_call(metrics).join(", ")),
        Fact::new("Its process meanwhile", of_the_process(metrics).join(", ")),
    ];
    let mut keys_by_reason: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for (key, reason) in metrics.missing().take(MAX_METRICS) {
        // Most processes use no GPU. Where one does and its driver is not probed, a warning says so.
        if !key.starts_with("gpu_") && !NOT_NAMED_WHEN_MISSING.contains(&key) {
            keys_by_reason.entry(reason).or_default().push(key);
        }
    }
    for (reason, keys) in keys_by_reason {
        facts.push(Fact::new("Unavailable", Text::summary_only(format!("{}: {reason}", keys.join(", ")))));
    }
    facts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_counter_says_if_some_calls_have_no_counts() {
        let over = |count: u64| {
            json!({"count": count, "total": 0, "min": 0, "max": 0, "mean": 7.0, "median": 0, "p90": 0,
                "p95": 0, "p99": 0, "stddev": 0.0, "multiplexed": false})
        };
        let mut figures = json!({"rss_bytes": over(5), "branches": over(5), "cycles": over(3)});
        figures["rss_bytes"]["multiplexed"] = json!(null);
        let figures = serde_json::from_value(figures).unwrap();
        let facts = facts(&MetricList::of_benchmark(&figures));
        let said = facts.iter().filter(|fact| !fact.text.summary().is_empty());
        assert_eq!(
            said.map(|fact| format!("{}: {}", fact.label, fact.text.summary())).collect::<Vec<_>>(),
            ["A call, on average: 7.00 branches, 7.00 cycles (in 3 of 5 calls)"]
        );
    }
}
