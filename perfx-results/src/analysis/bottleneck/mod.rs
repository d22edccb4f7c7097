//! Decides the class of a function's bottleneck, such as `cpu`, `lock` or `io`.
//!
//! A class is given only if two measurements, called signals, agree. The first signal is that the class's
//! causes took most of the time. The second is an independent measurement that confirms the class, such as
//! bytes moved for `io`. [`rules`] lists the causes and the second signals of each class.

mod advice;
mod rules;
mod signals;

use self::advice::advice;
use self::rules::{RULES, Rule, UNCLASSED};
use self::signals::MIN_SAMPLES;
pub use self::signals::{BUSY, GpuSignals, Signals};
use crate::model::breakdown::Cause::{self, Gc, Gil, GpuWait, Other, Runqueue, Throttled, Workers};
use crate::model::breakdown::words;
use crate::model::explanation::Bottleneck;
use crate::text::{duration, percent};

/// A bottleneck has at least this share of the wall time.
const MIN_SHARE: f64 = 0.5;
/// A bottleneck has at least this many times the time of the runner-up.
const MIN_LEAD: f64 = 1.5;
/// The evidence names each cause that has at least this share of its class's time.
const NAMED_SHARE: f64 = 0.1;

/// A possible bottleneck: a class, or some time that belongs to none.
struct Candidate {
    class: Class,
    /// The cause that has most of the candidate's time.
    cause: Cause,
    time_ns: f64,
}

#[derive(Clone, Copy)]
enum Class {
    Known(&'static Rule),
    /// The time has no class until the `missing` measurement is made.
    Undecided {
        missing: &'static str,
    },
}

impl Candidate {
    fn rule(&self) -> Option<&'static Rule> {
        match self.class {
            Class::Known(rule) => Some(rule),
            Class::Undecided { .. } => None,
        }
    }

    fn share(&self, signals: &Signals) -> f64 {
        self.time_ns / signals.time.wall_ns.max(1) as f64
    }

    fn has_too_few_samples(&self, signals: &Signals) -> bool {
        self.cause.is_sampled() && signals.has_too_few_samples()
    }

    fn advice(&self, signals: &Signals) -> String {
        advice(self.cause, self.rule().is_some(), signals)
    }

    /// States the first signal, and then each second signal that agrees with it.
    fn evidence(&self, signals: &Signals) -> Vec<String> {
        let mut evidence = vec![self.first_signal(signals)];
        match self.rule() {
            Some(rule) => {
                evidence
                    .extend(rule.second_signals.iter().filter_map(|(_, check)| check(signals, self.time_ns)));
            }
            None if self.cause == Workers && signals.are_workers_processes() => {
                evidence.push(signals.describe_worker_processes());
            }
            None => {}
        }
        evidence
    }

    /// Says how much of the time the candidate's causes took.
    fn first_signal(&self, signals: &Signals) -> String {
        let class = self.rule().map(|rule| rule.class);
        let causes = self.rule().map_or(std::slice::from_ref(&self.cause), |rule| rule.causes);
        let is_named = |&&cause: &&Cause| {
            cause == self.cause || signals.time_for(class, cause) >= NAMED_SHARE * self.time_ns
        };
        let names: Vec<&str> =
            causes.iter().filter(is_named).map(|&cause| self.name_of(cause, signals)).collect();
        let after_yields = if signals.yields { " less that after each yield" } else { "" };
        let sampled = if self.cause.is_sampled() && signals.counted_waits.is_none() {
            format!(" (sampled: {} of {})", signals.time.count(&[self.cause]), signals.time.samples())
        } else {
            String::new()
        };
        format!(
            "{} took {}, which is {} of the wall time{after_yields}{sampled}",
            names.join(" and "),
            duration(self.time_ns),
            percent(self.share(signals)),
        )
    }

    /// Names a cause in words. For a wait for workers, the name also says what the workers were doing.
    fn name_of(&self, cause: Cause, signals: &Signals) -> &'static str {
        let were_busy = self.rule().is_some();
        match cause {
            Workers if signals.are_workers_processes() && were_busy => "waiting for worker processes",
            Workers if signals.are_workers_processes() => {
                "waiting for worker processes that were not computing"
            }
            Workers if were_busy => "waiting for busy workers",
            Workers => "waiting for idle workers",
            GpuWait if 2.0 * signals.workers_on_gpu_ns() >= self.time_ns => {
                "waiting for workers that waited for the GPU"
            }
            Other if signals.counted_waits.is_some() => "waiting",
            _ => words(cause),
        }
    }
}

