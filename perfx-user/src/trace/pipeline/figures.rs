//! The figures that telemetry gives for each call, and their distributions.

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::Cause::{
    self, CompileWait, Disk, Gil, Lock, Network, Other, OtherIo, Sleep, Throttled, Workers,
};
use perfx_common::telemetry::marks::{Count, MAX_COUNTERS, reading};
use perfx_results::model::{Distribution, Keyed, Measured, Usage};
use serde_json::Number;

use super::activity;
use super::distribution::Accumulator;
use super::joining::Details;
use super::ledger::Ledger;
use crate::trace::backend::bpf::telemetry::{Reach, sampler};

const NO_COLLECTIONS: &str =
    "the calls ran outside Python, or in a free-threaded build, which does not say which thread collects";
const NEVER_COUNTED: &str =
    "the counter was not running during any call: there are too many, so give fewer with --counters";
const ARRIVED_UNSEEN: &str = "during every call the kernel dropped a scheduler event, so the counts would \
    include other threads' work: trace more calls, or shorter ones";
const COMPILATION: &str = "compilation_ns";
/// Instructions per cycle are kept as whole numbers.
const IPC_SCALE: f64 = 1e4;

enum Source {
    Waits(&'static [Cause]),
    OtherWaits,
    Throttling,
    Grown(&'static [usize]),
    Files(usize),
    Sockets(usize),
    Collections(usize),
}

const FIGURES: [(&str, Source); 21] = [
    ("gil_wait_ns", Source::Waits(&[Gil])),
    ("lock_wait_ns", Source::Waits(&[Lock])),
    ("io_wait_ns", Source::Waits(&[Network, Disk, OtherIo])),
    ("sleep_ns", Source::Waits(&[Sleep])),
    ("other_wait_ns", Source::OtherWaits),
    ("network_wait_ns", Source::Waits(&[Network])),
    ("disk_wait_ns", Source::Waits(&[Disk])),
    ("worker_wait_ns", Source::Waits(&[Workers])),
    ("throttled_ns", Source::Throttling),
    ("other_threads_cpu_ns", Source::Grown(&[reading::OTHERS_CPU])),
    ("page_faults", Source::Grown(&[reading::MINOR_FAULTS, reading::MAJOR_FAULTS])),
    ("major_page_faults", Source::Grown(&[reading::MAJOR_FAULTS])),
    ("read_bytes", Source::Files(reading::READ)),
    ("written_bytes", Source::Files(reading::WRITTEN)),
    ("storage_read_bytes", Source::Files(reading::STORAGE_READ)),
    ("storage_written_bytes", Source::Files(reading::STORAGE_WRITTEN)),
    ("socket_received_bytes", Source::Sockets(reading::RECEIVED)),
    ("socket_sent_bytes", Source::Sockets(reading::SENT)),
    ("gc_gen0_collections", Source::Collections(0)),
    ("gc_gen1_collections", Source::Collections(1)),
    ("gc_gen2_collections", Source::Collections(2)),
];

impl Source {
    fn value(&self, ledger: &Ledger) -> u64 {
        match *self {
            Self::Waits(causes) => ledger.times.time_ns(causes),
            Self::OtherWaits => {
                ledger.times.time_ns(&[Workers, Other, CompileWait]) + ledger.blocked_in_driver_ns()
            }
            Self::Throttling => ledger.times.time_ns(&[Throttled]),
            Self::Grown(readings) => readings.iter().map(|&index| ledger.grown[index]).sum(),
            Self::Files(index) | Self::Sockets(index) => ledger.grown[index],
            Self::Collections(generation) => ledger.grown[reading::COLLECTIONS + generation],
        }
    }

    fn reach(&self, reach: &Reach) -> Result<(), &'static str> {
        match self {
            Self::Throttling => reach.throttling,
            Self::Files(_) => reach.file_bytes,
            Self::Sockets(_) => reach.socket_bytes,
            _ => reach.explanations,
        }
    }

    fn is_known_for(&self, call: &CallEvent) -> bool {
        !matches!(self, Self::Collections(_)) || call.has(flag::SEES_COLLECTIONS)
    }
}

/// Knows what can be measured here, and under which key.
#[derive(Clone)]
pub struct Meter {
    pub reach: Reach,
    counter_keys: Vec<String>,
    /// The places of instructions and cycles, if both were asked for.
    ipc: Option<Result<[usize; 2], &'static str>>,
    page_bytes: i64,
}

impl Meter {
    pub fn new(reach: Reach) -> Self {
        let key = |name: &str| {
            let key = name.replace(['-', '/'], "_");
            if ["page_faults", "context_switches"].contains(&key.as_str()) { key + "_counter" } else { key }
        };
        let place =
            |name| reach.counters.iter().find(|(counter, _)| counter.name() == name).map(|(_, place)| *place);
        Self {
            counter_keys: reach.counters.iter().map(|(counter, _)| key(counter.name())).collect(),
            ipc: place("instructions")
                .zip(place("cycles"))
                .map(|(instructions, cycles)| Ok([instructions?, cycles?])),
            page_bytes: rustix::param::page_size().cast_signed() as i64,
            reach,
        }
    }

