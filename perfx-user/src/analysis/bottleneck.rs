//! Names a function's bottleneck. [`RULES`] is the table in docs/explaining.md.

use super::advice::advice;
use crate::model::breakdown::Cause::{
    Compute, Disk, Gc, Gil, IoWork, Lock, Memory, Network, Other, OtherIo, Runqueue, Sleep, Suspended,
    Throttled, Workers,
};
use crate::model::breakdown::{Breakdown, Cause, words};
use crate::model::explanation::Bottleneck;
use crate::text::{bytes, count, duration, percent};

/// The first signal: a class has this share of the time, and this many times the next one's.
const LEAST_SHARE: f64 = 0.5;
const LEAST_LEAD: f64 = 1.5;
/// Fewer cannot divide CPU time.
const LEAST_SAMPLES: u64 = 10;
const BUSY: f64 = 0.8;

/// Totals over the calls in `time`, each measured in another way than that.
#[derive(Default)]
pub struct Signals<'a> {
    pub time: Breakdown<'a>,
    /// The time after each `yield` has been left out.
    pub yields: bool,
    pub sample_period_ns: u64,
    pub other_threads_cpu_ns: u64,
    pub handed_over_ns: u64,
    pub preempted_ns: u64,
    pub asked_to_sleep_ns: u64,
    /// The part of the waits for workers in which the thread that ended each was computing.
    pub busy_workers_ns: u64,
    pub bytes_moved: u64,
    pub faults: u64,
    pub major_faults: u64,
    pub collections: u64,
    /// Of the processes, during the trace.
    pub cpus_busy: f64,
    pub throttled_periods: u64,
}

/// Says what it has found, with the values, if that agrees with a class that has so many nanoseconds.
type Test = fn(&Signals, f64) -> Option<String>;

struct Rule {
    class: &'static str,
    causes: &'static [Cause],
    /// Any one of them will do.
    second_signals: &'static [(&'static str, Test)],
}

const RULES: [Rule; 8] = [
    Rule {
        class: "cpu",
        causes: &[Compute, Workers],
        second_signals: &[
            ("ten or more CPU samples that stand for half of that time", samples_agree),
            (
                "other threads' CPU time during the waits for workers, if those are a third of it",
                workers_compute,
            ),
        ],
    },
    Rule {
        class: "gil",
        causes: &[Gil],
        second_signals: &[("other threads' CPU time of half that time", others_compute)],
    },
    Rule {
        class: "lock",
        causes: &[Lock],
        second_signals: &[("a hand-over by another thread that ends half of that time", handed_over)],
    },
    Rule {
        class: "io",
        causes: &[Network, Disk, OtherIo, IoWork],
        second_signals: &[
            ("bytes moved, or major faults", data_moved),
            ("one line that has half of that time on a socket or a file", one_line),
        ],
    },
    Rule {
        class: "sleep",
        causes: &[Sleep],
        second_signals: &[("requests to sleep for half of that time", asked_to_sleep)],
    },
    Rule {
        class: "scheduler",
        causes: &[Runqueue, Throttled],
        second_signals: &[
            ("preemptions that begin half of that time", preempted),
            ("a load of 80 % on its CPUs", cpus_busy),
            ("throttling in its cgroup's own count", cgroup_throttled),
        ],
    },
    Rule {
        class: "memory",
        causes: &[Memory],
        second_signals: &[(
            "ten or more CPU samples, and a page fault for each millisecond of that time",
            faults,
        )],
    },
    Rule {
        class: "gc",
        causes: &[Gc],
        second_signals: &[("ten or more CPU samples, and collections on the calls' own thread", collections)],
    },
];

/// Time that belongs to no class, and the measurement that would give it one.
const UNCLASSED: [(Cause, &str); 3] = [
    (Suspended, "what the awaited code, or the other greenlets, wait for: trace that too"),
    (
        Workers,
        "what the workers wait for, since they used little of this process's CPU time: trace the function that they run",
    ),
    (Other, "what the system call waits for, such as a child process or a device: trace that"),
];

