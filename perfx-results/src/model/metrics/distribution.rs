//! The summary of many values of one metric.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The summary of many values of one metric.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "Distribution_{N}", bound = "N: JsonSchema + Serialize")]
pub struct Distribution<N = u64> {
    /// The number of values.
    #[schemars(range(min = 1))]
    pub count: u64,
    pub total: N,
    pub min: N,
    pub max: N,
    pub mean: f64,
    pub median: N,
    pub p90: N,
    pub p95: N,
    pub p99: N,
    #[schemars(range(min = 0))]
    pub stddev: f64,
    /// By how much a value can be off, where that is more than rounding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolution: Option<u64>,
    /// Whether a hardware counter took turns with others, so that its values are scaled up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiplexed: Option<bool>,
    /// The share of the time for which a hardware counter ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1))]
    pub running_share: Option<f64>,
    #[serde(default = "Histogram::<N>::empty")]
    pub histogram: Histogram<N>,
}

impl<N: Copy> Distribution<N> {
    /// Converts each value of the type `N`. The mean and the standard deviation stay as they are.
    pub fn map<M>(self, convert: impl Fn(N) -> M) -> Distribution<M> {
        Distribution {
            count: self.count,
            total: convert(self.total),
            min: convert(self.min),
            max: convert(self.max),
            mean: self.mean,
            median: convert(self.median),
            p90: convert(self.p90),
            p95: convert(self.p95),
            p99: convert(self.p99),
            stddev: self.stddev,
            resolution: self.resolution,
            multiplexed: self.multiplexed,
            running_share: self.running_share,
            histogram: Histogram {
                values: self.histogram.values.into_iter().map(convert).collect(),
                counts: self.histogram.counts,
            },
        }
    }
}

impl Distribution {
    pub fn to_f64(&self) -> Distribution<f64> {
        self.clone().map(|value| value as f64)
    }
}

impl Distribution<f64> {
    /// Returns the distribution that results from dividing every value by `divisor`.
    pub fn divided(self, divisor: f64) -> Self {
        Distribution {
            mean: self.mean / divisor,
            stddev: self.stddev / divisor,
            ..self.map(|value| value / divisor)
        }
    }
}

/// The values in buckets: `counts[i]` of them lay within 1 % of `values[i]`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Histogram<N = u64> {
    pub values: Vec<N>,
    pub counts: Vec<u64>,
}

impl<N> Histogram<N> {
    fn empty() -> Self {
        Self { values: Vec::new(), counts: Vec::new() }
    }
}
