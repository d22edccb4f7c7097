//! Benchmarks, complexity runs, comparisons and overheads, for a terminal.

use super::tables::row;
use super::{Lines, explanation, warnings, wrap};
use crate::model::benchmark::Benchmark;
use crate::model::complexity::{Complexity, Estimate};
use crate::model::engine_cost::EngineCost;
use crate::model::run::TimedFunction;
use crate::model::{Measured, Measurements, Report};
use crate::report::comparison::{figures, subject, times};
use crate::report::{phrases, units};
use crate::text::{bytes, count, duration, percent, some_of};

const OUTLIERS_SHOWN: usize = 6;

impl Lines for Report {
    fn lines(&self) -> Vec<String> {
        let run = match self.measurements() {
            Measurements::Traced(trace) => return trace.lines(),
            Measurements::Timed(run) => run,
        };
        let environment = &run.environment;
        let commit = environment
            .conditions
            .as_ref()
            .and_then(phrases::commit)
            .map(|commit| format!(", commit {commit}"));
        let mut lines = wrap(
            "",
            &format!(
                "Python {}, Linux {}, {}{}",
                environment.python,
                environment.kernel,
                environment.cpu,
                commit.unwrap_or_default()
            ),
        );
        for function in &run.functions {
            lines.push(String::new());
            lines.extend(function.lines());
        }
        let readings = super::devices::readings(&run.devices);
        lines.extend((!readings.is_empty()).then(String::new));
        lines.extend(readings);
        if !self.comparisons().is_empty() {
            lines.extend([
                String::new(),
                format!(
                    "{:<12} {:>8} {:>8} {:>6}  {:<14}",
                    "verdict", "baseline", "current", "ratio", "95 % interval"
                ),
            ]);
        }
        for one in self.comparisons() {
            let [baseline, current, ratio, interval] = figures(one);
            lines.push(format!(
                "{:<12} {baseline:>8} {current:>8} {ratio:>6}  {interval:<14}  {}",
                one.verdict.name(),
                subject(one)
            ));
            lines.extend(one.note.iter().flat_map(|note| wrap("    ", &units::full_sentence(note))));
        }
        if !self.engine_costs().is_empty() {
            lines.extend([String::new(), "What tracing adds to a call, with no guard".to_owned()]);
        }
        lines.extend(self.engine_costs().iter().flat_map(engine));
        lines.extend((!run.warnings.is_empty()).then(String::new));
        lines.extend(warnings(&run.warnings));
        lines
    }
}

fn engine(EngineCost { engine, cost }: &EngineCost) -> Vec<String> {
    let text = match cost {
        Measured::Value(cost) => {
            let [low, high] = cost.interval.map(times);
            format!(
                "{}: {} times the bare {} (95 % interval: {low} to {high})",
                duration(cost.added_ns),
                times(cost.ratio),
                duration(cost.bare_ns)
            )
        }
        Measured::Unavailable { unavailable } => format!("unavailable: {unavailable}"),
    };
    wrap(&format!("  {engine:<8}"), &text)
}

impl Lines for TimedFunction {
    fn lines(&self) -> Vec<String> {
        let revision = self.revision.as_ref().map(|commit| format!(" at {commit:.10}")).unwrap_or_default();
        let mut lines = vec![format!("{}{revision}  {}", self.name, phrases::source(&self.file, self.line))];
        lines.extend(self.benchmark.iter().flat_map(|benchmark| self.benchmark(benchmark)));
        lines.extend(self.complexity.iter().flat_map(complexity));
        if let Some((bottleneck, Measured::Value(explained))) =
            self.bottleneck.as_ref().zip(self.explanation.as_ref())
        {
            lines.extend([String::new(), "From a separate pass under the tracer".to_owned()]);
            lines.extend(explanation::verdict(bottleneck, explained));
        }
        lines.extend(super::activity::lines(&self.metrics));
        lines
    }
}

impl TimedFunction {
    fn benchmark(&self, benchmark: &Benchmark) -> Vec<String> {
        let figure = |key| self.metrics.value(key);
        let mut lines = vec![
            format!(
                "{} in {} processes, {} in all",
                count(benchmark.iterations, "iteration"),
                benchmark.samples.len(),
                count(self.calls, "call")
            ),
            String::new(),
            format!("{:4}{}", "", row(["min", "median", "p90", "p95", "p99", "max", "mean", "stddev"], "")),
        ];
        for (label, values) in [("wall", "wall_ns"), ("cpu", "cpu_ns")]
            .into_iter()
            .filter_map(|(label, key)| Some((label, figure(key)?)))
        {
            let cells = [
                values.min,
                values.median,
                values.p90,
                values.p95,
                values.p99,
                values.max,
                values.mean,
                values.stddev,
            ]
            .map(duration);
            lines.push(format!("{label:4}{}", row(cells.each_ref().map(String::as_str), "")));
        }
        let [low, high] = benchmark.interval_ns.map(duration);
        let rate = benchmark.calls_per_second;
        lines.extend([
            String::new(),
            format!(
                "Mean: {low} to {high} (95 % interval); {rate:.*} calls a second",
                if rate < 100.0 { 2 } else { 0 }
            ),
        ]);
        lines.extend(figure("peak_memory_bytes").zip(figure("peak_rss_bytes")).map(|(peak, resident)| {
            format!(
                "Peak memory: {} allocated in a call; {} resident in the process",
                bytes(peak.median),
                bytes(resident.median)
            )
        }));
        let outliers: Vec<String> =
            benchmark.outliers.iter().map(|outlier| duration(outlier.wall_ns)).collect();
        lines.extend(if outliers.is_empty() {
            Vec::new()
        } else {
            wrap("Outliers, which count too: ", &some_of(&outliers, OUTLIERS_SHOWN))
        });
        lines
    }
}

fn complexity(found: &Complexity) -> Vec<String> {
    let answer = |label: &str, estimate: &Estimate| {
        let best = estimate.best_model.as_ref().map_or_else(
            || "no model fits".to_owned(),
            |model| format!("{model}, confidence {}", percent(estimate.confidence)),
        );
        let others = estimate
            .candidates
            .get(1..)
            .filter(|others| !others.is_empty())
            .map(|others| format!("; not ruled out: {}", others.join(", ")));
        [wrap(label, &(best + &others.unwrap_or_default())), wrap("          ", &estimate.note)].concat()
    };
    let mut lines = vec![String::new(), found.label.clone()];
    lines.extend(answer("  Time:   ", &found.time));
    lines.extend(found.memory.value().into_iter().flat_map(|memory| answer("  Memory: ", memory)));
    lines.extend(found.fresh_args.then(|| "  Each call had a fresh input.".to_owned()));
    lines.extend([String::new(), row(["n", "size", "time", "memory"], "")]);
    for point in &found.points {
        let (size, memory) = (point.size.map(|size| size.to_string()), point.peak_memory_bytes.map(bytes));
        lines.push(row(
            [
                &point.n.to_string(),
                size.as_deref().unwrap_or("-"),
                &duration(point.time_ns),
                memory.as_deref().unwrap_or("-"),
            ],
            "",
        ));
    }
    lines
}
