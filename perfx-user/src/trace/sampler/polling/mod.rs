//! The source of samples that needs only the right to read the target's memory. perfx reads the stack of
//! every thread itself, and takes the CPU times from `/proc`. It never stops the target or writes to it.

pub mod activity;
mod cpu_batch;
mod delays;
mod process_tree;
mod threads;

use std::collections::HashMap;

use perfx_results::error::{Error, Result};
use rustix::process::{Resource, Rlimit};

use self::activity::{LastRun, Schedstat};
use self::delays::Delays;
use self::process_tree::{ProcessTree, Program};
use self::threads::PolledThreads;
use super::source::{ProcessChanges, SampleSource, SampledProcess, SampledProcesses};
use crate::process::{Pid, Process};
use crate::sys::scheduling;
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::aggregate::Profiler;
use crate::trace::scope::Scope;

struct PolledProcess {
    /// The program that the process ran when its interpreter was found.
    program: Option<Program>,
    has_executed: bool,
    threads: PolledThreads,
}

pub struct PollingSource {
    tree: ProcessTree,
    delays: Delays,
    /// The program of each process as of the last scan. It is read before the interpreter is searched for, so
    /// an exec during that search is noticed too.
    listed_programs: HashMap<Pid, Program>,
    processes: HashMap<Pid, PolledProcess>,
}

impl PollingSource {
    pub fn new() -> Result<Self> {
        if Schedstat::read(Pid::own(), Pid::own()).is_none_or(|own| own.time_slices == 0) {
            return Err(Error::refusal(
                "perfx cannot use eBPF here, and this kernel does not report the CPU time of each thread",
                "run perfx with sudo, or on a kernel that is built with SCHED_INFO",
            ));
        }
        // Each process takes a descriptor, so the limit is raised as far as it goes.
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        Ok(Self {
            tree: ProcessTree::new(),
            delays: Delays::default(),
            listed_programs: HashMap::new(),
            processes: HashMap::new(),
        })
    }
}

impl SampleSource for PollingSource {
    fn list(&mut self, scope: &Scope) -> Result<Vec<(Process, ProcessKey)>> {
        self.listed_programs.clear();
        let mut listed = Vec::new();
        for process in scope.list()? {
            let Some(program) = Program::of(process.pid) else { continue };
            self.listed_programs.insert(process.pid, program);
            let key = ProcessKey::in_own_namespace(process.pid);
            listed.push((process, key));
        }
        Ok(listed)
    }

    fn add(&mut self, sampled: &SampledProcess) -> Result<()> {
        let pid = sampled.process.pid;
        let program = self.listed_programs.remove(&pid);
        let threads = PolledThreads::new(&sampled.process);
        self.processes.insert(pid, PolledProcess { program, has_executed: false, threads });
        Ok(())
    }

    fn remove(&mut self, sampled: &SampledProcess, profiler: &mut Profiler) {
        if let Some(mut polled) = self.processes.remove(&sampled.process.pid) {
            polled.threads.charge_all(profiler);
        }
    }

    fn start(&mut self, processes: &SampledProcesses) -> Result<()> {
        scheduling::shorten_time_slice();
        self.tree.skip_time();
        for (pid, sampled) in processes {
            if let Some(polled) = self.processes.get_mut(pid) {
                polled.threads = PolledThreads::new(&sampled.process);
            }
        }
        Ok(())
    }

    fn stop(&mut self, profiler: &mut Profiler) -> Result<()> {
        self.processes.values_mut().for_each(|polled| polled.threads.charge_all(profiler));
        Ok(())
    }

    fn sweep(&mut self, processes: &SampledProcesses, profiler: &mut Profiler) {
        let woken = LastRun::read(Pid::own(), Pid::own_thread());
        self.delays.on_sweep();
        for (pid, sampled) in processes {
            let Some(polled) = self.processes.get_mut(pid) else { continue };
            // The pid of a process that has exited may already belong to another.
            if sampled.process.has_exited() {
                continue;
            }
            polled.has_executed = Program::of(*pid) != polled.program;
            if !polled.has_executed {
                polled.threads.sweep(sampled, woken, profiler);
            }
        }
    }

    fn collect(&mut self, profiler: &mut Profiler) {
        self.processes.values_mut().for_each(|polled| polled.threads.charge_due(profiler));
    }

    fn changes(&mut self, scope: &Scope, profiler: &mut Profiler) -> Result<ProcessChanges> {
        let executed = self.processes.iter().filter(|(_, polled)| polled.has_executed);
        let executed: Vec<_> = executed.map(|(&pid, _)| ProcessKey::in_own_namespace(pid)).collect();
        let update = self.tree.update(scope, |pid| self.processes.contains_key(&pid))?;
        profiler.add_unsampled_cpu(update.unsampled_cpu_ns);
        self.delays.on_pause();
        Ok(ProcessChanges { has_any: update.has_changed || !executed.is_empty(), executed })
    }

    fn pending_cpu_ns(&self) -> u64 {
        self.processes.values().map(|polled| polled.threads.pending_cpu_ns()).sum()
    }

    fn late_sweeps(&self) -> u64 {
        self.delays.late_sweeps
    }

    fn lost_samples(&self) -> Result<u64> {
        Ok(0)
    }
}
