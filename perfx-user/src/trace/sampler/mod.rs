//! Samples whole processes, for `perfx top`. It arms no probe and follows no context switch.
//!
//! This file has the loop, which finds the Python processes and paces the rounds. The samples come from
//! `ebpf` where the kernel allows that, and from `polling` elsewhere.

mod ebpf;
mod polling;
mod source;
mod thread_table;

use std::time::{Duration, Instant};

use perfx_common::process::MAX_PROCESSES;
use perfx_results::error::Result;
use perfx_results::model::Ending;

use self::ebpf::EbpfSource;
use self::polling::PollingSource;
pub use self::source::SampledProcess;
use self::source::{SampleSource, SampledProcesses};
pub use self::thread_table::ThreadTable;
use super::pipeline::aggregate::Profiler;
use super::registry::Registry;
use super::signals::{SignalAction, Signals};
use crate::cpython::{Runtime, Version};
use crate::process::Process;
use crate::trace::{jitter, privileges};

const SCAN_INTERVAL: Duration = Duration::from_millis(500);
/// For this long after a fork or an exec, every round of samples also scans for new processes, since the new
/// interpreter may not have started by the first scan.
const STARTUP_TIME: Duration = Duration::from_millis(200);
/// Sweeping the threads takes at most one part in this many of perfx's time, and so does scanning.
const DUTY_CYCLE_DIVISOR: u32 = 10;

/// Follows the sampling as it runs. It must not block.
pub trait SamplingObserver {
    fn on_start(&mut self, sampler: &StackSampler);
    /// Runs after each round of samples. Returning false ends the sampling.
    fn on_round(&mut self, sampler: &StackSampler) -> bool;
    /// Stops perfx, as Ctrl-Z asks, and returns once it has been continued.
    fn suspend(&mut self);
}

pub struct StackSampler {
    pub root: Process,
    pub profiler: Profiler,
    /// How many times the threads have been swept.
    pub rounds: u64,
    /// How many Python processes there have been.
    pub pythons: u64,
    /// The Python version of the first process that was found.
    pub version: Option<Version>,
    /// Whether the samples of running threads come from eBPF.
    pub has_ebpf: bool,
    source: Box<dyn SampleSource>,
    registry: Registry,
    period: Duration,
    processes: SampledProcesses,
}

impl StackSampler {
    pub fn new(root: Process, follows_children: bool, period: Duration) -> Result<Self> {
        privileges::check_open_files()?;
        let max_processes = if follows_children { MAX_PROCESSES as usize } else { 1 };
        let ebpf = EbpfSource::new(root.try_clone()?, max_processes, period);
        let has_ebpf = ebpf.is_ok();
        let source: Box<dyn SampleSource> = match ebpf {
            Ok(source) => Box::new(source),
            Err(error) => {
                tracing::debug!("sampling without eBPF: {error}");
                Box::new(PollingSource::new(root.try_clone()?, max_processes)?)
            }
        };
        let registry = Registry::default();
        let mut sampler = Self {
            root,
            profiler: Profiler::new(registry.clone(), period),
            rounds: 0,
            pythons: 0,
            version: None,
            has_ebpf,
            source,
            registry,
            period,
            processes: SampledProcesses::new(),
        };
        sampler.scan()?;
        if sampler.processes.is_empty() {
            // `find` is called for its error, which says why perfx cannot sample the root process.
            Runtime::find(&sampler.root)?;
        }
        Ok(sampler)
    }

    pub fn runtimes(&self) -> impl Iterator<Item = &Runtime> {
        self.processes.values().map(|sampled| &sampled.runtime)
    }

    /// Returns how many rounds began so late that their CPU samples may be biased.
    pub fn late_rounds(&self) -> u64 {
        self.source.late_sweeps()
    }

    pub fn lost_samples(&self) -> Result<u64> {
        self.source.lost_samples()
    }

    /// Returns all the CPU time so far, including any that has not been charged to a function yet.
    pub fn measured_cpu_ns(&self) -> u64 {
        self.profiler.cpu.time_ns + self.source.pending_cpu_ns()
    }