/// Returns every candidate, with the one that has most time first.
fn candidates(signals: &Signals) -> Vec<Candidate> {
    let mut all = Vec::new();
    for rule in &RULES {
        let time_of = |cause: &Cause| signals.time_for(Some(rule.class), *cause);
        let main_cause = rule.causes.iter().max_by(|left, right| time_of(left).total_cmp(&time_of(right)));
        all.push(Candidate {
            class: Class::Known(rule),
            cause: main_cause.copied().unwrap_or(Other),
            time_ns: rule.causes.iter().map(time_of).sum(),
        });
    }
    for (cause, missing) in UNCLASSED {
        all.push(Candidate {
            class: Class::Undecided { missing },
            cause,
            time_ns: signals.time_for(None, cause),
        });
    }
    all.sort_by(|left, right| right.time_ns.total_cmp(&left.time_ns));
    all
}

/// Makes the bottleneck `unknown`. `missing` is the measurement that would decide.
pub fn unknown(missing: String) -> Bottleneck {
    Bottleneck { class: "unknown".into(), missing: Some(missing), ..Bottleneck::default() }
}

pub fn classify(signals: &Signals) -> Bottleneck {
    let candidates = candidates(signals);
    let leader = &candidates[0];
    let runner_up = &candidates[1];
    if leader.share(signals) < MIN_SHARE || leader.time_ns < MIN_LEAD * runner_up.time_ns {
        return mixed(leader, runner_up, signals);
    }
    let evidence = leader.evidence(signals);
    let has_second_signal = evidence.len() > 1;
    let recommendations = vec![leader.advice(signals)];
    match leader.class {
        Class::Known(rule) if has_second_signal => Bottleneck {
            class: rule.class.into(),
            share: leader.share(signals),
            evidence,
            recommendations,
            missing: None,
        },
        Class::Known(_) if leader.has_too_few_samples(signals) => Bottleneck {
            evidence,
            ..unknown(format!(
                "{MIN_SAMPLES} or more CPU samples, to tell computing from collection and page faults: trace for longer"
            ))
        },
        Class::Known(rule) => {
            let wanted: Vec<&str> = rule.second_signals.iter().map(|(description, _)| *description).collect();
            let missing = format!("a second signal for `{}`: {}", rule.class, wanted.join("; or "));
            Bottleneck { evidence, recommendations, ..unknown(missing) }
        }
        Class::Undecided { missing } => {
            Bottleneck { evidence, recommendations, ..unknown(missing.to_owned()) }
        }
    }
}

/// Describes a function in which no candidate has a clear lead.
fn mixed(leader: &Candidate, runner_up: &Candidate, signals: &Signals) -> Bottleneck {
    let mut evidence = leader.evidence(signals);
    let mut more_evidence = runner_up.evidence(signals);
    more_evidence.retain(|sentence| !evidence.contains(sentence));
    evidence.extend(more_evidence);

    let mut recommendations = Vec::new();
    if !leader.has_too_few_samples(signals) {
        recommendations.push(leader.advice(signals));
    }
    if runner_up.cause != leader.cause && !runner_up.has_too_few_samples(signals) {
        recommendations.push(runner_up.advice(signals));
    }
    let missing = Some(how_to_tell_apart(leader.cause, runner_up.cause));
    Bottleneck { class: "mixed".into(), share: leader.share(signals), evidence, recommendations, missing }
}

