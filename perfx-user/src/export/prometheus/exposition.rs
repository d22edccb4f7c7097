//! Encodes the metrics in Prometheus's text format, and defines their names and help texts.
//! docs/reference/exports.md lists the metrics.

use std::fmt;
use std::sync::Arc;

use perfx_results::model::breakdown::{self, Cause};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::groups::GroupRow;
use super::histogram::Histogram;
use super::table::LabelRow;
use crate::export::otlp::SpanCounts;
use crate::trace::pipeline::aggregate::TimePart;
use crate::trace::session::Status;

/// A copy of all the values for one scrape, so that no lock is held while they are encoded.
#[derive(Debug)]
pub struct Scrape {
    pub rows: Vec<LabelRow>,
    pub status: Arc<Status>,
    /// Whether the trace explains calls. If not, the series of most causes are left out.
    pub has_explanations: bool,
    pub span_counts: Option<Arc<SpanCounts>>,
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn encode_counter<'a>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels<'a>, impl EncodeCounterValue)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
    for (labels, value) in series {
        metric.encode_family(&labels)?.encode_counter::<NoLabelSet, _, f64>(&value, None)?;
    }
    Ok(())
}

fn encode_gauge<'a>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels<'a>, impl EncodeGaugeValue)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (labels, value) in series {
        metric.encode_family(&labels)?.encode_gauge(&value)?;
    }
    Ok(())
}

fn encode_histogram<'a>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels<'a>, &'a Histogram)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
    for (labels, wall) in series {
        let mut family = metric.encode_family(&labels)?;
        family.encode_histogram::<NoLabelSet>(wall.sum_seconds(), wall.calls, &wall.buckets(), None)?;
    }
    Ok(())
}

fn function_labels(row: &LabelRow) -> Labels<'_> {
    vec![("function", &row.label)]
}

fn cause_labels<'a>(row: &'a LabelRow, cause: &'static str) -> Labels<'a> {
    vec![("function", &row.label), ("cause", cause)]
}

fn group_labels<'a>(row: &'a LabelRow, group: &'a GroupRow) -> Labels<'a> {
    let estimate = if group.is_estimate { "true" } else { "false" };
    vec![("function", &row.label), ("group", &group.label), ("estimate", estimate)]
}

impl Scrape {
    /// Encodes the metrics in the classic text format, which every scraper and promtool can read.
    pub fn into_text(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("perfx");
        let mut text = String::new();
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }

    /// Returns one series for each value of the label `function`.
    fn per_function<T>(&self, value: fn(&LabelRow) -> T) -> impl Iterator<Item = (Labels<'_>, T)> {
        self.rows.iter().map(move |row| (function_labels(row), value(row)))
    }

    fn encode_calls(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "The wall time of the calls that were seen from start to end. Its quantiles are lower bounds while perfx_lower_bound is 1.";
        let histograms = self.rows.iter().map(|row| (function_labels(row), &row.wall));
        encode_histogram(encoder, "call_duration_seconds", help, histograms)?;
        let help = "Calls that were seen from start to end. A lower bound while perfx_lower_bound is 1.";
        encode_counter(encoder, "calls", help, self.per_function(|row| row.wall.calls))?;
        let help = "Calls that ended in an exception. A lower bound while perfx_lower_bound is 1.";
        encode_counter(encoder, "errors", help, self.per_function(|row| row.errors))
    }

    /// Returns the labels and the row of each route or task.
    fn per_group(&self) -> impl Iterator<Item = (Labels<'_>, &GroupRow)> {
        self.rows
            .iter()
            .flat_map(|row| row.groups.rows.iter().map(move |group| (group_labels(row, group), group)))
    }

    fn encode_groups(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        if self.per_group().next().is_none() {
            return Ok(());
        }
        let help = "The wall time of the calls of each route or task. Where estimate is true, short calls are missing.";
        let histograms = self.per_group().map(|(labels, group)| (labels, &group.wall));
        encode_histogram(encoder, "group_call_duration_seconds", help, histograms)?;
        let help = "The calls of each route or task. A lower bound while perfx_lower_bound is 1.";
        let calls = self.per_group().map(|(labels, group)| (labels, group.wall.calls));
        encode_counter(encoder, "group_calls", help, calls)?;
        let help =
            "Those calls that raised or that their framework counts as failed, where every outcome is known.";
        let errors = self.per_group().filter_map(|(labels, group)| Some((labels, group.errors?)));
        encode_counter(encoder, "group_errors", help, errors)
    }

