//! Adds up the figures of results that are known to be alike. It works on their JSON, so that keys from a
//! later perfx are kept, as the first result has them.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::analysis::{benchmark, bottleneck, statistics};
use crate::error::{Context, Result};
use crate::model::run::Benchmark;
use crate::model::{Distribution, Histogram};

const SLOWEST_KEPT: usize = 10;
const LINES_KEPT: usize = 20;
const OF_ONE_RUN: &str = "in the run with the most calls, ";
const ROWS_KEPT: usize = 1_000;

/// The results are two or more. The sum has the first one's identity and warnings.
pub fn combine(all: &[&Value]) -> Result<Value> {
    let mut merged = all[0].clone();
    let functions =
        grouped(all, "functions", &["name"]).iter().map(|same| function(same)).collect::<Result<Vec<_>>>()?;
    merged["functions"] = functions.into();
    // Each is the readings of one run, on that run's clock.
    if all.iter().any(|one| one["devices"].is_array()) {
        set(&mut merged, json!({"devices": joined(all, "devices", "", ROWS_KEPT)}));
    }
    if merged["kind"] == "trace" {
        let mut lost: BTreeMap<&String, u64> = BTreeMap::new();
        for (cause, count) in all.iter().filter_map(|one| one["lost"].as_object()).flatten() {
            let total = lost.entry(cause).or_default();
            *total = total.saturating_add(count.as_u64().unwrap_or(0));
        }
        let overheads = fields(all, "overhead");
        let mut overhead = summed(&overheads, &["hits", "gaps"]);
        set(
            &mut overhead,
            json!({"percent": overheads.iter().map(|one| number(&one["percent"])).sum::<f64>()}),
        );
        set(&mut merged, json!({"stacks": apart(), "timeline": apart()}));
        let duration_ns = all.iter().filter_map(|one| one["duration_ns"].as_u64()).max();
        set(
            &mut merged,
            json!({"lost": lost, "overhead": overhead, "duration_ns": duration_ns, "tree": tree(all, "tree"), "processes": joined(all, "processes", "", ROWS_KEPT)}),
        );
    }
    Ok(merged)
}

fn apart() -> Value {
    json!({"unavailable": "it is not merged: see each result on its own"})
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn set(object: &mut Value, changes: Value) {
    if let (Some(object), Value::Object(changes)) = (object.as_object_mut(), changes) {
        object.extend(changes);
    }
}

fn fields<'a>(objects: &[&'a Value], key: &str) -> Vec<&'a Value> {
    objects.iter().map(|object| &object[key]).collect()
}

fn items<'a>(objects: &[&'a Value], key: &str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter_map(move |object| object[key].as_array()).flatten()
}

