//! Reads the Python stacks of one process's sleeping threads, which no CPU sample can find.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use perfx_common::python::current_frame;
use perfx_common::telemetry::InterpreterAddresses;
use perfx_common::telemetry::stack::{MAX_FRAMES, StackFrame};

use crate::cpython::{Heap, READS_PER_LOOKUP, Runtime, stacks};
use crate::process::{Pid, Process};
use crate::trace::ids::ProcessKey;

/// The stack of a thread that is asleep.
#[derive(Default)]
pub struct IdleStack {
    pub frames: Vec<StackFrame>,
    /// Whether the stack was too deep, and lacks its outermost frames.
    pub is_cut: bool,
}

#[derive(Default)]
struct SampledThread {
    /// The id by which the process knows the thread.
    id: Option<u32>,
    /// The address of the thread's `PyThreadState`, or zero.
    state: u64,
    /// The contents of the thread's `schedstat` file when `stack` was read. While they stay the same, the
    /// thread has not run, so the stack need not be read again.
    counts: Option<Vec<u8>>,
    stack: IdleStack,
}

pub struct SampledProcess {
    pub process: Process,
    pub key: ProcessKey,
    pub runtime: Runtime,
    pub addresses: InterpreterAddresses,
    threads: HashMap<Pid, SampledThread>,
    /// When the threads were last looked at.
    pub last_sweep: Instant,
}

impl SampledProcess {
    pub fn new(
        process: Process,
        key: ProcessKey,
        runtime: Runtime,
        addresses: &InterpreterAddresses,
    ) -> Self {
        Self {
            process,
            key,
            runtime,
            addresses: *addresses,
            threads: HashMap::new(),
            last_sweep: Instant::now(),
        }
    }

    /// Reports the stack of each thread that is asleep, with the time since the last sweep.
    pub fn sweep(&mut self, mut report: impl FnMut(&IdleStack, Duration)) {
        let pid = self.process.pid;
        let living = self.process.threads();
        let elapsed = std::mem::replace(&mut self.last_sweep, Instant::now()).elapsed();
        self.threads.retain(|thread, _| living.contains(thread));
        for &thread in &living {
            self.threads.entry(thread).or_insert_with(|| SampledThread {
                id: thread.namespace_local_id(),
                ..SampledThread::default()
            });
        }

        let heap = self.runtime.heap(READS_PER_LOOKUP);
        let ids: HashSet<u32> = self.threads.values().filter_map(|thread| thread.id).collect();
        let id_of = |state| stacks::thread_id(&heap, state, |id| ids.contains(&id));
        let states_by_id = LazyCell::new(|| {
            let states = stacks::thread_states(&heap, &self.runtime);
            states.filter_map(|state| Some((id_of(state)?, state))).collect::<HashMap<u32, u64>>()
        });
        for (task, thread) in &mut self.threads {
            let read = |file| std::fs::read(pid.path(&format!("task/{task}/{file}"))).ok();
            let counts = read("schedstat");
            if counts.is_none() || counts != thread.counts {
                thread.counts = None;
                thread.stack = IdleStack::default();
                if !read("stat").is_some_and(|stat| is_asleep(&stat)) {
                    continue;
                }
                if thread.state == 0 || id_of(thread.state) != thread.id {
                    thread.state = thread.id.and_then(|id| states_by_id.get(&id).copied()).unwrap_or(0);
                }
                thread.counts = counts;
                thread.stack = read_stack(&heap, &self.addresses, thread.state).unwrap_or_default();
            }
            if !thread.stack.frames.is_empty() {
                report(&thread.stack, elapsed);
            }
        }
    }
}

/// In a `stat` file the state follows the thread's name, which is in parentheses and may hold anything.
fn is_asleep(stat: &[u8]) -> bool {
    let after_name = stat.rsplit(|&byte| byte == b')').next();
    matches!(after_name, Some([b' ', b'S' | b'D' | b'T' | b't', ..]))
}

fn read_stack(heap: &Heap, addresses: &InterpreterAddresses, state: u64) -> Option<IdleStack> {
    let innermost = current_frame(&heap.memory, &addresses.offsets, state)?;
    let mut frames = [StackFrame::default(); MAX_FRAMES];
    let (depth, is_cut) =
        addresses.walk_stack(&heap.memory, innermost, 0, &mut Default::default(), &mut frames);
    Some(IdleStack { frames: frames[..depth].to_vec(), is_cut })
}
