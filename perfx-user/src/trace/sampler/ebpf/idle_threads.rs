//! Reads the Python stacks of one process's sleeping threads, which no CPU sample can find.

use std::time::{Duration, Instant};

use perfx_common::python::current_frame;
use perfx_common::telemetry::InterpreterAddresses;
use perfx_common::telemetry::stack::{MAX_FRAMES, StackFrame};

use crate::cpython::stack_reader::Stack;
use crate::cpython::{Heap, READS_PER_LOOKUP};
use crate::trace::sampler::source::SampledProcess;
use crate::trace::sampler::thread_table::ThreadTable;

#[derive(Default)]
struct IdleThread {
    /// The contents of the thread's `schedstat` file when `stack` was read. While they stay the same, the
    /// thread has not run, so the stack need not be read again.
    counts: Option<Vec<u8>>,
    stack: Stack,
}

pub struct IdleThreads {
    threads: ThreadTable<IdleThread>,
    /// When the threads were last looked at.
    pub last_sweep: Instant,
}

impl IdleThreads {
    pub fn new() -> Self {
        Self { threads: ThreadTable::default(), last_sweep: Instant::now() }
    }

    /// Reports the stack of each thread that is asleep, with the time since the last sweep.
    pub fn sweep(&mut self, sampled: &SampledProcess, mut report: impl FnMut(&Stack, Duration)) {
        let pid = sampled.process.pid;
        self.threads.refresh(&sampled.process);
        let elapsed = std::mem::replace(&mut self.last_sweep, Instant::now()).elapsed();
        let heap = sampled.runtime.heap(READS_PER_LOOKUP);
        self.threads.visit(sampled, &heap, |task, thread, find_state| {
            let read = |file| std::fs::read(pid.path(&format!("task/{task}/{file}"))).ok();
            let counts = read("schedstat");
            if counts.is_none() || counts != thread.counts {
                *thread = IdleThread::default();
                if !read("stat").is_some_and(|stat| is_asleep(&stat)) {
                    return;
                }
                thread.counts = counts;
                thread.stack = read_stack(&heap, &sampled.addresses, find_state()).unwrap_or_default();
            }
            if !thread.stack.frames.is_empty() {
                report(&thread.stack, elapsed);
            }
        });
    }
}

/// In a `stat` file the state follows the thread's name, which is in parentheses and may hold anything.
fn is_asleep(stat: &[u8]) -> bool {
    let after_name = stat.rsplit(|&byte| byte == b')').next();
    matches!(after_name, Some([b' ', b'S' | b'D' | b'T' | b't', ..]))
}

fn read_stack(heap: &Heap, addresses: &InterpreterAddresses, state: u64) -> Option<Stack> {
    let innermost = current_frame(&heap.memory, &addresses.offsets, state)?;
    let mut frames = [StackFrame::default(); MAX_FRAMES];
    let (depth, is_cut) =
        addresses.walk_stack(&heap.memory, innermost, 0, &mut Default::default(), &mut frames, |_, _| ());
    Some(Stack { frames: frames[..depth].to_vec(), is_cut })
}