    /// Samples for at most `duration`. Returns why that ended, and after how long.
    pub async fn run(
        &mut self,
        duration: Option<Duration>,
        observer: &mut impl SamplingObserver,
    ) -> Result<(Ending, Duration)> {
        let mut signals = Signals::listen()?;
        self.source.start(&self.processes)?;
        let started = Instant::now();
        observer.on_start(self);
        let mut scans = ScanSchedule { last: started, earliest: started, last_event: None };
        let mut pause = self.period;
        let ending = loop {
            let left = duration.map_or(Duration::MAX, |duration| duration.saturating_sub(started.elapsed()));
            tokio::select! {
                action = signals.next() => {
                    if action == SignalAction::End {
                        break Ending::Signal;
                    }
                    self.source.stop(&mut self.profiler)?;
                    observer.suspend();
                    self.source.start(&self.processes)?;
                }
                () = tokio::time::sleep(jitter::pause(pause).min(left)) => {}
            }
            let woken = Instant::now();
            self.source.sweep(&self.processes, &mut self.profiler);
            self.rounds += 1;
            pause =
                self.period.saturating_sub(woken.elapsed()).max(woken.elapsed() * (DUTY_CYCLE_DIVISOR - 1));
            self.source.collect(&mut self.profiler);
            if self.root.has_exited() {
                break Ending::TargetExit;
            }
            if !observer.on_round(self) {
                break Ending::Signal;
            }
            if duration.is_some_and(|duration| started.elapsed() >= duration) {
                break Ending::Duration;
            }
            let changes = self.source.changes(&mut self.profiler)?;
            self.remove_processes(|sampled| changes.executed.contains(&sampled.key));
            if changes.has_any {
                scans.last_event = Some(woken);
            }
            if scans.is_due(woken) {
                scans.last = Instant::now();
                self.remove_processes(|sampled| sampled.process.has_exited());
                self.scan()?;
                scans.earliest = scans.last + scans.last.elapsed() * DUTY_CYCLE_DIVISOR;
            }
        };
        let elapsed = started.elapsed();
        self.source.stop(&mut self.profiler)?;
        self.remove_processes(|_| true);
        Ok((ending, elapsed))
    }

    /// Adds the Python processes that are new.
    fn scan(&mut self) -> Result<()> {
        for (process, key) in self.source.list()? {
            if !self.processes.contains_key(&process.pid)
                && let Ok(Some(runtime)) = Runtime::search(&process)
                && let Some(sampled) = SampledProcess::new(process, key, runtime)
            {
                let SampledProcess { process, runtime, .. } = &sampled;
                tracing::debug!("sampling process {}, which runs Python {}", process.pid, runtime.version);
                self.registry.add_pid(key, process.pid);
                self.pythons += 1;
                self.version.get_or_insert(runtime.version);
                self.source.add(&sampled)?;
                self.processes.insert(sampled.process.pid, sampled);
            }
        }
        Ok(())
    }

    /// Stops sampling the processes for which `is_chosen` holds. The profiler looks up the selectors of their
    /// functions now, because it cannot read those processes later.
    fn remove_processes(&mut self, is_chosen: impl Fn(&SampledProcess) -> bool) {
        for (_, sampled) in self.processes.extract_if(.., |_, sampled| is_chosen(sampled)) {
            self.source.remove(&sampled, &mut self.profiler);
            self.profiler.resolve_selectors(&sampled.runtime);
        }
    }
}

/// Decides when to scan for new processes.
struct ScanSchedule {
    last: Instant,
    /// No scan starts before this, which keeps scanning within its share of perfx's time.
    earliest: Instant,
    last_event: Option<Instant>,
}

impl ScanSchedule {
    fn is_due(&self, now: Instant) -> bool {
        let may_be_starting = self.last_event.is_some_and(|event| now - event < STARTUP_TIME);
        (may_be_starting || now - self.last >= SCAN_INTERVAL) && now >= self.earliest
    }
}
