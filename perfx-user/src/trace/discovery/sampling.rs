//! Reads the stacks of some processes' threads for a moment, from outside and without eBPF.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::samples::{Frame, ProcessSamples, Stack, ThreadSamples};
use crate::cpython::frameworks::{ENTRY_POINTS, HOSTS};
use crate::cpython::selection::{Selection, SelectorId};
use crate::cpython::stack_reader::StackReader;
use crate::cpython::{READS_PER_LOOKUP, imports};
use crate::process::Pid;
use crate::trace::jitter;
use crate::trace::pipeline::symbolize::CodeCache;
use crate::trace::registry::Registry;
use crate::trace::sampler::{SampledProcess, ThreadTable};

const MAX_PROCESSES: usize = 16;
const PERIOD: Duration = Duration::from_millis(4);
const DURATION: Duration = Duration::from_millis(400);
/// If the rounds are slow, the sampling goes on until there have been this many, or until `TIMEOUT`.
const MIN_ROUNDS: usize = 20;
const TIMEOUT: Duration = Duration::from_millis(1_500);
/// The sampling ends once this many frames are kept, which takes about 30 MB.
const MAX_FRAMES: usize = 500_000;

#[derive(Default)]
struct ThreadState {
    reader: StackReader,
    cpu_ns_at_start: Option<u64>,
    stacks: Vec<Stack>,
}

/// Picks the processes to sample. Those of different command lines take turns, so that the many workers of
/// one service cannot crowd out another service. Among equals, one that is running comes first.
pub fn pick(all: &[SampledProcess]) -> Vec<&SampledProcess> {
    let is_running = |pid: Pid| pid.status("State").is_some_and(|state| state.starts_with('R'));
    let mut picked: Vec<&SampledProcess> = all.iter().collect();
    if picked.len() > MAX_PROCESSES {
        picked.sort_by_cached_key(|sampled| !is_running(sampled.process.pid));
        let mut counts: HashMap<String, usize> = HashMap::new();
        picked.sort_by_cached_key(|sampled| {
            *counts.entry(sampled.process.command_line()).and_modify(|count| *count += 1).or_default()
        });
        picked.truncate(MAX_PROCESSES);
    }
    picked
}

/// Returns the samples of each of the `processes`, in their order.
pub fn sample(processes: &[&SampledProcess]) -> Vec<ProcessSamples> {
    let mut tables: Vec<ThreadTable<ThreadState>> =
        processes.iter().map(|_| ThreadTable::default()).collect();
    let mut ended: Vec<Vec<ThreadState>> = processes.iter().map(|_| Vec::new()).collect();
    let mut sweeper =
        Sweeper { code: CodeCache::new(Registry::default()), started: Instant::now(), kept_frames: 0 };
    let mut rounds = 0;
    while !sweeper.is_spent() && (rounds < MIN_ROUNDS || sweeper.started.elapsed() < DURATION) {
        let round_started = Instant::now();
        for ((sampled, table), ended) in processes.iter().zip(&mut tables).zip(&mut ended) {
            ended.extend(table.refresh(&sampled.process));
            sweeper.sweep(sampled, table);
        }
        rounds += 1;
        // There is always a pause, so that the target runs between two rounds even if it shares perfx's CPU.
        std::thread::sleep(jitter::pause(PERIOD.saturating_sub(round_started.elapsed()).max(PERIOD / 4)));
    }
    let elapsed = sweeper.started.elapsed();
    tracing::debug!(processes = processes.len(), rounds, ?elapsed, "sampled the stacks");
    let all = processes.iter().zip(tables).zip(ended);
    all.map(|((sampled, table), ended)| summarize(sampled, table, ended, elapsed)).collect()
}

struct Sweeper {
    code: CodeCache,
    started: Instant,
    kept_frames: usize,
}

impl Sweeper {
    fn is_spent(&self) -> bool {
        self.kept_frames >= MAX_FRAMES || self.started.elapsed() >= TIMEOUT
    }

    fn sweep(&mut self, sampled: &SampledProcess, table: &mut ThreadTable<ThreadState>) {
        let heap = sampled.runtime.heap(READS_PER_LOOKUP);
        table.visit(sampled, &heap, |id, thread, find_state| {
            if self.is_spent() {
                return;
            }
            if thread.cpu_ns_at_start.is_none() {
                thread.cpu_ns_at_start = sampled.process.thread_cpu_ns(id);
            }
            let Some(read) = thread.reader.read(&sampled.runtime, &sampled.addresses, find_state()) else {
                return;
            };
            let symbolize = |frame| {
                let code = self.code.get(sampled.interpreter(), frame)?;
                let line = code.place_of(frame).map_or(0, |place| place.line);
                Some(Frame { function: code.place.clone(), origin: code.origin, line })
            };
            let stack: Stack = read.frames.iter().rev().filter_map(symbolize).collect();
            self.kept_frames += stack.len().max(1);
            thread.stacks.push(stack);
        });
    }
}

fn summarize(
    sampled: &SampledProcess,
    mut table: ThreadTable<ThreadState>,
    ended: Vec<ThreadState>,
    elapsed: Duration,
) -> ProcessSamples {
    let SampledProcess { process, runtime, .. } = sampled;
    let mut threads = Vec::new();
    for (id, thread) in table.iter_mut() {
        let span = process.thread_cpu_ns(id).zip(thread.cpu_ns_at_start);
        let cpu_ns = span.map_or(0, |(now_ns, start_ns)| now_ns.saturating_sub(start_ns));
        threads.push(ThreadSamples {
            is_main: id == process.pid,
            cpu_share: cpu_ns as f64 / elapsed.as_nanos() as f64,
            stacks: std::mem::take(&mut thread.stacks),
        });
    }
    // The threads that have ended count as one, whose stack has changed with each of them.
    let mut stacks: Vec<Stack> = ended.into_iter().flat_map(|thread| thread.stacks).collect();
    if !stacks.is_empty() {
        stacks.push(Stack::new());
        threads.push(ThreadSamples { stacks, ..ThreadSamples::default() });
    }
    let found = Selection::of_entry_points(ENTRY_POINTS).find(runtime).functions;
    let is_found = |index| found.iter().any(|(id, _)| *id == SelectorId::Function(index));
    let rows = ENTRY_POINTS.iter().enumerate().filter(|&(index, _)| is_found(index));
    let required: Vec<&str> = HOSTS.iter().filter_map(|host| host.requires).collect();
    ProcessSamples {
        threads,
        entry_points: rows.map(|(_, row)| row).collect(),
        modules: imports::imported_among(runtime, &required),
    }
}
