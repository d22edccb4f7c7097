//! Puts what the engine and the agent gathered into one result.

use perfx_common::counters::Loss;

use super::{Aggregate, Calendar};
use crate::engine::watch::Summary;
use crate::model::{
    self, Censoring, CopyPenalty, Ending, Environment, FunctionResult, Lost, Measured, OpenCall, Overhead,
    Target, Trace, Warning,
};
use crate::target::{Function, Runtime};

const OPEN_CALLS_KEPT: usize = 1_000;
/// The share of a duration from which perfx's own effect on it earns a warning.
const NOTABLE_INFLATION: f64 = 0.02;
/// Fewer samples than this are chance.
const LEAST_SAMPLES: u64 = 3;

pub struct Findings<'a> {
    pub runtime: &'a Runtime,
    pub target: Target,
    pub functions: &'a [Function],
    pub aggregates: &'a [Aggregate],
    pub summary: Summary,
    pub ending: Ending,
    pub budget: Option<f64>,
    pub calendar: Calendar,
}

impl Findings<'_> {
    /// `warnings` are those that the caller knows of.
    pub fn into_result(self, mut warnings: Vec<Warning>) -> Trace {
        let functions: Vec<FunctionResult> =
            (0..self.functions.len()).map(|index| self.function(index)).collect();
        let (overhead, lost) = (self.overhead(), self.lost());
        warnings.extend(self.run_warnings(&lost));
        for (index, function) in functions.iter().enumerate() {
            warnings.extend(self.function_warnings(index, function, &overhead));
        }
        Trace {
            format: model::FORMAT,
            version: model::VERSION,
            kind: "trace",
            run_id: uuid::Uuid::new_v4().to_string(),
            started_at: self.calendar.date(self.summary.windows.first_opened_ns),
            duration_ns: self.summary.duration_ns,
            ended_by: self.ending,
            environment: Environment::here(self.runtime.version.to_string()),
            target: self.target,
            functions,
            overhead,
            lost,
            warnings,
        }
    }

    fn share_of_run(&self, nanoseconds: f64) -> f64 {
        nanoseconds / self.summary.duration_ns.max(1) as f64
    }

    fn function(&self, index: usize) -> FunctionResult {
        let (function, aggregate) = (&self.functions[index], &self.aggregates[index]);
        let (windows, history) = (&self.summary.windows, &self.summary.histories[index]);
        let mut open_calls: Vec<OpenCall> =
            (self.summary.open_calls.iter().filter(|call| call.function == index))
                .map(|call| OpenCall {
                    thread: call.thread,
                    age_ns: call.age_ns,
                    age_is_lower_bound: call.is_lower_bound,
                })
                .collect();
        let open_call_count = open_calls.len() as u64;
        open_calls.sort_by_key(|call| std::cmp::Reverse(call.age_ns));
        open_calls.truncate(OPEN_CALLS_KEPT);
        let code = &function.copies[0].code;
        FunctionResult {
            name: function.name.clone(),
            file: code.file.clone(),
            line: code.line,
            notes: function.notes.clone(),
            engine: "watch",
            calls: aggregate.calls,
            errors: aggregate.errors,
            open_call_count,
            open_calls,
            coverage: self.share_of_run(windows.armed_ns.saturating_sub(history.blind_ns) as f64),
            censored: (windows.gaps > 0).then_some(Censoring {
                longest_window_ns: windows.longest_ns,
                cut_calls: history.cut_calls,
                longest_cut_ns: history.longest_cut_ns,
            }),
            metrics: aggregate.metrics(),
            slowest_calls: aggregate.slowest.iter().map(|call| self.calendar.describe(call)).collect(),
        }
    }

    fn overhead(&self) -> Overhead {
        let Summary { cost, calibration, counters, windows, .. } = &self.summary;
        let hit_ns = if cost.hits == 0 { calibration.trap_ns } else { cost.hits_ns / cost.hits as f64 };
        let exposure = (counters.samples > 0).then(|| counters.copy_samples as f64 / counters.samples as f64);
        let why_not = if calibration.has_copy_penalty() {
            "no sample found the target running"
        } else {
            "this CPU has no copy penalty"
        };
        Overhead {
            hits: cost.hits,
            cost_per_call_ns: (2.0 * hit_ns) as u64,
            percent: 100.0 * self.share_of_run(cost.total_ns()),
            budget_percent: self.budget.map(|share| 100.0 * share),
            gaps: windows.gaps,
            copy_penalty: CopyPenalty {
                factor: calibration.copy_factor,
                exposure: Measured::or_because(exposure, why_not),
                samples: counters.samples,
            },
        }
    }

    fn lost(&self) -> Lost {
        let Summary { counters, windows, histories, .. } = &self.summary;
        Lost {
            ring_buffer_full: counters.lost(Loss::RingBufferFull),
            table_full: counters.lost(Loss::TableFull),
            start_not_seen: counters.lost(Loss::StartNotSeen),
            end_not_seen: counters.lost(Loss::EndNotSeen) + windows.ended_unseen,
            cut_by_gap: histories.iter().map(|history| history.cut_calls).sum(),
            unexpected_state: counters.lost(Loss::UnexpectedState),
            unhandled_hits: windows.unhandled_hits,
        }
    }

    fn run_warnings(&self, lost: &Lost) -> impl Iterator<Item = Warning> + use<> {
        let windows = &self.summary.windows;
        let heap_frames = self.runtime.layout.heap_frames.is_some();
        let is_unaccounted =
            windows.missed_thread || lost.table_full + lost.unexpected_state + lost.unhandled_hits > 0;
        [
            (windows.gaps > 0).then(|| Warning::Censored {
                coverage: self.share_of_run(windows.armed_ns as f64),
                longest_window_ns: windows.longest_ns,
            }),
            (lost.end_not_seen > 0).then_some(Warning::EndsNotSeen { calls: lost.end_not_seen, heap_frames }),
            (lost.ring_buffer_full > 0).then_some(Warning::FellBehind { calls: lost.ring_buffer_full }),
            is_unaccounted.then_some(Warning::Unaccounted),
            (self.ending == Ending::TargetExec).then_some(Warning::TargetExecuted),
        ]
        .into_iter()
        .flatten()
    }

    fn function_warnings(&self, index: usize, result: &FunctionResult, overhead: &Overhead) -> Vec<Warning> {
        let function = || result.name.clone();
        let mut warnings = Vec::new();
        if self.summary.histories[index].was_replaced {
            warnings.push(Warning::CodeReplaced { function: function() });
        }
        let Measured::Value(wall) = &result.metrics.wall_ns else {
            if result.open_call_count == 0 {
                warnings.push(Warning::NoCalls { function: function() });
            }
            return warnings;
        };
        let (samples, calibration) = (self.aggregates[index].copy_samples, &self.summary.calibration);
        let share = (samples as f64 * calibration.copy_sample_ns() / wall.total.max(1) as f64).min(1.0);
        if samples >= LEAST_SAMPLES && share >= NOTABLE_INFLATION {
            warnings.push(Warning::CopyPenalty {
                function: function(),
                share,
                samples,
                factor: calibration.copy_factor,
            });
        }
        if wall.median < 2 * overhead.cost_per_call_ns {
            warnings.push(Warning::ProbeDominates {
                function: function(),
                cost_per_call_ns: overhead.cost_per_call_ns,
            });
        }
        warnings
    }
}
