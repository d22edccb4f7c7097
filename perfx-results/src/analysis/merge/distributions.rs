//! Merges the distributions of one metric from several results.

use indexmap::IndexMap;

use crate::analysis::statistics;
use crate::model::{Distribution, Histogram, Keyed, Measured, Metrics, Usage};

/// A type of a distribution's values. The arithmetic of a merge is done in `f64`.
pub trait Number: Copy {
    fn to_f64(self) -> f64;
    fn from_f64(value: f64) -> Self;
}

impl Number for u64 {
    fn to_f64(self) -> f64 {
        self as f64
    }

    fn from_f64(value: f64) -> Self {
        value as Self
    }
}

impl Number for i64 {
    fn to_f64(self) -> f64 {
        self as f64
    }

    fn from_f64(value: f64) -> Self {
        value as Self
    }
}

impl Number for f64 {
    fn to_f64(self) -> f64 {
        self
    }

    fn from_f64(value: f64) -> Self {
        value
    }
}

pub fn merge_traced_metrics(all: &[&Metrics]) -> Metrics {
    let always_present = |pick: fn(&Metrics) -> &Measured<Distribution>| {
        merge_metric(all.iter().map(|metrics| pick(metrics))).unwrap_or_default()
    };
    let usages = || all.iter().map(|metrics| &metrics.usage);
    Metrics {
        wall_ns: always_present(|metrics| &metrics.wall_ns),
        self_ns: always_present(|metrics| &metrics.self_ns),
        cpu_ns: always_present(|metrics| &metrics.cpu_ns),
        runqueue_ns: always_present(|metrics| &metrics.runqueue_ns),
        blocked_ns: always_present(|metrics| &metrics.blocked_ns),
        suspended_ns: merge_metric(all.iter().filter_map(|metrics| metrics.suspended_ns.as_ref())),
        context_switches: always_present(|metrics| &metrics.context_switches),
        usage: Usage {
            figures: merge_by_key(usages().map(|usage| &usage.figures)),
            rss_bytes: merge_metric(usages().map(|usage| &usage.rss_bytes)).unwrap_or_default(),
            rss_change_bytes: merge_metric(usages().map(|usage| &usage.rss_change_bytes)).unwrap_or_default(),
            ipc: merge_metric(usages().filter_map(|usage| usage.ipc.as_ref())),
        },
    }
}

/// Merges the metrics that have the same key. The keys keep the order in which they first appear.
pub fn merge_by_key<'a, N: Number + 'a>(
    all: impl Iterator<Item = &'a Keyed<Measured<Distribution<N>>>>,
) -> Keyed<Measured<Distribution<N>>> {
    let mut by_key: IndexMap<_, Vec<_>> = IndexMap::new();
    for (key, metric) in all.flat_map(|metrics| &metrics.0) {
        by_key.entry(key).or_default().push(metric);
    }
    let merged =
        by_key.into_iter().filter_map(|(key, same)| Some((key.clone(), merge_metric(same.into_iter())?)));
    Keyed(merged.collect())
}

/// Merges one metric, skipping the results in which it is unavailable, so the merged `count` can be below the
/// number of calls. If the metric is unavailable in all of them, the first result's reason is kept. Returns
/// `None` only if `all` is empty.
pub fn merge_metric<'a, N: Number + 'a>(
    all: impl Iterator<Item = &'a Measured<Distribution<N>>>,
) -> Option<Measured<Distribution<N>>> {
    let mut all = all.peekable();
    let first = *all.peek()?;
    let parts: Vec<Distribution<f64>> =
        all.filter_map(Measured::value).map(|part| part.clone().map(N::to_f64)).collect();
    Some(match merge_distributions(&parts) {
        Some(merged) => Measured::Value(merged.map(N::from_f64)),
        None => first.clone(),
    })
}

fn merge_distributions(parts: &[Distribution<f64>]) -> Option<Distribution<f64>> {
    let histogram = merge_histograms(parts);
    let count = parts.iter().map(|part| part.count).fold(0, u64::saturating_add);
    let mean = parts.iter().map(|part| part.mean * part.count as f64).sum::<f64>() / count as f64;
    // The mean squared deviation of a part's values from the merged mean is the part's own variance, plus the
    // squared distance between the two means.
    let squared_deviations = |part: &Distribution<f64>| {
        let own_variance = part.stddev.powi(2) * (1.0 - 1.0 / part.count.max(1) as f64);
        ((part.mean - mean).powi(2) + own_variance) * part.count as f64
    };
    let variance = parts.iter().map(squared_deviations).sum::<f64>() / count.saturating_sub(1).max(1) as f64;
    let quantile = |share: f64| statistics::at_rank(&histogram, (count as f64 * share).ceil() as u64);
    Some(Distribution {
        count,
        total: parts.iter().map(|part| part.total).sum(),
        min: parts.iter().map(|part| part.min).reduce(f64::min)?,
        max: parts.iter().map(|part| part.max).reduce(f64::max)?,
        mean,
        median: quantile(0.5)?,
        p90: quantile(0.9)?,
        p95: quantile(0.95)?,
        p99: quantile(0.99)?,
        stddev: variance.sqrt(),
        resolution: parts.iter().filter_map(|part| part.resolution).max(),
        multiplexed: parts.iter().filter_map(|part| part.multiplexed).max(),
        running_share: parts.iter().filter_map(|part| part.running_share).reduce(f64::min),
        histogram,
    })
}

fn merge_histograms(parts: &[Distribution<f64>]) -> Histogram<f64> {
    let mut buckets: Vec<(f64, u64)> = Vec::new();
    for Distribution { histogram, .. } in parts {
        buckets.extend(histogram.values.iter().copied().zip(histogram.counts.iter().copied()));
    }
    buckets.sort_by(|left, right| left.0.total_cmp(&right.0));
    let mut merged = Histogram { values: Vec::new(), counts: Vec::new() };
    for same in buckets.chunk_by(|left, right| left.0.total_cmp(&right.0).is_eq()) {
        merged.values.push(same[0].0);
        merged.counts.push(same.iter().map(|(_, count)| *count).fold(0, u64::saturating_add));
    }
    merged
}
