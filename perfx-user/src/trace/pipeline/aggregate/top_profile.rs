//! Adds up the samples of `perfx top` by function.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use perfx_common::telemetry::stack::StackFrame;
use perfx_results::model::breakdown::Place;
use perfx_results::model::profile::{Ranked, Sampled};

use crate::cpython::{Runtime, catalog};
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::records::parse_stack;
use crate::trace::pipeline::symbolize::{CodeCache, Interpreter, Origin};
use crate::trace::registry::Registry;

/// Once the functions take this much memory, the time of a new one goes to its callers.
const MAX_BYTES: usize = 8 << 20;
const MAX_THREADS: usize = 65_536;
/// The ranking includes this many top functions by each of four times: self CPU, total CPU, self wall and
/// total wall.
const TOP_FUNCTIONS: usize = 100;

/// The time that one sample stands for.
#[derive(Clone, Copy)]
struct SampleWeight {
    /// This is `None` if the thread was asleep.
    cpu_ns: Option<u64>,
    wall_ns: u64,
}

impl SampleWeight {
    fn add_to(self, cpu: &mut Sampled, wall: &mut Sampled) {
        if let Some(cpu_ns) = self.cpu_ns {
            cpu.add(cpu_ns);
        }
        wall.add(self.wall_ns);
    }
}

pub struct Profiler {
    code: CodeCache,
    period_ns: u64,
    functions: Vec<Ranked>,
    /// The index of each function in `functions`, by the place of its `def`.
    indices: HashMap<Place, usize>,
    bytes: usize,
    /// Each thread's cumulative time in the run queue, as of its last sample. The key is the process and the
    /// thread.
    run_delays_ns: HashMap<(ProcessKey, u32), u64>,
    /// The CPU time of all samples.
    pub cpu: Sampled,
    /// The wall time of all samples, including those of sleeping threads.
    pub wall: Sampled,
    /// The CPU time of the samples that found no Python frame.
    pub cpu_outside_python: Sampled,
    /// The number of samples whose stacks were too deep to be walked in full.
    pub truncated_stacks: u64,
}

impl Profiler {
    /// Creates a profiler for CPU samples that are taken once in each `period`.
    pub fn new(registry: Registry, period: Duration) -> Self {
        Self {
            code: CodeCache::new(registry),
            period_ns: period.as_nanos() as u64,
            functions: Vec::new(),
            indices: HashMap::new(),
            bytes: 0,
            run_delays_ns: HashMap::new(),
            cpu: Sampled::default(),
            wall: Sampled::default(),
            cpu_outside_python: Sampled::default(),
            truncated_stacks: 0,
        }
    }

    /// Returns whether there is no room for more functions.
    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// Handles the kernel program's record of a CPU sample.
    pub fn handle_record(&mut self, bytes: &[u8]) {
        let Some((sample, frames)) = parse_stack(bytes) else { return };
        if self.run_delays_ns.len() >= MAX_THREADS {
            self.run_delays_ns.clear();
        }
        // A thread that waits for a CPU is neither asleep nor sampled, so its next sample stands for
        // that time too.
        let thread = (ProcessKey(sample.header.process), sample.header.thread);
        let before_ns = self.run_delays_ns.insert(thread, sample.run_delay_ns);
        let queued_ns = before_ns.map_or(0, |before_ns| sample.run_delay_ns.saturating_sub(before_ns));
        self.truncated_stacks += u64::from(sample.is_cut != 0);
        let weight = SampleWeight { cpu_ns: Some(self.period_ns), wall_ns: self.period_ns + queued_ns };
        self.add_stack(Interpreter::of(&sample.header), frames, weight);
    }

    /// Adds the stack of a thread that has been asleep for `time`. `is_cut` says that its outermost
    /// frames are missing.
    pub fn add_idle_stack(
        &mut self,
        interpreter: Interpreter,
        frames: &[StackFrame],
        is_cut: bool,
        time: Duration,
    ) {
        self.truncated_stacks += u64::from(is_cut);
        self.add_stack(interpreter, frames, SampleWeight { cpu_ns: None, wall_ns: time.as_nanos() as u64 });
    }

