//! All that is kept to explain one function, and the explanation that it gives.

use std::time::Duration;

use perfx_common::calls::flag;
use perfx_common::telemetry::driver::Act;
use perfx_common::telemetry::marks::{READINGS, reading};

use super::activity::Activity;
use super::cohorts::Cohorts;
use super::figures::Distributions;
use super::joining::{Details, Step};
use super::ledger::{Times, Witnesses};
use super::sites::Sites;
use super::{Calendar, Ended};
use crate::analysis::bottleneck::{self, GpuSignals, Signals};
use crate::analysis::contrast;
use crate::engine::telemetry::sampler;
use crate::model::Measured;
use crate::model::breakdown::{Breakdown, Cause};
use crate::model::device::Device;
use crate::model::explanation::{self, BlockingSteps, Bottleneck, Explanation, ProcessFigures};
use crate::target::Kind;
use crate::text::{count, nanoseconds, percent};

/// A longer step holds up every other task on its event loop.
const BLOCKING_NS: u64 = 10_000_000;
const STEPS_KEPT: usize = 10;

pub fn runs_on_a_loop(kind: Option<Kind>) -> bool {
    matches!(kind, Some(Kind::Coroutine | Kind::AsyncGenerator))
}

#[derive(Default)]
pub struct Explained {
    pub distributions: Distributions,
    pub unexplained_calls: u64,
    pub compiler: Option<&'static str>,
    compiling_calls: u64,
    activity: Activity,
    cohorts: Cohorts,
    witnesses: Witnesses,
    grown: [u64; READINGS],
    blocking_steps: u64,
    /// The longest first: its start, its wall time and where that went.
    longest_steps: Vec<(u64, u64, Times)>,
}

/// What the explanations of all functions share.
pub struct Setting<'a> {
    pub sites: &'a Sites,
    pub slower_than: Option<Duration>,
    pub calendar: Calendar,
    pub devices: &'a [Device],
}

impl Explained {
    /// `room` is how many more lines all functions together may keep. `is_first` is of its process.
    pub fn add(
        &mut self,
        ended: &Ended,
        details: &Details,
        (kind, is_first): (Option<Kind>, bool),
        room: &mut usize,
    ) {
        let call = ended.event;
        self.distributions.add(ended.meter, call, details, runs_on_a_loop(kind));
        if call.has(flag::RECURSIVE) {
            return;
        }
        let ledger = &details.ledger;
        // Every compiled function compiles once, and that says nothing of its later calls.
        let is_warm_up = is_first && ledger.compiler.is_some();
        self.cohorts.add(call, &ledger.times, (ended.is_slow, is_warm_up), room);
        self.compiler = self.compiler.or(ledger.compiler);
        if is_warm_up {
            return;
        }
        self.compiling_calls += u64::from(ledger.compiler.is_some());
        ledger.activity.iter().for_each(|activity| self.activity.merge(activity));
        self.witnesses.merge(&ledger.witnesses);
        self.grown.iter_mut().zip(&ledger.grown).for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
    }

    /// Calls in a process without a driver are no loss, unless the function is known to use one.
    pub fn lack_gpu_figures(&self) -> u64 {
        let uses_a_gpu = self.activity.time_ns(&Act::ALL) + self.grown[reading::GPU_LAUNCHES] > 0;
        if uses_a_gpu { self.distributions.calls_without_driver() } else { 0 }
    }

    pub fn add_step(&mut self, step: &Step) {
        if step.wall_ns < BLOCKING_NS {
            return;
        }
        self.blocking_steps += 1;
        let rank = self.longest_steps.partition_point(|(_, wall_ns, _)| *wall_ns >= step.wall_ns);
        if rank < STEPS_KEPT {
            self.longest_steps.truncate(STEPS_KEPT - 1);
            self.longest_steps.insert(rank, (step.start_ns, step.wall_ns, step.times.clone()));
        }
    }

    /// `None` if no call was explained. `processes` are those that ran the function.
    pub fn conclude(
        &self,
        setting: &Setting,
        kind: Option<Kind>,
        processes: &[&ProcessFigures],
    ) -> Option<(Bottleneck, Explanation)> {
        let Setting { sites, slower_than, calendar, .. } = *setting;
        let whole = Some(self.cohorts.whole(sites)).filter(|whole| whole.calls > 0)?;
        let contrast = self.cohorts.slow_and_typical(sites, slower_than.is_some()).map(|[slow, typical]| {
            let which = match slower_than {
                Some(limit) => {
                    format!("the {} over {}", count(slow.calls, "call"), nanoseconds(limit.as_nanos() as u64))
                }
                None => format!(
                    "the slowest {} ({})",
                    percent(slow.calls as f64 / whole.calls as f64),
                    count(slow.calls, "call")
                ),
            };
            contrast::contrast(&slow, &typical, &which)
        });
        let step = |(start_ns, wall_ns, times): &(u64, u64, Times)| explanation::Step {
            started_at: calendar.date(*start_ns),
            wall_ns: *wall_ns,
            mostly: times.breakdown(sites, 1, *wall_ns).mostly(),
        };
        let explanation = Explanation {
            calls: whole.calls,
            unexplained_calls: self.unexplained_calls,
            wall_ns: whole.wall_ns,
            samples: whole.samples(),
            sample_period_ns: sampler::PERIOD_NS,
            parts: whole.parts(),
            hot_lines: whole.lines(Cause::is_sampled),
            waiting_lines: whole.lines(|cause| !cause.is_sampled() && cause != Cause::Suspended),
            await_lines: whole.lines(|cause| cause == Cause::Suspended),
            slow_vs_typical: contrast
                .map_or_else(|reason| Measured::or_because(None, reason), Measured::Value),
            blocking_steps: runs_on_a_loop(kind).then(|| BlockingSteps {
                threshold_ns: BLOCKING_NS,
                count: self.blocking_steps,
                longest: self.longest_steps.iter().map(step).collect(),
            }),
        };
        Some((self.verdict(whole, setting, kind, processes), explanation))
    }

