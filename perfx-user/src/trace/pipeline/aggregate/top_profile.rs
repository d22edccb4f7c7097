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

/// The functions of one sampled stack, as indices in the profiler's list. It stays valid after its process
/// has exited.
#[derive(Default)]
pub struct ProfiledStack {
    /// The function that gets the self time. This is `None` if the stack has no Python frame.
    own: Option<usize>,
    /// The functions that get the sample in their totals. A recursive function is listed only once.
    all: Vec<usize>,
}

pub struct Profiler {
    code: CodeCache,
    period_ns: u64,
    functions: Vec<Ranked>,
    /// The index of each function in `functions`, by the place of its `def`.
    indices: HashMap<Place, usize>,
    /// The functions whose selectors have not been looked up yet, each with the process that first ran it.
    unnamed: HashMap<usize, ProcessKey>,
    bytes: usize,
    /// Each thread's cumulative time in the run queue, as of its last sample. The key is the process and the
    /// thread.
    run_delays_ns: HashMap<(ProcessKey, u32), u64>,
    /// The CPU time of all samples.
    pub cpu: Sampled,
    /// The wall time of all samples, including those of sleeping threads.
    pub wall: Sampled,
    /// The CPU time of the samples that found no Python frame, and any that no sample stands for.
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
            unnamed: HashMap::new(),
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
        let stack = self.resolve(Interpreter::of(&sample.header), frames, sample.is_cut != 0);
        self.add_cpu(&stack, self.period_ns);
        self.add_wall(&stack, self.period_ns + queued_ns);
    }

    /// Finds the functions of a sample's frames. `is_cut` says that its outermost frames are missing.
    pub fn resolve(
        &mut self,
        interpreter: Interpreter,
        frames: &[StackFrame],
        is_cut: bool,
    ) -> ProfiledStack {
        self.truncated_stacks += u64::from(is_cut);
        let mut stack = Vec::new();
        for frame in frames {
            if let Some(code) = self.code.get(interpreter, frame)
                && !code.is_comprehension()
                && let Some(index) = self.intern(&code.place, interpreter.process)
            {
                stack.push((index, code.origin));
            }
        }
        // Self time goes to the innermost function outside the standard library, if there is one.
        let own = stack.iter().find(|(_, origin)| *origin != Origin::StandardLibrary).or(stack.first());
        let mut all: Vec<usize> = stack.iter().map(|&(index, _)| index).collect();
        all.sort_unstable();
        all.dedup();
        ProfiledStack { own: own.map(|&(index, _)| index), all }
    }

    /// Adds one sample of CPU time.
    pub fn add_cpu(&mut self, stack: &ProfiledStack, time_ns: u64) {
        self.cpu.add(time_ns);
        match stack.own {
            Some(index) => self.functions[index].self_cpu.add(time_ns),
            None => self.cpu_outside_python.add(time_ns),
        }
        for &index in &stack.all {
            self.functions[index].total_cpu.add(time_ns);
        }
    }

    /// Adds one sample of wall time.
    pub fn add_wall(&mut self, stack: &ProfiledStack, time_ns: u64) {
        self.wall.add(time_ns);
        if let Some(index) = stack.own {
            self.functions[index].self_wall.add(time_ns);
        }
        for &index in &stack.all {
            self.functions[index].total_wall.add(time_ns);
        }
    }

    /// Adds CPU time that the kernel has measured, and for which there is no sample.
    pub fn add_unsampled_cpu(&mut self, time_ns: u64) {
        self.cpu.time_ns += time_ns;
        self.cpu_outside_python.time_ns += time_ns;
    }

    /// Returns the index of the function that is defined at `place`, or `None` if there is no room for it.
    fn intern(&mut self, place: &Place, process: ProcessKey) -> Option<usize> {
        if let Some(&index) = self.indices.get(place) {
            return Some(index);
        }
        if self.is_full() {
            return None;
        }
        let index = self.functions.len();
        self.bytes += 2 * size_of::<Ranked>() + place.function.len() + place.file.len();
        self.indices.insert(place.clone(), index);
        self.unnamed.insert(index, process);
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
        self.look_up(runtime, unresolved);
    }

    /// Looks for the selectors of the functions that have newly reached the top. Each is looked up once, in
    /// the process that first ran it.
    pub fn name_new_functions<'a>(&mut self, processes: impl Iterator<Item = (ProcessKey, &'a Runtime)>) {
        if self.unnamed.is_empty() {
            return;
        }
        let mut by_process: HashMap<ProcessKey, Vec<usize>> = HashMap::new();
        for index in self.top_indices() {
            if let Some(process) = self.unnamed.remove(&index)
                && self.functions[index].selector.is_none()
            {
                by_process.entry(process).or_default().push(index);
            }
        }
        for (process, runtime) in processes {
            if let Some(indices) = by_process.remove(&process) {
                self.look_up(runtime, indices);
            }
        }
    }

    fn look_up(&mut self, runtime: &Runtime, unresolved: Vec<usize>) {
        let files = unresolved.iter().map(|&index| &*self.functions[index].place.file).collect();
        let selectors = catalog::selectors_in(runtime, &files);
        for index in unresolved {
            let Ranked { place, selector, .. } = &mut self.functions[index];
            *selector = selectors.get(&catalog_key(place)).cloned();
        }
    }
}

/// Returns the value of `--func` for each function that is defined at one of the `places`, if it has one.
pub fn selectors_of<'a>(runtime: &Runtime, places: &[&'a Place]) -> HashMap<&'a Place, String> {
    let selectors = catalog::selectors_in(runtime, &places.iter().map(|place| &*place.file).collect());
    places.iter().filter_map(|&place| Some((place, selectors.get(&catalog_key(place))?.clone()))).collect()
}

/// Returns the file, the line and the unqualified name, by which the catalog knows a function.
fn catalog_key(place: &Place) -> (String, u32, String) {
    (place.file.to_string(), place.line, place.function.rsplit('.').next().unwrap_or_default().to_owned())
}