    fn counters(&self) -> impl Iterator<Item = (&str, Result<usize, &'static str>)> {
        self.counter_keys.iter().zip(&self.reach.counters).map(|(key, (_, place))| (key.as_str(), *place))
    }

    fn resident(&self, call: &CallEvent, ledger: &Ledger) -> [i64; 2] {
        [call.resident_pages.into(), ledger.grown[reading::RESIDENT].cast_signed()]
            .map(|pages| self.page_bytes.saturating_mul(pages))
    }

    fn ipc(&self, ledger: &Ledger) -> Option<f64> {
        let [instructions, cycles] = self.ipc?.ok()?.map(|place| counted(ledger, place));
        Some(instructions? as f64 / cycles.filter(|&cycles| cycles > 0)? as f64)
    }

    /// One call's figures, and the keys of those that are scaled up. One that is unknown is left out.
    pub fn describe(
        &self,
        call: &CallEvent,
        Details { ledger, has_driver, .. }: &Details,
    ) -> (Keyed<Number>, Vec<String>) {
        let known = FIGURES
            .iter()
            .filter(|(_, source)| source.reach(&self.reach).is_ok() && source.is_known_for(call));
        let mut figures: Vec<_> =
            known.map(|(key, source)| ((*key).into(), source.value(ledger).into())).collect();
        let resident = ["rss_bytes", "rss_change_bytes"].into_iter().zip(self.resident(call, ledger));
        figures.extend(resident.map(|(key, bytes)| (key.into(), bytes.into())));
        let of_gpu = activity::FIGURES.iter().filter(|_| *has_driver);
        figures
            .extend(of_gpu.map(|(key, figure)| ((*key).into(), figure.value(ledger, call.wall_ns).into())));
        figures.extend(
            ledger.compiler.map(|_| (COMPILATION.into(), ledger.times.compilation_ns(call.wall_ns).into())),
        );
        let mut multiplexed = Vec::new();
        for (key, place) in self.counters().filter_map(|(key, place)| Some((key, place.ok()?))) {
            let Some(value) = counted(ledger, place) else { continue };
            figures.push((key.to_owned().into(), value.into()));
            multiplexed.extend(is_multiplexed(&ledger.counts[place]).then(|| key.to_owned()));
        }
        figures.extend(self.ipc(ledger).and_then(Number::from_f64).map(|ipc| ("ipc".into(), ipc)));
        (Keyed(figures), multiplexed)
    }
}

fn is_multiplexed(count: &Count) -> bool {
    count.running_ns < count.enabled_ns
}

/// A counter that had to take turns with others is scaled up to the whole time.
fn counted(ledger: &Ledger, place: usize) -> Option<u64> {
    let count = ledger.counts.get(place).filter(|count| !ledger.lacks_counts && count.running_ns > 0)?;
    Some(if is_multiplexed(count) {
        (count.value as f64 * count.enabled_ns as f64 / count.running_ns as f64) as u64
    } else {
        count.value
    })
}

/// One function's. Most figures are zero for most calls, so zeros are only counted.
#[derive(Default)]
pub struct Distributions {
    calls: u64,
    calls_with_collections: u64,
    /// Empty until a call has had a mark.
    figures: Vec<Accumulator>,
    resident: Accumulator,
    resident_change: Accumulator,
    longest_step: Accumulator,
    /// With the sums of their times.
    counters: Vec<(Accumulator, Count)>,
    calls_without_counts: u64,
    ipc: Accumulator,
    pub calls_with_driver: u64,
    of_gpu: Vec<Accumulator>,
    compilation: Accumulator,
    execution: Accumulator,
}

impl Distributions {
    pub fn add(&mut self, meter: &Meter, call: &CallEvent, details: &Details, has_steps: bool) {
        let (ledger, is_recursive) = (&details.ledger, call.has(flag::RECURSIVE));
        let [resident, change] = meter.resident(call, ledger);
        self.calls += 1;
        self.calls_with_collections += u64::from(call.has(flag::SEES_COLLECTIONS));
        self.resident.add_signed(resident, false);
        if has_steps {
            self.longest_step.add(details.longest_step_ns, is_recursive);
        }
        let compilation_ns = ledger.compiler.map_or(0, |_| ledger.times.compilation_ns(call.wall_ns));
        self.execution.add(call.wall_ns.saturating_sub(compilation_ns), is_recursive);
        self.calls_with_driver += u64::from(details.has_driver);
        if ledger.marks == 0 {
            return;
        }
        if compilation_ns > 0 {
            self.compilation.add(compilation_ns, is_recursive);
        }
        if details.has_driver {
            self.of_gpu.resize_with(activity::FIGURES.len(), Accumulator::default);
            for ((_, figure), values) in activity::FIGURES.iter().zip(&mut self.of_gpu) {
                if let value @ 1.. = figure.value(ledger, call.wall_ns) {
                    values.add(value, is_recursive);
                }
            }
        }
        self.figures.resize_with(FIGURES.len(), Accumulator::default);
        for ((_, source), values) in FIGURES.iter().zip(&mut self.figures) {
            if let value @ 1.. = source.value(ledger)
                && source.is_known_for(call)
            {
                values.add(value, is_recursive);
            }
        }
        self.resident_change.add_signed(change, is_recursive);
        self.calls_without_counts += u64::from(ledger.lacks_counts);
        for place in 0..MAX_COUNTERS {
            let Some(value) = counted(ledger, place) else { continue };
            self.counters.resize_with(self.counters.len().max(place + 1), Default::default);
            let (values, times) = &mut self.counters[place];
            values.add(value, is_recursive);
            times.enabled_ns += ledger.counts[place].enabled_ns;
            times.running_ns += ledger.counts[place].running_ns;
        }
        if let Some(ipc) = meter.ipc(ledger) {
            self.ipc.add((ipc * IPC_SCALE).round() as u64, false);
        }
    }