    fn verdict(
        &self,
        whole: Breakdown,
        setting: &Setting,
        kind: Option<Kind>,
        processes: &[&ProcessFigures],
    ) -> Bottleneck {
        let later = self.cohorts.after_warm_up(setting.sites);
        let (warm_up_calls, warm_up_ns) = (whole.calls - later.calls, whole.wall_ns - later.wall_ns);
        let left_out = (warm_up_calls > 0 && later.calls > 0).then(|| {
            format!(
                "left out as warm-up: {}, which compiled and took {}",
                count(warm_up_calls, "first call"),
                nanoseconds(warm_up_ns)
            )
        });
        let (mut time, compiling_calls) =
            if later.calls > 0 { (later, self.compiling_calls) } else { (whole, warm_up_calls) };
        let yields = matches!(kind, Some(Kind::Generator | Kind::AsyncGenerator));
        if yields {
            // The time after a `yield` is the consumer's.
            time.entries.retain(|entry| entry.cause != Cause::Suspended || entry.site.is_some());
            time.wall_ns = time.time_ns(&Cause::ALL) as u64;
        }
        let grown = |readings: &[usize]| readings.iter().map(|&index| self.grown[index]).sum::<u64>();
        let signals = Signals {
            time,
            compilers: self.compiler.map(|framework| (framework, compiling_calls)),
            gpu: GpuSignals {
                launches: grown(&[reading::GPU_LAUNCHES]),
                waits: self.activity.count(&[Act::Wait]).max(self.activity.count(&[Act::ToHost])),
                others_wait_ns: grown(&[reading::GPU_WAIT])
                    .saturating_sub(self.activity.time_ns(&[Act::Wait])),
                copies: self.activity.count(&Act::COPIES),
                copied_bytes: self.activity.bytes(&Act::COPIES),
                allocations: self.activity.count(&[Act::Allocate, Act::Pin, Act::Free]),
                busy: busiest_gpu(setting.devices),
            },
            yields,
            sample_period_ns: sampler::PERIOD_NS,
            other_threads_cpu_ns: grown(&[reading::OTHERS_CPU]),
            handed_over_ns: self.witnesses.handed_over_ns,
            preempted_ns: self.witnesses.preempted_ns,
            busy_workers_ns: self.witnesses.busy_workers_ns,
            asked_to_sleep_ns: self.witnesses.asked_to_sleep_ns,
            // `read` and `write` on a socket are in both counts.
            bytes_moved: grown(&[reading::READ, reading::WRITTEN])
                .max(grown(&[reading::RECEIVED, reading::SENT])),
            faults: grown(&[reading::MINOR_FAULTS, reading::MAJOR_FAULTS]),
            major_faults: grown(&[reading::MAJOR_FAULTS]),
            collections: self.grown[reading::COLLECTIONS..].iter().sum(),
            cpus_busy: processes
                .iter()
                .filter_map(|one| one.affinity_busy_percent.value())
                .fold(0.0, |most, percent| (percent / 100.0).max(most)),
            throttled_periods: processes
                .iter()
                .filter_map(|one| Some(one.cpu_quota.as_ref()?.throttled_periods))
                .max()
                .unwrap_or(0),
        };
        let mut verdict = bottleneck::classify(&signals);
        verdict.evidence.extend(left_out);
        verdict
    }
}

/// Of the GPUs that the traced processes are known to have memory on, or of the only one.
fn busiest_gpu(devices: &[Device]) -> Option<f64> {
    let gpus: Vec<&Device> = devices.iter().filter(|device| device.kind == "gpu").collect();
    let mean = |gpu: &Device, key| Some(gpu.metrics.get(key)?.value()?.mean);
    let used = gpus
        .iter()
        .filter(|gpu| gpus.len() == 1 || mean(gpu, "process_memory_bytes").is_some_and(|bytes| bytes > 0.0));
    used.filter_map(|gpu| mean(gpu, "utilization_percent")).reduce(f64::max).map(|percent| percent / 100.0)
}
