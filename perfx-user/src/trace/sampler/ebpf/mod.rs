//! The source of samples that needs eBPF. A kernel timer finds the threads that are running, and perfx itself
//! looks at those that are asleep. Kernel programs report forks and execs.

mod idle_threads;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use perfx_common::process::Loss;
use perfx_results::error::{Error, Result};

use self::idle_threads::IdleThreads;
use super::source::{ProcessChanges, SampleSource, SampledProcess, SampledProcesses};
use crate::process::{Pid, Process};
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::backend::bpf::record_ring::RecordRing;
use crate::trace::backend::bpf::telemetry::NO_TYPES;
use crate::trace::backend::bpf::telemetry::sampler::CpuSampler;
use crate::trace::backend::{CallTable, EventKind, ProcessEvent, ProcessTable, RecordStream};
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::aggregate::Profiler;
use crate::trace::scope::Scope;

const MAX_EVENTS_PER_ROUND: usize = 4_096;

pub struct EbpfSource {
    timers: CpuSampler,
    kernel: BpfObject,
    samples: RecordRing,
    events: RecordRing,
    idle_threads: HashMap<Pid, IdleThreads>,
}

impl EbpfSource {
    /// Fails if the kernel refuses eBPF programs or perf events.
    pub fn new(follows_children: bool, period: Duration) -> Result<Self> {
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
        Ok(Self {
            timers: CpuSampler::new(&kernel, "sample_everything", period.as_nanos() as u64)?,
            events: RecordRing::new(kernel.take_ring("NOTICES")?),
            samples: RecordRing::new(kernel.take_ring("RECORDS")?),
            kernel,
            idle_threads: HashMap::new(),
        })
    }
}

impl SampleSource for EbpfSource {
    /// Also removes the backend's entries for processes that are gone.
    fn list(&mut self, scope: &Scope) -> Result<Vec<(Process, ProcessKey)>> {
        let mut gone: HashSet<ProcessKey> = self.kernel.keys().into_iter().collect();
        let mut listed = Vec::new();
        for process in scope.list()? {
            let Ok(key) = self.kernel.track(&process) else { continue };
            gone.remove(&key);
            listed.push((process, key));
        }
        for key in gone {
            self.kernel.untrack(key);
        }
        Ok(listed)
    }

    fn add(&mut self, sampled: &SampledProcess) -> Result<()> {
        self.idle_threads.insert(sampled.process.pid, IdleThreads::new());
        self.kernel.interpreter_addresses.set(sampled.key.0, sampled.addresses)
    }

    fn remove(&mut self, sampled: &SampledProcess, _: &mut Profiler) {
        self.idle_threads.remove(&sampled.process.pid);
    }

    fn start(&mut self, _: &SampledProcesses) -> Result<()> {
        self.idle_threads.values_mut().for_each(|threads| threads.last_sweep = Instant::now());
        self.timers.add_user()
    }

    fn stop(&mut self, profiler: &mut Profiler) -> Result<()> {
        self.timers.remove_user()?;
        self.collect(profiler);
        Ok(())
    }

    fn sweep(&mut self, processes: &SampledProcesses, profiler: &mut Profiler) {
        for (pid, sampled) in processes {
            let Some(threads) = self.idle_threads.get_mut(pid) else { continue };
            threads.sweep(sampled, |stack, time| {
                let stack = profiler.resolve(sampled.interpreter(), &stack.frames, stack.is_cut);
                profiler.add_wall(&stack, time.as_nanos() as u64);
            });
        }
    }

    fn collect(&mut self, profiler: &mut Profiler) {
        self.samples.read(usize::MAX, &mut |record| profiler.handle_record(record));
    }

    fn changes(&mut self, _: &Scope, _: &mut Profiler) -> Result<ProcessChanges> {
        let mut events = Vec::new();
        self.events.read(MAX_EVENTS_PER_ROUND, &mut |record| events.extend(ProcessEvent::decode(record)));
        let execs = events.iter().filter(|event| matches!(event.kind, EventKind::Executed));
        Ok(ProcessChanges {
            executed: execs.map(|event| event.process).collect(),
            has_any: !events.is_empty(),
        })
    }

    fn pending_cpu_ns(&self) -> u64 {
        0
    }

    fn late_sweeps(&self) -> u64 {
        0
    }

    fn lost_samples(&self) -> Result<u64> {
        Ok(self.kernel.losses()?[Loss::RingBufferFull as usize])
    }
}