fn of_the_time(found_ns: u64, time_ns: f64, describe: impl FnOnce(String) -> String) -> Option<String> {
    (2.0 * found_ns as f64 >= time_ns).then(|| describe(duration(found_ns as f64)))
}

fn samples_agree(signals: &Signals, time_ns: f64) -> Option<String> {
    let samples = signals.time.count(&[Compute]);
    let describe = |time| format!("{samples} CPU samples, which stand for {time}, found the calls computing");
    of_the_time(samples * signals.sample_period_ns, time_ns, describe).filter(|_| samples >= LEAST_SAMPLES)
}

fn workers_compute(signals: &Signals, time_ns: f64) -> Option<String> {
    let busy_ns = signals.busy_workers_ns();
    others_compute(signals, busy_ns).filter(|_| 3.0 * busy_ns >= time_ns)
}

fn others_compute(signals: &Signals, time_ns: f64) -> Option<String> {
    of_the_time(signals.other_threads_cpu_ns, time_ns, |time| {
        format!("the process's other threads used {time} of CPU time during the calls")
    })
}

fn handed_over(signals: &Signals, time_ns: f64) -> Option<String> {
    of_the_time(signals.handed_over_ns, time_ns, |time| {
        format!("waits of {time} ended when another thread handed over, and not by a time-out")
    })
}

fn data_moved(signals: &Signals, _: f64) -> Option<String> {
    let Signals { bytes_moved, major_faults, .. } = *signals;
    let faults = if major_faults == 0 {
        String::new()
    } else {
        format!(", and had {}", count(major_faults, "major fault"))
    };
    (bytes_moved + major_faults > 0)
        .then(|| format!("the calls read or wrote {}{faults}", bytes(bytes_moved as f64)))
}

fn one_line(signals: &Signals, time_ns: f64) -> Option<String> {
    let (place, there_ns) = signals.time.main_place(signals.time.main_cause(&[Network, Disk, IoWork])?)?;
    of_the_time(there_ns as u64, time_ns, |time| format!("the stacks put {time} of it at {place}"))
}

fn asked_to_sleep(signals: &Signals, time_ns: f64) -> Option<String> {
    of_the_time(signals.asked_to_sleep_ns, time_ns, |time| format!("the calls asked to sleep for {time}"))
}

fn preempted(signals: &Signals, time_ns: f64) -> Option<String> {
    of_the_time(signals.preempted_ns, time_ns, |time| {
        format!("waits of {time} began when the thread was taken off a CPU that it was using")
    })
}

fn cpus_busy(signals: &Signals, _: f64) -> Option<String> {
    (signals.cpus_busy >= BUSY)
        .then(|| format!("the CPUs that it may use were {} busy", percent(signals.cpus_busy)))
}

fn cgroup_throttled(signals: &Signals, _: f64) -> Option<String> {
    (signals.throttled_periods > 0)
        .then(|| format!("its cgroup was throttled in {}", count(signals.throttled_periods, "period")))
}

fn faults(signals: &Signals, time_ns: f64) -> Option<String> {
    (signals.time.samples() >= LEAST_SAMPLES && signals.faults as f64 >= time_ns / 1e6)
        .then(|| format!("the calls had {}", count(signals.faults, "page fault")))
}

fn collections(signals: &Signals, _: f64) -> Option<String> {
    (signals.time.samples() >= LEAST_SAMPLES && signals.collections > 0)
        .then(|| format!("the calls ran {}", count(signals.collections, "collection")))
}

/// A class, or some time that has none.
struct Contender {
    rule: Result<&'static Rule, &'static str>,
    cause: Cause,
    time_ns: f64,
}

