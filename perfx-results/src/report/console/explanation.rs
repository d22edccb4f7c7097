//! The verdict and what lies behind it, for a terminal.

use super::wrap;
use crate::model::breakdown::words;
use crate::model::explanation::{BlockingSteps, Bottleneck, Explanation, Line, Part, ProcessFigures};
use crate::model::{Environment, Measured, Usage};
use crate::report::phrases::{mostly, sampled};
use crate::text::{bytes, count, duration, nanoseconds, percent, some_of};

const ROWS_SHOWN: usize = 5;
/// A smaller share of the wall time gets no row.
const NOTABLE: f64 = 0.005;
/// Far more than perfx measures, but a file can hold any number.
const MOST_FIGURES: usize = 500;

pub fn verdict(bottleneck: &Bottleneck, explanation: &Explanation) -> Vec<String> {
    let mut lines = vec![format!("Bottleneck: {}", bottleneck.class)];
    lines.extend(bottleneck.evidence.iter().flat_map(|signal| wrap("  - ", signal)));
    lines.extend(bottleneck.missing.iter().flat_map(|missing| wrap("  Missing: ", missing)));
    lines.extend(
        bottleneck.recommendations.iter().flat_map(|advice| wrap("  Advice: ", &format!("{advice}."))),
    );
    lines.extend(
        explanation
            .slow_vs_typical
            .value()
            .into_iter()
            .flat_map(|contrast| wrap("Slow against typical: ", &contrast.summary)),
    );
    lines
}

fn row(part: &Part, text: &str) -> String {
    format!("{:>8} {:>8}  {text}", percent(part.share), nanoseconds(part.time_ns))
}

fn section(title: &str, rows: impl Iterator<Item = String>) -> Vec<String> {
    let rows: Vec<String> = rows.collect();
    if rows.is_empty() { rows } else { [vec![String::new(), title.to_owned()], rows].concat() }
}

pub fn details(explanation: &Explanation) -> Vec<String> {
    let parts = explanation.parts.iter().filter(|part| part.share >= NOTABLE);
    let mut lines = section(
        "Where the time went",
        parts.map(|part| row(part, &format!("{}{}", words(part.cause), sampled(part)))),
    );
    for (title, listed) in [
        ("Hot lines (sampled)", &explanation.hot_lines),
        ("Waiting lines", &explanation.waiting_lines),
        ("Awaits", &explanation.await_lines),
    ] {
        lines.extend(section(
            title,
            listed.iter().filter(|line| line.part.share >= NOTABLE).take(ROWS_SHOWN).flat_map(line),
        ));
    }
    lines.extend(explanation.blocking_steps.iter().flat_map(blocking_steps));
    lines
}

fn line(Line { part, waits, inside }: &Line) -> Vec<String> {
    let Some(place) = &part.place else { return Vec::new() };
    let times = waits.map_or_else(|| sampled(part), |waits| format!(" ({})", count(waits, "time")));
    let mut lines = vec![row(part, &format!("{place} {}: {}{times}", place.function, words(part.cause)))];
    let notable = inside.first().filter(|inside| inside.time_ns.saturating_mul(4) >= part.time_ns);
    lines.extend(notable.map(|inside| {
        format!("{:>17}    in {} {}", nanoseconds(inside.time_ns), inside.place, inside.place.function)
    }));
    lines
}

fn blocking_steps(steps: &BlockingSteps) -> Vec<String> {
    let title = format!(
        "{} blocked the event loop for {} or more (UTC)",
        count(steps.count, "step"),
        nanoseconds(steps.threshold_ns)
    );
    let rows = steps.longest.iter().take(ROWS_SHOWN).map(|step| {
        let why = step.mostly.as_ref().map(mostly).unwrap_or_default();
        format!(
            "  {} {:>7}  {why}",
            step.started_at.get(11..23).unwrap_or_default(),
            nanoseconds(step.wall_ns)
        )
    });
    section(&title, rows)
}

fn plain(number: f64) -> String {
    match number {
        ..10.0 => format!("{number:.2}"),
        ..1e3 => format!("{number:.1}"),
        _ => format!("{number:.0}"),
    }
}