    fn encode_causes(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let mut times = Vec::new();
        for row in &self.rows {
            for part in TimePart::all(self.has_explanations) {
                // If only the wall time is known, a zero for any other part would be a false claim.
                if part == TimePart::Unknown || row.split.is_known() {
                    let time_ns = row.split.times_ns.get(&part).copied().unwrap_or(0);
                    times.push((cause_labels(row, part.key()), seconds(time_ns)));
                }
            }
        }
        let help = "The calls' wall time, by where it went. A lower bound while perfx_lower_bound is 1.";
        encode_counter(encoder, "time_seconds", help, times)?;
        if !self.has_explanations {
            return Ok(());
        }
        let mut samples = Vec::new();
        for row in self.rows.iter().filter(|row| row.split.is_known()) {
            for cause in Cause::SAMPLED {
                let count = row.split.samples.get(&cause).copied().unwrap_or(0);
                samples.push((cause_labels(row, breakdown::key(cause)), count));
            }
        }
        encode_counter(encoder, "cpu_samples", "Samples of the calls' CPU time, by what they found.", samples)
    }

    fn encode_coverage(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Time for which the function has been in a process, summed over processes.";
        encode_counter(
            encoder,
            "present_seconds",
            help,
            self.per_function(|row| seconds(row.wall_presence.present_ns)),
        )?;
        let help = "The part of that time in which calls were not counted.";
        encode_counter(
            encoder,
            "unseen_seconds",
            help,
            self.per_function(|row| seconds(row.wall_presence.unseen_ns)),
        )?;
        let help = "CPU time of the processes that have the function, the probes' cost included.";
        encode_counter(
            encoder,
            "present_cpu_seconds",
            help,
            self.per_function(|row| seconds(row.cpu_presence.present_ns)),
        )?;
        let help = "The part of that CPU time in which calls were not counted.";
        encode_counter(
            encoder,
            "unseen_cpu_seconds",
            help,
            self.per_function(|row| seconds(row.cpu_presence.unseen_ns)),
        )?;
        let help = "The share of that CPU time in which calls were counted, since the trace began.";
        encode_gauge(
            encoder,
            "cpu_coverage_ratio",
            help,
            self.per_function(LabelRow::cpu_coverage).filter(|(_, share)| !share.is_nan()),
        )?;
        let help =
            "1 if some of the function's work has gone unseen, so that its other series are lower bounds.";
        encode_gauge(
            encoder,
            "lower_bound",
            help,
            self.per_function(|row| i64::from(row.cpu_coverage() < 1.0)),
        )
    }

    fn encode_losses(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let lost = self.status.lost.iter().map(|&(cause, events)| (vec![("cause", cause)], events));
        encode_counter(encoder, "lost_events", "Events that perfx could not count.", lost)?;
        let help = "Python processes that ended before any of the functions was found in them.";
        encode_counter(encoder, "missed_processes", help, [(Vec::new(), self.status.missed_processes)])?;
        if let Some(spans) = &self.span_counts {
            let outcomes = [("sent", spans.sent()), ("dropped", spans.dropped())];
            let outcomes = outcomes.map(|(outcome, spans)| (vec![("outcome", outcome)], spans));
            encode_counter(
                encoder,
                "spans",
                "Spans for the OTLP collector, by what became of them.",
                outcomes,
            )?;
        }
        let gauges = [
            ("processes", "Processes that have any of the functions now.", self.status.processes),
            (
                "unprobed_processes",
                "Processes that perfx cannot trace in full now.",
                self.status.unprobed_processes,
            ),
        ];
        for (name, help, value) in gauges {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        Ok(())
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_calls(&mut encoder)?;
        self.encode_groups(&mut encoder)?;
        self.encode_causes(&mut encoder)?;
        self.encode_coverage(&mut encoder)?;
        self.encode_losses(&mut encoder)
    }
}