impl Signals<'_> {
    /// Waiting for workers is computing only as far as those computed.
    fn busy_workers_ns(&self) -> f64 {
        self.time.time_ns(&[Workers]).min(self.busy_workers_ns as f64)
    }

    /// The largest first.
    fn contenders(&self) -> Vec<Contender> {
        let idle_workers_ns = self.time.time_ns(&[Workers]) - self.busy_workers_ns();
        let classes = RULES.iter().map(|rule| {
            let time_of =
                |cause| if cause == Workers { self.busy_workers_ns() } else { self.time.time_ns(&[cause]) };
            let causes = rule.causes.iter().copied();
            let cause = causes
                .clone()
                .max_by(|&left, &right| time_of(left).total_cmp(&time_of(right)))
                .unwrap_or(Other);
            Contender { rule: Ok(rule), cause, time_ns: causes.map(time_of).sum() }
        });
        let unclassed = UNCLASSED.iter().map(|&(cause, missing)| {
            let time_ns = if cause == Workers { idle_workers_ns } else { self.time.time_ns(&[cause]) };
            Contender { rule: Err(missing), cause, time_ns }
        });
        let mut all: Vec<Contender> = classes.chain(unclassed).collect();
        all.sort_by(|left, right| right.time_ns.total_cmp(&left.time_ns));
        all
    }

    fn share(&self, contender: &Contender) -> f64 {
        contender.time_ns / self.time.wall_ns.max(1) as f64
    }

    /// The first signal, and then each second one that agrees.
    fn evidence(&self, contender: &Contender) -> Vec<String> {
        let causes = contender.rule.map_or(std::slice::from_ref(&contender.cause), |rule| rule.causes);
        let notable = causes.iter().filter(|&&cause| {
            cause == contender.cause || self.time.time_ns(&[cause]) >= 0.1 * contender.time_ns
        });
        let name = |&cause: &Cause| match (cause, contender.rule) {
            (Workers, Ok(_)) => "waiting for busy workers",
            (Workers, Err(_)) => "waiting for idle workers",
            _ => words(cause),
        };
        let first = format!(
            "{} took {}, which is {} of the wall time{}{}",
            notable.map(name).collect::<Vec<_>>().join(" and "),
            duration(contender.time_ns),
            percent(self.share(contender)),
            if self.yields { " less that after each yield" } else { "" },
            if contender.cause.is_sampled() {
                format!(" (sampled: {} of {})", self.time.count(&[contender.cause]), self.time.samples())
            } else {
                String::new()
            }
        );
        let tests = contender.rule.map_or(&[][..], |rule| rule.second_signals);
        std::iter::once(first)
            .chain(tests.iter().filter_map(|(_, test)| test(self, contender.time_ns)))
            .collect()
    }
}

pub fn unknown(missing: String) -> Bottleneck {
    Bottleneck {
        class: "unknown".into(),
        evidence: Vec::new(),
        recommendations: Vec::new(),
        missing: Some(missing),
    }
}

