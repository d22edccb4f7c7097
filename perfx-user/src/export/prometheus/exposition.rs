//! The metrics' names and meanings. docs/reference/exports.md lists them.

use std::fmt;
use std::sync::Arc;

use perfx_results::model::breakdown::{self, Cause};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{BOUNDS, Row};
use crate::export::otlp::Counts;
use crate::trace::pipeline::aggregate::TimePart;
use crate::trace::session::processes::Status;

/// A copy of everything, so that no lock is held while it is written out.
#[derive(Debug)]
pub struct Scrape {
    pub rows: Vec<Row>,
    pub status: Arc<Status>,
    pub explains: bool,
    pub spans: Option<Arc<Counts>>,
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn counter<'a>(
    encoder: &mut DescriptorEncoder,
    (name, help): (&str, &str),
    series: impl IntoIterator<Item = (Labels<'a>, impl EncodeCounterValue)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
    series.into_iter().try_for_each(|(labels, value)| {
        metric.encode_family(&labels)?.encode_counter::<NoLabelSet, _, f64>(&value, None)
    })
}

fn gauge<'a>(
    encoder: &mut DescriptorEncoder,
    (name, help): (&str, &str),
    series: impl IntoIterator<Item = (Labels<'a>, impl EncodeGaugeValue)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    series.into_iter().try_for_each(|(labels, value)| metric.encode_family(&labels)?.encode_gauge(&value))
}

impl Row {
    fn labels(&self, cause: Option<&'static str>) -> Labels<'_> {
        [("function", self.label.as_str())].into_iter().chain(cause.map(|cause| ("cause", cause))).collect()
    }
}

impl Scrape {
    /// In the classic text format, which every scraper and promtool read.
    pub fn into_text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::with_prefix("perfx"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    }

    fn each<T>(&self, value: fn(&Row) -> T) -> impl Iterator<Item = (Labels<'_>, T)> {
        self.rows.iter().map(move |row| (row.labels(None), value(row)))
    }

    fn calls(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "The wall time of the calls that were seen from start to end. Its quantiles are lower bounds while perfx_lower_bound is 1.";
        let mut histogram =
            encoder.encode_descriptor("call_duration_seconds", help, None, MetricType::Histogram)?;
        for row in &self.rows {
            let buckets: Vec<_> = BOUNDS.iter().map(|&bound| bound as f64 / 1e6).zip(row.buckets).collect();
            let (labels, sum) = (row.labels(None), row.wall_ns as f64 / 1e9);
            histogram
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, row.calls, &buckets, None)?;
        }
        let help = "Calls that were seen from start to end. A lower bound while perfx_lower_bound is 1.";
        counter(encoder, ("calls", help), self.each(|row| row.calls))?;
        let help = "Calls that ended in an exception. A lower bound while perfx_lower_bound is 1.";
        counter(encoder, ("errors", help), self.each(|row| row.errors))
    }

    fn causes(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let times = self.rows.iter().flat_map(|row| {
            let time = |part| seconds(row.split.times_ns.get(&part).copied().unwrap_or(0));
            let is_known = |part: &TimePart| *part == TimePart::Unknown || row.split.is_known();
            TimePart::all(self.explains)
                .filter(is_known)
                .map(move |part| (row.labels(Some(part.key())), time(part)))
        });
        let help = "The calls' wall time, by where it went. A lower bound while perfx_lower_bound is 1.";
        counter(encoder, ("time_seconds", help), times)?;
        if !self.explains {
            return Ok(());
        }
        let samples = self.rows.iter().filter(|row| row.split.is_known()).flat_map(|row| {
            let found = |cause| row.split.samples.get(&cause).copied().unwrap_or(0);
            Cause::SAMPLED.map(|cause| (row.labels(Some(breakdown::key(cause))), found(cause)))
        });
        counter(encoder, ("cpu_samples", "Samples of the calls' CPU time, by what they found."), samples)
    }

    fn coverage(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Time for which the function has been in a process, summed over processes.";
        counter(encoder, ("present_seconds", help), self.each(|row| seconds(row.time.present_ns)))?;
        let help = "The part of that time in which calls were not counted.";
        counter(encoder, ("unseen_seconds", help), self.each(|row| seconds(row.time.unseen_ns)))?;
        let help = "CPU time of the processes that have the function, the probes' cost included.";
        counter(encoder, ("present_cpu_seconds", help), self.each(|row| seconds(row.cpu_time.present_ns)))?;
        let help = "The part of that CPU time in which calls were not counted.";
        counter(encoder, ("unseen_cpu_seconds", help), self.each(|row| seconds(row.cpu_time.unseen_ns)))?;
        let help = "The share of that CPU time in which calls were counted, since the trace began.";
        gauge(
            encoder,
            ("cpu_coverage_ratio", help),
            self.each(Row::cpu_coverage).filter(|(_, share)| !share.is_nan()),
        )?;
        let help =
            "1 if some of the function's work has gone unseen, so that its other series are lower bounds.";
        gauge(encoder, ("lower_bound", help), self.each(|row| i64::from(row.cpu_coverage() < 1.0)))
    }

    fn losses(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let lost = self.status.lost.iter().map(|&(cause, events)| (vec![("cause", cause)], events));
        counter(encoder, ("lost_events", "Events that perfx could not count."), lost)?;
        let help = "Python processes that ended before any of the functions was found in them.";
        counter(encoder, ("missed_processes", help), [(Vec::new(), self.status.missed_processes)])?;
        if let Some(spans) = &self.spans {
            let outcomes = [("sent", spans.sent()), ("dropped", spans.dropped())];
            let outcomes = outcomes.map(|(outcome, spans)| (vec![("outcome", outcome)], spans));
            counter(encoder, ("spans", "Spans for the OTLP collector, by what became of them."), outcomes)?;
        }
        let gauges = [
            ("processes", "Processes that have any of the functions now.", self.status.processes),
            (
                "unprobed_processes",
                "Processes that perfx cannot trace in full now.",
                self.status.unprobed_processes,
            ),
        ];
        gauges.into_iter().try_for_each(|(name, help, value)| {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
        })
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.calls(&mut encoder)?;
        self.causes(&mut encoder)?;
        self.coverage(&mut encoder)?;
        self.losses(&mut encoder)
    }
}