    pub fn calls_without_driver(&self) -> u64 {
        self.calls - self.calls_with_driver
    }

    fn of_accelerators(
        &self,
        why_not: &str,
        why_no_driver: &str,
    ) -> Vec<(&'static str, Measured<Distribution>)> {
        let (none, why_no_driver) =
            (Accumulator::default(), if self.calls == 0 { why_not } else { why_no_driver });
        let listed =
            if self.calls_with_driver == 0 { activity::ALWAYS_LISTED } else { activity::FIGURES.len() };
        let of_gpu = activity::FIGURES[..listed].iter().enumerate().map(|(index, (key, _))| {
            let values = self.of_gpu.get(index).unwrap_or(&none).with_zeros(self.calls_with_driver);
            (*key, Measured::or_because(values.summary(), why_no_driver))
        });
        let sampled = |values: &Accumulator| {
            let values = values.with_zeros(self.calls).summary();
            Measured::or_because(
                values.map(|values| Distribution { resolution: Some(sampler::PERIOD_NS), ..values }),
                why_not,
            )
        };
        let execution = self.compilation.percentile(1.0).map(|_| ("execution_ns", sampled(&self.execution)));
        of_gpu.chain([(COMPILATION, sampled(&self.compilation))]).chain(execution).collect()
    }

