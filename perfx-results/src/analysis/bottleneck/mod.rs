//! Names a function's bottleneck.

mod advice;
mod rules;

use self::advice::advice;
use self::rules::{RULES, Rule, UNCLASSED};
use crate::model::breakdown::Cause::{
    self, Gc, Gil, GpuLaunch, GpuWait, Other, Runqueue, Throttled, Workers,
};
use crate::model::breakdown::{Breakdown, words};
use crate::model::explanation::{Bottleneck, WorkerWaits};
use crate::text::{duration, percent};

/// The first signal: a class has this share of the time, and this many times the next one's.
const LEAST_SHARE: f64 = 0.5;
const LEAST_LEAD: f64 = 1.5;
/// Fewer cannot divide CPU time.
const LEAST_SAMPLES: u64 = 10;
const BUSY: f64 = 0.8;
/// Waits in a call, and kernels for each wait.
const LOCK_STEP: u64 = 10;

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
    pub workers: WorkerWaits,
    pub bytes_moved: u64,
    pub written_to_storage: u64,
    pub faults: u64,
    pub major_faults: u64,
    pub collections: u64,
    /// Of the processes, during the trace.
    pub cpus_busy: f64,
    pub throttled_periods: u64,
    /// A framework, and the number of calls in which it compiled.
    pub compilers: Option<(&'static str, u64)>,
    pub gpu: GpuSignals,
}