pub fn classify(signals: &Signals) -> Bottleneck {
    let contenders = signals.contenders();
    let (first, second) = (&contenders[0], &contenders[1]);
    let advise = |contender: &Contender| advice(contender.cause, &signals.time);
    let evidence = signals.evidence(first);
    let too_few_samples =
        |contender: &Contender| contender.cause.is_sampled() && signals.time.samples() < LEAST_SAMPLES;
    if signals.share(first) < LEAST_SHARE || first.time_ns < LEAST_LEAD * second.time_ns {
        let [one, other] = [first, second].map(|contender| words(contender.cause));
        // These strike wherever the code happens to be.
        let are_entwined =
            [first, second].iter().any(|contender| [Gil, Gc, Runqueue, Throttled].contains(&contender.cause));
        let missing = if are_entwined {
            format!(
                "a trace with one of the two relieved, since the {one} and the {other} arise in the same code"
            )
        } else {
            format!(
                "the parts apart: trace the code behind the {one} and that behind the {other} each on its own, with --func or --block"
            )
        };
        return Bottleneck {
            class: "mixed".into(),
            evidence: [evidence, signals.evidence(second)].concat(),
            recommendations: [first, second]
                .into_iter()
                .filter(|one| !too_few_samples(one))
                .map(advise)
                .collect(),
            missing: Some(missing),
        };
    }
    match first.rule {
        Ok(rule) if evidence.len() > 1 => Bottleneck {
            class: rule.class.into(),
            evidence,
            recommendations: vec![advise(first)],
            missing: None,
        },
        Ok(_) if too_few_samples(first) => Bottleneck {
            evidence,
            ..unknown(format!(
                "{LEAST_SAMPLES} or more CPU samples, to tell computing from collection and page faults: trace for longer"
            ))
        },
        Ok(rule) => {
            let wanted: Vec<&str> = rule.second_signals.iter().map(|(wanted, _)| *wanted).collect();
            Bottleneck {
                evidence,
                recommendations: vec![advise(first)],
                ..unknown(format!("a second signal for `{}`: {}", rule.class, wanted.join("; or ")))
            }
        }
        Err(missing) => {
            Bottleneck { evidence, recommendations: vec![advise(first)], ..unknown(missing.to_owned()) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::sketch::breakdown;
    use super::*;

    fn silent(entries: &[(Cause, u32, u64)]) -> Signals<'static> {
        Signals { time: breakdown(10, entries), sample_period_ns: 1_000_000, ..Signals::default() }
    }

    #[test]
    fn one_signal_is_no_verdict() {
        for cause in [Gil, Lock, OtherIo, Sleep, Runqueue, Memory, Gc, Workers, Suspended, Other] {
            let verdict = classify(&silent(&[(cause, 1, 90), (Compute, 2, 10)]));
            assert_eq!(
                (&*verdict.class, verdict.evidence.len(), verdict.missing.is_some()),
                ("unknown", 1, true),
                "{cause:?}"
            );
        }
        assert!(classify(&silent(&[(Compute, 1, 9)])).missing.unwrap().contains("trace for longer"));
    }

    #[test]
    fn two_signals_are_one_and_the_advice_has_the_line() {
        let verdict =
            classify(&Signals { handed_over_ns: 50_000_000, ..silent(&[(Lock, 31, 61), (Compute, 2, 39)]) });
        assert_eq!((&*verdict.class, verdict.evidence.len(), verdict.missing), ("lock", 2, None));
        assert!(verdict.evidence[0].contains("61 %") && verdict.recommendations[0].contains("app.py:31"));
    }

    #[test]
    fn no_clear_lead_is_mixed() {
        for entries in
            [&[(Sleep, 1, 59), (Compute, 2, 41)][..], &[(Sleep, 1, 46), (Compute, 2, 27), (Disk, 3, 27)]]
        {
            let verdict = classify(&Signals { asked_to_sleep_ns: u64::MAX, ..silent(entries) });
            assert_eq!((&*verdict.class, verdict.recommendations.len()), ("mixed", 2));
        }
    }

    #[test]
    fn waiting_for_busy_workers_is_computing() {
        let signals = Signals {
            other_threads_cpu_ns: 170_000_000,
            busy_workers_ns: 90_000_000,
            ..silent(&[(Workers, 1, 95), (Compute, 2, 5)])
        };
        assert_eq!(classify(&signals).class, "cpu");
        assert_eq!(
            classify(&Signals { busy_workers_ns: 0, ..signals }).class,
            "unknown",
            "other threads are no workers"
        );
    }

    #[test]
    fn the_manual_has_each_rule() {
        let page = include_str!("../../../docs/explaining.md");
        for Rule { class, causes, second_signals } in RULES {
            let causes: Vec<String> =
                causes.iter().map(|&cause| format!("`{}`", crate::model::breakdown::key(cause))).collect();
            let signals: Vec<&str> = second_signals.iter().map(|(text, _)| *text).collect();
            let row = format!("| `{class}` | {} | {} |", causes.join(", "), signals.join("; or "));
            assert!(page.contains(&row), "docs/explaining.md lacks {row}");
        }
    }
}
