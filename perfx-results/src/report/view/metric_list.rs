//! A function's metrics as one list, whatever the kind of result and the type of their numbers.

use super::unavailable::Unavailable;
use crate::model::{Distribution, Histogram, Measured, MetricMap, Metrics};
use crate::report::units;

/// A type of number that a [`Distribution`] can hold.
pub trait Number: Copy {
    fn to_f64(self) -> f64;
}

impl Number for u64 {
    fn to_f64(self) -> f64 {
        self as f64
    }
}

impl Number for i64 {
    fn to_f64(self) -> f64 {
        self as f64
    }
}

impl Number for f64 {
    fn to_f64(self) -> f64 {
        self
    }
}

/// Gives a distribution's statistics as floating-point numbers, without copying its histogram.
fn statistics<N: Number>(values: &Distribution<N>) -> Distribution<f64> {
    Distribution {
        count: values.count,
        total: values.total.to_f64(),
        min: values.min.to_f64(),
        max: values.max.to_f64(),
        mean: values.mean,
        median: values.median.to_f64(),
        p90: values.p90.to_f64(),
        p95: values.p95.to_f64(),
        p99: values.p99.to_f64(),
        stddev: values.stddev,
        resolution: values.resolution,
        multiplexed: values.multiplexed,
        running_share: values.running_share,
        histogram: Histogram { values: Vec::new(), counts: Vec::new() },
    }
}

/// Each entry is a metric's key with its statistics, or with the reason why it has none.
#[derive(Default)]
pub struct MetricList<'a>(Vec<(&'a str, Result<Distribution<f64>, &'a str>)>);

impl<'a> MetricList<'a> {
    pub fn of_trace(metrics: &'a Metrics) -> Self {
        let mut list = Self::default();
        list.push("wall_ns", &metrics.wall_ns);
        list.push("self_ns", &metrics.self_ns);
        list.push("cpu_ns", &metrics.cpu_ns);
        list.push("runqueue_ns", &metrics.runqueue_ns);
        list.push("blocked_ns", &metrics.blocked_ns);
        if let Some(suspended_ns) = &metrics.suspended_ns {
            list.push("suspended_ns", suspended_ns);
        }
        list.push("context_switches", &metrics.context_switches);
        for (key, metric) in &metrics.usage.figures.0 {
            list.push(key, metric);
        }
        list.push("rss_bytes", &metrics.usage.rss_bytes);
        list.push("rss_change_bytes", &metrics.usage.rss_change_bytes);
        if let Some(ipc) = &metrics.usage.ipc {
            list.push("ipc", ipc);
        }
        list
    }

    pub fn of_benchmark(metrics: &'a MetricMap) -> Self {
        let mut list = Self::default();
        for (key, metric) in &metrics.0 {
            list.push(key, metric);
        }
        list
    }

    fn push<N: Number>(&mut self, key: &'a str, metric: &'a Measured<Distribution<N>>) {
        let entry = match metric {
            Measured::Value(values) => Ok(statistics(values)),
            Measured::Unavailable { unavailable } => Err(unavailable.as_str()),
        };
        self.0.push((key, entry));
    }

    /// Yields the metrics that were measured.
    pub fn measured(&self) -> impl Iterator<Item = (&'a str, &Distribution<f64>)> {
        self.0.iter().filter_map(|(key, entry)| Some((*key, entry.as_ref().ok()?)))
    }

    /// Yields the key of each metric that was not measured, with the reason.
    pub fn missing(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(|(key, entry)| Some((*key, *entry.as_ref().err()?)))
    }

    pub fn get(&self, wanted: &str) -> Option<&Distribution<f64>> {
        self.measured().find(|(key, _)| *key == wanted).map(|(_, values)| values)
    }

    /// Gives a metric's mean for one call, which is 0 if it was not measured.
    pub fn mean(&self, key: &str) -> f64 {
        self.get(key).map_or(0.0, |values| values.mean)
    }

    pub fn record_missing(&self, owner: &str, unavailable: &mut Unavailable) {
        for (key, reason) in self.missing() {
            unavailable.add(&units::metric_name(key), owner, reason);
        }
    }
}