#[derive(Default)]
pub struct GpuSignals {
    /// By any thread of the process.
    pub launches: u64,
    /// Synchronisations, or copies to the host if those are more.
    pub waits: u64,
    pub others_wait_ns: u64,
    pub copies: u64,
    pub copied_bytes: u64,
    pub allocations: u64,
    /// The device's own reading, over the whole trace.
    pub busy: Option<f64>,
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
        let WorkerWaits { busy_threads_ns, polled_ns, busy_processes_ns, .. } = self.workers;
        let busy_ns = busy_threads_ns + polled_ns.min(self.other_threads_cpu_ns) + busy_processes_ns;
        (self.time.time_ns(&[Workers]).min(busy_ns as f64) - self.workers_on_gpu_ns()).max(0.0)
    }

    pub(super) fn are_workers_processes(&self) -> bool {
        2.0 * self.workers.for_processes_ns as f64 > self.time.time_ns(&[Workers])
    }

    fn worker_processes_cpu(&self) -> String {
        let cpu = duration(self.workers.processes_cpu_ns as f64);
        format!("the worker processes used about {cpu} of CPU time during the waits for them (sampled)")
    }

    /// A worker that waits for the GPU spins, and only looks busy.
    fn workers_on_gpu_ns(&self) -> f64 {
        self.time.time_ns(&[Workers]).min(self.gpu.others_wait_ns as f64)
    }

    fn is_gpu_busy(&self) -> bool {
        self.gpu.busy.is_some_and(|busy| busy >= BUSY)
    }

    /// The host waits so often that the GPU never has work queued.
    pub(super) fn is_in_lock_step(&self) -> bool {
        let GpuSignals { launches, waits, .. } = self.gpu;
        let is_chatty = waits >= LOCK_STEP * self.time.calls && launches < LOCK_STEP * waits;
        (launches == 0 || is_chatty) && !self.is_gpu_busy()
    }

    /// The part of a cause's time that counts for a class, or for none. Some causes can go to either of two.
    fn time_for(&self, class: Option<&str>, cause: Cause) -> f64 {
        let time_ns = self.time.time_ns(&[cause]);
        match cause {
            Workers if class.is_some() => self.busy_workers_ns(),
            Workers => time_ns - self.busy_workers_ns() - self.workers_on_gpu_ns(),
            GpuWait if self.is_in_lock_step() == (class == Some("gpu")) => 0.0,
            GpuWait => time_ns + self.workers_on_gpu_ns(),
            GpuLaunch if self.is_gpu_busy() != class.is_some() => 0.0,
            _ => time_ns,
        }
    }

    /// The largest first.
    fn contenders(&self) -> Vec<Contender> {
        let classes = RULES.iter().map(|rule| {
            let time_of = |cause| self.time_for(Some(rule.class), cause);
            let causes = rule.causes.iter().copied();
            let cause = causes
                .clone()
                .max_by(|&left, &right| time_of(left).total_cmp(&time_of(right)))
                .unwrap_or(Other);
            Contender { rule: Ok(rule), cause, time_ns: causes.map(time_of).sum() }
        });
        let unclassed = UNCLASSED.iter().map(|&(cause, missing)| Contender {
            rule: Err(missing),
            cause,
            time_ns: self.time_for(None, cause),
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
        let class = contender.rule.ok().map(|rule| rule.class);
        let notable = causes.iter().filter(|&&cause| {
            cause == contender.cause || self.time_for(class, cause) >= 0.1 * contender.time_ns
        });
        let name = |&cause: &Cause| match (cause, contender.rule) {
            (Workers, Ok(_)) if self.are_workers_processes() => "waiting for worker processes",
            (Workers, Err(_)) if self.are_workers_processes() => {
                "waiting for worker processes that were not computing"
            }
            (Workers, Ok(_)) => "waiting for busy workers",
            (Workers, Err(_)) => "waiting for idle workers",
            (GpuWait, _) if 2.0 * self.workers_on_gpu_ns() >= contender.time_ns => {
                "waiting for workers that waited for the GPU"
            }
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
        let mut evidence = vec![first];
        evidence.extend(tests.iter().filter_map(|(_, test)| test(self, contender.time_ns)));
        if contender.cause == Workers && contender.rule.is_err() && self.are_workers_processes() {
            evidence.push(self.worker_processes_cpu());
        }
        evidence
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
    let advise = |contender: &Contender| advice(contender.cause, contender.rule.is_ok(), signals);
    let evidence = signals.evidence(first);
    let too_few_samples =
        |contender: &Contender| contender.cause.is_sampled() && signals.time.samples() < LEAST_SAMPLES;
    if signals.share(first) < LEAST_SHARE || first.time_ns < LEAST_LEAD * second.time_ns {
        let [one, other] = [first, second].map(|contender| words(contender.cause));
        // These strike wherever the code happens to be.
        let are_entwined =
            [first, second].iter().any(|contender| [Gil, Gc, Runqueue, Throttled].contains(&contender.cause));
        let missing = if first.cause == Workers && second.cause == Workers {
            "where the workers' own time goes: trace the function that they run".to_owned()
        } else if are_entwined {
            format!(
                "a trace with one of the two relieved, since the {one} and the {other} arise in the same code"
            )
        } else {
            format!(
                "the parts apart: trace the code behind the {one} and that behind the {other} each on its own, with --func or --block"
            )
        };
        let mut of_second = signals.evidence(second);
        of_second.retain(|line| !evidence.contains(line));
        return Bottleneck {
            class: "mixed".into(),
            evidence: [evidence, of_second].concat(),
            recommendations: [first, second]
                .into_iter()
                .take(if first.cause == second.cause { 1 } else { 2 })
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
    use super::*;
    use crate::analysis::fixtures::breakdown;
    use crate::model::breakdown::Cause::{Compute, Disk, Lock, Memory, Network, OtherIo, Sleep, Suspended};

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
            workers: WorkerWaits { busy_threads_ns: 90_000_000, ..WorkerWaits::default() },
            ..silent(&[(Workers, 1, 95), (Compute, 2, 5)])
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
        let verdict = |processes_cpu_ns: u64| {
            let busy_processes_ns = processes_cpu_ns.min(95_000_000);
            let workers = WorkerWaits {
                for_processes_ns: 95_000_000,
                busy_processes_ns,
                processes_cpu_ns,
                ..WorkerWaits::default()
            };
            let verdict = classify(&Signals { workers, ..silent(&[(Workers, 1, 95), (Compute, 2, 5)]) });
            format!("{}: {} {}", verdict.class, verdict.evidence.join("; "), verdict.recommendations[0])
        };
        let [busy, idle] = [180_000_000, 4_000_000].map(verdict);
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
        let lock = || silent(&[(Lock, 1, 90)]);
        assert!(advice(&Signals { handed_over_ns: 90_000_000, ..lock() }).contains("Hold the lock"));
        assert!(advice(&lock()).contains("time-out"));

        let disk = || silent(&[(Disk, 1, 90)]);
        assert!(advice(&Signals { written_to_storage: 4_096, ..disk() }).contains("Flush"));
        assert!(!advice(&disk()).contains("Flush"));
        assert!(advice(&Signals { major_faults: 80, ..disk() }).contains("page faults"));

        assert!(advice(&silent(&[(Network, 1, 500)])).contains("50 times in a call"));
        assert!(!advice(&silent(&[(Network, 1, 10)])).contains("round trips"));
    }

    #[test]
    fn a_busy_gpu_explains_slow_launches_and_many_waits() {
        let class = |cause, busy| {
            let gpu = GpuSignals { launches: 500, waits: 500, busy, ..GpuSignals::default() };
            classify(&Signals { gpu, ..silent(&[(cause, 1, 90), (Compute, 2, 10)]) }).class
        };
        assert_eq!(
            [None, Some(0.2), Some(0.9)].map(|busy| class(GpuLaunch, busy)),
            ["unknown", "unknown", "gpu"]
        );
        assert_eq!([None, Some(0.9)].map(|busy| class(GpuWait, busy)), ["synchronization", "gpu"]);
    }
}