    /// `why_not` is for when no call was explained.
    pub fn summary(&self, meter: &Meter, has_steps: bool, [why_not, why_no_driver]: [&str; 2]) -> Usage {
        fn measured<T>(reach: Result<(), &str>, value: Option<T>, why_not: &str) -> Measured<T> {
            Measured::or_because(value.filter(|_| reach.is_ok()), reach.err().unwrap_or(why_not))
        }
        let (reach, none) = (&meter.reach, Accumulator::default());
        let unless_no_calls = |reason| if self.calls == 0 { why_not } else { reason };
        let mut figures: Vec<_> = (FIGURES.iter().enumerate())
            .map(|(index, (key, source))| {
                let calls = if matches!(source, Source::Collections(_)) {
                    self.calls_with_collections
                } else {
                    self.calls
                };
                let values = self.figures.get(index).unwrap_or(&none).with_zeros(calls).summary();
                ((*key).into(), measured(source.reach(reach), values, unless_no_calls(NO_COLLECTIONS)))
            })
            .collect();
        figures.extend(has_steps.then(|| {
            ("longest_step_ns".into(), measured(reach.explanations, self.longest_step.summary(), why_not))
        }));
        figures.extend(
            self.of_accelerators(why_not, why_no_driver)
                .into_iter()
                .map(|(key, values)| (key.into(), values)),
        );
        let why_no_counts = unless_no_calls(if self.calls_without_counts == self.calls {
            ARRIVED_UNSEEN
        } else {
            NEVER_COUNTED
        });
        let times = |place: Result<usize, _>| Some(self.counters.get(place.ok()?)?.1);
        let counters = meter.counters().map(|(key, place)| {
            let values = place.ok().and_then(|place| self.counters.get(place)?.0.summary()).zip(times(place));
            let values = values.map(|(values, times)| Distribution {
                multiplexed: Some(is_multiplexed(&times)),
                running_share: Some(times.running_ns as f64 / times.enabled_ns as f64),
                ..values
            });
            (key.to_owned().into(), measured(place.map(drop), values, why_no_counts))
        });
        let ipc = meter.ipc.map(|places| {
            let multiplexed = places
                .iter()
                .flatten()
                .any(|&place| times(Ok(place)).is_some_and(|times| is_multiplexed(&times)));
            let values = self.ipc.summary().map(|values| Distribution {
                multiplexed: Some(multiplexed),
                ..values.map(|value| value as f64).divided(IPC_SCALE)
            });
            measured(places.map(drop), values, why_no_counts)
        });
        let resident = |values: &Accumulator| {
            let values = values.with_zeros(self.calls).signed_summary();
            measured(
                reach.explanations,
                values.map(|values| Distribution { resolution: Some(reach.resident_resolution), ..values }),
                why_not,
            )
        };
        Usage {
            figures: Keyed(figures.into_iter().chain(counters).collect()),
            rss_bytes: resident(&self.resident),
            rss_change_bytes: resident(&self.resident_change),
            ipc,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::backend::bpf::telemetry::counters::Counter;

    fn meter() -> Meter {
        let counters = Counter::defaults().into_iter().zip([Ok(0), Ok(1), Ok(2), Err("absent")]).collect();
        Meter::new(Reach {
            explanations: Ok(()),
            file_bytes: Ok(()),
            socket_bytes: Ok(()),
            throttling: Ok(()),
            resident_resolution: 1,
            counters,
        })
    }

    #[test]
    fn a_call_with_an_unseen_arrival_has_no_counts_and_the_reason_says_so() {
        let (meter, mut details, mut all) = (meter(), Details::default(), Distributions::default());
        details.ledger.marks = 1;
        let mut add = |value, lacks_counts| {
            details.ledger.counts.fill(Count { value, enabled_ns: 100, running_ns: 100 });
            details.ledger.lacks_counts = lacks_counts;
            all.add(&meter, &CallEvent::default(), &details, false);
            serde_json::to_value(all.summary(&meter, false, [""; 2])).unwrap()
        };
        let usage = add(9_000, true);
        assert_eq!([&usage["cycles"]["unavailable"], &usage["ipc"]["unavailable"]], [ARRIVED_UNSEEN; 2]);
        let usage = add(400, false);
        assert_eq!([&usage["cycles"]["count"], &usage["cycles"]["total"]], [1, 400]);
    }

    /// Machines without hardware counters never have to share them out.
    #[test]
    fn a_counter_that_took_turns_is_scaled_and_marked() {
        let (meter, mut details, mut all) = (meter(), Details::default(), Distributions::default());
        let count = |value, running_ns| Count { value, enabled_ns: 100, running_ns };
        details.ledger.marks = 1;
        details.ledger.counts[..3].copy_from_slice(&[count(400, 100), count(150, 25), count(0, 0)]);
        all.add(&meter, &CallEvent::default(), &details, false);

        let usage = serde_json::to_value(all.summary(&meter, false, [""; 2])).unwrap();
        let pick = |key: &str| serde_json::json!([usage[key]["median"], usage[key]["multiplexed"]]);
        assert_eq!(
            serde_json::json!(["cycles", "instructions", "ipc"].map(pick)),
            serde_json::json!([[400, false], [600, true], [1.5, true]])
        );
        assert_eq!(
            (&usage["cache_misses"]["unavailable"], &usage["branch_misses"]["unavailable"]),
            (&NEVER_COUNTED.into(), &"absent".into())
        );
        assert_eq!(meter.describe(&CallEvent::default(), &details).1, ["instructions"]);
    }
}
