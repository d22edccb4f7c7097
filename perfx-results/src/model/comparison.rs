//! One figure in a baseline and in a current result, and the verdict on the change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `metric` of the rows that compare the mean number of round trips in a call.
pub const ROUND_TRIPS: &str = "round_trips";

/// The `metric` of the rows that compare the time of the first call in a process.
pub const FIRST_CALL: &str = "first_wall_ns";

/// Whether a figure has changed by more than its threshold, as far as the data can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regressed,
    Improved,
    Unchanged,
    Inconclusive,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::Improved => "improved",
            Self::Unchanged => "unchanged",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// By how many percent each kind of figure may grow before that is a regression.
#[derive(Clone, Copy)]
pub struct Thresholds {
    pub runtime: f64,
    pub memory: f64,
    pub gpu: f64,
}

impl Thresholds {
    /// The key of each metric that is compared, with its threshold.
    pub fn by_metric(self) -> [(&'static str, f64); 5] {
        [
            ("wall_ns", self.runtime),
            ("peak_memory_bytes", self.memory),
            ("gpu_time_ns", self.gpu),
            ("peak_gpu_memory_bytes", self.gpu),
            ("gpu_sync_ns", self.gpu),
        ]
    }
}

/// One figure of one function, in the baseline and in the current result.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Comparison {
    pub function: String,
    /// The test whose calls were compared, for traces of pytest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// The key of the group whose calls were compared, for traces of an entry point.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The function or the revision that served as the baseline, under `--vs` or `--against`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    /// The figure that was compared. `wall_ns` stands for the median time of a call.
    #[schemars(extend("examples" = ["wall_ns", "p99_wall_ns", "total_wall_ns", "calls", "round_trips", "peak_memory_bytes"]))]
    pub metric: String,
    pub baseline: f64,
    pub current: f64,
    /// The current value over the baseline. A baseline of zero counts as one.
    pub ratio: f64,
    /// The ratio's 95 % interval, or null if there is too little data to give one.
    pub interval: Option<[f64; 2]>,
    pub threshold_percent: f64,
    pub verdict: Verdict,
    /// Whether the verdict has no bearing on the exit code. That is so for round trips, unless
    /// `--fail-on-round-trips` was given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_advisory: bool,
    /// Whether the baseline is only a lower bound, because its trace missed some calls.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub baseline_is_lower_bound: bool,
    /// Whether the current value is only a lower bound, because its trace missed some calls.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub current_is_lower_bound: bool,
    /// A traced caller of the function. If it is given, the two values are for each call of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// The function's number of calls in the baseline and in the current trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<[u64; 2]>,
    /// The total wall time of those calls, in the baseline and in the current trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totals_ns: Option<[f64; 2]>,
    /// The evidence for the verdict, or why there is none, where the figures alone do not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Comparison {
    pub fn has_changed(&self) -> bool {
        matches!(self.verdict, Verdict::Regressed | Verdict::Improved)
    }

    pub fn is_of_round_trips(&self) -> bool {
        self.metric == ROUND_TRIPS
    }

    /// Returns whether the figure is a time on the clock or on the CPU, or the count that stands for one.
    pub fn is_of_time_or_work(&self) -> bool {
        ["wall_ns", "cpu_ns", "work"].iter().any(|ending| self.metric.ends_with(ending))
    }

    /// Returns whether this row makes the command exit with 1.
    pub fn fails(&self, fails_on_inconclusive: bool) -> bool {
        match self.verdict {
            _ if self.is_advisory => false,
            Verdict::Regressed => true,
            Verdict::Inconclusive => fails_on_inconclusive,
            Verdict::Improved | Verdict::Unchanged => false,
        }
    }

    /// Makes the verdict inconclusive, and adds the reason to the note.
    pub fn withhold(&mut self, reason: &str) {
        self.verdict = Verdict::Inconclusive;
        self.add_note(reason);
    }

    pub fn add_note(&mut self, text: &str) {
        self.note = Some(match &self.note {
            Some(note) => format!("{note}; {text}"),
            None => text.to_owned(),
        });
    }
}
