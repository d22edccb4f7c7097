//! Samples every thread of one process, whether it runs or sleeps.

use std::time::Instant;

use super::activity::{Activity, ActivityTracker, LastRun, Schedstat, Status};
use super::cpu_batch::CpuBatch;
use crate::cpython::READS_PER_LOOKUP;
use crate::cpython::stack_reader::{Stack, StackReader};
use crate::process::{Pid, Process};
use crate::trace::pipeline::aggregate::Profiler;
use crate::trace::sampler::source::SampledProcess;
use crate::trace::sampler::thread_table::ThreadTable;

#[derive(Default)]
struct PolledThread {
    /// The thread's figures at the last sweep.
    schedstat: Option<Schedstat>,
    tracker: ActivityTracker,
    reader: StackReader,
    /// The stack at the last sweep. It is empty if the thread ran no Python, or if every reading was torn.
    stack: Stack,
    /// Whether `stack` holds for as long as `schedstat` stays the same.
    is_stack_at_rest: bool,
    batch: CpuBatch,
}

impl PolledThread {
    /// Reads the thread's stack, and returns whether that stack is using a CPU. Returns `None` if the thread
    /// has ended. `woken` is when perfx got its own CPU for this sweep.
    fn read_stack(
        &mut self,
        sampled: &SampledProcess,
        thread: Pid,
        state: u64,
        woken: Option<LastRun>,
    ) -> Option<bool> {
        let pid = sampled.process.pid;
        let before = Status::read(pid, thread)?;
        let activity = self.tracker.update(before, Schedstat::read(pid, thread)?.time_slices);
        let is_running = match activity {
            Activity::Asleep | Activity::Woken => false,
            Activity::Running => true,
            // The thread that perfx itself has preempted would be running. Where the kernel does not show
            // which thread that is, each preempted thread counts.
            Activity::Preempted => woken
                .and_then(|woken| Some(LastRun::read(pid, thread)?.was_displaced_by(woken)))
                .unwrap_or(true),
        };
        let stack = self.reader.read(&sampled.runtime, &sampled.addresses, state);
        self.is_stack_at_rest = !is_running && stack.is_some();
        self.stack = stack.unwrap_or_default();
        if !is_running {
            return Some(false);
        }
        // If the thread has slept in the meantime, the stack may show that sleep and not its work.
        let after = Status::read(pid, thread)?;
        Some(after.is_runnable && after.sleeps == before.sleeps)
    }
}

pub struct PolledThreads {
    threads: ThreadTable<PolledThread>,
    /// The batch for the CPU time that no living thread accounts for, which is that of threads before their
    /// first sweep and after their last. Most of the time of a short-lived thread is of this kind.
    short_lived: CpuBatch,
    /// The CPU time of the whole process at the last sweep.
    process_cpu_ns: Option<u64>,
    last_sweep: Instant,
}

impl PolledThreads {
    /// Starts measuring from now.
    pub fn new(process: &Process) -> Self {
        let mut threads = ThreadTable::<PolledThread>::default();
        threads.refresh(process);
        let process_cpu_ns = process.pid.cpu_ns();
        for (id, thread) in threads.iter_mut() {
            thread.schedstat = Schedstat::read(process.pid, id);
        }
        Self { threads, short_lived: CpuBatch::default(), process_cpu_ns, last_sweep: Instant::now() }
    }

    /// Charges each thread's stack the wall time since the last sweep. The stacks that are using a CPU also
    /// join a batch, from which they get their CPU time later.
    pub fn sweep(&mut self, sampled: &SampledProcess, woken: Option<LastRun>, profiler: &mut Profiler) {
        let pid = sampled.process.pid;
        for ended in self.threads.refresh(&sampled.process) {
            self.short_lived.merge(ended.batch);
        }
        let wall_ns = std::mem::replace(&mut self.last_sweep, Instant::now()).elapsed().as_nanos() as u64;
        let Some(process_cpu_ns) = pid.cpu_ns() else { return };
        let before_ns = self.process_cpu_ns.replace(process_cpu_ns).unwrap_or(process_cpu_ns);
        self.short_lived.add_cpu(process_cpu_ns.saturating_sub(before_ns).cast_signed());

        let heap = sampled.runtime.heap(READS_PER_LOOKUP);
        self.threads.visit(sampled, &heap, |id, thread, find_state| {
            let Some(now) = Schedstat::read(pid, id) else { return };
            let before = thread.schedstat.replace(now);
            if let Some(before) = before {
                let used_ns = now.cpu_ns.saturating_sub(before.cpu_ns).cast_signed();
                thread.batch.add_cpu(used_ns);
                self.short_lived.add_cpu(-used_ns);
            }
            let is_running = if thread.is_stack_at_rest && before == Some(now) {
                false
            } else {
                let Some(is_running) = thread.read_stack(sampled, id, find_state(), woken) else { return };
                is_running
            };
            if !is_running && thread.stack.frames.is_empty() {
                return;
            }
            let stack = profiler.resolve(sampled.interpreter(), &thread.stack.frames, thread.stack.is_cut);
            profiler.add_wall(&stack, wall_ns);
            if is_running {
                let batch = if before.is_some() { &mut thread.batch } else { &mut self.short_lived };
                batch.add_sample(stack, wall_ns);
            }
        });
    }

    /// Charges the CPU time of the batches that are full or old.
    pub fn charge_due(&mut self, profiler: &mut Profiler) {
        self.batches().filter(|batch| batch.is_due()).for_each(|batch| batch.charge(profiler));
    }

    pub fn charge_all(&mut self, profiler: &mut Profiler) {
        self.batches().for_each(|batch| batch.charge(profiler));
    }

    pub fn pending_cpu_ns(&self) -> u64 {
        self.short_lived.cpu_ns() + self.threads.iter().map(|thread| thread.batch.cpu_ns()).sum::<u64>()
    }

    fn batches(&mut self) -> impl Iterator<Item = &mut CpuBatch> {
        self.threads.iter_mut().map(|(_, thread)| &mut thread.batch).chain([&mut self.short_lived])
    }
}