/// The items of the lists at `key` that agree in `identity`, in the order in which they first come.
fn grouped<'a>(objects: &[&'a Value], key: &str, identity: &[&str]) -> Vec<Vec<&'a Value>> {
    let (mut groups, mut places): (Vec<Vec<&Value>>, BTreeMap<Vec<String>, usize>) = Default::default();
    for item in items(objects, key) {
        let place = *places
            .entry(identity.iter().map(|&key| item[key].to_string()).collect())
            .or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// The first object, with the sums of all at those of `keys` that it has.
fn summed(objects: &[&Value], keys: &[&str]) -> Value {
    let mut sum = objects[0].clone();
    for &key in keys.iter().filter(|&&key| objects[0][key].is_u64()) {
        sum[key] =
            objects.iter().filter_map(|object| object[key].as_u64()).fold(0, u64::saturating_add).into();
    }
    sum
}

fn largest(mut items: Vec<Value>, by: &str, most: usize) -> Vec<Value> {
    items.sort_by(|left, right| number(&right[by]).total_cmp(&number(&left[by])));
    items.truncate(most);
    items
}

fn joined(objects: &[&Value], key: &str, by: &str, most: usize) -> Vec<Value> {
    largest(items(objects, key).cloned().collect(), by, most)
}

fn tree(parents: &[&Value], key: &str) -> Vec<Value> {
    let node = |same: &Vec<&Value>| {
        // First, so that no level holds a copy of all below it meanwhile.
        let children = tree(same, "children");
        let mut node = summed(same, &["calls", "errors", "wall_ns", "self_ns"]);
        set(&mut node, json!({"children": children}));
        node
    };
    largest(grouped(parents, key, &["function"]).iter().map(node).collect(), "wall_ns", usize::MAX)
}

fn function(same: &[&Value]) -> Result<Value> {
    let mut merged = summed(same, &["calls", "errors", "recursive_calls", "open_call_count"]);
    if same.len() == 1 {
        return Ok(merged);
    }
    let mut metrics = metrics(&fields(same, "metrics"));
    if let Ok(runs) = same
        .iter()
        .map(|one| Benchmark::deserialize(&one["benchmark"]))
        .collect::<std::result::Result<Vec<_>, _>>()
    {
        let whole =
            benchmark::summary(runs[0].input.clone(), runs.into_iter().flat_map(|run| run.samples).collect());
        set(&mut metrics, serde_json::to_value(benchmark::metrics(&whole.samples)).or_fail("write JSON")?);
        set(&mut merged, json!({"benchmark": whole}));
    } else {
        let test = |rows: &Vec<&Value>| {
            let mut row = summed(rows, &["calls", "errors"]);
            set(&mut row, json!({"metrics": self::metrics(&fields(rows, "metrics"))}));
            row
        };
        // A figure that is only a lower bound in one run is no more than that in the sum.
        let lower_bounds: IndexSet<&str> = items(same, "lower_bounds").filter_map(Value::as_str).collect();
        if !lower_bounds.is_empty() {
            merged["lower_bounds"] = lower_bounds.into_iter().collect();
        }
        // Calls from a run without tests were outside any.
        let split = |one: &&Value| json!({"tests": [{"test": null, "calls": one["calls"], "errors": one["errors"], "metrics": {"wall_ns": one["metrics"]["wall_ns"]}}]});
        let (with_tests, without): (Vec<&Value>, Vec<&Value>) =
            same.iter().partition(|one| one["tests"].is_array());
        let others: Vec<Value> =
            without.iter().filter(|one| !with_tests.is_empty() && one["calls"] != 0).map(split).collect();
        let all: Vec<&Value> = with_tests.into_iter().chain(&others).collect();
        let tests: Vec<Value> = grouped(&all, "tests", &["test"]).iter().map(test).collect();
        set(&mut merged, if tests.is_empty() { Value::Null } else { json!({"tests": tests}) });
        set(
            &mut merged,
            json!({
                "coverage": same.iter().map(|one| number(&one["coverage"])).fold(1.0, f64::min),
                "cpu_coverage": cpu_coverage(same),
                "censored": censoring(same),
                "over_time": apart(),
                "open_calls": joined(same, "open_calls", "age_ns", ROWS_KEPT),
                "slowest_calls": joined(same, "slowest_calls", "wall_ns", SLOWEST_KEPT),
                "processes": joined(same, "processes", "", ROWS_KEPT),
            }),
        );
    }
    let called: Vec<&Value> = same.iter().copied().filter(|one| one["calls"] != 0).collect();
    let verdict = match called.iter().max_by_key(|one| one["calls"].as_u64()).map(|most| &most["bottleneck"])
    {
        Some(verdict)
            if verdict.is_object()
                && called.iter().all(|one| one["bottleneck"]["class"] == verdict["class"]) =>
        {
            let mut verdict = verdict.clone();
            let evidence = verdict["evidence"].as_array_mut().filter(|_| called.len() > 1);
            for sentence in evidence.into_iter().flatten() {
                let text = sentence.as_str().unwrap_or_default().trim_start_matches(OF_ONE_RUN);
                *sentence = format!("{OF_ONE_RUN}{text}").into();
            }
            verdict
        }
        _ => {
            json!(bottleneck::unknown("agreement between the merged results: see each on its own".to_owned()))
        }
    };
    set(
        &mut merged,
        json!({"metrics": metrics, "bottleneck": verdict, "explanation": explanation(&fields(&called, "explanation"))}),
    );
    Ok(merged)
}

/// Returns the lowest, as for `coverage`. That stands in for it in a run that has none.
fn cpu_coverage(same: &[&Value]) -> Value {
    if same.iter().all(|one| !one["cpu_coverage"].is_number()) {
        return json!({"unavailable": "no merged result has one"});
    }
    let share = |one: &&Value| one["cpu_coverage"].as_f64().unwrap_or_else(|| number(&one["coverage"]));
    same.iter().map(share).fold(1.0, f64::min).into()
}

/// The merged figures are cut if those of any run are.
fn censoring(same: &[&Value]) -> Value {
    let censored: Vec<&Value> = fields(same, "censored").into_iter().filter(|one| one.is_object()).collect();
    if censored.is_empty() {
        return Value::Null;
    }
    let mut merged = summed(&censored, &["cut_calls"]);
    for key in ["longest_window_ns", "longest_cut_ns"] {
        merged[key] = censored.iter().filter_map(|one| one[key].as_u64()).max().into();
    }
    merged
}

fn explanation(all: &[&Value]) -> Value {
    if all.is_empty() || all.iter().any(|one| !one["parts"].is_array()) {
        return json!({"unavailable": "not every merged result has one"});
    }
    let mut merged = summed(all, &["calls", "unexplained_calls", "wall_ns", "samples"]);
    let wall_ns = number(&merged["wall_ns"]).max(1.0);
    for key in ["parts", "hot_lines", "waiting_lines", "await_lines"] {
        let part = |same: &Vec<&Value>| {
            let mut part = summed(same, &["time_ns", "samples", "waits"]);
            let share = number(&part["time_ns"]) / wall_ns;
            set(&mut part, json!({"share": share}));
            set(
                &mut part,
                if key == "parts" || same.len() == 1 { Value::Null } else { json!({"inside": []}) },
            );
            part
        };
        merged[key] = largest(
            grouped(all, key, &["cause", "function", "file", "line"]).iter().map(part).collect(),
            "time_ns",
            LINES_KEPT,
        )
        .into();
    }
    merged["slow_vs_typical"] = json!({"unavailable": "it cannot be worked out from merged results"});
    if merged["blocking_steps"].is_object() {
        let steps = fields(all, "blocking_steps");
        merged["blocking_steps"] = summed(&steps, &["count"]);
        merged["blocking_steps"]["longest"] = joined(&steps, "longest", "wall_ns", SLOWEST_KEPT).into();
    }
    merged
}

/// A metric that some results lack is that of the others, with their `count`.
fn metrics(all: &[&Value]) -> Value {
    let mut merged = serde_json::Map::new();
    let entries = all.iter().filter_map(|one| one.as_object()).flatten();
    let mut by_key: BTreeMap<&String, Vec<&Value>> = BTreeMap::new();
    entries.clone().for_each(|(key, metric)| by_key.entry(key).or_default().push(metric));
    for (key, first) in entries {
        if let Some(same) = by_key.remove(key) {
            let parts: Vec<Distribution<f64>> =
                same.iter().filter_map(|&one| Distribution::deserialize(one).ok()).collect();
            let are_whole = same.iter().all(|one| !one["max"].is_f64());
            let whole = distribution(&parts)
                .map(|whole| if are_whole { json!(whole.map(|value| value as i64)) } else { json!(whole) });
            merged.insert(key.clone(), whole.unwrap_or_else(|| first.clone()));
        }
    }
    merged.into()
}

fn distribution(parts: &[Distribution<f64>]) -> Option<Distribution<f64>> {
    let mut buckets: Vec<(f64, u64)> = parts
        .iter()
        .flat_map(|part| part.histogram.values.iter().copied().zip(part.histogram.counts.iter().copied()))
        .collect();
    buckets.sort_by(|left, right| left.0.total_cmp(&right.0));
    let same = buckets.chunk_by(|left, right| left.0.total_cmp(&right.0).is_eq());
    let (values, counts) =
        same.map(|run| (run[0].0, run.iter().map(|(_, count)| *count).fold(0, u64::saturating_add))).unzip();
    let (histogram, count) =
        (Histogram { values, counts }, parts.iter().map(|part| part.count).fold(0, u64::saturating_add));
    let weighted = |figure: &dyn Fn(&Distribution<f64>) -> f64| {
        parts.iter().map(|part| figure(part) * part.count as f64).sum::<f64>()
    };
    let mean = weighted(&|part| part.mean) / count as f64;
    let squares = weighted(&|part| {
        (part.mean - mean).powi(2) + part.stddev.powi(2) * (1.0 - 1.0 / part.count.max(1) as f64)
    });
    let at = |quantile: f64| statistics::at_rank(&histogram, (count as f64 * quantile).ceil() as u64);
    Some(Distribution {
        count,
        total: parts.iter().map(|part| part.total).sum(),
        min: parts.iter().map(|part| part.min).reduce(f64::min)?,
        max: parts.iter().map(|part| part.max).reduce(f64::max)?,
        mean,
        median: at(0.5)?,
        p90: at(0.9)?,
        p95: at(0.95)?,
        p99: at(0.99)?,
        stddev: (squares / count.saturating_sub(1).max(1) as f64).sqrt(),
        resolution: parts.iter().filter_map(|part| part.resolution).max(),
        multiplexed: parts.iter().filter_map(|part| part.multiplexed).max(),
        running_share: parts.iter().filter_map(|part| part.running_share).reduce(f64::min),
        histogram,
    })
}