    fn add_stack(&mut self, interpreter: Interpreter, frames: &[StackFrame], weight: SampleWeight) {
        let mut stack = Vec::new();
        for frame in frames {
            if let Some(code) = self.code.get(interpreter, frame)
                && !code.is_comprehension()
                && let Some(index) = self.intern(&code.place)
            {
                stack.push((index, code.origin));
            }
        }
        weight.add_to(&mut self.cpu, &mut self.wall);

        // Self time goes to the innermost function outside the standard library, if there is one.
        match stack.iter().find(|(_, origin)| *origin != Origin::StandardLibrary).or(stack.first()) {
            Some(&(index, _)) => {
                let function = &mut self.functions[index];
                weight.add_to(&mut function.self_cpu, &mut function.self_wall);
            }
            None => weight.add_to(&mut self.cpu_outside_python, &mut Sampled::default()),
        }

        // A recursive function gets the sample in its total only once.
        stack.sort_unstable();
        stack.dedup();
        for (index, _) in stack {
            let function = &mut self.functions[index];
            weight.add_to(&mut function.total_cpu, &mut function.total_wall);
        }
    }

    /// Returns the index of the function that is defined at `place`, or `None` if there is no room for it.
    fn intern(&mut self, place: &Place) -> Option<usize> {
        if let Some(&index) = self.indices.get(place) {
            return Some(index);
        }
        if self.is_full() {
            return None;
        }
        let index = self.functions.len();
        self.bytes += 2 * size_of::<Ranked>() + place.function.len() + place.file.len();
        self.indices.insert(place.clone(), index);
        self.functions.push(Ranked {
            place: place.clone(),
            selector: None,
            self_cpu: Sampled::default(),
            total_cpu: Sampled::default(),
            self_wall: Sampled::default(),
            total_wall: Sampled::default(),
        });
        Some(index)
    }

    /// Returns the indices of the functions that rank highly by any of the four times, in rank order.
    fn top_indices(&self) -> Vec<usize> {
        let times_ns = |index: usize| {
            let Ranked { self_cpu, self_wall, total_cpu, total_wall, .. } = &self.functions[index];
            [self_cpu.time_ns, self_wall.time_ns, total_cpu.time_ns, total_wall.time_ns]
        };
        let mut top = Vec::new();
        for column in 0..4 {
            let mut indices: Vec<usize> = (0..self.functions.len()).collect();
            indices.sort_by_key(|&index| Reverse(times_ns(index)[column]));
            top.extend(indices.into_iter().take(TOP_FUNCTIONS));
        }
        top.sort_by_key(|&index| (Reverse(times_ns(index)), index));
        top.dedup();
        top
    }

    /// Returns the top functions, the one with the most self CPU time first.
    pub fn ranked(&self) -> Vec<Ranked> {
        self.top_indices().into_iter().map(|index| self.functions[index].clone()).collect()
    }

    /// Looks in one process for the selectors of the top functions that have none yet. Call it before
    /// the process is forgotten, and at the end.
    pub fn resolve_selectors(&mut self, runtime: &Runtime) {
        let mut unresolved = self.top_indices();
        unresolved.retain(|&index| self.functions[index].selector.is_none());
        let files = unresolved.iter().map(|&index| &*self.functions[index].place.file).collect();
        let selectors = catalog::selectors_in(runtime, &files);
        for index in unresolved {
            let Ranked { place, selector, .. } = &mut self.functions[index];
            *selector = selectors.get(&catalog_key(place)).cloned();
        }
    }
}

/// Returns the value of `--func` that selects the function which is defined at `place`.
pub fn selector_of(runtime: &Runtime, place: &Place) -> Option<String> {
    catalog::selectors_in(runtime, &[&*place.file].into()).remove(&catalog_key(place))
}

/// Returns the file, the line and the unqualified name, by which the catalog knows a function.
fn catalog_key(place: &Place) -> (String, u32, String) {
    (place.file.to_string(), place.line, place.function.rsplit('.').next().unwrap_or_default().to_owned())
}
