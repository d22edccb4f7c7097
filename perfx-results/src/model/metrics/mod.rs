//! Distributions of what was measured for each call.

mod reading;

use std::borrow::Cow;

use serde::{Deserialize, Serialize, Serializer};

#[derive(Debug, Deserialize, Serialize)]
pub struct Metrics {
    pub wall_ns: Measured<Distribution>,
    pub self_ns: Measured<Distribution>,
    pub cpu_ns: Measured<Distribution>,
    pub runqueue_ns: Measured<Distribution>,
    pub blocked_ns: Measured<Distribution>,
    /// Only for what can be suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended_ns: Option<Measured<Distribution>>,
    pub context_switches: Measured<Distribution>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// What telemetry adds to the times.
#[derive(Debug, Deserialize, Serialize)]
pub struct Usage {
    /// With the counters.
    #[serde(flatten)]
    pub figures: Keyed<Measured<Distribution>>,
    #[serde(default)]
    pub rss_bytes: Measured<Distribution<i64>>,
    #[serde(default)]
    pub rss_change_bytes: Measured<Distribution<i64>>,
    /// If both instructions and cycles were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipc: Option<Measured<Distribution<f64>>>,
}

/// A JSON object that keeps its order.
#[derive(Clone, Debug)]
pub struct Keyed<T>(pub Vec<(Cow<'static, str>, T)>);

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Keyed<T> {
    pub fn get(&self, wanted: &str) -> Option<&T> {
        self.0.iter().find(|(key, _)| key == wanted).map(|(_, value)| value)
    }
}

impl<T> Keyed<Measured<T>> {
    /// `None` if it is unavailable, too.
    pub fn value(&self, wanted: &str) -> Option<&T> {
        self.get(wanted)?.value()
    }
}

impl<T: Serialize> Serialize for Keyed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// A value, or the reason why there is none.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Measured<T> {
    Value(T),
    Unavailable { unavailable: String },
}

impl<T> Default for Measured<T> {
    fn default() -> Self {
        Self::unavailable("the perfx that wrote the result did not measure it")
    }
}

impl<T> Measured<T> {
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Value(value) => Some(value),
            Self::Unavailable { .. } => None,
        }
    }

    pub fn unavailable(reason: &str) -> Self {
        Self::Unavailable { unavailable: reason.to_owned() }
    }

    pub fn or_because(value: Option<T>, reason: &str) -> Self {
        value.ok_or(reason).into()
    }
}

impl<T, Reason: AsRef<str>> From<Result<T, Reason>> for Measured<T> {
    fn from(outcome: Result<T, Reason>) -> Self {
        outcome.map_or_else(|reason| Self::unavailable(reason.as_ref()), Self::Value)
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Distribution<N = u64> {
    pub count: u64,
    pub total: N,
    pub min: N,
    pub max: N,
    pub mean: f64,
    pub median: N,
    pub p90: N,
    pub p95: N,
    pub p99: N,
    pub stddev: f64,
    /// By how much a value can be off, where that is more than rounding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolution: Option<u64>,
    /// For a counter: whether it took turns with others, and the share of the time that it ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiplexed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_share: Option<f64>,
    #[serde(default = "Histogram::empty")]
    pub histogram: Histogram<N>,
}

impl<N: Copy> Distribution<N> {
    /// The mean and the deviation stay as they are.
    pub fn map<M>(self, convert: impl Fn(N) -> M) -> Distribution<M> {
        let Self { count, mean, stddev, resolution, multiplexed, running_share, .. } = self;
        let [total, min, max, median, p90, p95, p99] =
            [self.total, self.min, self.max, self.median, self.p90, self.p95, self.p99].map(&convert);
        let Histogram { values, counts } = self.histogram;
        let histogram = Histogram { values: values.into_iter().map(convert).collect(), counts };
        Distribution {
            count,
            total,
            min,
            max,
            mean,
            median,
            p90,
            p95,
            p99,
            stddev,
            resolution,
            multiplexed,
            running_share,
            histogram,
        }
    }
}

impl Distribution<f64> {
    pub fn divided(self, divisor: f64) -> Self {
        Distribution {
            mean: self.mean / divisor,
            stddev: self.stddev / divisor,
            ..self.map(|value| value / divisor)
        }
    }
}

/// `counts[i]` calls lay within 1 % of `values[i]`.
#[derive(Debug, Deserialize, Serialize)]
pub struct Histogram<N = u64> {
    pub values: Vec<N>,
    pub counts: Vec<u64>,
}

impl<N> Histogram<N> {
    fn empty() -> Self {
        Self { values: Vec::new(), counts: Vec::new() }
    }
}
