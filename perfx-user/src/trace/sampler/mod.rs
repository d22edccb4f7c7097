//! Samples whole processes, for `perfx top`. It arms no probe and follows no context switch: a
//! timer finds the threads that are running, and perfx itself looks at those that are asleep.

mod idle_threads;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use perfx_common::process::{Loss, MAX_PROCESSES};
use perfx_results::error::{Error, Result};
use perfx_results::model::Ending;

use self::idle_threads::SampledProcess;
use super::backend::bpf::loader::BpfObject;
use super::backend::bpf::telemetry::NO_TYPES;
use super::backend::bpf::telemetry::sampler::CpuSampler;
use super::backend::{CallTable, EventKind, ProcessEvent, ProcessTable, RecordStream};
use super::ids::ProcessKey;
use super::pipeline::aggregate::Profiler;
use super::pipeline::symbolize::Interpreter;
use super::registry::Registry;
use super::signals::{SignalAction, Signals};
use crate::cpython::{Runtime, Version};
use crate::process::{Pid, Process};
use crate::trace::jitter;

const SCAN_INTERVAL: Duration = Duration::from_millis(500);
/// For this long after a fork or an exec, every round of samples also scans for new processes, since the new
/// interpreter may not have started by the first scan.
const STARTUP_TIME: Duration = Duration::from_millis(200);
const MAX_EVENTS_PER_ROUND: usize = 4_096;
/// Reading the sleeping threads takes at most one part in this many of perfx's time, and so does scanning.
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
    /// How many times the sleeping threads have been read.
    pub rounds: u64,
    /// How many Python processes there have been.
    pub pythons: u64,
    /// The Python version of the first process that was found.
    pub version: Option<Version>,
    kernel: BpfObject,
    samples: RingBuf<MapData>,
    events: RingBuf<MapData>,
    registry: Registry,
    period: Duration,
    max_processes: usize,
    processes: BTreeMap<Pid, SampledProcess>,
}

impl StackSampler {
    pub fn new(root: Process, follows_children: bool, period: Duration) -> Result<Self> {
        let kernel = BpfObject::load_for_sampling()?;
        if kernel.layout.pthread == 0 {
            return Err(Error::refusal(NO_TYPES, "use a distribution's standard kernel"));
        }
        kernel.untrack(ProcessKey(kernel.own));
        kernel.follow("sched_process_exit", "sched_process_exit")?;
        kernel.follow("sched_process_exec", "sched_process_exec")?;
        if follows_children {
            kernel.follow("task_newtask", "task_newtask")?;
        }
        let registry = Registry::default();
        let mut sampler = Self {
            root,
            profiler: Profiler::new(registry.clone(), period),
            rounds: 0,
            pythons: 0,
            version: None,
            events: kernel.take_ring("NOTICES")?,
            samples: kernel.take_ring("RECORDS")?,
            kernel,
            registry,
            period,
            max_processes: if follows_children { MAX_PROCESSES as usize } else { 1 },
            processes: BTreeMap::new(),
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

    pub fn lost_samples(&self) -> Result<u64> {
        Ok(self.kernel.losses()?[Loss::RingBufferFull as usize])
    }

    /// Samples for at most `duration`. Returns why that ended, and after how long.
    pub async fn run(
        &mut self,
        duration: Option<Duration>,
        observer: &mut impl SamplingObserver,
    ) -> Result<(Ending, Duration)> {
        let mut signals = Signals::listen()?;
        let mut timers = CpuSampler::new(&self.kernel, "sample_everything", self.period.as_nanos() as u64)?;
        timers.add_user()?;
        let started = Instant::now();
        self.skip_time();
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
                    timers.remove_user()?;
                    observer.suspend();
                    self.skip_time();
                    timers.add_user()?;
                }
                () = tokio::time::sleep(jitter::pause(pause).min(left)) => {}
            }
            let woken = Instant::now();
            self.sample_idle_threads();
            pause =
                self.period.saturating_sub(woken.elapsed()).max(woken.elapsed() * (DUTY_CYCLE_DIVISOR - 1));
            self.read_cpu_samples();
            if self.root.has_exited() {
                break Ending::TargetExit;
            }
            if !observer.on_round(self) {
                break Ending::Signal;
            }
            if duration.is_some_and(|duration| started.elapsed() >= duration) {
                break Ending::Duration;
            }
            if self.handle_events() {
                scans.last_event = Some(woken);
            }
            if scans.is_due(woken) {
                scans.last = Instant::now();
                self.remove_processes(|sampled| sampled.process.has_exited());
                self.scan()?;
                scans.earliest = scans.last + scans.last.elapsed() * DUTY_CYCLE_DIVISOR;
            }
        };
        drop(timers);
        let elapsed = started.elapsed();
        self.read_cpu_samples();
        self.remove_processes(|_| true);
        Ok((ending, elapsed))
    }

    /// Keeps the time since the last round from being charged to the threads that are asleep.
    fn skip_time(&mut self) {
        self.processes.values_mut().for_each(|sampled| sampled.last_sweep = Instant::now());
    }

    fn sample_idle_threads(&mut self) {
        for sampled in self.processes.values_mut() {
            let interpreter = Interpreter { process: sampled.key, version: sampled.addresses.version };
            sampled.sweep(|stack, time| {
                self.profiler.add_idle_stack(interpreter, &stack.frames, stack.is_cut, time);
            });
        }
        self.rounds += 1;
    }

    fn read_cpu_samples(&mut self) {
        self.samples.read(usize::MAX, &mut |record| self.profiler.handle_record(record));
    }

    /// Removes the processes that have executed another program. Returns whether there was any event.
    fn handle_events(&mut self) -> bool {
        let mut events = Vec::new();
        self.events.read(MAX_EVENTS_PER_ROUND, &mut |record| events.extend(ProcessEvent::decode(record)));
        self.remove_processes(|sampled| {
            events
                .iter()
                .any(|event| matches!(event.kind, EventKind::Executed) && event.process == sampled.key)
        });
        !events.is_empty()
    }

    /// Adds the Python processes that are new, and removes the backend's entries for processes that are gone.
    fn scan(&mut self) -> Result<()> {
        let mut gone: HashSet<ProcessKey> = self.kernel.keys().into_iter().collect();
        for process in self.root.try_clone()?.with_descendants(self.max_processes) {
            let Ok(key) = self.kernel.track(&process) else { continue };
            gone.remove(&key);
            if !self.processes.contains_key(&process.pid)
                && let Ok(Some(runtime)) = Runtime::search(&process)
                && let Some(addresses) = runtime.addresses()
            {
                tracing::debug!("sampling process {}, which runs Python {}", process.pid, runtime.version);
                self.kernel.interpreter_addresses.set(key.0, addresses)?;
                self.registry.add_pid(key, process.pid);
                self.pythons += 1;
                self.version.get_or_insert(runtime.version);
                self.processes.insert(process.pid, SampledProcess::new(process, key, runtime, &addresses));
            }
        }
        for key in gone {
            self.kernel.untrack(key);
        }
        Ok(())
    }

    /// Stops sampling the processes for which `is_chosen` holds. The profiler looks up the selectors of their
    /// functions now, because it cannot read those processes later.
    fn remove_processes(&mut self, is_chosen: impl Fn(&SampledProcess) -> bool) {
        for (_, sampled) in self.processes.extract_if(.., |_, sampled| is_chosen(sampled)) {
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
