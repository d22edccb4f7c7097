//! Samples whole processes, for `perfx top`. It arms no probe and follows no context switch.
//!
//! This file has the loop, which finds the Python processes and paces the rounds. The samples come from
//! `ebpf` where the kernel allows that, and from `polling` elsewhere.

mod ebpf;
mod polling;
mod source;
mod thread_table;

use std::time::{Duration, Instant};

use perfx_results::error::{Error, ErrorKind, Result};
use perfx_results::model::Ending;

use self::ebpf::EbpfSource;
use self::polling::PollingSource;
pub use self::polling::activity;
pub use self::source::SampledProcess;
use self::source::{SampleSource, SampledProcesses};
pub use self::thread_table::ThreadTable;
use super::pipeline::aggregate::Profiler;
use super::registry::Registry;
use super::scope::Scope;
use super::session::{FirstProcess, Target};
use super::signals::{SignalAction, Signals};
use crate::cpython::{Runtime, Version};
use crate::process::Process;
use crate::trace::{jitter, privileges};

const SCAN_INTERVAL: Duration = Duration::from_millis(500);
/// For this long after a fork or an exec, every round of samples also scans for new processes, since the new
/// interpreter may not have started by the first scan.
const STARTUP_TIME: Duration = Duration::from_millis(200);
const NAMING_INTERVAL: Duration = Duration::from_millis(50);
/// Sweeping the threads takes at most one part in this many of perfx's time, and so do scanning and naming.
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
    pub scope: Scope,
    pub profiler: Profiler,
    /// How many times the threads have been swept.
    pub rounds: u64,
    /// How many Python processes there have been.
    pub pythons: u64,
    /// The Python version of the first process that was found.
    pub version: Option<Version>,
    pub first_process: Option<FirstProcess>,
    /// Why perfx could not search some process for its interpreter.
    pub search_error: Option<Error>,
    /// Whether the samples of running threads come from eBPF.
    pub has_ebpf: bool,
    is_launched: bool,
    source: Box<dyn SampleSource>,
    registry: Registry,
    period: Duration,
    processes: SampledProcesses,
}

impl StackSampler {
    /// Finds the target's Python processes. A command is launched here, once the source of samples is ready.
    pub fn new(target: Target, follows_children: bool, period: Duration) -> Result<Self> {
        privileges::check_open_files()?;
        let ebpf = EbpfSource::new(follows_children, period);
        let has_ebpf = ebpf.is_ok();
        let source: Box<dyn SampleSource> = match ebpf {
            Ok(source) => Box::new(source),
            Err(error) => {
                tracing::debug!("sampling without eBPF: {error}");
                Box::new(PollingSource::new()?)
            }
        };
        let is_launched = matches!(target, Target::Command(_));
        let scope = match target {
            Target::Process(root) => Scope::Tree { root, follows_children },
            Target::Group(group) => Scope::Group(group),
            Target::Command(command) => {
                let pid = command.start(None)?;
                Scope::Tree { root: Process::open(pid).unwrap_or(Process::gone(pid)), follows_children }
            }
        };
        let registry = Registry::default();
        let mut sampler = Self {
            scope,
            profiler: Profiler::new(registry.clone(), period),
            rounds: 0,
            pythons: 0,
            version: None,
            first_process: None,
            search_error: None,
            has_ebpf,
            is_launched,
            source,
            registry,
            period,
            processes: SampledProcesses::new(),
        };
        sampler.scan()?;
        if let Scope::Tree { root, .. } = &sampler.scope
            && sampler.processes.is_empty()
            && !is_launched
        {
            // `find` is called for its error, which says why perfx cannot sample the root process.
            Runtime::find(root)?;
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
        // Signals are forwarded to a launched command, and the sampling ends when the command does.
        let mut signals = if self.is_launched { None } else { Some(Signals::listen()?) };
        self.source.start(&self.processes)?;
        let started = Instant::now();
        observer.on_start(self);
        let last_event = self.is_launched.then_some(started);
        let mut scans = ScanSchedule { last: started, earliest: started, last_event };
        let mut next_naming = started;
        let mut pause = self.period;
        let ending = loop {
            let left = duration.map_or(Duration::MAX, |duration| duration.saturating_sub(started.elapsed()));
            tokio::select! {
                Some(action) = async { Some(signals.as_mut()?.next().await) } => {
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
            if self.scope.has_exited() {
                break Ending::TargetExit;
            }
            if !observer.on_round(self) {
                break Ending::Signal;
            }
            if duration.is_some_and(|duration| started.elapsed() >= duration) {
                break Ending::Duration;
            }
            let changes = self.source.changes(&self.scope, &mut self.profiler)?;
            self.remove_processes(|sampled| changes.executed.contains(&sampled.key));
            // A launched command cannot be read once it has ended, so its functions are named as they appear.
            if self.is_launched && woken >= next_naming {
                let naming_started = Instant::now();
                self.profiler.name_new_functions(self.processes.values().map(|one| (one.key, &one.runtime)));
                next_naming =
                    naming_started + NAMING_INTERVAL.max(naming_started.elapsed() * DUTY_CYCLE_DIVISOR);
            }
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
        for (process, key) in self.source.list(&self.scope)? {
            if self.processes.contains_key(&process.pid) {
                continue;
            }
            let runtime = Runtime::search(&process).unwrap_or_else(|error| {
                // An interpreter that is starting or ending looks broken too, so a lasting reason is kept.
                let has_lasting_reason = self
                    .search_error
                    .as_ref()
                    .is_some_and(|known| known.kind == ErrorKind::UnsupportedInterpreter);
                if !has_lasting_reason && !process.has_exited() {
                    self.search_error = Some(error);
                }
                None
            });
            let Some(sampled) = runtime.and_then(|runtime| SampledProcess::new(process, key, runtime)) else {
                continue;
            };
            let SampledProcess { process, runtime, .. } = &sampled;
            tracing::debug!("sampling process {}, which runs Python {}", process.pid, runtime.version);
            self.registry.add_pid(key, process.pid);
            self.pythons += 1;
            self.version.get_or_insert(runtime.version);
            self.first_process
                .get_or_insert_with(|| FirstProcess { pid: process.pid, executable: process.executable() });
            self.source.add(&sampled)?;
            self.processes.insert(sampled.process.pid, sampled);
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