/// The means that are not zero. What belongs to the process stands apart.
pub fn usage(usage: &Usage) -> Vec<String> {
    type Show = fn(f64) -> String;
    const OWN: [(&str, &str, Show); 11] = [
        ("page_faults", "page faults", plain),
        ("major_page_faults", "major page faults", plain),
        ("gc_gen0_collections", "collections of generation 0", plain),
        ("gc_gen1_collections", "collections of generation 1", plain),
        ("gc_gen2_collections", "collections of generation 2", plain),
        ("read_bytes", "read", bytes),
        ("written_bytes", "written", bytes),
        ("storage_read_bytes", "read from storage", bytes),
        ("storage_written_bytes", "written to storage", bytes),
        ("socket_received_bytes", "received", bytes),
        ("socket_sent_bytes", "sent", bytes),
    ];
    let mean = |key| usage.figures.value(key).map(|values| values.mean).filter(|&mean| mean >= 0.005);
    let explained = usage.rss_bytes.value().map_or(0, |values| values.count);
    let marked = |multiplexed, counted| {
        let scaled = (multiplexed == Some(true)).then(|| "multiplexed, scaled up".to_owned());
        let partial = (counted < explained).then(|| format!("in {counted} of {explained} calls"));
        let caveats: Vec<String> = scaled.into_iter().chain(partial).collect();
        if caveats.is_empty() { String::new() } else { format!(" ({})", caveats.join("; ")) }
    };
    let mut own: Vec<String> =
        OWN.iter().filter_map(|(key, label, show)| Some(format!("{} {label}", show(mean(key)?)))).collect();
    let mut missing: Vec<(&str, Vec<String>)> = Vec::new();
    for (key, figure) in usage.figures.0.iter().take(MOST_FIGURES) {
        match figure {
            // Only a counter says whether it was multiplexed.
            Measured::Value(values) if values.multiplexed.is_none() => {}
            Measured::Value(values) => {
                own.push(format!("{} {key}{}", plain(values.mean), marked(values.multiplexed, values.count)));
            }
            // Most processes use no GPU. Where one does and its driver is not probed, a warning says so.
            Measured::Unavailable { .. } if key.starts_with("gpu_") => {}
            Measured::Unavailable { unavailable } => {
                match missing.iter_mut().find(|(reason, _)| reason == unavailable) {
                    Some((_, keys)) => keys.push(key.to_string()),
                    None => missing.push((unavailable, vec![key.to_string()])),
                }
            }
        }
    }
    let ipc = usage.ipc.as_ref().and_then(Measured::value);
    own.extend(
        ipc.map(|ipc| format!("{:.2} instructions a cycle{}", ipc.mean, marked(ipc.multiplexed, ipc.count))),
    );

    let mut shared: Vec<String> = mean("other_threads_cpu_ns")
        .map(|mean| format!("other threads used {} of CPU time", duration(mean)))
        .into_iter()
        .collect();
    shared.extend(usage.rss_change_bytes.value().filter(|change| change.min != 0 || change.max != 0).map(
        |change| {
            let resolution = bytes(change.resolution.unwrap_or(0) as f64);
            format!(
                "RSS changed by {} (from {} to {}, in steps of up to {resolution})",
                bytes(change.mean),
                bytes(change.min as f64),
                bytes(change.max as f64)
            )
        },
    ));
    let listed = [("A call, on average: ", own), ("Its process meanwhile: ", shared)]
        .into_iter()
        .filter(|(_, items)| !items.is_empty());
    let mut lines: Vec<String> = listed.flat_map(|(label, items)| wrap(label, &items.join(", "))).collect();
    lines.extend(
        missing
            .iter()
            .flat_map(|(reason, keys)| wrap("Unavailable: ", &format!("{}: {reason}", keys.join(", ")))),
    );
    lines
}

pub fn processes(processes: &[ProcessFigures], machine: &Environment) -> Vec<String> {
    let describe = |one: &ProcessFigures| {
        let mut items: Vec<String> = one
            .cpu_percent
            .value()
            .map(|cpu| format!("{} of one CPU", percent(cpu / 100.0)))
            .into_iter()
            .collect();
        items.push(format!(
            "RSS {} (peak {})",
            bytes(one.rss_bytes as f64),
            bytes(one.peak_rss_bytes as f64)
        ));
        items.push(count(one.threads, "thread"));
        let cpus: Vec<String> = one.affinity.iter().map(usize::to_string).collect();
        items.push(match machine.cpus {
            Some(all) if all == cpus.len() => format!("on all {}", count(all as u64, "CPU")),
            _ => format!("on CPU {}", some_of(&cpus, 8)),
        });
        items.extend(one.cpu_quota.as_ref().map(|quota| {
            let Some(quota) = quota.value() else { return "CPU quota unavailable".to_owned() };
            format!(
                "limited to {} CPUs and throttled for {} in {}",
                quota.cpus,
                nanoseconds(quota.throttled_ns),
                count(quota.throttled_periods, "period")
            )
        }));
        wrap(
            &format!("Process {}: ", one.pid),
            &(items.join(", ") + if one.read_at_end { "" } else { "; last read before it exited" }),
        )
    };
    processes.iter().take(ROWS_SHOWN).flat_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_counter_says_if_some_calls_have_no_counts() {
        let over = |count: u64| {
            json!({"count": count, "total": 0, "min": 0, "max": 0, "mean": 7.0, "median": 0, "p90": 0,
                "p95": 0, "p99": 0, "stddev": 0.0, "multiplexed": false})
        };
        let figures = json!({"rss_bytes": over(5), "branches": over(5), "cycles": over(3)});
        assert_eq!(
            super::usage(&serde_json::from_value(figures).unwrap()),
            ["A call, on average: 7.00 branches, 7.00 cycles (in 3 of 5 calls)"]
        );
    }
}