fn how_to_tell_apart(first: Cause, second: Cause) -> String {
    // These causes can delay any line of the function, so tracing parts of the function would not separate
    // them.
    let is_everywhere = |cause| [Gil, Gc, Runqueue, Throttled].contains(&cause);
    let [one, other] = [first, second].map(words);
    if first == Workers && second == Workers {
        "where the workers' own time goes: trace the function that they run".to_owned()
    } else if is_everywhere(first) || is_everywhere(second) {
        format!(
            "a trace with one of the two relieved, since the {one} and the {other} arise in the same code"
        )
    } else {
        format!(
            "the parts apart: trace the code behind the {one} and that behind the {other} each on its own, with --func or --block"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::breakdown;
    use crate::model::breakdown::Cause::GpuLaunch;
    use crate::model::breakdown::Cause::{Compute, Disk, Lock, Memory, Network, OtherIo, Sleep, Suspended};
    use crate::model::explanation::WorkerWaits;

    /// Makes signals that have the time of ten calls, and no second signal.
    fn time_only(entries: &[(Cause, u32, u64)]) -> Signals<'static> {
        Signals { time: breakdown(10, entries), sample_period_ns: 1_000_000, ..Signals::default() }
    }

    #[test]
    fn one_signal_gives_no_class() {
        for cause in [Gil, Lock, OtherIo, Sleep, Runqueue, Memory, Gc, Workers, Suspended, Other] {
            let found = classify(&time_only(&[(cause, 1, 90), (Compute, 2, 10)]));
            assert_eq!(
                (&*found.class, found.evidence.len(), found.missing.is_some()),
                ("unknown", 1, true),
                "{cause:?}"
            );
        }
        assert!(classify(&time_only(&[(Compute, 1, 9)])).missing.unwrap().contains("trace for longer"));
    }

    #[test]
    fn two_signals_give_a_class_and_the_advice_has_the_line() {
        let found = classify(&Signals {
            handed_over_ns: 50_000_000,
            ..time_only(&[(Lock, 31, 61), (Compute, 2, 39)])
        });
        assert_eq!((&*found.class, found.evidence.len(), found.missing), ("lock", 2, None));
        assert!(found.evidence[0].contains("61 %") && found.recommendations[0].contains("app.py:31"));
    }

    #[test]
    fn no_clear_lead_is_mixed() {
        for entries in
            [&[(Sleep, 1, 59), (Compute, 2, 41)][..], &[(Sleep, 1, 46), (Compute, 2, 27), (Disk, 3, 27)]]
        {
            let found = classify(&Signals { asked_to_sleep_ns: u64::MAX, ..time_only(entries) });
            assert_eq!((&*found.class, found.recommendations.len()), ("mixed", 2));
        }
    }

    #[test]
    fn waiting_for_busy_workers_is_computing() {
        let signals = Signals {
            other_threads_cpu_ns: 170_000_000,
            workers: WorkerWaits { busy_threads_ns: 90_000_000, ..WorkerWaits::default() },
            ..time_only(&[(Workers, 1, 95), (Compute, 2, 5)])
        };
        assert_eq!(classify(&signals).class, "cpu");
        assert_eq!(
            classify(&Signals { workers: WorkerWaits::default(), ..signals }).class,
            "unknown",
            "other threads are no workers"
        );
    }

    #[test]
    fn worker_processes_are_named_with_their_cpu_time_whether_busy_or_not() {
        let found = |processes_cpu_ns: u64| {
            let busy_processes_ns = processes_cpu_ns.min(95_000_000);
            let workers = WorkerWaits {
                for_processes_ns: 95_000_000,
                busy_processes_ns,
                processes_cpu_ns,
                ..WorkerWaits::default()
            };
            let found = classify(&Signals { workers, ..time_only(&[(Workers, 1, 95), (Compute, 2, 5)]) });
            format!("{}: {} {}", found.class, found.evidence.join("; "), found.recommendations[0])
        };
        let [busy, idle] = [180_000_000, 4_000_000].map(found);
        assert!(
            busy.starts_with("cpu: waiting for worker processes took") && busy.contains("180 ms of CPU"),
            "{busy}"
        );
        assert!(
            idle.starts_with("unknown: waiting for worker processes") && idle.contains("4.00 ms of CPU"),
            "{idle}"
        );
        assert!(busy.contains("more CPUs") && !idle.contains("more CPUs"));
    }

    #[test]
    fn advice_follows_from_what_was_measured() {
        let advice = |signals: &Signals| classify(signals).recommendations.remove(0);
        let lock = || time_only(&[(Lock, 1, 90)]);
        assert!(advice(&Signals { handed_over_ns: 90_000_000, ..lock() }).contains("Hold the lock"));
        assert!(advice(&lock()).contains("time-out"));

        let disk = || time_only(&[(Disk, 1, 90)]);
        assert!(advice(&Signals { written_to_storage: 4_096, ..disk() }).contains("Flush"));
        assert!(!advice(&disk()).contains("Flush"));
        assert!(advice(&Signals { major_faults: 80, ..disk() }).contains("page faults"));

        assert!(advice(&time_only(&[(Network, 1, 500)])).contains("50 times in a call"));
        assert!(!advice(&time_only(&[(Network, 1, 10)])).contains("round trips"));
    }

    #[test]
    fn a_busy_gpu_explains_slow_launches_and_many_waits() {
        let class = |cause, busy| {
            let gpu = GpuSignals { launches: 500, waits: 500, busy, ..GpuSignals::default() };
            classify(&Signals { gpu, ..time_only(&[(cause, 1, 90), (Compute, 2, 10)]) }).class
        };
        assert_eq!(
            [None, Some(0.2), Some(0.9)].map(|busy| class(GpuLaunch, busy)),
            ["unknown", "unknown", "gpu"]
        );
        assert_eq!([None, Some(0.9)].map(|busy| class(GpuWait, busy)), ["synchronization", "gpu"]);
    }
}
